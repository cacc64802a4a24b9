"""Searching the default install directories of NUKE and Blender."""

import os
import shutil
import sys
from pathlib import Path

_NUKE_PATTERNS = {
    "linux": ("/usr/local/Nuke*", "/opt/Nuke*", "/opt/[Ff]oundry/Nuke*", "~/Nuke[0-9]*"),
    "darwin": ("/Applications/Nuke*",),
    "win32": ("%ProgramFiles%/Nuke*",),
}
_BLENDER_PATTERNS = {
    "linux": ("/opt/[Bb]lender*", "/usr/local/blender*", "~/[Bb]lender*", "~/.steam/steam/steamapps/common/Blender"),
    "darwin": ("/Applications/Blender*.app", "~/Applications/Blender*.app"),
    "win32": ("%ProgramFiles%/Blender Foundation/Blender*", "%ProgramFiles(x86)%/Steam/steamapps/common/Blender"),
}
_BLENDER_SETTINGS_PATTERNS = {
    "linux": ("~/.config/blender/[0-9]*", "~/.var/app/org.blender.Blender/config/blender/[0-9]*"),
    "darwin": ("~/Library/Application Support/Blender/[0-9]*",),
    "win32": ("%APPDATA%/Blender Foundation/Blender/[0-9]*",),
}
_BLENDER_EXECUTABLES = ("blender", "blender.exe", "Contents/MacOS/Blender", "Blender.app/Contents/MacOS/Blender")


def _expand_patterns(patterns_by_platform: dict[str, tuple[str, ...]]) -> list[Path]:
    """The text before a pattern's first slash is empty, ~ or a variable, and is not itself a glob pattern."""
    paths: list[Path] = []
    for pattern in patterns_by_platform.get(sys.platform, ()):
        root, relative_pattern = pattern.split("/", 1)
        paths += Path(os.path.expandvars(root) + "/").expanduser().glob(relative_pattern)
    return sorted(paths)


def get_nuke_settings_directory() -> Path:
    """NUKE uses HOME on Windows too."""
    return Path(os.environ.get("HOME") or Path.home()) / ".nuke"


def find_nuke_directories() -> list[Path]:
    directory = get_nuke_settings_directory()
    return [directory] if directory.is_dir() or _expand_patterns(_NUKE_PATTERNS) else []


def find_blender_executable(path: Path) -> Path | None:
    """`path` is the executable itself, its directory, or a macOS application bundle."""
    return next(filter(Path.is_file, (path, *(path / name for name in _BLENDER_EXECUTABLES))), None)


def find_blender_executables() -> list[Path]:
    candidates = _expand_patterns(_BLENDER_PATTERNS)
    if executable_on_path := shutil.which("blender"):
        candidates.insert(0, Path(executable_on_path))
    executables = filter(None, map(find_blender_executable, candidates))
    return list({executable.resolve(): executable for executable in executables}.values())


def find_blender_settings_directories() -> list[Path]:
    return _expand_patterns(_BLENDER_SETTINGS_PATTERNS)
