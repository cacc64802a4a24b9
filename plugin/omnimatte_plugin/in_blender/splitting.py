"""The operators that try, split and update a shot, and send it to the farm."""

import json
from functools import partial
from pathlib import Path
from typing import Any, Callable, Optional

import bpy
from bpy.props import BoolProperty, IntProperty
from bpy.types import Context, Node, NodeTree

from .. import results, settings, tasks, tooltips, versions
from ..errors import PluginError
from ..launcher import Event, Job
from ..node_cache import NodeCache, Renderer
from ..request import Request
from . import effect_nodes, graph, jobs, requests, split_node
from .operators import JobOperator, NodeOperator

FARM_POLL_SECONDS = 10


def _add_track(job: Job, result: Event, matte_plate: Optional[Path] = None) -> Event:
    """Return `result` with its camera `track`, or that track's `error`: the layers are usable without one.

    A matte's track is measured on the directory `matte_plate`, and is empty without that.
    """
    try:
        has_track = result["layers"] or matte_plate
        track = tasks.read_track(job, Path(result["folder"]), plate_directory=matte_plate) if has_track else {}
    except PluginError as error:
        job.report_progress(1, job.message)  # raises if the error was a cancel
        track = {"error": str(error)}
    return {**result, "track": track}


def show_record(group: NodeTree, directory: Optional[Path], record: Event) -> None:
    """Point the node at the result in `directory`, and rebuild the live effects that it feeds."""
    split_node.show_record(group, directory, record)
    if record:
        for node in graph.find_group_users(group):
            effect_nodes.refresh_effects(node)


def _show_result(group: NodeTree, result: Event) -> None:
    show_record(group, Path(result["folder"]), results.build_record(result, split_node.read_record(group)))


def _show_full_result(group: NodeTree, result: Event) -> None:
    group.omnimatte.sent = ""  # an earlier farm job must not replace this result
    _show_result(group, result)


def _get_update_error(context: Context, node: Node) -> str:
    approved_record = results.get_approved_record(split_node.read_record(node.node_tree))
    return tasks.get_update_error(requests.build_request(context.scene, node), approved_record)


def _prepare_task(context: Context, node: Node, task: requests.Task) -> Callable[[Job], Event]:
    request = requests.build_request(context.scene, node)
    requests.check_output_links(node)
    return requests.prepare_task(context.scene, node, request, task)


class _SplitOperator(JobOperator):
    def start_task(
        self, context: Context, node: Node, task: requests.Task, on_result: jobs.ResultHandler = _show_result
    ) -> None:
        tracks_matte = node.node_tree.omnimatte.mode != settings.SPLIT and node.node_tree.omnimatte.track_camera

        def run_and_track(job: Job, request: Request, renderer: Renderer) -> Event:
            matte_plate = NodeCache(request).inputs_directory / "plate" if tracks_matte else None
            return _add_track(job, task(job, request, renderer), matte_plate)

        run_task = _prepare_task(context, node, run_and_track)  # first, as it gives a duplicated node its own group
        jobs.start_job(node.node_tree, run_task, on_result, self.wait)


class Split(_SplitOperator, bpy.types.Operator):
    """Find the layers, or the matte. You can keep working while it runs"""

    bl_idname, bl_label = "omnimatte.split", "Split"
    fit: BoolProperty(name="Fit", description=tooltips.FIT, options={"SKIP_SAVE"})

    @classmethod
    def description(cls, _context: Context, properties: Any) -> str:
        return tooltips.FIT if properties.fit else ""

    def run_action(self, context: Context, node: Node) -> None:
        fit_minutes = node.node_tree.omnimatte.minutes if self.fit else None
        task = partial(
            tasks.split_shot, base_directory=split_node.get_approved_directory(node.node_tree), fit_minutes=fit_minutes
        )
        self.start_task(context, node, task, _show_full_result)


class ThisFrame(_SplitOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.this_frame", "This Frame", tooltips.THIS_FRAME

    def run_action(self, context: Context, node: Node) -> None:
        base_directory = None if _get_update_error(context, node) else split_node.get_approved_directory(node.node_tree)
        task = partial(tasks.try_frame, base_directory=base_directory, frame=context.scene.frame_current)
        self.start_task(context, node, task)


class DiscardTry(NodeOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.discard_try", "Discard Try", tooltips.DISCARD_TRY

    def run_action(self, context: Context, node: Node) -> None:
        if jobs.is_rendering():
            raise PluginError("Blender is rendering; press Discard Try when it has finished")
        record = split_node.read_record(node.node_tree)
        if "tried" in record:
            show_record(
                node.node_tree, split_node.get_approved_directory(node.node_tree), results.get_approved_record(record)
            )


class Update(_SplitOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.update", "Update", tooltips.UPDATE

    def run_action(self, context: Context, node: Node) -> None:
        base_directory, error = split_node.get_approved_directory(node.node_tree), _get_update_error(context, node)
        if error or base_directory is None:
            raise PluginError(error or "Split the shot first")
        properties = node.node_tree.omnimatte
        frames = range(properties.update_first, properties.update_last + 1)
        self.start_task(context, node, partial(tasks.update_frames, base_directory=base_directory, frames=frames))


class GoToCheck(NodeOperator, bpy.types.Operator):
    """Go to the worst frame of this range, and make it the one to update"""

    bl_idname, bl_label = "omnimatte.go_to_doubt", "Go to Frames in Doubt"
    index: IntProperty(min=0)

    def run_action(self, context: Context, node: Node) -> None:
        checks = split_node.read_record(node.node_tree).get("checks", ())
        if self.index >= len(checks):
            raise PluginError("No frame is in doubt")
        properties, check = node.node_tree.omnimatte, checks[self.index]
        properties.update_first, properties.update_last = check["first"], check["last"]
        context.scene.frame_set(check["worst"])


class Farm(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.farm", "Farm", tooltips.FARM

    def run_action(self, context: Context, node: Node) -> None:
        def record_farm_job(group: NodeTree, farm_record: Event) -> None:
            group.omnimatte.sent = json.dumps(farm_record)

        task = partial(tasks.create_farm_job, base_directory=split_node.get_approved_directory(node.node_tree))
        run_task = _prepare_task(context, node, task)
        jobs.start_job(node.node_tree, run_task, record_farm_job, self.wait)


def _load_farm_result(node: Node, wait: bool) -> None:
    node_directory, farm_record = requests.get_node_directory(node), json.loads(node.node_tree.omnimatte.sent)

    def run_task(job: Job) -> Event:
        return _add_track(job, tasks.load_farm_result(job, node_directory, farm_record))

    jobs.start_job(node.node_tree, run_task, _show_full_result, wait)


class PickUp(JobOperator, bpy.types.Operator):
    bl_idname, bl_label, bl_description = "omnimatte.pick_up", "Pick Up", tooltips.PICK_UP

    def run_action(self, context: Context, node: Node) -> None:
        if not node.node_tree.omnimatte.sent:
            raise PluginError("Nothing is on the farm; press Farm first")
        _load_farm_result(node, self.wait)


def poll_farm_jobs() -> float:
    """A timer that loads each complete farm result. Returns the seconds until its next call."""
    for group in bpy.data.node_groups:
        is_pending = group.type == "COMPOSITING" and group.omnimatte.kind == settings.SPLIT and group.omnimatte.sent
        if not is_pending or group.session_uid in jobs.running or group.session_uid in jobs.errors:
            continue
        farm_record = json.loads(group.omnimatte.sent)
        for node in graph.find_group_users(group)[:1]:
            try:
                directory = requests.get_node_directory(node) / farm_record["name"]
                if versions.has_all_frames(directory, farm_record["first"], farm_record["last"]):
                    _load_farm_result(node, wait=False)
            except (PluginError, OSError) as error:
                jobs.errors[group.session_uid] = str(error)
    return FARM_POLL_SECONDS


CLASSES = (Split, ThisFrame, DiscardTry, Update, GoToCheck, Farm, PickUp)
