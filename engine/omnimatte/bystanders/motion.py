"""The bystanders' own flow: measured on their visible pixels, and extended in space and time to the hidden ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from omnimatte.background.clean_plate import BackgroundInputs
from omnimatte.bystanders.config import CONFIG
from omnimatte.bystanders.detection import MaskReader, compute_camera_flow, get_flow_size
from omnimatte.imaging import (
    Array,
    Box,
    Frames,
    Size,
    blur,
    compute_magnitude,
    encode_log,
    erode,
    linstep,
    mix,
    multiply_channels,
    push_pull,
    resize,
    to_grey,
    warp_flow,
)
from omnimatte.imaging.regions import Crop
from omnimatte.motion.chain import compute_round_trip_confidence
from omnimatte.motion.config import CONFIG as MOTION_CONFIG
from omnimatte.motion.flow import estimate_dense_flow

_CONFIG = CONFIG.motion
_MIN_CONFIDENCE = 1e-8  # keeps push-pull defined where nothing is measured
_PRIOR_SCALE = 1 / 4  # of the flow size, at which other frames' motion is interpolated


@dataclass(frozen=True)
class BystanderInputs:
    """All that the bystander layer reads of a shot. The functions take a frame index, and load or compute on access."""

    background: BackgroundInputs
    get_masks: MaskReader
    get_bystander_mask: Callable[[int], Crop | None]  # from `find_bystanders`
    get_measured_motion: Callable[[int], list[Crop]]  # from `measure_motion`
    flow_pairs: Frames  # from `complete_motion`


def list_search_indices(shot: BystanderInputs, index: int) -> list[int]:
    """Return the frames round frame `index` in which a bystander that it hides can be visible."""
    offsets = [sign * 2**level for level in range(int(math.log2(CONFIG.max_frame_distance))) for sign in (-1, 1)]
    return shot.background.camera.get_neighbour_indices(index, offsets)


def measure_motion(shot: BystanderInputs, index: int) -> list[Crop]:
    """Return the bystanders' forward and backward motion between frames `index` and `index + 1`.

    Each has three channels: x and y against the camera, and a confidence in [0, 1]. The list is empty unless both
    frames show a bystander.
    """
    indices = index, index + 1
    masks = [mask for frame_index in indices if (mask := shot.get_bystander_mask(frame_index))]
    if len(masks) < 2:
        return []
    size = masks[0].size
    object_box = Box.from_mask(shot.get_masks(index).objects > 0) or masks[0].box
    box = masks[0].box.merge(masks[1].box).expand(CONFIG.margin, size)
    box = box.intersect(object_box.expand(2 * CONFIG.margin, size)) or box
    visibilities = [shot.get_masks(frame_index).visibility[box.slices] for frame_index in indices]

    greys = []
    for frame_index, visibility in zip(indices, visibilities, strict=True):
        level = encode_log(to_grey(shot.background.reduced_colours[frame_index][box.upscale(2).slices]))
        level = push_pull(level, resize(visibility, box.size.scale(2)) + _MIN_CONFIDENCE)
        greys.append(cv2.convertScaleAbs(level, alpha=255))
    flows = [
        resize(estimate_dense_flow(first, second, 0, smooth=True), box.size) / 2
        for first, second in (greys, greys[::-1])
    ]

    motions = []
    for source, target in ((0, 1), (1, 0)):
        flow = flows[source]
        error = compute_magnitude(*cv2.split(flow + warp_flow(flows[target], flow)))
        valid_mask = erode(visibilities[source] * warp_flow(visibilities[target], flow), 1)
        confidence = valid_mask * masks[source].extract(box) * compute_round_trip_confidence(error)
        residual = flow - compute_camera_flow(shot.background, indices[source], indices[target])[box.slices]
        motions.append(Crop(size, box, cv2.merge([residual, confidence])))
    return motions


def _interpolate_motion(weighted_motion: Array) -> Array:
    """Fill (height, width, 3) `weighted_motion`, which is x and y times a confidence, and that confidence."""
    confidence = weighted_motion[..., 2]
    residual = multiply_channels(weighted_motion[..., :2], 1 / (confidence + _MIN_CONFIDENCE))
    return push_pull(
        residual, MOTION_CONFIG.chain.completion_confidence * np.minimum(confidence, 1) + _MIN_CONFIDENCE**2
    )


def _weight_motion(motion: Crop) -> Array:
    x, y, confidence = cv2.split(motion.to_image())
    return cv2.merge([x * confidence, y * confidence, confidence])


def complete_motion(shot: BystanderInputs, index: int) -> Array:
    """Return a flow pair for frames `index` and `index + 1`, in which each pixel moves with the nearest bystander.

    It is float32 (2, height, width, 3), with an error channel of 0. Where no bystander is visible nearby, the motion
    against the camera is that of earlier and later frames.
    """
    size, pair = get_flow_size(shot.background.size), []
    last_index = shot.background.camera.get_segment(index)[-1]
    others = {
        other: shot.get_measured_motion(other) for other in list_search_indices(shot, index) if other < last_index
    }
    measured = shot.get_measured_motion(index)
    for direction, indices in enumerate(((index, index + 1), (index + 1, index))):
        prior = np.zeros((*size.scale(_PRIOR_SCALE)[::-1], 3), np.float32)
        for other_index, motions in others.items():
            if motions:
                prior += resize(_weight_motion(motions[direction]), Size.from_image(prior)) / abs(other_index - index)
        residual = resize(_interpolate_motion(prior), size)
        if measured:
            weighted = _weight_motion(measured[direction])
            support = linstep(blur(weighted[..., 2].copy(), CONFIG.margin), *_CONFIG.support_range)
            residual = mix(residual, _interpolate_motion(weighted), support)
        pair.append(
            cv2.merge([compute_camera_flow(shot.background, *indices) + residual, np.zeros(size[::-1], np.float32)])
        )
    return np.array(pair)
