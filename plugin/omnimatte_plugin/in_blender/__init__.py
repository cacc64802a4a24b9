"""The Blender extension. Its nodes are stock node groups, so that a saved file renders without it."""

import bpy

from ..engine_process import PERSISTENT_ENGINE
from . import input_operators, inserting, jobs, operators, painting, panel, properties, selecting, splitting

_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    (
        properties.OmnimatteMark,
        properties.OmnimatteShape,
        properties.OmnimatteNode,
        *operators.CLASSES,
        *input_operators.CLASSES,
        *splitting.CLASSES,
        *painting.CLASSES,
        *inserting.CLASSES,
        *selecting.CLASSES,
        *panel.CLASSES,
    )
)


def register() -> None:
    _register_classes()
    bpy.types.CompositorNodeTree.omnimatte = bpy.props.PointerProperty(type=properties.OmnimatteNode)
    bpy.utils.register_tool(selecting.Tool, separator=True)
    bpy.types.NODE_MT_add.append(panel.add_menu_entry)
    bpy.app.handlers.load_pre.append(jobs.cancel_all_jobs)
    bpy.app.timers.register(splitting.poll_farm_jobs, first_interval=splitting.FARM_POLL_SECONDS, persistent=True)


def unregister() -> None:
    jobs.cancel_all_jobs()
    PERSISTENT_ENGINE.stop()
    if bpy.app.timers.is_registered(splitting.poll_farm_jobs):
        bpy.app.timers.unregister(splitting.poll_farm_jobs)
    bpy.app.handlers.load_pre.remove(jobs.cancel_all_jobs)
    bpy.types.NODE_MT_add.remove(panel.add_menu_entry)
    bpy.utils.unregister_tool(selecting.Tool)
    del bpy.types.CompositorNodeTree.omnimatte
    _unregister_classes()
