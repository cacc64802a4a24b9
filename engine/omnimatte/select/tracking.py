"""Mask propagation from frame to frame, with SAM 2's memory bank."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from omnimatte.imaging import Array, erode, resize
from omnimatte.select import config
from omnimatte.select.frame_encoder import FrameEncoder
from omnimatte.select.mask_directory import MaskDirectory
from omnimatte.select.sam import MAX_POINTER_COUNT, Memory

CONFIG = config.CONFIG.tracking


class Tracker:
    """Tracks one object in one direction. Its memory bank has a fixed size, however long the shot is."""

    def __init__(self, encoder: FrameEncoder, prompted_memories: Sequence[Memory]) -> None:
        self._encoder = encoder
        self._prompted_memories = prompted_memories
        self._recent_memories: deque[Memory] = deque(maxlen=MAX_POINTER_COUNT - 1)

    def track_frame(self, frame: int) -> Array:
        """Return the object's mask on the next frame: bool (height, width), at the plate's size."""
        sam = self._encoder.sam
        features = self._encoder.encode_for_tracking(frame)
        prediction = sam.predict_from_memory(features, self._prompted_memories, list(self._recent_memories), frame)
        # While the object is absent, the bank keeps its last visible frames, which are what finds it again.
        if (prediction.logits > 0).any():
            self._recent_memories.appendleft(sam.encode_prediction(frame, features, prediction))
        return resize(prediction.logits, self._encoder.plate.size) > 0


def track_objects(
    encoder: FrameEncoder, start_memories: dict[MaskDirectory, Memory], frames: Iterable[int]
) -> Iterator[None]:
    """Write each object's masks on those of `frames` that follow its start frame. Yield after each frame."""
    trackers: dict[MaskDirectory, Tracker] = {}
    for frame in frames:
        for directory, tracker in trackers.items():
            directory.write_mask(frame, tracker.track_frame(frame))
        for directory, memory in start_memories.items():
            if memory.frame == frame:
                trackers[directory] = Tracker(encoder, [memory])
        yield


def measure_changed_area(old_mask: Array, new_mask: Array, encoder: FrameEncoder) -> int:
    """Return the area in model pixels over which two bool (height, width) masks differ, apart from edge jitter."""
    changed = resize((old_mask ^ new_mask).astype(np.float32), encoder.sam.size) > 0.5
    return int(erode(changed.view(np.uint8), CONFIG.edge_tolerance).sum())


def propagate_correction(
    encoder: FrameEncoder, directory: MaskDirectory, tracker: Tracker, frames: Iterable[int], corrected_area: int
) -> None:
    """Replace the stored masks of `frames` with those of `tracker`, until the two agree.

    `corrected_area` is the `measure_changed_area` of the correction on its own frame.
    """
    agreeing_count = 0
    for frame in frames:
        stored_mask = directory.read_mask(frame)
        tracked_mask = tracker.track_frame(frame)
        mask_area = resize(tracked_mask.astype(np.float32), encoder.sam.size).sum()
        tolerance = CONFIG.correction_tolerance * corrected_area + CONFIG.area_tolerance * mask_area
        if measure_changed_area(stored_mask, tracked_mask, encoder) > tolerance:
            agreeing_count = 0
            directory.write_mask(frame, tracked_mask)
        elif tracked_mask.any():  # two empty masks do not show that the trackers agree
            agreeing_count += 1
        if agreeing_count == CONFIG.agreeing_frame_count:
            return
