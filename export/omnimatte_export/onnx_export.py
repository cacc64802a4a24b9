"""Writing a network as the single ONNX file that the engine loads."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from omnimatte.files import write_atomically
from omnimatte.inference import runtime
from torch import Tensor, nn

OPSET = 19  # from 22 on, onnxruntime leaves some operators on the CPU
# These stay in float32 in a float16 model. The squares in a normalisation could overflow.
_FLOAT32_OPERATORS = ["Mul", "ReduceMean", "Sqrt", "Reciprocal", "Resize"]


def _save_model(model: onnx.ModelProto, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        onnx.save_model(model, temporary_path, format="protobuf")


def export_image_network(
    network: nn.Module,
    example_inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    path: Path,
    grid_shape: tuple[int, int],
    metadata: dict[str, str] | None = None,
) -> None:
    """Export a network whose inputs are (batch, channels, height, width) images of any size.

    Each example's height and width are one multiple of `grid_shape`. That multiple is fixed, and the grid's rows and
    columns are dynamic, as is the batch size.
    """
    batch = torch.export.Dim("batch")
    rows, columns = torch.export.Dim("rows", min=2), torch.export.Dim("columns", min=2)
    # torch.export fixes an axis whose example has size 1.
    example_inputs = {name: torch.cat([example[:1]] * 2) for name, example in example_inputs.items()}
    dynamic_axes = {}
    for example in example_inputs.values():
        multiple = example.shape[2] // grid_shape[0]
        axes = {2: multiple * rows, 3: multiple * columns} if multiple > 1 else {2: rows, 3: columns}
        dynamic_axes[example] = {0: batch, **axes}
    export_network(network, example_inputs, output_names, path, dynamic_axes, metadata)


def export_network(
    network: nn.Module,
    example_inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    path: Path,
    dynamic_axes: Mapping[Tensor, Mapping[int, object]],
    metadata: dict[str, str] | None = None,
) -> None:
    """Export any network. `dynamic_axes` maps an example tensor to the `torch.export.Dim` of each dynamic axis."""
    arguments, shapes = tuple(example_inputs.values()), torch.export.ShapesCollection()
    for example in dynamic_axes.keys() & arguments:
        shapes[example] = dynamic_axes[example]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval().to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
            arguments,
            input_names=list(example_inputs),
            output_names=list(output_names),
            dynamic_shapes=shapes.dynamic_shapes(network, arguments),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for element in (graph, *graph.node, *graph.value_info, *graph.input, *graph.initializer):
        del element.metadata_props[:]  # stack traces, with the paths of the exporting machine
    onnx.helper.set_model_props(model, metadata or {})
    _save_model(model, path)


def write_float16_model(model_path: Path) -> None:
    """Write the float16 model, for a GPU, of the float32 one at `model_path`."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(model_path), keep_io_types=True, op_block_list=_FLOAT32_OPERATORS)
    float16_path = runtime.get_float16_path(model_path)
    float16_path.parent.mkdir(exist_ok=True)
    _save_model(model, float16_path)
