"""The separator network's input for one object in one frame. Training builds its inputs with this module too."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Frames,
    Size,
    blur,
    compute_centroid,
    compute_distance_transform,
    compute_max_of_others,
    dilate,
    make_translation,
    to_grey,
    warp_perspective,
)
from omnimatte.separation import history
from omnimatte.separation.components import find_touching_labels, label_components
from omnimatte.separation.config import CONFIG
from omnimatte.separation.history import HISTORY_CHANNEL_COUNT, ProxyClip, compress_range

_CONFIG = CONFIG.features

CHANNEL_COUNT = HISTORY_CHANNEL_COUNT + 20
RGB_START_CHANNELS = (0, 5, HISTORY_CHANNEL_COUNT)  # the first channel of each RGB triple
MASK_CHANNEL = HISTORY_CHANNEL_COUNT + 3  # the channel of the object's mask
X_COORDINATE_CHANNEL = HISTORY_CHANNEL_COUNT + 5  # the channel of the x coordinate, which a horizontal flip negates
_PLATE_SCALE = 1.6  # from encoded colour to the network's range, which starts at -1
_LUMA_ERROR_HALF_POINT = 0.05  # the luma difference that `compress_range` maps to 0.5


class NeighbourFrame(NamedTuple):
    """A frame near the target frame, or at offset 0 the target itself."""

    offset: int
    residual_image: Array  # from `build_residual_image`
    masks: Array  # (mask_count, height, width) in [0, 1]
    from_target: Array  # 3x3 homography from the target frame to this one


class _StabilisedFeatures(NamedTuple):
    """Means over neighbouring frames that are stabilised on one object. Each is (height, width)."""

    near_darkening: Array
    near_brightening: Array
    far_darkening: Array
    far_brightening: Array
    luma_error: Array  # mean absolute difference from the target frame
    contrast: Array  # of the mean luma against its surroundings
    near_support: Array  # fraction of the near frames that show the pixel
    trail: Array  # the object's masks in those frames, aligned by the camera and fading with time


def build_residual_image(pixel_history: Array, weighted_proxy: Array) -> Array:
    """Pack the part of a frame's `pixel_history` and `weighted_proxy` that its neighbours read.

    Returns float32 (height, width, 4): compressed darkening and brightening in [0, 1), encoded luma, and 1. All four
    are 0 where no background is visible.
    """
    visible_mask = (weighted_proxy[..., 3] > 0).astype(np.float32)
    luma = to_grey(cv2.cvtColor(weighted_proxy, cv2.COLOR_RGBA2RGB))
    darkening, brightening = pixel_history[history.DARKENING_CHANNEL], pixel_history[history.BRIGHTENING_CHANNEL]
    return cv2.merge([darkening, brightening, luma * visible_mask, visible_mask])


def list_neighbour_frames(clip: ProxyClip, residual_images: Frames, frame_index: int) -> list[NeighbourFrame]:
    """List frame `frame_index` and its neighbours, in order. Only even offsets of `residual_images` are read."""
    distances = {0, *_CONFIG.near_frame_offsets, *_CONFIG.far_frame_offsets}
    indices = sorted({frame_index + direction * frame_count for frame_count in distances for direction in (-1, 1)})
    return [
        NeighbourFrame(
            index - frame_index, residual_images[index], clip.masks[index], clip.get_homography(frame_index, index)
        )
        for index in indices
        if index in clip.frames
    ]


def _average_residual_images(total: Array, prior_count: float) -> list[Array]:
    """From a sum of residual images, return the mean darkening, brightening and luma, and the frame count."""
    *sums, frame_count = cv2.split(total)
    return [channel_sum / (frame_count + prior_count) for channel_sum in sums] + [frame_count]


def _compute_stabilised_features(
    target: NeighbourFrame, neighbours: Sequence[NeighbourFrame], object_index: int
) -> _StabilisedFeatures:
    """Average `neighbours` in the object's own coordinates: its effects stay sharp, while everything else blurs."""
    mask, luma = target.masks[object_index], target.residual_image[..., 2]
    size, centre = Size.from_image(mask), compute_centroid(mask)
    near_total, far_total = np.zeros((2, size.height, size.width, 4), np.float32)
    trail, total_luma_error = np.zeros((2, *mask.shape), np.float32)
    for offset, residual_image, masks, from_target in neighbours:
        neighbour_centre = compute_centroid(masks[object_index])
        if neighbour_centre is None or not offset:
            continue
        decay = np.float32(np.exp(-abs(offset) / _CONFIG.trail_decay_frames))
        np.maximum(trail, warp_perspective(masks[object_index], from_target, size) * decay, out=trail)
        if centre is None:
            continue
        if abs(offset) in _CONFIG.near_frame_offsets:
            warped = warp_perspective(residual_image, make_translation(*(neighbour_centre - centre)), size)
            total_luma_error += np.abs(warped[..., 2] - luma * warped[..., 3])
            near_total += warped
        x, _, w = np.linalg.inv(from_target) @ [*neighbour_centre, 1]
        if abs(offset) in _CONFIG.far_frame_offsets and w > 0:
            far_total += warp_perspective(residual_image, from_target @ make_translation(x / w - centre[0], 0), size)

    darkening, brightening, mean_luma, frame_count = _average_residual_images(near_total, _CONFIG.near_prior_count)
    far_darkening, far_brightening, _, _ = _average_residual_images(far_total, _CONFIG.far_prior_count)
    visible_mask, sigma = np.minimum(frame_count, 1), _CONFIG.contrast_sigma
    surrounding_luma = blur(mean_luma * visible_mask, sigma) / (blur(visible_mask, sigma) + 1e-3)
    return _StabilisedFeatures(
        near_darkening=darkening,
        near_brightening=brightening,
        far_darkening=far_darkening,
        far_brightening=far_brightening,
        luma_error=compress_range(total_luma_error / (frame_count + _CONFIG.near_prior_count), _LUMA_ERROR_HALF_POINT),
        contrast=compress_range(mean_luma - surrounding_luma) * visible_mask,
        near_support=frame_count / (2 * len(_CONFIG.near_frame_offsets)),
        trail=trail,
    )


def _compute_connectivity(residual: Array, mask: Array, thresholds: Sequence[float]) -> Array:
    """Return the fraction of `thresholds` at which a path of `residual` above it connects each pixel to `mask`.

    This gives the network connectivity beyond its receptive field.
    """
    contact_region = dilate(mask, _CONFIG.contact_radius) > _CONFIG.mask_threshold
    connected_count = np.zeros_like(residual)
    if contact_region.any():
        for threshold in thresholds:
            label_count, labels = label_components((residual > threshold) | contact_region)
            connected_count += np.take(find_touching_labels(labels, label_count, contact_region), labels)
    return connected_count * np.float32(1 / len(thresholds))


def _compute_object_coordinates(mask: Array) -> Array:
    """Return (3, height, width): x from the centroid, y from the lowest row, and proximity, scaled by object size."""
    size, coordinates = Size.from_image(mask), np.zeros((3, *mask.shape), np.float32)
    object_region = mask > _CONFIG.mask_threshold
    if (box := Box.from_mask(object_region)) and (centre := compute_centroid(mask)) is not None:
        extent = np.sqrt(mask.sum())
        coordinates[0] = compress_range(np.arange(size.width) - centre[0], 2 * extent)
        coordinates[1] = compress_range(np.arange(size.height) - box.bottom, extent)[:, None]
        coordinates[2] = 1 - compress_range(compute_distance_transform(object_region), extent)
    return coordinates


def build_network_input(
    pixel_history: Array, weighted_proxy: Array, neighbours: Sequence[NeighbourFrame], object_index: int
) -> Array:
    """Return the separator's input for one object: float32 (CHANNEL_COUNT, height, width) in [-1, 1].

    The arguments come from `compute_pixel_history`, `build_weighted_proxy` and `list_neighbour_frames`. The channels
    are the history (20), the encoded plate (3), the object's mask, the other masks, object coordinates (3),
    `_StabilisedFeatures` (8) and connectivity (4).
    """
    target = next(neighbour for neighbour in neighbours if not neighbour.offset)
    mask, other_masks = target.masks[object_index], compute_max_of_others(target.masks, object_index)
    coordinates = _compute_object_coordinates(mask)
    stabilised = _compute_stabilised_features(target, neighbours, object_index)

    darkening, brightening = pixel_history[history.DARKENING_CHANNEL], pixel_history[history.BRIGHTENING_CHANNEL]
    stabilised_darkening = np.maximum(stabilised.near_darkening, stabilised.far_darkening)
    persistent_darkening = np.sqrt(dilate(darkening, 1) * stabilised_darkening)
    connectivity = [
        _compute_connectivity(darkening, mask, _CONFIG.connectivity_thresholds),
        _compute_connectivity(brightening, mask, _CONFIG.connectivity_thresholds),
        _compute_connectivity(persistent_darkening, mask, _CONFIG.connectivity_thresholds),
        _compute_connectivity(darkening, other_masks, _CONFIG.other_connectivity_thresholds),
    ]
    plate = np.minimum(weighted_proxy[..., :3].transpose(2, 0, 1) * _PLATE_SCALE - 1, 1)
    return np.array([*pixel_history, *plate, mask, other_masks, *coordinates, *stabilised, *connectivity], np.float32)
