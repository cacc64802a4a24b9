"""The operators that edit an Omnimatte node's inputs, and its Protect and Order pickers."""

from typing import Any

import bpy
from bpy.props import BoolProperty, IntProperty, StringProperty
from bpy.types import Context, Node

from .. import settings, tooltips
from ..errors import PluginError
from . import graph, inputs
from .operators import NodeOperator
from .properties import CLEAN_INPUT, EXCLUDE_INPUT, FILL_SOURCE_INPUT, INCLUDE_INPUT

_INPUT_TOOLTIPS = {
    CLEAN_INPUT: tooltips.CLEAN,
    EXCLUDE_INPUT: tooltips.EXCLUDE,
    FILL_SOURCE_INPUT: tooltips.FILL_SOURCE,
}


class AddMask(NodeOperator, bpy.types.Operator):
    """Add a mask input, for another object"""

    bl_idname, bl_label = "omnimatte.add_mask", "Add Object"

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        inputs.add_mask_input(node.node_tree)


class AddErase(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.add_erase", "Add Erase", tooltips.ERASE
    layer: StringProperty(name="Layer", description=tooltips.ERASE_LAYER, options={"SKIP_SAVE"})

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        inputs.add_erase_input(node.node_tree).layer = self.layer


class AddOverride(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label = "omnimatte.add_overrule", "Add Input"
    name: StringProperty(description=f"{', '.join(_INPUT_TOOLTIPS)}, or {INCLUDE_INPUT}and a layer's name")

    @classmethod
    def description(cls, _context: Context, properties: Any) -> str:
        return _INPUT_TOOLTIPS.get(properties.name, tooltips.INCLUDE)

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        inputs.add_override_input(node.node_tree, self.name)


class RemoveMask(NodeOperator, bpy.types.Operator):
    """Remove this input. Its layer stays until the next split"""

    bl_idname, bl_label = "omnimatte.remove_mask", "Remove Input"
    index: IntProperty(min=1, default=1)

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        inputs.remove_input(node.node_tree, self.index)


class KeyMask(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.key_mask", "Key Mask", tooltips.KEY_MASK
    index: IntProperty(min=1, default=1)

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        mark = node.node_tree.omnimatte.marks.add()
        mark.name, mark.kind, mark.frame = node.inputs[self.index].name, settings.KEY_MASK, context.scene.frame_current


class TrackShape(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.track_shape", "Track from This Frame", tooltips.TRACKED
    index: IntProperty(min=1, default=1)
    enable: BoolProperty(description="Off, the shape is rendered on every frame", default=True, options={"SKIP_SAVE"})

    def run_action(self, context: Context, node: Node) -> None:
        if self.index >= len(node.inputs) or not inputs.is_trackable(node.inputs[self.index].name):
            raise PluginError(f"Input {self.index} is not an erase, include or exclude shape")
        graph.make_single_user(node)
        shape = inputs.ensure_shape(node.node_tree, node.inputs[self.index].identifier)
        shape.is_tracked, shape.frame = self.enable, context.scene.frame_current


class ProtectObject(NodeOperator, bpy.types.Operator):
    """A protected object gets no layer, and stays unchanged in the clean plate"""

    bl_idname, bl_label = "omnimatte.protect_object", "Protect"
    name: StringProperty(description="The object's name")
    enable: BoolProperty(default=True, options={"SKIP_SAVE"})

    def run_action(self, context: Context, node: Node) -> None:
        if self.enable and self.name not in inputs.list_object_names(node):
            raise PluginError(f"There is no object named {self.name!r}")
        inputs.store_picks(node, *inputs.read_layer_list(node).set_protected(self.name, self.enable))


class MoveLayer(NodeOperator, bpy.types.Operator):
    """Move this layer in the depth order, which is then no longer estimated"""

    bl_idname, bl_label = "omnimatte.move_layer", "Move Layer"
    name: StringProperty(description="The layer's name")
    offset: IntProperty(description="Positions toward the front; negative toward the back", default=1)

    def run_action(self, context: Context, node: Node) -> None:
        layer_list = inputs.read_layer_list(node)
        if self.name not in layer_list.layer_names:
            raise PluginError(f"There is no layer named {self.name!r}")
        inputs.store_picks(node, *layer_list.move_layer(self.name, self.offset))


class EstimateOrder(NodeOperator, bpy.types.Operator):
    """Let the next split estimate the depth order"""

    bl_idname, bl_label = "omnimatte.estimate_order", "Estimate Order"

    def run_action(self, context: Context, node: Node) -> None:
        inputs.store_picks(node, inputs.read_layer_list(node).protect, "")


CLASSES = (AddMask, AddErase, AddOverride, RemoveMask, KeyMask, TrackShape, ProtectObject, MoveLayer, EstimateOrder)
