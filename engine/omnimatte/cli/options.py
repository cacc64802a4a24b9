"""Options that several commands share. Typer derives each option's name from its field's name."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from omnimatte import presets
from omnimatte.errors import InputError
from omnimatte.inference.runtime import Device
from omnimatte.media.clip import parse_range
from omnimatte.presets.settings import Settings
from omnimatte.select.prompts import Prompt, PromptKind
from omnimatte.shot.handles import DEFAULT_HANDLE_COUNT
from omnimatte.shot.shapes import ShapeKey

PlateArgument = Annotated[Path, typer.Argument(help="A directory, a pattern (####, %04d), a movie or one image.")]
RepeatedOption = list[str] | None
ModelOption = Annotated[Path | None, typer.Option(help="A directory that `omnimatte-train crgnn` wrote.")]
FittedOption = Annotated[Path | None, typer.Option(help="The model that `omnimatte-train fit` made of this shot.")]
FramesOption = Annotated[str | None, typer.Option(metavar="A-B", help="Use only these frames of the shot.")]
ColorspaceOption = Annotated[
    str | None, typer.Option(help="The plate's OpenColorIO space. By default, as it is tagged; else linear or sRGB.")
]
DeviceOption = Annotated[
    Device, typer.Option(help="`auto` takes CUDA, then WebGPU if it is faster; a named GPU fails if it does not work.")
]
JobsOption = Annotated[int | None, typer.Option(help="Workers. By default, as many as the cores and the memory allow.")]
TraceOption = Annotated[
    Path | None, typer.Option(metavar="FILE.json", help="Write each task's times as a Chrome trace.")
]
MattePlateOption = Annotated[
    Path | None, typer.Option("--plate", help="For the output of `matte`: its plate, on which the camera is tracked.")
]
OrderOption = Annotated[str | None, typer.Option(metavar="A,B,...", help="Every layer, from back to front.")]


_HANDLES_HELP = (
    f"Also analyse this many frames on each side of --frames. By default, up to {DEFAULT_HANDLE_COUNT}; none in a fit."
)
_MAX_NUMBER = 10**6
_FRAME_NUMBER = r"-?\d{1,9}"


def _expand_home(text: str) -> Path:
    """Expand a leading `~`, which a shell does not do after `=`, unless a file has that literal name."""
    # `Path.expanduser` raises for an unknown user.
    return Path(text if Path(text).exists() else os.path.expanduser(text))  # noqa: PTH111


def _parse_labelled_path(text: str) -> tuple[str | None, Path]:
    """Parse `[LABEL=]PATH`. An `=` that is part of an existing path or directory, or follows one, separates nothing."""
    match = re.fullmatch(r"([^=]*)=(.+)", text, re.DOTALL)
    path = Path(text)
    if match is None or path.exists():
        return None, _expand_home(text)
    is_inside_path = "=" in str(path.parent) or not {"/", os.sep}.isdisjoint(match[1])
    if is_inside_path and path.parent.is_dir():
        return None, _expand_home(text)
    return match[1], _expand_home(match[2])


def _parse_clean_frame(text: str) -> tuple[int | None, Path]:
    frame, path = _parse_labelled_path(text)
    if frame is not None and not re.fullmatch(_FRAME_NUMBER, frame):
        raise InputError(f"--clean {text}: no such file, and {frame!r} is not a frame number")
    return None if frame is None else int(frame), path


def _parse_shape(text: str) -> tuple[ShapeKey | None, Path]:
    """Parse `[NAME=][FRAME=]PATH`. No layer name is a frame number, as it starts with a letter."""
    label, path = _parse_labelled_path(text)
    if label is None:
        return None, path
    if re.fullmatch(_FRAME_NUMBER, label):
        return int(label), path
    frame, drawing_path = _parse_labelled_path(text.partition("=")[2])
    if frame is not None and re.fullmatch(_FRAME_NUMBER, frame):
        return (label, int(frame)), drawing_path
    return label, path


def _parse_unnamed_shape(text: str) -> Path | tuple[int, Path]:
    """Parse `[FRAME=]PATH`. Any other `=` is part of the path."""
    frame, path = _parse_labelled_path(text)
    return (int(frame), path) if frame and re.fullmatch(_FRAME_NUMBER, frame) else _expand_home(text)


def parse_frame_paths(texts: Iterable[str], option: str, separator: str, path_name: str) -> dict[int, Path]:
    """Parse values of `option`, each a frame number, `separator` and a path, into paths by frame number."""
    paths: dict[int, Path] = {}
    for text in texts:
        if not (match := re.fullmatch(f"({_FRAME_NUMBER}){separator}(.+)", text, re.DOTALL)):
            raise InputError(f"{option} {text}: expected FRAME{separator}{path_name}")
        frame, path = int(match[1]), _expand_home(match[2])
        if paths.setdefault(frame, path) != path:
            raise InputError(f"{option} {text}: frame {frame} has another already")
    return paths


def parse_frame_range(text: str | None, option: str = "--frames") -> tuple[int, int] | None:
    """Parse `A-B` or `A` into a first and a last frame number. An error names `option`."""
    return None if text is None else parse_range(text, option)


def parse_numbers(text: str, option: str, metavar: str) -> tuple[float, ...]:
    """Parse comma-separated numbers, as many as `metavar`, such as `X,Y`, names. An error names `option`."""
    with suppress(ValueError):
        numbers = tuple(map(float, text.split(",")))
        if len(numbers) == len(metavar.split(",")) and all(abs(number) <= _MAX_NUMBER for number in numbers):
            return numbers
    raise InputError(f"{option} {text}: expected {metavar}, each a number from {-_MAX_NUMBER} to {_MAX_NUMBER}")


def parse_layer_order(order: str | None) -> list[str] | None:
    """Parse the value of `--order`, whose names are separated by commas or spaces."""
    return None if order is None else order.replace(",", " ").split()


@dataclass(frozen=True)
class Prompts:
    click: Annotated[
        RepeatedOption, typer.Option(metavar="NAME=FRAME:X,Y", help="A pixel on the object, from the top left.")
    ] = None
    exclude_click: Annotated[
        RepeatedOption, typer.Option(metavar="NAME=FRAME:X,Y", help="A pixel that is not on it.")
    ] = None
    box: Annotated[RepeatedOption, typer.Option(metavar="NAME=FRAME:X0,Y0,X1,Y1", help="A box around the object.")] = (
        None
    )
    key_mask: Annotated[
        RepeatedOption, typer.Option(metavar="NAME=FRAME:MASK", help="The object's mask on one frame.")
    ] = None
    select_model: Annotated[Path | None, typer.Option(help="A directory that `omnimatte-train sam` wrote.")] = None

    @property
    def parsed(self) -> list[Prompt]:
        texts_by_kind = {
            PromptKind.key_mask: self.key_mask,
            PromptKind.box: self.box,
            PromptKind.click: self.click,
            PromptKind.exclude_click: self.exclude_click,
        }
        return [Prompt.parse(kind, text) for kind, texts in texts_by_kind.items() for text in texts or ()]


@dataclass(frozen=True)
class Preset:
    preset: Annotated[str, typer.Option(help="A name from `omnimatte presets`, or a .toml file.")] = "default"
    changes: Annotated[
        RepeatedOption, typer.Option("--set", metavar="KEY=VALUE", help="Change one of its settings.")
    ] = None

    @property
    def settings(self) -> Settings:
        changes: dict[str, object] = {}
        for key, _, value in (pair.partition("=") for pair in self.changes or []):
            changes[key] = value
            with suppress(ValueError):
                changes[key] = float(value)
        return presets.load_preset(self.preset).settings.with_changes(changes, "--set")


@dataclass(frozen=True)
class Shot:
    plate: PlateArgument
    mask: Annotated[
        RepeatedOption, typer.Option(metavar="[NAME=]MASKS", help="Rough masks. Repeat it for each object.")
    ] = None
    frames: FramesOption = None
    handles: Annotated[int | None, typer.Option(min=0, help=_HANDLES_HELP)] = None
    colorspace: ColorspaceOption = None
    clean: Annotated[
        RepeatedOption, typer.Option(metavar="[FRAME=]IMAGE", help="A clean frame, shot or painted, or a clean shot.")
    ] = None
    include: Annotated[
        RepeatedOption,
        typer.Option(metavar="[NAME=][FRAME=]MASKS", help="Whatever changes in here is this object's effect."),
    ] = None
    exclude: Annotated[RepeatedOption, typer.Option(metavar="[FRAME=]MASKS", help="Nothing in here is an effect.")] = (
        None
    )
    order: OrderOption = None
    protect: Annotated[
        RepeatedOption, typer.Option(metavar="NAME", help="This object gets no layer, and stays as it is.")
    ] = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of `Inputs`, which `omnimatte.split` takes too."""
        return {
            "plate": self.plate,
            "masks": [*map(_parse_labelled_path, self.mask or ())],
            "frames": parse_frame_range(self.frames),
            "handles": self.handles,
            "colorspace": self.colorspace,
            "clean": [*map(_parse_clean_frame, self.clean or ())],
            "include": [*map(_parse_shape, self.include or ())],
            "exclude": [*map(_parse_unnamed_shape, self.exclude or ())],
            "order": parse_layer_order(self.order),
            "protect": self.protect or [],
        }


@dataclass(frozen=True)
class Retouching:
    """The options of `split`, `remove` and `farm` that a fit does not take."""

    erase: Annotated[
        RepeatedOption,
        typer.Option(
            metavar="[NAME=][FRAME=]MASKS", help="Remove all that is in here. FRAME= tracks it from that frame."
        ),
    ] = None
    erase_grow: Annotated[float, typer.Option(metavar="PIXELS", help="Dilate the shapes to erase.")] = 0
    erase_feather: Annotated[float, typer.Option(metavar="PIXELS", help="Add a falloff outside them.")] = 0
    fill_source: Annotated[
        RepeatedOption, typer.Option(metavar="[FRAME=]MASKS", help="Copy from in here to fill what no frame shows.")
    ] = None
    fill_seed: Annotated[int, typer.Option(metavar="N", help="Another number gives another attempt at the fill.")] = 0

    @property
    def keywords(self) -> dict[str, Any]:
        """More keyword arguments of `Inputs` and `omnimatte.split`."""
        return {
            "erase": [*map(_parse_shape, self.erase or ())],
            "erase_grow": self.erase_grow,
            "erase_feather": self.erase_feather,
            "fill_source": [*map(_parse_unnamed_shape, self.fill_source or ())],
            "fill_seed": self.fill_seed,
        }
