"""Texture for what no frame shows. Each hole is synthesised once, and warped into every frame that needs it."""

from collections.abc import Sequence
from functools import partial

from omnimatte.background.reduction import get_reduction_factor
from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, input_stage, stage
from omnimatte.inpainting import key_frames, supplied_source
from omnimatte.inpainting.patch_propagation import Fill, TexturePlacement
from omnimatte.inpainting.synthesis import InpaintedTexture
from omnimatte.pipeline.background import get_background_inputs
from omnimatte.pipeline.inputs import count_objects, get_fill_seed
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.shapes import has_fill_source, read_fill_source_mask


def _select_holes(job: Job, frame_indices: Sequence[int]) -> list[int]:
    return sorted({hole_index for index in frame_indices for hole_index in get_texture_placements(job, index)})


def _check_fill_source(job: Job) -> list[str]:
    if not has_fill_source(job):
        return []
    key_indices = [hole.frame_index for hole in choose_holes(job)]
    faults = [(job.get_frame_number(index), _select_fill_source(job, index).fault) for index in key_indices]
    return supplied_source.describe_source_faults(faults)


HOLE_MASKS = Schedule()
HOLES = Schedule("fill", cost=0.3, list_notes=_check_fill_source)
SYNTHESIS = Schedule(select=_select_holes)


@stage("hole_masks", Scope.FRAME, schedule=HOLE_MASKS)
def _compute_hole_masks(job: Job, frame_index: int) -> key_frames.HoleMasks:
    return key_frames.compute_hole_masks(get_background_inputs(job), frame_index)


@stage("holes", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=HOLES)
def choose_holes(job: Job) -> list[key_frames.Hole]:
    return key_frames.choose_holes(get_background_inputs(job), partial(_compute_hole_masks, job), count_objects(job))


@input_stage
def _get_hole(job: Job, hole_index: int) -> key_frames.Hole:
    return choose_holes(job)[hole_index]


@input_stage
def get_texture_placements(job: Job, frame_index: int) -> dict[int, TexturePlacement]:
    """Return where each hole that this frame needs lies in it, by hole index."""
    holes = enumerate(choose_holes(job))
    return {hole_index: hole.get_placement(frame_index) for hole_index, hole in holes if frame_index in hole.warps}


@input_stage
def _get_overlapping_placements(job: Job, hole_index: int) -> dict[int, TexturePlacement]:
    """Return where the earlier holes that overlap this hole's source box lie in its key frame, by hole index."""
    hole = _get_hole(job, hole_index)
    return {
        other_index: placement
        for other_index, placement in get_texture_placements(job, hole.frame_index).items()
        if other_index < hole_index and placement.overlaps(hole.source_box)
    }


def _load_fills(job: Job, placements: dict[int, TexturePlacement]) -> list[Fill]:
    textures = {hole_index: inpaint_hole(job, hole_index) for hole_index in placements}
    return [Fill(placements[hole_index], texture) for hole_index, texture in textures.items() if texture]


def list_fills(job: Job, frame_index: int) -> list[Fill]:
    """Return the textures that this frame needs."""
    return _load_fills(job, get_texture_placements(job, frame_index))


@stage("fill_source", Scope.FRAME, on_update=OnUpdate.KEEP)
def _select_fill_source(job: Job, frame_index: int) -> supplied_source.SuppliedSource:
    shape = read_fill_source_mask(job, frame_index, job.size.scale(1 / get_reduction_factor(job.size)))
    return supplied_source.select_visible_source(get_background_inputs(job), frame_index, shape)


@stage("fill", Scope.ITEM, store_float16=True, on_update=OnUpdate.KEEP, schedule=SYNTHESIS)
def inpaint_hole(job: Job, hole_index: int) -> InpaintedTexture | None:
    """Synthesise one hole's texture, as a continuation of the earlier holes that overlap its surroundings."""
    earlier_fills = _load_fills(job, _get_overlapping_placements(job, hole_index))
    hole = _get_hole(job, hole_index)
    source_mask = _select_fill_source(job, hole.frame_index).mask if has_fill_source(job) else None
    return key_frames.inpaint_hole(get_background_inputs(job), hole, earlier_fills, source_mask, get_fill_seed(job))
