"""Choosing the frames that a background is built from."""

import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.frames import FrameId
from omnimatte.imaging import Array, Frames, Size, make_resize_matrix, resize, warp_perspective
from omnimatte.motion.camera import Camera

_CONFIG = CONFIG.selection


def make_thumbnail(weight: Array) -> Array:
    """Shrink a proxy's background weight, float32 (height, width) in [0, 1], to the size at which frames are chosen."""
    return resize(weight, Size.from_image(weight).scale(1 / _CONFIG.thumbnail_factor))


def sample_log_spaced_indices(index: int, segment: range, count_per_level: int) -> set[int]:
    """Return frames of `segment` that are dense near `index` and sparser away from it, and both ends, without `index`.

    Each power of two gives `count_per_level` of its multiples on each side. They are counted from the segment's
    start, so that neighbouring targets share their sources.
    """
    positions = {0, len(segment) - 1}
    for level in range(len(segment).bit_length()):
        stride = 2**level
        cell = (index - segment.start) // stride
        positions.update((cell + offset) * stride for offset in range(1 - count_per_level, count_per_level + 1))
    return {segment[position] for position in positions if 0 <= position < len(segment)} - {index}


def _list_candidates(index: int, segment: range) -> Array:
    limit = _CONFIG.uniform_candidate_count
    stride = 1 if len(segment) <= limit else 2 * -(-len(segment) // (2 * limit))
    log_spaced = sample_log_spaced_indices(index, segment, _CONFIG.far_frames_per_level)
    return np.array(sorted(log_spaced.union(segment[::stride]) - {index}), int)


def _compute_visibility(
    index: int, candidates: Array, to_canvas: Frames, proxy_size: Size, thumbnails: Frames
) -> Array:
    """Return (candidate_count, pixel_count): each candidate's squared weight, on the thumbnail of frame `index`."""
    size = Size.from_image(thumbnails[index])
    to_thumbnail = make_resize_matrix(proxy_size, size)
    from_canvas = np.linalg.inv([to_canvas[candidate] for candidate in candidates])
    to_candidates = to_thumbnail @ from_canvas @ to_canvas[index] @ np.linalg.inv(to_thumbnail)
    is_in_front = to_candidates[:, 2] @ [size.width / 2, size.height / 2, 1] > 0  # of the candidate's camera
    warped = [
        warp_perspective(thumbnails[candidate], to_candidate, size).ravel()
        for candidate, to_candidate in zip(candidates, to_candidates, strict=True)
    ]
    return np.array(warped) ** 2 * is_in_front[:, None]


def choose_covering_frames(
    index: int,
    segment: range,
    to_canvas: Frames,
    proxy_size: Size,
    thumbnails: Frames,
    max_count: int,
    nearness: float,
) -> list[int]:
    """Greedily choose up to `max_count` frames of `segment` that cover frame `index`, above all its holes.

    `to_canvas` holds (3, 3) homographies at `proxy_size`, and `thumbnails` the float32 output of `make_thumbnail`.
    With a `nearness` of 0 the frames are spread over the segment; higher values favour near ones, which differ least
    in parallax and light.
    """
    candidates = _list_candidates(index, segment)
    if not len(candidates):
        return []
    visibility = _compute_visibility(index, candidates, to_canvas, proxy_size, thumbnails)
    demand = 1 + _CONFIG.coverage_floor - thumbnails[index].ravel()
    frame_distance = np.abs(candidates - index)
    # A candidate is discounted while it lies within `spacing` frames of the target or of a chosen frame.
    spacing = frame_distance / 2 if nearness else np.full(len(frame_distance), len(segment) / max_count)
    separation, coverage = frame_distance.astype(float), np.zeros_like(demand)
    chosen: list[int] = []
    while len(chosen) < max_count:
        pixel_gains = demand / (coverage + _CONFIG.coverage_floor) ** _CONFIG.coverage_exponent
        gains = visibility @ pixel_gains * frame_distance**-nearness * np.minimum(separation / spacing, 1)
        best = int(gains.argmax())
        if gains[best] <= 0:
            break
        chosen.append(int(candidates[best]))
        coverage += visibility[best]
        separation = np.minimum(separation, np.abs(candidates - candidates[best]))
    return chosen


def choose_far_frames(
    index: int, camera: Camera, proxy_size: Size, thumbnails: Frames, max_count: int, nearness: float
) -> list[FrameId]:
    """Return the frames to align by homography: the artist's clean frames, then `choose_covering_frames`."""
    chosen = choose_covering_frames(
        index, camera.get_segment(index), camera.to_canvas, proxy_size, thumbnails, max_count, nearness
    )
    return [*camera.list_clean_frames(index), *chosen]
