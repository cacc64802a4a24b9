"""`track --stmap`: writing the STMaps that are missing or stale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from omnimatte.effects.surface_tracking import BATCH_FRAMES_PER_WORKER, compute_map_keys, track_layers
from omnimatte.errors import OutputError
from omnimatte.execution.worker_pool import WorkerPool
from omnimatte.files import check_replaceable, check_writable, convert_write_errors
from omnimatte.media import movie_writer, stmap
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.media.sequence import IMAGE_SUFFIXES, PLACEHOLDER, format_frame_path, is_complete_image
from omnimatte.progress import Progress
from omnimatte.surface.maps import SurfaceMap


def resolve_stmap_pattern(output: Path) -> Path:
    """Return the file pattern for `output`, which is a directory or a pattern."""
    is_pattern, suffix = PLACEHOLDER.search(output.name), output.suffix.lower()
    if is_pattern and suffix == ".exr":
        return output
    if output.is_dir() or not (is_pattern or suffix in (*IMAGE_SUFFIXES, *movie_writer.SUFFIXES)):
        return output / "stmap.####.exr"
    raise OutputError(f"{output}: STMaps are a float EXR sequence; name a directory, or a pattern like NAME.####.exr")


@dataclass(frozen=True)
class _StmapWriter:
    shot: LayerSequence  # with its overscan
    reference_frame: int
    paths: dict[int, Path]
    keys: dict[int, str]

    def write_frame(self, tracked_frame: tuple[int, SurfaceMap]) -> None:
        (frame, surface_map), header = tracked_frame, self.shot.header
        windows = header.display_window, self.shot.region.translate(*header.display_window[:2])
        stmap.write_stmap(
            self.paths[frame], surface_map, *windows, header.pixel_aspect, self.reference_frame, self.keys[frame]
        )


def update_stmaps(
    shot: LayerSequence,
    reference_frame: int,
    frames: Sequence[int],
    pattern: Path,
    pool: WorkerPool,
    progress: Progress,
) -> list[int]:
    """Bring the STMaps of `frames` up to date, and return the frames that had to be written."""
    paths = {frame: format_frame_path(pattern, frame) for frame in frames}
    check_writable(pattern.parent)
    keys = compute_map_keys(shot, reference_frame, frames)
    stale_frames = [
        frame
        for frame, path in paths.items()
        if stmap.read_stmap_key(path) != keys[frame] or not is_complete_image(path)
    ]
    stale_paths = [paths[frame] for frame in stale_frames]
    check_replaceable(stale_paths, "track", lambda path: stmap.read_stmap_key(path) is not None, shot.paths)
    if not stale_frames:
        return []
    with convert_write_errors(pattern.parent):
        pattern.parent.mkdir(parents=True, exist_ok=True)

    def write_frames() -> Iterator[None]:
        tracked_frames = track_layers(shot, reference_frame, stale_frames, pool)
        while batch := list(islice(tracked_frames, BATCH_FRAMES_PER_WORKER * pool.count)):
            yield from pool.map(_StmapWriter.write_frame, batch)

    pool.set_context(_StmapWriter(shot.with_overscan(), reference_frame, paths, keys))
    progress.run("track", write_frames(), len(stale_frames))
    return stale_frames
