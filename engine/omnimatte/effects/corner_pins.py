"""The JSON object of `omnimatte track` (docs/tracking.md)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from omnimatte.effects.canvas import Canvas
from omnimatte.imaging import Array, Box
from omnimatte.media.exr_reader import LayerSequence


def _project_corners(box: Box, homographies: Iterable[Array], target_height: int) -> list[list[list[float]]]:
    """Return the corners of `box` under each homography in NUKE's coordinates: from the bottom left, with y up."""
    left, top, right, bottom = np.subtract(box, 0.5)
    outline = np.array([[left, bottom, 1], [right, bottom, 1], [right, top, 1], [left, top, 1]])
    projected = outline @ np.array([*homographies]).transpose(0, 2, 1)
    points = projected[..., :2] / projected[..., 2:] + 0.5
    return np.round(points * [1, -1] + [0, target_height], 4).tolist()


def _describe_shot(shot: LayerSequence, reference_frame: int) -> dict[str, Any]:
    return {
        "first": shot.frames[0],
        "last": shot.frames[-1],
        "reference": reference_frame,
        "size": list(shot.header.size),
        "pixel_aspect": shot.header.pixel_aspect,
        "relights": bool(shot.header.names) and shot.header.has_illumination_passes,
        "overlays": shot.has_overlays,
    }


def describe_camera_track(shot: LayerSequence, reference_frame: int | None) -> dict[str, Any]:
    """Return each frame's corners on the canvas and on the reference frame, by the camera's homographies."""
    canvas, frame_box = Canvas.from_shot(shot, reference_frame), Box(0, 0, *shot.header.size)
    to_canvas = np.array([*canvas.homographies.values()])
    to_reference = np.linalg.inv(canvas.homographies[canvas.reference_frame]) @ to_canvas
    return _describe_shot(shot, canvas.reference_frame) | {
        "canvas_size": list(canvas.size),
        "on_canvas": _project_corners(frame_box, to_canvas, canvas.size.height),
        "on_reference": _project_corners(frame_box, to_reference, frame_box.bottom),
    }


def describe_plane_track(
    shot: LayerSequence, reference_frame: int, to_key_frame: dict[int, Array], region_box: Box
) -> dict[str, Any]:
    """Return the same keys for one plane, and the corners of `region_box` in each frame.

    `to_key_frame` holds a float64 (3, 3) homography for each tracked frame, to the frame that has `region_box`.
    """
    first, last, frame_box = min(to_key_frame), max(to_key_frame), Box(0, 0, *shot.header.size)
    homographies = {frame: to_key_frame[min(max(frame, first), last)] for frame in shot.frames}
    stacked = np.array([*homographies.values()])
    corners = _project_corners(frame_box, np.linalg.inv(homographies[reference_frame]) @ stacked, frame_box.bottom)
    return _describe_shot(shot, reference_frame) | {
        "canvas_size": list(frame_box.size),
        "on_canvas": corners,
        "on_reference": corners,
        "region": _project_corners(region_box, np.linalg.inv(stacked), frame_box.bottom),
        "tracked": [first, last],
    }
