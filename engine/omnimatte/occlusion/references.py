"""Choosing reference frames, in which an object has the same pose and shows what is hidden of it in a target frame."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, Size, compute_centroid, compute_max_of_others, dilate, make_translation
from omnimatte.occlusion import shadow_trajectory
from omnimatte.occlusion.config import CONFIG
from omnimatte.occlusion.poses import (
    WINDOW_SIZE,
    Match,
    Observation,
    Pose,
    compute_footprints,
    compute_pose,
    match_poses,
)

_CONFIG = CONFIG.references
HomographyReader = Callable[[int, int], Array]  # 3x3 on the proxy, from one frame index to another


class Reference(NamedTuple):
    """A frame that supplies the hidden part of one layer of a target frame."""

    frame: int
    to_reference: Array  # 3x3 on the proxy, from the object in the target frame to the object in this one
    shadow_transform: Array  # 2x2: what perspective also does to its effects, about its feet
    weight: float


class ObjectState(NamedTuple):
    """One object in one frame, on the proxy."""

    centre: Array | None  # x and y; None if it is out of view
    area: float
    is_unoccluded: bool  # neither another object nor the frame's border cuts it
    is_isolated: bool  # it and its effects touch no other object or effect
    shear_scores: Array  # from `shadow_trajectory.score_shears`


def measure_object_states(observation: Observation) -> list[ObjectState]:
    """Return the state of each object in `observation`, from back to front."""
    masks, footprints = observation.object_masks, compute_footprints(observation)
    effects = footprints * (masks < 0.5)
    states = []
    for depth, mask in enumerate(masks):
        region, is_unoccluded, is_isolated = dilate(mask, 2) > 0.5, False, False
        if box := Box.from_mask(region):
            clears_border = box.expand(1, Size.from_image(mask)).size == (box.size.width + 2, box.size.height + 2)
            is_unoccluded = clears_border and not (masks[depth + 1 :, region] > 0.5).any()
            surroundings = dilate(footprints[depth], _CONFIG.isolation_radius) > 0.5
            is_isolated = not (surroundings & (compute_max_of_others(footprints, depth) > 0.5)).any()
        shear_scores = shadow_trajectory.score_shears(masks, effects, depth)
        states.append(ObjectState(compute_centroid(mask), float(mask.sum()), is_unoccluded, is_isolated, shear_scores))
    return states


def _locate_windows(track: Sequence[ObjectState], get_homography: HomographyReader) -> dict[int, Array]:
    """Return the transform from the pose window to each frame where the object is visible or briefly hidden."""
    measured_centres = {index: state.centre for index, state in enumerate(track) if state.centre is not None}
    if not measured_centres:
        return {}
    unoccluded_indices = [index for index in measured_centres if track[index].is_unoccluded] or [*measured_centres]
    areas = np.interp(range(len(track)), unoccluded_indices, [track[index].area for index in unoccluded_indices])
    areas = cv2.GaussianBlur(areas[None], (0, 0), _CONFIG.area_sigma_frames, borderType=cv2.BORDER_REPLICATE)[0]
    reliable_indices = [
        index for index in measured_centres if track[index].area > _CONFIG.min_visible_area_fraction * areas[index]
    ]

    def project_centre(source_index: int, target_index: int) -> Array:
        homography = get_homography(source_index, target_index)
        return cv2.perspectiveTransform(measured_centres[source_index][None, None], homography)[0, 0]

    centres = dict(measured_centres)
    for before, after in pairwise(reliable_indices):
        if after - before <= _CONFIG.max_gap_frames:
            for index in range(before + 1, after):
                fraction = (index - before) / (after - before)
                centres[index] = (
                    project_centre(before, index) * (1 - fraction) + project_centre(after, index) * fraction
                )

    from_window_centre = make_translation(-WINDOW_SIZE.width / 2, -WINDOW_SIZE.height / 2)
    scales = np.sqrt(areas) / CONFIG.poses.object_extent
    return {
        index: make_translation(*centre) @ np.diag([scales[index], scales[index], 1]) @ from_window_centre
        for index, centre in sorted(centres.items())
    }


def _select_best_frames(costs: dict[int, float], track: Sequence[ObjectState], isolated_indices: Array) -> list[int]:
    """Return the frame indices of the lowest local minima of `costs`, with an isolated frame if there is one."""
    # The frames next to a good reference have another pose, and would show as ghosts.
    minima = [index for index in costs if costs[index] <= min(costs.get(index + step, np.inf) for step in (-1, 1))]
    best = sorted(minima, key=costs.__getitem__)[: _CONFIG.reference_count]
    if any(track[index].is_isolated for index in best):
        return best
    # A long shadow may be hidden beyond the window, where the costs do not see it.
    isolated_candidates = sorted(set(costs) & set(isolated_indices.tolist()), key=costs.__getitem__)
    return best[: _CONFIG.reference_count - 1] + isolated_candidates[:1]


def select_references(
    depth: int,
    track: Sequence[ObjectState],
    read_observation: Callable[[int], Observation],
    get_homography: HomographyReader,
) -> Iterator[tuple[int, list[Reference]]]:
    """Yield each frame index at which the object at `depth` is not isolated, with its references.

    `track` has the object's state in every frame of the shot.
    """
    windows = _locate_windows(track, get_homography)
    shears = shadow_trajectory.fit_trajectory([state.shear_scores for state in track])
    visible_indices = np.array([index for index in windows if track[index].centre is not None])
    isolated_indices = np.array([index for index in visible_indices if track[index].is_isolated], int)

    @lru_cache(2 * (_CONFIG.search_radius_frames + _CONFIG.isolated_candidate_count))
    def get_pose(frame_index: int) -> Pose:
        return compute_pose(read_observation(frame_index), depth, windows[frame_index])

    @lru_cache(4 * _CONFIG.context_radius_frames)
    def get_matches(frame_index: int) -> dict[int, Match]:
        """Return the match with each candidate, by its frame index."""
        nearby = visible_indices[np.abs(visible_indices - frame_index) <= _CONFIG.search_radius_frames]
        isolated = isolated_indices[
            np.argsort(np.abs(isolated_indices - frame_index))[: _CONFIG.isolated_candidate_count]
        ]
        candidates = sorted({*nearby.tolist(), *isolated.tolist()} - {frame_index})
        if not candidates:
            return {}
        return dict(zip(candidates, match_poses(get_pose(frame_index), [*map(get_pose, candidates)]), strict=True))

    def compute_cost(frame_index: int, candidate: int) -> float:
        """Average the cost over the frames on either side, which gives the phase of hidden limbs."""
        offsets = [
            offset
            for offset in range(-_CONFIG.context_radius_frames, _CONFIG.context_radius_frames + 1)
            if frame_index + offset in windows and candidate + offset in get_matches(frame_index + offset)
        ]
        costs = [get_matches(frame_index + offset)[candidate + offset].cost for offset in offsets]
        weights = [1 if offset else _CONFIG.centre_frame_weight for offset in offsets]
        mean_cost = float(np.average(costs, weights=weights))
        revealed_fraction = get_matches(frame_index)[candidate].revealed_fraction
        return max(mean_cost, 1e-3) / max(revealed_fraction, 0.01) ** _CONFIG.visibility_exponent

    for frame_index, window in windows.items():
        if track[frame_index].is_isolated:
            continue
        matches = get_matches(frame_index)
        costs = {
            candidate: compute_cost(frame_index, candidate)
            for candidate, match in matches.items()
            if match.dissimilarity < _CONFIG.max_dissimilarity
        }
        selected = []
        for index in _select_best_frames(costs, track, isolated_indices):
            to_reference = windows[index] @ make_translation(*matches[index].shift) @ np.linalg.inv(window)
            transform = shadow_trajectory.compute_shadow_transform(shears[frame_index], shears[index])
            selected.append(Reference(index, to_reference, transform, float(costs[index]) ** -_CONFIG.weight_exponent))
        yield frame_index, selected
