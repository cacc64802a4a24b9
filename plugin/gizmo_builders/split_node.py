"""The Omnimatte gizmo: its tabs, the Writes that render its inputs, and the nodes that show its result."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin import settings, tooltips
from omnimatte_plugin.in_nuke import marks
from omnimatte_plugin.in_nuke.layout import (
    CLEAN_INPUT,
    FILL_PAINT_INPUT,
    LAYERS_READ,
    OVERRIDE_INPUTS,
    PART_SUFFIXES,
    SLOTS,
)
from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders import REPOSITORY_ROOT, override_tabs
from gizmo_builders.files import add_input_write, add_matte_on_plate, add_sequence_read, iter_write_knobs
from gizmo_builders.group import (
    BOX,
    CHECKBOX,
    FILE,
    HAS_NO_RESULT,
    HAS_RESULT,
    HIDDEN,
    INTEGER,
    LINK,
    NEW_LINE,
    SAME_LINE,
    STRING,
    TAB,
    TEXT,
    XY,
    Gizmo,
    build_group,
    format_button,
    format_float,
    format_integer,
    format_jobs_knob,
    format_menu,
)

VIEWS = ("plate", "clean", "layer", "core", "effects", "matte", "shade", "filled", "uncertainty")


def _iter_setup_knobs() -> Iterator[str]:
    presets = sorted(path.stem for path in (REPOSITORY_ROOT / "engine/omnimatte/presets").glob("*.toml"))
    mode_tooltip = " ".join(f"{mode.capitalize()}: {text}." for mode, text in settings.MODES.items())
    yield format_menu("mode", "mode", mode_tooltip, list(settings.MODES))
    yield format_menu("preset", "preset", "Settings for a kind of shot. The default suits most.", presets)
    yield format_knob(CHECKBOX, "input_range", "plate's range", "Split every frame that the plate has.", NEW_LINE)
    yield "input_range true"
    yield from format_integer("first", "or frames", "The first frame to split, if not the plate's.", 1001)
    yield from format_integer("last", "to", "The last frame to split, if not the plate's.", 1100, SAME_LINE)
    yield from format_integer("handles", "handles", f"{tooltips.HANDLES}.", settings.DEFAULT_HANDLES, SAME_LINE)
    yield format_knob(CHECKBOX, "object_only", "object only", f"{tooltips.OBJECT_ONLY}.", NEW_LINE)
    tooltip = "Each split makes a numbered folder here. If empty, omnimatte/ beside the script. No expressions."
    yield format_knob(FILE, "folder", "folder", tooltip)
    yield format_jobs_knob()


def _iter_job_knobs() -> Iterator[str]:
    yield format_button("this_frame", "This Frame", f"{tooltips.THIS_FRAME}.")
    yield format_button("discard_try", "Discard Try", f"{tooltips.DISCARD_TRY}.", SAME_LINE)
    yield format_button("split", "Split / Matte", "Find the layers, or the matte. You can keep working while it runs.")
    yield format_button("farm", "Farm", f"{tooltips.FARM}.", SAME_LINE)
    yield format_button("pick_up", "Pick Up", f"{tooltips.PICK_UP}.", SAME_LINE)
    yield format_knob(TEXT, "status", " ", "The last split.", NEW_LINE, T="Not split yet")
    yield format_knob(TEXT, "stale", " ", "Whether the inputs or the settings have changed since.", SAME_LINE, T=" ")
    yield format_knob(TEXT, "doubts", "check", "The frames in which the clean plate is in doubt.", NEW_LINE, T="none")
    tooltip = "Go to the next range in doubt, and make it the one to update."
    yield format_button("next_doubt", "Next", tooltip, SAME_LINE)
    yield format_knob(BOX, "check_box", "region", "The worst region of the frame that Next went to.", HIDDEN)
    yield from format_integer("update_first", "redo frames", "The first frame to update.", 1001)
    yield from format_integer("update_last", "to", "The last frame to update.", 1001, SAME_LINE)
    yield format_button("update", "Update", f"{tooltips.UPDATE}.", SAME_LINE)
    yield format_knob(STRING, "state")
    yield format_knob(STRING, "sent")


def _iter_result_knobs() -> Iterator[str]:
    tooltip = f"What rgba shows. Every layer is always there as channels too. uncertainty: {tooltips.UNCERTAINTY}."
    yield format_menu("view", "view", tooltip, VIEWS, NEW_LINE)
    tooltip = "The object that the view shows. The list runs back to front."
    yield format_menu("layer", "of", tooltip, ["obj1"], SAME_LINE)
    yield format_button("break_out", "Break Out", "Make a tree of Shuffles and Merges that rebuilds the plate.")
    tooltip = "Make a CornerPin that follows the camera from the current frame. Invert it to stabilise."
    yield format_button("export_track", "Export Track", tooltip, SAME_LINE)
    tooltip = "The files in use. Change the folder here if they have moved."
    yield format_knob(LINK, "result", "layers", tooltip, T=f"{LAYERS_READ}.file")


def _iter_objects_tab() -> Iterator[str]:
    yield format_knob(TAB, "objects", "Objects", "The layer that each mask input becomes.")
    tooltip = "The channel of the mask inputs that holds the mask."
    yield format_knob(LINK, "mask_channel", "mask channel", tooltip, T="MaskOnPlate.from0")
    for slot in SLOTS:
        tooltip = "The layer's name: a letter, then letters, digits or _."
        yield format_knob(STRING, f"name{slot}", f"mask{slot}", tooltip)
        yield f"name{slot} obj{slot}"
        yield format_knob(CHECKBOX, f"key{slot}", "only on frame", f"{tooltips.KEY_MASK}.", SAME_LINE)
        yield from format_integer(f"key_frame{slot}", " ", "That frame.", 1001, SAME_LINE)
        yield format_knob(STRING, f"key_frames{slot}", "and", f"{tooltips.FURTHER_FRAMES}.", SAME_LINE)


def _iter_select_tab() -> Iterator[str]:
    tooltip = "Objects without roto: add a click or a box, and drag it in the viewer."
    yield format_knob(TAB, "select", "Select", tooltip)
    yield format_knob(STRING, "subject", "object", f"{tooltips.SUBJECT}.")
    yield "subject obj1"
    for kind, text in settings.MARKS.items():
        name = f"add_{kind}".replace("-", "_")
        flag = NEW_LINE if kind == "click" else SAME_LINE
        yield format_button(name, name.replace("_", " ").title(), f"{text}, on the current frame.", flag)
    yield format_button("preview", "Preview", f"{tooltips.PREVIEW}.")
    tooltip = "Put out the preview on its frame. A split turns it off."
    yield format_knob(CHECKBOX, "show_preview", "show", tooltip, SAME_LINE)
    for row in marks.BOX_ROWS + marks.POINT_ROWS:
        is_box = row in marks.BOX_ROWS
        kinds = [kind for kind in settings.MARKS if (kind == "box") == is_box]
        yield format_menu(f"{row}_kind", row, "Off frees the row.", [marks.OFF, *kinds], NEW_LINE, HIDDEN)
        yield format_knob(STRING, f"{row}_name", "of", "The object.", SAME_LINE, HIDDEN)
        yield format_knob(INTEGER, f"{row}_frame", "on frame", "The frame on which it holds.", SAME_LINE, HIDDEN)
        yield format_knob(BOX if is_box else XY, row, "at", "Drag it in the viewer.", HIDDEN)
    yield format_knob(INTEGER, "preview_frame")
    yield format_knob(INTEGER, "previewed")
    yield format_knob(LINK, "preview_file", T="Preview.file")


def _iter_adjust_tab() -> Iterator[str]:
    yield format_knob(TAB, "adjust", "Adjust", "Changes to the preset.")
    for setting in settings.SETTINGS:
        if setting.choices:
            yield format_menu(setting.key, setting.label, setting.tooltip, setting.choices)
        elif isinstance(setting.largest, int):
            yield from format_integer(setting.key, setting.label, setting.tooltip, 0)
        else:
            yield from format_float(setting.key, setting.label, setting.tooltip, 0, setting.largest)
    yield format_button("save_preset", "Save Preset", "Save the preset, with these changes, under a name of your own.")


def _iter_advanced_tab() -> Iterator[str]:
    yield format_knob(TAB, "advanced", "Advanced", "Experimental per-shot training.")
    yield from format_float("minutes", "minutes", f"{tooltips.FIT_MINUTES}.", settings.DEFAULT_FIT_MINUTES, 60)
    yield format_button("fit", "Fit to this shot", f"{tooltips.FIT}.")


def _iter_hidden_knobs() -> Iterator[str]:
    yield from iter_write_knobs()
    for name in ("result_first", "result_last", "matted"):
        yield format_knob(INTEGER, name)
    yield format_knob(LINK, "uncertainty_channel", T="Uncertainty.from0")
    for slot in SLOTS:
        for suffix in PART_SUFFIXES:
            yield format_knob(LINK, f"layer{slot}{suffix}", T=f"Layer{slot}{suffix}.in")


def _add_input_writes(graph: ScriptBuilder, plate: str) -> None:
    """Add the other inputs, and the three Writes of which `source` enables at most one."""
    masks = [graph.add_node("Input", f"mask{slot}", [], (-slot, 0), number=slot) for slot in SLOTS]
    clean, *mattes, fill_paint = (
        graph.add_node("Input", name, [], (-number, 0), number=number) for name, number in OVERRIDE_INPUTS.items()
    )
    mask_index = format_expression("max(parent.source - 1, 0)")
    mask = graph.add_node("Switch", "Mask", [*masks, clean, *mattes], (-2, 1), which=mask_index)
    mask = add_matte_on_plate(graph, plate, mask, (-2, 2))
    is_image = f"parent.source == {CLEAN_INPUT} || parent.source == {FILL_PAINT_INPUT}"
    add_input_write(graph, "WritePlate", plate, (-1, 3), "rgba", "parent.source != 0")
    add_input_write(graph, "WriteMask", mask, (-2, 3), "alpha", f"parent.source < 1 || {is_image}")
    uses_alpha = format_expression("parent.clean_alpha")
    clean = graph.add_node("Shuffle", "WholeFrame", [clean], (-CLEAN_INPUT, 1), alpha="white", disable=uses_alpha)
    image_index = format_expression(f"parent.source == {FILL_PAINT_INPUT}")
    image = graph.add_node("Switch", "Image", [clean, fill_paint], (-CLEAN_INPUT, 2), which=image_index)
    add_input_write(graph, "WriteClean", image, (-CLEAN_INPUT, 3), "rgba", f"({is_image}) == 0")


def _add_views(graph: ScriptBuilder, read: str) -> str:
    """Add a branch for each of `VIEWS`, and return the Switch that picks one."""
    clean = graph.add_node("Shuffle", "Clean", [read], (1, 2), in_="clean", alpha="white")
    parts = []
    for index, suffix in enumerate(PART_SUFFIXES):
        row = 1 + 2 * index
        shuffles = [
            graph.add_node("Shuffle", f"Layer{slot}{suffix}", [read], (1 + slot, row), in_="none") for slot in SLOTS
        ]
        layer_index = format_expression("parent.layer")
        parts.append(graph.add_node("Switch", f"Chosen{suffix}", shuffles, (2, row + 1), which=layer_index))
    layer, core, effects, shade = parts
    alpha_as_grey = {"red": "alpha", "green": "alpha", "blue": "alpha"}
    matte = graph.add_node("Shuffle", "Matte", [layer], (3, 9), **alpha_as_grey)
    filled = graph.add_node("Copy", "Filled", [read, read], (4, 8), from0="filled.alpha", to0="rgba.alpha")
    filled = graph.add_node("Shuffle", "FilledGrey", [filled], (4, 9), **alpha_as_grey)
    uncertainty = graph.add_node(
        "Copy", "Uncertainty", [clean, read], (5, 8), from0="uncertainty.alpha", to0="rgba.alpha"
    )
    tints = {
        f"expr{index}": f"{channel} + ({tint} - {channel}) * a * {settings.UNCERTAINTY_OPACITY}"
        for index, (channel, tint) in enumerate(zip("rgb", settings.UNCERTAINTY_TINT, strict=True))
    }
    uncertainty = graph.add_node("Expression", "UncertaintyTint", [uncertainty], (5, 9), **tints, expr3="a")
    view_index = format_expression("parent.view * (parent.matted == 0)")  # a matte is the file's own rgba
    views = [read, clean, layer, core, effects, matte, shade, filled, uncertainty]
    return graph.add_node("Switch", "View", views, (1, 10), which=view_index)


def _add_output(graph: ScriptBuilder, plate: str, view: str) -> None:
    """Lay `view` over the plate's other channels, or show the selection preview, or pass the plate through."""
    result = graph.add_node(
        "Copy", "OnPlate", [plate, view], (1, 11), from0="rgba.alpha", to0="rgba.alpha", channels="all"
    )
    result = graph.add_node("CopyMetaData", "Described", [result, view], (1, 12))
    # Outside the result's range there are no layers, so the clean plate is the plate.
    plate_as_clean = graph.add_node("Shuffle", "Untouched", [plate], (2, 12), out="clean")
    is_in_range = format_expression("(frame >= parent.result_first) * (frame <= parent.result_last)")
    result = graph.add_node("Switch", "Within", [plate_as_clean, result], (1, 13), which=is_in_range)

    preview = graph.add_node("Read", "Preview", [], (-1, 8), disable=format_expression("parent.previewed < 1"))
    preview = graph.add_node("Merge2", "PreviewOnPlate", [plate, preview], (-1, 9), operation="copy", bbox="B")
    shows_preview = format_expression("parent.show_preview * parent.previewed * (frame == parent.preview_frame)")
    output = graph.add_node("Switch", "Ready", [plate, result], (0, 14), which=HAS_RESULT)
    output = graph.add_node("Switch", "Shown", [output, preview], (0, 15), which=shows_preview)
    graph.add_node("Output", "Output1", [output], (0, 16))


def build_gizmo() -> Gizmo:
    graph = ScriptBuilder(["clean", "filled", "uncertainty"])
    plate = graph.add_node("Input", "plate", [], (0, 0))
    _add_input_writes(graph, plate)
    # For `ignore_part_names`, see the function of that name in `upgrade`.
    read = add_sequence_read(graph, LAYERS_READ, (1, 0), "result", ignore_part_names="true", disable=HAS_NO_RESULT)
    _add_output(graph, plate, _add_views(graph, read))
    knob_lines = [
        *_iter_setup_knobs(),
        *_iter_job_knobs(),
        *_iter_result_knobs(),
        *_iter_objects_tab(),
        *_iter_select_tab(),
        *override_tabs.iter_layers_tab(),
        *override_tabs.iter_overrule_tab(),
        *override_tabs.iter_erase_tab(),
        *override_tabs.iter_fill_tab(),
        *_iter_adjust_tab(),
        *_iter_advanced_tab(),
        *_iter_hidden_knobs(),
    ]
    description = "Splits a shot into a clean plate and a layer per object, with its shadows, reflections and smoke."
    return build_group("Omnimatte", settings.SPLIT, description, knob_lines, graph)
