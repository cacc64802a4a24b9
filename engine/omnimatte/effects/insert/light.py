"""The change of light on a surface between the key frame and another frame."""

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.imaging import DARK_LEVEL, Array, Size, blur, clip_negative, exp, log, push_pull, resize, to_grey

_CONFIG = CONFIG.insert.light
_MEDIAN_DIAMETER = 5  # in cells; the largest that OpenCV has for float32


def measure_light_change(
    current: Array, registered_key: Array, validity: Array, cell_side: int, has_key_shadows: bool
) -> Array:
    """Return the log of the RGB gain from `registered_key` to `current`, with one pixel for each cell.

    Both are linear float32 (height, width, 3), and `validity` is float32 (height, width) in [0, 1]. Their sides are
    multiples of `cell_side`, except at the frame's border. The texture that they share cancels in their ratio, and a
    median removes what changes by itself in a few cells. The hue of a ratio depends on the surface, so it is smoother.

    Unless the insert `has_key_shadows` painted in, it must not brighten where one of those has left. A cell then gains
    more light than the median only as far as it is also brighter than the median.
    """
    size = Size.from_image(current).scale(1 / cell_side)
    weight = resize(validity, size) ** 2
    current, registered_key = resize(current, size), resize(registered_key, size)
    log_gain = log((current + DARK_LEVEL) / (registered_key + DARK_LEVEL))
    log_gain = cv2.medianBlur(push_pull(log_gain, weight), _MEDIAN_DIAMETER)
    if not has_key_shadows:
        brightness = blur(log(to_grey(current) + DARK_LEVEL), _CONFIG.hue_sigma)
        max_excess = clip_negative(brightness - np.median(brightness))
        log_gain = np.minimum(log_gain, np.median(log_gain, (0, 1)) + max_excess[..., None])
    log_luma = to_grey(log_gain)
    log_hue = blur(log_gain - log_luma[..., None], _CONFIG.hue_sigma)
    return blur(log_luma, _CONFIG.luma_sigma)[..., None] + log_hue


def apply_light_change(insert: Array, log_gain: Array) -> Array:
    """Multiply the RGB of premultiplied float32 (height, width, 4) `insert` by a result of `measure_light_change`."""
    gain = cv2.cvtColor(exp(log_gain), cv2.COLOR_RGB2RGBA)
    return insert * cv2.resize(gain, Size.from_image(insert))
