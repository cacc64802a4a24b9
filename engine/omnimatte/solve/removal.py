"""One frame's clean plate without any layers: the objects are replaced, so their colours need no unmixing."""

from typing import NamedTuple

import numpy as np

from omnimatte.background.fusion import Background
from omnimatte.imaging import Array, Box, linstep, mix, regions, resize, select_channels, to_float, to_type
from omnimatte.imaging.regions import PixelSelection
from omnimatte.solve.config import CONFIG
from omnimatte.solve.cores import compute_rim, extend_lighting, predict_backing
from omnimatte.solve.solve import UnmixedObjects

_CONFIG = CONFIG.removal


def replace_objects(
    plate: Array, background: Background, alpha: Array, strands: Array, effect_support: Array, radius: int
) -> UnmixedObjects:
    """Replace the objects in `plate` by `background` under the lighting beside them.

    `plate` is linear RGB (height, width, 3). `alpha`, the probability `strands` of finer hair than it resolves, and
    `effect_support` are (height, width) in [0, 1]. All are float32. `radius` is the detail radius.
    """
    backing, rim, coverages = plate.copy(), np.zeros_like(alpha), []
    strand_mask = linstep(strands, *_CONFIG.strand_probability_range)
    for box in regions.find_component_boxes((alpha > 0) | (strand_mask > 0), CONFIG.cores.context_margin * radius + 1):
        window, small_size = box.slices, box.size.scale(1 / radius)
        rim[window] = np.maximum(compute_rim(alpha[window], radius), strand_mask[window])
        coverage = linstep(alpha[window], *_CONFIG.replaced_alpha_range)
        small_images = (resize(image, small_size) for image in (plate[window], background.colour[window], coverage))
        log_lighting = resize(extend_lighting(*small_images), box.size)
        predicted = predict_backing(background.colour[window], log_lighting, effect_support[window])
        backing[window] = mix(plate[window], predicted, coverage)
        coverages.append((box, coverage))
    return UnmixedObjects(backing, rim, coverages)


class CleanPatch(NamedTuple):
    """The pixels in which a frame's clean plate differs from the plate."""

    box: Box
    packed_mask: Array  # uint8: one bit for each pixel of `box`
    colours: Array  # linear RGB (1, pixel_count, 3), in the plate's dtype and exposure

    @classmethod
    def from_image(cls, clean: Array, is_changed: Array, box: Box, gain: float, dtype: np.dtype) -> "CleanPatch":
        """`clean` is linear float32 (height, width, 3) times `gain`, and `is_changed` bool. Both cover `box`."""
        colours = np.clip(PixelSelection(is_changed).gather(clean) / gain, 0, float(np.finfo(dtype).max))
        return cls(box, np.packbits(is_changed), to_type(colours, dtype))

    def apply_to(self, plate_rgba: Array) -> Array:
        """Return the RGB of the whole frame `plate_rgba`, patched. As in a split, its non-finite values are kept."""
        is_changed = np.zeros(plate_rgba.shape[:2], bool)
        bits = np.unpackbits(self.packed_mask, count=self.box.size.area)
        is_changed[self.box.slices] = bits.reshape(self.box.size[::-1])
        changed, plate = PixelSelection(is_changed), select_channels(plate_rgba, range(3))
        stored = changed.gather(plate)
        return changed.scatter_into(plate, np.where(np.isfinite(to_float(stored)), self.colours, stored))
