"""The artist's shapes on each frame. One that is drawn on a single frame is tracked from there in both directions."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from omnimatte.execution import records
from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, StageKey, input_stage, stage
from omnimatte.imaging import Array, Box, Size, resize, sanitize_rgb
from omnimatte.imaging.regions import Crop
from omnimatte.pipeline import inputs
from omnimatte.pipeline.job import Job
from omnimatte.shot import shape_tracking
from omnimatte.shot.shape_tracking import EncodedMask
from omnimatte.shot.shapes import EraseMargins, Shape, ShapeOption
from omnimatte.surface.maps import get_working_size

_STEPS = -1, 1


def _select_shapes(job: Job, option: str, name: str = "") -> list[Shape]:
    """Return the shapes of a `ShapeOption`: those of the layer `name`, or all of them if it is empty."""
    return [shape for shape in job.inputs.overrides.shapes if shape.option == option and name in ("", shape.name)]


@input_stage
def _hash_untracked_shapes(job: Job, option: str, name: str, frame_index: int) -> Any:
    sources = [shape.masks for shape in _select_shapes(job, option, name) if shape.key_index is None]
    return inputs.hash_mask_files(job, sources, frame_index)


def _read_untracked_shapes(job: Job, option: str, name: str, frame_index: int) -> list[Array]:
    _hash_untracked_shapes(job, option, name, frame_index)
    frame = job.get_frame_number(frame_index)
    sources = (shape.masks for shape in _select_shapes(job, option, name) if shape.key_index is None)
    return [source.read_union(frame) for source in sources if frame in source.frames]


def _group_tracked_shapes(job: Job) -> dict[str, list[Shape]]:
    """Group the tracked shapes by option and layer. Each group's key is a digest of its drawings.

    That digest is an argument of `track_shape`, so `--update` pins a track only while its drawings are unchanged.
    """
    tracked = [shape for shape in job.inputs.overrides.shapes if shape.key_index is not None]
    groups = {}
    for label in dict.fromkeys((shape.option, shape.name) for shape in tracked):
        shapes = [shape for shape in tracked if (shape.option, shape.name) == label]
        drawings = [(s.cache_key, inputs.hash_mask_files(job, [s.masks], s.key_index or 0)) for s in shapes]
        groups[records.hash_record(drawings)] = shapes
    return groups


@input_stage
def _list_drawings(job: Job, option: str, name: str) -> list[tuple[str, int]]:
    """Return the group digest and the key frame index of each track of `_select_shapes`."""
    selected = _select_shapes(job, option, name)
    groups = _group_tracked_shapes(job).items()
    return sorted(
        {(digest, shape.key_index or 0) for digest, shapes in groups for shape in shapes if shape in selected}
    )


@input_stage
def _list_key_indices(job: Job, group_digest: str) -> list[int]:
    """Return the frames that a group is drawn on. It is empty for the digest of a group that this job lacks."""
    return sorted({shape.key_index or 0 for shape in _group_tracked_shapes(job).get(group_digest, [])})


def _read_drawing(job: Job, group_digest: str, key_index: int) -> Array:
    shapes = (shape for shape in _group_tracked_shapes(job)[group_digest] if shape.key_index == key_index)
    return np.max([shape.masks.read_union(job.get_frame_number(key_index)) for shape in shapes], axis=0)


def _list_tracking_keys(job: Job, _: Sequence[int]) -> list[StageKey]:
    drawings = [drawing for option in ShapeOption for drawing in _list_drawings(job, option.value, "")]
    return [track_shape.get_key(*drawing, step) for drawing in drawings for step in _STEPS]


TRACKING = Schedule(list_keys=_list_tracking_keys)


def _read_tracker_frames(job: Job, frame_indices: range) -> Iterator[tuple[Array, Array]]:
    """Yield each frame's colour, and a mask of what does not move with the background."""
    size = get_working_size(job.size)
    for index in frame_indices:
        masks = [mask.to_image() for mask in inputs.read_masks(job, index)]
        for option in (ShapeOption.erase, ShapeOption.exclude):
            masks += _read_untracked_shapes(job, option.value, "", index)
        colour = sanitize_rgb(inputs.read_pixels(job, index), inputs.measure_gain(job))
        yield resize(colour, size), np.sign(resize(np.max(masks, axis=0), size))


@stage("shape_track", Scope.ITEM, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=TRACKING)
def track_shape(job: Job, group_digest: str, key_index: int, step: int) -> list[EncodedMask]:
    """Return the drawing of frame `key_index`, and its mask on each further frame in the direction `step`."""
    indices = job.frame_indices[key_index::step]
    drawings = {
        indices.index(index): _read_drawing(job, group_digest, index)
        for index in _list_key_indices(job, group_digest)
        if index in indices
    }
    return [*shape_tracking.track_drawing(drawings, _read_tracker_frames(job, indices))]


@input_stage
def _get_tracked_mask(job: Job, group_digest: str, key_index: int, frame_index: int) -> EncodedMask:
    """A stage of its own, so that a frame does not depend on the rest of the track."""
    track = track_shape(job, group_digest, key_index, 1 if frame_index >= key_index else -1)
    distance = abs(frame_index - key_index)
    return track[distance] if distance < len(track) else shape_tracking.EMPTY_MASK


def _read_union(job: Job, option: ShapeOption, name: str, frame_index: int, size: Size) -> Array:
    masks = _read_untracked_shapes(job, option.value, name, frame_index)
    for drawing in _list_drawings(job, option.value, name):
        masks.append(_get_tracked_mask(job, *drawing, frame_index).decode(job.size))
    return reduce(np.maximum, (resize(mask, size) for mask in masks), np.zeros(size[::-1], np.float32))


def read_include_masks(job: Job, frame_index: int, size: Size) -> Array:
    """Return the `--include` mattes as float32 (object_count, size.height, size.width) in [0, 1]."""
    names = inputs.get_layer_names(job)
    return np.array([_read_union(job, ShapeOption.include, name, frame_index, size) for name in names])


def read_exclude_mask(job: Job, frame_index: int, size: Size) -> Array:
    """Return the union of the `--exclude` mattes as float32 (size.height, size.width) in [0, 1]."""
    return _read_union(job, ShapeOption.exclude, "", frame_index, size)


@input_stage
def has_fill_source(job: Job) -> bool:
    return bool(_select_shapes(job, ShapeOption.fill_source))


def read_fill_source_mask(job: Job, frame_index: int, size: Size) -> Array:
    """Return the union of the `--fill-source` mattes as float32 (size.height, size.width) in [0, 1]."""
    return _read_union(job, ShapeOption.fill_source, "", frame_index, size)


def describe_fill_inputs(job: Job) -> list[Any]:
    """Return what the options contribute to the inpainting: its seed, its sources and the shapes to erase."""
    description: list[Any] = [inputs.get_fill_seed(job), _get_erase_margins(job)]
    for option in (ShapeOption.fill_source.value, ShapeOption.erase.value):
        description += [_list_drawings(job, option, "")]
        description += [_hash_untracked_shapes(job, option, "", index) for index in job.frame_indices]
    return description


@input_stage
def get_erase_layer_names(job: Job) -> list[str]:
    """Return the layers that have shapes to erase, whether they are objects' or the shapes' own."""
    return job.inputs.overrides.erase_layer_names


@input_stage
def _get_erase_margins(job: Job) -> EraseMargins:
    return job.inputs.overrides.erase_margins


@stage("erase_masks", Scope.FRAME, CachePolicy.SCRATCH)
def read_erase_masks(job: Job, frame_index: int) -> list[Crop]:
    """Return the grown and feathered shapes of each of `get_erase_layer_names`: full size, float32, in [0, 1]."""
    masks = (_read_union(job, ShapeOption.erase, name, frame_index, job.size) for name in get_erase_layer_names(job))
    return [Crop.from_image(_get_erase_margins(job).apply_to(mask)) for mask in masks]


def read_erase_mask(job: Job, frame_index: int, box: Box) -> Array | None:
    """Return `box` of the union of `read_erase_masks`, or None if the job erases nothing."""
    if not get_erase_layer_names(job):
        return None
    return np.max([mask.extract(box) for mask in read_erase_masks(job, frame_index)], axis=0)
