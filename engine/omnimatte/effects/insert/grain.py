"""Measuring a plate's grain, and synthesising more of it.

Grain is modelled as Gaussian noise on the square root of linear values, where photon noise has a constant amplitude.
"""

from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.imaging import Array, Size, blur, clip_negative, erode, linstep, multiply_channels, to_grey

_CONFIG = CONFIG.insert.grain
_MIN_SAMPLE_COUNT = 50
_MIN_AMPLITUDE = 1e-5  # a smaller difference is rounding error
_MEDIAN_TO_SIGMA = 1.4826  # of the absolute values of Gaussian noise
_SIGMAS = np.linspace(0.25, 3, 56)  # the grain sizes that are considered, in pixels
_KERNELS = np.array([cv2.getGaussianKernel(15, sigma)[:, 0] for sigma in _SIGMAS])
_CORRELATIONS = (_KERNELS[:, 1:] * _KERNELS[:, :-1]).sum(1) / (_KERNELS**2).sum(1)  # of adjacent pixels


class Grain(NamedTuple):
    mixing: Array  # float32 (3, 3): from independent noise of unit variance to RGB
    kernel: Array  # float32 (taps,): a separable filter that keeps the variance of white noise

    def synthesize(self, size: Size, seed: int) -> Array:
        """Return float32 (height, width, 3) noise on the square root of linear RGB, the same for one `seed`."""
        height, width = np.minimum(size[::-1], _CONFIG.tile_side).tolist()
        noise = np.random.default_rng(seed % 2**32).standard_normal((height, width, 3), np.float32)
        tile = cv2.transform(cv2.sepFilter2D(noise, -1, self.kernel, self.kernel), self.mixing)
        return cv2.copyMakeBorder(tile, 0, size.height - height, 0, size.width - width, cv2.BORDER_WRAP)


def _compute_detail(image: Array) -> Array:
    return image - blur(image, _CONFIG.detail_sigma)


def measure_grain(first: Array, second: Array, is_usable: Array) -> Grain | None:
    """Measure the grain on the difference of two registered frames. Return None if there is none, or too few pixels.

    The frames are linear float32 (height, width, 3), and `is_usable` is bool (height, width). Only the flattest pixels
    count, since an error of registration adds texture to the difference.
    """
    first, second = np.sqrt(clip_negative(first)), np.sqrt(clip_negative(second))
    texture = blur(_compute_detail(to_grey(first + second)) ** 2, _CONFIG.texture_sigma)
    is_usable = is_usable & (erode(texture, 2 * _CONFIG.texture_sigma) > 1e-10)  # not black bars or clipped areas
    is_usable[-1], is_usable[:, -1] = False, False
    if is_usable.sum() * _CONFIG.flat_fraction < _MIN_SAMPLE_COUNT:
        return None
    rows, columns = np.nonzero(is_usable & (texture <= np.quantile(texture[is_usable], _CONFIG.flat_fraction)))

    gain = (blur(first, _CONFIG.light_sigma) + 1e-6) / (blur(second, _CONFIG.light_sigma) + 1e-6)
    noise = (first - gain * second) * np.float32(0.5**0.5)
    limit = _CONFIG.outlier_sigmas * _MEDIAN_TO_SIGMA * np.median(np.abs(noise[rows, columns]), axis=0)
    samples, right, below = (noise[rows + y, columns + x].clip(-limit, limit) for x, y in ((0, 0), (1, 0), (0, 1)))
    if np.abs(samples).max() < _MIN_AMPLITUDE:
        return None
    variances, axes = np.linalg.eigh(samples.T @ samples / len(samples))
    correlation = np.vdot(samples, right + below) / (2 * np.vdot(samples, samples))
    kernel = _KERNELS[np.abs(_CORRELATIONS - correlation).argmin()]
    kernel = kernel[kernel > 0.01 * kernel.max()]
    mixing = axes * np.sqrt(clip_negative(variances))
    return Grain(mixing.astype(np.float32), (kernel / np.linalg.norm(kernel)).astype(np.float32))


def remove_grain(image: Array, grain: Grain) -> tuple[Array, float]:
    """Return `image` without the grain that was painted into it, and the fraction of `grain`'s variance that it had.

    `image` is premultiplied linear float32 (height, width, 4). A patch that was cloned from the plate has all of the
    grain, which would stick to the surface. It is Wiener-filtered. A clean logo has none, and is returned unchanged.
    """
    alpha = np.ascontiguousarray(image[..., 3])
    is_interior = erode(alpha, 2) > alpha.max() / 2
    if is_interior.sum() < _MIN_SAMPLE_COUNT:
        return image, 0
    root = np.sqrt(clip_negative(multiply_channels(image[..., :3], 1 / np.maximum(alpha, 1e-4))))
    detail, grain_detail = _compute_detail(root), _compute_detail(grain.synthesize(Size(64, 64), 0))
    # The flattest pixels decide, since the edges of a logo are detail too.
    amplitude, grain_amplitude = (
        np.quantile(values, _CONFIG.painted_quantile)
        for values in (to_grey(np.abs(detail))[is_interior], to_grey(np.abs(grain_detail)))
    )
    amplitude_ratio = amplitude / grain_amplitude
    fraction = float(linstep(amplitude_ratio, *_CONFIG.painted_ratio_range))
    if not fraction:
        return image, 0
    noise_variance = fraction * float(np.mean(grain_detail**2))
    variance = blur(to_grey(detail**2), _CONFIG.detail_sigma)
    painted_grain = multiply_channels(detail, noise_variance / np.maximum(variance, noise_variance) * is_interior)
    result = image.copy()
    result[..., :3] += multiply_channels((root - painted_grain) ** 2 - root**2, alpha)
    return result, fraction
