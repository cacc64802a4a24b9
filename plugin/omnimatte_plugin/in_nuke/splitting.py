"""The buttons of the Omnimatte node."""

from __future__ import annotations

from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Callable, Sequence

from .. import results, settings, tasks, versions
from ..errors import PluginError
from ..launcher import Event, Job
from ..node_cache import Renderer
from ..request import Request, compute_digest
from . import effects, knobs, marks, picker, rendering, trees, upgrade
from .knobs import FARM_KNOB, RESULT_KNOB
from .layout import PART_SUFFIXES, SLOTS
from .nuke_api import NukeSession

Task = Callable[[Job, Request, Renderer], Event]


def _compute_inputs_digest(session: NukeSession, node: Any) -> str:
    upstream_digest = session.compute_upstream_digest(node)
    return compute_digest(repr([upstream_digest, node["mask_channel"].value(), bool(node["clean_alpha"].value())]))


def _start_task(session: NukeSession, node: Any, task: Task, on_result: Callable[[Any, Any, Event], None]) -> None:
    """Run `task` on the node's current settings and inputs, and then `on_result(session, node, result)`."""
    request = knobs.build_request(session, node)
    create_renderer = rendering.prepare_renderer(session, node, knobs.get_input_numbers(node))
    inputs_digest = _compute_inputs_digest(session, node)

    def run_task(job: Job) -> Event:
        return {**task(job, request, create_renderer(job)), "inputs": inputs_digest}

    session.run_job(node, run_task, partial(on_result, session, node))


def _get_approved_directory(node: Any) -> Path | None:
    return results.get_approved_directory(knobs.read_record(node, RESULT_KNOB), knobs.get_result_directory(node))


def _get_update_error(session: NukeSession, node: Any) -> str:
    approved_record = results.get_approved_record(knobs.read_record(node, RESULT_KNOB))
    return tasks.get_update_error(knobs.build_request(session, node), approved_record)


def split_shot(session: NukeSession, node: Any, fit_minutes: float | None = None) -> None:
    task = partial(tasks.split_shot, base_directory=_get_approved_directory(node), fit_minutes=fit_minutes)
    _start_task(session, node, task, _show_full_result)


def fit_and_split(session: NukeSession, node: Any) -> None:
    split_shot(session, node, node["minutes"].value())


def try_frame(session: NukeSession, node: Any) -> None:
    base_directory = None if _get_update_error(session, node) else _get_approved_directory(node)
    task = partial(tasks.try_frame, base_directory=base_directory, frame=session.get_frame())
    _start_task(session, node, task, _show_result)


def update_frames(session: NukeSession, node: Any) -> None:
    base_directory, error = _get_approved_directory(node), _get_update_error(session, node)
    if error or base_directory is None:
        raise PluginError(error or "Split the shot first")
    frames = knobs.read_frame_range(node, "update_first", "update_last")
    _start_task(session, node, partial(tasks.update_frames, base_directory=base_directory, frames=frames), _show_result)


def discard_try(session: NukeSession, node: Any) -> None:
    record = knobs.read_record(node, RESULT_KNOB)
    if "tried" in record:
        _show_record(session, node, _get_approved_directory(node), results.get_approved_record(record))


def create_farm_job(session: NukeSession, node: Any) -> None:
    task = partial(tasks.create_farm_job, base_directory=_get_approved_directory(node))
    _start_task(session, node, task, _record_farm_job)


def _record_farm_job(session: NukeSession, node: Any, farm_record: Event) -> None:
    knobs.write_record(node, FARM_KNOB, farm_record)
    node["status"].setValue(f"Waiting for the farm: submit {farm_record['name']}/job")
    watch_farm_job(session, node)


def watch_farm_job(session: NukeSession, node: Any) -> None:
    """Load the result of the node's pending farm job, if it has one, when every frame exists."""
    farm_record = knobs.read_record(node, FARM_KNOB)
    if not farm_record:
        return

    def on_frames_complete(current_node: Any) -> None:
        if knobs.read_record(current_node, FARM_KNOB) == farm_record:
            load_farm_result(session, current_node)
        else:
            watch_farm_job(session, current_node)

    directory = knobs.get_node_directory(session, node) / farm_record["name"]
    is_complete = partial(versions.has_all_frames, directory, farm_record["first"], farm_record["last"])
    session.call_when_ready(node, is_complete, on_frames_complete)


def load_farm_result(session: NukeSession, node: Any) -> None:
    farm_record, node_directory = knobs.read_record(node, FARM_KNOB), knobs.get_node_directory(session, node)
    if not farm_record:
        raise PluginError("Nothing is on the farm; press Farm first")
    task = partial(tasks.load_farm_result, node_directory=node_directory, farm_record=farm_record)
    session.run_job(node, task, partial(_show_full_result, session, node))


def _show_full_result(session: NukeSession, node: Any, result: Event) -> None:
    knobs.write_record(node, FARM_KNOB, {})  # an earlier farm job must not replace this result
    _show_result(session, node, result)


def _show_result(session: NukeSession, node: Any, result: Event) -> None:
    record = results.build_record(result, knobs.read_record(node, RESULT_KNOB))
    _show_record(session, node, Path(result["folder"]), record)


def _show_record(session: NukeSession, node: Any, directory: Path | None, record: Event) -> None:
    """Point the node, and the effects that use its layers, at `directory`. None resets it to having no result."""
    previous_directory, previous_record = knobs.get_result_directory(node), knobs.read_record(node, RESULT_KNOB)
    layers = record.get("layers", [])
    knobs.write_record(node, RESULT_KNOB, record)
    if directory is not None:
        node["result"].setValue((directory / f"{'layers' if layers else 'matte'}.####.exr").as_posix())
        node["result_first"].setValue(record["first"])
        node["result_last"].setValue(record["last"])
    for slot, name in zip_longest(SLOTS, layers[: len(SLOTS)]):
        for suffix in PART_SUFFIXES:
            knobs.set_layer(session, node[f"layer{slot}{suffix}"], name and name + suffix)
    if node.knob("uncertainty_channel") is not None:  # an object of that name replaces the part
        node["uncertainty_channel"].setValue("none" if "uncertainty" in layers else "uncertainty.alpha")
    knobs.set_menu_items(node["layer"], layers or ["matte"])
    node["count"].setValue(len(layers) or int(directory is not None))
    node["matted"].setValue(int(not layers))
    node["show_preview"].setValue(False)
    node["status"].setValue(results.format_status(record) if record else "Not split yet")
    node["doubts"].setValue(", ".join(map(results.format_check, record.get("checks", ()))) or "none")
    _show_check_box(node, None)
    update_stale_warning(session, node)
    if upgrade.is_current(node):  # a farm's result is also loaded into a node that no button has upgraded
        picker.refresh_rows(node)
    if previous_directory and directory:
        for group in session.list_sibling_groups(node):
            uses_result = group.knob("loaded") and group["loaded"].value() == previous_directory.as_posix()
            if uses_result and (layers or effects.can_load_matte(group)):
                effects.reload_layers(session, upgrade.upgrade_node(session, group), directory, layers)
    results.discard_try_directory(previous_record, previous_directory)


def update_stale_warning(session: NukeSession, node: Any) -> None:
    record = knobs.read_record(node, RESULT_KNOB)
    try:
        signature: str | None = knobs.build_request(session, node).signature
    except PluginError:
        signature = None
    has_same_inputs = record.get("inputs") == _compute_inputs_digest(session, node)
    warning = results.format_stale_warning(record, signature, has_same_inputs)
    text = f"<font color=orange>{warning}</font>" if warning else " "
    if node["stale"].value() != text:  # setting the knob runs the callback that calls this function
        node["stale"].setValue(text)


def show_next_check(session: NukeSession, node: Any) -> None:
    """Go to the worst frame of the next range to check, and make that the range to update."""
    checks = knobs.read_record(node, RESULT_KNOB).get("checks")
    if not checks:
        raise PluginError("No frame is in doubt")
    check = next((check for check in checks if check["worst"] > session.get_frame()), checks[0])
    session.set_frame(check["worst"])
    node["update_first"].setValue(check["first"])
    node["update_last"].setValue(check["last"])
    _show_check_box(node, check.get("box"))


def _show_check_box(node: Any, box: Sequence[int] | None) -> None:
    """Outline `box` in the viewer, or hide the outline for None. `box` is in pixels from the top left corner."""
    if node.knob("check_box") is None:  # a node from before 0.14.0
        return
    node["check_box"].setVisible(box is not None)
    if box is not None:
        (left, top, right, bottom), height = box, node.format().height()
        node["check_box"].setValue([left, height - bottom, right, height - top])


def preview_selection(session: NukeSession, node: Any) -> None:
    if node.input(0) is None or not knobs.build_request(session, node).marks:
        raise PluginError("Connect the plate, and add a click or a box")
    _start_task(session, node, partial(tasks.preview_selection, frame=session.get_frame()), _show_preview)


def _show_preview(_session: NukeSession, node: Any, result: Event) -> None:
    node["preview_file"].setValue(Path(result["path"]).as_posix())
    node["preview_frame"].setValue(result["frame"])
    node["previewed"].setValue(1)
    node["show_preview"].setValue(True)


def add_mark(kind: str, session: NukeSession, node: Any) -> None:
    marks.add_mark(node, kind, session.get_frame())


def paste_break_out(session: NukeSession, node: Any) -> None:
    knobs.require_layers_directory(node)
    session.paste_script(node, trees.build_break_out_script(node["layer"].values()), as_branch=True)


def export_track(session: NukeSession, node: Any) -> None:
    directory, frame = knobs.require_layers_directory(node), session.get_frame()
    reference_frame = frame if frame in knobs.read_frame_range(node, "result_first", "result_last") else None

    def paste_corner_pin(track: Event) -> None:
        session.paste_script(node, trees.build_corner_pin_script(track))

    session.run_job(node, lambda job: tasks.read_track(job, directory, reference_frame), paste_corner_pin)


def refresh_presets(session: NukeSession, node: Any) -> None:
    def set_items(presets: Event) -> None:
        knobs.set_menu_items(node["preset"], list(presets), keep_missing=True)

    session.run_job(node, tasks.list_presets, set_items, silent=True)


def save_preset(session: NukeSession, node: Any) -> None:
    name, options = session.get_text_input("Name of the new preset").strip(), knobs.read_options(node)

    def select_preset(presets: Event) -> None:
        node["preset"].setValues(list(presets))
        node["preset"].setValue(name)
        node["object_only"].setValue(False)
        for setting in settings.SETTINGS:
            node[setting.key].setValue(settings.FROM_PRESET if setting.choices else 0)

    if name:
        session.run_job(node, lambda job: tasks.save_preset(job, name, options), select_preset)
