"""Flow between consecutive frames, completed under objects and effects, and chained to reach further frames.

A *flow pair* joins frames n and n + 1. It is float32 (2, height / 2, width / 2, 3): the forward and the backward
flow at half the frames' size, each with the channels x, y and expected error. All three are in pixels of that half
size ("flow pixels"). *Residual flow* is the motion that is left once the camera's homography is taken out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Frames,
    Size,
    blur,
    compute_magnitude,
    erode,
    linstep,
    make_pixel_grid,
    make_resize_matrix,
    make_translation,
    mix,
    push_pull,
    resize,
    sample_image,
    warp_flow,
    warp_perspective,
)
from omnimatte.motion.config import CONFIG
from omnimatte.motion.contrast import compute_contrast_image, mask_contrast, to_signed_contrast
from omnimatte.motion.flow import estimate_dense_flow

_CONFIG = CONFIG.chain
_FORWARD, _BACKWARD = 0, 1
_MIN_CONFIDENCE = 1e-8  # keeps push-pull defined where nothing is measured


class FlowInput(NamedTuple):
    """A frame as flow estimation reads it."""

    contrast: Array  # uint8 (height, width), from `compute_contrast_image`
    background_mask: Array  # float32 (height, width): 1 on visible background, 0 in the holes

    @classmethod
    def from_colour(cls, colour: Array, background_weight: Array) -> "FlowInput":
        """`colour` is linear float32 (height, width, 3); `background_weight` float32 (height, width), 0 on objects."""
        contrast = compute_contrast_image(colour, background_weight > 0)
        return cls(contrast, linstep(background_weight, *_CONFIG.background_weight_range))


def _measure_residual_flow(first: FlowInput, second: FlowInput, to_second: Array) -> tuple[Array, Array]:
    """Return the residual flow, and a mask of where it starts and ends on background. Both are at half size."""
    size = Size.from_image(first.contrast)
    flow_size = size.scale(0.5)
    stabilised = FlowInput(
        warp_perspective(second.contrast, to_second, size, cv2.BORDER_REPLICATE),
        warp_perspective(second.background_mask, to_second, size),
    )
    full_size_residual = estimate_dense_flow(mask_contrast(*first), mask_contrast(*stabilised), 1, smooth=True)
    residual = resize(full_size_residual, flow_size) * np.float32(0.5)
    ends_on_background = warp_flow(resize(stabilised.background_mask, flow_size), residual)
    return residual, erode(resize(first.background_mask, flow_size) * ends_on_background, _CONFIG.hole_margin)


def compute_round_trip_confidence(error: Array) -> Array:
    """Map a float32 forward-backward `error` of any shape, in flow pixels, to a confidence in (0, 1]."""
    return 1 / (1 + ((error * (1 / _CONFIG.round_trip_error_scale)) ** 2) ** 2)


def _check_consistency(flow: Array, reverse_flow: Array, points: Array, valid: Array) -> tuple[Array, Array]:
    """Return the confidence and the forward-backward error of the `flow` vectors that start at `points`.

    Where `valid` is 0, the confidence is 0 and the error is interpolated from the surroundings.
    """
    error = compute_magnitude(*cv2.split(flow + sample_image(reverse_flow, points + flow)))
    confidence = valid * compute_round_trip_confidence(error)
    error = np.minimum(error, _CONFIG.max_error)
    hole_error = push_pull(error, _CONFIG.completion_confidence * valid + _MIN_CONFIDENCE) + _CONFIG.unmeasured_error
    return confidence, mix(hole_error, error, valid)


def _to_flow_homographies(to_later: Array, frame_size: Size) -> list[Array]:
    """Return the forward and the backward homography in flow pixels."""
    to_half = make_resize_matrix(frame_size, frame_size.scale(0.5))
    return [to_half @ homography @ np.linalg.inv(to_half) for homography in (to_later, np.linalg.inv(to_later))]


def estimate_flow_pair(earlier: FlowInput, later: FlowInput, to_later: Array) -> Array:
    """Return the flow pair of two consecutive frames: float32 (2, height / 2, width / 2, 3), in flow pixels.

    `to_later` is the camera's (3, 3) homography between them. Only the residual flow is interpolated into holes, so
    a wide hole falls back on the homography.
    """
    size = Size.from_image(earlier.contrast)
    grid, homographies = make_pixel_grid(size.scale(0.5)), _to_flow_homographies(to_later, size)

    def add_camera_motion(residual: Array, direction: int) -> Array:
        return cv2.perspectiveTransform(grid + residual, homographies[direction]) - grid

    residuals, valid_masks = zip(
        _measure_residual_flow(earlier, later, to_later),
        _measure_residual_flow(later, earlier, np.linalg.inv(to_later)),
        strict=True,
    )
    flows = [add_camera_motion(residuals[direction], direction) for direction in (_FORWARD, _BACKWARD)]
    pair = []
    for direction, frame in enumerate((earlier, later)):
        confidence, error = _check_consistency(flows[direction], flows[1 - direction], grid, valid_masks[direction])
        contrast = blur(
            resize(np.abs(to_signed_contrast(frame.contrast)), Size.from_image(grid)), _CONFIG.contrast_sigma
        )
        texture_confidence = np.minimum(contrast / (2 * _CONFIG.half_confidence_contrast), 1)
        completed = push_pull(residuals[direction], confidence * texture_confidence + _MIN_CONFIDENCE)
        pair.append(cv2.merge([add_camera_motion(completed, direction), error]))
    return np.array(pair)


def complete_residual_flow(residual: Array, confidence: Array) -> Array:
    """Interpolate `residual` where `confidence` is 0, with the background's motion or a bystander's, not their mean.

    `residual` and the result are float32 (height, width, 2) in flow pixels. `confidence` is float32 (height, width)
    in [0, 1].
    """
    static_weight = 1 / (1 + (compute_magnitude(*cv2.split(residual)) * (1 / _CONFIG.bystander_speed)) ** 4)
    moving_weight, support = 1 - static_weight, _CONFIG.completion_confidence * confidence
    background_flow = push_pull(residual, support * static_weight + _MIN_CONFIDENCE)
    bystander_flow = push_pull(residual, support * moving_weight + _MIN_CONFIDENCE)
    bystander_fraction = push_pull(moving_weight, support + _MIN_CONFIDENCE)
    interpolated = mix(background_flow, bystander_flow, linstep(bystander_fraction, *_CONFIG.bystander_fraction_range))
    return mix(interpolated, residual, confidence)


def refine_flow_pair(coarse_pair: Array, earlier: FlowInput, later: FlowInput, to_later: Array, box: Box) -> Array:
    """Upsample `coarse_pair` to the flow pair of these frames, and measure it again at their full size inside `box`.

    `coarse_pair` is a float32 flow pair of any size; the result is (2, height / 2, width / 2, 3). `to_later` is the
    camera's (3, 3) homography, and `box` has even edges; both are in pixels of the frames. The holes are not masked
    out: they hold a smooth fill, which does little harm to the DIS patches that extend into it.
    """
    size = Size.from_image(earlier.contrast)
    flow_size, flow_box = size.scale(0.5), box.downscale(2)
    coarse_size = Size.from_image(coarse_pair[0])
    channel_scales = np.array([*np.divide(flow_size, coarse_size), flow_size.width / coarse_size.width], np.float32)
    pair = np.array([resize(flow, flow_size) * channel_scales for flow in coarse_pair])
    box_grid, corner = make_pixel_grid(flow_box.size), flow_box.corner

    valid_masks = []
    for flow, (first, second) in zip(pair, ((earlier, later), (later, earlier)), strict=True):
        initial = blur(flow[*flow_box.slices, :2].copy(), _CONFIG.initial_flow_sigma)
        warped = warp_flow(second.contrast, resize(2 * (corner + initial), box.size), kernel=cv2.INTER_CUBIC)
        full_size_correction = estimate_dense_flow(first.contrast[box.slices].copy(), warped, 0, smooth=True)
        correction = resize(full_size_correction, flow_box.size) * np.float32(0.5)
        corrected = correction + warp_flow(initial, correction)
        flow[*flow_box.slices, :2] = corrected
        end_points = 2 * (box_grid + corner + corrected) + 0.5
        ends_on_background = sample_image(second.background_mask, end_points, cv2.BORDER_CONSTANT)
        starts_on_background = resize(first.background_mask[box.slices], flow_box.size)
        valid_masks.append(erode(starts_on_background * ends_on_background, _CONFIG.refined_hole_margin))

    measured = pair[..., :2].copy()
    for direction, homography in enumerate(_to_flow_homographies(to_later, size)):
        flow = measured[direction][flow_box.slices]
        confidence, error = _check_consistency(flow, measured[1 - direction], box_grid + corner, valid_masks[direction])
        camera_flow = cv2.perspectiveTransform(box_grid, homography @ make_translation(*corner)) - box_grid - corner
        completed = camera_flow + complete_residual_flow(flow - camera_flow, confidence)
        pair[direction][flow_box.slices] = cv2.merge([completed, error])
    return pair


def get_step_flow(flow_pairs: Frames, index: int, step: int) -> Array:
    """Return float32 (height, width, 3): the flow and its error from frame `index` to `index + step`, for 1 or -1.

    `flow_pairs[n]` joins frames n and n + 1.
    """
    return flow_pairs[index][_FORWARD] if step > 0 else flow_pairs[index - 1][_BACKWARD]


def trace_points(flow_pairs: Frames, start: int, stop: int, points: Array) -> Iterator[tuple[int, Array, Array]]:
    """Follow `points` of frame `start` along the flow, forward or backward, up to and including frame `stop`.

    `points` is float32 (rows, columns, 2). For each frame after `start`, yields its index, the points there, and
    their accumulated error as float32 (rows, columns). All are in flow pixels.
    """
    step = 1 if stop > start else -1
    error = np.zeros(points.shape[:2], np.float32)
    for index in range(start, stop, step):
        dx, dy, step_error = cv2.split(sample_image(get_step_flow(flow_pairs, index, step), points))
        points, error = points + cv2.merge([dx, dy]), error + step_error
        yield index + step, points, error
