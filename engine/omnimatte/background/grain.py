"""Measuring the plate's grain, and adding it to the background under an object: an average of frames has lost it.

Grain is modelled as blurred white noise on the square root of linear light, where its strength is about uniform, in
luminance and two colour differences.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.imaging import Array, blur, clip_negative, linstep, multiply_channels, regions

_CONFIG = CONFIG.grain
_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
_MIN_NOISE_SIDE = 16  # pixels; a smaller noise image would have no meaningful variance


def _extract_residual_windows(plate: Array, background: Array, overlap: Array) -> Array:
    """Return (window_count, side, side, 3): the zero-mean opponent difference of the two images, in square windows.

    A window must lie wholly on `overlap`, and must not be constant in the plate, as a clipped area is.
    """
    side = _CONFIG.window_size
    row_count, column_count = (length // side for length in overlap.shape)

    def split_into_windows(image: Array) -> Array:
        image = image[: row_count * side, : column_count * side]
        return image.reshape(row_count, side, column_count, side, image.shape[2]).swapaxes(1, 2)

    is_unoccluded = split_into_windows(overlap[..., None]).min((2, 3, 4)) > 0.5
    plate_windows, background_windows = (split_into_windows(image)[is_unoccluded] for image in (plate, background))
    is_varying = (plate_windows != plate_windows[:, :1, :1]).any((1, 2, 3))
    residuals = ((np.sqrt(plate_windows) - np.sqrt(background_windows)) @ _TO_OPPONENT.T)[is_varying]
    return residuals - residuals.mean((1, 2), keepdims=True)


@dataclass(frozen=True)
class Grain:
    """Each field has one value per opponent channel."""

    strengths: Sequence[float] = (0, 0, 0)  # standard deviations
    sigmas: Sequence[float] = (0, 0, 0)  # in pixels, of the blur that makes white noise as coarse as the grain

    @classmethod
    def measure(cls, samples: Iterable[tuple[Array, Array, Array]]) -> "Grain":
        """Estimate the grain from the windows in which a plate differs least from its background.

        A sample is a plate and its background, both linear float32 (height, width, 3), and a float32 (height, width)
        mask in [0, 1] of where they show the same.
        """
        windows = np.concatenate([_extract_residual_windows(*sample) for sample in samples])
        if not len(windows):
            return cls()
        energy = (windows**2).mean((1, 2, 3))
        quiet = windows[energy <= np.quantile(energy, _CONFIG.quiet_fraction)]
        variance = (quiet**2).mean((0, 1, 2)) + 1e-12
        correlation = np.clip((quiet[:, 1:] * quiet[:, :-1]).mean((0, 1, 2)) / variance, *_CONFIG.correlation_limits)
        sigmas = np.sqrt(-0.25 / np.log(correlation))  # adjacent pixels correlate by exp(-1 / (4 * sigma**2))
        return cls((_CONFIG.missing_fraction * np.sqrt(variance)).tolist(), sigmas.tolist())

    def add_to(self, colour: Array, plate: Array, object_alpha: Array, frame_number: int) -> Array:
        """Return a copy of the background `colour` with grain under the objects. `frame_number` seeds the noise.

        `colour`, `plate` and the result are linear float32 (height, width, 3). `object_alpha` is float32
        (height, width), and counts up to 1.
        """
        result = colour.copy()
        if not any(self.strengths):
            return result
        amount, rng = linstep(object_alpha, *_CONFIG.alpha_range), np.random.default_rng(frame_number % 2**32)
        for box in regions.find_component_boxes(amount > 0, _CONFIG.window_size):
            slices = box.slices
            root = np.sqrt(clip_negative(colour[slices]))
            noise = multiply_channels(self._synthesize_noise(plate[slices], amount[slices] > 0, rng), amount[slices])
            result[slices] += 2 * root * np.maximum(noise, -root / 2)  # (root + noise)**2 to first order, at least 0
        return result

    def _synthesize_noise(self, plate: Array, is_covered: Array, rng: np.random.Generator) -> Array:
        """Return RGB noise in the square-root domain: the plate's own grain where it is smooth, and else random."""
        height, width = is_covered.shape
        noise_shape = max(_MIN_NOISE_SIDE, height), max(_MIN_NOISE_SIDE, width)
        plate_channels, channels = cv2.split(cv2.transform(np.sqrt(plate), _TO_OPPONENT)), []
        for strength, sigma, plate_channel in zip(self.strengths, self.sigmas, plate_channels, strict=True):
            noise = blur(rng.standard_normal(noise_shape, np.float32), sigma)
            noise *= np.float32(strength / noise.std())
            outer_sigma = _CONFIG.band_ratio * sigma
            noise_band = noise - blur(noise, outer_sigma)
            plate_band = blur(plate_channel, sigma / 2) - blur(plate_channel, outer_sigma)
            # The fraction of the plate's local energy in that band that is grain, and not the object's texture.
            grain_fraction = np.minimum(noise_band.var() / (blur(plate_band * plate_band, outer_sigma) + 1e-12), 1)
            replaced_noise = (1 - np.sqrt(1 - grain_fraction)) * noise_band[:height, :width]
            mixed = noise[:height, :width] + grain_fraction * plate_band - replaced_noise
            channels.append(mixed * np.float32(strength / (np.sqrt((mixed[is_covered] ** 2).mean()) + 1e-12)))
        return cv2.transform(cv2.merge(channels), _TO_OPPONENT.T)
