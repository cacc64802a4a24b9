"""A script for a background Blender: renders an Omnimatte node's inputs to EXRs, from a copy of the artist's file.

Colour, timing and Mask datablocks thus come out as the artist's compositor has them. It prints the engine's JSON
events, and imports nothing of the extension. Its argument is a JSON file that `requests.prepare_renderer` writes.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import bpy

BLENDER_5 = bpy.app.version >= (5, 0)
# Properties that affect no pixel: by their prefix, and those that every node has.
_COSMETIC_PREFIXES = ("rna_", "select", "active", "show_", "hide_select", "is_", "has_")
_COSMETIC_NODE_PROPERTIES = {item.identifier for item in bpy.types.Node.bl_rna.properties} - {"mute"}


def print_event(event: str, **fields: Any) -> None:
    print("\n" + json.dumps({"event": event, **fields}), flush=True)


def find_upstream_nodes(sockets: Any) -> set[Any]:
    nodes, pending = set(), list(sockets)
    while pending:
        for link in pending.pop().links:
            if link.from_node not in nodes:
                nodes.add(link.from_node)
                pending += link.from_node.inputs
    return nodes


def get_image(node: Any) -> Any:
    """Return the Image or MovieClip of `node`, or None."""
    return getattr(node, "image", None) or getattr(node, "clip", None)


def get_frame_path(node: Any, frame: int) -> Path | None:
    """Return the file that an Image or Movie Clip node reads on the scene `frame`, or None outside its range."""
    image = get_image(node)
    path = Path(os.path.normpath(bpy.path.abspath(image.filepath, library=image.library)))
    if node.bl_idname == "CompositorNodeMovieClip":
        return path if 0 <= frame - image.frame_start < image.frame_duration - image.frame_offset else None
    if image.source not in ("SEQUENCE", "MOVIE"):
        return path
    index = frame - node.frame_start
    if not node.use_cyclic and not 0 <= index < node.frame_duration:
        return None
    file_number = index % max(node.frame_duration, 1) + 1 + node.frame_offset
    if image.source == "MOVIE":
        return path if file_number <= image.frame_duration else None
    prefix = path.stem.rstrip("0123456789")
    digit_count = len(path.stem) - len(prefix)
    return path.with_name(f"{prefix}{file_number:0{digit_count}d}{path.suffix}") if digit_count else path


def _is_file_backed(node: Any) -> bool:
    image = get_image(node)
    return image is not None and image.source != "GENERATED" and not getattr(image, "packed_file", None)


def is_frame_missing(node: Any, frame: int) -> bool:
    """Return whether `node` has no file for `frame`. Blender would silently hold the last image or render black."""
    if not _is_file_backed(node):
        return False
    path = get_frame_path(node, frame)
    return path is None or not path.exists()


def _describe_value(value: Any, frame: int, max_depth: int = 8) -> Any:
    """Return everything in a property's `value` that can affect a pixel, as plain Python values."""
    if isinstance(value, (bpy.types.Image, bpy.types.MovieClip)):
        return value.source, value.colorspace_settings.name, getattr(value, "alpha_mode", "")
    if isinstance(value, bpy.types.NodeTree):
        return _describe_nodes(value.nodes, frame)
    if isinstance(value, bpy.types.ID):
        return _describe_value(value.layers, frame) if isinstance(value, bpy.types.Mask) else value.name
    if isinstance(value, bpy.types.bpy_struct):
        skipped = _COSMETIC_NODE_PROPERTIES if isinstance(value, bpy.types.Node) else ()
        names = [item.identifier for item in value.bl_rna.properties] if max_depth else []
        names = [name for name in names if name not in skipped and not name.startswith(_COSMETIC_PREFIXES)]
        return [_describe_value(getattr(value, name), frame, max_depth - 1) for name in names]
    if isinstance(value, float):
        return round(value, 5)
    if isinstance(value, set):
        return sorted(value)
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return value
    return [_describe_value(item, frame, max_depth - 1) for item in value]


def _describe_sockets(sockets: Any, frame: int) -> list[Any]:
    """Return the links of each input socket, or its value if it has none."""
    return [
        [(link.from_node.name, link.from_socket.identifier, link.is_muted) for link in socket.links]
        or _describe_value(getattr(socket, "default_value", None), frame)
        for socket in sockets
    ]


def _describe_nodes(nodes: Any, frame: int) -> list[Any]:
    descriptions = []
    for node in sorted(nodes, key=lambda node: node.name):
        path = get_frame_path(node, frame) if _is_file_backed(node) else None
        file_stamp = (path.name, path.stat().st_size, int(path.stat().st_mtime)) if path and path.exists() else None
        constant_outputs = [] if node.inputs else node.outputs[:1]  # a Value or RGB node keeps its value there
        constants = [_describe_value(getattr(socket, "default_value", 0), frame) for socket in constant_outputs]
        inputs = _describe_sockets(node.inputs, frame)
        descriptions.append((node.bl_idname, _describe_value(node, frame), inputs, constants, file_stamp))
    return descriptions


def compute_inputs_digest(node: Any, frame: int) -> str:
    """Return a digest of all that feeds `node`. The scene must be at `frame`. Saved files hold the digest."""
    sockets = [socket for socket in node.inputs if socket.is_linked]
    description = [_describe_sockets(sockets, frame), _describe_nodes(find_upstream_nodes(sockets), frame)]
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:8]


def add_file_output(tree: Any, source: Any, input_name: str) -> Any:
    """Write the `source` socket as half-float RGBA EXRs into `input_name`, beside the blend file."""
    node = tree.nodes.new("CompositorNodeOutputFile")
    if BLENDER_5:
        node.format.media_type = "IMAGE"
        node.directory, node.file_name = f"//{input_name}/", ""
        node.file_output_items.new("RGBA", "frame_####")
    else:
        node.base_path, node.file_slots[0].path = f"//{input_name}/", "frame_####"
    node.format.file_format, node.format.color_mode, node.format.color_depth = "OPEN_EXR", "RGBA", "16"
    node.format.exr_codec = "NONE" if input_name == "plate" else "RLE"  # RLE shrinks a mask a hundredfold
    tree.links.new(source, node.inputs[0])
    return node


def remove_file_outputs() -> None:
    """Remove the artist's File Output nodes from every tree, since a render would overwrite their files."""
    scene_trees = [] if BLENDER_5 else [scene.node_tree for scene in bpy.data.scenes if scene.node_tree]
    for tree in (*bpy.data.node_groups, *scene_trees):
        for node in [node for node in tree.nodes if node.bl_idname == "CompositorNodeOutputFile"]:
            tree.nodes.remove(node)


def truncate_compositor_stack(scene: Any, tree: Any) -> None:
    """Make `tree` the last of Blender 5.3's stack of compositors. Earlier ones stay only if it reads their output."""
    stack = scene.compositor_effects
    tree_index = [effect.node_group for effect in stack].index(tree)
    stack[tree_index].enable_for_render = True
    reads_stack_input = any(node.bl_idname == "NodeGroupInput" for node in tree.nodes)
    for index in reversed(range(len(stack))):
        if index > tree_index or (index < tree_index and not reads_stack_input):
            stack.remove(stack[index])
    if scene.camera is None:
        scene.camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
        scene.collection.objects.link(scene.camera)


def configure_render(scene: Any, plate_nodes: set[Any]) -> None:
    """Render the compositor alone, on the CPU, at the plate's size if the plate is one image."""
    render = scene.render
    render.use_compositing, render.use_file_extension, render.compositor_device = True, True, "CPU"
    render.use_sequencer = render.use_border = render.use_multiview = False
    render.resolution_percentage = 100
    if not BLENDER_5:
        scene.use_nodes = True
    images = [get_image(node) for node in plate_nodes if node.bl_idname != "NodeReroute"]
    if len(images) == 1 and images[0] and all(images[0].size):  # Mask nodes take the scene's size
        render.resolution_x, render.resolution_y = images[0].size


def find_missing_frame(sockets: dict[str, Any], input_frames: dict[str, list[int]]) -> str:
    """Return a message about the first input that lacks one of its frames, or ""."""
    for name, socket in sockets.items():
        for node in find_upstream_nodes([socket]):
            missing = [frame for frame in input_frames[name] if is_frame_missing(node, frame)]
            if missing:
                advice = "check its file, Frames, Start Frame and Offset, or the range"
                return f"{get_image(node).name} has no picture on frame {min(missing)}; {advice}"
    return ""


def main(spec: dict[str, Any]) -> None:
    bpy.ops.wm.open_mainfile(filepath=spec["file"], load_ui=False, use_scripts=False)
    scene = bpy.data.scenes[spec["scene"]]
    tree = bpy.data.node_groups[spec["tree"]] if BLENDER_5 else scene.node_tree
    split_node, input_frames = tree.nodes[spec["plate_node"]], spec["input_frames"]
    all_sockets = {(node.name, socket.identifier): socket for node in tree.nodes for socket in node.inputs}
    sockets = {name: all_sockets[tuple(spec["sockets"][name])] for name in input_frames}
    error = find_missing_frame(sockets, input_frames)
    if error:
        print_event("error", message=error)
        return

    digests = {}
    for frame in spec["digest_frames"]:
        scene.frame_set(frame)
        digests[frame] = compute_inputs_digest(split_node, frame)

    # Blender expands # and {} in an output path, but not in the blend file's own directory.
    blend_path = Path(spec["directory"]) / f"inputs{os.getpid()}.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(blend_path), relative_remap=False)
    configure_render(scene, find_upstream_nodes(split_node.inputs[:1]))
    sources = {name: socket.links[0].from_socket for name, socket in sockets.items()}
    for node in set(tree.nodes) - find_upstream_nodes(sockets.values()):
        tree.nodes.remove(node)
    remove_file_outputs()
    if bpy.app.version >= (5, 3):
        truncate_compositor_stack(scene, tree)
    outputs = {name: add_file_output(tree, source, name) for name, source in sources.items()}

    frames = spec["frames"]  # other processes may render the rest
    for done_count, frame in enumerate(frames, 1):
        for name, output in outputs.items():
            output.mute = frame not in input_frames[name]
        scene.frame_set(frame)
        bpy.ops.render.render(scene=scene.name)
        print_event("progress", stage="inputs", done=done_count, total=len(frames), fraction=done_count / len(frames))
    print_event("done", inputs=digests)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[-1]).read_bytes()))
