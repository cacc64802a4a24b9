"""The stages that all others start from: settings, decoded plates and masks.

Some input stages only return a file's digest. Calling one makes the caller depend on that file.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, StageKey, input_stage, stage
from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array, Box, sanitize_rgb
from omnimatte.imaging.regions import Crop
from omnimatte.matting.crgnn import Crgnn
from omnimatte.media.masks import Masks, MaskStatistics
from omnimatte.pipeline.job import Job
from omnimatte.shot import exposure
from omnimatte.shot.mask_gaps import MaskGap, add_bridged_masks, bridge_gap, describe_gaps, find_gaps

# Attributes that say only when and where a file was saved. Saving the same pixels again must not outdate a frame.
_VOLATILE_ATTRIBUTES = re.compile("DateTime|Date|File|RenderTime|Memory|nuke/node_hash")


@input_stage
def get_setting(job: Job, name: str) -> Any:
    return getattr(job.settings, name)


@input_stage
def get_layer_names(job: Job) -> list[str]:
    """Return the names by object index. Layers that hold only shapes are not among them."""
    return job.inputs.layer_names


def count_objects(job: Job) -> int:
    return len(get_layer_names(job))


@input_stage
def get_supplied_order(job: Job) -> list[int] | None:
    """Return the object indices from back to front, if `--order` or a fitted model gives them."""
    return job.inputs.overrides.order or (job.fitted.depth_order if job.fitted else None)


@input_stage
def get_supplied_layer_order(job: Job) -> list[str] | None:
    """Return the names of all layers from back to front, if `--order` gives them."""
    return job.inputs.overrides.layer_order


@input_stage
def get_included_objects(job: Job) -> list[int]:
    """Return the indices of the objects that have an `--include` matte."""
    return job.inputs.overrides.included_object_indices


@input_stage
def get_clean_frame_targets(job: Job) -> list[int | None]:
    """Return, for each clean frame, the frame index that `--clean FRAME=` gives it."""
    return [clean_frame.pinned_index for clean_frame in job.inputs.overrides.clean_frames]


def list_clean_frames(job: Job) -> list[CleanFrameId]:
    return [CleanFrameId(number) for number in range(len(get_clean_frame_targets(job)))]


@input_stage
def _hash_matting_model(job: Job) -> list[str]:
    return [job.file_digests[path] for path in job.networks.matting.files]


def get_matting_network(job: Job) -> Crgnn:
    _hash_matting_model(job)
    return job.networks.matting


@input_stage
def hash_fitted_model(job: Job) -> str | None:
    return job.file_digests[job.fitted.path] if job.fitted else None


@input_stage
def _hash_image_file(job: Job, frame: FrameId) -> Any:
    source, frame_number = job.inputs.locate_image(frame)
    return job.file_digests[source.clip.get_path(frame_number)], frame_number, source.cache_key, job.inputs.plate.window


@input_stage
def describe_header(job: Job, frame_index: int) -> str:
    """Return what a frame's EXR inherits from the plate's header."""
    plate, frame_number = job.inputs.plate, job.get_frame_number(frame_index)
    attributes = plate.clip.read_header(frame_number).metadata
    stable_attributes = [attribute for attribute in attributes if not _VOLATILE_ATTRIBUTES.fullmatch(attribute[0])]
    return repr([stable_attributes, plate.pixel_aspect, plate.read_origin(frame_number), plate.cache_key])


def _hash_mask_file(job: Job, source: Masks, frame_index: int) -> Any:
    if (frame_number := source.frames.get(job.get_frame_number(frame_index))) is None:
        return None
    return job.file_digests[source.clip.get_path(frame_number)], frame_number, source.cache_key


def hash_mask_files(job: Job, sources: list[Masks], frame_index: int) -> Any:
    """Return what determines `sources` on a frame, for an input stage to return."""
    return [(_hash_mask_file(job, source, frame_index), source.encoding) for source in sources]


@input_stage
def _hash_source_file(job: Job, source_index: int, frame_index: int) -> Any:
    return _hash_mask_file(job, job.inputs.mask_sources[source_index], frame_index)


@input_stage
def _hash_object_masks(job: Job, frame_index: int) -> Any:
    return hash_mask_files(job, job.inputs.masks, frame_index), job.inputs.protected


@input_stage
def get_fill_seed(job: Job) -> int:
    return job.inputs.overrides.fill_seed


@stage("mask_statistics", Scope.FRAME)
def measure_mask(job: Job, source_index: int, frame_index: int) -> MaskStatistics:
    """Return one frame's part in `Inputs.scan_masks`."""
    _hash_source_file(job, source_index, frame_index)
    return job.inputs.mask_sources[source_index].measure_frame(job.get_frame_number(frame_index))


def _list_metering_keys(job: Job, _: Sequence[int]) -> list[StageKey]:
    metered_indices = exposure.list_metered_indices(len(job.frame_indices))
    return [*(read_pixels.get_key(index) for index in metered_indices), measure_gain.get_key()]


METERING = Schedule(list_keys=_list_metering_keys)
# One task decodes a frame and makes its proxies.
READING = Schedule("read", cost_per_megapixel=0.6, select=lambda job, _: [*job.frame_indices, *list_clean_frames(job)])


@stage("pixels", Scope.FRAME, CachePolicy.SCRATCH, schedule=READING)
def read_pixels(job: Job, frame: FrameId) -> Array:
    """Return premultiplied linear RGBA (height, width, 4) in the plate's dtype, without the exposure gain."""
    _hash_image_file(job, frame)
    return job.inputs.read_image(frame)


@stage("gain", Scope.SHOT, CachePolicy.DISK_AND_MEMORY, on_update=OnUpdate.KEEP, schedule=METERING)
def measure_gain(job: Job) -> float:
    """Return the exposure gain, by which all colours but those of `read_pixels` are multiplied."""
    return exposure.measure_exposure_gain(partial(read_pixels, job), len(job.frame_indices))


def read_plate_box(job: Job, frame: FrameId, box: Box) -> Array:
    """Return `box` of a frame as a new, finite, linear float32 (box height, box width, 3) image, times the gain."""
    return sanitize_rgb(read_pixels(job, frame)[box.slices], measure_gain(job))


def make_plate_reader(job: Job) -> Callable[[FrameId, Box], Array]:
    """Return a faster `read_plate_box` for use within one stage: a frame stays mapped until another is read."""
    read_frame = lru_cache(1)(partial(read_pixels, job))
    return lambda frame, box: sanitize_rgb(read_frame(frame)[box.slices], measure_gain(job))


def _read_supplied_masks(job: Job, frame_index: int) -> list[Array]:
    _hash_object_masks(job, frame_index)
    return job.inputs.read_object_masks(job.get_frame_number(frame_index))


@input_stage
def _find_mask_gaps(job: Job) -> list[MaskGap]:
    """Their object indices count the protected objects too."""
    return find_gaps(job.inputs.masks)


@input_stage
def _find_frame_mask_gaps(job: Job, frame_index: int) -> list[MaskGap]:
    """A stage of its own, so that a frame does not depend on the gaps elsewhere in the shot."""
    return [gap for gap in _find_mask_gaps(job) if frame_index in gap.indices]


def _describe_mask_gaps(job: Job) -> list[str]:
    bridges = {gap: _bridge_mask_gap(job, *gap) for gap in _find_mask_gaps(job)}
    return describe_gaps(bridges, job.inputs.object_names, job.inputs.plate.frames)


def _list_gap_keys(job: Job, _: Sequence[int]) -> list[StageKey]:
    return [_bridge_mask_gap.get_key(*gap) for gap in _find_mask_gaps(job)]


GAP_BRIDGING = Schedule(list_keys=_list_gap_keys, list_notes=_describe_mask_gaps)


@stage("bridged_masks", Scope.ITEM, store_float16=True, schedule=GAP_BRIDGING)
def _bridge_mask_gap(job: Job, object_index: int, previous_index: int, next_index: int) -> list[Crop | None]:
    gap = MaskGap(object_index, previous_index, next_index)
    return bridge_gap(gap, partial(read_pixels, job), partial(_read_supplied_masks, job))


@stage("masks", Scope.FRAME, CachePolicy.SCRATCH, store_float16=True)
def read_masks(job: Job, frame_index: int) -> list[Crop]:
    """Return each object's mask with its gaps bridged, then that of all protected objects: full size, in [0, 1]."""
    bridges = {gap: _bridge_mask_gap(job, *gap) for gap in _find_frame_mask_gaps(job, frame_index)}
    object_masks = add_bridged_masks(_read_supplied_masks(job, frame_index), frame_index, bridges)
    return [Crop.from_image(mask) for mask in job.inputs.merge_protected_masks(object_masks)]
