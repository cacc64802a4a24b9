"""Completing the bystanders where the objects hide them, from the nearest frames before and after that show them.

The earlier and the later frames each give one estimate. The two are warped to the pose between them before they are
blended, so that they do not cross-dissolve.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background.config import CONFIG as BACKGROUND_CONFIG
from omnimatte.background.robust_average import blend_colours, compute_weighted_mean, normalise_weights
from omnimatte.bystanders.config import CONFIG
from omnimatte.bystanders.motion import BystanderInputs, list_search_indices
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_local_mean,
    dilate,
    encode_log,
    linstep,
    make_pixel_grid,
    mix,
    multiply_channels,
    push_pull,
    sample_image,
    to_grey,
    warp_flow,
)
from omnimatte.motion.chain import trace_points
from omnimatte.occlusion.reference_warp import align_layers, match_layer_gain

_CONFIG = CONFIG.completion
_BLUR_SIGMA = 0.5  # against the aliasing of layers that are sampled from frames of twice their size
_MIN_SUPPORT = 5e-4  # fraction of a window below which its mismatch counts as unmeasured


class Source(NamedTuple):
    """Another frame, aligned with a box of the target along the bystanders' flow. Arrays are float32."""

    frame_index: int
    distance: int  # from the target, in frames
    points: Array  # (height, width, 2): where each pixel lies in that frame
    gain: Array  # a diagonal 3x3 matrix on its linear RGB
    rgba: Array  # (height, width, 4): linear RGB with that gain, and the bystanders' mask; not premultiplied
    weight: Array  # (height, width): 0 where that frame does not show the pixel
    mismatch: Array  # (height, width): encoded difference from the visible part of the target nearby


class CompletedLayer(NamedTuple):
    """The bystanders in `box` of one frame. Arrays are float32, and (height, width) unless stated."""

    box: Box
    sources: list[Source]  # their weights sum to 1 wherever `mask` is over 0
    mask: Array  # in [0, 1]; `alpha_range` maps it to the alpha
    colour: Array  # (height, width, 3): linear RGB
    protected_mask: Array  # in [0, 1]: where the artist has given the mask
    error: Array  # expected, log-encoded
    distance: Array  # the sources' mean, in frames


class _Estimate(NamedTuple):
    """The weighted mean of some sources. Arrays are float32."""

    rgba: Array  # as in `Source`
    visibility: Array  # (height, width): 1 where any of them shows the pixel, and else 0
    distance: Array  # (height, width), in frames


def _read_mask(shot: BystanderInputs, index: int, points: Array) -> Array:
    if (mask := shot.get_bystander_mask(index)) is None:
        return np.zeros(points.shape[:2], np.float32)
    return sample_image(mask.pixels, points - mask.box.corner, cv2.BORDER_CONSTANT)


def _read_rgba(shot: BystanderInputs, index: int, points: Array) -> Array:
    colour = sample_image(shot.background.reduced_colours[index], 2 * points + 0.5)
    return cv2.merge([colour, _read_mask(shot, index, points)])


def _read_visibility(shot: BystanderInputs, index: int, points: Array) -> Array:
    return linstep(sample_image(shot.get_masks(index).visibility, points, cv2.BORDER_CONSTANT), 0.4, 0.9)


def _compose_flow(points: Array, flow: Array) -> Array:
    """Return `points`, which map a box into a source, after that box is warped by `flow`."""
    grid = make_pixel_grid(Size.from_image(flow))
    return warp_flow(points - grid, flow) + grid + flow


def measure_difference(first: Array, second: Array, overlap: Array, sigma: float) -> tuple[Array, Array]:
    """Return the local mean of the encoded difference of two images inside `overlap`, and that mean's support.

    The images are linear float32 RGB or RGBA. The other arrays are float32 (height, width), and `sigma` is in pixels.
    """
    difference = to_grey(cv2.absdiff(encode_log(first[..., :3]), encode_log(second[..., :3])))
    return compute_local_mean(difference, overlap, sigma), blur(overlap, sigma)


def _align_source(shot: BystanderInputs, index: int, distance: int, points: Array, target: _Estimate) -> Source:
    """Correct the drift of `points`, and the exposure of frame `index`, on the visible part of `target`."""
    visible_mask = target.visibility * target.rgba[..., 3]
    if (overlap := visible_mask * _read_visibility(shot, index, points)).any():
        rgba, sigmas = _read_rgba(shot, index, points), _CONFIG.window_sigmas
        points = _compose_flow(points, align_layers(target.rgba, rgba, overlap, 0 * points, sigmas, _BLUR_SIGMA))
    rgba, visibility = _read_rgba(shot, index, points), _read_visibility(shot, index, points)
    gain = match_layer_gain(target.rgba, rgba, visible_mask * visibility * rgba[..., 3], _CONFIG.gain_prior)
    rgba = cv2.transform(rgba, gain)

    overlap = target.visibility * visibility * np.maximum(target.rgba[..., 3], rgba[..., 3])
    difference, support = measure_difference(target.rgba, rgba, overlap, _CONFIG.mismatch_sigma)
    mismatch = (difference * support + BACKGROUND_CONFIG.unmeasured_error * _MIN_SUPPORT) / (support + _MIN_SUPPORT)
    feathered = visibility * (blur(visibility, 0.75) ** 2 + 0.01)  # an object's fringe can lie beside its mask
    weight = feathered / (1 + (mismatch / BACKGROUND_CONFIG.residual_scale) ** 2) / distance**_CONFIG.distance_exponent
    return Source(index, distance, points, gain[:3, :3], rgba, weight, mismatch)


def _trace_hidden_pixels(
    shot: BystanderInputs, index: int, direction: int, box: Box, is_hidden: Array
) -> tuple[dict[int, Array], Array]:
    """Follow the pixels of `box` in one `direction` of time, until each one of bool `is_hidden` has been visible.

    Returns their points in each source, by frame index, and as bool those that reappear on a bystander.
    """
    half_octave_count = int(2 * math.log2(CONFIG.max_frame_distance))
    offsets = [direction * round(2 ** (level / 2)) for level in range(1, half_octave_count + 1)]
    indices, points_by_index = shot.background.camera.get_neighbour_indices(index, offsets), {}
    grid, is_bystander = make_pixel_grid(box.size, *box[:2]), np.zeros_like(is_hidden)
    for source_index, points, _ in trace_points(shot.flow_pairs, index, [index, *indices][-1], grid):
        if source_index in indices:
            points_by_index[source_index] = points
            is_revealed = is_hidden & (_read_visibility(shot, source_index, points) > 0.5)
            is_bystander |= is_revealed & (_read_mask(shot, source_index, points) > 0.5)
            if not (is_hidden := is_hidden & ~is_revealed).any():
                break
    return points_by_index, is_bystander


def _average_sources(sources: Sequence[Source]) -> _Estimate:
    weights = np.array([source.weight for source in sources])
    fractions = normalise_weights(weights)
    distance = np.tensordot(np.array([source.distance for source in sources], np.float32), fractions, 1)
    return _Estimate(blend_colours(fractions, [source.rgba for source in sources]), np.sign(weights.sum(0)), distance)


def _warp_source(shot: BystanderInputs, source: Source, flow: Array) -> Source:
    points = _compose_flow(source.points, flow)
    weight = warp_flow(source.weight, flow) * np.sign(_read_visibility(shot, source.frame_index, points))
    return source._replace(points=points, rgba=warp_flow(source.rgba, flow), weight=weight)


def _align_poses(shot: BystanderInputs, sides: Sequence[Sequence[Source]], hole_mask: Array) -> list[list[Source]]:
    """Warp the earlier and the later sources inside `hole_mask` to one pose, closer to that of the nearer frames."""
    earlier, later = map(_average_sources, sides)
    overlap = earlier.visibility * later.visibility * np.maximum(earlier.rgba[..., 3], later.rgba[..., 3])
    flow = np.zeros((*hole_mask.shape, 2), np.float32)
    flow = align_layers(earlier.rgba, later.rgba, overlap, flow, _CONFIG.window_sigmas, _BLUR_SIGMA)
    flow = multiply_channels(flow, np.minimum(2 * blur(hole_mask, 1.5), 1))
    phase = blur(push_pull(earlier.distance / (earlier.distance + later.distance + 1e-6), overlap + 1e-9), 2)
    side_flows = multiply_channels(flow, -phase), multiply_channels(flow, 1 - phase)
    return [
        [_warp_source(shot, source, side_flow) for source in side]
        for side, side_flow in zip(sides, side_flows, strict=True)
    ]


def _blend_sides(shot: BystanderInputs, box: Box, sides: Sequence[Sequence[Source]]) -> CompletedLayer:
    """The expected error is the difference between the earlier and the later sources, or else their mismatch."""
    sources = [source for side in sides for source in side]
    mean = _average_sources(sources)
    # The colour comes from the sources that have a bystander there.
    weights = normalise_weights(np.array([source.weight * (source.rgba[..., 3] + 0.05) for source in sources]))
    weights = normalise_weights(weights * (weights > BACKGROUND_CONFIG.fusion.detail_threshold))
    error = compute_weighted_mean(weights, np.array([source.mismatch for source in sources]))
    if len(sides) == 2:
        earlier, later = map(_average_sources, sides)
        overlap = earlier.visibility * later.visibility
        error = mix(error, measure_difference(earlier.rgba, later.rgba, overlap, 2)[0], overlap)
    protected = [sample_image(shot.get_masks(source.frame_index).protected, source.points) for source in sources]
    protected_mask = np.sign(dilate(compute_weighted_mean(weights, np.array(protected)), 1))
    sources = [source._replace(weight=weight) for source, weight in zip(sources, weights, strict=True)]
    mask = np.minimum(mean.rgba[..., 3] * (1 + _CONFIG.protected_mask_boost * protected_mask), 1)
    return CompletedLayer(box, sources, mask, mean.rgba[..., :3], protected_mask, error, mean.distance)


def complete_bystanders(shot: BystanderInputs, index: int) -> CompletedLayer | None:
    """Return the bystanders under and beside the objects of frame `index`, or None if the objects hide none."""
    if not any(shot.get_bystander_mask(other) for other in [index, *list_search_indices(shot, index)]):
        return None
    is_hidden = dilate(shot.get_masks(index).objects, 1) > 0.1
    if (object_box := Box.from_mask(is_hidden)) is None:
        return None
    object_box = object_box.expand(CONFIG.margin, Size.from_image(is_hidden))
    is_hidden = is_hidden[object_box.slices]
    traces = [_trace_hidden_pixels(shot, index, direction, object_box, is_hidden) for direction in (-1, 1)]
    if (window := Box.from_mask(np.any([is_bystander for _, is_bystander in traces], axis=0))) is None:
        return None

    window = window.expand(CONFIG.margin, object_box.size)
    box = window.translate(*object_box[:2])
    grid = make_pixel_grid(box.size, *box[:2])
    target = _Estimate(_read_rgba(shot, index, grid), _read_visibility(shot, index, grid), 0 * grid[..., 0])
    sides = [
        [
            _align_source(shot, other, abs(other - index), points[window.slices], target)
            for other, points in side.items()
        ]
        for side, _ in traces
        if side
    ]
    if len(sides) == 2:
        sides = _align_poses(shot, sides, is_hidden[window.slices].astype(np.float32))
    return _blend_sides(shot, box, sides)
