"""File system primitives: atomic writes, and checks that protect the user's own files from being replaced."""

import hashlib
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import xxhash

from omnimatte.errors import OutputError

Value = TypeVar("Value")

SCRATCH_PREFIX = ".omnimatte-"
_RETRY_DELAYS_SECONDS = (0.01, 0.04, 0.15, 0.3)


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror or error}") from error


def retry_if_in_use(operation: Callable[[], Value]) -> Value:
    """Call `operation`, and retry for half a second while it raises `PermissionError`.

    Windows raises it for a file that another process has open, or is replacing.
    """
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            return operation()
        except PermissionError:
            time.sleep(delay_seconds)
    return operation()


def move_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`, replacing `target` if it exists."""
    retry_if_in_use(lambda: source.replace(target))


def delete_file(path: Path) -> None:
    """Delete `path` if it exists, unless Windows refuses because it is open."""
    with suppress(PermissionError):
        path.unlink(missing_ok=True)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def make_unique_path(directory: Path, prefix: str, suffix: str = "") -> Path:
    """Return a random path in `directory`. The name is short, because Windows limits paths to 260 characters.

    `tempfile` is not used: it ignores the umask, and on Windows it tries an unwritable directory two billion times.
    """
    return directory / f"{prefix}{uuid.uuid4().hex[:8]}{suffix}"


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, and delete it afterwards.

    It holds footage, and the system's temporary directory may be shared, small or in memory.
    """
    directory = make_unique_path(parent, SCRATCH_PREFIX)
    with convert_write_errors(parent):
        directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def check_writable(directory: Path) -> None:
    """Raise `OutputError` if `directory` cannot be created or written. It is not created."""
    with convert_write_errors(directory):
        existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        probe_path = make_unique_path(existing_ancestor, ".", ".part")
        probe_path.touch(exist_ok=False)
        probe_path.unlink()


def make_signature(command: str, path: Path) -> str:
    """Return the tag that marks a file as written by `command` under the name of `path`.

    The tag of a renamed file no longer matches, so that file counts as the user's.
    """
    name_digest = hashlib.sha256(path.name.lower().encode(errors="replace")).hexdigest()
    return f"omnimatte {command} {name_digest[:8]}"


def check_unprotected(path: Path) -> None:
    """Raise `OutputError` if `path` is write-protected. POSIX would let a rename replace it."""
    if path.exists() and not path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise OutputError(f"{path}: is write-protected; move it, or write elsewhere")


def check_replaceable(
    paths: Iterable[Path],
    command: str,
    is_own_file: Callable[[Path], bool],
    inputs: Iterable[Path] = (),
    check_protection: bool = True,
) -> None:
    """Raise `OutputError` if any of `paths` is one of `inputs`, or exists and fails `is_own_file`.

    `check_protection` also rejects write-protected files. A run that may find its frames finished turns it off, and
    checks only the frames that it replaces.
    """
    input_paths = {path.resolve() for path in inputs}
    for path in paths:
        with convert_write_errors(path):
            if not path.exists():
                continue
            if path.resolve() in input_paths:
                raise OutputError(f"{path}: is an input of this {command}; write elsewhere")
            if not is_own_file(path):
                raise OutputError(f"{path}: was not written by `omnimatte {command}`; move it, or write elsewhere")
            if check_protection:
                check_unprotected(path)


@contextmanager
def write_atomically(path: Path, is_complete: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """Yield a hidden temporary path in the directory of `path`, and rename it to `path` if the block succeeds.

    `is_complete` verifies the temporary file first, for libraries that do not report a failed final write.
    """
    short_stem = path.name.partition(".")[0][:8]
    temporary_path = make_unique_path(path.parent, f".{short_stem}.", ".part")
    with convert_write_errors(path):
        try:
            yield temporary_path
            if is_complete and not is_complete(temporary_path):
                raise OSError("the disk is full")
            check_unprotected(path)
            move_file(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
