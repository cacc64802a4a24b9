"""The depth order, and the reference frames from which hidden parts of layers are completed."""

from collections.abc import Sequence
from functools import partial

from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, input_stage, stage
from omnimatte.imaging import Array, encode_log
from omnimatte.matting import silhouette
from omnimatte.occlusion import order, references
from omnimatte.occlusion.poses import Observation
from omnimatte.occlusion.references import Reference
from omnimatte.pipeline import separation
from omnimatte.pipeline.inputs import count_objects, get_layer_names, get_supplied_layer_order, get_supplied_order
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera
from omnimatte.pipeline.proxies import compute_proxy, compute_proxy_masks, get_object_masks
from omnimatte.pipeline.shapes import get_erase_layer_names

VOTING = Schedule(select=lambda job, indices: indices if count_objects(job) > 1 and not get_supplied_order(job) else [])
OBJECT_STATES = Schedule(select=lambda job, indices: indices if count_objects(job) > 1 else [])
REFERENCES = Schedule(
    "match poses", cost=0.1, select=lambda job, _: range(count_objects(job)) if count_objects(job) > 1 else []
)


@stage("depth_votes", Scope.FRAME, schedule=VOTING)
def _count_depth_votes(job: Job, frame_index: int) -> Array:
    masks, proxy = get_object_masks(job, frame_index)[:-1], compute_proxy(job, frame_index)
    return order.count_depth_votes(masks, *silhouette.predict_occlusion_outlines(job.networks.silhouette, proxy, masks))


@stage("depth_order", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP)
def estimate_depth_order(job: Job) -> list[int]:
    return order.sort_back_to_front([_count_depth_votes(job, frame_index) for frame_index in job.frame_indices])


@input_stage
def get_depth_order(job: Job) -> list[int]:
    """Return the object indices from back to front. A layer's `depth` is its position in this list."""
    if count_objects(job) < 2:
        return list(range(count_objects(job)))
    return get_supplied_order(job) or estimate_depth_order(job)


def list_layer_names(job: Job) -> list[str]:
    """Return the names of all layers, back to front. By default, those that hold only shapes are behind the objects."""
    object_names = [get_layer_names(job)[object_index] for object_index in get_depth_order(job)]
    shape_names = [name for name in get_erase_layer_names(job) if name not in object_names]
    return get_supplied_layer_order(job) or shape_names + object_names


def _get_observation(job: Job, frame_index: int) -> Observation:
    depth_order = get_depth_order(job)
    effect_support, owners, _ = separation.compute_attribution(job, frame_index)
    return Observation(
        encode_log(compute_proxy(job, frame_index)),
        separation.compute_background_residual(job, frame_index),
        compute_proxy_masks(job, frame_index)[depth_order],
        owners[depth_order] * effect_support,
    )


@stage("object_states", Scope.FRAME, schedule=OBJECT_STATES)
def measure_object_states(job: Job, frame_index: int) -> list[references.ObjectState]:
    return references.measure_object_states(_get_observation(job, frame_index))


@stage("references", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=REFERENCES)
def select_references(job: Job, depth: int) -> dict[int, list[Reference]]:
    """Return, for each frame index at which this layer overlaps another, the frames that show its hidden parts."""
    if count_objects(job) == 1:
        return {}
    camera = get_camera(job)
    states = [measure_object_states(job, frame_index)[depth] for frame_index in job.frame_indices]
    selection = references.select_references(depth, states, partial(_get_observation, job), camera.get_homography)
    return {
        frame_index: [reference for reference in candidates if reference.frame in camera.get_segment(frame_index)]
        for frame_index, candidates in selection
    }


@input_stage
def get_frame_references(job: Job, frame_index: int) -> list[list[Reference]] | None:
    """Return the references of each layer, by depth, or None if no layers overlap in this frame."""
    by_depth = [select_references(job, depth).get(frame_index) for depth in range(count_objects(job))]
    if all(layer_references is None for layer_references in by_depth):
        return None
    return [layer_references or [] for layer_references in by_depth]


@stage("reference_frames", Scope.SHOT, CachePolicy.DISK_AND_MEMORY)
def collect_reference_frames(job: Job) -> set[int]:
    return {
        reference.frame
        for depth in range(count_objects(job))
        for frame_references in select_references(job, depth).values()
        for reference in frame_references
    }


@input_stage
def is_reference_frame(job: Job, frame_index: int) -> bool:
    return frame_index in collect_reference_frames(job)


def find_completion_frames(job: Job, frame_indices: Sequence[int]) -> set[int]:
    """Return those of `frame_indices` in which layers overlap, and the reference frames that complete them."""
    completion_frames: set[int] = set()
    for frame_index in frame_indices:
        if (by_depth := get_frame_references(job, frame_index)) is not None:
            completion_frames.add(frame_index)
            completion_frames.update(reference.frame for layer_references in by_depth for reference in layer_references)
    return completion_frames
