import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from omnimatte.inference import providers, validation
from omnimatte.inference.runtime import MODELS_DIRECTORY, Device, Network, get_float16_path

TESTS_DIRECTORY = Path(__file__).parents[2]
MODEL_NAMES = sorted(path.relative_to(MODELS_DIRECTORY).as_posix() for path in MODELS_DIRECTORY.rglob("*.onnx"))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_shipped_model_gives_each_image_of_a_batch_its_own_result(name):
    network = Network(MODELS_DIRECTORY / name, Device.cpu)
    first = validation.make_test_feeds(network, 4 if "crgnn" in name else 32)
    second = {input_name: feed / 2 for input_name, feed in first.items()}
    outputs = network.run_batch({key: np.concatenate([first[key], second[key]]) for key in first})
    assert network.takes_batches
    for index, feeds in enumerate([first, second]):
        for output_name, expected in network.run_batch(feeds).items():
            np.testing.assert_allclose(outputs[output_name][index], expected[0], atol=1e-3)


@pytest.mark.parametrize("name", sorted(path.name for path in MODELS_DIRECTORY.glob("float16/*.onnx")))
def test_float16_model_agrees_with_its_float32_model(name):
    model_path = MODELS_DIRECTORY / name
    assert validation.is_equivalent(Network(get_float16_path(model_path), Device.cpu), model_path)
    assert get_float16_path(model_path).stat().st_size < 0.6 * model_path.stat().st_size


def find_image_nodes(model_path):
    """Return the names of the nodes that depend on an input's values. The others only compute shapes."""
    graph = onnx.load(model_path).graph
    image_tensors, node_names = {graph_input.name for graph_input in graph.input}, set()
    for node in graph.node:
        if node.op_type != "Shape" and not image_tensors.isdisjoint(node.input):
            node_names.add(node.name)
            image_tensors.update(node.output)
    return node_names


@pytest.mark.skipif(
    sys.platform != "linux"
    or "CUDAExecutionProvider" not in providers.onnxruntime.get_available_providers()
    or not shutil.which("cc"),
    reason="needs onnxruntime-gpu on Linux, and a C compiler",
)
def test_cuda_provider_leaves_only_shape_nodes_on_the_cpu(tmp_path, sam_directory):
    model_paths = [
        *MODELS_DIRECTORY.rglob("*.onnx"),
        *sam_directory.glob("*.onnx"),
        TESTS_DIRECTORY / "engine/fitted/version-1.onnx",
    ]
    output = subprocess.check_output([sys.executable, TESTS_DIRECTORY / "cuda_placement.py", tmp_path, *model_paths])
    placements = json.loads(output)
    for path in model_paths:
        nodes_by_provider = placements[str(path)]
        assert nodes_by_provider["CUDAExecutionProvider"]
        assert find_image_nodes(path).isdisjoint(nodes_by_provider.get("CPUExecutionProvider", [])), path


def test_webgpu_trial_names_only_shipped_models():
    assert all(path.is_file() for path in validation._COMPARED_MODELS)
