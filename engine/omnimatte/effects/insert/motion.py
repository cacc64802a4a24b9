"""The surface maps of one key frame, which are stored beside the layers for the next run.

They are the maps of `track --stmap`, before those are enlarged to the frame's size.
"""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from omnimatte import files
from omnimatte.effects.surface_tracking import compute_map_keys, track_layers
from omnimatte.errors import InputError, OutputError
from omnimatte.execution.worker_pool import WorkerPool
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.progress import Progress
from omnimatte.surface.maps import SurfaceMap

_DIRECTORY_NAME = ".omnimatte.insert"
_STEPS_PER_PIXEL = 256  # of a stored displacement


@dataclass(frozen=True)
class StoredMotion:
    """A file's name holds the digest of its inputs, so a stale one is never read."""

    key_frame: int
    adjacent_frame: int | None  # on which grain is measured; None in a shot of one frame
    paths: dict[int, Path]  # by frame number

    @classmethod
    def from_shot(cls, shot: LayerSequence, key_frame: int, frames: Sequence[int], directory: Path) -> "StoredMotion":
        """Name the files in `directory` for `frames`, and for one frame next to `key_frame`. Nothing is written."""
        adjacent_frame = next((frame for frame in (key_frame + 1, key_frame - 1) if frame in shot.files), None)
        required_frames = sorted({frame for frame in (*frames, adjacent_frame) if frame is not None} - {key_frame})
        digests = compute_map_keys(shot, key_frame, required_frames)
        paths = {frame: directory / f"{key_frame}_{frame}.{digest}.npz" for frame, digest in digests.items()}
        return cls(key_frame, adjacent_frame, paths)

    def read_map(self, frame: int) -> SurfaceMap:
        try:
            with np.load(self.paths[frame]) as arrays:
                displacement = arrays["differences"].cumsum(1, np.int32).astype(np.float32) / _STEPS_PER_PIXEL
                return SurfaceMap(displacement, arrays["validity"])
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            path = self.paths[frame]
            raise InputError(f"{path}: cannot be read; delete {path.parent}, and run the command again") from error

    def write_map(self, frame: int, surface_map: SurfaceMap) -> None:
        """Store the map of frame number `frame`, in place of any stale one."""
        path = self.paths[frame]
        # Fixed-point differences along a row compress far better than floats, and so are faster to read.
        steps = np.rint(surface_map.displacement * _STEPS_PER_PIXEL).astype(np.int32)
        differences = np.diff(steps, axis=1, prepend=np.int32(0))
        with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, differences=differences, validity=surface_map.validity)
        for stale_path in {*path.parent.glob(f"{self.key_frame}_{frame}.*.npz")} - {path}:
            files.delete_file(stale_path)


def extend_to_key_frames(shot: LayerSequence, image_paths: Mapping[int, Path]) -> LayerSequence:
    """Return `shot` with its overscan, extended to the frame numbers of `image_paths` and their neighbours."""
    available = shot.available_frames
    for frame, path in image_paths.items():
        if frame not in available:
            raise InputError(f"--image {frame}={path}: the layers have frames {format_frame_ranges(available)}")
    adjacent_frames = {frame + offset for frame in image_paths for offset in (-1, 1)}.intersection(available)
    frames = {*shot.frames, *image_paths, *adjacent_frames}
    if len(frames) > len(shot.frames):
        shot = LayerSequence(shot.source, (min(frames), max(frames)))
    return shot.with_overscan()


@contextmanager
def open_motion_directory(shot: LayerSequence, output_directory: Path) -> Iterator[Path]:
    """Yield the directory for the maps of `shot`: a temporary one in `output_directory` if the layers are read-only."""
    directory = shot.paths[0].parent / _DIRECTORY_NAME
    with ExitStack() as stack:
        try:
            files.check_writable(directory)
            directory.mkdir(exist_ok=True)
        except OutputError:
            directory = stack.enter_context(files.create_scratch_directory(output_directory))
        yield directory


def update_motion(
    shot: LayerSequence,
    key_frames: Sequence[int],
    frames: Sequence[int],
    directory: Path,
    pool: WorkerPool,
    progress: Progress,
) -> list[StoredMotion]:
    """Return the motion of each of the ascending `key_frames`, on those of `frames` where its image has a weight.

    Maps that `directory` lacks, or that are stale, are tracked and stored.
    """
    motions, limits = [], [-math.inf, *key_frames, math.inf]
    for index, key in enumerate(key_frames):
        weighted_frames = [frame for frame in frames if limits[index] < frame < limits[index + 2]]
        motions.append(StoredMotion.from_shot(shot, key, weighted_frames, directory))
    missing = [[frame for frame, path in motion.paths.items() if not zipfile.is_zipfile(path)] for motion in motions]

    def track_missing_frames() -> Iterator[None]:
        for motion, missing_frames in zip(motions, missing, strict=True):
            maps = track_layers(shot, motion.key_frame, missing_frames, pool) if missing_frames else ()
            for frame, surface_map in maps:
                if frame in missing_frames:
                    motion.write_map(frame, surface_map)
                    yield

    if missing_count := sum(map(len, missing)):
        progress.set_stage_costs({"track": 2, "effect": 1})
        progress.run("track", track_missing_frames(), missing_count)
    return motions
