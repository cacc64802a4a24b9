"""The entry points that NUKE calls: the gizmos' buttons, the menu and the callbacks."""

from __future__ import annotations

import re
import threading
from functools import partial
from typing import Any, Callable

import nuke

from ..settings import SPLIT
from . import effects, insert, knobs, overrides, picker, splitting, upgrade
from .layout import KEY_SLOTS, LAYERS_READ, PICKER_ROWS, TRACKABLE_NAMES
from .nuke_api import POLL_SECONDS, THREAD_NAME, NukeSession, has_node_limit, run_with_error_dialog

# Saved scripts call `press` with these keys, so neither may be renamed.
BUTTONS: dict[str, Callable[[NukeSession, Any], None]] = {
    "split": splitting.split_shot,
    "fit": splitting.fit_and_split,
    "this_frame": splitting.try_frame,
    "discard_try": splitting.discard_try,
    "update": splitting.update_frames,
    "next_doubt": splitting.show_next_check,
    "farm": splitting.create_farm_job,
    "pick_up": splitting.load_farm_result,
    "add_click": partial(splitting.add_mark, "click"),
    "add_exclude_click": partial(splitting.add_mark, "exclude-click"),
    "add_box": partial(splitting.add_mark, "box"),
    "preview": splitting.preview_selection,
    "connect": overrides.connect_selected,
    "paint": overrides.paint_clean_frame,
    **{f"draw_{name}": partial(overrides.draw_shape, name) for name in (*TRACKABLE_NAMES, "fillsource")},
    "export_fill": overrides.export_fill,
    "paint_fill": overrides.paint_fill,
    **{f"{row}_back": partial(picker.move_layer, row, -1) for row in PICKER_ROWS},
    **{f"{row}_forward": partial(picker.move_layer, row, 1) for row in PICKER_ROWS},
    "clear_order": picker.clear_order,
    "break_out": splitting.paste_break_out,
    "export_track": splitting.export_track,
    "save_preset": splitting.save_preset,
    "load": effects.load_input_layers,
    "strobe": effects.render_strobe,
    **{f"paint_image{slot}": partial(insert.paint_image, slot) for slot in KEY_SLOTS},
    "compute_motion": insert.compute_motion,
    "draw_region": insert.draw_region,
    "track_region": insert.track_region,
}
SESSION = NukeSession()
_PLUGIN_KNOBS = ("stale", "source", "input_folder")  # which the plugin sets while it checks or renders
_stale_check_pending = threading.Event()


def press(button: str, node: nuke.Node) -> None:
    """Run the action of `button` on `node`, after upgrading a node of an earlier release."""

    def run_action() -> None:
        current_node = upgrade.upgrade_node(SESSION, node)
        upgrade.repair_layer_source(current_node)
        BUTTONS[button](SESSION, current_node)

    run_with_error_dialog(run_action)


def _create_gizmo(gizmo_name: str) -> None:
    node = nuke.createNode(gizmo_name)
    if knobs.get_kind(node) == "insert":
        node["key_frame1"].setValue(SESSION.get_frame())
    if node.knob("loaded") is not None and node.input(0) is not None:
        press("load", node)


def _has_open_split_panel(node: nuke.Node) -> bool:
    return knobs.get_kind(node) == SPLIT and node.shown()


def _on_knob_changed() -> None:
    node, knob_name = nuke.thisNode(), nuke.thisKnob().name()
    if not _has_open_split_panel(node):
        return
    if knob_name == "showPanel":
        run_with_error_dialog(partial(splitting.refresh_presets, SESSION, node))
    if upgrade.is_first_release(node) or knob_name in _PLUGIN_KNOBS:
        return
    if picker.is_row_knob(knob_name):
        picker.apply_checkbox(node, knob_name)
        return
    if upgrade.is_current(node):
        picker.refresh_rows(node)
    splitting.update_stale_warning(SESSION, node)
    if knob_name == "showPanel":
        splitting.watch_farm_job(SESSION, node)


def _check_open_panels() -> None:
    _stale_check_pending.clear()
    for group in nuke.allNodes("Group", nuke.root(), recurseGroups=True):
        if _has_open_split_panel(group) and not upgrade.is_first_release(group):
            splitting.update_stale_warning(SESSION, group)


def _on_node_changed() -> None:
    """Schedule one `_check_open_panels` for a burst of calls. NUKE may call this only for the nodes that changed."""
    if _stale_check_pending.is_set() or has_node_limit():
        return
    _stale_check_pending.set()
    timer = threading.Timer(POLL_SECONDS, nuke.executeInMainThread, [_check_open_panels])
    timer.name, timer.daemon = THREAD_NAME, True
    timer.start()


def _on_read_created() -> None:
    if knobs.get_kind(nuke.thisParent()) == SPLIT and nuke.thisNode().name() == LAYERS_READ:
        upgrade.ignore_part_names(nuke.thisNode())


def add_load_callback() -> None:
    """Repair saved Omnimatte nodes as they are loaded or pasted, in terminal sessions too."""
    nuke.addOnCreate(_on_read_created, nodeClass="Read")


def add_menu() -> None:
    """Add the toolbar menu, and the callbacks that keep the panels current."""
    menu = nuke.menu("Nodes").addMenu("Omnimatte", icon="Keyer.png")
    for gizmo_name in upgrade.GIZMO_NAMES.values():
        label = " ".join(re.findall("[A-Z][a-z]*", gizmo_name)[1:]) or gizmo_name  # OmnimatteColorPop: Color Pop
        menu.addCommand(label, partial(_create_gizmo, gizmo_name))
    nuke.addKnobChanged(_on_knob_changed, nodeClass="Group")
    nuke.addUpdateUI(_on_node_changed)
