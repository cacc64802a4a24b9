"""Camera tracking: a homography from each frame to the canvas, which is the image plane of the first frame.

1. `estimate_step` matches each frame to its predecessor.
2. `choose_keyframes` chains the steps, to choose keyframes and to predict each frame's homography to its keyframe.
3. `match_keyframe` refines each prediction, so that the errors of the steps do not accumulate.
4. `chain_homographies` chains the keyframes.

Only 1 and 3 read pixels, and in both the frames are independent of each other.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, warp_perspective
from omnimatte.motion import matching
from omnimatte.motion.config import CONFIG
from omnimatte.motion.contrast import compute_contrast_image, to_signed_contrast
from omnimatte.motion.matching import Features, Match

_CONFIG = CONFIG.tracking


class Step(NamedTuple):
    """A frame's motion from its reference: the last earlier frame that is not featureless."""

    reference_corners: Array  # float32 (count, 2)
    match: Match | None  # None at a cut, and if there is no reference


class KeyframeLink(NamedTuple):
    keyframe_index: int
    to_keyframe: Array  # float64 (3, 3)


def estimate_step(get_features: Callable[[int], Features], frame_index: int) -> Step | None:
    """Match a frame to its reference. Return None if the frame is featureless."""
    frame = get_features(frame_index)
    if frame.is_featureless:
        return None
    for reference in map(get_features, reversed(range(frame_index))):
        if not reference.is_featureless:
            return Step(reference.corners, matching.estimate_homography(reference, frame))
    return Step(np.zeros((0, 2), np.float32), None)


def get_step_homography(step: Step | None) -> Array:
    """Return the float64 (3, 3) homography to the previous frame. Without a match, the camera counts as static."""
    return step.match.to_reference if step and step.match else np.eye(3)


def is_well_tracked(step: Step | None) -> bool:
    """Return whether so many corners were tracked that the frame certainly continues its reference."""
    return step is not None and matching.get_tracked_fraction(step.match) >= _CONFIG.min_tracked_fraction


def _advance_points(points: Array, reference_corners: Array, match: Match, size: Size) -> tuple[Array, Array]:
    """Move float32 (count, 2) `points` from a step's reference to its frame, each like the corner nearest to it.

    Also returns bool (count,): which points have a tracked corner nearby.
    """
    squared_distances, nearest = cv2.batchDistance(points, reference_corners, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=1)
    corner_indices = nearest[:, 0].astype(np.intp)
    is_near = squared_distances[:, 0] < (_CONFIG.max_corner_distance * matching.get_corner_spacing(size)) ** 2
    moved = matching.transform_points(points + match.residuals[corner_indices], np.linalg.inv(match.to_reference))
    return moved, is_near & match.is_tracked[corner_indices]


def _fit_prediction(points: Array, corners: Array, to_keyframe: Array, size: Size) -> tuple[Array, int]:
    """Correct `to_keyframe` so that it maps `points` to the keyframe's `corners`, both float32 (count, 2).

    Over one step parallax is too small to reject, so a plain product of steps follows no one plane of the scene.
    Also returns the number of points within `max_parallax` of the result.
    """
    if len(points) < _CONFIG.min_match_count:
        return to_keyframe, 0
    correction = matching.fit_correction(matching.transform_points(points, to_keyframe), corners, size)
    if correction is not None:
        to_keyframe = correction @ to_keyframe
    parallax = np.linalg.norm(matching.transform_points(points, to_keyframe) - corners, axis=1)
    return to_keyframe, int((parallax < _CONFIG.max_parallax).sum())


def choose_keyframes(steps: Iterable[Step | None], size: Size) -> list[KeyframeLink | None]:
    """Return each frame's keyframe and its predicted homography, or None for a frame whose step has no match.

    The keyframe's corners are carried along the steps. A frame becomes the next keyframe when too few of them are
    expected to match: the others have left the frame, are occluded, or have too much parallax.
    """
    predictions: list[KeyframeLink | None] = []
    keyframe_index, corners = 0, None
    for frame_index, step in enumerate(steps):
        if step is None or step.match is None:
            predictions.append(None)
            if step:
                keyframe_index, corners = frame_index, None
            continue
        if corners is None:  # the step's reference is the keyframe
            corners, points, to_keyframe = step.reference_corners, step.reference_corners, np.eye(3)
        points, is_tracked = _advance_points(points, step.reference_corners, step.match, size)
        to_keyframe = to_keyframe @ step.match.to_reference
        to_keyframe, expected_count = _fit_prediction(points[is_tracked], corners[is_tracked], to_keyframe, size)
        # The steps of a locked-off camera add up to a small drift, which would bias the match away from the identity.
        is_drift = matching.measure_displacement(to_keyframe, size) < _CONFIG.max_static_drift
        predictions.append(KeyframeLink(keyframe_index, np.eye(3) if is_drift else to_keyframe))

        is_expired = frame_index - keyframe_index >= _CONFIG.max_keyframe_interval
        if is_expired or expected_count < _CONFIG.min_tracked_fraction * len(corners):
            keyframe_index, corners = frame_index, None
    return predictions


def match_keyframe(
    get_features: Callable[[int], Features], frame_index: int, prediction: KeyframeLink | None
) -> KeyframeLink | None:
    """Return the refined `prediction`, or None if too little of the keyframe is left in the frame."""
    if prediction is None:
        return None
    keyframe_index, to_keyframe = prediction
    match = matching.refine_homography(get_features(keyframe_index), get_features(frame_index), to_keyframe)
    if match is None or matching.get_tracked_fraction(match) < _CONFIG.min_keyframe_fraction:
        return None
    return KeyframeLink(keyframe_index, match.to_reference)


def chain_homographies(steps: Iterable[Step | None], keyframe_matches: Iterable[KeyframeLink | None]) -> list[Array]:
    """Return each frame's float64 (3, 3) homography to the canvas. A frame without a keyframe match uses its step."""
    homographies: list[Array] = []
    to_canvas = np.eye(3)
    for step, match in zip(steps, keyframe_matches, strict=True):
        if match:
            to_canvas = homographies[match.keyframe_index] @ match.to_keyframe
        else:
            to_canvas = to_canvas @ get_step_homography(step)
        homographies.append(to_canvas / np.cbrt(np.linalg.det(to_canvas)))
    return homographies


def track_features(frames: Sequence[Features]) -> list[Array]:
    """Run all four steps on one thread, and return each frame's float64 (3, 3) homography to the canvas."""
    steps = [estimate_step(frames.__getitem__, index) for index in range(len(frames))]
    predictions = choose_keyframes(steps, Size.from_image(frames[0].contrast))
    matches = [match_keyframe(frames.__getitem__, index, prediction) for index, prediction in enumerate(predictions)]
    return chain_homographies(steps, matches)


def track_sequence(frames: Iterable[tuple[Array, Array]]) -> list[Array]:
    """Like `track_features`. `frames` holds the arguments of `matching.detect_features`."""
    return track_features([matching.detect_features(colour, ignore_mask) for colour, ignore_mask in frames])


def is_camera_static(first: Array, later: Array, to_first: Array) -> bool:
    """Return whether two frames correlate in place nearly as well as along the track, which water can mislead.

    The frames are linear float32 (height, width, 3). `to_first` is the tracked (3, 3) homography from `later`.
    """
    later_contrast = to_signed_contrast(compute_contrast_image(later))
    first_contrast = to_signed_contrast(compute_contrast_image(first))
    tracked_contrast = warp_perspective(first_contrast, to_first, Size.from_image(later))
    static_correlation = float((later_contrast * first_contrast).sum())
    tracked_correlation = float((later_contrast * tracked_contrast).sum())
    return static_correlation >= _CONFIG.min_static_correlation_ratio * tracked_correlation
