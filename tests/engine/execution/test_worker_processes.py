"""Splits on real worker processes, started from a script that has no `__main__` guard."""

import json
import signal
import subprocess
import sys
from collections import Counter

import omnimatte
import psutil
import pytest
from omnimatte.execution.worker_pool import should_use_processes
from support import read_pixel_bytes, write_crossing_shot

SCRIPT = """
import sys
import omnimatte
from omnimatte.execution import worker_pool

class WaitingProgress(omnimatte.Progress):
    def advanced(self, stage, done, total, seconds):
        if (stage, done) == ("flow 1", 1):
            print("running", flush=True)
            sys.stdin.readline()

worker_pool.should_use_processes = lambda *_: True
masks = {name: name for name in ("back", "front")}
try:
    omnimatte.split("plate", masks, sys.argv[1], jobs=int(sys.argv[2]), trace="trace.json", progress=WaitingProgress())
except omnimatte.OmnimatteError as error:
    sys.exit(str(error))
"""


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    """A directory with the script and its inputs, and the pixels of a split on one thread."""
    directory = tmp_path_factory.mktemp("workers")
    (directory / "script.py").write_text(SCRIPT)
    omnimatte.split(*write_crossing_shot(directory), directory / "reference", jobs=1)
    return directory, read_pixel_bytes(directory / "reference")


def start_split(directory, output_name, jobs):
    """Return the script's process, paused in the middle of the analysis, and its descendants."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "script.py", output_name, str(jobs)], cwd=directory, text=True, **pipes)
    assert process.stdout.readline() == "running\n", process.stderr.read()
    return process, psutil.Process(process.pid).children(recursive=True)


def test_processes_give_the_pixels_of_one_thread_and_compute_each_result_once(shot):
    directory, expected = shot
    process, _ = start_split(directory, "processes", 3)
    assert process.communicate("\n") == ("", "") and process.returncode == 0
    assert read_pixel_bytes(directory / "processes") == expected

    events = json.loads((directory / "trace.json").read_text())["traceEvents"]
    tasks = [event for event in events if event["cat"] == "task" and event["args"].get("deferred") is False]
    assert len({task["pid"] for task in tasks} - {process.pid}) == 3
    completion_counts = Counter(task["name"] for task in tasks)
    assert {completion_counts[f"{name} {index}"] for name in ("write", "core 1") for index in range(6)} == {1}
    assert all(predecessor < event["args"]["id"] for event in events for predecessor in event["args"]["after"])


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("fault", ["cancel", "killed parent", "killed worker"])
def test_interrupted_split_leaves_no_process_and_resumes(shot, fault):
    directory, expected = shot
    process, descendants = start_split(directory, fault, 2)
    if fault == "killed worker":
        for descendant in descendants:
            if "spawn_main" in " ".join(descendant.cmdline()):
                descendant.kill()
    else:
        process.send_signal(signal.SIGINT if fault == "cancel" else signal.SIGKILL)
    _, errors = process.communicate("\n", timeout=120)  # returns once every descendant has closed the pipes
    assert process.returncode != 0
    if fault == "killed worker":
        assert errors.count("\n") == 1 and "lower --jobs" in errors
    _, survivors = psutil.wait_procs(descendants, timeout=1)
    assert all(survivor.status() == psutil.STATUS_ZOMBIE for survivor in survivors)

    omnimatte.split(directory / "plate", {name: directory / name for name in ("back", "front")}, directory / fault)
    assert read_pixel_bytes(directory / fault) == expected


@pytest.mark.parametrize(
    ("worker_count", "cpu_seconds", "expected"), [(1, 10**6, False), (16, 10, False), (2, 50, False), (16, 50, True)]
)
def test_only_large_jobs_start_processes(worker_count, cpu_seconds, expected):
    assert should_use_processes(worker_count, cpu_seconds) == expected
