"""The plate: a frame range of a clip, read as scene-linear RGBA in one window for all frames."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array, multiply_channels, to_type
from omnimatte.media import limits
from omnimatte.media.clip import (
    Header,
    check_size,
    copy_to_window,
    extend_frame_range,
    format_frame_ranges,
    normalize_to_float,
)
from omnimatte.media.colour import Lineariser, find_linear_profile_primaries, get_declared_space_name
from omnimatte.media.movie import Movie
from omnimatte.media.origin import Origin
from omnimatte.media.sources import open_clip


def _get_required_bit_depth(header: Header) -> int:
    """Return the precision of a frame that float16 could lose, or 0. YCbCr has no exact RGB codes to keep."""
    if header.dtype == np.float32:
        return 32
    is_ycbcr = (header.origin.layout or "").startswith("yuv")
    return header.origin.bits if header.dtype == np.uint16 and not is_ycbcr else 0


def _choose_dtype(bit_depth: int, lineariser: Lineariser) -> np.dtype:
    """Return float16 if it keeps every code of `bit_depth` bits, and otherwise float32."""
    fits_float16 = bit_depth <= 8 or (bit_depth <= 10 and lineariser.is_exact_in_float16(bit_depth))
    return np.dtype(np.float16 if fits_float16 else np.float32)


class Plate:
    """The constructor validates the header of every frame, and raises InputError."""

    def __init__(
        self,
        source: Path,
        frames: tuple[int, int] | None = None,
        colorspace: str | None = None,
        frame_subset: Collection[int] = (),
        handles: int | tuple[int, int] = 0,
    ) -> None:
        """Open the inclusive range `frames` of the clip `source`, by default all of it.

        `colorspace` overrides the space that the files declare. `handles` is the count of extra frames to read at
        each end, or one for each. If `frame_subset` is not empty, only those frames are read, and the range
        may have gaps.
        """
        self.clip = clip = open_clip(source)
        first, last = frames or (clip.frames[0], clip.frames[-1])
        if not clip.frames[0] <= first <= last <= clip.frames[-1]:
            raise InputError(f"{clip.source}: has frames {format_frame_ranges(clip.frames)}, not {first}-{last}")
        self.output_frames = range(first, last + 1)  # the frame numbers that get an output

        input_range = extend_frame_range(clip.frames, self.output_frames, handles)
        first, last = input_range[0], input_range[-1]
        if last - first >= limits.MAX_FRAMES:
            raise InputError(f"{clip.source}: frames {first}-{last} are past the limit of {limits.MAX_FRAMES} frames")
        for frame_number in frame_subset:
            if frame_number not in input_range:
                raise InputError(f"{clip.source}: frame {frame_number} lies outside the shot, {first}-{last}")
        self.frames = sorted(frame_subset or input_range)  # the frame numbers that are read
        clip.require_frames(self.frames)

        first_header = clip.read_validated_header(self.frames[0])
        self._colorspace = colorspace
        self.display_window, self.pixel_aspect = first_header.display_window, first_header.pixel_aspect
        self.window = self.display_window  # grows to the union of all data windows, and so includes any overscan
        bit_depth = 0
        for frame_number in self.frames:
            header = clip.read_validated_header(frame_number)
            self._check_consistency(frame_number, header, first_header)
            self.window = self.window.merge(header.data_window)
            bit_depth = max(bit_depth, _get_required_bit_depth(header))
        check_size(self.window, clip.source)
        self.size = self.window.size
        self.lineariser = Lineariser.from_header(first_header, colorspace, clip.describe_frame(self.frames[0]))
        self.dtype = _choose_dtype(bit_depth, self.lineariser)  # of `read`, and of the outputs

        self.notes = clip.list_notes(self.frames[0])
        float_profile = first_header.icc_profile if first_header.dtype.kind == "f" and colorspace is None else None
        if float_profile and find_linear_profile_primaries(float_profile) is None:
            # Converters often leave the profile of an integer original on linear floats.
            self.notes.append(
                f"{clip.source}: has float values, which are read as linear, but its ICC profile is not linear;"
                " if the profile is right, name its colour space with --colorspace"
            )

    @property
    def handle_counts(self) -> tuple[int, int]:
        """The numbers of frames that are read before and after `output_frames`."""
        return self.output_frames[0] - self.frames[0], self.frames[-1] - self.output_frames[-1]

    def check_frame(self, frame_number: int) -> None:
        """Raise InputError if the clip lacks this frame, or if its header does not allow it to join `frames`."""
        self.clip.require_frames([frame_number])
        headers = map(self.clip.read_validated_header, (frame_number, self.frames[0]))
        self._check_consistency(frame_number, *headers)

    def _check_consistency(self, frame_number: int, header: Header, first_header: Header) -> None:
        """Raise InputError if a frame differs from the first in display window, numeric type or colour space."""
        label, first_label = self.clip.describe_frame(frame_number), f"frame {self.frames[0]}"
        if header.display_window != first_header.display_window:
            raise InputError(
                f"{label}: is {header.display_window.size}, but {first_label} is {first_header.display_window.size}"
            )
        is_float = header.dtype.kind == "f"
        if is_float != (first_header.dtype.kind == "f"):
            raise InputError(f"{label}: has {header.dtype} values, but {first_label} has {first_header.dtype}")
        if self._colorspace is None and not is_float:
            space, first_space = get_declared_space_name(header, label), get_declared_space_name(first_header, label)
            if space != first_space:
                raise InputError(
                    f"{label}: its colour space is {space}, but that of {first_label} is {first_space};"
                    " convert it, or name one for all frames with --colorspace"
                )

    def read_origin(self, frame_number: int) -> Origin:
        """Return a frame's source encoding. A movie's times are relative to the first output frame."""
        origin = self.clip.read_header(frame_number).origin
        if origin.time:
            start_time = Fraction(self.clip.read_header(self.output_frames[0]).origin.time or 0)
            origin = replace(origin, time=str(Fraction(origin.time) - start_time))
        return replace(
            origin, frames=(self.output_frames[0], self.output_frames[-1]), colorspace=self.lineariser.encoding
        )

    @property
    def audio_range(self) -> tuple[Path, Fraction, Fraction] | None:
        """The movie's path, and the start and end of the output range in its seconds. None if there is no audio."""
        movie = self.clip
        if not isinstance(movie, Movie) or not movie.read_header(1).origin.sound:
            return None
        return (
            movie.paths[0],
            movie.get_start_time(self.output_frames[0]),
            movie.get_start_time(self.output_frames[-1] + 1),
        )

    @property
    def cache_key(self) -> list[Any]:
        """All that determines the pixels, besides the frame number, the window and the contents of the files."""
        conversion = self.lineariser.conversion
        return [
            self.clip.cache_key,
            self.lineariser.linear_space,
            self.lineariser.encoding,
            conversion and conversion.cache_ids[0],
        ]

    def select_frame(self, frame_number: int) -> "Plate":
        """Return a shallow copy that has only one frame, in the same window."""
        plate = copy(self)
        plate.frames = [frame_number]
        return plate

    def read(self, frame_number: int, premultiplied: bool = False, clipped: bool = False) -> Array:
        """Return scene-linear RGBA, (height, width, 4) in `dtype`, over `window`. It is 0 outside the data window.

        Colour is unbounded, and a float file's need not be finite. Alpha is 1 if the file has none. Colour with a
        straight alpha is multiplied by it only if `premultiplied`. `clipped` is faster, and loses a movie's
        super-whites.
        """
        image = self.clip.read(frame_number) if clipped else self.clip.read_unclipped(frame_number)
        if image.colour is None:
            raise InputError(f"{self.clip.describe_frame(frame_number)}: has only an alpha channel, and no colour")
        stored = image.colour if image.colour.shape[2] == 3 else np.repeat(image.colour, 3, axis=2)
        needs_premultiplication = image.has_straight_alpha and premultiplied

        is_unconverted = self.lineariser.conversion is None and not needs_premultiplication
        if is_unconverted and stored.dtype == self.dtype == np.float16:
            # A fast path for the most common plate. OpenCV can merge float16 channels only as integers.
            alpha = np.ones(stored.shape[:2], np.float16) if image.alpha is None else image.alpha
            rgba = cv2.merge([stored.view(np.uint16), alpha.view(np.uint16)]).view(np.float16)
            return copy_to_window(rgba, image.data_window, self.window)

        colour = self.lineariser(stored, is_video=isinstance(self.clip, Movie))
        alpha = np.ones(colour.shape[:2], np.float32) if image.alpha is None else normalize_to_float(image.alpha)
        if image.alpha is not None and needs_premultiplication:
            colour = multiply_channels(colour, alpha)
        return copy_to_window(to_type(cv2.merge([colour, alpha]), self.dtype), image.data_window, self.window)
