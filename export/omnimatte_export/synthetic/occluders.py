"""Layers in front of the background that are no object's effect: poles, fences, leaves, black bars and subtitles.

Each renders linear premultiplied RGBA, float32 (height, width, 4). `mean_level` is the background's mean linear value.
"""

import string

import cv2
import numpy as np
from omnimatte.imaging import Array, Size, blur, make_translation, multiply_channels, warp_perspective

from omnimatte_export.synthetic.assets import Assets
from omnimatte_export.synthetic.backgrounds import sample_texture
from omnimatte_export.synthetic.sampling import RandomSampler

_OCCLUDER_KINDS = ({"poles"}, {"poles", "fence"}, {"fence"}, {"leaves"})


def _paint_poles(sampler: RandomSampler, matte: Array) -> None:
    height, width = matte.shape
    for _ in range(1 + sampler.draw_integer(7)):
        x = sampler.draw_integer(width)
        lean_pixels = sampler.draw_integer(30) - 15
        top = sampler.draw_integer(height) * sampler.draw_bool(0.4)
        thickness = int(sampler.draw_log_uniform(2, 18))
        cv2.line(matte, (x, top), (x + lean_pixels, height), 255, thickness, cv2.LINE_AA)


def _paint_fence(sampler: RandomSampler, matte: Array) -> None:
    height, width = matte.shape
    spacing_pixels = 6 + sampler.draw_integer(20)
    top = sampler.draw_integer(height) * sampler.draw_bool(0.6)
    slant = sampler.draw_integer(2)  # 0 for upright bars, 1 for a diagonal mesh
    for x in range(-height, width, spacing_pixels):
        for direction in (-1, 1):
            cv2.line(matte, (x, top), (x + direction * slant * height, height), 170, 1, cv2.LINE_AA)


class Occluder:
    """A layer nearer than the background, which therefore moves faster in the image."""

    def __init__(self, sampler: RandomSampler, assets: Assets, size: Size, mean_level: float) -> None:
        self._size, layer_size = size, Size(2 * size.width, size.height)
        kind = sampler.draw_item(_OCCLUDER_KINDS)
        self.has_fence = "fence" in kind
        matte = np.zeros(layer_size[::-1], np.uint8)
        if "poles" in kind:
            _paint_poles(sampler, matte)
        if self.has_fence:
            _paint_fence(sampler, matte)
        alpha = (matte / 255).astype(np.float32)
        if "leaves" in kind:
            alpha = sampler.draw_blobs(layer_size, sampler.draw_log_uniform(10, 60), sampler.draw_uniform(0.9, 1.6))
        texture = sample_texture(sampler, assets, layer_size).astype(np.float32) + 30
        colour = (
            (texture / texture.mean()) ** 2 * mean_level * sampler.draw_log_uniform(0.15, 3) * sampler.draw_tint(0.3)
        )
        self._layer = blur(cv2.merge([multiply_channels(colour, alpha), alpha]), sampler.draw_log_uniform(0.4, 1.6))
        self._parallax_factor = sampler.draw_log_uniform(1, 3.5)
        self._speed = sampler.draw_uniform(-5, 5) * sampler.draw_bool(0.4)  # pixels per frame

    def render(self, frame_index: int, background_shift: Array) -> Array:
        """`background_shift` is float (2,), in pixels."""
        shift_x = background_shift[0] * self._parallax_factor + frame_index * self._speed
        to_layer = make_translation(-shift_x, -background_shift[1])
        return warp_perspective(self._layer, to_layer, self._size, cv2.BORDER_REFLECT)


def _generate_black_bars(sampler: RandomSampler, size: Size) -> Array:
    layer = np.zeros((size.height, size.width, 4), np.float32)
    lines = layer if sampler.draw_bool(0.7) else layer.swapaxes(0, 1)
    thickness = 5 + sampler.draw_integer(20)
    lines[:thickness] = lines[-thickness:] = (0, 0, 0, 1)
    return layer


def _generate_subtitle(sampler: RandomSampler, size: Size, mean_level: float) -> Array:
    character_count = 6 + sampler.draw_integer(24)
    text = "".join(
        sampler.draw_item(string.ascii_lowercase) if sampler.draw_bool(0.85) else " " for _ in range(character_count)
    )
    letters = np.zeros(size.scale(2)[::-1], np.uint8)
    origin = (sampler.draw_integer(size.width), int(2 * size.height * sampler.draw_uniform(0.6, 0.97)))
    font_scale = sampler.draw_uniform(0.5, 1.2)
    cv2.putText(letters, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 255, 2)
    kernel_side = 1 + 2 * sampler.draw_integer(3)
    outlined_letters = cv2.dilate(letters, np.ones((kernel_side, kernel_side)))
    white, alpha = (
        cv2.resize(matte, size, interpolation=cv2.INTER_AREA) / np.float32(255) for matte in (letters, outlined_letters)
    )
    return np.dstack([white * np.float32(5 * mean_level)] * 3 + [alpha])


class Overlay:
    """A layer fixed to the frame: black bars, or a subtitle that may appear and disappear."""

    def __init__(self, sampler: RandomSampler, size: Size, mean_level: float, frame_count: int) -> None:
        self._visible_frames = range(frame_count)
        if sampler.draw_bool(0.45):
            self._layer = _generate_black_bars(sampler, size)
            return
        self._layer = _generate_subtitle(sampler, size, mean_level)
        if sampler.draw_bool(0.4):
            first_frame = sampler.draw_integer(frame_count) - 12
            duration = 12 + sampler.draw_integer(frame_count)
            self._visible_frames = range(first_frame, first_frame + duration)

    def render(self, frame_index: int) -> Array:
        return self._layer * (frame_index in self._visible_frames)
