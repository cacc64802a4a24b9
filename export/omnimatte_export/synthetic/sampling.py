"""Seeded random numbers, colours and noise fields."""

import math
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np
from omnimatte.imaging import Array, Box, Size, linstep

Item = TypeVar("Item")


class RandomSampler:
    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def draw_uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def draw_integer(self, count: int) -> int:
        """Return an integer in [0, `count`)."""
        return int(self.rng.integers(count))

    def draw_item(self, items: Sequence[Item]) -> Item:
        return items[self.draw_integer(len(items))]

    def draw_sign(self) -> int:
        return self.draw_item((1, -1))

    def draw_bool(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def draw_normal(self, *shape: int) -> Array:
        """Return float32 standard normal values of `shape`."""
        return self.rng.standard_normal(shape, np.float32)

    def draw_tint(self, sigma: float) -> Array:
        """Return float32 (3,) log-normal channel gains, whose logarithms have the standard deviation `sigma`."""
        return np.exp(sigma * self.draw_normal(3))

    def draw_albedo(self) -> Array:
        """Return a linear surface colour, float32 (3,) in (0, 1]."""
        brightness = self.draw_uniform(0.08, 0.95) ** 2.2
        return np.minimum(brightness * self.draw_tint(self.draw_uniform(0, 0.9)), 1)

    def draw_crop(self, weights: Array, scale: int, size: Size, jitter: float) -> Box:
        """Return a box of `size` around a point drawn in proportion to `weights`, non-negative float (height, width).

        The box lies in an image `scale` times the size of `weights`. The point is off the box's centre by up to the
        fraction `jitter` of `size`.
        """
        flat_index = int(self.rng.choice(weights.size, p=weights.ravel() / weights.sum()))
        row, column = divmod(flat_index, weights.shape[1])
        corner = []
        for coordinate, crop_side, weights_side in zip((column, row), size, Size.from_image(weights), strict=True):
            start = scale * coordinate - crop_side * self.draw_uniform(0.5 - jitter, 0.5 + jitter)
            corner.append(int(np.clip(start, 0, max(scale * weights_side - crop_side, 0))))
        left, top = corner
        return Box(left, top, left + size.width, top + size.height)

    def draw_noise(self, size: Size, cell_pixels: float, stretch: float = 1, channels: tuple[int, ...] = ()) -> Array:
        """Return smooth noise of about unit variance, float32 (height, width, *channels).

        Its features are `cell_pixels` tall and `stretch` times as wide.
        """
        row_count, column_count = int(size.height / cell_pixels) + 2, int(size.width / cell_pixels / stretch) + 2
        return cv2.resize(self.draw_normal(row_count, column_count, *channels), size, interpolation=cv2.INTER_CUBIC)

    def draw_flow(self, size: Size, cell_pixels: float) -> Array:
        """Return a smooth displacement field of about 1 pixel, float32 (height, width, 2)."""
        return self.draw_noise(size, cell_pixels, channels=(2,))

    def draw_fractal_noise(self, size: Size, cell_pixels: float, stretch: float = 1) -> Array:
        """Return three octaves of `draw_noise`, float32 (height, width) of about unit variance."""
        coarse, medium, fine = (self.draw_noise(size, max(1, cell_pixels / step), stretch) for step in (1, 2.5, 6))
        return 0.8 * coarse + 0.5 * medium + 0.3 * fine

    def draw_blobs(self, size: Size, cell_pixels: float, threshold: float, stretch: float = 1) -> Array:
        """Return float32 (height, width) in [0, 1]: where fractal noise exceeds `threshold`, with a soft edge."""
        noise = self.draw_fractal_noise(size, cell_pixels, stretch)
        return linstep(noise, threshold, threshold + self.draw_log_uniform(0.1, 1))

    def draw_curves(self, frame_count: int, curve_count: int, frames_per_key: float) -> Array:
        """Return smooth random functions of time, float32 (frame_count, curve_count) of about unit variance."""
        keys = self.draw_normal(int(frame_count / frames_per_key) + 3, curve_count)
        curves = cv2.resize(keys, (curve_count, frame_count), interpolation=cv2.INTER_CUBIC)
        return curves.reshape(frame_count, curve_count)


class AnimatedNoise:
    """Fractal noise that changes smoothly with a phase."""

    def __init__(self, sampler: RandomSampler, size: Size, cell_pixels: float, stretch: float = 1) -> None:
        self._first = sampler.draw_fractal_noise(size, cell_pixels, stretch)
        self._second = sampler.draw_fractal_noise(size, cell_pixels, stretch)

    def evaluate(self, phase: float) -> Array:
        """Return float32 (height, width) of about unit variance, at `phase` radians."""
        return self._first * math.cos(phase) + self._second * math.sin(phase)
