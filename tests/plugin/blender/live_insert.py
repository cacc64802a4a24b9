"""The part of live_nodes.py that renders Insert nodes, on stored STMaps."""

import bpy
import harness
from harness import ARGUMENTS, add_effect_node, get_tree, link_sockets, render_socket

FRAME = ARGUMENTS["frame"]


def render_inserts(addon):
    """Render each of `insert_cases` as `insert NAME`. The node on `layers` keeps the last name."""
    image, translation = (
        harness.add_image_node(ARGUMENTS["cropped_logo"]),
        get_tree().nodes.new("CompositorNodeTranslate"),
    )
    link_sockets(image.outputs[0], translation.inputs[0])
    translation.inputs["X"].default_value = ARGUMENTS["logo_offset"]
    older_interface = get_tree().nodes["older"].node_tree.interface
    older_interface.remove(older_interface.items_tree["Original Plate"])  # as 0.14.0 saved it
    nodes = {name: add_effect_node(get_tree().nodes[name], "insert") for name in ("layers", "older")}
    for node in nodes.values():
        link_sockets(translation.outputs[0], node.inputs["Insert Image"])
    render_socket(nodes["layers"].outputs[0], FRAME, "insert untracked")
    warnings = [addon.inserting.format_motion_warning(nodes["layers"])]

    for name, (source_name, motion_name, values) in ARGUMENTS["insert_cases"].items():
        node, motion = nodes[source_name], ARGUMENTS["motions"][motion_name]
        node.name, node.node_tree.omnimatte.reference_frame = f"insert {name}", motion["reference"]
        addon.inserting.show_motion(node.node_tree, motion | {"layers": source_name})
        for input_name, value in ({"Follow Light": 0, "Keep back": True} | values).items():
            node.inputs[input_name].default_value = value
        render_socket(node.outputs[0], FRAME, node.name)

    node = nodes["layers"]
    warnings.append(addon.inserting.format_motion_warning(node))
    node.node_tree.omnimatte.reference_frame += 1
    warnings.append(addon.inserting.format_motion_warning(node))
    return {
        "node": node.name,
        "warnings": warnings,
        "drawn": harness.draw_panels(addon, [node]),
        "no_region": harness.capture_error(bpy.ops.omnimatte.track_region),
        "precision": [bpy.context.scene.render.compositor_precision, node.node_tree.omnimatte.image.use_half_precision],
        "stmap_count": sum("stmap." in image.filepath for image in bpy.data.images),
    }
