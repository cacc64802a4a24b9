"""Building the Blender extension, and installing it."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

from omnimatte_install import PLUGIN, InstallError, locate

MIN_BLENDER_VERSION = (4, 5)
_PACKAGE_DIRECTORY = PLUGIN / "omnimatte_plugin"


def build_extension(archive_path: Path, python: Path) -> Path:
    """Write the extension's zip file, which records `python` as the engine's interpreter."""
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    module_paths = {*_PACKAGE_DIRECTORY.glob("*.py"), *_PACKAGE_DIRECTORY.glob("in_blender/*.py")}
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(module_paths - {_PACKAGE_DIRECTORY / "__init__.py"}):
            archive.write(path, path.relative_to(_PACKAGE_DIRECTORY))
        for path in (_PACKAGE_DIRECTORY / "in_blender" / "blender_manifest.toml", PLUGIN.parent / "LICENSE"):
            archive.write(path, path.name)
        archive.writestr("__init__.py", "from .in_blender import register, unregister\n")
        archive.writestr("engine.txt", str(python))
    return archive_path


def _run_blender(executable: Path, *arguments: object) -> str:
    command = [str(executable), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        output = process.stderr.strip() or process.stdout.strip() or f"status {process.returncode}"
        raise InstallError(f"{executable} failed: {output.splitlines()[-1]}")
    return process.stdout


def is_supported_version(path: Path) -> bool:
    """`path` is an executable, or a settings directory, whose name is its version."""
    version = re.search(r"(\d+)\.(\d+)", _run_blender(path, "--version") if path.is_file() else path.name)
    return version is not None and (int(version[1]), int(version[2])) >= MIN_BLENDER_VERSION


def _get_extension_directory(settings_directory: Path) -> Path:
    return settings_directory / "extensions" / "user_default" / "omnimatte"


def install_extension(path: Path, archive_path: Path) -> str:
    """Return a status line. If `path` has Blender's executable, that enables the extension; else it is settings."""
    if executable := locate.find_blender_executable(path):
        if not is_supported_version(executable):
            raise InstallError(f"{executable}: Omnimatte needs Blender 4.5 or later")
        arguments = "--command", "extension", "install-file", "--repo", "user_default", "--enable", archive_path
        _run_blender(executable, *arguments)
        return f"Blender: enabled in {executable}"
    if not path.is_dir():
        raise InstallError(f"{path}: no such directory")
    uninstall_extension(path)
    shutil.unpack_archive(archive_path, _get_extension_directory(path))
    return f"Blender: copied to {_get_extension_directory(path)}; enable Omnimatte in Preferences > Add-ons"


def uninstall_extension(path: Path) -> str:
    if executable := locate.find_blender_executable(path):
        _run_blender(executable, "--command", "extension", "remove", "user_default.omnimatte")
    elif _get_extension_directory(path).is_dir():
        shutil.rmtree(_get_extension_directory(path))
    return f"Blender: removed from {path}"
