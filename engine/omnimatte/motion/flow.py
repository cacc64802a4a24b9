"""Optical flow: float32 (height, width, 2), the x and y in pixels from each pixel of one image to its match."""

from collections.abc import Iterable

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, blur, resize, warp_flow
from omnimatte.motion.config import CONFIG

_CONFIG = CONFIG.flow
_MIN_DIS_SIDE = 32  # OpenCV's solver rejects smaller images
_POOLING_SIGMA = 2  # a window is pooled at the size at which its sigma is this many pixels


def estimate_dense_flow(
    first: Array, second: Array, finest_level: int, high_quality: bool = False, smooth: bool = False
) -> Array:
    """Return the flow from `first` to `second`, uint8 (height, width), by dense inverse search (Kroeger et al., 2016).

    The flow is solved down to 1 / 2**`finest_level` of the size, and returned as float32 (height, width, 2).
    `smooth` adds variational refinement. `high_quality` has that and denser patches, and is several times slower.
    """
    height, width = first.shape
    padding = 0, max(0, _MIN_DIS_SIDE - height), 0, max(0, _MIN_DIS_SIDE - width)
    first, second = (cv2.copyMakeBorder(image, *padding, cv2.BORDER_REPLICATE) for image in (first, second))
    preset = cv2.DISOPTICAL_FLOW_PRESET_MEDIUM if high_quality else cv2.DISOPTICAL_FLOW_PRESET_FAST
    solver = cv2.DISOpticalFlow.create(preset)
    solver.setFinestScale(finest_level)
    if not high_quality:
        solver.setGradientDescentIterations(_CONFIG.descent_iteration_count)
        solver.setVariationalRefinementIterations(_CONFIG.variational_iteration_count if smooth else 0)
    return solver.calc(first, second, np.empty(0))[:height, :width]


def refine_by_lucas_kanade(
    first: Array, second: Array, weight: Array, flow: Array, window_sigmas: Iterable[float]
) -> Array:
    """Correct an approximate `flow` by one damped Lucas-Kanade step for each of the `window_sigmas`, in pixels.

    `first` and `second` are float32 (height, width, channels) in any one encoding. `flow` and the result are float32
    (height, width, 2). `weight` is float32 (height, width) in [0, 1]; where it is 0, the wider windows carry the
    correction in from the surroundings.
    """
    size = Size.from_image(weight)
    for window_sigma in window_sigmas:
        warped = warp_flow(second, flow).reshape(first.shape)
        average, error = (first + warped) / 2, first - warped
        dx, dy = (cv2.Sobel(average, -1, *order, ksize=1, scale=0.5).reshape(first.shape) for order in ((1, 0), (0, 1)))

        # The normal equations of each window: [[xx, xy], [xy, yy]] @ correction = [xe, ye].
        pooled_size = size.scale(min(1, _POOLING_SIGMA / window_sigma))
        xx, xy, yy, xe, ye = (
            blur(resize(np.einsum("hwc,hwc->hw", *factors) * weight, pooled_size), _POOLING_SIGMA)
            for factors in ((dx, dx), (dx, dy), (dy, dy), (dx, error), (dy, error))
        )
        contrast = xx + yy
        damping = _CONFIG.damping * float((contrast * contrast).sum() / (contrast.sum() + 1e-12)) + 1e-8
        xx, yy = xx + damping, yy + damping
        inverse_determinant = 1 / (xx * yy - xy * xy)
        correction = cv2.merge([(yy * xe - xy * ye) * inverse_determinant, (xx * ye - xy * xe) * inverse_determinant])
        flow = flow + resize(correction, size)
    return flow
