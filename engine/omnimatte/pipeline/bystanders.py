"""The bystanders that pass behind the objects, as a layer over each frame's static background."""

from functools import partial

from omnimatte.background.clean_plate import CleanPlate
from omnimatte.bystanders import completion, compositing, detection, motion
from omnimatte.execution.stages import CachePolicy, OnUpdate, Scope, stage
from omnimatte.imaging import Array
from omnimatte.imaging.regions import Crop
from omnimatte.pipeline import clean_plate, separation
from omnimatte.pipeline.background import get_background_inputs
from omnimatte.pipeline.job import Job

_PER_FRAME = OnUpdate.KEEP_OTHER_FRAMES


@stage("bystander_visibility", Scope.FRAME, CachePolicy.SCRATCH, store_float16=True)
def _compute_frame_masks(job: Job, frame_index: int) -> detection.FrameMasks:
    return detection.compute_frame_masks(get_background_inputs(job), frame_index)


@stage("bystander_mask", Scope.FRAME, store_float16=True, on_update=_PER_FRAME, schedule=separation.ATTRIBUTION)
def find_bystanders(job: Job, frame_index: int) -> Crop | None:
    """It is too short for a pass of its own. The stages below run only near frames in which it finds something."""
    return detection.find_bystanders(get_background_inputs(job), partial(_compute_frame_masks, job), frame_index)


@stage("bystander_motion", Scope.FRAME_PAIR, store_float16=True, on_update=_PER_FRAME)
def _measure_motion(job: Job, frame_index: int) -> list[Crop]:
    return motion.measure_motion(_get_bystander_inputs(job), frame_index)


@stage("bystander_flow", Scope.FRAME_PAIR, store_float16=True, on_update=_PER_FRAME)
def _complete_motion(job: Job, frame_index: int) -> Array:
    return motion.complete_motion(_get_bystander_inputs(job), frame_index)


def _get_bystander_inputs(job: Job) -> motion.BystanderInputs:
    return motion.BystanderInputs(
        background=get_background_inputs(job),
        get_masks=partial(_compute_frame_masks, job),
        get_bystander_mask=partial(find_bystanders, job),
        get_measured_motion=partial(_measure_motion, job),
        flow_pairs=_complete_motion.as_sequence(job),
    )


def composite_bystanders(job: Job, frame_index: int) -> CleanPlate:
    """Return the float32 `filter_background`, with the bystanders that the objects hide over it."""
    shot, clean = _get_bystander_inputs(job), clean_plate.filter_background(job, frame_index)
    if layer := completion.complete_bystanders(shot, frame_index):
        compositing.composite_layer(shot, frame_index, layer, clean)
    return clean
