"""Timing of the engine in a subprocess, for the benchmarks."""

import compileall
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MAX_RSS_PER_GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # `ru_maxrss` is in bytes on macOS, and else in KiB


class Measurement(NamedTuple):
    stage_seconds: dict[str, float]
    seconds: float
    peak_memory_gb: float
    cpu_seconds: float

    def format_stages(self):
        """List the stages that take at least 0.1 s."""
        return ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in self.stage_seconds.items() if seconds >= 0.1)


def prepare_engines(earlier_commit, directory):
    """Return the source directory of the engine "now" and, extracted into `directory`, that of "before"."""
    engines = {"now": ROOT / "engine"}
    if earlier_commit:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", earlier_commit, "engine"])
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        engines["before"] = directory / "engine"
    for engine_directory in engines.values():
        compileall.compile_dir(engine_directory, quiet=1)  # as an installation does
    return engines


def measure_process(command, engine_directory):
    """Run `command` with the engine's source in `engine_directory`. Its stdout must be JSON events, or empty."""
    stage_seconds = {}
    start_time = previous_time = time.monotonic()
    environment = os.environ | {"PYTHONPATH": str(engine_directory)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        for event in map(json.loads, process.stdout):
            # The rounds of a stage, such as "separate 1" and "separate 2", are summed.
            stage = event["stage"].rstrip(" 123456") if event.get("done") else "other"
            event_time = time.monotonic()
            stage_seconds[stage] = stage_seconds.get(stage, 0) + event_time - previous_time
            previous_time = event_time
        _, exit_status, usage = os.wait4(process.pid, 0)
    assert exit_status == 0, command
    seconds, cpu_seconds = time.monotonic() - start_time, usage.ru_utime + usage.ru_stime
    return Measurement(stage_seconds, seconds, usage.ru_maxrss / MAX_RSS_PER_GB, cpu_seconds)


def measure_cli(*arguments, engine_directory=ROOT / "engine"):
    return measure_process([sys.executable, "-m", "omnimatte", *arguments, "--progress=json"], engine_directory)
