"""The command and the environment with which a host starts the engine."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path
from typing import Mapping

from .errors import PluginError

ENGINE_VARIABLE = "OMNIMATTE_PYTHON"
ENGINE_RECORD = Path(__file__).with_name("engine.txt")  # the path of the engine's Python, written by install.py
FLATPAK_INFO = Path("/.flatpak-info")
_SEARCH_PATH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
_HOST_VARIABLE_PREFIXES = ("PYTHON", "QT_", "OCIO")


def build_python_command() -> list[str]:
    """Return the command that starts the engine's Python interpreter."""
    python = os.environ.get(ENGINE_VARIABLE)
    if not python and ENGINE_RECORD.is_file():
        python = ENGINE_RECORD.read_text("utf-8").strip()
    if python and FLATPAK_INFO.exists():  # the sandbox has neither the engine's Python nor its GPU driver
        variables = [f"--env={key}={os.environ[key]}" for key in sorted(os.environ) if key.startswith("OMNIMATTE_")]
        return ["flatpak-spawn", "--host", "--watch-bus", *variables, python]
    if not python or not Path(python).is_file():
        location = f" at {python}" if python else ""
        raise PluginError(
            f"The Omnimatte engine was not found{location}. Run install.py again, or set {ENGINE_VARIABLE}."
        )
    # Under Rosetta a universal Python would start as x86_64, and not load its arm64 libraries.
    is_rosetta = sys.platform == "darwin" and platform.machine() == "x86_64" and "ARM64" in platform.version()
    return ["/usr/bin/arch", "-arm64", "-x86_64", python] if is_rosetta else [python]


def clean_environment(environment: Mapping[str, str], host_directory: Path) -> dict[str, str]:
    """Return `environment` without the host's Python, Qt and OCIO variables, or search paths inside `host_directory`.

    Other search paths stay, since a studio may supply the GPU driver through them. The engine needs no OCIO config,
    since the hosts give it linear EXRs.
    """
    cleaned = {key: value for key, value in environment.items() if not key.upper().startswith(_HOST_VARIABLE_PREFIXES)}
    if host_directory.name in ("bin", "sbin"):  # a distribution installs Blender among the system's programs
        return cleaned

    def is_outside_host(entry: str) -> bool:
        path = Path(os.path.realpath(entry))  # `Path.resolve` raises on a directory that Windows protects
        return Path(os.path.realpath(host_directory)) not in (path, *path.parents)

    for key in set(_SEARCH_PATH_VARIABLES) & set(cleaned):
        cleaned[key] = os.pathsep.join(filter(is_outside_host, cleaned[key].split(os.pathsep)))
    return cleaned
