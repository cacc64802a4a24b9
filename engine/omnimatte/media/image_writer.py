"""The writer of delivered images: EXR, PNG, JPEG, TIFF and DPX."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import OpenImageIO as oiio
from PIL import ExifTags, Image

from omnimatte.errors import InputError
from omnimatte.files import write_atomically
from omnimatte.imaging import Array, Box, Size, to_type
from omnimatte.media.clip import ColourTags, Metadata
from omnimatte.media.colour import quantize_values
from omnimatte.media.exr import set_windows
from omnimatte.media.exr_zip_encoder import write_zips_exr
from omnimatte.media.native_paths import get_utf8_path
from omnimatte.media.sequence import is_complete_image, open_image
from omnimatte.media.spatial_tags import PHOTO_SPHERE_PREFIX, build_photo_sphere_xmp

# OpenImageIO's name for the format of each suffix.
FORMAT_NAMES = {
    ".exr": "openexr",
    ".png": "png",
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".dpx": "dpx",
}
BIT_DEPTHS: dict[str, Sequence[int]] = {
    "openexr": (16, 32),
    "png": (8, 16),
    "jpeg": (8,),
    "tiff": (8, 16),
    "dpx": (8, 10, 12, 16),
}
EXR_COMPRESSIONS = ("none", "rle", "zips", "zip", "piz", "pxr24", "b44", "b44a", "dwaa", "dwab")
# Code points of ITU-T H.273.
_SRGB_TAGS = ColourTags(1, 13, 1)
_UNSPECIFIED = 2
_SRGB_LIKE_PRIMARIES = (1, 5, 6)  # Rec.709, and both variants of Rec.601
_SRGB_LIKE_TRANSFERS = (1, _UNSPECIFIED, 6, 13)
_JPEG_QUALITY = 96
_JPEG_DPI = 72  # a JPEG states its pixel aspect as a ratio of resolutions


class Windows(NamedTuple):
    """An EXR's windows. The pixels cover `data`."""

    display: Box
    data: Box


@dataclass(frozen=True)
class ImageFormat:
    """How an image is stored and tagged."""

    bits: int = 8
    pixel_aspect: float = 1
    tags: ColourTags = _SRGB_TAGS
    icc_profile: str | None = None  # in base64
    is_log: bool = False
    is_premultiplied: bool = False  # for a TIFF's tag; an EXR always is, and a PNG never
    compression: str = "zips"  # EXR only
    windows: Windows | None = None  # EXR only; by default both are the image, at (0, 0)


def read_software_tag(path: Path) -> str | None:
    """Return the `Software` attribute, where `write_image` stores its signature; None if the file is unreadable."""
    try:
        with open_image(path) as file:
            return file.spec().get_string_attribute("Software")
    except InputError:
        return None


def _set_colour_attributes(spec: oiio.ImageSpec, format_name: str, image_format: ImageFormat) -> None:
    tags = image_format.tags
    if image_format.icc_profile:
        profile = np.frombuffer(base64.b64decode(image_format.icc_profile), np.uint8)
        spec.attribute("ICCProfile", oiio.TypeDesc(f"uint8[{len(profile)}]"), profile)
    elif format_name == "dpx":
        spec.attribute("oiio:ColorSpace", "KodakLog" if image_format.is_log else "Rec709")
    elif tags.primaries in _SRGB_LIKE_PRIMARIES and tags.transfer in _SRGB_LIKE_TRANSFERS:
        spec.attribute("oiio:ColorSpace", "sRGB")
    elif format_name == "png" and _UNSPECIFIED not in (tags.primaries, tags.transfer):
        spec.attribute("CICP", oiio.TypeDesc("int[4]"), (tags.primaries, tags.transfer, 0, 1))  # RGB, full range


def _write_jpeg(path: Path, pixels: Array, image_format: ImageFormat, metadata: Metadata, signature: str) -> None:
    """Write uint8 RGB through Pillow, since OpenImageIO's JPEG writer crashes on a full disk."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = signature
    with write_atomically(path, is_complete_image) as temporary_path:
        Image.fromarray(pixels).save(
            temporary_path,
            "JPEG",
            quality=_JPEG_QUALITY,
            subsampling=0,
            exif=exif,
            xmp=build_photo_sphere_xmp(metadata),
            icc_profile=base64.b64decode(image_format.icc_profile or ""),
            dpi=(round(_JPEG_DPI * image_format.pixel_aspect), _JPEG_DPI),
        )


def _is_in_half_range(pixels: Array) -> bool:
    """Whether no finite value would overflow a half float."""
    limit = np.finfo(np.float16).max
    if -limit <= pixels.min() and pixels.max() <= limit:  # the usual case, with no NaN or infinity to filter
        return True
    return bool(np.abs(pixels[np.isfinite(pixels)]).max(initial=0) <= limit)


def _quantize_pixels(pixels: Array, bits: int) -> Array:
    """Round floats in [0, 1] to codes of `bits` bits, and return them as full-range uint8 or uint16."""
    if bits in (8, 16):
        return quantize_values(pixels, np.uint8 if bits == 8 else np.uint16)
    # OpenImageIO truncates uint16 to 10 or 12 bits, so round first, and then expand by bit replication.
    codes = (np.clip(pixels, 0, 1) * (2**bits - 1) + 0.5).astype(np.uint16)
    return codes << (16 - bits) | codes >> (2 * bits - 16)


def _build_spec(pixels: Array, format_name: str, image_format: ImageFormat, metadata: Metadata) -> oiio.ImageSpec:
    pixel_type = {"float16": "half", "float32": "float"}.get(pixels.dtype.name, pixels.dtype.name)
    spec = oiio.ImageSpec(*Size.from_image(pixels), pixels.shape[2], oiio.TypeDesc(pixel_type))
    if format_name != "png":
        stored_prefix = {"openexr": "", "dpx": "smpte:TimeCode", "tiff": PHOTO_SPHERE_PREFIX}[format_name]
        for name, type_name, value in metadata:
            if name.startswith(stored_prefix):
                spec.attribute(name, oiio.TypeDesc(type_name), value)
    elif xmp := build_photo_sphere_xmp(metadata):  # OpenImageIO builds XMP for a TIFF, but not for a PNG
        spec.attribute("XML:com.adobe.xmp", xmp.decode())
    spec.attribute("PixelAspectRatio", float(image_format.pixel_aspect))
    if format_name == "openexr":
        spec.attribute("compression", image_format.compression)
        if image_format.windows:
            set_windows(spec, *image_format.windows)
    else:
        spec.attribute("oiio:UnassociatedAlpha", int(not image_format.is_premultiplied))
        spec.attribute("oiio:BitsPerSample", image_format.bits)
        _set_colour_attributes(spec, format_name, image_format)
    return spec


def _write_with_openimageio(path: Path, format_name: str, spec: oiio.ImageSpec, pixels: Array) -> None:
    output = oiio.ImageOutput.create(format_name)
    assert output is not None
    with get_utf8_path(path) as file_name:
        is_written = output.open(file_name, spec) and output.write_image(np.ascontiguousarray(pixels))
        if not (output.close() and is_written):
            raise OSError(output.geterror())


def write_image(path: Path, pixels: Array, image_format: ImageFormat, metadata: Metadata, signature: str) -> None:
    """Write an image atomically, in the format of `path`'s suffix.

    `pixels` is float32 (height, width, 3 or 4), already in the file's colour encoding and alpha convention. Integer
    formats clip it to [0, 1]. A 16-bit EXR is written with 32 bits if a value would overflow. An EXR stores all of
    `metadata`, a DPX its timecode, and the other formats its Photo Sphere tags.
    """
    format_name = FORMAT_NAMES[path.suffix.lower()]
    if format_name != "openexr":
        pixels = _quantize_pixels(pixels, image_format.bits)
    elif image_format.bits == 16 and _is_in_half_range(pixels):
        pixels = to_type(pixels, np.float16)
    if format_name == "jpeg":
        _write_jpeg(path, pixels, image_format, metadata, signature)
        return
    spec = _build_spec(pixels, format_name, image_format, metadata)
    spec.attribute("Software", signature)
    with write_atomically(path, is_complete_image) as temporary_path:
        if format_name == "openexr" and image_format.compression == "zips":
            bands = (pixels[band.slices] for band in Box(0, 0, *Size.from_image(pixels)).split_into_bands())
            write_zips_exr(temporary_path, [spec], [bands])
        else:
            _write_with_openimageio(temporary_path, format_name, spec, pixels)
