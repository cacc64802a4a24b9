"""The new background of `replace-background`: which frame of its clip is shown, and where (docs/effects.md)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from omnimatte.effects.canvas import Canvas, create_warper
from omnimatte.frames import cache_recent_frames
from omnimatte.imaging import Array, Box, Size, make_resize_matrix, make_translation, resize, sanitize_rgb
from omnimatte.media.clip import Clip, copy_to_window, format_frame_ranges
from omnimatte.media.colour import convert_primaries
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.media.movie import Movie
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip

_COVERAGE_TOLERANCE = 0.5  # pixels of the target that may stay uncovered without a note
_SIZE_TOLERANCE = 0.01  # pixels of rounding error in a placed size, which must not round it up
_RATE_TOLERANCE = 0.002  # relative; 23.976 and 24 frames per second count as equal


@dataclass(frozen=True)
class Framing:
    """The position of a background on its target, which is `canvas`, or the frame if that is None."""

    canvas: Canvas | None = None
    scale: float = 1  # about the target's centre; at 1 the background just covers the target
    offset: Sequence[float] = (0, 0)  # x and y in pixels of the target, to the right and up


def _compute_frame_shift(clip: Clip, shot: LayerSequence) -> int:
    """Return the clip's frame number minus the shot's. It does not depend on `--frames`."""
    first, last = shot.header.origin.frames or (shot.frames[0], shot.frames[-1])
    shares_frame_numbers = clip.is_numbered and clip.frames[0] <= last and first <= clip.frames[-1]
    return 0 if shares_frame_numbers else clip.frames[0] - first


class BackgroundClip:
    """An image, a sequence or a movie, timed to a shot. The constructor validates the frames that are used."""

    def __init__(self, source: Path, colorspace: str | None, shot: LayerSequence, delay: int) -> None:
        """`colorspace` overrides the one that `source` declares. `delay` is in frames."""
        clip = open_clip(source)
        shift = _compute_frame_shift(clip, shot) - delay
        # The clip's frame number, by the shot's.
        self.source_frames = {frame: min(max(frame + shift, clip.frames[0]), clip.frames[-1]) for frame in shot.frames}
        frame_range = self.source_frames[shot.frames[0]], self.source_frames[shot.frames[-1]]
        self.plate = Plate(source, frame_range, colorspace)
        self._linear_space = shot.header.light

        self.notes = list(self.plate.notes)
        held_frames = [frame for frame in shot.frames if self.source_frames[frame] != frame + shift]
        if held_frames and len(clip.frames) > 1:
            self.notes.append(
                f"{source}: has only frames {format_frame_ranges(clip.frames)},"
                f" so the nearest is held on frames {format_frame_ranges(held_frames)}"
            )
        rate, shot_rate = isinstance(clip, Movie) and clip.decoder.frame_rate, shot.header.rate
        if rate and shot_rate and len(clip.frames) > 1 and abs(rate / shot_rate - 1) > _RATE_TOLERANCE:
            self.notes.append(f"{source}: has {float(rate):.5g} fps, and is played at {float(shot_rate):.5g} fps")

    def read(self, source_frame: int) -> Array:
        """Return the display window as float32 (height, width, 3): finite RGB in the shot's linear colour space.

        An image with alpha is composited over black.
        """
        plate = self.plate
        pixels = copy_to_window(plate.read(source_frame, premultiplied=True), plate.window, plate.display_window)
        return convert_primaries(sanitize_rgb(pixels, 1), plate.lineariser.linear_space, self._linear_space)


class PlacedBackground:
    """A `BackgroundClip` as each frame of a shot shows it. It is picklable."""

    def __init__(self, clip: BackgroundClip, shot: LayerSequence, framing: Framing) -> None:
        self._clip, self._canvas, self._region_size = clip, framing.canvas, shot.region.size
        frame_window = Box(0, 0, *shot.header.size).to_local(shot.region)
        window = framing.canvas.display_window if framing.canvas else frame_window

        clip_size = clip.plate.display_window.size
        stretched_size = np.multiply(clip_size, [clip.plate.pixel_aspect / shot.header.pixel_aspect, 1])
        placed_size = stretched_size * (window.size / stretched_size).max() * framing.scale
        margins = (placed_size - window.size) / 2
        corner = window[:2] - margins + np.multiply(framing.offset, [1, -1])
        # The warp has no prefilter, so an image that it would shrink is resized first.
        self._image_size = Size(
            *np.minimum(clip_size, np.ceil(placed_size - _SIZE_TOLERANCE).clip(1)).astype(int).tolist()
        )
        self._image_to_target = make_translation(*corner) @ make_resize_matrix(self._image_size, Size(*placed_size))

        self.notes = list(clip.notes)
        if (np.abs(framing.offset) > margins + _COVERAGE_TOLERANCE).any():
            target_name = "canvas" if framing.canvas else "frame"
            self.notes.append(f"The background does not cover the {window.size} {target_name}, so its border repeats")

    def _get_homography(self, frame: int) -> Array:
        """Return the float64 (3, 3) homography from the resized image to the shot's `region` in a frame."""
        if self._canvas is None:
            return self._image_to_target
        return np.linalg.inv(self._canvas.homographies[frame]) @ self._image_to_target

    def create_renderer(self) -> Callable[[int], Array]:
        """Return a function from a frame number to a new float32 (height, width, 3) linear RGB image of `region`."""
        source_frames = self._clip.source_frames

        def load_warper(source_frame: int) -> Callable[[Array, Size], Array]:
            return create_warper(resize(self._clip.read(source_frame), self._image_size), cv2.BORDER_REPLICATE)

        def warp_background(frame: int) -> Array:
            return get_warper(source_frames[frame])(self._get_homography(frame), self._region_size)

        # A still behind a static camera is warped once. Each frame maps to the first of its run of equal images.
        run_starts: dict[int, int] = {}
        for frame, source_frame in source_frames.items():
            is_repeated = source_frames.get(frame - 1) == source_frame and np.array_equal(
                self._get_homography(frame - 1), self._get_homography(frame)
            )
            run_starts[frame] = run_starts[frame - 1] if is_repeated else frame
        get_warper, get_background = cache_recent_frames(load_warper, 1), cache_recent_frames(warp_background, 1)
        return lambda frame: get_background(run_starts[frame]).copy()
