"""Distributing the joint solution of all objects among their layers. Only this step depends on the depth order."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    clip_negative,
    exp,
    find_nonzero_pixels,
    linstep,
    log,
    mix,
    multiply_channels,
    push_pull,
)
from omnimatte.imaging.regions import Crop, PixelSelection
from omnimatte.solve.config import CONFIG
from omnimatte.solve.cores import compute_rim
from omnimatte.solve.result import Solution

_CONFIG = CONFIG.layer_assignment


def divide_effect(effect: Array, weights: Array) -> Array:
    """Divide one `effect` into layers, back to front, whose composite is that effect.

    `effect` is premultiplied RGBA (height, width, 4), and `weights` (object_count, height, width), non-negative. The
    result is (object_count, height, width, 4). All are float32. Optical depth is divided in proportion to `weights`.
    """
    layers = np.zeros((len(weights), *effect.shape), np.float32)
    min_weight = _CONFIG.min_weight_fraction * weights.max(0)
    claims = (weights > min_weight) & find_nonzero_pixels(effect)
    for layer, claim in zip(layers, claims, strict=True):
        cv2.copyTo(effect, claim.view(np.uint8), layer)

    # Only pixels with several owners need arithmetic.
    shared = PixelSelection(claims.sum(0, np.uint8) > 1)
    effect = shared.gather(effect)
    weights = clip_negative(np.array([shared.gather(weight) for weight in weights]) - shared.gather(min_weight))
    fractions = weights / (weights.sum(0) + 1e-20)
    transmittances = exp(log(np.maximum(1 - effect[..., 3], 1e-4)) * fractions)
    front_transmittances = np.array([np.prod(transmittances[index + 1 :], axis=0) for index in range(len(layers))])
    colour_scales = fractions / ((fractions * front_transmittances).sum(0) + 1e-20)
    colour = cv2.cvtColor(effect, cv2.COLOR_RGBA2RGB)
    for layer, colour_scale, transmittance in zip(layers, colour_scales, transmittances, strict=True):
        shared.scatter_into(layer, cv2.merge([multiply_channels(colour, colour_scale), 1 - transmittance]))
    return layers


def _extend_core(core_sum: Array, visible_alpha: Array, silhouette: Array, occlusion: Array) -> Array:
    """Return the core whose alpha shows as `visible_alpha` once the objects in front cover it by `occlusion`.

    `core_sum` is the sum of all visible cores. Where the object is hidden, its alpha is the predicted `silhouette`, and
    its colour is extrapolated from the visible part.
    """
    unoccluded_alpha = np.minimum(visible_alpha / np.maximum(1 - occlusion, _CONFIG.min_transmittance), 1)
    predicted_alpha = linstep(silhouette, *_CONFIG.silhouette_range)
    alpha = mix(unoccluded_alpha, predicted_alpha, linstep(occlusion, *_CONFIG.occlusion_range))
    colour = multiply_channels(cv2.cvtColor(core_sum, cv2.COLOR_RGBA2RGB), 1 / np.maximum(core_sum[..., 3], 1e-12))
    if visible_alpha.any():
        colour = mix(colour, push_pull(colour, np.square(visible_alpha**2)), occlusion)
    return cv2.merge([multiply_channels(colour, alpha), alpha])


def assign_layers(
    joint: Solution, depth_order: Sequence[int], silhouettes: Sequence[Crop], owners: Array, detail_radius: int
) -> Solution:
    """Give each object its part of the one effect in `joint`, and extend its core behind the objects in front.

    `depth_order` lists the object indices from back to front, which is the result's order. `silhouettes` include the
    hidden parts. `owners` is float32 (object_count, height, width) in [0, 1]: each object's fraction of the effect.
    Both are in the objects' own order, and cover `joint.box`.
    """
    cores, (joint_effect,) = joint.cores[depth_order], joint.effects
    visible_alphas, size = np.ascontiguousarray(cores[..., 3]), joint.box.size

    # A rim belongs to its own object, unless another's shadow runs under it. The rims of `solve_layers` do not apply:
    # since then, protection and storage in half floats may have changed the alphas.
    weights = owners[depth_order]
    rim_weight = 1e-3 + _CONFIG.rim_weight * linstep(joint_effect[..., 3], *_CONFIG.rim_effect_alpha_range)
    for weight, alpha in zip(weights, visible_alphas, strict=True):
        weight += compute_rim(alpha, detail_radius) * rim_weight
    effects = divide_effect(joint_effect, weights)

    occlusion = np.zeros(size[::-1], np.float32)
    for core, alpha, object_index in zip(cores[::-1], visible_alphas[::-1], depth_order[::-1], strict=True):
        silhouette = silhouettes[object_index].to_image()
        if box := Box.from_mask((occlusion > 0) & ((alpha > 0) | (silhouette > _CONFIG.silhouette_range[0]))):
            window = box.expand(max(box.size) + 4 * detail_radius, size).slices
            core_sum = joint.cores[:, *window].sum(0)
            core[window] = _extend_core(core_sum, alpha[window], silhouette[window], np.minimum(occlusion[window], 1))
        occlusion += alpha

    # Effects lie on the ground, so they must not fall on an object that stands behind their owner.
    for depth, effect in enumerate(effects[1:], 1):
        rear_coverage = visible_alphas[:depth].sum(0)
        if box := Box.from_mask(rear_coverage > 0):
            effect[box.slices] = multiply_channels(effect[box.slices], 1 - np.minimum(rear_coverage[box.slices], 1))
    return replace(joint, cores=cores, effects=effects)
