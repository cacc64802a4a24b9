"""Registering a clean frame that the artist supplies to a frame of the plate.

A *painted* clean frame is a plate frame with the objects retouched away: it needs no warp, and only its paint
outweighs the plate. A *photographed* one needs a homography, and counts everywhere.

All images are at the proxy size: colours are linear float32 (height, width, 3), and masks float32 (height, width),
0 or 1. `opaque` marks the clean frame's usable pixels, and `unoccluded` a plate frame's visible background.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.errors import InputError
from omnimatte.imaging import (
    Array,
    Frames,
    Size,
    blur,
    compute_channel_max,
    dilate,
    encode_log,
    erode,
    resize,
    to_float,
    to_grey,
    warp_perspective,
)
from omnimatte.motion.config import CONFIG as MOTION_CONFIG
from omnimatte.motion.contrast import compute_contrast_image

_CONFIG = CONFIG.registration
_FrameReader = Callable[[int], tuple[Array, Array]]  # from a frame index to its colour and its `unoccluded` mask


class CleanFrameRegistration(NamedTuple):
    mismatch: float  # 0 for the same view, about 1 for another, and infinite without enough overlap
    frame_index: int  # of the plate
    to_frame: Array  # float64 (3, 3): the homography from the clean frame to that frame
    paint_mask: Array  # float32 (height, width), 0 or 1: where the clean frame outweighs the plate


class _Features(NamedTuple):
    points: Array
    descriptors: Array | None  # None without any points


def _measure_mismatch(clean: Array, opaque: Array, colour: Array, unoccluded: Array, to_frame: Array) -> float:
    """Return the normalised difference after the warp `to_frame`. It ignores exposure."""
    from_frame, size = np.linalg.inv(to_frame), Size.from_image(unoccluded)
    overlap = erode(warp_perspective(opaque, from_frame, size) * unoccluded, 2) > 0.5
    if overlap.sum() < _CONFIG.min_overlap_fraction * opaque.sum():
        return np.inf
    warped = warp_perspective(clean, from_frame, size, cv2.BORDER_REPLICATE)
    clean_level, plate_level = (blur(encode_log(to_grey(image)), 1)[overlap] for image in (warped, colour))
    clean_level, plate_level = clean_level - np.median(clean_level), plate_level - np.median(plate_level)
    contrast = np.abs(clean_level).mean() + np.abs(plate_level).mean() + _CONFIG.mismatch_floor
    return float(np.abs(clean_level - plate_level).mean() / contrast)


def _detect_features(colour: Array, mask: Array) -> _Features:
    detector, inner_mask = cv2.SIFT.create(_CONFIG.feature_count), (erode(mask, 2) > 0.5).view(np.uint8)
    keypoints, descriptors = detector.detectAndCompute(compute_contrast_image(colour), inner_mask)
    return _Features(np.array([keypoint.pt for keypoint in keypoints]), descriptors)


def _match_features(source: _Features, target: _Features) -> Array | None:
    """Return the RANSAC homography from `source` to `target`, or None with too few matches."""
    min_match_count = MOTION_CONFIG.tracking.min_match_count
    if source.descriptors is None or target.descriptors is None:
        return None
    matches = cv2.BFMatcher(crossCheck=True).match(source.descriptors, target.descriptors)
    if len(matches) < min_match_count:
        return None
    source_points = source.points[[match.queryIdx for match in matches]]
    target_points = target.points[[match.trainIdx for match in matches]]
    homography, inliers = cv2.findHomography(source_points, target_points, cv2.RANSAC, _CONFIG.ransac_threshold)
    return homography if homography is not None and inliers.sum() >= min_match_count else None


def _detect_paint(clean: Array, opaque: Array, colour: Array, unoccluded: Array) -> tuple[float, Array]:
    """Return the cost of assuming that `clean` was painted on this frame, infinite if it was not, and the paint."""
    overlap = opaque * unoccluded > 0.5
    if not overlap.any():
        return np.inf, opaque
    # The images are compared on luma, which a lossy file preserves best.
    lumas = [blur(cv2.cvtColor(np.sqrt(image), cv2.COLOR_RGB2GRAY), _CONFIG.luma_sigma) for image in (clean, colour)]
    difference = encode_log(lumas[0] ** 2) - encode_log(lumas[1] ** 2)
    change = np.abs(difference - np.median(difference[overlap]))
    clean_edges, plate_edges = (dilate(luma, 2) - erode(luma, 2) for luma in lumas)
    is_edge = clean_edges >= np.quantile(clean_edges[overlap], _CONFIG.edge_quantile)  # flat areas match any view
    noise = float(np.median(change[overlap & is_edge]))
    if noise > _CONFIG.max_retouch_noise:
        return np.inf, opaque

    ringing = _CONFIG.ringing_fraction * np.minimum(clean_edges, plate_edges)
    threshold = max(_CONFIG.min_paint_change, _CONFIG.paint_noise_factor * noise) + ringing
    object_colour_change = compute_channel_max(np.abs(encode_log(clean) - encode_log(colour))) * (1 - unoccluded)
    is_recoloured = object_colour_change > _CONFIG.colour_change_factor * _CONFIG.min_paint_change
    is_painted = ((change > threshold) | is_recoloured) & (opaque > 0.5)
    paint = dilate(is_painted.view(np.uint8), _CONFIG.paint_dilation_radius)
    # With a static camera every frame nearly matches, but the wrong ones also differ away from their objects.
    labels = cv2.connectedComponents(paint)[1]
    is_detached = ~np.isin(labels, [0, *np.unique(labels[unoccluded < 0.5])])
    detached_fraction, painted_fraction = float(is_detached.mean()), float(paint.mean())
    cost = noise + _CONFIG.detached_change_cost * detached_fraction + _CONFIG.paint_area_cost * painted_fraction
    return cost, erode(paint, _CONFIG.paint_erosion_radius).astype(np.float32)


def _iterate_registrations(
    clean: Array, opaque: Array, indices: Sequence[int], read_frame: _FrameReader
) -> Iterator[CleanFrameRegistration]:
    """Yield a photographed frame's hypotheses: the identity to every frame, and a SIFT homography to a few."""
    features, stride = _detect_features(clean, opaque), -(-len(indices) // _CONFIG.searched_frame_count)
    for position, index in enumerate(indices):
        colour, unoccluded = read_frame(index)
        homographies: list[Array | None] = [np.eye(3)]
        if position % stride == 0:
            homographies.append(_match_features(features, _detect_features(colour, unoccluded)))
        for to_frame in homographies:
            if to_frame is not None:
                yield CleanFrameRegistration(
                    _measure_mismatch(clean, opaque, colour, unoccluded, to_frame), index, to_frame, opaque
                )


def _find_best_registration(
    clean: Array, opaque: Array, indices: Sequence[int], read_frame: _FrameReader
) -> CleanFrameRegistration:
    best_index = min(indices, key=lambda index: _detect_paint(clean, opaque, *read_frame(index))[0])
    cost, paint_mask = _detect_paint(clean, opaque, *read_frame(best_index))
    if np.isfinite(cost):
        return CleanFrameRegistration(0, best_index, np.eye(3), paint_mask)
    registrations = _iterate_registrations(clean, opaque, indices, read_frame)
    return min(registrations, key=lambda registration: registration.mismatch)


def find_transparent_pixels(pixels: Array, size: Size) -> Array:
    """Return where float RGBA (height, width, 4) `pixels` is not opaque, as a float32 mask of `size` with 0 or 1."""
    return (resize(to_float(pixels)[..., 3], size) <= _CONFIG.opaque_threshold).astype(np.float32)


def register_clean_frame(
    name: str, clean: Array, opaque: Array, pinned_index: int | None, colours: Frames, masks: Frames, indices: range
) -> CleanFrameRegistration:
    """Register `clean` to the plate frame among `indices` that it matches best, or to frame `pinned_index`.

    `clean` and the plate's `colours` are linear float32 (height, width, 3). `opaque` is float32 (height, width), and
    `masks` holds float32 (count, height, width) object masks, all in [0, 1]. An image that matches no frame raises
    `InputError` with its `name`, unless it is pinned: then it is used without a warp.
    """

    def read_frame(index: int) -> tuple[Array, Array]:
        unoccluded = dilate(masks[index].max(0), _CONFIG.object_margin) < _CONFIG.object_threshold
        return colours[index], unoccluded.astype(np.float32)

    candidate_indices = indices if pinned_index is None else [pinned_index]
    registration = _find_best_registration(clean, opaque, candidate_indices, read_frame)
    if registration.mismatch <= _CONFIG.max_mismatch:
        return registration
    if pinned_index is None:
        raise InputError(f"{name}: matches no frame of the plate; give its frame number, as --clean FRAME=PICTURE")
    return registration._replace(to_frame=np.eye(3))
