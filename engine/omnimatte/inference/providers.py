"""onnxruntime's execution providers, and sessions on them. This is the only module that imports onnxruntime."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable
from enum import StrEnum
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeAlias

from omnimatte.errors import DeviceError, InputError
from omnimatte.resources import count_cores

# onnxruntime and its WebGPU plug-in read this when they load. The API call alone can come after the first event.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()

Session: TypeAlias = onnxruntime.InferenceSession
_LOG_SEVERITY_FATAL = 4


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    webgpu = "webgpu"

    @classmethod
    def from_name(cls, name: str) -> "Device":
        if name not in cls.__members__:
            raise InputError(f"device {name!r}: expected one of {', '.join(cls)}")
        return cls(name)


class ProviderError(DeviceError):
    """An execution provider is not installed, or has no hardware to run on."""


GPU_DEVICES = (Device.cuda, Device.webgpu)  # in order of preference
PROVIDER_NAMES = {
    Device.cpu: "CPUExecutionProvider",
    Device.cuda: "CUDAExecutionProvider",
    Device.webgpu: "WebGpuExecutionProvider",
}
_REQUIREMENTS = {
    Device.cuda: "a GTX 16, RTX 20 or later GPU, driver 580 or later, and `python3 install.py --cuda`",
    Device.webgpu: "a GPU with a Vulkan, Direct3D 12 or Metal driver",
}


def get_version() -> str:
    return onnxruntime.__version__


def describe_start_failure(device: Device, cause: str | None = None) -> str:
    label = PROVIDER_NAMES[device].removesuffix("ExecutionProvider").replace("Gpu", "GPU")
    return f"{label} did not start{f' ({cause})' if cause else ''}: it needs {_REQUIREMENTS[device]}"


def summarize_error(error: Exception) -> str:
    """Return the start of the first line of onnxruntime's message, which can run to pages."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


@cache
def _load_cuda_libraries() -> None:
    if PROVIDER_NAMES[Device.cuda] not in onnxruntime.get_available_providers():
        if any(metadata.distributions(name="onnxruntime-gpu")):
            raise ProviderError("onnxruntime has overwritten onnxruntime-gpu; reinstall that with --force-reinstall")
        raise ProviderError("onnxruntime has no CUDA build for this platform")
    onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)
    if sys.platform == "win32":  # cuDNN loads further libraries by name, which `preload_dlls` omits
        nvidia_directory = Path(onnxruntime.__file__).parents[1] / "nvidia"
        os.environ["PATH"] += "".join(f";{nvidia_directory / name}" for name in ("cudnn/bin", "cu13/bin/x86_64"))
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures, and stdout carries the progress events
        onnxruntime.preload_dlls()


@cache
def _list_webgpu_adapters() -> list[onnxruntime.OrtEpDevice]:
    try:
        import onnxruntime_ep_webgpu
    except ImportError:
        raise ProviderError("WebGPU is not installed: `python3 install.py --webgpu` adds it") from None
    onnxruntime.set_default_logger_severity(_LOG_SEVERITY_FATAL)
    try:
        onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    except Exception as error:
        raise ProviderError(describe_start_failure(Device.webgpu, summarize_error(error))) from error
    return [adapter for adapter in onnxruntime.get_ep_devices() if adapter.ep_name == PROVIDER_NAMES[Device.webgpu]]


def _describe_gpus(adapters: Iterable[onnxruntime.OrtEpDevice]) -> list[str]:
    """Return the name and PCI id of each hardware GPU among `adapters`."""
    devices = (adapter.device for adapter in adapters)
    return sorted(
        {
            f"{device.metadata.get('Description', device.vendor)} {device.vendor_id:04x}:{device.device_id:04x}"
            for device in devices
            if device.type == onnxruntime.OrtHardwareDeviceType.GPU
        }
    )


def list_gpus() -> list[str]:
    """Describe the GPUs of the providers that have been loaded."""
    return _describe_gpus(onnxruntime.get_ep_devices())


def describe_webgpu_hardware() -> str:
    """Return the GPUs that WebGPU can use, and its version. Raise `ProviderError` if it has only software adapters."""
    if not (descriptions := _describe_gpus(adapters := _list_webgpu_adapters())):
        raise ProviderError("WebGPU found no GPU")
    return f"{'; '.join(descriptions)}, provider {adapters[0].ep_metadata.get('version')}"


def _make_session_options(use_all_cores: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_cores() if use_all_cores else 1  # otherwise frames run in parallel
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle sessions would spin on the cores
    options.enable_cpu_mem_arena = use_all_cores  # an arena keeps each network's peak allocation
    options.enable_mem_pattern = False  # it would keep an allocation plan for every crop size
    options.log_severity_level = _LOG_SEVERITY_FATAL
    return options


def create_session(model_path: Path, device: Device, use_all_cores: bool = False) -> Session:
    """Return a session that runs on `device`, or raise `DeviceError`."""
    options = _make_session_options(use_all_cores)
    providers: list[tuple[str, dict[str, str]]] | None = [(PROVIDER_NAMES[device], {})]
    if device == Device.cuda:
        _load_cuda_libraries()
        # Crops come in many sizes, and cuDNN's default is to time every algorithm for each.
        providers = [(PROVIDER_NAMES[device], {"cudnn_conv_algo_search": "HEURISTIC"})]
    elif device == Device.webgpu:
        if not (adapters := _list_webgpu_adapters()):
            raise ProviderError("WebGPU found no GPU")
        # The provider accepts one entry, and chooses the physical adapter itself, by this preference.
        options.add_provider_for_devices(adapters[:1], {"powerPreference": "high-performance"})
        providers = None
    try:
        session = Session(model_path.read_bytes(), options, providers, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no base class
        if device == Device.cpu:
            raise DeviceError(f"{model_path}: this model is damaged: {summarize_error(error)}") from error
        raise DeviceError(f"{model_path} did not load on {device}: {summarize_error(error)}") from error
    # onnxruntime lists CUDA on machines without a GPU, and then returns a CPU session.
    if PROVIDER_NAMES[device] not in session.get_providers():
        raise ProviderError(describe_start_failure(device))
    return session
