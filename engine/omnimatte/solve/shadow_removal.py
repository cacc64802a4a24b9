"""Relighting ground that no frame shows without a shadow: it keeps its own detail, and takes the inpainting's tones."""

import numpy as np

from omnimatte.background.config import CONFIG as BACKGROUND_CONFIG
from omnimatte.background.fusion import Background
from omnimatte.imaging import Array, blur, dilate, erode, linstep, log, mix, multiply_channels, regions, to_grey
from omnimatte.solve.config import CONFIG

_CONFIG = CONFIG.shadow_removal


def find_permanent_shadow(background: Background, shadow: Array, detail_radius: int) -> Array:
    """Return a feathered mask of static ground that is in deep `shadow`, and whose `background` is inpainted.

    `shadow` is the predicted fraction of light removed. It and the result are float32 (height, width) in [0, 1].
    """
    mask = background.filled * (shadow > BACKGROUND_CONFIG.weights.deep_shadow)
    search_radius = _CONFIG.static_search_radius * detail_radius
    for box in regions.find_component_boxes(mask > 0, search_radius):
        is_static = erode(background.dispersion[box.slices], search_radius) < _CONFIG.max_static_dispersion
        grown = dilate(mask[box.slices] * is_static, _CONFIG.penumbra_radius * detail_radius)
        mask[box.slices] = np.minimum(2 * blur(grown, _CONFIG.penumbra_sigma * detail_radius), 1)
    return mask


def _measure_contrast(image: Array, window_sigma: float, detail_radius: int) -> Array:
    """Return the local RMS of the band-passed log luma of `image`; `window_sigma` is in detail radii."""
    log_luma = log(to_grey(image) + 0.003)
    detail = blur(log_luma, detail_radius) - blur(log_luma, _CONFIG.illumination_sigma * detail_radius)
    return np.sqrt(blur(detail**2, window_sigma * detail_radius))


def relight_ground(backing: Array, inpainting: Array, visible_mask: Array, detail_radius: int) -> tuple[Array, Array]:
    """Scale `backing` to the low frequencies of `inpainting`, which replaces it at a shadow's edge and in deep shadow.

    `backing` and `inpainting` are linear RGB (height, width, 3). `visible_mask` is (height, width) in [0, 1], and 0
    under the objects. Returns the relit RGB, and a mask of where its detail is the ground's own. All are float32.
    """
    sigma = _CONFIG.illumination_sigma * detail_radius
    backing_tone, target_tone = (
        blur(multiply_channels(image, visible_mask), sigma) + 1e-4 for image in (backing, inpainting)
    )
    relit = backing * target_tone / backing_tone

    relit_contrast = _measure_contrast(relit, _CONFIG.ground_contrast_sigma, detail_radius)
    target_contrast = _measure_contrast(inpainting, _CONFIG.inpainting_contrast_sigma, detail_radius)
    contrast_ratio = dilate(relit_contrast / (target_contrast + 0.002), detail_radius)
    log_illumination = log(to_grey(backing_tone) / to_grey(target_tone))
    illumination_step = dilate(log_illumination, 2 * detail_radius) - erode(log_illumination, 2 * detail_radius)
    is_reliable = (
        linstep(contrast_ratio, *_CONFIG.contrast_ratio_range)
        * linstep(illumination_step, *_CONFIG.illumination_step_range)
        * linstep(log_illumination, *_CONFIG.illumination_range)
    )
    relit_weight = blur(is_reliable, detail_radius) * visible_mask

    lit_fraction = blur(to_grey(backing), 1.5 * detail_radius) / (blur(to_grey(inpainting), 3 * detail_radius) + 1e-4)
    lit_weight = blur(erode(linstep(lit_fraction, *_CONFIG.lit_fraction_range), detail_radius), 0.7 * detail_radius)
    return mix(mix(inpainting, relit, relit_weight), backing, lit_weight), np.maximum(relit_weight, lit_weight)
