"""The operators' base classes, and the operators that add nodes. An operator's docstring is its tooltip."""

from typing import Any, ClassVar, Set, Tuple

import bpy
from bpy.props import BoolProperty, EnumProperty, StringProperty
from bpy.types import Context, Node, NodeTree

from .. import tasks
from ..errors import PluginError
from ..launcher import Event
from ..settings import FROM_PRESET, SETTINGS, SPLIT
from . import colour, corner_pin, effect_nodes, engine_effects, graph, jobs, requests, split_node
from .properties import EFFECTS, ENGINE_EFFECTS, INSERT, REPLACE_BACKGROUND


def get_edited_tree(context: Context) -> Any:
    """Return the scene's compositor, or None if the editor shows another tree. Scripts have no editor."""
    tree = graph.get_compositor(context.scene)
    return tree if getattr(context.space_data, "edit_tree", tree) == tree else None


def get_active_node(context: Context) -> Any:
    tree = get_edited_tree(context)
    return tree.nodes.active if tree else None


class NodeOperator:
    """Calls `run_action` on the compositor's active node, if that is one of `node_kinds`, and reports its error."""

    bl_options: ClassVar = {"UNDO"}
    node_kinds: Tuple[str, ...] = (SPLIT,)
    needs_running_job = False

    @classmethod
    def poll(cls, context: Context) -> bool:
        node = get_active_node(context)
        if graph.get_kind(node) not in cls.node_kinds:
            return False
        return (node.node_tree.session_uid in jobs.running) == cls.needs_running_job

    def run_action(self, context: Context, node: Node) -> None:
        raise NotImplementedError

    def execute(self: Any, context: Context) -> Set[str]:
        try:
            if graph.get_kind(get_active_node(context)) == SPLIT:
                split_node.upgrade_node(get_active_node(context))
            self.run_action(context, get_active_node(context))
        except (PluginError, OSError) as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}


class JobOperator(NodeOperator):
    """An operator that starts a job."""

    wait: BoolProperty(
        description="Return only when the engine has finished",
        default=bpy.app.background,
        options={"HIDDEN", "SKIP_SAVE"},
    )


class Add(bpy.types.Operator):
    """Split a shot into a clean plate and a layer per object, with its shadows, reflections and smoke"""

    bl_idname, bl_label = "omnimatte.add", "Omnimatte"
    bl_options: ClassVar = {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return get_edited_tree(context) is not None

    def execute(self, context: Context) -> Set[str]:
        split_node.add_node(get_edited_tree(context), getattr(context.space_data, "cursor_location", (0, 0)))
        return {"FINISHED"}

    def invoke(self, context: Context, _event: Any) -> Set[str]:
        self.execute(context)
        context.space_data.show_region_ui = True
        bpy.ops.node.translate_attach_remove_on_cancel("INVOKE_DEFAULT")
        return {"FINISHED"}


class Cancel(NodeOperator, bpy.types.Operator):
    """Stop the engine. The node keeps what it had"""

    bl_idname, bl_label = "omnimatte.cancel", "Cancel"
    bl_options: ClassVar = set()
    node_kinds, needs_running_job = (SPLIT, INSERT, *ENGINE_EFFECTS), True

    def run_action(self, context: Context, node: Node) -> None:
        jobs.running[node.node_tree.session_uid].job.cancel()


class PickPreset(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label = "omnimatte.pick_preset", "Pick Preset"
    name: StringProperty()

    @classmethod
    def description(cls, _context: Context, properties: Any) -> str:
        return jobs.get_presets_job().result.get(properties.name, "")

    def run_action(self, context: Context, node: Node) -> None:
        node.node_tree.omnimatte.preset = self.name


class SavePreset(JobOperator, bpy.types.Operator):
    """Save the preset, with your adjustments, under a name of your own"""

    bl_idname, bl_label = "omnimatte.save_preset", "Save Preset"
    name: StringProperty(name="Name")

    def invoke(self, context: Context, _event: Any) -> Set[str]:
        return context.window_manager.invoke_props_dialog(self)

    def run_action(self, context: Context, node: Node) -> None:
        name, options = self.name.strip(), requests.read_options(node.node_tree)

        def select_preset(group: NodeTree, _presets: Event) -> None:
            jobs.get_presets_job(refresh=True)
            group.omnimatte.preset, group.omnimatte.object_only = name, False
            for setting in SETTINGS:
                setattr(group.omnimatte, setting.key, FROM_PRESET if setting.choices else 0)

        jobs.start_job(node.node_tree, lambda job: tasks.save_preset(job, name, options), select_preset, self.wait)


class MatchView(NodeOperator, bpy.types.Operator):
    """Set the scene's view to Standard, so that a render gives the plate's own colours"""

    bl_idname, bl_label = "omnimatte.match_view", "Use the Standard View"

    def run_action(self, context: Context, node: Node) -> None:
        if colour.is_plate_altered(context.scene, node):
            self.report({"INFO"}, colour.match_view_to_plate(context.scene, node))


class AddEffect(NodeOperator, bpy.types.Operator):
    """Add an effect that is fed by this node's layers or matte"""

    bl_idname, bl_label = "omnimatte.add_effect", "Add Effect"
    kind: EnumProperty(name="Effect", items=[(kind, *texts) for kind, texts in EFFECTS.items()])
    match_view: BoolProperty(name="Change the View to Standard", description=MatchView.__doc__, default=True)

    def invoke(self, context: Context, _event: Any) -> Set[str]:
        if colour.is_plate_altered(context.scene, get_active_node(context)):
            return context.window_manager.invoke_props_dialog(self, title="This scene's view would alter the plate")
        return self.execute(context)

    def run_action(self, context: Context, node: Node) -> None:
        effect_node, render = effect_nodes.add_effect(node, self.kind), context.scene.render
        if self.kind == INSERT:
            effect_node.node_tree.omnimatte.reference_frame = context.scene.frame_current
        # The GPU's previews would otherwise hold coordinates as half floats, which are a pixel apart in HD.
        if self.kind in (INSERT, REPLACE_BACKGROUND) and render.compositor_precision != "FULL":
            render.compositor_precision = "FULL"
            self.report({"INFO"}, "The compositor's precision was set to Full, for exact pixel coordinates")
        if self.match_view and colour.is_plate_altered(context.scene, node):
            self.report({"WARNING"}, colour.match_view_to_plate(context.scene, node))


class RenderEffect(JobOperator, bpy.types.Operator):
    """Make this effect with the engine, from the layers as they were split"""

    bl_idname, bl_label = "omnimatte.render_effect", "Render"
    node_kinds = ENGINE_EFFECTS

    def run_action(self, context: Context, node: Node) -> None:
        task = engine_effects.prepare_render(node)
        jobs.start_job(node.node_tree, task, engine_effects.show_render, self.wait)


class AddCornerPin(NodeOperator, bpy.types.Operator):
    """Add a Corner Pin node that is keyed with the camera track"""

    bl_idname, bl_label = "omnimatte.add_corner_pin", "Corner Pin"
    stabilize: BoolProperty(name="Stabilize", description="Take the camera's motion out, in place of putting it in")

    def run_action(self, context: Context, node: Node) -> None:
        record = split_node.read_record(effect_nodes.find_source_node(node).node_tree)
        corner_pin.add_corner_pin(node, record["track"], self.stabilize)


CLASSES = (
    Add,
    MatchView,
    Cancel,
    PickPreset,
    SavePreset,
    AddEffect,
    RenderEffect,
    AddCornerPin,
)
