"""`replace-background`: finished layers, or a finished matte, over a new background."""

from collections.abc import Sequence

from omnimatte.effects.finishing import Finishing, add_light_wrap, finish_core, finish_shade
from omnimatte.effects.new_background import PlacedBackground
from omnimatte.effects.relight import (
    LayerParts,
    composite_crop,
    composite_layers,
    find_affected_pixels,
    read_layer_parts,
)
from omnimatte.effects.workers import Effect
from omnimatte.imaging import Array, Box, Size
from omnimatte.media.exr_reader import LayerSequence


def _composite_finished(
    background: Array, layers: Sequence[LayerParts], finishing: Finishing, plate_size: Size
) -> Array:
    """As `composite_layers`, with the formulas of docs/finishing.md."""
    layers = [layer._replace(core=finish_core(layer.core, finishing, plate_size)) for layer in layers]
    if not finishing.changes_shade and not finishing.light_wrap:
        return composite_layers(background, layers)
    size = Size.from_image(background)
    if box := Box.from_mask(find_affected_pixels(layers, size)):
        window = box.expand(finishing.compute_margin(plate_size), size).slices
        background[window] = composite_crop(
            background[window],
            [layer.crop(window) for layer in layers],
            lambda shade: finish_shade(shade, finishing, plate_size),
            lambda core, below: add_light_wrap(core, below, finishing, plate_size),
        )
    return background


def build_background_replacement(
    shot: LayerSequence, layer_names: Sequence[str], background: PlacedBackground, finishing: Finishing
) -> Effect:
    """RGB: the named layers, back to front, over `background`. A matte file has no layers, and gives itself."""
    render_background = background.create_renderer()
    return lambda frame: _composite_finished(
        render_background(frame), read_layer_parts(shot, frame, layer_names), finishing, shot.header.size
    )
