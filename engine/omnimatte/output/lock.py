"""The lock that keeps concurrent runs out of one output directory."""

from contextlib import suppress
from pathlib import Path

import portalocker

from omnimatte.errors import OutputError
from omnimatte.files import convert_write_errors


class DirectoryLock:
    """An advisory lock on the file `path`. Farm chunks share it, and all other runs hold it exclusively."""

    def __init__(self, path: Path, output_directory: Path, command: str) -> None:
        self._path, self._output_directory, self._command = path, output_directory, command
        with convert_write_errors(output_directory):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+")
        self.is_shared: bool | None = None  # None while it is not held

    def acquire(self, shared: bool) -> None:
        """Take the lock, or change its mode, without waiting. Another run may commit while the mode changes."""
        if shared == self.is_shared:
            return
        if self.is_shared is not None:
            portalocker.unlock(self._file)
            self.is_shared = None
        mode = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        try:
            portalocker.lock(self._file, mode | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked as error:
            cause = f"another {self._command} is working here; wait, or choose another directory"
            raise OutputError(f"{self._output_directory}: {cause}") from error
        except portalocker.LockException as error:
            cause = "its file system cannot lock files; choose another directory"
            raise OutputError(f"{self._output_directory}: {cause}") from error
        self.is_shared = shared

    def try_exclusive(self) -> bool:
        with suppress(OutputError):
            self.acquire(shared=False)
        return self.is_shared is False

    def close(self) -> None:
        self._file.close()

    def delete(self) -> None:
        """Close and delete the lock file, which must be held exclusively.

        On POSIX it is deleted while held, so that no other run can lock it in between. Windows deletes only a closed
        file, and fails if another run has opened it by then.
        """
        try:
            self._path.unlink()
        except PermissionError:
            self.close()
            self._path.unlink()
        self.close()
