"""The initial guess for a hole, in which lines and edges continue through it."""

from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, blur, clip_negative, compute_distance_transform, push_pull, sample_image
from omnimatte.inpainting.config import CONFIG

_CONFIG = CONFIG.interpolation
_TRACE_STEP_COUNT = 24


class _Lines(NamedTuple):
    """The line in one direction through each of the hole's pixels."""

    end_points: list[Array]  # each (1, pixel_count, 2): the samples past one end, and then past the other
    position: Array  # (pixel_count, 1), in [0, 1]: of the pixel, from the first end to the second
    length: Array  # (pixel_count,), in pixels

    def sample_ends(self, image: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
        """Return (sample_count, pixel_count, ...), from a float32 (height, width, ...) `image`."""
        return np.array([sample_image(image, points, border)[0] for points in self.end_points])


def _trace_to_boundary(depth: Array, starts: Array, direction: Array) -> Array:
    """Return the distance from each start to the hole's boundary along `direction`, by sphere tracing on `depth`."""
    length = np.zeros((*starts.shape[:2], 1), np.float32)
    for _ in range(_TRACE_STEP_COUNT):
        length += sample_image(depth, starts + length * direction, cv2.BORDER_CONSTANT)[..., None]
    return length


def _trace_lines(depth: Array, starts: Array, direction: Array) -> _Lines:
    forward, backward = _trace_to_boundary(depth, starts, direction), _trace_to_boundary(depth, starts, -direction)
    end_points = [
        starts + (length + extra) * ray
        for length, ray in ((forward, direction), (backward, -direction))
        for extra in _CONFIG.end_distances
    ]
    length = forward + backward
    return _Lines(end_points, (forward / (length + 1e-6))[0], length[0, :, 0])


def _average_per_end(samples: Array) -> tuple[Array, Array]:
    first, second = np.split(samples, 2)
    return first.mean(0), second.mean(0)


def _interpolate_ends(colour_samples: Array, position: Array) -> Array:
    """Interpolate linearly between similar ends, and by an increasingly steep step between different ones."""
    first, second = _average_per_end(colour_samples)
    steepness = 1 + ((second - first) ** 2).mean(1, keepdims=True) / _CONFIG.edge_contrast**2
    return first + np.clip((position - 0.5) * steepness + 0.5, 0, 1) * (second - first)


def interpolate_along_lines(colour: Array, hole: Array, confidence: Array) -> Array:
    """Interpolate each pixel of `hole` along the lines whose two ends are most alike, above all where both are edges.

    `colour` and the result are log-encoded float32 (height, width, 3). `hole` is bool (height, width). `confidence`
    is float32 (height, width) in [0, 1], and weights the pixels outside the hole.
    """
    known, hole_mask = confidence * ~hole, hole.astype(np.float32)
    result, depth = push_pull(colour, known + np.float32(1e-6)), compute_distance_transform(~hole)
    starts = np.argwhere(hole)[None, :, ::-1].astype(np.float32)
    source = blur(result, _CONFIG.presmoothing_sigma)
    dx, dy = (cv2.Sobel(source, -1, *order, scale=0.25) for order in ((1, 0), (0, 1)))
    pooling_weight = blur(hole_mask, _CONFIG.pooling_sigma)[hole]

    def average_in_hole(values: Array) -> Array:
        image = np.zeros_like(hole_mask)
        image[hole] = values
        return blur(image, _CONFIG.pooling_sigma)[hole] / pooling_weight

    guesses, costs, lengths = [], [], []
    for angle in np.linspace(0, np.pi, _CONFIG.direction_count, endpoint=False):
        direction = np.array([np.cos(angle), np.sin(angle)], np.float32)
        lines = _trace_lines(depth, starts, direction)
        colour_samples = lines.sample_ends(source)
        first_gradient, second_gradient = _average_per_end(lines.sample_ends(dy * direction[0] - dx * direction[1]))
        mismatch = (
            colour_samples.var(0).mean(1)
            + _CONFIG.gradient_cost * ((first_gradient - second_gradient) ** 2).mean(1)
            + _CONFIG.unknown_cost * (1 - lines.sample_ends(known, cv2.BORDER_CONSTANT).mean(0))
        )
        common_edge = clip_negative((first_gradient * second_gradient).mean(1))  # the gradients are across the line
        guesses.append(_interpolate_ends(colour_samples, lines.position))
        costs.append(
            (average_in_hole(mismatch) + _CONFIG.noise_floor) / (average_in_hole(common_edge) + _CONFIG.noise_floor)
        )
        lengths.append(lines.length + _CONFIG.length_offset)

    # Mean shift among the directions' guesses.
    candidates, prior = np.array(guesses), np.array(costs) ** -_CONFIG.cost_exponent / np.array(lengths) ** 2
    votes = prior
    for _ in range(_CONFIG.mode_iteration_count):
        result[hole] = np.einsum("kn,knc->nc", votes / votes.sum(0), candidates)
        votes = prior / (((candidates - result[hole]) ** 2).mean(2) + _CONFIG.edge_contrast**2 / 4) ** 2
    return result
