"""From the nodes' positions in a frame to the map of each of its pixels, with depth edges at the pixel."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_magnitude,
    dilate,
    linstep,
    make_pixel_grid,
    push_pull,
    resize,
    sample_image,
    upsample_region,
)
from omnimatte.surface.appearance import Appearance
from omnimatte.surface.config import CONFIG
from omnimatte.surface.maps import SurfaceMap, interpolate_nodes, make_node_grid
from omnimatte.surface.steps import WorkingFrame

_CONFIG = CONFIG.inversion
_TYPICAL_WEIGHT = 1 / 16  # of a pixel in push-pull, which then averages over about 16 pixels each way


def _measure_length(vectors: Array) -> Array:
    return compute_magnitude(*cv2.split(vectors))


def _measure_continuity(points: Array) -> Array:
    """Return 1 on the nodes around which float32 (row_count, column_count, 2) `points` are smooth, and 0 at a step."""
    padded = np.pad(points, ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
    across, down = np.diff(padded[1:-1], 2, 1), np.diff(padded[:, 1:-1], 2, 0)
    return linstep(np.maximum(_measure_length(across), _measure_length(down)), *_CONFIG.curvature_range)


def _check_round_trip(backward_map: Array, forward_map: Array, positions: Array) -> Array:
    """Return 1 where `forward_map` has the points of `backward_map` at `positions`, and 0 elsewhere."""
    round_trip = cv2.merge([sample_image(channel, backward_map) for channel in cv2.split(forward_map)])
    return linstep(_measure_length(round_trip - positions), *_CONFIG.round_trip_range)


def _find_duplicates(points: Array, mismatch: Array) -> Array:
    """Return 1 where another pixel matches the same point of the reference clearly better, and 0 where none does.

    `points` is a backward map, and `mismatch` its quality. Both have half the working size.
    """
    height, width = mismatch.shape
    columns, rows = (points * 0.5 + 0.5).clip(0, [width - 1, height - 1]).astype(np.int32).transpose(2, 0, 1)
    lowest_mismatch = np.full_like(mismatch, mismatch.max())
    np.minimum.at(lowest_mismatch.ravel(), (rows * width + columns).ravel(), mismatch.ravel())
    return linstep(blur(mismatch - lowest_mismatch[rows, columns], 1), *_CONFIG.duplicate_range)


def _refine_depth_edges(
    candidates: list[Array],
    edge_mask: Array,
    backward_map: Array,
    validity: Array,
    forward_map: Array,
    measure_difference: Callable[[Array], Array],
) -> None:
    """Inside `edge_mask`, overwrite `backward_map` and `validity` by the candidate that clearly matches best.

    `edge_mask` has half their size, at which `measure_difference` compares the colours that a map predicts.
    """
    size, half_size = Size.from_image(validity), Size.from_image(edge_mask)
    nodes, inside_mask = make_node_grid(size), np.ones_like(validity)
    half_size_validity = resize(validity, half_size)
    half_size_maps = [interpolate_nodes(points, half_size) for points in candidates]
    differences = [*map(measure_difference, half_size_maps)]
    typical_difference = push_pull(differences[0], _TYPICAL_WEIGHT * half_size_validity * (1 - edge_mask) + 1e-6)
    tolerance = _CONFIG.typical_difference_factor * typical_difference + _CONFIG.min_tolerance

    def evaluate_candidate(index: int) -> tuple[Array, Array]:
        """Return the mismatch and the validity. The mismatch is limited, so that its blur moves no edge."""
        mismatch = blur(np.minimum(differences[index] / tolerance, 2), _CONFIG.difference_sigma)
        # A surface extends at most two cells past the nodes that the tracker has on it.
        points = candidates[index]
        support = _measure_continuity(points) * dilate(_check_round_trip(points, forward_map, nodes), 2)
        is_inside = sample_image(inside_mask, half_size_maps[index], cv2.BORDER_CONSTANT)
        is_possible = (resize(support, half_size) > 0.4) * edge_mask * is_inside
        return mismatch, linstep(mismatch, *_CONFIG.mismatch_range) * is_possible

    final_mismatch, own_validity = evaluate_candidate(0)
    np.maximum(validity, resize(own_validity, size), out=validity)
    own_validity = np.maximum(half_size_validity, own_validity)
    mismatch_to_beat = final_mismatch + _CONFIG.min_improvement * (1 - 2 * own_validity)
    for index in range(1, len(candidates)):
        mismatch, candidate_validity = evaluate_candidate(index)
        is_better = (mismatch < mismatch_to_beat) & (candidate_validity > 0)
        if half_size_box := Box.from_mask(is_better):
            mismatch_to_beat[is_better] = final_mismatch[is_better] = mismatch[is_better]
            box = half_size_box.upscale(2)
            is_replaced = upsample_region(is_better.astype(np.float32), box, size) > 0.5
            points = interpolate_nodes(candidates[index], size, box)
            np.copyto(backward_map[box.slices], points, where=is_replaced[..., None])
            np.copyto(validity[box.slices], upsample_region(candidate_validity, box, size), where=is_replaced)
    validity *= resize(1 - edge_mask * _find_duplicates(backward_map[::2, ::2], final_mismatch), size)


def build_surface_map(
    candidates: list[Array], forward_map: Array, appearance: Appearance, frame: WorkingFrame
) -> SurfaceMap:
    """Return the map of `frame`. A point is valid if it is visible, and the tracker has it on that pixel.

    `candidates` are from `PlaneMixture.map_backward`; the first is used, except beside a depth edge. `forward_map` is
    float32 (height, width, 2): the position in the frame of each pixel of the reference.
    """
    pixels, half_size = make_pixel_grid(frame.size), frame.size.scale(0.5)
    backward_map = interpolate_nodes(candidates[0], frame.size)
    validity = sample_image(appearance.visibility, backward_map, cv2.BORDER_CONSTANT)
    validity *= _check_round_trip(backward_map, forward_map, pixels)

    is_edge = resize(dilate(1 - _measure_continuity(candidates[0]), 1), half_size) > 0.5
    is_edge &= dilate(resize(frame.ignore_mask, half_size), 1) < 0.5
    if is_edge.any():
        measure_difference = partial(appearance.measure_difference, resize(frame.encoded_colour, half_size))
        edge_mask = is_edge.astype(np.float32)
        _refine_depth_edges(candidates, edge_mask, backward_map, validity, forward_map, measure_difference)

    displacement = backward_map - pixels
    # Interpolation across a step passes over unrelated points of the reference.
    step = _measure_length(cv2.morphologyEx(displacement, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
    return SurfaceMap(displacement, validity * linstep(step, *_CONFIG.step_range) * (1 - frame.bar_mask))
