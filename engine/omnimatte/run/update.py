"""`--update`: which inputs it rejects, and its commit (docs/correcting.md)."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from omnimatte.errors import InputError
from omnimatte.execution import records
from omnimatte.files import check_unprotected, create_scratch_directory
from omnimatte.imaging import Array, Box, make_translation, to_float
from omnimatte.media import exr, primaries
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.exr_reader import LayerHeader, read_layer_header, read_parts
from omnimatte.media.plate import Plate
from omnimatte.output.cache_layers import AnalysisRecord, merge_layer, read_analysis_record, write_analysis_record
from omnimatte.output.directory import OutputDirectory
from omnimatte.output.manifest import FileVersion, FrameRecord, Manifest, ResultRecord
from omnimatte.pipeline import schedule
from omnimatte.pipeline.inputs import get_supplied_order, read_pixels
from omnimatte.pipeline.job import Job
from omnimatte.run import split
from omnimatte.run.split import Run, open_job

FrameRange = tuple[int, int]  # the first and the last frame number
_REMEDY = "split the whole shot"
# A plate frame equals its stored copy within two float16 steps, by which other library versions may round differently.
_PLATE_RELATIVE_TOLERANCE, _PLATE_ABSOLUTE_TOLERANCE = 2e-3, 1e-6


def find_stored_handles(output_directory: Path, frame_range: FrameRange | None) -> int | None:
    """Return the handles of a split of `frame_range` from before they had a default, so that it resumes with them."""
    visible = OutputDirectory(output_directory, exr.LAYERS).manifest.visible if frame_range else None
    recorded = visible.plate_options if visible and visible.frame_range == frame_range else None
    return recorded.handles if recorded and recorded.handle_counts is None else None


def resolve_plate_options(
    output_directory: Path, source: Path, frame_range: FrameRange | None, handles: int | None, colorspace: str | None
) -> tuple[FrameRange | None, int | tuple[int, int] | None, str | None]:
    """Return `frame_range`, `handles` and `colorspace`, with the committed split's values for those that are None."""
    output = OutputDirectory(output_directory, exr.LAYERS)
    if (committed := output.manifest.committed) is None:
        return frame_range, handles, colorspace
    frame_range = frame_range or committed.frame_range
    if recorded := committed.plate_options:
        recorded_handles = recorded.handle_counts or recorded.handles
        return frame_range, recorded_handles if handles is None else handles, colorspace or recorded.colorspace
    if colorspace is None:
        # A header gives the colour space, but not whether an option named it or the plate's tags did.
        header = read_layer_header(
            next(path for frame, path in output.find_files(committed).items() if frame is not None)
        )
        plate = Plate(source, (frame_range[0], frame_range[0]))
        if not _has_same_colorspace(header, plate) and plate.read_origin(frame_range[0]).bits == header.origin.bits:
            colorspace = header.origin.colorspace or header.light.space
    return frame_range, handles or 0, colorspace


def update_frames(run: Run, indices: range) -> list[str]:
    """Replace the frames at `indices` of the committed split, and return its layer names, back to front.

    New frames and cache entries are staged, so the directory is unchanged unless the commit is reached.
    """
    workspace, plate = run.workspace, run.plate
    workspace.acquire_exclusive(exr.LAYERS)
    output = OutputDirectory(workspace.output_directory, exr.LAYERS)
    committed = _require_finished_split(output, plate)
    paths = output.find_files(committed)
    headers = {frame: read_layer_header(paths[frame]) for frame in plate.output_frames}
    _check_headers(headers, plate, output.path)
    frames = [plate.frames[index] for index in indices]
    is_whole_shot = len(frames) == len(plate.output_frames)
    for frame in frames:
        check_unprotected(paths[frame])

    workspace.cache.promote_pending(committed.run)
    analysis = read_analysis_record(workspace.cache.committed)
    # An update's pixels depend on the result that it corrects, so its digest differs from every other run's.
    frame_runs = [committed.frames[frame].run for frame in plate.output_frames]
    run = run._replace(digest=records.hash_record([run.digest, frames, frame_runs]))
    cpu_seconds = run.estimate_cpu_seconds(len(indices if analysis else plate.frames), len(indices))
    with (
        create_scratch_directory(workspace.directory) as staging_directory,
        open_job(run, [staged_cache := staging_directory / "c", workspace.cache.committed], cpu_seconds) as runner,
    ):
        job = runner.job
        _check_layers(job, committed.layers, output.path)
        plate_digests = split.hash_plate_frames(run, job)
        _check_plate(run, job, frames, committed, paths, plate_digests)

        geometry_digest = split.hash_analysis_geometry(job)
        analysed_indices: Sequence[int] = job.frame_indices
        if analysis and (analysis.run, analysis.geometry_digest) == (committed.run, geometry_digest):
            # The cached analysis is not that of frames copied in from outside, as a host does to discard a try.
            adopted = [frame for frame in plate.output_frames if committed.frames[frame].plate_digest is None]
            analysed_indices = sorted({*indices, *(frame - plate.frames[0] for frame in adopted)})
            job.cache.updated_indices = frozenset(analysed_indices)
        runner.track_camera()
        runner.execute(schedule.schedule_analysis(job, analysed_indices))
        _check_order(split.list_layers(job), committed.layers, output.path)
        stored_homographies = {frame: headers[frame].frame_to_canvas for frame in frames}
        keep_track = partial(_restore_homography, stored_homographies, plate.display_window.to_local(plate.window))
        adjust_content = None if is_whole_shot else keep_track
        writing_passes = split.schedule_writing(job, indices, staging_directory, run.digest, adjust_content)
        runner.execute(schedule.schedule_full_size(job, indices) + writing_passes)
        new_files = {FileVersion(frame, run.digest): exr.get_frame_path(staging_directory, frame) for frame in frames}
        if is_whole_shot:  # nothing remains of the previous plate
            committed = replace(committed, audio_digest=None)
        # Audio that no manifest recorded may be a test render's, so it is extracted again.
        if is_whole_shot or None not in paths or committed.plate_options is None:
            new_files |= split.extract_audio(plate, staging_directory)
        stale_files = job.cache.list_stale_files(job)
        write_analysis_record(staged_cache, AnalysisRecord(run.digest, geometry_digest, stale_files))

        had_displaced_frames = bool(output.list_displaced_frames())
        updated = _build_record(run, committed.with_files(new_files.keys()), frames, plate_digests)
        output.commit(Manifest(committed=updated), new_files)
        if had_displaced_frames:
            run.progress.report_note(
                "The approved frames are restored, and those of the test render or unfinished split deleted"
            )
        workspace.cache.delete_pending()
        workspace.cache.write_file_digests(run.file_digests.by_status)
        merge_layer(staged_cache, workspace.cache.committed)
    return committed.layers


def _build_record(
    run: Run, result: ResultRecord, updated_frames: Collection[int], plate_digests: Mapping[int, str]
) -> ResultRecord:
    frames = {
        frame: FrameRecord(record.run, plate_digests[frame], record.is_corrected or frame in updated_frames)
        for frame, record in result.frames.items()
        if frame in result.frame_numbers
    }
    return replace(result, run=run.digest, frames=frames, plate_options=run.request.plate_options)


def _restore_homography(
    stored_homographies: Mapping[int, Array], display_box: Box, content: exr.LayerFileContent, frame: int
) -> exr.LayerFileContent:
    """Give `content` the homography of the frame that it replaces: a shot that is tracked again has another canvas."""
    overscan = make_translation(*display_box[:2])
    frame_to_canvas = overscan @ stored_homographies[frame] @ np.linalg.inv(overscan)
    if np.allclose(frame_to_canvas, content.frame_to_canvas, atol=1e-4):  # headers store float32
        return content
    return content._replace(frame_to_canvas=frame_to_canvas)


def _require_finished_split(output: OutputDirectory, plate: Plate) -> ResultRecord:
    committed = output.manifest.committed
    existing = output.find_files(committed or output.manifest.pending)
    if committed and committed.frame_numbers != plate.output_frames:
        raise InputError(
            f"--update: {output.path} has frames {format_frame_ranges(committed.frame_numbers)},"
            f" not {format_frame_ranges(plate.output_frames)}; give those --frames, or {_REMEDY}"
        )
    missing = [frame for frame in plate.output_frames if frame not in existing]
    if committed is None or missing:
        frames = format_frame_ranges(missing or plate.output_frames)
        raise InputError(f"--update: {output.path} lacks frames {frames}; {_REMEDY} first, or use --render")
    return committed


def _has_same_colorspace(header: LayerHeader, plate: Plate) -> bool:
    light = plate.lineariser.linear_space
    stored, current = (value or primaries.REC_709 for value in (header.light.chromaticities, light.chromaticities))
    has_same_names = (header.origin.colorspace, header.light.space) == (plate.lineariser.encoding, light.space)
    return has_same_names and np.allclose(stored, current, atol=1e-4)


def _check_headers(headers: Mapping[int, LayerHeader], plate: Plate, output_directory: Path) -> None:
    first_header = headers[plate.output_frames[0]]
    for frame, header in headers.items():
        if not header.has_illumination_passes:
            cause = "is of a release before 0.5.0, whose shade passes differ"
        elif header.size != plate.display_window.size or not _has_same_colorspace(header, plate):
            cause = "has another size or colour space than this plate"
        elif header.names != first_header.names:
            cause = f"has other layers on frame {frame} than on frame {plate.output_frames[0]}"
        else:
            continue
        raise InputError(f"--update: {output_directory} {cause}; {_REMEDY}")


def _check_layers(job: Job, expected: Sequence[str], output_directory: Path) -> None:
    object_names, overrides = job.inputs.layer_names, job.inputs.overrides
    names = overrides.shape_layer_names + object_names
    if sorted(names) != sorted(expected):
        raise InputError(
            f"--update: {output_directory} has the layers {', '.join(expected)}, not {', '.join(names)}, and all"
            f" frames must have the same; {_REMEDY}"
        )
    if order := get_supplied_order(job):
        default_order = overrides.shape_layer_names + [object_names[object_index] for object_index in order]
        _check_order(overrides.layer_order or default_order, expected, output_directory)


def _check_order(names: Sequence[str], expected: Sequence[str], output_directory: Path) -> None:
    if list(names) != list(expected):
        raise InputError(
            f"--update: {output_directory} has the order {','.join(expected)}, not {','.join(names)}, and one order"
            f" holds for all frames; give that --order, or {_REMEDY}"
        )


def _check_plate(
    run: Run,
    job: Job,
    updated_frames: Collection[int],
    committed: ResultRecord,
    paths: Mapping[int | None, Path],
    plate_digests: Mapping[int, str],
) -> None:
    """Reject a plate that has changed outside `updated_frames`. Without a matching digest, pixels are compared."""

    def has_changed(frame: int) -> bool:
        if frame in updated_frames or committed.frames[frame].plate_digest == plate_digests[frame]:
            return False
        (stored,) = read_parts(paths[frame], ["rgba"], overscan=True)
        current = to_float(read_pixels(job, frame - run.plate.frames[0]))
        tolerances = _PLATE_RELATIVE_TOLERANCE, _PLATE_ABSOLUTE_TOLERANCE
        return stored.shape != current.shape or not np.allclose(stored, current, *tolerances, equal_nan=True)

    written = run.plate.output_frames
    flags = zip(written, run.workers.map(has_changed, written), strict=True)
    if changed := [frame for frame, is_changed in flags if is_changed]:
        raise InputError(
            f"--update: the plate has changed on frames {format_frame_ranges(changed)} too; include them, or {_REMEDY}"
        )
