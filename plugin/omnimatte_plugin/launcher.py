"""Jobs that run the engine off the host's main thread, with progress and cancellation."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import threading
import traceback
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, Sequence, Tuple

from .engine_process import PERSISTENT_ENGINE, EngineProcess
from .environment import build_python_command, clean_environment
from .errors import CancelledError, PluginError

Event = Dict[str, Any]  # a JSON event of the engine (docs/command-line.md), or a result derived from one
ProgressRange = Tuple[float, float]  # the fractions of the progress bar at which a step starts and ends

_KILL_TIMEOUT_SECONDS = 10  # for a terminated process to clean up
_ACQUIRE_TIMEOUT_SECONDS = 5  # for the persistent engine, before a separate process is started


def _parse_event(line: bytes) -> Event:
    """Return the event on a line of stdout, or {} for the lines that Blender and GPU drivers print."""
    try:
        return json.loads(line) if line.startswith(b'{"event"') else {}
    except ValueError:
        return {}


def _format_progress(event: Event) -> str:
    message = f"{event['stage']} {event['done']}/{event['total']}"
    if event.get("seconds_left"):
        minutes, seconds = divmod(int(event["seconds_left"]), 60)
        message += f", {minutes}:{seconds:02d} left"
    return message


def _start_daemon_thread(function: Callable[[], Event]) -> Future[Event]:
    """Run `function` in a daemon thread.

    Python joins an executor's threads before `atexit` can cancel the job, which would hang a host that quits.
    """
    future: Future[Event] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


class Job:
    """Runs `task(job)`, in this thread (`run`) or in a new one (`start`).

    The host polls `fraction` and `message` until `finished` is set, and then reads `error` or `result`.
    """

    def __init__(self, task: Callable[[Job], Event], host_directory: Path) -> None:
        self.fraction, self.message = 0.0, "Starting"
        self.result: Event = {}
        self.error: PluginError | None = None
        self.finished = threading.Event()
        self._task, self._host_directory = task, host_directory
        self._lock = threading.Lock()  # guards the two fields below
        self._is_cancelled = False
        self._cancellable: list[subprocess.Popen[bytes]] = []

    def run(self) -> None:
        atexit.register(self.cancel)
        try:
            self.result = self._task(self)
        except PluginError as error:
            self.error = error
        except OSError as error:
            self.error = PluginError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except Exception as error:
            traceback.print_exc()
            self.error = PluginError(f"{type(error).__name__}: {error}")
        finally:
            atexit.unregister(self.cancel)
            self.finished.set()

    def start(self) -> None:
        threading.Thread(target=self.run, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            if self._is_cancelled:
                return
            self._is_cancelled = True  # before the processes exit, or that would be reported as a crash
            for popen in self._cancellable:
                popen.terminate()
            for popen in self._cancellable:
                kill_timer = threading.Timer(_KILL_TIMEOUT_SECONDS, popen.kill)
                kill_timer.daemon = True
                kill_timer.start()

    def report_progress(self, fraction: float, message: str) -> None:
        """Set the progress, or raise `CancelledError` if the job was cancelled."""
        if self._is_cancelled:
            raise CancelledError("Cancelled")
        self.fraction, self.message = fraction, message

    def run_engine(
        self,
        subcommand: Sequence[str],
        arguments: Sequence[str],
        progress_range: ProgressRange = (0, 1),
        module: str = "omnimatte",
    ) -> Event:
        """Run `python -m MODULE SUBCOMMAND ARGUMENTS` in a new process, and return its `done` event."""
        command = [*build_python_command(), "-I", "-m", module, *subcommand, "--progress=json", *arguments]
        return self.run_processes([command], clean_environment(os.environ, self._host_directory), progress_range)

    def run_persistent_engine(
        self,
        subcommand: Sequence[str],
        arguments: Sequence[str],
        progress_range: ProgressRange = (0, 1),
        terminate_on_cancel: bool = True,
    ) -> Event:
        """As `run_engine`, but in the persistent process if it is free.

        Without `terminate_on_cancel`, a cancelled command runs to its end, so that the loaded models are kept.
        """
        command = [*build_python_command(), "-I", "-m", "omnimatte"]
        environment = clean_environment(os.environ, self._host_directory)
        with PERSISTENT_ENGINE.acquire_process(command, environment, _ACQUIRE_TIMEOUT_SECONDS) as process:
            if process is None:
                return self.run_engine(subcommand, arguments, progress_range)
            with self._lock:
                self.report_progress(progress_range[0], self.message)
                self._cancellable = [process.popen] if terminate_on_cancel else []
                process.send_command([*subcommand, "--progress=json", *arguments])
            events = self._read_events(process, progress_range)
            with self._lock:
                was_terminated = self._is_cancelled and terminate_on_cancel
                self._cancellable = []
            has_exited = was_terminated or "exit" not in events
            return self._get_result(events, process, progress_range, has_exited)

    def run_processes(
        self, commands: Sequence[Sequence[str]], environment: Mapping[str, str], progress_range: ProgressRange
    ) -> Event:
        """Run `commands` in parallel. Each prints the engine's events; the first gives the progress and the result."""
        with self._lock:
            self.report_progress(progress_range[0], self.message)
            processes = [EngineProcess.start(command, environment) for command in commands]
            self._cancellable = [process.popen for process in processes]

        def wait_for_result(process: EngineProcess) -> Event:
            events = self._read_events(process, progress_range if process is processes[0] else None)
            return self._get_result(events, process, progress_range, has_exited=True)

        futures = [_start_daemon_thread(partial(wait_for_result, process)) for process in processes]
        wait(futures)
        results = [future.result() for future in futures]  # raises the error of any process
        return results[0]

    def _read_events(self, process: EngineProcess, progress_range: ProgressRange | None) -> dict[str, Event]:
        """Read stdout to the end of the command, and return the last event of each type."""
        events: dict[str, Event] = {}
        for event in filter(None, map(_parse_event, process.popen.stdout or ())):
            events[event["event"]] = event
            if event["event"] == "exit":
                break
            if progress_range and event["event"] == "progress":
                start, end = progress_range
                self.fraction = start + (end - start) * event["fraction"]
                self.message = _format_progress(event)
        return events

    def _get_result(
        self, events: dict[str, Event], process: EngineProcess, progress_range: ProgressRange, has_exited: bool
    ) -> Event:
        """Return the `done` event, or raise the command's error. A persistent process reports an `exit` event."""
        if has_exited:
            cause = process.close()
            status = process.popen.returncode
        else:
            cause, status = events["exit"]["message"], events["exit"]["status"]
        self.report_progress(progress_range[1], self.message)
        if status == 0 and "done" in events:
            return events["done"]
        if "error" in events:
            raise PluginError(events["error"]["message"])
        raise PluginError(f"{process.program} stopped with status {status}: {cause}")
