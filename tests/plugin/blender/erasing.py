"""A job without objects: erase two shapes, paint the fill, and track the background for an insert and a corner pin."""

import bpy
import harness
import numpy as np
from harness import WORK_DIRECTORY, get_tree, link_sockets, select_node


def paint_fill(addon, node):
    """Export the fill, and paint the hole of its first key frame blue. Return what the node reports meanwhile."""
    bpy.ops.omnimatte.export_fill()
    frame, path = next(iter(addon.painting.list_fill_key_paths(node).items()))
    bpy.ops.omnimatte.paint_fill(frame=frame)
    image = bpy.data.images[path.stem]
    pixels = np.reshape(image.pixels, (-1, 4))
    pixels[pixels[:, 3] > 0.5, :3] = (0.1, 0.1, 3)
    image.pixels = pixels.ravel()
    unsaved_error = harness.capture_error(bpy.ops.omnimatte.update)
    image.save()
    return {"key_frame": frame, "unsaved": unsaved_error, "drawn": harness.draw_panels(addon, [node])}


def run_scenario():
    addon, ops, scene = harness.install_addon(), bpy.ops.omnimatte, bpy.context.scene
    harness.create_compositor((96, 64), 1, 4)
    node = harness.add_node(harness.add_image_node(WORK_DIRECTORY / "plate" / "f.1.exr", 1, 4))
    properties = node.node_tree.omnimatte
    properties.folder, properties.preset = str(WORK_DIRECTORY / "out"), "draft"
    properties.erase_grow, properties.fill_seed, properties.update_last = 2, 3, 4
    ops.add_erase(layer="stain")
    ops.add_erase()
    ops.add_overrule(name="Fill source")
    scene.frame_set(2)
    ops.track_shape(index=2)
    plane = harness.add_polygon_mask(((0.05, 0.2), (0.95, 0.2), (0.95, 0.8), (0.05, 0.8)))
    sources = [harness.add_image_node(WORK_DIRECTORY / f"{name}.png") for name in ("stain", "wire")]
    for source, socket in zip([*sources, plane], node.inputs[2:], strict=True):
        link_sockets(source.outputs[0], socket)
    select_node(node)
    ops.split()
    report = paint_fill(addon, node)
    ops.update()
    report["stale"] = [addon.requests.format_stale_warning(scene, node)]
    addon.painting.list_fill_key_paths(node)[report["key_frame"]].unlink()
    report["stale"].append(addon.requests.format_stale_warning(scene, node))

    insert = harness.add_effect_node(node, "insert")
    insert.node_tree.omnimatte.jobs = 1
    ops.compute_motion()
    report["motion"] = addon.insert_nodes.read_motion(insert.node_tree)
    link_sockets(plane.outputs[0], insert.inputs["Plane Region"])
    ops.track_region()
    scene.frame_set(4)
    report["pin"] = list(get_tree().nodes.active.inputs["Lower Left"].default_value)
    return report


harness.main(run_scenario)
