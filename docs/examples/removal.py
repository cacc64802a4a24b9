"""Builds the scene of docs/example-blender.md. The add-on must be enabled.

blender --background --python docs/examples/removal.py -- removal.blend
"""

import sys
from pathlib import Path

import bpy

DEMO = Path(__file__).resolve().parents[2] / "engine" / "omnimatte" / "demo"
SIZE, FRAME_COUNT = (640, 360), 40
SHADOW = ((0.42, 0.414), (0.66, 0.414), (0.66, 0.492), (0.42, 0.492))  # a Mask's units are fractions of the longer side


def create_compositor(scene: bpy.types.Scene) -> bpy.types.NodeTree:
    """Give `scene` a compositor that has only an output node."""
    if bpy.app.version >= (5, 0):
        scene.compositing_node_group = tree = bpy.data.node_groups.new("Compositor", "CompositorNodeTree")
        tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    else:
        scene.use_nodes = True
        tree = scene.node_tree
        tree.nodes.clear()
    output = tree.nodes.new("NodeGroupOutput" if bpy.app.version >= (5, 0) else "CompositorNodeComposite")
    output.name, output.location = "Output", (700, 0)
    return tree


def add_movie_node(tree: bpy.types.NodeTree, name: str, row: int) -> bpy.types.Node:
    node = tree.nodes.new("CompositorNodeImage")
    node.image = bpy.data.images.load(str(DEMO / f"{name}.mp4"))
    node.name, node.frame_duration, node.use_auto_refresh, node.location = name, FRAME_COUNT, True, (-400, -380 * row)
    return node


def add_garbage_matte(tree: bpy.types.NodeTree) -> None:
    node = tree.nodes.new("CompositorNodeMask")
    node.name, node.location, node.mask = "Shadow", (-400, -1140), bpy.data.masks.new("Shadow")
    spline = node.mask.layers.new().splines.new()
    spline.use_cyclic = True
    spline.points.add(len(SHADOW) - 1)
    for point, position in zip(spline.points, SHADOW, strict=True):
        point.co = point.handle_left = point.handle_right = position
        point.handle_type = "VECTOR"


def add_logo_node(tree: bpy.types.NodeTree) -> None:
    node = tree.nodes.new("CompositorNodeImage")
    node.image = bpy.data.images.load(str(Path(__file__).resolve().with_name("logo.png")))
    node.name, node.location = "Logo", (0, -700)


def build_scene(path: Path) -> None:
    scene = bpy.context.scene
    scene.render.resolution_x, scene.render.resolution_y = SIZE
    scene.render.resolution_percentage, scene.frame_start, scene.frame_end = 100, 1, FRAME_COUNT
    if bpy.app.version >= (5, 0):
        scene.render.image_settings.media_type = "VIDEO"
    scene.render.image_settings.file_format = "FFMPEG"
    scene.render.ffmpeg.format, scene.render.filepath = "MPEG4", "//no_knight.mp4"
    tree = create_compositor(scene)
    add_garbage_matte(tree)
    add_logo_node(tree)
    masks = [add_movie_node(tree, name, row) for row, name in enumerate(("knight", "fox"), 1)]
    tree.nodes.active = add_movie_node(tree, "plate", 0)
    bpy.ops.omnimatte.add()
    bpy.ops.omnimatte.add_mask()
    node = tree.nodes.active
    sockets = [item for item in node.node_tree.interface.items_tree if item.in_out == "INPUT"]
    for number, mask in enumerate(masks, 1):
        sockets[number].name = mask.name
        tree.links.new(mask.outputs["Image"], node.inputs[number])
    bpy.ops.wm.save_as_mainfile(filepath=str(path.resolve()))


if __name__ == "__main__":
    build_scene(Path(sys.argv[-1] if "--" in sys.argv else "removal.blend"))
