"""The motion between consecutive frames, from which the tracker predicts each frame."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from omnimatte.imaging import Array, Size, resize
from omnimatte.motion import chain, cuts, matching, overlays, tracking
from omnimatte.surface.appearance import encode_colour
from omnimatte.surface.maps import get_working_size


class WorkingFrame(NamedTuple):
    """A frame at the working size. The masks are float32 (height, width) in [0, 1]."""

    colour: Array  # linear float32 (height, width, 3)
    encoded_colour: Array  # from `encode_colour`
    ignore_mask: Array  # includes `bar_mask`
    bar_mask: Array  # the black bars of a letterbox
    features: matching.Features

    @classmethod
    def from_images(cls, colour: Array, ignore_mask: Array) -> "WorkingFrame":
        size = get_working_size(Size.from_image(colour))
        colour = resize(colour, size)
        bar_mask = overlays.find_black_bars(colour)
        ignore_mask = np.maximum(resize(ignore_mask, size), bar_mask)
        return cls(colour, encode_colour(colour), ignore_mask, bar_mask, matching.detect_features(colour, ignore_mask))

    @property
    def size(self) -> Size:
        return Size.from_image(self.colour)


class Step(NamedTuple):
    frame: WorkingFrame
    to_previous: Array  # float64 (3, 3): the camera's homography
    flow: Array  # from the previous frame: the forward half of a flow pair of `motion.chain`


def _estimate_step(previous: WorkingFrame, frame: WorkingFrame) -> Step | None:
    camera_step = tracking.estimate_step([previous.features, frame.features].__getitem__, 1)
    to_previous, ignore_mask = (
        tracking.get_step_homography(camera_step),
        np.maximum(previous.ignore_mask, frame.ignore_mask),
    )
    if not tracking.is_well_tracked(camera_step) and cuts.is_cut(
        previous.colour, frame.colour, to_previous, ignore_mask
    ):
        return None
    earlier, later = (chain.FlowInput(source.features.contrast, 1 - source.ignore_mask) for source in (previous, frame))
    return Step(frame, to_previous, chain.estimate_flow_pair(earlier, later, np.linalg.inv(to_previous))[0])


def estimate_steps(first: WorkingFrame, later_frames: Iterable[tuple[Array, Array]]) -> Iterator[Step | None]:
    """Yield the step to each of `later_frames`, the arguments of `WorkingFrame.from_images`; None at a cut."""
    previous = first
    for images in later_frames:
        frame = WorkingFrame.from_images(*images)
        yield _estimate_step(previous, frame)
        previous = frame
