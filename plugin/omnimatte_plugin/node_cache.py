"""A node's cache directory: the inputs that the host rendered, and the engine's output directory.

It outlasts a job, so that the next job resumes from it, or recomputes only what has changed.
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Callable, Iterator

from . import versions
from .errors import PluginError
from .request import InputFrames, Request
from .settings import SPLIT

# The host's renderer: writes each input's frames as EXRs into DIRECTORY/INPUT_NAME, which exists.
Renderer = Callable[[Path, InputFrames], None]

# Windows refuses to replace or delete a file that the host has open, under any of its hard links.
OPEN_FILES_ARE_LOCKED = sys.platform == "win32"
_MAX_PATH_LENGTH = 259  # on Windows, unless long paths are enabled
_PATH_RESERVE = 96  # characters that the engine's longest path adds to the cache directory's


def check_path_length(request: Request) -> None:
    """Raise if the job's paths would pass Windows's length limit, and this system has that limit."""
    longest_name = max(map(len, request.all_names), default=0)
    excess = len(str(request.cache_directory)) + _PATH_RESERVE + longest_name - _MAX_PATH_LENGTH
    if excess <= 0:
        return
    with tempfile.TemporaryDirectory() as directory:
        try:
            Path(directory, "x" * 130, "x" * 130).mkdir(parents=True)
        except OSError as error:
            raise PluginError(
                f"{request.node_directory}: paths in it would be {excess} characters too long; "
                "choose a shorter folder, or enable long paths in Windows"
            ) from error


def render_inputs(inputs_directory: Path, input_frames: InputFrames, renderer: Renderer) -> None:
    """Render into a scratch directory and then move the frames in, so that a failed render leaves no partial file."""
    scratch_directory = versions.create_scratch_directory(inputs_directory)
    try:
        for name in input_frames:
            (scratch_directory / name).mkdir(parents=True)
        renderer(scratch_directory, input_frames)
        for name in input_frames:
            (inputs_directory / name).mkdir(parents=True, exist_ok=True)
            for path in (scratch_directory / name).glob("*.exr"):
                path.replace(inputs_directory / name / path.name)
    finally:
        shutil.rmtree(scratch_directory, ignore_errors=True)


def _get_file_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


class NodeCache:
    """Get one from `lock_cache`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.directory = request.cache_directory
        self.inputs_directory = self.directory / "inputs"
        self.output_directory = self.directory / request.subcommand
        self._state_path = self.directory / "state.json"
        # For each frame that `stage_frames` copied: its source, and the copy's identity.
        self._staged_copies: dict[Path, tuple[Path, tuple[int, int]]] = {}

    def read_state(self) -> dict[str, Any]:
        """Return what `inputs_directory` holds. Any key may be missing.

        version: the name of the version that was last made from it.
        analysed: the `repr` of the rendered frame range.
        whole: the inputs that have every frame of that range.
        stills: the inputs that have single frames.
        overwritten: the frames that a try, or an unfinished update, has rendered since `version`.
        marks: the marks that the selection directory was last tracked from.
        """
        try:
            return json.loads(self._state_path.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def update_state(self, **values: Any) -> None:
        self._state_path.write_text(json.dumps({**self.read_state(), **values}))

    def render_all_inputs(self, renderer: Renderer) -> None:
        self.update_state(version=None, analysed=None, marks=None, overwritten=[], stills=[*self.request.still_inputs])
        versions.remove_directory(self.inputs_directory)
        render_inputs(self.inputs_directory, self.request.input_frames, renderer)
        self.update_state(analysed=repr(self.request.analysed_frames), whole=self.request.sequence_inputs)

    def render_changed_inputs(self, frames: range, base_directory: Path, renderer: Renderer) -> None:
        """Render only `frames`, if the cache holds the inputs of the version in `base_directory`; otherwise all."""
        request, state = self.request, self.read_state()
        if (state.get("version"), state.get("analysed")) != (base_directory.name, repr(request.analysed_frames)):
            versions.remove_directory(self.output_directory)
            self.render_all_inputs(renderer)
            self.update_state(version=base_directory.name, overwritten=list(frames))
            return

        # A garbage matte that an update added has only that update's frames, so it is not among the whole inputs.
        includes = [f"include/{path.name}" for path in self.inputs_directory.glob("include/*")]
        disconnected = {*state["whole"], *includes, "exclude"} - set(request.sequence_inputs)
        for name in (*state.get("stills", ()), *request.still_inputs, *disconnected):
            versions.remove_directory(self.inputs_directory / name)
        # The fill source is read on the fill's key frames, which need not be among `frames`.
        kept = [name for name in request.sequence_inputs if name in state["whole"] and name != "fill_source"]
        added = [name for name in request.sequence_inputs if name not in (*kept, *request.garbage_matte_inputs)]

        # The inputs of a discarded try must not reach this result, so its frames are rendered again too.
        overwritten = sorted({*frames, *state.get("overwritten", ())})
        self.update_state(whole=kept, overwritten=overwritten, stills=[*request.still_inputs])
        sequences: InputFrames = {
            name: request.analysed_frames if name in added else overwritten for name in request.sequence_inputs
        }
        render_inputs(self.inputs_directory, {**sequences, **request.still_inputs}, renderer)
        self.update_state(whole=[*kept, *added])

    def _get_frame_name(self, frame: int) -> str:
        return f"{'layers' if self.request.mode == SPLIT else 'matte'}.{frame:04d}.exr"

    def stage_frames(self, base_directory: Path | None, keep_existing: bool) -> None:
        """Put the frames of the version in `base_directory` into `output_directory`, for the engine to keep or replace.

        With `keep_existing`, the frames that a cancelled job left there take precedence.
        """
        self.output_directory.mkdir(exist_ok=True)
        names = {self._get_frame_name(frame) for frame in self.request.frames}
        for path in list(self.output_directory.glob("*.exr")):
            if not (keep_existing and path.name in names):
                path.unlink()
        if base_directory is None:
            return
        for name in names:
            source, target = base_directory / name, self.output_directory / name
            if target.exists() or not source.exists():
                continue
            if OPEN_FILES_ARE_LOCKED:
                shutil.copyfile(source, target)
                self._staged_copies[target] = source, _get_file_identity(target)
            else:
                versions.link_or_copy(source, target)

    def publish_frames(self, result_directory: Path, frames: range) -> None:
        """Move `frames` into `result_directory`. A staged copy that the engine kept becomes a link to its source."""
        for frame in frames:
            path = self.output_directory / self._get_frame_name(frame)
            source, identity = self._staged_copies.get(path, (path, None))
            if identity == _get_file_identity(path):
                versions.link_or_copy(source, result_directory / path.name)
                path.unlink()
            else:
                path.replace(result_directory / path.name)


def _lock_file(file: IO[bytes]) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def lock_cache(request: Request) -> Iterator[NodeCache]:
    """Yield the cache of the request's node, or raise if another job holds it."""
    cache = NodeCache(request)
    cache.directory.mkdir(parents=True, exist_ok=True)
    with (cache.directory / "lock").open("wb") as lock_file:
        try:
            _lock_file(lock_file)
        except (BlockingIOError, PermissionError) as error:
            raise PluginError(
                f"{cache.directory}: another script's node is working here; wait, or choose another folder"
            ) from error
        versions.remove_discarded_directories(request.node_directory)
        try:
            yield cache
        except PluginError:
            # A killed engine cannot remove its scratch, which may be gigabytes. On Windows, a cancel kills it.
            for scratch_directory in list(cache.output_directory.glob(".omnimatte.*/.omnimatte-*")):
                shutil.rmtree(scratch_directory, ignore_errors=True)
            raise
