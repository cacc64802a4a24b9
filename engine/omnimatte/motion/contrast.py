"""The local-contrast image on which motion is measured. Exposure, shadows and cast light barely change it."""

import cv2
import numpy as np

from omnimatte.imaging import Array, blur, encode_log, push_pull, to_grey
from omnimatte.motion.config import CONFIG

NEUTRAL = 128  # the value of a flat area


def compute_contrast_image(colour: Array, background_mask: Array | None = None) -> Array:
    """Return the compressed high-pass of the log-encoded grey, as uint8 (height, width) around `NEUTRAL`.

    `colour` is linear float32 (height, width, 3). Pixels outside bool (height, width) `background_mask` are
    interpolated first: an object would otherwise leave a halo on the background, which moves with the object.
    """
    level = encode_log(to_grey(colour))
    if background_mask is not None:
        level = push_pull(level, background_mask.astype(np.float32))
    detail = level - blur(level, CONFIG.contrast.high_pass_sigma)
    compressed = detail / (np.abs(detail) + CONFIG.contrast.half_saturation)
    return cv2.convertScaleAbs(compressed, alpha=NEUTRAL - 1, beta=NEUTRAL)


def to_signed_contrast(contrast_image: Array) -> Array:
    """Convert a uint8 (height, width) contrast image to float32 in [-127, 127], where a flat area is 0."""
    return contrast_image - np.float32(NEUTRAL)


def mask_contrast(contrast_image: Array, mask: Array) -> Array:
    """Fade a uint8 (height, width) contrast image to `NEUTRAL` where float32 `mask`, in [0, 1], is 0."""
    return cv2.blendLinear(contrast_image, np.full_like(contrast_image, NEUTRAL), mask, 1 - mask)
