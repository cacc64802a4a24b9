"""Checking the separator's mattes against the connected components of the measured residual."""

import numpy as np

from omnimatte.imaging import Array, blur, dilate, erode, linstep
from omnimatte.separation.components import find_touching_labels, label_components
from omnimatte.separation.config import CONFIG
from omnimatte.separation.mattes import EffectMattes

_CONFIG = CONFIG.component_filter


def _score_components(probabilities: Array, region: Array, contact_masks: Array | None) -> Array:
    """Give each component of the bool `region` to the object with the highest mean probability in it, if high enough.

    A component that touches an object's mask in `contact_masks` gains a probability of 1 for that object.
    """
    label_count, labels = label_components(dilate(region.view(np.uint8), 1))
    region_labels = labels[region]
    sums = np.array([np.bincount(region_labels, probability[region], label_count) for probability in probabilities])
    means = sums / np.maximum(np.bincount(region_labels, minlength=label_count), 1)
    if contact_masks is not None:
        contact_regions = (dilate(mask, _CONFIG.contact_radius) > 0.5 for mask in contact_masks)
        means += [find_touching_labels(labels, label_count, contact_region) for contact_region in contact_regions]
    means[:, 0] = 0  # label 0 is outside `region`
    best_means = (means * (means == means.max(0))).astype(np.float32)
    return linstep(best_means, *_CONFIG.component_probability_range)[:, labels]


def _score_dark_components(
    mattes: EffectMattes, residual: Array, object_masks: Array, has_clean_frame: bool, static_weight: float
) -> Array:
    """Return the probability that shadows gain. `static_weight` is 1 in a frame without clutter, and falls to 0."""
    boost = 1 + _CONFIG.static_probability_boost * static_weight
    probabilities = mattes.probability * (mattes.light < _CONFIG.max_shadow_light) * boost
    dark_region = residual < -_CONFIG.min_residual
    if has_clean_frame:
        return _score_components(probabilities, dark_region, object_masks)
    # A misaligned edge is a component too, and may touch a shadow, so clutter requires evidence in each pixel.
    pixel_scores = [linstep(dilate(matte, 1), *_CONFIG.pixel_probability_range) for matte in mattes.probability]
    return _score_components(probabilities, dark_region, None) * np.maximum(pixel_scores, static_weight)


def _score_bright_components(mattes: EffectMattes, residual: Array, object_masks: Array) -> Array:
    """Return the probability that smoke gains."""
    bright_region = residual > _CONFIG.min_residual
    dense_smoke = ((mattes.opacity * mattes.probability > _CONFIG.dense_smoke_opacity) & bright_region).view(np.uint8)
    near_smoke = [
        dilate(erode(smoke, _CONFIG.min_dense_smoke_radius), _CONFIG.dense_smoke_distance) for smoke in dense_smoke
    ]
    probabilities = mattes.probability * (mattes.opacity > _CONFIG.min_smoke_opacity)
    return _score_components(probabilities, bright_region, object_masks * near_smoke)


def filter_effect_components(
    mattes: EffectMattes, residual: Array, object_masks: Array, has_clean_frame: bool
) -> EffectMattes:
    """Remove smoke that has no residual near it, and extend effects to whole connected components of `residual`.

    With a clean frame from the artist, a dark component that touches an object is its shadow. Beside dense smoke, a
    bright component that touches the object is new smoke.

    `residual` is float32 (height, width), in encoded luma. `object_masks` is float32 (object_count, height, width) in
    [0, 1].
    """
    absolute_residual, radius = np.abs(residual), _CONFIG.smoke_residual_radius
    has_residual = linstep(dilate(blur(absolute_residual, radius), radius), *_CONFIG.smoke_residual_range)
    lighting = mattes.shadow + mattes.light
    has_lighting = [linstep(dilate(matte, _CONFIG.lighting_radius), *_CONFIG.lighting_range) for matte in lighting]
    mattes = mattes._replace(probability=mattes.probability * np.maximum(has_residual, has_lighting))
    any_probability = mattes.probability.max(0)

    clutter = (absolute_residual > _CONFIG.clutter_residual) & (any_probability < _CONFIG.clutter_probability)
    static_weight = float(np.interp(clutter.mean(), _CONFIG.clutter_fraction_range, (1, 0)))
    dark_scores = _score_dark_components(mattes, residual, object_masks, has_clean_frame, static_weight)
    bright_scores = _score_bright_components(mattes, residual, object_masks)
    # Pixels that the separator has already assigned keep their owner.
    extension = np.maximum(dark_scores, bright_scores) * (any_probability < 0.5)
    return mattes._replace(probability=np.maximum(mattes.probability, extension), opacity=mattes.opacity * has_residual)
