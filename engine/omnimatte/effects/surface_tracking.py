"""Surface tracking on layer files. The frames are read on the workers, and tracked in order from the reference."""

from collections.abc import Collection, Iterator
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import xxhash

from omnimatte.execution.worker_pool import WorkerPool
from omnimatte.files import hash_file
from omnimatte.imaging import Array, Box, linstep, make_resize_matrix, make_translation, resize, sanitize_rgb
from omnimatte.media.exr_reader import LayerSequence, read_parts
from omnimatte.progress import Progress
from omnimatte.shot.exposure import measure_exposure_gain
from omnimatte.surface.config import CONFIG
from omnimatte.surface.maps import SurfaceMap, get_working_size
from omnimatte.surface.tracker import track_plane, track_surfaces

BATCH_FRAMES_PER_WORKER = 4  # bounds the frames in memory


class _FrameRequest(NamedTuple):
    path: Path
    layer_names: list[str]
    region: Box
    gain: float


def _read_working_frame(_context: Any, request: _FrameRequest) -> tuple[Array, Array]:
    """Return the clean plate, and a mask of where it was reconstructed, at the working size."""
    size = get_working_size(request.region.size)
    clean, *layers = read_parts(request.path, ["clean", *request.layer_names], request.region)
    alpha = np.max([resize(cv2.extractChannel(layer, 3), size) for layer in layers], 0)
    return resize(sanitize_rgb(clean, request.gain), size), linstep(alpha, *CONFIG.layer_alpha_range)


def _read_working_frames(shot: LayerSequence, frames: range, pool: WorkerPool) -> Iterator[tuple[Array, Array]]:
    """Yield `frames` at the exposure gain of the first. `pool` is idle whenever this yields."""
    gain = measure_exposure_gain(lambda _index: shot.read_parts(frames[0], "clean")[0], 1)
    requests = [_FrameRequest(shot.files[frame], shot.header.names, shot.region, gain) for frame in frames]
    batch_size = BATCH_FRAMES_PER_WORKER * pool.count
    for start in range(0, len(requests), batch_size):
        yield from list(pool.map(_read_working_frame, requests[start : start + batch_size]))


def _list_runs(reference_frame: int, frames: Collection[int]) -> list[range]:
    """Return the one or two ranges that start at `reference_frame` and reach all of `frames`."""
    forward = range(reference_frame, max(chain(frames, [reference_frame])) + 1)
    backward = range(reference_frame, min(chain(frames, [reference_frame])) - 1, -1)
    return [run for run in (forward, backward) if len(run) > 1] or [forward]


def compute_map_keys(shot: LayerSequence, reference_frame: int, frames: Collection[int]) -> dict[int, str]:
    """Return, for each of `frames`, a digest of all that its map to `reference_frame` depends on."""
    settings, keys = repr((version("omnimatte"), CONFIG, reference_frame, shot.with_overscan().region)), {}
    for run in _list_runs(reference_frame, frames):
        digest = xxhash.xxh3_128(settings.encode())
        for frame in run:
            digest.update(hash_file(shot.files[frame]).encode())
            keys[frame] = digest.hexdigest()
    return {frame: keys[frame] for frame in frames}


def track_layers(
    shot: LayerSequence, reference_frame: int, frames: Collection[int], pool: WorkerPool
) -> Iterator[tuple[int, SurfaceMap]]:
    """Yield each of `frames` with its map, outward from `reference_frame`. The maps cover the overscan too.

    `pool` is idle whenever this yields, and its context is neither read nor set.
    """
    shot, remaining_frames = shot.with_overscan(), set(frames)
    for run in _list_runs(reference_frame, frames):
        for frame, surface_map in zip(run, track_surfaces(_read_working_frames(shot, run, pool)), strict=True):
            if frame in remaining_frames:
                remaining_frames.remove(frame)
                yield frame, surface_map


def track_region(
    shot: LayerSequence, key_frame: int, mask: Array, pool: WorkerPool, progress: Progress
) -> dict[int, Array]:
    """Return the float64 (3, 3) homography of a plane from each frame's display window to that of `key_frame`.

    `mask` is float32 (height, width) in [0, 1] over `shot.region`: the plane in `key_frame`. Frames beyond a cut are
    left out.
    """
    size = shot.region.size
    to_working = make_resize_matrix(size, get_working_size(size)) @ np.linalg.inv(make_translation(*shot.region[:2]))
    runs = _list_runs(key_frame, shot.frames)
    tracks = (zip(run, track_plane(_read_working_frames(shot, run, pool), mask), strict=False) for run in runs)
    homographies = dict(progress.run("track", chain.from_iterable(tracks), sum(map(len, runs))))
    return {frame: np.linalg.inv(to_working) @ homographies[frame] @ to_working for frame in sorted(homographies)}
