"""The disposable hidden directory of a command in its output directory: the lock, the cache and scratch files."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from omnimatte.errors import OutputError
from omnimatte.files import SCRATCH_PREFIX, convert_write_errors, make_unique_path
from omnimatte.media import exr
from omnimatte.output.cache_layers import CacheLayers
from omnimatte.output.inventory import STATE_DIRECTORY
from omnimatte.output.lock import DirectoryLock

# The longest path that a run creates, in characters after the output directory: a cache file in a scratch directory.
_LONGEST_RELATIVE_PATH = 90


@dataclass(frozen=True)
class Workspace:
    output_directory: Path
    directory: Path
    lock: DirectoryLock
    cache: CacheLayers

    def acquire_exclusive(self, kind: exr.OutputKind) -> None:
        """Lock other runs out, and delete what a killed run left behind, and the analysis of 0.5.0 and before."""
        self.lock.acquire(shared=False)
        for directory in (*self.directory.glob(f"{SCRATCH_PREFIX}*"), self.directory / "analysis"):
            shutil.rmtree(directory, ignore_errors=True)
        with convert_write_errors(self.output_directory):
            for temporary_path in (
                *self.output_directory.glob(f".{kind.stem}.*.part"),
                *self.output_directory.glob(f"{STATE_DIRECTORY}/.{kind.command}.*.part"),
                *self.directory.rglob(".*.part"),
            ):
                temporary_path.unlink(missing_ok=True)

    def check_path_length(self) -> None:
        """Create the longest path that a run needs, so that a limit such as Windows' is met before the work."""
        prefix = ".".ljust(_LONGEST_RELATIVE_PATH - len(f"/{self.directory.name}/12345678.part"), "_")
        probe_path = make_unique_path(self.directory, prefix, ".part")
        try:
            probe_path.touch()
        except OSError as error:
            with convert_write_errors(self.output_directory):  # if a short name fails too, the cause is another
                (short_path := self.directory / ".0.part").touch()
                short_path.unlink(missing_ok=True)
            raise OutputError(
                f"{self.output_directory}: the path is too long to add {_LONGEST_RELATIVE_PATH} characters;"
                " choose a shorter --out, or enable long paths in Windows"
            ) from error
        probe_path.unlink(missing_ok=True)


@contextmanager
def open_workspace(output_directory: Path, command: str, shared: bool = False) -> Iterator[Workspace]:
    """Lock `output_directory` for `command`. Only `shared` runs can hold the lock together.

    Unless the cache is in use afterwards, the workspace is deleted, with any empty directories created for it.
    """
    directory = output_directory / f".omnimatte.{command}"
    with convert_write_errors(output_directory):
        new_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    with closing(DirectoryLock(directory / "lock", output_directory, command)) as lock:
        lock.acquire(shared)
        opened = Workspace(output_directory, directory, lock, CacheLayers(directory / "cache"))
        had_cache = opened.cache.committed.exists()
        try:
            opened.check_path_length()
            yield opened
        finally:
            keeps_cache = opened.cache.is_in_use or (had_cache and opened.cache.committed.exists())
            if not keeps_cache and lock.try_exclusive():
                opened.cache.delete()
                with suppress(OSError):  # a directory is not empty
                    lock.delete()
                    for path in (directory, *new_directories):
                        path.rmdir()
