"""The operators that give the artist a frame to paint on: one of the plate, or the key frames of the fill."""

from pathlib import Path

import bpy
from bpy.props import IntProperty
from bpy.types import Context, Image, Node, NodeTree
from mathutils import Vector

from .. import tasks, tooltips, versions
from ..errors import PluginError
from ..launcher import Event, Job
from ..node_cache import Renderer, render_inputs
from ..request import Request
from . import graph, inputs, jobs, requests, split_node
from .image_editor import show_in_image_editor
from .operators import JobOperator, NodeOperator
from .properties import CLEAN_INPUT


class Paint(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.paint", "Paint This Frame", tooltips.PAINT

    def run_action(self, context: Context, node: Node) -> None:
        frame = context.scene.frame_current
        socket_name = f"{CLEAN_INPUT} {frame}"
        if socket_name in node.inputs and node.inputs[socket_name].is_linked:
            raise PluginError(f"{socket_name} is connected already; paint on its image")

        def render_plate_frame(_job: Job, request: Request, renderer: Renderer) -> Event:
            with versions.create_version(request.node_directory, "paint") as directory:
                render_inputs(directory, {"plate": [frame]}, renderer)
                return {"path": str(next(directory.glob("plate/*.exr")))}

        def connect_image(group: NodeTree, result: Event) -> None:
            inputs.add_override_input(group, socket_name)
            for user in graph.find_group_users(group):
                image_node = user.id_data.nodes.new("CompositorNodeImage")
                image_node.image = graph.load_exr(Path(result["path"]), is_sequence=False)
                image_node.image.name, image_node.location = socket_name, user.location + Vector((-260, -300))
                user.id_data.links.new(image_node.outputs[0], user.inputs[socket_name])

        request = requests.build_request(context.scene, node, needs_objects=False)
        run_task = requests.prepare_task(context.scene, node, request, render_plate_frame, digest_inputs=False)
        jobs.start_job(node.node_tree, run_task, connect_image, self.wait)


def list_fill_key_paths(node: Node) -> dict[int, Path]:
    """Return the exported key frames of the fill by frame number, in ascending order."""
    directory = requests.get_fill_directory(node)
    paths = directory.glob("fill_key.*.exr") if directory else ()
    return dict(sorted((int(path.suffixes[0][1:]), path) for path in paths if path.suffixes[0][1:].isdigit()))


def _load_fill_key(path: Path) -> Image:
    """Return the image of `path`. One that is already loaded is read again, unless it has unsaved paint."""
    image = next((image for image in bpy.data.images if graph.get_image_path(image) == path), None)
    if image is None:
        image = graph.load_exr(path, is_sequence=False)
        image.name, image.alpha_mode = path.stem, "CHANNEL_PACKED"  # it has colour where its alpha is 0
    elif not image.is_dirty:
        image.reload()
    return image


class ExportFill(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.export_fill", "Export Fill", tooltips.EXPORT_FILL

    def run_action(self, context: Context, node: Node) -> None:
        layers_directory = split_node.get_approved_directory(node.node_tree)
        if layers_directory is None:
            raise PluginError("Split the shot first")
        fill_directory = requests.get_fill_directory(node)

        def store_directory(group: NodeTree, result: Event) -> None:
            group.omnimatte.fill_directory = graph.format_path(Path(result["path"]))
            for key_frame in result["key_frames"]:
                _load_fill_key(Path(key_frame["path"]))

        graph.make_single_user(node)
        jobs.start_job(
            node.node_tree,
            lambda job: tasks.export_fill(job, layers_directory, fill_directory),
            store_directory,
            self.wait,
        )


class PaintFill(NodeOperator, bpy.types.Operator):
    """Open this key frame of the fill in an Image Editor. Paint on it, save it, and press Update or Split"""

    bl_idname, bl_label = "omnimatte.paint_fill", "Paint Fill"
    frame: IntProperty()

    def run_action(self, context: Context, node: Node) -> None:
        path = list_fill_key_paths(node).get(self.frame)
        if path is None:
            raise PluginError(f"Frame {self.frame} is not an exported key frame; press Export Fill")
        image = _load_fill_key(path)
        jobs.call_in_window(lambda: show_in_image_editor(image, "PAINT"))


CLASSES = (Paint, ExportFill, PaintFill)
