"""The rows of points and boxes on the Select tab. Each row has the knobs ROW, ROW_kind, ROW_name and ROW_frame."""

from __future__ import annotations

from typing import Any

from ..errors import PluginError
from ..request import Mark

OFF = "off"  # the kind of an unused row
POINT_ROWS = [f"point{number}" for number in range(1, 25)]
BOX_ROWS = [f"box{number}" for number in range(1, 9)]


def read_marks(node: Any) -> list[Mark]:
    marks = []
    for row in BOX_ROWS + POINT_ROWS:
        kind = node[f"{row}_kind"].value()
        if kind == OFF:
            continue
        frame = int(node[f"{row}_frame"].value())
        coordinates = [node[row].getValueAt(frame, index) for index in range(4 if row in BOX_ROWS else 2)]
        height = node.input(0).format().height()
        coordinates[1::2] = [height - y for y in coordinates[1::2]]  # NUKE's y axis points up
        marks.append(Mark(kind, node[f"{row}_name"].value().strip(), frame, coordinates))
    return marks


def add_mark(node: Any, kind: str, frame: int) -> None:
    """Fill the first unused row with a mark at the centre of the image, for the artist to drag."""
    if node.input(0) is None:
        raise PluginError("Connect the plate")
    rows = BOX_ROWS if kind == "box" else POINT_ROWS
    row = next((row for row in rows if node[f"{row}_kind"].value() == OFF), None)
    if row is None:
        raise PluginError(f"All {len(rows)} rows are in use; set one to {OFF}")
    plate_format = node.input(0).format()
    size = plate_format.width(), plate_format.height()
    fractions = (0.4, 0.6) if kind == "box" else (0.5,)
    values = {
        f"{row}_kind": kind,
        f"{row}_name": node["subject"].value().strip(),
        f"{row}_frame": frame,
        row: [round(fraction * length) for fraction in fractions for length in size],
    }
    for name, value in values.items():
        node[name].setValue(value)
        node[name].setVisible(True)
