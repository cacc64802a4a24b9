"""Checking a GPU's results against the CPU's, and the trial by which `auto` accepts or rejects WebGPU."""

import contextlib
import json
import re
import timeit
from importlib import metadata
from pathlib import Path

import numpy as np
import platformdirs
import xxhash

from omnimatte.errors import DeviceError
from omnimatte.imaging import Array
from omnimatte.inference import providers
from omnimatte.inference.config import CONFIG
from omnimatte.inference.network import MODELS_DIRECTORY, Network
from omnimatte.inference.providers import Device
from omnimatte.resources import count_cores

_TIMED_MODEL = MODELS_DIRECTORY / "separator.onnx"
_COMPARED_MODELS = (  # one of each architecture
    _TIMED_MODEL,
    *(MODELS_DIRECTORY / f"{name}.onnx" for name in ("silhouette", "fusion")),
    *(MODELS_DIRECTORY / "crgnn" / f"{name}.onnx" for name in ("encoder", "graph", "decoder")),
)


def make_test_feeds(network: Network, dynamic_size: int = 32) -> dict[str, Array]:
    """Return float32 noise in [0, 1) for each input, as a batch of one. Axis "4*rows" gets 4 * `dynamic_size`."""

    def get_axis_size(axis: int | str) -> int:
        if isinstance(axis, int):
            return axis
        multiple = re.match(r"(\d+)\*", axis)
        return dynamic_size * (int(multiple[1]) if multiple else 1)

    random = np.random.default_rng(0)
    return {
        graph_input.name: random.random((1, *map(get_axis_size, graph_input.shape[1:])), np.float32)
        for graph_input in network.session.get_inputs()
    }


def is_equivalent(network: Network, reference_path: Path) -> bool:
    """Return whether `network` gives the outputs that the model at `reference_path` gives on the CPU."""
    reference = Network(reference_path, Device.cpu)
    feeds = make_test_feeds(reference)
    actual, expected = network.run_batch(feeds), reference.run_batch(feeds)
    return all(np.abs(actual[name] - expected[name]).max() < CONFIG.max_output_error for name in expected)


def _measure_run_seconds(network: Network) -> float:
    feeds = make_test_feeds(network, CONFIG.timing_side)
    # The first run compiles shaders, so it is one more than those that count.
    return min(timeit.repeat(lambda: network.run_batch(feeds), number=1, repeat=1 + CONFIG.timing_run_count))


def _run_trial() -> str | None:
    """Return the reason not to use WebGPU, or None."""
    try:
        cpu_seconds, gpu_seconds = (
            _measure_run_seconds(Network(_TIMED_MODEL, device)) for device in (Device.cpu, Device.webgpu)
        )
        required_speedup = CONFIG.min_webgpu_speedup * max(1, CONFIG.network_time_fraction * count_cores())
        if (speedup := cpu_seconds / gpu_seconds) < required_speedup:
            return f"WebGPU has {speedup:.1f} times the speed of one core, and needs {required_speedup:.1f} to gain"
        for path in _COMPARED_MODELS:
            if not is_equivalent(Network(path, Device.webgpu), path):
                return f"WebGPU's results differ from the CPU's in {path.name}"
    except DeviceError as error:
        return str(error)
    return None


def _get_verdict_directory() -> Path:
    return platformdirs.user_cache_path("omnimatte", False) / "webgpu-trials"


def _write_verdict(path: Path, rejection: str | None) -> None:
    with contextlib.suppress(OSError):  # a read-only home directory only costs a trial on each run
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(rejection))


def _get_verdict_path() -> Path:
    """There is a file for each kind of machine, since a studio's home directories are shared between them."""
    key = providers.describe_webgpu_hardware(), count_cores(), providers.get_version(), metadata.version("omnimatte")
    return _get_verdict_directory() / f"{xxhash.xxh3_64_hexdigest(repr(key).encode())}.json"


def clear_webgpu_verdict() -> None:
    """Have the next `check_webgpu` repeat the trial."""
    with contextlib.suppress(DeviceError, OSError):
        _get_verdict_path().unlink()


def check_webgpu() -> None:
    """Raise `DeviceError` unless WebGPU has real hardware that agrees with the CPU and is faster.

    The trial runs once for each combination of hardware and versions, and its verdict is kept in the user's cache.
    """
    verdict_path = _get_verdict_path()
    try:
        rejection = json.loads(verdict_path.read_text())
    except (OSError, ValueError):
        # A driver that crashes the process must not do so on every run.
        _write_verdict(verdict_path, "WebGPU's trial did not finish; `omnimatte doctor` repeats it")
        try:
            rejection = _run_trial()
        except BaseException:
            clear_webgpu_verdict()
            raise
        _write_verdict(verdict_path, rejection)
    if rejection:
        raise DeviceError(rejection)
