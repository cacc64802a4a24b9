"""Each object's own pixels: its silhouette, a coarse matte, and then its edge, with the help of neighbouring frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from omnimatte.background import clean_plate
from omnimatte.background.fusion import Background, RegionReader
from omnimatte.execution.stages import CachePolicy, OnUpdate, Schedule, Scope, StageKey, stage
from omnimatte.frames import gather_with_neighbours, list_neighbour_offsets
from omnimatte.imaging import Array, Box, mix
from omnimatte.imaging.regions import Crop
from omnimatte.matting import coarse_matte, edges, silhouette
from omnimatte.matting.config import CONFIG
from omnimatte.matting.crgnn import EncodedFrame
from omnimatte.pipeline import inputs, shapes
from omnimatte.pipeline.background import get_background_inputs
from omnimatte.pipeline.clean_plate import reconstruct_background
from omnimatte.pipeline.job import Job
from omnimatte.pipeline.motion import get_camera

Result = TypeVar("Result")


def list_missing_cores(job: Job, frame_indices: Sequence[int]) -> list[StageKey]:
    """One object after another, because each keeps the features of several frames in memory."""
    object_indices = range(inputs.count_objects(job))
    keys = (predict_core.get_key(object_index, index) for object_index in object_indices for index in frame_indices)
    return [key for key in keys if not job.cache.get_valid_digest(job, key)]


def list_coarse_matte_frames(job: Job, frame_indices: Sequence[int]) -> list[int]:
    """Return the frames whose coarse mattes the missing cores of `frame_indices` read."""
    if inputs.get_setting(job, "edges") != "matted" or not (missing_cores := list_missing_cores(job, frame_indices)):
        return []
    radius = CONFIG.coarse_matte.split_temporal_radius + job.networks.matting.temporal_radius
    camera, offsets = get_camera(job), range(-radius, radius + 1)
    missing_indices = {cast(int, key[-1]) for key in missing_cores}
    return sorted({other for index in missing_indices for other in camera.get_neighbour_indices(index, offsets)})


COARSE_MATTES = Schedule("outline", cost=0.2, cost_per_megapixel=0.2, select=list_coarse_matte_frames)
CORES = Schedule("matte", cost=0.4, cost_per_megapixel=1, list_keys=list_missing_cores)


def get_region_reader(job: Job, frame_index: int) -> tuple[RegionReader, Box]:
    """Return a reader of the plate and the background, in the coordinates of the background's box, and that box.

    Outside the masks, a shape to erase counts as background, so that no network adds it to an object.
    """
    box, background = reconstruct_background(job, frame_index)
    erase_mask = shapes.read_erase_mask(job, frame_index, box)
    if erase_mask is not None:
        erase_mask *= 1 - np.max([mask.extract(box) for mask in inputs.read_masks(job, frame_index)], axis=0)

    def read_region(region: Box) -> tuple[Array, Background]:
        plate = inputs.read_plate_box(job, frame_index, region.translate(*box[:2]))
        cropped = background.crop(region.slices).to_dtype(np.float32)
        if erase_mask is None:
            return plate, cropped
        return plate, replace(cropped, colour=mix(cropped.colour, plate, erase_mask[region.slices]))

    return read_region, box


@stage("outlines", Scope.FRAME, store_float16=True, on_update=OnUpdate.KEEP_OTHER_FRAMES)
def predict_outlines(job: Job, frame_index: int) -> silhouette.Outlines:
    read_region, box = get_region_reader(job, frame_index)
    masks = np.array([mask.extract(box) for mask in inputs.read_masks(job, frame_index)])
    return silhouette.predict_outlines(job.networks.silhouette, read_region, masks)


def _get_matting_inputs(job: Job, frame_index: int) -> edges.MattingInputs:
    read_region, box = get_region_reader(job, frame_index)
    return edges.MattingInputs(read_region, box, predict_outlines(job, frame_index).visible, job.size)


def _gather_frames(job: Job, get_result: Callable[[int], Result], frame_index: int, radius: int) -> list[Result]:
    neighbours = get_camera(job).get_neighbour_indices(frame_index, list_neighbour_offsets(radius))
    return gather_with_neighbours(get_result, frame_index, neighbours)


@stage("coarse_mattes", Scope.FRAME, store_float16=True, schedule=COARSE_MATTES)
def _predict_coarse_mattes(job: Job, frame_index: int) -> list[coarse_matte.CoarseMatte | None]:
    edge_width = inputs.get_setting(job, "edge_width")
    return edges.predict_coarse_mattes(job.networks.survey, _get_matting_inputs(job, frame_index), edge_width)


@stage("edge_features", Scope.FRAME, CachePolicy.RECENT, extra_recent_count=2)
def _encode_object(job: Job, object_index: int, frame_index: int) -> EncodedFrame | None:
    radius = CONFIG.coarse_matte.split_temporal_radius
    mattes_by_frame = _gather_frames(job, partial(_predict_coarse_mattes, job), frame_index, radius)
    target, *neighbours = (frame_mattes[object_index] for frame_mattes in mattes_by_frame)
    if not target:
        return None
    smoothed = coarse_matte.smooth_coarse_matte(target, neighbours)
    network, edge_width = inputs.get_matting_network(job), inputs.get_setting(job, "edge_width")
    return edges.encode_object(network, _get_matting_inputs(job, frame_index), object_index, smoothed, edge_width)


@stage("core", Scope.FRAME, store_float16=True, on_update=OnUpdate.KEEP_OTHER_FRAMES, schedule=CORES)
def predict_core(job: Job, object_index: int, frame_index: int) -> Crop:
    """Return one object's visible part as premultiplied linear RGBA, float32, in the box of the frame's background."""
    outline = predict_outlines(job, frame_index).visible[object_index]
    if inputs.get_setting(job, "edges") == "rough":
        plate = inputs.read_plate_box(job, frame_index, reconstruct_background(job, frame_index).box)
        return Crop.from_image(edges.build_rough_core(plate, outline.to_image()))
    network = inputs.get_matting_network(job)
    encode_frame = partial(_encode_object, job, object_index)
    target, *neighbours = _gather_frames(job, encode_frame, frame_index, network.temporal_radius)
    box = clean_plate.find_build_region(get_background_inputs(job), frame_index).box
    return edges.decode_core(network, target, neighbours, outline, box, job.size)


def list_cores(job: Job, frame_index: int) -> list[Crop]:
    return [predict_core(job, object_index, frame_index) for object_index in range(inputs.count_objects(job))]
