"""Finding the background that is occluded in every frame, by propagating visibility along the flow."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from omnimatte.imaging import Array, Frames, linstep, warp_flow
from omnimatte.imaging.regions import Crop
from omnimatte.motion.chain import get_step_flow
from omnimatte.motion.config import CONFIG


def _accumulate_occlusion(
    indices: range, flow_pairs: Frames, get_occlusion: Callable[[int], Array]
) -> Iterator[tuple[int, Array]]:
    """Yield each of the `indices`, which may run backward, with what is occluded in it and in all before it."""
    previous: Array | None = None
    for index in indices:
        occluded = get_occlusion(index)
        if previous is not None and occluded.any():
            to_previous = get_step_flow(flow_pairs, index, -indices.step)[..., :2]
            visibility = warp_flow(1 - previous, to_previous, cv2.BORDER_CONSTANT)
            occluded = np.minimum(linstep(visibility, *CONFIG.occlusion_range), occluded)
        previous = occluded
        yield index, occluded


def compress_mask(mask: Array) -> Crop:
    """Store a float32 (height, width) mask as a float16 crop. One is held for every frame, and most are empty."""
    return Crop.from_image(mask, np.float16)


def find_always_occluded(
    segment: range, flow_pairs: Frames, get_occlusion: Callable[[int], Array]
) -> Iterator[tuple[int, Array]]:
    """Yield each frame index of `segment`, last first, with a mask of its pixels that no frame of `segment` shows.

    `get_occlusion` gives one frame's occluded pixels. All masks are float32 (height, width) in [0, 1], at the size of
    the `flow_pairs` (see `motion.chain`).
    """
    forward = {index: compress_mask(mask) for index, mask in _accumulate_occlusion(segment, flow_pairs, get_occlusion)}
    for index, backward in _accumulate_occlusion(segment[::-1], flow_pairs, get_occlusion):
        yield index, np.minimum(backward, forward.pop(index).to_image())
