"""Finding each object's effects, on the proxy. Arrays are float32.

It works in rounds that count from 1. Each round excludes the effects that the previous one found from its flow.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from omnimatte.background import sources, weights
from omnimatte.execution.stages import CachePolicy, LazyFrameSequence, OnUpdate, Schedule, Scope, input_stage, stage
from omnimatte.fitted import prior
from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array
from omnimatte.imaging.regions import Crop
from omnimatte.motion import chain
from omnimatte.pipeline import inputs, motion
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera
from omnimatte.pipeline.proxies import (
    compute_exclusion_mask,
    compute_include_masks,
    compute_proxy,
    compute_proxy_masks,
    get_object_masks,
    get_proxy_size,
)
from omnimatte.separation import component_filter, features, history, mattes, ownership, static_shadow
from omnimatte.separation.config import CONFIG
from omnimatte.separation.mattes import EffectMattes

_PER_FRAME = OnUpdate.KEEP_OTHER_FRAMES


@input_stage
def count_rounds(job: Job) -> int:
    has_effects = inputs.count_objects(job) and inputs.get_setting(job, "effects") != "none"
    return inputs.get_setting(job, "rounds") if has_effects else 1


def _select_separated_frames(job: Job, frame_indices: Sequence[int], round_number: int) -> list[int]:
    """Rounds before the last separate every other frame, and interpolate the rest."""
    if not inputs.count_objects(job):
        return []
    return [index for index in frame_indices if round_number == count_rounds(job) or get_camera(job).is_even(index)]


THUMBNAILS = Schedule(select=lambda job, indices, _: indices if inputs.count_objects(job) else [])
FLOW = Schedule("flow", cost=0.15)
HISTORY = Schedule("history", cost=0.4, select=_select_separated_frames)
PREDICTION = Schedule("separate", cost_per_object=0.3, select=_select_separated_frames)
ATTRIBUTION = Schedule("ownership", cost=0.1)


@stage("weighted_proxy", Scope.FRAME, store_float16=True, on_update=_PER_FRAME)
def compute_weighted_proxy(job: Job, round_number: int, frame: FrameId) -> Array:
    """Return (height, width, 4): log-encoded RGB, and the weight with which each pixel is background."""
    frame_index = get_camera(job).get_plate_index(frame)
    effect_probability = np.zeros(get_proxy_size(job)[::-1], np.float32)
    if round_number > 1:
        get_previous_mattes = partial(predict_effect_mattes, job, round_number - 1)
        effect_probability = mattes.interpolate_effect_probability(get_previous_mattes, get_camera(job), frame_index)
    masks, unusable = compute_proxy_masks(job, frame_index), motion.compute_unusable_mask(job, frame_index)
    weight = history.compute_background_weight(masks, unusable, effect_probability)
    if isinstance(frame, CleanFrameId):
        paint_mask = motion.locate_clean_frame(job, frame).paint_mask
        weight = weights.apply_paint_weight(weight, paint_mask, 1 - compute_exclusion_mask(job, frame))
    return history.build_weighted_proxy(compute_proxy(job, frame), weight)


@stage("proxy_flow", Scope.FRAME_PAIR, store_float16=True, on_update=_PER_FRAME, schedule=FLOW)
def estimate_proxy_flow(job: Job, round_number: int, frame_index: int) -> Array:
    """Return the flow to the next frame and back, as `motion.chain.estimate_flow_pair` lays it out."""
    current, following = (
        chain.FlowInput.from_colour(compute_proxy(job, index), compute_weighted_proxy(job, round_number, index)[..., 3])
        for index in (frame_index, frame_index + 1)
    )
    return chain.estimate_flow_pair(current, following, get_camera(job).get_homography(frame_index, frame_index + 1))


@stage("thumbnail", Scope.FRAME, CachePolicy.DISK_AND_MEMORY, on_update=_PER_FRAME, schedule=THUMBNAILS)
def _make_thumbnail(job: Job, round_number: int, frame_index: int) -> Array:
    return sources.make_thumbnail(compute_weighted_proxy(job, round_number, frame_index)[..., 3])


@stage("far_frames", Scope.FRAME)
def choose_far_frames(job: Job, round_number: int, frame_index: int) -> list[FrameId]:
    """Return the frames from across the shot that a frame's pixel history samples."""
    thumbnails, count = _make_thumbnail.as_sequence(job, round_number), CONFIG.history.far_frame_count
    return sources.choose_far_frames(frame_index, get_camera(job), get_proxy_size(job), thumbnails, count, nearness=0)


def _get_mask_sequence(job: Job) -> LazyFrameSequence[Array]:
    return LazyFrameSequence(partial(get_object_masks, job))


def _get_clip(job: Job, round_number: int, frame_index: int) -> history.ProxyClip:
    return history.ProxyClip(
        get_camera(job).get_segment(frame_index),
        compute_weighted_proxy.as_sequence(job, round_number),
        _get_mask_sequence(job),
        estimate_proxy_flow.as_sequence(job, round_number),
        motion.compute_canvas_homography.as_sequence(job),
    )


@stage("history", Scope.FRAME, CachePolicy.SCRATCH, store_float16=True, schedule=HISTORY)
def compute_pixel_history(job: Job, round_number: int, frame_index: int) -> Array:
    """Return the per-pixel statistics of `separation.history.compute_pixel_history`."""
    far_frames = choose_far_frames(job, round_number, frame_index)
    return history.compute_pixel_history(_get_clip(job, round_number, frame_index), frame_index, far_frames)


@stage("residual_image", Scope.FRAME, store_float16=True, on_update=_PER_FRAME, schedule=HISTORY)
def compute_residual_image(job: Job, round_number: int, frame_index: int) -> Array:
    """Return what the separator sees of this frame as a neighbour; see `separation.features.build_residual_image`."""
    pixel_history = compute_pixel_history(job, round_number, frame_index)
    return features.build_residual_image(pixel_history, compute_weighted_proxy(job, round_number, frame_index))


@stage("static_objects", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP)
def find_static_objects(job: Job, segment_start: int) -> list[int]:
    """Return the objects that have an `--include` matte and never move, in a segment without a clean frame."""
    camera = get_camera(job)
    candidates = [] if camera.list_clean_frames(segment_start) else inputs.get_included_objects(job)
    segment, masks = camera.get_segment(segment_start), _get_mask_sequence(job)
    flow_pairs = estimate_proxy_flow.as_sequence(job, count_rounds(job))
    return [index for index in candidates if static_shadow.is_static_object(index, segment, masks, flow_pairs)]


@stage("effect_mattes", Scope.FRAME, store_float16=True, on_update=_PER_FRAME, schedule=PREDICTION)
def predict_effect_mattes(job: Job, round_number: int, frame_index: int) -> EffectMattes:
    camera, pixel_history = get_camera(job), compute_pixel_history(job, round_number, frame_index)
    include_masks, masks = compute_include_masks(job, frame_index), get_object_masks(job, frame_index)
    static_objects = []
    if round_number == count_rounds(job):
        static_objects = find_static_objects(job, camera.get_segment(frame_index).start)
    effect_mattes, residual = EffectMattes.create_empty(include_masks.shape), history.decode_residual(pixel_history)
    if inputs.get_setting(job, "effects") != "none":
        residual_images = compute_residual_image.as_sequence(job, round_number)
        effect_mattes = mattes.predict_effect_mattes(
            job.networks.separators,
            pixel_history,
            compute_weighted_proxy(job, round_number, frame_index),
            features.list_neighbour_frames(_get_clip(job, round_number, frame_index), residual_images, frame_index),
            len(include_masks),
            inputs.get_setting(job, "sensitivity"),
        )
        has_clean_frame = bool(camera.list_clean_frames(frame_index))
        effect_mattes = component_filter.filter_effect_components(effect_mattes, residual, masks[:-1], has_clean_frame)
    for object_index in static_objects:
        effect_mattes.static_shadow[object_index] = static_shadow.detect_static_shadow(
            compute_proxy(job, frame_index), masks, object_index, include_masks[object_index]
        )
    return mattes.apply_garbage_mattes(effect_mattes, residual, include_masks, compute_exclusion_mask(job, frame_index))


def get_effect_mattes(job: Job, frame_index: int) -> EffectMattes:
    """Return the mattes of the last round. A job without objects has one set of empty mattes."""
    if not inputs.count_objects(job):
        return EffectMattes.create_empty((1, *get_proxy_size(job)[::-1]))
    return predict_effect_mattes(job, count_rounds(job), frame_index)


@stage("residual", Scope.FRAME, store_float16=True, on_update=_PER_FRAME)
def compute_background_residual(job: Job, frame_index: int) -> Array:
    """Return (height, width): the frame minus its background, in log-encoded grey. It is 0 without objects."""
    if not inputs.count_objects(job):
        return np.zeros(get_proxy_size(job)[::-1], np.float32)
    return history.decode_residual(compute_pixel_history(job, count_rounds(job), frame_index))


@stage("fitted_layers", Scope.FRAME, store_float16=True, on_update=_PER_FRAME)
def predict_fitted_layers(job: Job, frame_index: int) -> Array | None:
    """Return `FittedModel.predict_layers`, or None without a fitted model that has an enabled layer."""
    if not (inputs.hash_fitted_model(job) and job.fitted and any(job.fitted.is_layer_enabled)):
        return None
    masks = Crop.stack(inputs.read_masks(job, frame_index))
    return job.fitted.predict_layers(inputs.read_pixels.as_sequence(job), masks, frame_index)


@stage("attribution", Scope.FRAME, store_float16=True, on_update=_PER_FRAME, schedule=ATTRIBUTION)
def compute_attribution(job: Job, frame_index: int) -> ownership.Attribution:
    """Return which pixels the layers may cover, and which object owns each effect."""
    get_mattes, camera = partial(get_effect_mattes, job), get_camera(job)
    residual = compute_background_residual(job, frame_index)
    if not inputs.count_objects(job):
        return ownership.Attribution(np.zeros_like(residual), np.zeros((0, *residual.shape), np.float32), residual)
    support, strict_support = mattes.compute_effect_support(get_mattes, camera, frame_index)
    masks = _get_mask_sequence(job)
    owners = ownership.compute_frame_ownership(get_mattes, masks, residual, camera, frame_index)
    has_effect_prior = inputs.hash_fitted_model(job) and job.fitted and not job.fitted.is_completion_only
    if has_effect_prior and (fitted_layers := predict_fitted_layers(job, frame_index)) is not None:
        background = prior.approximate_background(compute_proxy(job, frame_index), residual, masks[frame_index])
        fitted_support, owners = prior.apply_effect_prior(fitted_layers, background, residual, support, owners)
        support, strict_support = fitted_support, np.maximum(strict_support, fitted_support - support)
    return ownership.Attribution.from_support(support, owners, strict_support, compute_include_masks(job, frame_index))
