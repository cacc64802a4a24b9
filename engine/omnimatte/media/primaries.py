"""Colour primaries, as an EXR's `chromaticities`: the CIE x and y of red, green, blue and white."""

from collections.abc import Sequence

import numpy as np

from omnimatte.imaging import Array

Chromaticities = tuple[float, ...]  # 8 values

_D65_WHITE, _ACES_WHITE = (0.3127, 0.329), (0.32168, 0.33767)
REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, *_D65_WHITE)
_ACES_AP0 = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *_ACES_WHITE)
_ACES_AP1 = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, *_ACES_WHITE)
_REC_2020 = (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *_D65_WHITE)
_P3_D65 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *_D65_WHITE)
# From XYZ to the cone responses of the Bradford chromatic adaptation transform.
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
MATRIX_TOLERANCE = 2e-3  # matrices to ACES2065-1 whose elements differ by less describe the same primaries
_MIN_GAMUT_DETERMINANT = 1e-3  # twice the area of the primaries' triangle in xy


def _compute_xyz_matrix(chromaticities: Sequence[float]) -> Array:
    """Return the 3x3 matrix from linear RGB to XYZ, with white at Y = 1."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.array([x, y, 1 - x - y])
    primary_scales = np.linalg.solve(xyz[:, :3], xyz[:, 3] / y[3])
    return xyz[:, :3] * primary_scales


def compute_aces_matrix(chromaticities: Sequence[float]) -> Array:
    """Return the float64 (3, 3) matrix from linear RGB to ACES2065-1. Bradford adaptation maps white to white."""
    source_to_cones = _BRADFORD @ _compute_xyz_matrix(chromaticities)
    aces_to_cones = _BRADFORD @ _compute_xyz_matrix(_ACES_AP0)
    cone_gains = aces_to_cones.sum(1) / source_to_cones.sum(1)
    return np.linalg.solve(aces_to_cones, source_to_cones * cone_gains[:, None])


def from_xyz(colorants: Array) -> Chromaticities:
    """Return the chromaticities of `colorants`, float (3, 4): a column of XYZ each for red, green, blue and white."""
    return tuple((colorants[:2] / colorants.sum(0)).T.ravel().tolist())


def from_aces_matrix(matrix: Array) -> Chromaticities:
    """Invert `compute_aces_matrix`, for a float (3, 3) `matrix`. Standard primaries get their published values."""
    for standard in (REC_709, _ACES_AP0, _ACES_AP1, _REC_2020, _P3_D65):
        if np.allclose(compute_aces_matrix(standard), matrix, atol=MATRIX_TOLERANCE):
            return standard
    return from_xyz(_compute_xyz_matrix(_ACES_AP0) @ np.c_[matrix, matrix.sum(1)])


def validate_chromaticities(values: Sequence[float] | None) -> Chromaticities | None:
    """Return the `values` from a file as a tuple, or None if they are absent, malformed or collinear."""
    if values is None or len(values) != 8 or not np.isfinite(values).all() or values[7] <= 0:
        return None
    determinant = np.linalg.det(np.c_[np.reshape(values[:6], (3, 2)), np.ones(3)])
    return tuple(values) if abs(determinant) > _MIN_GAMUT_DETERMINANT else None
