"""Solving one frame's layers at full size."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background import dynamic_texture
from omnimatte.background.clean_plate import CleanPlate
from omnimatte.background.fusion import Background
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    get_detail_radius,
    linstep,
    mix,
    multiply_channels,
    regions,
    upsample_region,
)
from omnimatte.separation.mattes import EffectMattes
from omnimatte.separation.ownership import Attribution
from omnimatte.solve import erasure, fx, uncertainty
from omnimatte.solve.config import CONFIG
from omnimatte.solve.cores import compute_rim, unmix_edges
from omnimatte.solve.opacity import estimate_effect_opacity
from omnimatte.solve.overlay import compute_overlay_mask
from omnimatte.solve.result import Solution
from omnimatte.solve.shadow_removal import find_permanent_shadow, relight_ground


def build_effect_prior(
    attribution: Attribution, mattes: EffectMattes, exclusion_mask: Array, clean: CleanPlate
) -> fx.EffectPrior:
    """Upsample the proxy's `attribution` and `mattes` into the box of `clean`.

    `exclusion_mask` is float32 (height, width) in [0, 1], and covers the whole frame at full size.
    """
    config, frame_size, (box, background) = CONFIG.effect_removal, Size.from_image(exclusion_mask), clean
    support, strict_support = (
        upsample_region(mask, box, frame_size) for mask in (attribution.effect_support, attribution.strict_support)
    )
    shadow, opacity, light, included, static_shadow = (
        upsample_region(matte.max(0), box, frame_size) for matte in mattes[1:]
    )
    dispersion = blur(background.dispersion, config.dispersion_sigma * get_detail_radius(frame_size))
    rejection = linstep(dispersion, *config.dynamic_dispersion_range) * (1 - strict_support)
    support = support * (1 - rejection) * (1 - exclusion_mask[box.slices])
    return fx.EffectPrior(support, shadow, opacity, light, included, static_shadow, dispersion)


class UnmixedObjects(NamedTuple):
    """What the clean plate needs to know of the objects. Arrays are float32."""

    backing: Array  # RGB (height, width, 3)
    rim: Array  # (height, width): of any object
    coverages: list[tuple[Box, Array]]  # a box round each group of objects, with their joint alpha inside it


def _unmix_objects(
    plate: Array, background: Background, matted_cores: Array, region: Array, effect_support: Array, radius: int
) -> tuple[Array, Array, UnmixedObjects]:
    """Return the cores, the remainder of `unmix_edges`, and the backing.

    This runs only round `region`, as shadows fill most of the box.
    """
    cores, backing, rim = np.zeros(matted_cores.shape, np.float32), plate.copy(), np.zeros_like(effect_support)
    remainder, coverages = plate.copy(), []
    for box in regions.find_component_boxes(region, CONFIG.cores.context_margin * radius + 1):
        window = box.slices
        core_sum = matted_cores[:, *window].sum(0)
        coverage = np.minimum(core_sum[..., 3], 1)
        foreground = multiply_channels(core_sum, 1 / np.maximum(core_sum[..., 3], 1e-6))[..., :3]
        colour, backing[window], remainder[window] = unmix_edges(
            plate[window], background.crop(window), coverage, foreground, effect_support[window]
        )
        visible_alphas = matted_cores[:, *window, 3] / np.maximum(core_sum[..., 3], 1)
        for core, alpha in zip(cores, visible_alphas, strict=True):
            core[window] = cv2.merge([multiply_channels(colour, alpha), alpha])
            np.maximum(rim[window], compute_rim(alpha, radius), out=rim[window])
        coverages.append((box, coverage))
    return cores, remainder, UnmixedObjects(backing, rim, coverages)


def solve_clean_plate(
    objects: UnmixedObjects, background: Background, prior: fx.EffectPrior, max_alpha: Array, radius: int
) -> tuple[Array, Array]:
    """Return the linear RGB clean plate, and the (height, width) mask in [0, 1] of its shadows that are inpainted.

    `max_alpha` is the (height, width) maximum of the objects' alphas. All are float32. `radius` is the detail radius.
    """
    backing, rim, coverages = objects

    # A core's rim counts as its effect, so that what its alpha misses leaves no outline in the clean plate.
    clean = fx.remove_effects(backing, background, prior, rim, radius)

    # Under a shadow that no frame is free of, the background is inpainted, and only its tones are used.
    permanent_shadow = np.maximum(prior.static_shadow, find_permanent_shadow(background, prior.shadow, radius))
    inpainted_mask = np.minimum(permanent_shadow, prior.support)
    for shadow_box in regions.find_component_boxes(inpainted_mask > 0, CONFIG.shadow_removal.context_margin * radius):
        window = shadow_box.slices
        visible_mask = 1 - np.maximum(rim[window], max_alpha[window])
        relit, original_detail_mask = relight_ground(backing[window], background.colour[window], visible_mask, radius)
        clean[window] = mix(clean[window], relit, inpainted_mask[window])
        inpainted_mask[window] *= 1 - original_detail_mask

    # Under the objects, the clean plate is the background, matched to its surroundings.
    for object_box, coverage in coverages:
        window = object_box.slices
        # Against inpainting, the object's fringe cannot be measured and would leave a line, so the rim is replaced too.
        hole = np.maximum(coverage, rim[window] * blur(background.filled[window], radius))
        clean[window] = mix(
            clean[window],
            dynamic_texture.match_boundary_statistics(background.crop(window), clean[window], hole, radius),
            hole,
        )
    return clean, inpainted_mask


def solve_layers(
    plate: Array,
    background: Background,
    matted_cores: Array,
    prior: fx.EffectPrior,
    box: Box,
    radius: int,
    erased: erasure.Erasure | None = None,
) -> Solution:
    """Return the joint solution: the clean plate, each object's visible core, and one effect for all objects.

    `plate` is linear RGB (height, width, 3), and `matted_cores` premultiplied RGBA (object_count, height, width, 4)
    from the matting. Both are float32, times the gain, and cover `box` of the frame. `radius` is the detail radius.
    Inside `erased.mask` the plate is replaced first; see `solve.erasure`.
    """
    replaced_mask = max_alpha = matted_cores[..., 3].max(0)
    if erased is not None:
        plate = erasure.replace_shapes(plate, background, erased, max_alpha, prior.support, radius)
        prior = prior._replace(opacity=prior.opacity * (1 - erased.mask))
        replaced_mask = np.maximum(max_alpha, erased.mask)
    cores, remainder, objects = _unmix_objects(plate, background, matted_cores, max_alpha > 0, prior.support, radius)
    backing, rim, _ = objects
    clean, inpainted_mask = solve_clean_plate(objects, background, prior, max_alpha, radius)
    opacity = estimate_effect_opacity(backing, clean, prior, radius)
    effect = fx.extract_effect_layer(remainder, clean, opacity, np.maximum(prior.support, rim) > 0)

    confidence = (1 - rim) * (1 - CONFIG.shade.inpainted_discount * inpainted_mask)
    overlay_mask = compute_overlay_mask(backing, clean, opacity, prior, radius)
    frame_uncertainty = uncertainty.estimate_uncertainty(background, clean, replaced_mask, prior.support, radius, box)
    return Solution(box, clean, cores, effect[None], background.filled, confidence, overlay_mask, frame_uncertainty)


def apply_protection(solution: Solution, protection_mask: Array) -> Solution:
    """Clear all layers inside `protection_mask`, float32 (height, width) in [0, 1], so the plate stays there."""
    if not protection_mask.any():
        return solution
    unprotected = 1 - protection_mask[..., None]
    return replace(solution, cores=solution.cores * unprotected, effects=solution.effects * unprotected)
