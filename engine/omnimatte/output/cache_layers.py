"""The cache's directories, which keep the committed result's analysis apart from a pending result's.

`--update` reuses the committed analysis without checking its dependencies, so no other run may overwrite it. A run
with other inputs writes to the pending layer and reads through to the committed one. The two are merged when its
result is committed.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from omnimatte.execution.file_digests import DigestsByStatus
from omnimatte.execution.store import list_entry_files
from omnimatte.files import convert_write_errors, delete_file, move_file, retry_if_in_use, write_atomically

_ANALYSIS_FILE, _DIGESTS_FILE = "analysis.json", "digests.json"


class AnalysisRecord(NamedTuple):
    """Marks a layer as holding a complete analysis."""

    run: str
    geometry_digest: str  # from `update.hash_analysis_geometry`
    stale_files: list[str]  # in the committed layer; they are deleted when this layer is merged into it


def _read_json(path: Path, record_type: Any) -> Any:
    """Return None for a missing or damaged file: the work that it records is then repeated."""
    with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(retry_if_in_use(path.read_bytes), type=record_type)
    return None


def _write_json(path: Path, record: Any) -> None:
    with write_atomically(path) as temporary_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(msgspec.json.encode(record))


def read_analysis_record(layer: Path) -> AnalysisRecord | None:
    return _read_json(layer / _ANALYSIS_FILE, AnalysisRecord)


def write_analysis_record(layer: Path, record: AnalysisRecord) -> None:
    _write_json(layer / _ANALYSIS_FILE, record)


def has_analysis(layer: Path, run: str | None) -> bool:
    record = read_analysis_record(layer)
    return record is not None and record.run == run


def merge_layer(source: Path, target: Path) -> None:
    """Move the results and the analysis record of `source`, if it has one, into `target`.

    `target` has no record in between, so an interrupted merge cannot pass for a complete analysis. Concurrent farm
    chunks may read both layers meanwhile, or merge them too.
    """
    record = read_analysis_record(source)
    with convert_write_errors(target):
        target.mkdir(parents=True, exist_ok=True)
        delete_file(target / _ANALYSIS_FILE)
        stale_files = set(record.stale_files if record else ())
        for path in list_entry_files(target):
            if path.name in stale_files:
                delete_file(path)
        for path in (*list_entry_files(source), source / _ANALYSIS_FILE):
            with suppress(FileNotFoundError):
                move_file(path, target / path.name)


class CacheLayers:
    """Lists of layers are in the order that `Store` takes: the one to write comes first."""

    def __init__(self, directory: Path) -> None:
        self.committed, self.pending = directory, directory / "pending"

    @property
    def is_in_use(self) -> bool:
        """Whether a run has passed validation with this cache, so that it is worth keeping."""
        return (self.committed / _DIGESTS_FILE).exists()

    @property
    def has_any_analysis(self) -> bool:
        return any(read_analysis_record(layer) for layer in (self.pending, self.committed))

    def read_file_digests(self) -> DigestsByStatus:
        return _read_json(self.committed / _DIGESTS_FILE, DigestsByStatus) or {}

    def write_file_digests(self, digests: DigestsByStatus) -> None:
        _write_json(self.committed / _DIGESTS_FILE, digests)

    def find_analysis(self, run: str) -> list[Path] | None:
        """Return the layers that hold the complete analysis of `run`, if any do."""
        if has_analysis(self.pending, run):
            return [self.pending, self.committed]
        return [self.committed] if has_analysis(self.committed, run) else None

    def select_layers(self, run: str, committed_run: str | None) -> list[Path]:
        """Return the layers in which `run` can analyse without overwriting the analysis of `committed_run`."""
        if run != committed_run and has_analysis(self.committed, committed_run):
            return [self.pending, self.committed]
        return [self.committed]

    def promote_pending(self, committed_run: str | None) -> None:
        """Merge the pending layer if its result has been committed."""
        if has_analysis(self.pending, committed_run):
            merge_layer(self.pending, self.committed)

    def delete_pending(self) -> None:
        delete_file(self.pending / _ANALYSIS_FILE)
        shutil.rmtree(self.pending, ignore_errors=True)

    def delete(self) -> None:
        self.delete_pending()
        delete_file(self.committed / _ANALYSIS_FILE)
        shutil.rmtree(self.committed, ignore_errors=True)
