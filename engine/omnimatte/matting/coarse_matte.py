"""The coarse matte: the survey network mattes the whole object at reduced size, to find where its edge is soft."""

from collections.abc import Iterable

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_distance_transform,
    encode_log,
    linstep,
    multiply_channels,
    push_pull,
    resize,
)
from omnimatte.inference.runtime import MODELS_DIRECTORY, Network
from omnimatte.matting.config import CONFIG
from omnimatte.matting.features import BACKGROUND, UNKNOWN, ObjectInputs
from omnimatte.matting.graph_cut import segment_band
from omnimatte.matting.label_warping import LabelledImage, warp_labels
from omnimatte.matting.likelihood import compute_colour_likelihoods
from omnimatte.separation.history import compress_range

_CONFIG = CONFIG.coarse_matte

MODEL_PATH = MODELS_DIRECTORY / "survey.onnx"
_NETWORK_STRIDE = 16
CHANNEL_COUNT = 20
RGB_START_CHANNELS = (0, 3, 6, 9)  # the first channel of each RGB triple
MAX_CLEAR_ALPHA, MIN_OPAQUE_ALPHA = 0.02, 0.96  # the network was trained to count alpha between these as fractional
_MAX_DISTANCE = 99  # in coarse pixels; it also stands for a side that the mask lacks

# Its labels are the rough mask, alpha, and the probabilities that a pixel is not clear and that it is not opaque.
CoarseMatte = LabelledImage
_FOREGROUND_LABELS, _BACKGROUND_LABELS = (1, 1, 0), (0, 0, 1)  # the last three


def compute_coarse_scale(frame_size: Size) -> int:
    """Return the side of a coarse pixel, in pixels of the frame."""
    return max(1, round(np.hypot(*frame_size) / _CONFIG.frame_diagonal))


def build_network_input(
    image: Array, mask: Array, painted: Array | None, clean: Array | None, confidence: Array | None
) -> Array:
    """Return the survey network's input, float32 (CHANNEL_COUNT, height, width), roughly in [-3, 3].

    `image` and `clean` are encoded RGB (height, width, 3). `mask` and the `confidence` in `clean` are (height, width)
    in [0, 1], and `painted` is 1 and -1 on a painted trimap's foreground and background. All are float32.

    The channels are the image (3), its differences from the extrapolated background (3) and foreground (3) and from
    `clean` (3), the confidence, the mask, its signed distance at two scales, the log likelihoods of the colour as
    background and as foreground, their difference, and `painted`.
    """
    signed_distance = np.minimum(compute_distance_transform(mask <= 0.5), _MAX_DISTANCE) - np.minimum(
        compute_distance_transform(mask >= 0.5), _MAX_DISTANCE
    )
    background_mask = linstep(signed_distance, -0.5, -4) * (mask < 0.25)
    foreground_mask = linstep(signed_distance, 0, 8) ** 2
    sides = background_mask, foreground_mask

    channels = np.zeros((CHANNEL_COUNT, *mask.shape), np.float32)
    colours = [3 * np.minimum(image, 1.5) - 1.5]
    colours += [2 * compress_range(image - push_pull(image, side + 1e-12)) for side in sides]
    if clean is not None and confidence is not None:
        colours.append(multiply_channels(2 * compress_range(image - clean), confidence))
        channels[12] = confidence
    channels[: 3 * len(colours)] = cv2.merge(colours).transpose(2, 0, 1)
    channels[13] = 2 * mask - 1
    channels[14], channels[15] = compress_range(signed_distance, 3), compress_range(signed_distance, 20) * 2
    channels[16:18] = [
        0.5 * np.log(likelihood + 0.002) + 1.5 for likelihood in compute_colour_likelihoods(image, sides)
    ]
    channels[18] = channels[17] - channels[16]
    if painted is not None:
        channels[19] = painted
    return channels


def _find_known_regions(mask: Array, edge_width: float) -> tuple[Array, Array]:
    """Return the foreground and the background that lie beyond the search band round a rough `mask`."""
    object_region = mask >= np.clip(mask.max(), 1e-6, 0.5)  # a tiny object may not reach 0.5 at this size
    outward_radius = min(_CONFIG.outward_radius, 2 + _CONFIG.outward_fraction * np.sqrt(mask.sum()))
    foreground_region = compute_distance_transform(mask <= 0.5) > edge_width * _CONFIG.inward_radius
    return foreground_region, compute_distance_transform(object_region) > edge_width * outward_radius


def _run_network(network: Network, network_input: Array) -> Array:
    """Return alpha and the two probabilities as (height, width, 3), for an input of any size."""
    _, height, width = network_input.shape
    padding = [(0, 0), (0, -height % _NETWORK_STRIDE), (0, -width % _NETWORK_STRIDE)]
    return cv2.merge(list(network(np.pad(network_input, padding, mode="edge"))[:, :height, :width]))


def measure_band_radius(trimap: Array, coarse_size: Size) -> float:
    """Return half the typical width of the unknown band of the uint8 (height, width) `trimap`, in its pixels."""
    known_region = resize((trimap != UNKNOWN).view(np.uint8), coarse_size) > 0
    mean_depth = compute_distance_transform(known_region).sum() / max(1, np.count_nonzero(~known_region))
    return float(2 * mean_depth * len(trimap) / coarse_size.height)


def _predict_painted_alpha(network: Network, image: Array, painted_mask: Array, scale: float) -> Array:
    """Return the alpha of `painted_mask` at its own size, predicted at `scale` times that. Its known parts are kept."""
    size = Size.from_image(image)
    mask = resize(painted_mask, size.scale(scale))
    network_input = build_network_input(resize(image, size.scale(scale)), mask, 2 * mask - 1, None, None)
    return resize(np.where(np.isin(mask, (0, 1)), mask, _run_network(network, network_input)[..., 0]), size)


def _estimate_rough_mask(network: Network, image: Array, painted_mask: Array) -> Array:
    """Turn a wide trimap into a rough mask, from coarse to fine: at a lower resolution its band is narrow.

    At a quarter of the size the network can miss a whole part, and so can a graph cut. Only what they agree on is taken
    as known. `image` is encoded RGB (height, width, 3). `painted_mask` is (height, width), and 0.5 where it is unknown.
    """
    mean_alpha = (_predict_painted_alpha(network, image, painted_mask, 1 / 4) + segment_band(image, painted_mask)) / 2
    narrowed_mask = painted_mask.copy()
    for label in (0, 1):
        is_agreed = compute_distance_transform(np.abs(mean_alpha - label) > 0.25) > _CONFIG.agreement_margin
        narrowed_mask[is_agreed & (painted_mask == 0.5)] = label
    alpha = _predict_painted_alpha(network, image, narrowed_mask, 1 / 2)
    return linstep(blur(alpha, _CONFIG.mask_sigma), *_CONFIG.mask_range)


def predict_coarse_matte(
    network: Network, inputs: ObjectInputs, box: Box, frame_size: Size, edge_width: float
) -> CoarseMatte:
    """Run the survey `network` on `inputs`, which cover `box` of the frame.

    With a hint, the trimap only marks certain background, and `edge_width` scales the band round the hint in which the
    edge is searched. Without one, the trimap is a painted one, and its known parts are kept.
    """
    scale = compute_coarse_scale(frame_size)
    coarse_box = box.downscale(scale)
    size = coarse_box.size
    image, painted = encode_log(resize(inputs.plate, size)), None
    if inputs.hint is None:
        mask = resize(np.rint(inputs.trimap / np.float32(UNKNOWN)) / 2, size)
        foreground_region, background_region = mask == 1, mask == 0
        max_radius = max(CONFIG.trimaps.max_painted_radius_pixels, _CONFIG.max_painted_radius * scale)
        if measure_band_radius(inputs.trimap, size) > max_radius:
            mask = _estimate_rough_mask(network, image, mask)
        else:
            painted = 2 * mask - 1
    else:
        mask = resize(inputs.hint, size)
        foreground_region, background_region = _find_known_regions(mask, edge_width)
    clean = None if inputs.clean is None else encode_log(resize(inputs.clean, size))
    confidence = None if inputs.clean_confidence is None else resize(inputs.clean_confidence, size)

    labels = cv2.merge([mask, _run_network(network, build_network_input(image, mask, painted, clean, confidence))])
    labels[foreground_region, 1:] = _FOREGROUND_LABELS
    labels[background_region | (resize(inputs.trimap, size) == BACKGROUND), 1:] = _BACKGROUND_LABELS
    return CoarseMatte(coarse_box, image, labels, cv2.extractChannel(labels, 1))


def smooth_coarse_matte(target: CoarseMatte, neighbours: Iterable[CoarseMatte | None]) -> CoarseMatte:
    """Average the labels of `target` with those of `neighbours` along the flow, where they show the same surface."""
    total, total_weight = target.labels.copy(), np.ones_like(target.mask)
    for neighbour in filter(None, neighbours):
        labels, similarity = warp_labels(target, neighbour)
        total += multiply_channels(labels, similarity)
        total_weight += similarity
    return target._replace(labels=multiply_channels(total, 1 / total_weight))
