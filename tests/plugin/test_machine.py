"""What install.py refuses before it downloads anything."""

import platform
import sys
import sysconfig
import tomllib

import pytest
from omnimatte_install import PLUGIN, InstallError, machine
from packaging.specifiers import SpecifierSet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its mock programs are shell scripts")


def write_program(directory, name, output):
    (directory / name).write_text(f"#!/bin/sh\necho '{output}'\n")
    (directory / name).chmod(0o755)
    return str(directory / name)


def test_supported_python_versions_match_pyproject():
    project = tomllib.loads((PLUGIN.parent / "pyproject.toml").read_text())["project"]
    versions = SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    assert {*versions} == {*machine.PYTHON_VERSIONS}


def test_unsupported_python_is_replaced_by_one_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", write_program(tmp_path, "python3", "3.15"))
    with pytest.raises(InstallError, match=r"3\.11 to 3\.13"):
        machine.find_supported_python()
    assert write_program(tmp_path, "python3.12", "3.12") == machine.find_supported_python()


@pytest.mark.parametrize(
    ("system", "version", "processor", "expected_error"),
    [
        ("Linux", "2.17", "x86_64", "glibc 2.28"),
        ("Linux", "2.28", "x86_64", None),
        ("Linux", "2.28", "aarch64", "glibc 2.34"),
        ("Linux", "2.34", "aarch64", None),
        ("Darwin", "13.6", "arm64", "macOS 14"),
        ("Darwin", "14.0", "x86_64", "Intel"),
        ("Darwin", "26.1", "arm64", None),
        ("Windows", "11", "arm64", "Windows on ARM"),
        ("Windows", "11", "amd64", None),
    ],
)
def test_systems_without_wheels_are_rejected(monkeypatch, system, version, processor, expected_error):
    results = {"system": system, "machine": processor, "libc_ver": ("glibc", version), "mac_ver": (version,)}
    for name, result in results.items():
        monkeypatch.setattr(platform, name, lambda result=result: result)
    if system == "Windows":
        monkeypatch.setattr(sysconfig, "get_platform", lambda: f"win-{processor}")
    if expected_error:
        with pytest.raises(InstallError, match=expected_error):
            machine.check_system()
    else:
        assert machine.check_system() is None


@pytest.mark.parametrize(
    ("system", "processor", "gpu_list", "expected_error"),
    [
        ("Linux", "x86_64", "8.9, 580.65.06", None),
        ("Linux", "x86_64", "7.5, 591.44", None),
        ("Linux", "x86_64", "9.0, 580.1", None),
        ("Linux", "x86_64", "7.0, 580.65.06", "capability 7.0"),
        ("Linux", "x86_64", "10.0, 580.65.06", "capability 10.0"),
        ("Linux", "x86_64", "8.6, 550.54.14", "driver is 550"),
        ("Linux", "x86_64", "", "no GPU"),
        ("Linux", "aarch64", "12.1, 580.1", None),
        ("Linux", "aarch64", "8.0, 580.1", "capability 8.0"),
        ("Windows", "AMD64", "12.0, 591.44", None),
        ("Windows", "AMD64", "9.0, 591.44", "capability 9.0"),
        ("Darwin", "arm64", "", "no CUDA build"),
    ],
)
def test_cuda_is_installed_only_for_a_supported_gpu(tmp_path, monkeypatch, system, processor, gpu_list, expected_error):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: processor)
    write_program(tmp_path, "nvidia-smi", gpu_list)
    error = machine.get_cuda_error()
    assert expected_error in error if expected_error else error is None
