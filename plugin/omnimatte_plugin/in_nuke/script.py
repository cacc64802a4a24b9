"""Writes NUKE's script format, which is Tcl, so that users' text is never evaluated."""

from __future__ import annotations

import re
from typing import Iterable, Sequence

from ..errors import PluginError

# A file knob is evaluated as Tcl each time it is used, and has frame and view patterns.
_SPECIAL_PATH_CHARACTERS = '[]${}"\\#%'
COLUMN_WIDTH, ROW_HEIGHT = 110, 60  # of the grid in the node graph


class RawTcl(str):
    """Script text that `quote_value` leaves as it is."""


def quote_value(value: object) -> str:
    """Return `value` as one Tcl word."""
    text = str(value)
    if isinstance(value, RawTcl) or re.fullmatch(r"[\w.+-]+", text):
        return text
    escaped = re.sub(r'([\\"\[\]${}])', r"\\\1", text).replace("\n", "\\n")
    return f'"{escaped}"'


def format_expression(*components: str) -> RawTcl:
    """Return a knob value with one NUKE expression for each of its components."""
    return RawTcl("{" + " ".join("{" + quote_value(component) + "}" for component in components) + "}")


def format_curves(first_frame: int, points: Sequence[Sequence[float]]) -> str:
    """Return the animation of an XY knob, with one of `points` on each frame, as `Knob.fromScript` takes it."""
    axes = (" ".join(format(value, ".4f") for value in axis) for axis in zip(*points))
    return " ".join(f"{{curve x{first_frame} {keys}}}" for keys in axes)


def check_path(path: str) -> str:
    """Return `path`, which has forward slashes, or raise if a file knob would evaluate part of it."""
    special = sorted(set(path) & set(_SPECIAL_PATH_CHARACTERS))
    if special:
        raise PluginError(
            f"NUKE would read the characters {' '.join(special)} in {path} as code; choose another folder"
        )
    return path


def check_layer_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise PluginError(f"{name!r} cannot be a layer name; use an ASCII letter, then letters, digits or _")


def list_channels(layer: str) -> list[str]:
    """Return NUKE's names for the channels of a part of the layered EXR."""
    check_layer_name(layer)
    if layer == "filled":
        return ["filled.alpha"]
    channel_count = 3 if layer == "clean" or layer.endswith("_shade") else 4
    return [f"{layer}.{channel}" for channel in ("red", "green", "blue", "alpha")[:channel_count]]


def format_knob(type_code: int, name: str, label: str = "", tooltip: str = "", *flags: str, **options: object) -> str:
    """Return one `addUserKnob` line. Without a `label` and a `tooltip`, the knob is invisible."""
    texts = ["l", quote_value(label), "t", quote_value(tooltip)] if label or tooltip else ["+INVISIBLE"]
    tokens = [str(type_code), name, *texts, *flags]
    for key, value in options.items():
        tokens += [key, quote_value(value)]
    return f"addUserKnob {{{' '.join(tokens)}}}"


class ScriptBuilder:
    """Builds the script of a node graph. Nodes are referred to by name, and each is added after its inputs."""

    def __init__(self, layers: Iterable[str] = ()) -> None:
        self.lines = [f"add_layer {{{layer} {' '.join(list_channels(layer))}}}" for layer in layers]

    def add_node(
        self, node_class: str, name: str, inputs: Sequence[str], position: tuple[float, float], **knobs: object
    ) -> str:
        """Add a node and return its `name`.

        `inputs` are in NUKE's order: B, then A. `position` is a column and a row. A knob whose name is a Python
        keyword takes a trailing `_`.
        """
        column, row = position
        values = {"inputs": len(inputs), **knobs, "name": name}
        values.update(xpos=int(COLUMN_WIDTH * column), ypos=int(ROW_HEIGHT * row))
        self.lines += [f"push $N_{input_name}" for input_name in reversed(inputs)]
        self.lines.append(node_class + " {")
        self.lines += [f" {key.rstrip('_')} {quote_value(value)}" for key, value in values.items()]
        self.lines += ["}", f"set N_{name} [stack 0]"]
        return name

    def add_paste_input(self) -> str:
        """Return a name for the node that is selected when the script is pasted."""
        self.lines.insert(0, "set N_selected [stack 0]")
        return "selected"

    def to_text(self) -> str:
        return "\n".join(self.lines) + "\n"
