"""The Omnimatte gizmo's tabs that override the engine: Layers, Overrule, Erase and Fill."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin import tooltips
from omnimatte_plugin.in_nuke.layout import ERASE_NAMES, GARBAGE_MATTE_NAMES, OVERRIDE_INPUTS, PICKER_ROWS
from omnimatte_plugin.in_nuke.script import format_knob

from gizmo_builders.group import (
    CHECKBOX,
    FILE,
    HIDDEN,
    NEW_LINE,
    SAME_LINE,
    STRING,
    TAB,
    TEXT,
    format_button,
    format_float,
    format_integer,
    format_menu,
)

_SIZE_SLIDER_MAXIMUM = 50  # pixels


def iter_layers_tab() -> Iterator[str]:
    yield format_knob(TAB, "layer_picker", "Layers", "The layers from back to front, and then the protected objects.")
    for row in PICKER_ROWS:
        tooltip = "The layers from back to front, and then the protected objects."
        yield format_knob(TEXT, f"{row}_name", " ", tooltip, NEW_LINE, HIDDEN, T=" ")
        tooltip = "The object gets no layer, and stays as it is."
        yield format_knob(CHECKBOX, f"{row}_protect", "protect", tooltip, SAME_LINE, HIDDEN)
        yield format_button(f"{row}_back", "Back", "Move the layer behind the one above it.", SAME_LINE, HIDDEN)
        tooltip = "Move the layer in front of the one below it."
        yield format_button(f"{row}_forward", "Forward", tooltip, SAME_LINE, HIDDEN)
    yield format_knob(STRING, "protect", "protect", f"{tooltips.PROTECT}.")
    yield format_knob(STRING, "order", "order", f"{tooltips.ORDER}.")
    yield format_button("clear_order", "Estimate", "Clear the order, so that the split estimates it.", SAME_LINE)


def _format_draw_button(input_name: str, description: str) -> str:
    tooltip = f"{description}. This opens the input's Roto, or connects a new one."
    return format_button(f"draw_{input_name}", f"Draw {input_name}", tooltip)


def _iter_shape_row(input_name: str, description: str) -> Iterator[str]:
    yield _format_draw_button(input_name, description)
    yield format_knob(CHECKBOX, f"{input_name}_tracked", "track from frame", f"{tooltips.TRACKED}.", SAME_LINE)
    yield from format_integer(f"{input_name}_frame", " ", "The frame on which the shape is drawn.", 1001, SAME_LINE)


def iter_overrule_tab() -> Iterator[str]:
    yield format_knob(TAB, "overrules", "Overrule", "What you know better than the split.")
    tooltip = "The input that Connect Selected connects a node to. Each has its controls on this tab, Erase or Fill."
    yield format_menu("overrule", "input", tooltip, list(OVERRIDE_INPUTS))
    yield format_button("connect", "Connect Selected", "Connect the node that is selected to this input.", SAME_LINE)
    tooltip = f"{tooltips.CLEAN_FRAME}. cleanframe: {tooltips.CLEAN}."
    yield from format_integer("clean_frame", "clean frame", tooltip, 1001)
    yield format_knob(STRING, "clean_frames", "and", f"{tooltips.FURTHER_FRAMES}.", SAME_LINE)
    tooltip = "If it has an alpha, use it only where that is 1."
    yield format_knob(CHECKBOX, "clean_alpha", "by its alpha", tooltip, SAME_LINE)
    yield "clean_alpha true"
    yield format_button("paint", "Paint This Frame", f"{tooltips.PAINT}.")
    exclude_name, *include_names = GARBAGE_MATTE_NAMES
    yield from _iter_shape_row(exclude_name, tooltips.EXCLUDE)
    for name in include_names:
        yield from _iter_shape_row(name, f"{tooltips.INCLUDE}, that of the mask with the same number")


def iter_erase_tab() -> Iterator[str]:
    yield format_knob(TAB, "erasing", "Erase", "Shapes in which everything is removed.")
    for name in ERASE_NAMES:
        yield from _iter_shape_row(name, tooltips.ERASE)
        yield format_knob(STRING, f"{name}_layer", "layer", f"{tooltips.ERASE_LAYER}.", SAME_LINE)
    yield from format_float("erase_grow", "grow", f"{tooltips.ERASE_GROW}.", 0, _SIZE_SLIDER_MAXIMUM)
    yield from format_float("erase_feather", "feather", f"{tooltips.ERASE_FEATHER}.", 0, _SIZE_SLIDER_MAXIMUM)


def iter_fill_tab() -> Iterator[str]:
    yield format_knob(TAB, "filling", "Fill", "The inpainting of background that no frame shows.")
    yield from format_integer("fill_seed", "seed", f"{tooltips.FILL_SEED}.", 0)
    yield _format_draw_button("fillsource", tooltips.FILL_SOURCE)
    tooltip = "Connect a RotoPaint of a key frame of the fill to fillpaint. Press it again for the next key frame."
    yield format_button("paint_fill", "Paint Key Frame", tooltip)
    tooltip = "The frames on which fillpaint is a clean frame, where its alpha is 1, with spaces between them."
    yield format_knob(STRING, "fill_frames", "painted frames", tooltip, SAME_LINE)
    yield format_button("export_fill", "Export Key Frames", f"{tooltips.EXPORT_FILL}.")
    yield format_knob(FILE, "fill_folder", "painted files", f"{tooltips.FILL_DIRECTORY}. No expressions.")
    yield format_knob(TEXT, "fill_keys", "key frames", "Of the last export, largest hole first.", NEW_LINE, T=" ")
