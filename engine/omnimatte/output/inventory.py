"""The output files that exist on disk, identified by their content."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from omnimatte.errors import OutputError
from omnimatte.files import hash_file
from omnimatte.media import audio, exr
from omnimatte.output.manifest import FileVersion

STATE_DIRECTORY = ".omnimatte"
DISPLACED_DIRECTORY = f"{STATE_DIRECTORY}/earlier"
DAMAGED = "damaged"  # the digest of a frame that cannot be read to its last row


@dataclass(frozen=True)
class Inventory:
    visible: dict[FileVersion, Path]  # in the output directory itself
    displaced: list[tuple[FileVersion, Path]]  # in hidden directories; a version may occur twice, or be visible too

    @property
    def paths(self) -> dict[FileVersion, Path]:
        """One path for each version that exists: the visible one if there is one."""
        return dict(self.displaced) | self.visible


def list_displaced_roots(output_directory: Path, kind: exr.OutputKind) -> list[Path]:
    """Return the directory for displaced files, and the one that releases before 0.13.0 used."""
    return [output_directory / DISPLACED_DIRECTORY, output_directory / f".omnimatte.{kind.command}" / "earlier"]


def list_subdirectories(root: Path) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(path for path in root.iterdir() if path.is_dir())
    return []


def scan_output_directory(output_directory: Path, kind: exr.OutputKind) -> Inventory:
    displaced: list[tuple[FileVersion, Path]] = []
    for root in list_displaced_roots(output_directory, kind):
        for directory in list_subdirectories(root):
            try:
                displaced += _identify_files(directory, kind).items()
            except (FileNotFoundError, OutputError) as error:
                # The farm chunk that finishes a result deletes these files while others may be listing them.
                if not isinstance(error.__cause__ or error, FileNotFoundError):
                    raise
    return Inventory(_identify_files(output_directory, kind), displaced)


def _identify_files(directory: Path, kind: exr.OutputKind) -> dict[FileVersion, Path]:
    files = {}
    for path, frame in exr.find_frame_files(directory, kind).items():
        stamp = exr.read_frame_digests(path)
        files[FileVersion(frame, stamp.run if stamp else DAMAGED)] = path
    audio_path = directory / audio.AUDIO_FILE_NAME
    if kind == exr.LAYERS and audio_path.is_file() and audio.is_split_audio(audio_path):
        files[FileVersion(None, hash_file(audio_path))] = audio_path
    return files
