"""A dense map as a blend of local planes.

All planes that lie on one flat surface have the same homography, so their blend is exact there. A depth edge is where
the nodes' memberships change.
"""

import math

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, blur, linstep, make_pixel_grid, make_resize_matrix
from omnimatte.surface.config import CONFIG
from omnimatte.surface.maps import sample_nodes
from omnimatte.surface.planes import (
    EPSILON,
    MAX_COORDINATE,
    Matches,
    Planes,
    compute_robust_weight,
    divide_by_depth,
    project_points,
)

_BLEND_PLANE_COUNT = 12  # per node
_MEAN_SHIFT_STEP_COUNT = 2
_MIN_PLANE_SPACING = 3  # cells
_TEXTURE_SIGMA, _MEMBERSHIP_SIGMA = 1.5, 0.55  # cells


def _select_strongest(weight: Array) -> tuple[Array, Array]:
    """Return the rows and the values of the largest entries of each column of float32 (plane_count, node_count).

    The next largest is subtracted from them, so that a plane enters and leaves the selection without a jump.
    """
    count = min(_BLEND_PLANE_COUNT, len(weight) - 1)
    indices = np.argpartition(np.ascontiguousarray(weight.T), -count - 1, 1)[:, -count - 1 :].T.copy()
    values = np.take_along_axis(weight, indices, 0)
    return indices, values - values[0] + EPSILON


class PlaneMixture(Planes):
    """Planes on a regular grid, whose blend is a dense map."""

    def __init__(self, nodes: Array, size: Size) -> None:
        spacing = max(math.sqrt(size.area / CONFIG.plane_count), _MIN_PLANE_SPACING * CONFIG.cell_size)
        plane_grid_size = size.scale(1 / spacing)
        centres = (make_pixel_grid(plane_grid_size) + 0.5) * np.divide(size, plane_grid_size, dtype=np.float32) - 0.5
        squared_distance = np.square(centres.reshape(-1, 1, 2) - nodes.reshape(1, -1, 2)).sum(2)
        support = compute_robust_weight(squared_distance, CONFIG.support_radius * spacing) ** CONFIG.support_falloff
        super().__init__(nodes, size, support)
        self._blend_kernel = compute_robust_weight(squared_distance, 2 * CONFIG.blend_radius * spacing) ** 3 + EPSILON
        self._texture = np.zeros(self.grid_size[::-1], np.float32)  # the highest weight that each node has had
        self._blend_scale = np.full_like(self._texture, CONFIG.flat_blend_scale)
        self._update_ownership()

    def update_membership(self, matches: Matches) -> None:
        super().update_membership(matches)
        # Without texture nothing locates a depth edge, and a gradual change between planes is less visible.
        self._texture = np.maximum(self._texture, matches.weight.reshape(self._texture.shape))
        flatness = linstep(blur(self._texture, _TEXTURE_SIGMA), *CONFIG.flat_weight_range)
        self._blend_scale = CONFIG.blend_scale + (CONFIG.flat_blend_scale - CONFIG.blend_scale) * flatness
        self._update_ownership()

    def _update_ownership(self) -> None:
        """Set each plane's weight in the blend at each node, and select the planes that matter there."""
        width, height = self.grid_size
        stacked = np.pad(self.membership.reshape(-1, height, width), ((0, 0), (1, 1), (0, 0)), "edge")
        smoothed = blur(stacked.reshape(-1, width), _MEMBERSHIP_SIGMA).reshape(stacked.shape)[:, 1:-1]
        self._ownership = self._blend_kernel * np.square(np.square(smoothed)).reshape(len(stacked), -1)
        self._ownership /= self._ownership.sum(0)
        self._owners, self._owner_weights = _select_strongest(self._ownership)

    def _blend(self, homographies: Array, points: Array, indices: Array, weight: Array, scale: Array) -> Array:
        """Map each of `points` by the `homographies` at its `indices`, and return the mode of the results."""
        matrices = np.take(homographies.reshape(-1, 9).T.astype(np.float32), indices, 1).reshape(3, 3, *indices.shape)
        x, y, depth = matrices[:, 0] * points[:, 0] + matrices[:, 1] * points[:, 1] + matrices[:, 2]
        x, y = (values.clip(-MAX_COORDINATE, MAX_COORDINATE) for values in divide_by_depth(x, y, depth))
        strongest = weight.argmax(0), np.arange(len(points))
        centre = x[strongest], y[strongest]
        for _ in range(_MEAN_SHIFT_STEP_COUNT):
            squared_distance = np.square(x - centre[0]) + np.square(y - centre[1])
            near = weight * compute_robust_weight(squared_distance, scale.ravel())
            near /= near.sum(0)
            centre = (near * x).sum(0), (near * y).sum(0)
        return self._to_grid(*centre)

    def map_forward(self, offsets: Array) -> Array:
        points = self.nodes + offsets.reshape(-1, 2)
        return self._blend(
            np.linalg.inv(self.to_reference), points, self._owners, self._owner_weights, self._blend_scale
        )

    def map_backward(self, visibility: Array, offsets: Array) -> list[Array]:
        """Return where the frame's nodes are in the reference frame, as float32 (row_count, column_count, 2).

        The first result is by each node's own planes. The other four are by those of a node to each side, and so
        continue a surface past its edge. Where surfaces overlap, the `visibility` of the reference's nodes decides:
        float32 (row_count, column_count) in [0, 1]. `offsets` are those of `map_forward`.
        """
        width, height = self.grid_size
        to_cells = make_resize_matrix(self.grid_size.scale(CONFIG.cell_size), self.grid_size)
        columns, rows = project_points(to_cells @ self.to_reference, self.nodes)
        inner_columns, inner_rows = columns.clip(0, width - 1), rows.clip(0, height - 1)
        outside_distance = np.abs(columns - inner_columns) + np.abs(rows - inner_rows)
        stacked = self._ownership * (visibility.ravel() + np.float32(CONFIG.hidden_weight))
        inner_rows += height * np.arange(len(rows), dtype=np.float32)[:, None]
        weight = cv2.remap(stacked.reshape(-1, width), inner_columns, inner_rows, cv2.INTER_LINEAR)
        indices, weight = _select_strongest(weight / (1 + outside_distance))
        estimate = self._blend(self.to_reference, self.nodes, indices, weight, np.array([CONFIG.blend_scale]))
        scale = sample_nodes(self._blend_scale, estimate).ravel()

        def map_by_neighbour(dx: int, dy: int) -> Array:
            source_rows = (np.arange(height) + dy).clip(0, height - 1)
            sources = (source_rows[:, None] * width + (np.arange(width) + dx).clip(0, width - 1)).ravel()
            points = self._blend(self.to_reference, self.nodes, indices[:, sources], weight[:, sources], scale[sources])
            return points - sample_nodes(offsets, points)

        distance = CONFIG.inversion.candidate_distance
        return [map_by_neighbour(dx * distance, dy * distance) for dx, dy in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))]
