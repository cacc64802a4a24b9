import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from omnimatte import DeviceError
from omnimatte.inference import providers, runtime, validation
from omnimatte.inference.runtime import MODELS_DIRECTORY, Device
from omnimatte.separation.features import CHANNEL_COUNT
from omnimatte.separation.mattes import MODEL_PATH


def test_auto_reports_the_provider_that_runs():
    network = runtime.load_network(MODEL_PATH, Device.auto)
    assert network.session.get_providers()[0] == providers.PROVIDER_NAMES[network.device]
    assert network.device != Device.cpu or ("CUDA" in network.description and "WebGPU" in network.description)
    assert network(np.zeros((CHANNEL_COUNT, 32, 48), np.float32)).shape == (4, 32, 48)


def test_missing_model_error_names_the_file(tmp_path):
    with pytest.raises(DeviceError, match=r"missing\.onnx"):
        runtime.load_network(tmp_path / "missing.onnx", Device.cpu)


def test_telemetry_is_disabled_before_onnxruntime_loads_and_torch_is_not_imported():
    program = """
import os, sys
def print_setting_on_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(print_setting_on_import)
import omnimatte.cli.app
print("torch" in sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["1", "False"]


@pytest.mark.parametrize(("float16_name", "is_used"), [("separator.onnx", True), ("separator-surf.onnx", False)])
def test_float16_model_is_used_only_if_it_agrees(tmp_path, float16_name, is_used):
    model_path = shutil.copyfile(MODELS_DIRECTORY / "separator.onnx", tmp_path / "model.onnx")
    float16_path = runtime.get_float16_path(model_path)
    float16_path.parent.mkdir()
    shutil.copyfile(MODELS_DIRECTORY / "float16" / float16_name, float16_path)
    assert runtime._choose_precision(model_path, Device.cpu).path == (float16_path if is_used else model_path)


def test_webgpu_without_its_package_is_rejected_with_a_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
    monkeypatch.setattr(providers, "_list_webgpu_adapters", providers._list_webgpu_adapters.__wrapped__)
    with pytest.raises(DeviceError, match=r"--device webgpu: .*install\.py --webgpu"):
        runtime.load_network(MODEL_PATH, Device.webgpu)


@pytest.fixture
def trial_results(tmp_path, monkeypatch):
    """Mock a GPU whose successive trials return, or raise, the items of this list."""
    results = []

    def run_trial():
        if isinstance(result := results.pop(0), BaseException):
            raise result
        return result

    monkeypatch.setattr(validation, "_get_verdict_directory", lambda: tmp_path / "verdicts")
    monkeypatch.setattr(validation, "_run_trial", run_trial)
    monkeypatch.setattr(providers, "describe_webgpu_hardware", lambda: "first GPU")
    return results


def test_webgpu_trial_runs_once_for_each_gpu(trial_results, monkeypatch):
    trial_results += ["too slow", None]
    for _ in range(2):
        with pytest.raises(DeviceError, match="too slow"):
            validation.check_webgpu()
    monkeypatch.setattr(providers, "describe_webgpu_hardware", lambda: "second GPU")
    for _ in range(2):
        validation.check_webgpu()
    assert not trial_results


def test_webgpu_trial_is_repeated_after_a_cancel_or_a_damaged_verdict(trial_results):
    trial_results += [KeyboardInterrupt(), None, None]
    with pytest.raises(KeyboardInterrupt):
        validation.check_webgpu()
    validation.check_webgpu()
    validation._get_verdict_path().write_text("")
    validation.check_webgpu()
    assert not trial_results
