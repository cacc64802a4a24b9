"""Measure how a split scales with `--jobs`, and replay its trace on more cores than this machine has. Linux only.

usage: python tests/benchmarks/scaling.py PLATE MASKS [--run JOBS:CORES]... [--simulate CORES] [--traces DIRECTORY]
Each --run is a real split with so many workers, confined to so many cores. Its trace is replayed on the same number of
cores, which checks the simulator, and on --simulate cores. Speed-ups are relative to the first run's real time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

import psutil


def simulate_trace(events, core_count, overhead_seconds=0.0):
    """Return the seconds that the trace's events take on `core_count` cores, start-up included.

    Each worker, and the coordinator, runs its recorded events in order. An event starts when those that it waited for
    have ended, and takes its recorded CPU time. Running events share the cores equally. `overhead_seconds` is the CPU
    time that no event records, such as pickling and exiting; it is spread over the tasks. Contention for memory
    bandwidth and for the disk is not modelled.
    """
    overhead_per_task = overhead_seconds / sum(event["cat"] == "task" for event in events)
    queues = defaultdict(deque)
    for event in events:
        cpu_seconds = event["args"]["cpu_seconds"] + overhead_per_task * (event["cat"] == "task")
        queues[event["tid"]].append((event["args"]["id"], event["args"]["after"], cpu_seconds))
    finished, remaining_seconds, elapsed_seconds = set(), {}, 0.0
    while len(finished) < len(events):
        for row, queue in queues.items():
            if queue and row not in remaining_seconds and finished.issuperset(queue[0][1]):
                remaining_seconds[row] = queue[0][2]
        step_seconds = min(remaining_seconds.values())
        elapsed_seconds += step_seconds * max(1, len(remaining_seconds) / core_count)
        for row in list(remaining_seconds):
            remaining_seconds[row] -= step_seconds
            if remaining_seconds[row] <= 0:
                del remaining_seconds[row]
                finished.add(queues[row].popleft()[0])
    return elapsed_seconds


def measure_split(options, jobs, core_count, trace_path):
    """Return the real seconds, the total CPU seconds, and each process's CPU seconds and peak resident bytes."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [options.plate, "--mask", options.masks, "-o", output_directory, "--progress=none"]
        command = [sys.executable, "-m", "omnimatte", "split", *arguments, f"--jobs={jobs}", "--trace", trace_path]
        start_time, cpu_seconds, peak_bytes = time.monotonic(), {}, defaultdict(int)
        process = subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        parent = psutil.Process(process.pid)
        while not (exit_record := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.NoSuchProcess):
                for member in (parent, *parent.children()):
                    cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
                    peak_bytes[member.pid] = max(peak_bytes[member.pid], member.memory_info().rss)
            time.sleep(0.1)
        _, status, usage = exit_record
        assert status == 0, command
        return time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, cpu_seconds, peak_bytes


def main(options):
    baseline_seconds = None
    with tempfile.TemporaryDirectory() as temporary_directory:
        for run in options.run or ["1:1", "2:2", "16:1", "16:2"]:
            jobs, core_count = map(int, run.split(":"))
            trace_path = Path(options.traces or temporary_directory) / f"jobs-{jobs}-cores-{core_count}.json"
            seconds, total_cpu_seconds, cpu_seconds, peak_bytes = measure_split(options, jobs, core_count, trace_path)
            events = json.loads(trace_path.read_text())["traceEvents"]
            overhead_seconds = total_cpu_seconds - sum(event["args"]["cpu_seconds"] for event in events)
            baseline_seconds = baseline_seconds or seconds
            replayed_seconds = simulate_trace(events, core_count, overhead_seconds)
            print(
                f"--jobs {jobs} on {core_count} cores: {seconds:.1f} s, replayed as {replayed_seconds:.1f} s;"
                f" {total_cpu_seconds:.1f} CPU seconds; the largest process has"
                f" {max(cpu_seconds.values()) / total_cpu_seconds:.1%} and {max(peak_bytes.values()) / 1e9:.2f} GB"
            )
            if jobs > core_count:
                simulated_seconds = simulate_trace(events, options.simulate, overhead_seconds)
                speed_up = baseline_seconds / simulated_seconds
                print(f"    simulated on {options.simulate} cores: {simulated_seconds:.1f} s, {speed_up:.1f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("plate")
    parser.add_argument("masks")
    parser.add_argument("--run", action="append")
    parser.add_argument("--simulate", type=int, default=16)
    parser.add_argument("--traces")
    main(parser.parse_args())
