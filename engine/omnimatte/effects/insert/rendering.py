"""A frame of `insert`: the key frames' images, blended, between the background and the layers."""

from bisect import bisect
from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from omnimatte.effects.insert.image import KeyImage
from omnimatte.effects.insert.key_frame import KeyFrame, Matching
from omnimatte.effects.insert.motion import StoredMotion
from omnimatte.effects.relight import LayerParts, composite_layers, read_layer_parts
from omnimatte.effects.workers import Effect
from omnimatte.frames import cache_recent_frames
from omnimatte.imaging import Array, Box, Size, clip_negative, find_nonzero_pixels, multiply_channels
from omnimatte.imaging.regions import Crop
from omnimatte.media.exr_reader import LayerSequence


def _compute_key_weights(key_frames: Sequence[int], frame: int) -> dict[int, float]:
    """Return the positive weights in `frame` of one or two of the ascending `key_frames`, by their index."""
    index = bisect(key_frames, frame) - 1
    if index in (-1, len(key_frames) - 1) or key_frames[index] == frame:
        return {max(index, 0): 1}
    fraction = (frame - key_frames[index]) / (key_frames[index + 1] - key_frames[index])
    return {index: 1 - fraction, index + 1: fraction}


def _blend_key_frames(keys: Sequence[KeyFrame], weights: Sequence[float], frame: int, size: Size) -> Crop | None:
    """Return the premultiplied RGBA insert of a frame that is not a key frame; None if it is out of view."""
    surface_maps = [key.motion.read_map(frame) for key in keys]
    boxes = [box for key, surface_map in zip(keys, surface_maps, strict=True) if (box := key.find_box(surface_map))]
    if not boxes:
        return None
    box = Box.merge(*boxes)
    coordinates, validities = zip(*(surface_map.upsample(size, box) for surface_map in surface_maps), strict=True)
    if len(keys) == 1:
        return keys[0].render_image(frame, surface_maps[0], box, coordinates[0], validities[0])

    pixel_weights = [validity * np.float32(weight) for validity, weight in zip(validities, weights, strict=True)]
    normalizer = reduce(np.maximum, validities) / np.maximum(reduce(np.add, pixel_weights), 1e-9)
    images = [
        key.render_image(frame, surface_maps[index], box, coordinates[index], pixel_weights[index] * normalizer)
        for index, key in enumerate(keys)
    ]
    box = Box.merge(*(image.box for image in images))
    return Crop(size, box, reduce(np.add, (image.extract(box) for image in images)))


def _composite_insert(plate: Array, insert: Array, layers: Sequence[LayerParts], grain: Array | None) -> None:
    """Replace the background of `plate` by `insert` in place, inside its alpha and under `layers`.

    All arrays are float32 of one height and width. `plate` is linear RGB, `insert` premultiplied RGBA, and `grain` a
    result of `Grain.synthesize`. Pixels where the insert is 0, or under an opaque core, are not written.
    """
    alpha = cv2.extractChannel(insert, 3)
    # Compositing is affine in the background, so this is the mix of docs/inserting.md without a division by alpha.
    on_black = composite_layers(np.zeros(plate.shape, np.float32), layers)
    visible = composite_layers(cv2.cvtColor(insert, cv2.COLOR_RGBA2RGB), layers) - on_black
    if grain is not None:
        # The grain of the plate remains at `1 - alpha` of its amplitude, and this supplies the rest of the variance.
        visible += grain * np.sqrt(clip_negative(multiply_channels(visible, 8 - 4 * alpha)))
    finite_plate = np.where(np.isfinite(plate), plate, np.float32(0))
    result = visible + on_black + multiply_channels(finite_plate - on_black, 1 - alpha)

    is_visible = find_nonzero_pixels(insert)
    for layer in layers:
        is_visible &= layer.core[..., 3] < 1
    plate[...] = cv2.copyTo(result, is_visible.view(np.uint8), plate.copy())


def build_insert(
    shot: LayerSequence,
    layer_names: Sequence[str],
    whole_shot: LayerSequence,
    images: Sequence[KeyImage],
    motions: Sequence[StoredMotion],
    matching: Matching,
) -> Effect:
    """RGB: the plate, with `images` under the named layers. `images` ascend by frame, and each has one of `motions`.

    They cover the `region` of `whole_shot`, which has the key frames and the overscan that `shot` may lack.
    """
    key_frames, size = [image.frame for image in images], whole_shot.region.size
    output_box = shot.region.to_local(whole_shot.region)
    get_key = cache_recent_frames(lambda index: KeyFrame(whole_shot, images[index], motions[index], matching), 3)

    def render_frame(frame: int) -> Array:
        plate = shot.combine_parts(frame, ["rgba"], lambda rgba: cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB))
        weights = _compute_key_weights(key_frames, frame)
        key = get_key(max(weights, key=weights.__getitem__))
        is_key_frame = frame == key.image.frame
        keys = [get_key(index) for index in weights]
        insert = key.image.painted if is_key_frame else _blend_key_frames(keys, [*weights.values()], frame, size)
        content_box = insert and Box.from_mask(find_nonzero_pixels(insert.pixels))
        if not insert or not content_box or not (box := content_box.translate(*insert.box[:2]).intersect(output_box)):
            return plate

        is_painted_with_layers = is_key_frame and key.image.unshaded is not None
        layers = [] if is_painted_with_layers else read_layer_parts(whole_shot, frame, layer_names, box)
        amplitude = matching.grain * (1 - is_key_frame * key.painted_grain_fraction) ** 0.5
        grain = key.grain.synthesize(box.size, frame) * np.float32(amplitude) if key.grain and amplitude else None
        _composite_insert(plate[box.to_local(output_box).slices], insert.extract(box), layers, grain)
        return plate

    return render_frame
