"""The camera track, and the canvas: the smallest planar mosaic that contains every frame of the shot."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.errors import InputError
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    dilate,
    erode,
    find_nonzero_pixels,
    make_resize_matrix,
    make_translation,
    warp_perspective,
)
from omnimatte.imaging.regions import apply_tiled
from omnimatte.media import limits
from omnimatte.media.exr_reader import LayerSequence

_MIN_DEPTH = 1e-6  # the homogeneous coordinate at which a point counts as behind the camera
_ROUNDING_TOLERANCE = 0.01  # pixels by which a bound may pass an integer without adding a row or column
_WARP_MARGIN = 3  # pixels: the bicubic kernel's radius, and one for the clamp's neighbourhood


def compute_warped_bounds(homographies: Array, size: Size) -> Array | None:
    """Return the bounding box of an image of `size` under each of the float64 (count, 3, 3) `homographies`.

    The result is float64 (4,): whole-numbered left, top, right and bottom edges. It is None if a corner maps behind
    the target's camera.
    """
    outline = np.array([[x - 0.5, y - 0.5, 1] for x in (0, size.width) for y in (0, size.height)])
    corners = homographies @ outline.T
    if (corners[:, 2] <= _MIN_DEPTH).any():
        return None
    points = (corners[:, :2] / corners[:, 2:]).transpose(1, 0, 2).reshape(2, -1) + 0.5
    return np.r_[np.floor(points.min(1) + _ROUNDING_TOLERANCE), np.ceil(points.max(1) - _ROUNDING_TOLERANCE)]


def _compute_homographies(shot: LayerSequence, reference_frame: int) -> Array:
    """Return float64 (frame_count, 3, 3), from each frame's display window to that of `reference_frame`."""
    frame_to_first = np.array([header.frame_to_canvas for header in shot.headers.values()])
    return np.linalg.inv(shot.headers[reference_frame].frame_to_canvas) @ frame_to_first


def check_frame_number(shot: LayerSequence, option: str, frame: int) -> None:
    """Raise InputError, naming `option`, unless `shot` has `frame`."""
    if frame not in shot.files:
        raise InputError(f"{option} {frame}: the layers have frames {shot.frames[0]}-{shot.frames[-1]}")


def resolve_reference_frame(shot: LayerSequence, reference_frame: int | None) -> int:
    """Validate `reference_frame`. The default has the smallest canvas: the middle of a pan, or a zoom's wide end."""
    if reference_frame is not None:
        check_frame_number(shot, "--reference", reference_frame)
        return reference_frame

    def compute_canvas_area(frame: int) -> float:
        edges = compute_warped_bounds(_compute_homographies(shot, frame), shot.header.size)
        return np.inf if edges is None else float(np.prod(edges[2:] - edges[:2]))

    step = math.ceil(len(shot.frames) / CONFIG.canvas.reference_candidate_count)
    return min(shot.frames[::step], key=compute_canvas_area)


@dataclass(frozen=True)
class Canvas:
    """A mosaic in the image plane of `reference_frame`, which contains the `region` of a shot's every frame."""

    reference_frame: int
    size: Size
    display_window: Box  # the part that contains the frames' display windows; the rest is overscan
    homographies: dict[int, Array]  # by frame number, float64 (3, 3), from the shot's `region` to the canvas

    @classmethod
    def from_shot(cls, shot: LayerSequence, reference_frame: int | None) -> "Canvas":
        """With no `reference_frame`, use the one that gives the smallest canvas."""
        reference_frame = resolve_reference_frame(shot, reference_frame)
        display_to_reference = _compute_homographies(shot, reference_frame)
        region_to_reference = display_to_reference @ make_translation(*shot.region[:2])

        def compute_box(homographies: Array, size: Size) -> Box:
            edges = compute_warped_bounds(homographies, size)
            if edges is None or np.prod(edges[2:] - edges[:2]) > CONFIG.canvas.max_area_ratio * size.area:
                raise InputError(f"{shot.source}: the camera turns too far for one flat canvas; split a shorter range")
            return Box(*map(int, edges))

        display_box = compute_box(display_to_reference, shot.header.size)
        box = compute_box(region_to_reference, shot.region.size)
        homographies = dict(zip(shot.frames, make_translation(-box.left, -box.top) @ region_to_reference, strict=True))
        return cls(reference_frame, box.size, display_box.to_local(box), homographies)

    def limit_size(self) -> "Canvas":
        """Return the canvas, scaled down if it exceeds the largest supported image."""
        factor = min(limits.MAX_SIDE / max(self.size), float(np.sqrt(limits.MAX_PIXELS / self.size.area)))
        if factor >= 1:
            return self
        size = Size(*(int(side * factor) for side in self.size))
        scaling = make_resize_matrix(self.size, size)
        homographies = {frame: scaling @ homography for frame, homography in self.homographies.items()}
        return Canvas(self.reference_frame, size, self.display_window.rescale(self.size, size), homographies)


def create_clamped_sampler(image: Array) -> Callable[[Callable[[Array, int], Array]], Array]:
    """Return a function that applies a warp to `image`. The warp takes an image and OpenCV's interpolation flag.

    `image` and the result are float32 (height, width, channel_count), of any range. The result is bicubic, clamped to
    the local minimum and maximum so that no edge rings into negative light or an alpha above 1.
    """

    @cache
    def compute_local_extrema() -> tuple[Array, Array]:
        return erode(image, 1), dilate(image, 1)

    def sample_clamped(warp: Callable[[Array, int], Array]) -> Array:
        minimum, maximum = (warp(extremum, cv2.INTER_LINEAR) for extremum in compute_local_extrema())
        warped = warp(image, cv2.INTER_CUBIC)
        return np.minimum(np.maximum(warped, minimum, out=warped), maximum, out=warped)

    return sample_clamped


def _is_identity(homography: Array, source_size: Size, target_size: Size) -> bool:
    return source_size == target_size and np.allclose(homography / homography[2, 2], np.eye(3), atol=1e-7)


def create_warper(image: Array, border_mode: int = cv2.BORDER_CONSTANT) -> Callable[[Array, Size], Array]:
    """Return a function that warps `image` by a (3, 3) source-to-target homography, into a target size.

    The arrays and the filter are those of `create_clamped_sampler`. An identity warp returns `image` itself.
    """
    sample_clamped = create_clamped_sampler(image)

    def warp_image(homography: Array, size: Size) -> Array:
        if _is_identity(homography, Size.from_image(image), size):
            return image
        return sample_clamped(
            lambda source, kernel: cv2.warpPerspective(source, homography, size, flags=kernel, borderMode=border_mode)
        )

    return warp_image


def warp_layer(layer: Array, homography: Array, size: Size) -> Array:
    """Warp as `create_warper` does, but process only tiles around the layer's non-zero pixels.

    `layer` is float32 (height, width, 4), linear premultiplied RGBA. So is the result, at `size`.
    """
    source_size, target_to_source = Size.from_image(layer), np.linalg.inv(homography)
    if _is_identity(homography, source_size, size):
        return layer

    def warp_tile(slices: tuple[slice, slice]) -> Array:
        tile = Box.from_slices(slices)
        edges = compute_warped_bounds((target_to_source @ make_translation(tile.left, tile.top))[None], tile.size)
        # The clip prevents integer overflow.
        edges = np.array([0, 0, *source_size]) if edges is None else edges.clip(0, [*source_size, *source_size])
        box = Box(*edges.astype(int).tolist()).expand(_WARP_MARGIN, source_size)
        box_to_tile = make_translation(-tile.left, -tile.top) @ homography @ make_translation(box.left, box.top)
        return create_warper(layer[box.slices])(box_to_tile, tile.size)

    support = dilate(find_nonzero_pixels(layer) * np.uint8(255), _WARP_MARGIN)
    is_covered = warp_perspective(support, target_to_source, size) > 0
    return apply_tiled(np.zeros((size.height, size.width, 4), np.float32), is_covered, 0, warp_tile)
