"""The camera track as homographies and keyframed Corner Pin nodes."""

from __future__ import annotations

from typing import Iterable, Sequence

from bpy.types import Node, NodeSocket
from mathutils import Matrix, Vector

from ..errors import PluginError
from ..launcher import Event
from . import graph

_CORNERS = {"Lower Left": (0, 0), "Lower Right": (1, 0), "Upper Right": (1, 1), "Upper Left": (0, 1)}


def require_track(track: Event) -> None:
    if "error" in track:
        raise PluginError(f"There is no camera track: {track['error']}")


def compute_homography(corners: Sequence[Sequence[float]], size: Sequence[float]) -> Matrix:
    """Return the 3x3 homography from the unit square to `corners` divided by `size`.

    `corners` are four x, y pairs in pixels, anticlockwise from the bottom left.
    """
    origin, right, opposite, top = (Vector((x / size[0], y / size[1], 1)) for x, y in corners)
    # The homogeneous scales at which right + top - origin = opposite.
    right_scale, top_scale, origin_scale = Matrix((right, top, -origin)).transposed().inverted() @ opposite
    translation = origin_scale * origin
    columns = (right_scale * right - translation, top_scale * top - translation, translation)
    return Matrix(columns).transposed() * (1 / origin_scale)


def insert_keyframes(socket: NodeSocket, first_frame: int, values: Iterable[Sequence[float]]) -> None:
    for frame, value in enumerate(values, first_frame):
        socket.default_value = value
        socket.keyframe_insert("default_value", frame=frame)


def add_corner_pin(sibling: Node, track: Event, stabilize: bool) -> Node:
    """Add a Corner Pin that maps the reference frame into each frame, or the other way to `stabilize`."""
    require_track(track)
    homographies = [compute_homography(corners, track["size"]) for corners in track["on_reference"]]
    if not stabilize:
        homographies = [homography.inverted() for homography in homographies]
    trajectories = {
        name: [homography @ Vector((*corner, 1)) for homography in homographies] for name, corner in _CORNERS.items()
    }
    if any(point.z <= 0 for points in trajectories.values() for point in points):  # behind the camera
        raise PluginError("The camera turns too far for a corner pin; split a shorter range")
    node = sibling.id_data.nodes.new("CompositorNodeCornerPin")
    node.label = f"{'Stabilize to' if stabilize else 'Match-move from'} {track['reference']}"
    node.location = sibling.location + Vector((260, -300))
    graph.select_only(node)
    for name, points in trajectories.items():
        insert_keyframes(node.inputs[name], track["first"], (point.xy / point.z for point in points))
    return node
