"""Compositing layers on a new background, by the recipes in docs/exr-format.md."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    compute_channel_max,
    find_nonzero_pixels,
    linstep,
    mix,
    multiply_channels,
    regions,
)
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.solve.result import composite_over
from omnimatte.solve.shade import MIN_MULTIPLIER


class LayerParts(NamedTuple):
    """What one layer brings to a new background. Arrays are linear float32 (height, width, channels) of one size.

    A matte has only `core`. A layer has `shade` and `overlay`. A layer without an overlay has `shade`, `fx` and
    `clean`, or only `fx` if its shade pass is not illumination.
    """

    core: Array  # premultiplied RGBA
    shade: Array | None = None  # RGB multiplier
    overlay: Array | None = None  # premultiplied RGBA
    fx: Array | None = None  # premultiplied RGBA
    clean: Array | None = None  # RGB: the old background, on which `fx` was measured

    def crop(self, window: tuple[slice, slice]) -> "LayerParts":
        """Return views of the rows and columns in `window`."""
        return LayerParts._make(None if part is None else part[window] for part in self)


def read_layer_parts(
    shot: LayerSequence, frame: int, layer_names: Sequence[str], box: Box | None = None
) -> list[LayerParts]:
    """Read what `composite_layers` needs of each of `layer_names`, over `shot.region` or a `box` relative to it.

    A matte file gives one item.
    """
    if not shot.header.names:
        return [LayerParts(*shot.read_parts(frame, "rgba", box=box))]
    fields, clean = ["core", "fx"], None
    if shot.has_overlays:
        fields = ["core", "shade", "overlay"]
    elif shot.header.has_illumination_passes:
        fields, (clean,) = ["core", "shade", "fx"], shot.read_parts(frame, "clean", box=box)
    parts = iter(shot.read_parts(frame, *(f"{name}_{field}" for name in layer_names for field in fields), box=box))
    return [LayerParts(**{field: next(parts) for field in fields}, clean=clean) for _ in layer_names]


def combine_shade_passes(shade_passes: Sequence[Array]) -> Array:
    """Return the deepest shadow times the strongest light: where effects overlap, each pass has the full strength."""
    return np.minimum(reduce(np.minimum, shade_passes), 1) * np.maximum(reduce(np.maximum, shade_passes), 1)


def _composite_without_overlay(background: Array, core: Array, shade: Array, fx: Array, clean: Array) -> Array:
    """Exchange the light that `fx` casts on `clean` for the same light on `background`.

    A deep shadow would still carry the old texture, so there the result is `core` over `background` times `shade`.
    """
    layer, illumination = composite_over([core], fx), shade.clip(MIN_MULTIPLIER, np.inf)
    transmission = np.minimum(-compute_channel_max(-illumination), 1)
    tint = multiply_channels(illumination, 1 / transmission) - 1
    tinted = composite_over([layer], background + tint * (background - clean))
    translucency = linstep(layer[..., 3], 1, CONFIG.relight.opaque_alpha)
    shadow_weight = linstep(transmission, *CONFIG.relight.shadow_transmission_range) * translucency
    return mix(tinted, composite_over([core], background * illumination), shadow_weight)


def composite_crop(
    background: Array,
    layers: Sequence[LayerParts],
    adjust_shade: Callable[[Array], Array] = lambda shade: shade,
    adjust_core: Callable[[Array, Array], Array] = lambda core, _below: core,
) -> Array:
    """Return `layers`, back to front, on `background`, which is as for `composite_layers` but is not modified.

    `adjust_shade` takes the combined shade pass. `adjust_core` takes a core, and the RGB that it is composited over.
    """
    if shade_passes := [layer.shade for layer in layers if layer.shade is not None and layer.fx is None]:
        background = background * adjust_shade(combine_shade_passes(shade_passes))
    for core, shade, overlay, fx, clean in layers:
        if shade is not None and fx is not None and clean is not None:
            background = _composite_without_overlay(background, core, shade, fx, clean)
        else:
            below = composite_over([part for part in (fx, overlay) if part is not None], background)
            background = composite_over([adjust_core(core, below)], below)
    return background


def find_affected_pixels(layers: Sequence[LayerParts], size: Size) -> Array:
    """Return bool (height, width): where `layers`, whose parts have `size`, change a background."""
    is_affected = np.zeros(size[::-1], bool)
    for core, shade, overlay, fx, _ in layers:
        for part in (core, overlay, fx):
            if part is not None:
                is_affected |= find_nonzero_pixels(part)
        if shade is not None:
            is_affected |= cv2.inRange(shade, (1, 1, 1), (1, 1, 1)) == 0
    return is_affected


def composite_layers(background: Array, layers: Sequence[LayerParts]) -> Array:
    """Composite `layers`, back to front, onto `background` in place, and return it.

    `background` is linear float32 RGB (height, width, 3), of the size of the layers' parts.
    """

    def composite_window(window: tuple[slice, slice]) -> Array:
        return composite_crop(background[window], [layer.crop(window) for layer in layers])

    is_affected = find_affected_pixels(layers, Size.from_image(background))
    return regions.apply_tiled(background, is_affected, 0, composite_window)
