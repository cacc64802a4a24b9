"""Builds and traverses compositor node trees, in the same way for Blender 4.5 and 5."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import bpy
from bpy.types import Image, Node, NodeSocket, NodeTree, Scene

COLOR, FLOAT, BOOL, VECTOR = "NodeSocketColor", "NodeSocketFloat", "NodeSocketBool", "NodeSocketVector"
BLENDER_5 = bpy.app.version >= (5, 0)


class SocketSpec(NamedTuple):
    name: str
    socket_type: str
    default: Any = None  # None keeps the type's own
    tooltip: str = ""
    value_range: tuple[float, float] | None = None


def get_compositor(scene: Scene) -> NodeTree | None:
    """Return the tree that the editor shows. From 5.3 on, it is the active one of the scene's stack."""
    if bpy.app.version >= (5, 3):
        return scene.compositor_effects.active and scene.compositor_effects.active.node_group
    return scene.compositing_node_group if BLENDER_5 else scene.node_tree


def get_kind(node: Node | None) -> str:
    """Return `split` for an Omnimatte node, the effect's name for an effect, and "" for any other node."""
    tree = getattr(node, "node_tree", None)
    return tree.omnimatte.kind if isinstance(tree, bpy.types.CompositorNodeTree) else ""


def find_group_users(group: NodeTree) -> list[Node]:
    trees = {*bpy.data.node_groups, *filter(None, map(get_compositor, bpy.data.scenes))}
    return [node for tree in trees for node in tree.nodes if getattr(node, "node_tree", None) == group]


def make_single_user(node: Node) -> None:
    """Give a duplicated node its own copy of its group, so that a change does not reach the original."""
    if len(find_group_users(node.node_tree)) > 1:
        node.node_tree = node.node_tree.copy()


def iter_upstream(sockets: Sequence[NodeSocket]) -> Iterator[Node]:
    """Yield every node that feeds the input `sockets`, nearest first."""
    queue, visited = list(sockets), set()
    while queue:
        for link in queue.pop(0).links:
            if link.from_node not in visited:
                visited.add(link.from_node)
                queue += link.from_node.inputs
                yield link.from_node


def add_group_node(tree: NodeTree, name: str, kind: str, location: Sequence[float]) -> Node:
    node = tree.nodes.new("CompositorNodeGroup")
    node.node_tree = bpy.data.node_groups.new(name, "CompositorNodeTree")
    node.node_tree.omnimatte.kind = kind
    node.name, node.width, node.location = name, 190, location
    select_only(node)
    return node


def select_only(node: Node) -> None:
    for other in node.id_data.nodes:
        other.select = other == node
    node.id_data.nodes.active = node


def list_sockets(group: NodeTree, in_out: str) -> list[Any]:
    """Return the interface items of the group's `INPUT` or `OUTPUT` sockets."""
    return [item for item in group.interface.items_tree if item.item_type == "SOCKET" and item.in_out == in_out]


def set_sockets(group: NodeTree, in_out: str, specs: Sequence[SocketSpec], panel: Any = None) -> None:
    """Make the sockets in `panel`, or outside any panel, match `specs`. Existing sockets keep their links."""
    panel_name = panel.name if panel else ""
    items = {item.name: item for item in list_sockets(group, in_out) if item.parent.name == panel_name}
    for name in set(items) - {spec.name for spec in specs}:
        group.interface.remove(items[name])
    for name, socket_type, default, tooltip, value_range in specs:
        if name not in items:
            items[name] = group.interface.new_socket(name, in_out=in_out, socket_type=socket_type, parent=panel)
            items[name].description = tooltip
            if value_range:
                items[name].min_value, items[name].max_value = value_range
            if default is not None:
                items[name].default_value = default
                for node in find_group_users(group):
                    node.inputs[name].default_value = default
        group.interface.move(items[name], len(items[name].parent.interface_items))


def set_panel_sockets(group: NodeTree, in_out: str, specs: Sequence[SocketSpec], panel_name: str) -> None:
    """As `set_sockets`, in the group's only panel, which is created or removed as `specs` require."""
    panel = next((item for item in group.interface.items_tree if item.item_type == "PANEL"), None)
    if specs:
        set_sockets(group, in_out, specs, panel or group.interface.new_panel(panel_name, default_closed=True))
    elif panel:
        group.interface.remove(panel, move_content_to_parent=False)


def set_node_type(node: Node, menu_item: str, property_name: str, property_value: str) -> None:
    """Set an option that is the Type input from Blender 5 on, and a property in 4.5."""
    if BLENDER_5:
        node.inputs["Type"].default_value = menu_item
    else:
        setattr(node, property_name, property_value)


def clear_animation(group: NodeTree) -> None:
    action = group.animation_data and group.animation_data.action
    group.animation_data_clear()
    if action and not action.users:
        bpy.data.actions.remove(action)


def format_path(path: Path) -> str:
    """Return a path below the blend file's directory as relative, so that the two can move together."""
    is_below = bpy.data.filepath and Path(bpy.data.filepath).parent in path.parents
    return bpy.path.relpath(str(path)) if is_below else str(path)


def get_image_path(image: Image) -> Path:
    return Path(os.path.normpath(bpy.path.abspath(image.filepath, library=image.library)))


def load_exr(path: Path, is_sequence: bool) -> Image:
    image = bpy.data.images.load(str(path))
    image.name = f"{path.parent.parent.name} {path.parent.name}"
    image.source = "SEQUENCE" if is_sequence else "FILE"
    image.colorspace_settings.is_data = True  # it is already in the scene's working space
    image.filepath = format_path(path)
    return image


def remove_unused_image(image: Image | None) -> None:
    if image is not None and not image.users:
        bpy.data.images.remove(image)


class GraphBuilder:
    """Clears a node group and fills it again. An input of a new node is a socket to link, or a constant."""

    def __init__(self, group: NodeTree) -> None:
        self.group = group
        group.nodes.clear()
        self.inputs = group.nodes.new("NodeGroupInput").outputs

    def add_node(self, node_type: str, *inputs: Any, **properties: Any) -> Node:
        node = self.group.nodes.new(node_type)
        for name, value in properties.items():
            setattr(node, name, value)
        for socket, value in zip([socket for socket in node.inputs if socket.enabled], inputs):
            if isinstance(value, NodeSocket):
                self.group.links.new(value, socket)
            else:
                socket.default_value = value
        return node

    def add_math(self, operation: str, *inputs: Any) -> NodeSocket:
        return self.add_node("ShaderNodeMath", *inputs, operation=operation).outputs[0]

    def add_vector_math(self, operation: str, *inputs: Any) -> NodeSocket:
        node = self.add_node("ShaderNodeVectorMath", *inputs, operation=operation)
        return node.outputs["Value" if operation == "DOT_PRODUCT" else "Vector"]

    def add_mix(self, first: Any, second: Any, factor: Any) -> NodeSocket:
        """Interpolate between two scalars: `first` at `factor` 0, and `second` at 1."""
        return self.add_math("MULTIPLY_ADD", self.add_math("SUBTRACT", second, first), factor, first)

    def add_vector_mix(self, first: Any, second: Any, factor: Any) -> NodeSocket:
        """As `add_mix`, for vectors or RGB. It extrapolates for a `factor` outside [0, 1]."""
        return self.add_vector_math("MULTIPLY_ADD", self.add_vector_math("SUBTRACT", second, first), factor, first)

    def add_linear_step(self, value: NodeSocket, zero_at: float, one_at: float) -> NodeSocket:
        slope = 1 / (one_at - zero_at)
        node = self.add_node("ShaderNodeMath", value, slope, -zero_at * slope, operation="MULTIPLY_ADD", use_clamp=True)
        return node.outputs[0]

    def add_separate_xyz(self, vector: NodeSocket) -> Sequence[NodeSocket]:
        return self.add_node("ShaderNodeSeparateXYZ", vector).outputs

    def add_combine_xyz(self, *components: Any) -> NodeSocket:
        return self.add_node("ShaderNodeCombineXYZ", *components).outputs[0]

    def add_combine_rgba(self, colour: NodeSocket, alpha: NodeSocket) -> NodeSocket:
        return self.add_node("CompositorNodeCombineColor", *self.add_separate_xyz(colour), alpha).outputs[0]

    def add_channel_min(self, colour: NodeSocket) -> NodeSocket:
        red, green, blue = self.add_separate_xyz(colour)
        return self.add_math("MINIMUM", self.add_math("MINIMUM", red, green), blue)

    def add_alpha(self, rgba: NodeSocket) -> NodeSocket:
        return self.add_node("CompositorNodeSeparateColor", rgba).outputs["Alpha"]

    def add_resolution(self, image: NodeSocket) -> NodeSocket:
        return self.add_node("CompositorNodeImageInfo", image).outputs["Resolution"]

    def add_pixel_uv(self, image: NodeSocket) -> NodeSocket:
        """Return the position of each pixel's centre, from 0 to 1."""
        return self.add_node("CompositorNodeImageCoordinates", image).outputs["Normalized"]

    def add_flat_blur(self, image: NodeSocket, radius: NodeSocket) -> NodeSocket:
        node = self.add_node("CompositorNodeBlur", image, radius)
        set_node_type(node, "Flat", "filter_type", "FLAT")
        return node.outputs[0]

    def add_conditional(
        self, condition: NodeSocket, image: NodeSocket, add_nodes: Callable[[NodeSocket], NodeSocket]
    ) -> NodeSocket:
        """Return `add_nodes(image)` if the single value `condition` is positive, and otherwise `image`.

        Blender may evaluate both inputs of a Switch, so the unused nodes get a single value in place of the image.
        """
        source = self.add_node("CompositorNodeSwitch", condition, (0, 0, 0, 0), image).outputs[0]
        return self.add_node("CompositorNodeSwitch", condition, image, add_nodes(source)).outputs[0]

    def add_shared_group(
        self, name: str, specs: Sequence[SocketSpec], build: Callable[[GraphBuilder], NodeSocket], *inputs: Any
    ) -> NodeSocket:
        """Add a node of the group `name`, which `build` fills once for each blend file.

        Saved files hold the group, so a change to `specs` or `build` needs a new `name`.
        """
        group = bpy.data.node_groups.get((name, None))  # None excludes linked libraries
        if group is None:
            group = bpy.data.node_groups.new(name, "CompositorNodeTree")
            set_sockets(group, "INPUT", specs)
            set_sockets(group, "OUTPUT", [SocketSpec("Image", COLOR)])
            builder = GraphBuilder(group)
            builder.connect_outputs({"Image": build(builder)})
        return self.add_node("CompositorNodeGroup", *inputs, node_tree=group).outputs[0]

    def add_alpha_over(self, foreground: NodeSocket, background: NodeSocket, factor: Any) -> NodeSocket:
        inputs = (background, foreground, factor) if BLENDER_5 else (factor, background, foreground)
        return self.add_node("CompositorNodeAlphaOver", *inputs).outputs[0]

    def add_result_image(self, image: Image, first: int, last: int) -> Node:
        """Make `image` the group's result, and add its Image node. Its file numbers are scene frames."""
        old_image, self.group.omnimatte.image = self.group.omnimatte.image, image
        remove_unused_image(old_image)
        timing = {"frame_start": first, "frame_offset": first - 1, "frame_duration": last - first + 1}
        return self.add_node("CompositorNodeImage", image=image, use_auto_refresh=True, **timing)

    def connect_outputs(self, outputs: dict[str, NodeSocket]) -> None:
        """Link the group's outputs by name, and lay the nodes out in columns by their depth."""
        output_node = self.group.nodes.new("NodeGroupOutput")
        for name, socket in outputs.items():
            self.group.links.new(socket, output_node.inputs[name])
        columns: dict[Node, int] = {}
        row_counts: Counter[int] = Counter()
        for node in self.group.nodes:  # in the order of creation, so after their sources
            sources = [link.from_node for socket in node.inputs for link in socket.links]
            columns[node] = column = max((columns[source] + 1 for source in sources), default=0)
            node.location = (220 * column, -240 * row_counts[column])
            row_counts[column] += 1
