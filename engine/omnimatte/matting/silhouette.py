"""The silhouette network: an object's outline, from its rough mask and the frame's difference from the background."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omnimatte.background.fusion import RegionReader
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_centroid,
    compute_max_of_others,
    dilate,
    encode_log,
    find_interior,
    linstep,
    push_pull,
    resize,
)
from omnimatte.imaging.regions import Crop
from omnimatte.inference.runtime import MODELS_DIRECTORY, Network
from omnimatte.matting.config import CONFIG
from omnimatte.separation.history import compress_range

_CONFIG = CONFIG.silhouette

MODEL_PATH = MODELS_DIRECTORY / "silhouette.onnx"
_NETWORK_STRIDE = 16
CHANNEL_COUNT = 15
X_COORDINATE_CHANNEL = 13  # the channel of the x coordinate, which a horizontal flip negates


@dataclass(frozen=True)
class SilhouetteInputs:
    """One frame and its background, in float32."""

    plate: Array  # encoded RGB (height, width, 3)
    background: Array  # likewise
    dispersion: Array  # (height, width): the dispersion of the background's source frames, high on water and foliage
    filled: Array  # (height, width) in [0, 1]: where the background is inpainted
    masks: Array  # (mask_count, height, width) in [0, 1]


def build_network_input(inputs: SilhouetteInputs, object_index: int) -> Array:
    """Return the network's input for one object, float32 (CHANNEL_COUNT, height, width) within [-3, 3].

    The channels are the plate (3), the background (3), their difference (3), the object's mask, the other masks, the
    dispersion, the inpainted mask, and x and y from the centroid. Training builds its inputs with this too.
    """
    mask = inputs.masks[object_index]
    size = Size.from_image(mask)
    channels = np.zeros((CHANNEL_COUNT, size.height, size.width), np.float32)
    channels[0:3], channels[3:6] = inputs.plate.transpose(2, 0, 1), inputs.background.transpose(2, 0, 1)
    channels[6:9] = 2 * compress_range(channels[0:3] - channels[3:6])
    channels[0:6] = 3 * np.minimum(channels[0:6], 1.5) - 1.5
    channels[9], channels[10] = 2 * mask, 2 * compute_max_of_others(inputs.masks, object_index)
    channels[11], channels[12] = 2 * compress_range(2 * inputs.dispersion), inputs.filled
    if (centre := compute_centroid(mask)) is not None:
        scale = 3 * np.sqrt(mask.sum())
        channels[X_COORDINATE_CHANNEL] = np.tanh((np.arange(size.width) - centre[0]) / scale)
        channels[X_COORDINATE_CHANNEL + 1] = np.tanh((np.arange(size.height) - centre[1]) / scale)[:, None]
    return channels


def predict_outline(network: Network, read_region: RegionReader, masks: Array, object_index: int) -> tuple[Crop, Crop]:
    """Run `network` on a crop round one object. Return its visible alpha, and its silhouette with the hidden parts.

    `masks` is float32 (mask_count, height, width) in [0, 1], and both results are one channel of that size and range.
    `read_region` gives the linear plate and its background inside a box.
    """
    image_size = Size.from_image(masks[object_index])
    if (tight_box := Box.from_mask(masks[object_index] > _CONFIG.mask_threshold)) is None:
        empty = Crop(image_size, Box(0, 0, 1, 1), np.zeros((1, 1), np.float32))
        return empty, empty
    search_radius = 2 + int(_CONFIG.search_fraction * np.sqrt(masks[object_index].sum()))
    box = tight_box.expand(search_radius + _CONFIG.context_margin, image_size)
    (plate, background), masks = read_region(box), masks[:, *box.slices]
    size = box.size.scale(min(1, np.sqrt(_CONFIG.max_crop_area / tight_box.size.area)))

    def resize_and_pad(image: Array) -> Array:
        padding = [(0, -size.height % _NETWORK_STRIDE), (0, -size.width % _NETWORK_STRIDE)]
        return np.pad(resize(image, size), padding + [(0, 0)] * (image.ndim - 2), mode="edge")

    inputs = SilhouetteInputs(
        encode_log(resize_and_pad(plate)),
        encode_log(resize_and_pad(background.colour)),
        resize_and_pad(background.dispersion),
        resize_and_pad(background.filled),
        np.array([resize_and_pad(mask) for mask in masks]),
    )
    prediction = network(build_network_input(inputs, object_index))[:, : size.height, : size.width]
    visible, complete = (linstep(resize(channel, box.size), *_CONFIG.output_range) for channel in prediction)

    # The interior of the artist's mask is opaque, unless another mask claims the pixel too.
    exclusive_mask = masks[object_index] * (1 - compute_max_of_others(masks, object_index))
    interior = blur(find_interior(exclusive_mask > 0.5, 2, search_radius // 2).astype(np.float32), 0.7)
    search_mask = linstep(blur(dilate(masks[object_index], search_radius), 1), 0, 0.3)
    alpha = np.maximum(visible * search_mask, interior)
    if alpha.max() < 0.5:  # the mask is too thin to have an interior, and the object too small to be detected
        alpha = exclusive_mask
    return Crop.from_image(alpha).move_into(box, image_size), Crop.from_image(np.maximum(complete, alpha)).move_into(
        box, image_size
    )


class Outlines(NamedTuple):
    """The results of `predict_outline` for each object, and the mask of the protected objects."""

    visible: list[Crop]
    whole: list[Crop]  # with the hidden parts
    protected: Crop


def predict_outlines(network: Network, read_region: RegionReader, masks: Array) -> Outlines:
    """Run `predict_outline` on each of `masks` but the last, which is that of the protected objects."""
    predictions = [predict_outline(network, read_region, masks, index) for index in range(len(masks) - 1)]
    visible_alphas, silhouettes = [alpha for alpha, _ in predictions], [complete for _, complete in predictions]
    return Outlines(visible_alphas, silhouettes, Crop.from_image(masks[-1]))


def predict_occlusion_outlines(network: Network, proxy: Array, object_masks: Array) -> tuple[Array, Array]:
    """Return visible alphas and silhouettes on the proxy, without a background. An isolated object keeps its mask.

    `proxy` is linear RGB (height, width, 3). `object_masks` and both results are (object_count, height, width) in
    [0, 1]. All are float32.
    """
    visible_alphas, silhouettes = object_masks.copy(), object_masks.copy()
    touching_indices = [
        index
        for index, mask in enumerate(object_masks)
        if (dilate(mask, _CONFIG.contact_radius) * compute_max_of_others(object_masks, index)).max()
        > _CONFIG.contact_threshold
    ]
    if touching_indices:
        plate, hole = encode_log(proxy), (dilate(object_masks.max(0), 2) > 0.1).astype(np.float32)
        inputs = SilhouetteInputs(plate, push_pull(plate, 1 - hole), np.zeros_like(hole), hole, object_masks)
        for index in touching_indices:
            visible_alphas[index], silhouettes[index] = network(build_network_input(inputs, index))
    return visible_alphas, silhouettes
