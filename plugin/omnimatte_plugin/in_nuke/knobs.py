"""Reads the Omnimatte node's knobs and inputs as a `Request`, and writes its records and menus."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from .. import settings
from ..errors import PluginError
from ..launcher import Event
from ..request import Mark, Request, add_handles, parse_frame_list
from . import marks, script
from .layout import (
    CLEAN_INPUT,
    ERASE_SLOTS,
    EXCLUDE_INPUT,
    FILL_PAINT_INPUT,
    FILL_SOURCE_INPUT,
    OVERRIDE_INPUTS,
    SLOT_COUNT,
    SLOTS,
    TRACKABLE_NAMES,
)
from .nuke_api import NukeSession

# The hidden knobs that hold a JSON record: of the result (see `results`), and of the pending farm job.
RESULT_KNOB, FARM_KNOB = "state", "sent"


def get_kind(node: Any) -> str:
    """Return `split` for an Omnimatte node, the effect's name for an effect, and "" for any other node."""
    return "" if node.knob("omnimatte") is None else node["omnimatte"].value()


def find_split_node(node: Any) -> Any:
    """Return the nearest Omnimatte node up the chain of first inputs from `node`, or None."""
    while node is not None and get_kind(node) != settings.SPLIT:
        node = node.input(0)
    return node


def read_record(node: Any, knob_name: str) -> Event:
    return json.loads(unquote(node[knob_name].value()) or "{}")


def write_record(node: Any, knob_name: str, record: Event) -> None:
    """Store `record` percent-encoded, so that it holds nothing for Tcl to evaluate."""
    node[knob_name].setValue(quote(json.dumps(record)))


def read_frame_range(node: Any, first_knob: str, last_knob: str) -> range:
    return range(int(node[first_knob].value()), int(node[last_knob].value()) + 1)


def read_options(node: Any) -> list[str]:
    """A setting whose knob a saved node lacks, as that of 0.6.0 lacks `edge_width`, keeps the preset's value."""
    return settings.build_options(
        node["preset"].value(), lambda key: 0 if node.knob(key) is None else node[key].value()
    )


def read_jobs(node: Any) -> int:
    """Return the worker count, or 0 for automatic, also for a saved node that lacks the knob."""
    return 0 if node.knob("jobs") is None else int(node["jobs"].value())


def _resolve_directory(session: NukeSession, text: str) -> Path:
    """Return the absolute directory for a knob's `text`, which is never evaluated."""
    directory = Path(text).expanduser()
    if not directory.is_absolute():
        script.check_path(directory.as_posix())
        script_path = session.get_script_path()
        if script_path is None:
            raise PluginError("Save the script, or give a full path as the folder for the layers")
        directory = script_path.parent / directory
    script.check_path(directory.as_posix())
    return directory


def get_node_directory(session: NukeSession, node: Any) -> Path:
    """Return the directory for the node's versions."""
    script_name = re.sub(r"\W", "_", (session.get_script_path() or Path()).stem)
    return _resolve_directory(session, node["folder"].value().strip() or f"omnimatte/{script_name}/{node.name()}")


def read_fill_directory(session: NukeSession, node: Any) -> Path | None:
    text = node["fill_folder"].value().strip()
    return _resolve_directory(session, text) if text else None


def get_result_directory(node: Any) -> Path | None:
    """Return the directory of the files that the node shows, or None before its first result."""
    if not node["count"].value():
        return None
    return Path(script.check_path(Path(node["result"].value()).parent.as_posix()))


def require_layers_directory(node: Any) -> Path:
    """As `get_result_directory`, but raise unless the result is a split."""
    directory = get_result_directory(node)
    if directory is None or node["matted"].value():
        raise PluginError("Split the shot first")
    return directory


def _get_connected_names(node: Any, input_offset: int) -> dict[int, str]:
    """Return each slot's layer name by input number, `input_offset` + slot, where that input is connected."""
    names = {input_offset + slot: node[f"name{slot}"].value().strip() for slot in SLOTS}
    return {number: name for number, name in names.items() if node.input(number) is not None}


def _get_key_masks(node: Any) -> dict[Mark, int]:
    """Return the key masks, each with the number of its input."""
    return {
        Mark(settings.KEY_MASK, name, frame): slot
        for slot, name in _get_connected_names(node, 0).items()
        if node[f"key{slot}"].value()
        for frame in (int(node[f"key_frame{slot}"].value()), *parse_frame_list(node[f"key_frames{slot}"].value()))
    }


def read_clean_frames(node: Any) -> list[int]:
    if node.input(CLEAN_INPUT) is None:
        return []
    return [int(node["clean_frame"].value()), *parse_frame_list(node["clean_frames"].value())]


def read_painted_frames(node: Any) -> list[int]:
    """Return the frames on which the fill paint input is taken."""
    if node.input(FILL_PAINT_INPUT) is None:
        return []
    return list(dict.fromkeys(parse_frame_list(node["fill_frames"].value())))


def _read_erase_layers(node: Any) -> dict[str, str]:
    connected_slots = [slot for slot in ERASE_SLOTS if node.input(OVERRIDE_INPUTS[f"erase{slot}"]) is not None]
    return {f"erase/{slot}": node[f"erase{slot}_layer"].value().strip() for slot in connected_slots}


def read_names(node: Any) -> tuple[list[str], list[str]]:
    """Return the names of the objects, and those of the erase layers, also if the node's settings are invalid."""
    node_marks = [] if node.input(0) is None else marks.read_marks(node)
    object_names = [*_get_connected_names(node, 0).values(), *(mark.object_name for mark in node_marks)]
    return object_names, [name or settings.DEFAULT_ERASE_LAYER for name in _read_erase_layers(node).values()]


def _read_erase_and_fill_fields(session: NukeSession, node: Any) -> dict[str, Any]:
    """Return fields of a `Request`. A node from before 0.15.0 has none, and is read without a button press too."""
    if node.knob("fill_seed") is None:
        return {}
    input_names = {number: name for name, number in _get_shape_input_numbers(node).items()}
    tracked_names = [name for name in TRACKABLE_NAMES if node[f"{name}_tracked"].value()]
    return {
        "erase_layers": _read_erase_layers(node),
        "erase_grow": node["erase_grow"].value(),
        "erase_feather": node["erase_feather"].value(),
        "tracked_frames": {
            input_names[OVERRIDE_INPUTS[name]]: int(node[f"{name}_frame"].value())
            for name in tracked_names
            if OVERRIDE_INPUTS[name] in input_names
        },
        "has_fill_source": node.input(FILL_SOURCE_INPUT) is not None,
        "fill_seed": int(node["fill_seed"].value()),
        "fill_directory": read_fill_directory(session, node),
        "painted_frames": read_painted_frames(node),
    }


def build_request(session: NukeSession, node: Any) -> Request:
    plate, mask_names = node.input(0), list(_get_connected_names(node, 0).values())
    if plate is None or not any(read_names(node)):
        raise PluginError("Connect the plate and at least one mask or erase shape, or add a click or a box")
    plate_first, plate_last = int(plate.firstFrame()), int(plate.lastFrame())
    uses_plate_range = node["input_range"].value()
    frames = range(plate_first, plate_last + 1) if uses_plate_range else read_frame_range(node, "first", "last")
    request = Request(
        mode=node["mode"].value(),
        mask_names=mask_names,
        node_directory=get_node_directory(session, node),
        node_name=node.fullName(),
        frames=frames,
        analysed_frames=add_handles(frames, int(node["handles"].value()), plate_first, plate_last),
        marks=[*_get_key_masks(node), *marks.read_marks(node)],
        options=read_options(node),
        clean_frames=read_clean_frames(node),
        has_exclude_matte=node.input(EXCLUDE_INPUT) is not None,
        include_names=list(_get_connected_names(node, EXCLUDE_INPUT).values()),
        order=node["order"].value(),
        protect=node["protect"].value(),
        jobs=read_jobs(node),
        **_read_erase_and_fill_fields(session, node),
    ).validate()
    layer_count = len(request.layer_names)
    if layer_count > SLOT_COUNT:
        raise PluginError(f"This node takes {SLOT_COUNT} layers, not {layer_count}; use `omnimatte split`")
    return request


def _get_shape_input_numbers(node: Any) -> dict[str, int]:
    numbers = {f"include/{name}": number for number, name in _get_connected_names(node, EXCLUDE_INPUT).items()}
    numbers.update({f"erase/{slot}": OVERRIDE_INPUTS[f"erase{slot}"] for slot in ERASE_SLOTS})
    return {**numbers, "exclude": EXCLUDE_INPUT}


def get_input_numbers(node: Any) -> dict[str, int]:
    """Return, for each input name of a `Request`, the number of the node input that it is rendered from."""
    numbers = {"plate": 0, "clean": CLEAN_INPUT, "fill_source": FILL_SOURCE_INPUT, **_get_shape_input_numbers(node)}
    numbers.update({f"painted/{frame}": FILL_PAINT_INPUT for frame in read_painted_frames(node)})
    numbers.update({f"masks/{name}": number for number, name in _get_connected_names(node, 0).items()})
    numbers.update({mark.input_name: number for mark, number in _get_key_masks(node).items()})
    return numbers


def set_menu_items(knob: Any, items: list[str], keep_missing: bool = False) -> None:
    """Replace a menu's items. If they lack the chosen one, append it with `keep_missing`, or else choose the last."""
    chosen = knob.value()
    if keep_missing and chosen not in items:
        items = [*items, chosen]
    knob.setValues(items)
    knob.setValue(chosen if chosen in items else items[-1])


def set_layer(session: NukeSession, knob: Any, layer: str | None) -> None:
    """Set a Shuffle's input to `layer`, which NUKE must know before any Read has supplied it."""
    if layer is not None:
        session.add_layer(layer, script.list_channels(layer))
    knob.setValue(layer or "none")
