"""Tracking the background around a hole through the reduced frames, with one quadratic warp per frame.

Dense flow would drag the patch along with a bystander who passes it. A robustly fitted quadratic warp does not, and
it still bends with a floor and a wall.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Frames,
    Size,
    blur,
    compute_distance_transform,
    erode,
    make_pixel_grid,
    resize,
    sample_image,
)
from omnimatte.inpainting.config import CONFIG
from omnimatte.motion.chain import FlowInput, get_step_flow
from omnimatte.motion.contrast import to_signed_contrast
from omnimatte.motion.flow import estimate_dense_flow

_CONFIG = CONFIG.tracking
_LINEAR_TERMS = slice(1, 3)
_INVERSION_STEP_COUNT = 10


class QuadraticWarp(NamedTuple):
    """A map from the key frame to another frame. Points are float32 (..., 2), in reduced pixels."""

    box: Box  # of the key frame; x and y run from -1 to 1 across it, and outside it the warp continues linearly
    coefficients: Array  # float64 (6, 2), of the terms 1, x, y, x * x, x * y and y * y

    @classmethod
    def make_identity(cls, box: Box) -> "QuadraticWarp":
        half_size = np.divide(box.size, 2)
        return cls(box, np.array([half_size + box[:2], (half_size[0], 0), (0, half_size[1]), *[(0, 0)] * 3]))

    def _compute_terms(self, points: Array) -> Array:
        half_size = np.divide(self.box.size, 2)
        x, y = np.moveaxis((points - half_size - self.box[:2]) / half_size, -1, 0)
        u, v = np.clip([x, y], -1, 1)
        return np.stack([np.ones_like(x), x, y, u * u, u * v, v * v], -1)

    def apply(self, points: Array) -> Array:
        """Map float32 (..., 2) `points` of the key frame to the other frame."""
        return (self._compute_terms(points) @ self.coefficients).astype(np.float32)

    def apply_inverse(self, points: Array) -> Array:
        """Map float32 (..., 2) `points` of the other frame to the key frame, by fixed-point iteration."""
        inverse_jacobian = np.linalg.pinv(self.coefficients[_LINEAR_TERMS]) * np.divide(self.box.size, 2)
        estimate = np.broadcast_to(np.add(self.box[:2], self.box[2:]) / 2, points.shape)
        for _ in range(_INVERSION_STEP_COUNT):
            estimate = estimate + (points - self.apply(estimate)) @ inverse_jacobian
        return estimate.astype(np.float32)

    def fit_update(self, points: Array, displacement: Array, weight: Array) -> Array:
        """Return the float64 (6, 2) change of the coefficients that moves most `points` by `displacement`.

        Both are (rows, columns, 2) in pixels, and `weight` is (rows, columns) in [0, 1]. The fit is iteratively
        reweighted, with a shrinking Geman-McClure scale.
        """
        terms = self._compute_terms(points).reshape(-1, 6)
        displacement, weight = displacement.reshape(-1, 2), weight.ravel() + 1e-9
        ridge = np.diag([1e-9, *[_CONFIG.affine_ridge] * 2, *[_CONFIG.bending_ridge] * 3])
        update = np.zeros((6, 2))
        for scale in _CONFIG.residual_scales:
            robust_weight = weight / (1 + ((displacement - terms @ update) ** 2).sum(1) / scale**2) ** 2
            weighted = terms.T * robust_weight
            update = np.linalg.solve(weighted @ terms + ridge * robust_weight.sum(), weighted @ displacement)
        return update


class TrackedFrame(NamedTuple):
    """The arrays are float32, with one value per cell of the key frame's box."""

    frame_index: int
    warp: QuadraticWarp
    dissimilarity: Array  # to the key frame's texture: 0 for the same, and about 1 for an unrelated one
    overlap: Array  # in [0, 1]: where both frames show background


def _compare_cells(key: FlowInput, warped: FlowInput) -> tuple[Array, Array, Array]:
    """Return each cell's dissimilarity, its overlap, and its weight for a fit: the overlap, where there is texture."""
    grid_size = Size.from_image(key.contrast).scale(1 / _CONFIG.cell_size)
    first, second = to_signed_contrast(key.contrast), to_signed_contrast(warped.contrast)
    difference = blur(resize(np.abs(first - second), grid_size), _CONFIG.pooling_sigma)
    contrast = blur(resize(np.abs(first) + np.abs(second), grid_size), _CONFIG.pooling_sigma)
    dissimilarity = difference / (_CONFIG.unrelated_ratio * contrast + _CONFIG.contrast_floor)
    overlap = erode(resize(key.background_mask * warped.background_mask, grid_size), 1)
    return dissimilarity, overlap, overlap * (contrast / (contrast + _CONFIG.half_contrast))


def _advance_warp(warp: QuadraticWarp, step_flow: Array, points: Array, weight: Array) -> QuadraticWarp:
    """Move `warp` on by one frame's flow: first by its median, and then by a robust fit to the rest."""
    flow = 2 * sample_image(step_flow, (warp.apply(points) - 0.5) / 2)[..., :2]
    shift = np.median(flow[weight >= np.quantile(weight, _CONFIG.shift_quantile)], axis=0)
    update = warp.fit_update(points, flow - shift, weight)
    update[0] += shift
    return QuadraticWarp(warp.box, warp.coefficients + update)


def _correct_drift(warp: QuadraticWarp, drift: Array, points: Array, weight: Array, similarity: Array) -> QuadraticWarp:
    """Move `warp` part of the way along `drift`, the flow from the key frame to the frame that it has warped."""
    jacobian = warp.coefficients[_LINEAR_TERMS] * 2 / np.c_[[*warp.box.size]]
    mean_similarity = float((weight * similarity).sum() / (weight.sum() + 1e-6))
    amount = _CONFIG.drift_correction * min(1, _CONFIG.similarity_gain * mean_similarity)
    update = warp.fit_update(points, drift @ jacobian, weight * similarity)
    return QuadraticWarp(warp.box, warp.coefficients + amount * update)


def track_surroundings(
    indices: range, box: Box, hole: Array, flow_pairs: Frames, get_flow_input: Callable[[int], FlowInput]
) -> Iterator[TrackedFrame]:
    """Track `box` of the key frame `indices[0]` through the other `indices`, which may run backward.

    `hole` is bool (box height, box width), and the sides of `box` are multiples of the cell size. `flow_pairs` are
    those of the reduced frames; see `motion.chain`.
    """
    key = FlowInput(*(np.ascontiguousarray(image[box.slices]) for image in get_flow_input(indices[0])))
    grid_size, warp = box.size.scale(1 / _CONFIG.cell_size), QuadraticWarp.make_identity(box)
    pixels = make_pixel_grid(box.size) + box.corner
    points = resize(pixels, grid_size)
    proximity = resize(1 / (1 + (compute_distance_transform(hole) / _CONFIG.distance_scale) ** 2), grid_size)
    _, _, confidence = _compare_cells(key, key)
    for index in indices[1:]:
        step_flow = get_step_flow(flow_pairs, index - indices.step, indices.step)
        warp = _advance_warp(warp, step_flow, points, confidence * proximity)

        frame, frame_points = get_flow_input(index), pixels + resize(warp.apply(points) - points, box.size)
        warped = FlowInput(
            sample_image(frame.contrast, frame_points, kernel=cv2.INTER_CUBIC),
            sample_image(frame.background_mask, frame_points, cv2.BORDER_CONSTANT),
        )
        dissimilarity, overlap, cell_weight = _compare_cells(key, warped)
        similarity = np.clip(1 - dissimilarity, 0, 1) ** 2
        drift = resize(estimate_dense_flow(key.contrast, warped.contrast, 0), grid_size)
        warp = _correct_drift(warp, drift, points, cell_weight * proximity, similarity)
        confidence = cell_weight * (similarity + _CONFIG.min_similarity)
        yield TrackedFrame(index, warp, dissimilarity, overlap)
