"""Shows an image to the artist, to click or to paint on."""

import bpy
from bpy.types import Image


def show_in_image_editor(image: Image, ui_mode: str, tool_name: str = "") -> None:
    """Show `image` in an open Image Editor, or else in a new window. Activate the tool `tool_name`, if given."""
    windows = bpy.context.window_manager.windows
    editors = [(window, area) for window in windows for area in window.screen.areas if area.ui_type == "IMAGE_EDITOR"]
    if not editors:
        bpy.ops.wm.window_new()
        editors = [(windows[-1], windows[-1].screen.areas[0])]
    window, area = editors[0]
    area.ui_type = "IMAGE_EDITOR"
    area.spaces.active.ui_mode, area.spaces.active.image = ui_mode, image
    if tool_name:
        with bpy.context.temp_override(window=window, area=area):
            bpy.ops.wm.tool_set_by_id(name=tool_name)
