"""Removing the flicker that a textured background leaves in a matte when there is no clean plate."""

from collections.abc import Sequence

import numpy as np

from omnimatte.imaging import Array, Size, blur, encode_log, linstep, push_pull, resize, to_grey
from omnimatte.matting.config import CONFIG
from omnimatte.matting.crgnn import Matte
from omnimatte.matting.features import BACKGROUND, UNKNOWN, ObjectInputs
from omnimatte.matting.motion import warp_to_target

_CONFIG = CONFIG.temporal_filter


def _compute_max_change(inputs: ObjectInputs) -> Array:
    """Bound the alpha's error by the background's texture over its contrast with the object: near 0 against a sky."""
    size, sigma = Size.from_image(inputs.trimap), _CONFIG.texture_sigma
    half_size = size.scale(0.5)
    luma = encode_log(to_grey(resize(inputs.plate, half_size)))
    background_mask = (resize(inputs.trimap, half_size) == BACKGROUND).astype(np.float32)
    total_weight = blur(background_mask, sigma) + 1e-6
    mean_luma = blur(luma * background_mask, sigma) / total_weight
    texture = push_pull(blur(np.abs(luma - mean_luma) * background_mask, sigma) / total_weight, background_mask)
    return resize(_CONFIG.max_change_factor * texture / (inputs.contrast + _CONFIG.min_contrast), size)


def smooth_matte(inputs: ObjectInputs, target: Matte, neighbours: Sequence[Matte | None]) -> Matte:
    """Blend the alpha of `target` toward that of the `neighbours` with which it was decoded, along their flows."""
    change = np.zeros_like(target.alpha)
    for neighbour_index, neighbour in enumerate(neighbours):
        if neighbour and neighbour_index in target.flows:
            object_flow = resize(2 * target.flows[neighbour_index], target.box.size)
            difference = warp_to_target(neighbour.alpha, neighbour.box, target.box, object_flow) - target.alpha
            is_tracked = linstep(blur(np.abs(difference), _CONFIG.flow_error_sigma), *_CONFIG.flow_error_range)
            change += _CONFIG.neighbour_weight * difference * is_tracked
    if not change.any():
        return target
    max_change = _compute_max_change(inputs) * (inputs.trimap == UNKNOWN)
    return target._replace(alpha=np.clip(target.alpha + np.clip(change, -max_change, max_change), 0, 1))
