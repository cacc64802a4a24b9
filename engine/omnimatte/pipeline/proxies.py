"""Small copies of the inputs. Shapes are of the proxy unless stated, and all arrays are float32."""

import numpy as np

from omnimatte.background import clean_frame_registration, reduction
from omnimatte.execution.stages import CachePolicy, Scope, input_stage, stage
from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array, Box, Size, resize, sanitize_rgb
from omnimatte.pipeline import inputs, shapes
from omnimatte.pipeline.job import Job
from omnimatte.separation import mattes


@input_stage
def get_proxy_size(job: Job) -> Size:
    return mattes.compute_proxy_size(job.size, inputs.get_setting(job, "detail"))


@stage("linear_frame", Scope.FRAME, CachePolicy.RECENT)
def _read_linear_frame(job: Job, frame: FrameId) -> Array:
    return sanitize_rgb(inputs.read_pixels(job, frame), inputs.measure_gain(job))


@stage("proxy", Scope.FRAME, store_float16=True, schedule=inputs.READING)
def compute_proxy(job: Job, frame: FrameId) -> Array:
    """Return linear RGB (height, width, 3)."""
    return resize(_read_linear_frame(job, frame), get_proxy_size(job))


@stage("reduced", Scope.FRAME, store_float16=True, schedule=inputs.READING)
def reduce_frame(job: Job, frame: FrameId) -> Array:
    """Return linear RGB (height, width, 3) at the reduced size, at which backgrounds are aligned."""
    return reduction.reduce_image(_read_linear_frame(job, frame), job.size)


@stage("proxy_masks", Scope.FRAME, store_float16=True)
def compute_proxy_masks(job: Job, frame_index: int) -> Array:
    """Return (mask_count, height, width) in [0, 1]: each object, then any shapes to erase, then what is protected.

    All but the last are replaced by background. A shape is 1 wherever it is not 0, however thin or faint it is.
    """
    masks = [resize(mask.to_image(), get_proxy_size(job)) for mask in inputs.read_masks(job, frame_index)]
    if (erase_mask := shapes.read_erase_mask(job, frame_index, Box(0, 0, *job.size))) is not None:
        masks.insert(-1, np.sign(resize(erase_mask, get_proxy_size(job))))
    return np.array(masks)


def get_object_masks(job: Job, frame_index: int) -> Array:
    """Return (object_count + 1, height, width) in [0, 1]. The last is the union of what is protected or erased."""
    masks, object_count = compute_proxy_masks(job, frame_index), inputs.count_objects(job)
    return masks if len(masks) == object_count + 1 else np.array([*masks[:-2], masks[-2:].max(0)])


@stage("include_masks", Scope.FRAME, store_float16=True)
def compute_include_masks(job: Job, frame_index: int) -> Array:
    """Return the `--include` mattes as (object_count, height, width) in [0, 1]."""
    return shapes.read_include_masks(job, frame_index, get_proxy_size(job))


@stage("exclusion_mask", Scope.FRAME, store_float16=True, schedule=inputs.READING)
def compute_exclusion_mask(job: Job, frame: FrameId) -> Array:
    """Return (height, width) in [0, 1]: what is excluded or protected, or what is not opaque in a clean frame."""
    if isinstance(frame, CleanFrameId):
        return clean_frame_registration.find_transparent_pixels(inputs.read_pixels(job, frame), get_proxy_size(job))
    return np.maximum(shapes.read_exclude_mask(job, frame, get_proxy_size(job)), compute_proxy_masks(job, frame)[-1])
