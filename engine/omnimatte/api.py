"""The public Python functions. The commands call them too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from omnimatte import presets
from omnimatte.background import fusion
from omnimatte.errors import InputError, convert_system_errors
from omnimatte.execution.thread_pool import start_thread_pool
from omnimatte.execution.trace import record_trace
from omnimatte.fitted.model import read_fitted_frames
from omnimatte.inference import runtime
from omnimatte.matting import coarse_matte, silhouette
from omnimatte.matting.crgnn import MODEL_DIRECTORY, Crgnn
from omnimatte.media import audio, exr
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.delivery import AlphaSource, Delivery, DeliveryOptions
from omnimatte.media.delivery_source import PlateSource
from omnimatte.media.exr_reader import read_layer_header
from omnimatte.media.limits import MAX_FRAMES
from omnimatte.media.plate import Plate
from omnimatte.output.manifest import PlateOptions
from omnimatte.output.workspace import Workspace, open_workspace
from omnimatte.pipeline.job import Networks
from omnimatte.pipeline.schedule import estimate_pass_costs, estimate_removal_costs
from omnimatte.presets.settings import Settings
from omnimatte.progress import Progress
from omnimatte.run.matte import build_key_mask_prompts, render_mattes
from omnimatte.run.remove import open_scratch_workspace, remove_and_deliver
from omnimatte.run.render import render_frames
from omnimatte.run.split import Request, Run
from omnimatte.run.update import FrameRange, find_stored_handles, resolve_plate_options, update_frames
from omnimatte.select import selection
from omnimatte.select.prompts import Prompt
from omnimatte.separation import mattes
from omnimatte.shot.guides import Guides
from omnimatte.shot.inputs import Inputs, PathLike, Sources
from omnimatte.shot.shapes import ShapeKey
from omnimatte.solve import uncertainty


@dataclass(frozen=True)
class Result:
    files: dict[int, Path]  # by frame number
    layers: list[str]  # back to front; empty for a matte
    device: str
    seconds: dict[str, float]  # by stage
    checks: list[uncertainty.Check] = field(default_factory=list)  # where the clean plate is uncertain


def _to_frame_indices(option: str, frame_range: FrameRange, plate: Plate) -> range:
    first, last = frame_range
    if not plate.output_frames[0] <= first <= last <= plate.output_frames[-1]:
        raise InputError(f"{option} {first}-{last}: the shot has frames {format_frame_ranges(plate.output_frames)}")
    return range(first - plate.frames[0], last - plate.frames[0] + 1)


def _select_frame_indices(
    plate: Plate, analyse_only: bool, render: FrameRange | None, update: FrameRange | None
) -> range:
    """Return the indices, in `plate.frames`, of the frames to write."""
    if analyse_only + (render is not None) + (update is not None) > 1:
        raise InputError("give only one of --analyse-only, --render and --update")
    if frame_range := render or update:
        return _to_frame_indices("--render" if render else "--update", frame_range, plate)
    return (
        range(0)
        if analyse_only
        else _to_frame_indices("--frames", (plate.output_frames[0], plate.output_frames[-1]), plate)
    )


def _load_networks(device: runtime.Device, matting_model: PathLike | None, has_objects: bool) -> Networks:
    """Load all networks of a split on one device: the one on which the first can run.

    Without objects only the fusion network runs. The others then stay on the CPU, where loading is deferred.
    """
    fusion_network = fusion.load_network(device)
    device = fusion_network.device if has_objects else runtime.Device.cpu
    silhouette_network = runtime.load_network(silhouette.MODEL_PATH, device)
    crgnn = Crgnn.load(Path(matting_model or MODEL_DIRECTORY), device)
    separators = [runtime.load_network(path, device) for path in mattes.ENSEMBLE_PATHS]
    coarse_network = runtime.load_network(coarse_matte.MODEL_PATH, device)
    return Networks(separators, fusion_network, silhouette_network, coarse_network, crgnn)


def _delete_cache(locked_workspace: Workspace, progress: Progress) -> None:
    if locked_workspace.lock.try_exclusive():
        locked_workspace.cache.delete()
    else:
        progress.report_note("The cache is kept despite --no-cache, because another chunk is using it")


@convert_system_errors()
def split(
    plate: PathLike,
    masks: Sources[str] | None,
    out: PathLike,
    *,
    prompts: Sequence[Prompt] = (),
    preset: PathLike = "default",
    settings: Mapping[str, object] | None = None,
    frames: FrameRange | None = None,
    handles: int | None = None,
    colorspace: str | None = None,
    clean: Sources[int] = (),
    include: Sources[ShapeKey] = (),
    exclude: Sources[int] = (),
    order: Sequence[str] | None = None,
    protect: Sequence[str] = (),
    erase: Sources[ShapeKey] = (),
    erase_grow: float = 0,
    erase_feather: float = 0,
    fill_source: Sources[int] = (),
    fill_seed: int = 0,
    fitted: PathLike | None = None,
    analyse_only: bool = False,
    render: FrameRange | None = None,
    update: FrameRange | None = None,
    analysed: bool = False,
    cache: bool = True,
    jobs: int | None = None,
    trace: PathLike | None = None,
    device: str = "auto",
    matting_model: PathLike | None = None,
    select_model: PathLike | None = None,
    progress: Progress | None = None,
) -> Result:
    """Split a shot into a clean plate and a layer per object, and write one EXR per frame into the directory `out`.

    `masks` is one source, a list of sources, or a mapping from layer name to source. Objects with `prompts` are
    selected first, into `out`/masks. `settings` overrides single values of `preset`.
    `frames` is the first and the last frame to write; `handles` more frames on each side are analysed too: by
    default up to 24, as far as the inputs have them.
    `erase` gives shapes to remove, with or without `masks`, which may be None (docs/erasing.md).
    `clean`, `include`, `exclude`, `order` and `protect` override the analysis (docs/overruling.md).
    `fill_source` and `fill_seed` control the inpainting of what no frame shows (docs/filling.md).
    `fitted` is a file from `omnimatte-train fit`, and `matting_model` a directory from `omnimatte-train crgnn`.
    `render` writes only that frame range. `update` replaces that range of a finished split, whose `frames`, `handles`
    and `colorspace` are then the defaults (docs/correcting.md).
    After `analyse_only`, any machine can render frames; `analysed` requires that analysis (docs/farm.md).
    `jobs` is the number of workers, and `trace` a JSON file for the times of their tasks (docs/performance.md).
    Raises `OmnimatteError`, with a one-line message, for anything that the user can correct.
    """
    progress, output_directory, requested_device = progress or Progress(), Path(out), runtime.Device.from_name(device)
    resolved_settings = presets.load_preset(preset).settings.with_changes(settings or {}, "--set")
    stored_handles = None if update or handles is not None else find_stored_handles(output_directory, frames)
    handle_counts: int | tuple[int, int] | None = stored_handles if handles is None else handles
    updated_frames: Sequence[int] = ()
    if update:
        frames, handle_counts, colorspace = resolve_plate_options(
            output_directory, Path(plate), frames, handles, colorspace
        )
        updated_frames = range(update[0], update[1] + 1)[:MAX_FRAMES]
    inputs = Inputs(
        *(plate, masks, frames, colorspace, clean, include, exclude, order, protect),
        erase=erase,
        erase_grow=erase_grow,
        erase_feather=erase_feather,
        fill_source=fill_source,
        fill_seed=fill_seed,
        handles=handle_counts,
        handle_frames=read_fitted_frames(Path(fitted)) if fitted and frames else None,
        selected=[prompt.name for prompt in prompts],
        updated=updated_frames,
    )
    opened_plate = inputs.plate
    has_stored_default = stored_handles is not None
    options = PlateOptions(
        max(opened_plate.handle_counts), colorspace, None if has_stored_default else opened_plate.handle_counts
    )
    indices = _select_frame_indices(opened_plate, analyse_only, render, update)
    if analysed and render is None:
        raise InputError("--analysed goes with --render")
    if analyse_only and not cache:
        raise InputError("--no-cache would discard the analysis")
    exr.check_output_directory(output_directory, opened_plate.output_frames, inputs.paths)
    if opened_plate.audio_range:
        audio.check_audio_replaceable(output_directory, inputs.paths)

    object_count = len(inputs.masks) + len(inputs.selected_names)
    networks = _load_networks(requested_device, matting_model, object_count > 0)
    costs = estimate_pass_costs(opened_plate.size.area / 1e6, resolved_settings.rounds, object_count)
    progress.set_stage_costs((selection.STAGE_COSTS if prompts else {}) | costs)
    with (
        record_trace(trace) as task_trace,
        start_thread_pool(opened_plate.size, jobs) as workers,
        open_workspace(output_directory, "split", shared=render is not None and not prompts) as locked_workspace,
    ):
        if prompts:
            # No reference to the selection is kept: its model is large, and must be freed before the split starts.
            arguments = opened_plate, prompts, output_directory / "masks", select_model, requested_device
            inputs.add_selected(selection.Selection(*arguments).run(progress))
        request = Request(inputs, resolved_settings, networks, Path(fitted) if fitted else None, options)
        run = Run.from_request(request, locked_workspace, workers, progress, task_trace)
        layers = update_frames(run, indices) if update else render_frames(run, indices, render is not None, analysed)
        if not cache:
            _delete_cache(locked_workspace, progress)

    paths = {frame: exr.get_frame_path(output_directory, frame) for frame in opened_plate.output_frames}
    written_paths = {frame: paths[frame] for frame in (opened_plate.frames[index] for index in indices)}
    checked_paths = paths if update else written_paths
    doubts = {
        frame: read_layer_header(path).doubt or uncertainty.Uncertainty() for frame, path in checked_paths.items()
    }
    return Result(
        written_paths,
        layers,
        networks.fusion.device.value,
        progress.seconds,
        uncertainty.find_ranges_to_check(doubts),
    )


@dataclass(frozen=True)
class Removed:
    path: Path  # the movie, or the pattern of the images
    frames: list[int]
    device: str
    seconds: dict[str, float]  # by stage
    checks: list[uncertainty.Check]  # where the clean plate is uncertain


@convert_system_errors()
def remove(
    plate: PathLike,
    masks: Sources[str] | None,
    out: PathLike,
    *,
    prompts: Sequence[Prompt] = (),
    preset: PathLike = "default",
    settings: Mapping[str, object] | None = None,
    frames: FrameRange | None = None,
    handles: int | None = None,
    colorspace: str | None = None,
    clean: Sources[int] = (),
    include: Sources[ShapeKey] = (),
    exclude: Sources[int] = (),
    order: Sequence[str] | None = None,
    protect: Sequence[str] = (),
    erase: Sources[ShapeKey] = (),
    erase_grow: float = 0,
    erase_feather: float = 0,
    fill_source: Sources[int] = (),
    fill_seed: int = 0,
    fitted: PathLike | None = None,
    output_colorspace: str | None = None,
    view: str | None = None,
    bits: int | None = None,
    alpha: bool | None = None,
    compression: str = "zips",
    fps: float | None = None,
    jobs: int | None = None,
    trace: PathLike | None = None,
    device: str = "auto",
    select_model: PathLike | None = None,
    progress: Progress | None = None,
) -> Removed:
    """Remove objects and their effects from a shot, and write only the clean plate, to `out`.

    `out` is a movie, an image pattern, or a directory for EXRs. `output_colorspace`, `view`, `bits`, `alpha`,
    `compression` and `fps` override the plate's encoding (docs/effects.md). The other arguments are as for `split`.
    Raises `OmnimatteError`, with a one-line message, for anything that the user can correct.
    """
    progress, requested_device = progress or Progress(), runtime.Device.from_name(device)
    resolved_settings = presets.load_preset(preset).settings.with_changes(settings or {}, "--set")
    inputs = Inputs(
        *(plate, masks, frames, colorspace, clean, include, exclude, order, protect),
        erase=erase,
        erase_grow=erase_grow,
        erase_feather=erase_feather,
        fill_source=fill_source,
        fill_seed=fill_seed,
        handles=handles,
        handle_frames=read_fitted_frames(Path(fitted)) if fitted and frames else None,
        selected=[prompt.name for prompt in prompts],
    )
    delivery_options = DeliveryOptions(output_colorspace, view, bits, alpha, compression, fps)
    with record_trace(trace) as task_trace, start_thread_pool(inputs.plate.size, jobs) as workers:
        source = PlateSource(inputs.plate, Path(), workers.map)
        delivery = Delivery(Path(out), "remove", source, delivery_options, AlphaSource.PLATE)
        delivery.check_destination(inputs.paths)

        object_count = len(inputs.masks) + len(inputs.selected_names)
        networks = _load_networks(requested_device, None, object_count > 0)
        costs = estimate_removal_costs(inputs.plate.size.area / 1e6, resolved_settings.rounds, object_count)
        progress.set_stage_costs((selection.STAGE_COSTS if prompts else {}) | costs)
        with open_scratch_workspace(delivery.path) as (locked_workspace, scratch_directory):
            if prompts:
                arguments = inputs.plate, prompts, scratch_directory / "masks", select_model, requested_device
                inputs.add_selected(selection.Selection(*arguments).run(progress))
            request = Request(inputs, resolved_settings, networks, Path(fitted) if fitted else None)
            run = Run.from_request(request, locked_workspace, workers, progress, task_trace)
            path, doubts = remove_and_deliver(run, delivery, scratch_directory)
    checks = uncertainty.find_ranges_to_check(doubts)
    return Removed(path, list(doubts), networks.fusion.device.value, progress.seconds, checks)


@convert_system_errors()
def matte(
    plate: PathLike,
    out: PathLike,
    *,
    mask: PathLike | None = None,
    prompts: Sequence[Prompt] = (),
    trimap: PathLike | None = None,
    key_trimaps: Mapping[int, PathLike] | None = None,
    edge_width: float = 1,
    frames: FrameRange | None = None,
    colorspace: str | None = None,
    jobs: int | None = None,
    trace: PathLike | None = None,
    device: str = "auto",
    matting_model: PathLike | None = None,
    select_model: PathLike | None = None,
    progress: Progress | None = None,
) -> Result:
    """Matte one object, and write one premultiplied RGBA EXR per frame into the directory `out`.

    Give either `trimap`, or any of: a rough `mask`, `prompts` that select a mask into `out`/masks, and `key_trimaps`
    by frame number. `edge_width`, `jobs`, `trace` and `matting_model` are as for `split`.
    Raises `OmnimatteError`, with a one-line message, for anything that the user can correct.
    """
    progress, output_directory, requested_device = progress or Progress(), Path(out), runtime.Device.from_name(device)
    if bool(mask or prompts or key_trimaps) == bool(trimap):
        raise InputError("give either --trimap, or else --mask, --click, --box, --key-mask or --key-trimap")
    edge_width = Settings().with_changes({"edge_width": edge_width}, "--edge-width").edge_width
    opened_plate = Plate(Path(plate), frames, colorspace)
    guides = Guides(opened_plate, mask, trimap, key_trimaps or {})
    exr.check_output_directory(output_directory, opened_plate.frames, opened_plate.clip.paths + guides.paths, exr.MATTE)
    crgnn = Crgnn.load(Path(matting_model or MODEL_DIRECTORY), requested_device)
    coarse_network = runtime.load_network(coarse_matte.MODEL_PATH, crgnn.encoder.device)

    costs = {"check masks": 1, "check files": 0.5, "propagate trimaps": 4 * bool(key_trimaps), "matte": 20}
    progress.set_stage_costs(
        {"check masks": 1} | ({} if (mask or trimap) and not prompts else selection.STAGE_COSTS) | costs
    )
    with (
        record_trace(trace) as task_trace,
        start_thread_pool(opened_plate.size, jobs) as workers,
        open_workspace(output_directory, "matte") as locked_workspace,
    ):
        progress.run("check masks", guides.scan_sources(workers), len(opened_plate.frames))
        for note in chain(opened_plate.notes, *(source.notes for source in guides.sources)):
            progress.report_note(note)
        progress.report_note(f"Device: {crgnn.encoder.description}")
        if not prompts and not mask:
            prompts = build_key_mask_prompts(guides, coarse_network, crgnn)
        if prompts:
            arguments = opened_plate, prompts, output_directory / "masks", select_model, requested_device
            guides.add_selected(selection.Selection(*arguments).run(progress))
        render_mattes(guides, coarse_network, crgnn, edge_width, locked_workspace, workers, progress, task_trace)
    paths = {frame: exr.get_frame_path(output_directory, frame, exr.MATTE) for frame in opened_plate.frames}
    return Result(paths, [], crgnn.encoder.device.value, progress.seconds)


@dataclass(frozen=True)
class Selected:
    masks: dict[str, Path]  # each object's mask directory, in the form that `split` takes
    frames: list[int]
    device: str


@convert_system_errors()
def select_objects(
    plate: PathLike,
    prompts: Sequence[Prompt],
    out: PathLike,
    *,
    frames: FrameRange | None = None,
    colorspace: str | None = None,
    device: str = "auto",
    select_model: PathLike | None = None,
    progress: Progress | None = None,
) -> Selected:
    """Track the objects of `prompts` through a shot, and write their rough masks as `out`/NAME/NAME.####.png.

    Raises `OmnimatteError`, with a one-line message, for anything that the user can correct.
    """
    if not prompts:
        raise InputError("nothing to select: give a --click, a --box or a --key-mask")
    progress, opened_plate = progress or Progress(), Plate(Path(plate), frames, colorspace)
    selector = selection.Selection(opened_plate, prompts, Path(out), select_model, runtime.Device.from_name(device))
    progress.set_stage_costs(selection.STAGE_COSTS)
    progress.report_note(f"Device: {selector.sam.encoder.description}")
    with open_workspace(Path(out), "select"):
        return Selected(selector.run(progress), opened_plate.frames, selector.sam.encoder.device.value)
