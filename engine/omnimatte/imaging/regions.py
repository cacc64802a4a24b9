"""Restricting full-size work to the pixels that need it: a long, thin shadow fills little of its bounding box."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike

from omnimatte.imaging import Array, Box, Size, as_items, find_nonzero_pixels, resize, to_float, to_type

_TILE_OVERHEAD = 4000  # the fixed cost of one tile in `apply_tiled`, in pixels
_MIN_BAND_RADII = 8  # the least height of a tile, in filter radii, so that margins stay a small part of the work


def partition_mask(
    mask: Array, margin: int, overhead: float, min_side: int = 24, max_area: float = math.inf
) -> list[Box]:
    """Return disjoint boxes that together contain bool (height, width) `mask`, at a low total cost.

    A box costs its area with `margin` pixels on each side, plus `overhead` pixels. It is bisected while that lowers
    the cost or that area exceeds `max_area`, until its longer side is at most `min_side`.
    """
    size, mask = Size.from_image(mask), mask.view(np.uint8)

    def partition_box(bounds: Box) -> tuple[float, list[Box]]:
        left, top, width, height = cv2.boundingRect(mask[bounds.slices])
        if not width:
            return 0, []
        box = Box(left, top, left + width, top + height).translate(bounds.left, bounds.top)
        area = box.expand(margin, size).size.area
        cost, is_small_enough = area + overhead, area <= max_area
        if max(width, height) <= min_side:
            return cost, [box]
        if is_small_enough and width * height - cv2.countNonZero(mask[box.slices]) < overhead:
            return cost, [box]  # a split cannot save the overhead of a second box
        if width > height:
            children = box._replace(right=box.left + width // 2), box._replace(left=box.left + width // 2)
        else:
            children = box._replace(bottom=box.top + height // 2), box._replace(top=box.top + height // 2)
        (first_cost, first_boxes), (second_cost, second_boxes) = map(partition_box, children)
        if is_small_enough and cost <= first_cost + second_cost:
            return cost, [box]
        return first_cost + second_cost, first_boxes + second_boxes

    return partition_box(Box(0, 0, *size))[1]


def find_component_boxes(mask: Array, margin: int) -> list[Box]:
    """Return disjoint boxes that contain each connected component of bool (height, width) `mask` with `margin` pixels.

    Components whose boxes would intersect share one box.
    """
    size, boxes = Size.from_image(mask), list[Box]()
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        box = Box(left, top, left + width, top + height).expand(margin, size)
        while intersecting := [other for other in boxes if other.intersect(box)]:
            boxes = [other for other in boxes if other not in intersecting]
            box = box.merge(*intersecting)
        boxes.append(box)
    return boxes


def crop_with_padding(image: Array, box: Box) -> Array:
    """Copy `box` of a numeric (height, width, ...) `image`, replicating the border where `box` extends past it."""
    clipped = box.expand(0, Size.from_image(image))
    left, top, right, bottom = clipped.to_local(box)
    padding = top, box.size.height - bottom, left, box.size.width - right
    return cv2.copyMakeBorder(image[clipped.slices], *padding, cv2.BORDER_REPLICATE)


class Crop(NamedTuple):
    """An image of `size` that is 0 outside `box`, and stores only the pixels inside it."""

    size: Size
    box: Box
    pixels: Array  # float32 or float16 (box height, box width, ...), of any range and encoding

    @classmethod
    def from_image(cls, image: Array, dtype: DTypeLike = np.float32) -> "Crop":
        """Crop a (height, width, ...) `image` of up to 4 channels to its nonzero pixels, and store them as `dtype`."""
        box = Box.from_mask(find_nonzero_pixels(image)) or Box(0, 0, 1, 1)
        return cls(Size.from_image(image), box, to_type(image[box.slices].copy(), dtype))

    @staticmethod
    def stack(crops: "Sequence[Crop]", order: Sequence[int] | None = None) -> Array:
        """Return the whole images as float32 (count, height, width, ...). `order` holds indices into `crops`."""
        ordered = [crops[index] for index in order or range(len(crops))]
        images = np.zeros((len(ordered), *crops[0].size[::-1], *crops[0].pixels.shape[2:]), np.float32)
        for image, crop in zip(images, ordered, strict=True):
            image[crop.box.slices] = to_float(crop.pixels)
        return images

    def downscale(self, factor: int) -> "Crop":
        """Average each cell of `factor` by `factor` pixels. The image size is rounded up."""
        box = self.box.downscale_outward(factor)
        left, top, right, bottom = np.abs(np.subtract(box.upscale(factor), self.box)).tolist()
        padded = cv2.copyMakeBorder(to_float(self.pixels), top, bottom, left, right, cv2.BORDER_CONSTANT)
        return Crop(Box(0, 0, *self.size).downscale_outward(factor).size, box, resize(padded, box.size))

    def to_image(self) -> Array:
        """Return the whole image as float32 (height, width, ...). It may share memory with `pixels`."""
        if self.box.size == self.size:
            return to_float(self.pixels)
        return self.extract(Box(0, 0, *self.size))

    def extract(self, box: Box) -> Array:
        """Copy `box` of the whole image, as float32 (box height, box width, ...)."""
        image = np.zeros((*box.size[::-1], *self.pixels.shape[2:]), np.float32)
        if common := box.intersect(self.box):
            image[common.to_local(box).slices] = to_float(self.pixels[common.to_local(self.box).slices])
        return image

    def move_into(self, box: Box, size: Size) -> "Crop":
        """Return the crop of an image of `size` that has this image in `box`."""
        return Crop(size, self.box.translate(*box[:2]), self.pixels)


def apply_tiled(image: Array, mask: Array, radius: int, compute_tile: Callable[[tuple[slice, slice]], Array]) -> Array:
    """Overwrite tiles of `image` that cover `mask` with the output of `compute_tile`, in place, and return `image`.

    `image` is (height, width, ...) of any dtype, and `mask` is bool (height, width). Pixels near `mask` can be
    overwritten too. `compute_tile` takes row and column slices and returns those pixels; a margin of `radius` pixels
    is requested with each tile and discarded, so a filter of that radius leaves no seams.
    """
    size = Size.from_image(image)
    for box in partition_mask(mask, radius, _TILE_OVERHEAD):
        for band in box.split_into_bands(_MIN_BAND_RADII * radius):
            outer = band.expand(radius, size)
            image[band.slices] = compute_tile(outer.slices)[band.to_local(outer).slices]
    return image


class PixelSelection:
    """Gathers the pixels of a mask into a one-row image for pointwise work, and scatters the results back.

    Values and dtypes are unchanged.
    """

    def __init__(self, mask: Array) -> None:
        """`mask` is bool (height, width)."""
        self._shape, self._indices = mask.shape, np.flatnonzero(mask)

    def gather(self, image: Array) -> Array:
        """Return the selected pixels of a (height, width, ...) `image`, as (1, pixel_count, ...).

        OpenCV rejects empty images, so an empty selection gives one placeholder pixel, which is never scattered back.
        """
        indices = self._indices if len(self._indices) else np.zeros(1, int)
        return np.take(image.reshape(-1, *image.shape[2:]), indices, axis=0)[None]

    def scatter(self, row: Array, fill_value: Array | float) -> Array:
        """Scatter (1, pixel_count, channels) `row` into a new (height, width, channels) image of `fill_value`."""
        shape = *self._shape, row.shape[2]
        is_zero = np.isscalar(fill_value) and not fill_value  # zero pages cost nothing until they are written to
        return self.scatter_into(np.zeros(shape, row.dtype) if is_zero else np.full(shape, fill_value, row.dtype), row)

    def scatter_into(self, image: Array, row: Array) -> Array:
        """Scatter (1, pixel_count, ...) `row` into a contiguous (height, width, ...) `image` of its dtype, in place."""
        if len(self._indices):
            as_items(image).reshape(-1)[self._indices] = as_items(np.ascontiguousarray(row))[0]
        return image
