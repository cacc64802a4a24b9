"""Image files and numbered sequences of them, through OpenImageIO."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fileseq
import numpy as np
import OpenImageIO as oiio
from PIL import Image
from PIL import ImageSequence as PillowSequence

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box, select_channels
from omnimatte.media import channels, icc, timecode
from omnimatte.media.clip import Clip, ColourTags, Header, Metadata, StoredFrame
from omnimatte.media.native_paths import get_utf8_path
from omnimatte.media.orientation import Orientation
from omnimatte.media.origin import AlphaMode, Origin
from omnimatte.media.pillow_clip import extract_palette, translate_pillow_errors

IMAGE_SUFFIXES = {
    ".exr",
    ".dpx",
    ".tif",
    ".tiff",
    ".png",
    ".jpg",
    ".jpeg",
}  # of the images that a directory is searched for
JPEG_SUFFIXES = {".jpg", ".jpeg", ".mpo"}
ANIMATION_SUFFIXES = {".png", ".apng", ".webp", ".gif"}  # of the formats that can be animated
PLACEHOLDER = re.compile(r"#+|%0?\d*d")  # for the frame number in a pattern
# Splits a file's stem around its last number. A dash is a minus sign only after `.` or `_`: `shot-0001` is frame 1.
_NUMBERED_STEM = re.compile(r"(.*?)((?:(?<![^._])-)?\d+)(\D*)")
# Attributes that describe how the source was stored, and would be wrong in an output.
_STORAGE_ATTRIBUTES = re.compile(
    r"(oiio|openexr|tiff|jpeg|png|dpx|ICCProfile|omnimatte)[:/].*|thumbnail.*|ICCProfile|compression|planarconfig|name"
    r"|type|version|chunkCount|Orientation|[XY]Resolution|ResolutionUnit|textureformat|wrapmodes|CICP|multiView|view"
    r"|cryptomatte/.*|PixelAspectRatio",
    re.IGNORECASE,
)
# Attributes that disclose where an image was taken. Outputs are shared with others, and must not inherit them.
_LOCATION_ATTRIBUTES = re.compile(
    r".*(GPS|latitude|longitude|altitude|location|IPTC:(City|State|Country)).*", re.IGNORECASE
)
# The OpenImageIO types that are read unconverted. Any other is read as float32.
_NATIVE_DTYPES = {"uint8": np.uint8, "uint16": np.uint16, "half": np.float16}
_LOG_TRANSFERS = ("Logarithmic", "Printing density")  # values of `dpx:Transfer`
_LINEAR_REC_709_TAGS = ColourTags(1, 8, 0)
_TIFF_AUXILIARY_BITS = 0b101  # of NewSubfileType: a reduced-resolution copy, or a transparency mask

oiio.attribute("imageinput:strict", 1)  # a truncated file is an error, not a partial image
oiio.attribute("exr_threads", -1)  # no thread pool: frames are processed in parallel instead


def parse_frame_number(path: Path) -> int | None:
    """Return the last number in the stem of `path`, if it has one."""
    match = _NUMBERED_STEM.fullmatch(path.stem)
    return int(match[2]) if match else None


def _split_pattern(pattern: Path) -> tuple[str, str, str]:
    """Split the file name of `pattern` into the prefix, the last frame placeholder and the suffix."""
    *_, match = PLACEHOLDER.finditer(pattern.name)
    return pattern.name[: match.start()], match[0], pattern.name[match.end() :]


def format_frame_path(pattern: Path, number: int) -> Path:
    """Return `pattern` with its last placeholder replaced by the zero-padded frame `number`."""
    prefix, placeholder, suffix = _split_pattern(pattern)
    digit_count = fileseq.FileSequence.getPaddingNum(placeholder, fileseq.PAD_STYLE_HASH1)
    return pattern.with_name(f"{prefix}{number:0{digit_count}d}{suffix}")


def list_visible_files(directory: Path) -> list[Path]:
    """Return the files in `directory` whose names do not start with a dot, sorted."""
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith(".") and not path.is_dir())
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}") from error


def _index_by_frame(numbered_paths: list[tuple[int, Path]]) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for number, path in numbered_paths:
        if files.setdefault(number, path) != path:
            raise InputError(f"{path}: has the same frame number, {number}, as {files[number].name}")
    return files


def make_read_error(path: Path, cause: str) -> InputError:
    """Return the error for a file that cannot be read, with the first line of a library's message `cause`."""
    return InputError(f"{path}: cannot be read: {(cause.strip().splitlines() or ['damaged file'])[0]}")


@contextmanager
def open_image(path: Path) -> Iterator[oiio.ImageInput]:
    """Open an image for reading. Colour with a straight alpha is read without premultiplication."""
    options = oiio.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)
    with get_utf8_path(path) as file_name:
        file = oiio.ImageInput.open(file_name, options)
        if not file:
            raise make_read_error(path, oiio.geterror().replace(file_name, str(path)))
        try:
            yield file
        finally:
            file.close()


def _make_multi_frame_error(path: Path) -> InputError:
    return InputError(
        f"{path}: is a multi-frame image, but each file of a sequence must be one frame;"
        " name this file alone, or save its frames as separate files"
    )


def _verify_still_image(path: Path) -> None:
    """Reject an animation, and verify a PNG's checksums: decoding a damaged PNG makes libpng print to stderr."""
    with translate_pillow_errors(path), Image.open(path) as image:
        if image.format in ("PNG", "WEBP", "GIF") and getattr(image, "is_animated", False):
            raise _make_multi_frame_error(path)
        image.verify()


def is_complete_image(path: Path) -> bool:
    """Whether the image `path` can be read up to the last row of its last part."""
    try:
        with open_image(path) as file:
            if file.format_name() == "png":
                _verify_still_image(path)
            part_index = len(channels.list_part_specs(file)) - 1
            spec = file.spec(part_index, 0)
            end_row = spec.y + spec.height
            last_row = file.read_scanlines(part_index, 0, end_row - 1, end_row, 0, 0, spec.nchannels)
            return last_row is not None and not file.geterror()
    except InputError:
        return False


def _is_omnimatte_output(path: Path) -> bool:
    with suppress(InputError), open_image(path) as file:
        return any(file.spec().getattribute(name) for name in ("omnimatte/version", "omnimatte/matte"))
    return False


def list_tiff_pages(file: oiio.ImageInput) -> list[int]:
    """Return the indices of a TIFF's pages, without its thumbnails, mip levels and transparency masks.

    Not every writer flags those, so a page of at most half the width of the widest is left out as well.
    """
    specs = dict(enumerate(channels.list_part_specs(file)))
    pages = {
        index: spec
        for index, spec in specs.items()
        if not spec.get_int_attribute("tiff:subfiletype") & _TIFF_AUXILIARY_BITS
    } or specs
    max_width = max(spec.width for spec in pages.values())
    return [index for index, spec in pages.items() if spec.width == max_width or spec.width > (max_width + 1) // 2]


def _count_mpo_views(path: Path) -> int:
    """Count a JPEG's images that match the first in size and mode. Previews, depth and gain maps do not."""
    with suppress(InputError), translate_pillow_errors(path), Image.open(path) as image:
        formats = [(view.size, view.mode) for view in PillowSequence.Iterator(image)]
        return formats.count(formats[0])
    return 1  # editors often drop the further images, and leave their index


def _get_orientation(spec: oiio.ImageSpec) -> Orientation:
    return Orientation.from_exif(spec.get_int_attribute("Orientation", 1))


def _get_upright_window(spec: oiio.ImageSpec, x: int, y: int, width: int, height: int) -> Box:
    if _get_orientation(spec).is_transposed:
        return Box(y, x, y + height, x + width)
    return Box(x, y, x + width, y + height)


def get_display_window(spec: oiio.ImageSpec) -> Box:
    return _get_upright_window(spec, spec.full_x, spec.full_y, spec.full_width, spec.full_height)


def get_data_window(spec: oiio.ImageSpec) -> Box:
    return _get_upright_window(spec, spec.x, spec.y, spec.width, spec.height)


def get_inherited_metadata(spec: oiio.ImageSpec) -> Metadata:
    """Return the attributes of `spec` that outputs inherit."""
    attributes = []
    for attribute in spec.extra_attribs:
        with suppress(UnicodeDecodeError):  # text in a legacy code page
            if not _STORAGE_ATTRIBUTES.fullmatch(attribute.name) and not _LOCATION_ATTRIBUTES.fullmatch(attribute.name):
                attributes.append((attribute.name, str(attribute.type), attribute.value))
    return attributes


def _get_type_name(spec: oiio.ImageSpec, selection: channels.ChannelSelection) -> str:
    """Return the OpenImageIO type in which to read the selected channels: their own if it is native and common."""
    indices = selection.colour_indices + ([] if selection.alpha_index is None else [selection.alpha_index])
    type_names = {str(spec.channelformat(index)) for index in indices}
    return type_names.pop() if len(type_names) == 1 and type_names <= _NATIVE_DTYPES.keys() else "float"


def _has_straight_alpha(spec: oiio.ImageSpec) -> bool:
    return bool(spec.get_int_attribute("oiio:UnassociatedAlpha"))


def _read_icc_profile(spec: oiio.ImageSpec) -> bytes | None:
    profile = spec.getattribute("ICCProfile")
    return None if profile is None else np.asarray(profile, np.uint8).tobytes()


def _read_colour_tags(spec: oiio.ImageSpec, format_name: str) -> ColourTags | None:
    if cicp := spec.getattribute("CICP"):
        return ColourTags(cicp[0], cicp[1], 0)
    # A PNG's gamma is honoured only if it is 1. Other values usually approximate sRGB, or a movie's transfer.
    has_unit_gamma = format_name == "png" and spec.get_string_attribute("oiio:ColorSpace").lower().startswith("lin")
    return _LINEAR_REC_709_TAGS if has_unit_gamma and _read_icc_profile(spec) is None else None


class ImageSequence(Clip):
    """One image file per frame."""

    def __init__(self, source: Path, files: dict[int, Path], is_numbered: bool = True) -> None:
        """`files` maps frame numbers to paths."""
        self.source, self.files, self.frames, self.is_numbered = str(source), files, sorted(files), is_numbered
        self.paths = [files[number] for number in self.frames]
        self.is_lossy = self.paths[0].suffix.lower() in JPEG_SUFFIXES

    @classmethod
    def from_file(cls, path: Path) -> "ImageSequence":
        """Return a sequence of one frame, whose number is that in the file's name, or else 1."""
        number = parse_frame_number(path)
        return cls(path, {1 if number is None else number: path}, is_numbered=number is not None)

    @classmethod
    def from_directory(cls, directory: Path) -> "ImageSequence":
        """Return the only image or the only numbered sequence in `directory`."""
        image_paths = [path for path in list_visible_files(directory) if path.suffix.lower() in IMAGE_SUFFIXES]
        if len(image_paths) == 1:
            return cls.from_file(image_paths[0])
        sequences: dict[str, list[tuple[int, Path]]] = defaultdict(list)  # by pattern
        for path in image_paths:
            if match := _NUMBERED_STEM.fullmatch(path.stem):
                prefix, number, suffix = match.groups()
                sequences[f"{prefix}####{suffix}{path.suffix.lower()}"].append((int(number), path))
        if not sequences:
            raise InputError(f"{directory}: contains no numbered EXR, DPX, TIFF, PNG or JPEG files")
        if len(sequences) > 1:  # outputs may have been written beside the plate
            inputs = {pattern: files for pattern, files in sequences.items() if not _is_omnimatte_output(files[0][1])}
            sequences = inputs or sequences
        if len(sequences) > 1:
            patterns = ", ".join(list(sequences)[:4])
            raise InputError(f"{directory}: contains {len(sequences)} sequences ({patterns}); name one by its pattern")
        (numbered_paths,) = sequences.values()
        return cls(directory, _index_by_frame(numbered_paths))

    @classmethod
    def from_pattern(cls, pattern: Path) -> "ImageSequence":
        if not (files := cls.find_files(pattern)):
            raise InputError(f"{pattern}: no file matches this pattern")
        return cls(pattern, files)

    @staticmethod
    def find_files(pattern: Path) -> dict[int, Path]:
        """Return the files that match `pattern`, by frame number. Padding, and the case of the suffix, may differ."""
        prefix, _, suffix = _split_pattern(pattern)
        name_regex = re.compile(rf"{re.escape(prefix)}(-?\d+)(?i:{re.escape(suffix)})")
        paths = list_visible_files(pattern.parent)
        return _index_by_frame([(int(match[1]), path) for path in paths if (match := name_regex.fullmatch(path.name))])

    def get_path(self, frame_number: int) -> Path:
        return self.files[frame_number]

    def describe_frame(self, frame_number: int) -> str:
        return str(self.files[frame_number])

    def _find_page(self, file: oiio.ImageInput, frame_number: int) -> int | None:
        """Return the index of the page that is the frame if `file` is a TIFF, and otherwise None."""
        if file.format_name() != "tiff":
            return None
        page_index, *other_pages = list_tiff_pages(file)
        if other_pages:
            raise _make_multi_frame_error(self.files[frame_number])
        return page_index

    def _select_channels(self, file: oiio.ImageInput, frame_number: int) -> channels.ChannelSelection:
        page_index = self._find_page(file, frame_number)
        return channels.select_image_channels(file, self.channel, self.describe_frame(frame_number), page_index)

    def read_header(self, frame_number: int) -> Header:
        with open_image(self.files[frame_number]) as file:
            selection = self._select_channels(file, frame_number)
            spec, format_name = file.spec(selection.part_index, 0), file.format_name()
            inherited_metadata = get_inherited_metadata(file.spec(0, 0))
        dtype = np.dtype(_NATIVE_DTYPES.get(_get_type_name(spec, selection), np.float32))
        pixel_aspect = spec.get_float_attribute("PixelAspectRatio", 1) or 1
        transfer, packed_timecode = spec.get_string_attribute("dpx:Transfer"), spec.getattribute("smpte:TimeCode")
        icc_profile = _read_icc_profile(spec)
        alpha_mode = AlphaMode.STRAIGHT if _has_straight_alpha(spec) else AlphaMode.PREMULTIPLIED
        return Header(
            display_window=get_display_window(spec),
            data_window=get_data_window(spec),
            pixel_aspect=1 / pixel_aspect if _get_orientation(spec).is_transposed else pixel_aspect,
            dtype=dtype,
            metadata=inherited_metadata,
            origin=Origin(
                bits=spec.get_int_attribute("oiio:BitsPerSample", 8 * dtype.itemsize),
                tags=_read_colour_tags(spec, format_name),
                icc=icc.to_base64(icc_profile),
                timecode=timecode.unpack_timecode(packed_timecode[0]) if isinstance(packed_timecode, tuple) else None,
                alpha=None if selection.alpha_index is None else alpha_mode,
            ),
            log_encoding=transfer if transfer in _LOG_TRANSFERS else None,
            icc_profile=None if format_name == "openexr" else icc_profile,
        )

    def read_validated_header(self, frame_number: int) -> Header:
        header = super().read_validated_header(frame_number)
        if self.files[frame_number].suffix.lower() in ANIMATION_SUFFIXES:
            _verify_still_image(self.files[frame_number])
        return header

    def list_notes(self, frame_number: int) -> list[str]:
        path = self.files[frame_number]
        if path.suffix.lower() in JPEG_SUFFIXES and (view_count := _count_mpo_views(path)) > 1:
            return [f"{path}: is a multi-picture JPEG with {view_count} views; only the first image is used"]
        with open_image(path) as file:
            view_names = [] if self.channel else channels.list_views(file)
        if view_names:
            return [
                f"{self.source}: has the views {', '.join(view_names)}; the first is used, or name one as FILES:VIEW"
            ]
        return []

    def read(self, frame_number: int) -> StoredFrame:
        with open_image(self.files[frame_number]) as file:
            selection = self._select_channels(file, frame_number)
            part_index, colour_indices, alpha_index = selection
            spec = file.spec(part_index, 0)
            channel_count = max(*colour_indices, alpha_index or 0, 0) + 1
            pixels = file.read_image(part_index, 0, 0, channel_count, oiio.TypeDesc(_get_type_name(spec, selection)))
            if pixels is None or file.has_error:
                raise make_read_error(self.files[frame_number], file.geterror())
        pixels = _get_orientation(spec).apply(pixels)
        return StoredFrame(
            colour=select_channels(pixels, colour_indices) if colour_indices else None,
            alpha=None if alpha_index is None else select_channels(pixels, [alpha_index])[..., 0],
            has_straight_alpha=_has_straight_alpha(spec),
            data_window=get_data_window(spec),
        )

    def read_palette_indices(self, frame_number: int) -> tuple[Array, Array] | None:
        path = self.files[frame_number]
        if path.suffix.lower() != ".png" or self.channel:
            return None
        with translate_pillow_errors(path), Image.open(path) as image:
            indexed = extract_palette(image)
        if indexed is None:
            return None
        indices, palette = indexed
        with open_image(path) as file:
            return _get_orientation(file.spec()).apply(indices), palette
