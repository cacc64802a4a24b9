"""The defects of real input: a dynamic background, reconstruction errors, camera noise and rough masks."""

import cv2
import numpy as np
from omnimatte.imaging import (
    MID_GREY,
    Array,
    Size,
    blur,
    decode_log,
    dilate,
    encode_log,
    linstep,
    make_pixel_grid,
    mix,
    multiply_channels,
    warp_flow,
)

from omnimatte_export.synthetic.sampling import AnimatedNoise, RandomSampler

_JPEG_SCALE = 180  # 8-bit codes per encoded unit, which leaves room for highlights
MAX_JPEG_VALUE = 1.4  # encoded; `apply_jpeg_compression` clips just above this


def _warp_image(image: Array, flow: Array) -> Array:
    return warp_flow(image, np.broadcast_to(flow, (*image.shape[:2], 2)), cv2.BORDER_REFLECT)


def apply_jpeg_compression(encoded: Array, quality: int) -> Array:
    """Return `encoded`, float32 (height, width, 3) in [0, MAX_JPEG_VALUE], after a round trip through JPEG."""
    codes = cv2.convertScaleAbs(encoded, alpha=_JPEG_SCALE)
    _, compressed = cv2.imencode(".jpg", codes, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(compressed, cv2.IMREAD_COLOR), np.float32) / _JPEG_SCALE


class _Water:
    """A band of swell and foam whose edge moves up and down a shore. Distances are in frame heights."""

    def __init__(self, sampler: RandomSampler, background: Array) -> None:
        size = Size.from_image(background)
        x, y = (make_pixel_grid(size) / size.height).transpose(2, 0, 1)
        shore_y, shore_slope = sampler.draw_uniform(0.5, 1.15), sampler.draw_uniform(-0.25, 0.25)
        self._shore_distance = shore_y - y + shore_slope * (x - 0.9)
        self._band_width = sampler.draw_uniform(0.25, 1)
        self._tide_amplitude = sampler.draw_uniform(0, 0.1)
        self._tide = AnimatedNoise(sampler, size, 80, stretch=3)
        self._foam = AnimatedNoise(sampler, size, sampler.draw_log_uniform(6, 45), stretch=5)
        self._swell = AnimatedNoise(sampler, size, sampler.draw_log_uniform(3, 20), stretch=5)
        self._foam_opacity = sampler.draw_uniform(0.1, 1)
        self._foam_softness = sampler.draw_log_uniform(0.2, 2.5)
        self._foam_colour = np.full_like(background, background.mean() * sampler.draw_uniform(1.3, 3.5))
        deep_colour = self._foam_colour * sampler.draw_tint(0.4) * sampler.draw_uniform(0.2, 0.5)
        self._colour = mix(background, deep_colour, 0 * x + sampler.draw_uniform(0, 1))

    def composite(self, image: Array, phase: float) -> Array:
        distance = self._shore_distance + self._tide_amplitude * self._tide.evaluate(phase)
        foam_noise = self._foam.evaluate(phase) + linstep(distance, 0.1, 0)
        foam = linstep(foam_noise, 0.2, 0.2 + self._foam_softness) * self._foam_opacity
        water = multiply_channels(self._colour, np.exp(0.2 * self._swell.evaluate(3 * phase)))
        coverage = linstep(distance, 0, 0.015) * linstep(distance, self._band_width, self._band_width - 0.1)
        return mix(image, mix(water, self._foam_colour, foam), coverage)


class DynamicBackground:
    """Changes of the empty scene from frame to frame that no object causes: foliage, water, mist and misalignment.

    `background` and the rendered images are linear float32 (height, width, 3).
    """

    def __init__(self, sampler: RandomSampler, background: Array) -> None:
        size = Size.from_image(background)
        self._sampler, self._background, self._size = sampler, background, size
        self._misalignment_pixels = sampler.draw_log_uniform(0.03, 0.7)
        self._parallax_pixels = (
            sampler.draw_blobs(size, 50, 0.7, 0.4) * sampler.draw_log_uniform(0.5, 5) * sampler.draw_bool(0.4)
        )
        self._foliage_pixels = None
        if sampler.draw_bool(0.35):
            self._foliage_pixels = sampler.draw_blobs(size, 50, 0.4) * sampler.draw_log_uniform(0.4, 3)
        self._water = _Water(sampler, background) if sampler.draw_bool(0.25) else None
        self._gain_sigma = sampler.draw_log_uniform(0.004, 0.1)
        self._mist_opacity = sampler.draw_uniform(0.02, 0.12) * sampler.draw_bool(0.2)
        self._mist = AnimatedNoise(sampler, size, 50, stretch=2.5)
        self._phase_rate = sampler.draw_log_uniform(0.08, 1)  # radians per unit of time

    def _render_phase(self, phase: float) -> Array:
        image = self._background
        if self._foliage_pixels is not None:
            image = _warp_image(image, multiply_channels(self._sampler.draw_flow(self._size, 5), self._foliage_pixels))
        if self._water is not None:
            image = self._water.composite(image, phase)
        if self._mist_opacity:
            mist = linstep(self._mist.evaluate(phase), -1, 2) * self._mist_opacity
            image = mix(image, np.full_like(image, 2 * self._background.mean()), mist)
        return image

    def render(self, time: float) -> Array:
        """Render a `time` near the target frame's, which is 0. Surf and mist are slow, so near frames are similar."""
        return self._render_phase(self._phase_rate * time)

    def render_distant_frame(self) -> Array:
        """Render a distant frame, with the alignment and gain errors that the engine might leave."""
        sampler = self._sampler
        flow = sampler.draw_flow(self._size, 40) * self._misalignment_pixels
        flow = flow + cv2.merge([self._parallax_pixels * component for component in sampler.draw_normal(2)])
        gain = np.exp(self._gain_sigma * sampler.draw_noise(self._size, sampler.draw_log_uniform(40, 200)))
        image = _warp_image(self._render_phase(sampler.draw_uniform(0.8, 5.5)), flow)
        return multiply_channels(image, gain) * sampler.draw_tint(self._gain_sigma / 4)


class CameraModel:
    """Lens blur, flare, clipping, grain and compression.

    Each method maps linear float32 (height, width, 3) to encoded values of the same shape.
    """

    def __init__(self, sampler: RandomSampler, size: Size, exposure: float) -> None:
        self._sampler, self._exposure = sampler, exposure
        self.blur_sigma = sampler.draw_uniform(0.2, 0.8)
        self._white_level = sampler.draw_log_uniform(0.35, 2) if sampler.draw_bool(0.6) else 100
        self._flare = sampler.draw_log_uniform(0.01, 0.25) * sampler.draw_bool(0.3)
        self._jpeg_quality = 55 + sampler.draw_integer(40) if sampler.draw_bool(0.3) else 0
        # Twice the frame's height, so that each frame can take another slice.
        luma_grain = sampler.draw_normal(2 * size.height, size.width, 1)
        chroma_grain = sampler.draw_normal(2 * size.height, size.width, 3)
        self.grain = (luma_grain + 0.6 * chroma_grain) * sampler.draw_log_uniform(0.001, 0.014)

    def apply_tone_curve(self, linear: Array) -> Array:
        flared = (linear * self._exposure + self._flare) / (1 + self._flare / MID_GREY)
        return encode_log(np.minimum(flared, self._white_level))

    def capture_without_noise(self, linear: Array) -> Array:
        return self.apply_tone_curve(blur(linear, self.blur_sigma))

    def capture(self, linear: Array) -> Array:
        """Grain can make the result slightly negative."""
        top = self._sampler.draw_integer(len(linear))
        encoded = self.capture_without_noise(linear) + self.grain[top : top + len(linear)]
        return apply_jpeg_compression(encoded, self._jpeg_quality) if self._jpeg_quality else encoded


def add_effect_residue(sampler: RandomSampler, background: Array, effect: Array, velocity: Array) -> Array:
    """Return `background` with a part of `effect` left in it, smeared along its object's (2,) `velocity` in pixels.

    `background` is encoded, and `effect` a difference of encoded images; both are float32 (height, width, 3).
    """
    time_offsets = sampler.draw_normal(1 + sampler.draw_integer(3)) * sampler.draw_log_uniform(0.3, 6)
    shifts = [(velocity * offset + 1.5 * sampler.draw_normal(2)).astype(np.float32) for offset in time_offsets]
    trail = np.mean([_warp_image(effect, shift) for shift in shifts], axis=0)
    strength = sampler.draw_uniform(0.15, 1)
    is_patchy = sampler.draw_bool(0.6)
    coverage = sampler.draw_blobs(Size.from_image(background), 40, -0.3) if is_patchy else np.ones_like(trail[..., 0])
    return encode_log(decode_log(background + multiply_channels(trail, strength * coverage)))


class RoughMaskModel:
    """The errors of one object's rough masks. They scale with its `height_pixels`."""

    def __init__(self, sampler: RandomSampler, height_pixels: float) -> None:
        self._sampler = sampler
        error_pixels = height_pixels * sampler.draw_log_uniform(0.003, 0.022)
        self._jitter_pixels = error_pixels * sampler.draw_uniform(0.3, 1)
        self._rounding_sigma = 0.3 + error_pixels * sampler.draw_uniform(0.2, 1.1)
        self._threshold = sampler.draw_uniform(0.15, 0.66)
        self._dilation_radius = int(height_pixels * sampler.draw_uniform(0, 0.05)) * sampler.draw_bool(0.12)
        self._feather_sigma = (
            sampler.draw_uniform(0.2, 0.7) if sampler.draw_bool(0.85) else sampler.draw_uniform(0.7, 2)
        )

    def make_mask(self, alpha: Array) -> Array:
        """Return a rough mask of `alpha`. Both are float32 (height, width) in [0, 1]."""
        flow = self._sampler.draw_flow(Size.from_image(alpha), 14) * self._jitter_pixels
        rounded = blur(_warp_image(alpha, flow), self._rounding_sigma)
        mask = linstep(rounded, self._threshold - 0.04, self._threshold + 0.04)
        return blur(dilate(mask, self._dilation_radius), self._feather_sigma)
