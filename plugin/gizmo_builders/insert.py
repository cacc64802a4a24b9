"""The Insert gizmo: the formulas of docs/inserting.md, on the files of `omnimatte track --stmap`."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin import tooltips
from omnimatte_plugin.in_nuke.layout import KEY_SLOTS, REGION_INPUT
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.files import add_input_write, add_matte_on_plate, add_sequence_read, iter_write_knobs
from gizmo_builders.group import (
    CHECKBOX,
    INTEGER,
    LINK,
    NEW_LINE,
    SAME_LINE,
    STRING,
    TAB,
    TEXT,
    Gizmo,
    build_group,
    format_button,
    format_float,
    format_integer,
    format_jobs_knob,
)
from gizmo_builders.node_column import NodeColumn, format_rgb
from gizmo_builders.relighting import RELIT_ROW, add_relighting, iter_relighting_knobs
from gizmo_builders.slots import add_layer_shuffles, add_merge, add_output, iter_slot_knobs, start_graph

_FIRST_ROW = -40
_LIGHT_RADIUS = "0.02 * input.width"
_LIGHT_FLOOR = 0.001  # linear; added to both sides of the ratio, so that black or invalid areas give a gain of 1


def _add_hold(column: NodeColumn, name: str, source: str, slot: int) -> str:
    key_frame = format_expression(f"parent.map_frame{slot}")
    return column.add_node("TimeWarp", name, [source], lookup=key_frame, filter="nearest")


def _add_stmap(column: NodeColumn, name: str, source: str, stmap: str) -> str:
    return column.add_node("STMap", name, [source, stmap], channels="rgba", uv="rgb")


def _add_light(column: NodeColumn, slot: int, image: str, clean: str, stmap: str) -> str:
    """Multiply `image` by the change of the blurred clean plate since the key frame."""
    key_clean = _add_stmap(column, "KeyClean", _add_hold(column, "HeldClean", clean, slot), stmap)
    blurred = []
    for name, source in (("KeyLight", key_clean), ("FrameLight", clean)):
        valid = column.add_expression(f"Valid{name}", [source, stmap], format_rgb("max(B{c}, 0) * Aa"), "Aa")
        blurred.append(column.add_blur(name, valid, _LIGHT_RADIUS, "rgb"))
    ratio = format_rgb(f"pow((A{{c}} + {_LIGHT_FLOOR}) / (B{{c}} + {_LIGHT_FLOOR}), parent.light)")
    gain = column.add_expression("Gain", blurred, ratio, "1")
    is_off = format_expression("parent.light <= 0")
    return column.add_expression("Lit", [image, gain], format_rgb("B{c} * A{c}"), "Ba", disable=is_off)


def _add_moved_image(column: NodeColumn, slot: int, empty: str, clean: str, stmap: str) -> str:
    image = _add_hold(column, "Held", column.add_node("Input", "image", [], number=slot), slot)
    # An STMap's coordinates are relative to its source's format, and it repeats the source's border pixels.
    image = column.add_merge("InFormat", [empty, image], "copy")
    image = column.add_node(
        "Crop", "BlackOutside", [image], box=format_expression("0", "0", "input.width", "input.height")
    )
    return _add_light(column, slot, _add_stmap(column, "Moved", image, stmap), clean, stmap)


def _add_blended_images(graph: ScriptBuilder, source: str, clean: str) -> str:
    """Return the premultiplied insert on the current frame: the two nearest key frames' images, dissolved."""
    black = dict.fromkeys(("red", "green", "blue", "alpha"), "black")
    weighted_sum = validity = empty = graph.add_node("Shuffle", "Empty", [source], (1, _FIRST_ROW), **black)
    for slot in KEY_SLOTS:
        previous_key, key, next_key = (f"parent.{name}{slot}" for name in ("previous_key", "map_frame", "next_key"))
        has_no_map = format_expression(f"{previous_key} == {next_key}")
        stmap = add_sequence_read(graph, f"Map{slot}", (2 * slot + 1, _FIRST_ROW), "map", disable=has_no_map)
        column = NodeColumn(graph, (2 * slot, _FIRST_ROW), str(slot))
        image = _add_moved_image(column, slot, empty, clean, stmap)

        rise, fall = (f"(frame - {other_key}) / ({key} - {other_key})" for other_key in (previous_key, next_key))
        weight = f"min({rise}, {fall})"
        image = column.add_expression(
            "Weighted", [image, stmap], format_rgb(f"B{{c}} * Aa * {weight}"), f"Ba * Aa * {weight}"
        )
        is_unused = format_expression(f"frame <= {previous_key} || frame >= {next_key}")
        weighted_sum = column.add_merge("Sum", [weighted_sum, image], "plus", disable=is_unused)
        # Red is the sum of the weighted validities, and green the largest validity.
        totals = [f"Br + Aa * {weight}", "max(Bg, Aa)", "0"]
        validity = column.add_expression("Validity", [validity, stmap], totals, "0", disable=is_unused)
    *rgb, alpha = (f"(Ar > 0 ? B{channel} * Ag / Ar : 0)" for channel in "rgba")
    return NodeColumn(graph, (1, 0)).add_expression("Insert", [weighted_sum, validity], rgb, alpha)


def _iter_knobs() -> Iterator[str]:
    for slot in KEY_SLOTS:
        tooltip = f"{tooltips.INSERT_REFERENCE}. Press Compute Motion after a change."
        yield from format_integer(f"key_frame{slot}", f"image{slot} on frame", tooltip, 1001)
        tooltip = "Open this image's RotoPaint, or connect a new one for the current frame."
        yield format_button(f"paint_image{slot}", "Paint", tooltip, SAME_LINE)
    yield format_button("compute_motion", "Compute Motion", f"{tooltips.COMPUTE_MOTION}.")
    yield format_knob(TEXT, "status", " ", "The key frames that are in use.", SAME_LINE, T="No motion yet")
    yield format_jobs_knob()
    yield from format_float("light", "light", "How far the insert follows the plate's changes of light.", 1, 1)
    tooltip = "Outside the insert, keep the input's rgba instead of rebuilding the plate: for use below another effect."
    yield format_knob(CHECKBOX, "keep_rgba", "over input's rgba", tooltip, NEW_LINE)
    yield from iter_slot_knobs("keep")
    yield from iter_relighting_knobs()

    yield format_knob(TAB, "plane", "Corner Pin", "A CornerPin for one plane of the background.")
    yield format_button("draw_region", "Draw Region", "Open the region input's Roto, or connect a new one.")
    yield format_button("track_region", "Track Region", f"{tooltips.TRACK_REGION}, from the current frame.", SAME_LINE)
    yield from iter_write_knobs()

    yield format_knob(TAB, "maps", "STMaps", "The files in use. Change the folders here if they have moved.")
    for slot in KEY_SLOTS:
        yield format_knob(LINK, f"map{slot}", f"image{slot}", "The STMaps to its key frame.", T=f"Map{slot}.file")
        yield from (format_knob(INTEGER, f"{name}{slot}") for name in ("previous_key", "map_frame", "next_key"))
    yield from (format_knob(INTEGER, name) for name in ("map_first", "map_last"))
    yield format_knob(STRING, "motion_source")  # the directory of the layers that the maps were computed from


def build_gizmo() -> Gizmo:
    graph, source, clean = start_graph()
    insert, layers = _add_blended_images(graph, source, clean), add_layer_shuffles(graph, source)
    region = graph.add_node("Input", "region", [], (-2, -4), number=REGION_INPUT)
    region = add_matte_on_plate(graph, source, region, (-2, -3))
    add_input_write(graph, "WriteMask", region, (-2, -2), "alpha", f"parent.source != {REGION_INPUT}")

    plate = clean  # the input's rgba may be any view
    for slot, layer in enumerate(layers, 1):
        plate = add_merge(graph, "Plate", slot, [plate, layer], "over", column=-10)
    plate = graph.add_node(
        "Switch", "Outside", [plate, source], (-10, RELIT_ROW), which=format_expression("parent.keep_rgba")
    )
    colour = NodeColumn(graph, (1, 1)).add_expression("Colour", [insert], format_rgb("(a > 0 ? {c} / a : 0)"), "1")
    relit = add_relighting(graph, source, layers, clean, colour, has_finishing=False)
    image = graph.add_node("Keymix", "Inserted", [plate, relit, insert], (0, RELIT_ROW + 1), channels="rgb")
    add_output(graph, source, image, RELIT_ROW + 2)
    description = "Carries paint or a logo on the background's motion, under the objects and their shadows."
    return build_group("OmnimatteInsert", "insert", description, _iter_knobs(), graph)
