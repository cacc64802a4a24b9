"""The modes, settings and defaults that both hosts' nodes share. Saved scenes hold the keys and the choices."""

from __future__ import annotations

from typing import Callable, NamedTuple

from .errors import PluginError

SPLIT, FROM_TRIMAP = "split", "matte from trimap"
MODES = {
    SPLIT: "A clean plate, and a layer per object with its effects",
    "matte from mask": "One object alone, with hair-level edges, from its rough mask",
    FROM_TRIMAP: "One object alone, from a trimap: white on it, black off it, grey where unknown",
}
# The kinds of selection mark, which are names of the engine's options.
MARKS = {
    "click": "A point on the object",
    "exclude-click": "A point that is not on the object",
    "box": "A box round the object",
}
KEY_MASK = "key-mask"

FROM_PRESET = "preset"  # the choice that keeps the preset's value; for a number, 0 does
EDGE_WIDTH = "edge_width"  # the one setting that applies to a matte too
DEFAULT_HANDLES = 24
DEFAULT_ERASE_LAYER = "erase"  # the engine's
DEFAULT_FIT_MINUTES = 10.0
MAX_JOBS = 256  # the engine's limit on `--jobs`

UNCERTAINTY_TINT = (1, 0.402, 0)  # linear RGB: the orange of `omnimatte preview`
UNCERTAINTY_OPACITY = 0.7  # of that tint, at an uncertainty of 1
PLACEMENTS = ("camera", "frame")  # of a new background
INTERPOLATIONS = ("nearest", "motion")  # of a retimed layer

# The relighting of Replace Background, which must match the engine's (docs/exr-format.md).
MIN_SHADE = 0.01  # the floor of a shade pass
DEEP_SHADE_RANGE = (0.8, 0.5)  # shade values over which the shade pass takes the place of the layer's effects
OPAQUE_ALPHA = 0.98  # above this alpha of the layer, that replacement fades out


class Setting(NamedTuple):
    """A control that overrides the preset's value of `key`: a menu of `choices`, or else a number."""

    key: str
    tooltip: str
    choices: tuple[str, ...] = ()
    largest: float = 0  # the upper limit of a number; its type is the control's

    @property
    def label(self) -> str:
        return self.key.replace("_", " ")


SETTINGS = (
    Setting("camera", "Locked skips warping, unless the camera turns out to move", (FROM_PRESET, "moving", "locked")),
    Setting(
        "effects",
        "None takes the objects alone. Dark, bright and mixed are the same as auto",
        (FROM_PRESET, "auto", "dark", "bright", "mixed", "none"),  # Blender stores a choice by its index
    ),
    Setting("sensitivity", "0.25 to 4. Higher keeps fainter effects, and more clutter. 0 is the preset's", (), 4.0),
    Setting("detail", "0.5 to 2. Higher sees thinner shadows, and is slower. 0 is the preset's", (), 2.0),
    Setting("rounds", "1 to 6. More clears slow effects better, and is slower. 0 is the preset's", (), 6),
    Setting("background_frames", "2 to 24. Frames that each clean frame is built from. 0 is the preset's", (), 24),
    Setting("nearness", "0.05 to 2. Higher suits parallax, lower suits slow effects. 0 is the preset's", (), 2.0),
    Setting("grain", "The grain of the patch under an object. None, to add your own", (FROM_PRESET, "matched", "none")),
    Setting("edges", "Rough skips the matting: quicker, without hair", (FROM_PRESET, "matted", "rough")),
    Setting(
        EDGE_WIDTH, "0.25 to 4. Higher seeks the edge further from the mask, in a matte too. 0 is the preset's", (), 4.0
    ),
)


def build_options(preset: str, get_value: Callable[[str], str | float]) -> list[str]:
    """Return the engine's options for `preset` and a node's settings. `get_value(key)` reads a knob or property."""
    options = [f"--preset={preset}"]
    for setting in SETTINGS:
        value = get_value(setting.key)
        if value not in (0, FROM_PRESET):
            options.append(f"--set={setting.key}={value if setting.choices else format(value, '.4g')}")
    if get_value("object_only"):
        options.append("--set=effects=none")
    return options


def build_jobs_options(jobs: int) -> list[str]:
    """Return the engine's options for the value of a Jobs control. 0 leaves the worker count to the engine."""
    if not 0 <= jobs <= MAX_JOBS:
        raise PluginError(f"jobs is {jobs}; expected 0 for automatic, or a number from 1 to {MAX_JOBS}")
    return [f"--jobs={jobs}"] if jobs else []
