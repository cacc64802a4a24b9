"""The Retime gizmo. Layers are retimed on the canvas, so that they keep their position while the camera moves."""

from __future__ import annotations

from omnimatte_plugin import finishing, settings
from omnimatte_plugin.in_nuke.layout import RETIME_PARTS
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.finish import IS_CORE_CHANGED, add_core_finishing, iter_control_knobs
from gizmo_builders.group import TAB, Gizmo, build_group, format_float, format_integer, format_menu
from gizmo_builders.node_column import NodeColumn, format_rgb
from gizmo_builders.slots import (
    add_corner_pin,
    add_layer_shuffles,
    add_output,
    composite_layers,
    iter_part_knobs,
    iter_slot_knobs,
    iter_track_knobs,
    start_graph,
)

_START = "parent.track_first + parent.offset"
# `integrate` is used only on an animated knob, and with ascending bounds.
_INTEGRAL = f"(frame < {_START} ? -parent.speed.integrate(frame, {_START}) : parent.speed.integrate({_START}, frame))"
_ELAPSED = f"(parent.speed.animated ? {_INTEGRAL} : (frame - ({_START})) * parent.speed)"
_SOURCE_TIME = f"clamp(parent.track_first + {_ELAPSED}, parent.track_first, parent.track_last)"
_FIRST_FINISHING_ROW = -60
_BACKDROP = 0.18  # the grey against which OFlow sees a dark object or a shadow, since it tracks colour and not alpha


def _add_motion_interpolation(column: NodeColumn, layer: str) -> str:
    """Add an OFlow, which needs no NukeX licence, with one format and bounding box on every frame of its input."""
    canvas_box = format_expression("0", "0", "parent.track_canvas_size.x", "parent.track_canvas_size.y")
    layer = column.add_node("Crop", "Canvas", [layer], box=canvas_box, reformat="true")
    layer = column.add_expression("OverGrey", [layer], format_rgb(f"{{c}} + {_BACKDROP} * (1 - a)"), "a")
    input_range = {f"input.{end}": format_expression(f"parent.track_{end}") for end in ("first", "last")}
    timing = {"timing2": "Frame", "timingFrame2": format_expression(_SOURCE_TIME)}
    layer = column.add_node("OFlow2", "Flow", [layer], **input_range, retimedChannels="rgba", **timing)
    # The lower limit is for any transparent black that OFlow brings in from outside the format.
    return column.add_expression("WithoutGrey", [layer], format_rgb(f"max({{c}} - {_BACKDROP} * (1 - a), 0)"), "a")


def _add_finished_layer(graph: ScriptBuilder, slot: int, source: str, layer: str) -> str:
    """Return the slot's finished core over its effects, or `layer` itself at the controls' defaults."""
    column = NodeColumn(graph, (-slot, _FIRST_FINISHING_ROW), str(slot))
    core, effects = (column.add_node("Shuffle", part.title(), [source], in_="none") for part in RETIME_PARTS)
    finished = column.add_merge("CoreOver", [effects, add_core_finishing(column, core)], "over")
    return column.add_node("Switch", "Whole", [layer, finished], which=IS_CORE_CHANGED)


def _add_retimed_layer(graph: ScriptBuilder, slot: int, source: str, layer: str) -> str:
    finished = _add_finished_layer(graph, slot, source, layer)
    on_canvas = add_corner_pin(graph, f"ToCanvas{slot}", finished, (-slot, -4), to_canvas=True)
    column, lookup = NodeColumn(graph, (-slot, -4), str(slot)), format_expression(f"floor({_SOURCE_TIME} + 0.5)")
    methods = [
        column.add_node("TimeWarp", "Nearest", [on_canvas], lookup=lookup, filter="nearest"),
        _add_motion_interpolation(column, on_canvas),
    ]
    retimed = column.add_node("Switch", "Method", methods, which=format_expression("parent.interpolation"))
    retimed = add_corner_pin(graph, f"ToFrame{slot}", retimed, (-slot, 3), to_canvas=False)
    is_used = format_expression(f"parent.use{slot}")
    return graph.add_node("Switch", f"When{slot}", [layer, retimed], (-slot, 4), which=is_used)


def build_gizmo() -> Gizmo:
    graph, source, clean = start_graph()
    layers = add_layer_shuffles(graph, source, row=-5)
    layers = [_add_retimed_layer(graph, slot, source, layer) for slot, layer in enumerate(layers, 1)]
    add_output(graph, source, composite_layers(graph, clean, layers), 15)
    tooltip = "Nearest repeats or drops frames. Motion interpolates each layer along its own motion, with OFlow."
    knob_lines = [
        *format_integer("offset", "offset", "Frames late; early if negative.", 0),
        *format_float("speed", "speed", "0.5 is half speed. Animate it for a speed curve.", 1, 4),
        format_menu("interpolation", "interpolation", tooltip, settings.INTERPOLATIONS),
        *iter_slot_knobs("retime"),
        *iter_track_knobs(),
        *iter_part_knobs(RETIME_PARTS),
        format_knob(TAB, "finish", "Finish", "The edges of the retimed layers."),
        *iter_control_knobs(finishing.CORE_CONTROLS),
    ]
    description = "Delays, hurries or slows objects and their effects against the rest of the shot."
    return build_group("OmnimatteRetime", "retime", description, knob_lines, graph)
