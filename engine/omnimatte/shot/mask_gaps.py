"""Mask dropouts: finding short runs of empty masks, and bridging them where the plate still shows the object.

The mask on each side of a gap is propagated through it, frame by frame: masked template matching finds the object's
translation, and dense optical flow its deformation. The object's colours are warped with the mask and compared with
the plate. A frame in which too few of them match stays empty, as the object is occluded, out of frame or cut away.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_centroid,
    compute_channel_max,
    compute_local_mean,
    dilate,
    encode_log,
    erode,
    resize,
    sanitize_rgb,
    to_grey,
    warp_flow,
)
from omnimatte.imaging.regions import Crop
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.masks import Masks
from omnimatte.media.sources import EXACT
from omnimatte.motion import flow
from omnimatte.shot import config, exposure

CONFIG = config.CONFIG.mask_gaps
_EPSILON = 1e-9


class MaskGap(NamedTuple):
    """The frames strictly between `previous_index` and `next_index`, on which one object's mask is empty."""

    object_index: int
    previous_index: int
    next_index: int

    @property
    def indices(self) -> range:
        return range(self.previous_index + 1, self.next_index)


# The result of `bridge_gap` for each gap.
Bridges = Mapping[MaskGap, Sequence[Crop | None]]


class _Frame(NamedTuple):
    """The search region of one frame, at the working resolution. Masks are float32 (height, width) in [0, 1]."""

    colour: Array  # float32 (height, width, 3), encoded, at the exposure of the frame before the gap
    mask: Array
    other_masks: Array  # the union of all other objects


def find_empty_runs(areas: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the frame indices on either side of each short run of empty masks, given a mask area for each frame."""
    next_index = 0
    for previous_index, area in enumerate(areas):
        if previous_index < next_index or not area:
            continue
        following_areas = areas[previous_index + 1 : previous_index + 2 + CONFIG.max_gap_frames]
        is_present = [other_area > CONFIG.empty_area_fraction * area for other_area in following_areas]
        length = is_present.index(True) if any(is_present) else 0
        if length and max(following_areas[:length]) <= CONFIG.empty_area_fraction * following_areas[length]:
            next_index = previous_index + length + 1
            yield previous_index, next_index


def find_gaps(sources: Sequence[Masks]) -> list[MaskGap]:
    """Return the gaps of the surveyed `sources`, without reading a file. Objects are indexed across all sources."""
    objects = [(source, areas) for source in sources for areas in source.object_areas]
    return [
        MaskGap(object_index, *ends)
        for object_index, (source, areas) in enumerate(objects)
        if EXACT not in source.clip.modifiers
        for ends in find_empty_runs(areas)
    ]


def _measure_object_size(mask: Array) -> float:
    """Return the geometric mean of the sides of the mask's bounding box, in pixels."""
    box = Box.from_mask(mask > 0.5)
    return float(np.sqrt(box.size.area)) if box else 0


def _get_surroundings(mask: Array) -> Array:
    """Return a boolean ring of background around `mask`, as wide as the search radius."""
    return (dilate(mask, _get_search_radius(mask)) > 0.5) & (mask < 0.5)


def _get_search_radius(mask: Array) -> int:
    return round(CONFIG.search_radius_fraction * max(_measure_object_size(mask), CONFIG.min_object_size))


def _classify_colours(colour: Array, anchors: Sequence[_Frame]) -> Array:
    """Return float32 (height, width) in [0, 1]: how specific each pixel of `colour` is to the object of `anchors`.

    It is 0 for a colour that is at least as frequent around the masks as inside them, and 1 for one found only inside.
    """
    bins = CONFIG.histogram_bins

    def quantize_colours(colours: Array) -> Array:
        return np.clip(colours * bins, 0, bins - 1).astype(np.int32) @ [bins * bins, bins, 1]

    def compute_histogram(samples: Sequence[Array]) -> Array:
        colours = np.concatenate(samples)
        return np.bincount(quantize_colours(colours), minlength=bins**3) / max(len(colours), 1)

    inside = compute_histogram([anchor.colour[anchor.mask > 0.5] for anchor in anchors])
    outside = compute_histogram([anchor.colour[_get_surroundings(anchor.mask)] for anchor in anchors])
    specificity = np.maximum(inside - outside, 0) / (inside + _EPSILON)
    return specificity.astype(np.float32)[quantize_colours(colour)]


def _estimate_residual_threshold(anchor: _Frame) -> float:
    """Scale the threshold with the typical residual between the object and its surroundings."""
    inside, outside = anchor.colour[anchor.mask > 0.5], anchor.colour[_get_surroundings(anchor.mask)]
    if not len(outside):
        return CONFIG.residual_threshold_range[0]
    paired = outside[np.random.default_rng(0).integers(len(outside), size=len(inside))]
    contrast = np.median(np.abs(inside - paired).max(axis=1))
    return float(np.clip(CONFIG.residual_contrast_fraction * contrast, *CONFIG.residual_threshold_range))


def _translate_image(image: Array, shift: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
    return cv2.warpAffine(image, np.c_[np.eye(2), shift], Size.from_image(image), borderMode=border)


def _match_template(source: _Frame, target: _Frame, expected_shift: Array, max_residual: float) -> Array:
    """Return the integer (x, y) shift, near `expected_shift`, at which the object of `source` best matches `target`.

    Each pixel's residual is truncated at `max_residual`, so that an occluder does not displace the match.
    """
    box = Box.from_mask(source.mask > 0.5)
    assert box is not None
    radius = _get_search_radius(source.mask) + round(CONFIG.speed_tolerance * float(np.hypot(*expected_shift)))
    first_shift = np.rint(expected_shift) - radius
    window_to_frame = np.c_[np.eye(2), box.corner + first_shift]
    window_size = box.size.width + 2 * radius, box.size.height + 2 * radius
    window = cv2.warpAffine(
        target.colour, window_to_frame, window_size, flags=cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )
    template, points = source.colour[box.slices], np.argwhere(source.mask[box.slices] > 0.5)
    side = 2 * radius + 1
    costs = np.zeros((side, side), np.float32)
    for row, column in np.random.default_rng(0).permutation(points)[: CONFIG.template_point_count]:
        residual = to_grey(
            cv2.absdiff(window[row : row + side, column : column + side], np.r_[template[row, column], 0.0])
        )
        costs += np.minimum(residual, max_residual)
    return first_shift + cv2.minMaxLoc(costs)[2]


def _to_luma_bytes(colour: Array) -> Array:
    return cv2.convertScaleAbs(to_grey(colour), alpha=200)  # leaves headroom above white


def _measure_texture_similarity(first: Array, second: Array, matches: Array, weight: Array) -> float:
    """Return the contrast-structure term of SSIM (Wang et al. 2004), in [-1, 1], of two images' band-passed luma.

    It rejects an occluder that has the object's colour, but not its texture. Only the pixels of `matches` are
    filtered, so that the edge of a partial occluder does not count. `weight` is each pixel's part in the result.
    """
    fine_sigma, coarse_sigma = CONFIG.texture_sigmas
    first, second = (
        compute_local_mean(luma, matches, fine_sigma) - compute_local_mean(luma, matches, coarse_sigma)
        for luma in (to_grey(first), to_grey(second))
    )
    noise_energy = CONFIG.texture_noise**2 * weight.sum() + _EPSILON
    covariance, energy = (weight * first * second).sum(), (weight * (first * first + second * second)).sum()
    return float((2 * covariance + noise_energy) / (energy + noise_energy))


def _is_visible(visible_fraction: float, texture_similarity: float) -> bool:
    """The less of the object matches, the more likely is a chance match, so the closer its texture must be."""
    min_similarity = np.interp(visible_fraction, CONFIG.visible_fraction_range, CONFIG.min_texture_similarities)
    return bool(visible_fraction >= CONFIG.visible_fraction_range[0] and texture_similarity >= min_similarity)


def _propagate_mask(anchor: _Frame, frames: Sequence[_Frame], end: _Frame) -> Iterator[Array]:
    """Yield the visible part of the object of `anchor` in each of `frames`, which lead up to the other anchor, `end`.

    A frame that does not show the object gets zeros, and is skipped over.
    """
    start_position, end_position = compute_centroid(anchor.mask), compute_centroid(end.mask)
    # A full-frame mask is a tracker failure of its own, and would match any frame.
    is_usable = 0 < np.mean(anchor.mask > 0.5) < CONFIG.max_anchor_fraction
    if start_position is None or end_position is None or not is_usable:
        yield from (np.zeros_like(frame.mask) for frame in frames)
        return
    velocity = (end_position - start_position) / (len(frames) + 1)
    threshold = _estimate_residual_threshold(anchor)
    # A loose mask includes background, which still matches when the object has gone, so it must not count.
    weight = _classify_colours(anchor.colour, [anchor]) * anchor.mask
    total_weight = float(weight.sum()) + _EPSILON
    source, source_step = anchor, 0
    for step, frame in enumerate(frames, 1):
        shift = _match_template(source, frame, velocity * (step - source_step), threshold)
        shifted_colour = _translate_image(source.colour, shift)
        to_source = flow.estimate_dense_flow(
            _to_luma_bytes(frame.colour), _to_luma_bytes(shifted_colour), 0, high_quality=True
        )
        to_source = to_source - shift.astype(np.float32)
        mask, warped_weight = (warp_flow(plane, to_source, cv2.BORDER_CONSTANT) for plane in (source.mask, weight))
        warped_colour = warp_flow(source.colour, to_source)
        residual = compute_channel_max(np.abs(frame.colour - warped_colour))
        matches = (blur(residual, CONFIG.residual_sigma) < threshold).astype(np.float32)
        matched_weight = warped_weight * matches * (1 - frame.other_masks)
        visible_fraction = float(matched_weight.sum()) / total_weight
        similarity = _measure_texture_similarity(frame.colour, warped_colour, matches, matched_weight)
        radius = CONFIG.occluder_radius
        mask = mask * (1 - dilate(erode(1 - matches, radius), radius))
        if not _is_visible(visible_fraction, similarity) or not (mask > 0.5).any():
            yield np.zeros_like(mask)
            continue
        source, source_step, weight = frame._replace(mask=mask), step, warped_weight * (mask > 0)
        yield mask


def _merge_masks(forward: Array, backward: Array, frame: _Frame, anchors: Sequence[_Frame]) -> Array:
    """Return the union of both propagated masks, less the background that only one of them has dragged along."""
    union = np.maximum(forward, backward)
    if not forward.any() or not backward.any():
        return union
    is_object = blur(_classify_colours(frame.colour, anchors), CONFIG.residual_sigma) > CONFIG.min_colour_specificity
    return np.where(is_object, union, np.minimum(forward, backward))


def bridge_gap(
    gap: MaskGap, read_pixels: Callable[[int], Array], read_masks: Callable[[int], Sequence[Array]]
) -> list[Crop | None]:
    """Return the object's mask on each frame of `gap`, or None where the plate does not show the object.

    Both functions take a frame index. `read_pixels` returns linear RGBA, float16 or float32 (height, width, 4).
    `read_masks` returns each object's supplied mask. All masks are float32 (height, width) in [0, 1].
    """
    anchor_masks = [read_masks(index)[gap.object_index] for index in (gap.previous_index, gap.next_index)]
    size = Size.from_image(anchor_masks[0])
    first_box, last_box = (Box.from_mask(mask > 0.5) for mask in anchor_masks)
    if first_box is None or last_box is None:
        return [None] * len(gap.indices)
    object_size = max(*map(_measure_object_size, anchor_masks), CONFIG.min_object_size)
    region = first_box.merge(last_box).expand(round(object_size), size)
    scale = min(1, CONFIG.working_object_size / object_size, np.sqrt(CONFIG.max_working_area / region.size.area))
    working_size = region.size.scale(scale)
    first_pixels = read_pixels(gap.previous_index)
    first_gain, first_thumbnail = (
        exposure.measure_exposure_gain(lambda _: first_pixels, 1),
        exposure.make_thumbnail(first_pixels),
    )

    def read_frame(index: int) -> _Frame:
        pixels = read_pixels(index)
        gain = first_gain * exposure.match_exposure(exposure.make_thumbnail(pixels), first_thumbnail)
        masks = [resize(np.ascontiguousarray(mask[region.slices]), working_size) for mask in read_masks(index)]
        mask = masks.pop(gap.object_index)
        colour = encode_log(resize(sanitize_rgb(pixels[region.slices], gain), working_size))
        return _Frame(colour, mask, np.max([np.zeros_like(mask), *masks], axis=0))

    first, *frames, last = map(read_frame, range(gap.previous_index, gap.next_index + 1))
    forward = list(_propagate_mask(first, frames, last))
    backward = list(_propagate_mask(last, frames[::-1], first))[::-1]
    masks = map(partial(_merge_masks, anchors=(first, last)), forward, backward, frames)
    crops = (Crop.from_image(resize(mask, region.size)).move_into(region, size) for mask in masks)
    return [crop if crop.pixels.any() else None for crop in crops]


def add_bridged_masks(masks: Sequence[Array], index: int, bridges: Bridges) -> list[Array]:
    """Return each object's supplied mask on frame `index`, united with its bridged mask if it has one there.

    Masks are float32 (height, width) in [0, 1].
    """
    united = list(masks)
    for gap, bridged_masks in bridges.items():
        if index in gap.indices and (bridged := bridged_masks[gap.indices.index(index)]) is not None:
            united[gap.object_index] = np.maximum(united[gap.object_index], bridged.to_image())
    return united


def describe_gaps(bridges: Bridges, object_names: Sequence[str], frame_numbers: Sequence[int]) -> list[str]:
    """Return notes that name each object's bridged frames, and those that stay empty."""
    notes = []
    for object_index, name in enumerate(object_names):
        is_bridged = {
            frame_numbers[index]: mask is not None
            for gap, masks in bridges.items()
            if gap.object_index == object_index
            for index, mask in zip(gap.indices, masks, strict=True)
        }
        if bridged := [number for number in is_bridged if is_bridged[number]]:
            notes.append(
                f"The mask of {name} drops out on frames {format_frame_ranges(bridged)}; bridged along its motion"
            )
        if empty := [number for number in is_bridged if not is_bridged[number]]:
            notes.append(
                f"The mask of {name} stays empty on frames {format_frame_ranges(empty)}: not found in the plate"
            )
    return notes
