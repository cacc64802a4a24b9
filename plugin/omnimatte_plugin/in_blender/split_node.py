"""The Omnimatte node: a group whose inputs are the plate and masks, and whose outputs are the engine's layers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

from bpy.types import Node, NodeTree

from .. import results
from ..errors import PluginError
from ..launcher import Event
from ..settings import DEFAULT_HANDLES, SPLIT, UNCERTAINTY_OPACITY, UNCERTAINTY_TINT
from . import graph, inputs
from .graph import SocketSpec
from .properties import RELEASE

PART_PATTERNS = ("{}", "{}_core", "{}_fx", "{}_shade", "{}_overlay")  # each formats a layer's name
_PARTS_PANEL = "Parts"
PLATE_OUTPUT = "Original Plate"
FOOTAGE_NODE_TYPES = ("CompositorNodeImage", "CompositorNodeMovieClip")


def add_node(tree: NodeTree, location: Sequence[float]) -> Node:
    """Add an Omnimatte node. A selected Image or Movie Clip node becomes its plate."""
    active = tree.nodes.active
    plate = active if active and active.select and active.bl_idname in FOOTAGE_NODE_TYPES else None
    node = graph.add_group_node(tree, "Omnimatte", SPLIT, location)
    group = node.node_tree
    group.omnimatte.release, group.omnimatte.handles = RELEASE, DEFAULT_HANDLES
    group.interface.new_socket("Plate", socket_type=graph.COLOR).hide_value = True
    group.interface.new_socket("Clean", in_out="OUTPUT", socket_type=graph.COLOR)
    inputs.add_mask_input(group)
    builder = graph.GraphBuilder(group)
    builder.connect_outputs({"Clean": builder.inputs["Plate"]})
    if plate:
        tree.links.new(plate.outputs[0], node.inputs[0])
    return node


def upgrade_node(node: Node) -> None:
    """Add `name` to the record of a node that was saved before tries existed."""
    group = node.node_tree
    if group.omnimatte.release < RELEASE:
        group.omnimatte.release = RELEASE
        if group.omnimatte.result and group.omnimatte.image:
            group.omnimatte.result = json.dumps({**read_record(group), "name": require_result_directory(group).name})


def read_record(group: NodeTree) -> Event:
    """Return the record of `results`, or {} before the first result.

    In Blender it also has the camera `track`, and `masks`: the mask inputs' names by socket identifier.
    """
    return json.loads(group.omnimatte.result or "{}")


def get_result_directory(group: NodeTree) -> Path | None:
    """Return the directory of the files that the node shows, or None before its first result."""
    image = group.omnimatte.image
    return image and graph.get_image_path(image).parent


def require_result_directory(group: NodeTree) -> Path:
    directory = get_result_directory(group)
    if directory is None:
        raise PluginError("Split the shot first")
    return directory


def get_approved_directory(group: NodeTree) -> Path | None:
    return results.get_approved_directory(read_record(group), get_result_directory(group))


def rename_sockets(
    group: NodeTree, in_out: str, old_masks: dict[str, str], new_masks: dict[str, str], patterns: Sequence[str]
) -> None:
    """Rename the sockets of each renamed mask, so that they keep their links. `patterns` format a layer's name."""
    new_names = {
        pattern.format(old_masks[identifier]): pattern.format(new_masks[identifier])
        for identifier in set(old_masks) & set(new_masks)
        for pattern in patterns
    }
    for item in graph.list_sockets(group, in_out):
        if item.name in new_names:
            item.name = new_names[item.name]
        elif item.name in new_names.values():  # a removed layer's socket, whose name is now taken
            group.interface.remove(item)


def _show_matte(group: NodeTree, directory: Path, record: Event) -> None:
    image = graph.load_exr(directory / f"matte.{record['first']:04d}.exr", is_sequence=True)
    graph.set_panel_sockets(group, "OUTPUT", [], _PARTS_PANEL)
    graph.set_sockets(group, "OUTPUT", [SocketSpec("Matte", graph.COLOR), SocketSpec("Alpha", graph.FLOAT)])
    builder = graph.GraphBuilder(group)
    sockets = builder.add_result_image(image, record["first"], record["last"]).outputs
    builder.connect_outputs({"Matte": sockets["Image"], "Alpha": sockets["Alpha"]})


def _show_layers(group: NodeTree, directory: Path, record: Event) -> None:
    image = graph.load_exr(directory / f"layers.{record['first']:04d}.exr", is_sequence=True)
    rename_sockets(group, "OUTPUT", read_record(group).get("masks", {}), record["masks"], PART_PATTERNS)
    builder, layer_names = graph.GraphBuilder(group), record["layers"]
    sockets = builder.add_result_image(image, record["first"], record["last"]).outputs
    # Older files lack the overlays and the uncertainty, and a layer may have the name of either.
    stored_parts = {socket.name for socket in sockets if socket.enabled} - set(layer_names)
    # After an update of older layers only some frames have them, and Blender would substitute another part elsewhere.
    if not record["track"].get("overlays", True):
        stored_parts -= {"uncertainty", *(f"{name}_overlay" for name in layer_names)}
    part_names = [pattern.format(name) for name in layer_names for pattern in PART_PATTERNS]

    outputs = {"Clean": sockets["clean"], **{name: sockets[name] for name in layer_names}}
    colour_parts = {name: sockets[name] for name in part_names if name in stored_parts}
    colour_parts[PLATE_OUTPUT] = sockets["rgba"]
    scalar_parts = {"Filled": sockets["filled"]}
    if "uncertainty" in stored_parts:
        scalar_parts["Uncertainty Map"] = sockets["uncertainty"]
        opacity = builder.add_math("MULTIPLY", sockets["uncertainty"], UNCERTAINTY_OPACITY)
        outputs["Uncertainty View"] = builder.add_vector_mix(sockets["clean"], UNCERTAINTY_TINT, opacity)

    graph.set_sockets(group, "OUTPUT", [SocketSpec(name, graph.COLOR) for name in outputs])
    part_specs = [SocketSpec(name, graph.COLOR) for name in colour_parts]
    part_specs += [SocketSpec(name, graph.FLOAT) for name in scalar_parts]
    graph.set_panel_sockets(group, "OUTPUT", part_specs, _PARTS_PANEL)
    builder.connect_outputs({**outputs, **colour_parts, **scalar_parts})


def ensure_plate_output(node: Node) -> None:
    """Add `PLATE_OUTPUT` to a node with layers that was saved before 0.15.0."""
    if PLATE_OUTPUT not in node.outputs:
        group = node.node_tree
        _show_layers(group, require_result_directory(group), read_record(group))


def show_record(group: NodeTree, directory: Path | None, record: Event) -> None:
    """Point the node at the result in `directory`. None resets it to passing the plate through."""
    previous_record, previous_directory = read_record(group), get_result_directory(group)
    if directory is None:
        builder = graph.GraphBuilder(group)
        builder.connect_outputs({item.name: builder.inputs[0] for item in graph.list_sockets(group, "OUTPUT")[:1]})
        group.omnimatte.image = None
    elif record["layers"]:
        _show_layers(group, directory, record)
    else:
        _show_matte(group, directory, record)
    group.omnimatte.result = json.dumps(record) if record else ""
    results.discard_try_directory(previous_record, previous_directory)
