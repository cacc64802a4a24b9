"""The properties of the extension's node groups. Users' saved files hold these names."""

from typing import Any

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, StringProperty

from .. import tooltips
from ..finishing import CORE_CONTROLS, Control
from ..settings import DEFAULT_FIT_MINUTES, KEY_MASK, MARKS, MAX_JOBS, MODES, SETTINGS, Setting
from . import graph

RELEASE = 1  # of the stored properties; `split_node.upgrade_node` migrates older ones
REPLACE_BACKGROUND, FINISH, INSERT = "replace-background", "finish", "insert"
EFFECTS = {
    "remove": ("Remove", "Take objects out of the shot, with their shadows, reflections and smoke"),
    "color-pop": ("Color Pop", "Keep objects and their effects in color, and turn the rest grey"),
    REPLACE_BACKGROUND: ("Replace Background", "Put objects or a matte on a new image, sequence or movie"),
    INSERT: ("Insert", "Carry paint or a logo through the shot on the background, under the objects and their shadows"),
    "strobe": ("Strobe", "One picture of the whole camera move, with copies of the objects"),
    "retime": ("Retime", "Delay, hurry or slow an object and its effects against the rest of the shot"),
    FINISH: ("Finish", "Correct the alpha and the edge color of a layer's core, or of a matte"),
}
MATTE_EFFECTS = (REPLACE_BACKGROUND, FINISH)
MAX_SPEED, _MAX_FRAME_OFFSET, _MAX_ERASE_PIXELS = 100, 100_000, 500
_INTERPOLATIONS = [
    ("nearest", "Nearest", "Repeat or drop frames"),
    ("motion", "Motion", "Interpolate between frames, along the layer's own motion"),
]
# The names of the override input sockets, which no layer can have. `INCLUDE_INPUT` is followed by a layer's name, and
# `CLEAN_INPUT` may be followed by the number of the one frame that it applies to.
CLEAN_INPUT, EXCLUDE_INPUT, INCLUDE_INPUT = "Clean frame", "Exclude matte", "Include "
ERASE_INPUT, FILL_SOURCE_INPUT = "Erase ", "Fill source"  # any text may follow the first
# The engine renders these effects, since stock nodes cannot fetch other frames of their input.
ENGINE_EFFECTS = ("strobe", "retime")
MARK_KINDS = [(kind, kind.replace("-", " ").title(), text) for kind, text in MARKS.items()]


class OmnimatteMark(bpy.types.PropertyGroup):
    """A stored `request.Mark`. The inherited `name` is the object's."""

    kind: EnumProperty(name="Kind", items=[*MARK_KINDS, (KEY_MASK, "Key Mask", tooltips.KEY_MASK)])
    frame: IntProperty(name="Frame")
    place: bpy.props.FloatVectorProperty(description="Pixels from the top left; a box has two corners", size=4)


def _list_layer_names(shape: Any, _context: Any, _text: str) -> list[str]:
    """Return the names of the node's masks, selected objects and other erase layers. Only a mask's has no space."""
    group = shape.id_data
    socket_names = [item.name for item in graph.list_sockets(group, "INPUT")[1:] if " " not in item.name]
    mark_names = [mark.name for mark in group.omnimatte.marks]
    return sorted({*socket_names, *mark_names, *(other.layer for other in group.omnimatte.shapes)} - {""})


class OmnimatteShape(bpy.types.PropertyGroup):
    """The settings of an erase, include or exclude input. The inherited `name` is its socket's identifier."""

    layer: StringProperty(name="Layer", description=tooltips.ERASE_LAYER, search=_list_layer_names)
    is_tracked: BoolProperty(name="Tracked", description=tooltips.TRACKED)
    frame: IntProperty(name="Tracked From", description="The scene frame on which the shape is drawn", min=0)


class OmnimatteNode(bpy.types.PropertyGroup):
    kind: StringProperty(description="split, or the name of an effect; empty on other node groups")
    result: StringProperty(description="JSON: the layers and frames that the node shows")
    sent: StringProperty(description="JSON: the job that the node awaits from the farm")
    release: IntProperty()
    image: bpy.props.PointerProperty(type=bpy.types.Image)

    mode: EnumProperty(name="Mode", items=[(mode, mode.capitalize(), text) for mode, text in MODES.items()])
    preset: StringProperty(name="Preset", default="default")
    scene_range: BoolProperty(name="Scene Range", description="Split the scene's frame range", default=True)
    first: IntProperty(name="First", description="The first scene frame to split", min=0, default=1)
    last: IntProperty(name="Last", description="The last scene frame to split", min=0, default=100)
    handles: IntProperty(name="Handles", description=tooltips.HANDLES, min=0)  # saved nodes that lack it keep 0
    update_first: IntProperty(name="First", description="The first scene frame to update", min=0, default=1)
    update_last: IntProperty(name="Last", description="The last scene frame to update", min=0, default=1)
    object_only: BoolProperty(name="Object Only", description=tooltips.OBJECT_ONLY)
    track_camera: BoolProperty(
        name="Track Camera", description="Also track the plate, so that a new background can follow the camera"
    )
    protect: StringProperty(name="Protect", description=tooltips.PROTECT)
    folder: StringProperty(
        name="Folder",
        description="Each split writes a new numbered folder here. If empty, omnimatte/ beside the blend file",
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    clean_frame: IntProperty(name="Clean Frame", description=tooltips.CLEAN_FRAME, min=0, default=1)
    clean_frames: StringProperty(name="And", description=tooltips.FURTHER_FRAMES)
    order: StringProperty(name="Order", description=tooltips.ORDER)
    picked_inputs: StringProperty(description="JSON: the input names at the last pick of Protect or Order")
    shapes: bpy.props.CollectionProperty(type=OmnimatteShape)
    erase_grow: FloatProperty(name="Grow", description=tooltips.ERASE_GROW, min=0, max=_MAX_ERASE_PIXELS, step=100)
    erase_feather: FloatProperty(
        name="Feather", description=tooltips.ERASE_FEATHER, min=0, max=_MAX_ERASE_PIXELS, step=100
    )
    fill_seed: IntProperty(name="Fill Seed", description=tooltips.FILL_SEED, min=0)
    fill_directory: StringProperty(
        name="Painted Fill",
        description=tooltips.FILL_DIRECTORY,
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    jobs: IntProperty(name="Jobs", description=tooltips.JOBS, min=0, max=MAX_JOBS, soft_max=32)
    minutes: FloatProperty(
        name="Minutes", description=tooltips.FIT_MINUTES, min=0.01, soft_min=1, soft_max=60, default=DEFAULT_FIT_MINUTES
    )

    marks: bpy.props.CollectionProperty(type=OmnimatteMark)
    subject: StringProperty(name="Object", description=tooltips.SUBJECT, default="obj1")
    preview: bpy.props.PointerProperty(type=bpy.types.Image)
    preview_frame: IntProperty()

    reference_frame: IntProperty(name="Reference Frame", description=tooltips.INSERT_REFERENCE, min=0, options=set())
    motion: StringProperty(description="JSON: the STMaps that are the `image` of an Insert")
    reference_image: bpy.props.PointerProperty(type=bpy.types.Image)

    layer: StringProperty(name="Layer", description="The layer to use; all of them if empty")
    interval: IntProperty(name="Interval", description="Frames between copies", min=1, default=15)
    offset: IntProperty(
        name="Offset", description="Frames late; early if negative", min=-_MAX_FRAME_OFFSET, max=_MAX_FRAME_OFFSET
    )
    speed: FloatProperty(
        name="Speed",
        description="0.5 is half speed, and a negative speed plays backwards. Keyframe it for a speed curve",
        min=-MAX_SPEED,
        max=MAX_SPEED,
        soft_min=0,
        soft_max=4,
        default=1,
    )
    interpolation: EnumProperty(name="Interpolation", items=_INTERPOLATIONS)


def _define_property(setting: Setting) -> Any:
    texts = {"name": setting.label.title(), "description": setting.tooltip}
    if setting.choices:
        return EnumProperty(items=[(choice, choice.title(), "") for choice in setting.choices], **texts)
    property_type = IntProperty if isinstance(setting.largest, int) else FloatProperty
    return property_type(min=0, max=setting.largest, **texts)


def _define_finishing_property(control: Control) -> Any:
    """Define a finishing control of the effects that the engine renders. The live effects have sockets instead."""
    is_colour = isinstance(control.default, tuple)
    return (bpy.props.FloatVectorProperty if is_colour else FloatProperty)(
        name=control.label.title(),
        description=control.tooltip,
        default=control.default,
        min=control.minimum,
        max=control.maximum,
        subtype="COLOR" if is_colour else "NONE",
        options=set(),  # not animatable
    )


OmnimatteNode.__annotations__.update({setting.key: _define_property(setting) for setting in SETTINGS})
OmnimatteNode.__annotations__.update({control.key: _define_finishing_property(control) for control in CORE_CONTROLS})
