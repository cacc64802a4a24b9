"""A pool of threads that a KeyboardInterrupt cannot deadlock."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

from omnimatte import resources
from omnimatte.imaging import Size

Item = TypeVar("Item")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]  # the built-in `map`, or `ThreadPool.map`


class ThreadPool:
    """A cancel may interrupt the caller anywhere. `SimpleQueue` tolerates that; a `Future` can be left locked."""

    def __init__(self, count: int) -> None:
        self.count, self._is_cancelled = count, False
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads = [threading.Thread(target=self._run_tasks, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def _run_tasks(self) -> None:
        while (task := self._tasks.get()) and not self._is_cancelled:
            task()
            del task  # frees its item while the thread is idle

    def submit(self, function: Callable[[Item], Result], item: Item) -> Callable[[], Result]:
        """Queue `function(item)`. Return a function that waits for its result, or raises its error."""
        outcomes: SimpleQueue[Result | BaseException] = SimpleQueue()

        def run_task() -> None:
            try:
                outcomes.put(function(item))
            except BaseException as error:
                outcomes.put(error)

        def wait_for_result() -> Result:
            if isinstance(outcome := outcomes.get(), BaseException):
                raise outcome
            return outcome

        self._tasks.put(run_task)
        return wait_for_result

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], lookahead: int = 2) -> Iterator[Result]:
        """Yield the results in order. At most `lookahead` results per thread are pending, which bounds the memory."""
        pending: deque[Callable[[], Result]] = deque()
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > lookahead * self.count:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()

    def cancel(self) -> None:
        """Drop the queued tasks, and accept no more."""
        self._is_cancelled = True
        for _ in self._threads:
            self._tasks.put(None)

    def stop(self) -> None:
        """Cancel, and wait for the running tasks."""
        self.cancel()
        for thread in self._threads:
            thread.join()


@contextmanager
def start_thread_pool(frame_size: Size, jobs: int | None = None) -> Iterator[ThreadPool]:
    """Yield a pool of `jobs` threads. By default they are as many as fit, and OpenCV gets any cores that are left."""
    pool = ThreadPool(resources.choose_worker_count(frame_size, jobs))
    try:
        with resources.limit_library_threads(1 if jobs else resources.count_cores() // pool.count):
            yield pool
    finally:
        pool.stop()
