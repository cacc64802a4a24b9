"""Detection of what stays fixed in the frame while the camera moves: black bars, subtitles and logos.

Such pixels are no source of background.
"""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Frames,
    Size,
    blur,
    compute_channel_max,
    compute_magnitude,
    dilate,
    erode,
    to_grey,
    warp_perspective,
)
from omnimatte.motion.config import CONFIG

_CONFIG = CONFIG.overlays


def find_black_bars(colour: Array) -> Array:
    """Return a mask of the black rows and columns at the frame's edges, and of the next one, which they partly cover.

    `colour` is linear float32 (height, width, 3). The mask is float32 (height, width), 0 or 1.
    """
    level = compute_channel_max(colour)
    mask = np.zeros_like(level)
    for lines, mask_lines in ((level, mask), (level.T, mask.T)):
        line_max = lines.max(1)
        is_black = (line_max < _CONFIG.bar_max_level) & (line_max - lines.min(1) < _CONFIG.bar_max_variation)
        leading, trailing = np.minimum.accumulate(is_black), np.minimum.accumulate(is_black[::-1])[::-1]
        mask_lines[leading | trailing] = 1
    return np.zeros_like(mask) if mask.mean() > _CONFIG.bar_max_fraction else dilate(mask, 1)


def _compute_high_pass(colour: Array) -> Array:
    level = np.sqrt(np.minimum(to_grey(colour), CONFIG.max_level))
    return level - blur(level, _CONFIG.high_pass_sigma)


def _find_corners(detail: Array) -> Array:
    """Return where the structure tensor's smaller eigenvalue is large. An edge along the motion also looks static."""
    dx, dy = (cv2.Sobel(detail, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (blur(product, _CONFIG.pooling_sigma) for product in (dx * dx, dx * dy, dy * dy))
    return xx + yy - compute_magnitude(xx - yy, 2 * xy) > 2 * _CONFIG.min_gradient**2


def _find_static_graphics(colour: Array, neighbour_groups: Iterable[Sequence[tuple[Array, Array]]]) -> Array:
    """Return a loose mask of the corners that stay in place in all frames of at least one group.

    A group holds earlier or later frames: each one's colour, and the homography from this frame to it.
    """
    size, detail = Size.from_image(colour), _compute_high_pass(colour)
    corners = _find_corners(detail)
    energy = blur(np.abs(detail), _CONFIG.pooling_sigma)
    min_change, max_change = (limit * energy for limit in _CONFIG.tracked_change_limits)
    graphics = np.zeros_like(corners)
    for group in neighbour_groups:
        is_static = corners.copy()
        for neighbour, to_neighbour in group:
            if not is_static.any():
                break
            neighbour_detail = _compute_high_pass(neighbour)
            tracked_detail = warp_perspective(neighbour_detail, to_neighbour, size, cv2.BORDER_REPLICATE)
            static_change = blur(np.abs(detail - neighbour_detail), _CONFIG.pooling_sigma)
            tracked_change = blur(np.abs(detail - tracked_detail), _CONFIG.pooling_sigma)
            is_static &= static_change < _CONFIG.max_static_change_ratio * np.minimum(tracked_change, max_change)
            is_static &= tracked_change > min_change
        graphics |= is_static
    return erode(dilate(graphics.astype(np.float32), _CONFIG.dilation_radius), _CONFIG.erosion_radius)


def find_overlays(colours: Frames, segment: range, index: int, get_homography: Callable[[int, int], Array]) -> Array:
    """Return a mask of the bars, text and logos in frame `index`: float32 (height, width), 0 or 1.

    `colours` holds linear float32 (height, width, 3) frames, of which only those in `segment` are read.
    `get_homography` gives the (3, 3) homography from one frame index to another.
    """
    index_groups = ([index + direction * offset for offset in _CONFIG.frame_offsets] for direction in (-1, 1))
    neighbour_groups = (
        [(colours[neighbour_index], get_homography(index, neighbour_index)) for neighbour_index in indices]
        for indices in index_groups
        if indices[-1] in segment
    )
    return np.maximum(find_black_bars(colours[index]), _find_static_graphics(colours[index], neighbour_groups))
