"""An 8-bit still or animated image as a `Clip`, through Pillow, for the features that FFmpeg does not decode."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL import ExifTags, Image

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box
from omnimatte.media import icc
from omnimatte.media.clip import Clip, ColourTags, Header, Metadata, StoredFrame, check_size
from omnimatte.media.movie_decoder import MAX_RATE_DENOMINATOR, RECENT_FRAME_COUNT
from omnimatte.media.orientation import Orientation
from omnimatte.media.origin import AlphaMode, Origin


@contextmanager
def translate_pillow_errors(label: object) -> Iterator[None]:
    """Convert each exception that Pillow raises for a bad file to an InputError that starts with `label`."""
    try:
        yield
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{label}: cannot be read: {error}") from error


def read_orientation(image: Image.Image) -> Orientation:
    return Orientation.from_exif(image.getexif().get(ExifTags.Base.Orientation, 1))


def extract_palette(image: Image.Image) -> tuple[Array, Array] | None:
    """Return the uint8 (height, width) indices and the (count, 4) RGBA palette, 0 to 255, if `image` is indexed."""
    if image.mode != "P":
        return None
    image.apply_transparency()
    return np.asarray(image), np.reshape(image.getpalette("RGBA") or [], (-1, 4))


class PillowClip(Clip):
    is_numbered = False

    def __init__(self, path: Path, tags: ColourTags | None = None, frame_rate: Fraction | None = None) -> None:
        """`tags` apply if the file has no ICC profile. `frame_rate` defaults to that of the first frame's duration."""
        self.source, self.paths = str(path), [path]
        self._reset_decoding()
        with translate_pillow_errors(path):
            image = self._image
            check_size(Box(0, 0, *image.size), self.source)
            # An animated PNG can start with a fallback image that is not part of the animation.
            self._first_index = 1 if image.info.get("default_image") else 0
            self.frames = list(range(1, getattr(image, "n_frames", 1) - self._first_index + 1))
            self._orientation = read_orientation(image)
        self.is_lossy = image.format != "PNG"
        first_frame = self._decode_frame(1)
        self._has_alpha = first_frame.has_transparency_data

        if frame_rate is None and (duration_ms := first_frame.info.get("duration")):
            frame_rate = Fraction(1000 / duration_ms).limit_denominator(MAX_RATE_DENOMINATOR)
        metadata: Metadata = []
        if frame_rate and len(self.frames) > 1:
            metadata.append(("FramesPerSecond", "rational", frame_rate.as_integer_ratio()))
        icc_profile = image.info.get("icc_profile") or None
        origin = Origin(
            tags=None if icc_profile else tags,
            icc=icc.to_base64(icc_profile),
            alpha=AlphaMode.STRAIGHT if self._has_alpha else None,
        )
        window = Box(0, 0, *(image.size[::-1] if self._orientation.is_transposed else image.size))
        self._header = Header(window, window, 1.0, np.dtype(np.uint8), metadata, origin, icc_profile=icc_profile)

    def _reset_decoding(self) -> None:
        self._lock = threading.Lock()
        self._recent_frames = LRUCache[int, Image.Image](RECENT_FRAME_COUNT)  # by Pillow's frame index

    @cached_property
    def _image(self) -> Image.Image:
        return Image.open(io.BytesIO(self.paths[0].read_bytes()))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_recent_frames", "_image")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_decoding()

    def _decode_frame(self, frame_number: int) -> Image.Image:
        """Return a frame, composited over the earlier ones, that the caller may modify."""
        target_index = frame_number - 1 + self._first_index
        with self._lock, translate_pillow_errors(self.describe_frame(frame_number)):
            if target_index not in self._recent_frames:
                # Seeking backwards restarts decoding, so also keep the last frames that a forward seek skips.
                start_index = max(self._image.tell() + 1, target_index - RECENT_FRAME_COUNT + 1)
                for index in range(min(start_index, target_index), target_index + 1):
                    self._image.seek(index)
                    self._recent_frames[index] = self._image.copy()
            return self._recent_frames[target_index].copy()

    def read_header(self, frame_number: int) -> Header:
        return self._header

    def read(self, frame_number: int) -> StoredFrame:
        image = self._decode_frame(frame_number).convert("RGBA" if self._has_alpha else "RGB")
        pixels = self._orientation.apply(np.array(image))
        alpha = np.ascontiguousarray(pixels[..., 3]) if self._has_alpha else None
        return StoredFrame(np.ascontiguousarray(pixels[..., :3]), alpha, True, self._header.data_window)

    def read_palette_indices(self, frame_number: int) -> tuple[Array, Array] | None:
        indexed = extract_palette(self._decode_frame(frame_number))
        return indexed and (self._orientation.apply(indexed[0]), indexed[1])
