"""`omnimatte-train fit`. It imports torch only after the options have been validated."""

import json
import math
import re
from pathlib import Path
from typing import Annotated

import typer
from omnimatte.cli import options
from omnimatte.cli.support import ProgressOption, ProgressStyle, expand_option_groups, report_progress
from omnimatte.errors import InputError
from omnimatte.files import check_writable
from omnimatte.imaging import Size
from omnimatte.inference.runtime import Device
from omnimatte.shot.inputs import Inputs

from omnimatte_export.fit.config import (
    CONFIG,
    MAX_FRAME_COUNT,
    MAX_SIDE,
    MIN_SIDE,
    NETWORK_STRIDE,
    Ablation,
    Schedule,
    TrainingConfig,
    compute_reduced_size,
)
from omnimatte_export.requirements import require_torch

_MINUTES_HELP = f"Time limit of training: {CONFIG.reduced.minutes:g} by default, and none with --paper or --epochs."
_EPOCHS_HELP = f"Passes over the shot, at most. {CONFIG.published.epoch_count} by default."


def _parse_size(text: str) -> Size:
    match = re.fullmatch(r"(\d{2,4})x(\d{2,4})", text)
    sides = [int(side) for side in match.groups()] if match else []
    if not sides or any(side % NETWORK_STRIDE or not MIN_SIDE <= side <= MAX_SIDE for side in sides):
        raise InputError(
            f"--size {text}: expected WIDTHxHEIGHT, multiples of {NETWORK_STRIDE} from {MIN_SIDE} to {MAX_SIDE}"
        )
    return Size(*sides)


def build_schedule(paper: bool, epochs: int | None, minutes: float | None) -> Schedule:
    """Apply the defaults to `--paper`, `--epochs` and `--minutes`."""
    if minutes is None:
        minutes = math.inf if paper or epochs else CONFIG.reduced.minutes
    elif not 0 < minutes < math.inf:
        raise InputError(f"--minutes {minutes:g}: expected more than 0")
    return Schedule(epochs or CONFIG.published.epoch_count, minutes)


@expand_option_groups
def fit(
    shot_options: options.Shot,
    preset_options: options.Preset,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="SHOT.onnx", help="Checkpoints go into SHOT.fit/.")],
    minutes: Annotated[float | None, typer.Option(help=_MINUTES_HELP)] = None,
    paper: Annotated[bool, typer.Option("--paper", help="The published size and schedule. Needs a GPU.")] = False,
    epochs: Annotated[int | None, typer.Option(min=1, help=_EPOCHS_HELP)] = None,
    pairs: Annotated[int | None, typer.Option(min=2, max=256, help="Pairs of frames in a batch.")] = None,
    without: Annotated[Ablation | None, typer.Option(help="Omit a component, as in the supplement's Figure 1.")] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Of the network's images.")] = None,
    width: Annotated[int | None, typer.Option(min=4, max=128, help="Channels of the network's first layer.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: options.DeviceOption = Device.auto,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Fit a network to one shot. `omnimatte split --fitted SHOT.onnx` then uses it. A run resumes."""
    with report_progress(style) as progress:
        require_torch()
        schedule = build_schedule(paper, epochs, minutes)
        if out.suffix.lower() != ".onnx":
            raise InputError(f"{out}: the output's name must end in .onnx")
        shot_arguments, settings = shot_options.keywords, preset_options.settings
        shot_arguments["handles"] = shot_options.handles or 0  # the time of a fit grows with its frames
        inputs = Inputs(**shot_arguments)
        frame_count = len(inputs.plate.frames)
        if not 2 <= frame_count <= MAX_FRAME_COUNT:
            raise InputError(f"{shot_options.plate}: a fit takes 2 to {MAX_FRAME_COUNT} frames, not {frame_count}")
        defaults = CONFIG.published if paper else CONFIG.reduced
        default_size = CONFIG.published.size if paper else compute_reduced_size(inputs.plate.size)
        config = TrainingConfig(
            size=_parse_size(size) if size else default_size,
            width=width or defaults.width,
            pair_count=pairs or defaults.pair_count,
            seed=seed,
            ablation=without,
        )
        check_writable(out.parent)
        from omnimatte_export.fit import job, preparation

        shot = preparation.Shot(inputs, shot_arguments, settings)
        scores = job.fit_model(shot, config, schedule, out, device, progress, allow_effect_prior=paper)
        progress.report_success(f"Wrote {out}. On the shot: {json.dumps(scores)}", model=str(out), scores=scores)
