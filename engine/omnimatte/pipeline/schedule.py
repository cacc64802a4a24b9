"""Turns the stages' declarations into passes for the scheduler."""

from collections.abc import Iterable, Sequence
from functools import partial

from omnimatte import pipeline
from omnimatte.execution.scheduler import Pass, Task
from omnimatte.execution.stages import Schedule, Scope
from omnimatte.pipeline import clean_plate, matting, occlusion, removal, separation
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera

# A removal has no layers, so it needs neither their order nor what they hide of each other.
_OCCLUSION = occlusion.VOTING, occlusion.OBJECT_STATES, occlusion.REFERENCES
_REMOVAL_ANALYSIS = tuple(schedule for schedule in pipeline.SHOT_ANALYSIS if schedule not in _OCCLUSION)


def _format_label(schedule: Schedule, *round_number: int) -> str | None:
    return schedule.label and " ".join([schedule.label, *map(str, round_number)])


def _list_tasks(schedule: Schedule, job: Job, frame_indices: Sequence[int], *round_number: int) -> list[Task]:
    """By default a task computes every stage of `schedule` for one frame, one pair of frames, or the shot."""
    if schedule.list_keys:
        return [Task.from_keys(key) for key in schedule.list_keys(job, frame_indices)]
    stages = schedule.stages
    if schedule.select:
        items = schedule.select(job, frame_indices, *round_number)
    elif stages[0].scope is Scope.FRAME_PAIR:
        items = [index for index in frame_indices if get_camera(job).get_neighbour_indices(index, [1])]
    elif stages[0].scope is Scope.SHOT:
        return [Task.from_keys(*(stage.get_key() for stage in stages))]
    else:
        items = frame_indices
    return [Task.from_keys(*(stage.get_key(*round_number, item) for stage in stages)) for item in items]


def build_passes(
    schedules: Iterable[Schedule], job: Job, frame_indices: Sequence[int], *round_number: int
) -> list[Pass]:
    return [
        Pass(
            _format_label(schedule, *round_number),
            partial(_list_tasks, schedule, job, frame_indices, *round_number),
            reads_whole_shot=schedule.stages[0].scope is Scope.SHOT,
            list_notes=partial(schedule.list_notes, job) if schedule.list_notes else list,
        )
        for schedule in schedules
    ]


def schedule_tracking(job: Job) -> list[Pass]:
    return build_passes(pipeline.TRACKING, job, job.frame_indices)


def schedule_analysis(
    job: Job, frame_indices: Sequence[int], shot_analysis: Sequence[Schedule] = pipeline.SHOT_ANALYSIS
) -> list[Pass]:
    """Return the passes on the proxy that follow the tracking."""
    passes = []
    for round_number in range(1, separation.count_rounds(job) + 1):
        passes += build_passes(pipeline.SEPARATION_ROUND, job, frame_indices, round_number)
    return passes + build_passes(shot_analysis, job, frame_indices)


def schedule_backgrounds(job: Job, frame_indices: Iterable[int]) -> list[Pass]:
    """Return the passes for the backgrounds of `frame_indices` that are not cached, and for the grain."""
    get_key = clean_plate.reconstruct_background.get_key
    required = sorted({*frame_indices, *clean_plate.list_grain_frames(job)})
    missing = [index for index in required if not job.cache.get_valid_digest(job, get_key(index))]
    return build_passes(pipeline.BACKGROUNDS, job, missing)


def schedule_shared_results(job: Job) -> list[Pass]:
    """Return the full-size passes that every farm chunk would otherwise repeat: all inpainting, and the grain."""
    return build_passes(pipeline.BACKGROUNDS[:1], job, job.frame_indices) + schedule_backgrounds(job, [])


def schedule_full_size(job: Job, frame_indices: Sequence[int]) -> list[Pass]:
    """Return the passes for the backgrounds and the mattes that `render_frame` reads for `frame_indices`."""
    solved = sorted(occlusion.find_completion_frames(job, frame_indices).union(frame_indices))
    filter_neighbours = [other for index in solved for other in clean_plate.list_filter_neighbours(job, index)]
    backgrounds = [*solved, *filter_neighbours, *matting.list_coarse_matte_frames(job, solved)]
    return schedule_backgrounds(job, backgrounds) + build_passes(pipeline.MATTES, job, solved)


def schedule_removal_analysis(job: Job) -> list[Pass]:
    return schedule_analysis(job, job.frame_indices, _REMOVAL_ANALYSIS)


def schedule_removal(job: Job, frame_indices: Sequence[int]) -> list[Pass]:
    """Return the passes for the clean plates of `frame_indices`, and for the backgrounds that they read."""
    filter_neighbours = [other for index in frame_indices for other in clean_plate.list_filter_neighbours(job, index)]
    passes = schedule_backgrounds(job, [*frame_indices, *filter_neighbours])
    return passes + build_passes([removal.REMOVAL], job, frame_indices)


def _estimate_costs(
    final_schedules: Iterable[Schedule], megapixels: float, round_count: int, object_count: int
) -> dict[str, float]:
    costs = {"check files": 0.05 * megapixels, "check masks": 0.1 * megapixels}
    groups: list[tuple[Iterable[Schedule], tuple[int, ...]]] = [(pipeline.TRACKING, ())]
    groups += [(pipeline.SEPARATION_ROUND, (round_number,)) for round_number in range(1, round_count + 1)]
    for schedules, round_number in (*groups, (final_schedules, ())):
        for schedule in schedules:
            if label := _format_label(schedule, *round_number):
                costs[label] = schedule.estimate_cost(megapixels, object_count)
    return costs


def estimate_pass_costs(megapixels: float, round_count: int, object_count: int) -> dict[str, float]:
    """Return the approximate relative duration of each pass, by label, for the estimate of the remaining time."""
    schedules = pipeline.SHOT_ANALYSIS + pipeline.BACKGROUNDS + pipeline.MATTES
    costs = _estimate_costs(schedules, megapixels, round_count, object_count)
    return costs | {"layers": 0.6 + 3 * megapixels, "complete": 2 * megapixels * (object_count > 1)}


def estimate_removal_costs(megapixels: float, round_count: int, object_count: int) -> dict[str, float]:
    """As `estimate_pass_costs`, for `remove`."""
    schedules = *_REMOVAL_ANALYSIS, *pipeline.BACKGROUNDS, removal.REMOVAL
    return _estimate_costs(schedules, megapixels, round_count, object_count) | {"effect": 0.6 * megapixels}
