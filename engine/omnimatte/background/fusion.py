"""One background from several aligned frames. The fusion network corrects the weights of their robust average.

Low frequencies (the tone) come from many frames, and detail from the best few.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from omnimatte.background import fusion_features, weights
from omnimatte.background.alignment import Target
from omnimatte.background.config import CONFIG
from omnimatte.background.robust_average import (
    CANDIDATES,
    FILL,
    TARGET,
    Candidate,
    RobustAverage,
    blend_colours,
    compute_robust_weights,
    compute_weighted_mean,
    normalise_weights,
)
from omnimatte.imaging import DARK_LEVEL, Array, Box, Size, blur, clip_negative, exp, power, resize, to_type
from omnimatte.inference.runtime import MODELS_DIRECTORY, Device, Network, load_networks

_CONFIG = CONFIG.fusion
MODEL = MODELS_DIRECTORY / "fusion.onnx"


@dataclass(frozen=True)
class Background:
    """A reconstructed background at full size. The arrays are float32, or float16 in the cache."""

    colour: Array  # (height, width, 3), linear
    dispersion: Array  # (height, width), log-encoded: how far the sources disagree, or mismatch on the ring
    filled: Array  # (height, width), 0 or 1: where no frame shows the background

    def crop(self, slices: tuple[slice, slice]) -> "Background":
        """Return views of the rows and columns in `slices`."""
        return Background(self.colour[slices], self.dispersion[slices], self.filled[slices])

    def to_dtype(self, dtype: DTypeLike) -> "Background":
        return Background(*(to_type(array, dtype) for array in (self.colour, self.dispersion, self.filled)))


# Reads the linear plate and its background in a box, which is relative to the background's own box.
RegionReader = Callable[[Box], tuple[Array, Background]]


class Fusion(NamedTuple):
    """The background is `tone_gain` times the sum of `colours` by `detail_weights`.

    The arrays are float32, at the target's size. The inputs are those of the robust average.
    """

    detail_weights: Array  # (input_count, height, width); they sum to about 1, and most are 0
    colours: list[Array]  # per input, linear (height, width, 3)
    tone_gain: Array  # (height, width, 3)
    error: Array  # (height, width): expected, log-encoded
    dispersion: Array  # (height, width): as in `Background`
    fill_fraction: Array  # (height, width), in [0, 1]: how much came from a smooth fill


FusionFunction = Callable[[Target, Sequence[Candidate]], Fusion]


def load_network(device: Device) -> Network:
    probe_input = np.zeros((2, fusion_features.CHANNEL_COUNT, 8, 8), np.float32)
    return load_networks([MODEL], device, lambda networks: networks[0](probe_input))[0]


def _scale_candidate_weights(blend_weights: Array, log_factors: Array) -> Array:
    """Multiply the candidates' weights by `exp(log_factors)`, keeping their sum, and the other two inputs' weights."""
    if not len(log_factors):
        return blend_weights
    size, candidate_weights = Size.from_image(blend_weights[0]), blend_weights[CANDIDATES]
    reweighted = candidate_weights * [resize(exp(log_factor), size) for log_factor in log_factors]
    return np.concatenate([normalise_weights(reweighted) * candidate_weights.sum(0), blend_weights[TARGET:]])


def apply_prediction(average: RobustAverage, prediction: Array) -> tuple[Array, Array]:
    """Return `Fusion.detail_weights` (input_count, height, width) and `Fusion.tone_gain` (height, width, 3), float32.

    `prediction` is the network's output, float32 (candidate_count, 2, height / 2, width / 2) in [-3, 3]: the logs of
    factors on each candidate's weights for the tone and for the detail.
    """
    tone_weights = _scale_candidate_weights(average.blend_weights, prediction[:, 0])
    peaked_weights = power(tone_weights / average.counts, _CONFIG.detail_exponent) * average.counts
    peaked_weights[FILL] *= _CONFIG.fill_detail_weight
    peaked_weights = _scale_candidate_weights(normalise_weights(peaked_weights), prediction[:, 1])
    threshold = np.minimum(peaked_weights.max(0) / 2, _CONFIG.detail_threshold)  # the best input always remains
    detail_weights = normalise_weights(clip_negative(peaked_weights - threshold))
    expected_tone, actual_tone = (
        blur(blend_colours(blend_weights, average.colours), _CONFIG.detail_sigma) + DARK_LEVEL
        for blend_weights in (tone_weights, detail_weights)
    )
    return detail_weights, expected_tone / actual_tone


def fuse_candidates(network: Callable[[Array], Array], target: Target, candidates: Sequence[Candidate]) -> Fusion:
    """Decide how much each of the `candidates`, the target and a smooth fill contribute to each pixel.

    `network` runs the fusion model on the float32 array from `fusion_features.compute_features`.
    """
    average = compute_robust_weights(target, candidates)
    features = fusion_features.compute_features(target, candidates, average)
    prediction = network(features) if candidates else features  # without candidates, both are empty
    detail_weights, tone_gain = apply_prediction(average, prediction)

    error = compute_weighted_mean(average.blend_weights, average.errors)
    fill_fraction = average.blend_weights[FILL]
    for blend_weight, candidate in zip(average.blend_weights[CANDIDATES], candidates, strict=True):
        fill_fraction = fill_fraction + blend_weight * candidate.alignment.weight_map[..., weights.FILLED]
    deviation = compute_weighted_mean(average.prior_weights, average.deviations)
    dispersion = blur(np.maximum(deviation, _CONFIG.dispersion_error_fraction * error), _CONFIG.detail_sigma)
    return Fusion(detail_weights, average.colours, tone_gain, error, dispersion, fill_fraction)
