"""Warping per-pixel labels from one frame into another along the object's flow, at the coarse matte's size."""

from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, blur, compute_channel_max, dilate, erode, linstep, to_grey
from omnimatte.matting import motion
from omnimatte.matting.config import CONFIG

_CONFIG = CONFIG.object_flow


class LabelledImage(NamedTuple):
    """Float32 arrays that cover `box` of the coarse frame."""

    box: Box
    image: Array  # encoded RGB (height, width, 3)
    labels: Array  # (height, width, 4); the first channel is the object's rough mask
    alpha: Array  # (height, width) in [0, 1]: the best estimate, which isolates the object for the flow

    @property
    def mask(self) -> Array:
        return cv2.extractChannel(self.labels, 0)

    def build_flow_image(self) -> motion.FlowImage:
        weight = np.maximum(erode(self.alpha, 1), _CONFIG.edge_weight * self.alpha)
        return motion.FlowImage.from_luma(self.box, to_grey(self.image), blur(self.alpha, 1), weight)


def warp_labels(target: LabelledImage, source: LabelledImage) -> tuple[Array, Array]:
    """Return the labels of `source` warped onto `target`, and a float32 (height, width) similarity in [0, 1].

    The similarity is 0 where the colours differ, and where the masks differ by more than their jitter.
    """
    object_flow = motion.estimate_object_flow(target.build_flow_image(), source.build_flow_image())
    image = motion.warp_to_target(source.image, source.box, target.box, object_flow)
    labels = motion.warp_to_target(source.labels, source.box, target.box, object_flow)
    colour_error = blur(compute_channel_max(cv2.absdiff(target.image, image)), _CONFIG.colour_error_sigma)
    masks_differ = (np.abs(labels[..., 0] - target.mask) > 0.5).view(np.uint8)
    mask_edit = dilate(erode(masks_differ, _CONFIG.mask_jitter_radius), 2 * _CONFIG.mask_jitter_radius)
    return labels, linstep(colour_error, *_CONFIG.colour_error_range) * (1 - blur(mask_edit.astype(np.float32), 1))
