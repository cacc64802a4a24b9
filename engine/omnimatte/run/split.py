"""The state that a full split, a test render and an update share, and the steps that they have in common."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, Self

from omnimatte.execution import records
from omnimatte.execution.cache import Cache
from omnimatte.execution.file_digests import FileDigests, hash_engine, hash_files
from omnimatte.execution.scheduler import Pass, Task, run_passes
from omnimatte.execution.store import Store
from omnimatte.execution.thread_pool import ThreadPool
from omnimatte.execution.trace import Trace
from omnimatte.execution.worker_pool import WorkerPool, start_worker_pool
from omnimatte.files import create_scratch_directory, hash_file
from omnimatte.fitted.model import FittedModel
from omnimatte.media import audio, exr
from omnimatte.media.masks import MaskStatistics
from omnimatte.media.movie_spool import spool_movies
from omnimatte.media.plate import Plate
from omnimatte.output.manifest import FileVersion, PlateOptions
from omnimatte.output.workspace import Workspace
from omnimatte.pipeline import layers, occlusion, schedule, shapes
from omnimatte.pipeline.inputs import hash_fitted_model, measure_mask, read_pixels
from omnimatte.pipeline.job import Job, Networks
from omnimatte.pipeline.separation import count_rounds
from omnimatte.presets.settings import Settings
from omnimatte.progress import Progress
from omnimatte.shot.inputs import Inputs

# Disk space for full-size frames while a run lasts. More saves decoding them again on long shots.
SCRATCH_BYTES = 8 * 2**30
# Approximate CPU seconds per frame, which decide whether worker processes are worth starting.
_ANALYSIS_SECONDS, _RENDER_SECONDS_PER_MEGAPIXEL = 0.3, 0.8

# From a frame's content and number, the content to write. It must be picklable.
ContentAdjuster = Callable[[exr.LayerFileContent, int], exr.LayerFileContent]


class Request(NamedTuple):
    inputs: Inputs
    settings: Settings
    networks: Networks
    fitted_path: Path | None
    plate_options: PlateOptions | None = None

    @property
    def paths(self) -> list[Path]:
        """Every file whose content affects the result."""
        return [*self.inputs.paths, *self.networks.matting.files, *filter(None, [self.fitted_path])]


class Run(NamedTuple):
    """A request with its digests, and the resources to execute it."""

    request: Request
    file_digests: FileDigests
    digest: str  # of all inputs; frames store it as `omnimatte/run`
    workspace: Workspace
    workers: ThreadPool  # for light work; the stages get a `WorkerPool` of the same size
    progress: Progress
    trace: Trace

    @classmethod
    def from_request(
        cls, request: Request, workspace: Workspace, workers: ThreadPool, progress: Progress, trace: Trace
    ) -> Self:
        file_digests = hash_files(request.paths, workspace.cache.read_file_digests(), workers, progress)
        digest = file_digests.hash_run(request.paths, [request.inputs.cache_key, asdict(request.settings)])
        return cls(request, file_digests, digest, workspace, workers, progress, trace)

    @property
    def plate(self) -> Plate:
        return self.request.inputs.plate

    def estimate_cpu_seconds(self, analysed_count: int, rendered_count: int) -> float:
        """`analysed_count` frames need their analysis, and `rendered_count` their full-size layers."""
        render_seconds = _RENDER_SECONDS_PER_MEGAPIXEL * self.plate.size.area / 1e6
        return analysed_count * _ANALYSIS_SECONDS + rendered_count * render_seconds


class JobRunner(NamedTuple):
    job: Job
    pool: WorkerPool
    progress: Progress

    def execute(self, passes: Sequence[Pass]) -> None:
        run_passes(self.pool, self.job, passes, self.progress)

    def track_camera(self) -> None:
        """Track the shot. This decodes every plate frame, so it is the last step that can reject an input file."""
        self.execute(schedule.schedule_tracking(self.job))
        self.progress.report_note(f"Device: {self.job.networks.fusion.description}")


def _measure_mask(job: Job, source_and_frame_index: tuple[int, int]) -> MaskStatistics:
    return measure_mask(job, *source_and_frame_index)


@contextmanager
def open_job(run: Run, cache_layers: Sequence[Path], cpu_seconds: float) -> Iterator[JobRunner]:
    """Start the workers of `run`, scan its masks, and make every check that needs no analysis.

    `cache_layers` are the directories of its `Store`, and `cpu_seconds` is from `Run.estimate_cpu_seconds`.
    """
    request, plate = run.request, run.plate
    with (
        create_scratch_directory(run.workspace.directory) as scratch_directory,
        start_worker_pool(run.workers.count, cpu_seconds, run.trace) as pool,
        spool_movies(plate, request.inputs.mask_sources, scratch_directory, pool.count if pool.uses_processes else 1),
    ):
        process_count, thread_count = (pool.count, 1) if pool.uses_processes else (1, pool.count)
        geometry = [plate.frames, plate.window, plate.display_window, plate.dtype.str]
        scratch_store = Store([scratch_directory], SCRATCH_BYTES // process_count)
        cache = Cache(Store(cache_layers), scratch_store, records.hash_record([hash_engine(), geometry]), thread_count)
        job = Job(request.inputs, request.settings, request.networks, run.file_digests.by_path, cache)
        try:
            pool.set_context(job)
            request.inputs.scan_masks(run.progress, lambda pairs: pool.map(_measure_mask, pairs))
            if request.fitted_path:
                fitted = FittedModel(request.fitted_path, request.networks.fusion.device, request.inputs)
                job = replace(job, fitted=fitted)
            yield JobRunner(job, pool, run.progress)
        except BaseException:
            run.workers.stop()  # before the scratch directory that they use is deleted
            raise


def list_layers(job: Job) -> list[str]:
    """Return the layer names, back to front."""
    return occlusion.list_layer_names(job)


def hash_plate_frames(run: Run, job: Job) -> dict[int, str]:
    """Return the digest of the linear pixels of each analysed frame, by frame number."""
    digests = run.workers.map(lambda index: job.cache.ensure_result(job, read_pixels.get_key(index)), job.frame_indices)
    return dict(zip(run.plate.frames, digests, strict=True))


def hash_analysis_geometry(job: Job) -> str:
    """Return a digest of what fixes the shapes and indices of cached results. If it changes, none can be pinned.

    It includes the fill options and the shapes to erase, which a pinned fill would ignore.
    """
    settings = job.settings.detail, job.settings.camera, count_rounds(job), shapes.describe_fill_inputs(job)
    frames = job.inputs.plate.frames
    return records.hash_record([hash_engine(), frames, settings, job.inputs.layer_names, hash_fitted_model(job)])


def extract_audio(plate: Plate, directory: Path) -> dict[FileVersion, Path]:
    """Write the plate's audio, if it has any, into `directory`. Return it in the form that a commit takes."""
    if not plate.audio_range:
        return {}
    movie_path, start, end = plate.audio_range
    path = audio.write_audio_file(movie_path, directory, start, end)
    return {FileVersion(None, hash_file(path)): path}


def _write_frame(
    job: Job, frame_index: int, directory: Path, run_digest: str, adjust_content: ContentAdjuster | None
) -> None:
    frame_number, content = job.get_frame_number(frame_index), layers.render_frame(job, frame_index)
    adjusted = adjust_content(content, frame_number) if adjust_content else content
    # An adjusted frame differs from the stage's result, so it must not carry that result's digest.
    digest = job.cache.ensure_result(job, layers.render_frame.get_key(frame_index)) if adjusted is content else ""
    path = exr.get_frame_path(directory, frame_number)
    exr.write_layers(path, job.inputs.plate, frame_number, adjusted, exr.FrameDigests(run_digest, digest))


def schedule_writing(
    job: Job,
    frame_indices: Sequence[int],
    directory: Path,
    run_digest: str,
    adjust_content: ContentAdjuster | None = None,
) -> list[Pass]:
    """Return the passes that render the frames at `frame_indices` into `directory`.

    Frames in which layers overlap, and their references, are solved first and written in a second pass.
    """
    completion_frames = occlusion.find_completion_frames(job, frame_indices)

    def make_write_task(index: int) -> Task:
        return Task(f"write {index}", _write_frame, (index, directory, run_digest, adjust_content))

    first_tasks = [
        Task.from_keys(layers.solve_visible_layers.get_key(i)) if i in completion_frames else make_write_task(i)
        for i in sorted(completion_frames.union(frame_indices))
    ]
    second_tasks = [make_write_task(index) for index in frame_indices if index in completion_frames]
    return [Pass("layers", first_tasks.copy), Pass("complete", second_tasks.copy)]
