"""A robust average of aligned frames, each weighted by its expected error and by its agreement with the others.

This module computes only the weights; `fusion` corrects them and blends the colours. Images have the size of the
target's box at the reduced size. Errors are in log-encoded grey. The package docstring defines target, hole and ring.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from omnimatte.background import weights
from omnimatte.background.alignment import Alignment, Target
from omnimatte.background.config import CONFIG
from omnimatte.imaging import (
    Array,
    blur,
    clip_negative,
    encode_log,
    interpolate_membrane,
    multiply_channels,
    power,
    to_grey,
)

_CONFIG = CONFIG.average
# The inputs of the average, along the first axis of its arrays: the candidates, the target itself, and a smooth fill.
CANDIDATES, TARGET, FILL = slice(None, -2), -2, -1
_GRAIN_STRIDE = 4  # pixels between the samples of the grain estimate


class Candidate(NamedTuple):
    """An aligned source frame."""

    alignment: Alignment
    # The factor, at least 1, by which distance raises its error: float32 (height, width) if it was aligned along the
    # flow, and one number if by a homography.
    drift: Array | float
    offset: int = 0  # its frame index minus the target's; 0 for a clean frame
    frame_count: float = 1  # how many frames it stands for; more than 1 for a key frame's background


class RobustAverage(NamedTuple):
    """Unless noted, each array is float32 (input_count, height, width): see `CANDIDATES`, `TARGET` and `FILL`."""

    colours: list[Array]  # per input, linear (height, width, 3)
    levels: Array  # log-encoded grey
    smooth_levels: Array  # the same without the finest detail
    background_weights: Array  # the weight maps' `WEIGHT` channels
    counts: Array  # (input_count, 1, 1): how many frames each input stands for
    errors: Array  # expected, log-encoded
    prior_weights: Array  # from those errors alone; they sum to 1
    deviations: Array  # of the smooth level from the weighted mean, absolute
    blend_weights: Array  # after outlier rejection; they sum to 1


def normalise_weights(blend_weights: Array) -> Array:
    """Scale non-negative float32 (input_count, height, width) weights so that they sum to 1 at each pixel."""
    return blend_weights * (1 / (blend_weights.sum(0) + 1e-30))


def compute_weighted_mean(blend_weights: Array, values: Array) -> Array:
    """Return (height, width), from float32 (input_count, height, width) `values` and weights that sum to 1."""
    return np.einsum("khw,khw->hw", blend_weights, values)


def blend_colours(blend_weights: Array, colours: Sequence[Array]) -> Array:
    """Return the sum of float32 (height, width, channels) `colours` times (input_count, height, width) weights."""
    return reduce(np.add, map(multiply_channels, colours, blend_weights))


def _estimate_errors(target: Target, candidates: Sequence[Candidate]) -> Array:
    """Return each input's expected error, apart from that by effects, as float32 (input_count, height, width).

    A candidate's error is its mismatch on the ring, of which the part above the grain is multiplied by its drift.
    """
    fill_error = np.full_like(target.weight, _CONFIG.fill_error)
    mismatches = [fill_error, *(candidate.alignment.mismatch for candidate in candidates)]
    best_mismatch = np.min([mismatch[::_GRAIN_STRIDE, ::_GRAIN_STRIDE] for mismatch in mismatches], axis=0)
    # Grain does not grow with distance. Where it is the whole error, many frames are averaged.
    grain = float(np.quantile(best_mismatch, _CONFIG.grain_quantile))
    errors = []
    for alignment, drift, *_ in candidates:
        error = alignment.mismatch + _CONFIG.min_error + clip_negative(alignment.mismatch - grain) * (drift - 1)
        errors.append(np.maximum(error, alignment.weight_map[..., weights.ERROR]))
    return np.array([*errors, fill_error / 2, fill_error], np.float32)


def _compute_prior_weights(errors: Array, background_weights: Array, counts: Array) -> Array:
    """Return normalised weights that fall with a power of `errors`. The arguments are fields of `RobustAverage`."""
    # Only the artist's paint has a background weight over 1.
    paint_gain = np.maximum(background_weights, 1) ** 2
    prior = power(errors, -_CONFIG.error_exponent) * (background_weights > 0) * paint_gain * counts
    # Where every frame has some effect, the faintest must win by more than its error implies.
    best_weight = np.minimum(background_weights[CANDIDATES].max(0, initial=0), 1)
    prior[CANDIDATES] *= np.minimum(background_weights[CANDIDATES] / (best_weight + 1e-9), 1) ** 2
    return normalise_weights(prior)


def compute_robust_weights(target: Target, candidates: Sequence[Candidate]) -> RobustAverage:
    """Weight the inputs by their expected errors, then reweight them with Cauchy weights around their mean.

    The inputs are `candidates`, the target itself, and a membrane interpolation of the target into its holes. The
    target may contain an undetected effect, so its expected error is not 0, but half of the interpolation's.
    `RobustAverage` gives the arrays' shapes.
    """
    fill = interpolate_membrane(target.colour, target.weight**2 + np.float32(1e-12))
    colours = [*(candidate.alignment.colour for candidate in candidates), target.colour, fill]
    source_weights = [candidate.alignment.weight_map[..., weights.WEIGHT] for candidate in candidates]
    background_weights = np.array([*source_weights, target.weight, np.ones_like(target.weight)])
    errors = _estimate_errors(target, candidates)
    errors += weights.to_effect_error(background_weights)
    counts = np.array([*(candidate.frame_count for candidate in candidates), 1, 1], np.float32)[:, None, None]
    prior = _compute_prior_weights(errors, background_weights, counts)

    levels = np.array([encode_log(to_grey(colour)) for colour in colours])
    smooth_levels = np.array([blur(level, _CONFIG.outlier_sigma) for level in levels])
    # Iteratively reweighted least squares. The scale grows with the expected error, so noise alone rejects no input.
    squared_scale = (_CONFIG.outlier_scale + compute_weighted_mean(prior, errors)) ** 2
    robust_weights = prior
    for _ in range(_CONFIG.iteration_count):
        deviations = np.abs(smooth_levels - compute_weighted_mean(robust_weights, smooth_levels))
        robust_weights = normalise_weights(prior / (deviations * deviations + squared_scale))
    return RobustAverage(
        colours, levels, smooth_levels, background_weights, counts, errors, prior, deviations, robust_weights
    )
