"""The direction and length of an object's shadow through a shot, by which a reference's shadow is transformed.

On flat ground, a shadow is close to the silhouette sheared about the feet: a point at some height lands a proportional
distance along one direction in the image.
"""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from omnimatte.imaging import Array, dilate, linstep, sample_image
from omnimatte.occlusion.config import CONFIG

_CONFIG = CONFIG.shadow_trajectory
# The candidate shears, each (length_count, angle_count).
_ANGLES, _LENGTHS = np.meshgrid(
    np.radians(np.arange(0, 360, _CONFIG.angle_step_degrees)), np.geomspace(*_CONFIG.length_range, _CONFIG.length_count)
)
# (shear_count, 2): where a unit of height lands, in the image's x and y.
_SHEARS = (_LENGTHS * [np.cos(_ANGLES), np.sin(_ANGLES)]).reshape(2, -1).T.astype(np.float32)


def _sample_shadows(object_mask: Array, *images: Array) -> list[Array]:
    """Sample each of `images` under every candidate shadow: (length_count, angle_count, samples from the top down)."""
    rows, columns = np.nonzero(object_mask > 0.5)
    samples = np.linspace(0, len(rows) - 1, _CONFIG.sample_count).astype(int)
    bottom_row = rows[-1]
    heights = (bottom_row - rows[samples]).astype(np.float32)
    x, y = columns[samples] + _SHEARS[:, :1] * heights, bottom_row + _SHEARS[:, 1:] * heights
    points = cv2.merge([x.astype(np.float32), y.astype(np.float32)])
    return [
        sample_image(image, points, cv2.BORDER_CONSTANT, cv2.INTER_NEAREST).reshape(*_LENGTHS.shape, -1)
        for image in images
    ]


def score_shears(object_masks: Array, effects: Array, depth: int) -> Array:
    """Return float16 (shear_count,): the area of effect that each shear of the object at `depth` explains in a frame.

    `object_masks` and `effects` are float32 (object_count, height, width) in [0, 1]. A shear whose tip is behind an
    object, in another object's effect or out of the frame scores at least as much as a shorter one.
    """
    if not (object_masks[depth] > 0.5).any():
        return np.zeros(len(_SHEARS), np.float16)
    any_effect = np.minimum(effects.sum(0), 1)
    visible_mask = (object_masks.sum(0) < 0.5).astype(np.float32)
    reward = np.maximum(linstep(effects[depth], *_CONFIG.own_effect_range), _CONFIG.other_effect_reward * any_effect)
    penalty = _CONFIG.no_effect_penalty * (1 - dilate(any_effect, 1))
    sample_scores, sample_visibility = _sample_shadows(
        object_masks[depth], (reward - penalty) * visible_mask, visible_mask * (1 - any_effect + effects[depth])
    )
    scores = sample_scores.mean(2) * _LENGTHS
    is_tip_hidden = sample_visibility[..., : _CONFIG.tip_sample_count].mean(2) < 0.5
    for length_index in range(1, len(scores)):
        row = scores[length_index]
        np.maximum(row, scores[length_index - 1], out=row, where=is_tip_hidden[length_index])
    return scores.ravel().astype(np.float16)


def fit_trajectory(frame_scores: Sequence[Array]) -> Array:
    """Return float64 (frame_count, 2): the shear's angle in radians and log length, from each frame's `score_shears`.

    This is the Viterbi path, smoothed. Perspective changes both values as the object moves, and the path carries them
    through frames that hide the shadow.
    """
    steps = np.array(list(product((0, -1, 1), repeat=2)))
    step_costs = _CONFIG.transition_cost * np.abs(steps).sum(1)
    totals, back_pointers = np.zeros(_LENGTHS.shape), []
    for scores in frame_scores:
        # Angles wrap round, and lengths end.
        padded = np.pad(np.pad(totals, ((0, 0), (1, 1)), "wrap"), ((1, 1), (0, 0)), constant_values=-np.inf)
        predecessors = (
            np.array([np.roll(padded, -step, (0, 1))[1:-1, 1:-1] for step in steps]) - step_costs[:, None, None]
        )
        back_pointers.append(predecessors.argmax(0).astype(np.uint8))
        totals = predecessors.max(0) + scores.reshape(totals.shape)

    path = [np.array(np.unravel_index(totals.argmax(), totals.shape))]
    for step_indices in back_pointers[:0:-1]:
        path.append((path[-1] + steps[step_indices[tuple(path[-1])]]) % totals.shape)
    cells = tuple(np.transpose(path[::-1]))
    trajectory = np.c_[np.unwrap(_ANGLES[cells]), np.log(_LENGTHS[cells])]
    return cv2.GaussianBlur(trajectory, (1, _CONFIG.smoothing_length_frames), _CONFIG.smoothing_sigma_frames)


def _make_rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def compute_shadow_transform(source_shear: Array, target_shear: Array) -> Array:
    """Return the float64 2x2 matrix that rotates and stretches a shadow from one row of `fit_trajectory` to another."""
    (source_angle, source_log_length), (target_angle, target_log_length) = source_shear, target_shear
    scales = np.exp((target_log_length - source_log_length) * np.array([1, _CONFIG.width_exponent]))
    return _make_rotation(target_angle) @ np.diag(scales) @ _make_rotation(source_angle).T
