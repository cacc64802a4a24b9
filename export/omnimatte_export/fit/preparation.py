"""Preparing a fit's footage. It is saved, so that a resumed run need not analyse and read the shot again."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import omnimatte
import torch
from omnimatte.errors import InputError
from omnimatte.files import convert_write_errors, create_scratch_directory, write_atomically
from omnimatte.fitted.description import Description
from omnimatte.imaging import Size
from omnimatte.inference.runtime import Device
from omnimatte.presets.settings import Settings
from omnimatte.progress import Progress
from omnimatte.shot.inputs import Inputs

from omnimatte_export.fit.config import TrainingConfig
from omnimatte_export.fit.footage import Footage, read_footage

ORDER_STAGE = "order"


class Shot(NamedTuple):
    inputs: Inputs
    arguments: dict[str, Any]  # the keyword arguments that `inputs` was constructed from
    settings: Settings

    @property
    def needs_analysis(self) -> bool:
        """Whether the depth order is unknown. Valid after `inputs.survey`."""
        return len(self.inputs.layer_names) > 1 and not self.inputs.overrides.order


class _NestedProgress(Progress):
    """Reports the stages of a split as the steps of `ORDER_STAGE`."""

    def __init__(self, outer: Progress) -> None:
        self._outer, self._start_time = outer, time.monotonic()
        self._stages: list[str] = []

    def _report_count(self, finished_count: int) -> None:
        self._outer.advanced(ORDER_STAGE, finished_count, len(self._stages), time.monotonic() - self._start_time)

    def set_stage_costs(self, costs: dict[str, float]) -> None:
        self._stages = list(costs)

    def advanced(self, stage: str, done: int, total: int, seconds: float) -> None:
        self._report_count(self._stages.index(stage))

    def close(self) -> None:
        self._report_count(len(self._stages))


def _find_depth_order(shot: Shot, directory: Path, device: Device, progress: Progress) -> list[int]:
    """Return object indices, back to front, as a plain split orders them.

    `split --fitted` adopts the model's order, so a cheaper estimate could make that split worse.
    """
    if not shot.needs_analysis:
        return list(shot.inputs.overrides.order or [0])
    nested_progress = _NestedProgress(progress)
    with create_scratch_directory(directory) as output_directory:
        result = omnimatte.split(
            **shot.arguments,
            out=output_directory,
            settings=asdict(shot.settings),
            analyse_only=True,
            device=Device.cpu if device == Device.cpu else Device.auto,  # PyTorch may have CUDA, and onnxruntime not
            progress=nested_progress,
        )
    nested_progress.close()
    return [shot.inputs.layer_names.index(name) for name in result.layers]


def _serialize_options(shot: Shot, config: TrainingConfig) -> str:
    overrides = [shot.arguments[key] for key in ("clean", "include", "exclude", "order", "protect")]
    return json.dumps([asdict(config), asdict(shot.settings), overrides], default=str)


def prepare_footage(shot: Shot, config: TrainingConfig, path: Path, device: Device, progress: Progress) -> Footage:
    """Read the shot, and save it to `path`."""
    depth_order = _find_depth_order(shot, path.parent, device, progress)
    footage = read_footage(shot.inputs, depth_order, config.size, progress)
    saved = {
        "options": _serialize_options(shot, config),
        "description": footage.description.to_json(),
        "canvas_size": list(footage.canvas_size),
        "frames": footage.frames,
    }
    with convert_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        torch.save(saved, temporary_path)
    return footage


def load_footage(shot: Shot, config: TrainingConfig, path: Path) -> Footage:
    """Load what `prepare_footage` saved. Raise `InputError` if it is of another shot, or has other options."""

    def build_error(reason: str) -> InputError:
        return InputError(f"{path.parent}: holds another fit: {reason}; delete it, or choose another output")

    saved = torch.load(path)
    if saved.get("options") != _serialize_options(shot, config):
        raise build_error("its options or its release differ")
    description = Description.from_json(saved["description"], path)
    if mismatch := description.find_mismatch(shot.inputs):
        raise build_error(mismatch)
    if description.frame_count != len(shot.inputs.plate.frames):
        raise build_error(f"it has {description.frame_count} frames, not {len(shot.inputs.plate.frames)}")
    return Footage(description, Size(*saved["canvas_size"]), saved["frames"])
