"""The layers of one frame: solved together, divided by owner, completed where they overlap, and made exact."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from omnimatte.background.clean_plate import CleanPlate
from omnimatte.background.temporal_filter import find_unpainted_mask
from omnimatte.execution.stages import CachePolicy, Scope, input_stage, stage
from omnimatte.fitted import prior
from omnimatte.imaging import Array, Box, get_detail_radius, mix, sanitize_rgb, upsample_region
from omnimatte.imaging.regions import Crop
from omnimatte.media import exr
from omnimatte.occlusion.reference_transfer import GarbageMattes, VisibleLayers, complete_from_references
from omnimatte.occlusion.references import Reference
from omnimatte.pipeline import bystanders, clean_plate, inputs, matting, occlusion, proxies, separation, shapes
from omnimatte.pipeline.background import get_background_inputs
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera
from omnimatte.shot import exposure
from omnimatte.solve import erasure, finalization, layer_assignment, solve, uncertainty
from omnimatte.solve.fx import EffectPrior
from omnimatte.solve.result import CompactSolution, Solution


def _restore_protected(job: Job, frame_index: int, solution: Solution) -> Solution:
    return solve.apply_protection(solution, matting.predict_outlines(job, frame_index).protected.to_image())


def _get_unprotected_mask(job: Job, frame_index: int, box: Box) -> Array:
    return 1 - inputs.read_masks(job, frame_index)[-1].extract(box)


def read_erasure(job: Job, frame_index: int, box: Box) -> erasure.Erasure | None:
    """Return what is erased in `box`, or None if the job erases nothing. The protected objects stay in the plate."""
    if (erase_mask := shapes.read_erase_mask(job, frame_index, box)) is None:
        return None
    unpainted_mask = upsample_region(find_unpainted_mask(get_background_inputs(job), frame_index), box, job.size)
    return erasure.Erasure(erase_mask == 0, erase_mask * _get_unprotected_mask(job, frame_index, box), unpainted_mask)


def build_effect_prior(job: Job, frame_index: int, clean: CleanPlate) -> EffectPrior:
    return solve.build_effect_prior(
        separation.compute_attribution(job, frame_index),
        separation.get_effect_mattes(job, frame_index),
        shapes.read_exclude_mask(job, frame_index, job.size),
        clean,
    )


def _solve_joint_layers(job: Job, frame_index: int) -> Solution:
    """Solve for the cores, and for all objects' effects as one layer."""
    cores = Crop.stack(matting.list_cores(job, frame_index))
    clean = bystanders.composite_bystanders(job, frame_index)
    effect_prior = build_effect_prior(job, frame_index, clean)
    plate = inputs.read_plate_box(job, frame_index, clean.box)
    erased, radius = read_erasure(job, frame_index, clean.box), get_detail_radius(job.size)
    solution = solve.solve_layers(plate, clean.background, cores, effect_prior, clean.box, radius, erased)
    return _restore_protected(job, frame_index, solution)


def _solve_without_objects(job: Job, frame_index: int) -> Solution:
    """Return the clean plate of a job that only erases shapes, without any layer."""
    box, background = bystanders.composite_bystanders(job, frame_index)
    erased = read_erasure(job, frame_index, box)
    assert erased is not None
    plate = inputs.read_plate_box(job, frame_index, box)
    return erasure.solve_without_objects(plate, background, erased, box, get_detail_radius(job.size))


@stage("joint_layers", Scope.FRAME)
def _store_joint_layers(job: Job, frame_index: int) -> CompactSolution:
    """Stored only for frames in which layers overlap, and for their references."""
    return CompactSolution.from_solution(_solve_joint_layers(job, frame_index), job.inputs.plate.dtype)


def _assign_layers(job: Job, frame_index: int, joint: Solution) -> Solution:
    if len(depth_order := occlusion.get_depth_order(job)) == 1:
        return joint
    effect_support, owners, _ = separation.compute_attribution(job, frame_index)
    ownership = np.array([upsample_region(owner * effect_support, joint.box, job.size) for owner in owners])
    outlines = matting.predict_outlines(job, frame_index).whole
    return layer_assignment.assign_layers(joint, depth_order, outlines, ownership, get_detail_radius(job.size))


@stage("visible_layers", Scope.FRAME, CachePolicy.SCRATCH, is_task=True)
def solve_visible_layers(job: Job, frame_index: int) -> VisibleLayers:
    """Return the layers without what they hide of each other."""
    joint = _store_joint_layers(job, frame_index)
    layers = joint.with_layers(_assign_layers(job, frame_index, joint.to_solution()), job.inputs.plate.dtype)
    return VisibleLayers.from_layers(layers, job.size)


def _complete_layers(job: Job, frame_index: int, references: Sequence[Sequence[Reference]]) -> Solution:
    fitted_layers = separation.predict_fitted_layers(job, frame_index)
    fitted_estimates = [
        partial(prior.split_predicted_layer, fitted_layers[object_index], job.size)
        if fitted_layers is not None and job.fitted and job.fitted.is_layer_enabled[object_index]
        else None
        for object_index in occlusion.get_depth_order(job)
    ]
    garbage_mattes = GarbageMattes(
        proxies.compute_include_masks(job, frame_index), proxies.compute_exclusion_mask(job, frame_index)
    )
    get_layers = partial(solve_visible_layers, job)
    target = get_layers(frame_index)
    solution = complete_from_references(target, references, get_layers, fitted_estimates, garbage_mattes, job.size)
    return _restore_protected(job, frame_index, solution)


def _add_grain(job: Job, frame_index: int, solution: Solution, plate: Array) -> Array:
    alphas = [core._replace(pixels=core.pixels[..., 3]).to_image() for core in matting.list_cores(job, frame_index)]
    colour, seed = sanitize_rgb(plate, inputs.measure_gain(job)), job.get_frame_number(frame_index)
    if (erased := read_erasure(job, frame_index, solution.box)) is not None:
        alphas.append(erased.mask)
        colour = mix(colour, solution.clean, erased.mask)  # what is erased is no source of grain either
    return clean_plate.measure_grain(job).add_to(solution.clean, colour, reduce(np.add, alphas), seed)


def _insert_shapes(job: Job, frame_index: int, solution: Solution) -> Solution:
    layer_names, unprotected = occlusion.list_layer_names(job), _get_unprotected_mask(job, frame_index, solution.box)
    masks = dict(zip(shapes.get_erase_layer_names(job), shapes.read_erase_masks(job, frame_index), strict=True))
    shape_layers = [
        erasure.ShapeLayer(depth, name in inputs.get_layer_names(job), masks[name].extract(solution.box) * unprotected)
        for depth, name in enumerate(layer_names)
        if name in masks
    ]
    plate = inputs.read_plate_box(job, frame_index, solution.box)
    return erasure.insert_shapes(solution, plate, shape_layers, get_detail_radius(job.size))


@stage("mean_luma", Scope.FRAME, CachePolicy.DISK_AND_MEMORY)
def _measure_mean_luma(job: Job, frame_index: int) -> float:
    return exposure.measure_mean_luma(proxies.compute_proxy(job, frame_index))


@input_stage
def find_input_fault(job: Job, frame_index: int) -> uncertainty.Uncertainty | None:
    """A full-frame mask or a flash frame. Each run evaluates it, so that a frame depends only on the verdict."""
    segment = get_camera(job).get_segment(frame_index)
    is_flash = exposure.is_flash(partial(_measure_mean_luma, job), frame_index, len(job.frame_indices), segment)
    return uncertainty.find_input_fault(proxies.compute_proxy_masks(job, frame_index), is_flash)


@stage("frame", Scope.FRAME, CachePolicy.UNCACHED)
def render_frame(job: Job, frame_index: int) -> exr.LayerFileContent:
    """Return all that one EXR holds. Its layers, composited over its clean plate, give back the plate."""
    inputs.describe_header(job, frame_index)
    if not inputs.count_objects(job):
        solution = _solve_without_objects(job, frame_index)
    elif (references := occlusion.get_frame_references(job, frame_index)) is not None:
        solution = _complete_layers(job, frame_index, references)
    elif occlusion.is_reference_frame(job, frame_index):
        solution = solve_visible_layers(job, frame_index).layers.to_solution()
    else:
        solution = _assign_layers(job, frame_index, _solve_joint_layers(job, frame_index))

    pixels = inputs.read_pixels(job, frame_index)
    plate = pixels[solution.box.slices]
    if inputs.get_setting(job, "grain") != "none":
        solution = replace(solution, clean=_add_grain(job, frame_index, solution, plate))
    if shapes.get_erase_layer_names(job):
        solution = _insert_shapes(job, frame_index, solution)
    solution = replace(solution, doubt=find_input_fault(job, frame_index) or solution.doubt)
    layers = finalization.finalize_layers(solution, plate, inputs.measure_gain(job), get_detail_radius(job.size))
    to_canvas = get_camera(job).get_canvas_homography(frame_index, proxies.get_proxy_size(job), job.size)
    return exr.LayerFileContent(pixels, layers, occlusion.list_layer_names(job), to_canvas)
