"""Tracking a shape that is drawn on one frame, with the surface under it."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, Size, dilate, resize, sample_image
from omnimatte.shot.config import CONFIG
from omnimatte.surface.maps import SurfaceMap
from omnimatte.surface.tracker import track_surfaces

_CONFIG = CONFIG.shapes


class EncodedMask(NamedTuple):
    """A mask as compressed 8-bit pixels inside `box`. A track holds one for every frame."""

    box: Box
    data: bytes

    @classmethod
    def from_region(cls, mask: Array, box: Box) -> "EncodedMask":
        """`mask` is float32 (box height, box width) in [0, 1]."""
        return cls(box, zlib.compress(cv2.convertScaleAbs(mask, alpha=255).tobytes(), 1))

    def decode(self, size: Size) -> Array:
        """Return the whole mask as float32 (size.height, size.width) in [0, 1]."""
        mask = np.zeros(size[::-1], np.float32)
        mask[self.box.slices] = np.frombuffer(zlib.decompress(self.data), np.uint8).reshape(self.box.size[::-1]) / 255
        return mask


EMPTY_MASK = EncodedMask.from_region(np.zeros((1, 1), np.float32), Box(0, 0, 1, 1))


def _warp_drawing(drawing: Array, small_support: Array, surface: SurfaceMap) -> EncodedMask:
    """`small_support` is a loose mask of `drawing` at the working size, which finds the box to warp at full size."""
    size, small_size = Size.from_image(drawing), Size.from_image(small_support)
    small_box = Box.from_mask(sample_image(small_support, surface.upsample(small_size)[0], cv2.BORDER_CONSTANT) > 0)
    if small_box is None:
        return EMPTY_MASK
    box = small_box.rescale(small_size, size).expand(1, size)
    return EncodedMask.from_region(sample_image(drawing, surface.upsample(size, box)[0], cv2.BORDER_CONSTANT), box)


def _drop_redrawn_components(drawing: Array, redrawing: Array, surface: SurfaceMap) -> Array:
    """Return `drawing` without its connected components that `surface` maps onto `redrawing`."""
    label_count, labels = cv2.connectedComponents((drawing > 0).view(np.uint8))
    coordinates, _ = surface.upsample(Size.from_image(drawing))
    warped = sample_image(labels.astype(np.float32), coordinates, cv2.BORDER_CONSTANT, cv2.INTER_NEAREST).astype(int)
    areas, overlaps = (np.bincount(values, minlength=label_count) for values in (warped.ravel(), warped[redrawing > 0]))
    return drawing * (overlaps <= _CONFIG.replacement_overlap * areas)[np.asarray(labels, np.int32)]


def track_drawing(drawings: Mapping[int, Array], frames: Iterable[tuple[Array, Array]]) -> Iterator[EncodedMask]:
    """Yield the mask of `drawings[0]` on each of `frames`, up to a cut. `frames` are as for `track_surfaces`.

    `drawings` holds full-size float32 (height, width) masks in [0, 1], by position in `frames`. Each later one ends the
    components that it covers, as it is the same shape on another key frame.
    """
    drawing = drawings[0]
    for position, surface in enumerate(track_surfaces(frames)):
        if position in drawings:
            if position:
                drawing = _drop_redrawn_components(drawing, drawings[position], surface)
            small_support = dilate(resize(drawing, Size.from_image(surface.validity)), 1)
        is_after_cut = not (surface.validity.any() or surface.displacement.any())
        if is_after_cut or not small_support.any():
            return
        yield _warp_drawing(drawing, small_support, surface)
