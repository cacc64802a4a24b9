"""Blending the sources at full size, with the warps, gains and weights that were found at the reduced size.

Each source is resampled once, from its full-size pixels. A `tile` is a box of the target, in reduced pixels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background.aligned_sources import AlignedSource
from omnimatte.background.alignment import Target
from omnimatte.background.config import CONFIG
from omnimatte.background.fusion import Background, Fusion
from omnimatte.background.reduction import get_reduction_factor
from omnimatte.background.robust_average import CANDIDATES, FILL, TARGET, blend_colours
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    clip_negative,
    dilate,
    make_pixel_grid,
    multiply_channels,
    regions,
    resize,
    warp_flow,
)

_CUBIC_RADIUS = 2  # pixels


def crop_to_size(image: Array, size: Size) -> Array:
    """Return a view of the top left `size` pixels of any (height, width, ...) array, to drop upsampled padding."""
    return image[: size.height, : size.width]


def _upsample_tile(image: Array, tile: Box, factor: int) -> Array:
    """Return the pixels that `tile` would have if all of `image` were enlarged by `factor`."""
    outer = tile.expand(1, Size.from_image(image))
    return resize(image[outer.slices], outer.size.scale(factor))[tile.to_local(outer).upscale(factor).slices]


def _list_tiles(mask: Array, factor: int, size: Size) -> list[tuple[Box, Box]]:
    """Return tiles that cover bool `mask`, each with its box at the full `size`, except those in the padding."""
    tiles = regions.partition_mask(mask, 0, CONFIG.region.tile_overhead // factor**2)
    return [(tile, box) for tile in tiles if min((box := tile.upscale(factor).expand(0, size)).size) > 0]


class SourceWarp(NamedTuple):
    """How a frame contributes to a box of another. Arrays are float32, and smaller than the plate by a whole factor."""

    read_box: Callable[[Box], Array]  # (box height, box width, 3) at full size: linear or log-encoded RGB
    points: Array  # (height, width, 2): each pixel's coordinates in the source, at the size of these arrays
    gain: Array  # (height, width, 3), on those values
    weight: Array  # (height, width)


def add_warped_source(colour: Array, source: SourceWarp, box: Box, factor: int, frame_size: Size) -> None:
    """Add the weighted full-size pixels of `source` to float32 (height, width, 3) `colour`, in place.

    The arrays of `source` cover `box`, and `colour` covers `factor` times that box, without its padding. Only tiles
    round the nonzero weights are rendered, and only the pixels that they sample are read.
    """
    is_used = (dilate(source.weight, 1) > 0).view(np.uint8)
    for tile, colour_box in _list_tiles(is_used, factor, Size.from_image(colour)):
        outer = tile.expand(1, box.size)
        inner, frame_box = tile.to_local(outer), tile.translate(*box[:2]).upscale(factor)
        grid = make_pixel_grid(outer.size, *outer.translate(*box[:2])[:2])
        displacement = (source.points[outer.slices] - grid) * np.float32(factor)

        extremes = [cv2.minMaxLoc(axis, is_used[outer.slices])[:2] for axis in cv2.split(displacement)]
        min_shift, max_shift = np.transpose(extremes)
        start = np.clip(np.floor(min_shift) + frame_box[:2] - _CUBIC_RADIUS, 0, np.subtract(frame_size, 1)).astype(int)
        stop = np.clip(np.ceil(max_shift) + frame_box[2:] + _CUBIC_RADIUS, start + 1, frame_size).astype(int)
        pixels = source.read_box(Box(*start.tolist(), *stop.tolist()))

        flow = _upsample_tile(cv2.add(displacement, (*(frame_box[:2] - start).tolist(), 0, 0)), inner, factor)
        warped = clip_negative(warp_flow(pixels, flow, kernel=cv2.INTER_CUBIC))
        gain = multiply_channels(source.gain[outer.slices], source.weight[outer.slices])
        warped *= _upsample_tile(gain, inner, factor)
        colour[colour_box.slices] += crop_to_size(warped, colour_box.size)


def _render_tiles(
    plate: Array, target: Target, sources: Sequence[AlignedSource], fusion: Fusion, is_needed: Array, frame_size: Size
) -> Array:
    """Return `plate` with the background in `is_needed`."""
    weights = fusion.detail_weights * is_needed
    weights[TARGET] += ~is_needed
    tone_gain = np.where(is_needed[..., None], fusion.tone_gain, np.float32(1))
    factor, colour = get_reduction_factor(frame_size), plate.copy()
    plate_gain = multiply_channels(tone_gain, weights[TARGET])
    fill = multiply_channels(tone_gain * fusion.colours[FILL], weights[FILL])
    for tile, box in _list_tiles(dilate(is_needed.view(np.uint8), 1) > 0, factor, Size.from_image(plate)):
        tile_gain, tile_fill = (
            crop_to_size(_upsample_tile(image, tile, factor), box.size) for image in (plate_gain, fill)
        )
        colour[box.slices] = plate[box.slices] * tile_gain + tile_fill
    for (read_box, (alignment, *_)), weight in zip(sources, weights[CANDIDATES], strict=True):
        warp = SourceWarp(read_box, alignment.points, alignment.gain * tone_gain, weight)
        add_warped_source(colour, warp, target.box, factor, frame_size)
    return colour


def render_background(
    plate: Array, target: Target, sources: Sequence[AlignedSource], fusion: Fusion, build_mask: Array, frame_size: Size
) -> Background:
    """Return the full-size background of the target's box, in float32.

    `plate` is that box of the frame at full size, linear float32 (height, width, 3). `build_mask` is float32 at the
    target's size. Away from where it is over 0, a plate that is larger than the reduced size is kept as it is.
    """
    factor, size = get_reduction_factor(frame_size), Size.from_image(plate)
    dispersion, fill_fraction = (
        crop_to_size(resize(image, target.box.size.scale(factor)), size)
        for image in (fusion.dispersion, fusion.fill_fraction)
    )
    if factor == 1:
        colour = crop_to_size(blend_colours(fusion.detail_weights, fusion.colours) * fusion.tone_gain, size)
    else:
        colour = _render_tiles(plate, target, sources, fusion, dilate(build_mask, 1) > 0, frame_size)
    filled = (fill_fraction > 0.5).astype(np.float32)
    return Background(np.ascontiguousarray(colour), np.ascontiguousarray(dispersion), filled)
