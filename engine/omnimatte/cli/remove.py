"""`omnimatte remove`."""

from dataclasses import asdict

from omnimatte import api
from omnimatte.cli import options
from omnimatte.cli.effect_job import DeliveryFlags, OutputOption
from omnimatte.cli.support import ProgressOption, ProgressStyle, report_progress
from omnimatte.inference.runtime import Device
from omnimatte.media.clip import format_frame_ranges
from omnimatte.progress import format_check


def remove_command(
    shot: options.Shot,
    out: OutputOption,
    prompts: options.Prompts,
    retouching: options.Retouching,
    preset_options: options.Preset,
    delivery_flags: DeliveryFlags,
    fitted: options.FittedOption = None,
    jobs: options.JobsOption = None,
    trace: options.TraceOption = None,
    device: options.DeviceOption = Device.auto,
    style: ProgressOption = ProgressStyle.bars,
) -> None:
    """Remove objects, with their shadows, reflections and smoke, and write only the clean plate."""
    with report_progress(style) as progress:
        result = api.remove(
            **shot.keywords,
            **retouching.keywords,
            out=out,
            prompts=prompts.parsed,
            select_model=prompts.select_model,
            settings=asdict(preset_options.settings),
            fitted=fitted,
            **asdict(delivery_flags),
            jobs=jobs,
            trace=trace,
            device=device,
            progress=progress,
        )
        checks = [check._asdict() for check in result.checks]
        lines = [f"Wrote {result.path}, frames {format_frame_ranges(result.frames)}.", *map(format_check, checks)]
        fields = {"first": result.frames[0], "last": result.frames[-1], "device": result.device}
        progress.report_success("\n".join(lines), path=str(result.path), checks=checks, **fields)
