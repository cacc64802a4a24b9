"""Cut detection. No background is taken from across a cut."""

import numpy as np

from omnimatte.imaging import Array, Size, blur, encode_log, to_grey, warp_perspective
from omnimatte.motion.config import CONFIG
from omnimatte.motion.contrast import compute_contrast_image, to_signed_contrast

_CONFIG = CONFIG.cuts


def is_uncorrelated(first_detail: Array, second_detail: Array) -> bool:
    """Return whether two float32 (pixel_count,) samples of high-passed images show different textures."""
    norm = np.linalg.norm(first_detail) * np.linalg.norm(second_detail)
    return bool(first_detail @ second_detail < _CONFIG.max_correlation * norm)


def has_large_change(change: Array) -> bool:
    """Return whether most of a float32 (pixel_count,) difference of log-encoded grey is more than one of exposure."""
    return bool(np.median(np.abs(change - np.median(change))) > _CONFIG.min_change)


def is_cut(previous: Array, current: Array, to_previous: Array, object_mask: Array) -> bool:
    """Return whether two consecutive frames have uncorrelated texture, and also differ nearly everywhere.

    The frames are linear float32 (height, width, 3). `to_previous` is the tracked (3, 3) homography from `current`
    to `previous`. `object_mask` is float32 (height, width) in [0, 1], and covers the objects of both frames.
    """
    size = Size.from_image(current)
    in_previous = warp_perspective(np.ones(size[::-1], np.float32), to_previous, size) > 0.99
    overlap = in_previous & (object_mask < CONFIG.object_threshold)
    if overlap.mean() < _CONFIG.min_overlap_fraction:
        return False

    warped = warp_perspective(previous, to_previous, size)
    first, second = (
        blur(to_signed_contrast(compute_contrast_image(colour)), _CONFIG.contrast_sigma)[overlap]
        for colour in (warped, current)
    )
    if not is_uncorrelated(first, second):
        return False

    change = blur(encode_log(to_grey(warped)) - encode_log(to_grey(current)), _CONFIG.change_sigma)[overlap]
    return has_large_change(change)
