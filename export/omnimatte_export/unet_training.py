"""The training run that the separator and the fusion, silhouette and survey networks share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import onnx
import torch
from omnimatte.errors import InputError
from omnimatte.imaging import Size
from omnimatte.inference import runtime
from omnimatte.progress import Progress
from torch import Tensor, nn

from omnimatte_export.batch_loader import BatchFunction, BatchLoader
from omnimatte_export.checkpoints import Checkpoint, Stateful
from omnimatte_export.config import CONFIG
from omnimatte_export.gradients import enable_mixed_precision, select_device
from omnimatte_export.muon import Muon
from omnimatte_export.onnx_export import export_image_network, write_float16_model
from omnimatte_export.resources import TrainingResources
from omnimatte_export.unet import Probabilities, UNet

FRAME_SIZE = Size(256, 144)  # of generated frames

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]  # of the network's output, its input, and the targets
NetworkType = TypeVar("NetworkType", bound=nn.Module)


@dataclass(frozen=True)
class TrainingConfig:
    step_count: int
    seed: int
    learning_rate: float  # the peak
    frame_size: Size = FRAME_SIZE
    resources: TrainingResources = TrainingResources()  # noqa: RUF009
    warm_up_steps: int = CONFIG.optimiser.warm_up_steps


def load_onnx_weights(build_network: Callable[[], NetworkType], model_path: Path) -> NetworkType:
    """Build a network with the weights of a file that `export_model` wrote."""
    runtime.load_network(model_path, runtime.Device.cpu)  # an invalid file fails here, with one line
    network, graph = build_network(), onnx.load(model_path).graph
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    # The exporter transposes the weights of linear layers and drops their names, so they are matched in graph order.
    linear_weights = (
        stored[node.input[1]].T for node in graph.node if node.op_type == "MatMul" and node.input[1] in stored
    )
    try:
        weights = {}
        for name in network.state_dict():
            stored_name = f"network.{name}"
            weights[name] = stored[stored_name] if stored_name in stored else next(linear_weights)
        network.load_state_dict(weights)
    except (RuntimeError, StopIteration) as error:
        raise InputError(f"{model_path}: has the weights of another network") from error
    return network


def initialize_network(
    build_network: Callable[[], NetworkType],
    start_path: Path | None,
    step_count: int,
    seed: int,
    base_learning_rate: float,
    resources: TrainingResources,
) -> tuple[NetworkType, TrainingConfig]:
    """Return a network with random weights, or with those of `start_path` and a lower learning rate."""
    torch.manual_seed(seed)
    network = load_onnx_weights(build_network, start_path) if start_path else build_network()
    learning_rate = base_learning_rate * resources.batch_scale
    if start_path:
        learning_rate *= CONFIG.optimiser.fine_tuning_rate_factor
    return network, TrainingConfig(step_count, seed, learning_rate, resources=resources)


def train_network(
    network: NetworkType,
    build_batch: BatchFunction,
    compute_loss: LossFunction,
    config: TrainingConfig,
    checkpoint_path: Path,
    progress: Progress,
) -> NetworkType:
    """Train up to `config.step_count`, resuming from `checkpoint_path` if it exists. Return the network on the CPU."""
    device = select_device()
    network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Muon(network, config.learning_rate, CONFIG.optimiser.weight_decay)
    loader = BatchLoader(build_batch, config.resources, device)

    def compute_part_loss(_: int, network_input: Tensor, targets: Tensor) -> Tensor:
        with enable_mixed_precision(device):
            output = network(network_input)
        return compute_loss(output.float().contiguous(), network_input, targets)

    def train_step(step: int, completed_fraction: float) -> float:
        loss = loader.set_gradients(list(network.parameters()), step, compute_part_loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), CONFIG.optimiser.max_gradient_norm)
        warm_up_factor = (step + 1) / config.warm_up_steps
        cool_down_factor = (1 - completed_fraction) / CONFIG.optimiser.cool_down_fraction
        optimiser.step(min(warm_up_factor, 1, cool_down_factor))
        return loss

    components: dict[str, Stateful] = {"network": network, "muon": optimiser}
    checkpoint = Checkpoint(checkpoint_path, f"seed {config.seed}", components)
    checkpoint.run("train", config.step_count, config.resources.minutes, train_step, progress)
    return network.cpu().eval()


def export_model(network: UNet, model_path: Path) -> None:
    """Write `network`, with its sigmoid, as an ONNX file and its float16 model."""
    channel_count, shape = next(network.stem.parameters()).shape[1], (FRAME_SIZE.height, FRAME_SIZE.width)
    export_image_network(
        Probabilities(network), {"evidence": torch.zeros(1, channel_count, *shape)}, ["mattes"], model_path, shape
    )
    write_float16_model(model_path)


def report_scores(scores: dict[str, float], model_path: Path, progress: Progress) -> None:
    message = f"Wrote {model_path}. Validation scores: {json.dumps(scores)}"
    progress.report_success(message, model=str(model_path), scores=scores)
