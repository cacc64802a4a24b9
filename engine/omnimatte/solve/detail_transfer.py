"""Adjusting layers so that their composite over the clean plate is the plate, with no negative colour.

Arrays are float32 (height, width, channels) in linear light; layers are premultiplied RGBA, and are changed in place.
"""

import cv2
import numpy as np

from omnimatte.imaging import Array, clip_negative, compute_channel_max, multiply_channels, to_float, to_type
from omnimatte.solve.result import composite_over

_NEGLIGIBLE_LIGHT = 5e-4  # linear light that may be removed from the clean plate without showing
_FLOAT16_ALPHA_ERROR = 3e-4  # rounding to a half float lowers an alpha by less than this


def fill_dark_fringes(plate: Array, clean: Array, cores: list[Array], effects: list[Array]) -> None:
    """Raise the alpha of `effects` under `cores` where RGB `plate` is darker than what shows of RGB `clean`.

    Otherwise `transfer_detail` would remove a sharpened plate's black ringing from the clean plate, and leave specks.
    All are linear float32 of one size: (..., 3), and premultiplied (..., 4) for `cores` and `effects`.
    """
    transmittance = np.prod([1 - layer[..., 3] for layer in (*cores, *effects)], axis=0)
    channel_ratios = (plate + 1e-9) / (clip_negative(clean - _NEGLIGIBLE_LIGHT) + 1e-9)
    max_transmittance = -compute_channel_max(-channel_ratios) - _FLOAT16_ALPHA_ERROR
    missing_opacity = np.clip(1 - max_transmittance / (transmittance + 1e-9), 0, 1)
    dominant_index = np.argmax([core[..., 3] for core in cores], axis=0)
    for index, (core, effect) in enumerate(zip(cores, effects, strict=True)):
        effect[..., 3] += (1 - effect[..., 3]) * missing_opacity * ((dominant_index == index) & (core[..., 3] > 0))


def quantize_alphas(core: Array, effect: Array, dtype: np.dtype) -> None:
    """Round the alphas of `core`, and of `core` over `effect`, to `dtype`: against a highlight, the last bit shows."""
    core[..., 3] = to_float(to_type(core[..., 3], dtype))
    transmittance = 1 - core[..., 3]
    combined_alpha = to_float(to_type(core[..., 3] + transmittance * effect[..., 3], dtype))
    np.divide(combined_alpha - core[..., 3], transmittance, out=effect[..., 3], where=transmittance > 0)


def transfer_detail(plate: Array, clean: Array, layers: list[Array]) -> Array:
    """Distribute RGB `plate` minus the composite of `layers`, back to front, over RGB `clean`; return the new `clean`.

    This is equation 5 in the supplement of Omnimatte (Lu et al., 2021), taken to its fixed point: each layer's straight
    colour moves by the residual times its transmittance, scaled so that no residual is left. Excess light is removed
    from the layers in proportion, and then from the clean plate, so that no colour turns negative.
    """
    transmittance = np.ones(plate.shape[:2], np.float32)
    visible_alphas: list[Array] = []
    for layer in reversed(layers):
        visible_alphas.insert(0, layer[..., 3] * transmittance)
        transmittance = transmittance * (1 - layer[..., 3])

    clean_excess = clip_negative(multiply_channels(clean, transmittance) - clip_negative(plate))
    clean = clean - multiply_channels(clean_excess, 1 / (transmittance + 1e-12))
    layer_light = composite_over(layers, np.zeros_like(clean))
    required_light = np.maximum(plate - multiply_channels(clean, transmittance), np.minimum(plate, 0))
    layer_scale = np.clip((required_light + 1e-12) / (layer_light + 1e-12), 0, 1)

    residual = required_light - np.clip(required_light, 0, layer_light)
    step = multiply_channels(
        residual, 1 / (sum(alpha * alpha for alpha in visible_alphas) + transmittance * transmittance)
    )
    for layer, visible_alpha in zip(layers, visible_alphas, strict=True):
        colour = cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB) * layer_scale + multiply_channels(
            step, layer[..., 3] * visible_alpha
        )
        cv2.mixChannels([colour], [layer], [0, 0, 1, 1, 2, 2])
    return clean + multiply_channels(step, transmittance)
