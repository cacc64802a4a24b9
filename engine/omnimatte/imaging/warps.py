"""Resampling by coordinates, optical flow and homographies. Images keep their dtype and colour encoding."""

import cv2
import numpy as np

from omnimatte.imaging.geometry import Array, Box, Size


def make_pixel_grid(size: Size, left: float = 0, top: float = 0) -> Array:
    """Return float32 (height, width, 2): the x and y of each pixel, where the first pixel is at (`left`, `top`)."""
    x, y = np.arange(size.width) + left, np.arange(size.height) + top
    interleaved = x.astype(np.complex64) + 1j * y.astype(np.float32)[:, None]
    return interleaved.view(np.float32).reshape(*size[::-1], 2)


def make_resize_matrix(source_size: Size, target_size: Size) -> Array:
    """Return the float64 (3, 3) homography from coordinates in an image to those after a resize to `target_size`."""
    x, y = target_size.width / source_size.width, target_size.height / source_size.height
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def make_translation(x: float, y: float) -> Array:
    """Return the float64 (3, 3) homography that moves points by `x` and `y` pixels."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def sample_image(
    image: Array, points: Array, border: int = cv2.BORDER_REPLICATE, kernel: int = cv2.INTER_LINEAR
) -> Array:
    """Interpolate a float32 or uint8 (height, width, ...) `image` at `points`, giving (rows, columns, ...).

    `points` is float32 (rows, columns, 2), x and y in pixels. `border` and `kernel` are OpenCV's flags; a cubic
    kernel can overshoot the range of `image`.
    """
    return cv2.remap(image, points, None, kernel, borderMode=border)


def warp_flow(image: Array, flow: Array, border: int = cv2.BORDER_REPLICATE, kernel: int = cv2.INTER_LINEAR) -> Array:
    """Warp `image` backward: output pixel p is `image` at p + `flow`[p].

    `flow` is float32 (rows, columns, 2) in pixels. The other arguments and the result are as in `sample_image`.
    """
    return sample_image(image, flow, border, kernel | cv2.WARP_RELATIVE_MAP)


def warp_perspective(image: Array, target_to_source: Array, size: Size, border: int = cv2.BORDER_CONSTANT) -> Array:
    """Resample a float32 or uint8 (height, width, ...) `image` bilinearly to `size`; by default 0 outside it.

    `target_to_source` is the (3, 3) homography from coordinates in the result to coordinates in `image`.
    """
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(image, target_to_source, size, flags=flags, borderMode=border)


def upsample_region(image: Array, box: Box, frame_size: Size) -> Array:
    """Return the part in `box` of `image` after a bilinear resize to `frame_size`, without computing the rest.

    `image` is float32 (height, width, ...) of any range, and covers the whole frame. The result has the size of `box`.
    """
    if not image.any():
        return np.zeros((*box.size[::-1], *image.shape[2:]), np.float32)
    box_to_image = (make_resize_matrix(frame_size, Size.from_image(image)) @ make_translation(*box[:2]))[:2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, box_to_image, box.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
