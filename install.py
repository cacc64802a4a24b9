#!/usr/bin/env python3
"""Install the Omnimatte engine into .venv in this directory, and its nodes into NUKE and Blender. Safe to repeat."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("install.py: needs Python 3.11 to 3.13, not " + sys.version.split()[0])

ROOT_DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT_DIRECTORY / "plugin"))

from omnimatte_install import InstallError, into_blender, into_nuke, locate, machine  # noqa: E402
from omnimatte_plugin.environment import ENGINE_RECORD  # noqa: E402

VENV_DIRECTORY = ROOT_DIRECTORY / ".venv"
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTENSION_ARCHIVE = ROOT_DIRECTORY / "dist" / "omnimatte-blender.zip"
HOSTS_RECORD = ROOT_DIRECTORY / "dist" / "hosts.json"  # where the nodes were installed, for --uninstall

Hosts = list[tuple[str, str]]  # "nuke" or "blender", and its directory or executable


def run_command(error_message: str, *command: object) -> None:
    if subprocess.run([str(argument) for argument in command], cwd=ROOT_DIRECTORY).returncode:
        raise InstallError(error_message)


def should_install_cuda(is_requested: bool | None) -> bool:
    """A machine without `nvidia-smi` may be installing for other machines, so there `--cuda` is not checked."""
    if is_requested is False or shutil.which("nvidia-smi") is None:
        return bool(is_requested)
    if (cuda_error := machine.get_cuda_error()) and is_requested:
        raise InstallError(f"--cuda: {cuda_error}")
    if cuda_error:
        print(f"The engine will not use CUDA: {cuda_error}. --webgpu adds support for other GPUs.")
    return not cuda_error


def create_virtual_environment() -> None:
    if not any(VENV_PYTHON.parent.glob("pip*")):
        error_message = "could not create .venv; on Debian or Ubuntu, install python3-venv"
        run_command(error_message, machine.find_supported_python(), "-m", "venv", VENV_DIRECTORY)
    elif not machine.is_supported_python(str(VENV_PYTHON)):
        raise InstallError(f"{VENV_DIRECTORY}: its Python is missing or unsupported; delete it and run this again")


def run_pip_install(*arguments: str) -> None:
    # Without --prefer-binary, pip would compile a library's newest release where only an older one has a wheel.
    pip_command = VENV_PYTHON, "-m", "pip", "install", "--quiet", "--prefer-binary"
    run_command("pip failed; its message is above", *pip_command, *arguments)


def install_engine(options: argparse.Namespace) -> None:
    machine.check_system()
    extras = [extra for extra in ("test", "train", "select") if vars(options)[extra]]
    needs_torch = bool(extras)
    if options.webgpu:
        extras.append("webgpu")
    if should_install_cuda(options.cuda):
        extras.append("cuda")
    create_virtual_environment()
    print("Installing into", VENV_DIRECTORY, "with the CUDA libraries (1.4 GB)" if "cuda" in extras else "", flush=True)
    if needs_torch and options.torch_index:
        run_pip_install(f"--index-url={options.torch_index}", "torch==2.13.0")
    elif needs_torch:
        print(machine.describe_torch_build(), flush=True)
    run_pip_install("-e", f".[{','.join(extras)}]" if extras else ".")
    print("Installed:", VENV_PYTHON.with_name("omnimatte"), flush=True)


def install_selection_model(python: Path) -> None:
    check_command = [str(python), "-I", "-m", "omnimatte", "check", "--selects", "obj1"]
    if subprocess.run(check_command, capture_output=True).returncode:
        error_message = "the selection model was not converted; the reason is above"
        run_command(error_message, python, "-I", "-m", "omnimatte_export", "sam")


def find_hosts() -> Hosts:
    def is_usable(path: Path) -> bool:
        try:
            return into_blender.is_supported_version(path)
        except (InstallError, OSError) as error:
            print("Skipped:", error)
            return False

    blender_paths = list(filter(is_usable, locate.find_blender_executables()))
    blender_paths = blender_paths or list(filter(is_usable, locate.find_blender_settings_directories()))
    nuke_hosts = [("nuke", str(directory)) for directory in locate.find_nuke_directories()]
    return nuke_hosts + [("blender", str(path)) for path in blender_paths]


def read_recorded_hosts() -> Hosts:
    return [tuple(host) for host in json.loads(HOSTS_RECORD.read_text())] if HOSTS_RECORD.exists() else []


def install_nodes(hosts: Hosts, python: Path) -> None:
    ENGINE_RECORD.write_text(str(python), "utf-8")
    into_blender.build_extension(EXTENSION_ARCHIVE, python)
    errors = []
    for name, path in hosts:
        try:
            if name == "nuke":
                print(into_nuke.install_plugin(Path(path)))
            else:
                print(into_blender.install_extension(Path(path), EXTENSION_ARCHIVE))
            HOSTS_RECORD.write_text(json.dumps(sorted({*read_recorded_hosts(), (name, path)})))
        except (InstallError, OSError) as error:  # a failure in one host must not skip the others
            errors.append(str(error))
    if errors:
        raise InstallError("; ".join(errors))
    if not hosts:
        print("Found no NUKE, and no Blender 4.5 or later. Name them with --nuke DIR or --blender DIR.")


def uninstall_all(hosts: Hosts) -> None:
    for name, path in dict.fromkeys(hosts):
        uninstall = into_nuke.uninstall_plugin if name == "nuke" else into_blender.uninstall_extension
        print(uninstall(Path(path)))
    for generated_path in (ENGINE_RECORD, HOSTS_RECORD, EXTENSION_ARCHIVE):
        generated_path.unlink(missing_ok=True)
    if VENV_DIRECTORY.is_dir():
        shutil.rmtree(VENV_DIRECTORY)
    print("Uninstalled. Your layers and presets were not changed.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def add_flag(name: str, description: str) -> None:
        parser.add_argument(name, action="store_true", help=description)

    def add_directory_list(name: str, description: str) -> None:
        parser.add_argument(name, action="append", default=[], metavar="DIR", type=Path, help=description)

    add_flag("--demo", "then split the demo shot")
    add_flag("--test", "add PyTorch and the test tools, and run the tests; does not search for hosts")
    add_flag("--train", "add PyTorch, for omnimatte-train")
    add_flag("--select", "add selection by click: PyTorch, and SAM 2.1 in your cache")
    parser.add_argument("--torch-index", metavar="URL", help="install PyTorch from this package index")
    cuda_help = "add the CUDA libraries (1.4 GB); by default, if the GPU and its driver can use them"
    parser.add_argument("--cuda", action=argparse.BooleanOptionalAction, help=cuda_help)
    add_flag("--webgpu", "add onnxruntime's WebGPU provider, for AMD, Intel and Apple GPUs")
    add_directory_list("--nuke", "a .nuke directory, or one on NUKE_PATH")
    add_directory_list("--blender", "Blender's program directory, or its settings directory")
    parser.add_argument("--python", type=Path, help="use the engine that this Python already has, and create no .venv")
    add_flag("--uninstall", "remove the nodes from the hosts, and delete .venv")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    named_hosts = [
        (name, str(path.expanduser().absolute())) for name in ("nuke", "blender") for path in vars(options)[name]
    ]
    if options.uninstall:
        uninstall_all(named_hosts + read_recorded_hosts())
        return
    for path in options.blender:
        if not path.expanduser().exists():
            raise InstallError(f"{path}: no such directory")
    if options.python and options.webgpu:
        raise InstallError("--webgpu installs into .venv; with --python, use its pip to install onnxruntime-ep-webgpu")
    python = options.python.absolute() if options.python else VENV_PYTHON
    if options.python:
        run_command(f"{python} has no Omnimatte", python, "-I", "-m", "omnimatte", "--version")
    else:
        install_engine(options)
    if options.select:
        install_selection_model(python)
    if named_hosts or not options.test:
        install_nodes(named_hosts or find_hosts(), python)
    if options.demo:
        run_command("the demo failed", python, "-m", "omnimatte", "demo")
    if options.test:
        os.environ["OMP_NUM_THREADS"] = "1"  # each of the two test processes gets one core
        pytest_options = "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"
        run_command("the tests failed", python, "-m", "pytest", *pytest_options)


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (InstallError, OSError) as install_error:
        sys.exit(f"install.py: {install_error}")
