"""Copying texture at full size, by the patch offsets that were found at the reduced size."""

from itertools import product

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, Size, multiply_channels, sample_image
from omnimatte.inpainting.config import CONFIG

_CONFIG = CONFIG.cloning


def _distort_grid(coordinates: Array) -> Array:
    """Displace piece coordinates by a smooth, irregular pattern that is the same in every frame."""
    return coordinates + np.float32(_CONFIG.seam_jitter) * np.sin(
        1.9 * coordinates[..., ::-1] + 2 * np.sin(0.83 * coordinates)
    )


def copy_by_offsets(image: Array, image_points: Array, offsets: Array, field_points: Array, factor: int) -> Array:
    """Return `image` at `image_points` plus `factor` times the offset at `field_points`, as (rows, columns, ...).

    `image` is float32 (height, width, ...) of any encoding, and `factor` its size over the reduced size. `offsets` is
    `Completion.offsets`. Both point arrays are float32 (rows, columns, 2); `field_points` is in reduced pixels from
    the corner of `offsets`. Small pieces are copied without interpolation, and dissolve into each other.
    """
    patch_centre = np.float32((CONFIG.patchmatch.patch_size - 1) / 2)
    cells_per_piece = np.float32(_CONFIG.piece_size / CONFIG.patchmatch.stride)
    result = np.zeros((*field_points.shape[:2], *image.shape[2:]), np.float32)
    for band in (box.slices for box in Box(0, 0, *Size.from_image(field_points)).split_into_bands()):
        coordinates = _distort_grid((field_points[band] - patch_centre) * np.float32(1 / _CONFIG.piece_size))
        first_piece = np.floor(coordinates)
        next_weight = np.clip((coordinates - first_piece - 0.5) * np.float32(1 / _CONFIG.dissolve_width) + 0.5, 0, 1)
        axis_weights = cv2.split(1 - next_weight), cv2.split(next_weight)
        for dx, dy in product((0, 1), repeat=2):
            cell = (first_piece + np.array([dx, dy], np.float32)) * cells_per_piece
            source_points = image_points[band] + np.float32(factor) * sample_image(offsets, cell)
            piece = sample_image(image, source_points, kernel=cv2.INTER_NEAREST)
            result[band] += multiply_channels(piece, axis_weights[dx][0] * axis_weights[dy][1])
    return result
