"""Finds the scanlines of a ZIPS OpenEXR that equal the one above, from their compressed bytes.

The reader copies those rows instead of inflating them.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise, takewhile
from pathlib import Path
from typing import BinaryIO

import OpenImageIO as oiio

_VERSION_FIELD_OFFSET = 4
_MULTIPART_FLAG = 0x1000  # in the version field
_TABLE_ENTRY_BYTES = 8


def is_zips_scanline(spec: oiio.ImageSpec) -> bool:
    """Whether the part has one chunk per row, as `split` writes it. Another program may have re-encoded the file."""
    return spec.get_string_attribute("compression") == "zips" and not (spec.tile_width or spec.deep)


def _read_unsigned(file: BinaryIO, byte_count: int) -> int:
    return int.from_bytes(file.read(byte_count), "little")


def _read_string(file: BinaryIO) -> bytes:
    """Read up to a null byte, or to the end of the file."""
    return b"".join(takewhile(b"\0".__ne__, iter(partial(file.read, 1), b"")))


def _skip_headers(file: BinaryIO, part_count: int) -> bool:
    """Seek to the scanline offset table. Return whether the file is multi-part."""
    file.seek(_VERSION_FIELD_OFFSET)
    is_multipart = bool(_read_unsigned(file, 4) & _MULTIPART_FLAG)
    for _ in range(part_count + is_multipart):  # an empty header ends a multi-part file's list
        while _read_string(file) and _read_string(file):  # an attribute's name and type
            file.seek(_read_unsigned(file, 4), os.SEEK_CUR)
    return is_multipart


def _read_chunks(
    file: BinaryIO, specs: Sequence[oiio.ImageSpec], part_index: int, rows: range
) -> Iterator[bytes | None]:
    """Yield the compressed bytes of each of `rows`, or None for a row that is not worth comparing.

    That is a row whose length differs from both neighbours', or one that is not at its offset in the table.
    OpenImageIO then reads it, or reports the damage.
    """
    file_size = os.fstat(file.fileno()).st_size
    is_multipart = _skip_headers(file, len(specs))
    first_entry = sum(spec.height for spec in specs[:part_index]) + rows.start - specs[part_index].y
    file.seek(_TABLE_ENTRY_BYTES * first_entry, os.SEEK_CUR)
    offsets = [_read_unsigned(file, _TABLE_ENTRY_BYTES) for _ in rows]
    # The first item stands for the row above `rows`, so the slice below is a row with its two neighbours.
    chunk_sizes = [None, *(next_offset - offset for offset, next_offset in pairwise(offsets))]
    for index, (y, offset) in enumerate(zip(rows, offsets, strict=True)):
        if len(set(chunk_sizes[index : index + 3])) == 3:
            yield None
            continue
        file.seek(min(offset + 4 * is_multipart, file_size))  # past the chunk's part number
        is_expected_row = _read_unsigned(file, 4) == y % 2**32
        byte_count = _read_unsigned(file, 4)
        yield file.read(byte_count) if is_expected_row and 0 < byte_count <= file_size - file.tell() else None


def find_row_runs(path: Path, specs: Sequence[oiio.ImageSpec], part_index: int, rows: range) -> list[tuple[bool, int]]:
    """Partition `rows` of a part, from the top, into runs of (whether each repeats the row above, row count).

    `specs` are those of all the file's parts, and each must pass `is_zips_scanline`.
    """
    with path.open("rb") as file:
        chunks = _read_chunks(file, specs, part_index, rows)
        is_repeated = (chunk is not None and chunk == previous for previous, chunk in pairwise(chunks))
        return [(repeats, len(list(run))) for repeats, run in groupby([False, *is_repeated])]
