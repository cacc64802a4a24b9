"""A record of what each worker did and when, in the Chrome trace event format (docs/performance.md)."""

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from omnimatte.errors import InputError
from omnimatte.files import write_atomically

_COORDINATOR_ROW = 0


class Timing(NamedTuple):
    """Times are seconds since the epoch, which all processes share."""

    start_time: float
    end_time: float
    cpu_seconds: float
    process_id: int

    @classmethod
    def from_process_start(cls) -> "Timing":
        return cls(psutil.Process().create_time(), time.time(), time.process_time(), os.getpid())


class Trace:
    """Events with the events that each had to wait for. The `add_*` methods return the new event's identifier.

    The coordinator's events account for all CPU time of the thread that schedules, so that a run can be replayed.
    """

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._lock = threading.Lock()
        self._last_barrier = 0
        startup = Timing.from_process_start()
        self._coordinator_time, self._coordinator_cpu_seconds = startup.end_time, time.thread_time()
        self._add_event("start", "coordinator", _COORDINATOR_ROW, startup, ())

    def _add_event(
        self, name: str, category: str, row: int, timing: Timing, after: Iterable[int], **details: Any
    ) -> int:
        with self._lock:
            identifier = len(self._events)
            details |= {"id": identifier, "after": sorted(after), "cpu_seconds": timing.cpu_seconds}
            microseconds = {"ts": timing.start_time * 1e6, "dur": (timing.end_time - timing.start_time) * 1e6}
            position = {"pid": timing.process_id, "tid": row}
            self._events.append({"name": name, "cat": category, "ph": "X", **microseconds, **position, "args": details})
        return identifier

    def add_startup(self, worker_index: int, timing: Timing, after: Iterable[int]) -> int:
        return self._add_event("start", "startup", worker_index + 1, timing, after)

    def add_task(self, name: str, worker_index: int, timing: Timing, after: Iterable[int], **details: Any) -> int:
        return self._add_event(name, "task", worker_index + 1, timing, after, **details)

    def add_coordinator_step(self, name: str, after: Iterable[int] = ()) -> int:
        """Record the calling thread's work since its previous step."""
        now, cpu_seconds = time.time(), time.thread_time()
        timing = Timing(self._coordinator_time, now, cpu_seconds - self._coordinator_cpu_seconds, os.getpid())
        self._coordinator_time, self._coordinator_cpu_seconds = now, cpu_seconds
        return self._add_event(name, "coordinator", _COORDINATOR_ROW, timing, after)

    def add_barrier(self, name: str) -> int:
        """Record a step of the coordinator that follows all tasks so far."""
        tasks = [event["args"]["id"] for event in self._events[self._last_barrier :] if event["cat"] == "task"]
        self._last_barrier = self.add_coordinator_step(name, tasks)
        return self._last_barrier

    def write_json(self, path: Path) -> None:
        self.add_barrier("finish")
        origin = self._events[0]["ts"]
        events = [event | {"ts": event["ts"] - origin} for event in self._events]
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}))


@contextmanager
def record_trace(path: str | os.PathLike[str] | None) -> Iterator[Trace]:
    """Yield a trace, and write it to `path`, if given, when the work has succeeded."""
    if path is not None and (Path(path).suffix != ".json" or not Path(path).parent.is_dir()):
        raise InputError(f"--trace {path}: expected a .json file in an existing directory")
    yield (trace := Trace())
    if path is not None:
        trace.write_json(Path(path))
