"""The Replace Background gizmo: the relit layers, over a background with the placement of docs/effects.md."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin import finishing, settings, tooltips
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.finish import iter_control_knobs
from gizmo_builders.group import (
    INTEGER,
    NEW_LINE,
    TAB,
    TEXT,
    XY,
    Gizmo,
    build_group,
    format_float,
    format_integer,
    format_menu,
)
from gizmo_builders.relighting import RELIT_ROW, add_relighting, iter_relighting_knobs
from gizmo_builders.slots import (
    add_corner_pin,
    add_layer_shuffles,
    add_output,
    iter_slot_knobs,
    iter_track_knobs,
    start_graph,
)

_IS_FIXED_TO_FRAME = "parent.placement || parent.matted"


def _add_placed_background(graph: ScriptBuilder, clean: str) -> str:
    """Add the background input, and return it in the plate's format. The adjacent transforms concatenate."""
    width, height, pixel_aspect = (
        f"({_IS_FIXED_TO_FRAME} ? {clean}.{field} : parent.track_{knob})"
        for field, knob in (("width", "canvas_size.x"), ("height", "canvas_size.y"), ("pixel_aspect", "pixel_aspect"))
    )
    image = graph.add_node("Input", "background", [], (1, -2), number=1)
    image = graph.add_node(
        "TimeOffset", "Delay", [image], (1, -1), time_offset=format_expression("parent.background_offset")
    )
    image = graph.add_node("Shuffle", "Opaque", [image], (1, 0), alpha="white")
    image = graph.add_node(
        "Reformat",
        "Canvas",
        [image],
        (1, 1),
        type="to box",
        box_fixed="true",
        resize="fill",
        pbb="true",
        box_width=format_expression(width),
        box_height=format_expression(height),
        box_pixel_aspect=format_expression(pixel_aspect),
    )
    image = graph.add_node(
        "Transform",
        "Position",
        [image],
        (1, 2),
        translate=format_expression("parent.offset.x", "parent.offset.y"),
        scale=format_expression("parent.scale"),
        center=format_expression(f"{width} / 2", f"{height} / 2"),
        black_outside="false",
    )
    is_fixed = format_expression(_IS_FIXED_TO_FRAME)
    image = add_corner_pin(graph, "Camera", image, (1, 3), to_canvas=False, black_outside="false", disable=is_fixed)
    return graph.add_node("Merge2", "InFrame", [clean, image], (0, 5), operation="copy", bbox="B")


def _iter_knobs() -> Iterator[str]:
    yield format_menu("placement", "placement", f"{tooltips.PLACEMENT}.", settings.PLACEMENTS)
    yield from format_float("scale", "scale", f"{tooltips.BACKGROUND_SCALE}.", 1, 4, 0.25)
    yield format_knob(XY, "offset", "offset", f"{tooltips.BACKGROUND_OFFSET}.")
    yield from format_integer("background_offset", "delay", f"{tooltips.BACKGROUND_DELAY}.", 0)
    yield from iter_slot_knobs("keep")
    yield format_knob(TEXT, "note", " ", "The controls that do not apply to the loaded layers.", NEW_LINE, T=" ")
    yield from iter_track_knobs()
    yield format_knob(INTEGER, "matted")  # 1 for a matte without a camera track
    yield from iter_relighting_knobs()
    yield format_knob(TAB, "finish", "Finish", "The edges, light wrap and shadows of all layers.")
    yield from iter_control_knobs(finishing.CONTROLS)


def build_gizmo() -> Gizmo:
    graph, source, clean = start_graph()
    background = _add_placed_background(graph, clean)
    image = add_relighting(graph, source, add_layer_shuffles(graph, source), clean, background, has_finishing=True)
    add_output(graph, source, image, RELIT_ROW + 1)
    description = "Puts objects and their effects, or a matte, on a new background, and finishes their edges."
    return build_group("OmnimatteReplaceBackground", "replace-background", description, _iter_knobs(), graph)
