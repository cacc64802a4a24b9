"""Messages between two processes: pickles go through a pipe, and their arrays through shared memory.

The memory has no name in a file system, so the kernel frees it when both processes have gone, however they end.
`multiprocessing.shared_memory` would leak after a kill, and its /dev/shm has only 64 MB in a default container.
"""

import mmap
import os
import pickle
import secrets
import sys
import tempfile
from itertools import accumulate
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

_ALIGNMENT = 64  # bytes


def _send_new_memory(connection: Connection, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size, tag := f"omnimatte-{secrets.token_hex(16)}")
        connection.send(tag)
        return memory
    with (
        os.fdopen(os.memfd_create("omnimatte"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile() as file
    ):
        file.truncate(size)
        reduction.send_handle(connection, file.fileno(), None)
        return mmap.mmap(file.fileno(), size)


def _receive_memory(connection: Connection, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, connection.recv())
    with os.fdopen(reduction.recv_handle(connection), "r+b") as file:
        return mmap.mmap(file.fileno(), size)


class Channel:
    """One end of a connection on which requests and replies alternate. Each direction has one growing buffer."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._outgoing = self._incoming = memoryview(bytearray())

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        payload = pickle.dumps(message, 5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        *offsets, total_size = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        new_capacity = 2 * total_size if total_size > len(self._outgoing) else 0
        self.connection.send(new_capacity)
        if new_capacity:
            self._outgoing = memoryview(_send_new_memory(self.connection, new_capacity))
        slices = [slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True)]
        for buffer, buffer_slice in zip(buffers, slices, strict=True):
            self._outgoing[buffer_slice] = buffer.raw()
        self.connection.send((payload, slices))

    def receive(self, copy: bool) -> Any:
        """Return the next message. Without `copy` its arrays are views, which the peer's next message overwrites."""
        if new_capacity := self.connection.recv():
            self._incoming = memoryview(_receive_memory(self.connection, new_capacity))
        payload, slices = self.connection.recv()
        views = [self._incoming[buffer_slice] for buffer_slice in slices]
        return pickle.loads(payload, buffers=map(bytearray, views) if copy else views)
