"""A pinhole camera above a ground plane, facing a wall.

Scene points are (x, height, distance from the camera), in units of about the first object's height.
"""

from dataclasses import dataclass

import numpy as np
from omnimatte.imaging import Array, Size

from omnimatte_export.synthetic.sampling import RandomSampler


@dataclass(frozen=True)
class SceneGeometry:
    size: Size
    focal_length: float  # pixels
    horizon_row: float
    camera_height: float
    subject_distance: float
    wall_distance: float
    pan_pixels: float = 0  # shifts the image horizontally, as `horizon_row` does vertically

    @classmethod
    def sample(
        cls, sampler: RandomSampler, size: Size, height_range: tuple[float, float] = (0.16, 1.05)
    ) -> "SceneGeometry":
        """`height_range` bounds the first object's height, as a fraction of the frame's."""
        height_pixels = size.height * sampler.draw_log_uniform(*height_range)
        min_foot_row = min(0.4 * size.height + 0.5 * height_pixels, 0.9 * size.height)
        foot_row = sampler.draw_uniform(min_foot_row, 0.8 * size.height + 0.2 * height_pixels)
        camera_height = sampler.draw_log_uniform(0.4, 3)
        focal_length = size.width * sampler.draw_log_uniform(0.8, 2.5)
        subject_distance = focal_length / height_pixels
        wall_distance = subject_distance * sampler.draw_log_uniform(1.2, 5)
        horizon_row = foot_row - height_pixels * camera_height
        return cls(size, focal_length, horizon_row, camera_height, subject_distance, wall_distance)

    @property
    def pixels_per_unit(self) -> float:
        """At `subject_distance`."""
        return self.focal_length / self.subject_distance

    @property
    def wall_row(self) -> float:
        """The image row where the wall meets the ground."""
        return self.horizon_row + self.focal_length * self.camera_height / self.wall_distance

    def project(self, points: Array) -> Array:
        """Map float (..., 3) scene points to (..., 2) image coordinates."""
        scale = self.focal_length / np.maximum(points[..., 2], 0.1 * self.subject_distance)
        columns = self.size.width / 2 + self.pan_pixels + points[..., 0] * scale
        rows = self.horizon_row + (self.camera_height - points[..., 1]) * scale
        return np.stack([columns, rows], -1)

    def cast_rays(self, points: Array, direction: Array) -> Array:
        """Return where rays from `points` along `direction` meet the ground or the wall. All are float (..., 3)."""
        to_ground = np.maximum(points[..., 1], 0) / np.maximum(-direction[..., 1], 0.02)
        to_wall = np.maximum(self.wall_distance - points[..., 2], 0) / np.maximum(direction[..., 2], 1e-6)
        return points + direction * np.minimum(to_ground, to_wall)[..., None]

    def compute_surface_points(self) -> tuple[Array, Array, Array]:
        """Return each pixel's point of the ground or wall, as three float arrays that broadcast to (height, width)."""
        rows = np.arange(self.size.height, dtype=np.float32)[:, None] - self.horizon_row
        columns = np.arange(self.size.width, dtype=np.float32) - self.size.width / 2 - self.pan_pixels
        distance = np.minimum(self.focal_length * self.camera_height / np.maximum(rows, 1e-3), self.wall_distance)
        height = self.camera_height - rows * distance / self.focal_length
        return columns * distance / self.focal_length, height, distance


def sample_azimuth(sampler: RandomSampler, uniform_probability: float, max_deviation: float) -> float:
    """Return radians on the ground plane: in any direction, or within `max_deviation` of left or right."""
    if sampler.draw_bool(uniform_probability):
        return sampler.draw_uniform(0, 2 * np.pi)
    return np.pi * sampler.draw_integer(2) + sampler.draw_uniform(-max_deviation, max_deviation)
