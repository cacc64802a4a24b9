"""The input of a per-shot network. Training uses this module too, and stored models depend on its constants.

Network colours are gamma-encoded and scaled to [-1, 1].
"""

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, clip_negative, make_pixel_grid, multiply_channels, resize, to_grey
from omnimatte.motion.flow import estimate_dense_flow

CHANNEL_COUNT = 5
FLOW_PIXEL_COUNT = 448 * 256  # flow is estimated at this area, whatever the network's size
GAMMA = 2.2


def encode_colours(linear: Array) -> Array:
    """Convert exposure-normalised linear values, clipped to [0, 1], to network colours of the same shape and dtype."""
    return 2 * np.clip(linear, 0, 1) ** (1 / GAMMA) - 1


def decode_colours(colours: Array) -> Array:
    """Convert network colours to linear values in [0, 1], of the same shape and dtype."""
    return clip_negative(colours / 2 + 0.5) ** GAMMA


def prepare_flow_image(linear: Array) -> Array:
    """Convert float32 (height, width, 3) linear RGB to network colours with about `FLOW_PIXEL_COUNT` pixels."""
    size = Size.from_image(linear)
    flow_size = size.scale(np.sqrt(FLOW_PIXEL_COUNT / size.area))
    return encode_colours(resize(linear, flow_size))


def estimate_flow(source: Array, target: Array) -> Array:
    """Return float32 (height, width, 2) DIS flow in pixels, between two results of `prepare_flow_image`."""
    source_luma, target_luma = (cv2.convertScaleAbs(to_grey(image), alpha=127, beta=128) for image in (source, target))
    return estimate_dense_flow(source_luma, target_luma, 0, high_quality=True)


def resize_flow(flow: Array, size: Size) -> Array:
    """Resize float32 (height, width, 2) `flow` to `size`, and scale its vectors to the pixels of that size."""
    return resize(flow, size) * np.divide(size, Size.from_image(flow), dtype=np.float32)


def compute_canvas_coordinates(to_canvas: Array, size: Size) -> Array:
    """Return float32 (height, width, 2) canvas x and y, in [-1, 1], by the (3, 3) homography `to_canvas`."""
    return cv2.perspectiveTransform(make_pixel_grid(size), to_canvas)


def build_network_input(mask: Array, layer_number: int, flow: Array, canvas_coordinates: Array) -> Array:
    """Return float32 (CHANNEL_COUNT, height, width): `mask` times `layer_number`, masked flow, canvas coordinates.

    `mask` is float32 (height, width) in [0, 1], and `layer_number` counts from 1 at the back. `flow`, in pixels, and
    `canvas_coordinates`, in [-1, 1], are float32 (height, width, 2). The network samples its noise at the latter.
    """
    channels_last = cv2.merge([mask * layer_number, multiply_channels(flow, mask), canvas_coordinates])
    return np.ascontiguousarray(channels_last.transpose(2, 0, 1))
