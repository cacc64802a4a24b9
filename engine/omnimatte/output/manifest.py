"""The manifest's records, which are stored as JSON."""

from collections.abc import Set
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

FORMAT_VERSION = 1


class FileVersion(NamedTuple):
    """Identifies one version of an output file by its content, wherever it is stored."""

    frame: int | None  # the frame number, or None for the audio file
    digest: str  # a frame's `omnimatte/run` attribute, or the hash of the audio file


class FrameRecord(Struct, frozen=True, omit_defaults=True):
    run: str  # the digest of all inputs of the run that writes the frame
    plate_digest: str | None = None  # of the plate's linear pixels; None for a matte, or a record made from a header
    is_corrected: bool = False  # written by `--update`


class PlateOptions(Struct, frozen=True):
    """The options with which a result's plate was opened. They are the defaults of `--update`."""

    handles: int  # the most at either end
    colorspace: str | None
    # The handles before and after the range. None in a result from before 0.15.0, whose default is `handles`.
    handle_counts: tuple[int, int] | None = None


class ResultRecord(Struct, frozen=True):
    """One split or matte. A frame is finished when a file with its `FrameRecord.run` exists.

    All frames are listed before they are written, so concurrent farm chunks need not edit the manifest.
    """

    run: str  # of the last run that changed the result; empty if that is unknown
    frame_range: tuple[int, int]  # the first and the last frame number
    frames: dict[int, FrameRecord]
    layers: list[str]  # back to front; empty for a matte
    plate_options: PlateOptions | None = None  # None if the record was made from headers
    audio_digest: str | None = None
    is_test: bool = False  # made by `--render`, so it must not replace the committed result

    @property
    def frame_numbers(self) -> range:
        return range(self.frame_range[0], self.frame_range[1] + 1)

    @property
    def files(self) -> set[FileVersion]:
        files = {FileVersion(frame, record.run) for frame, record in self.frames.items()}
        if self.audio_digest:
            files.add(FileVersion(None, self.audio_digest))
        return files

    def list_missing_frames(self, existing: Set[FileVersion]) -> list[int]:
        finished = {file.frame for file in self.files & existing}
        return [frame for frame in self.frame_numbers if frame not in finished]

    def with_files(self, files: Set[FileVersion]) -> Self:
        """Return a copy in which `files` replace the versions recorded for their frames, or for the audio."""
        frames, audio_digest = dict(self.frames), self.audio_digest
        for frame, digest in files:
            if frame is None:
                audio_digest = digest
            else:
                frames[frame] = FrameRecord(digest)
        return replace(self, frames=frames, audio_digest=audio_digest)


class Manifest(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    committed: ResultRecord | None = None  # the approved result, which `--update` corrects
    pending: ResultRecord | None = None  # a test render, or a full run that has not finished
    # Files of neither result. They are kept for reuse while there is a pending result, and deleted otherwise.
    superseded: list[FileVersion] = []

    @property
    def visible(self) -> ResultRecord | None:
        """The result whose files belong in the output directory itself."""
        return self.pending or self.committed

    @property
    def files(self) -> set[FileVersion]:
        """The files of the committed and the pending result."""
        return {file for result in (self.committed, self.pending) if result for file in result.files}
