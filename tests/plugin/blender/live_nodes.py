"""The nodes' settings, and effects on stored results. No engine runs, so it is quick enough for every version."""

from pathlib import Path

import bpy
import harness
import live_insert
import node_settings
from harness import ARGUMENTS, add_effect_node, get_tree, link_sockets, render_socket

FRAME = ARGUMENTS["frame"]


def show_source(addon, node, source_name):
    source = ARGUMENTS["sources"][source_name]
    addon.splitting.show_record(node.node_tree, Path(source["directory"]), source["record"])


def add_source_node(addon, source_name):
    bpy.ops.omnimatte.add()
    node = get_tree().nodes.active
    node.name = source_name
    show_source(addon, node, source_name)
    return node


def add_background_node(name):
    path = Path(ARGUMENTS["backgrounds"][name])
    if path.is_dir():
        return harness.add_image_node(min(path.iterdir()), ARGUMENTS["first"], len([*path.iterdir()]))
    return harness.add_image_node(path)


def list_linked_inputs(node):
    return {socket.name: socket.links[0].from_node.name for socket in node.inputs if socket.is_linked}


def render_cases(addon):
    """Render each case. Cases share a node for each source and effect, which keeps the last one's values."""
    sources = {name: add_source_node(addon, name) for name in ARGUMENTS["sources"]}
    backgrounds = {name: add_background_node(name) for name in ARGUMENTS["backgrounds"]}
    nodes = {}
    for name, (source_name, kind, background_name, values) in ARGUMENTS["cases"].items():
        if (source_name, kind) not in nodes:
            nodes[source_name, kind] = add_effect_node(sources[source_name], kind)
        node = nodes[source_name, kind]
        node.name = name
        if background_name:
            link_sockets(backgrounds[background_name].outputs[0], node.inputs["New Background"])
        for item in addon.graph.list_sockets(node.node_tree, "INPUT"):
            node.inputs[item.name].default_value = values.pop(item.name, item.default_value)
        assert not values, f"{name}: the node has no inputs {[*values]}"
        render_socket(node.outputs[0], FRAME, name)
    return [node.name for node in nodes.values()]


def replace_older_layers(addon):
    """Give two Replace Background nodes on older layers a new split. A colour correction feeds one of them."""
    source = add_source_node(addon, "older")
    source.name, correction = "source", get_tree().nodes.new("CompositorNodeBrightContrast")
    correction.name, background = "correction", add_background_node("gradient")
    background.name = "background"
    direct, corrected = (add_effect_node(source, "replace-background") for _ in range(2))
    link_sockets(source.outputs["front"], correction.inputs[0])
    link_sockets(correction.outputs[0], corrected.inputs["front"])
    link_sockets(background.outputs[0], direct.inputs["New Background"])
    direct.inputs["Keep back"].default_value, direct.inputs["Background Scale"].default_value = False, 2
    show_source(addon, source, "layers")
    direct.inputs["Edge Choke"].default_value = 3
    show_source(addon, source, "layers")
    values = [direct.inputs[name].default_value for name in ("Keep back", "Background Scale", "Edge Choke")]
    return {"direct": list_linked_inputs(direct), "corrected": list_linked_inputs(corrected), "values": values}


def build_retime_requests(addon):
    """Return the engine's options for a constant speed, a negative one, and a keyframed one."""
    node = add_effect_node(get_tree().nodes["layers"], "retime")
    properties, requests = node.node_tree.omnimatte, []
    for properties.speed in (0.5, -1):
        requests.append(addon.engine_effects.build_engine_request(node)[1:])
    properties.offset, properties.interpolation = -1, "motion"
    for frame, properties.speed in ((1002, 1), (1004, 0)):
        properties.keyframe_insert("speed", frame=frame)
    addon.graph.GraphBuilder(node.node_tree)  # as after a render, which must keep the keyframes
    requests.append(addon.engine_effects.build_engine_request(node)[1:])
    return requests


def run_scenario():
    addon = harness.install_addon()
    harness.create_compositor(ARGUMENTS["size"], ARGUMENTS["first"], FRAME)
    report = {"saved_nodes": render_cases(addon)}
    report["outputs"] = {name: get_tree().nodes[name].outputs.keys() for name in ARGUMENTS["sources"]}
    for name in ("Uncertainty Map", "Uncertainty View"):
        render_socket(get_tree().nodes["layers"].outputs[name], FRAME, name)
    for stabilize in (False, True):
        harness.select_node(get_tree().nodes["layers"])
        bpy.ops.omnimatte.add_corner_pin(stabilize=stabilize)
        pin = get_tree().nodes.active
        link_sockets(get_tree().nodes["layers"].outputs["Clean"], pin.inputs[0])
        render_socket(pin.outputs[0], FRAME, f"pin.{stabilize}")
    report["insert"] = live_insert.render_inserts(addon)
    report["saved_nodes"].append(report["insert"]["node"])
    bpy.ops.wm.save_as_mainfile(filepath=str(harness.WORK_DIRECTORY / "nodes.blend"))
    report["replaced"], report["retime_requests"] = replace_older_layers(addon), build_retime_requests(addon)
    report["drawn"] = harness.draw_panels(addon, [get_tree().nodes["matte"]])
    report["pickers"], report["shapes"] = node_settings.pick_layers(addon), node_settings.connect_shapes(addon)
    report["released"] = node_settings.open_released_nodes(addon)
    return report


harness.main(run_scenario)
