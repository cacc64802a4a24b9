"""The scripts that Break Out, Export Track and Track Region paste into the node graph."""

from __future__ import annotations

from typing import Sequence

from ..launcher import Event
from .script import RawTcl, ScriptBuilder, format_curves

Corners = Sequence[Sequence[float]]  # x, y of four points, anticlockwise from the bottom left


def build_break_out_script(layers: Sequence[str]) -> str:
    """Return Shuffles and Merges that rebuild the plate from `clean` and the effects and core of each of `layers`.

    `layers` run from back to front. Shuffles of the shade passes and of `filled` stand beside the tree.
    """
    merged_parts = [name + suffix for name in layers for suffix in ("_fx", "_core")]
    extra_parts = [*(f"{name}_shade" for name in layers), "filled"]
    script = ScriptBuilder(["clean", *merged_parts, *extra_parts])
    source = script.add_paste_input()
    for column, part in enumerate(extra_parts, 1):
        script.add_node("Shuffle", f"Shuffle_{part}", [source], (column, 1), in_=part, label=part)
    image = script.add_node("Shuffle", "Shuffle_clean", [source], (0, 1), in_="clean", alpha="white", label="clean")
    for index, part in enumerate(merged_parts, 1):
        source = script.add_node("Dot", f"Dot_{part}", [source], (0.3 - index, 0))
        shuffle = script.add_node("Shuffle", f"Shuffle_{part}", [source], (-index, 1 + index), in_=part, label=part)
        image = script.add_node("Merge2", f"Merge_{part}", [image, shuffle], (0, 1 + index), operation="over")
    return script.to_text()


def _format_corner_knobs(prefix: str, first_frame: int, corners_by_frame: Sequence[Corners]) -> dict[str, RawTcl]:
    """Return the four knobs `prefix`N of a CornerPin, animated from `first_frame` on."""
    return {
        f"{prefix}{number}": RawTcl("{" + format_curves(first_frame, points) + "}")
        for number, points in enumerate(zip(*corners_by_frame), 1)
    }


def _format_static_corner_knobs(prefix: str, corners: Corners) -> dict[str, RawTcl]:
    return {f"{prefix}{number}": RawTcl(f"{{{x} {y}}}") for number, (x, y) in enumerate(corners, 1)}


def build_corner_pin_script(track: Event) -> str:
    """Return a CornerPin that maps the track's reference frame into each frame. Inverted, it stabilises."""
    width, height = track["size"]
    knobs = _format_corner_knobs("from", track["first"], track["on_reference"])
    knobs.update(_format_static_corner_knobs("to", ((0, 0), (width, 0), (width, height), (0, height))))
    script = ScriptBuilder()
    script.add_node("CornerPin2D", "OmnimatteTrack", [], (0, 0), label=f"match-move from {track['reference']}", **knobs)
    return script.to_text()


def build_region_pin_script(track: Event) -> str:
    """Return a CornerPin that maps the track's region from its reference frame into each frame."""
    knobs = _format_static_corner_knobs("from", track["region"][track["reference"] - track["first"]])
    knobs.update(_format_corner_knobs("to", track["first"], track["region"]))
    script = ScriptBuilder()
    script.add_node("CornerPin2D", "OmnimattePlane", [], (0, 0), label=f"plane from {track['reference']}", **knobs)
    return script.to_text()
