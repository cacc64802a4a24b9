"""The cores and the memory that this process may use, and how its libraries use them."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import psutil
from threadpoolctl import threadpool_limits

from omnimatte.errors import InputError
from omnimatte.imaging import Size

MAX_JOBS = 256
_MAX_DEFAULT_JOBS = 32
# The peak memory of a worker with one object, and the fraction of the free memory that all workers may take.
_WORKER_BASE_BYTES, _WORKER_BYTES_PER_PIXEL, _MEMORY_FRACTION = 300 * 2**20, 250, 0.6

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_USES_GLIBC = platform.libc_ver()[0] == "glibc"
# M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD and M_ARENA_MAX
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**24, -3: 2**25, -8: 1}


def _read_cgroup_values(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in `file_names`, for this process's control group and each ancestor that sets a limit.

    `controller` is the name of a version 1 hierarchy, or empty for version 2.
    """
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for ancestor in (Path(group), *Path(group).parents):
                paths = [_CGROUP_ROOT / controllers / ancestor.relative_to("/") / name for name in file_names]
                values = [value for path in paths if path.exists() for value in path.read_text().split()]
                if values and all(map(str.isdigit, values)):  # no limit is "max" or -1
                    yield [*map(int, values)]


def count_cores() -> int:
    """Return the number of cores that the CPU affinity and the control groups' quotas allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_read_cgroup_values("", "cpu.max"), *_read_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([core_count, *(math.ceil(quota / period) for quota, period in quotas)])


def get_free_memory() -> int:
    """Return the available memory in bytes, which is at most the control groups' limits."""
    limits = [*_read_cgroup_values("", "memory.max"), *_read_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def choose_worker_count(frame_size: Size, jobs: int | None = None) -> int:
    """Return `jobs`, or by default as many workers as the cores and the free memory allow for `frame_size`."""
    if jobs is not None:
        if not 1 <= jobs <= MAX_JOBS:
            raise InputError(f"--jobs {jobs}: expected a number from 1 to {MAX_JOBS}")
        return jobs
    worker_bytes = _WORKER_BASE_BYTES + _WORKER_BYTES_PER_PIXEL * frame_size.area
    return max(1, min(count_cores(), _MAX_DEFAULT_JOBS, int(_MEMORY_FRACTION * get_free_memory() / worker_bytes)))


@contextmanager
def limit_library_threads(opencv_thread_count: int) -> Iterator[None]:
    """Keep libraries off the workers' cores. BLAS gets one thread, as its threads spin between small products."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(opencv_thread_count)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        cv2.setNumThreads(previous_count)


def configure_allocator() -> None:
    """Make glibc reuse large blocks. By default the kernel zeroes each anew, which takes 8% of an HD split."""
    for option, value in _MALLOC_OPTIONS.items() if _USES_GLIBC else ():
        ctypes.CDLL(None).mallopt(option, value)


def trim_heap() -> None:
    """Return free heap memory to the system: the gaps that one pass leaves do not fit the arrays of the next."""
    if _USES_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
