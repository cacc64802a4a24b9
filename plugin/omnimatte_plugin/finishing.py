"""The finishing controls and constants that both hosts share. They match the engine's: see docs/finishing.md."""

from __future__ import annotations

from typing import Callable, NamedTuple

REFERENCE_SIDE = 1920  # sizes are in pixels of a plate with this longer side
SOLID_ALPHA = 0.9
MAX_EXTENSION_INSET = 2
EXTENSION_PRIOR_WEIGHT = 0.01
FILL_MARGIN = 4


class Control(NamedTuple):
    """One control. `key` is the field of the engine's `Finishing`. Saved scenes hold `key` or `label`."""

    key: str
    default: float | tuple[float, float, float]  # a tuple is a colour
    minimum: float
    maximum: float
    tooltip: str

    @property
    def label(self) -> str:
        return self.key.replace("_", " ")


_SIZE_UNIT = f"in pixels of a plate whose longer side is {REFERENCE_SIDE}"
CORE_CONTROLS = (
    Control("black_point", 0, 0, 1, "Alpha at or below this becomes 0. Keep it below the white point"),
    Control("white_point", 1, 0, 1, "Alpha at or above this becomes 1"),
    Control("choke", 0, -100, 100, f"Shrinks the alpha, or grows it if negative, {_SIZE_UNIT}"),
    Control("feather", 0, 0, 200, f"Blurs the alpha, {_SIZE_UNIT}"),
    Control("edge_extend", 0, 0, 200, f"How far the colour of opaque pixels spreads over the edge, {_SIZE_UNIT}"),
    Control("despill", 0, 0, 1, "The fraction of the spill colour to remove"),
    Control("spill_color", (0, 1, 0), 0, 1, "The colour of the spill. Only its hue matters"),
)
LIGHT_WRAP_CONTROLS = (
    Control("light_wrap", 0, 0, 4, "The gain of the new background's light on the object's edge"),
    Control("light_wrap_size", 20, 0, 200, f"How far the light wrap spreads inward, {_SIZE_UNIT}"),
)
SHADOW_CONTROLS = (
    Control("shadow_density", 1, 0, 4, "0 removes the shadow, and 2 doubles its depth in stops"),
    Control("shadow_softness", 0, 0, 200, f"Blurs the shadow, {_SIZE_UNIT}"),
)
CONTROLS = CORE_CONTROLS + LIGHT_WRAP_CONTROLS + SHADOW_CONTROLS


def format_core_options(get_component: Callable[[str, int], float]) -> list[str]:
    """Return the engine's options for those `CORE_CONTROLS` that differ from their defaults.

    `get_component(key, index)` reads a channel of a colour control, or with an `index` of 0, a number.
    """
    options = []
    for control in CORE_CONTROLS:
        default = control.default if isinstance(control.default, tuple) else (control.default,)
        values = tuple(get_component(control.key, index) for index in range(len(default)))
        if values != default:
            options.append(f"--{control.key.replace('_', '-')}={','.join(f'{value:.6g}' for value in values)}")
    return options
