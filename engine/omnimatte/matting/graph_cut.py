"""Segmenting a wide painted band by its colours, with GrabCut (Rother et al., 2004)."""

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, compute_distance_transform, resize

_UINT8_WHITE = 200  # the 8-bit value of an encoded 1, which leaves headroom for highlights


def _estimate_foreground(foreground_region: Array, background_region: Array) -> Array:
    """Return the bool region inside the band's centre line. All arrays are (height, width).

    A part that is thinner than the band has no painted foreground, so it is found by its depth in the band.
    """
    to_foreground, to_background = map(compute_distance_transform, (foreground_region, background_region))
    inner_border = ~foreground_region & (to_foreground < 1.5)
    band_radius = np.median((to_foreground + to_background)[inner_border]) / 2
    return to_background > np.minimum(to_foreground, band_radius)


def segment_band(image: Array, painted_mask: Array) -> Array:
    """Return a mask of the foreground, float32 (height, width) in [0, 1]. It is computed at half size.

    `image` is encoded RGB, float32 (height, width, 3). `painted_mask` is float32 (height, width): 1 on the foreground,
    0 on the background, and between them where it is unknown. It is returned if either side is too small to sample.
    """
    size = Size.from_image(painted_mask)
    half_size_mask = resize(painted_mask, size.scale(0.5))
    foreground_region, background_region = half_size_mask > 0.99, half_size_mask < 0.01
    if not (foreground_region.any() and background_region.any()):
        return painted_mask
    labels = np.full(half_size_mask.shape, cv2.GC_PR_BGD, np.uint8)
    labels[_estimate_foreground(foreground_region, background_region)] = cv2.GC_PR_FGD
    labels[foreground_region], labels[background_region] = cv2.GC_FGD, cv2.GC_BGD
    colours = cv2.convertScaleAbs(resize(image, size.scale(0.5)), alpha=_UINT8_WHITE)
    cv2.setRNGSeed(0)  # this thread's generator, which initialises the colour models
    cv2.grabCut(colours, labels, (0, 0, 0, 0), np.empty(0), np.empty(0), 1, cv2.GC_INIT_WITH_MASK)
    return resize(np.isin(labels, (cv2.GC_FGD, cv2.GC_PR_FGD)).astype(np.float32), size)
