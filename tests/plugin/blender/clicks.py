"""From a click on the image to layers, with no mask."""

from types import SimpleNamespace

import bpy
import harness
import numpy as np
from harness import ARGUMENTS, WORK_DIRECTORY, capture_error, render_socket


def run_scenario():
    addon = harness.install_addon()
    harness.create_compositor(ARGUMENTS["size"], 1001, 1003)
    node = harness.add_node(harness.add_image_node(WORK_DIRECTORY / "plate" / "plate.1001.exr", 1001, 3))
    properties, report = node.node_tree.omnimatte, {}
    properties.folder, properties.preset, properties.subject = str(WORK_DIRECTORY / "out"), "draft", "hero"
    report["premature"] = capture_error(bpy.ops.omnimatte.mark, start=(0.5, 0.5))
    bpy.context.scene.frame_set(1002)
    bpy.ops.omnimatte.preview()
    plain = np.array(properties.preview.pixels)
    report["outside"] = capture_error(bpy.ops.omnimatte.mark, start=(1.2, 0.5))

    def simulate_gesture(pressed, released, ctrl=False):
        """What the tool makes of a press and a release, in a view with 100 pixels to the image's side."""
        tool = SimpleNamespace(press_position=pressed, cancel=id, execute=id)
        view = SimpleNamespace(view2d=SimpleNamespace(region_to_view=lambda x, y: (x / 100, y / 100)))
        event = SimpleNamespace(type="LEFTMOUSE", ctrl=ctrl, mouse_region_x=released[0], mouse_region_y=released[1])
        addon.selecting.Mark.modal(tool, SimpleNamespace(region=view, area=SimpleNamespace(tag_redraw=int)), event)
        return [tool.kind, *tool.start, *tool.end]

    report["gestures"] = [
        simulate_gesture((20, 30), (21, 30)),
        simulate_gesture((20, 30), (20, 30), True),
        simulate_gesture((20, 30), (60, 80)),
    ]
    bpy.ops.omnimatte.mark(kind="click", start=ARGUMENTS["click"])
    changed = np.abs(np.array(properties.preview.pixels) - plain).reshape(*ARGUMENTS["size"][::-1], 4)[::-1].any(2)
    np.save(WORK_DIRECTORY / "previewed.npy", changed)
    report["previews"] = sum(image.packed_file is not None for image in bpy.data.images)
    bpy.ops.omnimatte.split()
    render_socket(node.outputs["hero_core"], 1003, "core")
    return report


harness.main(run_scenario)
