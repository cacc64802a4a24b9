"""The running jobs of all nodes. A timer polls them, since only the main thread may access Blender's data."""

from __future__ import annotations

import sys
import textwrap
import traceback
from pathlib import Path
from typing import Any, Callable, NamedTuple

import bpy
from bpy.types import NodeTree

from .. import tasks
from ..errors import CancelledError, PluginError
from ..launcher import Event, Job

ResultHandler = Callable[[NodeTree, Event], None]
POLL_SECONDS = 0.2


class RunningJob(NamedTuple):
    job: Job
    on_result: ResultHandler
    is_preemptible: bool  # a preview, which the next preview cancels


# By the node group's `session_uid`, which outlasts undo and renaming.
running: dict[int, RunningJob] = {}
errors: dict[int, str] = {}
_presets_job: Job | None = None


def _create_job(task: Callable[[Job], Event]) -> Job:
    return Job(task, Path(bpy.app.binary_path or sys.executable).parent)


def _start_polling() -> None:
    if not bpy.app.timers.is_registered(poll_jobs):
        bpy.app.timers.register(poll_jobs, first_interval=POLL_SECONDS)


def is_busy(group: NodeTree) -> bool:
    """Return whether `group` has a job that a preview may not cancel."""
    return group.session_uid in running and not running[group.session_uid].is_preemptible


def is_rendering() -> bool:
    """Return whether a render or the compositor is running. Removing an image that it reads can crash Blender."""
    return bpy.app.is_job_running("RENDER") or bpy.app.is_job_running("COMPOSITE")


def start_job(
    group: NodeTree, task: Callable[[Job], Event], on_result: ResultHandler, wait: bool, is_preemptible: bool = False
) -> None:
    """Cancel any job of `group`, and start `task`. With `wait`, run it in this thread and raise its error."""
    job = _create_job(task)
    if group.session_uid in running:
        running.pop(group.session_uid).job.cancel()
    errors.pop(group.session_uid, None)
    if wait:
        job.run()
        if job.error:
            raise job.error
        on_result(group, job.result)
    else:
        running[group.session_uid] = RunningJob(job, on_result, is_preemptible)
        job.start()
        _start_polling()


def get_presets_job(refresh: bool = False) -> Job:
    """Return the job that lists the presets. Until it finishes, its result is the previous list, or empty."""
    global _presets_job
    if _presets_job is None or (refresh and _presets_job.finished.is_set()):
        previous_result = _presets_job.result if _presets_job else {}
        _presets_job = _create_job(tasks.list_presets)
        _presets_job.result = previous_result
        _presets_job.start()
        _start_polling()
    return _presets_job


def call_in_window(function: Callable[[], object]) -> None:
    """Call `function` with a window in the context, which a timer lacks. In background mode, skip it."""
    if not bpy.app.background:
        with bpy.context.temp_override(window=bpy.context.window_manager.windows[0]):
            function()


def _show_error(message: str) -> None:
    print("Omnimatte:", message, file=sys.stderr)

    def draw_popup(menu: Any, _context: Any) -> None:
        for line in textwrap.wrap(message, 90):
            menu.layout.label(text=line, translate=False)

    call_in_window(lambda: bpy.context.window_manager.popup_menu(draw_popup, title="Omnimatte", icon="ERROR"))


def _finish_job(uid: int, job: Job, on_result: ResultHandler) -> None:
    group = next((group for group in bpy.data.node_groups if group.session_uid == uid), None)
    if group is None or isinstance(job.error, CancelledError):
        return
    try:
        if job.error:
            raise job.error
        on_result(group, job.result)
        call_in_window(lambda: bpy.ops.ed.undo_push(message="Omnimatte"))
    except Exception as error:
        if not isinstance(error, PluginError):
            traceback.print_exc()
        errors[uid] = str(error)
        _show_error(str(error))


def poll_jobs() -> float | None:
    """Apply the results of finished jobs, and redraw. Return the seconds until the next poll, or None to stop."""
    is_listing_presets = _presets_job is not None and not _presets_job.finished.is_set()
    for uid, (job, on_result, _) in list(running.items()):
        if job.finished.is_set() and not is_rendering():
            del running[uid]
            _finish_job(uid, job, on_result)
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.type == "NODE_EDITOR":
                area.tag_redraw()
    return POLL_SECONDS if running or is_listing_presets else None


@bpy.app.handlers.persistent
def cancel_all_jobs(*_arguments: Any) -> None:
    """Called when the blend file is closed, or the extension is disabled."""
    for running_job in running.values():
        running_job.job.cancel()
    running.clear()
    errors.clear()
    if bpy.app.timers.is_registered(poll_jobs):
        bpy.app.timers.unregister(poll_jobs)
