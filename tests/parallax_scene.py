"""A generated shot whose motion is exact: a wall, the ground, a board and a post, seen by a camera that moves."""

from typing import NamedTuple

import cv2
import numpy as np
from support import make_background_texture

WALL, GROUND, BOARD, POST = range(4)
# A corner and two edges of each rectangle, in metres, with y down and z away from the camera; then its tint.
_SURFACES = [
    ((-12, -7, 12), (24, 0, 0), (0, 8.5, 0), (1, 1, 1)),
    ((-12, 1.5, 12), (24, 0, 0), (0, 0, -11), (0.6, 1.2, 0.8)),
    ((-2.6, -1.3, 6), (2.2, 0, 0.8), (0, 2.0, 0), (1.8, 0.8, 0.7)),
    ((2.45, -3, 3.5), (0.3, 0, 0), (0, 4.5, 0), (0.3, 0.4, 1.5)),  # outside the first frame
]


class View(NamedTuple):
    colour: np.ndarray  # linear (height, width, 3)
    object_mask: np.ndarray
    labels: np.ndarray  # the surface on each pixel
    coordinates: np.ndarray  # (height, width, 2): where each pixel's point is in frame 0


def _apply_homography(homography, points):
    return cv2.perspectiveTransform(points.astype(np.float64), homography).astype(np.float32)


class ParallaxScene:
    """The camera tracks sideways and forward, and shakes. The exposure drifts, and a masked object crosses."""

    def __init__(self, width, height, speed=0.05, seed=0):
        """`speed` is in metres per frame."""
        self.size, self.speed, self.seed = (width, height), speed, seed
        self.grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        self._textures = []
        for index, (_, across, down, tint) in enumerate(_SURFACES):
            texels_per_metre = width * (0.07, 0.1, 0.13, 0.2)[index]
            size = (int(np.linalg.norm(edge) * texels_per_metre) for edge in (across, down))
            self._textures.append(make_background_texture(seed + index, *size) * np.float32(tint))

    def _get_texture_to_frame(self, surface, frame_index):
        (width, height), (row_count, column_count) = self.size, self._textures[surface].shape[:2]
        corner, across, down, _ = map(np.array, _SURFACES[surface])
        shake = 0.003 * np.sin(frame_index * np.array([1.3, 0.9, 2.1]))
        rotation = cv2.Rodrigues(shake + np.array([0, 0.03 * self.speed * frame_index, 0]))[0]
        position = self.speed * frame_index * np.array([1, -0.05, 0.3])
        horizon = int(0.4 * height) + 0.5  # between two rows, as the ground has no coordinates on it
        intrinsics = np.array([[0.8 * width, 0, width / 2], [0, 0.8 * width, horizon], [0, 0, 1]])
        return intrinsics @ rotation @ np.c_[across / column_count, down / row_count, corner - position]

    def get_homography(self, surface, source_index, target_index):
        source, target = (self._get_texture_to_frame(surface, index) for index in (source_index, target_index))
        return target @ np.linalg.inv(source)

    def render(self, frame_index):
        width, height = self.size
        colour, labels = np.zeros((height, width, 3), np.float32), np.full((height, width), WALL)
        coordinates = np.zeros_like(self.grid)
        for surface, texture in enumerate(self._textures):
            homography = self._get_texture_to_frame(surface, frame_index)
            coverage = cv2.warpPerspective(np.ones_like(texture[..., 0]), homography, self.size)
            if surface == WALL:
                coverage[:] = 1
            warped = cv2.warpPerspective(texture, homography, self.size, borderMode=cv2.BORDER_REPLICATE)
            colour += coverage[..., None] * (warped - colour)
            is_covered = coverage > 0.5
            labels[is_covered] = surface
            in_first = _apply_homography(self.get_homography(surface, frame_index, 0), self.grid)
            coordinates[is_covered] = in_first[is_covered]

        object_mask = np.zeros((height, width), np.float32)
        centre = int(width * (0.75 - 0.02 * frame_index)), int(0.72 * height)
        cv2.ellipse(object_mask, centre, (width // 20, height // 6), 0, 0, 360, 1, -1)
        colour[object_mask > 0] = 0.6, 0.05, 0.05
        grain = np.random.default_rng([self.seed, frame_index]).standard_normal(colour.shape, np.float32)
        return View(colour * (1 + 0.01 * frame_index) * (1 + 0.02 * grain), object_mask, labels, coordinates)


def classify_pixels(first, view, margin):
    """Return bool masks of the pixels of `view` that the `first` view shows, and of those that it does not.

    Neither has the pixels within `margin` of a depth edge in either view.
    """
    source_labels = cv2.remap(first.labels.astype(np.uint8), view.coordinates, None, cv2.INTER_NEAREST, borderValue=9)
    kernel = np.ones((2 * margin + 1,) * 2, np.uint8)
    is_shown = source_labels == view.labels
    is_interior = cv2.morphologyEx(view.labels.astype(np.uint8), cv2.MORPH_GRADIENT, kernel) == 0
    return [(cv2.erode(mask.astype(np.uint8), kernel) > 0) & is_interior for mask in (is_shown, ~is_shown)]
