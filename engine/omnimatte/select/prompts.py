"""Prompts: parsing, validation, and conversion to SAM's points."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array
from omnimatte.media import names
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.select import sam


class PromptKind(StrEnum):
    """The kind of a prompt. Each value is also the name of a command-line option."""

    click = "click"
    exclude_click = "exclude-click"
    box = "box"
    key_mask = "key-mask"


_VALUE_SYNTAX = {
    PromptKind.click: "X,Y",
    PromptKind.exclude_click: "X,Y",
    PromptKind.box: "X0,Y0,X1,Y1",
    PromptKind.key_mask: "MASK",
}
_COORDINATE_PATTERN = r"\s*-?\d{1,9}(\.\d*)?\s*"


class Prompt(NamedTuple):
    """A click, box or mask for the object `name` on the frame number `frame`.

    `place` is (x, y) for a click and (x0, y0, x1, y1) for a box, in pixels from the top left of the display window. For
    a key mask it is a path, or a bool (height, width) array at the plate's size, as derived from a key trimap.
    """

    kind: PromptKind | str
    name: str
    frame: int
    place: Sequence[float] | Path | Array

    @classmethod
    def parse(cls, kind: PromptKind, text: str) -> "Prompt":
        """Parse an option's value, `NAME=FRAME:VALUE`."""
        syntax = _VALUE_SYNTAX[kind]
        value_pattern = (
            ".+" if kind == PromptKind.key_mask else ",".join(_COORDINATE_PATTERN for _ in syntax.split(","))
        )
        match = re.fullmatch(rf"([^=]*)=(-?\d{{1,9}}):({value_pattern})", text, re.DOTALL)
        if not match:
            raise InputError(f"--{kind} {text}: expected NAME=FRAME:{syntax}")
        name, frame, value = match[1], int(match[2]), match[3]
        if kind == PromptKind.key_mask:
            return cls(kind, name, frame, Path(value).expanduser())
        return cls(kind, name, frame, [float(coordinate) for coordinate in value.split(",")])

    def __str__(self) -> str:
        """Return the prompt as it is written on the command line, for error messages."""
        if self.kind == PromptKind.key_mask and isinstance(self.place, np.ndarray):
            return f"--key-trimap {self.frame}"
        value = ",".join(f"{number:g}" for number in self.place) if isinstance(self.place, Sequence) else self.place
        return f"--{self.kind} {self.name}={self.frame}:{value}"


@dataclass(eq=False)
class KeyFrame:
    """All prompts of one object on one frame."""

    frame: int
    prompts: list[Prompt] = field(default_factory=list)
    points: list[sam.Point] = field(default_factory=list)  # a box's corners come before the clicks
    mask: Array | None = None  # bool (height, width), at the plate's size

    def __str__(self) -> str:
        return " ".join(map(str, self.prompts))

    def has_prompt(self, *kinds: PromptKind) -> bool:
        return any(prompt.kind in kinds for prompt in self.prompts)

    @property
    def has_positive_prompt(self) -> bool:
        return self.has_prompt(PromptKind.click, PromptKind.box, PromptKind.key_mask)

    @property
    def fingerprints(self) -> list[str]:
        """One string for each point and for the mask. Stored records hold them, so their format is fixed."""
        mask_digests = [] if self.mask is None else [hashlib.sha256(np.packbits(self.mask).data).hexdigest()]
        return sorted(f"{self.frame} {value}" for value in (*self.points, *mask_digests))

    def add_prompt(self, prompt: Prompt, plate: Plate) -> None:
        if prompt.kind in (PromptKind.box, PromptKind.key_mask) and self.has_prompt(
            PromptKind.box, PromptKind.key_mask
        ):
            raise InputError(f"{prompt}: {prompt.name} already has a box or a mask on this frame")
        self.prompts.append(prompt)
        if prompt.kind == PromptKind.key_mask:
            self.mask = prompt.place if isinstance(prompt.place, np.ndarray) else _read_key_mask(prompt, plate)
        elif prompt.kind == PromptKind.box:
            self.points = [*_convert_box(prompt, plate), *self.points]
        else:
            self.points.append(_convert_click(prompt, plate))


def _read_key_mask(prompt: Prompt, plate: Plate) -> Array:
    masks = Masks(Path(str(prompt.place)), plate.select_frame(prompt.frame))
    list(masks.scan_frames())  # the scan is a generator, and counts the objects
    if len(masks.numbers) > 1:
        raise InputError(f"{prompt}: holds {len(masks.numbers)} objects; give a mask of one")
    return masks.read(prompt.frame)[0] > 0.5


def _normalize_point(x: float, y: float, label: int, plate: Plate) -> sam.Point:
    """Convert pixels of the display window to fractions of the whole plate, which includes overscan."""
    left, top, _, _ = plate.display_window.to_local(plate.window)
    return sam.Point((left + x) / plate.size.width, (top + y) / plate.size.height, label)


def _convert_click(prompt: Prompt, plate: Plate) -> sam.Point:
    """Return the centre of the clicked pixel."""
    x, y = np.array(prompt.place).tolist()
    size = plate.display_window.size
    if not (0 <= x < size.width and 0 <= y < size.height):
        raise InputError(f"{prompt}: lies outside the {size} frame")
    label = sam.INCLUDE if prompt.kind == PromptKind.click else sam.EXCLUDE
    return _normalize_point(int(x) + 0.5, int(y) + 0.5, label, plate)


def _convert_box(prompt: Prompt, plate: Plate) -> list[sam.Point]:
    """Return the top left and bottom right corners. A box may be drawn from any corner, and is clipped to the frame."""
    corners = np.sort(np.reshape(np.array(prompt.place), (2, 2)), axis=0)
    corners = np.clip(corners, 0, plate.display_window.size)
    if not (corners[1] - corners[0]).min() >= 1:  # also true of NaN
        raise InputError(f"{prompt}: covers no pixel of the {plate.display_window.size} frame")
    (left, top), (right, bottom) = corners.tolist()
    return [_normalize_point(left, top, sam.TOP_LEFT, plate), _normalize_point(right, bottom, sam.BOTTOM_RIGHT, plate)]


def _rank_as_start(key_frame: KeyFrame) -> int:
    """Return a sort key: boxes and masks first, then clicks, then frames with only excluding clicks."""
    if key_frame.has_prompt(PromptKind.box, PromptKind.key_mask):
        return 0
    return 1 if key_frame.has_positive_prompt else 2


def group_prompts(prompts: Sequence[Prompt], plate: Plate) -> dict[str, list[KeyFrame]]:
    """Validate `prompts`, and return each object's key frames by its name.

    Tracking starts from the first key frame of a list: the object's first box or mask, or else its first click.
    """
    objects: dict[str, dict[int, KeyFrame]] = {prompt.name: {} for prompt in prompts}
    names.validate_layer_names(list(objects))
    for prompt in prompts:
        if prompt.kind not in _VALUE_SYNTAX:
            raise InputError(f"{prompt}: expected one of {', '.join(PromptKind)}")
        if prompt.frame not in plate.frames:
            raise InputError(
                f"{prompt}: frame {prompt.frame} lies outside the shot, {format_frame_ranges(plate.frames)}"
            )
        key_frame = objects[prompt.name].setdefault(prompt.frame, KeyFrame(prompt.frame))
        key_frame.add_prompt(prompt, plate)
    key_frames = {name: sorted(by_frame.values(), key=_rank_as_start) for name, by_frame in objects.items()}
    for name, (start, *_) in key_frames.items():
        if not start.has_positive_prompt:
            raise InputError(f"{start}: selects nothing, as {name} has no --click, --box or --key-mask")
    return key_frames
