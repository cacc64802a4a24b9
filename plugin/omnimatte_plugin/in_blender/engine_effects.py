"""The effect nodes that the engine renders, since stock nodes cannot fetch other frames of their input."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable

from bpy.types import Node, NodeTree
from bpy_extras.anim_utils import action_get_channelbag_for_slot

from .. import tasks
from ..errors import PluginError
from ..finishing import format_core_options
from ..launcher import Event, Job
from ..settings import build_jobs_options
from . import graph, split_node
from .effect_nodes import find_source_node
from .graph import GraphBuilder
from .properties import MAX_SPEED

_SPEED_PATH = "omnimatte.speed"


def _find_speed_curve(group: NodeTree) -> Any:
    """Return the F-curve of the group's speed, or None if it has no keyframes."""
    animation = group.animation_data
    if animation is None:
        return None
    if animation.drivers.find(_SPEED_PATH):
        raise PluginError("Speed has a driver, which cannot be evaluated for other frames; use keyframes")
    channel_bag = action_get_channelbag_for_slot(animation.action, animation.action_slot)
    curve = channel_bag and channel_bag.fcurves.find(_SPEED_PATH)
    return curve if curve and not curve.mute else None


def _format_speed_option(group: NodeTree, record: Event) -> str:
    """An animated speed is sampled on each frame that the engine integrates over, except within constant runs."""
    curve, offset = _find_speed_curve(group), group.omnimatte.offset
    if curve is None:
        speed = group.omnimatte.speed
        return f"--speed={speed:.6g}" if speed >= 0 else f"--speed-curve={record['first']}={speed:.6g}"
    frames = range(record["first"] + min(offset, 0), max(record["first"] + offset, record["last"]) + 1)
    speeds = [f"{min(max(curve.evaluate(frame), -MAX_SPEED), MAX_SPEED):.6g}" for frame in frames]
    keys = [
        f"{frame}={speeds[index]}"
        for index, frame in enumerate(frames)
        if index == 0 or len(set(speeds[index - 1 : index + 2])) > 1
    ]
    return f"--speed-curve={','.join(keys)}"


def _format_finishing_options(properties: Any) -> list[str]:
    def get_component(key: str, index: int) -> float:
        value = getattr(properties, key)
        return value if isinstance(value, float) else value[index]

    return format_core_options(get_component)


def build_engine_request(node: Node) -> list[str]:
    """Return the name of the layers' version, followed by the options of `omnimatte effect`. Saved files hold it."""
    properties, source_group = node.node_tree.omnimatte, find_source_node(node).node_tree
    if properties.kind == "strobe":
        options = [f"--interval={properties.interval}"]
    else:
        speed_option = _format_speed_option(node.node_tree, split_node.read_record(source_group))
        options = [f"--offset={properties.offset}", speed_option]
        if properties.interpolation != "nearest":
            options.append(f"--interpolation={properties.interpolation}")
    if properties.layer:
        options.append(f"--layer={properties.layer}")
    return [split_node.require_result_directory(source_group).name, *options, *_format_finishing_options(properties)]


def is_stale(node: Node) -> bool:
    """Return whether the engine rendered this effect from other layers or settings than it has now."""
    return split_node.read_record(node.node_tree).get("request") != build_engine_request(node)


def prepare_render(node: Node) -> Callable[[Job], Event]:
    """Return the task that renders an engine effect. Its result is for `show_render`."""
    graph.make_single_user(node)
    layers_directory = split_node.require_result_directory(find_source_node(node).node_tree)
    kind, request = graph.get_kind(node), build_engine_request(node)
    options = [*request[1:], *build_jobs_options(node.node_tree.omnimatte.jobs)]
    return lambda job: {**tasks.render_effect(job, layers_directory, kind, options), "request": request}


def show_render(group: NodeTree, result: Event) -> None:
    pattern, first, last = Path(result["path"]), result.get("first", 1), result.get("last", 1)
    image = graph.load_exr(pattern.with_name(pattern.name.replace("####", f"{first:04d}")), "first" in result)
    builder = GraphBuilder(group)
    builder.connect_outputs({"Image": builder.add_result_image(image, first, last).outputs["Image"]})
    group.omnimatte.result = json.dumps({"request": result["request"]})
