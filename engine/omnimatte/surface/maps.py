"""The result of surface tracking, and the grid of nodes on which it is stored."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Box,
    Size,
    make_pixel_grid,
    make_resize_matrix,
    make_translation,
    sample_image,
    upsample_region,
)
from omnimatte.surface.config import CONFIG

_MIN_GRID_SIDE = 4  # nodes


def get_working_size(frame_size: Size) -> Size:
    """Return the size at which frames of `frame_size` are tracked: a whole number of cells."""
    size = frame_size.scale(min(1, math.sqrt(CONFIG.max_working_area / frame_size.area)), CONFIG.cell_size)
    return Size(*(max(side, _MIN_GRID_SIDE * CONFIG.cell_size) for side in size))


def make_node_grid(size: Size) -> Array:
    """Return float32 (row_count, column_count, 2): the centre of each cell of an image of the working `size`."""
    return (make_pixel_grid(size.scale(1 / CONFIG.cell_size)) + 0.5) * CONFIG.cell_size - 0.5


def interpolate_nodes(points: Array, size: Size, box: Box | None = None) -> Array:
    """Interpolate float32 (row_count, column_count, 2) `points` bilinearly to `box` of an image of `size`.

    Beyond the outer nodes they are extrapolated, so that an affine map is exact on every pixel.
    """
    padded = np.pad(points, ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
    box = box or Box(0, 0, *size)
    to_padded = make_translation(1, 1) @ make_resize_matrix(size, Size.from_image(points)) @ make_translation(*box[:2])
    # OpenCV interpolates two channels at only 32 sub-pixel positions, and one channel exactly.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.merge([cv2.warpAffine(channel, to_padded[:2], box.size, flags=flags) for channel in cv2.split(padded)])


def sample_nodes(values: Array, points: Array) -> Array:
    """Interpolate the nodes' float32 (row_count, column_count, ...) `values` at `points`, in working pixels."""
    return sample_image(values, (points + 0.5) / CONFIG.cell_size - 0.5)


class SurfaceMap(NamedTuple):
    """Where each point of a frame is in the reference frame."""

    displacement: Array  # float32 (height, width, 2), at the working size and in its pixels
    validity: Array  # float32 (height, width) at the working size, in [0, 1]

    @classmethod
    def from_identity(cls, size: Size, validity: float) -> "SurfaceMap":
        return cls(np.zeros((*size[::-1], 2), np.float32), np.full(size[::-1], validity, np.float32))

    def upsample(self, frame_size: Size, box: Box | None = None) -> tuple[Array, Array]:
        """Return the coordinates and the validity for `box` of a frame of `frame_size`; by default, for all of it.

        The coordinates are float32 (height, width, 2): x and y in a reference frame of `frame_size`, for
        `sample_image`. The validity is float32 (height, width) in [0, 1].
        """
        box = box or Box(0, 0, *frame_size)
        scale = np.divide(frame_size, Size.from_image(self.validity), dtype=np.float32)
        coordinates = interpolate_nodes(self.displacement * scale, frame_size, box)
        coordinates += make_pixel_grid(box.size, box.left, box.top)
        return coordinates, upsample_region(self.validity, box, frame_size).clip(0, 1)
