"""A fit's preview and loss plot."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from omnimatte.imaging import Array
from omnimatte.media.image_writer import ImageFormat, write_image

from omnimatte_export.fit.batches import BatchBuilder
from omnimatte_export.fit.objective import Objective

_PREVIEW_FRAME_COUNT = 5
_PREVIEW_GREEN = (-0.3, 0.2, -0.3)  # in network colours
_PLOT_WIDTH, _PLOT_HEIGHT, _PLOT_MARGIN, _LEGEND_SPACING = 800, 450, 60, 130  # in pixels
_MIN_EXPONENT, _MAX_EXPONENT = -4, 1  # of the plot's logarithmic axis
_GRID_COLOUR = (220, 220, 220)
_TERM_COLOURS = ((31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40), (148, 103, 189), (140, 86, 75))


def _write_jpeg(path: Path, pixels: Array) -> None:
    """`pixels` is uint8 (height, width, 3) RGB."""
    write_image(path, pixels / np.float32(255), ImageFormat(), [], "omnimatte-train fit")


@torch.no_grad()
def write_preview(objective: Objective, batch_builder: BatchBuilder, frame_count: int, path: Path) -> None:
    """Write a row for each of a few frames: plate, composite, background, then each layer's alpha and it over green."""
    rows = []
    for frame_index in np.unique(np.linspace(0, frame_count - 1, _PREVIEW_FRAME_COUNT).round().astype(int)).tolist():
        batch = batch_builder.build([[frame_index]])
        rendering = objective.render(batch)
        green = batch.colours.new_tensor(_PREVIEW_GREEN)[:, None, None].expand_as(batch.colours)
        panels = [batch.colours, rendering.composite, rendering.background]
        for layer in rendering.layers:
            colours, alpha = layer[:, :3], layer[:, 3:]
            panels += [(2 * alpha - 1).expand_as(green), torch.lerp(green, colours, alpha)]
        rows.append(torch.cat(panels, 3)[0])
    sheet = (torch.cat(rows, 1).clamp(-1, 1) * 127.5 + 127.5).byte()
    _write_jpeg(path, sheet.permute(1, 2, 0).contiguous().cpu().numpy())


def _draw_label(image: Array, text: str, x: float, y: float, colour: Sequence[int] = (0, 0, 0)) -> None:
    cv2.putText(image, text, (int(x), int(y)), cv2.FONT_HERSHEY_SIMPLEX, 0.45, tuple(colour), 1, cv2.LINE_AA)


def _to_plot_row(value: float) -> int:
    exponent = np.log10(max(value, 10.0**_MIN_EXPONENT))
    return round(_PLOT_MARGIN + _PLOT_HEIGHT * (_MAX_EXPONENT - exponent) / (_MAX_EXPONENT - _MIN_EXPONENT))


def write_loss_plot(history: Sequence[tuple[int, dict[str, float]]], path: Path) -> None:
    """Plot each unweighted term against the step. `history` has pairs of a step and its terms."""
    image = np.full((_PLOT_HEIGHT + 2 * _PLOT_MARGIN, _PLOT_WIDTH + 2 * _PLOT_MARGIN, 3), 255, np.uint8)
    for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1):
        row = _to_plot_row(10.0**exponent)
        cv2.line(image, (_PLOT_MARGIN, row), (_PLOT_MARGIN + _PLOT_WIDTH, row), _GRID_COLOUR)
        _draw_label(image, f"{10.0**exponent:g}", 10, row + 5)
    last_step, term_names = history[-1][0], list(history[0][1])
    _draw_label(image, f"step {last_step}", _PLOT_WIDTH - _PLOT_MARGIN / 2, _PLOT_HEIGHT + 1.5 * _PLOT_MARGIN)
    for term_index, (name, colour) in enumerate(zip(term_names, _TERM_COLOURS, strict=False)):
        points = [
            (_PLOT_MARGIN + _PLOT_WIDTH * step // last_step, _to_plot_row(terms[name]))
            for step, terms in history
            if name in terms
        ]
        cv2.polylines(image, [np.array(points, np.int32)], False, colour, 1, cv2.LINE_AA)
        _draw_label(image, name, _PLOT_MARGIN + _LEGEND_SPACING * term_index, _PLOT_MARGIN / 2, colour)
    _write_jpeg(path, image)
