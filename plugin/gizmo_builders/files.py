"""The inner Writes that render a gizmo's inputs for the engine, and the Reads of the engine's sequences."""

from __future__ import annotations

from collections.abc import Iterator

from omnimatte_plugin.in_nuke.script import ScriptBuilder, format_expression, format_knob

from gizmo_builders.group import INTEGER, STRING


def iter_write_knobs() -> Iterator[str]:
    yield format_knob(STRING, "input_folder")  # where the inner Writes render to
    yield format_knob(INTEGER, "source")  # the number of the input that is being rendered, or -1
    yield "source -1"


def add_input_write(
    graph: ScriptBuilder, name: str, source: str, position: tuple[int, int], channels: str, disable_when: str
) -> None:
    graph.add_node(
        "Write",
        name,
        [source],
        position,
        channels=channels,
        disable=format_expression(disable_when),
        file="[value parent.input_folder]/frame.%04d.exr",
        raw="true",
        file_type="exr",
        datatype="16 bit half",
    )


def add_matte_on_plate(graph: ScriptBuilder, plate: str, matte: str, position: tuple[int, int]) -> str:
    """Return `plate` with the alpha of `matte`. A Roto has the root's format, and the engine needs the plate's."""
    return graph.add_node(
        "Copy", "MaskOnPlate", [plate, matte], position, from0="rgba.alpha", to0="rgba.alpha", bbox="B"
    )


def add_sequence_read(
    graph: ScriptBuilder, name: str, position: tuple[int, int], range_prefix: str, **knobs: object
) -> str:
    """Add a raw EXR Read that is black outside the frames of the knobs `range_prefix`_first and _last."""
    first, last = (format_expression(f"parent.{range_prefix}_{end}") for end in ("first", "last"))
    return graph.add_node(
        "Read",
        name,
        [],
        position,
        file_type="exr",
        **knobs,
        raw="true",
        first=first,
        last=last,
        origfirst=first,
        origlast=last,
        origset="true",
        before="black",
        after="black",
    )
