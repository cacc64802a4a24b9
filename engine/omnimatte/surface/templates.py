"""The texture of the reference frame's surfaces, against which each later frame is matched once it is stabilised."""

from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Size, blur, erode, linstep, mix, resize, sample_image
from omnimatte.motion.contrast import to_signed_contrast
from omnimatte.surface.config import CONFIG

_WINDOW_SIGMA = 0.6  # cells
_MIN_KNOWN_MASK = 0.9


class Texture(NamedTuple):
    """What matching reads of an image. Both are float32 (height, width)."""

    contrast: Array  # -127 to 127
    mask: Array  # 1 where it shows the background, 0 where that is ignored or outside the frame

    @classmethod
    def from_contrast(cls, contrast_image: Array, ignore_mask: Array) -> "Texture":
        mask = erode(1 - ignore_mask, CONFIG.mask_margin)
        mask[[0, -1]] = mask[:, [0, -1]] = 0
        return cls(blur(to_signed_contrast(contrast_image), CONFIG.contrast_sigma), mask)

    def warp(self, points: Array) -> "Texture":
        return Texture(sample_image(self.contrast, points, kernel=cv2.INTER_CUBIC), sample_image(self.mask, points))


class TextureMatch(NamedTuple):
    """Per cell: the normal equations of a Lucas-Kanade step, and the quality of the match."""

    equations: Array  # float32 (5, row_count, column_count): xx, xy, yy and the two right-hand sides. xx + yy < 1
    correlation: Array  # float32 (row_count, column_count) in [-1, 1]


def match_textures(template: Texture, stabilised: Texture, visibility: Array) -> TextureMatch:
    """Compare two textures of one size, on the pixels where float32 (height, width) `visibility` is above 0."""
    grid_size = Size.from_image(visibility).scale(1 / CONFIG.cell_size)
    weight = template.mask * stabilised.mask * visibility
    first, second = template.contrast, stabilised.contrast
    total, error = first + second, first - second
    dx, dy = (cv2.Sobel(total, -1, *order, ksize=1, scale=0.25) for order in ((1, 0), (0, 1)))
    weighted_dx, weighted_dy, weighted_first = weight * dx, weight * dy, weight * first
    factors = [(weighted_dx, dx), (weighted_dx, dy), (weighted_dy, dy), (weighted_dx, error), (weighted_dy, error)]
    factors += [(weighted_first, first), (weighted_first, second), (weight * second, second)]
    sums = np.array([blur(resize(left * right, grid_size), _WINDOW_SIGMA) for left, right in factors])
    correlation = sums[6] / np.sqrt((sums[5] + 1) * (sums[7] + 1))
    return TextureMatch(sums[:5] / (sums[0] + sums[2] + CONFIG.half_weight_gradient**2), correlation)


def solve_displacement(equations: Array, damping: float) -> Array:
    """Return float32 (row_count, column_count, 2) from the `equations` of a `TextureMatch`."""
    xx, xy, yy, xe, ye = equations
    xx, yy = xx + damping, yy + damping
    displacement = np.dstack([yy * xe - xy * ye, xx * ye - xy * xe]) / (xx * yy - xy * xy)[..., None]
    return displacement.clip(-CONFIG.max_match_step, CONFIG.max_match_step)


class Templates:
    """Each point's first texture, which cannot drift, and its recent one, which follows changes of view and blur.

    They are in the reference frame's coordinates. A point under an object there first appears in a later frame.
    """

    def __init__(self, texture: Texture) -> None:
        self.first = self._recent = texture

    def match(self, stabilised: Texture, weight: Array) -> TextureMatch:
        """Match `stabilised` to both templates, each weighted by its correlation. `weight` is per pixel."""
        first, recent = (match_textures(template, stabilised, weight) for template in (self.first, self._recent))
        first_weight, recent_weight = (
            linstep(match.correlation, *CONFIG.correlation_range) ** 2 for match in (first, recent)
        )
        equations = first_weight * first.equations + CONFIG.recent_weight * recent_weight * recent.equations
        return TextureMatch(equations / (1 + CONFIG.recent_weight), np.maximum(first.correlation, recent.correlation))

    def update(self, stabilised: Texture, visibility: Array) -> Array:
        """Add what is visible to the templates. Return a float32 mask, 0 or 1, of the points that are new."""
        visible_mask = stabilised.mask * visibility
        new_mask = ((visible_mask > _MIN_KNOWN_MASK) & (self.first.mask < _MIN_KNOWN_MASK)).astype(np.float32)
        known_mask = np.maximum(self.first.mask, new_mask)
        self.first = Texture(mix(self.first.contrast, stabilised.contrast, new_mask), known_mask)
        rate = np.maximum(new_mask, CONFIG.recent_rate * visible_mask)
        self._recent = Texture(mix(self._recent.contrast, stabilised.contrast, rate), known_mask)
        return new_mask
