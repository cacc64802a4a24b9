"""One key frame's image as another frame shows it: moved, relit and blurred."""

from dataclasses import dataclass

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.effects.insert.blur import make_blur_kernel, measure_added_blur
from omnimatte.effects.insert.grain import measure_grain, remove_grain
from omnimatte.effects.insert.image import KeyImage
from omnimatte.effects.insert.light import apply_light_change, measure_light_change
from omnimatte.effects.insert.motion import StoredMotion
from omnimatte.effects.insert.resampling import resample_image
from omnimatte.imaging import (
    MID_GREY,
    Array,
    Box,
    Size,
    dilate,
    find_nonzero_pixels,
    multiply_channels,
    sample_image,
    sanitize_rgb,
)
from omnimatte.imaging.regions import Crop
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.surface.maps import SurfaceMap

_CONFIG = CONFIG.insert
_SEARCH_MARGIN = 2  # cells around the image's pixels, so that the coarse map cannot miss a minified image


@dataclass(frozen=True)
class Matching:
    """How far an insert takes on the plate's properties. 0 disables one, and 1 matches it."""

    light: float = 1
    blur: float = 1
    grain: float = 1


def _get_cell_side(size: Size) -> int:
    """Return the side in pixels of the cells in which an insert is located, and its light is measured."""
    return max(round(max(size) / _CONFIG.cell_count), 2)


def _get_measurement_window(box: Box, size: Size) -> Box:
    """Return the square around the centre of `box` in which blur and grain are measured, inside an image of `size`."""
    side = int(np.clip(_CONFIG.window_fraction * max(size), *_CONFIG.window_side_range))
    left, top = np.clip(np.add(box[:2], box[2:]) // 2 - side // 2, 0, np.subtract(size, side).clip(0)).tolist()
    return Box(left, top, left + side, top + side).expand(0, size)


class KeyFrame:
    """A `KeyImage`, with the clean plate that it was painted on and the grain there. Boxes are in `shot.region`."""

    def __init__(self, shot: LayerSequence, image: KeyImage, motion: StoredMotion, matching: Matching) -> None:
        self.image, self.motion = image, motion
        self._shot, self._matching, self._size = shot, matching, shot.region.size
        self._cell_side = _get_cell_side(self._size)

        (clean,) = shot.read_parts(image.frame, "clean")
        self._exposure = MID_GREY / max(float(sanitize_rgb(clean[::8, ::8].copy(), 1).mean()), 1e-6)
        self._clean = Crop(self._size, Box(0, 0, *self._size), sanitize_rgb(clean, self._exposure))

        self._carried_image = image.unshaded or image.painted
        self.grain, self.painted_grain_fraction = None, 0.0
        if matching.grain and motion.adjacent_frame is not None:
            window = _get_measurement_window(image.painted.box, self._size)
            coordinates, validity = motion.read_map(motion.adjacent_frame).upsample(self._size, window)
            registered = sample_image(self._clean.pixels, coordinates, kernel=cv2.INTER_CUBIC)
            adjacent = self.read_clean(motion.adjacent_frame, window)
            self.grain = measure_grain(adjacent / self._exposure, registered / self._exposure, validity > 0.5)
        if self.grain:
            pixels, self.painted_grain_fraction = remove_grain(self._carried_image.pixels, self.grain)
            self._carried_image = self._carried_image._replace(pixels=pixels)

        support = self._carried_image._replace(
            pixels=find_nonzero_pixels(self._carried_image.pixels).astype(np.float32)
        )
        coarse_support = support.downscale(self._cell_side).to_image()
        self._coarse_support = dilate((coarse_support > 0).view(np.uint8), _SEARCH_MARGIN)

    def read_clean(self, frame: int, box: Box) -> Array:
        """Read `box` of a frame's clean plate as finite, linear RGB, with the exposure that normalises the key's."""
        return sanitize_rgb(self._shot.read_parts(frame, "clean", box=box)[0], self._exposure)

    def find_box(self, surface_map: SurfaceMap) -> Box | None:
        """Return a box of whole cells that contains the image in the frame of `surface_map`; None if it is hidden."""
        coarse_size = Size.from_image(self._coarse_support)
        coordinates, validity = surface_map.upsample(coarse_size)
        support = sample_image(self._coarse_support, coordinates, cv2.BORDER_CONSTANT, cv2.INTER_NEAREST)
        box = Box.from_mask(support & dilate((validity > 0).view(np.uint8), 1))
        if box is None:
            return None
        box = box.expand(_CONFIG.light.margin, coarse_size).rescale(coarse_size, self._size)
        return box.snap_to_grid(self._cell_side).expand(0, self._size)

    def render_image(self, frame: int, surface_map: SurfaceMap, box: Box, coordinates: Array, weight: Array) -> Crop:
        """Return the image in another frame than the key frame, times `weight`, as premultiplied RGBA.

        `coordinates` is `surface_map` over `box`, and `weight` is float32 (height, width) of that size: 0 where the
        map is not valid. The result's box exceeds `box` by the radius of its blur.
        """
        insert = multiply_channels(resample_image(self._carried_image, coordinates), weight)
        if not self._matching.light and not self._matching.blur:
            return Crop(self._size, box, insert)

        window = _get_measurement_window(box, self._size)
        clean_box = box.merge(window)
        clean = self.read_clean(frame, clean_box)
        if self._matching.light:
            registered = sample_image(self._clean.pixels, coordinates)
            confidence = weight / max(float(weight.max()), 1e-6)
            log_gain = measure_light_change(
                clean[box.to_local(clean_box).slices], registered, confidence, self._cell_side, self.image.is_patch
            )
            insert = apply_light_change(insert, log_gain * np.float32(self._matching.light))
        moved = Crop(self._size, box, insert)
        if not self._matching.blur:
            return moved

        window_coordinates, validity = surface_map.upsample(self._size, window)
        registered = resample_image(self._clean, window_coordinates)
        covariance = measure_added_blur(clean[window.to_local(clean_box).slices], registered, validity)
        if not covariance.any():
            return moved
        kernel = make_blur_kernel(covariance * self._matching.blur**2)
        blurred_box = box.expand(max(kernel.shape) // 2, self._size)
        insert = moved.extract(blurred_box)
        # A large kernel is applied by FFT, whose rounding errors must not reach the pixels outside the insert.
        support = cv2.dilate(find_nonzero_pixels(insert).view(np.uint8), np.ones(kernel.shape, np.uint8))
        blurred = cv2.filter2D(insert, -1, kernel, borderType=cv2.BORDER_REPLICATE)
        return Crop(self._size, blurred_box, multiply_channels(blurred, support.astype(np.float32)))
