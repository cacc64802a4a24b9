"""`omnimatte effect`. Typer derives option names from parameter names, and help from docstrings."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from omnimatte.cli.effect_job import EffectJob, register_effect, require_finite
from omnimatte.cli.finishing import CutoutFinishingFlags, EdgeFinishingFlags, FinishingFlags
from omnimatte.cli.options import MattePlateOption, parse_frame_paths, parse_numbers
from omnimatte.cli.support import ReferenceOption
from omnimatte.effects import composites
from omnimatte.effects.background_replacement import build_background_replacement
from omnimatte.effects.canvas import Canvas
from omnimatte.effects.insert.image import read_key_image
from omnimatte.effects.insert.key_frame import Matching
from omnimatte.effects.insert.motion import extend_to_key_frames, open_motion_directory, update_motion
from omnimatte.effects.insert.rendering import build_insert
from omnimatte.effects.new_background import BackgroundClip, Framing, PlacedBackground
from omnimatte.effects.plate_tracking import add_camera_track, open_plate_to_track
from omnimatte.effects.retime import MAX_SPEED, SpeedCurve, Timing, build_retime
from omnimatte.effects.strobe import Strobe
from omnimatte.effects.workers import cache_decoded_frames, write_effect
from omnimatte.errors import InputError
from omnimatte.media.delivery import AlphaSource
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.resources import choose_worker_count

app = typer.Typer(help="Render an effect from the layers that `split` wrote.")

_MAX_OFFSET = 10**6  # frames


class LayerPart(StrEnum):
    whole = "whole"
    core = "core"
    fx = "fx"
    cutout = "cutout"


class Placement(StrEnum):
    camera = "camera"
    frame = "frame"


class Interpolation(StrEnum):
    nearest = "nearest"
    motion = "motion"


_SATURATION = typer.Option(min=0, max=10, callback=require_finite, help="Saturation: 0 is grey, 1 is unchanged.")
_PART = typer.Option(help="The layer, the object, its effects, or a cutout for any other background.")
_FRAME_OFFSET = typer.Option(min=-_MAX_OFFSET, max=_MAX_OFFSET, help="A delay in frames; negative advances.")
_PLACEMENT = typer.Option(
    help="Follow the camera, or stay fixed to the frame. By default `camera`, if there is a track."
)
_SCALE = typer.Option(min=0.01, max=100, callback=require_finite, help="At 1, the background just covers the view.")
_SPEED = typer.Option(min=0, max=MAX_SPEED, callback=require_finite, help="0.5 is half speed. By default 1.")
_SPEED_CURVE = typer.Option(metavar="FRAME=SPEED,...", help="A speed that changes linearly between output frames.")
_INTERPOLATION = typer.Option(help="Between two frames, take the nearest, or interpolate along the layer's motion.")
_IMAGE = typer.Option(metavar="FRAME=RGBA", help="An image of the frame's size, positioned on FRAME; repeatable.")


def _make_amount_option(help_text: str, maximum: float) -> Any:
    return typer.Option(min=0, max=maximum, callback=require_finite, metavar="AMOUNT", help=help_text)


def _require_overlays(shot: LayerSequence, feature: str) -> None:
    if not shot.has_overlays:
        raise InputError(f"{shot.source}: {feature} needs the layers' `_overlay` parts; split the shot again")


def _should_follow_camera(placement: Placement | None, shot: LayerSequence, has_camera_options: bool) -> bool:
    """Apply the default of `--placement`. Mattes have no track, so theirs is `frame`, unless an option needs one."""
    if placement == Placement.frame and has_camera_options:
        raise InputError("--placement frame: --plate and --reference apply only to --placement camera")
    return placement == Placement.camera if placement else has_camera_options or bool(shot.header.names)


@register_effect(app, "remove", AlphaSource.PLATE)
def remove_layers(job: EffectJob) -> None:
    """Remove objects from the shot, with their shadows, reflections and smoke."""
    job.write_effect(composites.build_removal)


@register_effect(app, "extract", AlphaSource.LAYERS, accepts_mattes=True)
def extract_layers(
    job: EffectJob, finishing: CutoutFinishingFlags, part: Annotated[LayerPart, _PART] = LayerPart.whole
) -> None:
    """Write the layers alone, with their alpha. It also accepts the output of `matte`."""
    settings = finishing.settings
    if part == LayerPart.fx and settings.changes_core:
        raise InputError("--part fx: the finishing options change only the core")
    if part != LayerPart.cutout and settings.changes_shade:
        raise InputError(f"--part {part}: --shadow-density and --shadow-softness apply only to --part cutout")
    if part == LayerPart.cutout and job.layer_names:
        _require_overlays(job.shot, "--part cutout")
        job.write_effect(composites.build_cutout, settings)
    else:
        job.write_effect(composites.build_extraction, "" if part == LayerPart.whole else f"_{part}", settings)


@register_effect(app, "color-pop", AlphaSource.PLATE)
def apply_colour_pop(
    job: EffectJob, inside: Annotated[float, _SATURATION] = 1.3, outside: Annotated[float, _SATURATION] = 0
) -> None:
    """Keep objects and their effects in colour, and desaturate the rest."""
    job.write_effect(composites.build_colour_pop, inside, outside)


@register_effect(app, "replace-background", AlphaSource.NONE, accepts_mattes=True)
def replace_background(
    job: EffectJob,
    finishing: FinishingFlags,
    background: Annotated[Path, typer.Option(help="An image, a directory, a pattern (####, %04d) or a movie.")],
    colorspace: Annotated[str | None, typer.Option(help="The background's OpenColorIO space, as for `split`.")] = None,
    background_offset: Annotated[int, _FRAME_OFFSET] = 0,
    placement: Annotated[Placement | None, _PLACEMENT] = None,
    scale: Annotated[float, _SCALE] = 1,
    offset: Annotated[str, typer.Option(metavar="X,Y", help="Move the background right and up, in pixels.")] = "0,0",
    reference: ReferenceOption = None,
    plate: MattePlateOption = None,
) -> None:
    """Composite objects and their effects over a new background. It also accepts the output of `matte`."""
    shot, progress = job.shot, job.progress
    pixel_offset, settings = parse_numbers(offset, "--offset", "X,Y"), finishing.settings
    if job.layer_names and (settings.changes_core or settings.changes_shade or settings.light_wrap):
        _require_overlays(shot, "finishing")  # `_fx` would keep the unfinished edge and shadow
    follows_camera = _should_follow_camera(placement, shot, plate is not None or reference is not None)
    canvas_shot = shot.with_adjacent_frames() if follows_camera else shot  # `--frames` must not move the background
    tracked_plate = open_plate_to_track(canvas_shot, plate) if follows_camera else None
    clip = BackgroundClip(background, colorspace, shot, background_offset)
    input_paths = [*clip.plate.clip.paths, *(tracked_plate.clip.paths if tracked_plate else ())]
    with job.start_workers(job.megapixels) as pool:
        if tracked_plate:
            job.delivery.check_destination(input_paths)
            progress.set_stage_costs({"track": 1, "effect": 2})
            canvas_shot = add_camera_track(canvas_shot, tracked_plate, pool, progress)
        canvas = Canvas.from_shot(canvas_shot, reference) if follows_camera else None
        placed = PlacedBackground(clip, shot, Framing(canvas, scale, pixel_offset))
        writer = job.delivery.open_frames(input_paths)
        with cache_decoded_frames(clip.plate, pool, writer.path.parent):
            build_effect = partial(build_background_replacement, shot, job.layer_names, placed, settings)
            write_effect(build_effect, writer, pool, progress)
    job.report_frames(writer, placed.notes)


@register_effect(app, "insert", AlphaSource.PLATE)
def insert_images(
    job: EffectJob,
    image: Annotated[list[str], _IMAGE],
    colorspace: Annotated[str | None, typer.Option(help="The images' OpenColorIO space, as for `split`.")] = None,
    light: Annotated[float, _make_amount_option("How far it follows the plate's changes of light.", 1)] = 1,
    blur: Annotated[float, _make_amount_option("A factor on the plate's added motion blur and defocus.", 4)] = 1,
    grain: Annotated[float, _make_amount_option("A factor on the plate's grain.", 4)] = 1,
) -> None:
    """Carry paint, a patch or a logo through the shot on the background, under the objects and their shadows."""
    shot, image_paths = job.shot, parse_frame_paths(image, "--image", "=", "RGBA")
    whole_shot = extend_to_key_frames(shot, image_paths)
    images = [read_key_image(whole_shot, frame, path, colorspace) for frame, path in sorted(image_paths.items())]
    writer = job.delivery.open_frames([*image_paths.values()])
    with open_motion_directory(shot, writer.path.parent) as directory, job.start_workers(job.megapixels) as pool:
        motions = update_motion(whole_shot, sorted(image_paths), shot.frames, directory, pool, job.progress)
        matching = Matching(light, blur, grain)
        build_effect = partial(build_insert, shot, job.layer_names, whole_shot, images, motions, matching)
        write_effect(build_effect, writer, pool, job.progress)
    job.report_frames(writer, [note for key_image in images for note in key_image.notes])


@register_effect(app, "retime", AlphaSource.PLATE)
def retime_layers(
    job: EffectJob,
    finishing: EdgeFinishingFlags,
    offset: Annotated[int, _FRAME_OFFSET] = 0,
    speed: Annotated[float | None, _SPEED] = None,
    speed_curve: Annotated[str | None, _SPEED_CURVE] = None,
    interpolation: Annotated[Interpolation, _INTERPOLATION] = Interpolation.nearest,
) -> None:
    """Offset objects and their effects in time, or change their speed, relative to the rest of the shot."""
    if speed_curve is None:
        curve = SpeedCurve((0,), (1 if speed is None else speed,))
    elif speed is None:
        curve = SpeedCurve.from_text(speed_curve)
    else:
        raise InputError("--speed-curve replaces --speed; give only one")
    job.write_effect(build_retime, Timing(offset, curve, interpolation == Interpolation.motion), finishing.settings)


@register_effect(app, "strobe", AlphaSource.PLATE)
def render_strobe(
    job: EffectJob,
    finishing: EdgeFinishingFlags,
    interval: Annotated[int, typer.Option(min=1, help="Frames between copies.")] = 15,
    start: Annotated[int | None, typer.Option(help="The first copy's frame, if not the shot's first.")] = None,
    reference: ReferenceOption = None,
) -> None:
    """Render one image of the whole camera move, with copies of the objects. A movie or a pattern adds them in turn."""
    shot, delivery, progress = job.shot, job.delivery, job.progress
    if start is not None and start not in shot.files:
        raise InputError(f"--start {start}: the layers have frames {shot.frames[0]}-{shot.frames[-1]}")
    copy_frames = range(shot.frames[0] if start is None else start, shot.frames[-1] + 1, interval)
    canvas = Canvas.from_shot(shot, reference)
    strobe = Strobe(shot, job.layer_names, canvas, copy_frames, delivery.keeps_plate_transparency, finishing.settings)
    if delivery.is_movie or delivery.is_pattern:
        progress.set_stage_costs({"canvas": 1, "effect": 1})
        # Each process renders every copy, whereas threads share them. Dense copies get threads, as small jobs do.
        has_dense_copies = 2 * interval < choose_worker_count(shot.region.size, job.worker_options.jobs)
        with job.start_workers(0 if has_dense_copies else strobe.estimate_megapixels(is_animated=True)) as pool:
            writer = delivery.open_frames(windows=strobe.windows)
            write_effect(strobe.prepare_animation(pool, progress), writer, pool, progress)
        job.report_frames(writer)
    else:
        progress.set_stage_costs({"canvas": 1, "strobe": 1})
        with job.start_workers(strobe.estimate_megapixels(is_animated=False)) as pool:
            path = delivery.write_still(partial(strobe.render_still, pool, progress), strobe.windows)
        progress.report_success(f"Wrote {path}.", path=str(path))
