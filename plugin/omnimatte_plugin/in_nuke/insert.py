"""The buttons of the Insert gizmo."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .. import tasks
from ..errors import PluginError
from ..launcher import Event, Job
from . import effects, knobs, overrides, rendering, trees
from .layout import KEY_SLOTS, REGION_INPUT
from .nuke_api import NukeSession

_NO_KEY_DISTANCE = 1_000_000  # frames from the first key frame to its `previous_key`, and from the last to `next_key`


def paint_image(slot: int, session: NukeSession, node: Any) -> None:
    """Go to the key frame of the image input `slot`, and open its paint. New paint takes the current frame."""
    is_new = node.input(slot) is None
    overrides.open_drawing(session, node, slot, "RotoPaint", "rgba")
    if is_new:
        node[f"key_frame{slot}"].setValue(session.get_frame())
    session.set_frame(int(node[f"key_frame{slot}"].value()))


def _read_key_frames(node: Any) -> dict[int, int]:
    """Return the key frame of each connected image input, by slot."""
    key_frames = {slot: int(node[f"key_frame{slot}"].value()) for slot in KEY_SLOTS if node.input(slot) is not None}
    if not key_frames:
        raise PluginError("Connect an image, or press Paint")
    if len(set(key_frames.values())) < len(key_frames):
        raise PluginError("Two images have the same key frame; merge them, and connect the result")
    return key_frames


def _set_key_frames(node: Any, key_frames: dict[int, int]) -> None:
    """Give each slot its neighbouring key frames, between which it is used. An unused slot gets an empty interval."""
    frames = sorted(key_frames.values())
    bounds = [frames[0] - _NO_KEY_DISTANCE, *frames, frames[-1] + _NO_KEY_DISTANCE]
    for slot in KEY_SLOTS:
        index = frames.index(key_frames[slot]) if slot in key_frames else None
        values = (0, 0, 0) if index is None else bounds[index : index + 3]
        for name, value in zip(("previous_key", "map_frame", "next_key"), values):
            node[f"{name}{slot}"].setValue(value)
    node["status"].setValue(f"Motion from key frame {', '.join(map(str, frames))}")


def _has_maps(node: Any, slot: int, key_frame: int, layers_directory: Path) -> bool:
    """Return whether `slot` is in use, with existing STMaps of the layers in `layers_directory` to `key_frame`."""
    return (
        node["motion_source"].value() == layers_directory.as_posix()
        and node[f"previous_key{slot}"].value() < node[f"map_frame{slot}"].value() == key_frame
        and any(Path(node[f"map{slot}"].value()).parent.glob("*.exr"))
    )


def compute_motion(session: NukeSession, node: Any) -> None:
    """Write the STMaps to each connected image's key frame, but for those that the node has."""
    directory, layers = effects.read_input_layers(node)
    key_frames, jobs = _read_key_frames(node), knobs.read_jobs(node)
    effects.load_layers(session, node, directory, layers)
    missing_slots = [slot for slot, frame in key_frames.items() if not _has_maps(node, slot, frame, directory)]
    previous = max(Path(node[f"map{slot}"].value()).parent for slot in KEY_SLOTS)

    def compute_maps(job: Job) -> Event:
        return {
            f"map{slot}": tasks.compute_stmaps(job, directory, key_frames[slot], jobs, previous)
            for slot in missing_slots
        }

    def use_maps(maps: Event) -> None:
        for knob_name, result in maps.items():
            node[knob_name].setValue(Path(result["pattern"]).as_posix())
            node["map_first"].setValue(result["first"])
            node["map_last"].setValue(result["last"])
        node["motion_source"].setValue(directory.as_posix())
        _set_key_frames(node, key_frames)

    session.run_job(node, compute_maps, use_maps)


def draw_region(session: NukeSession, node: Any) -> None:
    overrides.open_drawing(session, node, REGION_INPUT, "Roto", "alpha")


def track_region(session: NukeSession, node: Any) -> None:
    """Paste a CornerPin that follows the plane that the region input covers on the current frame."""
    (directory, _), frame = effects.read_input_layers(node), session.get_frame()
    if node.input(REGION_INPUT) is None:
        raise PluginError("Press Draw Region, and outline a plane on the current frame")
    create_renderer = rendering.prepare_renderer(session, node, {"region": REGION_INPUT})

    def paste_corner_pin(track: Event) -> None:
        session.paste_script(node, trees.build_region_pin_script(track))

    session.run_job(node, lambda job: tasks.track_region(job, directory, create_renderer(job), frame), paste_corner_pin)
