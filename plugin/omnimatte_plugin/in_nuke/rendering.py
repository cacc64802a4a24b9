"""Renders a node's inputs to EXRs, through its inner Writes."""

from __future__ import annotations

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

from .. import tasks
from ..launcher import Job
from ..node_cache import Renderer
from ..request import InputFrames
from .layout import CLEAN_INPUT, FILL_PAINT_INPUT
from .nuke_api import NukeSession

_WRITE_NAMES = {0: "WritePlate", CLEAN_INPUT: "WriteClean", FILL_PAINT_INPUT: "WriteClean"}  # by input number


def _iter_consecutive_ranges(frames: Sequence[int]) -> Iterator[range]:
    for _, run in groupby(enumerate(frames), lambda pair: pair[1] - pair[0]):
        run_frames = [frame for _, frame in run]
        yield range(run_frames[0], run_frames[-1] + 1)


def _render_input(session: NukeSession, node: Any, input_number: int, directory: Path, frames: range) -> None:
    """Render one input through an inner Write. Those are disabled at other times, so the artist's renders skip them."""
    node["input_folder"].setValue(directory.as_posix())
    node["source"].setValue(input_number)
    try:
        session.execute_write(f"{node.fullName()}.{_WRITE_NAMES.get(input_number, 'WriteMask')}", frames)
    finally:
        node["source"].setValue(-1)
        node["input_folder"].setValue("")


def prepare_renderer(session: NukeSession, node: Any, input_numbers: Mapping[str, int]) -> Callable[[Job], Renderer]:
    """Return a function that gives a job its renderer of the inputs of `node`, which `input_numbers` lists by name."""
    session.check_render_size(node.input(0))

    def render_inputs(job: Job, directory: Path, input_frames: InputFrames) -> None:
        """Render by ranges, not by frames, since a studio's hooks run on every render."""
        for index, (name, frames) in enumerate(input_frames.items()):
            job.report_progress(tasks.INPUTS_PROGRESS * index / len(input_frames), f"rendering {name}")
            for frame_range in _iter_consecutive_ranges(frames):
                render = partial(_render_input, session, node, input_numbers[name], directory / name, frame_range)
                session.call_when_idle(job, render)

    return lambda job: partial(render_inputs, job)
