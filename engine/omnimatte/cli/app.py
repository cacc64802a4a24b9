"""The `omnimatte` program: its table of commands, and the commands too small for a module of their own."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import omnimatte
from omnimatte import api, presets
from omnimatte.cli import doctor, effects, export_fill, farm, options, remove, select, serve, split, track
from omnimatte.cli.options import DeviceOption, OrderOption
from omnimatte.cli.support import (
    LayersArgument,
    ProgressOption,
    ProgressStyle,
    expand_option_groups,
    report_progress,
)
from omnimatte.effects import preview
from omnimatte.effects.workers import WorkerOptions
from omnimatte.inference.runtime import Device
from omnimatte.media import names
from omnimatte.media.colour import list_colorspace_names
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.progress import Progress
from omnimatte.select import sam
from omnimatte.shot.overrides import check_layer_names, resolve_depth_order
from omnimatte.solve import uncertainty

DEMO_DIRECTORY = Path(__file__).parents[1] / "demo"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.add_typer(effects.app, name="effect")


def _show_version(requested: bool) -> None:
    if requested:
        print(omnimatte.__version__)
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Split a shot into a clean plate and a layer per object, with its shadows, reflections and smoke."""


app.command("split")(expand_option_groups(split.split_command))
app.command("remove")(expand_option_groups(remove.remove_command))
app.command("matte")(expand_option_groups(split.matte_command))
app.command("select")(expand_option_groups(select.select_command))
app.command("farm")(expand_option_groups(farm.farm_command))
app.command("export-fill")(export_fill.export_fill_command)


@app.command("serve", hidden=True)
def serve_command() -> None:
    """For the hosts: run commands from standard input, keeping the networks loaded."""
    serve.serve(app)


@app.command("preview")
def preview_command(
    layers: LayersArgument,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Output directory; by default, LAYERS.")] = None,
    jobs: options.JobsOption = None,
    trace: options.TraceOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Make a contact sheet and a movie of plate, clean plate, mattes and layers."""
    with report_progress(style) as progress:
        sheet, movie = preview.write_preview(layers, out, progress, WorkerOptions(jobs, trace))
        progress.report_success(f"Wrote {sheet} and {movie}.", sheet=str(sheet), movie=str(movie))


app.command("track")(track.track_command)


@app.command("presets")
@expand_option_groups
def presets_command(
    preset_options: options.Preset,
    save: Annotated[str | None, typer.Option(metavar="NAME", help="Save --preset and --set as your own.")] = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """List the presets, or save one."""
    with report_progress(style) as progress:
        if save is not None:
            description = ", ".join([f"From {Path(preset_options.preset).stem}", *(preset_options.changes or [])])
            message = f"Wrote {presets.save_preset(save, presets.Preset(description, preset_options.settings))}."
        descriptions = {name: presets.describe_preset(path) for name, path in presets.find_preset_files().items()}
        if save is None:
            message = "\n".join(f"{name:<18} {text}" for name, text in descriptions.items())
        progress.report_success(message, presets=descriptions)


@app.command("check", hidden=True)
@expand_option_groups
def check_command(
    layers: list[str],
    preset_options: options.Preset,
    order: OrderOption = None,
    protect: options.RepeatedOption = None,
    selects: bool = False,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """For the hosts: reject invalid layer names or settings, or a missing model, before the inputs are rendered."""
    with report_progress(style) as progress:
        if selects:
            sam.Sam.load(None, Device.cpu)
        names.validate_layer_names(layers)
        check_layer_names("--protect", protect or [], layers)
        unprotected_names = [name for name in layers if name not in (protect or [])]
        resolve_depth_order(options.parse_layer_order(order), unprotected_names)
        progress.report_success("Names and settings are valid.", settings=asdict(preset_options.settings))


@app.command("describe", hidden=True)
def describe_command(layers: LayersArgument, style: ProgressOption = ProgressStyle.bars) -> None:
    """For the hosts: report on a finished split as `split` does."""
    with report_progress(style) as progress:
        shot = LayerSequence(layers)
        shot.check_finished()
        checks = uncertainty.find_ranges_to_check(
            {frame: header.doubt or uncertainty.Uncertainty() for frame, header in shot.headers.items()}
        )
        split.report_result(progress, api.Result(shot.files, shot.header.names, "the farm", {}, checks), shot.source)


def _split_demo(
    output_directory: Path, device: Device, progress: Progress | None = None, jobs: int | None = None
) -> api.Result:
    masks = {name: DEMO_DIRECTORY / f"{name}.mp4" for name in ("knight", "fox")}
    return api.split(DEMO_DIRECTORY / "plate.mp4", masks, output_directory, device=device, progress=progress, jobs=jobs)


@app.command("demo")
def demo_command(
    out: Annotated[Path, typer.Option("--out", "-o", help="Output directory.")] = Path("omnimatte-demo"),
    device: DeviceOption = Device.auto,
) -> None:
    """Split a short shot that comes with Omnimatte, and preview the result."""
    with report_progress(ProgressStyle.bars) as progress:
        _split_demo(out, device, progress)
        sheet, movie = preview.write_preview(out.resolve(), None, progress)
        progress.report_success(f"Layers: {sheet.parent / 'layers.####.exr'}\nSheet:  {sheet}\nMovie:  {movie}")


@app.command("doctor")
def doctor_command(
    list_colorspaces: Annotated[bool, typer.Option("--colorspaces", help="List what --colorspace accepts.")] = False,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time the demo by device and by --jobs.")] = False,
) -> None:
    """Report versions, the device and the models."""
    if list_colorspaces:
        lines = list_colorspace_names()
    else:
        report = doctor.run_benchmark(_split_demo) if benchmark else doctor.collect_diagnostics()
        lines = [f"{name:<24}{value}" for name, value in report.items()]
    print("\n".join(lines))
