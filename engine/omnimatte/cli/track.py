"""`omnimatte track`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from omnimatte import tracking_api
from omnimatte.cli import options
from omnimatte.cli.support import LayersArgument, ProgressOption, ProgressStyle, report_progress
from omnimatte.errors import InputError, OutputError
from omnimatte.files import check_writable, write_atomically
from omnimatte.progress import Progress

_OUT = typer.Option("--out", "-o", help="A new JSON file, in place of stdout. With --stmap, a directory or a pattern.")
_REGION = typer.Option(metavar="FRAME=MASK", help="Track the plane in this mask, which is drawn on that frame.")
_REFERENCE = typer.Option(metavar="FRAME", help="The frame to track to. By default, that of --region, or the best fit.")


def _report_stmaps(result: tracking_api.Stmaps, progress: Progress) -> None:
    written_count = len(result.written)
    progress.report_success(
        f"{result.pattern}: STMaps to frame {result.reference};"
        f" {written_count} written, {len(result.files) - written_count} already current.",
        pattern=str(result.pattern),
        first=min(result.files),
        last=max(result.files),
        reference=result.reference,
        written=written_count,
    )


def track_command(
    layers: LayersArgument,
    out: Annotated[Path | None, _OUT] = None,
    reference: Annotated[int | None, _REFERENCE] = None,
    region: Annotated[str | None, _REGION] = None,
    stmap: Annotated[bool, typer.Option("--stmap", help="Write an STMap EXR for each frame.")] = False,
    frames: Annotated[str | None, typer.Option(metavar="A-B", help="Write only these STMaps.")] = None,
    plate: options.MattePlateOption = None,
    jobs: options.JobsOption = None,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Export the background's motion: as corner pins of the camera or of a plane, or as STMaps."""
    with report_progress(style) as progress:
        if stmap:
            if region is not None or plate is not None:
                raise InputError("--stmap tracks the whole background of a split, and takes no --region or --plate")
            if out is None:
                raise InputError("--stmap needs -o: a directory, or a pattern like NAME.####.exr")
            frame_range = options.parse_frame_range(frames)
            result = tracking_api.export_stmaps(
                layers, out, reference=reference, frames=frame_range, jobs=jobs, progress=progress
            )
            _report_stmaps(result, progress)
            return
        if frames is not None:
            raise InputError(f"--frames {frames}: is only for --stmap")
        if out is not None:
            if out.exists():
                raise OutputError(f"{out}: exists; move it, or choose another name")
            check_writable(out.parent)
        key_mask = None if region is None else options.parse_frame_paths([region], "--region", "=", "MASK").popitem()
        track = tracking_api.track(
            layers, region=key_mask, reference=reference, plate=plate, jobs=jobs, progress=progress
        )
        if out is None:
            progress.report_success("" if style is ProgressStyle.json else json.dumps(track), track=track)
            return
        with write_atomically(out) as temporary_path:
            temporary_path.write_text(json.dumps(track))
        progress.report_success(f"Wrote {out}.", track=track)
