"""The last stage of `remove`, in place of `matting.predict_core` and `layers`: a frame's clean plate alone."""

from typing import NamedTuple

import numpy as np

from omnimatte.background.clean_plate import CleanPlate
from omnimatte.execution.stages import CachePolicy, Schedule, Scope, stage
from omnimatte.imaging import Array, get_detail_radius, mix
from omnimatte.imaging.regions import Crop
from omnimatte.matting.coverage import estimate_coverage
from omnimatte.matting.edges import MattingInputs
from omnimatte.pipeline import bystanders, clean_plate, inputs, layers, matting
from omnimatte.pipeline.job import Job
from omnimatte.solve import erasure, removal, solve, uncertainty

REMOVAL = Schedule("remove", cost=0.4, cost_per_megapixel=1)


class RemovedFrame(NamedTuple):
    patch: removal.CleanPatch
    doubt: uncertainty.Uncertainty


def _estimate_coverage(job: Job, frame_index: int) -> tuple[Array, Array]:
    read_region, box = matting.get_region_reader(job, frame_index)
    masks = [Crop.from_image(mask.extract(box)) for mask in inputs.read_masks(job, frame_index)[:-1]]
    frame = MattingInputs(read_region, box, masks, job.size)
    return estimate_coverage(job.networks.survey, frame, inputs.get_setting(job, "edge_width"))


class _CleanRegion(NamedTuple):
    """A frame's clean plate inside the box of its background."""

    clean: Array  # linear float32 (height, width, 3), times the gain
    replaced_mask: Array  # float32 (height, width) in [0, 1]: where it is background, without the plate's grain
    is_changed: Array  # bool (height, width)
    effect_support: Array  # float32 (height, width) in [0, 1]
    grain_source: Array  # the plate without the shapes, like `clean`


def _solve_region(job: Job, frame_index: int, plate: Array, filtered: CleanPlate) -> _CleanRegion:
    (box, background), radius = filtered, get_detail_radius(job.size)
    erased = layers.read_erasure(job, frame_index, box)
    if erased is not None and not inputs.count_objects(job):
        zeros = np.zeros_like(erased.mask)
        clean = erasure.replace_shapes(plate, background, erased, zeros, zeros, radius)
        return _CleanRegion(clean, erased.mask, erased.mask > 0, zeros, clean)

    prior = layers.build_effect_prior(job, frame_index, filtered)
    alpha, strands = _estimate_coverage(job, frame_index)
    replaced_mask, is_changed = alpha, prior.support > 0
    if erased is not None:
        plate = erasure.replace_shapes(plate, background, erased, alpha, prior.support, radius)
        replaced_mask, is_changed = np.maximum(alpha, erased.mask), is_changed | (erased.mask > 0)
    objects = removal.replace_objects(plate, background, alpha, strands, prior.support, radius)
    clean, _ = solve.solve_clean_plate(objects, background, prior, alpha, radius)
    return _CleanRegion(clean, replaced_mask, is_changed | (objects.rim > 0), prior.support, plate)


@stage("removed", Scope.FRAME, schedule=REMOVAL)
def remove_objects(job: Job, frame_index: int) -> RemovedFrame:
    box, background = filtered = bystanders.composite_bystanders(job, frame_index)
    plate, radius = inputs.read_plate_box(job, frame_index, box), get_detail_radius(job.size)
    clean, replaced_mask, is_changed, support, grain_source = _solve_region(job, frame_index, plate, filtered)
    doubt = uncertainty.estimate_uncertainty(background, clean, replaced_mask, support, radius, box)
    if inputs.get_setting(job, "grain") != "none":
        seed = job.get_frame_number(frame_index)
        clean = clean_plate.measure_grain(job).add_to(clean, grain_source, replaced_mask, seed)

    if (protected := inputs.read_masks(job, frame_index)[-1].extract(box)).any():
        clean = mix(clean, plate, protected)
        is_changed &= protected < 1
    patch = removal.CleanPatch.from_image(clean, is_changed, box, inputs.measure_gain(job), job.inputs.plate.dtype)
    return RemovedFrame(patch, layers.find_input_fault(job, frame_index) or doubt)


@stage("removal_doubt", Scope.FRAME, CachePolicy.DISK_AND_MEMORY, schedule=REMOVAL)
def get_uncertainty(job: Job, frame_index: int) -> uncertainty.Uncertainty:
    """A stage of its own, so that the coordinator loads no pixels."""
    return remove_objects(job, frame_index).doubt._replace(level_map=None)


def render_clean_plate(job: Job, frame_index: int) -> Array:
    """Return the whole frame as linear RGB (height, width, 3), in the plate's dtype and exposure."""
    return remove_objects(job, frame_index).patch.apply_to(inputs.read_pixels(job, frame_index))
