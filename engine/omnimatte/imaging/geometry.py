"""Image sizes and pixel rectangles."""

import math
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_SINGLE_PIXEL_DETAIL_AREA = 640 * 360  # a frame of up to this many pixels is assumed to be sharp to one pixel
_BAND_AREA = 2**17  # pixels whose working arrays fit in the CPU cache


def get_detail_radius(frame_size: "Size") -> int:
    """Return the assumed size of the finest detail in a frame of `frame_size`, in pixels: 3 for 1920x1080."""
    return math.ceil(math.sqrt(frame_size.area / _SINGLE_PIXEL_DETAIL_AREA))


class Frames(Protocol):
    """One array per frame, held in memory or loaded on access. Some also take a `CleanFrameId`."""

    def __getitem__(self, frame: Any, /) -> Array: ...


class Size(NamedTuple):
    """An image size in OpenCV's order. `size[::-1]` is the NumPy shape."""

    width: int
    height: int

    @classmethod
    def from_image(cls, image: Array) -> "Size":
        """Return the size of a (height, width, ...) array of any dtype."""
        return cls(image.shape[1], image.shape[0])

    @property
    def area(self) -> int:
        return self.width * self.height

    def scale(self, factor: float, multiple: int = 1) -> "Size":
        """Multiply both sides by `factor`, and round each to a positive multiple of `multiple`."""
        return Size(*(max(1, round(side * factor / multiple)) * multiple for side in self))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Box(NamedTuple):
    """An immutable rectangle of pixels; `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_mask(cls, mask: Array) -> "Box | None":
        """Return the bounding box of `mask`, or None if it is empty.

        `mask` is (height, width), bool or 0 and 1. It is cast to uint8, so a fraction counts as 0.
        """
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return cls(left, top, left + width, top + height) if width else None

    @classmethod
    def from_slices(cls, slices: tuple[slice, slice]) -> "Box":
        rows, columns = slices
        return cls(columns.start, rows.start, columns.stop, rows.stop)

    @property
    def size(self) -> Size:
        return Size(self.right - self.left, self.bottom - self.top)

    @property
    def corner(self) -> Array:
        """The top left pixel's x and y, as float32 (2,)."""
        return np.array(self[:2], np.float32)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, to index an image with."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def to_local(self, outer: "Box") -> "Box":
        """Return the same pixels in coordinates whose origin is the top left corner of `outer`."""
        return self.translate(-outer.left, -outer.top)

    def rescale(self, source_size: Size, target_size: Size) -> "Box":
        """Return the smallest box that covers this one after a resize from `source_size` to `target_size`."""
        return Box(
            self.left * target_size.width // source_size.width,
            self.top * target_size.height // source_size.height,
            -(-self.right * target_size.width // source_size.width),
            -(-self.bottom * target_size.height // source_size.height),
        )

    def intersect(self, other: "Box") -> "Box | None":
        """Return the intersection with `other`, or None if it is empty."""
        lefts, tops, rights, bottoms = zip(self, other, strict=True)
        intersection = Box(max(lefts), max(tops), min(rights), min(bottoms))
        return intersection if min(intersection.size) > 0 else None

    def merge(self, *boxes: "Box") -> "Box":
        """Return the bounding box of this box and `boxes`."""
        lefts, tops, rights, bottoms = zip(self, *boxes, strict=True)
        return Box(min(lefts), min(tops), max(rights), max(bottoms))

    def translate(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def downscale(self, factor: int) -> "Box":
        """Divide all edges by `factor`, rounding down. It is exact for edges that are multiples of `factor`."""
        return Box(*(edge // factor for edge in self))

    def downscale_outward(self, factor: int) -> "Box":
        """Divide all edges by `factor`, rounding outward, so that the result covers the whole box."""
        return Box(self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor))

    def upscale(self, factor: int) -> "Box":
        """Multiply all edges by `factor`."""
        return Box(*(edge * factor for edge in self))

    def snap_to_grid(self, spacing: int) -> "Box":
        """Move each edge outward to a multiple of `spacing`."""
        return self.downscale_outward(spacing).upscale(spacing)

    def split_into_bands(self, min_row_count: int = 1) -> "list[Box]":
        """Split into cache-sized horizontal bands, top first. All but the last have at least `min_row_count` rows."""
        row_count = max(_BAND_AREA // self.size.width, min_row_count, 1)
        tops = range(self.top, self.bottom, row_count)
        return [self._replace(top=top, bottom=min(top + row_count, self.bottom)) for top in tops]

    def expand(self, margin: int, image_size: Size) -> "Box":
        """Add `margin` pixels on each side, and clip to an image of `image_size`. A `margin` of 0 only clips."""
        return Box(
            max(0, self.left - margin),
            max(0, self.top - margin),
            min(image_size.width, self.right + margin),
            min(image_size.height, self.bottom + margin),
        )
