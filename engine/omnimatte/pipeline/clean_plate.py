"""Each frame's full-size background, its temporal filter, and the plate's grain."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from omnimatte.background import clean_plate, temporal_filter
from omnimatte.background.clean_plate import CleanPlate, KeyFrame
from omnimatte.background.config import CONFIG
from omnimatte.background.grain import Grain
from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, StageKey, input_stage, stage
from omnimatte.frames import list_neighbour_offsets
from omnimatte.imaging import Array
from omnimatte.inpainting.patch_propagation import apply_fills
from omnimatte.pipeline import inpainting, inputs
from omnimatte.pipeline.background import get_background_inputs
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera


def _list_background_keys(job: Job, frame_indices: Sequence[int]) -> list[StageKey]:
    """Interleave key frames with the frames that read them, so that none is evicted from the scratch store first.

    Key frames start one per thread early, so that no thread waits for one.
    """
    shot = get_background_inputs(job)
    sources = {index: clean_plate.get_key_frame_indices(shot, index) for index in frame_indices}
    key_indices = sorted({key_index for indices in sources.values() for key_index in indices})
    ranks = {key_index: rank for rank, key_index in enumerate(key_indices)}
    ranked_keys = [(rank - job.cache.thread_count, -1, build_key_frame.get_key(i)) for i, rank in ranks.items()]
    ranked_keys += [(ranks[indices[0]], i, reconstruct_background.get_key(i)) for i, indices in sources.items()]
    return [key for _, _, key in sorted(ranked_keys)]


def list_grain_frames(job: Job) -> list[int]:
    """Return the frames whose backgrounds are still needed to measure the grain."""
    if inputs.get_setting(job, "grain") == "none" or job.cache.get_valid_digest(job, measure_grain.get_key()):
        return []
    return clean_plate.choose_grain_frames(get_background_inputs(job))


def _list_grain_keys(job: Job, _: Sequence[int]) -> list[StageKey]:
    return [measure_grain.get_key()] if list_grain_frames(job) else []


RECONSTRUCTION = Schedule("background", cost=0.8, cost_per_megapixel=2, list_keys=_list_background_keys)
GRAIN = Schedule(list_keys=_list_grain_keys)


@stage("key_frame", Scope.FRAME, CachePolicy.SCRATCH, schedule=RECONSTRUCTION)
def build_key_frame(job: Job, frame_index: int) -> KeyFrame:
    return clean_plate.build_key_frame(get_background_inputs(job), frame_index)


@stage("clean", Scope.FRAME, on_update=OnUpdate.KEEP_OTHER_FRAMES, schedule=RECONSTRUCTION)
def reconstruct_background(job: Job, frame_index: int) -> CleanPlate:
    """Return the background in float16, as most callers convert only the part round one object."""
    shot, fills = get_background_inputs(job), inpainting.list_fills(job, frame_index)
    box, background = clean_plate.build_clean_plate(shot, frame_index, partial(build_key_frame, job))
    if fills:
        background, _ = apply_fills(fills, box, background, shot.get_source(frame_index), job.size)
    return clean_plate.match_plate_sharpness(shot, frame_index, CleanPlate(box, background)).to_dtype(np.float16)


def get_float32_background(job: Job, frame_index: int) -> CleanPlate:
    return reconstruct_background(job, frame_index).to_dtype(np.float32)


@stage("filter_input", Scope.FRAME, CachePolicy.RECENT, extra_recent_count=2 * CONFIG.temporal_filter.radius)
def make_filter_input(job: Job, frame_index: int) -> Array:
    """Return the reduced frame with its background pasted in; see `background.temporal_filter.make_filter_input`."""
    background = get_float32_background(job, frame_index)
    return temporal_filter.make_filter_input(get_background_inputs(job), frame_index, background)


def list_filter_neighbours(job: Job, frame_index: int) -> list[int]:
    return get_camera(job).get_neighbour_indices(frame_index, list_neighbour_offsets(CONFIG.temporal_filter.radius))


@input_stage
def _list_stale_neighbours(job: Job, frame_index: int) -> list[int]:
    """During `--update`: the neighbours whose backgrounds predate the correction, and would blend it away."""
    if job.cache.is_pinned(reconstruct_background.get_key(frame_index)):
        return []
    neighbours = list_filter_neighbours(job, frame_index)
    return [index for index in neighbours if job.cache.is_pinned_and_stale(job, reconstruct_background.get_key(index))]


def filter_background(job: Job, frame_index: int) -> CleanPlate:
    """Return a new float32 background, averaged along the flow with its neighbours' to reduce flicker."""
    return temporal_filter.filter_clean_plate(
        get_background_inputs(job),
        frame_index,
        get_float32_background(job, frame_index),
        make_filter_input.as_sequence(job),
        _list_stale_neighbours(job, frame_index),
    )


@stage("grain", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=GRAIN)
def measure_grain(job: Job) -> Grain:
    def read_sample(frame_index: int) -> tuple[Array, Array, Array]:
        box, background = get_float32_background(job, frame_index)
        overlap = clean_plate.find_plate_overlap(get_background_inputs(job), frame_index)
        return inputs.read_plate_box(job, frame_index, box), background.colour, overlap

    return Grain.measure(map(read_sample, clean_plate.choose_grain_frames(get_background_inputs(job))))
