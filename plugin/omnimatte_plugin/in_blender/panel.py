"""The node's controls, in the compositor's sidebar."""

import json
import textwrap
from contextlib import contextmanager
from typing import Any, Iterator

import bpy
from bpy.types import Context, Node, UILayout

from .. import finishing, results, settings
from ..errors import PluginError
from ..settings import SPLIT
from . import colour, engine_effects, graph, inputs, inserting, jobs, painting, requests, split_node
from .operators import get_active_node
from .properties import (
    CLEAN_INPUT,
    EFFECTS,
    ENGINE_EFFECTS,
    ERASE_INPUT,
    EXCLUDE_INPUT,
    FILL_SOURCE_INPUT,
    INCLUDE_INPUT,
    INSERT,
    MATTE_EFFECTS,
)


def add_menu_entry(menu: Any, context: Context) -> None:
    if context.space_data.tree_type == "CompositorNodeTree":
        menu.layout.separator()
        menu.layout.operator_context = "INVOKE_REGION_WIN"
        menu.layout.operator("omnimatte.add", icon="RENDERLAYERS")


def _draw_warning(layout: UILayout, message: str) -> None:
    column = layout.box().column(align=True)
    column.alert = True
    for line in textwrap.wrap(message, 36):
        column.label(text=line, translate=False)


@contextmanager
def _draw_error(layout: UILayout) -> Iterator[None]:
    """Draw a `PluginError` of the block as a warning."""
    try:
        yield
    except PluginError as error:
        _draw_warning(layout, str(error))


def _draw_job(layout: UILayout, node: Node, operator: str, text: str) -> None:
    """Draw the button of `operator`, or the progress bar of the node's job, and the last job's error."""
    uid, row = node.node_tree.session_uid, layout.row(align=True)
    row.scale_y = 1.4
    if uid in jobs.running:
        job = jobs.running[uid].job
        row.progress(factor=job.fraction, text=job.message)
        row.operator("omnimatte.cancel", text="", icon="X")
    else:
        row.operator(operator, text=text, icon="PLAY")
    if uid in jobs.errors:
        _draw_warning(layout, jobs.errors[uid])


def _draw_preset(layout: UILayout, properties: Any) -> None:
    row = layout.row(align=True)
    row.menu(Presets.bl_idname, text=properties.preset, icon="PRESET", translate=False)
    row.operator("omnimatte.save_preset", text="", icon="ADD")
    if jobs.get_presets_job().error:
        _draw_warning(layout, str(jobs.get_presets_job().error))
    header, body = layout.panel("omnimatte_adjust", default_closed=True)
    header.label(text="Adjust")
    for setting in settings.SETTINGS if body else ():
        body.prop(properties, setting.key)


def _draw_selection(layout: UILayout, properties: Any) -> None:
    header, body = layout.panel("omnimatte_select")
    header.label(text="Select")
    if body:
        body.prop(properties, "subject")
        body.operator("omnimatte.preview", icon="RESTRICT_SELECT_OFF")
        for index, mark in enumerate(properties.marks):
            row = body.row(align=True)
            row.label(text=f"{mark.name}: {mark.kind}, frame {mark.frame}", translate=False)
            row.operator("omnimatte.remove_mark", text="", icon="REMOVE").index = index


def _draw_pickers(layout: UILayout, node: Node) -> None:
    layer_list, column = inputs.read_layer_list(node), layout.column(align=True)
    column.label(text="Protect")
    for name in inputs.list_object_names(node):
        is_protected = name in layer_list.protected_names
        icon = "CHECKBOX_HLT" if is_protected else "CHECKBOX_DEHLT"
        button = column.operator("omnimatte.protect_object", text=name, icon=icon, translate=False)
        button.name, button.enable = name, not is_protected

    column, is_estimated = layout.column(align=True), not layer_list.order.strip()
    column.label(text="Order, front at the top" + (" (estimated)" if is_estimated else ""))
    for name in reversed(layer_list.layer_names):
        row = column.row(align=True)
        row.label(text=name, translate=False)
        for offset, icon in ((1, "TRIA_UP"), (-1, "TRIA_DOWN")):
            button = row.operator("omnimatte.move_layer", text="", icon=icon)
            button.name, button.offset = name, offset
    if not is_estimated:
        column.operator("omnimatte.estimate_order", icon="LOOP_BACK")


def _draw_overrides(layout: UILayout, node: Node) -> None:
    header, body = layout.panel("omnimatte_overrule", default_closed=True)
    header.label(text="Overrule")
    if body:
        properties, names = node.node_tree.omnimatte, [socket.name for socket in node.inputs[1:]]
        objects = dict.fromkeys([*filter(inputs.is_mask, names), *(mark.name for mark in properties.marks)])
        for name in (CLEAN_INPUT, EXCLUDE_INPUT, *(INCLUDE_INPUT + name for name in objects)):
            if name not in names:
                body.operator("omnimatte.add_overrule", text=name, icon="ADD", translate=False).name = name
        if CLEAN_INPUT in names:
            body.prop(properties, "clean_frame")
            body.prop(properties, "clean_frames")
        body.operator("omnimatte.paint", icon="BRUSH_DATA")
        body.prop(properties, "object_only")
        _draw_pickers(body, node)


def _draw_fill(layout: UILayout, node: Node) -> None:
    header, body = layout.panel("omnimatte_fill", default_closed=True)
    header.label(text="Fill")
    if body:
        body.prop(node.node_tree.omnimatte, "fill_seed")
        if FILL_SOURCE_INPUT not in node.inputs:
            body.operator("omnimatte.add_overrule", text=FILL_SOURCE_INPUT, icon="ADD").name = FILL_SOURCE_INPUT
        body.operator("omnimatte.export_fill", icon="EXPORT")
        body.prop(node.node_tree.omnimatte, "fill_directory")
        with _draw_error(body):
            for frame in painting.list_fill_key_paths(node):
                body.operator("omnimatte.paint_fill", text=f"Paint Frame {frame}", icon="BRUSH_DATA").frame = frame


def _draw_input(layout: UILayout, properties: Any, index: int, item: Any) -> None:
    """Draw the name, the buttons and the settings of the input socket `index`, whose interface item is `item`."""
    column, shape = layout.column(align=True), properties.shapes.get(item.identifier)
    is_tracked = inputs.is_trackable(item.name) and shape is not None and shape.is_tracked
    row = column.row(align=True)
    row.prop(item, "name", text="", icon="MOD_MASK")
    if inputs.is_mask(item.name):
        row.operator("omnimatte.key_mask", text="", icon="KEYFRAME").index = index
    if inputs.is_trackable(item.name):
        button = row.operator("omnimatte.track_shape", text="", icon="TRACKER", depress=is_tracked)
        button.index, button.enable = index, not is_tracked
    row.operator("omnimatte.remove_mask", text="", icon="REMOVE").index = index
    if shape is not None and item.name.startswith(ERASE_INPUT):
        column.prop(shape, "layer", placeholder=settings.DEFAULT_ERASE_LAYER)
    if is_tracked:
        column.prop(shape, "frame")


def _draw_inputs(layout: UILayout, node: Node) -> None:
    properties, items = node.node_tree.omnimatte, graph.list_sockets(node.node_tree, "INPUT")[1:]
    for index, item in enumerate(items, 1):
        _draw_input(layout, properties, index, item)
    row = layout.row(align=True)
    if properties.mode == SPLIT or not items:
        row.operator("omnimatte.add_mask", icon="ADD")
    if properties.mode == SPLIT:
        row.operator("omnimatte.add_erase", icon="ADD")
        if any(item.name.startswith(ERASE_INPUT) for item in items):
            row = layout.row(align=True)
            row.prop(properties, "erase_grow")
            row.prop(properties, "erase_feather")


def _draw_split(layout: UILayout, node: Node) -> None:
    properties = node.node_tree.omnimatte
    is_split = properties.mode == SPLIT
    layout.prop(properties, "mode", text="")
    _draw_inputs(layout, node)
    _draw_selection(layout, properties)
    layout.separator()
    if is_split:
        _draw_preset(layout, properties)
        _draw_overrides(layout, node)
        _draw_fill(layout, node)
    else:
        layout.prop(properties, settings.EDGE_WIDTH)
        layout.prop(properties, "track_camera")
    layout.prop(properties, "scene_range")
    if not properties.scene_range:
        row = layout.row(align=True)
        row.prop(properties, "first")
        row.prop(properties, "last")
    if is_split:
        layout.prop(properties, "handles")
    layout.prop(properties, "folder", placeholder="//omnimatte")
    layout.prop(properties, "jobs")
    if is_split:
        layout.operator("omnimatte.this_frame", icon="RENDER_STILL")
    _draw_job(layout, node, "omnimatte.split", "Split" if is_split else "Matte")
    if is_split:
        layout.operator("omnimatte.farm", icon="NETWORK_DRIVE")
    if properties.sent:
        row = layout.row()
        row.label(text=f"Submit {json.loads(properties.sent)['name']}/job", translate=False)
        row.operator("omnimatte.pick_up")
    _draw_result(layout, node)
    if is_split:
        _draw_advanced(layout, properties)


def _draw_advanced(layout: UILayout, properties: Any) -> None:
    header, body = layout.panel("omnimatte_advanced", default_closed=True)
    header.label(text="Advanced")
    if body:
        body.prop(properties, "minutes")
        body.operator("omnimatte.split", text="Fit to this shot").fit = True


def _draw_corrections(layout: UILayout, properties: Any, record: Any) -> None:
    for index, check in enumerate(record.get("checks", ())):
        text = f"Check {results.format_check(check)}"
        layout.operator("omnimatte.go_to_doubt", text=text, icon="VIEWZOOM", translate=False).index = index
    row = layout.row(align=True)
    row.prop(properties, "update_first")
    row.prop(properties, "update_last")
    row.operator("omnimatte.update")


def _draw_result(layout: UILayout, node: Node) -> None:
    record, scene = split_node.read_record(node.node_tree), bpy.context.scene
    if record:
        layout.label(text=results.format_status(record))
        stale_warning = requests.format_stale_warning(scene, node)
        if stale_warning:
            _draw_warning(layout, stale_warning)
    if "tried" in record:
        layout.operator("omnimatte.discard_try", icon="LOOP_BACK")
    if results.get_approved_record(record).get("layers"):
        _draw_corrections(layout, node.node_tree.omnimatte, record)
    if colour.is_plate_altered(scene, node):
        _draw_warning(layout, "This scene's view alters the plate's colours")
        layout.operator("omnimatte.match_view")
    layout.operator_context = "INVOKE_DEFAULT"
    if record.get("layers"):
        layout.label(text=f"Back to front: {', '.join(record['layers'])}")
        layout.operator_menu_enum("omnimatte.add_effect", "kind")
        row = layout.row(align=True)
        row.operator("omnimatte.add_corner_pin", text="Match-move Pin").stabilize = False
        row.operator("omnimatte.add_corner_pin", text="Stabilize Pin").stabilize = True
    elif record:
        for kind in MATTE_EFFECTS:
            layout.operator("omnimatte.add_effect", text=f"Add {EFFECTS[kind][0]}").kind = kind


def _draw_effect(layout: UILayout, node: Node) -> None:
    properties = node.node_tree.omnimatte
    layout.prop(properties, "layer", placeholder="all")
    for name in ("interval",) if properties.kind == "strobe" else ("offset", "speed", "interpolation"):
        layout.prop(properties, name)
    header, body = layout.panel("omnimatte_finishing", default_closed=True)
    header.label(text="Finishing")
    for control in finishing.CORE_CONTROLS if body else ():
        body.prop(properties, control.key)
    layout.prop(properties, "jobs")
    _draw_job(layout, node, "omnimatte.render_effect", "Render")
    with _draw_error(layout):
        if engine_effects.is_stale(node):
            _draw_warning(layout, "Out of date: press Render")


def _draw_insert(layout: UILayout, node: Node) -> None:
    layout.prop(node.node_tree.omnimatte, "reference_frame")
    layout.prop(node.node_tree.omnimatte, "jobs")
    _draw_job(layout, node, "omnimatte.compute_motion", "Compute Motion")
    with _draw_error(layout):
        motion_warning = inserting.format_motion_warning(node)
        if motion_warning:
            _draw_warning(layout, motion_warning)
    row = layout.row(align=True)
    row.operator("omnimatte.track_region", text="Plane Pin").stabilize = False
    row.operator("omnimatte.track_region", text="Stabilize Plane").stabilize = True


class Presets(bpy.types.Menu):
    bl_idname, bl_label = "OMNIMATTE_MT_presets", "Preset"

    def draw(self, _context: Context) -> None:
        for name in jobs.get_presets_job(refresh=True).result or ["default"]:
            self.layout.operator("omnimatte.pick_preset", text=name, translate=False).name = name


class Controls(bpy.types.Panel):
    bl_idname, bl_label = "OMNIMATTE_PT_node", "Omnimatte"
    bl_space_type, bl_region_type, bl_category = "NODE_EDITOR", "UI", "Node"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return graph.get_kind(get_active_node(context)) in (SPLIT, INSERT, *ENGINE_EFFECTS)

    def draw(self, context: Context) -> None:
        node = get_active_node(context)
        {SPLIT: _draw_split, INSERT: _draw_insert}.get(graph.get_kind(node), _draw_effect)(self.layout, node)


CLASSES = (Presets, Controls)
