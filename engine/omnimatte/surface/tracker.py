"""Dense tracking from a reference frame, one frame after another.

The state is the position of a grid of the reference frame's points, the nodes. For each frame:

1. The camera's homography and the flow from the previous frame predict the nodes, and local planes are fitted to them.
2. The frame is stabilised by the planes and matched to the templates, which corrects the planes and removes the drift.
3. What still differs from the templates is occluded. It is not measured, and moves with its planes.
4. The planes are inverted, to map each point of the frame to the reference frame.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import cv2
import numpy as np

from omnimatte.imaging import Array, blur, make_pixel_grid, resize, sample_image
from omnimatte.surface.appearance import Appearance
from omnimatte.surface.config import CONFIG
from omnimatte.surface.inversion import build_surface_map
from omnimatte.surface.maps import SurfaceMap, interpolate_nodes, make_node_grid
from omnimatte.surface.plane_mixture import PlaneMixture
from omnimatte.surface.planes import Matches, Planes, SinglePlane
from omnimatte.surface.steps import Step, WorkingFrame, estimate_steps
from omnimatte.surface.templates import Templates, Texture, match_textures, solve_displacement


class _NodeTracker:
    """Moves `planes` from frame to frame. It measures inside `region`: float32 (height, width) in [0, 1]."""

    def __init__(self, reference: WorkingFrame, planes: Planes, region: Array) -> None:
        self._size, self._planes, self._region = reference.size, planes, region
        self._stabilised = Texture.from_contrast(reference.features.contrast, reference.ignore_mask)
        self._templates, self.appearance = Templates(self._stabilised), Appearance(reference.encoded_colour)
        self._points = make_node_grid(self._size)  # the nodes in the latest frame
        self.forward_map = make_pixel_grid(self._size)  # the same for every pixel
        self.offsets = np.zeros_like(self._points)  # relief that the planes lack, in pixels of the reference frame

    def _predict_matches(self, flow: Array) -> Matches:
        step = sample_image(flow, (self._points - 0.5) / 2)
        confidence = 1 / (1 + np.square(step[..., 2] / CONFIG.flow_error_scale)) ** 2
        weight = self.appearance.unchanged_mask * self._region
        information = match_textures(self._stabilised, self._stabilised, weight).equations[:3] * confidence
        return Matches((self._points + 2 * step[..., :2]).reshape(-1, 2), information.reshape(3, -1))

    def _correct_planes(self, texture: Texture, scale: float) -> tuple[Matches, Array]:
        """Fit the planes to the templates. Return the matches, and each cell's correlation."""
        points = self._planes.map_forward(self.offsets)
        weight = self._region * np.maximum(self.appearance.unchanged_mask, CONFIG.hidden_match_weight)
        match = self._templates.match(texture.warp(interpolate_nodes(points, self._size)), weight)
        displacement = solve_displacement(match.equations, CONFIG.match_damping)
        along_x, along_y = np.gradient(points, CONFIG.cell_size, axis=(1, 0))
        measured = points + along_x * displacement[..., :1] + along_y * displacement[..., 1:]
        matches = Matches(measured.reshape(-1, 2), match.equations[:3].reshape(3, -1))
        self._planes.fit(matches, (scale,))
        return matches, match.correlation

    def _update_offsets(self, matches: Matches) -> None:
        """Move the offsets toward what the planes leave of `matches`."""
        points = self._planes.map_forward(self.offsets)
        (xx, yx), (xy, yy) = (cv2.split(slope) for slope in np.gradient(points, CONFIG.cell_size, axis=(1, 0)))
        x, y = cv2.split((matches.points.reshape(points.shape) - points).clip(-1, 1))
        determinant = np.maximum(xx * yy - xy * yx, CONFIG.min_area_ratio)
        dx, dy = (yy * x - xy * y) / determinant, (xx * y - yx * x) / determinant
        xx, xy, yy = matches.information.reshape(3, *dx.shape)
        terms = xx, xy, yy, xx * dx + xy * dy, xy * dx + yy * dy
        change = solve_displacement(np.array([blur(term, 1) for term in terms]), CONFIG.offset_damping)
        self.offsets = CONFIG.offset_retention * self.offsets + CONFIG.offset_rate * change

    def advance(self, step: Step) -> None:
        matches = self._predict_matches(step.flow)
        self._planes.predict(step.to_previous)
        self._planes.fit(matches, CONFIG.step_scales)
        self._planes.update_membership(matches)

        texture = Texture.from_contrast(step.frame.features.contrast, step.frame.ignore_mask)
        for scale in CONFIG.correction_scales:
            matches, correlation = self._correct_planes(texture, scale)
        self._update_offsets(matches)

        self._points = self._planes.map_forward(self.offsets)
        self.forward_map = interpolate_nodes(self._points, self._size)
        self._stabilised = texture.warp(self.forward_map)
        colour = sample_image(step.frame.encoded_colour, self.forward_map)
        self.appearance.update(colour, self._stabilised.mask * self._templates.first.mask, correlation)
        self.appearance.add_pixels(colour, self._templates.update(self._stabilised, self.appearance.unchanged_mask))


def track_surfaces(frames: Iterable[tuple[Array, Array]]) -> Iterator[SurfaceMap]:
    """Yield the map of each of `frames` to the first, which is the reference. They may run backward in time.

    A frame is linear float32 (height, width, 3) colour, and a float32 (height, width) mask in [0, 1] of the pixels to
    ignore: the objects and their effects. A map does not depend on later frames. From a cut on, nothing is valid.
    """
    frames = iter(frames)
    reference = WorkingFrame.from_images(*next(frames))
    size = reference.size
    yield SurfaceMap.from_identity(size, 1)
    planes = PlaneMixture(make_node_grid(size), size)
    tracker = _NodeTracker(reference, planes, np.ones_like(reference.ignore_mask))
    for step in estimate_steps(reference, frames):
        if step is None:
            yield from (SurfaceMap.from_identity(size, 0) for _ in chain([step], frames))
            return
        tracker.advance(step)
        candidates = planes.map_backward(resize(tracker.appearance.visibility, planes.grid_size), tracker.offsets)
        yield build_surface_map(candidates, tracker.forward_map, tracker.appearance, step.frame)


def track_plane(frames: Iterable[tuple[Array, Array]], region: Array) -> Iterator[Array]:
    """Yield the homography of one plane from each of `frames` to the first, up to a cut.

    `frames` are as for `track_surfaces`. `region` is a float32 (height, width) mask in [0, 1] of the plane in the
    first. The homographies are float64 (3, 3), in pixels of the working size.
    """
    frames = iter(frames)
    reference = WorkingFrame.from_images(*next(frames))
    yield np.eye(3)
    region = resize(region, reference.size)
    plane = SinglePlane(make_node_grid(reference.size), reference.size, region)
    tracker = _NodeTracker(reference, plane, region)
    for step in estimate_steps(reference, frames):
        if step is None:
            return
        tracker.advance(step)
        yield plane.to_reference[0]
