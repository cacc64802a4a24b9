"""A motion-compensated temporal filter against flicker: each frame's background has errors that its neighbours lack."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from omnimatte.background import alignment, reduction, weights
from omnimatte.background.aligned_sources import make_target
from omnimatte.background.alignment import Target
from omnimatte.background.clean_plate import (
    BackgroundInputs,
    CleanPlate,
    find_build_region,
    get_built_mask,
    paste_background,
)
from omnimatte.background.config import CONFIG
from omnimatte.background.rendering import crop_to_size
from omnimatte.imaging import (
    DARK_LEVEL,
    Array,
    Box,
    Frames,
    Size,
    blur,
    clip_negative,
    compute_channel_max,
    decode_log,
    dilate,
    encode_log,
    erode,
    linstep,
    mix,
    multiply_channels,
    resize,
    sample_image,
    to_grey,
    warp_perspective,
)
from omnimatte.motion.camera_blur import find_blurrier_image, fit_blur_kernel

_CONFIG = CONFIG.temporal_filter
_IS_BACKGROUND = 3  # the channel of a filter input


def make_filter_input(shot: BackgroundInputs, index: int, clean: CleanPlate) -> Array:
    """Return the whole reduced frame `index` with its background pasted in, as float32 (height, width, 4).

    The channels are linear RGB and a mask, 0 or 1, which is 0 on what is no source of background.
    """
    colour, box, is_built = paste_background(shot, index, clean, get_built_mask(shot, find_build_region(shot, index)))
    weight = resize(shot.get_source(index).weight_map[..., weights.WEIGHT], Size.from_image(colour))
    is_background = weights.to_confidence(weight) > 0
    is_background[box.slices] |= is_built
    return cv2.merge([colour, is_background.astype(np.float32)])


def _warp_neighbour(shot: BackgroundInputs, target: Target, image: Array, points: Array) -> tuple[Array, Array]:
    """Return a neighbour's exposure-matched linear colour on `target`, and where it is valid."""
    warped = sample_image(image, points, kernel=cv2.INTER_CUBIC)
    colour = clip_negative(cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB))
    last_pixel = tuple(np.divide(shot.size, reduction.get_reduction_factor(shot.size)) - 1)
    in_frame = cv2.inRange(points, (0, 0), last_pixel) > 0
    valid = erode(((warped[..., _IS_BACKGROUND] > 0.5) & in_frame).astype(np.float32), 1)
    colour *= resize(alignment.estimate_gain(target, colour, target.confidence * valid, points), target.box.size)
    return colour, valid


def _align_neighbours(
    shot: BackgroundInputs, index: int, target: Target, filter_inputs: Frames, excluded_indices: Container[int]
) -> Iterator[tuple[Array, Array]]:
    """Yield each neighbouring frame's log-encoded colour on `target`, and its weight.

    A much sharper frame is blurred like the target, and a much blurrier one ends the walk, as its flow is inexact.
    """
    for direction in (-1, 1):
        offsets = range(direction, direction * (_CONFIG.radius + 1), direction)
        last_index = [index, *shot.camera.get_neighbour_indices(index, offsets)][-1]
        for neighbour_index, traced_points, _ in target.trace_flow(shot.flow_pairs, index, last_index):
            if neighbour_index in excluded_indices:
                continue
            image, points = filter_inputs[neighbour_index], target.upsample_trace(traced_points)
            colour, valid = _warp_neighbour(shot, target, image, points)
            if shot.find_camera_changes([index, neighbour_index]).has_blur:
                if find_blurrier_image(colour, target.colour, valid) == 0:
                    break
                if (kernel := fit_blur_kernel(colour, target.colour, valid)) is not None:
                    colour = cv2.filter2D(colour, -1, kernel)
            yield encode_log(colour), valid * _CONFIG.neighbour_weights[abs(neighbour_index - index) - 1]


def _compute_inlier_weights(target_colour: Array, neighbour_colours: Sequence[Array]) -> Iterator[Array]:
    """Yield a weight for each neighbour that is 0 where it resembles no other frame: on a bystander.

    The colours are log-encoded.
    """
    size = Size.from_image(target_colour)
    images = [blur(resize(colour, size.scale(0.5)), 1) for colour in (target_colour, *neighbour_colours)]
    for image in images[1:]:
        differences = [compute_channel_max(cv2.absdiff(image, other)) for other in images if other is not image]
        yield resize(linstep(dilate(np.min(differences, axis=0), 1), *CONFIG.outlier_range), size)


def _restore_contrast(mean: Array, reference: Array) -> Array:
    """Amplify the detail of `mean` toward the local contrast of `reference`. Both are log-encoded colour."""
    detail, reference_level = mean - blur(mean, CONFIG.fusion.detail_sigma), to_grey(reference)
    reference_detail = reference_level - blur(reference_level, CONFIG.fusion.detail_sigma)
    contrast = blur(np.abs(to_grey(detail)), CONFIG.contrast_sigma) + 1e-4
    reference_contrast = blur(np.abs(reference_detail), CONFIG.contrast_sigma) + 1e-4
    return mean + multiply_channels(
        detail, _CONFIG.restored_contrast * np.clip(reference_contrast / contrast - 1, 0, 1)
    )


def find_unpainted_mask(shot: BackgroundInputs, index: int) -> Array:
    """Return float32 (proxy height, proxy width) in [0, 1]: 0 where the artist has supplied the background."""
    mask = np.ones(shot.proxy_size[::-1], np.float32)
    for clean_index in shot.camera.list_clean_frames(index):  # past the plate's last index; see `Camera`
        paint_mask = (shot.weight_maps[clean_index][..., weights.WEIGHT] > 1).astype(np.float32)
        warped = warp_perspective(paint_mask, shot.camera.get_homography(index, clean_index), shot.proxy_size)
        mask *= 1 - dilate(warped, _CONFIG.paint_margin)
    return mask


def filter_clean_plate(
    shot: BackgroundInputs, index: int, clean: CleanPlate, filter_inputs: Frames, excluded_indices: Container[int] = ()
) -> CleanPlate:
    """Average the float32 clean plate of frame `index` with its neighbours', except those in `excluded_indices`.

    `filter_inputs` holds each frame's float32 (height, width, 4) image from `make_filter_input`. Only pixels under
    the objects change: under a shadow, a frame in which it was missed would pass it on. The change is applied as a
    ratio, so a large plate keeps its detail beyond the reduced size. Frames that differ in their bands or
    wobble are not averaged.
    """
    filter_mask = blur(dilate(shot.get_object_mask(index), _CONFIG.object_margin) * find_unpainted_mask(shot, index), 1)
    if (proxy_box := Box.from_mask(filter_mask > 0)) is None or shot.find_nearby_camera_changes(index).is_row_wise:
        return clean
    box = reduction.to_full_size_box(proxy_box, shot.proxy_size, shot.size).intersect(clean.box) or clean.box
    target = make_target(shot.get_source(index), box, shot.size)
    target = replace(target, colour=cv2.cvtColor(filter_inputs[index][target.box.slices], cv2.COLOR_RGBA2RGB))

    encoded = encode_log(target.colour)
    neighbours = [*_align_neighbours(shot, index, target, filter_inputs, excluded_indices)]
    inlier_weights = _compute_inlier_weights(encoded, [colour for colour, _ in neighbours])
    colour_sum, weight_sum = encoded.copy(), np.ones_like(target.weight)
    for (colour, weight), inlier_weight in zip(neighbours, inlier_weights, strict=True):
        colour_sum += multiply_channels(colour, weight * inlier_weight)
        weight_sum += weight * inlier_weight
    mean = _restore_contrast(multiply_channels(colour_sum, 1 / weight_sum), encoded)
    reduced_mask = reduction.resample_with_padding(filter_mask, shot.size, target.frame_size)[target.box.slices]
    filtered = mix(encoded, mean, reduced_mask * (1 - target.confidence))

    floor, factor = DARK_LEVEL, reduction.get_reduction_factor(shot.size)
    ratio = (clip_negative(decode_log(filtered)) + floor) / (decode_log(encoded) + floor)
    ratio = crop_to_size(resize(ratio, target.box.size.scale(factor)), box.size)
    colour, slices = clean.background.colour.copy(), box.to_local(clean.box).slices
    colour[slices] = clip_negative((colour[slices] + floor) * ratio - floor)
    return CleanPlate(clean.box, replace(clean.background, colour=colour))
