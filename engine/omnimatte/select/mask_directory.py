"""One object's masks on disk.

Each PNG holds a digest of its own pixels, which shows whether it has been painted on, and a digest of the plate frame,
which shows whether it is out of date.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from omnimatte.errors import OutputError
from omnimatte.files import check_unprotected, check_writable, convert_write_errors, write_atomically
from omnimatte.imaging import Array, Size, resize
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.plate import Plate
from omnimatte.media.sequence import IMAGE_SUFFIXES, list_visible_files, make_read_error, parse_frame_number

# Keys of PNG text chunks.
_MASK_DIGEST_KEY = "omnimatte/pixels"
_FRAME_DIGEST_KEY = "omnimatte/picture"


class Record(NamedTuple):
    """The prompts that the stored masks follow. The field names are the keys of `.selection.json`.

    The record is empty while masks are being written, so an interrupted run is tracked again.
    """

    start: int | None = None  # the frame number that tracking started from
    facts: Sequence[str] = ()  # `KeyFrame.fingerprints` of every key frame that has been applied


def _hash_pixels(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


class MaskDirectory:
    """The files `output_directory/NAME/NAME.####.png`. `hash_frame` returns the digest of a plate frame, by number."""

    def __init__(self, output_directory: Path, name: str, plate: Plate, hash_frame: Callable[[int], str]) -> None:
        self.name = name
        self.path = output_directory / name
        self._plate = plate
        self._hash_frame = hash_frame
        self._record_path = self.path / ".selection.json"

    def get_mask_path(self, frame: int) -> Path:
        return self.path / f"{self.name}.{frame:04d}.png"

    def check_contents(self) -> None:
        """Raise `OutputError` if the directory is not writable, or holds other images or frames outside the plate."""
        check_writable(self.path)
        paths = list_visible_files(self.path) if self.path.is_dir() else []
        frame_by_path = {path: parse_frame_number(path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
        for path, frame in frame_by_path.items():
            if not self._record_path.exists() or (frame is not None and path != self.get_mask_path(frame)):
                raise OutputError(
                    f"{path}: was not written by `omnimatte select`; move it, or choose another directory"
                )
        stored_frames = {frame for frame in frame_by_path.values() if frame is not None}
        if stale_frames := sorted(stored_frames - set(self._plate.frames)):
            raise OutputError(
                f"{self.path}: holds frames {format_frame_ranges(stale_frames)} of another selection;"
                " delete them, or choose"
                " another directory"
            )

    def _read_image(self, frame: int) -> Image.Image:
        path = self.get_mask_path(frame)
        try:
            with Image.open(path) as image:
                return image.copy()
        except (OSError, SyntaxError) as error:
            raise make_read_error(path, str(error)) from error

    def is_painted(self, frame: int) -> bool:
        """Return whether the frame's mask exists, and has been edited since it was written."""
        if not self.get_mask_path(frame).exists():
            return False
        image = self._read_image(frame)
        return image.info.get(_MASK_DIGEST_KEY) != _hash_pixels(image)

    def is_current(self, frame: int) -> bool:
        """Return whether the frame's mask is painted, or was made from the plate as it is now."""
        if not self.get_mask_path(frame).exists():
            return False
        if self.is_painted(frame):
            return True
        image = self._read_image(frame)
        return image.info.get(_FRAME_DIGEST_KEY) == self._hash_frame(frame) and Size(*image.size) == self._plate.size

    def read_mask(self, frame: int) -> Array:
        """Return a bool (height, width) mask at the plate's size. Transparent paint counts as background."""
        grey, alpha = np.asarray(self._read_image(frame).convert("LA"), np.float32).transpose(2, 0, 1) / 255
        return resize(grey * alpha, self._plate.size) > 0.5

    def write_mask(self, frame: int, mask: Array) -> None:
        """Write a bool (height, width) `mask` as 8-bit grey, unless the frame's stored mask is painted."""
        if self.is_painted(frame):
            return
        image = Image.fromarray(mask.astype(np.uint8) * 255)
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text(_MASK_DIGEST_KEY, _hash_pixels(image))
        metadata.add_text(_FRAME_DIGEST_KEY, self._hash_frame(frame))
        with write_atomically(self.get_mask_path(frame)) as temporary_path:
            image.save(temporary_path, "PNG", pnginfo=metadata)

    def delete_unpainted_masks(self) -> None:
        with convert_write_errors(self.path):
            for frame in self._plate.frames:
                if not self.is_painted(frame):
                    check_unprotected(self.get_mask_path(frame))
                    self.get_mask_path(frame).unlink(missing_ok=True)

    def read_record(self) -> Record:
        """Return an empty record if the file is missing or damaged; the object is then tracked again."""
        try:
            return Record(**json.loads(self._record_path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return Record()

    def write_record(self, record: Record) -> None:
        with convert_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with write_atomically(self._record_path) as temporary_path:
            temporary_path.write_text(json.dumps(record._asdict()))
