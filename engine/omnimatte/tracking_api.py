"""The public functions behind `omnimatte track` (docs/tracking.md)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from omnimatte.effects import canvas, corner_pins, stmaps
from omnimatte.effects.plate_tracking import add_camera_track, open_plate_to_track
from omnimatte.effects.surface_tracking import track_region
from omnimatte.effects.workers import WorkerOptions, start_workers
from omnimatte.errors import InputError, convert_system_errors
from omnimatte.imaging import Array, Box
from omnimatte.media.clip import copy_to_window
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.media.sequence import format_frame_path
from omnimatte.progress import Progress
from omnimatte.shot.inputs import PathLike

_CPU_SECONDS_PER_MEGAPIXEL = 0.1  # to read a layer file and write its STMap


@dataclass(frozen=True)
class Stmaps:
    """What `export_stmaps` returns."""

    pattern: Path
    files: dict[int, Path]  # by frame number
    reference: int
    written: list[int]  # the frames whose maps were missing or stale


def _read_region(shot: LayerSequence, frame: int, path: Path, progress: Progress) -> Array:
    """Return the mask in `path` for `frame`, as float32 (height, width) over `shot.region`."""
    plate = Plate(shot.source, (frame, frame))
    masks = Masks(path, plate)
    masks.resolve_encoding([masks.measure_frame(frame)])
    for note in masks.notes:
        progress.report_note(note)
    window = shot.region.translate(*plate.display_window[:2])
    return copy_to_window(np.max(masks.read(frame), 0), plate.window, window)


@convert_system_errors()
def track(
    layers: PathLike,
    *,
    region: tuple[int, PathLike] | None = None,
    reference: int | None = None,
    plate: PathLike | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Return the corner pins of the camera, or of the plane in `region`: a frame number and a mask drawn on it.

    `layers` is the output of `split`, or that of `matte` with its `plate`. The result is the JSON of `omnimatte track`.
    """
    progress, shot = progress or Progress(), LayerSequence(Path(layers), allow_matte=True)
    if reference is not None:
        canvas.check_frame_number(shot, "--reference", reference)
    if region and not shot.header.names:
        raise InputError(f"{shot.source}: --region needs the layers of `split`, and these are mattes")
    if tracked_plate := open_plate_to_track(shot, None if plate is None else Path(plate)):
        with start_workers(WorkerOptions(jobs), shot.region.size, cpu_seconds=0) as pool:
            shot = add_camera_track(shot, tracked_plate, pool, progress)
    if region is None:
        return corner_pins.describe_camera_track(shot, reference)

    (key_frame, mask_path), shot = region, shot.with_overscan()
    canvas.check_frame_number(shot, "--region", key_frame)
    mask = _read_region(shot, key_frame, Path(mask_path), progress)
    if (box := Box.from_mask(mask > 0.5)) is None:
        raise InputError(f"--region {key_frame}={mask_path}: the mask is empty inside the frame")
    with start_workers(WorkerOptions(jobs), shot.region.size, cpu_seconds=0) as pool:
        homographies = track_region(shot, key_frame, mask, pool, progress)
    reference = key_frame if reference is None else reference
    if reference not in homographies:
        raise InputError(f"--reference {reference}: a cut separates it from frame {key_frame} of --region")
    if len(homographies) < len(shot.frames):
        progress.report_note(f"the track ends at a cut; it has frames {min(homographies)}-{max(homographies)}")
    return corner_pins.describe_plane_track(shot, reference, homographies, box.translate(*shot.region[:2]))


@convert_system_errors()
def export_stmaps(
    layers: PathLike,
    out: PathLike,
    *,
    reference: int | None = None,
    frames: tuple[int, int] | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Stmaps:
    """Write an STMap to frame `reference` for each of `frames`, an inclusive range, unless it is there and current.

    `layers` is the output of `split`. `out` is a directory or a pattern of EXR files.
    """
    shot, pattern = LayerSequence(Path(layers), allow_matte=True), stmaps.resolve_stmap_pattern(Path(out))
    if not shot.header.names:
        raise InputError(f"{shot.source}: --stmap needs the layers of `split`, and these are mattes")
    reference = canvas.resolve_reference_frame(shot, reference)
    first, last = frames or (shot.frames[0], shot.frames[-1])
    if not shot.frames[0] <= first <= last <= shot.frames[-1]:
        raise InputError(f"--frames {first}-{last}: the layers have frames {shot.frames[0]}-{shot.frames[-1]}")
    frame_numbers, size = range(first, last + 1), shot.with_overscan().region.size
    cpu_seconds = _CPU_SECONDS_PER_MEGAPIXEL * len(frame_numbers) * size.area / 1e6
    with start_workers(WorkerOptions(jobs), size, cpu_seconds) as pool:
        written = stmaps.update_stmaps(shot, reference, frame_numbers, pattern, pool, progress or Progress())
    return Stmaps(pattern, {frame: format_frame_path(pattern, frame) for frame in frame_numbers}, reference, written)
