"""Engine subprocesses, including the persistent one, which saves a preview the start of Python and the model loads."""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import IO, Iterator, Mapping, NamedTuple, Sequence

IDLE_TIMEOUT_SECONDS = 600  # after which the persistent process is stopped, to free its memory


class EngineProcess(NamedTuple):
    """A subprocess that prints JSON events on stdout. Its stderr goes to a file, which cannot fill up as a pipe can."""

    popen: subprocess.Popen[bytes]
    stderr_file: IO[bytes]
    program: str

    @classmethod
    def start(cls, command: Sequence[str], environment: Mapping[str, str]) -> EngineProcess:
        stderr_file = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        popen = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        return cls(popen, stderr_file, command[0])

    def send_command(self, arguments: Sequence[str]) -> None:
        """Send one command's `arguments` to `omnimatte serve`."""
        assert self.popen.stdin
        with suppress(OSError):  # the process has exited, which the end of its stdout will show
            self.popen.stdin.write(json.dumps(arguments).encode() + b"\n")
            self.popen.stdin.flush()

    def close(self) -> str:
        """Close the pipes and wait for the exit. Return the last line of stderr, or else the likely cause."""
        with suppress(BrokenPipeError), self.popen:
            pass
        with self.stderr_file:
            self.popen.wait()
            self.stderr_file.seek(0)
            lines = self.stderr_file.read().decode(errors="replace").strip().splitlines()
        # After an engine with worker processes is killed, Python's resource tracker warns of their semaphores.
        lines = list(takewhile(lambda line: "resource_tracker:" not in line, lines))
        # macOS warns of the classes that both PyAV's and OpenCV's libavdevice define.
        return next((line for line in reversed(lines) if not line.startswith("objc[")), "is the memory full?")


class PersistentEngine:
    """One `omnimatte serve` process that jobs use in turn. It exits with the host, which holds its stdin."""

    def __init__(self) -> None:
        self._process: EngineProcess | None = None
        self._launch_settings: object = None
        self._lock = threading.Lock()
        self._idle_timer = threading.Timer(IDLE_TIMEOUT_SECONDS, self.stop)

    @contextmanager
    def acquire_process(
        self, command: Sequence[str], environment: Mapping[str, str], timeout_seconds: float
    ) -> Iterator[EngineProcess | None]:
        """Lock the process and yield it, or yield None if another job holds it for more than `timeout_seconds`.

        The process is restarted if it has exited, or was started with another `command` or `environment`.
        """
        if not self._lock.acquire(timeout=timeout_seconds):
            yield None
            return
        try:
            self._idle_timer.cancel()
            is_running = self._process is not None and self._process.popen.poll() is None
            if not is_running or self._launch_settings != (command, environment):
                self._close_process()
                self._process = EngineProcess.start([*command, "serve"], environment)
                self._launch_settings = command, environment
            yield self._process
        finally:
            self._idle_timer = threading.Timer(IDLE_TIMEOUT_SECONDS, self.stop)
            self._idle_timer.daemon = True
            self._idle_timer.start()
            self._lock.release()

    def _close_process(self) -> None:
        if self._process is not None and not self._process.stderr_file.closed:
            self._process.close()
        self._process = None

    def stop(self) -> None:
        """Stop the process, unless a job is using it."""
        if self._lock.acquire(blocking=False):
            try:
                self._close_process()
            finally:
                self._lock.release()


PERSISTENT_ENGINE = PersistentEngine()
