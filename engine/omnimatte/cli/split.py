"""`omnimatte split` and `omnimatte matte`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from omnimatte import api
from omnimatte.cli import options
from omnimatte.cli.support import ProgressOption, ProgressStyle, report_progress
from omnimatte.inference.runtime import Device
from omnimatte.media.clip import format_frame_ranges
from omnimatte.progress import Progress, format_check


def report_result(progress: Progress, result: api.Result, pattern: Path, message_suffix: str = "") -> None:
    """Report the frames that were written as `pattern`, and the frames to check."""
    frames = list(result.files)
    checks = [check._asdict() for check in result.checks]
    lines = [f"Wrote {pattern}, frames {format_frame_ranges(frames)}.{message_suffix}", *map(format_check, checks)]
    fields = {"first": frames[0], "last": frames[-1], "layers": result.layers, "device": result.device}
    progress.report_success("\n".join(lines), pattern=str(pattern), checks=checks, **fields)


def split_command(
    out: Annotated[Path, typer.Option("--out", "-o", help="Directory for layers.####.exr.")],
    shot: options.Shot,
    prompts: options.Prompts,
    retouching: options.Retouching,
    preset_options: options.Preset,
    fitted: options.FittedOption = None,
    render: Annotated[
        str | None, typer.Option(metavar="A-B", help="Analyse the whole shot, and write only these frames.")
    ] = None,
    update: Annotated[
        str | None, typer.Option(metavar="A-B", help="Replace only these frames of a finished split.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Keep the stage cache in OUT for the next run.")] = True,
    analyse_only: Annotated[
        bool, typer.Option("--analyse-only", help="Analyse into OUT, for a farm's chunks.")
    ] = False,
    analysed: Annotated[
        bool, typer.Option("--analysed", help="With --render: fail unless OUT has that analysis.")
    ] = False,
    jobs: options.JobsOption = None,
    trace: options.TraceOption = None,
    device: options.DeviceOption = Device.auto,
    matting_model: options.ModelOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Write a clean plate and a layer per object, as one multi-part EXR a frame."""
    with report_progress(style) as progress:
        result = api.split(
            **shot.keywords,
            **retouching.keywords,
            out=out,
            prompts=prompts.parsed,
            select_model=prompts.select_model,
            settings=asdict(preset_options.settings),
            fitted=fitted,
            analyse_only=analyse_only,
            render=options.parse_frame_range(render, "--render"),
            update=options.parse_frame_range(update, "--update"),
            analysed=analysed,
            cache=cache,
            jobs=jobs,
            trace=trace,
            device=device,
            matting_model=matting_model,
            progress=progress,
        )
        layer_summary = f" Layers, back to front: {', '.join(result.layers)}."
        if analyse_only:
            progress.report_success(f"Analysed into {out}.{layer_summary}", layers=result.layers, device=result.device)
        else:
            report_result(progress, result, out / "layers.####.exr", layer_summary)


def matte_command(
    plate: options.PlateArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="Directory for matte.####.exr.")],
    prompts: options.Prompts,
    mask: Annotated[Path | None, typer.Option(help="Rough masks of the object.")] = None,
    trimap: Annotated[Path | None, typer.Option(help="White on the object, black off it, grey where unknown.")] = None,
    key_trimap: Annotated[
        options.RepeatedOption,
        typer.Option(metavar="FRAME:TRIMAP", help="The trimap of one frame, which is propagated to the rest."),
    ] = None,
    edge_width: Annotated[float, typer.Option(help="Scales the width of the band in which the edge is matted.")] = 1,
    frames: options.FramesOption = None,
    colorspace: options.ColorspaceOption = None,
    jobs: options.JobsOption = None,
    trace: options.TraceOption = None,
    device: options.DeviceOption = Device.auto,
    matting_model: options.ModelOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Cut out one object with hair-level edges, as one premultiplied RGBA EXR a frame."""
    with report_progress(style) as progress:
        result = api.matte(
            plate,
            out,
            mask=mask,
            prompts=prompts.parsed,
            select_model=prompts.select_model,
            trimap=trimap,
            key_trimaps=options.parse_frame_paths(key_trimap or (), "--key-trimap", ":", "TRIMAP"),
            edge_width=edge_width,
            frames=options.parse_frame_range(frames),
            colorspace=colorspace,
            jobs=jobs,
            trace=trace,
            device=device,
            matting_model=matting_model,
            progress=progress,
        )
        report_result(progress, result, out / "matte.####.exr")
