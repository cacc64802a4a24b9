"""The calls into the `nuke` module: rendering, editing the node graph, and moving work between threads."""

from __future__ import annotations

import html
import re
import tempfile
import threading
import time
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Callable, Sequence, cast

import nuke

from ..errors import CancelledError, HostBusyError, PluginError
from ..launcher import Event, Job
from ..request import compute_digest
from .script import COLUMN_WIDTH, ROW_HEIGHT

POLL_SECONDS, FARM_POLL_SECONDS = 0.2, 10
THREAD_NAME = "omnimatte"  # of the threads that end by queueing a call for the main thread
_NON_COMMERCIAL_WIDTH, _NON_COMMERCIAL_HEIGHT = 1920, 1080
# The lines of a node's script that affect no pixel.
_COSMETIC_KNOBS = re.compile(
    r"^\s*(name|label|selected|[xy]pos|tile_color|note_font\w*|postage_stamp|hide_input|toolbox|jobs)\b.*\n?", re.M
)


def run_with_error_dialog(function: Callable[[], None]) -> None:
    """Call `function`, and show its error in a dialog. Without a GUI the error is raised. A cancel is ignored."""
    try:
        function()
    except CancelledError:
        pass
    except Exception as error:
        if not nuke.GUI:
            raise
        nuke.message(f"Omnimatte: {html.escape(str(error), quote=False)}")


def has_node_limit() -> bool:
    """Return whether the licence lets Python access only about ten nodes, as Indie and Non-commercial do."""
    return bool(nuke.env["nc"] or nuke.env["indie"])


def _get_parent(node: nuke.Node) -> nuke.Group:
    path = node.fullName().rpartition(".")[0]
    return cast(nuke.Group, nuke.toNode(f"root.{path}")) if path else nuke.root()


def _deselect_all() -> None:
    """NUKE inserts new and pasted nodes after the selected one, where they take over its downstream links."""
    for node in nuke.selectedNodes():
        node.setSelected(False)


class NukeSession:
    """The running NUKE, with the jobs of its nodes. Methods run in the main thread, unless they say otherwise."""

    def __init__(self) -> None:
        # Full names of the nodes that have a job running, and of those that `call_when_ready` is polling for.
        self._busy_nodes: set[str] = set()
        self._poll_conditions: dict[str, Callable[[], bool]] = {}  # the latest one, by node name

    def get_script_path(self) -> Path | None:
        name = nuke.root().name()
        return None if name in ("", "Root") else Path(name)

    def get_frame(self) -> int:
        return int(nuke.frame())

    def set_frame(self, frame: int) -> None:
        nuke.frame(frame)

    def get_text_input(self, prompt: str) -> str:
        return nuke.getInput(prompt, "") or ""

    def add_layer(self, name: str, channels: Sequence[str]) -> None:
        nuke.Layer(name, list(channels))

    def list_sibling_groups(self, node: nuke.Node) -> list[nuke.Node]:
        return nuke.allNodes("Group", _get_parent(node))

    def list_selected_siblings(self, node: nuke.Node) -> list[nuke.Node]:
        with _get_parent(node):
            return [sibling for sibling in nuke.selectedNodes() if sibling.fullName() != node.fullName()]

    def check_render_size(self, plate: nuke.Node) -> None:
        """Raise if the licence does not allow `plate` to be rendered."""
        width, height = plate.format().width(), plate.format().height()
        if nuke.env["nc"] and (width > _NON_COMMERCIAL_WIDTH or height > _NON_COMMERCIAL_HEIGHT):
            raise PluginError(
                f"NUKE Non-commercial renders at most {_NON_COMMERCIAL_WIDTH}x{_NON_COMMERCIAL_HEIGHT}, "
                f"and the plate is {width}x{height}; reformat it"
            )

    def execute_write(self, write_name: str, frames: range) -> None:
        """Render `frames` of the Write whose full name is `write_name`, at full size and in the first view."""
        proxy = nuke.root()["proxy"]
        was_proxy = proxy.value()
        proxy.setValue(False)
        try:
            nuke.execute(f"root.{write_name}", frames[0], frames[-1], 1, nuke.views()[:1])
        except RuntimeError as error:
            message = f"frames {frames[0]}-{frames[-1]}: {error}"
            if str(error).startswith("Cancel"):
                raise CancelledError(message) from error
            raise (HostBusyError if "already exec" in str(error) else PluginError)(message) from error
        finally:
            proxy.setValue(was_proxy)

    def compute_upstream_digest(self, node: nuke.Node) -> str:
        """Return a digest of the knobs and links of all nodes that feed `node`, or "" under a node limit.

        Nodes are numbered in breadth-first order, so their names do not count. Saved scripts hold the digest.
        """
        if has_node_limit():
            return ""
        queue, indices, texts = [node], {node.fullName(): 0}, []
        for current in queue:
            sources = [current.input(number) for number in range(current.inputs())]
            if current is not node:
                sources += current.dependencies(nuke.EXPRESSIONS)
                if isinstance(current, nuke.Group):
                    sources += current.nodes()
                knob_text = current.writeKnobs(nuke.TO_SCRIPT | nuke.WRITE_NON_DEFAULT_ONLY)
                texts += [current.Class(), _COSMETIC_KNOBS.sub("", knob_text)]
            for source in filter(None, sources):
                if source.fullName() not in indices:
                    indices[source.fullName()] = len(queue)
                    queue.append(source)
            texts.append(repr([source and indices[source.fullName()] for source in sources]))
        return compute_digest("\n".join(texts))

    def create_node(
        self, node_class: str, sibling: nuke.Node, inputs: Sequence[nuke.Node] = (), column: int = -1, row: int = -1
    ) -> Any:
        """Return a new node that has `inputs`, at a grid position relative to `sibling`. The selection is kept."""
        with _get_parent(sibling):
            selection = nuke.selectedNodes()
            _deselect_all()
            node = nuke.createNode(node_class, inpanel=False)
            node.setSelected(False)
            for selected in selection:
                selected.setSelected(True)
        for number, source in enumerate(inputs):
            node.setInput(number, source)
        node.setXYpos(sibling.xpos() + column * COLUMN_WIDTH, sibling.ypos() + row * ROW_HEIGHT)
        return node

    def replace_node(self, old: nuke.Node, new: nuke.Node) -> None:
        """Give `new` the name, position, links and open panel of `old`, which stays beside it, unconnected."""
        name, x, y = old.name(), old.xpos(), old.ypos()
        for number in range(old.inputs()):
            new.setInput(number, old.input(number))
        for dependent in old.dependent(nuke.INPUTS | nuke.HIDDEN_INPUTS):
            for number in range(dependent.inputs()):
                source = dependent.input(number)
                if source is not None and source.fullName() == old.fullName():
                    dependent.setInput(number, new)
        for number in reversed(range(old.inputs())):
            old.setInput(number, None)
        old.setSelected(False)
        old.setName(f"{name}_old")
        old.setXYpos(x + COLUMN_WIDTH, y)
        new.setName(name)
        new.setXYpos(x, y)
        if nuke.GUI and old.shown():
            new.showControlPanel()

    def paste_script(self, node: nuke.Node, text: str, as_branch: bool = False) -> None:
        """Paste `text` into the group that holds `node`. `as_branch` connects its paste input to `node`, by a Dot."""
        with tempfile.TemporaryDirectory() as directory, _get_parent(node):
            path = Path(directory) / "omnimatte.nk"
            path.write_text(text, "utf-8")
            _deselect_all()
            if as_branch:  # a new Dot has no downstream links for the paste to take over
                self.create_node("Dot", node, [node], row=1).selectOnly()
            nuke.nodePaste(path.as_posix())

    def call_when_ready(self, node: nuke.Node, is_ready: Callable[[], bool], callback: Callable[[Any], None]) -> None:
        """Poll `is_ready` in a thread. Then pass `callback` the node of this name, if it exists and is idle.

        A later call for the same node ends the polling: an abandoned farm job never becomes ready.
        """
        name = node.fullName()

        def run_callback() -> None:
            current_node = nuke.toNode(f"root.{name}")
            if current_node is not None and current_node.knob("sent") is not None and name not in self._busy_nodes:
                callback(current_node)

        def wait_until_ready() -> None:
            while self._poll_conditions[name] is is_ready:
                if is_ready():
                    nuke.executeInMainThread(partial(run_with_error_dialog, run_callback))
                    return
                time.sleep(FARM_POLL_SECONDS)

        if nuke.GUI:
            self._poll_conditions[name] = is_ready
            threading.Thread(target=wait_until_ready, daemon=True).start()

    def call_when_idle(self, job: Job, function: Callable[[], None]) -> None:
        """From the thread of `job`, call `function` in the main thread, retrying while the artist is rendering."""
        while True:
            try:
                self._call_in_main_thread(function)
                return
            except HostBusyError:
                if not nuke.GUI:  # nothing else is running, so the wait would never end
                    raise
                job.report_progress(job.fraction, "waiting for NUKE")
                time.sleep(POLL_SECONDS)

    def _call_in_main_thread(self, function: Callable[[], None]) -> None:
        """Wait for `function`, with undo off, and raise its error, which NUKE would only print."""
        if not nuke.GUI:
            function()
            return
        future: Future[None] = Future()

        def run_function() -> None:
            nuke.Undo.disable()
            try:
                function()
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)
            finally:
                nuke.Undo.enable()

        nuke.executeInMainThread(run_function)
        future.result()

    def run_job(
        self, node: nuke.Node, task: Callable[[Job], Event], on_result: Callable[[Event], None], silent: bool = False
    ) -> None:
        """Run `task` in a thread, under a progress bar, and then `on_result` in the main thread.

        A `silent` job has no progress bar, and may run beside another of the node's. Without a GUI, this call blocks.
        """
        job, name = Job(task, Path(nuke.EXE_PATH).parent), node.fullName()
        if not silent and name in self._busy_nodes:
            raise PluginError(f"{name} is still working; wait, or cancel it in the progress bar")

        def finish_job() -> None:
            if not silent:
                self._busy_nodes.discard(name)
            if job.error:
                raise job.error
            on_result(job.result)

        def watch_job() -> None:
            progress_bar = None if silent else nuke.ProgressTask(name)
            while not job.finished.wait(POLL_SECONDS):
                if progress_bar is not None:
                    progress_bar.setProgress(int(100 * job.fraction))
                    progress_bar.setMessage(job.message)
                    if progress_bar.isCancelled():
                        job.cancel()
            del progress_bar  # closes it
            nuke.executeInMainThread(partial(run_with_error_dialog, finish_job))

        if not nuke.GUI:
            job.run()
            finish_job()
            return
        if not silent:
            self._busy_nodes.add(name)
        job.start()
        threading.Thread(target=watch_job, name=THREAD_NAME, daemon=True).start()
