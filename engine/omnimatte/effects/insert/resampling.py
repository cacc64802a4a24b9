"""Sampling an image once through a dense coordinate map, without aliasing or ringing."""

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.imaging import Array, Box, Size, dilate, erode, linstep, mix, sample_image
from omnimatte.imaging.regions import Crop

_CONFIG = CONFIG.insert.resampling
_CUBIC_SUPPORT = 3  # pixels
_BLUR_SUPPORT = 3  # in sigmas
_MIN_SIGMA = 0.01  # pixels. OpenCV derives a sigma of 0 from the kernel's size


def _compute_prefilter_sigmas(coordinates: Array) -> Array:
    """Return float32 (rows, columns, 2) on a coarse grid: the blur in x and y that each output pixel needs."""
    spacing = _CONFIG.derivative_spacing
    grid = coordinates[::spacing, ::spacing]
    if min(grid.shape[:2]) < 2:
        return np.zeros_like(grid)
    row_derivative, column_derivative = np.gradient(grid, spacing, axis=(0, 1))
    # The median removes the steps at occlusion boundaries, which are not minification.
    squared_scale = cv2.medianBlur(row_derivative**2 + column_derivative**2, 5)
    sigmas: Array = _CONFIG.prefilter_sigma * np.sqrt(squared_scale.clip(1, _CONFIG.max_minification**2) - 1)
    return sigmas


def _sample_filtered(pixels: Array, points: Array, sigmas: Array) -> Array:
    """Blur `pixels` by `sigmas` in x and y, and sample them with a cubic kernel, limited to the neighbours' range."""
    if sigmas.max() > _CONFIG.min_sigma:
        sigma_x, sigma_y = sigmas.clip(_MIN_SIGMA).tolist()
        pixels = cv2.GaussianBlur(pixels, (0, 0), sigma_x, sigmaY=sigma_y)
    samples = sample_image(pixels, points, kernel=cv2.INTER_CUBIC)
    minimum, maximum = (sample_image(limit(pixels, 1), points, kernel=cv2.INTER_NEAREST) for limit in (erode, dilate))
    return cv2.min(cv2.max(samples, minimum, samples), maximum, samples)


def resample_image(image: Crop, coordinates: Array) -> Array:
    """Return `image` at `coordinates`, which are finite float32 (rows, columns, 2): x and y in its pixels.

    `image` has 1, 3 or 4 channels of any range, and the result is float32 (rows, columns, ...). Integer coordinates at
    unit scale give its exact values. Where the map minifies, the image is prefiltered along each of its axes.
    """
    sigmas = _compute_prefilter_sigmas(coordinates)
    fine_sigmas, coarse_sigmas = np.percentile(sigmas.reshape(-1, 2), _CONFIG.scale_percentiles, axis=0)
    margin = _CUBIC_SUPPORT + int(_BLUR_SUPPORT * coarse_sigmas.max())
    bounds = [cv2.minMaxLoc(channel)[:2] for channel in cv2.split(coordinates)]
    sampled_box = Box(*(int(edge) for edges in zip(*bounds, strict=True) for edge in edges))
    source_box = sampled_box.expand(margin + 1, image.size).intersect(image.box.expand(margin, image.size))
    if source_box is None:
        return np.zeros((*coordinates.shape[:2], *image.pixels.shape[2:]), np.float32)

    pixels, points = image.extract(source_box), cv2.subtract(coordinates, np.array([*source_box[:2], 0, 0], float))
    if (coarse_sigmas - fine_sigmas).max() < _CONFIG.min_sigma:
        return _sample_filtered(pixels, points, (fine_sigmas + coarse_sigmas) / 2)
    # As in trilinear mipmapping, each pixel interpolates between the two levels.
    coarse_weight = linstep(sigmas.sum(2), float(fine_sigmas.sum()), float(coarse_sigmas.sum()))
    return mix(
        _sample_filtered(pixels, points, fine_sigmas),
        _sample_filtered(pixels, points, coarse_sigmas),
        cv2.resize(coarse_weight, Size.from_image(coordinates)),
    )
