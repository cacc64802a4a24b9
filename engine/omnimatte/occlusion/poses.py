"""Comparing the visible part of an object with other frames, by a masked sum of squared differences over all shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omnimatte.imaging import (
    Array,
    Size,
    blur,
    compute_max_of_others,
    dilate,
    linstep,
    multiply_channels,
    warp_perspective,
)
from omnimatte.occlusion.config import CONFIG

_CONFIG = CONFIG.poses
WINDOW_SIZE = Size(*_CONFIG.window_size)
# Channels of the spectra. The five features are RGB, silhouette and effect. The pairs are for the core and the effect.
_FEATURE_CHANNELS, _ENERGY_CHANNELS, _OCCLUSION_CHANNELS = slice(0, 5), slice(5, 7), slice(7, 9)


class Observation(NamedTuple):
    """One frame on the proxy, in float32. Objects are ordered from back to front."""

    colour: Array  # encoded RGB (height, width, 3)
    residual: Array  # (height, width): encoded luma of the plate minus the background
    object_masks: Array  # (object_count, height, width) in [0, 1]
    effect_weights: Array  # (object_count, height, width) in [0, 1]: each object's fraction of the effects


def compute_footprints(observation: Observation) -> Array:
    """Return each object's mask together with its strong effects, float32 (object_count, height, width) in [0, 1]."""
    is_strong = linstep(np.abs(blur(observation.residual, 0.7)), *_CONFIG.effect_residual_range)
    outside_objects = dilate(observation.object_masks.sum(0), 2) < 0.5
    return np.maximum(observation.object_masks, observation.effect_weights * (is_strong * outside_objects))


class Pose(NamedTuple):
    """An object in its window. The spectra let one product compare two poses at every shift."""

    target_spectra: Array  # conjugates of -2 times the masked features, and of the two visibility masks
    reference_spectra: Array  # of the features, the two energies and the two occlusion masks
    energy: float  # of the masked features
    footprint: Array  # (2, height, width): the core and the effects
    occlusion: Array  # (2, height, width): where other objects may hide either


def compute_pose(observation: Observation, depth: int, window_to_frame: Array) -> Pose:
    """Describe the object at `depth`. `window_to_frame` is a 3x3 similarity from window to proxy pixels."""
    antialias_sigma = max(0.3, 0.5 * window_to_frame[0, 0])

    def sample_window(image: Array) -> Array:
        return warp_perspective(blur(image, antialias_sigma), window_to_frame, WINDOW_SIZE)

    mask, footprints = observation.object_masks[depth], compute_footprints(observation)
    silhouette = sample_window(mask)
    colour = sample_window(multiply_channels(_CONFIG.colour_weight * (observation.colour - 0.5), mask))
    effect = sample_window(
        _CONFIG.effect_weight * observation.residual * observation.effect_weights[depth] * (1 - mask)
    )
    features = np.array([*colour.transpose(2, 0, 1), _CONFIG.silhouette_weight * silhouette, effect])

    # Only objects in front hide the core; any other object or effect can hide the effects.
    occluders = compute_max_of_others(observation.object_masks[depth:], 0), compute_max_of_others(footprints, depth)
    visibility = np.array([sample_window(1 - dilate(occluder, 1)) for occluder in occluders]) ** 2
    masked_features = features * visibility[[0, 0, 0, 0, 1]]
    energies = [(features[:4] ** 2).sum(0), effect**2]
    return Pose(
        target_spectra=np.fft.rfft2(np.concatenate([-2 * masked_features, visibility])).conj(),
        reference_spectra=np.fft.rfft2(np.concatenate([features, energies, 1 - visibility])),
        energy=float((masked_features * features).sum()),
        footprint=np.array([silhouette, sample_window(footprints[depth] * (1 - mask))]),
        occlusion=1 - visibility,
    )


class Match(NamedTuple):
    """The best alignment of a candidate pose with the target."""

    cost: float
    shift: Array  # x and y, in window pixels
    dissimilarity: float  # the squared difference of the visible parts, as a fraction of their energy
    revealed_fraction: float  # of the target's hidden part, that the candidate shows


def _interpolate_minima(costs: Array, best_shifts: Array, row_length: int) -> Array:
    """Lower each candidate's best cost to the vertex of a parabola through its neighbours in x, and then in y."""
    candidates = np.arange(len(costs))
    minima = best_costs = costs[candidates, best_shifts]
    for stride in (1, row_length):
        before, after = (
            costs[candidates, (best_shifts + step) % costs.shape[1]] - best_costs for step in (-stride, stride)
        )
        reduction = (after - before) ** 2 / (8 * (after + before) + 1e-6)
        minima = minima - np.minimum(reduction, _CONFIG.max_subpixel_gain * best_costs)
    return minima


def match_poses(target: Pose, candidates: Sequence[Pose]) -> list[Match]:
    """Return the best shift of each of `candidates` onto the visible part of `target`."""
    candidate_spectra = np.array([candidate.reference_spectra for candidate in candidates])
    shifts = np.arange(-_CONFIG.search_radius, _CONFIG.search_radius + 1)
    shift_x, shift_y = (grid.ravel() for grid in np.meshgrid(shifts, shifts))

    def compute_correlation(target_spectra: Array, channels: slice) -> Array:
        """Return (candidate_count, shift_count), summed over `channels`."""
        products = np.einsum("chw,nchw->nhw", target_spectra, candidate_spectra[:, channels])
        return np.fft.irfft2(products, WINDOW_SIZE[::-1])[:, shifts][:, :, shifts].reshape(len(candidates), -1)

    energies = target.energy + compute_correlation(target.target_spectra[_ENERGY_CHANNELS], _ENERGY_CHANNELS)
    differences = energies + compute_correlation(target.target_spectra[_FEATURE_CHANNELS], _FEATURE_CHANNELS)
    costs = differences + _CONFIG.shift_cost * (shift_x * shift_x + shift_y * shift_y)
    best_shifts = costs.argmin(1)
    best = np.arange(len(candidates)), best_shifts

    # The hidden part is where the target is occluded, and the candidates usually have the object or its effects.
    visible_counts = sum((1 - candidate.occlusion for candidate in candidates), np.float32(1))
    hidden_part = target.occlusion * (sum(candidate.footprint for candidate in candidates) / visible_counts)
    hidden_in_both = compute_correlation(np.fft.rfft2(hidden_part).conj(), _OCCLUSION_CHANNELS)[best]
    revealed_fractions = 1 - hidden_in_both / (hidden_part.sum() + 1)

    minima = _interpolate_minima(costs, best_shifts, len(shifts))
    dissimilarities = differences[best] / (energies[best] + 1)
    return list(map(Match, minima, np.c_[shift_x, shift_y][best_shifts], dissimilarities, revealed_fractions))
