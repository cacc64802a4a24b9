"""Both relighting recipes of docs/exr-format.md, which put the layers on a new background."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin.in_nuke.layout import RELIGHT_PARTS, SLOTS
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob
from omnimatte_plugin.settings import DEEP_SHADE_RANGE, MIN_SHADE, OPAQUE_ALPHA

from gizmo_builders.finish import add_core_finishing, add_light_wrap, add_shade_finishing
from gizmo_builders.group import INTEGER
from gizmo_builders.node_column import NodeColumn, format_rgb
from gizmo_builders.slots import IF_UNCHECKED, add_merge, format_disable, iter_part_knobs

_FIRST_OVERLAY_ROW = 16
RELIT_ROW = 79  # of the result, in the node graph


def _add_matte_expression(graph: ScriptBuilder, name: str, source: str, position: tuple[int, int], alpha: str) -> str:
    clamped = f"min(max({alpha}, 0), 1)"
    return graph.add_node("Expression", name, [source], position, expr0="0", expr1="0", expr2="0", expr3=clamped)


def _add_relit_layer(graph: ScriptBuilder, slot: int, background: str, layer: str, clean: str) -> str:
    """Composite a `layer` without an overlay over a new `background`, which gets the light that `clean` had."""
    row, shade, core = 5 + slot, f"Shade{slot}", f"Core{slot}"
    min_channel = f"min(max(min(min(r, g), b), {MIN_SHADE}), 1)"

    # The layer's colour holds the tint of its shadow times the old background. Exchange that for the new one.
    tints = {f"expr{index}": f"max({channel}, {MIN_SHADE}) / {min_channel} - 1" for index, channel in enumerate("rgb")}
    tint = graph.add_node("Expression", f"Tint{slot}", [shade], (5, row), **tints, expr3="0")
    difference = graph.add_node("Merge2", f"Traded{slot}", [clean, background], (4, row), operation="minus", bbox="B")
    light = graph.add_node("Merge2", f"Light{slot}", [difference, tint], (3, row), operation="multiply", bbox="B")
    relit = add_merge(graph, "Relit", slot, [background, light], "plus", IF_UNCHECKED, column=2)
    with_layer = add_merge(graph, "Over", slot, [relit, layer], "over", IF_UNCHECKED, column=1)

    # In a deep shadow the layer also holds the old background's texture. Use the shade pass and the core there.
    shaded = add_merge(graph, "Shaded", slot, [background, shade], "multiply", column=11)
    with_core = add_merge(graph, "Cored", slot, [shaded, core], "over", column=10)
    start, end = DEEP_SHADE_RANGE
    has_shade = f"max(max(r, g), b) / {MIN_SHADE}"  # a missing shade pass reads as black
    depth = f"min(({start} - {min_channel}) / {start - end:g}, {has_shade})"
    is_dark = _add_matte_expression(graph, f"Dark{slot}", shade, (9, row), depth)
    is_transparent = _add_matte_expression(graph, f"Clear{slot}", layer, (8, row), f"(1 - a) / {1 - OPAQUE_ALPHA:g}")
    is_deep = add_merge(graph, "Deep", slot, [is_dark, is_transparent], "multiply", column=7)
    inputs, disable = [with_layer, with_core, is_deep], format_disable(slot, IF_UNCHECKED)
    return graph.add_node("Keymix", f"Even{slot}", inputs, (0, row), channels="rgb", disable=disable)


def _add_combined_shade(column: NodeColumn, source: str) -> str:
    """Return the deepest shadow times the strongest light of the checked slots, with an alpha of 1."""
    darkest = brightest = column.add_node(
        "Shuffle", "Unshaded", [source], red="white", green="white", blue="white", alpha="white"
    )
    for slot in SLOTS:
        shade, disable = f"Shade{slot}", format_disable(slot, IF_UNCHECKED)
        minimum = format_rgb("(A{c} > 0 ? min(A{c}, B{c}) : B{c})")  # a missing shade pass reads as black
        darkest = column.add_expression(f"Darkest{slot}", [darkest, shade], minimum, "1", disable=disable)
        brightest = column.add_merge(f"Brightest{slot}", [brightest, shade], "max", disable=disable)
    return column.add_merge("CombinedShade", [darkest, brightest], "multiply")


def _add_overlaid_layers(graph: ScriptBuilder, background: str, source: str, has_finishing: bool) -> str:
    """Multiply `background` by the shade passes, and composite each slot's overlay and core over it."""
    column = NodeColumn(graph, (0, _FIRST_OVERLAY_ROW))
    shade = _add_combined_shade(column, source)
    shade = add_shade_finishing(column, shade) if has_finishing else shade
    image = column.add_merge("ShadedBackground", [background, shade], "multiply")
    for slot in SLOTS:
        column, disable = NodeColumn(graph, (-slot, _FIRST_OVERLAY_ROW), str(slot)), format_disable(slot, IF_UNCHECKED)
        core = add_core_finishing(column, f"Core{slot}") if has_finishing else f"Core{slot}"
        image = column.add_merge("OverlayOver", [image, f"Overlay{slot}"], "over", disable=disable)
        core = add_light_wrap(column, core, image) if has_finishing else core
        image = column.add_merge("CoreOver", [image, core], "over", disable=disable)
    return image


def iter_relighting_knobs() -> Iterator[str]:
    yield format_knob(INTEGER, "overlays")  # 1 selects the recipe with overlays
    yield from iter_part_knobs(RELIGHT_PARTS)


def add_relighting(
    graph: ScriptBuilder, source: str, layers: list[str], clean: str, background: str, has_finishing: bool
) -> str:
    """Return the checked slots' `layers` of `source` over `background`. `has_finishing` applies the Finish tab."""
    relit = background
    for slot, layer in enumerate(layers, 1):
        for column, part in enumerate(RELIGHT_PARTS, 12):
            graph.add_node("Shuffle", f"{part.title()}{slot}", [source], (column, 5 + slot), in_="none")
        relit = _add_relit_layer(graph, slot, relit, layer, clean)
    recipes = [relit, _add_overlaid_layers(graph, background, source, has_finishing)]
    return graph.add_node("Switch", "Recipe", recipes, (0, RELIT_ROW), which=format_expression("parent.overlays"))
