"""Finding what would be recognised as a copy: a stump in a lawn, a sign on a wall, or another surface altogether.

All images have the reduced size. `features` is from `patchmatch.compute_features`, and `hole` is float32, 0 or 1.
"""

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Size,
    blur,
    compute_channel_max,
    compute_distance_transform,
    compute_local_mean,
    compute_magnitude,
    dilate,
    erode,
    linstep,
    resize,
    sample_image,
    to_grey,
)
from omnimatte.inpainting.config import CONFIG

_CONFIG = CONFIG.distinctness
_CELL_SIZE = 4  # pixels; the median, the comparison with the ring and the tracing of lines are this much coarser
_MEDIAN_CODES = 160  # 8-bit codes per encoded unit, so that the median reaches three stops over white


def _find_outliers(encoded: Array, hole: Array, min_deviation: float) -> Array:
    """Return bool (height, width): what differs from the median around it by more than the texture there does.

    A median keeps the edges between large surfaces, so those are no outliers.
    """
    size, known = Size.from_image(hole), 1 - hole
    codes = cv2.convertScaleAbs(resize(encoded, size.scale(1 / _CELL_SIZE)), alpha=_MEDIAN_CODES)
    medians = cv2.medianBlur(codes, _CONFIG.surface_radius // _CELL_SIZE * 2 + 1)
    surface, smoothed = resize(medians.astype(np.float32), size) / _MEDIAN_CODES, blur(encoded, _CONFIG.detail_sigma)
    lowest, highest = erode(surface, _CELL_SIZE // 2), dilate(surface, _CELL_SIZE // 2)
    deviation = compute_channel_max(np.maximum(smoothed - highest, lowest - smoothed))
    typical = compute_local_mean(np.clip(deviation, 0, _CONFIG.min_deviation), known, _CONFIG.surface_radius)
    return deviation * known > np.maximum(min_deviation, _CONFIG.texture_factor * typical)


def _detect_lines_into_hole(grey: Array, hole: Array, points: Array) -> Array:
    """Return bool (point_count,): which of float32 (1, point_count, 2) `points` lie on a line that meets the hole."""
    known = erode(1 - hole, 1)
    dx, dy = (cv2.Sobel(grey, -1, *order) * known for order in ((1, 0), (0, 1)))
    tensor = blur(cv2.merge([dx * dx - dy * dy, 2 * dx * dy, dx * dx + dy * dy]), _CONFIG.line_sigma)
    cosines, sines, energies = sample_image(tensor, points)[0].T
    angles = np.arctan2(sines, cosines) / 2  # of the gradient, which is across the line
    steps = np.arange(-_CONFIG.max_line_distance, _CONFIG.max_line_distance + 1, _CELL_SIZE, dtype=np.float32)
    rays = points + steps[:, None, None] * np.stack([-np.sin(angles), np.cos(angles)], 1)
    meets_hole = sample_image(dilate(hole, _CELL_SIZE // 2), rays, cv2.BORDER_CONSTANT).any(0)
    return meets_hole & (compute_magnitude(cosines, sines) > _CONFIG.min_line_coherence * energies)


def find_distinct_pixels(encoded: Array, hole: Array, tolerance: float = 1) -> Array:
    """Return uint8 (height, width), 0 or 1: what stands out from the surface around it, and need not be continued.

    `encoded` is log-encoded float32 (height, width, 3), and smooth inside the hole. A line that runs into the hole is
    not marked, nor is a thing that touches the hole and is long beside its width. `tolerance` multiplies the least
    deviation that stands out.
    """
    is_outlier = _find_outliers(encoded, hole, tolerance * _CONFIG.min_deviation)
    region = dilate(is_outlier.view(np.uint8), _CONFIG.margin)
    if not region.any():
        return region
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(region)
    coordinates = np.argwhere(is_outlier)[:: -(-int(is_outlier.sum()) // _CONFIG.max_line_sample_count)]
    is_on_line = _detect_lines_into_hole(to_grey(encoded), hole, coordinates[None, :, ::-1].astype(np.float32))
    sample_labels = labels[*coordinates.T]
    line_counts = np.bincount(sample_labels[is_on_line], minlength=label_count)
    is_line = 2 * line_counts > np.bincount(sample_labels, minlength=label_count)

    extents = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    hole_width = 2 * compute_distance_transform(hole < 0.5).max()
    is_continued = np.isin(range(label_count), labels[hole > 0.5]) & (extents > min(_CONFIG.max_cut_extent, hole_width))
    is_distinct = (statistics[:, cv2.CC_STAT_AREA] >= _CONFIG.min_area) & ~is_line & ~is_continued
    return region * is_distinct.take(np.asarray(labels, int))


def _measure_ring_distance(features: Array, ring: Array) -> Array:
    """Return float32 (height, width): the distance of the features to the second nearest of those on bool `ring`."""
    size, smoothed = Size.from_image(ring), blur(features, _CONFIG.feature_sigma)
    examples = smoothed[ring][:: -(-int(ring.sum()) // _CONFIG.example_count)]
    cells = resize(smoothed, size.scale(1 / _CELL_SIZE))
    samples = cells.reshape(-1, cells.shape[2])
    distances, _ = cv2.batchDistance(samples, examples, cv2.CV_32F, normType=cv2.NORM_L2, K=min(2, len(examples)))
    return resize(distances[:, -1].reshape(cells.shape[:2]), size)


def compute_distinctness_cost(features: Array, hole: Array, confidence: Array) -> Array:
    """Return float32 (height, width), to add to `complete_hole`'s `source_cost`. `confidence` is as there."""
    ring = (dilate(hole, _CONFIG.ring_width) > hole) & (confidence > _CONFIG.min_ring_confidence)
    if not ring.any():
        return np.zeros_like(hole)
    # Among rocks or clods, strong contrast is the texture itself, and avoiding it would leave a flat patch.
    roughness = float(np.median(features[ring][:, 3:].min(1)))
    tolerance = max(1, roughness / _CONFIG.smooth_roughness) ** 4
    is_distinct = find_distinct_pixels(features[..., :3].copy(), hole, tolerance)
    foreignness = linstep(_measure_ring_distance(features, ring) / tolerance, *_CONFIG.foreign_range)
    return np.float32(_CONFIG.distinct_cost) * is_distinct + _CONFIG.foreign_cost * foreignness
