"""Planes: homographies from a frame to the reference frame, each fitted robustly to the nodes of its support."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from omnimatte.imaging import Array, Size, make_translation, resize
from omnimatte.surface.config import CONFIG

_MIN_DEPTH = 1e-3  # homogeneous coordinate; a point behind the camera is sent far outside the frame
MAX_COORDINATE = 1e4  # pixels
_MIN_MEMBERSHIP = 0.02
EPSILON = np.float32(1e-12)  # keeps weights positive, and clear of slow denormal numbers
_MAX_CONDITION = 1e4  # of a homography in unit coordinates
_INITIAL_EVIDENCE = 0.01  # the weight, of a textured node's, with which every plane starts to explain every node
_GLOBAL_PRIOR_FRACTION = 0.01  # of the prior, which holds a plane's perspective outside a small support
_MIN_ADOPTION_GAIN = 0.5  # textured nodes


class Matches(NamedTuple):
    """The measured position in a frame of each node of the reference frame."""

    points: Array  # float32 (node_count, 2)
    information: Array  # float32 (3, node_count): xx, xy and yy of a weight matrix in the reference; trace 0 to 1

    @property
    def weight(self) -> Array:
        return self.information[0] + self.information[2]


def divide_by_depth(x: Array, y: Array, depth: Array) -> tuple[Array, Array]:
    """Convert homogeneous coordinates, float32 arrays of one shape, to x and y in place."""
    np.maximum(depth, np.float32(_MIN_DEPTH), out=depth)
    x /= depth
    y /= depth
    return x, y


def project_points(homographies: Array, points: Array) -> tuple[Array, Array]:
    """Apply float64 (count, 3, 3) `homographies` to (point_count, 2) `points`: float32 x and y (count, point_count)."""
    homogeneous = np.vstack([points.T, np.ones(len(points), np.float32)], dtype=np.float32)
    return divide_by_depth(*(homographies[:, row].astype(np.float32) @ homogeneous for row in range(3)))


def _normalise_homographies(homographies: Array) -> Array:
    return homographies / np.cbrt(np.linalg.det(homographies))[:, None, None]


def compute_robust_weight(squared_distance: Array, scale: float | Array) -> Array:
    """Return the Geman-McClure weight in (0, 1] of float32 `squared_distance`, of any shape."""
    squared_scale = np.square(scale, dtype=np.float32)
    weight = squared_distance + squared_scale
    np.divide(squared_scale, weight, out=weight)
    return np.square(weight, out=weight)


class Planes(ABC):
    """Homographies that follow the nodes from frame to frame, each with a fixed support."""

    def __init__(self, nodes: Array, size: Size, support: Array) -> None:
        """`nodes` is float32 (row_count, column_count, 2). `support` is float32 (plane_count, node_count) in [0, 1]."""
        self.grid_size, self.nodes, self._support = Size.from_image(nodes), nodes.reshape(-1, 2), support
        self.to_reference = np.tile(np.eye(3), (len(support), 1, 1))
        self._camera_prediction = self.to_reference
        # The running mean of how well each plane explains each node is `_agreement / _evidence`.
        self._agreement = np.full_like(support, _INITIAL_EVIDENCE)
        self._evidence: Array = np.full(len(self.nodes), _INITIAL_EVIDENCE, np.float32)
        self.membership = np.ones_like(support)

        # The derivatives of a node's position by the eight parameters of a small homography, in unit coordinates.
        self._unit = max(size) / 2
        self._to_unit = np.diag([1 / self._unit] * 2 + [1]) @ make_translation(-size.width / 2, -size.height / 2)
        x, y = (self.nodes.astype(np.float64) - np.divide(size, 2)).T / self._unit
        one, zero = np.ones_like(x), np.zeros_like(x)
        dx = np.c_[x, y, one, zero, zero, zero, -x * x, -x * y]
        dy = np.c_[zero, zero, zero, x, y, one, -x * y, -y * y]
        xx, xy, yy = (first[:, :, None] * second[:, None] for first, second in ((dx, dx), (dx, dy), (dy, dy)))
        self._dx, self._dy = dx.astype(np.float32), dy.astype(np.float32)
        self._products = np.array([xx, xy + xy.transpose(0, 2, 1), yy]).reshape(3, -1, 64)
        prior_support = support + _GLOBAL_PRIOR_FRACTION * support.mean(1, keepdims=True)
        self._prior = CONFIG.prediction_weight * (prior_support @ (xx + yy).reshape(-1, 64)).reshape(-1, 8, 8)

    @abstractmethod
    def map_forward(self, offsets: Array) -> Array:
        """Return where the nodes, plus `offsets`, are in the frame. Both are float32 (row_count, column_count, 2)."""

    def _to_grid(self, x: Array, y: Array) -> Array:
        return np.stack([x, y], 1).reshape(*self.grid_size[::-1], 2).clip(-MAX_COORDINATE, MAX_COORDINATE)

    def _set_homographies(self, homographies: Array) -> None:
        """Take those of `homographies` that are far from singular. A plane that has long been out of view is not."""
        in_units = self._to_unit @ homographies @ np.linalg.inv(self._to_unit)
        is_regular = np.linalg.cond(in_units) < _MAX_CONDITION
        self.to_reference = _normalise_homographies(
            np.where(is_regular[:, None, None], homographies, self.to_reference)
        )

    def predict(self, to_previous: Array) -> None:
        """Advance by a frame, whose camera homography is float64 (3, 3) `to_previous`."""
        velocity = _normalise_homographies(np.linalg.inv(self._camera_prediction) @ self.to_reference) - np.eye(3)
        self._set_homographies(self.to_reference @ to_previous)
        self._camera_prediction = self.to_reference
        self._set_homographies(self.to_reference @ (np.eye(3) + CONFIG.velocity_retention * velocity))

    def _measure_residuals(self, matches: Matches) -> tuple[Array, Array, Array]:
        """Return x and y of each plane's weighted residual at each node, and its squared length in pixels."""
        x, y = project_points(self.to_reference, matches.points)
        x -= self.nodes[:, 0]
        y -= self.nodes[:, 1]
        xx, xy, yy = matches.information
        weighted_x, weighted_y = xx * x + xy * y, xy * x + yy * y
        return weighted_x, weighted_y, np.abs(weighted_x * x + weighted_y * y) * (2 / (xx + yy + np.float32(1e-6)))

    def fit(self, matches: Matches, scales: tuple[float, ...]) -> None:
        """Take one reweighted Gauss-Newton step for each of the outlier `scales`, in pixels."""
        products = np.einsum("cn,cnp->np", matches.information, self._products)
        support = self._support * self.membership
        for scale in scales:
            weighted_x, weighted_y, squared_distance = self._measure_residuals(matches)
            weight = support * compute_robust_weight(squared_distance, scale)
            normal = (weight @ products).reshape(-1, 8, 8) + self._prior
            gradient = ((weight * weighted_x) @ self._dx + (weight * weighted_y) @ self._dy) / self._unit
            parameters = np.linalg.solve(normal, gradient[..., None])[..., 0]
            update = np.eye(3) + np.pad(parameters, ((0, 0), (0, 1))).reshape(-1, 3, 3)
            self._set_homographies(np.linalg.inv(update @ self._to_unit) @ self._to_unit @ self.to_reference)

    def update_membership(self, matches: Matches) -> None:
        """Record which planes explain each node, and replace a plane by another that explains its support better."""
        weight = matches.weight
        agreement = compute_robust_weight(self._measure_residuals(matches)[2], CONFIG.membership_scale) * weight
        scores = self._support @ agreement.T
        is_replaced = scores.max(1) > CONFIG.adoption_ratio * scores.diagonal() + _MIN_ADOPTION_GAIN
        sources = np.where(is_replaced, scores.argmax(1), np.arange(len(scores)))
        self.to_reference, self._camera_prediction = self.to_reference[sources], self._camera_prediction[sources]
        retention = 1 - CONFIG.membership_rate * weight
        self._agreement = (self._agreement * retention + agreement)[sources]
        self._evidence = self._evidence * retention + weight
        self.membership = np.maximum(self._agreement / self._evidence, np.float32(_MIN_MEMBERSHIP))


class SinglePlane(Planes):
    """The plane of a region."""

    def __init__(self, nodes: Array, size: Size, region: Array) -> None:
        """`region` is float32 (height, width) in [0, 1], of `size`."""
        support = resize(region, Size.from_image(nodes)).reshape(1, -1)
        super().__init__(nodes, size, np.square(support / (support.max() + EPSILON)) + EPSILON)

    def map_forward(self, offsets: Array) -> Array:
        x, y = project_points(np.linalg.inv(self.to_reference), self.nodes + offsets.reshape(-1, 2))
        return self._to_grid(x[0], y[0])
