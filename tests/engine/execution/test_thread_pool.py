import contextlib
import itertools
import sys
import threading
import time

import pytest
from omnimatte import InputError, resources
from omnimatte.execution.thread_pool import ThreadPool, start_thread_pool
from omnimatte.imaging import Size
from threadpoolctl import threadpool_info, threadpool_limits


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(16, 128, 16), (16, 16, 4), (2, 128, 2), (16, 1, 1)])
def test_default_worker_count_fits_cores_and_memory(monkeypatch, cores, gigabytes, expected):
    assert 0 < resources.get_free_memory() < 2**50
    monkeypatch.setattr(resources, "count_cores", lambda: cores)
    monkeypatch.setattr(resources, "get_free_memory", lambda: gigabytes * 10**9)
    with start_thread_pool(Size(3840, 2160)) as pool:
        assert pool.count == expected


@pytest.mark.parametrize("jobs", [0, -1, 257])
def test_jobs_out_of_range_is_rejected(jobs):
    with pytest.raises(InputError, match=f"--jobs {jobs}"):
        resources.choose_worker_count(Size(64, 64), jobs)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/farm/task",
            {"farm/cpu.max": "50000 100000", "farm/task/cpu.max": "max 100000", "farm/task/memory.max": "1000"},
        ),
        (
            "4:cpu,cpuacct:/task\n3:memory:/task",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/task/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/task/cpu.cfs_period_us": "100000",
                "memory/task/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_control_group_limits_apply(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert (resources.count_cores(), resources.get_free_memory()) == (1, 1000)


@pytest.mark.skipif(sys.platform == "darwin", reason="threadpoolctl cannot control Accelerate")
def test_pool_limits_blas_to_one_thread_and_restores_it():
    def get_blas_thread_counts(_=None):
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with start_thread_pool(Size(64, 64)) as pool:
            assert next(pool.map(get_blas_thread_counts, [0])) == {1}
        assert get_blas_thread_counts() == {2}


def test_interrupt_after_any_call_stops_the_pool():
    def run_interrupted(call_count):
        calls = itertools.count()

        def raise_interrupt(_frame, event, _argument):
            if event == "c_return" and next(calls) == call_count:
                raise KeyboardInterrupt

        pool = ThreadPool(2)
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(raise_interrupt)
            [*pool.map(time.sleep, [0.001] * 6)]
            sys.setprofile(None)
        pool.stop()
        finished_counts.append(call_count)

    finished_counts = []
    for call_count in range(40):
        (caller := threading.Thread(target=run_interrupted, args=[call_count], daemon=True)).start()
        caller.join(20)
        assert call_count in finished_counts
