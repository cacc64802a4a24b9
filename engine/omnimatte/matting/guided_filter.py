"""Refining fractional alpha toward the plate's colours with the guided filter (He et al., 2010).

Within a few pixels, alpha is nearly a linear function of colour. The network's alpha is right on average, and less
exact in detail. The linear model is fitted at half size.
"""

from itertools import combinations_with_replacement

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, linstep, regions, resize
from omnimatte.matting.config import CONFIG

_CONFIG = CONFIG.guided_filter
_MAX_GUIDE_LIGHT = 4  # linear light is clipped here, so that a highlight does not dominate its windows


def _apply_box_filter(image: Array) -> Array:
    return cv2.blur(image, (_CONFIG.window_size, _CONFIG.window_size))


def _compute_window_mean(image: Array) -> Array:
    """Return the mean over each window, at half size."""
    return _apply_box_filter(resize(image, Size.from_image(image).scale(0.5)))


class _GuideCovariance:
    """The guide's regularised 3x3 covariance in each window.

    It is factored as L D L^T, which single precision can solve even where the colours lie on one line.
    """

    def __init__(self, guide: list[Array], means: list[Array]) -> None:
        epsilon = _CONFIG.regularization
        rr, rg, rb, gg, gb, bb = (
            _compute_window_mean(guide[i] * guide[j]) - means[i] * means[j] + epsilon * (i == j)
            for i, j in combinations_with_replacement(range(3), 2)
        )
        self._d1, self._l21, self._l31 = rr, rg / rr, rb / rr
        self._d2 = np.maximum(gg - self._l21 * rg, epsilon)
        self._l32 = (gb - self._l21 * rb) / self._d2
        self._d3 = np.maximum(bb - self._l31 * rb - self._l32 * self._l32 * self._d2, epsilon)

    def solve(self, red: Array, green: Array, blue: Array) -> tuple[Array, Array, Array]:
        """Return the regression slopes, given each channel's covariance with alpha."""
        green = green - self._l21 * red
        blue_slope = (blue - self._l31 * red - self._l32 * green) / self._d3
        green_slope = green / self._d2 - self._l32 * blue_slope
        red_slope = red / self._d1 - self._l21 * green_slope - self._l31 * blue_slope
        return red_slope, green_slope, blue_slope


def _filter_tile(plate: Array, alpha: Array) -> Array:
    size, guide = Size.from_image(alpha), list(cv2.split(np.sqrt(plate.clip(0, _MAX_GUIDE_LIGHT))))
    guide_means = [_compute_window_mean(channel) for channel in guide]
    guide_covariance = _GuideCovariance(guide, guide_means)

    filtered = alpha
    for _ in range(_CONFIG.iterations):
        alpha_mean = _compute_window_mean(filtered)
        covariances = [
            _compute_window_mean(channel * filtered) - mean * alpha_mean
            for channel, mean in zip(guide, guide_means, strict=True)
        ]
        slopes = guide_covariance.solve(*covariances)
        intercept = alpha_mean
        unexplained_variance = _compute_window_mean(filtered * filtered) - alpha_mean * alpha_mean
        for slope, mean, covariance in zip(slopes, guide_means, covariances, strict=True):
            intercept = intercept - slope * mean
            unexplained_variance -= slope * covariance

        fitted = resize(_apply_box_filter(intercept), size)
        for channel, slope in zip(guide, slopes, strict=True):
            fitted += channel * resize(_apply_box_filter(slope), size)
        is_explained = linstep(_apply_box_filter(unexplained_variance), *_CONFIG.unexplained_variance_range)
        strength = resize(_CONFIG.strength * is_explained, size)
        softness = np.sqrt(_CONFIG.softness_gain * filtered * (1 - filtered)).clip(0, 1)
        filtered = (alpha + (fitted - alpha) * strength * softness).clip(0, 1)
    return filtered


def refine_alpha(plate: Array, alpha: Array) -> Array:
    """Return `alpha`, float32 (height, width) in [0, 1], filtered with linear RGB `plate` as the guide.

    Alphas of exactly 0 and 1 are unchanged. The height and width must be even.
    """
    half_size = Size.from_image(alpha).scale(0.5)
    soft_region = resize(cv2.inRange(alpha, *_CONFIG.soft_alpha_bounds), half_size) > 0
    refined = alpha.copy()
    for box in regions.partition_mask(soft_region, _CONFIG.window_size, _CONFIG.tile_cost):
        context = box.expand(_CONFIG.iterations * _CONFIG.window_size, half_size)
        filtered = _filter_tile(plate[context.upscale(2).slices], alpha[context.upscale(2).slices])
        refined[box.upscale(2).slices] = filtered[box.to_local(context).upscale(2).slices]
    return refined
