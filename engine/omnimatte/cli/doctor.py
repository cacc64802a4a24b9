"""Reports of what is installed, whether it runs, and how fast."""

import hashlib
import os
import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np

from omnimatte.api import Result
from omnimatte.errors import DeviceError
from omnimatte.imaging import Size
from omnimatte.inference import providers, runtime, validation
from omnimatte.inference.runtime import Device
from omnimatte.matting import coarse_matte, crgnn, silhouette
from omnimatte.media.exr_reader import read_parts
from omnimatte.resources import choose_worker_count, count_cores, get_free_memory
from omnimatte.select import sam
from omnimatte.separation import mattes

MIN_PSNR = 40  # dB. A GPU has other tiles and rounds differently, so its pixels are close to the CPU's, not equal.
_HD_SIZE = Size(1920, 1080)  # the benchmark goes up to the default job count for this size
_LIBRARIES = ("numpy", "opencv-python-headless", "OpenImageIO", "opencolorio", "av")


def _describe_models(paths: Sequence[Path], location: Path) -> str:
    content = b"".join(path.read_bytes() for path in paths)
    return f"runs; {len(content) / 1e6:.1f} MB, sha256 {hashlib.sha256(content).hexdigest()[:12]}, {location}"


def _check_selection_model(device: Device) -> str:
    directory = sam.get_model_directory()
    if not directory.exists():
        return f"not in {directory}; `python3 install.py --select` adds it"
    model = sam.Sam.load(None, device)
    model.run_self_test()
    return f"runs, at {model.size}; {directory}"


def _describe_versions() -> dict[str, str]:
    return {
        "omnimatte": metadata.version("omnimatte"),
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "onnxruntime": f"{runtime.get_version()}, telemetry off",
    }


def collect_diagnostics() -> dict[str, str]:
    """Run every model on the device that `auto` chooses. Raise `DeviceError` if one is missing or fails."""
    validation.clear_webgpu_verdict()
    first_network = runtime.load_network(silhouette.MODEL_PATH, Device.auto)
    device = first_network.device
    other_networks = [runtime.load_network(path, device) for path in (*mattes.ENSEMBLE_PATHS, coarse_matte.MODEL_PATH)]
    for network in (first_network, *other_networks):
        network.run_batch(validation.make_test_feeds(network))
    crgnn.Crgnn.load(crgnn.MODEL_DIRECTORY, device).run_self_test()
    return {
        **_describe_versions(),
        **{library: metadata.version(library) for library in _LIBRARIES},
        "colour config": os.environ.get("OCIO") or "built-in ACES studio config",
        "device": first_network.description,
        "separator": _describe_models(mattes.ENSEMBLE_PATHS, mattes.MODEL_PATH),
        "silhouette": _describe_models([silhouette.MODEL_PATH], silhouette.MODEL_PATH),
        "survey": _describe_models([coarse_matte.MODEL_PATH], coarse_matte.MODEL_PATH),
        "matting": _describe_models(sorted(crgnn.MODEL_DIRECTORY.glob("*.onnx")), crgnn.MODEL_DIRECTORY),
        "selection": _check_selection_model(device),
    }


def compute_worst_psnr(first: Result, second: Result) -> float:
    """Return the lowest PSNR in dB, over all frames, of the clean plate and each layer. NaN pixels give 0 dB."""
    part_names = ["clean", *first.layers]
    squared_errors = [
        np.mean((first_part.clip(0, 1) - second_part.clip(0, 1)) ** 2)
        for frame, path in first.files.items()
        for first_part, second_part in zip(
            read_parts(path, part_names), read_parts(second.files[frame], part_names), strict=True
        )
    ]
    return float(-10 * np.log10(np.nan_to_num(squared_errors, nan=1).max() + 1e-12))


def compare_results(reference: Result, result: Result) -> str:
    """Describe how closely `result` agrees with `reference`. Raise `DeviceError` if it is under `MIN_PSNR`."""
    psnr = compute_worst_psnr(reference, result)
    if psnr < MIN_PSNR:
        raise DeviceError(
            f"the pixels of {result.device} and {reference.device} differ, at {psnr:.0f} dB;"
            " use --device cpu, and please report it"
        )
    return f"agrees to {psnr:.0f} dB"


def _describe_hardware() -> dict[str, str]:
    hardware = {"processor": f"{count_cores()} cores, {get_free_memory() / 1e9:.0f} GB free"}
    if gpu_descriptions := providers.list_gpus():
        hardware["GPUs"] = "; ".join(gpu_descriptions)
    return hardware


def run_benchmark(split: Callable[..., Result]) -> dict[str, str]:
    """Time `split(output_directory, device, jobs=...)` on the CPU for each job count, and on each GPU that works."""
    max_jobs = choose_worker_count(_HD_SIZE)
    job_counts = sorted({max_jobs, *(2**exponent for exponent in range(max_jobs.bit_length()))})
    configurations = [(Device.cpu, jobs) for jobs in job_counts]
    gpu_errors = {}
    for gpu in providers.GPU_DEVICES:
        try:
            runtime.load_network(silhouette.MODEL_PATH, gpu)
            configurations.append((gpu, max_jobs))
        except DeviceError as error:
            gpu_errors[str(gpu)] = f"not run: {error.__cause__ or error}"

    timings: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as directory:
        runs: list[tuple[Result, float]] = []
        for device, jobs in configurations:
            start_time = time.monotonic()
            result = split(Path(directory) / f"{device}-{jobs}", device, jobs=jobs)
            seconds = time.monotonic() - start_time
            fields = [f"{seconds:.1f} s", f"{len(result.files) / seconds:.2f} frames a second"]
            if runs:
                reference, reference_seconds = runs[0]
                fields += [f"speedup {reference_seconds / seconds:.2f}", compare_results(reference, result)]
            runs.append((result, seconds))
            timings[f"{device}, --jobs {jobs}"] = ", ".join(fields)
    return _describe_versions() | _describe_hardware() | timings | gpu_errors
