"""`omnimatte export-fill` (docs/filling.md)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from omnimatte.cli.farm import format_command
from omnimatte.cli.options import JobsOption
from omnimatte.cli.support import LayersArgument, ProgressOption, ProgressStyle, report_progress
from omnimatte.effects.fill_export import ExportedKeyFrame, export_key_frames
from omnimatte.effects.workers import WorkerOptions
from omnimatte.media.clip import parse_range
from omnimatte.media.exr_reader import LayerSequence


def _format_summary(key_frames: Sequence[ExportedKeyFrame], layers: Path, output_directory: Path) -> str:
    if not key_frames:
        return f"Nothing is inpainted in {layers}, so there is no fill to export."
    lines = [
        f"Kept frame {key_frame.frame}: a file of it in {output_directory} may be painted. Move it to export again."
        if key_frame.is_kept
        else f"Wrote {key_frame.path}, with the hole as alpha, and {key_frame.opaque_path}."
        for key_frame in key_frames
    ]
    lines += [
        "Paint either file of a frame, and save it under its name. Then repeat the split, with the last option added:",
        "    " + format_command("omnimatte", "split", "PLATE", "...", "-o", str(layers), f"--clean={output_directory}"),
    ]
    return "\n".join(lines)


def export_fill_command(
    layers: LayersArgument,
    output_directory: Annotated[Path, typer.Option("--out", "-o", help="Directory for the key frames.")],
    frames: Annotated[str | None, typer.Option(metavar="A-B", help="Choose only among these frames.")] = None,
    jobs: JobsOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Export the fill's key frames, to paint in any program and bring back by --clean."""
    with report_progress(style) as progress:
        shot = LayerSequence(layers, parse_range(frames) if frames else None)
        key_frames = export_key_frames(shot, output_directory, progress, WorkerOptions(jobs))
        progress.report_success(
            _format_summary(key_frames, shot.paths[0].parent, output_directory),
            path=str(output_directory),
            key_frames=[key_frame._asdict() for key_frame in key_frames],
        )
