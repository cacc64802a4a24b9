"""Workers that run functions on a shared context: threads of this process, or one process each.

Each worker is addressed by its index, so that a scheduler can give it neighbouring frames.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from types import ModuleType
from typing import Any, NamedTuple

from omnimatte import resources
from omnimatte.errors import DeviceError
from omnimatte.execution.thread_pool import ThreadPool
from omnimatte.execution.trace import Timing, Trace
from omnimatte.inference.server import share_networks

# The model by which threads or processes are chosen.
_GIL_FRACTION = 0.15  # of the CPU time, during which threads exclude each other
_PROCESS_OVERHEAD = 0.12  # extra CPU time for results that several processes load or recompute
_PROCESS_START_SECONDS = 1.5

_spawn_lock = threading.Lock()
_process_limits = ExitStack()  # in a worker process: open until it ends
_process_context: Any = None  # in a worker process: the unpickled context


class Completion(NamedTuple):
    worker_index: int
    result: Any
    timing: Timing


def _exit_with_parent() -> None:
    """Wait until the parent process has ended, for whatever reason, and then end this one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _initialize_process() -> Timing:
    """Set up a new worker process, and return the time that it has used, imports included."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # they can reach the whole group; the parent handles them
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    atexit.register(os._exit, 0)  # unloading the libraries is slow, and they print warnings of leaks
    resources.configure_allocator()
    _process_limits.enter_context(resources.limit_library_threads(1))
    return Timing.from_process_start()


def _call_timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Timing]:
    start_time, start_cpu_seconds = time.time(), time.thread_time()
    result = function(*arguments)
    return result, Timing(start_time, time.time(), time.thread_time() - start_cpu_seconds, os.getpid())


def _call_in_process(new_context: bytes | None, function: Callable[..., Any], *arguments: Any) -> Any:
    global _process_context
    if new_context is not None:
        _process_context = pickle.loads(new_context)
    return function(_process_context, *arguments)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """`spawn` runs the main module again in each new process, which a script without a `__main__` guard cannot bear."""
    with _spawn_lock:
        main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main_module


class _WorkerProcess:
    """Only its own dispatch thread uses it, as an interrupt of the main thread could leave a future locked."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._sent_context: bytes | None = None

    def start(self) -> Timing:
        with _hide_main_module():
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            started = self._executor.submit(_initialize_process)
        return started.result()

    def call(self, context: bytes, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Timing]:
        assert self._executor is not None
        new_context, self._sent_context = (None if context is self._sent_context else context), context
        return self._executor.submit(_call_timed, _call_in_process, new_context, function, *arguments).result()

    def stop(self) -> None:
        if self._executor:
            self._executor.shutdown()


class WorkerPool:
    """`count` workers, which call `function(context, *arguments)`.

    With processes, the context, the functions, their arguments and their results are pickled.
    """

    def __init__(self, count: int, uses_processes: bool, trace: Trace) -> None:
        self.count, self.uses_processes, self.trace = count, uses_processes, trace
        self._context: Any = None
        self._completions: SimpleQueue[Completion | BaseException] = SimpleQueue()
        self._threads = [ThreadPool(1) for _ in range(count)]
        self._processes = [_WorkerProcess() for _ in range(count * uses_processes)]
        self._start_event = trace.add_barrier("start workers")
        for worker_index in range(len(self._processes)):
            self._run_on_thread(worker_index, self._start_process)

    def _start_process(self, worker_index: int) -> None:
        timing = self._processes[worker_index].start()
        self.trace.add_startup(worker_index, timing, [self._start_event])

    def _run_on_thread(self, worker_index: int, work: Callable[[int], Completion | None]) -> None:
        def run_and_report(worker_index: int) -> None:
            try:
                if completion := work(worker_index):
                    self._completions.put(completion)
            except BaseException as error:
                self._completions.put(error)

        self._threads[worker_index].submit(run_and_report, worker_index)

    def set_context(self, context: Any) -> None:
        """Give `context` to all later calls. Processes get a copy of it as it is now."""
        self._context = pickle.dumps(context) if self.uses_processes else context

    def submit(self, worker_index: int, function: Callable[..., Any], *arguments: Any) -> None:
        """Queue a call on one worker. `wait_for_completion` returns its result."""
        context = self._context

        def call(worker_index: int) -> Completion:
            if self.uses_processes:
                return Completion(worker_index, *self._processes[worker_index].call(context, function, *arguments))
            return Completion(worker_index, *_call_timed(function, context, *arguments))

        self._run_on_thread(worker_index, call)

    def wait_for_completion(self) -> Completion:
        """Return the next call to finish on any worker, or raise its error."""
        completion = self._completions.get()
        if isinstance(completion, BrokenProcessPool):
            raise DeviceError(
                "a worker process was killed; if memory is short, lower --jobs. Run the command again to resume"
            ) from completion
        if isinstance(completion, BaseException):
            raise completion
        return completion

    def map(self, function: Callable[[Any, Any], Any], items: Iterable[Any], lookahead: int = 2) -> Iterator[Any]:
        """Yield `function(context, item)` in the order of `items`, which are dealt to the workers in turn.

        At most `lookahead` results per worker are pending, which bounds the memory. Exhaust the iterator, or stop the
        pool, before submitting other work.
        """
        results: list[deque[Any]] = [deque() for _ in range(self.count)]
        pending_workers: deque[int] = deque()

        def wait_for_oldest() -> Any:
            worker_results = results[pending_workers.popleft()]
            while not worker_results:
                completion = self.wait_for_completion()
                self.trace.add_task(function.__name__, completion.worker_index, completion.timing, [barrier])
                results[completion.worker_index].append(completion.result)
            return worker_results.popleft()

        barrier = self.trace.add_barrier(function.__name__)
        for item_index, item in enumerate(items):
            pending_workers.append(item_index % self.count)
            self.submit(pending_workers[-1], function, item)
            if len(pending_workers) > lookahead * self.count:
                yield wait_for_oldest()
        while pending_workers:
            yield wait_for_oldest()

    def stop(self) -> None:
        """Drop the queued calls, wait for the running ones, and end the workers. It may be called again."""
        for thread in self._threads:
            thread.cancel()
        for thread in self._threads:
            thread.stop()
        processes, self._processes = self._processes, []
        if processes:
            stoppers = ThreadPool(len(processes))
            list(stoppers.map(_WorkerProcess.stop, processes))
            stoppers.stop()


def should_use_processes(worker_count: int, cpu_seconds: float) -> bool:
    """Whether processes would finish work of about `cpu_seconds` sooner than threads."""
    thread_seconds = cpu_seconds * (_GIL_FRACTION + (1 - _GIL_FRACTION) / worker_count)
    return _PROCESS_START_SECONDS + cpu_seconds * (1 + _PROCESS_OVERHEAD) / worker_count < thread_seconds


@contextmanager
def start_worker_pool(worker_count: int, cpu_seconds: float, trace: Trace) -> Iterator[WorkerPool]:
    """Yield a pool for work that is estimated to take `cpu_seconds` on one core. Small jobs get threads."""
    with share_networks():
        pool = WorkerPool(worker_count, should_use_processes(worker_count, cpu_seconds), trace)
        try:
            yield pool
        finally:
            pool.stop()
