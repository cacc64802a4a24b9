"""Open HEIF files: HEIC and AVIF.

FFmpeg presents every coded item of such a file as a video stream: each tile, the alpha plane, thumbnails, gain maps
and an animation's cover image. It assembles none of them.
"""

import mmap
from pathlib import Path

import av
from av.stream import Disposition
from PIL import Image

from omnimatte.errors import InputError
from omnimatte.media import containers
from omnimatte.media.clip import Clip, ColourTags
from omnimatte.media.movie import Movie
from omnimatte.media.orientation import Orientation
from omnimatte.media.pillow_clip import PillowClip, read_orientation, translate_pillow_errors

_BRANDS = {b"mif1", b"msf1", b"heic", b"heix", b"avif", b"avis"}
_MAX_FILE_TYPE_BYTES = 256
# The types of an auxiliary image that is an alpha plane, which FFmpeg does not report.
_ALPHA_URNS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")


def is_heif(path: Path) -> bool:
    """Whether the file starts with an `ftyp` box that lists a HEIF brand."""
    with path.open("rb") as file:
        head = file.read(_MAX_FILE_TYPE_BYTES)
    box_end = min(int.from_bytes(head[:4]), len(head))
    return head[4:8] == b"ftyp" and any(head[offset : offset + 4] in _BRANDS for offset in range(8, box_end, 4))


def _has_alpha_plane(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return any(contents.find(urn) >= 0 for urn in _ALPHA_URNS)


def _read_avif_orientation(path: Path) -> Orientation:
    with translate_pillow_errors(path), Image.open(path) as image:
        return read_orientation(image)


def open_heif(path: Path) -> Clip:
    """Open the animation, or else the primary image.

    FFmpeg reads one that is a single stream, at any bit depth. Tiles and alpha need Pillow, which reads only AVIF,
    and only to 8 bits. Anything else raises InputError.
    """
    with containers.translate_read_errors(path), containers.open_container(path) as container:
        streams = container.streams.video
        if not streams or any(stream.codec_context is None for stream in streams):
            raise InputError(
                f"{path}: is a HEIF file with an image that FFmpeg cannot decode; convert it to PNG or TIFF"
            )
        stream = max(streams, key=lambda stream: (stream.frames, bool(stream.disposition & Disposition.default)))
        stream_index, context = streams.index(stream), stream.codec_context
        is_tiled = any(stream.disposition & Disposition.dependent for stream in streams)
        has_alpha = len(streams) > 1 and _has_alpha_plane(path)
        is_avif, is_animated = context.codec.canonical_name == "av1", stream.frames > 1
        bit_depth = av.VideoFormat(context.pix_fmt or "gray").components[0].bits
        tags, frame_rate = (
            ColourTags(context.color_primaries, context.color_trc, 0),
            containers.to_fraction(stream.average_rate),
        )
    if not is_tiled and not has_alpha:
        orientation = _read_avif_orientation(path) if is_avif and is_animated else None
        return Movie(path, stream_index, prefer_icc=True, orientation=orientation)
    if is_avif and bit_depth == 8:
        return PillowClip(path, tags, frame_rate)
    format_name = f"{bit_depth}-bit AVIF" if is_avif else "HEIC"
    feature = "a grid of tiles" if is_tiled else "an alpha plane"
    raise InputError(f"{path}: {format_name} with {feature} is not supported; convert it to PNG or TIFF")
