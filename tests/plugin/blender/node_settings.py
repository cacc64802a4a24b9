"""The part of live_nodes.py that edits the Omnimatte node's pickers and shapes, and reads back the engine's options."""

from pathlib import Path

import bpy
import harness
from harness import WORK_DIRECTORY, capture_error, get_tree, link_sockets, select_node


def read_options(addon, node):
    """Return the options that depend on the node's inputs and pickers, with paths relative to the rendered inputs."""
    node.node_tree.omnimatte.folder = str(WORK_DIRECTORY)
    arguments = addon.requests.build_request(bpy.context.scene, node).build_arguments(Path())
    return [
        option for option in arguments[:-1] if not option.startswith(("--preset", "--frames", "--handles", "--mask"))
    ]


def pick_layers(addon):
    ops, mask = bpy.ops.omnimatte, harness.add_polygon_mask()
    node = harness.add_node(mask, hero=mask, dog=mask, extra=mask)
    link_sockets(mask.outputs[0], node.inputs[0])
    edits = {
        "protect": lambda: ops.protect_object(name="extra"),
        "move": lambda: ops.move_layer(name="hero", offset=1),
        "rename": lambda: [harness.rename_input(node, *pair) for pair in ((1, "knight"), (3, "walker"))],
        "unprotect": lambda: ops.protect_object(name="walker", enable=False),
        "disconnect": lambda: get_tree().links.remove(node.inputs["dog"].links[0]),
        "estimate": ops.estimate_order,
    }
    report = {"errors": [capture_error(operator, name="cat") for operator in (ops.protect_object, ops.move_layer)]}
    for name, edit in edits.items():
        edit()
        report[name] = read_options(addon, node)
    return report


def connect_shapes(addon):
    ops, mask = bpy.ops.omnimatte, harness.add_polygon_mask()
    node = harness.add_node(mask)
    properties = node.node_tree.omnimatte
    ops.add_erase()
    for index in (0, 2):
        link_sockets(mask.outputs[0], node.inputs[index])
    report = {"erase only": read_options(addon, node)}

    ops.add_erase(layer="obj1")
    for name in ("Include obj1", "Exclude matte", "Fill source"):
        ops.add_overrule(name=name)
    for socket in node.inputs:
        link_sockets(mask.outputs[0], socket)
    for index in (3, 4, 5):
        bpy.context.scene.frame_set(bpy.context.scene.frame_start + index - 3)
        ops.track_shape(index=index)
    properties.erase_grow, properties.erase_feather, properties.fill_seed = 2, 1.5, 7
    report["all"], report["drawn"] = read_options(addon, node), harness.draw_panels(addon, [node])
    report["untrackable"] = capture_error(ops.track_shape, index=1)

    ops.track_shape(index=5, enable=False)
    ops.remove_mask(index=2)
    report["edited"] = read_options(addon, node)
    harness.rename_input(node, 3, "Erase shape 2")
    report["duplicate"] = capture_error(ops.split)
    return report


def open_released_nodes(addon):
    """Open a file that has a node from each release's own add-on, named after its version."""
    bpy.ops.wm.open_mainfile(filepath=str(Path(__file__).with_name("released_nodes.blend")))
    nodes = {node.name: node for node in get_tree().nodes if addon.graph.get_kind(node)}
    report = {"options": {name: read_options(addon, node) for name, node in nodes.items()}, "picked": {}}
    report["signature"] = addon.requests.build_request(bpy.context.scene, nodes["0.14.0"]).signature
    for name, node in nodes.items():
        select_node(node)
        bpy.ops.omnimatte.move_layer(name="hero", offset=-1)
        report["picked"][name] = read_options(addon, node)
    return report
