"""Erasing the artist's shapes. They are replaced in the plate before the objects are solved, and then become layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background.fusion import Background
from omnimatte.imaging import (
    Array,
    Box,
    blur,
    clip_negative,
    compute_channel_max,
    compute_distance_transform,
    compute_local_mean,
    decode_log,
    dilate,
    encode_log,
    erode,
    linstep,
    mix,
    multiply_channels,
    push_pull,
    regions,
    to_grey,
)
from omnimatte.solve.config import CONFIG
from omnimatte.solve.cores import extend_lighting, predict_backing
from omnimatte.solve.result import Solution, composite_over
from omnimatte.solve.uncertainty import estimate_uncertainty

_CONFIG = CONFIG.erasure


class Erasure(NamedTuple):
    """What is erased in a box of one frame. The arrays are (height, width), and the masks float32 in [0, 1]."""

    is_outside: Array  # bool: outside every shape
    mask: Array  # the union of the shapes, without the protected objects
    unpainted_mask: Array  # 0 where the artist has supplied the background, which is then used as it is


def _interpolate_from_boundary(image: Array, known: Array, radius: int) -> Array:
    """Unlike `interpolate_membrane`, this relaxes at the scale of the finest detail, which a thin shape needs."""
    interpolated = push_pull(image, known, _CONFIG.confidence_gain)
    for _ in range(_CONFIG.relaxation_count):
        interpolated = mix(blur(interpolated, _CONFIG.relaxation_sigma * radius), image, known)
    return interpolated


def _match_boundary(plate: Array, background: Array, is_known: Array, unpainted_mask: Array, radius: int) -> Array:
    """Return `background`, which near the bool mask `is_known` turns into an interpolation of `plate` from there.

    The background adds its detail to that. In a thin shape it does so only as far as its detail predicts the plate's on
    the boundary (the slope of a local regression), so a wire across a moving thing does not show the scene behind.
    """
    known = is_known.astype(np.float32)
    plate, background = encode_log(plate), encode_log(background)
    plate_detail, background_detail = (
        grey - compute_local_mean(grey, known, _CONFIG.detail_sigma * radius)
        for grey in map(to_grey, (plate, background))
    )
    boundary = known - erode(known, _CONFIG.boundary_width * radius)
    covariance, variance = (
        compute_local_mean(detail * background_detail, boundary, _CONFIG.regression_sigma * radius)
        + _CONFIG.noise_variance
        for detail in (plate_detail, background_detail)
    )
    interpolated_plate, interpolated_background = (
        _interpolate_from_boundary(image, known, radius) for image in (plate, background)
    )
    depth = compute_distance_transform(is_known) / radius
    half_width = dilate(depth, _CONFIG.half_width_range[1] * radius)
    detail_weight = np.clip(covariance / variance, linstep(half_width, *_CONFIG.half_width_range), 1)
    detail = multiply_channels(background - interpolated_background, detail_weight)
    proximity = linstep(depth, 1 + _CONFIG.seam_width, 1) ** 2 * unpainted_mask
    return clip_negative(decode_log(mix(background, interpolated_plate + detail, proximity)))


def replace_shapes(
    plate: Array, background: Background, erasure: Erasure, object_alpha: Array, effect_support: Array, radius: int
) -> Array:
    """Return `plate` with `background` inside `erasure.mask`, continuous with the plate round it. The objects stay.

    Inside `effect_support` it takes the lighting beside it, so that a shadow continues across a shape. `plate` and the
    result are linear RGB (height, width, 3), and the masks (height, width) in [0, 1]. All are float32. `radius` is the
    detail radius.
    """
    is_inside, colour, margin = erasure.mask > 0, background.colour.copy(), _CONFIG.context_margin * radius
    is_known = erasure.is_outside & (object_alpha == 0)
    for box in regions.find_component_boxes(is_inside & (effect_support > 0), margin):
        window = box.slices
        log_lighting = extend_lighting(plate[window], colour[window], 1 - is_known[window].astype(np.float32))
        colour[window] = predict_backing(colour[window], log_lighting, effect_support[window])

    def replace_tile(window: tuple[slice, slice]) -> Array:
        matched = _match_boundary(
            plate[window], colour[window], is_known[window], erasure.unpainted_mask[window], radius
        )
        return mix(plate[window], matched, erasure.mask[window] * (1 - object_alpha[window]))

    return regions.apply_tiled(plate.copy(), is_inside, margin, replace_tile)


def solve_without_objects(plate: Array, background: Background, erasure: Erasure, box: Box, radius: int) -> Solution:
    """Return a solution that has no layers yet. The arguments are as for `replace_shapes`, and cover `box`."""
    zeros, no_layers = np.zeros_like(erasure.mask), np.zeros((0, *erasure.mask.shape, 4), np.float32)
    clean = replace_shapes(plate, background, erasure, zeros, zeros, radius)
    doubt = estimate_uncertainty(background, clean, erasure.mask, zeros, radius, box)
    return Solution(box, clean, no_layers, no_layers, background.filled, 1 - erasure.mask, zeros, doubt)


class ShapeLayer(NamedTuple):
    depth: int  # in the final stack, from the back
    is_joined: bool  # whether that layer is an object's, and not the shape's own
    mask: Array  # float32 (height, width) in [0, 1]


def _interpolate_core(core: Array, mask: Array, radius: int) -> None:
    """Replace the part of RGBA `core` inside `mask`, where it shows the shape, by interpolation, in place."""
    for box in regions.find_component_boxes((mask > 0) & (core[..., 3] > 0), _CONFIG.context_margin * radius):
        window = box.slices
        interpolated = push_pull(core[window], (mask[window] == 0).astype(np.float32))
        core[window] = mix(core[window], interpolated, mask[window])


def _extract_shape(plate: Array, rear: Array, front: Array, mask: Array) -> Array:
    """Return the RGBA layer, with an alpha of at least `mask`, that gives `plate` between `rear` and `front`."""
    transmittance = 1 - front[..., 3]
    unmixed = multiply_channels(clip_negative(plate - front[..., :3]), 1 / np.maximum(transmittance, 1e-6))
    visible = mix(rear, unmixed, linstep(transmittance, *_CONFIG.transmittance_range))
    darkening = compute_channel_max((rear - visible) / (rear + 1e-6))
    alpha = np.maximum(darkening, mask) * (mask > 0)
    colour = clip_negative(visible - multiply_channels(rear, 1 - alpha))
    return cv2.merge([multiply_channels(colour, np.sign(alpha)), alpha])


def insert_shapes(solution: Solution, plate: Array, shapes: Sequence[ShapeLayer], radius: int) -> Solution:
    """Add `shapes` to `solution`, which rebuilds the result of `replace_shapes`, so that it rebuilds `plate`.

    `plate` is linear float32 RGB (height, width, 3), times the gain. It and the masks cover the solution's box.
    `shapes` are sorted by depth. A shape is directly behind the core of its layer.
    """
    cores, effects = [*solution.cores.copy()], [*solution.effects]
    empty = np.zeros((*plate.shape[:2], 4), np.float32)
    for shape in shapes:
        if not shape.is_joined:
            cores.insert(shape.depth, empty.copy())
            effects.insert(shape.depth, empty)
        for core in cores[: shape.depth]:
            _interpolate_core(core, shape.mask, radius)
    for depth, _, mask in shapes:
        for box in regions.find_component_boxes(mask > 0, 0):
            window = box.slices
            stack = [image[window] for pair in zip(effects, cores, strict=True) for image in pair]
            rear = composite_over(stack[: 2 * depth + 1], solution.clean[window])
            front = composite_over(stack[2 * depth + 1 :], empty[window])
            shape_layer = _extract_shape(plate[window], rear, front, mask[window])
            cores[depth][window] = composite_over([cores[depth][window]], shape_layer)
    return replace(solution, cores=np.array(cores), effects=np.array(effects))
