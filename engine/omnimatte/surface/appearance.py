"""Occlusion by colour: whether a frame shows the surface that the reference frame has at some point."""

import cv2
import numpy as np

from omnimatte.imaging import (
    Array,
    Size,
    blur,
    clip_negative,
    compute_channel_max,
    decode_log,
    encode_log,
    erode,
    linstep,
    log,
    mix,
    push_pull,
    resize,
    sample_image,
)
from omnimatte.surface.config import CONFIG

_CONFIG = CONFIG.appearance


def encode_colour(colour: Array) -> Array:
    """Return linear float32 (height, width, 3) `colour` log-encoded, without its grain."""
    return blur(encode_log(colour), 1)


def _compute_detail_sign(encoded_colour: Array) -> Array:
    """Return float32 (height, width) in (-1, 1), in which the edge of a shadow counts no more than faint texture."""
    green = cv2.extractChannel(encoded_colour, 1)
    detail = green - blur(green, 1)
    return detail / (np.abs(detail) + _CONFIG.half_saturation_detail)


def _remove_specks(visibility: Array, known_mask: Array) -> Array:
    """Make the small connected components of hidden, known pixels visible: they are glints, noise or a mask's error."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(((visibility < 0.9) & (known_mask > 0)).view(np.uint8))
    is_speck = linstep(statistics[:, cv2.CC_STAT_AREA].astype(np.float32), *_CONFIG.speck_area_range)
    return np.maximum(visibility, np.take(is_speck, labels.view(np.int32)))


class Appearance:
    """The first colour of each point of the reference frame, the change of light since, and what is visible now.

    Colours are from `encode_colour`. All images are float32, at the working size, in the reference's coordinates.
    """

    def __init__(self, encoded_colour: Array) -> None:
        self._size = Size.from_image(encoded_colour)
        self._grid_size = self._size.scale(1 / CONFIG.cell_size)
        self._first_colour = self._expected_colour = encoded_colour
        self._cell_gain = np.zeros((*self._grid_size[::-1], 3), np.float32)
        self._relit_terms = np.zeros_like(self._cell_gain[..., :2])  # a correlation's numerator and denominator
        self.visibility = np.ones(self._size[::-1], np.float32)
        self.unchanged_mask = self.visibility  # without shadows and the rims of occluders, which move by themselves
        self._tolerance = self._compute_tolerance()

    def _compute_tolerance(self) -> Array:
        deviation = blur(compute_channel_max(np.abs(self._first_colour - blur(self._first_colour, 3))), 2)
        return _CONFIG.colour_tolerance + _CONFIG.contrast_tolerance * deviation

    def _update_gain(self, encoded_colour: Array, weight: Array, texture_match: Array) -> None:
        """Follow the change of light: first its median, and then what is smooth in the rest."""
        cell_weight = resize(weight, self._grid_size) * np.maximum(texture_match, _CONFIG.flat_cell_weight)
        difference = resize(encoded_colour - self._first_colour, self._grid_size)
        if (is_measured := cell_weight > _CONFIG.flat_cell_weight / 2).any():
            self._cell_gain += np.median((difference - self._cell_gain)[is_measured], 0)
        change = difference - self._cell_gain
        cell_weight /= 1 + np.square(change).sum(2) / _CONFIG.colour_tolerance**2
        total_weight = blur(cell_weight, _CONFIG.gain_sigma) + _CONFIG.flat_cell_weight
        self._cell_gain += blur(change * cell_weight[..., None], _CONFIG.gain_sigma) / total_weight[..., None]
        self._expected_colour = self._first_colour + resize(self._cell_gain, self._size)

    def _find_relit_pixels(self, encoded_colour: Array, changed_mask: Array) -> Array:
        """Return where the changed pixels have kept their hue and their fine texture, as under a shadow."""
        half_size = self._size.scale(0.5)
        colour, expected = (
            log(clip_negative(decode_log(resize(image, half_size))) + _CONFIG.shadow_black_level)
            for image in (encoded_colour, self._expected_colour)
        )
        red, green, blue = cv2.split(colour - expected)
        brightness_change = np.abs(green)
        hue_change = np.maximum(np.abs(red - green), np.abs(blue - green)) / (brightness_change + 1)
        is_neutral = linstep(hue_change, *_CONFIG.shadow_hue_range) * linstep(brightness_change, *_CONFIG.shadow_range)
        is_neutral = resize(is_neutral, self._size)

        interior = erode(changed_mask, _CONFIG.shadow_edge_width) * is_neutral
        first, second = _compute_detail_sign(self._first_colour), _compute_detail_sign(encoded_colour)
        terms = cv2.merge([first * second * interior, (first * first + second * second) * interior / 2])
        terms = blur(resize(terms, self._grid_size), _CONFIG.relit_sigma)
        self._relit_terms += _CONFIG.relit_rate * (terms - self._relit_terms)
        correlation = self._relit_terms[..., 0] / (self._relit_terms[..., 1] + _CONFIG.min_relit_energy)
        return is_neutral * resize(linstep(correlation, *_CONFIG.relit_correlation_range), self._size)

    def update(self, encoded_colour: Array, known_mask: Array, correlation: Array) -> None:
        """Set `visibility` from a stabilised frame. It is interpolated where `known_mask` is 0.

        `correlation` is that of each cell's texture with its templates, in [-1, 1].
        """
        texture_match = linstep(correlation, *_CONFIG.correlation_range)
        self._update_gain(encoded_colour, known_mask * self.visibility, texture_match)
        difference = compute_channel_max(np.abs(encoded_colour - self._expected_colour))
        mismatch = blur(np.minimum(difference / self._tolerance, _CONFIG.max_mismatch), _CONFIG.mismatch_sigma)
        changed_mask = linstep(mismatch, 0.5, 1) * known_mask
        mismatch *= resize(1 - _CONFIG.texture_discount * texture_match, self._size)
        relit_mask = self._find_relit_pixels(encoded_colour, changed_mask)
        mismatch *= 1 - relit_mask
        mismatch += _CONFIG.hysteresis * (1 - self.visibility)
        known_mask = np.square(erode(known_mask, CONFIG.mask_margin))
        visibility = _remove_specks(linstep(mismatch, *_CONFIG.mismatch_range), known_mask)
        visibility = push_pull(visibility, known_mask + np.float32(1e-6))
        self.visibility = linstep(visibility, *_CONFIG.visibility_range)
        self.unchanged_mask = erode(self.visibility * (1 - relit_mask * changed_mask), _CONFIG.change_margin)

    def add_pixels(self, encoded_colour: Array, new_mask: Array) -> None:
        """Record the first colour of the points in `new_mask`, which no earlier frame has shown."""
        if new_mask.any():
            first_colour = encoded_colour - self._expected_colour + self._first_colour
            self._first_colour = mix(self._first_colour, first_colour, new_mask)
            self._expected_colour = mix(self._expected_colour, encoded_colour, new_mask)
            self._tolerance = self._compute_tolerance()

    def measure_difference(self, encoded_colour: Array, backward_map: Array) -> Array:
        """Return how far each pixel of a frame is from the colour expected at its point in `backward_map`."""
        return compute_channel_max(np.abs(encoded_colour - sample_image(self._expected_colour, backward_map)))
