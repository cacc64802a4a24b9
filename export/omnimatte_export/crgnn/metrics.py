"""The paper's five errors of an alpha matte, and one of its foreground colour, over the unknown region.

`alpha` and `true_alpha` are float32 (height, width) in [0, 1], and `unknown` is bool (height, width). No result is
rescaled. Gradient and Connectivity follow Rhemann et al. (2009), and MESSDdt follows Erofeev et al. (2015).
"""

from collections.abc import Sequence

import cv2
import numpy as np
from omnimatte.imaging import Array, Size, encode_log, make_pixel_grid, multiply_channels, sample_image, to_grey

_GRADIENT_SIGMA, _GRADIENT_RADIUS = 1.4, 4  # pixels
_CONNECTIVITY_LEVEL_COUNT = 10
_MIN_CONNECTIVITY_DROP = 0.15  # of alpha; a smaller drop counts as connected


def compute_sad(alpha: Array, true_alpha: Array, unknown: Array) -> float:
    """Return the sum of absolute differences."""
    return float(np.abs(alpha - true_alpha)[unknown].sum())


def compute_mse(alpha: Array, true_alpha: Array, unknown: Array) -> float:
    """Return the mean squared error."""
    return float(((alpha - true_alpha)[unknown] ** 2).sum() / max(1, unknown.sum()))


def compute_foreground_error(rgba: Array, true_foreground: Array, true_alpha: Array, unknown: Array) -> float:
    """Return the mean absolute error of the encoded straight colour, weighted by the lower of the two alphas.

    `rgba` (height, width, 4) and `true_foreground` (height, width, 3) are linear premultiplied float32.
    """
    colour = encode_log(multiply_channels(rgba[..., :3], 1 / (rgba[..., 3] + 1e-6)))
    true_colour = encode_log(multiply_channels(true_foreground, 1 / (true_alpha + 1e-6)))
    weight = np.minimum(rgba[..., 3], true_alpha) * unknown
    return float((to_grey(np.abs(colour - true_colour)) * weight).sum() / (weight.sum() + 1e-6))


def _compute_gradient_magnitude(alpha: Array) -> Array:
    offsets = np.arange(-_GRADIENT_RADIUS, _GRADIENT_RADIUS + 1)
    gaussian = np.exp(-(offsets**2) / (2 * _GRADIENT_SIGMA**2))
    smoothing, derivative = (kernel / np.linalg.norm(kernel) for kernel in (gaussian, offsets * gaussian))
    gradient_x = cv2.sepFilter2D(alpha, cv2.CV_32F, derivative, smoothing, borderType=cv2.BORDER_REPLICATE)
    gradient_y = cv2.sepFilter2D(alpha, cv2.CV_32F, smoothing, derivative, borderType=cv2.BORDER_REPLICATE)
    return np.hypot(gradient_x, gradient_y)


def compute_gradient_error(alpha: Array, true_alpha: Array, unknown: Array) -> float:
    """Return the sum of squared differences of the Gaussian gradient magnitudes."""
    difference = _compute_gradient_magnitude(alpha) - _compute_gradient_magnitude(true_alpha)
    return float((difference[unknown] ** 2).sum())


def compute_connectivity_error(alpha: Array, true_alpha: Array, unknown: Array) -> float:
    """Return the SAD of how far each matte exceeds the connection level.

    A pixel's connection level is the highest threshold up to which it is in the largest component that both share.
    """
    connection_level, is_connected = np.zeros_like(alpha), np.ones(alpha.shape, bool)
    for level_number in range(1, _CONNECTIVITY_LEVEL_COUNT + 1):
        threshold = level_number / _CONNECTIVITY_LEVEL_COUNT
        shared = np.minimum(alpha, true_alpha) >= threshold - 1e-6
        label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(shared.view(np.uint8), connectivity=4)
        if label_count == 1:
            break
        is_connected &= labels == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
        connection_level[is_connected] = threshold
    drops = (alpha - connection_level, true_alpha - connection_level)
    drop, true_drop = (np.where(values >= _MIN_CONNECTIVITY_DROP, values, 0) for values in drops)
    return compute_sad(drop, true_drop, unknown)


def compute_messddt(
    alphas: Sequence[Array], true_alphas: Sequence[Array], unknowns: Sequence[Array], flows: Sequence[Array]
) -> float:
    """Return the mean change of a point's squared error from one frame to the next.

    `flows` are float32 (height, width, 2) in pixels, from each frame but the last to the next.
    """
    errors = [(alpha - true_alpha) ** 2 for alpha, true_alpha in zip(alphas, true_alphas, strict=True)]
    changes = []
    for error, next_error, unknown, flow in zip(errors[:-1], errors[1:], unknowns[:-1], flows, strict=True):
        warped_error = sample_image(
            next_error, make_pixel_grid(Size.from_image(error)) + flow, kernel=cv2.INTER_NEAREST
        )
        changes.append(np.abs(error - warped_error)[unknown])
    return float(np.concatenate(changes).mean())
