"""The directory that `export-fill` writes, and reading its painted files as clean frames (docs/filling.md).

Each key frame has an *original*, a hidden EXR with what was exported. A comparison with it finds the paint, whatever
an editor has done to the alpha channel or to the colour under it.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from omnimatte.errors import InputError
from omnimatte.files import hash_file
from omnimatte.imaging import (
    Array,
    Size,
    compute_channel_max,
    dilate,
    encode_log,
    mix,
    multiply_channels,
    sanitize_rgb,
    to_float,
    warp_perspective,
)
from omnimatte.imaging.regions import Crop
from omnimatte.inpainting.config import CONFIG
from omnimatte.media import sequence
from omnimatte.media.colour import convert_primaries
from omnimatte.media.image_writer import ImageFormat, write_image
from omnimatte.media.origin import AlphaMode
from omnimatte.media.plate import Plate

SIGNATURE = "omnimatte export-fill"
UNPAINTED_NOTE = "{path}: nothing is painted, so the fill is automatic; save paint as fill_key.FRAME.png, .tif or .exr"
_CONFIG = CONFIG.painting
_OPAQUE_DIRECTORY, _ORIGINAL_DIRECTORY = "opaque", ".original"
_FILE_STEM = re.compile(r"fill_key\.(-?\d+).*")  # editors append text such as " copy"
_RECORD_ATTRIBUTE = "omnimatte/fill_key"
# The alpha of an original. It is 0 where the clean plate is the plate.
_HOLE_ALPHA, _LAYER_ALPHA = 1.0, 0.5


class KeyFramePaths(NamedTuple):
    with_alpha: Path
    opaque: Path
    original: Path

    @classmethod
    def from_directory(cls, directory: Path, frame: int, suffix: str = ".exr") -> "KeyFramePaths":
        stem = f"fill_key.{frame:04d}"
        return cls(
            directory / f"{stem}{suffix}",
            directory / _OPAQUE_DIRECTORY / f"{stem}{suffix}",
            directory / _ORIGINAL_DIRECTORY / f"{stem}.exr",
        )


class _ExportRecord(NamedTuple):
    """Stored as JSON in an original's header."""

    file_digests: list[str]  # of the exported files
    frame_to_canvas: list[list[float]]


def write_original(paths: KeyFramePaths, clean: Array, hole: Array, has_layer: Array, frame_to_canvas: Array) -> None:
    """Record what was exported to the other two `paths`.

    `clean` is linear float32 (height, width, 3), and the masks are bool (height, width).
    """
    record = _ExportRecord([hash_file(paths.with_alpha), hash_file(paths.opaque)], frame_to_canvas.tolist())
    alpha = np.where(hole, _HOLE_ALPHA, _LAYER_ALPHA * has_layer).astype(np.float32)
    metadata = [(_RECORD_ATTRIBUTE, "string", json.dumps(record._asdict()))]
    write_image(paths.original, cv2.merge([clean, alpha]), ImageFormat(bits=16), metadata, SIGNATURE)


def _read_record(original_path: Path) -> _ExportRecord:
    with sequence.open_image(original_path) as file:
        if not (text := file.spec().get_string_attribute(_RECORD_ATTRIBUTE)):
            raise InputError(f"{original_path}: another program has rewritten it; delete it")
    return _ExportRecord(**json.loads(text))


def _parse_frame_number(path: Path) -> int | None:
    """Return None unless `path` has the name of an exported key frame."""
    match = _FILE_STEM.fullmatch(path.stem)
    return int(match[1]) if match and path.suffix.lower() in sequence.IMAGE_SUFFIXES else None


def list_key_frame_files(source: Path) -> dict[Path, int]:
    """Return the frame number of each exported key frame in the directory `source`, or of the file `source`."""
    if source.is_dir():
        directories = filter(Path.is_dir, (source, source / _OPAQUE_DIRECTORY))
        paths = [path for directory in directories for path in sequence.list_visible_files(directory)]
    else:
        paths = [source] if source.is_file() else []
    return {path: frame for path in paths if (frame := _parse_frame_number(path)) is not None}


def _find_original(path: Path, frame: int) -> Path | None:
    candidates = (KeyFramePaths.from_directory(directory, frame).original for directory in path.absolute().parents[:2])
    return next(filter(Path.is_file, candidates), None)


def is_unmodified(path: Path, frame: int) -> bool:
    """Whether the key frame file `path` is byte for byte what was exported."""
    original_path = _find_original(path, frame)
    return original_path is not None and hash_file(path) in _read_record(original_path).file_digests


def _restore_alpha(alpha: Array, encoded: Array, original_encoded: Array, is_outside: Array) -> Array:
    """Return how far each pixel of a saved file replaces the original, as float32 (height, width) in [0, 1].

    Outside the hole, colour that survived under zero alpha is used, and a flattened file's matte colour is not.
    """
    if not is_outside.any():
        return alpha
    surroundings = original_encoded[is_outside]
    contrast = np.abs(surroundings - np.median(surroundings, axis=0)).mean()
    has_surroundings = np.abs(encoded[is_outside] - surroundings).mean() < _CONFIG.max_surroundings_error * contrast
    if has_surroundings and not alpha.any():  # as NUKE writes an image without alpha
        return np.ones_like(alpha)
    is_opaque_outside = alpha[is_outside].mean() > 0.5
    return alpha if has_surroundings == is_opaque_outside else np.where(is_outside, np.float32(has_surroundings), alpha)


class PaintedKeyFrame(Plate):
    """A saved key frame, composited over its original. `read` gives it alpha 1 where it serves as a clean frame."""

    def __init__(self, path: Path, original_path: Path, plate: Plate, colorspace: str | None) -> None:
        """`colorspace` is that of `path`, if it overrides what the file declares."""
        super().__init__(path, None, colorspace)
        self._original, self._plate_space = Plate(original_path), plate.lineariser.linear_space
        self.window, self.size = self.display_window, self.display_window.size
        if self.size != self._original.size:
            raise InputError(f"{path}: is {self.size}, but was exported at {self._original.size}; save it at that size")
        self.clip.paths.append(original_path)
        self._original_digest = hash_file(original_path)
        self.frame_to_canvas = np.array(_read_record(original_path).frame_to_canvas)
        self.paint_mask = Crop.from_image(self._composite()[1].astype(np.float32))
        self.other_key_frames: Sequence[tuple[Crop, Array]] = ()  # each one's `paint_mask` and `frame_to_canvas`

    @property
    def cache_key(self) -> list[Any]:
        other_boxes = [(mask.box, float(mask.pixels.sum())) for mask, _ in self.other_key_frames]
        return [*super().cache_key, self._original_digest, other_boxes]

    def _composite(self) -> tuple[Array, Array, Array]:
        """Return the linear colour, where it is painted (bool), and the original's alpha."""
        saved, header = super().read(self.frames[0]), self.clip.read_header(self.frames[0])
        original_pixels = self._original.read(self._original.frames[0])
        original, original_alpha = sanitize_rgb(original_pixels, 1), to_float(original_pixels[..., 3])
        colour, expected = sanitize_rgb(saved, 1), original
        if header.dtype.kind != "f":  # floats are in the plate's space, whatever an editor has declared
            colour = convert_primaries(colour, self.lineariser.linear_space, self._plate_space)
            expected = np.minimum(original, 1)
        alpha, expected_encoded = np.nan_to_num(to_float(saved[..., 3])).clip(0, 1), encode_log(expected)
        alpha = _restore_alpha(alpha, encode_log(colour), expected_encoded, original_alpha < _HOLE_ALPHA)
        if header.origin.alpha == AlphaMode.PREMULTIPLIED:
            colour = multiply_channels(colour, 1 / np.where(alpha > 0, alpha, 1))
        colour = mix(expected, colour, alpha)
        is_painted = compute_channel_max(np.abs(encode_log(colour) - expected_encoded)) > _CONFIG.min_change
        # A stroke's faint edge is under the threshold.
        is_near_paint = dilate(is_painted.view(np.uint8), _get_margin(self.size)) > 0
        return np.where(is_near_paint[..., None], colour, original), is_painted, original_alpha

    def read(self, frame_number: int, premultiplied: bool = False, clipped: bool = False) -> Array:
        """Return linear float32 RGBA (height, width, 4), with an alpha of 0 or 1.

        The paint and the hole are opaque, except where another key frame's paint covers the hole. So is the area
        outside the layers, by which the image is aligned. Under the rest of the layers, other frames are better.
        """
        colour, is_painted, original_alpha = self._composite()
        margin, is_hole = _get_margin(self.size), original_alpha == _HOLE_ALPHA
        is_used = (dilate(is_hole.view(np.uint8), margin) > 0) | (original_alpha == 0)
        for paint_mask, frame_to_canvas in self.other_key_frames:
            to_other = np.linalg.inv(frame_to_canvas) @ self.frame_to_canvas
            is_used &= warp_perspective(dilate(paint_mask.to_image(), margin // 2), to_other, self.size) == 0
        is_used |= dilate(is_painted.view(np.uint8), margin) > 0
        return cv2.merge([colour, is_used.astype(np.float32)])


def _get_margin(size: Size) -> int:
    return round(_CONFIG.margin_fraction * size.area**0.5)


def open_painted_key_frames(files: dict[Path, int], plate: Plate, colorspace: str | None) -> dict[int, Plate]:
    """Open those `files` from `list_key_frame_files` that are painted, by frame number.

    `colorspace` is the plate's, and applies to a file if both are stored as integers. A file that has been moved away
    from its original counts as painted.
    """
    painted: dict[int, Plate] = {}
    for path, frame in files.items():
        if is_unmodified(path, frame):
            continue
        clips = sequence.ImageSequence.from_file(path), plate.clip
        is_integer = all(clip.read_header(clip.frames[0]).dtype.kind != "f" for clip in clips)
        file_colorspace = colorspace if is_integer else None
        if original_path := _find_original(path, frame):
            image: Plate = PaintedKeyFrame(path, original_path, plate, file_colorspace)
        else:
            image = Plate(path, None, file_colorspace)
        if isinstance(image, PaintedKeyFrame) and not image.paint_mask.pixels.any():
            continue
        if frame in painted:
            raise InputError(
                f"{path}: frame {frame} is also painted in {painted[frame].clip.source}; give only one to --clean"
            )
        painted[frame] = image
    key_frames = [image for image in painted.values() if isinstance(image, PaintedKeyFrame)]
    for image in key_frames:
        others = (other for other in key_frames if other is not image)
        image.other_key_frames = [(other.paint_mask, other.frame_to_canvas) for other in others]
    return painted
