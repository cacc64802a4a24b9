"""The formulas of docs/finishing.md as stock nodes, and the Finish gizmo, which applies those of a core."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from omnimatte_plugin import finishing
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.group import COLOUR, Gizmo, build_group, format_float
from gizmo_builders.node_column import NodeColumn, format_rgb

# `width` is that of the full-size format, also in proxy mode, in which NUKE scales a Blur's or a Dilate's size itself.
_SCALE = f"max(input.width, input.height) / {finishing.REFERENCE_SIDE}"
_MIN_DIVISOR = "0.000001"  # for equal black and white points, and for a grey spill colour
_PREMULTIPLY = format_rgb("{c} * a")
_NUMERIC_CONTROLS = [control for control in finishing.CORE_CONTROLS if not isinstance(control.default, tuple)]
IS_CORE_CHANGED = format_expression(
    " || ".join(f"parent.{control.key} != {control.default}" for control in _NUMERIC_CONTROLS)
)


def iter_control_knobs(controls: Iterable[finishing.Control]) -> Iterator[str]:
    for control in controls:
        texts = control.key, control.label, f"{control.tooltip}."
        if isinstance(control.default, tuple):
            yield format_knob(COLOUR, *texts)
            yield f"{control.key} {{{' '.join(map(str, control.default))}}}"
        else:
            yield from format_float(*texts, control.default, control.maximum, control.minimum)


def _add_edge_extension(column: NodeColumn, colour: str) -> str:
    """`colour` and the result are unpremultiplied, with the levelled alpha."""
    is_off, prior = format_expression("parent.edge_extend <= 0"), finishing.EXTENSION_PRIOR_WEIGHT
    solid_alpha = f"clamp((a - {finishing.SOLID_ALPHA}) / {1 - finishing.SOLID_ALPHA:g})"
    solid = column.add_expression("Solid", [colour], format_rgb("{c}"), solid_alpha)
    inset = f"min(parent.edge_extend / 4, {finishing.MAX_EXTENSION_INSET}) * {_SCALE}"
    solid = column.add_expression("SolidColour", [column.add_erode("Inset", solid, inset)], _PREMULTIPLY, "a")
    weighted_mean = format_rgb(f"(A{{c}} + {prior} * B{{c}}) / (Aa + {prior})")
    for name, size in (("Far", "parent.edge_extend"), ("Near", "parent.edge_extend / 4")):
        blurred = column.add_blur(name, solid, f"{size} * {_SCALE}", "rgba")
        colour = column.add_expression(name, [colour, blurred], weighted_mean, "Ba", disable=is_off)
    return column.add_expression(
        "Extended", [colour, solid], format_rgb("A{c} + B{c} * (1 - Aa)"), "Ba", disable=is_off
    )


def _add_despill(column: NodeColumn, colour: str) -> str:
    spill_colour = format_rgb("parent.spill_color.{c}")
    projection = " + ".join(format_rgb("{c} * (parent.spill_color.{c} - spill_mean)"))
    norm = " + ".join(format_rgb("pow(parent.spill_color.{c} - spill_mean, 2)"))
    variables = {
        "spill_min": f"min({', '.join(spill_colour)})",
        "spill_mean": f"({' + '.join(spill_colour)}) / 3",
        "spill_amount": f"parent.despill * max(({projection}) / max({norm}, {_MIN_DIVISOR}), 0)",
    }
    knobs: dict[str, str] = {"disable": format_expression("parent.despill <= 0")}
    for index, (name, formula) in enumerate(variables.items()):
        knobs.update({f"temp_name{index}": name, f"temp_expr{index}": formula})
    despilled = format_rgb("{c} - min(spill_amount * (parent.spill_color.{c} - spill_min), max({c}, 0))")
    return column.add_expression("Despill", [colour], despilled, "a", **knobs)


def add_core_finishing(column: NodeColumn, core: str) -> str:
    """Apply `finishing.CORE_CONTROLS` to the premultiplied `core`, whose bounding box contains its format."""
    levels = f"clamp((a - parent.black_point) / max(parent.white_point - parent.black_point, {_MIN_DIVISOR}))"
    levelled = column.add_expression("Levels", [core], format_rgb("(a > 0 ? {c} / a : 0)"), levels)
    matte = column.add_erode("Choke", levelled, f"parent.choke * {_SCALE}")
    matte = column.add_blur("Feather", matte, f"parent.feather * {_SCALE}", "alpha")
    colour = _add_despill(column, _add_edge_extension(column, levelled))
    retained = column.add_expression("Retained", [colour, matte], format_rgb("B{c} * min(Aa, Ba)"), "min(Aa, Ba)")

    spread = "(max(-parent.choke, 0) + parent.feather)"
    fill = column.add_expression("Weighted", [colour], _PREMULTIPLY, "a")
    fill = column.add_blur("Fill", fill, f"{spread} * {_SCALE} + {finishing.FILL_MARGIN}", "rgba")
    fill = column.add_expression("Fill", [matte, fill], format_rgb("(Aa > 0 ? A{c} / Aa : 0)"), "Ba")
    filled_rgb, adds_no_alpha = format_rgb("B{c} + A{c} * (Aa - Ba)"), format_expression(f"{spread} <= 0")
    finished = column.add_expression("Filled", [retained, fill], filled_rgb, "Aa", disable=adds_no_alpha)

    return column.add_node("Switch", "Finished", [core, finished], which=IS_CORE_CHANGED)


def add_shade_finishing(column: NodeColumn, shade: str) -> str:
    """Apply `finishing.SHADOW_CONTROLS` to the multiplier `shade`, whose alpha is 1."""
    shadow = column.add_expression("Shadow", [shade], format_rgb("min({c}, 1)"), "a")
    shadow = column.add_blur("Softness", shadow, f"parent.shadow_softness * {_SCALE}", "rgb")
    rgb = format_rgb("pow(A{c}, parent.shadow_density) * max(B{c}, 1)")
    is_off = format_expression("(parent.shadow_density == 1) * (parent.shadow_softness <= 0)")
    return column.add_expression("Density", [shade, shadow], rgb, "Ba", disable=is_off)


def add_light_wrap(column: NodeColumn, core: str, background: str) -> str:
    """Apply `finishing.LIGHT_WRAP_CONTROLS` to the finished `core`, which is then composited over `background`."""
    light = column.add_merge("Visible", [background, core], "stencil")
    light = column.add_blur("Wrap", light, f"parent.light_wrap_size * {_SCALE}", "rgb")
    rgb, is_off = format_rgb("B{c} + parent.light_wrap * Ba * A{c}"), format_expression("parent.light_wrap <= 0")
    return column.add_expression("Wrapped", [core, light], rgb, "Ba", disable=is_off)


def build_gizmo() -> Gizmo:
    graph = ScriptBuilder()
    column = NodeColumn(graph, (0, 0))
    source = column.add_node("Input", "cutout", [])
    # An input that is cropped to its object gets the whole format as its bounding box, so that the object can grow.
    format_box = format_expression("0", "0", "input.width", "input.height")
    frame = column.add_node("Crop", "Format", [source], box=format_box, crop="false")
    core = column.add_node("Merge2", "WholeFormat", [frame, source], operation="copy", also_merge="all")
    column.add_node("Output", "Output1", [add_core_finishing(column, core)])
    description = "Corrects the edge of a premultiplied cutout: a matte, or the core of a layer."
    return build_group("OmnimatteFinish", "finish", description, iter_control_knobs(finishing.CORE_CONTROLS), graph)
