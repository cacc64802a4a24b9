"""The tasks behind both hosts' buttons. Each runs inside a `Job`, off the main thread, and returns its result.

A split renders the node's inputs into its cache, runs the engine there, and moves the frames into a new version.
`base_directory` is the approved version that a task starts from.
"""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, Sequence

from . import versions
from .errors import PluginError
from .launcher import Event, Job
from .node_cache import NodeCache, Renderer, check_path_length, lock_cache, render_inputs
from .request import InputFrames, Request, split_list
from .settings import build_jobs_options

# The fractions of the progress bar at which these steps end.
INPUTS_PROGRESS, _SELECTION_PROGRESS, _FIT_PROGRESS = 0.15, 0.55, 0.85
_TRAINER_MODULE = "omnimatte_export"
_MODEL_NAME = "shot.onnx"


@contextmanager
def _strip_from_errors(directory: Path) -> Iterator[None]:
    """Make the paths in error messages relative to `directory`, which is of no use to the artist."""
    try:
        yield
    except PluginError as error:
        raise type(error)(str(error).replace(str(directory) + os.sep, "")) from error


@contextmanager
def _render_temporarily(parent: Path, input_name: str, frames: Sequence[int], renderer: Renderer) -> Iterator[Path]:
    """Render one input into a scratch directory in `parent`, and yield the input's directory."""
    scratch_directory = versions.create_scratch_directory(parent)
    try:
        with _strip_from_errors(scratch_directory):
            render_inputs(scratch_directory, {input_name: frames}, renderer)
            yield scratch_directory / input_name
    finally:
        shutil.rmtree(scratch_directory, ignore_errors=True)


def _check_request(job: Job, request: Request) -> None:
    """Raise for an invalid directory, name or setting, or a missing selection model, before any input is rendered."""
    check_path_length(request)
    build_jobs_options(request.jobs)
    selects = ["--selects"] if request.needs_selection else []
    order = split_list(request.order)
    if order:  # `check` needs every layer in it, whereas a split lets it omit the erase layers
        omitted_names = [name for name in request.layer_names if name not in (*order, *request.object_names)]
        request = request._replace(order=" ".join([*omitted_names, *order]))
    job.run_persistent_engine(["check"], [*request.setting_arguments, *selects, "--", *request.all_names], (0, 0))


def _build_local_options(cache: NodeCache) -> list[str]:
    """Return the options of a split or a matte that runs on this machine, which a farm job must not get."""
    return [f"--out={cache.output_directory}", *build_jobs_options(cache.request.jobs)]


def _build_select_arguments(request: Request, inputs_directory: Path) -> list[str]:
    marks = [mark.format_argument(inputs_directory) for mark in request.marks]
    return [*marks, f"--out={request.selection_directory}", str(inputs_directory / "plate")]


def _run_selection(job: Job, request: Request, inputs_directory: Path) -> float:
    """Track the request's marks through the plate, if it has any. Return the progress fraction after that."""
    if not request.needs_selection:
        return INPUTS_PROGRESS
    arguments = _build_select_arguments(request, inputs_directory)
    job.run_persistent_engine(["select"], arguments, (INPUTS_PROGRESS, _SELECTION_PROGRESS))
    return _SELECTION_PROGRESS


def _update_selection(job: Job, cache: NodeCache) -> float:
    """As `_run_selection`, unless the same clicks and boxes were already tracked through the cached inputs."""
    request = cache.request
    has_same_marks = cache.read_state().get("marks") == request.mark_descriptions
    if has_same_marks and not request.key_masks and request.selection_directory.exists():
        return INPUTS_PROGRESS
    cache.update_state(marks=None)
    progress = _run_selection(job, request, cache.inputs_directory)
    cache.update_state(marks=request.mark_descriptions)
    return progress


def preview_selection(job: Job, request: Request, renderer: Renderer, frame: int, reuse_inputs: bool = False) -> Event:
    """Make an image of the selection on `frame`. With `reuse_inputs`, the last preview's renders are not repeated."""
    inputs_directory = request.cache_directory / "preview"
    if not reuse_inputs:
        versions.remove_directory(inputs_directory)
    rendered_frames = {int(path.stem[len("frame_") :]) for path in inputs_directory.glob("plate/frame*.exr")}
    plate_frames = sorted({frame, *(mark.frame for mark in request.marks)} - rendered_frames)
    key_inputs: InputFrames = {
        key.input_name: [key.frame] for key in request.key_masks if not (inputs_directory / key.input_name).exists()
    }
    with _strip_from_errors(inputs_directory):
        if plate_frames or key_inputs:
            render_inputs(inputs_directory, {**key_inputs, "plate": plate_frames}, renderer)
        arguments = [f"--preview={frame}", *_build_select_arguments(request, inputs_directory)]
        result = job.run_persistent_engine(["select"], arguments, (INPUTS_PROGRESS, 1), terminate_on_cancel=False)

    # The hosts cache images by path, so each preview gets a new name.
    engine_path = Path(result["path"])
    for old_path in engine_path.parent.glob("preview-*-mask.png"):
        with suppress(PermissionError):  # the host has it open; a later preview removes it
            old_path.unlink()
    path = engine_path.with_name(f"preview-{versions.generate_suffix()}-mask.png")
    engine_path.replace(path)
    return {"path": str(path), "frame": frame}


def _publish_result(cache: NodeCache, result: Event, result_directory: Path, frames: range) -> Event:
    cache.publish_frames(result_directory, frames)
    signature = cache.request.signature
    return {**result, "first": frames[0], "last": frames[-1], "signature": signature, "folder": str(result_directory)}


def split_shot(
    job: Job, request: Request, renderer: Renderer, base_directory: Path | None, fit_minutes: float | None = None
) -> Event:
    """Make a new version of every frame: a split, or a matte, whose result has no `layers`.

    Frames that equal the base version's are linked to them. With `fit_minutes`, a per-shot model is trained first.
    """
    if fit_minutes is not None:
        request.require_split_mode("fitted")
        job.run_engine(["check"], [], (0, 0), _TRAINER_MODULE)
    _check_request(job, request)
    new_version = versions.create_version(request.node_directory, "v", base_directory)
    with lock_cache(request) as cache, new_version as version_directory, _strip_from_errors(cache.inputs_directory):
        cache.render_all_inputs(renderer)
        progress = _update_selection(job, cache)
        arguments = request.build_arguments(cache.inputs_directory)
        if fit_minutes is not None:
            model_path = version_directory / _MODEL_NAME
            fit_arguments = [f"--minutes={fit_minutes:g}", f"--out={model_path}", *arguments]
            job.run_engine(["fit"], fit_arguments, (progress, _FIT_PROGRESS), _TRAINER_MODULE)
            arguments, progress = [f"--fitted={model_path}", *arguments], _FIT_PROGRESS
        cache.stage_frames(base_directory, keep_existing=True)
        result = job.run_engine([request.subcommand], [*_build_local_options(cache), *arguments], (progress, 1))
        cache.update_state(version=version_directory.name)
        return _publish_result(cache, result, version_directory, request.frames)


def _run_update(
    job: Job, cache: NodeCache, renderer: Renderer, base_directory: Path, frames: range, result_directory: Path
) -> Event:
    """Fill `result_directory` with the base version's frames, of which `frames` are recomputed."""
    cache.render_changed_inputs(frames, base_directory, renderer)
    progress = _update_selection(job, cache)
    arguments = [f"--update={frames[0]}-{frames[-1]}", *_build_local_options(cache)]
    if (base_directory / _MODEL_NAME).exists():
        versions.link_or_copy(base_directory / _MODEL_NAME, result_directory / _MODEL_NAME)
        arguments.append(f"--fitted={result_directory / _MODEL_NAME}")
    arguments += cache.request.build_arguments(cache.inputs_directory)
    cache.stage_frames(base_directory, keep_existing=False)
    with _strip_from_errors(cache.directory):
        result = job.run_persistent_engine(["split"], arguments, (progress, 1))
    return _publish_result(cache, result, result_directory, cache.request.frames)


def get_update_error(request: Request, approved_record: Event) -> str:
    """Return why single frames of the approved result cannot be recomputed for `request`, or "" if they can."""
    layers = approved_record.get("layers")
    if not layers:
        return "Split the shot first"
    order = split_list(request.order)  # the erase layers that it leaves out are behind the others
    if sorted(request.layer_names) != sorted(layers) or (order and order != layers[-len(order) :]):
        return "Other layers, or another order, change every frame; press Split"
    if request.frames != range(approved_record["first"], approved_record["last"] + 1):
        return "The range has changed; press Split"
    return ""


def update_frames(job: Job, request: Request, renderer: Renderer, base_directory: Path, frames: range) -> Event:
    """Make a new version in which `frames` are recomputed, and the others are linked to the base version's."""
    request.require_split_mode("updated")
    request.require_frames_in_range(frames)
    _check_request(job, request)
    new_version = versions.create_version(request.node_directory, "v", base_directory)
    with lock_cache(request) as cache, new_version as version_directory, _strip_from_errors(cache.inputs_directory):
        result = _run_update(job, cache, renderer, base_directory, frames, version_directory)
        cache.update_state(version=version_directory.name, overwritten=[])
        return result


def try_frame(job: Job, request: Request, renderer: Renderer, base_directory: Path | None, frame: int) -> Event:
    """Make a try of `frame`, as an update of the base version would give it, or without one, as a split would."""
    request.require_split_mode("tried on one frame")
    frames = range(frame, frame + 1)
    request.require_frames_in_range(frames)
    _check_request(job, request)
    new_try = versions.create_try(request.node_directory)
    with lock_cache(request) as cache, new_try as try_directory, _strip_from_errors(cache.inputs_directory):
        if base_directory:
            return {**_run_update(job, cache, renderer, base_directory, frames, try_directory), "tried": frame}
        cache.render_all_inputs(renderer)
        progress = _update_selection(job, cache)
        cache.stage_frames(None, keep_existing=True)
        arguments = [f"--render={frame}-{frame}", *_build_local_options(cache)]
        arguments += request.build_arguments(cache.inputs_directory)
        result = job.run_persistent_engine(["split"], arguments, (progress, 1))
        return {**_publish_result(cache, result, try_directory, frames), "tried": frame}


def create_farm_job(job: Job, request: Request, renderer: Renderer, base_directory: Path | None) -> Event:
    """Make a version that holds its own inputs and a job bundle. Return the record for `load_farm_result`."""
    request.require_split_mode("sent to the farm")
    _check_request(job, request)
    new_version = versions.create_version(request.node_directory, "v", base_directory)
    with new_version as version_directory, _strip_from_errors(version_directory / "inputs"):
        inputs_directory = version_directory / "inputs"
        render_inputs(inputs_directory, request.input_frames, renderer)
        progress = _run_selection(job, request, inputs_directory)
        for name in set(request.object_names) - set(request.roto_names):  # later clicks must not change the job
            shutil.copytree(request.selection_directory / name, inputs_directory / "masks" / name)
        fill_directory = None
        if request.fill_directory:  # nor may later paint
            fill_directory = Path(shutil.copytree(request.fill_directory, inputs_directory / "fill_paint"))
        job_request = request._replace(fill_directory=fill_directory)
        arguments = job_request.build_arguments(inputs_directory, inputs_directory / "masks")
        job.run_persistent_engine(["farm"], [f"--out={version_directory}", *arguments], (progress, 1))
    frames = request.frames
    return {"name": version_directory.name, "first": frames[0], "last": frames[-1], "signature": request.signature}


def load_farm_result(job: Job, node_directory: Path, farm_record: Event) -> Event:
    directory = node_directory / farm_record["name"]
    if not versions.has_all_frames(directory, farm_record["first"], farm_record["last"]):
        raise PluginError(f"The farm has not finished {directory}; its job is in {directory / 'job'}")
    return {**job.run_persistent_engine(["describe"], [str(directory)]), **farm_record, "folder": str(directory)}


def render_effect(
    job: Job, layers_directory: Path, effect: str, arguments: Sequence[str], previous: Path | None = None
) -> Event:
    """Run `omnimatte effect` into a new directory beside the layers, numbered after the `previous` one."""
    with versions.create_version(layers_directory.parent, f"{layers_directory.name}_{effect}", previous) as directory:
        return job.run_engine(["effect", effect], [*arguments, f"--out={directory}", str(layers_directory)])


def read_track(
    job: Job, layers_directory: Path, reference_frame: int | None = None, plate_directory: Path | None = None
) -> Event:
    """Return the camera track, as `omnimatte track` prints it. Mattes have none, so theirs needs `plate_directory`."""
    options = [] if reference_frame is None else [f"--reference={reference_frame}"]
    options += [f"--plate={plate_directory}"] if plate_directory else []
    return job.run_persistent_engine(["track"], [str(layers_directory), *options])["track"]


def export_fill(job: Job, layers_directory: Path, fill_directory: Path | None = None) -> Event:
    """Write the fill's key frames into `fill_directory`, by default one beside the layers. Painted files are kept.

    Return the engine's event, whose `path` is for `Request.fill_directory`. Raise if nothing is inpainted.
    """
    fill_directory = fill_directory or layers_directory.parent / "fill_paint"
    result = job.run_persistent_engine(["export-fill"], [f"--out={fill_directory}", str(layers_directory)])
    if not result["key_frames"]:
        raise PluginError("Nothing is inpainted in these layers, so there is no fill to export")
    return result


def compute_stmaps(
    job: Job, layers_directory: Path, reference_frame: int, jobs: int = 0, previous: Path | None = None
) -> Event:
    """Write STMaps to `reference_frame` into a new directory beside the layers, numbered after the `previous` one.

    Return the engine's event, which has `pattern`, `first`, `last` and `reference`, with `folder`.
    """
    options = ["--stmap", f"--reference={reference_frame}", *build_jobs_options(jobs)]
    with versions.create_version(layers_directory.parent, "motion", previous) as directory:
        result = job.run_engine(["track"], [*options, f"--out={directory}", str(layers_directory)])
    return {**result, "folder": str(directory)}


def track_region(job: Job, layers_directory: Path, renderer: Renderer, frame: int) -> Event:
    """Render the input `region` on `frame`, and return the track of the plane that it covers."""
    with _render_temporarily(layers_directory.parent, "region", [frame], renderer) as region_directory:
        arguments = [f"--region={frame}={region_directory}", str(layers_directory)]
        return job.run_persistent_engine(["track"], arguments, (INPUTS_PROGRESS, 1))["track"]


def track_matte(job: Job, matte_directory: Path, renderer: Renderer, frames: range) -> Event:
    """Render the input `plate` on the matte's `frames`, and return its camera track outside the matte."""
    with _render_temporarily(matte_directory.parent, "plate", frames, renderer) as plate_directory:
        return read_track(job, matte_directory, plate_directory=plate_directory)


def list_presets(job: Job) -> Event:
    """Return each preset's description, by name."""
    return job.run_persistent_engine(["presets"], [])["presets"]


def save_preset(job: Job, name: str, options: Sequence[str]) -> Event:
    """Save `options` as the preset `name`, and return what `list_presets` would."""
    return job.run_persistent_engine(["presets"], [f"--save={name}", *options])["presets"]
