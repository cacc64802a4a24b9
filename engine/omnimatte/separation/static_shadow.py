"""Single-image detection of the shadow of an object that never moves, as no other frame differs there."""

import numpy as np

from omnimatte.imaging import (
    Array,
    Frames,
    Size,
    blur,
    compute_local_mean,
    dilate,
    encode_log,
    push_pull,
    resize,
    to_grey,
)
from omnimatte.motion import visibility
from omnimatte.separation.components import find_touching_labels, label_components
from omnimatte.separation.config import CONFIG

_CONFIG = CONFIG.static_shadow
_MAD_TO_SIGMA = 1.48  # from the median absolute deviation to the standard deviation of a normal distribution


def is_static_object(object_index: int, segment: range, masks: Frames, flows: Frames) -> bool:
    """Return whether the object hides much of the same background in every frame of `segment`.

    `masks` and `flows` are as in `history.ProxyClip`.
    """

    def read_half_size_mask(frame_index: int) -> Array:
        mask = masks[frame_index][object_index]
        return resize(mask, Size.from_image(mask).scale(0.5))

    areas = [
        (always_occluded.sum(), read_half_size_mask(frame_index).sum())
        for frame_index, always_occluded in visibility.find_always_occluded(segment, flows, read_half_size_mask)
    ]
    always_occluded_area, mask_area = np.sum(areas, 0)
    return bool(always_occluded_area > _CONFIG.min_occluded_fraction * mask_area)


def _measure_components(region: Array, counted_pixels: Array) -> tuple[Array, Array]:
    """Label the components of `region`, and count the `counted_pixels` in each. Both arguments are bool."""
    label_count, labels = label_components(region)
    return labels, np.bincount(labels[region & counted_pixels], minlength=label_count)


def _estimate_darkening(colour: Array, background_region: Array, inclusion_mask: Array) -> tuple[Array, float] | None:
    """Return the encoded luma that each pixel lacks against the lit ground, and the threshold for a shadow.

    Starting from a ring round `inclusion_mask`, it alternates between interpolating the lit ground and classifying
    pixels as lit. Returns None if no lit pixel is left.
    """
    included = inclusion_mask > 0.5
    ring = (dilate(inclusion_mask, _CONFIG.ring_width) > 0.5) & ~included & background_region
    luma = blur(push_pull(encode_log(to_grey(colour)), background_region.astype(np.float32)), 1)
    lit_region = ring if ring.any() else background_region
    for _ in range(_CONFIG.lit_iterations):
        lit_luma = compute_local_mean(luma, lit_region.astype(np.float32), _CONFIG.lit_sigma)
        darkening = push_pull(lit_luma, lit_region * np.float32(_CONFIG.lit_confidence)) - luma
        median_deviation = float(np.median(np.abs(darkening[lit_region])))
        threshold = max(_CONFIG.min_darkening, _CONFIG.min_darkening_deviations * _MAD_TO_SIGMA * median_deviation)
        local_darkening = dilate(blur(darkening, _CONFIG.darkening_sigma) * included, 1)
        lit_region = (ring | included & background_region) & (local_darkening < _CONFIG.penumbra_fraction * threshold)
        if not lit_region.any():
            return None
    return darkening, threshold


def _find_contact_region(object_mask: Array) -> Array:
    """Return where a shadow touches the object. That includes the frame's border if the object may extend past it."""
    object_region = object_mask > 0.5
    border = np.pad(np.zeros_like(object_region[1:-1, 1:-1]), 1, constant_values=True)
    if not object_region.any() or (object_region & border).any():
        object_region |= border
    return dilate(object_region.view(np.uint8), _CONFIG.contact_radius) > 0


def detect_static_shadow(colour: Array, masks: Array, object_index: int, inclusion_mask: Array) -> Array:
    """Return 1 on the dark components inside the garbage matte that touch the object, or fill much of the matte.

    `colour` is linear RGB (height, width, 3), and `masks` (mask_count, height, width) in [0, 1]. `inclusion_mask`, the
    object's garbage matte, and the result are (height, width) in [0, 1]. All are float32.
    """
    no_shadow = np.zeros_like(inclusion_mask)
    background_region, included = dilate(masks.max(0), 1) < 0.1, inclusion_mask > 0.5
    search_region = included & background_region
    if not search_region.any() or (estimate := _estimate_darkening(colour, background_region, inclusion_mask)) is None:
        return no_shadow
    darkening, threshold = estimate
    dark_region = (darkening > threshold) & search_region
    if not dark_region.any():
        return no_shadow

    # Hysteresis: components extend through the penumbra, but only their dark pixels count as area.
    depth = max(threshold, float(np.quantile(darkening[dark_region], _CONFIG.depth_quantile)))
    penumbra_region = (blur(darkening, 1) > _CONFIG.penumbra_fraction * depth) & search_region
    labels, areas = _measure_components(penumbra_region, dark_region)
    large_components = (areas > _CONFIG.min_component_fraction * areas.max())[labels]
    # The pieces of one shadow lie close together, so the margin merges them.
    labels, areas = _measure_components(dilate(large_components.view(np.uint8), _CONFIG.margin) > 0, dark_region)

    touches_object = find_touching_labels(labels, len(areas), _find_contact_region(masks[object_index]))
    is_attached = touches_object & (areas > _CONFIG.min_attached_area)
    fills_matte = areas > _CONFIG.min_detached_fraction * search_region.sum()
    return ((is_attached | fills_matte)[labels] & included).astype(np.float32)
