"""Giving a background the sharpness of its frame: resampling has blurred it, and the frame has its own motion blur."""

from dataclasses import replace

import cv2
import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.background.fusion import Background
from omnimatte.background.reduction import get_reduction_factor, reduce_image
from omnimatte.imaging import Array, Size, clip_negative, decode_log, encode_log, regions, to_grey
from omnimatte.motion.camera_blur import fit_blur_kernel, upsample_kernel

_CONFIG = CONFIG.sharpness
_TAPS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0))  # (y, x) of one half of the point-symmetric kernel


def _fit_kernel(background: Array, plate: Array, overlap: Array, tap_spacing: int) -> Array:
    """Return the kernel with sum 1 that best maps `background` to `plate` on `overlap`, by robust ridge regression.

    It is fitted on log-encoded grey. With too few samples it is the identity.
    """
    radius = 2 * tap_spacing
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    rows, columns = np.nonzero(overlap[radius:-radius, radius:-radius] > 0.5)
    if len(rows) > _CONFIG.min_samples_per_tap * len(_TAPS):
        stride = 1 + len(rows) // _CONFIG.max_sample_count
        rows, columns = rows[::stride] + radius, columns[::stride] + radius
        taps = tap_spacing * np.array(_TAPS)

        def sample_level(image: Array, y: int = 0, x: int = 0) -> Array:
            return to_grey(encode_log(image[None, rows + y, columns + x]))[0]

        centre = sample_level(background)
        tap_sums = [sample_level(background, y, x) + sample_level(background, -y, -x) for y, x in taps]
        second_differences = np.array(tap_sums, np.float64) - 2 * centre
        residual = sample_level(plate) - centre
        weighted = second_differences / (1 + (residual / CONFIG.residual_scale) ** 2)
        ridge = _CONFIG.ridge * len(rows) * np.eye(len(taps))
        coefficients = np.linalg.solve(weighted @ second_differences.T + ridge, weighted @ residual)
        for (y, x), coefficient in zip(taps, coefficients, strict=True):
            kernel[radius + y, radius + x] = kernel[radius - y, radius - x] = coefficient
    kernel[radius, radius] = 1 - kernel.sum()
    return kernel


def _apply_kernel(image: Array, kernel: Array) -> Array:
    """Filter in two parts: OpenCV applies a kernel of over 11x11 by a Fourier transform, which is ten times slower."""
    radius = len(kernel) // 2
    upper, lower = kernel[: radius + 1], np.r_[0 * kernel[:1], kernel[radius + 1 :]]
    return cv2.filter2D(image, -1, upper, anchor=(radius, radius)) + cv2.filter2D(image, -1, lower, anchor=(radius, 0))


def match_blur(background: Background, plate: Array, overlap: Array, is_built: Array, frame_size: Size) -> Background:
    """Blur the background like `plate`, if that is much blurrier. The kernel is fitted at the reduced size.

    `frame_size` is the size of the whole plate, and the other arguments are those of `match_sharpness`.
    """
    kernel = fit_blur_kernel(*(reduce_image(image, frame_size) for image in (background.colour, plate, overlap)))
    if kernel is None:
        return background
    kernel = upsample_kernel(kernel, get_reduction_factor(frame_size))

    def blur_tile(slices: tuple[slice, slice]) -> Array:
        return clip_negative(cv2.filter2D(background.colour[slices], -1, kernel))

    colour = regions.apply_tiled(background.colour.copy(), is_built, len(kernel) // 2, blur_tile)
    return replace(background, colour=colour)


def match_sharpness(
    background: Background, plate: Array, overlap: Array, is_built: Array, finest_detail: int
) -> Background:
    """Filter the background's colour on bool (height, width) `is_built`, so that it is as sharp as `plate`.

    `plate` is linear float32 (height, width, 3). `overlap` is float32 (height, width) in [0, 1]: where both show the
    same background. `finest_detail` is in pixels, from `get_detail_radius`.
    """
    reliable_overlap = overlap * (background.dispersion < _CONFIG.max_dispersion)
    kernel = _fit_kernel(background.colour, plate, reliable_overlap, tap_spacing=-(-finest_detail // 2))

    def filter_tile(slices: tuple[slice, slice]) -> Array:
        return clip_negative(decode_log(_apply_kernel(encode_log(background.colour[slices]), kernel)))

    colour = regions.apply_tiled(background.colour.copy(), is_built, len(kernel) // 2, filter_tile)
    return replace(background, colour=colour)
