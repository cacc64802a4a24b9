"""`export-fill`: the frames of a split that show its inpainted areas best, as images to paint (docs/filling.md)."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.effects.workers import WorkerOptions, start_workers
from omnimatte.execution.worker_pool import WorkerPool
from omnimatte.files import check_unprotected, check_writable, convert_write_errors
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    compute_channel_max,
    dilate,
    make_resize_matrix,
    resize,
    sanitize_rgb,
    warp_perspective,
)
from omnimatte.imaging.regions import Crop
from omnimatte.inpainting.config import CONFIG
from omnimatte.media.clip import UNSPECIFIED_TAG
from omnimatte.media.colour import Encoder
from omnimatte.media.exr import build_colour_attributes
from omnimatte.media.exr_reader import LayerHeader, LayerSequence
from omnimatte.media.image_writer import ImageFormat, write_image
from omnimatte.motion.cuts import is_cut
from omnimatte.progress import Progress
from omnimatte.shot import fill_keys
from omnimatte.shot.fill_keys import SIGNATURE, KeyFramePaths

_CONFIG = CONFIG.painting
_REC_709_PRIMARIES = 1  # a code point of ITU-T H.273


class ExportedKeyFrame(NamedTuple):
    """The fields are those of the JSON event."""

    frame: int
    path: str
    opaque_path: str
    box: Box | None  # of the hole
    is_kept: bool  # the frame has a file that may be painted, so nothing was written


def _get_thumbnail_size(shot: LayerSequence) -> Size:
    return shot.region.size.scale(min(1, (_CONFIG.thumbnail_area / shot.region.size.area) ** 0.5))


def _get_thumbnail_homography(shot: LayerSequence, source_frame: int, target_frame: int) -> Array:
    to_thumbnail = make_resize_matrix(shot.region.size, _get_thumbnail_size(shot))
    return to_thumbnail @ shot.get_homography(source_frame, target_frame) @ np.linalg.inv(to_thumbnail)


def _read_thumbnails(shot: LayerSequence, frame: int) -> tuple[Array, Array] | None:
    """Return small float32 copies of a frame's hole, 0 or 1, and of its linear plate. None if it has no hole."""
    filled, size = shot.read_parts(frame, "filled")[0][..., 0], _get_thumbnail_size(shot)
    hole = (resize(filled, size) > 0).astype(np.float32)
    if hole.sum() < _CONFIG.min_hole_area:
        return None
    return hole, resize(sanitize_rgb(shot.read_parts(frame, "rgba")[0], 1), size)


def _read_segments(shot: LayerSequence, pool: WorkerPool, progress: Progress) -> list[dict[int, Crop]]:
    """Return the small holes by frame number, divided at the cuts. Layer files do not record those."""
    segments: list[dict[int, Crop]] = []
    previous: tuple[int, Array] | None = None
    all_thumbnails = progress.count("find holes", pool.map(_read_thumbnails, shot.frames), len(shot.frames))
    for frame, thumbnails in zip(shot.frames, all_thumbnails, strict=True):
        if thumbnails is None:
            continue
        hole, colour = thumbnails
        if previous is None or is_cut(previous[1], colour, _get_thumbnail_homography(shot, frame, previous[0]), hole):
            segments.append({})
        segments[-1][frame], previous = Crop.from_image(hole, np.float16), (frame, colour)
    return segments


def _choose_key_frames(shot: LayerSequence, holes: Mapping[int, Crop]) -> dict[int, float]:
    """Greedily choose frames of one segment until their holes cover all `holes`. Return the area that each adds."""
    frames, size, pending = [*holes], _get_thumbnail_size(shot), dict(holes)
    off_centre_fractions = np.abs(np.linspace(-1, 1, len(frames)))
    added_areas: dict[int, float] = {}
    for _ in range(1 + len(frames) // CONFIG.key_frames.frames_per_key):
        areas = np.array([np.count_nonzero(pending[frame].pixels) for frame in frames])
        if areas.max() < _CONFIG.min_hole_area:
            break
        best_index = int((areas * (1 - _CONFIG.off_centre_discount * off_centre_fractions)).argmax())
        key_frame = frames[best_index]
        added_areas[key_frame] = areas[best_index]
        covered = dilate(holes[key_frame].to_image(), _CONFIG.coverage_margin)
        for frame in frames:
            warped = warp_perspective(covered, _get_thumbnail_homography(shot, frame, key_frame), size)
            pending[frame] = Crop.from_image(pending[frame].to_image() * (warped == 0), np.float16)
    return added_areas


def _choose_encoder(header: LayerHeader) -> Encoder | None:
    """Return the encoder of a PNG like the plate, or None for a linear EXR.

    A PNG would lose the range of a linear, log or HDR plate. Editors drop the tags of other primaries than Rec.709's.
    """
    if header.origin.colorspace is None:
        return None
    encoder = Encoder.from_spaces(header.light, header.origin.colorspace, None, plate_icc=header.origin.icc)
    has_portable_primaries = header.origin.icc or encoder.tags.primaries in (_REC_709_PRIMARIES, UNSPECIFIED_TAG)
    return encoder if encoder.is_sdr and has_portable_primaries and header.origin.bits <= 16 else None


def _write_key_frame(shot: LayerSequence, frame_and_directory: tuple[int, Path]) -> ExportedKeyFrame:
    frame, directory = frame_and_directory
    header = shot.headers[frame]
    encoder = _choose_encoder(header)
    paths = KeyFramePaths.from_directory(directory, frame, ".png" if encoder else ".exr")
    plate, clean, filled = shot.read_parts(frame, "rgba", "clean", "filled")
    hole, has_layer = filled[..., 0] > 0.5, compute_channel_max(clean != plate[..., :3])
    existing_paths = [path for path, number in fill_keys.list_key_frame_files(directory).items() if number == frame]
    is_kept = not all(fill_keys.is_unmodified(path, frame) for path in existing_paths)
    if not is_kept:
        with convert_write_errors(directory):
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            for path in existing_paths:  # they may have another suffix, and the new original will not list them
                check_unprotected(path)
                path.unlink()
        clean = np.nan_to_num(clean, posinf=0, neginf=0)
        image_format = ImageFormat(bits=16, pixel_aspect=header.pixel_aspect)
        if encoder:
            bits = 8 if header.origin.bits <= 8 else 16
            image_format = replace(image_format, bits=bits, tags=encoder.tags, icc_profile=header.origin.icc)
        colour, metadata = encoder(clean) if encoder else clean, build_colour_attributes(header.light)
        write_image(paths.with_alpha, cv2.merge([colour, hole.astype(np.float32)]), image_format, metadata, SIGNATURE)
        write_image(paths.opaque, colour, image_format, metadata, SIGNATURE)
        fill_keys.write_original(paths, clean, hole, has_layer, header.frame_to_canvas)
    return ExportedKeyFrame(frame, str(paths.with_alpha), str(paths.opaque), Box.from_mask(hole), is_kept)


def export_key_frames(
    shot: LayerSequence, output_directory: Path, progress: Progress, options: WorkerOptions
) -> list[ExportedKeyFrame]:
    """Write the key frames of the fill of `shot`, and return them, the largest hole first."""
    check_writable(output_directory)
    cpu_seconds = _CONFIG.cpu_seconds_per_megapixel * len(shot.frames) * shot.region.size.area / 1e6
    with start_workers(options, shot.region.size, cpu_seconds) as pool:
        pool.set_context(shot)
        segments = _read_segments(shot, pool, progress)
        areas = {frame: area for holes in segments for frame, area in _choose_key_frames(shot, holes).items()}
        frames = sorted(areas, key=lambda frame: -areas[frame])
        return list(pool.map(_write_key_frame, [(frame, output_directory) for frame in frames]))
