"""Digests of the input files and of the engine. They exclude paths, so that they are equal on every machine."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from omnimatte.errors import InputError
from omnimatte.execution import records
from omnimatte.execution.thread_pool import ThreadPool
from omnimatte.files import hash_file
from omnimatte.inference.runtime import MODELS_DIRECTORY
from omnimatte.progress import Progress

# From the digest of a file's name, inode, size and times to the digest of its content.
DigestsByStatus = dict[str, str]


@cache
def hash_engine() -> str:
    """Return a digest of the engine's source code and shipped models."""
    source_paths = Path(__file__).parents[1].rglob("*.py")
    source_digests = sorted(records.hash_record(path.read_text("utf-8")) for path in source_paths)
    model_digests = [hash_file(path) for path in sorted(MODELS_DIRECTORY.glob("*.onnx"))]
    return records.hash_record([source_digests, model_digests])


class FileDigests(NamedTuple):
    by_path: Mapping[Path, str]
    by_status: DigestsByStatus

    def hash_run(self, paths: Iterable[Path], parameters: Any) -> str:
        """Return the run digest: a digest of the engine, the contents of `paths`, and `parameters`."""
        return records.hash_record([hash_engine(), [self.by_path[path] for path in paths], parameters])


def hash_files(paths: Iterable[Path], known: DigestsByStatus, workers: ThreadPool, progress: Progress) -> FileDigests:
    """Hash the contents of `paths`. A file whose status is in `known` is not read again."""

    def hash_status_and_content(path: Path) -> tuple[str, str]:
        try:
            status = path.stat()
            status_digest = records.hash_record(
                f"{path.name!a} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            )
            return status_digest, known.get(status_digest) or hash_file(path)
        except OSError as error:
            raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from error

    unique_paths = list(dict.fromkeys(paths))
    digests = progress.run("check files", workers.map(hash_status_and_content, unique_paths), len(unique_paths))
    by_path = {path: content_digest for path, (_, content_digest) in zip(unique_paths, digests, strict=True)}
    return FileDigests(by_path, dict(digests))
