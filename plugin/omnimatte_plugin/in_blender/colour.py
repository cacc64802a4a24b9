"""Keeps a video plate's colours in a render. Blender's default view transform, AgX, is meant for scene-linear light."""

from __future__ import annotations

from bpy.types import Node, Scene

from . import graph, render_inputs

STANDARD = "Standard"
_DISPLAYS = ("sRGB", "Rec.1886", "Display P3", "Rec.2020")  # each is also the name of a colour space in Blender


def get_plate_display(node: Node) -> str | None:
    """Return the display that the plate of `node` is encoded for, or None if it is not display-referred."""
    images = filter(None, map(render_inputs.get_image, graph.iter_upstream(node.inputs[:1])))
    colour_spaces = (image.colorspace_settings.name for image in images)
    return next((name for name in colour_spaces if name in _DISPLAYS), None)


def is_plate_altered(scene: Scene, node: Node) -> bool:
    """Return whether rendering `scene` would change the colours of the plate of `node`."""
    output, display = scene.render.image_settings, get_plate_display(node)
    owner = output if output.color_management == "OVERRIDE" else scene
    view = owner.view_settings.view_transform, owner.view_settings.look, owner.display_settings.display_device
    return display is not None and view != (STANDARD, "None", display)


def match_view_to_plate(scene: Scene, node: Node) -> str:
    """Set the Standard view, and return a report of the change.

    The scene's display device describes the artist's monitor, so another display is set on the output alone.
    """
    output, display = scene.render.image_settings, get_plate_display(node)
    report = f"The view was changed from {scene.view_settings.view_transform} to {STANDARD}"
    scene.view_settings.view_transform, scene.view_settings.look = STANDARD, "None"
    if output.color_management == "OVERRIDE" or scene.display_settings.display_device != display:
        output.color_management, output.display_settings.display_device = "OVERRIDE", display
        output.view_settings.view_transform, output.view_settings.look = STANDARD, "None"
        report += f", and the output's display to {display}"
    return f"{report}, so that the plate keeps its colours"
