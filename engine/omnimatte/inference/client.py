"""A worker process's side of running networks in the process that owns the GPU."""

import threading
import weakref
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing import connection
from typing import Any

from omnimatte.errors import DeviceError
from omnimatte.inference.batching import Tensors
from omnimatte.inference.channel import Channel


@dataclass(frozen=True)
class RemoteValue:
    """A handle to a tensor that the server keeps on the device, until the worker drops the handle or disconnects."""

    value_id: int


@dataclass(frozen=True)
class RunMessage:
    network_id: int
    feeds: Tensors
    fetch: Container[str] | None
    released_value_ids: list[int]


@dataclass(frozen=True)
class Endpoint:
    address: str  # of a Unix socket or a Windows named pipe
    auth_key: bytes = field(repr=False)


class Client:
    """One connection for all threads of a process, so that any of them can use a `RemoteValue`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._released_value_ids: deque[int] = deque()

    def run_batch(self, network_id: int, feeds: Tensors, fetch: Container[str] | None) -> dict[str, Any]:
        with self._lock:
            released_value_ids = [self._released_value_ids.popleft() for _ in range(len(self._released_value_ids))]
            try:
                reply = self._send_request(RunMessage(network_id, feeds, fetch, released_value_ids))
            except (EOFError, OSError) as error:
                raise DeviceError("the connection to the process that owns the GPU was closed") from error
        if isinstance(reply, Exception):
            raise reply
        for output in reply.values():
            if isinstance(output, RemoteValue):
                weakref.finalize(output, self._released_value_ids.append, output.value_id)
        return reply

    def _send_request(self, message: RunMessage) -> dict[str, Any] | Exception:
        # An interrupted exchange leaves `_channel` unset, so its reply is never read as that of a later request.
        channel, self._channel = self._channel, None
        channel = channel or Channel(connection.Client(self._endpoint.address, authkey=self._endpoint.auth_key))
        channel.send(message)
        reply = channel.receive(copy=True)
        self._channel = channel
        return reply


@lru_cache(maxsize=1)
def get_client(endpoint: Endpoint) -> Client:
    return Client(endpoint)
