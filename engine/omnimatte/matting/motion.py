"""Optical flow of the object alone between two frames. CRGNN's learned alignment starts from it."""

from dataclasses import dataclass

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, blur, compute_centroid, encode_log, push_pull, resize, to_grey, warp_flow
from omnimatte.matting.config import CONFIG
from omnimatte.matting.features import FOREGROUND, UNKNOWN, ObjectInputs
from omnimatte.matting.tiles import crop_with_padding
from omnimatte.motion.flow import estimate_dense_flow

_CONFIG = CONFIG.object_flow
_UINT8_WHITE = 200  # the 8-bit value of an encoded 1, which leaves headroom for highlights
_BACKGROUND_LUMA = 0.4  # the encoded grey that replaces the background


@dataclass(frozen=True)
class FlowImage:
    """The image on which an object's flow is measured. It covers `box` of a reduced frame."""

    box: Box
    image: Array  # uint8 (height, width): encoded luma, with the background replaced by grey
    weight: Array  # float32 (height, width) in [0, 1]: how much each pixel's flow is the object's

    @classmethod
    def from_luma(cls, box: Box, luma: Array, alpha: Array, weight: Array) -> "FlowImage":
        """Composite encoded `luma` by `alpha` over grey, to hide the background. All are float32 (height, width)."""
        composite = _BACKGROUND_LUMA + (luma - _BACKGROUND_LUMA) * alpha
        return cls(box, cv2.convertScaleAbs(composite, alpha=_UINT8_WHITE), weight)

    @classmethod
    def from_inputs(cls, inputs: ObjectInputs, box: Box) -> "FlowImage":
        """Build it at half size, from `inputs` that cover `box` of the frame."""
        half_box = box.downscale(2)
        trimap = resize(inputs.trimap, half_box.size)
        interior = (trimap == FOREGROUND).astype(np.float32)
        mask = (trimap > UNKNOWN).astype(np.float32) if inputs.hint is None else resize(inputs.hint, half_box.size)
        alpha = blur(np.maximum(mask, 0.5 * (trimap > 0), dtype=np.float32), 1)
        luma = encode_log(to_grey(resize(inputs.plate, half_box.size)))
        return cls.from_luma(half_box, luma, alpha, np.maximum(interior, _CONFIG.edge_weight * mask))


def estimate_object_flow(target: FlowImage, source: FlowImage) -> Array:
    """Return float32 (height, width, 2): how far each pixel of `target` moves in the frame to reach `source`.

    The search starts from the motion of the centroid, and the object's flow is extrapolated over the background.
    """
    target_centre, source_centre = compute_centroid(target.weight), compute_centroid(source.weight)
    shift = np.zeros(2)
    if target_centre is not None and source_centre is not None:
        shift = np.rint(source_centre + source.box[:2] - target_centre - target.box[:2])
    shifted_box = target.box.translate(*shift.astype(int))
    source_image = crop_with_padding(source.image, source.box, shifted_box, _UINT8_WHITE * _BACKGROUND_LUMA)
    finest_level = int(source_image.size > _CONFIG.max_full_size_area)
    return push_pull(estimate_dense_flow(target.image, source_image, finest_level), target.weight) + shift.astype(
        np.float32
    )


def warp_to_target(source_image: Array, source_box: Box, target_box: Box, object_flow: Array) -> Array:
    """Warp float32 `source_image` (height, width[, channels]), which covers `source_box`, onto `target_box`.

    `object_flow` is from `estimate_object_flow`, in the same pixels as the boxes.
    """
    box_offset = map(float, target_box.to_local(source_box)[:2])
    return warp_flow(source_image, cv2.add(object_flow, (*box_offset, 0, 0)))
