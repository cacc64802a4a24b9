"""How far each pixel of a frame can serve as background.

A *weight map* is float32 (height, width, 4), so that one warp moves all of its channels:

- `WEIGHT`: 1 on plain background, less under an effect, 0 under an object, and over 1 on the artist's paint.
- `SHADOW`: the fraction of the light that shadows remove, in [0, 1).
- `ERROR`: a lower bound on the expected error, log-encoded. It is 0 in a plate frame.
- `FILLED`: in a key frame's background, the fraction that came from a smooth fill. It is 0 elsewhere.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.imaging import Array, blur, dilate, erode, linstep
from omnimatte.motion.config import CONFIG as MOTION_CONFIG
from omnimatte.separation.mattes import EffectMattes

_CONFIG = CONFIG.weights
WEIGHT, SHADOW, ERROR, FILLED = range(4)


def to_confidence(weight: Array) -> Array:
    """Map a float32 `WEIGHT` channel of any shape to [0, 1]: how far a pixel counts in alignment and gain."""
    return linstep(weight, *MOTION_CONFIG.chain.background_weight_range)


def to_unoccluded_mask(weight: Array) -> Array:
    """Map a float32 (height, width) `WEIGHT` channel to [0, 1]: 1 on background that is well clear of any effect."""
    return to_confidence(erode(weight, _CONFIG.unoccluded_margin))


def to_effect_error(weight: Array) -> Array:
    """Map a float32 `WEIGHT` channel of any shape back to the log-encoded change by effects; 0 for a weight of 1."""
    return CONFIG.noise_level * (1 / np.clip(weight, 1e-4, 1) - 1)


def compute_weight_map(object_masks: Array, exclusion_mask: Array, mattes: EffectMattes, residual: Array) -> Array:
    """Return the weight map of a plate frame, float32 (height, width, 4), at the proxy size.

    `object_masks` is float32 (count, height, width) and `exclusion_mask` float32 (height, width), both in [0, 1].
    `residual` is float32 (height, width): the frame minus its background, in log-encoded grey. A faint effect keeps
    a small weight, so that where every frame has an effect, the faintest is used.
    """
    effect = blur(dilate(linstep(mattes.probability.max(0), *_CONFIG.effect_probability_range), 1), 1)
    predicted_change = _CONFIG.predicted_change_gain * (mattes.shadow + mattes.opacity + mattes.light).max(0)
    change = blur(dilate(np.maximum(np.abs(residual), predicted_change), 1), _CONFIG.change_sigma)
    effect_error = effect * (_CONFIG.min_effect_change * CONFIG.noise_level + change)
    shadow = np.minimum((mattes.shadow * effect).max(0), _CONFIG.max_shadow)
    deep_shadow = dilate(shadow, 1) > _CONFIG.deep_shadow
    occlusion = np.max([dilate(object_masks.max(0), 1), exclusion_mask, deep_shadow, *mattes.static_shadow], axis=0)
    weight = (occlusion <= _CONFIG.occlusion_threshold) / (1 + effect_error / CONFIG.noise_level)
    return cv2.merge([weight, shadow, 0 * weight, 0 * weight])


def find_flow_holes(weight_maps: Sequence[Array], overlay_mask: Array) -> Array:
    """Return bool (height, width): where either of two frames has no background to measure flow on.

    `weight_maps` holds two float32 (height, width, 4) maps. Pixels of `overlay_mask`, float32 (height, width) with 0
    or 1, do not count as holes.
    """
    weight = cv2.min(weight_maps[0][..., WEIGHT], weight_maps[1][..., WEIGHT])
    return weight + overlay_mask < MOTION_CONFIG.chain.background_weight_range[0]


def apply_paint_weight(plate_weight: Array, paint_mask: Array, opaque_mask: Array) -> Array:
    """Return a clean frame's weight: far over 1 on its paint, 0 where it is transparent, and else `plate_weight`.

    All are float32 (height, width), the arguments in [0, 1]. `plate_weight` belongs to the registered plate frame.
    """
    return opaque_mask * np.maximum(_CONFIG.clean_frame_weight * paint_mask, plate_weight)


def compute_clean_frame_weight_map(opaque_mask: Array, paint_mask: Array, plate_weight_map: Array) -> Array:
    """Return the weight map of one of the artist's clean frames, float32 (height, width, 4).

    The masks are float32 (height, width), 0 or 1. Outside its paint, the clean frame is the plate frame that it was
    painted on and has that frame's weights, `plate_weight_map`; those pixels serve to align it.
    """
    weight, unpainted = apply_paint_weight(plate_weight_map[..., WEIGHT], paint_mask, opaque_mask), 1 - paint_mask
    shadow, error = plate_weight_map[..., SHADOW] * unpainted, CONFIG.unmeasured_error * unpainted
    return cv2.merge([weight, shadow, error, 0 * weight])
