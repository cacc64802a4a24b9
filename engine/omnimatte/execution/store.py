"""Files of stage results: one for each stage key, which the next result with that key replaces.

A file holds the header's length (8 bytes), the header's checksum (8 bytes), the MessagePack header, and then the array
buffers, each aligned to 64 bytes.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import xxhash

from omnimatte.errors import OutputError
from omnimatte.execution.records import PackedRecord
from omnimatte.files import convert_write_errors, delete_file, write_atomically
from omnimatte.frames import CleanFrameId

StageKey = tuple[str | int | CleanFrameId, ...]  # a stage's name, and its arguments
_ALIGNMENT_BYTES = 64
_FIELD_BYTES = 8  # of the header's length, and of its checksum
_MAX_HEADER_BYTES = 2**28  # bounds the read when the length is damaged


class Entry(NamedTuple):
    """What a result was computed from, and its digest."""

    base_digest: str  # of what all results depend on
    dependencies: list[tuple[StageKey, str]]  # the stages that it read, in order, with their digests at the time
    digest: str


class _Header(NamedTuple):
    key: StageKey
    entry: Entry
    body: bytes | None  # None if only the entry is stored
    buffer_sizes: list[int]


_HEADER_DECODER = msgspec.msgpack.Decoder(_Header)


def get_file_name(key: StageKey) -> str:
    return ".".join(map(str, key))


def list_entry_files(directory: Path) -> list[Path]:
    """Return the result files in `directory`, without JSON records, temporary files and subdirectories."""
    return [path for path in directory.glob("[!.]*") if path.suffix != ".json" and path.is_file()]


def _align_size(size: int) -> int:
    return size + -size % _ALIGNMENT_BYTES


def _read_header(file: BinaryIO, file_name: str) -> _Header | None:
    """Return None if the header is damaged or is that of another key. Otherwise seek to the first buffer."""
    length = int.from_bytes(file.read(_FIELD_BYTES), "little")
    checksum = file.read(_FIELD_BYTES)
    encoded = file.read(min(length, _MAX_HEADER_BYTES))
    if xxhash.xxh3_64_digest(encoded) != checksum:
        return None
    try:
        header = _HEADER_DECODER.decode(encoded)
    except msgspec.DecodeError:
        return None
    file.seek(_align_size(file.tell()))
    return header if get_file_name(header.key) == file_name else None


class Store:
    """Files are replaced and never modified, so runs may share a directory. An unreadable file counts as missing."""

    def __init__(self, directories: Sequence[Path], max_bytes: int | None = None) -> None:
        """Results are written to the first of `directories`, and read from the first that has their file.

        With `max_bytes`, arrays are memory-mapped, and each process evicts its least recently used results.
        """
        self.directories, self._max_bytes, self._lock = list(directories), max_bytes, threading.Lock()
        self._sizes, self._total_bytes = OrderedDict[StageKey, int](), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_process_store, (tuple(self.directories), self._max_bytes)

    @contextmanager
    def _open_file(self, file_name: str) -> Iterator[tuple[BinaryIO, _Header] | None]:
        for directory in self.directories:
            try:
                file = (directory / file_name).open("rb")
            except (FileNotFoundError, PermissionError):  # Windows denies access while another run replaces the file
                continue
            with file:
                header = _read_header(file, file_name)
                yield (file, header) if header else None
            return
        yield None

    def list_file_names(self) -> set[str]:
        return {path.name for directory in self.directories for path in list_entry_files(directory)}

    def read_key(self, file_name: str) -> StageKey | None:
        with self._open_file(file_name) as opened:
            return opened[1].key if opened else None

    def read_entry(self, key: StageKey) -> Entry | None:
        with self._open_file(get_file_name(key)) as opened:
            return opened[1].entry if opened else None

    def read_record(self, key: StageKey) -> PackedRecord | None:
        """The caller must verify the record's digest: the checksum covers only the header."""
        with self._lock:
            if key in self._sizes:
                self._sizes.move_to_end(key)
        with self._open_file(get_file_name(key)) as opened:
            if opened is None:
                return None
            file, header = opened
            start = file.tell()
            data = (
                np.asarray(np.memmap(file, np.uint8, "r"))[start:] if self._max_bytes else np.fromfile(file, np.uint8)
            )
        buffers, offset = [], 0
        for size in header.buffer_sizes:
            buffers.append(data[offset : offset + size])
            offset += _align_size(size)
        return None if header.body is None else PackedRecord(header.body, buffers)

    def write(self, key: StageKey, entry: Entry, packed: PackedRecord | None) -> None:
        body, buffers = packed or (None, ())
        header = msgspec.msgpack.encode(_Header(key, entry, body, [len(buffer) for buffer in buffers]))
        preamble = len(header).to_bytes(_FIELD_BYTES, "little") + xxhash.xxh3_64_digest(header)
        directory = self.directories[0]
        with convert_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        path = directory / get_file_name(key)
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                for block in (memoryview(preamble + header), *(buffer.data for buffer in buffers)):
                    file.write(block)
                    file.write(bytes(-len(block) % _ALIGNMENT_BYTES))
        except OutputError:
            # On Windows, an overlapping chunk may keep open the identical result that it has just written.
            if self.read_entry(key) != entry:
                raise
        if self._max_bytes:
            self._evict_results(key, sum(map(len, buffers)), self._max_bytes)

    def _evict_results(self, new_key: StageKey, new_size: int, max_bytes: int) -> None:
        with self._lock:
            self._total_bytes += new_size - self._sizes.pop(new_key, 0)
            while self._sizes and self._total_bytes > max_bytes:
                oldest_key, freed_bytes = self._sizes.popitem(last=False)
                self._total_bytes -= freed_bytes
                self.delete_files([get_file_name(oldest_key)])
            self._sizes[new_key] = new_size

    def delete_files(self, file_names: Iterable[str]) -> None:
        """Delete from the first directory only."""
        for file_name in file_names:
            delete_file(self.directories[0] / file_name)


@lru_cache(8)
def _get_process_store(directories: tuple[Path, ...], max_bytes: int | None) -> Store:
    """A worker process unpickles the job several times, and must not forget which results it may evict."""
    return Store(directories, max_bytes)
