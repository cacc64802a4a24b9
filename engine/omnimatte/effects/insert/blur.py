"""The motion blur and defocus that a frame has in addition to the key frame's."""

import math

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.imaging import Array, Size, encode_log, make_pixel_grid, to_grey

_CONFIG = CONFIG.insert.blur
_SUPPORT = 2.5  # in sigmas
_ORIENTATION_COUNT = 6
_MIN_VARIANCE = 1e-2  # square pixels; it makes a kernel of one pixel
_MIN_SIDE = 16  # pixels of a window that has a usable spectrum


def _compute_power_spectrum(colour: Array, window: Array) -> Array:
    luma = encode_log(to_grey(colour))
    mean = np.vdot(luma, window) / window.sum()
    return np.abs(np.fft.rfft2((luma - mean) * window)) ** 2


def _fit_covariance(
    power: Array, key_power: Array, x: Array, y: Array, band_indices: Array, noise_power: float
) -> Array:
    """Return xx, xy and yy by Gauss-Newton steps on the log power of each band and orientation.

    The arrays are (frequency_count,). `x` and `y` are in cycles per pixel.
    """
    orientations = np.rint(np.arctan2(y, x) * (_ORIENTATION_COUNT / np.pi)).astype(int) % _ORIENTATION_COUNT
    _, bins, sample_counts = np.unique(
        band_indices * _ORIENTATION_COUNT + orientations, return_inverse=True, return_counts=True
    )
    exponents = -4 * np.pi**2 * np.array([x * x, 2 * x * y, y * y])
    sums, key_sums = np.bincount(bins, power) + 1e-9, np.bincount(bins, key_power) + 1e-9
    sums = np.minimum(sums, key_sums)  # a new shadow adds coarse power, beside which the fine bands would seem blurred
    covariance = np.zeros(3)
    for _ in range(_CONFIG.iteration_count):
        predicted = key_power * np.exp((covariance @ exponents).clip(-30, 1))
        predicted_sums = np.bincount(bins, predicted) + 1e-9
        slopes = [np.bincount(bins, predicted * exponent) / predicted_sums for exponent in exponents]
        # A bin of few frequencies is imprecise, and one that the blur has nearly emptied holds noise or leakage.
        signal = np.minimum(sums, predicted_sums)
        floor = _CONFIG.noise_factor * noise_power * sample_counts + _CONFIG.leakage * key_sums
        weight = np.sqrt(sample_counts.clip(0, _CONFIG.max_band_weight)) * signal / (signal + floor)
        design = np.column_stack([*slopes, np.ones_like(sums)]) * weight[:, None]
        covariance += np.linalg.lstsq(design, np.log(sums / predicted_sums) * weight)[0][:3]
    return covariance


def measure_added_blur(current: Array, registered_key: Array, validity: Array) -> Array:
    """Return the float64 (2, 2) covariance, in square pixels, of the Gaussian that blurs one image into the other.

    `current` and `registered_key` are linear float32 (height, width, 3), and `validity` is float32 (height, width) in
    [0, 1]. The covariance is 0 along a direction in which `current` is as sharp. It is fitted to the ratio of their
    power spectra, `exp(-4 pi^2 f' C f)`, on which an error of registration has no effect.
    """
    size = Size.from_image(current)
    if min(size) < _MIN_SIDE or validity.sum() < _MIN_SIDE**2:
        return np.zeros((2, 2))
    window = cv2.createHanningWindow(size, cv2.CV_32F) * cv2.blur(validity, (_MIN_SIDE // 2 + 1,) * 2)
    power, key_power = (_compute_power_spectrum(image, window) for image in (current, registered_key))

    x, y = np.meshgrid(np.fft.rfftfreq(size.width), np.fft.fftfreq(size.height))
    band_indices = np.searchsorted(_CONFIG.band_edges, np.hypot(x, y))
    is_fine = band_indices == len(_CONFIG.band_edges)
    is_used = (band_indices > 0) & ~is_fine
    noise_power = float(np.median(power[is_fine]))
    xx, xy, yy = _fit_covariance(
        power[is_used], key_power[is_used], x[is_used], y[is_used], np.asarray(band_indices)[is_used], noise_power
    )

    variances, axes = np.linalg.eigh([[xx, xy], [xy, yy]])
    variances = (variances - _CONFIG.ignored_variance).clip(0, (_CONFIG.max_sigma_fraction * min(size)) ** 2)
    covariance: Array = axes * variances @ axes.T
    return covariance


def make_blur_kernel(covariance: Array) -> Array:
    """Return a normalised float32 Gaussian kernel of odd sides, for a (2, 2) `covariance` in square pixels."""
    radii = [math.ceil(_SUPPORT * math.sqrt(max(variance, 0))) for variance in np.diag(covariance)]
    # Each tap integrates several samples, so that a thin oblique kernel has no gaps.
    factor = 5
    size = Size(*(factor * (2 * radius + 1) for radius in radii))
    offsets = make_pixel_grid(size, (1 - size.width) / 2, (1 - size.height) / 2) / factor
    precision = np.linalg.inv(covariance + _MIN_VARIANCE * np.eye(2))
    samples = np.exp(-0.5 * (offsets @ precision * offsets).sum(2)).astype(np.float32)
    kernel = cv2.resize(samples, size.scale(1 / factor), interpolation=cv2.INTER_AREA)
    return kernel / kernel.sum()
