"""Loading networks: choosing their device and precision, and keeping them loaded between commands."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from omnimatte.errors import DeviceError
from omnimatte.inference.network import MODELS_DIRECTORY, Network
from omnimatte.inference.providers import (
    GPU_DEVICES,
    Device,
    ProviderError,
    create_session,
    describe_start_failure,
    get_version,
    summarize_error,
)
from omnimatte.inference.validation import check_webgpu, is_equivalent, make_test_feeds

__all__ = [
    "MODELS_DIRECTORY",
    "Device",
    "Network",
    "enable_model_cache",
    "get_float16_path",
    "get_version",
    "load_cached",
    "load_network",
    "load_networks",
]

Loaded = TypeVar("Loaded")
SelfTest = Callable[[Sequence[Network]], object]

_PROBE_MODEL = MODELS_DIRECTORY / "fusion.onnx"  # the quickest to load
_model_cache: dict[object, tuple[object, Any]] | None = None


def enable_model_cache() -> None:
    """From now on, keep models loaded for later commands of this process."""
    global _model_cache
    _model_cache = {}


def load_cached(paths: Sequence[Path], device: Device, load: Callable[[], Loaded]) -> Loaded:
    """Return `load()`, which reads `paths`. The cache keeps the last of each file name, until its files change."""
    if _model_cache is None or not all(map(Path.is_file, paths)):
        return load()
    key = load.__qualname__, paths[0].name
    version = [(path, path.stat().st_ctime_ns, path.stat().st_mtime_ns, device) for path in paths]
    if key not in _model_cache or _model_cache[key][0] != version:
        _model_cache[key] = version, load()
    return _model_cache[key][1]


def get_float16_path(model_path: Path) -> Path:
    return model_path.parent / "float16" / model_path.name


def _choose_precision(model_path: Path, device: Device) -> Network:
    """Return the float16 model if there is one and it agrees with float32 on this GPU, or else the model itself."""
    if (float16_path := get_float16_path(model_path)).exists():
        with contextlib.suppress(DeviceError):
            if is_equivalent(network := Network(float16_path, device), model_path):
                return network
    return Network(model_path, device)


def _load_on_gpu(model_paths: Sequence[Path], device: Device, self_test: SelfTest) -> list[Network]:
    try:
        create_session(_PROBE_MODEL, device)  # most machines without this GPU fail here, at little cost
        networks = [_choose_precision(path, device) for path in model_paths]
        self_test(networks)
    except ProviderError:
        raise
    except Exception as error:
        raise DeviceError(describe_start_failure(device, summarize_error(error))) from error
    return networks


def load_networks(
    model_paths: Sequence[Path],
    device: Device,
    self_test: SelfTest,
    cpu_model_paths: Sequence[Path] = (),
    use_all_cores: bool = False,
    supports_webgpu: bool = True,
) -> list[Network]:
    """Load all `model_paths` on one device. `self_test` runs them, to prove that a GPU works.

    On the CPU, `cpu_model_paths` replace them if given, and `use_all_cores` suits networks that run one call at a time.
    Without `supports_webgpu`, `Device.webgpu` gives the CPU.
    """
    for path in model_paths:
        if not path.is_file():
            remedy = "; reinstall Omnimatte" if MODELS_DIRECTORY in path.parents else ""
            raise DeviceError(f"{path}: this model is missing{remedy}")
    gpu_errors = []
    for gpu in GPU_DEVICES:
        if device not in (gpu, Device.auto) or (gpu == Device.webgpu and not supports_webgpu):
            continue
        try:
            if gpu == Device.webgpu and device == Device.auto:
                check_webgpu()
            return _load_on_gpu(model_paths, gpu, self_test)
        except DeviceError as error:
            if device == gpu:
                raise DeviceError(f"--device {gpu}: {error}") from error
            gpu_errors.append(str(error))
    gpu_error = "; ".join(gpu_errors) or None
    networks = [Network(path, Device.cpu, gpu_error, use_all_cores) for path in cpu_model_paths or model_paths]
    if MODELS_DIRECTORY not in model_paths[0].parents:
        _ = [network.session for network in networks]  # a user's damaged model fails now, before any long work
    return networks


def load_network(model_path: Path, device: Device) -> Network:
    """Load a network that has one input, or return the one that is already loaded."""

    def run_self_test(networks: Sequence[Network]) -> None:
        networks[0].run_batch(make_test_feeds(networks[0]))

    def load_model() -> Network:
        return load_networks([model_path], device, run_self_test)[0]

    return load_cached([model_path], device, load_model)
