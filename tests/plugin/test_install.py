"""install.py, in a copy of the checkout and with a temporary home directory."""

import ntpath
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
from omnimatte_install import PLUGIN, into_nuke, locate
from support import SPECIAL_CHARACTERS, assert_rejected

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="creates a Linux home directory")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / SPECIAL_CHARACTERS))
    (tmp_path / SPECIAL_CHARACTERS).mkdir()
    return tmp_path / SPECIAL_CHARACTERS


def make_installer(checkout, python=sys.executable):
    shutil.copytree(PLUGIN, checkout / "plugin", ignore=shutil.ignore_patterns("engine.txt"))
    for name in ("install.py", "LICENSE"):
        shutil.copy(PLUGIN.parent / name, checkout)
    command = [sys.executable, checkout / "install.py", *(["--python", python] if python else [])]
    return lambda *arguments: subprocess.run([*command, *arguments], capture_output=True, text=True)


def read_plugin_paths(init_path, monkeypatch):
    plugin_paths = []
    monkeypatch.setitem(sys.modules, "nuke", types.SimpleNamespace(pluginAddPath=plugin_paths.append))
    exec(compile(init_path.read_bytes(), "init.py", "exec"), {})
    return plugin_paths


def test_repeated_install_then_uninstall_restores_the_hosts(home, tmp_path, monkeypatch):
    nuke, blender, install = home / ".nuke", home / "settings", make_installer(tmp_path / "Séq's checkout")
    blender.mkdir()
    nuke.mkdir()
    for name in ("init.py", "menu.py"):
        (nuke / name).write_text("user_value = 1")
    for _ in range(2):
        assert install("--nuke", nuke, "--blender", blender).returncode == 0
    assert read_plugin_paths(nuke / "init.py", monkeypatch) == [str(tmp_path / "Séq's checkout" / "plugin")]
    assert (blender / "extensions/user_default/omnimatte/engine.txt").read_text() == sys.executable
    assert install("--uninstall").returncode == 0
    assert {path.name: path.read_text() for path in home.rglob("*.*") if path.is_file()} == dict.fromkeys(
        ("init.py", "menu.py"), "user_value = 1"
    )


@pytest.mark.parametrize(
    "user_content",
    [
        b"",
        b"a = 1",
        b"a = 1\n",
        b"if 1:\r\n    a = 1\r\n\r\n",
        b"\xef\xbb\xbfa = 1\n",
        b"# coding: latin-1\na = '\xe9' # end",
    ],
)
def test_uninstall_restores_init_py_byte_for_byte(home, user_content, monkeypatch):
    (home / "shared.py").write_bytes(user_content)
    (home / "init.py").symlink_to(home / "shared.py")
    into_nuke.install_plugin(home)
    assert (home / "shared.py").read_bytes().startswith(user_content)
    assert read_plugin_paths(home / "init.py", monkeypatch) == [str(PLUGIN)]
    into_nuke.uninstall_plugin(home)
    assert (home / "init.py").is_symlink() and (home / "init.py").read_bytes() == user_content


def test_later_lines_of_init_py_survive_a_moved_checkout_and_an_uninstall(home, monkeypatch):
    init_path = home / "init.py"
    init_path.write_text("a = 1")
    into_nuke.install_plugin(home)
    init_path.write_text(init_path.read_text().replace(str(PLUGIN), "/old/directory") + "b = 2\n")
    into_nuke.install_plugin(home)
    assert read_plugin_paths(init_path, monkeypatch) == [str(PLUGIN)]
    into_nuke.uninstall_plugin(home)
    assert init_path.read_text() == "a = 1\nb = 2\n"


def test_checkout_path_that_nuke_would_evaluate_is_rejected(home):
    assert_rejected(make_installer(home / "checkout")("--nuke", home / ".nuke"), "$ [ ]", "for this checkout")
    assert not (home / ".nuke").exists()


def test_blender_executable_installs_the_extension_unless_its_version_is_unsupported(home, tmp_path):
    for version in ("4.5.3", "4.2.0"):
        executable = home / f"blender-{version}-linux-x64" / "blender"
        executable.parent.mkdir()
        executable.write_text(f'#!/bin/sh\necho "Blender {version}"\necho "$@" >> "$0.log"\n')
        executable.chmod(0o755)
    assert set(home.glob("*/blender")) <= set(locate.find_blender_executables())
    install = make_installer(tmp_path / "checkout")
    assert_rejected(install("--blender", home / "blender-4.2.0-linux-x64"), "4.5 or later")
    assert_rejected(install("--blender", home / "missing"), "no such directory")
    assert install("--blender", home / "blender-4.5.3-linux-x64").returncode == 0
    arguments = (home / "blender-4.5.3-linux-x64/blender.log").read_text().splitlines()[-1].split()
    assert arguments[:3] == ["--command", "extension", "install-file"] and Path(arguments[-1]).is_file()


@pytest.mark.parametrize(
    ("platform", "executable", "settings"),
    [
        ("darwin", "Applications/Blender 5.app/Contents/MacOS/Blender", "Library/Application Support/Blender/5.0"),
        ("linux", "blender-5.0/blender", ".config/blender/5.0"),
    ],
)
def test_default_host_directories_are_searched(home, monkeypatch, platform, executable, settings):
    monkeypatch.setattr(sys, "platform", platform)
    for directory in ((home / executable).parent, home / settings, home / ".nuke"):
        directory.mkdir(parents=True)
    (home / executable).touch()
    assert home / executable in locate.find_blender_executables()
    assert (locate.find_blender_settings_directories(), locate.find_nuke_directories()) == (
        [home / settings],
        [home / ".nuke"],
    )


def test_windows_program_directories_are_searched(home, monkeypatch):
    executable = home / "Blender Foundation/Blender 4.5/blender.exe"
    executable.parent.mkdir(parents=True)
    executable.touch()
    monkeypatch.setenv("ProgramFiles", str(home))
    monkeypatch.setattr(os.path, "expandvars", ntpath.expandvars)
    monkeypatch.setattr(locate, "sys", types.SimpleNamespace(platform="win32"))
    assert executable in locate.find_blender_executables()


def test_webgpu_option_installs_its_extra(home, tmp_path):
    install = make_installer(tmp_path / "checkout", python=None)
    mock_python = tmp_path / "checkout/.venv/bin/python"
    mock_python.parent.mkdir(parents=True)
    mock_python.with_name("pip").touch()
    mock_python.write_text('#!/bin/sh\necho 3.11\necho "$@" > "$0.log"\n')
    mock_python.chmod(0o755)
    assert install("--webgpu", "--no-cuda", "--blender", home).returncode == 0
    assert mock_python.with_suffix(".log").read_text().split()[-2:] == ["-e", ".[webgpu]"]
    assert_rejected(install("--webgpu", "--python", sys.executable), "onnxruntime-ep-webgpu")
