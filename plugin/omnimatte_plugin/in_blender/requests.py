"""Reads an Omnimatte node as a `Request`, and renders its inputs in background Blender processes."""

from __future__ import annotations

import json
import os
import shutil
import sys
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Callable, Sequence

import bpy
from bpy.types import Node, NodeSocket, NodeTree, Scene

from .. import results, settings, tasks, versions
from ..errors import PluginError
from ..launcher import Event, Job
from ..node_cache import Renderer
from ..request import InputFrames, Mark, Request, compute_digest, parse_frame_list, split_list
from . import graph, inputs, render_inputs
from .inputs import get_input_name, is_mask
from .properties import CLEAN_INPUT, EXCLUDE_INPUT, FILL_SOURCE_INPUT
from .split_node import FOOTAGE_NODE_TYPES, read_record

Task = Callable[[Job, Request, Renderer], Event]
# Blender reads and writes images on one core, so several processes share the frames, unless the scene is heavy.
_MAX_PROCESSES, _MIN_FRAMES_PER_PROCESS, _MAX_LIGHT_FILE_BYTES = 4, 2, 50 * 2**20
_NODE_TYPES_THAT_MAY_RENDER = "CompositorNodeRLayers", "CompositorNodeGroup", "NodeGroupInput"
_FILL_DIGEST_KEY = "fill"  # in the `inputs` of a record, whose other keys are frames
_COORDINATE_COUNTS = {"click": 2, "exclude-click": 2, "box": 4, settings.KEY_MASK: 0}


def read_options(group: NodeTree) -> list[str]:
    return settings.build_options(group.omnimatte.preset, lambda key: getattr(group.omnimatte, key))


def _resolve_directory(text: str) -> Path:
    if text.startswith("//") and not bpy.data.filepath:
        raise PluginError("Save the blend file, or choose a folder for the layers")
    directory = Path(os.path.normpath(bpy.path.abspath(text))).expanduser()
    if not directory.is_absolute():
        raise PluginError(f"{text}: give a full path, or one that starts with //")
    return directory


def get_node_directory(node: Node) -> Path:
    """Return the directory for the node's versions."""
    default = f"//omnimatte/{bpy.path.clean_name(Path(bpy.data.filepath).stem)}/{bpy.path.clean_name(node.name)}"
    return _resolve_directory(node.node_tree.omnimatte.folder or default)


def get_fill_directory(node: Node) -> Path | None:
    """Return the directory of the fill's exported key frames, or None if the node has none."""
    text = node.node_tree.omnimatte.fill_directory
    return _resolve_directory(text) if text else None


def _compute_fill_digest(fill_directory: Path | None) -> str:
    """Return a digest that changes when a key frame in `fill_directory` is saved."""
    paths = sorted(fill_directory.rglob("fill_key.*")) if fill_directory else []
    return compute_digest(repr([(path.name, path.stat().st_size, int(path.stat().st_mtime)) for path in paths]))


def _check_saved(image: Any) -> None:
    if getattr(image, "is_dirty", False):
        raise PluginError(f"The image {image.name} has unsaved changes; save it first")


def _check_fill_images(fill_directory: Path | None) -> None:
    for image in bpy.data.images:
        if fill_directory in graph.get_image_path(image).parents:
            _check_saved(image)


def _check_images(sockets: Sequence[NodeSocket]) -> None:
    """Raise for a missing image, which Blender renders as black or pink, or for paint that is not yet in its file."""
    for source in graph.iter_upstream(sockets):
        image = render_inputs.get_image(source)
        if image is None and source.bl_idname in FOOTAGE_NODE_TYPES:
            raise PluginError(f"The node {source.name} has no picture")
        _check_saved(image)


def check_output_links(node: Node) -> None:
    """Raise if changing between a split and a matte would remove output sockets that are linked."""
    record, is_split = read_record(node.node_tree), node.node_tree.omnimatte.mode == settings.SPLIT
    if record and bool(record["layers"]) != is_split and any(socket.is_linked for socket in node.outputs):
        raise PluginError("This mode replaces the node's outputs; disconnect them, or add another Omnimatte node")


def _add_handles(node: Node, frames: range) -> range:
    """Extend `frames` as far as the plate and the mattes have images. A plate that is not footage gets no handles."""
    plate_images = map(render_inputs.get_image, graph.iter_upstream(node.inputs[:1]))
    if not any(getattr(image, "source", "") in ("SEQUENCE", "MOVIE") for image in plate_images):
        return frames
    properties = node.node_tree.omnimatte
    keyed_names = {mark.name for mark in properties.marks if mark.kind == settings.KEY_MASK}
    tracked_frames = inputs.read_tracked_frames(node)
    sequence_sockets = [
        socket
        for socket in node.inputs
        if not socket.name.startswith(CLEAN_INPUT)
        and socket.name not in keyed_names
        and get_input_name(socket.name) not in tracked_frames
    ]
    sources = list(graph.iter_upstream(sequence_sockets))

    def has_frame(frame: int) -> bool:
        return frame >= 0 and not any(render_inputs.is_frame_missing(source, frame) for source in sources)

    before = list(takewhile(has_frame, reversed(range(frames.start - properties.handles, frames.start))))
    after = list(takewhile(has_frame, range(frames.stop, frames.stop + properties.handles)))
    return range(frames.start - len(before), frames.stop + len(after))


def _read_picks(node: Node) -> tuple[str, str]:
    """Return `protect` and `order` as the pickers show them, also if inputs were added or removed since the pick."""
    layer_list = inputs.read_layer_list(node)
    protect = " ".join(name for name in split_list(layer_list.protect) if name in layer_list.names)
    is_order_current = split_list(layer_list.order) in ([], layer_list.layer_names)
    return protect, layer_list.order if is_order_current else " ".join(layer_list.layer_names)


def build_request(scene: Scene, node: Node, needs_objects: bool = True) -> Request:
    properties = node.node_tree.omnimatte
    linked_names = [socket.name for socket in node.inputs[1:] if socket.is_linked]
    input_names = list(map(get_input_name, linked_names))
    for socket_name, input_name in zip(linked_names, input_names):
        if input_names.count(input_name) > 1:
            raise PluginError(f"The input {socket_name} has the name of another; rename one")
    mask_names, erase_layers = list(filter(is_mask, linked_names)), inputs.read_erase_layers(node)
    if needs_objects and not (node.inputs[0].is_linked and (mask_names or properties.marks or erase_layers)):
        raise PluginError("Connect the plate and at least one mask or erase shape, or click on an object")
    if not node.inputs[0].is_linked:
        raise PluginError("Connect the plate")
    first, last = (
        (scene.frame_start, scene.frame_end) if properties.scene_range else (properties.first, properties.last)
    )
    frames = range(first, last + 1)
    marks = [
        Mark(mark.kind, mark.name.strip(), mark.frame, mark.place[: _COORDINATE_COUNTS[mark.kind]])
        for mark in properties.marks
    ]
    has_clean_input = CLEAN_INPUT in linked_names
    input_paths = [name.partition("/") for name in input_names]
    protect, order = _read_picks(node)
    return Request(
        mode=properties.mode,
        mask_names=mask_names,
        node_directory=get_node_directory(node),
        node_name=node.name,
        frames=frames,
        analysed_frames=_add_handles(node, frames),
        marks=marks,
        options=read_options(node.node_tree),
        clean_frames=[properties.clean_frame, *parse_frame_list(properties.clean_frames)] if has_clean_input else [],
        painted_frames=[int(frame) for kind, _, frame in input_paths if kind == "painted"],
        has_exclude_matte=EXCLUDE_INPUT in linked_names,
        include_names=[name for kind, _, name in input_paths if kind == "include"],
        order=order,
        protect=protect,
        jobs=properties.jobs,
        erase_layers=erase_layers,
        erase_grow=properties.erase_grow,
        erase_feather=properties.erase_feather,
        tracked_frames=inputs.read_tracked_frames(node),
        has_fill_source=FILL_SOURCE_INPUT in linked_names,
        fill_seed=properties.fill_seed,
        fill_directory=get_fill_directory(node),
    ).validate()


def format_stale_warning(scene: Scene, node: Node) -> str:
    """The inputs are compared on the current frame only, since Blender evaluates Masks for no other."""
    record, frame = read_record(node.node_tree), scene.frame_current
    stored_digests = record.get("inputs", {})
    digests = {str(frame): render_inputs.compute_inputs_digest(node, frame)}
    try:
        request = build_request(scene, node)
        signature: str | None = request.signature
        digests[_FILL_DIGEST_KEY] = _compute_fill_digest(request.fill_directory)
    except (PluginError, OSError):
        signature = None
    has_same_inputs = all(stored_digests.get(key, digest) == digest for key, digest in digests.items())
    return results.format_stale_warning(record, signature, has_same_inputs)


def _build_render_command() -> list[str]:
    """Return the command that runs `render_inputs.py`, but for the path of its JSON specification."""
    if not bpy.app.binary_path:  # as a Python module, Blender has no executable
        return [sys.executable, "-I", render_inputs.__file__, "--"]
    options = ["--background", "--factory-startup", "--python-exit-code", "1"]
    return [bpy.app.binary_path, *options, "--python", render_inputs.__file__, "--"]


def prepare_renderer(
    scene: Scene,
    plate_node: Node,
    sockets: dict[str, NodeSocket],
    directory: Path,
    task: Callable[[Job, Renderer], Event],
    job_count: int = 1,
    digest_frames: Sequence[int] = (),
) -> Callable[[Job], Event]:
    """Save a copy of the scene in `directory`, and return a job function that runs `task` with a renderer of that copy.

    `sockets` are inputs of one node, by input name. They are rendered at the size of the plate of the Omnimatte node
    `plate_node`. The job never accesses Blender's data. Its result has `inputs`, the digest of each of `digest_frames`.
    """
    _check_images(list(sockets.values()))
    scratch_directory = versions.create_scratch_directory(directory)
    blend_path = scratch_directory / "copy.blend"
    bpy.data.libraries.write(str(blend_path), {scene}, path_remap="ABSOLUTE")
    shared_spec = {
        "file": str(blend_path),
        "scene": scene.name,
        "tree": plate_node.id_data.name,
        "plate_node": plate_node.name,
        "sockets": {name: (socket.node.name, socket.identifier) for name, socket in sockets.items()},
    }
    record: Event = {}
    command = _build_render_command()
    sources = graph.iter_upstream(list(sockets.values()))
    may_render = any(source.bl_idname in _NODE_TYPES_THAT_MAY_RENDER for source in sources)
    is_heavy = may_render or blend_path.stat().st_size > _MAX_LIGHT_FILE_BYTES
    max_processes = 1 if is_heavy else min(job_count or os.cpu_count() or 1, _MAX_PROCESSES)

    def render_frames(job: Job, output_directory: Path, input_frames: InputFrames) -> None:
        frames = sorted(set().union(*input_frames.values()))
        process_count = max(1, min(max_processes, len(frames) // _MIN_FRAMES_PER_PROCESS))
        commands = []
        for index in range(process_count):
            spec = {
                **shared_spec,
                "directory": str(output_directory),
                "input_frames": {name: list(numbers) for name, numbers in input_frames.items()},
                "frames": frames[index * len(frames) // process_count : (index + 1) * len(frames) // process_count],
                "digest_frames": list(digest_frames) if index == 0 else [],
            }
            spec_path = scratch_directory / f"spec{index}.json"
            spec_path.write_text(json.dumps(spec))
            commands.append([*command, str(spec_path)])
        record["inputs"] = job.run_processes(commands, os.environ, (0, tasks.INPUTS_PROGRESS))["inputs"]

    def run_task(job: Job) -> Event:
        try:
            return {**task(job, partial(render_frames, job)), **record}
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)

    return run_task


def prepare_task(
    scene: Scene, node: Node, request: Request, task: Task, digest_inputs: bool = True
) -> Callable[[Job], Event]:
    """As `prepare_renderer`, for the inputs of the Omnimatte `node`. The result also has `masks`."""
    _check_fill_images(request.fill_directory)
    graph.make_single_user(node)
    linked_sockets = [socket for socket in node.inputs[1:] if socket.is_linked]
    sockets = {"plate": node.inputs[0], **{get_input_name(socket.name): socket for socket in linked_sockets}}
    sockets.update({key.input_name: sockets[f"masks/{key.object_name}"] for key in request.key_masks})
    masks = {socket.identifier: socket.name for socket in linked_sockets if is_mask(socket.name)}
    fill_digest = _compute_fill_digest(request.fill_directory)

    def run_request(job: Job, renderer: Renderer) -> Event:
        return {**task(job, request, renderer), "masks": masks}

    digest_frames = request.frames if digest_inputs else ()
    run_task = prepare_renderer(scene, node, sockets, request.node_directory, run_request, request.jobs, digest_frames)

    def add_fill_digest(job: Job) -> Event:
        result = run_task(job)
        return {**result, "inputs": {**result.get("inputs", {}), _FILL_DIGEST_KEY: fill_digest}}

    return add_fill_digest
