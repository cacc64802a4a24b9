"""What background reconstruction reads of the shot: each frame's weights, the refined flow, and the source frames."""

from functools import partial

from omnimatte.background import fusion, reduction, sources, weights
from omnimatte.background.clean_plate import BackgroundInputs
from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, stage
from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array
from omnimatte.motion import camera_changes, chain
from omnimatte.motion.camera_changes import CameraChange
from omnimatte.motion.chain import FlowInput
from omnimatte.pipeline import inputs, motion, separation
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera
from omnimatte.pipeline.proxies import (
    compute_exclusion_mask,
    compute_proxy,
    compute_proxy_masks,
    get_proxy_size,
    reduce_frame,
)

THUMBNAILS = Schedule()
FLOW = Schedule("refine flow", cost=0.4)


@stage("weight_map", Scope.FRAME, store_float16=True)
def compute_weight_map(job: Job, frame: FrameId) -> Array:
    """Return float32 (proxy height, proxy width, 4), with the channels of `background.weights`.

    `--update` recomputes it for every frame, so that all sources obey new masks and garbage mattes.
    """
    frame_index = get_camera(job).get_plate_index(frame)
    weight_map = weights.compute_weight_map(
        compute_proxy_masks(job, frame_index),
        motion.compute_unusable_mask(job, frame_index),
        separation.get_effect_mattes(job, frame_index),
        separation.compute_background_residual(job, frame_index),
    )
    if isinstance(frame, CleanFrameId):
        opacity, paint_mask = 1 - compute_exclusion_mask(job, frame), motion.locate_clean_frame(job, frame).paint_mask
        return weights.compute_clean_frame_weight_map(opacity, paint_mask, weight_map)
    return weight_map


@stage(
    "weight_thumbnail",
    Scope.FRAME,
    CachePolicy.DISK_AND_MEMORY,
    on_update=OnUpdate.KEEP_OTHER_FRAMES,
    schedule=THUMBNAILS,
)
def _make_thumbnail(job: Job, frame_index: int) -> Array:
    return sources.make_thumbnail(compute_weight_map(job, frame_index)[..., weights.WEIGHT])


@stage("flow_input", Scope.FRAME, CachePolicy.RECENT, extra_recent_count=2)
def _make_flow_input(job: Job, frame_index: int) -> FlowInput:
    return reduction.make_flow_input(reduce_frame(job, frame_index), compute_weight_map(job, frame_index), job.size)


@stage("flow", Scope.FRAME_PAIR, store_float16=True, on_update=OnUpdate.KEEP_OTHER_FRAMES, schedule=FLOW)
def refine_flow(job: Job, frame_index: int) -> Array:
    """Return the last round's `estimate_proxy_flow`, measured again at the reduced size, in the same layout."""
    next_index = frame_index + 1
    following, current = _make_flow_input(job, next_index), _make_flow_input(job, frame_index)
    weight_maps = [compute_weight_map(job, frame_index), compute_weight_map(job, next_index)]
    holes = weights.find_flow_holes(weight_maps, motion.find_overlays(job, frame_index))
    proxy_flow = separation.estimate_proxy_flow(job, separation.count_rounds(job), frame_index)
    if (change := detect_camera_change(job, frame_index)).has_bands or change.has_blur:
        colours = [reduce_frame(job, frame_index), reduce_frame(job, next_index)]
        colours = reduction.match_cameras(colours, weight_maps, proxy_flow, change, job.size)
        current, following = map(partial(reduction.make_flow_input, frame_size=job.size), colours, weight_maps)
    to_next = get_camera(job).get_homography(frame_index, next_index)
    return reduction.refine_proxy_flow(proxy_flow, (current, following), to_next, holes, job.size)


@stage("camera_change", Scope.FRAME_PAIR, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=FLOW)
def detect_camera_change(job: Job, frame_index: int) -> CameraChange:
    """Return how the camera's bands, wobble and blur differ in the next frame."""
    indices = frame_index, frame_index + 1
    masks = [weights.to_confidence(compute_weight_map(job, index)[..., weights.WEIGHT]) for index in indices]
    flow_pairs = separation.estimate_proxy_flow.as_sequence(job, separation.count_rounds(job))
    flow = chain.get_step_flow(flow_pairs, frame_index, 1)[..., :2].copy()
    return camera_changes.detect_camera_change([compute_proxy(job, index) for index in indices], masks, flow)


@stage("source_frames", Scope.FRAME)
def choose_source_frames(job: Job, frame_index: int) -> list[FrameId]:
    """Return the frames from across the shot that a key frame's background is built from."""
    max_count, nearness = inputs.get_setting(job, "background_frames") // 2, inputs.get_setting(job, "nearness")
    thumbnails = _make_thumbnail.as_sequence(job)
    return sources.choose_far_frames(frame_index, get_camera(job), get_proxy_size(job), thumbnails, max_count, nearness)


def get_background_inputs(job: Job) -> BackgroundInputs:
    return BackgroundInputs(
        size=job.size,
        proxy_size=get_proxy_size(job),
        camera=get_camera(job),
        read_box=inputs.make_plate_reader(job),
        reduced_colours=reduce_frame.as_sequence(job),
        weight_maps=compute_weight_map.as_sequence(job),
        masks=compute_proxy_masks.as_sequence(job),
        get_effect_support=lambda frame_index: separation.compute_attribution(job, frame_index).effect_support,
        flow_pairs=refine_flow.as_sequence(job),
        get_far_frames=partial(choose_source_frames, job),
        get_nearness=partial(inputs.get_setting, job, "nearness"),
        fuse=partial(fusion.fuse_candidates, job.networks.fusion),
        sampling=job.sampling,
        get_camera_change=partial(detect_camera_change, job),
    )
