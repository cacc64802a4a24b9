"""The buttons that connect roto and paint to the Omnimatte node's override inputs, and those of the fill."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from .. import tasks, versions
from ..errors import PluginError
from ..launcher import Event, Job
from . import knobs
from .layout import CLEAN_INPUT, FILL_PAINT_INPUT, OVERRIDE_INPUTS, TRACKABLE_NAMES
from .nuke_api import NukeSession


def open_drawing(session: NukeSession, node: Any, input_number: int, node_class: str, output: str) -> None:
    """Open the panel of the node at `input_number`. An unconnected input first gets a Roto or RotoPaint, `node_class`.

    That lies over input 0, for its format, and clears its `output` channels: a plate's alpha is often 1.
    """
    if node.input(0) is None:
        raise PluginError("Connect the node's first input")
    if node.input(input_number) is None:
        drawing = session.create_node(node_class, node, [node.input(0)], column=-input_number)
        drawing["output"].setValue(output)
        drawing["replace"].setValue(True)
        node.setInput(input_number, drawing)
    node.input(input_number).showControlPanel()


def _set_default_tracked_frame(session: NukeSession, node: Any, input_name: str) -> None:
    """Make the current frame the one that a new shape would be tracked from, unless the input is tracked already."""
    if input_name in TRACKABLE_NAMES and not node[f"{input_name}_tracked"].value():
        node[f"{input_name}_frame"].setValue(session.get_frame())


def draw_shape(input_name: str, session: NukeSession, node: Any) -> None:
    """Open the Roto of a matte input, on the frame that it is tracked from. It draws into the node's `mask_channel`."""
    layer, _, channel = node["mask_channel"].value().rpartition(".")
    is_alpha = channel == "alpha" and layer in ("", "rgba")
    is_new = node.input(OVERRIDE_INPUTS[input_name]) is None
    open_drawing(session, node, OVERRIDE_INPUTS[input_name], "Roto", "alpha" if is_alpha else layer or "rgba")
    if is_new:
        _set_default_tracked_frame(session, node, input_name)
    if input_name in TRACKABLE_NAMES and node[f"{input_name}_tracked"].value():
        session.set_frame(int(node[f"{input_name}_frame"].value()))


def connect_selected(session: NukeSession, node: Any) -> None:
    """Connect the selected node to the chosen override input, which dragging reaches only after every mask input."""
    selected, input_name = session.list_selected_siblings(node), node["overrule"].value()
    if len(selected) != 1:
        raise PluginError("Select the one node to connect")
    node.setInput(OVERRIDE_INPUTS[input_name], selected[0])
    _set_default_tracked_frame(session, node, input_name)


def paint_clean_frame(session: NukeSession, node: Any) -> None:
    """Add the current frame to the clean frames. An unconnected clean input gets a RotoPaint of the plate."""
    if node.input(0) is None:
        raise PluginError("Connect the plate")
    frame = session.get_frame()
    if node.input(CLEAN_INPUT) is None:
        node.setInput(CLEAN_INPUT, session.create_node("RotoPaint", node, [node.input(0)]))
        node["clean_frame"].setValue(frame)
        node["clean_frames"].setValue("")
        node["clean_alpha"].setValue(False)
    elif frame not in knobs.read_clean_frames(node):
        node["clean_frames"].setValue(f"{node['clean_frames'].value()} {frame}".strip())
    node.input(CLEAN_INPUT).showControlPanel()


def _show_key_frames(node: Any, export: Event) -> None:
    node["fill_keys"].setValue(" ".join(str(key["frame"]) for key in export["key_frames"]))


def export_fill(session: NukeSession, node: Any) -> None:
    """Export the fill's key frames, and make their directory the one that painted frames are taken from."""
    layers_directory, fill_directory = knobs.require_layers_directory(node), knobs.read_fill_directory(session, node)

    def use_directory(export: Event) -> None:
        _show_key_frames(node, export)
        if fill_directory is None:
            node["fill_folder"].setValue(Path(export["path"]).as_posix())
        session.set_frame(export["key_frames"][0]["frame"])

    session.run_job(node, lambda job: tasks.export_fill(job, layers_directory, fill_directory), use_directory)


def paint_fill(session: NukeSession, node: Any) -> None:
    """Connect a RotoPaint of one key frame of the fill: the current frame, or else the largest hole without paint."""
    layers_directory, fill_directory = knobs.require_layers_directory(node), knobs.read_fill_directory(session, node)
    painted_frames, current_frame = knobs.read_painted_frames(node), session.get_frame()

    def export_key_frame(job: Job) -> Event:
        export = tasks.export_fill(job, layers_directory, fill_directory)
        keys = [key for key in export["key_frames"] if key["frame"] not in painted_frames]
        if not keys:
            raise PluginError("Every key frame of the fill has a RotoPaint already")
        key = next((key for key in keys if key["frame"] == current_frame), keys[0])
        # A later export replaces the engine's file, which must not change under the strokes.
        path = layers_directory.parent / f"fill_key_{key['frame']}_{versions.generate_suffix()}.exr"
        shutil.copyfile(key["path"], path)
        return {**export, "frame": key["frame"], "path": path.as_posix()}

    def connect_paint(export: Event) -> None:
        frame, column = export["frame"], 1 + len(painted_frames)
        read = session.create_node("Read", node, column=column, row=-3)
        read["file"].setValue(export["path"])
        read["raw"].setValue(True)
        source = roto_paint = session.create_node("RotoPaint", node, [read], column=column, row=-2)
        roto_paint["output"].setValue("rgb")  # the alpha stays the hole
        if painted_frames:
            source = session.create_node("Switch", node, [node.input(FILL_PAINT_INPUT), roto_paint], column=column)
            source["which"].setExpression(f"frame == {frame}")
        node.setInput(FILL_PAINT_INPUT, source)
        node["fill_frames"].setValue(" ".join(map(str, [*painted_frames, frame])))
        _show_key_frames(node, export)
        session.set_frame(frame)
        roto_paint.showControlPanel()

    session.run_job(node, export_key_frame, connect_paint)
