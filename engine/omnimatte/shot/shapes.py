"""The artist's shapes: garbage mattes, fill sources and what to erase (docs/erasing.md)."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box, Size
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.shot.config import CONFIG

DEFAULT_ERASE_LAYER = "erase"
MAX_MARGIN_PIXELS = 500  # of `--erase-grow` and of `--erase-feather`
# A layer name, the frame number that a shape is drawn on, or both.
ShapeKey = str | int | tuple[str | None, int | None]


class ShapeOption(StrEnum):
    include = "--include"
    exclude = "--exclude"
    erase = "--erase"
    fill_source = "--fill-source"


def split_shape_key(key: ShapeKey | None) -> tuple[str | None, int | None]:
    """Return the layer name and the frame number of `key`; each may be None."""
    name, frame = key if isinstance(key, tuple) else (key, None) if isinstance(key, str) else (None, key)
    if not isinstance(name, str | None) or not isinstance(frame, int | np.integer | None):
        raise InputError(f"{key!r}: expected a layer name, a frame number, or a tuple of both")
    return name, None if frame is None else int(frame)


class Shape(NamedTuple):
    option: ShapeOption
    name: str | None  # of its layer
    masks: Masks
    key_index: int | None  # the index of the plate frame that it is drawn on and tracked from

    @classmethod
    def from_source(
        cls, option: ShapeOption, key: ShapeKey | None, path: Path, plate: Plate, required_frames: Sequence[int] = ()
    ) -> "Shape":
        """If `required_frames` is given, a sequence may lack all other frame numbers."""
        name, frame = split_shape_key(key)
        if name is not None and option not in (ShapeOption.include, ShapeOption.erase):
            raise InputError(f"{option} {name}={path}: takes no layer name")
        if name is None and option is ShapeOption.erase:
            name = DEFAULT_ERASE_LAYER
        if frame is None:
            return cls(option, name, Masks(path, plate, required_frames), None)
        if frame not in plate.frames:
            raise InputError(f"{option} {frame}={path}: the analysed frames are {format_frame_ranges(plate.frames)}")
        return cls(option, name, Masks(path, plate.select_frame(frame)), frame - plate.frames[0])

    @property
    def cache_key(self) -> list[Any]:
        """All that determines its use, apart from `masks`."""
        return [self.option.value, self.name, self.key_index]


class EraseMargins(NamedTuple):
    """In pixels of the plate."""

    grow: float = 0
    feather: float = 0

    @classmethod
    def from_options(cls, grow: float, feather: float) -> "EraseMargins":
        for option, pixels in (("--erase-grow", grow), ("--erase-feather", feather)):
            if not isinstance(pixels, int | float | np.number) or not 0 <= pixels <= MAX_MARGIN_PIXELS:
                raise InputError(f"{option} {pixels}: expected a number of pixels from 0 to {MAX_MARGIN_PIXELS}")
        return cls(float(grow), float(feather))

    def apply_to(self, mask: Array) -> Array:
        """Return float32 (height, width) `mask` in [0, 1], dilated by a disc and then extended by a linear falloff.

        The result is at least `mask`, and is 0 farther than `grow + feather` from its nonzero pixels.
        """
        width = self.grow + self.feather
        if width < 1 or (box := Box.from_mask(mask > 0)) is None:
            return mask
        window, result = box.expand(int(width), Size.from_image(mask)).slices, np.zeros_like(mask)
        distance = cv2.distanceTransform((mask[window] < 0.5).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        falloff = np.minimum((width + 1 - distance) / (self.feather + 1), 1) * (distance <= width)
        soft_radius = min(self.grow, CONFIG.shapes.max_soft_grow)
        rows, columns = np.ogrid[(offsets := slice(-int(soft_radius), int(soft_radius) + 1)), offsets]
        disc = (np.hypot(rows, columns) <= soft_radius).view(np.uint8)
        result[window] = np.maximum(falloff, cv2.dilate(mask[window], disc))
        return result
