"""Exposure metering: the gain at which a shot is processed, and the frames whose exposure is an outlier."""

from collections.abc import Callable

import numpy as np

from omnimatte.execution.thread_pool import Mapper
from omnimatte.imaging import MID_GREY, Array, Size, encode_log, resize, sanitize_rgb, to_grey
from omnimatte.shot import config

CONFIG = config.CONFIG.exposure
_BLACK_LEVEL = 1e-6  # linear luma under which a frame has no measurable exposure


def list_metered_indices(length: int) -> list[int]:
    """Return the indices of the frames that are metered in a shot of `length` frames."""
    return np.unique(np.linspace(0, length - 1, CONFIG.metered_frame_count).astype(int)).tolist()


def make_thumbnail(pixels: Array) -> Array:
    """Reduce linear RGBA, float16 or float32 (height, width, 4), to float32 linear luma of `thumbnail_size`."""
    return resize(to_grey(sanitize_rgb(pixels, 1)), Size(*CONFIG.thumbnail_size))


def measure_exposure_gain(read_pixels: Callable[[int], Array], frame_count: int, map_frames: Mapper = map) -> float:
    """Return the gain that brings the shot's mean luma to mid grey, so that thresholds hold at any exposure.

    `read_pixels` returns the linear RGBA of a frame index, float16 or float32 (height, width, 4).
    """
    thumbnails = np.array(
        [*map_frames(lambda index: make_thumbnail(read_pixels(index)), list_metered_indices(frame_count))]
    )
    highlight_level = np.percentile(thumbnails, CONFIG.highlight_percentile)
    mean_level = float(np.minimum(thumbnails, highlight_level).mean())
    return MID_GREY / mean_level if mean_level > _BLACK_LEVEL else 1.0


def match_exposure(thumbnail: Array, reference: Array) -> float:
    """Return the gain that brings `thumbnail` to the exposure of `reference`. Both are from `make_thumbnail`."""
    return float(np.median((reference + _BLACK_LEVEL) / (thumbnail + _BLACK_LEVEL)))


def measure_mean_luma(colour: Array) -> float:
    """Return the mean encoded luma of linear RGB, float32 (height, width, 3), at the shot's gain."""
    return float(encode_log(to_grey(resize(colour, Size(*CONFIG.thumbnail_size)))).mean())


def is_flash(get_mean_luma: Callable[[int], float], index: int, frame_count: int, segment: range) -> bool:
    """Return whether frame `index` is much brighter or darker than the frames around it, or is of another shot.

    `get_mean_luma` returns `measure_mean_luma` of a frame index, and `segment` is the frames between the same two cuts.
    Brightness is tested with a Hampel filter, to which a step or a fade is no outlier.
    """
    if len(segment) <= CONFIG.max_stray_frames < frame_count - len(segment):
        return True
    window = range(max(index - CONFIG.max_flash_frames, 0), min(index + CONFIG.max_flash_frames + 1, frame_count))
    levels = np.array([get_mean_luma(other) for other in window])
    deviations = np.abs(levels - np.median(levels))
    threshold = max(CONFIG.min_flash_change, CONFIG.flash_deviation_ratio * float(np.median(deviations)))
    return bool(deviations[index - window.start] > threshold)
