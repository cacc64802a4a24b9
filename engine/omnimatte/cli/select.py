"""`omnimatte select`."""

from pathlib import Path
from typing import Annotated

import typer

from omnimatte.api import select_objects
from omnimatte.cli import options
from omnimatte.cli.support import ProgressOption, ProgressStyle, report_progress
from omnimatte.inference.runtime import Device
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.plate import Plate
from omnimatte.select.preview import draw_preview, write_preview
from omnimatte.select.selection import Selection


def select_command(
    plate: options.PlateArgument,
    output_directory: Annotated[Path, typer.Option("--out", "-o", help="Directory for NAME/NAME.####.png.")],
    prompt_options: options.Prompts,
    preview_frame: Annotated[
        int | None, typer.Option("--preview", metavar="FRAME", help="Track nothing; draw this frame with its masks.")
    ] = None,
    frames: options.FramesOption = None,
    colorspace: options.ColorspaceOption = None,
    device: options.DeviceOption = Device.auto,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Turn clicks or boxes into a rough mask on every frame. Run it again with more, to correct the masks."""
    with report_progress(style) as progress:
        prompts = prompt_options.parsed
        frame_range = options.parse_frame_range(frames)
        if preview_frame is not None:
            required_frames = {preview_frame, *(prompt.frame for prompt in prompts)}
            opened_plate = Plate(plate, frame_range, colorspace, frame_subset=required_frames)
            masks = []
            if prompts:
                selection = Selection(opened_plate, prompts, output_directory, prompt_options.select_model, device)
                masks = selection.preview_masks(preview_frame)
            path = output_directory / f"preview.{preview_frame:04d}.png"
            write_preview(path, draw_preview(opened_plate, preview_frame, masks, prompts))
            progress.report_success(f"Wrote {path}.", path=str(path))
            return
        result = select_objects(
            plate,
            prompts,
            output_directory,
            frames=frame_range,
            colorspace=colorspace,
            device=device,
            select_model=prompt_options.select_model,
            progress=progress,
        )
        patterns = {name: str(directory / f"{name}.####.png") for name, directory in result.masks.items()}
        progress.report_success(
            f"Wrote {', '.join(patterns.values())}, frames {format_frame_ranges(result.frames)}.",
            first=result.frames[0],
            last=result.frames[-1],
            masks=patterns,
            device=result.device,
        )
