"""Resolve a plate or mask argument to a `Clip`."""

from pathlib import Path

from omnimatte.errors import InputError
from omnimatte.media.clip import Clip
from omnimatte.media.heif import is_heif, open_heif
from omnimatte.media.movie import Movie
from omnimatte.media.multi_frame import open_multi_frame_image
from omnimatte.media.sequence import IMAGE_SUFFIXES, JPEG_SUFFIXES, PLACEHOLDER, ImageSequence

# Modifiers that follow a mask's path after a colon, and override how it is interpreted.
EXACT, INVERT, LABELS, ONE = MODIFIERS = "+exact", "+invert", "+labels", "+one"


def _open_file(path: Path) -> Clip:
    if is_heif(path):
        return open_heif(path)
    if multi_frame_clip := open_multi_frame_image(path):
        return multi_frame_clip
    return ImageSequence.from_file(path) if path.suffix.lower() in IMAGE_SUFFIXES | JPEG_SUFFIXES else Movie(path)


def _expand_single_file(sequence: ImageSequence) -> Clip:
    """Return the frames of the only file of `sequence` if that file has several, and otherwise `sequence`."""
    multi_frame_clip = open_multi_frame_image(sequence.paths[0]) if len(sequence.paths) == 1 else None
    return multi_frame_clip or sequence


def open_clip(source: Path) -> Clip:
    """Open a directory, a pattern (`####`, `%04d`), a movie, or one image file without its numbered neighbours.

    `source` may end in `:` and one of the `MODIFIERS`, or the name of the channel or RGB layer to read.
    """
    if source.is_dir():
        return _expand_single_file(ImageSequence.from_directory(source))
    if source.is_file():
        return _open_file(source)

    base_name, _, qualifier = source.name.rpartition(":")
    if base_name and qualifier in MODIFIERS:
        clip = open_clip(source.with_name(base_name))
        clip.modifiers |= {qualifier}
        return clip
    has_base = base_name and (PLACEHOLDER.search(base_name) or source.with_name(base_name).exists())
    if has_base and not PLACEHOLDER.search(qualifier):
        clip = open_clip(source.with_name(base_name))
        if not isinstance(clip, ImageSequence):
            raise InputError(f"{source}: this format has no named channels; omit :{qualifier}")
        clip.channel = qualifier
        return clip
    if PLACEHOLDER.search(source.name):
        return _expand_single_file(ImageSequence.from_pattern(source))
    raise InputError(f"{source}: no such file or directory")
