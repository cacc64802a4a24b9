"""Filling one hole of one key frame with the texture of the background around it."""

from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    DARK_LEVEL,
    Array,
    Box,
    Size,
    blur,
    clip_negative,
    decode_log,
    dilate,
    linstep,
    make_pixel_grid,
    mix,
    multiply_channels,
    resize,
)
from omnimatte.inpainting.cloning import copy_by_offsets
from omnimatte.inpainting.config import CONFIG
from omnimatte.inpainting.distinctness import compute_distinctness_cost
from omnimatte.inpainting.patchmatch import complete_hole, compute_features

_CONFIG = CONFIG.synthesis
_MIN_WEIGHT = 1e-6


class HoleContext(NamedTuple):
    """A hole and its surroundings. Each array is float32 (height, width), at the reduced size."""

    hole: Array  # 0 or 1: what to inpaint
    smooth_fill: Array  # in [0, 1]: all that has only a smooth fill, in this hole and in others
    visible: Array  # in [0, 1]: where the key frame itself shows background
    dissimilarity: Array  # of each pixel to itself in other frames: 0 for the same, about 1 for unrelated
    source_mask: Array | None = None  # bool: the only pixels to copy from, if the artist has chosen them


class InpaintedTexture(NamedTuple):
    """An inpainted hole with a margin around it. The arrays are float32, and start at the same corner."""

    colour: Array  # (height, width, 3), linear, at full size
    reduced: Array  # (height, width, 4): that colour, and in [0, 1] how far it is real, static background
    dynamic_mask: Array  # (height, width), reduced, in [0, 1]: where it was copied from water or foliage
    offsets: Array  # as in `Completion`


def _score_sources(context: HoleContext, dissimilarity: Array, ring: Array) -> tuple[Array, Array]:
    """Return `confidence` and `source_cost` for `complete_hole`. Both avoid what changes more than most of `ring`."""
    normal_dissimilarity = float(np.quantile(dissimilarity[ring], _CONFIG.ring_quantile))
    unstable = linstep(dilate(dissimilarity, _CONFIG.unstable_margin) - normal_dissimilarity, *_CONFIG.unstable_range)
    is_source = (context.visible > 0.5) & (unstable < 1)
    source_cost = np.where(is_source, _CONFIG.unstable_cost * unstable**2, np.inf).astype(np.float32)
    confidence = (1 - dilate(context.smooth_fill, 1)) * (1 - _CONFIG.unstable_discount * unstable)
    return confidence * np.maximum(context.visible, _CONFIG.occluded_confidence), source_cost


def synthesize_texture(colour: Array, context: HoleContext, box: Box, seed: int = 0) -> InpaintedTexture | None:
    """Inpaint the hole, and return the part in `box`. Return None if there is too little background to copy.

    `colour` is linear float32 (height, width, 3), a whole number of times the size of `context`. `box` is in the
    reduced pixels of `context`, and its corner lies on the grid of patches.
    """
    factor = len(colour) // len(context.hole)
    ring = dilate(context.hole, _CONFIG.ring_width) * context.visible > 0.5
    if not ring.any():
        return None
    dissimilarity = blur(context.dissimilarity, _CONFIG.dissimilarity_sigma)
    confidence, source_cost = _score_sources(context, dissimilarity, ring)
    features = compute_features(resize(colour, Size.from_image(context.hole)), context.hole)
    if context.source_mask is None:
        source_cost += compute_distinctness_cost(features, context.hole, confidence)
        tone_prior = CONFIG.patchmatch.tone_prior
    else:  # the artist may have chosen another surface than the surrounding one, so it keeps its tones
        source_cost, tone_prior = np.where(context.source_mask, 0, np.inf).astype(np.float32), 0
    completion = complete_hole(features, context.hole, confidence, source_cost, seed, tone_prior)
    if completion is None:
        return None

    stride = CONFIG.patchmatch.stride
    offsets = completion.offsets[box.top // stride :, box.left // stride :].copy()
    hole, full_box = context.hole[box.slices], box.upscale(factor)
    full_grid = make_pixel_grid(full_box.size)
    copied = copy_by_offsets(colour, full_grid + full_box.corner, offsets, (full_grid + 0.5) / factor - 0.5, factor)
    # The tones are compared inside the hole only, so that the correction has its full strength at the boundary.
    expected_tone, actual_tone = (
        blur(multiply_channels(image + DARK_LEVEL, hole + _MIN_WEIGHT), _CONFIG.tone_sigma)
        for image in (clip_negative(decode_log(completion.tones[box.slices])), clip_negative(resize(copied, box.size)))
    )
    copied *= resize(expected_tone / actual_tone, full_box.size)
    inpainted = mix(colour[full_box.slices], copied, resize(hole, full_box.size))

    grid = make_pixel_grid(box.size)
    source_dissimilarity = copy_by_offsets(dissimilarity, grid + box.corner, offsets, grid, 1)
    dynamic_mask = linstep(blur(source_dissimilarity, _CONFIG.dynamic_sigma), *_CONFIG.dynamic_range)
    reduced = cv2.merge([resize(inpainted, box.size), confidence[box.slices] * (1 - hole)])
    return InpaintedTexture(inpainted, reduced, dynamic_mask * dilate(hole, _CONFIG.dynamic_margin), offsets)
