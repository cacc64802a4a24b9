"""`omnimatte farm`: check the inputs of a split, and write it as a farm job."""

import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from omnimatte.cli import options
from omnimatte.cli.job_bundle import JobParameters, build_template, write_bundle
from omnimatte.cli.support import ProgressOption, ProgressStyle, report_progress
from omnimatte.errors import InputError
from omnimatte.fitted.model import read_fitted_frames
from omnimatte.inference.runtime import Device
from omnimatte.matting.crgnn import Crgnn
from omnimatte.media import exr
from omnimatte.shot.inputs import Inputs, normalize_sources
from omnimatte.shot.shapes import split_shape_key

MAX_CHUNK_FRAMES = 150  # Deadline Cloud's limit


def _build_shot_arguments(shot: dict[str, Any], parameters: JobParameters) -> list[str]:
    """Return the arguments of `split` for `shot`, the keywords of `Inputs`, with paths as job parameters."""
    arguments = [parameters.add_source("Plate", shot["plate"])]
    for option in ("mask", "clean", "include", "exclude", "erase", "fill-source"):
        for key, source in normalize_sources(shot["masks" if option == "mask" else option.replace("-", "_")]):
            # The labels are a validated layer name and a frame number.
            prefix = "".join(f"{label}=" for label in split_shape_key(key) if label is not None)
            arguments.append(f"--{option}={prefix}{parameters.add_source(option.title().replace('-', ''), source)}")
    for keyword in ("erase_grow", "erase_feather", "fill_seed"):
        if shot[keyword]:
            arguments.append(f"--{keyword.replace('_', '-')}={shot[keyword]}")
    if shot["order"]:
        arguments.append(f"--order={','.join(shot['order'])}")
    if shot["handles"] is not None:
        arguments.append(f"--handles={shot['handles']}")
    arguments += [f"--protect={name}" for name in shot["protect"]]
    if shot["colorspace"]:
        arguments.append(f"--colorspace={parameters.add_text('Colorspace', shot['colorspace'])}")
    return arguments


def _list_model_files(fitted: Path | None, matting_model: Path | None) -> list[Path]:
    for model in filter(None, (fitted, matting_model)):
        if not model.exists():
            raise InputError(f"{model}: no such file or directory")
    matting_files = Crgnn.load(matting_model, Device.cpu).files if matting_model else []
    return [*filter(None, [fitted]), *matting_files]


def format_command(*arguments: str) -> str:
    """Quote `arguments` for this system's shell. `cmd.exe` does not accept single quotes."""
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def farm_command(
    given_shot: options.Shot,
    retouching: options.Retouching,
    chosen: options.Preset,
    output_directory: Annotated[Path, typer.Option("--out", "-o", help="Directory for layers.####.exr.")],
    job: Annotated[Path | None, typer.Option(help="Directory for the job, if not OUT/job.")] = None,
    chunk: Annotated[int, typer.Option(min=1, max=MAX_CHUNK_FRAMES, help="Frames per task.")] = 24,
    fitted: options.FittedOption = None,
    device: options.DeviceOption = Device.auto,
    matting_model: options.ModelOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Write a split as a farm job: one analysis, then chunks of frames."""
    with report_progress(style) as progress:
        shot, settings = given_shot.keywords | retouching.keywords, chosen.settings
        inputs = Inputs(**shot, handle_frames=read_fitted_frames(fitted) if fitted and shot["frames"] else None)
        exr.check_output_directory(output_directory, inputs.plate.output_frames, inputs.paths)
        parameters = JobParameters([*inputs.paths, *_list_model_files(fitted, matting_model)])
        inputs.scan_masks(progress)

        frame_range = f"{inputs.plate.output_frames[0]}-{inputs.plate.output_frames[-1]}"
        arguments = [
            *_build_shot_arguments(shot, parameters),
            f"--out={parameters.add_output_directory('Out', output_directory)}",
            f"--frames={frame_range}",
            f"--device={device}",
            *(f"--set={key}={value}" for key, value in asdict(settings).items()),
        ]
        for option, model in (("fitted", fitted), ("matting-model", matting_model)):
            if model:
                arguments.append(f"--{option}={parameters.add_source('Model', model)}")
        directory = (job or output_directory / "job").absolute()
        write_bundle(directory, build_template(parameters, arguments, frame_range, chunk, device), parameters)

        submit = format_command("deadline", "bundle", "submit", str(directory))
        values_uri = f"file://{directory / 'values.json'}"
        run_locally = format_command("openjd", "run", str(directory / "template.json"), "-p", values_uri)
        progress.report_success(
            f"Wrote {directory}. Run it with either:\n  {submit}\n  {run_locally}", path=str(directory)
        )
