"""The real WebGPU provider on a software Vulkan driver. `.ci/webgpu` installs both, and runs this file."""

import os
from dataclasses import replace

import omnimatte
import pytest
from omnimatte.cli.doctor import MIN_PSNR, compute_worst_psnr
from omnimatte.inference import batching, validation
from omnimatte.inference.runtime import MODELS_DIRECTORY
from support import write_crossing_shot

pytestmark = pytest.mark.skipif("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER" not in os.environ, reason="run by .ci/webgpu")


@pytest.fixture(autouse=True)
def limit_batches(monkeypatch):
    """A software driver computes every padding image of a batch in full, so only small crops are batched."""
    monkeypatch.setattr(batching, "CONFIG", replace(batching.CONFIG, max_batch_size=2, max_batch_pixels=2**14))


def test_webgpu_layers_agree_with_the_cpu(tmp_path):
    plate, masks = write_crossing_shot(tmp_path)
    cpu_result, gpu_result = (
        omnimatte.split(plate, masks["front"], tmp_path / device, device=device, frames=(1, 2))
        for device in ("cpu", "webgpu")
    )
    assert gpu_result.device == "webgpu"
    assert compute_worst_psnr(cpu_result, gpu_result) >= MIN_PSNR


@pytest.mark.parametrize(
    ("config", "expected_rejection"),
    [
        ({"min_webgpu_speedup": 1e6}, "times the speed of one core"),
        ({"min_webgpu_speedup": 0, "max_output_error": 0}, "results differ"),
        ({"min_webgpu_speedup": 0}, None),
    ],
)
def test_trial_accepts_only_a_fast_adapter_that_agrees(monkeypatch, config, expected_rejection):
    model_path = MODELS_DIRECTORY / "fusion.onnx"  # it has the fewest shaders to compile
    monkeypatch.setattr(validation, "_TIMED_MODEL", model_path)
    monkeypatch.setattr(validation, "_COMPARED_MODELS", [model_path])
    monkeypatch.setattr(validation, "CONFIG", replace(validation.CONFIG, timing_side=8, **config))
    rejection = validation._run_trial()
    assert expected_rejection in rejection if expected_rejection else rejection is None


def test_auto_ignores_a_software_adapter():
    with pytest.raises(omnimatte.DeviceError, match="found no GPU"):
        validation.check_webgpu()
