"""A shot at the network's size: colours, masks, flow, flow confidence and the camera."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from omnimatte.effects.canvas import compute_warped_bounds
from omnimatte.errors import InputError
from omnimatte.fitted import features
from omnimatte.fitted.description import Description, compute_mask_moments, compute_thumbnail
from omnimatte.imaging import Array, Size, make_resize_matrix, make_translation, resize, sanitize_rgb, warp_flow
from omnimatte.motion import matching, tracking
from omnimatte.progress import Progress
from omnimatte.separation.mattes import compute_proxy_size
from omnimatte.shot.exposure import measure_exposure_gain
from omnimatte.shot.inputs import Inputs
from torch import Tensor

from omnimatte_export.fit.config import CONFIG, MIN_SIDE, NETWORK_STRIDE

# The channels of `Footage.frames`.
COLOURS = slice(0, 3)  # network colours, in [-1, 1]
FLOW = slice(3, 5)  # to the next frame, in pixels
FLOW_CONFIDENCE = slice(5, 6)  # in [0, 1]; zero outside the masks
MASKS = slice(6, None)  # in [0, 1], back to front


class Footage(NamedTuple):
    description: Description
    canvas_size: Size
    frames: Tensor  # float16 (frame_count, 6 + object_count, height, width)


def compute_flow_confidence(colours: Array, next_colours: Array, forward_flow: Array, backward_flow: Array) -> Array:
    """Return the supplement's equation 1 without its mask factor, as float32 (height, width) in [0, 1].

    The colours are float32 (height, width, 3) in [-1, 1], and the flows float32 (height, width, 2) in pixels.
    """
    round_trip_error = np.linalg.norm(forward_flow + warp_flow(backward_flow, forward_flow), axis=2)
    photometric_error = np.abs(warp_flow(next_colours, forward_flow) - colours).sum(2) * 127.5
    return np.maximum(1 - round_trip_error, 0) * (photometric_error < CONFIG.published.photometric_threshold)


def _build_canvas(to_first_frame: Array, size: Size, plate_name: str) -> tuple[Size, Array]:
    """Return the canvas's size, and (frame_count, 3, 3) homographies from pixels to the canvas, in [-1, 1].

    The canvas lies in the plane of the middle frame.
    """
    to_middle_frame = np.linalg.inv(to_first_frame[len(to_first_frame) // 2]) @ to_first_frame
    if (corners := compute_warped_bounds(to_middle_frame, size)) is None:
        raise InputError(f"{plate_name}: the camera turns too far for one flat canvas; fit a shorter range")
    top_left, bottom_right = corners[:2], corners[2:]
    extent = Size(*(int(side) for side in bottom_right - top_left))
    normalisation = (
        make_translation(-1, -1)
        @ np.diag([2 / extent.width, 2 / extent.height, 1])
        @ make_translation(*(0.5 - top_left))
    )
    scale = min(1, np.sqrt(CONFIG.max_canvas_frames * size.area / extent.area))
    canvas_size = Size(*(max(MIN_SIDE, side) for side in extent.scale(scale, NETWORK_STRIDE)))
    return canvas_size, normalisation @ to_middle_frame


def _to_tensor(image: Array) -> Tensor:
    """Convert (height, width) or (height, width, channels) to (channels, height, width)."""
    return torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)


def read_footage(inputs: Inputs, depth_order: Sequence[int], size: Size, progress: Progress) -> Footage:
    """Read the shot, track its camera and estimate its flow. `depth_order` lists object indices, back to front."""
    plate, proxy = inputs.plate, compute_proxy_size(inputs.plate.size, 1)
    exposure = measure_exposure_gain(lambda index: plate.read(plate.frames[index]), len(plate.frames))
    channel_count = MASKS.start + len(depth_order)
    frames = torch.zeros(len(plate.frames), channel_count, size.height, size.width, dtype=torch.float16)
    tracking_features, thumbnails, mask_moments = [], [], []
    previous_image = None
    for index, frame_number in enumerate(progress.track("read", plate.frames)):
        linear = sanitize_rgb(plate.read(frame_number), exposure)
        masks = inputs.read_masks(frame_number)[list(depth_order)]
        tracking_features.append(matching.detect_features(resize(linear, proxy), resize(masks.max(0), proxy)))
        thumbnails.append(compute_thumbnail(linear))
        mask_moments.append(compute_mask_moments(masks))
        frames[index, COLOURS] = _to_tensor(features.encode_colours(resize(linear, size)))
        frames[index, MASKS] = _to_tensor(np.dstack([resize(mask, size) for mask in masks]))

        image = features.prepare_flow_image(linear)
        if previous_image is not None:
            forward_flow = features.estimate_flow(previous_image, image)
            backward_flow = features.estimate_flow(image, previous_image)
            confidence = compute_flow_confidence(previous_image, image, forward_flow, backward_flow)
            frames[index - 1, FLOW] = _to_tensor(features.resize_flow(forward_flow, size))
            frames[index - 1, FLOW_CONFIDENCE] = _to_tensor(resize(confidence, size))
            # The last frame has no successor: it keeps its negated backward flow, with zero confidence.
            frames[index, FLOW] = _to_tensor(-features.resize_flow(backward_flow, size))
        previous_image = image
    frames[:, FLOW_CONFIDENCE] *= frames[:, MASKS].amax(1, keepdim=True)

    proxy_homographies = np.array(tracking.track_features(tracking_features))
    to_first_frame = make_resize_matrix(proxy, size) @ proxy_homographies @ make_resize_matrix(size, proxy)
    canvas_size, to_canvas = _build_canvas(to_first_frame, size, plate.clip.source)
    description = Description(
        layers=[inputs.layer_names[object_index] for object_index in depth_order],
        first=plate.frames[0],
        size=size,
        exposure=exposure,
        to_canvas=to_canvas.reshape(-1, 9).tolist(),
        thumbnails=thumbnails,
        outlines=mask_moments,
    )
    return Footage(description, canvas_size, frames)
