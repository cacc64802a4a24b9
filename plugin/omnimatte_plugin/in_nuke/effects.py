"""The buttons of the effect gizmos."""

from __future__ import annotations

import json
from itertools import zip_longest
from pathlib import Path
from typing import Any, Sequence

from .. import finishing, settings, tasks
from ..errors import PluginError
from ..launcher import Event
from . import knobs, rendering, script
from .layout import RELIGHT_PARTS, RETIME_PARTS, SLOT_COUNT, SLOTS
from .nuke_api import NukeSession

_TRACKED_EFFECTS = ("replace-background", "retime")
_MATTE_NOTE = "A matte has no shadow"
_UNTRACKED_MATTE_NOTE = (
    "A matte has no shadow. The background is fixed to the frame, until Load Layers tracks the camera: "
    "that needs the camera placement, and the matte's Omnimatte node upstream"
)
_NO_OVERLAY_NOTE = "These layers have no overlay part, so the Finish tab has no effect: split again"


def can_load_matte(node: Any) -> bool:
    return knobs.get_kind(node) == "replace-background"


def _read_input_attributes(node: Any) -> dict[str, Any]:
    """Return the metadata of an effect's input on the current frame, with EXR attributes under their own names."""
    metadata = node.input(0).metadata() if node.input(0) is not None else {}
    return {key.rpartition("exr/")[2]: value for key, value in metadata.items()}


def _describe_input_parts(node: Any) -> Event:
    """Return the keys `overlays` and `relights` of a camera track, which a wide pan does not have.

    Only a new split is loaded from outside its frame range, and that has both.
    """
    attributes = _read_input_attributes(node)
    has_overlays = "omnimatte/layers" not in attributes or "overlay" in attributes.get("omnimatte/optional_parts", "")
    return {"overlays": has_overlays, "relights": "omnimatte/origin" in attributes}


def read_input_layers(node: Any) -> tuple[Path, list[str]]:
    """Return the directory and the names of the layers in the metadata of an effect's input. A matte has none."""
    attributes = _read_input_attributes(node)
    path, names_json = Path(attributes.get("input/filename", "")), attributes.get("omnimatte/layers")
    # The stream also has the plate's attributes, which may be those of an earlier split or matte.
    if "omnimatte/matte" in attributes and not (names_json and path.name.startswith("layers.")):
        names_json = "[]" if can_load_matte(node) else None
    if not names_json or not path.name:
        raise PluginError("Connect an Omnimatte node that has been split, and go to a frame in its range")
    script.check_path(path.parent.as_posix())
    return path.parent, json.loads(names_json)


def _set_slots(session: NukeSession, node: Any, layers: Sequence[str]) -> None:
    """Put one of `layers` in each slot. A layer that was loaded before keeps the value of its checkbox."""
    was_used = {node[f"layer{slot}"].value(): node[f"use{slot}"].value() for slot in SLOTS}
    for slot, name in zip_longest(SLOTS, layers):
        knobs.set_layer(session, node[f"layer{slot}"], name)
        node[f"use{slot}"].setValue(name is not None and was_used.get(name, True))


def _set_parts(session: NukeSession, node: Any, layers: Sequence[str], parts: Sequence[str]) -> None:
    """Point the Shuffles of `parts` at those of `layers`, and empty the node's other part Shuffles."""
    for slot, name in zip_longest(SLOTS, layers):
        for part in {*RELIGHT_PARTS, *RETIME_PARTS}:
            if node.knob(f"{part}{slot}") is not None:
                knobs.set_layer(session, node[f"{part}{slot}"], f"{name}_{part}" if name and part in parts else None)


def _set_relight_recipe(session: NukeSession, node: Any, layers: Sequence[str], track: Event) -> None:
    parts = RELIGHT_PARTS if track["overlays"] else ("shade", "core") if track["relights"] else ()
    _set_parts(session, node, layers, parts)
    node["overlays"].setValue(int(track["overlays"]))


def _set_track(node: Any, track: Event) -> None:
    for index in range(4):
        points = [corners[index] for corners in track["on_canvas"]]
        node[f"corner{index + 1}"].fromScript(script.format_curves(track["first"], points))
    for key in ("first", "last", "size", "pixel_aspect", "canvas_size"):
        node[f"track_{key}"].setValue(track[key])


def load_layers(session: NukeSession, node: Any, directory: Path, layers: Sequence[str]) -> None:
    """Set the effect `node` up for `layers`, back to front, and for the camera track in `directory` if it needs it."""
    if len(layers) > SLOT_COUNT:
        raise PluginError(f"This effect takes {SLOT_COUNT} layers, not {len(layers)}; use `omnimatte effect`")
    for name in layers:
        script.check_layer_name(name)
    kind = knobs.get_kind(node)

    def set_knobs(track: Event) -> None:
        _set_slots(session, node, layers)
        if kind == "retime":
            _set_parts(session, node, layers, RETIME_PARTS)
        if kind in ("replace-background", "insert"):
            _set_relight_recipe(session, node, layers, track)
        if kind == "replace-background":
            node["matted"].setValue(0)
            node["note"].setValue(" " if track["overlays"] else _NO_OVERLAY_NOTE)
        if kind in _TRACKED_EFFECTS:
            _set_track(node, track)
        node["count"].setValue(len(layers))
        node["loaded"].setValue(directory.as_posix())

    if kind in _TRACKED_EFFECTS:
        session.run_job(node, lambda job: tasks.read_track(job, directory), set_knobs)
    else:
        set_knobs(_describe_input_parts(node) if kind == "insert" else {})


def _load_matte(session: NukeSession, node: Any, directory: Path, may_track: bool) -> None:
    """Make the matte in rgba the first core of the Replace Background `node`, with the background fixed to the frame.

    With `may_track` and the camera placement, then track the plate of the Omnimatte node upstream, outside the matte.
    """
    _set_slots(session, node, [])
    _set_parts(session, node, [], ())
    values = {"core1": "rgba", "use1": True, "overlays": 1, "matted": 1, "count": 1, "loaded": directory.as_posix()}
    for name, value in {**values, "note": _UNTRACKED_MATTE_NOTE}.items():
        node[name].setValue(value)
    split_node = knobs.find_split_node(node)
    if not may_track or node["placement"].value() != "camera" or split_node is None or split_node.input(0) is None:
        return
    frames = knobs.read_frame_range(split_node, "result_first", "result_last")
    create_renderer = rendering.prepare_renderer(session, split_node, {"plate": 0})

    def use_track(track: Event) -> None:
        _set_track(node, track)
        node["matted"].setValue(0)  # which fixes the background to the frame; `overlays` keeps the recipe
        node["note"].setValue(_MATTE_NOTE)

    session.run_job(node, lambda job: tasks.track_matte(job, directory, create_renderer(job), frames), use_track)


def load_input_layers(session: NukeSession, node: Any) -> None:
    directory, layers = read_input_layers(node)
    if layers:
        load_layers(session, node, directory, layers)
    else:
        _load_matte(session, node, directory, may_track=True)


def reload_layers(session: NukeSession, node: Any, directory: Path, layers: Sequence[str]) -> None:
    """Load a new result, which is a matte if `layers` is empty. A background that had no track gets none."""
    if layers:
        load_layers(session, node, directory, layers)
    else:
        _load_matte(session, node, directory, may_track=not node["matted"].value())


def render_strobe(session: NukeSession, node: Any) -> None:
    directory, _ = read_input_layers(node)
    previous = Path(node["result"].value()).parent
    arguments = [f"--interval={int(node['interval'].value())}"]
    arguments += [f"--layer={name}" for name in node["only"].value().split()]
    if node.knob("choke") is not None:  # a node from before 0.15.0 has no Finish tab
        frame = session.get_frame()
        arguments += finishing.format_core_options(lambda key, index: node[key].getValueAt(frame, index))
    arguments += settings.build_jobs_options(knobs.read_jobs(node))

    def show_result(result: Event) -> None:
        node["result"].setValue(Path(result["path"]).as_posix())
        node["count"].setValue(1)

    session.run_job(node, lambda job: tasks.render_effect(job, directory, "strobe", arguments, previous), show_result)
