"""360-degree and stereo tags.

A movie's are read from FFmpeg's frame side data, whatever the container. PyAV cannot set them on an output stream, so
they are written into the finished MP4 or MOV as the `sv3d` and `st3d` boxes of Google's Spherical Video V2.
A photograph's are Google's Photo Sphere XMP properties, which OpenImageIO exposes as attributes.
"""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple
from xml.sax.saxutils import quoteattr

import av

from omnimatte.media.clip import Metadata

PHOTO_SPHERE_PREFIX = "GPano:"
# FFmpeg's `AVSphericalProjection` and `AVStereo3DType`.
_EQUIRECTANGULAR, _CUBEMAP, _EQUIRECTANGULAR_TILE, _HALF_EQUIRECTANGULAR, _RECTILINEAR = range(5)
_MONOSCOPIC, _SIDE_BY_SIDE, _TOP_BOTTOM, _UNSPECIFIED_PACKING = 0, 1, 2, 8
_QUARTER = 2**30  # 0.25 in the 0.32 fixed point of a projection's bounds
_VERSION_AND_FLAGS = bytes(4)
# The boxes that enclose the first track's sample entry, each with the byte count before its first child.
_SAMPLE_ENTRY_ANCESTORS = ((b"moov", 8), (b"trak", 8), (b"mdia", 8), (b"minf", 8), (b"stbl", 8), (b"stsd", 16))
_VISUAL_SAMPLE_ENTRY_BYTES = 86  # before its first child


class SphericalMapping(NamedTuple):
    """FFmpeg's `AVSphericalMapping`. Angles are degrees in 16.16 fixed point; bounds are 0.32 fixed point."""

    projection: int
    yaw: int
    pitch: int
    roll: int
    left: int
    top: int
    right: int
    bottom: int
    padding: int  # pixels around each face of a cube map


class StereoPacking(NamedTuple):
    """The first two fields of FFmpeg's `AVStereo3D`."""

    layout: int
    flags: int  # 1 if the right eye comes first


_ST3D_MODES = {StereoPacking(_TOP_BOTTOM, 0): 1, StereoPacking(_SIDE_BY_SIDE, 0): 2}


def read_spherical_mapping(frame: av.VideoFrame) -> SphericalMapping | None:
    """Return None for a flat image."""
    if (side_data := frame.side_data.get("SPHERICAL")) is None:
        return None
    mapping = SphericalMapping(*struct.unpack_from("=4i5I", bytes(side_data)))
    return None if mapping.projection == _RECTILINEAR else mapping


def read_stereo_packing(frame: av.VideoFrame) -> StereoPacking | None:
    """Return None unless the decoded frames hold both eyes."""
    if (side_data := frame.side_data.get("STEREO3D")) is None:
        return None
    packing = StereoPacking(*struct.unpack_from("=2i", bytes(side_data)))
    return None if packing.layout in (_MONOSCOPIC, _UNSPECIFIED_PACKING) else packing


def build_photo_sphere_xmp(metadata: Metadata) -> bytes:
    """Return an XMP packet of the Photo Sphere attributes in `metadata`. It is empty if there are none."""
    properties = " ".join(
        # OpenImageIO reads the one boolean property as an int.
        f"{name}={quoteattr(str(bool(value) if name == 'GPano:UsePanoramaViewer' else value))}"
        for name, _, value in metadata
        if name.startswith(PHOTO_SPHERE_PREFIX) and name.removeprefix(PHOTO_SPHERE_PREFIX).isalnum()
    )
    packet = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {properties}/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    return packet.encode() if properties else b""


def _pack_box(box_type: bytes, *payloads: bytes) -> bytes:
    payload = b"".join(payloads)
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def pack_spherical_box(spherical: Sequence[int]) -> bytes | None:
    """Return the `sv3d` box for a `SphericalMapping`, or None if the box cannot express its projection."""
    mapping = SphericalMapping(*spherical)
    if mapping.projection == _HALF_EQUIRECTANGULAR:
        mapping = mapping._replace(projection=_EQUIRECTANGULAR_TILE, left=_QUARTER, right=_QUARTER)
    if mapping.projection == _CUBEMAP:
        projection = _pack_box(b"cbmp", _VERSION_AND_FLAGS, struct.pack(">2I", 0, mapping.padding))
    elif mapping.projection in (_EQUIRECTANGULAR, _EQUIRECTANGULAR_TILE):
        bounds = struct.pack(">4I", mapping.top, mapping.bottom, mapping.left, mapping.right)
        projection = _pack_box(b"equi", _VERSION_AND_FLAGS, bounds)
    else:
        return None
    pose = _pack_box(b"prhd", _VERSION_AND_FLAGS, struct.pack(">3i", mapping.yaw, mapping.pitch, mapping.roll))
    header = _pack_box(b"svhd", _VERSION_AND_FLAGS, b"omnimatte\0")
    return _pack_box(b"sv3d", header, _pack_box(b"proj", pose, projection))


def pack_stereo_box(stereo: Sequence[int]) -> bytes | None:
    """Return the `st3d` box for a `StereoPacking`, or None if the box cannot express it."""
    mode = _ST3D_MODES.get(StereoPacking(*stereo))
    return None if mode is None else _pack_box(b"st3d", _VERSION_AND_FLAGS, bytes([mode]))


def _read_box_header(file: BinaryIO, offset: int) -> tuple[int, bytes]:
    """Return the size in bytes and the type of the box at `offset`."""
    file.seek(offset)
    size, box_type = struct.unpack(">I4s", file.read(8))
    return struct.unpack(">Q", file.read(8))[0] if size == 1 else size, box_type


def _find_box(file: BinaryIO, offset: int, box_type: bytes) -> int:
    """Return the offset of the first box of `box_type` among the siblings that start at `offset`."""
    while (header := _read_box_header(file, offset))[1] != box_type:
        offset += header[0]
    return offset


def insert_boxes(path: Path, boxes: bytes) -> None:
    """Insert `boxes` into the first track's sample entry, after its first child (the codec configuration, in an MP4).

    The file must be one that FFmpeg has just written, with `moov` last: then no sample moves.
    """
    with path.open("r+b") as file:
        ancestor_offsets, offset = [], 0
        for box_type, header_bytes in _SAMPLE_ENTRY_ANCESTORS:
            ancestor_offsets.append(_find_box(file, offset, box_type))
            offset = ancestor_offsets[-1] + header_bytes
        for box_offset in (*ancestor_offsets, offset):
            size, _ = _read_box_header(file, box_offset)
            file.seek(box_offset)
            file.write(struct.pack(">I", size + len(boxes)))
        first_child_offset = offset + _VISUAL_SAMPLE_ENTRY_BYTES
        insertion_offset = first_child_offset + _read_box_header(file, first_child_offset)[0]
        file.seek(insertion_offset)
        remainder = file.read()
        file.seek(insertion_offset)
        file.write(boxes + remainder)
