"""The knob lines and the Group wrapper that all gizmos share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnimatte_plugin import tooltips
from omnimatte_plugin.in_nuke.layout import RELEASES
from omnimatte_plugin.in_nuke.script import RawTcl, ScriptBuilder, format_expression, format_knob, quote_value

# The type codes and flags of `addUserKnob`.
STRING, FILE, INTEGER, MENU, CHECKBOX, FLOAT, XY, BOX, COLOUR = 1, 2, 3, 4, 6, 7, 12, 15, 18
TAB, BUTTON, TEXT, LINK = 20, 22, 26, 41
NEW_LINE, SAME_LINE, HIDDEN = "+STARTLINE", "-STARTLINE", "+HIDDEN"

# `count` is the number of loaded layers, and 1 for a matte or a strobe.
HAS_RESULT, HAS_NO_RESULT = format_expression("parent.count > 0"), format_expression("parent.count < 1")


class Gizmo(NamedTuple):
    name: str
    text: str


def format_menu(name: str, label: str, tooltip: str, items: Sequence[str], *flags: str) -> str:
    return format_knob(MENU, name, label, tooltip, *flags, M=RawTcl("{" + " ".join(map(quote_value, items)) + "}"))


def format_button(name: str, label: str, tooltip: str, *flags: str) -> str:
    """`name` is a key of `host.BUTTONS`. Without `flags`, the button starts a line."""
    code = f"from omnimatte_plugin.in_nuke import host\nhost.press('{name}', nuke.thisNode())"
    return format_knob(BUTTON, name, label, tooltip, *(flags or [NEW_LINE]), T=code)


def format_integer(name: str, label: str, tooltip: str, default: int, *flags: str) -> list[str]:
    return [format_knob(INTEGER, name, label, tooltip, *flags), f"{name} {default}"]


def format_float(
    name: str, label: str, tooltip: str, default: float, slider_maximum: float, slider_minimum: float = 0
) -> list[str]:
    slider_range = f"R {slider_minimum:g} {slider_maximum:g}"
    return [format_knob(FLOAT, name, label, tooltip, slider_range), f"{name} {default:g}"]


def format_jobs_knob() -> str:
    return format_knob(INTEGER, "jobs", "jobs", f"{tooltips.JOBS}.", NEW_LINE)


def build_group(name: str, kind: str, description: str, knob_lines: Iterable[str], graph: ScriptBuilder) -> Gizmo:
    """Wrap `graph` in a Group. `kind` is the value of its hidden `omnimatte` knob, by which the plugin knows it."""
    lines = [
        f"name {name}1",
        f"help {quote_value(description)}",
        "tile_color 0x5f8c7dff",
        format_knob(TAB, "controls", name, description),
        format_knob(STRING, "omnimatte"),
        f"omnimatte {kind}",
        format_knob(INTEGER, "count"),
        format_knob(INTEGER, "release"),
        f"release {RELEASES.get(kind, 1)}",
        *knob_lines,
    ]
    header = "".join(f" {line}\n" for line in lines)
    return Gizmo(name, f"Group {{\n{header}}}\n{graph.to_text()}end_group\n")
