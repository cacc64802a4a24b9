"""A fit, from the inputs to the ONNX file."""

from dataclasses import replace
from pathlib import Path

import torch
from omnimatte.errors import DeviceError, OutputError
from omnimatte.fitted.description import METADATA_KEY, Description
from omnimatte.fitted.features import CHANNEL_COUNT
from omnimatte.inference.runtime import Device
from omnimatte.progress import Progress

from omnimatte_export.fit import preparation, validation
from omnimatte_export.fit.config import CONFIG, NETWORK_STRIDE, Schedule, TrainingConfig
from omnimatte_export.fit.network import Omnimatte
from omnimatte_export.fit.training import Trainer
from omnimatte_export.onnx_export import export_image_network

# Rough seconds for each frame. Only the estimate of the remaining time depends on them.
_STAGE_SECONDS = {"check masks": 0.01, preparation.ORDER_STAGE: 0.4, "read": 0.1}
_EXAMPLE_CELLS = (3, 4)  # the rows and columns of the example that is traced, in `NETWORK_STRIDE`


def _select_device(device: Device) -> torch.device:
    if device == Device.cuda and not torch.cuda.is_available():
        raise DeviceError("--device cuda: this PyTorch has no CUDA, or finds no GPU")
    return torch.device("cuda" if device != Device.cpu and torch.cuda.is_available() else "cpu")


def _export_model(network: Omnimatte, description: Description, path: Path) -> None:
    del network.grids  # they adjust the background, which a split reconstructs itself
    example = torch.zeros(1, CHANNEL_COUNT, *(NETWORK_STRIDE * cell_count for cell_count in _EXAMPLE_CELLS))
    metadata = {METADATA_KEY: description.to_json()}
    export_image_network(network.cpu(), {"evidence": example}, ["layer"], path, _EXAMPLE_CELLS, metadata)


def fit_model(
    shot: preparation.Shot,
    config: TrainingConfig,
    schedule: Schedule,
    model_path: Path,
    device: Device,
    progress: Progress,
    allow_effect_prior: bool,
) -> dict[str, float]:
    """Fit a network, write it to `model_path`, and return its scores. See `validation.select_enabled_layers`."""
    torch_device = _select_device(device)
    directory = model_path.with_suffix(".fit")
    footage_path = directory / "shot.pt"
    if model_path.exists() and not footage_path.exists():
        raise OutputError(f"{model_path}: exists; move it, or choose another name")
    expected_seconds = 60 * min(schedule.minutes, CONFIG.reduced.minutes)
    progress.set_stage_costs(_STAGE_SECONDS | {"fit": expected_seconds / len(shot.inputs.plate.frames)})
    shot.inputs.scan_masks(progress)
    if len(shot.inputs.layer_names) == 1 and not allow_effect_prior:
        progress.report_note(
            "Without --paper a fit only completes occluded objects, so with one object it changes nothing"
        )
    if footage_path.exists():
        footage = preparation.load_footage(shot, config, footage_path)
    else:
        footage = preparation.prepare_footage(shot, config, footage_path, device, progress)

    progress.report_note(f"Fitting on {torch_device.type}. Previews are in {directory}")
    try:
        trainer = Trainer(footage, config, schedule, torch_device, directory)
        trainer.train(progress)
    except torch.OutOfMemoryError as error:
        raise DeviceError("the GPU is out of memory: lower --pairs, --size or --width, with another output") from error

    scores = validation.compute_scores(trainer.objective, trainer.batch_builder, trainer.frame_count)
    layer_errors = dict(zip(footage.description.layers, scores.layer_errors, strict=True))
    enabled_layers = validation.select_enabled_layers(layer_errors, allow_effect_prior)
    for name, layer_error in layer_errors.items():
        verdict = "uses" if enabled_layers is None or name in enabled_layers else "ignores"
        progress.report_note(
            f"The relative error of {name} is {layer_error:.2f}, and the limit {CONFIG.max_layer_error}:"
            f" a split {verdict} the model for this layer"
        )
    _export_model(trainer.network, replace(footage.description, heeded=enabled_layers), model_path)
    return {
        "reconstruction": round(scores.reconstruction_error, 4),
        "visible": round(scores.visible_fraction, 4),
        "steps": trainer.checkpoint.step,
        **{f"error {name}": round(layer_error, 3) for name, layer_error in layer_errors.items()},
    }
