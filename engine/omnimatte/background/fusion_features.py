"""The fusion network's input features for each candidate frame. Training builds its examples with this too.

The order of the channels and every number here belong to the trained network: a change needs a new training.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from omnimatte.background.alignment import Target
from omnimatte.background.robust_average import TARGET, Candidate, RobustAverage, compute_weighted_mean
from omnimatte.imaging import Array, Size, blur, compute_magnitude, log, resize
from omnimatte.separation.history import compress_range

CHANNEL_COUNT = 24
LOG_WEIGHT_CHANNEL, DIRECTION_CHANNEL, FRAME_COUNT_CHANNEL = (
    0,
    1,
    2,
)  # the channels that the network or its training read by index
LOG_WEIGHT_DIVISOR = 5  # the log of a blend weight is divided by this


def _to_log_feature(values: Array, floor: float, typical: float = 1) -> Array:
    return log(values * (1 / typical) + np.float32(floor / typical)) * 0.5


def _compress_feature(values: Array, half_at: float) -> Array:
    """Saturate to between -2 and 2, with 1 at `half_at`."""
    return 2 * compress_range(values, half_at)


def _compute_alignment_features(candidate: Candidate, target_points: Array) -> list[Array | float]:
    """Return the 9 channels that describe how `candidate` was aligned. `target_points` is at half size."""
    alignment, drift, size = candidate.alignment, candidate.drift, Size.from_image(target_points)
    weight, shadow, _, filled = cv2.split(resize(alignment.weight_map, size))
    displacement = resize(alignment.points, size) - target_points
    warp_roughness = compute_magnitude(*cv2.split(displacement - blur(displacement, 2)))
    return [
        0.5 * np.log1p(abs(candidate.offset)),
        float(isinstance(drift, np.ndarray)),  # 1 along the flow, 0 by homography
        _to_log_feature(resize(drift, size), 0) if isinstance(drift, np.ndarray) else 0.5 * np.log(drift),
        _to_log_feature(resize(alignment.mismatch, size), 0.001, 0.02),
        weight.clip(0, 1),
        2 * shadow,
        filled,
        _compress_feature(warp_roughness, 0.2),
        _to_log_feature(compute_magnitude(*cv2.split(displacement)), 1, 8),
    ]


def compute_features(target: Target, candidates: Sequence[Candidate], average: RobustAverage) -> Array:
    """Return float32 (candidate_count, CHANNEL_COUNT, height / 2, width / 2), with values of the order of 1."""
    size = target.box.size.scale(0.5)

    def to_half_size(image: Array) -> Array:
        return resize(image, size)

    def compute_chroma(colour: Array) -> Array:
        red, green, blue = cv2.split(to_half_size(colour))
        return (red - blue) / (red + green + blue + 0.06)

    blend_weights = np.array([*map(to_half_size, average.blend_weights)])
    levels = np.array([*map(to_half_size, average.levels)])
    chromas = np.array([*map(compute_chroma, average.colours)])
    details = average.levels - average.smooth_levels
    mean_level = compute_weighted_mean(blend_weights, levels)
    mean_chroma = compute_weighted_mean(blend_weights, chromas)
    mean_detail = compute_weighted_mean(average.blend_weights, details)
    visible, points = to_half_size(target.confidence), to_half_size(target.points)
    target_features = (
        visible,
        3 * mean_level.clip(0, 1.5) - 1.5,
        _compress_feature(to_half_size(np.abs(details[TARGET])), 0.015) * visible,
    )

    features = np.empty((len(candidates), CHANNEL_COUNT, *size[::-1]), np.float32)
    for index, candidate in enumerate(candidates):
        channels = (
            # Its weight and its expected error.
            log(blend_weights[index] + np.float32(1e-5)) * (1 / LOG_WEIGHT_DIVISOR),
            np.sign(candidate.offset),
            0.5 * np.log(candidate.frame_count),
            2 * blend_weights[index],
            _to_log_feature(to_half_size(average.errors[index]), 0, 0.02),
            # Its level and chroma against the mean's; its detail, alone and against the mean's.
            _compress_feature(levels[index] - mean_level, 0.05),
            _compress_feature(chromas[index] - mean_chroma, 0.07),
            _compress_feature(to_half_size(np.abs(details[index])), 0.015),
            _compress_feature(to_half_size(cv2.absdiff(details[index], mean_detail)), 0.015),
            # Its signed and absolute difference from the target, where that is visible; its outlier deviation.
            _compress_feature(levels[index] - levels[TARGET], 0.05) * visible,
            _compress_feature(to_half_size(cv2.absdiff(average.levels[index], average.levels[TARGET])), 0.03) * visible,
            _compress_feature(to_half_size(average.deviations[index]), 0.05),
            *_compute_alignment_features(candidate, points),
            *target_features,
        )
        for channel_index, channel in zip(range(CHANNEL_COUNT), channels, strict=True):
            features[index, channel_index] = channel
    return features
