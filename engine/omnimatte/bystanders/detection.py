"""Finding the visible pixels of the bystanders beside the objects: the protected ones, and what moves in the flow."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background import reduction, weights
from omnimatte.background.clean_plate import BackgroundInputs
from omnimatte.background.config import CONFIG as BACKGROUND_CONFIG
from omnimatte.bystanders.config import CONFIG
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_magnitude,
    dilate,
    encode_log,
    erode,
    linstep,
    make_pixel_grid,
    make_resize_matrix,
    push_pull,
    resize,
    to_grey,
    warp_flow,
)
from omnimatte.imaging.regions import Crop
from omnimatte.motion import scanlines
from omnimatte.motion.chain import get_step_flow
from omnimatte.motion.config import CONFIG as MOTION_CONFIG

_CONFIG = CONFIG.detection
_SAMPLE_STRIDE = 4  # pixels between the flow vectors of the first test for motion


class FrameMasks(NamedTuple):
    """One frame's masks, float32 (height, width) in [0, 1]."""

    objects: Array
    protected: Array
    visibility: Array  # 1 where neither an object, an effect nor a garbage matte hides the scene


MaskReader = Callable[[int], FrameMasks]  # by frame index


class _Step(NamedTuple):
    """The motion from a frame to one of its two neighbours. Arrays are float32."""

    colour: Array  # (height, width, 3): the neighbour's linear RGB, with the bands of the frame
    flow: Array  # (height, width, 2)
    camera_flow: Array  # (height, width, 2), with the wobble
    valid_mask: Array  # (height, width), 0 or 1: visible in both frames


def get_flow_size(frame_size: Size) -> Size:
    return reduction.get_reduced_size(frame_size).scale(0.5)


def compute_camera_flow(shot: BackgroundInputs, index: int, other_index: int, stride: int = 1) -> Array:
    """Return float32 (height, width, 2): the camera's motion from frame `index` to frame `other_index`.

    It has one pixel in every `stride` along each axis.
    """
    size, homography = get_flow_size(shot.size), shot.camera.get_homography(index, other_index)
    homography = reduction.to_reduced_homography(homography, shot.proxy_size, shot.size)
    to_half, grid = make_resize_matrix(size.scale(2), size), make_pixel_grid(size.scale(1 / stride)) * stride
    return cv2.perspectiveTransform(grid, to_half @ homography @ np.linalg.inv(to_half)) - grid


def compute_frame_masks(shot: BackgroundInputs, index: int) -> FrameMasks:
    objects, protected = shot.get_object_mask(index), shot.masks[index][-1]
    visibility = weights.to_confidence(shot.weight_maps[index][..., weights.WEIGHT])
    if protected.any():  # the weight map counts them as hidden
        is_occluded = dilate(objects, 1) > BACKGROUND_CONFIG.weights.occlusion_threshold
        visibility = np.maximum(visibility, np.sign(dilate(protected, 1)) * ~is_occluded)
    masks = cv2.merge([objects, protected, visibility])
    return FrameMasks(*cv2.split(reduction.resample_with_padding(masks, shot.size, get_flow_size(shot.size))))


def _keep_adjacent_components(mask: Array, object_mask: Array, min_area: int = 0, max_width: float = 1) -> Array | None:
    """Return `mask` on its components that come near `object_mask`, or None if there are none.

    `min_area` is in pixels, and `max_width` is a fraction of the frame's.
    """
    _, label_image, statistics, _ = cv2.connectedComponentsWithStats((mask > 0.5).view(np.uint8))
    labels = np.asarray(label_image, np.int32)
    is_kept = np.zeros(len(statistics), bool)
    is_kept[labels[dilate(object_mask, CONFIG.margin) > 0.5]] = True
    is_kept &= statistics[:, cv2.CC_STAT_AREA] >= min_area
    is_kept &= statistics[:, cv2.CC_STAT_WIDTH] <= max_width * mask.shape[1]
    is_kept[0] = False
    return mask * dilate(is_kept[labels].view(np.uint8), 2) if is_kept.any() else None


def _compute_speed_threshold(speeds: Array) -> float:
    """Return the least speed of a bystander, from a sample of the frame's `speeds` against the camera."""
    return max(_CONFIG.min_speed, _CONFIG.median_speed_factor * float(np.median(speeds)) if speeds.size else 0)


def _has_motion_nearby(shot: BackgroundInputs, index: int) -> bool:
    """Return whether a sparse sample of the flow moves beside the objects. Most frames need no further test."""
    speeds = []
    for other in shot.camera.get_neighbour_indices(index, (-1, 1)):
        flow = get_step_flow(shot.flow_pairs, index, other - index)[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE, :2]
        speeds.append(np.linalg.norm(flow - compute_camera_flow(shot, index, other, _SAMPLE_STRIDE), axis=2))
    if not speeds:
        return False
    is_moving = np.max(speeds, axis=0) > _compute_speed_threshold(np.min(speeds, axis=0))
    objects = resize(shot.get_object_mask(index), Size.from_image(is_moving))
    is_nearby = dilate(objects, 2 * CONFIG.margin // _SAMPLE_STRIDE) > 0
    return bool((is_moving & is_nearby).sum() * _SAMPLE_STRIDE**2 >= _CONFIG.min_area)


def _measure_speed(steps: Sequence[_Step]) -> tuple[Array, Array]:
    """Return how far each pixel moves against the camera, as a multiple of the threshold, and where that is known.

    The slower of the two directions counts, because the flow is wrong where a bystander covers or reveals scenery.
    """
    speeds = [
        np.where(step.valid_mask > 0, compute_magnitude(*cv2.split(step.flow - step.camera_flow)), np.inf)
        for step in steps
    ]
    speed = np.min(speeds, axis=0)
    is_known = np.isfinite(speed)
    samples = speed[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
    threshold = _compute_speed_threshold(samples[np.isfinite(samples)])
    return np.where(is_known, speed / threshold, 0), is_known.astype(np.float32)


def _compare_motions(colour: Array, steps: Sequence[_Step], box: Box) -> tuple[Array, Array]:
    """Return how far the flow explains each pixel of `box` better than the camera does, and the confidence of that."""
    level, flow_errors, camera_errors = encode_log(to_grey(colour[box.slices])), list[Array](), list[Array]()
    for step in steps:
        neighbour = encode_log(to_grey(step.colour))
        for errors, flow in ((flow_errors, step.flow), (camera_errors, step.camera_flow)):
            difference = level - warp_flow(neighbour, flow[box.slices] + box.corner, kernel=cv2.INTER_CUBIC)
            errors.append(np.where(step.valid_mask[box.slices] > 0, blur(np.abs(difference), 1), 1))
    flow_error, camera_error = np.min(flow_errors, axis=0), np.min(camera_errors, axis=0)
    contrast = np.maximum(flow_error, camera_error) ** 2
    ratio = flow_error / (camera_error + 1e-6)
    return linstep(ratio, *_CONFIG.error_ratio_range), contrast / (contrast + BACKGROUND_CONFIG.noise_level**2)


def _read_step(shot: BackgroundInputs, get_masks: MaskReader, index: int, other_index: int, colour: Array) -> _Step:
    """Return the step from frame `index`, which has `colour`, to its neighbour `other_index`."""
    visibility, other_visibility = get_masks(index).visibility, get_masks(other_index).visibility
    other_colour = resize(shot.reduced_colours[other_index], Size.from_image(colour))
    flow = np.ascontiguousarray(get_step_flow(shot.flow_pairs, index, other_index - index)[..., :2])
    both_visible = visibility * warp_flow(other_visibility, flow, cv2.BORDER_CONSTANT)
    camera_flow = compute_camera_flow(shot, index, other_index)
    change = shot.find_nearby_camera_changes(index)
    if change.has_wobble:
        camera_flow += np.median(flow - camera_flow, axis=1, keepdims=True)
    if change.has_bands:
        overlap = other_visibility * warp_flow(visibility, -camera_flow, cv2.BORDER_CONSTANT)
        other_colour = other_colour * scanlines.estimate_row_gain(
            warp_flow(colour, -camera_flow), other_colour, overlap
        )
    return _Step(other_colour, flow, camera_flow, erode((both_visible > 0.9).astype(np.float32), 1))


def _detect_motion(shot: BackgroundInputs, get_masks: MaskReader, index: int) -> Array | None:
    """Return the mask of what moves beside the objects, or None."""
    objects, protected, _ = get_masks(index)
    colour = resize(shot.reduced_colours[index], Size.from_image(objects))
    neighbours = shot.camera.get_neighbour_indices(index, (-1, 1))
    steps = [_read_step(shot, get_masks, index, neighbour_index, colour) for neighbour_index in neighbours]
    speed, known_mask = _measure_speed(steps)
    moving_mask = _keep_adjacent_components(linstep(speed, 0.7, 1.3), objects, _CONFIG.min_area, _CONFIG.max_width)
    if moving_mask is not None and (on_protected := _keep_adjacent_components(moving_mask, protected)) is not None:
        moving_mask -= on_protected  # the artist's mask is more exact
    if moving_mask is None or (box := Box.from_mask(moving_mask > 0)) is None:
        return None
    box = box.expand(4, Size.from_image(speed))
    evidence, confidence = _compare_motions(colour, steps, box)
    moving = moving_mask[box.slices]
    confidence = known_mask[box.slices] * np.maximum(confidence, 1 - moving)
    moving_mask[box.slices] = push_pull(
        moving * evidence, MOTION_CONFIG.chain.completion_confidence * confidence + 1e-8
    )
    return _keep_adjacent_components(moving_mask, objects, _CONFIG.min_area)


def find_bystanders(shot: BackgroundInputs, get_masks: MaskReader, index: int) -> Crop | None:
    """Return the mask in [0, 1] of the bystanders beside the objects of frame `index`, or None if there are none.

    The mask is extended a little into what is hidden.
    """
    masks = [_detect_motion(shot, get_masks, index)] if _has_motion_nearby(shot, index) else []
    if shot.masks[index][-1].any():
        objects, protected, visibility = get_masks(index)
        if _keep_adjacent_components(protected, objects) is not None:
            masks.append(push_pull(protected, visibility + 1e-8))
    found = [mask for mask in masks if mask is not None]
    return Crop.from_image(linstep(np.max(found, axis=0), 0.05, 0.95)) if found else None
