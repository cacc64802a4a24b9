"""Selection by click. A preview of the frame opens in an Image Editor, with a tool that takes clicks and boxes."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Set

import bpy
import gpu
from bpy.props import EnumProperty, FloatVectorProperty, IntProperty
from bpy.types import Context, Node, NodeTree
from gpu_extras.batch import batch_for_shader

from .. import tasks, tooltips
from ..errors import PluginError
from ..launcher import Event
from . import graph, jobs, requests
from .image_editor import show_in_image_editor
from .operators import JobOperator, get_active_node
from .properties import MARK_KINDS

_MIN_DRAG_PIXELS = 6  # a shorter drag is a click


class Tool(bpy.types.WorkSpaceTool):
    bl_idname, bl_label, bl_icon = "omnimatte.select", "Omnimatte Select", "ops.generic.select_box"
    bl_description = "Click on the object, Ctrl-click on what is not part of it, or drag a box round it"
    bl_space_type, bl_context_mode = "IMAGE_EDITOR", "VIEW"
    bl_keymap = tuple(
        ("omnimatte.mark", {"type": "LEFTMOUSE", "value": "PRESS", "ctrl": ctrl}, None) for ctrl in (0, 1)
    )


def _show_preview(group: NodeTree, result: Event) -> None:
    properties, old_preview = group.omnimatte, group.omnimatte.preview
    properties.preview, properties.preview_frame = bpy.data.images.load(result["path"]), result["frame"]
    properties.preview.name = f"{group.name} {result['frame']}"
    properties.preview.pack()  # the next preview replaces the file
    Path(result["path"]).unlink()
    jobs.call_in_window(lambda: show_in_image_editor(properties.preview, "VIEW", Tool.bl_idname))
    graph.remove_unused_image(old_preview)


class _PreviewOperator(JobOperator):
    @classmethod
    def poll(cls, context: Context) -> bool:
        node = get_active_node(context)
        return graph.get_kind(node) in cls.node_kinds and not jobs.is_busy(node.node_tree)

    def start_preview(self, context: Context, node: Node, frame: int, reuse_inputs: bool = True) -> None:
        request = requests.build_request(context.scene, node, needs_objects=False)
        task = partial(tasks.preview_selection, frame=frame, reuse_inputs=reuse_inputs)
        run_task = requests.prepare_task(context.scene, node, request, task, digest_inputs=False)
        jobs.start_job(node.node_tree, run_task, _show_preview, self.wait, is_preemptible=True)


class Preview(_PreviewOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = (
        "omnimatte.preview",
        "Select on This Frame",
        f"{tooltips.PREVIEW}, and click on it",
    )

    def run_action(self, context: Context, node: Node) -> None:
        self.start_preview(context, node, context.scene.frame_current, reuse_inputs=False)


class RemoveMark(_PreviewOperator, bpy.types.Operator):
    """Remove this click or box"""

    bl_idname, bl_label = "omnimatte.remove_mark", "Remove"
    index: IntProperty(min=0)

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        properties = node.node_tree.omnimatte
        properties.marks.remove(self.index)
        if properties.preview is not None:
            self.start_preview(context, node, properties.preview_frame)


class Mark(_PreviewOperator, bpy.types.Operator):
    """Add a click or a box on the frame that is previewed"""

    bl_idname, bl_label = "omnimatte.mark", "Select Object"
    bl_options: ClassVar = {"UNDO", "BLOCKING"}
    kind: EnumProperty(items=MARK_KINDS)
    start: FloatVectorProperty(description="A position on the image, 0 to 1 from its bottom left", size=2)
    end: FloatVectorProperty(description="A box's other corner", size=2)

    def run_action(self, context: Context, node: Node) -> None:
        properties = node.node_tree.omnimatte
        if properties.preview is None or getattr(context.space_data, "image", properties.preview) != properties.preview:
            raise PluginError(f"Press {Preview.bl_label} on the Omnimatte node first")
        if self.kind != "box" and not all(0 < coordinate < 1 for coordinate in self.start):
            raise PluginError("That click lies outside the frame")
        graph.make_single_user(node)
        properties, (width, height) = node.node_tree.omnimatte, properties.preview.size
        mark = properties.marks.add()
        mark.name, mark.kind, mark.frame = properties.subject, self.kind, properties.preview_frame
        mark.place = [pixel for x, y in (self.start, self.end) for pixel in (x * width, (1 - y) * height)]
        self.start_preview(context, node, properties.preview_frame)

    def invoke(self, context: Context, event: Any) -> Set[str]:
        self.press_position = self.mouse_position = event.mouse_region_x, event.mouse_region_y
        self.draw_handler = bpy.types.SpaceImageEditor.draw_handler_add(self._draw_box, (), "WINDOW", "POST_PIXEL")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def _draw_box(self) -> None:
        (x0, y0), (x1, y1) = self.press_position, self.mouse_position
        shader = gpu.shader.from_builtin("UNIFORM_COLOR")
        shader.uniform_float("color", (1, 1, 1, 1))
        batch_for_shader(shader, "LINE_STRIP", {"pos": [(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]}).draw(shader)

    def cancel(self, _context: Context) -> None:
        bpy.types.SpaceImageEditor.draw_handler_remove(self.draw_handler, "WINDOW")

    def modal(self, context: Context, event: Any) -> Set[str]:
        self.mouse_position = event.mouse_region_x, event.mouse_region_y
        context.area.tag_redraw()
        if event.type not in ("LEFTMOUSE", "RIGHTMOUSE", "ESC"):
            return {"RUNNING_MODAL"}
        self.cancel(context)
        if event.type != "LEFTMOUSE":
            return {"CANCELLED"}
        is_drag = min(abs(a - b) for a, b in zip(self.press_position, self.mouse_position)) > _MIN_DRAG_PIXELS
        self.kind = "exclude-click" if event.ctrl else "box" if is_drag else "click"
        self.start = context.region.view2d.region_to_view(*self.press_position)
        self.end = context.region.view2d.region_to_view(*self.mouse_position)
        return self.execute(context)


CLASSES = (Preview, RemoveMark, Mark)
