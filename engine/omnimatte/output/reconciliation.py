"""Bring a manifest into line with the files that exist. Nothing here changes the disk.

Users and the host plugins delete frames and copy others in, farm chunks write frames without editing the manifest,
and a directory from a release before 0.13.0, or one copied without its hidden files, has no manifest at all.
"""

from collections import defaultdict
from collections.abc import Set
from contextlib import suppress

from msgspec.structs import replace

from omnimatte.errors import InputError
from omnimatte.media.exr_reader import read_layer_header
from omnimatte.media.limits import MAX_FRAMES
from omnimatte.output.inventory import DAMAGED, Inventory
from omnimatte.output.manifest import FileVersion, Manifest, ResultRecord


def reconcile_manifest(manifest: Manifest | None, inventory: Inventory) -> Manifest:
    if manifest is None:
        return _infer_manifest(inventory)
    manifest = replace(
        manifest,
        committed=manifest.committed and _record_rewritten_frames(manifest.committed, inventory),
        pending=manifest.pending and _record_rewritten_frames(manifest.pending, inventory),
    )
    manifest = replace(manifest, committed=_adopt_unknown_files(manifest, inventory))
    return _promote_if_finished(manifest, inventory.paths.keys())


def _promote_if_finished(manifest: Manifest, existing: Set[FileVersion]) -> Manifest:
    """Make the pending result the committed one if all its frames exist.

    A test render is promoted only if it completes an incomplete result without displacing any of its files.
    """
    committed, pending = manifest.committed, manifest.pending
    if pending is None or pending.list_missing_frames(existing):
        return manifest
    if pending.is_test and committed:
        displaces_files = bool((committed.files & existing) - pending.files)
        if displaces_files or not committed.list_missing_frames(existing):
            return manifest
    return Manifest(committed=replace(pending, is_test=False))


def _record_rewritten_frames(result: ResultRecord, inventory: Inventory) -> ResultRecord:
    """Record frames that `result` had reused from an earlier run, and that a chunk of its own run has rewritten."""
    frames = dict(result.frames)
    for frame, digest in inventory.visible:
        if frame is not None and frame in frames and result.run and digest == result.run:
            frames[frame] = replace(frames[frame], run=digest)
    return replace(result, frames=frames)


def _adopt_unknown_files(manifest: Manifest, inventory: Inventory) -> ResultRecord | None:
    """Return the committed result, including the visible files that were put there from outside."""
    committed, existing = manifest.committed, inventory.paths.keys()
    existing_slots = {file.frame for file in committed.files & existing} if committed else set()
    unknown = {file for file in inventory.visible.keys() - manifest.files if file.digest != DAMAGED}
    # A superseded file is still visible if a commit was interrupted.
    adopted = unknown - set(manifest.superseded)
    if manifest.pending is None:
        adopted |= {file for file in unknown if file.frame not in existing_slots}
    elif existing_slots - {file.frame for file in adopted} - {None}:
        # Unless they replace the whole result, copied files must not cost a displaced frame.
        adopted = {file for file in adopted if file.frame not in existing_slots}

    kept_frames = existing_slots - {file.frame for file in adopted} - {None}
    if committed and kept_frames:
        return committed.with_files(adopted)
    return _build_record(adopted, inventory)


def _build_record(files: Set[FileVersion], inventory: Inventory) -> ResultRecord | None:
    """Make a record from the header of the first frame in `files`, or return None if they include no frame."""
    runs = {frame: digest for frame, digest in files if frame is not None}
    if not runs:
        return None
    first, last = min(runs), max(runs)
    layers, has_audio = [], False
    with suppress(InputError):  # a frame of a newer format can still be replaced
        header = read_layer_header(inventory.paths[FileVersion(first, runs[first])], allow_matte=True)
        layers, has_audio = header.names, header.origin.sound
        first, last = header.origin.frames or (first, last)
    run = runs[min(runs)] if len(set(runs.values())) == 1 else ""
    record = ResultRecord(run, (first, min(last, first + MAX_FRAMES)), {}, layers)
    return record.with_files({file for file in files if file.frame is not None or has_audio})


def _infer_manifest(inventory: Inventory) -> Manifest:
    """Work out which version of each frame is the approved one, where test renders have left several.

    A run that has the only version of some frame is part of the approved result. Failing that, the approved version
    is the oldest displaced one.
    """
    paths = {file: path for file, path in inventory.paths.items() if file.digest != DAMAGED}
    versions = defaultdict[int | None, list[FileVersion]](list)
    for file in paths:
        versions[file.frame].append(file)
    approved_runs = {files[0].digest for files in versions.values() if len(files) == 1}

    def rank_version(file: FileVersion) -> tuple[bool, bool, int]:
        return file.digest not in approved_runs, file in inventory.visible, paths[file].stat().st_mtime_ns

    approved = {min(files, key=rank_version) for files in versions.values()}
    visible = inventory.visible.keys() & paths.keys()
    if approved <= visible:
        return Manifest(committed=_build_record(approved, inventory))
    # Releases before 0.13.0 let a test render overwrite the audio, so the visible audio need not be the approved one.
    approved -= {file for file in visible if file.frame is None}
    test_render = _build_record(visible, inventory)
    return Manifest(
        committed=_build_record(approved, inventory), pending=test_render and replace(test_render, is_test=True)
    )
