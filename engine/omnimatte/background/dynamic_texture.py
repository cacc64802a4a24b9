"""Matching the background under an object to water or foliage around it.

On such a dynamic texture, a mean of other frames lacks this frame's tones and contrast.
"""

import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.background.fusion import Background
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    clip_negative,
    compute_local_mean,
    decode_log,
    dilate,
    encode_log,
    interpolate_membrane,
    linstep,
    multiply_channels,
    push_pull,
    resize,
    to_grey,
)
from omnimatte.motion.config import CONFIG as MOTION_CONFIG

_CONFIG = CONFIG.dynamic_texture


def _compute_tone_offset(colour: Array, surroundings: Array, patch_mask: Array) -> Array:
    """Return `surroundings` minus `colour`, log-encoded, on the patch's boundary and interpolated across the patch."""
    patch_level, outer_level = (
        encode_log(resize(image, Size.from_image(patch_mask))) for image in (colour, surroundings)
    )
    boundary = dilate(patch_mask, _CONFIG.boundary_width) - patch_mask
    return interpolate_membrane(outer_level - patch_level, boundary)


def _compute_contrast_gain(detail: Array, surroundings: Array, patch_mask: Array, detail_sigma: float) -> Array:
    """Return the factor, at least 1, that gives the patch's log-encoded `detail` the contrast of the ring around it."""
    outer_level = to_grey(encode_log(surroundings))
    outer_detail = outer_level - blur(outer_level, detail_sigma)
    outer_amplitude, patch_amplitude = (
        resize(np.abs(image), Size.from_image(patch_mask)) for image in (outer_detail, to_grey(detail))
    )
    inner_radius, outer_radius = _CONFIG.ring_radii
    ring = dilate(patch_mask, outer_radius) - dilate(patch_mask, inner_radius)
    outer_contrast = push_pull(compute_local_mean(outer_amplitude, ring, CONFIG.contrast_sigma), ring)
    patch_contrast = compute_local_mean(patch_amplitude, patch_mask, _CONFIG.patch_sigma) + 1e-3
    return np.clip(outer_contrast / patch_contrast, 1, _CONFIG.max_contrast_gain)


def match_boundary_statistics(
    background: Background, surroundings: Array, object_alpha: Array, finest_detail: int
) -> Array:
    """Return the background's colour with the tones and contrast of `surroundings`, where its dispersion is high.

    `surroundings` is the clean plate outside the objects. It and the result are linear float32 (height, width, 3).
    `object_alpha` is float32 (height, width) in [0, 1]. `finest_detail` is in pixels, from `get_detail_radius`.
    """
    size = Size.from_image(object_alpha)
    small_size = size.scale(1 / finest_detail)
    dynamic_mask = linstep(resize(background.dispersion, small_size), *CONFIG.disagreement_range)
    patch_mask = (resize(object_alpha, small_size) > MOTION_CONFIG.object_threshold).astype(np.float32)
    if not (dynamic_mask * patch_mask).any():
        return background.colour

    # An inpainted area already has the right tones, which must not flicker, so only its boundary is corrected.
    not_inpainted = 1 - blur(resize(background.filled, small_size), _CONFIG.boundary_sigma)
    near_boundary = np.minimum(_CONFIG.boundary_gain * blur(1 - patch_mask, _CONFIG.boundary_sigma), 1)
    tone_amount = np.maximum(_CONFIG.interior_tone_fraction * not_inpainted, near_boundary)
    tone_offset = multiply_channels(
        _compute_tone_offset(background.colour, surroundings, patch_mask), dynamic_mask * tone_amount
    )

    encoded, detail_sigma = encode_log(background.colour), CONFIG.fusion.detail_sigma * finest_detail
    detail = encoded - blur(encoded, detail_sigma)
    contrast_gain = _compute_contrast_gain(detail, surroundings, patch_mask, detail_sigma)
    added_detail = (contrast_gain - 1) * dynamic_mask * (1 + not_inpainted) / 2
    return clip_negative(
        decode_log(encoded + resize(tone_offset, size) + multiply_channels(detail, resize(added_detail, size)))
    )
