"""Writes docs/examples/removal.nk from the gizmos. Run it after make_gizmos.py: python plugin/make_example.py"""

from __future__ import annotations

from collections.abc import Sequence

from gizmo_builders import REPOSITORY_ROOT
from make_gizmos import build_gizmos
from omnimatte_plugin.in_nuke.script import COLUMN_WIDTH, ROW_HEIGHT, RawTcl, ScriptBuilder, quote_value

EXAMPLE_PATH = REPOSITORY_ROOT / "docs" / "examples" / "removal.nk"
_SCRIPT_DIRECTORY = "[file dirname [value root.name]]"
_FORMAT = "640 360 0 0 640 360 1 demo"


def _add_gizmo(
    script: ScriptBuilder, name: str, inputs: Sequence[str], position: tuple[int, int], **knobs: object
) -> str:
    """Add a gizmo as NUKE saves a Group, with the knobs' values after their definitions. Return the node's name."""
    header, body = build_gizmos()[name].split("\n}\n", 1)
    values = {"inputs": len(inputs), **knobs, "xpos": COLUMN_WIDTH * position[0], "ypos": ROW_HEIGHT * position[1]}
    script.lines += [f"push $N_{input_name}" for input_name in reversed(inputs)]
    script.lines += [header, *(f" {key} {quote_value(value)}" for key, value in values.items()), "}", body.rstrip()]
    script.lines.append(f"set N_{name}1 [stack 0]")
    return f"{name}1"


def build_example() -> str:
    script = ScriptBuilder()
    script.lines.append(
        f"Root {{\n inputs 0\n name removal.nk\n first_frame 1\n last_frame 40\n format {quote_value(_FORMAT)}\n}}"
    )
    read_knobs = {"format": _FORMAT, "last": 40, "origlast": 40, "origset": "true"}
    for column, name in enumerate(("plate", "knight", "fox")):
        path = f"{_SCRIPT_DIRECTORY}/../../engine/omnimatte/demo/{name}.mp4"
        script.add_node("Read", name, [], (-column, 0), file=path, **read_knobs)
    masks = [
        script.add_node("Shuffle", f"{name}_alpha", [name], (-column, 2), alpha="red")
        for column, name in enumerate(("knight", "fox"), 1)
    ]
    script.add_node("Rectangle", "Shadow", [], (-3, 2), area=RawTcl("{270 125 422 175}"), output="alpha")
    split_node = _add_gizmo(script, "Omnimatte", ["plate", *masks], (0, 4), name1="knight", name2="fox")
    removal = _add_gizmo(script, "OmnimatteRemove", [split_node], (0, 6))
    logo = script.add_node("Read", "logo", [], (3, 0), file=f"{_SCRIPT_DIRECTORY}/logo.png", format=_FORMAT)
    logo = script.add_node("Premult", "logo_premultiplied", [logo], (3, 2))
    insert = _add_gizmo(script, "OmnimatteInsert", [split_node, logo], (3, 6), key_frame1=1)
    for name, source, column, stem in (("Write1", removal, 0, "no_knight"), ("Write2", insert, 3, "with_logo")):
        path = f"{_SCRIPT_DIRECTORY}/{stem}/{stem}.####.exr"
        script.add_node("Write", name, [source], (column, 8), file=path, file_type="exr", create_directories="true")
    return script.to_text()


if __name__ == "__main__":
    EXAMPLE_PATH.write_bytes(build_example().encode())
