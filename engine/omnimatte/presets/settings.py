"""The settings of a split, and their validation (docs/presets.md)."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from omnimatte.errors import InputError

DESCRIPTION_KEY = "about"  # the one key of a preset file that is not a setting


@dataclass(frozen=True)
class Settings:
    """The field names and values are those of preset files, `--set` and the hosts' controls."""

    camera: str = "moving"  # "locked" uses the identity homography, unless the camera measurably moves
    effects: str = "auto"  # "none" extracts the objects without their effects
    sensitivity: float = 1.0  # higher keeps fainter effects, and more of the background's own motion
    detail: float = 1.0  # scales the proxy. Higher resolves thinner shadows and smaller objects, and is slower
    rounds: int = 2  # of motion estimation and separation. Each excludes the effects that the previous one found
    background_frames: int = 16  # distant source frames. More rejects more outliers and noise, and is slower
    nearness: float = 0.4  # higher favours nearer source frames: less parallax error, more residue of slow effects
    grain: str = "matched"  # "none" adds no grain to the reconstructed background
    edges: str = "matted"  # "rough" skips the matting network
    edge_width: float = 1.0  # scales the trimap's unknown band. Higher finds longer strands, and more background

    def with_changes(self, changes: Mapping[str, object], source_name: str) -> "Settings":
        """Return a copy with validated `changes`. Errors start with `source_name`: their file or option."""
        values: dict[str, Any] = {key: _validate_setting(key, value, source_name) for key, value in changes.items()}
        return replace(self, **values)


CHOICES = {
    "camera": ("moving", "locked"),
    "effects": ("auto", "dark", "bright", "mixed", "none"),  # stored presets hold the middle three, which mean `auto`
    "grain": ("matched", "none"),
    "edges": ("matted", "rough"),
}
# Inclusive. A setting has the type of its bounds.
RANGES: dict[str, tuple[float, float]] = {
    "sensitivity": (0.25, 4.0),
    "detail": (0.5, 2.0),
    "rounds": (1, 6),
    "background_frames": (2, 24),
    "nearness": (0.05, 2.0),
    "edge_width": (0.25, 4.0),
}


def find_closest_name(name: str, valid_names: Iterable[str]) -> str:
    return difflib.get_close_matches(name.lower(), list(valid_names), n=1, cutoff=0)[0]


def _validate_setting(key: str, value: object, source_name: str) -> object:
    """Return `value` in the type of the setting `key`, or raise `InputError`."""
    if key in CHOICES:
        if value not in CHOICES[key]:
            raise InputError(f"{source_name}: {key} is {value!r}; expected one of {', '.join(CHOICES[key])}")
        return value
    if key not in RANGES:
        suggestion = find_closest_name(key, [*CHOICES, *RANGES, DESCRIPTION_KEY])
        raise InputError(f"{source_name}: unknown key {key!r}; did you mean {suggestion!r}?")
    minimum, maximum = RANGES[key]
    value_type = type(minimum)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not minimum <= value <= maximum
        or value_type(value) != value
    ):
        expected = "a whole number" if value_type is int else "a number"
        raise InputError(f"{source_name}: {key} is {value!r}; expected {expected} from {minimum:g} to {maximum:g}")
    return value_type(value)
