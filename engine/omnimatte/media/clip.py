"""`Clip`, the interface of every source of frames, and the records that it returns."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import fileseq
import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box, to_float
from omnimatte.media import limits
from omnimatte.media.origin import Origin

Metadata = list[tuple[str, str, Any]]  # header attributes: name, OpenImageIO type, value

# Code points of ITU-T H.273.
UNSPECIFIED_TAG = 2
_RESERVED_MATRIX, _REC_709_MATRIX, _REC_601_MATRIX = 3, 1, 6


class ColourTags(NamedTuple):
    """Colour tags, as the code points of ITU-T H.273 (CICP). Any of them may be `UNSPECIFIED_TAG`."""

    primaries: int
    transfer: int
    matrix: int


def resolve_matrix_tag(tag: int, width: int, height: int) -> int:
    """Return the H.273 matrix `tag`. If it is unspecified, choose as players do: Rec.709 for HD, Rec.601 below."""
    if tag not in (UNSPECIFIED_TAG, _RESERVED_MATRIX):
        return tag
    return _REC_709_MATRIX if width >= 1280 or height > 576 else _REC_601_MATRIX


@dataclass(frozen=True)
class Header:
    """What is known of a frame without decoding it. Windows and pixel aspect are those of the upright image."""

    display_window: Box  # the display window
    data_window: Box  # the data window: the region that has pixels
    pixel_aspect: float
    dtype: np.dtype  # of `Clip.read`: uint8, uint16, float16 or float32
    metadata: Metadata  # the attributes that outputs inherit
    origin: Origin
    log_encoding: str | None = None  # its name, if the file declares one
    icc_profile: bytes | None = None

    @property
    def tags(self) -> ColourTags | None:
        return ColourTags(*self.origin.tags) if self.origin.tags else None


@dataclass(frozen=True)
class StoredFrame:
    """The pixels of a frame in the file's own colour encoding, upright. Integers span their dtype's whole range."""

    colour: Array | None  # (height, width, 1 or 3); None if the file has only alpha
    alpha: Array | None  # (height, width)
    has_straight_alpha: bool  # alpha is straight: `colour` is not premultiplied
    data_window: Box  # the data window


class Clip(ABC):
    """An image sequence, a movie or a multi-frame image. Its methods take frame numbers, and are thread-safe."""

    source: str  # the path or pattern, for messages
    paths: list[Path]
    frames: list[int]  # frame numbers, ascending; there may be gaps
    is_lossy: bool  # values may have compression noise
    is_numbered: bool  # the file names state the frame numbers; otherwise they count from 1
    channel: str | None = None  # the name of the channel or RGB layer to read
    modifiers: frozenset[str] = frozenset()  # the `sources.MODIFIERS` that follow the path

    @property
    def cache_key(self) -> list[Any]:
        """All that determines the pixels, besides the frame number and the contents of `paths`."""
        return [self.channel, sorted(self.modifiers)]

    def get_path(self, frame_number: int) -> Path:
        """Return the file that holds a frame."""
        return self.paths[0]

    def describe_frame(self, frame_number: int) -> str:
        """Return the text that identifies a frame in messages."""
        return f"{self.source}, frame {frame_number}"

    @abstractmethod
    def read_header(self, frame_number: int) -> Header: ...

    @abstractmethod
    def read(self, frame_number: int) -> StoredFrame:
        """Decode a frame, to the `dtype` of its header."""

    def read_unclipped(self, frame_number: int) -> StoredFrame:
        """As `read`, but a YCbCr frame becomes float32, and keeps its values below 0 and above 1."""
        return self.read(frame_number)

    def read_palette_indices(self, frame_number: int) -> tuple[Array, Array] | None:
        """Return the uint8 (height, width) indices and the (count, 4) RGBA palette, 0 to 255, of an indexed PNG."""
        return None

    def list_notes(self, frame_number: int) -> list[str]:
        """Return messages for the user about any views that a frame has besides the one that is read."""
        return []

    def read_validated_header(self, frame_number: int) -> Header:
        """Return the frame's header. Raise InputError for whatever can be found wrong without decoding it."""
        header = self.read_header(frame_number)
        check_size(header.display_window.merge(header.data_window), self.describe_frame(frame_number))
        return header

    def require_frames(self, frame_numbers: Sequence[int]) -> None:
        """Raise InputError if the clip lacks any of `frame_numbers`."""
        available = set(self.frames)
        missing = sorted(islice((number for number in frame_numbers if number not in available), limits.MAX_FRAMES))
        if missing:
            raise InputError(
                f"{self.source}: missing frame {format_frame_ranges(missing)};"
                f" it has {format_frame_ranges(self.frames)}"
            )


def check_size(box: Box, label: str) -> None:
    """Raise an InputError that starts with `label` if `box` exceeds the limits on a frame's size."""
    if max(box.size) > limits.MAX_SIDE or box.size.area > limits.MAX_PIXELS:
        limit = f"{limits.MAX_SIDE} pixels a side and {limits.MAX_PIXELS // 10**6} megapixels"
        raise InputError(f"{label}: {box.size} is past the limit of {limit}")


def copy_to_window(pixels: Array, data_window: Box, target_window: Box) -> Array:
    """Crop or zero-pad `pixels`, which cover `data_window`, to `target_window`.

    `pixels` is (height, width, ...) of any dtype. If the windows are equal, it is returned without a copy.
    """
    if data_window == target_window:
        return pixels
    canvas = np.zeros((*target_window.size[::-1], *pixels.shape[2:]), pixels.dtype)
    if intersection := data_window.intersect(target_window):
        canvas[intersection.to_local(target_window).slices] = pixels[intersection.to_local(data_window).slices]
    return canvas


def normalize_to_float(pixels: Array) -> Array:
    """Return `pixels`, of any shape, as float32. Unsigned integers are scaled to [0, 1]; floats keep their values."""
    if pixels.dtype.kind == "f":
        return to_float(pixels)
    return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)


def extend_frame_range(frames: Iterable[int], frame_range: range, counts: int | tuple[int, int]) -> range:
    """Extend `frame_range` by up to `counts` frames at each end, stopping at a gap or an end of `frames`."""
    available = set(frames)
    count_before, count_after = counts if isinstance(counts, tuple) else (counts, counts)
    first, last = frame_range[0], frame_range[-1]
    while first - 1 in available and first > frame_range[0] - count_before:
        first -= 1
    while last + 1 in available and last < frame_range[-1] + count_after:
        last += 1
    return range(first, last + 1)


def format_frame_ranges(frame_numbers: Sequence[int]) -> str:
    """Format frame numbers as ranges, such as `1-4, 7`, in at most 60 characters."""
    ranges = fileseq.framesToFrameRange(frame_numbers).replace(",", ", ")
    return textwrap.shorten(ranges, 60, placeholder=" ...")


def parse_range(text: str, option: str = "--frames") -> tuple[int, int]:
    """Parse `FIRST-LAST`, or one frame number, to (first, last). The error names the command-line `option`."""
    # A `fileseq.FrameSet` lists every frame, billions after a typing error, so only its grammar is used.
    match = fileseq.constants.FRANGE_RE.fullmatch(re.sub(r"\s*-\s*", "-", text.strip()))
    if not match or match[3] or "." in text:  # a step, or a subframe
        raise InputError(f"{option} {text}: expected FIRST-LAST, such as 1001-1048")
    return int(match[1]), int(match[2] or match[1])
