"""A model of NUKE's images and spatial filters. Outside its bounding box, an image repeats its border pixels."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np


class Box(NamedTuple):
    """Pixel edges from the format's bottom left corner."""

    left: int
    bottom: int
    right: int
    top: int

    def expand(self, margin):
        return Box(self.left - margin, self.bottom - margin, self.right + margin, self.top + margin)

    def get_union(self, other):
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def get_intersection(self, other):
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Format(NamedTuple):
    width: int
    height: int
    pixel_aspect: float = 1


@dataclass(frozen=True)
class Image:
    layers: dict  # by name, float32 (height, width, 4) over `box`, with row 0 at the bottom
    box: Box
    format: Format
    metadata: dict = field(default_factory=dict)

    @classmethod
    def from_layers(cls, layers, metadata=()):
        height, width = layers["rgba"].shape[:2]
        return cls(layers, Box(0, 0, width, height), Format(width, height), dict(metadata))

    def read_layer(self, name, box=None):
        """Return the pixels of `box`, by default those of the format. A missing layer is black."""
        box = box or Box(0, 0, *self.format[:2])
        if name not in self.layers:
            return np.zeros((box.top - box.bottom, box.right - box.left, 4), np.float32)
        if box == self.box:
            return self.layers[name]
        rows, columns = np.arange(box.bottom, box.top), np.arange(box.left, box.right)
        pixels = self.layers[name].take(rows - self.box.bottom, 0, mode="clip")
        return pixels.take(columns - self.box.left, 1, mode="clip")

    def with_box(self, box):
        if box == self.box:
            return self
        return replace(self, layers={name: self.read_layer(name, box) for name in self.layers}, box=box)

    def with_layer(self, name, pixels):
        return replace(self, layers=self.layers | {name: np.asarray(pixels, np.float32)})

    def add_black_border(self):
        layers = {name: np.pad(pixels, [(1, 1), (1, 1), (0, 0)]) for name, pixels in self.layers.items()}
        return replace(self, layers=layers, box=self.box.expand(1))


def scale_to_proxy(image, proxy_scale):
    """Downscale a source `image`, whose bounding box is its format."""
    if proxy_scale == 1:
        return image
    options = {"fx": proxy_scale, "fy": proxy_scale, "interpolation": cv2.INTER_AREA}
    layers = {name: cv2.resize(pixels, None, **options) for name, pixels in image.layers.items()}
    return Image.from_layers(layers, image.metadata)


def warp_image(image, homography, black_outside):
    """Warp bilinearly. `homography` maps NUKE's coordinates, in which a pixel's centre is at 0.5."""
    left, bottom, right, top = image.box
    corners = cv2.perspectiveTransform(np.float64([[(x, y) for x in (left, right) for y in (bottom, top)]]), homography)
    box = Box(*np.int32(np.r_[np.floor(corners[0].min(0) + 1e-3), np.ceil(corners[0].max(0) - 1e-3)]).tolist())
    box = box.expand(2 if black_outside else 0)

    def make_index_to_coordinate_matrix(bounds):
        return np.array([[1, 0, bounds.left + 0.5], [0, 1, bounds.bottom + 0.5], [0, 0, 1]])

    matrix = np.linalg.inv(make_index_to_coordinate_matrix(box)) @ homography
    matrix = matrix @ make_index_to_coordinate_matrix(image.box)
    size = box.right - box.left, box.top - box.bottom
    border_mode = cv2.BORDER_CONSTANT if black_outside else cv2.BORDER_REPLICATE
    layers = {
        name: cv2.warpPerspective(pixels, matrix, size, borderMode=border_mode) for name, pixels in image.layers.items()
    }
    return replace(image, layers=layers, box=box)


def remap_image(source, stmap):
    """Foundry's STMap: `stmap`'s red and green are the absolute position in `source`, as fractions of its format.

    (0, 0) is the bottom left corner and (1, 1) the top right one, so pixel centres are at halves. The result has the
    format and the bounding box of `stmap`. The default filter, Cubic, mixes the two nearest pixels by a Hermite curve.
    """
    pixels, taps = source.layers["rgba"], []
    for axis, length in enumerate(pixels.shape[1::-1]):
        position = stmap.layers["rgba"][..., axis].astype(np.float64) * source.format[axis] - source.box[axis] - 0.5
        index, fraction = np.divmod(position, 1)
        weight = (3 - 2 * fraction) * fraction**2
        indices = [np.clip(index + offset, 0, length - 1).astype(int) for offset in (0, 1)]
        taps.append(list(zip(indices, (1 - weight, weight), strict=True)))
    remapped = sum(
        pixels[y, x] * (x_weight * y_weight)[..., None] for x, x_weight in taps[0] for y, y_weight in taps[1]
    )
    return Image({"rgba": np.float32(remapped)}, stmap.box, stmap.format)


def dilate_image(image, size):
    """Dilate.cpp of the NDK: a square's maximum, or minimum for a negative `size`. Both grow the bounding box."""
    radius = int(abs(size) + 0.5)
    box = image.box.expand(radius)
    apply_filter, kernel = cv2.erode if size < 0 else cv2.dilate, np.ones((2 * radius + 1,) * 2, np.uint8)
    pixels = apply_filter(image.read_layer("rgba", box), kernel, borderType=cv2.BORDER_REPLICATE)
    return Image({"rgba": pixels}, box, image.format)


def blur_image(image, size):
    """Blur.h of the NDK: a box of an odd integer `size`, whose outer taps fade in at other sizes.

    With "crop to format", which is the default, a bounding box within the format does not grow beyond it.
    """
    radius = int(np.ceil(max(size - 1, 0) / 2))
    kernel = np.clip((max(size, 1) + 1) / 2 - np.abs(np.arange(-radius, radius + 1)), 0, 1)
    kernel /= kernel.sum()
    format_box, box = Box(0, 0, *image.format[:2]), image.box.expand(radius)
    pixels = cv2.sepFilter2D(image.read_layer("rgba", box), -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)
    blurred = Image({"rgba": pixels}, box, image.format)
    return (
        blurred.with_box(box.get_intersection(format_box)) if image.box.get_union(format_box) == format_box else blurred
    )
