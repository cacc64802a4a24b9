"""Appending two marked lines to the user's init.py, by which NUKE finds the plugin's own init.py and menu.py."""

import os
import re
import shutil
from pathlib import Path

from omnimatte_plugin.errors import PluginError
from omnimatte_plugin.in_nuke.script import check_path

from omnimatte_install import PLUGIN, InstallError, locate

# Users' init.py files hold this text, so it must not change.
_MARKER = b"# Omnimatte: install.py added these two lines, and `install.py --uninstall` removes them"
_INSTALLED_LINES = re.compile(
    rb"(?:\r?\n)?" + re.escape(_MARKER) + rb"\r?\n[^\r\n]*pluginAddPath[^\r\n]*(\r?\n(?=.)|\r?\n)?", re.DOTALL
)


def _remove_installed_lines(content: bytes) -> bytes:
    """The preceding line break was added with the lines. One line break stays if text both precedes and follows."""

    def get_replacement(match: re.Match[bytes]) -> bytes:
        is_between_lines = match.start() > 0 and match.end() < len(content)
        return (match[1] or b"") if is_between_lines else b""

    return _INSTALLED_LINES.sub(get_replacement, content)


def _write_atomically(path: Path, content: bytes) -> None:
    """Replace the target of `path` if it is a symbolic link, and keep its permissions."""
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_init_path(directory: Path) -> Path:
    """If `directory` is NUKE's program directory, the user's .nuke directory takes its place."""
    has_executable = any(not path.is_dir() or path.suffix == ".app" for path in directory.glob("Nuke[0-9]*"))
    return (locate.get_nuke_settings_directory() if has_executable else directory) / "init.py"


def install_plugin(directory: Path) -> str:
    """Return a status line."""
    try:
        plugin_line = f"__import__('nuke').pluginAddPath({check_path(PLUGIN.as_posix())!a})".encode()
    except PluginError as error:
        raise InstallError(f"{error} for this checkout") from error
    init_path = _get_init_path(directory)
    init_path.parent.mkdir(parents=True, exist_ok=True)
    content = init_path.read_bytes() if init_path.exists() else b""
    if plugin_line not in content:
        newline = b"\r\n" if b"\r\n" in content else b"\n"
        user_content = _remove_installed_lines(content)
        installed_lines = _MARKER + newline + plugin_line + newline
        _write_atomically(init_path, user_content + newline + installed_lines if user_content else installed_lines)
    return f"NUKE: loaded from {init_path}"


def uninstall_plugin(directory: Path) -> str:
    init_path = _get_init_path(directory)
    if init_path.exists() and _MARKER in (content := init_path.read_bytes()):
        if (user_content := _remove_installed_lines(content)) or init_path.is_symlink():
            _write_atomically(init_path, user_content)
        else:
            init_path.unlink()
    return f"NUKE: removed from {init_path}"
