"""The gizmos Remove and Color Pop, which rebuild `omnimatte effect` from stock nodes, and Strobe, which runs it."""

from __future__ import annotations

from omnimatte_plugin import finishing
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.finish import iter_control_knobs
from gizmo_builders.group import (
    HAS_NO_RESULT,
    LINK,
    STRING,
    TAB,
    Gizmo,
    build_group,
    format_button,
    format_float,
    format_integer,
    format_jobs_knob,
)
from gizmo_builders.slots import (
    IF_CHECKED,
    IF_UNCHECKED,
    add_layer_shuffles,
    add_merge,
    add_output,
    composite_layers,
    iter_slot_knobs,
    start_graph,
)


def build_remove() -> Gizmo:
    graph, source, clean = start_graph()
    layers = add_layer_shuffles(graph, source)
    add_output(graph, source, composite_layers(graph, clean, layers, IF_CHECKED), 15)
    description = "Takes objects out of the shot, with their shadows, reflections and smoke."
    return build_group("OmnimatteRemove", "remove", description, iter_slot_knobs("remove"), graph)


def build_color_pop() -> Gizmo:
    graph, source, clean = start_graph()
    layers = add_layer_shuffles(graph, source)
    plate = composite_layers(graph, clean, layers)
    matte = graph.add_node(
        "Shuffle", "Empty", [source], (1, 4), red="black", green="black", blue="black", alpha="black"
    )
    for slot, layer in enumerate(layers, 1):  # every layer hides those behind it, and the checked ones add to the matte
        matte = add_merge(graph, "Hide", slot, [matte, layer], "stencil", column=1)
        matte = add_merge(graph, "Show", slot, [matte, layer], "plus", IF_UNCHECKED, column=2)
    outside = graph.add_node("Saturation", "Outside", [plate], (0, 14), saturation=format_expression("parent.outside"))
    inside = graph.add_node("Saturation", "Inside", [plate], (-1, 14), saturation=format_expression("parent.inside"))
    add_output(graph, source, graph.add_node("Keymix", "Pop", [outside, inside, matte], (0, 15), channels="rgb"), 16)
    knob_lines = [
        *format_float("inside", "inside", "The saturation of the chosen objects and their effects.", 1.3, 4),
        *format_float("outside", "outside", "The saturation of everything else.", 0, 1),
        *iter_slot_knobs("pop"),
    ]
    description = "Keeps objects and their effects in colour, and turns the rest grey."
    return build_group("OmnimatteColorPop", "color-pop", description, knob_lines, graph)


def build_strobe() -> Gizmo:
    graph = ScriptBuilder()
    source = graph.add_node("Input", "layers", [], (0, 0))
    read = graph.add_node("Read", "Picture", [], (1, 0), raw="true", disable=HAS_NO_RESULT)
    add_output(graph, source, read, 1)
    knob_lines = [
        *format_integer("interval", "interval", "Frames between copies.", 15),
        format_knob(STRING, "only", "layers", "The layers to copy, with spaces between their names. If empty, all."),
        format_jobs_knob(),
        format_button("strobe", "Render", "Make the picture with the engine, from the layers as they were split."),
        format_knob(LINK, "result", "picture", "The file in use.", T="Picture.file"),
        format_knob(TAB, "finish", "Finish", "The edges of the copies. Press Render after a change."),
        *iter_control_knobs(finishing.CORE_CONTROLS),
    ]
    description = "One picture of the whole camera move, with copies of the objects."
    return build_group("OmnimatteStrobe", "strobe", description, knob_lines, graph)
