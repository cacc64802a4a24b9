"""Rendering the completed bystanders at full size, over the static background."""

from functools import partial

import cv2
import numpy as np

from omnimatte.background import reduction
from omnimatte.background.clean_plate import BackgroundInputs, CleanPlate
from omnimatte.background.config import CONFIG as BACKGROUND_CONFIG
from omnimatte.background.rendering import SourceWarp, add_warped_source, crop_to_size
from omnimatte.background.temporal_filter import find_unpainted_mask
from omnimatte.bystanders.completion import CompletedLayer, Source, measure_difference
from omnimatte.bystanders.config import CONFIG
from omnimatte.bystanders.detection import get_flow_size
from omnimatte.bystanders.motion import BystanderInputs
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    clip_negative,
    decode_log,
    dilate,
    encode_log,
    linstep,
    mix,
    multiply_channels,
    resize,
)
from omnimatte.imaging.regions import Crop

_CONFIG = CONFIG.compositing


def _find_changed_pixels(layer: CompletedLayer, clean: CleanPlate, frame_size: Size) -> Array:
    """Return float32 (height, width) in [0, 1]: where in its box `layer` is protected, or differs from `clean`."""
    box = reduction.to_reduced_box(clean.box, frame_size).downscale(2)
    reduced = resize(reduction.reduce_image(clean.background.colour, frame_size), box.size)
    static = Crop(get_flow_size(frame_size), box, reduced).extract(layer.box)
    difference, _ = measure_difference(static, layer.colour, layer.mask, 2)
    return np.maximum(linstep(dilate(difference, 2), *BACKGROUND_CONFIG.disagreement_range), layer.protected_mask)


def _compute_opacity(shot: BackgroundInputs, index: int, layer: CompletedLayer) -> Array:
    """A detected bystander yields to the static background where it is unreliable, and to the artist's paint."""
    unpainted = reduction.resample_with_padding(find_unpainted_mask(shot, index), shot.size, get_flow_size(shot.size))
    reliability = linstep(layer.error + _CONFIG.error_per_frame * layer.distance, *BACKGROUND_CONFIG.outlier_range)
    return np.maximum(reliability * unpainted[layer.box.slices], layer.protected_mask)


def _read_encoded_box(shot: BackgroundInputs, source: Source, box: Box) -> Array:
    return encode_log(cv2.transform(shot.read_box(source.frame_index, box), source.gain))


def _render_colour(shot: BackgroundInputs, layer: CompletedLayer, mask: Array, box: Box, size: Size) -> Array:
    """Return the linear RGB of `layer` where `mask` is 1. It has the full `size` of `box`, which is in flow pixels.

    The sources are blended log-encoded: in linear light, a bright background would dominate a dark limb.
    """
    slices, factor = box.to_local(layer.box).slices, 2 * reduction.get_reduction_factor(shot.size)
    level_sum, weight_sum = np.zeros((*size[::-1], 3), np.float32), np.zeros(box.size[::-1], np.float32)
    unit_gain = np.ones((*weight_sum.shape, 3), np.float32)
    for source in layer.sources:
        weight = (source.weight * mask)[slices]
        warp = SourceWarp(partial(_read_encoded_box, shot, source), source.points[slices], unit_gain, weight)
        add_warped_source(level_sum, warp, box, factor, shot.size)
        weight_sum += weight
    weight_sum = crop_to_size(resize(weight_sum, box.size.scale(factor)), size)
    return clip_negative(decode_log(multiply_channels(level_sum, 1 / (weight_sum + 1e-6))))


def composite_layer(shot: BystanderInputs, index: int, layer: CompletedLayer, clean: CleanPlate) -> None:
    """Put `layer` over the float32 background `clean` of frame `index`, in place, under and beside the objects.

    The layer's expected error is added to the dispersion, also where the layer is too unreliable to be used.
    """
    frame_size = shot.background.size
    region = blur(dilate(shot.get_masks(index).objects[layer.box.slices], _CONFIG.object_margin), 1)
    region *= _find_changed_pixels(layer, clean, frame_size)
    opacity = region * _compute_opacity(shot.background, index, layer)
    dispersion = _CONFIG.dispersion_per_error * layer.error * region * np.minimum(3 * blur(layer.mask, 2), 1)
    local_box = Box.from_mask(dilate(dispersion + layer.mask * opacity, 1) > 0)
    clean_box = reduction.to_reduced_box(clean.box, frame_size).downscale(2)
    if not local_box or not (box := local_box.translate(*layer.box[:2]).intersect(clean_box)):
        return
    padded_box = box.upscale(2 * reduction.get_reduction_factor(frame_size))
    if not (full_box := padded_box.intersect(clean.box)):
        return

    used_mask = np.sign(dilate(opacity * (layer.mask > _CONFIG.alpha_range[0]), 1))
    colour = _render_colour(shot.background, layer, used_mask, box, full_box.size)
    maps = cv2.merge([layer.mask, opacity, dispersion])[box.to_local(layer.box).slices]
    mask, opacity, dispersion = cv2.split(crop_to_size(resize(maps, padded_box.size), full_box.size))
    alpha = linstep(mask, *_CONFIG.alpha_range) * opacity
    static = clean.background.crop(full_box.to_local(clean.box).slices)
    static.colour[:] = mix(static.colour, colour, alpha)
    static.dispersion[:] = static.dispersion * (1 - alpha / 2) + dispersion
    static.filled[alpha > 0.5] = 0
