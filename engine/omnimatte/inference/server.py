"""Serving this process's GPU networks to its worker processes, as a context for each would exhaust video memory."""

import itertools
import secrets
import sys
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError, connection
from pickle import PicklingError
from typing import Any, Protocol

import numpy as np

from omnimatte.inference.batching import Tensors
from omnimatte.inference.channel import Channel
from omnimatte.inference.client import Endpoint, RemoteValue, RunMessage

_value_ids = itertools.count()


class SharedNetwork(Protocol):
    def run_batch(self, images: Tensors, fetch: Container[str] | None = None) -> dict[str, Any]: ...


class Server:
    """Accepts local connections, and serves each on a thread of its own, whose requests the `Batcher` merges."""

    def __init__(self) -> None:
        self.networks: dict[int, SharedNetwork] = {}
        # Linux's abstract namespace leaves no socket file behind after a kill, and does not depend on TMPDIR's length.
        address = f"\0omnimatte-{secrets.token_hex(16)}" if sys.platform == "linux" else None
        self._listener = connection.Listener(address, backlog=128)
        self.endpoint = Endpoint(address or str(self._listener.address), secrets.token_bytes(32))
        self._stop_reader, self._stop_writer = connection.Pipe(duplex=False)
        self._is_closed = False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._stop_writer.close()
        with suppress(OSError):
            connection.Client(self.endpoint.address).close()  # closing a listener does not interrupt its `accept`

    def _accept_connections(self) -> None:
        with self._listener:
            while not self._is_closed:
                threading.Thread(target=self._serve_connection, args=[self._listener.accept()], daemon=True).start()

    def _serve_connection(self, client_connection: connection.Connection) -> None:
        channel = Channel(client_connection)
        device_values: dict[int, Any] = {}
        with client_connection, suppress(EOFError, OSError, AuthenticationError):
            # Here and not in `accept`, where a worker that dies in the handshake would stop the listener.
            connection.deliver_challenge(client_connection, self.endpoint.auth_key)
            connection.answer_challenge(client_connection, self.endpoint.auth_key)
            while self._stop_reader not in connection.wait([client_connection, self._stop_reader]):
                channel.send(self._run_message(channel.receive(copy=False), device_values))

    def _run_message(self, message: RunMessage, device_values: dict[int, Any]) -> dict[str, Any] | Exception:
        for value_id in message.released_value_ids:
            device_values.pop(value_id, None)
        try:
            feeds = {
                name: device_values[feed.value_id] if isinstance(feed, RemoteValue) else feed
                for name, feed in message.feeds.items()
            }
            outputs = self.networks[message.network_id].run_batch(feeds, message.fetch)
        except Exception as error:
            return error
        for name, output in outputs.items():
            if not isinstance(output, np.ndarray):
                outputs[name] = RemoteValue(next(_value_ids))
                device_values[outputs[name].value_id] = output
        return outputs


_lock = threading.Lock()
_context_count = 0
_server: Server | None = None


@contextmanager
def share_networks() -> Iterator[None]:
    """While this is open, a GPU network pickles to a client of this process. CPU networks start no server."""
    global _context_count, _server
    with _lock:
        _context_count += 1
    try:
        yield
    finally:
        with _lock:
            _context_count -= 1
            if _server and not _context_count:
                _server.close()
                _server = None


def register_network(network: SharedNetwork) -> tuple[Endpoint, int]:
    """Return the endpoint and the network id with which a worker can run `network`."""
    global _server
    with _lock:
        if not _context_count:
            raise PicklingError("a network on a GPU can only be pickled inside share_networks()")
        _server = _server or Server()
        _server.networks[id(network)] = network
        return _server.endpoint, id(network)
