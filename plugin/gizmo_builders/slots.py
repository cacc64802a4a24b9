"""The knobs and inner nodes that the effect gizmos share: a slot for each layer, and the camera track."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from omnimatte_plugin.in_nuke.layout import SLOTS
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.group import CHECKBOX, FLOAT, HAS_RESULT, LINK, NEW_LINE, SAME_LINE, STRING, XY, format_button

# Conditions that disable a slot's node, as NUKE expressions in which {} stands for the slot's checkbox.
NEVER, IF_CHECKED, IF_UNCHECKED = "0", "{}", "{} == 0"


def iter_slot_knobs(verb: str) -> Iterator[str]:
    """Yield a layer menu and a checkbox labelled `verb` for each slot."""
    tooltip = "Fill the list from the Omnimatte node, or the Read, that is connected."
    yield format_button("load", "Load Layers", tooltip)
    for slot in SLOTS:
        tooltip = "The layers, from back to front."
        yield format_knob(LINK, f"layer{slot}", str(slot), tooltip, NEW_LINE, T=f"Layer{slot}.in")
        tooltip = f"{verb.capitalize()} this object, with its effects."
        yield format_knob(CHECKBOX, f"use{slot}", verb, tooltip, SAME_LINE)
    yield format_knob(STRING, "loaded")  # the directory of the loaded layers


def iter_part_knobs(parts: Sequence[str]) -> Iterator[str]:
    """Yield the hidden knob `PARTn`, which is the input of the Shuffle `Partn`, for each of `parts` in each slot."""
    for part in parts:
        yield from (format_knob(LINK, f"{part}{slot}", T=f"{part.title()}{slot}.in") for slot in SLOTS)


def iter_track_knobs() -> Iterator[str]:
    """Yield the hidden knobs of the camera track. `corner1` to `corner4` are the frame's corners on the canvas."""
    for name in ("corner1", "corner2", "corner3", "corner4", "track_size", "track_canvas_size"):
        yield format_knob(XY, name)
    for name in ("track_first", "track_last", "track_pixel_aspect"):
        yield format_knob(FLOAT, name)


def start_graph() -> tuple[ScriptBuilder, str, str]:
    """Return a new graph, its input, and the node that gives the clean plate."""
    graph = ScriptBuilder(["clean"])
    source = graph.add_node("Input", "layers", [], (0, 0))
    return graph, source, graph.add_node("Shuffle", "Clean", [source], (0, 4), in_="clean", alpha="white")


def add_output(graph: ScriptBuilder, source: str, result: str, row: int) -> None:
    """Output `result`, or pass `source` through until the effect is loaded."""
    switch = graph.add_node("Switch", "Ready", [source, result], (0, row), which=HAS_RESULT)
    graph.add_node("Output", "Output1", [switch], (0, row + 1))


def add_layer_shuffles(graph: ScriptBuilder, source: str, row: int = 5) -> list[str]:
    return [graph.add_node("Shuffle", f"Layer{slot}", [source], (-slot, row), in_="none") for slot in SLOTS]


def format_disable(slot: int, condition: str) -> str:
    return format_expression(f"parent.count < {slot} || {condition.format(f'parent.use{slot}')}")


def add_merge(
    graph: ScriptBuilder,
    name: str,
    slot: int,
    inputs: Sequence[str],
    operation: str,
    disable: str = NEVER,
    column: int = 0,
) -> str:
    """Add a slot's Merge, which passes B through if the slot is empty or the `disable` condition holds."""
    knobs = {"operation": operation, "bbox": "B", "disable": format_disable(slot, disable)}
    return graph.add_node("Merge2", f"{name}{slot}", inputs, (column, 5 + slot), **knobs)


def composite_layers(graph: ScriptBuilder, image: str, layers: Sequence[str], disable: str = NEVER) -> str:
    for slot, layer in enumerate(layers, 1):
        image = add_merge(graph, "Over", slot, [image, layer], "over", disable)
    return image


def add_corner_pin(
    graph: ScriptBuilder, name: str, source: str, position: tuple[int, int], to_canvas: bool, **knobs: object
) -> str:
    """Add a warp from the current frame to the canvas, or the other way."""
    canvas_prefix, frame_prefix = ("to", "from") if to_canvas else ("from", "to")
    width, height = "parent.track_size.x", "parent.track_size.y"
    for number, corner in enumerate((("0", "0"), (width, "0"), (width, height), ("0", height)), 1):
        knobs[f"{canvas_prefix}{number}"] = format_expression(f"parent.corner{number}.x", f"parent.corner{number}.y")
        knobs[f"{frame_prefix}{number}"] = format_expression(*corner)
    return graph.add_node("CornerPin2D", name, [source], position, **knobs)
