"""Result directories. Each result gets a new one, so that saved scenes keep their images."""

from __future__ import annotations

import os
import re
import shutil
import stat
import uuid
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Iterator

TRY_NAME = re.compile(r"try(\d+|_[0-9a-f]{8})")
_DISCARDED_MARKER = ".omnimatte-discarded"


def generate_suffix() -> str:
    """Return a random suffix for a file name. It is short, since Windows limits the length of a path."""
    return uuid.uuid4().hex[:8]


def discard_directory(directory: Path) -> None:
    """Delete `directory`. If the host holds a file in it open, mark it for `remove_discarded_directories`."""
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):  # the directory is gone
        (directory / _DISCARDED_MARKER).touch()


def remove_discarded_directories(parent: Path) -> None:
    for marker in list(parent.glob(f"*/{_DISCARDED_MARKER}")):
        discard_directory(marker.parent)


@contextmanager
def _discard_on_error(directory: Path) -> Iterator[Path]:
    try:
        yield directory
    except BaseException:
        discard_directory(directory)
        raise


@contextmanager
def create_version(parent: Path, prefix: str, previous: Path | None = None) -> Iterator[Path]:
    """Create and yield `parent`/`prefix`NNN with the next number, and discard it if the block raises.

    The number is higher than that of the `previous` directory, even if that was deleted: NUKE caches images by path.
    """
    parent.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in (*parent.iterdir(), previous) if path is not None]
    matches = (re.fullmatch(re.escape(prefix) + r"(\d+)", name) for name in names)
    highest_number = max((int(match[1]) for match in matches if match), default=0)
    for number in count(highest_number + 1):
        directory = parent / f"{prefix}{number:03d}"
        with suppress(FileExistsError):  # another job took this number
            directory.mkdir()
            break
    with _discard_on_error(directory):
        yield directory


@contextmanager
def create_try(parent: Path) -> Iterator[Path]:
    """As `create_version`, with a random name: tries are deleted, so a number would recur."""
    directory = parent / f"try_{generate_suffix()}"
    directory.mkdir(parents=True)
    with _discard_on_error(directory):
        yield directory


def create_scratch_directory(parent: Path) -> Path:
    """`tempfile` ignores the umask, and on Windows it retries an unwritable directory two billion times."""
    directory = parent / f".omnimatte-{generate_suffix()}"
    directory.mkdir(parents=True)
    return directory


def remove_directory(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link `source` as `target`. Copy it if links fail, or if it is write-protected, as a link to it would be."""
    with suppress(FileNotFoundError):
        target.unlink()
    if source.stat().st_mode & stat.S_IWUSR:
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copyfile(source, target)


def has_all_frames(directory: Path, first: int, last: int) -> bool:
    """Return whether a farm has written the layers of `first` to `last`. The last frame is likeliest to be missing."""
    return all((directory / f"layers.{frame:04d}.exr").exists() for frame in range(last, first - 1, -1))
