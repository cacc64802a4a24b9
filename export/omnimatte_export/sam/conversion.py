"""Converting SAM 2.1's published weights to the directory of ONNX graphs that the engine loads."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from omnimatte.errors import InputError
from omnimatte.files import convert_write_errors
from omnimatte.progress import Progress
from omnimatte.select.sam import CPU_INPUT_SIZE, FULL_INPUT_SIZE, MODEL_FORMAT
from torch import Tensor

from omnimatte_export.onnx_export import export_network
from omnimatte_export.sam import graphs

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import

import transformers

MODEL_ID = "facebook/sam2.1-hiera-tiny"
_CREDIT = "SAM 2.1 Hiera tiny, by Meta (Ravi et al. 2024), Apache-2.0. Converted to ONNX; the weights are unchanged."
_EXAMPLE_SIDE = 512  # of the image that is traced
_SIDE_MULTIPLE = 32

DynamicAxes = dict[Tensor, dict[int, object]]


class _GraphSpec(NamedTuple):
    """The input and output names are those of stored graphs."""

    module_class: type[graphs.SamGraph]
    example_inputs: dict[str, Tensor]
    output_names: list[str]


def load_model(directory: Path | None = None) -> Any:
    """Load the `transformers` model from `directory`, or else from Hugging Face."""
    if directory is not None and not (directory / "config.json").is_file():
        raise InputError(f"{directory}: has no config.json, so it is not a copy of {MODEL_ID}")
    source = directory or MODEL_ID
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.Sam2VideoModel.from_pretrained(source, use_safetensors=True, attn_implementation="eager")
    except OSError as error:
        raise InputError(f"{source}: cannot be loaded: {str(error).splitlines()[0]}") from error


def _build_graph_specs() -> tuple[dict[str, _GraphSpec], DynamicAxes]:
    """Return the graphs by their file stems, and the dynamic axes of all their example inputs."""
    side, dynamic = torch.export.Dim("side", min=4), torch.export.Dim.DYNAMIC
    dynamic_axes: DynamicAxes = {}

    def make_image(*leading_shape: int, stride: int) -> Tensor:
        """A square feature map of dynamic size. With two leading axes, the first is dynamic too."""
        example = torch.zeros(1, *leading_shape, _EXAMPLE_SIDE // stride, _EXAMPLE_SIDE // stride)
        dynamic_axes[example] = {example.ndim - offset: _SIDE_MULTIPLE // stride * side for offset in (1, 2)}
        if len(leading_shape) > 1:
            dynamic_axes[example][1] = dynamic
        return example

    def make_list(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A tensor whose first axis after the batch is dynamic."""
        example = torch.zeros(1, *shape, dtype=dtype)
        dynamic_axes[example] = {1: dynamic}
        return example

    coarse = make_image(256, stride=16)
    features = {"fine": make_image(32, stride=4), "middle": make_image(64, stride=8), "coarse": coarse}
    memory_inputs = {
        "coarse": coarse,
        "memories": make_image(3, 64, stride=16),
        "slots": make_list(3, dtype=torch.int64),
        "pointers": make_list(5, 256),
        "ages": make_list(5),
    }
    prompts = {
        "points": make_list(3, 2),
        "labels": make_list(3, dtype=torch.int64),
        "prior": make_image(1, stride=4),
        "given": torch.zeros(1, 2),
    }
    mask_inputs = {"coarse": coarse, "mask": make_image(1, stride=1), "hidden": torch.zeros(1, 1)}

    # The image encoder pads its attention windows, which does not export for a dynamic size.
    specs = {
        f"encode-{pixels}": _GraphSpec(graphs.ImageEncoder, {"picture": torch.zeros(1, 3, pixels, pixels)}, [*features])
        for pixels in (CPU_INPUT_SIZE, FULL_INPUT_SIZE)
    }
    specs["recall"] = _GraphSpec(graphs.MemoryAttention, memory_inputs, ["recalled"])
    specs["decode"] = _GraphSpec(graphs.MaskDecoder, features | prompts, ["masks", "overlaps", "pointers", "presence"])
    specs["remember"] = _GraphSpec(graphs.MemoryEncoder, mask_inputs, ["memory", "prior"])
    return specs, dynamic_axes


@torch.no_grad()
def convert_model(sam: Any, output_directory: Path, progress: Progress) -> None:
    specs, dynamic_axes = _build_graph_specs()
    metadata = {"format": MODEL_FORMAT, "credit": _CREDIT}
    with convert_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    for name in progress.track("convert", specs):
        module_class, example_inputs, output_names = specs[name]
        path = output_directory / f"{name}.onnx"
        export_network(module_class(sam), example_inputs, output_names, path, dynamic_axes, metadata)
