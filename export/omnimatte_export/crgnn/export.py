"""Export of CRGNN as three ONNX files, so that the engine can encode each frame once and skip the graph for a still."""

import string
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from omnimatte.files import convert_write_errors, write_atomically
from omnimatte.imaging import Array
from omnimatte.inference.runtime import Device, Network
from omnimatte.matting import crgnn
from omnimatte.matting.features import COARSE_CHANNEL_COUNT, CONTEXT_CHANNEL_COUNT, FINE_CHANNEL_COUNT, STRIDE
from torch import Tensor, nn

from omnimatte_export.crgnn.graph import NODE_COUNT, Node
from omnimatte_export.crgnn.network import Crgnn, Features
from omnimatte_export.onnx_export import export_image_network

WEIGHTS_PATH = Path(__file__).with_name("weights.pt")  # the shipped model's, from which training can continue
_DECODER_INPUT_NAMES = [name for name in Features._fields if name != "detail"]
_EXAMPLE_STATE_SHAPE = (8, 12)  # rows and columns of the example inputs at 1 / STRIDE size


class _ExportedEncoder(nn.Module):
    """The coarse matte is a separate input, `surveyed`, because older adapted models do not have it."""

    def __init__(self, network: Crgnn) -> None:
        super().__init__()
        self.encoder = network.encoder

    def forward(self, fine: Tensor, surveyed: Tensor, context: Tensor) -> Features:
        return self.encoder(torch.cat([fine, surveyed], 1), context)


class _ExportedGraph(nn.Module):
    def __init__(self, network: Crgnn) -> None:
        super().__init__()
        self.passing = network.graph

    def forward(self, half: Tensor, state: Tensor, detail: Tensor, *neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Return the updated `state` and `half`. `neighbours` holds each neighbour's state, detail and flow in turn."""
        states, details, flows = neighbours[0::3], neighbours[1::3], neighbours[2::3]
        state_update, half_update = self.passing([Node(state, detail), *map(Node, states, details)], list(flows))
        return state + state_update, half + half_update


class _ExportedDecoder(nn.Module):
    def __init__(self, network: Crgnn) -> None:
        super().__init__()
        self.decoders = network.decoders

    def forward(self, *tensors: Tensor) -> tuple[Tensor]:
        """Return linear straight RGBA, from the `Features` in _DECODER_INPUT_NAMES."""
        # The decoders do not read `detail`, so any tensor will do.
        features = Features(detail=tensors[0], **dict(zip(_DECODER_INPUT_NAMES, tensors, strict=True)))
        alpha, foreground = self.decoders(features).compute_matte(features.colours[:, :3])
        return (torch.cat([foreground, alpha], 1),)


@dataclass(frozen=True)
class _Subnetwork:
    """The module of one ONNX file. It can replace that file's `Network` in the engine."""

    module: nn.Module
    inputs: list[str]
    outputs: Sequence[str]

    device = Device.cpu

    @torch.no_grad()
    def run_batch(self, images: Mapping[str, Array], fetch: Container[str] | None = None) -> dict[str, Array]:
        """As `Network.run_batch`, but every output is an array."""
        tensors = self.module(*(torch.from_numpy(images[name]) for name in self.inputs))
        return {name: tensor.contiguous().numpy() for name, tensor in zip(self.outputs, tensors, strict=True)}


def _split_network(network: Crgnn, node_count: int) -> list[_Subnetwork]:
    network = network.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    neighbour_names = [f"{name}{index}" for index in range(node_count - 1) for name in ("state", "detail", "flow")]
    return [
        _Subnetwork(_ExportedEncoder(network), ["fine", "surveyed", "context"], Features._fields),
        _Subnetwork(_ExportedGraph(network), ["half", "state", "detail", *neighbour_names], ("new_state", "new_half")),
        _Subnetwork(_ExportedDecoder(network), _DECODER_INPUT_NAMES, ("matte",)),
    ]


def wrap_for_engine(network: Crgnn, node_count: int = NODE_COUNT) -> crgnn.Crgnn:
    """Return the engine's matting model, run by PyTorch. It needs no export, and takes any `node_count`."""
    return crgnn.Crgnn(cast(list[Network], _split_network(network, node_count)))


def _make_example_input(channel_count: int, scale: int) -> Array:
    row_count, column_count = _EXAMPLE_STATE_SHAPE
    return np.zeros((2, channel_count, row_count * scale, column_count * scale), np.float32)


def export_model(network: Crgnn, output_directory: Path) -> None:
    """Write the ONNX files, and the weights from which training can continue."""
    subnetworks = _split_network(network, NODE_COUNT)
    images = {
        "fine": _make_example_input(FINE_CHANNEL_COUNT, STRIDE),
        "surveyed": _make_example_input(COARSE_CHANNEL_COUNT, STRIDE),
        "context": _make_example_input(CONTEXT_CHANNEL_COUNT, STRIDE // 2),
        "flow": _make_example_input(2, STRIDE // 2),
    }
    images |= subnetworks[0].run_batch(images)
    with convert_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
    for subnetwork, file_stem in zip(subnetworks, crgnn.PARTS, strict=True):
        examples = {name: torch.tensor(images[name.rstrip(string.digits)]) for name in subnetwork.inputs}
        path = output_directory / f"{file_stem}.onnx"
        export_image_network(subnetwork.module, examples, subnetwork.outputs, path, _EXAMPLE_STATE_SHAPE)
    with write_atomically(output_directory / WEIGHTS_PATH.name) as temporary_path:
        torch.save({"network": network.state_dict()}, temporary_path)
