"""Merging estimates of hidden parts into the layers, so that each is complete when the others are removed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    blur,
    clip_negative,
    compute_channel_max,
    dilate,
    erode,
    linstep,
    mix,
    multiply_channels,
    to_grey,
)
from omnimatte.occlusion.config import CONFIG
from omnimatte.solve.result import Solution, composite_over

_CONFIG = CONFIG.completion
_BLACK_OFFSET = 0.01  # keeps ratios of near-black pixels finite
_MIN_TRANSMITTANCE = 1e-4
FILTER_SUPPORT = 10  # detail radii from which other pixels affect one in `complete_layers`


class LayerEstimate(NamedTuple):
    """An estimate of one object's layer without the other objects. Arrays are float32, and cover a solution's box."""

    core: Array  # premultiplied linear RGBA (height, width, 4)
    effect: Array
    core_confidence: Array  # (height, width) in [0, 1]
    effect_confidence: Array


def compute_coverage(cores: Array) -> Array:
    """Return the composite alpha (height, width) of float32 RGBA `cores` (count, height, width, 4); 0 if none."""
    return 1 - np.prod(1 - cores[..., 3], axis=0)


def _measure_strength(effect: Array, clean: Array, detail_radius: int) -> Array:
    """Return the relative change that `effect` makes to `clean`, and at least its alpha."""
    relative_change = (composite_over([effect], clean) - clean) / (clean + _BLACK_OFFSET)
    return np.maximum(compute_channel_max(np.abs(blur(relative_change, detail_radius))), effect[..., 3])


def detect_effect(effect: Array, clean: Array, detail_radius: int) -> Array:
    """Return float32 (height, width) in [0, 1]: where premultiplied RGBA `effect` changes linear RGB `clean`."""
    return linstep(_measure_strength(effect, clean, detail_radius), *_CONFIG.presence_range)


def _limit_darkening(effect: Array, clean: Array, backing: Array, detail_radius: int) -> Array:
    """Scale an estimated shadow so that it removes no more light from `clean` than `backing` lacks."""
    estimated_loss = blur(to_grey(clean - composite_over([effect], clean)), detail_radius)
    observed_loss = blur(to_grey(clean - backing), detail_radius)
    return multiply_channels(
        effect, np.clip((clip_negative(observed_loss) + 1e-3) / np.maximum(estimated_loss, 1e-6), 0, 1)
    )


def _solve_overlapping_effect(
    effect: Array, isolated: Array, base: Array, target: Array, clean: Array, sigma: int
) -> Array:
    """Return the RGBA that turns `base` into `target` exactly, and `clean` into `isolated` by local least squares.

    Two shadows from one light are no darker together than apart, so where they overlap the front one must be opaque.
    The fit is regularised toward the alpha of `effect`.
    """
    base_loss, target_loss = clean - base, isolated - target
    prior_weight = (_CONFIG.overlap_prior * (to_grey(clean) + _BLACK_OFFSET)) ** 2
    covariance = blur(to_grey(target_loss * base_loss), sigma) + prior_weight * (1 - effect[..., 3])
    variance = blur(to_grey(base_loss * base_loss), sigma) + prior_weight
    # Any more would need a negative colour.
    max_transmittance = np.clip(-compute_channel_max(-target / (base + 1e-6)), _MIN_TRANSMITTANCE, 1)
    transmittance = np.clip(covariance / variance, _MIN_TRANSMITTANCE, max_transmittance)
    return cv2.merge([clip_negative(target - multiply_channels(base, transmittance)), 1 - transmittance])


def _refine_occluder_edge(front_core: Array, rear_core: Array, plate: Array, seam: Array, detail_radius: int) -> Array:
    """Matte the edge of `front_core` again inside `seam`, now that the colour behind it is known.

    Matting leaves a gap where two objects cross. The new alpha projects `plate` onto the line between both colours.
    """
    opaque_nearby = blur(multiply_channels(front_core, np.square(front_core[..., 3] ** 2)), 2 * detail_radius)
    front_colour, rear_colour = (
        multiply_channels(rgba[..., :3], 1 / (rgba[..., 3] + 1e-6)) for rgba in (opaque_nearby, rear_core)
    )
    difference = front_colour - rear_colour
    squared_distance = to_grey(difference * difference)
    alpha = np.clip(to_grey((plate - rear_colour) * difference) / (squared_distance + 1e-5), 0, 1)
    contrast = np.sqrt(squared_distance) / (to_grey(front_colour + rear_colour) + _BLACK_OFFSET)
    weight = (
        seam
        * linstep(contrast, *_CONFIG.edge_contrast_range)
        * linstep(opaque_nearby[..., 3], *_CONFIG.edge_support_range)
        * linstep(erode(front_core[..., 3], detail_radius), *_CONFIG.edge_alpha_range)
    )
    return mix(front_core, cv2.merge([multiply_channels(front_colour, alpha), alpha]), weight)


def _complete_cores(solution: Solution, estimates: Sequence[LayerEstimate | None], detail_radius: int) -> Array:
    """Blend each core toward its estimate under and just beside the cores in front."""
    cores = solution.cores.copy()
    stack = (layer for pair in zip(solution.effects, solution.cores, strict=True) for layer in pair)
    plate = composite_over(stack, solution.clean)
    for depth, estimate in enumerate(estimates[:-1]):
        if estimate is None:
            continue
        visible_alpha, occlusion = solution.cores[depth, ..., 3], compute_coverage(solution.cores[depth + 1 :])
        grown_occlusion = blur(
            dilate(occlusion, _CONFIG.seam_width * detail_radius), _CONFIG.seam_sigma * detail_radius
        )
        weight = linstep(grown_occlusion, *_CONFIG.seam_range)
        # Beside the occluder, an estimate may close a gap, but must not remove what is visible.
        removes_alpha = linstep(visible_alpha - estimate.core[..., 3], *_CONFIG.missing_alpha_range)
        weight *= estimate.core_confidence * (1 - removes_alpha * linstep(occlusion, *_CONFIG.unoccluded_range))

        near_visible_part = dilate(visible_alpha, _CONFIG.rear_radius * detail_radius)
        seam = weight * linstep(estimate.core[..., 3], *_CONFIG.rear_alpha_range) * near_visible_part
        if seam.any():
            for front_core in cores[depth + 1 :]:
                front_core[:] = _refine_occluder_edge(front_core, estimate.core, plate, seam, detail_radius)
        cores[depth] = mix(cores[depth], estimate.core, weight)
    return cores


def _complete_effects(solution: Solution, estimates: Sequence[LayerEstimate | None], detail_radius: int) -> Array:
    """From the back, each effect compensates for the changes behind it, and takes its estimate where it is covered."""
    effects, clean = solution.effects.copy(), solution.clean
    backing = composite_over(solution.effects, clean)
    effect_masks = np.array([detect_effect(effect, clean, detail_radius) for effect in solution.effects])
    base = target = clean  # the completed effects so far, and the original ones, over the clean plate
    for depth, (effect, estimate) in enumerate(zip(solution.effects, estimates, strict=True)):
        target = composite_over([effect], target)
        ground_mask = 1 - compute_coverage(solution.cores[:depth])  # effects must not fall on the objects behind
        mismatch = linstep(compute_channel_max(np.abs(composite_over([effect], base) - target)), 0, 1e-5)
        mismatch *= ground_mask * linstep(compute_coverage(solution.cores[depth:]), *_CONFIG.effect_visible_range)
        if mismatch.any():
            isolated = target
            if estimate is not None:
                isolated = mix(target, composite_over([estimate.effect], clean), estimate.effect_confidence)
            sigma = _CONFIG.overlap_sigma * detail_radius
            effect = mix(effect, _solve_overlapping_effect(effect, isolated, base, target, clean, sigma), mismatch)

        if estimate is not None and depth < len(effects) - 1:
            # Under the effects in front, the estimate can only strengthen this one.
            limited = _limit_darkening(estimate.effect, clean, backing, detail_radius)
            excess = _measure_strength(limited, clean, detail_radius) - _measure_strength(effect, clean, detail_radius)
            is_stronger = linstep(excess, 0, _CONFIG.presence_range[0])
            under_effects = effect_masks[depth + 1 :].max(0)
            effect = mix(effect, limited, ground_mask * estimate.effect_confidence * is_stronger * under_effects)
            # Under the cores in front, it replaces this one.
            under_cores = linstep(compute_coverage(solution.cores[depth + 1 :]), *_CONFIG.effect_hidden_range)
            effect = mix(
                effect, multiply_channels(estimate.effect, ground_mask), under_cores * estimate.effect_confidence
            )
        effects[depth], base = effect, composite_over([effect], base)
    return effects


def complete_layers(solution: Solution, estimates: Sequence[LayerEstimate | None], detail_radius: int) -> Solution:
    """Merge each layer's estimate, if it has one, into its hidden parts. What shows in the composite is preserved."""
    cores = _complete_cores(solution, estimates, detail_radius)
    return replace(solution, cores=cores, effects=_complete_effects(solution, estimates, detail_radius))
