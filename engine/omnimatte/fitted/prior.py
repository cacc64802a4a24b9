"""A per-shot model's layers as a prior for a split. Detail and exact colour still come from the plate.

A predicted layer is float32 (height, width, 4) at the network's size: unpremultiplied network colours in [-1, 1], and
alpha in [0, 1].
"""

import cv2
import numpy as np

from omnimatte.fitted.config import CONFIG
from omnimatte.fitted.features import decode_colours, encode_colours
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    clip_negative,
    compute_channel_max,
    decode_log,
    dilate,
    encode_log,
    linstep,
    mix,
    multiply_channels,
    push_pull,
    resize,
    to_grey,
    upsample_region,
)
from omnimatte.occlusion.completion import LayerEstimate
from omnimatte.solve import fx
from omnimatte.solve.result import Solution


def _composite_layer(layer: Array, background: Array) -> Array:
    """Composite in network colours, and return linear RGB. Highlights that those clip pass through by 1 - alpha."""
    colours, alpha = layer[..., :3], layer[..., 3]
    background_colours = encode_colours(background)
    clipped_highlights = background - decode_colours(background_colours)
    return decode_colours(mix(background_colours, colours, alpha)) + multiply_channels(clipped_highlights, 1 - alpha)


def approximate_background(colour: Array, residual: Array, masks: Array) -> Array:
    """Approximate the background, as float32 (height, width, 3) linear RGB at proxy size.

    `colour` is the frame in that format. `residual` is float32 (height, width): encoded luma of the frame minus the
    background. `masks` is float32 (mask_count, height, width) in [0, 1]; push-pull interpolation fills them.
    """
    config = CONFIG.prior
    visible_mask = (dilate(masks.max(0), config.mask_dilation_radius) < config.mask_threshold).astype(np.float32)
    return decode_log(clip_negative(push_pull(encode_log(colour) - residual[..., None], visible_mask)))


def apply_effect_prior(
    layers: Array, background: Array, residual: Array, effect_support: Array, ownership: Array
) -> tuple[Array, Array]:
    """Extend `effect_support` by predicted changes that `residual` confirms, and reweight `ownership` by `layers`.

    `layers` has a predicted layer for each object. The other arrays are float32 at proxy size. `background` is
    (height, width, 3) linear RGB, and `residual` (height, width) encoded luma of the frame minus the background.
    `effect_support` is (height, width) and `ownership` (object_count, height, width), in [0, 1]. Returns those two.
    """
    config = CONFIG.prior
    composites = (_composite_layer(resize(layer, Size.from_image(background)), background) for layer in layers)
    layer_changes = [encode_log(composite) - encode_log(background) for composite in composites]

    predicted_change = blur(to_grey(sum(layer_changes, np.zeros_like(background))), config.change_blur_sigma)
    agreeing_residual = blur(residual, config.change_blur_sigma) * np.sign(predicted_change)
    observed = linstep(agreeing_residual, config.min_change / 2, config.min_change)
    predicted = linstep(np.abs(predicted_change), config.min_change, config.full_change)

    magnitudes = np.array(
        [blur(compute_channel_max(np.abs(change)), config.ownership_blur_sigma) for change in layer_changes]
    )
    weights = ((magnitudes + config.min_change) ** 2 * (ownership + config.ownership_floor)) ** 2
    return np.maximum(effect_support, observed * predicted), weights / weights.sum(0)


def split_predicted_layer(
    layer: Array, frame_size: Size, coarse_solution: Solution, approximate_core: Array
) -> LayerEstimate:
    """Split a predicted `layer` into core and effect, in the box and at the resolution of `coarse_solution`.

    `approximate_core` is float32 (height, width, 4) premultiplied linear RGBA at that resolution. Predicted alpha near
    it is the core; the effect is confident elsewhere.
    """
    config, background = CONFIG.prior, coarse_solution.clean
    layer = resize(upsample_region(layer, coarse_solution.box, frame_size), Size.from_image(approximate_core))
    zeros = np.zeros_like(layer[..., 3])
    core_region = blur(dilate(approximate_core[..., 3], config.core_dilation_radius), config.core_blur_sigma)
    core_alpha = layer[..., 3] * core_region
    core = cv2.merge([multiply_channels(decode_colours(layer[..., :3]), core_alpha), core_alpha])
    effect = fx.extract_effect_layer(_composite_layer(layer, background), background, zeros, layer[..., 3] > 0)
    return LayerEstimate(core, effect, 1 + zeros, 1 - core_region)
