"""The one thread that runs every network on a GPU, merging concurrent requests into batches.

One thread, because the CUDA provider keeps library handles for each thread, and its convolution plans under a lock.

A merged batch is always padded to a size that depends on the input shape alone. A GPU plans its kernels for each shape,
and rounds differently with each plan, so a result must not depend on how many requests happened to be waiting.
"""

import math
import threading
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np

from omnimatte.errors import DeviceError
from omnimatte.inference.config import CONFIG

Tensors = Mapping[str, Any]  # by ONNX name: arrays, or values that stay on the device; the first axis is the batch
_Outcome = dict[str, Any] | BaseException


class OutOfMemoryError(DeviceError):
    """A run could not allocate its tensors. A smaller batch may fit."""


class Model(Protocol):
    @property
    def takes_batches(self) -> bool: ...

    def run_session(self, feeds: Tensors, fetch: Container[str] | None) -> dict[str, Any]: ...


@dataclass(eq=False)
class Request:
    model: Model
    feeds: Tensors
    fetch: Container[str] | None
    outcome: SimpleQueue[_Outcome] = field(default_factory=SimpleQueue)

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(feed.shape if isinstance(feed, np.ndarray) else feed.shape()) for feed in self.feeds.values()
        )

    @cached_property
    def merge_key(self) -> Hashable | None:
        """Equal for requests that can share a batch. Values on the device cannot be concatenated or sliced."""
        is_on_host = self.fetch is None and all(isinstance(feed, np.ndarray) for feed in self.feeds.values())
        is_mergeable = is_on_host and self.model.takes_batches and self.shapes[0][0] == 1
        return (id(self.model), self.shapes) if is_mergeable else None

    @property
    def preferred_batch_size(self) -> int:
        if self.merge_key is None:
            return self.shapes[0][0] if self.model.takes_batches else 1
        pixel_count = max(math.prod(shape[:-3]) * math.prod(shape[-2:]) for shape in self.shapes)
        fitting_count = max(1, min(CONFIG.max_batch_size, CONFIG.max_batch_pixels // pixel_count))
        return 2 ** int(math.log2(fitting_count))

    def wait_for_result(self) -> dict[str, Any]:
        if isinstance(outcome := self.outcome.get(), BaseException):
            raise outcome
        return outcome


def _run_merged(requests: Sequence[Request], batch_size: int) -> list[dict[str, Any]]:
    """Run single-image `requests` of one shape as a batch, padded to `batch_size` with repeats of the last."""
    padded = [*requests, *[requests[-1]] * (batch_size - len(requests))]
    feeds = {name: np.concatenate([request.feeds[name] for request in padded]) for name in requests[0].feeds}
    outputs = requests[0].model.run_session(feeds, None)
    return [{name: output[index : index + 1] for name, output in outputs.items()} for index in range(len(requests))]


def _run_sliced(request: Request, batch_size: int) -> dict[str, Any]:
    """Run `request` in slices of `batch_size`. Every output is copied to the host, which also frees video memory."""
    feeds = {name: feed if isinstance(feed, np.ndarray) else feed.numpy() for name, feed in request.feeds.items()}
    slice_outputs = [
        request.model.run_session({name: feed[start : start + batch_size] for name, feed in feeds.items()}, None)
        for start in range(0, request.shapes[0][0], batch_size)
    ]
    return {name: np.concatenate([outputs[name] for outputs in slice_outputs]) for name in slice_outputs[0]}


class Batcher:
    """Runs requests in order of arrival. It never waits for a batch to fill: requests accumulate during each run."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Request] = SimpleQueue()
        self._pending: list[Request] = []
        self._batch_size_limit: int | None = None  # set once video memory has run out
        threading.Thread(target=self._serve_forever, name="inference", daemon=True).start()

    def submit(self, model: Model, feeds: Tensors, fetch: Container[str] | None = None) -> Request:
        """Queue a run. `feeds` has exactly the inputs of `model`, in its order."""
        request = Request(model, feeds, fetch)
        self._queue.put(request)
        return request

    def _serve_forever(self) -> None:
        while True:
            while not (self._pending and self._queue.empty()):
                self._pending.append(self._queue.get())
            self._run_next_batch()

    def _run_next_batch(self) -> None:
        first = self._pending[0]
        requests, batch_size = [first], 1
        outcomes: Sequence[_Outcome]
        try:
            batch_size = min(first.preferred_batch_size, self._batch_size_limit or first.preferred_batch_size)
            if first.merge_key is not None:
                requests = [request for request in self._pending if request.merge_key == first.merge_key][:batch_size]
                outcomes = _run_merged(requests, batch_size)
            elif batch_size < first.preferred_batch_size:
                outcomes = [_run_sliced(first, batch_size)]
            else:
                outcomes = [first.model.run_session(first.feeds, first.fetch)]
        except Exception as error:
            if isinstance(error, OutOfMemoryError) and batch_size > 1:
                self._batch_size_limit = batch_size // 2
                return  # the requests are still pending
            outcomes = [error] * len(requests)
        for index, request in enumerate(requests):
            self._pending.remove(request)
            request.outcome.put(outcomes[index])
