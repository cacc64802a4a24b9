"""Commits to the output directory.

Replacing the manifest is the commit point. The renames that follow are undone if one fails, and are completed by the
next commit if the process is killed. Files are deleted last.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from omnimatte.errors import OutputError
from omnimatte.files import (
    check_unprotected,
    convert_write_errors,
    delete_file,
    move_file,
    retry_if_in_use,
    write_atomically,
)
from omnimatte.media import audio, exr
from omnimatte.output.inventory import (
    DAMAGED,
    DISPLACED_DIRECTORY,
    STATE_DIRECTORY,
    Inventory,
    list_displaced_roots,
    list_subdirectories,
    scan_output_directory,
)
from omnimatte.output.manifest import FORMAT_VERSION, FileVersion, Manifest, ResultRecord
from omnimatte.output.reconciliation import reconcile_manifest


class _ManifestHeader(msgspec.Struct):
    format_version: int


class OutputDirectory:
    """The splits, or the mattes, in one directory. Creating or reloading the object changes nothing on disk."""

    def __init__(self, path: Path, kind: exr.OutputKind) -> None:
        self.path, self.kind = path, kind
        self.manifest_path = path / STATE_DIRECTORY / f"{kind.command}.json"
        self.displaced_directory = path / DISPLACED_DIRECTORY
        self.reload()

    def reload(self) -> None:
        self._stored_manifest = self._read_manifest()
        self.inventory = scan_output_directory(self.path, self.kind)
        self.manifest = reconcile_manifest(self._stored_manifest, self.inventory)

    @property
    def is_consistent(self) -> bool:
        """Whether the visible files are exactly those of the manifest's visible result that exist."""
        expected = self.manifest.visible.files if self.manifest.visible else set()
        visible = {file for file in self.inventory.visible if file.digest != DAMAGED}
        return visible == expected & self.inventory.paths.keys()

    def get_path(self, frame: int | None) -> Path:
        """Return the visible path of `frame`, or of the audio file for None."""
        return self.path / audio.AUDIO_FILE_NAME if frame is None else exr.get_frame_path(self.path, frame, self.kind)

    def find_files(self, result: ResultRecord | None) -> dict[int | None, Path]:
        """Return the path of each existing file of `result`, visible or displaced, by frame number."""
        paths = self.inventory.paths
        return {file.frame: paths[file] for file in result.files & paths.keys()} if result else {}

    def find_reusable_frames(self, is_current: Callable[[int, Path], bool]) -> dict[int, str]:
        """Return the run digest of a version that satisfies `is_current(frame, path)`, for each frame that has one."""
        runs: dict[int, str] = {}
        for (frame, digest), path in (*self.inventory.visible.items(), *self.inventory.displaced):
            if frame is not None and frame not in runs and is_current(frame, path):
                runs[frame] = digest
        return runs

    def list_displaced_frames(self) -> list[int]:
        """Return the frames of the committed result that exist and that the pending result does not share."""
        committed, pending = self.manifest.committed, self.manifest.pending
        displaced = (committed.files - pending.files) & self.inventory.paths.keys() if committed and pending else set()
        return sorted(frame for frame, _ in displaced if frame is not None)

    def begin_result(self, pending: ResultRecord, new_files: Mapping[FileVersion, Path] | None = None) -> None:
        """Make `pending` the visible result, displacing all other files. The caller then writes its missing frames."""
        self.commit(Manifest(committed=self.manifest.committed, pending=pending), new_files)

    def finish_result(self) -> None:
        """Promote the pending result if it is finished. Farm chunks may call this concurrently."""
        self.reload()
        if self.manifest.pending is None:  # reconciliation has promoted it
            self.commit(self.manifest)

    def commit(self, manifest: Manifest, new_files: Mapping[FileVersion, Path] | None = None) -> None:
        """Store `manifest`, and move or delete files to match it. `new_files` are taken from their temporary paths."""
        new_files, visible = new_files or {}, self.inventory.visible
        paths = {**new_files, **self.inventory.paths}
        expected = manifest.visible.files if manifest.visible else set()
        outgoing = visible.keys() - expected
        incoming = (expected & paths.keys()) - visible.keys()
        for file in outgoing:
            check_unprotected(visible[file])
        for file in incoming:
            if (target := self.get_path(file.frame)).exists() and target not in visible.values():
                raise OutputError(f"{target}: was not written by `omnimatte {self.kind.command}`; move it")
        manifest = replace(manifest, superseded=sorted(paths.keys() - manifest.files, key=str))

        with ExitStack() as rollback:

            def relocate_file(file: FileVersion, target: Path) -> None:
                source = paths[file]
                _move_with_parents(source, target)
                rollback.callback(_move_with_parents, target, source)
                paths[file] = target

            rollback.callback(self._remove_empty_directories)
            for file in new_files.keys() - self.inventory.paths.keys():
                relocate_file(file, self._get_displaced_path(file))
            previous_manifest = self._stored_manifest
            self._write_manifest(manifest)
            rollback.callback(self._write_manifest, previous_manifest)
            for file in outgoing:
                relocate_file(file, self._get_displaced_path(file))
            for file in incoming:
                relocate_file(file, self.get_path(file.frame))
            for file in (manifest.files & paths.keys()) - expected - outgoing:
                if paths[file] != self._get_displaced_path(file):  # an older release has displaced it
                    relocate_file(file, self._get_displaced_path(file))
            rollback.pop_all()

        if manifest.pending is None:
            for file in manifest.superseded:
                delete_file(paths.pop(file))
            manifest = replace(manifest, superseded=[])
            self._write_manifest(manifest)
        for path in {path for _, path in self.inventory.displaced} - set(paths.values()):
            delete_file(path)  # a duplicate
        self._remove_empty_directories()
        displaced = [(file, paths.pop(file)) for file in paths.keys() - expected]
        self.manifest, self.inventory = manifest, Inventory(paths, displaced)

    def _get_displaced_path(self, file: FileVersion) -> Path:
        directory_name = file.digest[:16] if file.digest.isalnum() else "unknown"  # the digest comes from a header
        return self.displaced_directory / directory_name / self.get_path(file.frame).name

    def _read_manifest(self) -> Manifest | None:
        """Return None if the manifest is missing or damaged."""
        try:
            content = retry_if_in_use(self.manifest_path.read_bytes)
            version = msgspec.json.decode(content, type=_ManifestHeader).format_version
            if version > FORMAT_VERSION:
                raise OutputError(f"{self.manifest_path}: is format version {version}; update Omnimatte to use it")
            return msgspec.json.decode(content, type=Manifest)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def _write_manifest(self, manifest: Manifest | None) -> None:
        if manifest == self._stored_manifest:
            return
        if manifest is None:
            delete_file(self.manifest_path)
        else:
            with write_atomically(self.manifest_path) as temporary_path:
                temporary_path.parent.mkdir(exist_ok=True)
                temporary_path.write_bytes(msgspec.json.encode(manifest))
        self._stored_manifest = manifest

    def _remove_empty_directories(self) -> None:
        for root in list_displaced_roots(self.path, self.kind):
            for directory in (*list_subdirectories(root), root):
                with suppress(OSError):
                    directory.rmdir()
        with suppress(OSError):
            self.manifest_path.parent.rmdir()


def _move_with_parents(source: Path, target: Path) -> None:
    with convert_write_errors(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        move_file(source, target)
        source.unlink(missing_ok=True)  # a rename does nothing if both paths are hard links to one file
