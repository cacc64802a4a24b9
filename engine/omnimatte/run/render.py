"""A full split, `--analyse-only`, and `--render` as a test render or a farm chunk."""

from collections.abc import Sequence
from pathlib import Path

from omnimatte.errors import InputError
from omnimatte.execution.scheduler import Pass
from omnimatte.files import check_unprotected, create_scratch_directory
from omnimatte.media import exr
from omnimatte.media.clip import format_frame_ranges
from omnimatte.output.cache_layers import AnalysisRecord, has_analysis, merge_layer, write_analysis_record
from omnimatte.output.directory import OutputDirectory
from omnimatte.output.manifest import FileVersion, FrameRecord, ResultRecord
from omnimatte.pipeline import schedule
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.layers import render_frame
from omnimatte.run import split
from omnimatte.run.split import Run, open_job


def render_frames(run: Run, indices: Sequence[int], is_partial: bool, requires_analysis: bool) -> list[str]:
    """Write the frames at `indices` that are not up to date, and return the layer names, back to front.

    `is_partial` is set for `--render`. If the directory has been analysed with these inputs, such a run is a chunk of
    that result and other chunks may run concurrently. Otherwise it is a test render, or an error if
    `requires_analysis`.
    """
    workspace = run.workspace
    output = OutputDirectory(workspace.output_directory, exr.LAYERS)
    visible = output.manifest.visible
    is_same_run = visible is not None and visible.run == run.digest
    cache_layers = workspace.cache.find_analysis(run.digest) if is_same_run else None
    can_extend = is_partial and is_same_run and output.is_consistent and not _has_adopted_frames(visible, run.digest)

    if visible and can_extend and not _list_unwritten(run, output, indices):
        run.progress.report_note("These frames are finished already")
        layers = visible.layers
    elif requires_analysis and not cache_layers:
        is_different = workspace.cache.has_any_analysis and not is_same_run
        cause = "was made of other files, settings or models" if is_different else "is missing or unfinished"
        raise InputError(f"{output.path}: its analysis {cause}; run the same command with --analyse-only first")
    elif visible and can_extend and cache_layers:
        _render_chunk(run, output, indices, cache_layers)
        layers = visible.layers
    else:
        was_shared = workspace.lock.is_shared
        workspace.acquire_exclusive(exr.LAYERS)
        if was_shared:
            output.reload()
        layers = _analyse_and_render(run, output, indices, is_partial)

    output.finish_result()
    workspace.cache.promote_pending(_get_committed_run(output))
    return layers


def _get_committed_run(output: OutputDirectory) -> str | None:
    return output.manifest.committed.run if output.manifest.committed else None


def _has_adopted_frames(result: ResultRecord | None, run_digest: str) -> bool:
    """Whether `result` has frames of another run that were copied in, and never checked against its inputs."""
    records = result.frames.values() if result else ()
    return any(record.run != run_digest and record.plate_digest is None for record in records)


def _list_unwritten(run: Run, output: OutputDirectory, indices: Sequence[int]) -> list[int]:
    """Return those of `indices` whose frames the visible result lacks."""
    written = output.find_files(output.manifest.visible)
    return [index for index in indices if run.plate.frames[index] not in written]


def _schedule_unwritten(run: Run, job: Job, output: OutputDirectory, indices: Sequence[int]) -> list[Pass]:
    unwritten = _list_unwritten(run, output, indices)
    if finished := [run.plate.frames[index] for index in sorted(set(indices) - set(unwritten))]:
        run.progress.report_note(f"Frames {format_frame_ranges(finished)} are finished already")
    return split.schedule_writing(job, unwritten, output.path, run.digest)


def _render_chunk(run: Run, output: OutputDirectory, indices: Sequence[int], cache_layers: list[Path]) -> None:
    unwritten = _list_unwritten(run, output, indices)
    with open_job(run, cache_layers, run.estimate_cpu_seconds(0, len(unwritten))) as runner:
        job = runner.job
        runner.track_camera()
        run.workspace.cache.write_file_digests(run.file_digests.by_status)
        runner.execute(schedule.schedule_analysis(job, job.frame_indices))
        runner.execute(schedule.schedule_full_size(job, unwritten) + _schedule_unwritten(run, job, output, indices))


def _analyse_and_render(run: Run, output: OutputDirectory, indices: Sequence[int], is_partial: bool) -> list[str]:
    cache, manifest = run.workspace.cache, output.manifest
    outdated = [i for i in indices if FileVersion(run.plate.frames[i], run.digest) not in output.inventory.visible]
    has_expected_audio = bool(run.plate.audio_range) == (None in output.find_files(manifest.committed))
    is_finished = bool(indices) and not outdated and has_expected_audio and not manifest.pending
    if manifest.committed and is_finished and not cache.has_any_analysis:
        run.progress.report_note("These frames are finished already")  # so the deleted cache need not be rebuilt
        return manifest.committed.layers
    for index in outdated:
        check_unprotected(output.get_path(run.plate.frames[index]))

    cache.promote_pending(_get_committed_run(output))
    cache_layers = cache.select_layers(run.digest, _get_committed_run(output))
    with create_scratch_directory(run.workspace.directory) as staging_directory:
        # Until the inputs are accepted, results are staged so that a rejected run cannot damage an analysis.
        is_staged = cache.has_any_analysis and not has_analysis(cache_layers[0], run.digest)
        analysed_count = len(outdated) if cache.has_any_analysis else len(run.plate.frames)
        cpu_seconds = run.estimate_cpu_seconds(analysed_count, len(outdated))
        with open_job(run, [staging_directory, *cache_layers] if is_staged else cache_layers, cpu_seconds) as runner:
            job = runner.job
            runner.track_camera()
            if cache.pending not in cache_layers:
                cache.delete_pending()
            if is_staged:
                merge_layer(job.cache.store.directories.pop(0), cache_layers[0])
            cache.write_file_digests(run.file_digests.by_status)

            runner.execute(schedule.schedule_analysis(job, job.frame_indices))
            reusable = output.find_reusable_frames(lambda frame, path: _is_current(run, job, frame, path))
            to_render = [index for index in indices if job.get_frame_number(index) not in reusable]
            passes = schedule.schedule_full_size(job, to_render) if indices else schedule.schedule_shared_results(job)
            # In an empty directory the manifest does not depend on these passes, so they overlap with the writing.
            if output.inventory.paths or not indices:
                runner.execute(passes)
                passes = []
                # A recomputed result that has come out equal makes more frames reusable.
                reusable = output.find_reusable_frames(lambda frame, path: _is_current(run, job, frame, path))

            audio = split.extract_audio(run.plate, staging_directory)
            output.begin_result(_build_record(run, job, output, reusable, is_partial).with_files(audio.keys()), audio)
            _report_displaced_frames(run, output)
            stale_files = job.cache.list_stale_files(job)
            job.cache.store.delete_files(stale_files)
            record = AnalysisRecord(run.digest, split.hash_analysis_geometry(job), stale_files)
            write_analysis_record(cache_layers[0], record)

            runner.execute(passes + _schedule_unwritten(run, job, output, indices))
            return split.list_layers(job)


def _is_current(run: Run, job: Job, frame: int, path: Path) -> bool:
    """Whether the file `path` has the pixels and the header that this run would write for `frame`."""
    stamp = exr.read_frame_digests(path) if frame in run.plate.output_frames else None
    if stamp is None:
        return False
    key = render_frame.get_key(frame - run.plate.frames[0])
    return stamp.run == run.digest or stamp.key == job.cache.get_valid_digest(job, key)


def _build_record(
    run: Run, job: Job, output: OutputDirectory, reusable: dict[int, str], is_partial: bool
) -> ResultRecord:
    """`reusable` gives the run digests of the existing frames that the result takes over, by frame number."""
    written, plate_digests = run.plate.output_frames, split.hash_plate_frames(run, job)
    pending = output.manifest.pending
    resumes_full_split = pending is not None and pending.run == run.digest and not pending.is_test
    return ResultRecord(
        run=run.digest,
        frame_range=(written[0], written[-1]),
        frames={frame: FrameRecord(reusable.get(frame, run.digest), plate_digests[frame]) for frame in written},
        layers=split.list_layers(job),
        plate_options=run.request.plate_options,
        is_test=is_partial and not resumes_full_split,
    )


def _report_displaced_frames(run: Run, output: OutputDirectory) -> None:
    committed, pending = output.manifest.committed, output.manifest.pending
    if not (committed and pending and (displaced := output.list_displaced_frames())):
        return
    if pending.is_test:
        run.progress.report_note(
            f"This is a test render. Approved frames {format_frame_ranges(displaced)} are kept in"
            f" {output.displaced_directory}; --update restores them, and a split without --render replaces them"
        )
        return
    corrected = [frame for frame in displaced if committed.frames[frame].is_corrected]
    corrections = (
        f", including the --update corrections of frames {format_frame_ranges(corrected)}" if corrected else ""
    )
    run.progress.report_note(
        f"This split replaces frames {format_frame_ranges(displaced)}{corrections}."
        " The previous frames are deleted when its last frame is written"
    )
