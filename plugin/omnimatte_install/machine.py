"""Checks that the engine's dependencies have wheels for this machine, before any is downloaded."""

import platform
import shutil
import subprocess
import sys
import sysconfig

from omnimatte_install import InstallError

PYTHON_VERSIONS = ("3.13", "3.12", "3.11")  # as `requires-python` in pyproject.toml
MIN_MACOS_VERSION, MIN_DRIVER_VERSION = 14, 580
MIN_GLIBC_VERSION, MIN_ARM_GLIBC_VERSION = "2.28", "2.34"

# The compute capabilities for which each wheel of onnxruntime-gpu 1.32 has kernels; the wheels contain no PTX.
# A kernel also runs on the later minor versions of its major version.
_CUDA_KERNELS = {
    ("Linux", "x86_64"): ((7, 5), (8, 0), (9, 0), (12, 0)),
    ("Linux", "aarch64"): ((8, 7), (9, 0), (10, 0), (11, 0), (12, 0)),
    ("Windows", "AMD64"): ((7, 5), (8, 0), (12, 0)),
}


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def _read_output(*command: str) -> str:
    """Return the standard output of `command`, or an empty string if it fails."""
    try:
        process = subprocess.run(command, capture_output=True, text=True)
    except OSError:
        return ""
    return "" if process.returncode else process.stdout.strip()


def is_supported_python(python: str) -> bool:
    return _read_output(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')") in PYTHON_VERSIONS


def find_supported_python() -> str:
    """Return the running interpreter if its version is supported, or else a supported one on PATH."""
    for python in (sys.executable, *(shutil.which(f"python{version}") for version in PYTHON_VERSIONS)):
        if python and is_supported_python(python):
            return python
    supported = f"{PYTHON_VERSIONS[-1]} to {PYTHON_VERSIONS[0]}"
    raise InstallError(f"needs Python {supported}, not {platform.python_version()}; install one")


def check_system() -> None:
    """Raise `InstallError` if pip would have to compile a dependency on this system."""
    if sys.maxsize < 2**32:
        raise InstallError("needs a 64-bit Python")
    if platform.system() == "Linux":
        library, version = platform.libc_ver()
        required = MIN_ARM_GLIBC_VERSION if platform.machine() == "aarch64" else MIN_GLIBC_VERSION
        if library != "glibc" or _parse_version(version) < _parse_version(required):
            raise InstallError(f"needs glibc {required} or later, not {library or 'musl'} {version}")
    if platform.system() == "Darwin":
        if _parse_version(version := platform.mac_ver()[0]) < (MIN_MACOS_VERSION,):
            raise InstallError(f"needs macOS {MIN_MACOS_VERSION} or later, not {version}")
        if platform.machine() != "arm64":
            raise InstallError("OpenTimelineIO has no build for Intel Macs; on Apple silicon, use an arm64 Python")
    if sysconfig.get_platform() == "win-arm64":
        raise InstallError("isal and OpenColorIO have no build for Windows on ARM")


def get_cuda_error() -> str | None:
    """Return the reason why onnxruntime cannot use CUDA on this machine, or None if it can."""
    if (kernels := _CUDA_KERNELS.get((platform.system(), platform.machine()))) is None:
        return "onnxruntime has no CUDA build for this platform"
    gpu_list = _read_output("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
    if not gpu_list:
        return "nvidia-smi lists no GPU"
    capability, driver = (field.strip() for field in gpu_list.splitlines()[0].split(","))
    if not any(kernel <= _parse_version(capability) < (kernel[0] + 1,) for kernel in kernels):
        return f"onnxruntime has no kernels for compute capability {capability} on {platform.system()}"
    if _parse_version(driver) < (MIN_DRIVER_VERSION,):
        return f"the NVIDIA driver is {driver}, and CUDA needs {MIN_DRIVER_VERSION} or later"
    return None


def describe_torch_build() -> str:
    """Return one line on what PyPI's build of PyTorch provides on this system."""
    return {
        "Linux": "PyPI's PyTorch takes 5.2 GB, with CUDA; --torch-index chooses a smaller build",
        "Windows": "PyPI's PyTorch fits and trains on the CPU only; --torch-index chooses a CUDA build",
    }.get(platform.system(), "PyTorch fits and trains on the CPU here")
