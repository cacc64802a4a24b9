"""The steps of docs/example-blender.md, on its first `frames`."""

import runpy

import bpy
import harness
from harness import ARGUMENTS, WORK_DIRECTORY, get_tree, link_sockets, select_node


def run_scenario():
    harness.install_addon()
    runpy.run_path(ARGUMENTS["script"])["build_scene"](WORK_DIRECTORY / "removal.blend")
    scene, node, ops = bpy.context.scene, get_tree().nodes["Omnimatte"], bpy.ops.omnimatte
    properties = node.node_tree.omnimatte
    scene.frame_end, properties.preset, properties.handles = ARGUMENTS["frames"], ARGUMENTS["preset"], 0
    properties.jobs = 1
    ops.split()
    ops.add_effect(kind="remove")
    removal = get_tree().nodes.active
    removal.inputs["Remove fox"].default_value = False
    link_sockets(removal.outputs[0], get_tree().nodes["Output"].inputs[0])
    select_node(node)
    ops.add_overrule(name="Include knight")
    link_sockets(get_tree().nodes["Shadow"].outputs[0], node.inputs["Include knight"])
    properties.update_first, properties.update_last = 1, min(5, scene.frame_end)
    ops.update()
    insert = harness.add_effect_node(node, "insert")
    link_sockets(get_tree().nodes["Logo"].outputs[0], insert.inputs["Insert Image"])
    insert.node_tree.omnimatte.reference_frame, insert.node_tree.omnimatte.jobs = 1, 1
    ops.compute_motion()
    link_sockets(removal.outputs[0], insert.inputs["Original Plate"])
    insert.inputs["Keep knight"].default_value = False
    link_sockets(insert.outputs[0], get_tree().nodes["Output"].inputs[0])
    bpy.ops.wm.save_mainfile()
    bpy.ops.render.render(animation=True)
    return {}


harness.main(run_scenario)
