"""The operators of the Insert node, which run the engine's trackers."""

import json
from pathlib import Path

import bpy
from bpy.props import BoolProperty
from bpy.types import Context, Node, NodeTree

from .. import results, tasks, tooltips
from ..errors import PluginError
from ..launcher import Event, Job
from ..node_cache import Renderer
from . import corner_pin, effect_nodes, graph, insert_nodes, jobs, requests, split_node
from .operators import JobOperator
from .properties import INSERT


def _require_layers_directory(node: Node) -> Path:
    """Return the approved version of the Omnimatte node that feeds `node`. It must have the reference frame."""
    source_group, reference = effect_nodes.find_source_node(node).node_tree, node.node_tree.omnimatte.reference_frame
    directory = split_node.get_approved_directory(source_group)
    if directory is None:
        raise PluginError("Split the shot first")
    record = results.get_approved_record(split_node.read_record(source_group))
    if not record["first"] <= reference <= record["last"]:
        raise PluginError(f"The reference frame {reference} is outside the layers, {record['first']}-{record['last']}")
    return directory


def format_motion_warning(node: Node) -> str:
    """Return why the Insert `node` needs Compute Motion, or ""."""
    motion, layers_directory = insert_nodes.read_motion(node.node_tree), _require_layers_directory(node)
    if not motion:
        return "The insert is fixed to the frame: press Compute Motion"
    if motion["reference"] != node.node_tree.omnimatte.reference_frame:
        return f"Out of date: the motion is from frame {motion['reference']}"
    return "" if motion["layers"] == layers_directory.name else f"Out of date: the motion is of {motion['layers']}"


def show_motion(group: NodeTree, result: Event) -> None:
    """Point an Insert at the STMaps of `result`: that of `tasks.compute_stmaps`, with the name of its `layers`."""
    old_image = group.omnimatte.image
    group.omnimatte.image = insert_nodes.load_stmaps(Path(result["folder"]) / f"stmap.{result['first']:04d}.exr")
    group.omnimatte.motion = json.dumps({key: result[key] for key in ("first", "last", "reference", "layers")})
    for node in graph.find_group_users(group):
        effect_nodes.rebuild_live_effect(node, effect_nodes.find_source_node(node))
    graph.remove_unused_image(old_image)


class ComputeMotion(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.compute_motion", "Compute Motion", tooltips.COMPUTE_MOTION
    node_kinds = (INSERT,)

    def run_action(self, context: Context, node: Node) -> None:
        graph.make_single_user(node)
        layers_directory, previous = _require_layers_directory(node), split_node.get_result_directory(node.node_tree)
        reference, job_count = node.node_tree.omnimatte.reference_frame, node.node_tree.omnimatte.jobs

        def compute_stmaps(job: Job) -> Event:
            result = tasks.compute_stmaps(job, layers_directory, reference, job_count, previous)
            return {**result, "layers": layers_directory.name}

        jobs.start_job(node.node_tree, compute_stmaps, show_motion, self.wait)


class TrackRegion(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.track_region", "Plane Pin", tooltips.TRACK_REGION
    node_kinds = (INSERT,)
    stabilize: BoolProperty(name="Stabilize", description="Take the plane's motion out", options={"SKIP_SAVE"})

    def run_action(self, context: Context, node: Node) -> None:
        socket, stabilize = node.inputs[insert_nodes.REGION_INPUT.name], self.stabilize
        if not socket.is_linked:
            raise PluginError(f"Connect a mask of the plane, drawn on the reference frame, to {socket.name}")
        layers_directory, reference = _require_layers_directory(node), node.node_tree.omnimatte.reference_frame

        def track_region(job: Job, renderer: Renderer) -> Event:
            return {"track": tasks.track_region(job, layers_directory, renderer, reference)}

        def add_pin(group: NodeTree, result: Event) -> None:
            for user in graph.find_group_users(group)[:1]:
                corner_pin.add_corner_pin(user, result["track"], stabilize)

        graph.make_single_user(node)
        source = effect_nodes.find_source_node(node)
        run_task = requests.prepare_renderer(
            context.scene, source, {"region": socket}, layers_directory.parent, track_region
        )
        jobs.start_job(node.node_tree, run_task, add_pin, self.wait)


CLASSES = (ComputeMotion, TrackRegion)
