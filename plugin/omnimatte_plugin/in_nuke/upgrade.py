"""Upgrades saved nodes, each of which is a copy of its gizmo at the release that created it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..settings import SPLIT
from . import knobs
from .layout import LAYERS_READ, RELEASES
from .nuke_api import NukeSession

GIZMO_NAMES = {
    SPLIT: "Omnimatte",
    "remove": "OmnimatteRemove",
    "color-pop": "OmnimatteColorPop",
    "replace-background": "OmnimatteReplaceBackground",
    "retime": "OmnimatteRetime",
    "strobe": "OmnimatteStrobe",
    "finish": "OmnimatteFinish",
    "insert": "OmnimatteInsert",
}
_DYNAMIC_MENUS = ("preset", "layer")
_NUMERIC_CLASSES = {
    f"{name}_Knob" for name in ("Int", "Double", "Boolean", "Disable", "XY", "BBox", "Color", "ColorChip")
}
_TEXT_CLASSES = {
    f"{name}_Knob" for name in ("Enumeration", "Text", "String", "EvalString", "Multiline_Eval_String", "File", "Link")
}
_UNCOPIED_KNOBS = ("name", "xpos", "ypos", "selected", "help", "release")


def ignore_part_names(read: Any) -> None:
    """Make a Read take its layer names from the EXR's channel names alone.

    Layers that 0.12.1 and earlier made from a NUKE plate carry `nuke/full_layer_names` = 0. NUKE then puts the part's
    name before each channel's, so that `clean` becomes `clean_clean`, unless this hidden knob is set.
    """
    if read.knob("ignore_part_names") is None:  # it belongs to the EXR reader, which a Read without a file lacks
        read["file_type"].setValue("exr")
    read["ignore_part_names"].setValue(True)


def repair_layer_source(node: Any) -> None:
    """Apply `ignore_part_names` to the Read that supplies the layers of `node`, an Omnimatte node or an effect."""
    while node is not None:
        if knobs.get_kind(node) == SPLIT:
            ignore_part_names(node.node(LAYERS_READ))
            return
        if node.Class() == "Read" and any(key.endswith("omnimatte/layers") for key in node.metadata() or ()):
            ignore_part_names(node)
        node = node.input(0)


def is_first_release(node: Any) -> bool:
    """Return whether `node` is from before the `release` knob. Its knobs cannot be read as a `Request`."""
    return node.knob("release") is None


def is_current(node: Any) -> bool:
    return not is_first_release(node) and node["release"].value() >= RELEASES.get(knobs.get_kind(node), 1)


def _copy_knobs(old: Any, new: Any) -> None:
    for name, knob in old.knobs().items():
        if name not in new.knobs() or name in _UNCOPIED_KNOBS or knob.Class() not in _NUMERIC_CLASSES | _TEXT_CLASSES:
            continue
        if name in _DYNAMIC_MENUS:
            new[name].setValues(knob.values())
        if knob.Class() in _NUMERIC_CLASSES:  # which may be animated
            new[name].fromScript(knob.toScript())
        else:
            new[name].setValue(old[name].value())
        new[name].setVisible(knob.visible())


def _migrate_first_release(session: NukeSession, node: Any) -> None:
    """Keep the pixels of a node from before handles, clean patches and the result record, and give it that record."""
    node["handles"].setValue(0)
    node["clean_alpha"].setValue(False)
    if not node["count"].value():
        return
    layers = [] if node["matted"].value() else node["layer"].values()
    record = {
        "name": Path(node["result"].value()).parent.name,
        "layers": layers,
        "first": int(node["result_first"].value()),
        "last": int(node["result_last"].value()),
        "device": "an earlier release",
    }
    knobs.write_record(node, knobs.RESULT_KNOB, record)
    for slot, name in enumerate(layers, 1):
        knobs.set_layer(session, node[f"layer{slot}_shade"], f"{name}_shade")


def upgrade_node(session: NukeSession, node: Any) -> Any:
    """Return `node` if it is current, or else a new node with its values and links.

    The old node stays in the script, since the artist may have added knobs to it.
    """
    if is_current(node):
        return node
    kind = knobs.get_kind(node)
    new_node = session.create_node(GIZMO_NAMES[kind], node)
    _copy_knobs(node, new_node)
    if kind == SPLIT and is_first_release(node):
        _migrate_first_release(session, new_node)
    elif node.knob("loaded") is not None:
        node["loaded"].setValue("")  # so that a split does not reload it
    session.replace_node(node, new_node)
    return new_node
