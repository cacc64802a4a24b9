"""The camera's motion and cuts through a shot."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array, Frames, Size, make_resize_matrix
from omnimatte.motion.config import CONFIG


@dataclass(frozen=True)
class Camera:
    """A homography per frame, and the shot's segments: the runs of frames between cuts.

    Only the parameters of type `FrameId` accept the artist's clean frames.
    """

    to_canvas: Frames  # float64 (3, 3): from a frame's proxy coordinates to the first frame's
    frame_count: int
    cuts: list[int]  # the first frame index after each cut, ascending
    get_clean_frame_matches: Callable[[], list[int]] = (
        list  # per clean frame, the index of the plate frame that it is registered to
    )

    def get_segment(self, index: int) -> range:
        """Return the indices of the frames that lie between the same two cuts as frame `index`."""
        boundaries = [0, *self.cuts, self.frame_count]
        position = bisect_right(boundaries, index)
        return range(boundaries[position - 1], boundaries[position])

    @property
    def segments(self) -> list[range]:
        return [self.get_segment(start) for start in (0, *self.cuts)]

    def get_plate_index(self, frame: FrameId) -> int:
        """Return the index of a plate frame itself, or of the plate frame that a clean frame is registered to."""
        return self.get_clean_frame_matches()[frame.number] if isinstance(frame, CleanFrameId) else frame

    def get_neighbour_indices(self, index: int, offsets: Iterable[int]) -> list[int]:
        """Return `index + offset` for each of the `offsets` that stays in the segment, in their order."""
        return [index + offset for offset in offsets if index + offset in self.get_segment(index)]

    def get_homography(self, source: FrameId, target: FrameId) -> Array:
        """Return the float64 (3, 3) homography from proxy coordinates in one frame to those in another."""
        return np.linalg.inv(self.to_canvas[target]) @ self.to_canvas[source]

    def list_clean_frames(self, index: int) -> list[FrameId]:
        """Return the nearest clean frames in the segment of `index`, in order."""
        by_distance = sorted(
            (abs(plate_index - index), clean_number)
            for clean_number, plate_index in enumerate(self.get_clean_frame_matches())
            if plate_index in self.get_segment(index)
        )
        return [CleanFrameId(clean_number) for _, clean_number in by_distance[: CONFIG.max_clean_frame_count]]

    def is_even(self, index: int) -> bool:
        """Return whether `index` is an even number of frames after the start of its segment."""
        return (index - self.get_segment(index).start) % 2 == 0

    def get_canvas_homography(self, index: int, proxy_size: Size, frame_size: Size) -> Array:
        """Return `to_canvas[index]`, float64 (3, 3), with both sides in the coordinates of `frame_size`."""
        to_proxy = make_resize_matrix(frame_size, proxy_size)
        return np.linalg.inv(to_proxy) @ self.to_canvas[index] @ to_proxy
