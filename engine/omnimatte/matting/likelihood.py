"""The local likelihood of each pixel's colour on either side of a mask, from histograms on a bilateral grid."""

from collections.abc import Sequence

import cv2
import numpy as np

from omnimatte.imaging import Array, Size
from omnimatte.matting.config import CONFIG

_CONFIG = CONFIG.colour_likelihood
# The bins of luma and of two opponent-colour axes, and the affine map from encoded RGB to them.
_BIN_COUNTS = (20, 12, 12)
_RGB_TO_BINS = np.array([[5, 5, 5, 0], [22, 0, -22, 5], [-15, 30, -15, 6]], np.float32)


def _make_gaussian_matrix(length: int, sigma: float) -> Array:
    """Return the (length, length) matrix of a Gaussian blur with a peak of 1."""
    return np.exp(-0.5 * ((np.arange(length) - np.arange(length)[:, None]) / sigma) ** 2).astype(np.float32)


def compute_colour_likelihoods(image: Array, masks: Sequence[Array]) -> list[Array]:
    """Return, for each of `masks`, the fraction of it near each pixel that has that pixel's colour.

    `image` is encoded RGB (height, width, 3). The masks and the results are (height, width) in [0, 1]. All are float32.
    """
    size, bin_count = Size.from_image(image), int(np.prod(_BIN_COUNTS))
    bins = np.clip(cv2.transform(image, _RGB_TO_BINS), 0, np.array(_BIN_COUNTS, np.float32) - 1).astype(np.int32)
    colour_indices = (bins[..., 0] * _BIN_COUNTS[1] + bins[..., 1]) * _BIN_COUNTS[2] + bins[..., 2]
    cell_rows, cell_columns = (np.arange(side) // _CONFIG.cell_size for side in size[::-1])
    grid_shape = (cell_rows[-1] + 1, cell_columns[-1] + 1, *_BIN_COUNTS)
    grid_indices = (cell_rows[:, None] * grid_shape[1] + cell_columns) * bin_count + colour_indices
    sigmas = [_CONFIG.spatial_sigma] * 2 + [_CONFIG.colour_sigma] * 3
    blur_matrices = [_make_gaussian_matrix(length, sigma) for length, sigma in zip(grid_shape, sigmas, strict=True)]

    likelihoods = []
    for mask in masks:
        grid = np.bincount(grid_indices.ravel(), mask.ravel(), np.prod(grid_shape)).astype(np.float32)
        cell_totals = grid.reshape(grid_shape).sum((2, 3, 4))
        cell_totals = blur_matrices[0] @ cell_totals @ blur_matrices[1] + _CONFIG.prior_count
        for matrix in blur_matrices:  # each product blurs the first axis, and moves it to the end
            grid = grid.reshape(len(matrix), -1).T @ matrix
        likelihoods.append((grid.reshape(*grid_shape[:2], bin_count) / cell_totals[..., None]).ravel()[grid_indices])
    return likelihoods
