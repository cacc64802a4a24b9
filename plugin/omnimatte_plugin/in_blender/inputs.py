"""The input sockets of an Omnimatte node: their roles, their settings, and the objects and layers that they give."""

from __future__ import annotations

import json
import re
from itertools import count
from typing import Any

from bpy.types import Node, NodeTree

from ..layer_list import LayerList
from ..request import split_list
from ..settings import DEFAULT_ERASE_LAYER
from . import graph
from .properties import CLEAN_INPUT, ERASE_INPUT, EXCLUDE_INPUT, FILL_SOURCE_INPUT, INCLUDE_INPUT

_FIXED_INPUT_NAMES = {CLEAN_INPUT: "clean", EXCLUDE_INPUT: "exclude", FILL_SOURCE_INPUT: "fill_source"}


def get_input_name(socket_name: str) -> str:
    """Return the input name of a `Request`, such as `masks/dog`, for an input socket other than the plate."""
    if socket_name.startswith(INCLUDE_INPUT):
        return f"include/{socket_name[len(INCLUDE_INPUT) :].strip()}"
    if socket_name.startswith(ERASE_INPUT):
        return "erase/" + (re.sub(r"\W", "_", socket_name[len(ERASE_INPUT) :]) or "_")
    if re.fullmatch(CLEAN_INPUT + r" \d+", socket_name):
        return f"painted/{int(socket_name.split()[-1])}"
    return _FIXED_INPUT_NAMES.get(socket_name, f"masks/{socket_name}")


def is_mask(socket_name: str) -> bool:
    return get_input_name(socket_name).startswith("masks/")


def is_trackable(socket_name: str) -> bool:
    """Return whether the input is a shape that can be drawn on one frame and tracked."""
    return socket_name == EXCLUDE_INPUT or socket_name.startswith((INCLUDE_INPUT, ERASE_INPUT))


def _add_numbered_input(group: NodeTree, prefix: str) -> Any:
    used_names = {item.name for item in graph.list_sockets(group, "INPUT")}
    name = next(f"{prefix}{number}" for number in count(1) if f"{prefix}{number}" not in used_names)
    item = group.interface.new_socket(name, socket_type=graph.FLOAT)
    item.hide_value = True
    return item


def add_mask_input(group: NodeTree) -> None:
    _add_numbered_input(group, "obj")


def add_erase_input(group: NodeTree) -> Any:
    """Add an erase input, and return its `OmnimatteShape`."""
    return ensure_shape(group, _add_numbered_input(group, f"{ERASE_INPUT}shape ").identifier)


def add_override_input(group: NodeTree, name: str) -> None:
    if name not in {item.name for item in graph.list_sockets(group, "INPUT")}:
        socket_type = graph.COLOR if name.startswith(CLEAN_INPUT) else graph.FLOAT
        group.interface.new_socket(name, socket_type=socket_type).hide_value = True


def remove_input(group: NodeTree, index: int) -> None:
    item, shapes = graph.list_sockets(group, "INPUT")[index], group.omnimatte.shapes
    if item.identifier in shapes:
        shapes.remove(shapes.find(item.identifier))
    group.interface.remove(item)


def ensure_shape(group: NodeTree, identifier: str) -> Any:
    """Return the `OmnimatteShape` of the input socket `identifier`. Add one if it has none."""
    shapes = group.omnimatte.shapes
    if identifier not in shapes:
        shapes.add().name = identifier
    return shapes[identifier]


def read_tracked_frames(node: Node) -> dict[str, int]:
    """Return the frame of each tracked shape, by input name."""
    shapes = node.node_tree.omnimatte.shapes
    return {
        get_input_name(socket.name): shapes[socket.identifier].frame
        for socket in node.inputs[1:]
        if is_trackable(socket.name) and socket.identifier in shapes and shapes[socket.identifier].is_tracked
    }


def read_erase_layers(node: Node) -> dict[str, str]:
    """Return the layer of each connected erase input, by input name."""
    layer_names = {shape.name: shape.layer.strip() for shape in node.node_tree.omnimatte.shapes}
    return {
        get_input_name(socket.name): layer_names.get(socket.identifier) or DEFAULT_ERASE_LAYER
        for socket in node.inputs[1:]
        if socket.is_linked and socket.name.startswith(ERASE_INPUT)
    }


def list_object_names(node: Node) -> list[str]:
    """Return the names of the connected masks and of the selected objects."""
    mask_names = [socket.name for socket in node.inputs[1:] if socket.is_linked and is_mask(socket.name)]
    return list(dict.fromkeys([*mask_names, *(mark.name.strip() for mark in node.node_tree.omnimatte.marks)]))


def read_layer_list(node: Node) -> LayerList:
    """Return the state of the Protect and Order pickers. It follows masks that were renamed since the last pick."""
    properties = node.node_tree.omnimatte
    old_names = json.loads(properties.picked_inputs or "{}")
    new_names = {old_names[socket.identifier]: socket.name for socket in node.inputs if socket.identifier in old_names}
    names = list(dict.fromkeys([*list_object_names(node), *read_erase_layers(node).values()]))

    def rename_items(text: str) -> str:
        items = [name if name in names else new_names.get(name, name) for name in split_list(text)]
        return text if items == split_list(text) else " ".join(items)  # a request's signature has the text as typed

    result_layers = json.loads(properties.result or "{}").get("layers", ())
    return LayerList(names, rename_items(properties.protect), rename_items(properties.order), result_layers)


def store_picks(node: Node, protect: str, order: str) -> None:
    graph.make_single_user(node)
    properties = node.node_tree.omnimatte
    properties.protect, properties.order = protect, order
    properties.picked_inputs = json.dumps({socket.identifier: socket.name for socket in node.inputs[1:]})
