"""An encoder for the scanlines of a ZIPS OpenEXR file. OpenImageIO writes the headers.

A layer is mostly empty, and OpenEXR's writer is as slow on an empty scanline as on a full one. This encoder compresses
a run of identical scanlines once, uses ISA-L, and stores the incompressible low bytes of a grainy image uncompressed.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio
from isal import isal_zlib

from omnimatte.imaging import Array, to_type
from omnimatte.media.native_paths import get_utf8_path

_OFFSET_DTYPE = np.dtype("<u8")  # of an entry in the file's scanline offset table
_ZLIB_HEADER = b"\x78\x01"
_RAW_DEFLATE = -15  # the `wbits` value for a stream with no header or checksum
_COMPRESSION_LEVEL = 1
_MAX_STORED_BLOCK_BYTES = 2**16 - 1  # RFC 1951, section 3.2.4
_COLUMN_SAMPLING_STEP = 128  # rows are compared at every such column before they are compared in full
_INCOMPRESSIBLE_RATIO = 0.9  # bytes that compress to more than this fraction of their length are stored as they are


@lru_cache(16)
def _compress_prefix(data: bytes) -> bytes:
    """Return the start of a zlib stream, to which blocks can be appended. Cached: it is usually a constant alpha."""
    stream = isal_zlib.compressobj(_COMPRESSION_LEVEL, wbits=_RAW_DEFLATE)
    return _ZLIB_HEADER + stream.compress(data) + stream.flush(isal_zlib.Z_FULL_FLUSH)


def _find_incompressible_span(deltas: Array, channel_count: int) -> slice:
    """Return the trailing channels of the first half of `deltas` that do not compress. The span may be empty.

    `deltas` is one row from `_apply_predictor`. For half floats, its first half holds the low bytes.
    """
    start = end = len(deltas) // 2
    channel_bytes = end // channel_count
    while start and end - (start - channel_bytes) <= _MAX_STORED_BLOCK_BYTES:
        compressed = isal_zlib.compress(deltas[start - channel_bytes : start].data, _COMPRESSION_LEVEL)
        if len(compressed) < _INCOMPRESSIBLE_RATIO * channel_bytes:
            break
        start -= channel_bytes
    return slice(start, end)


def _compress_row(deltas: Array, stored_span: slice) -> bytes:
    """Return a zlib stream of the uint8 row `deltas`, with `stored_span` as an uncompressed block."""
    stored_bytes = stored_span.stop - stored_span.start
    if not stored_bytes:
        return isal_zlib.compress(deltas.data, _COMPRESSION_LEVEL)
    prefix = _compress_prefix(deltas[: stored_span.start].tobytes())
    block_header = struct.pack("<xHH", stored_bytes, stored_bytes ^ _MAX_STORED_BLOCK_BYTES)
    suffix = isal_zlib.compress(deltas[stored_span.stop :].data, _COMPRESSION_LEVEL, _RAW_DEFLATE)
    checksum = struct.pack(">I", isal_zlib.adler32(deltas.data))
    return b"".join([prefix, block_header, deltas[stored_span].data, suffix, checksum])


def _find_repeated_rows(rows: Array) -> Array:
    """Return bool (row_count - 1,): whether each row after the first equals the row above it.

    `rows` is an integer array (row_count, width, channel_count). The sampled columns settle most images, and they
    are conclusive for a single row that is broadcast (a stride of 0).
    """
    sampled = rows[:, ::_COLUMN_SAMPLING_STEP]
    is_repeated = (sampled[1:] == sampled[:-1]).all((1, 2))
    if is_repeated.any() and rows.strides[0]:
        return (rows[1:] == rows[:-1]).all((1, 2))
    return is_repeated


def _apply_predictor(rows: Array) -> Array:
    """Apply OpenEXR's ZIP predictor to uint8 (row_count, byte_count): even bytes, then odd, as deltas plus 128."""
    reordered = cv2.hconcat(cv2.split(rows.reshape(len(rows), -1, 2)))
    deltas: Array = reordered + np.uint8(128)
    deltas[:, 1:] -= reordered[:, :-1]
    deltas[:, 0] = reordered[:, 0]
    return deltas


def _encode_scanlines(band: Array, channel_names: Sequence[str]) -> Iterator[bytes]:
    """Yield each row of `band` as the file stores it: channels sorted by name, and compressed if that is smaller."""
    integers: Array = band.view(np.uint16 if band.itemsize == 2 else np.int32)
    is_repeated = [False, *_find_repeated_rows(integers)]
    channels = cv2.split(integers[~np.array(is_repeated)] if any(is_repeated) else integers)
    raw_rows = cv2.hconcat([channels[index] for index in np.argsort(channel_names)]).view(np.uint8)
    deltas = _apply_predictor(raw_rows)
    stored_span = _find_incompressible_span(deltas[len(deltas) // 2], len(channel_names))
    distinct_rows = zip(raw_rows, deltas, strict=True)
    scanline = b""
    for repeats_previous in is_repeated:
        if not repeats_previous:
            raw_row, row_deltas = next(distinct_rows)
            compressed = _compress_row(row_deltas, stored_span)
            scanline = compressed if len(compressed) < len(raw_row) else raw_row.tobytes()
        yield scanline


def _write_headers(path: Path, specs: Sequence[oiio.ImageSpec]) -> None:
    """Create a file that ends with a blank offset table, with an entry for every scanline."""
    output = oiio.ImageOutput.create("openexr")
    assert output is not None
    with get_utf8_path(path) as file_name:
        if not (output.open(file_name, list(specs)) and output.close()):
            raise OSError(output.geterror())


def write_zips_exr(path: Path, specs: Sequence[oiio.ImageSpec], parts: Iterable[Iterable[Array]]) -> None:
    """Write an EXR with a part for each of `specs`, whose compression must be `zips`.

    Each of `parts` yields bands of rows from the top: float16 or float32 (row_count, width, channel_count), of any
    range, in the channel order of its spec. They are converted to the spec's pixel type.
    """
    _write_headers(path, specs)
    with path.open("r+b", buffering=2**20) as file:
        offset = file.seek(0, os.SEEK_END)
        table_offset = offset - _OFFSET_DTYPE.itemsize * sum(spec.height for spec in specs)
        scanline_offsets = []
        for part_index, (spec, bands) in enumerate(zip(specs, parts, strict=True)):
            part_prefix = struct.pack("<i", part_index) if len(specs) > 1 else b""
            dtype = f"f{spec.format.size()}"
            scanlines = (row for band in bands for row in _encode_scanlines(to_type(band, dtype), spec.channelnames))
            for y, scanline in enumerate(scanlines, spec.y):
                scanline_offsets.append(offset)
                offset += file.write(part_prefix + struct.pack("<ii", y, len(scanline)) + scanline)
        file.seek(table_offset)
        file.write(np.array(scanline_offsets, _OFFSET_DTYPE).data)
