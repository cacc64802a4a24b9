"""The homography between two frames: one's Shi-Tomasi corners, tracked into the other by pyramidal Lucas-Kanade."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, dilate, make_translation, resize, warp_perspective
from omnimatte.motion.config import CONFIG
from omnimatte.motion.contrast import compute_contrast_image, to_signed_contrast

_CONFIG = CONFIG.tracking
_track_points = partial(
    cv2.calcOpticalFlowPyrLK,
    winSize=(_CONFIG.window_size, _CONFIG.window_size),
    criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _CONFIG.max_iteration_count, _CONFIG.convergence_step),
)


class Features(NamedTuple):
    """All that tracking reads of one frame."""

    contrast: Array  # uint8 (height, width)
    trackable: Array  # uint8 (height, width), 0 or 1
    corners: Array  # float32 (count, 2), strongest first

    @property
    def is_featureless(self) -> bool:
        return len(self.corners) < _CONFIG.min_match_count


class Match(NamedTuple):
    """The motion between a frame and a reference frame."""

    to_reference: Array  # float64 (3, 3)
    is_tracked: Array  # bool (count,), per corner of the reference
    residuals: Array  # float32 (count, 2): each corner's motion against the homography, in pixels. 0 if not tracked


def get_tracked_fraction(match: Match | None) -> float:
    return float(match.is_tracked.mean()) if match else 0


def transform_points(points: Array, homography: Array) -> Array:
    """Apply a (3, 3) homography to float32 or float64 (count, 2) points."""
    return cv2.perspectiveTransform(points[None], homography)[0]


def measure_displacement(homography: Array, size: Size) -> float:
    """Return the furthest that a (3, 3) homography moves a corner of the frame along x or y, in pixels."""
    frame_corners = np.array([[0, 0], [size.width, 0], size, [0, size.height]], np.float64)
    return float(np.abs(transform_points(frame_corners, homography) - frame_corners).max())


def get_corner_spacing(size: Size) -> float:
    return max(size) / _CONFIG.corner_spacing_divisor


def detect_features(colour: Array, ignore_mask: Array) -> Features:
    """`colour` is linear float32 (height, width, 3). `ignore_mask`, float32 (height, width) in [0, 1], is left out."""
    contrast = compute_contrast_image(colour, ignore_mask < CONFIG.object_threshold)
    trackable = (dilate(ignore_mask, _CONFIG.object_margin) < CONFIG.object_threshold).astype(np.uint8)
    spacing = get_corner_spacing(Size.from_image(colour))
    corners = cv2.goodFeaturesToTrack(
        contrast, _CONFIG.max_corner_count, _CONFIG.min_corner_quality, spacing, mask=trackable
    )
    return Features(contrast, trackable, np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2))


def fit_correction(source_points: Array, target_points: Array, size: Size) -> Array | None:
    """Fit a homography near the identity to matched (count, 2) points. Return None if there is no plausible one.

    A RANSAC similarity starts a direct linear transform, which is iteratively reweighted with Cauchy weights.
    """
    threshold = _CONFIG.ransac_residual_scales * _CONFIG.residual_scale
    similarity, inliers = cv2.estimateAffinePartial2D(source_points, target_points, ransacReprojThreshold=threshold)
    if similarity is None or inliers.sum() < _CONFIG.min_match_count:
        return None

    normalisation = np.diag([2 / max(size)] * 2 + [1]) @ make_translation(-size.width / 2, -size.height / 2)
    x, y = transform_points(source_points.astype(np.float64), normalisation).T
    u, v = transform_points(target_points.astype(np.float64), normalisation).T
    one, zero = np.ones_like(x), np.zeros_like(x)
    design = np.r_[
        np.c_[x, y, one, zero, zero, zero, -u * x, -u * y],
        np.c_[zero, zero, zero, x, y, one, -v * x, -v * y],
    ]
    # Points in a single strip do not constrain perspective, so a weak prior toward the identity decides it.
    ridge, identity = _CONFIG.identity_prior * np.eye(8), np.eye(3).ravel()[:8]
    homography = np.vstack([similarity, [0, 0, 1]])
    for _ in range(_CONFIG.fit_iteration_count):
        squared_residuals = ((transform_points(source_points, homography) - target_points) ** 2).sum(1)
        weighted_design = design.T * np.tile(1 / (1 + squared_residuals / _CONFIG.residual_scale**2), 2)
        solution = np.linalg.solve(weighted_design @ design + ridge, weighted_design @ np.r_[u, v] + ridge @ identity)
        homography = np.linalg.inv(normalisation) @ np.append(solution, 1).reshape(3, 3) @ normalisation
    min_determinant, max_determinant = _CONFIG.determinant_limits
    return homography if min_determinant < np.linalg.det(homography / homography[2, 2]) < max_determinant else None


def refine_homography(reference: Features, frame: Features, prediction: Array) -> Match | None:
    """Refine `prediction`, a float64 (3, 3) homography from `frame` to `reference`. Return None if nothing matches.

    A result within `static_threshold` of the identity becomes the identity, so that a locked-off shot stays still.
    """
    if reference.is_featureless:
        return None
    size, corners = Size.from_image(frame.contrast), reference.corners
    # Stabilising first leaves Lucas-Kanade only a small shift to find, with no zoom or roll.
    from_reference = np.linalg.inv(prediction)
    stabilised = warp_perspective(frame.contrast, from_reference, size, cv2.BORDER_REPLICATE)
    tracked, status, _ = _track_points(reference.contrast, stabilised, corners, corners.copy())
    round_trip, _, _ = _track_points(stabilised, reference.contrast, tracked, tracked.copy())
    in_frame = transform_points(tracked, from_reference)[None]
    is_visible = cv2.remap(frame.trackable, in_frame, None, cv2.INTER_NEAREST).ravel() > 0
    is_consistent = np.abs(round_trip - corners).max(1) < _CONFIG.max_round_trip_error
    is_tracked = (status.ravel() > 0) & is_visible & is_consistent
    if is_tracked.sum() < _CONFIG.min_match_count:
        return None
    correction = fit_correction(tracked[is_tracked], corners[is_tracked], size)
    if correction is None:
        return None

    residuals = np.where(is_tracked[:, None], transform_points(tracked, correction) - corners, 0)
    to_reference = correction @ prediction
    is_static = measure_displacement(to_reference, size) < _CONFIG.static_threshold
    return Match(np.eye(3) if is_static else to_reference, is_tracked, residuals)


def _estimate_shift(first: Array, second: Array, trackable: Array) -> Array:
    """Return the (x, y) shift between two contrast images, by phase correlation.

    It is measured at a small size: the finest detail is grain and resampling artefacts, which stay in place.
    """
    size = Size.from_image(first)
    small_size = size.scale(_CONFIG.phase_correlation_scale, 2)
    first, second = (resize(to_signed_contrast(image) * trackable, small_size) for image in (first, second))
    shift, _ = cv2.phaseCorrelate(first, second, cv2.createHanningWindow(small_size, cv2.CV_32F))
    return np.nan_to_num(shift) * np.divide(size, small_size)


def estimate_homography(reference: Features, frame: Features) -> Match | None:
    """Match two nearby frames without a prediction. Return None if nothing matches."""
    match = refine_homography(reference, frame, np.eye(3))
    if get_tracked_fraction(match) < _CONFIG.min_unaided_fraction:  # fast motion: retry from the best translation
        shift = _estimate_shift(frame.contrast, reference.contrast, frame.trackable)
        match = max(match, refine_homography(reference, frame, make_translation(*shift)), key=get_tracked_fraction)
    if match and get_tracked_fraction(match) < _CONFIG.min_tracked_fraction:  # retry with zoom and roll removed
        match = max(match, refine_homography(reference, frame, match.to_reference), key=get_tracked_fraction)
    return match
