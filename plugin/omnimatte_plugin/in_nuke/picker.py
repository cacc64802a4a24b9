"""The rows of the Layers tab, a view of the `protect` and `order` knobs.

Each row has the knobs ROW_name, ROW_protect, ROW_back and ROW_forward.
"""

from __future__ import annotations

import html
from itertools import zip_longest
from typing import Any

from .. import results
from ..layer_list import LayerList
from . import knobs
from .layout import PICKER_ROWS
from .nuke_api import NukeSession


def _read_layer_list(node: Any) -> LayerList:
    record = results.get_approved_record(knobs.read_record(node, knobs.RESULT_KNOB))
    object_names, erase_names = knobs.read_names(node)
    names = [name for name in (*object_names, *erase_names) if name]
    return LayerList(names, node["protect"].value(), node["order"].value(), record.get("layers", ()))


def _map_rows_to_names(layer_list: LayerList) -> dict[str, str]:
    return dict(zip(PICKER_ROWS, [*layer_list.layer_names, *layer_list.protected_names]))


def refresh_rows(node: Any) -> None:
    """Show a row for each name: the layers from back to front, and then the protected objects."""
    layer_list, (object_names, _) = _read_layer_list(node), knobs.read_names(node)
    for row, name in zip_longest(PICKER_ROWS, _map_rows_to_names(layer_list).values()):
        is_layer = name in layer_list.layer_names
        values = {"name": html.escape(name or " "), "protect": name in layer_list.protected_names}
        visibility = {"name": name is not None, "protect": name in object_names, "back": is_layer, "forward": is_layer}
        for suffix, is_visible in visibility.items():  # a needless change would mark the script as modified
            knob = node[f"{row}_{suffix}"]
            if suffix in values and knob.value() != values[suffix]:
                knob.setValue(values[suffix])
            if knob.visible() != is_visible:
                knob.setVisible(is_visible)


def _write_texts(node: Any, protect: str, order: str) -> None:
    node["protect"].setValue(protect)
    node["order"].setValue(order)
    refresh_rows(node)


def is_row_knob(knob_name: str) -> bool:
    return knob_name.partition("_")[0] in PICKER_ROWS


def apply_checkbox(node: Any, knob_name: str) -> None:
    """Make `protect` follow the row knob `knob_name`, if that is a checkbox. A call by `refresh_rows` has no effect."""
    row, _, suffix = knob_name.partition("_")
    layer_list = _read_layer_list(node)
    name = _map_rows_to_names(layer_list).get(row)
    if suffix == "protect" and name is not None:
        is_checked = bool(node[knob_name].value())
        if is_checked != (name in layer_list.protected_names):
            _write_texts(node, *layer_list.set_protected(name, is_checked))


def move_layer(row: str, offset: int, _session: NukeSession, node: Any) -> None:
    layer_list = _read_layer_list(node)
    name = _map_rows_to_names(layer_list).get(row, "")
    if name in layer_list.layer_names:
        _write_texts(node, *layer_list.move_layer(name, offset))


def clear_order(_session: NukeSession, node: Any) -> None:
    _write_texts(node, node["protect"].value(), "")
