"""Propagating the trimaps that are painted on key frames to the other frames, at the coarse matte's size.

The masks locate the object in every frame, so only what the paint adds to them follows the flow.
"""

from collections.abc import Collection, Iterator
from itertools import takewhile

import cv2
import numpy as np

from omnimatte.execution.thread_pool import Mapper
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    compute_distance_transform,
    dilate,
    encode_log,
    erode,
    resize,
    sanitize_rgb,
)
from omnimatte.matting import coarse_matte
from omnimatte.matting.config import CONFIG
from omnimatte.matting.features import BACKGROUND, FOREGROUND, UNKNOWN, UNPAINTED
from omnimatte.matting.label_warping import LabelledImage, warp_labels
from omnimatte.matting.shots import FrameReader, GuidedFrame

_CONFIG = CONFIG.trimap_propagation
_TRIMAP_VALUES = (BACKGROUND, FOREGROUND, UNKNOWN)


def _compute_edge_distance(mask: Array) -> Array:
    return np.minimum(
        np.maximum(compute_distance_transform(mask > 0.5), compute_distance_transform(mask <= 0.5)), max(mask.shape)
    )


def _build_coarse_labels(frame: GuidedFrame, gain: float) -> LabelledImage:
    """Label the mask, the painted background and foreground, and the painted unknown's radius from the edge."""
    assert frame.mask is not None
    frame_size = Size.from_image(frame.mask)
    size = frame_size.scale(1 / coarse_matte.compute_coarse_scale(frame_size))
    mask = resize(frame.mask, size)
    background, foreground, unknown = (
        np.zeros_like(mask) if frame.paint is None else resize((frame.paint == value).astype(np.float32), size)
        for value in _TRIMAP_VALUES
    )
    edge_distance, is_unknown, min_distance = _compute_edge_distance(mask), unknown > 0.5, _CONFIG.min_unknown_distance
    unknown_radius = is_unknown * dilate(is_unknown * edge_distance * (edge_distance > min_distance), min_distance)
    labels = [mask, erode(background, _CONFIG.drift_margin), erode(foreground, _CONFIG.drift_margin), unknown_radius]
    return LabelledImage(
        Box(0, 0, *size), encode_log(resize(sanitize_rgb(frame.pixels, gain), size)), cv2.merge(labels), mask
    )


def _propagate_labels(previous: LabelledImage, current: LabelledImage) -> LabelledImage:
    """Warp the paint of `previous` onto `current`.

    Foreground and background last while their surface is visible and both masks agree on it. Unknown lasts until the
    edge moves beyond its radius, as happens where the flow is the background's.
    """
    labels, similarity = warp_labels(current, previous)
    warped_mask, background, foreground, unknown_radius = cv2.split(labels)
    mask = current.mask
    is_tracked = (similarity > _CONFIG.min_similarity) & (np.abs(warped_mask - mask) < 0.5)
    is_near_edge = unknown_radius >= _compute_edge_distance(mask) - _CONFIG.drift_margin
    labels = cv2.merge([mask, background * is_tracked, foreground * is_tracked, unknown_radius * is_near_edge])
    return current._replace(labels=labels)


class TrimapPropagator:
    """Wraps `read_frame`, which gives a mask on every frame and paint at `key_indices`, to give both on every frame."""

    def __init__(self, read_frame: FrameReader, key_indices: Collection[int], frame_count: int, gain: float) -> None:
        self._read_frame, self._gain = read_frame, gain
        self._sweeps = []  # from each key frame in both directions, up to the next one
        for key_index in key_indices:
            for indices in (range(key_index + 1, frame_count), range(key_index - 1, -1, -1)):
                self._sweeps.append((key_index, [*takewhile(lambda index: index not in key_indices, indices)]))
        self.step_count = sum(len(indices) for _, indices in self._sweeps)
        self._trimap_pngs: dict[int, dict[int, Array]] = {}  # by frame index, then by the offset to their key frame

    def _read_labels(self, frame_index: int) -> LabelledImage:
        return _build_coarse_labels(self._read_frame(frame_index), self._gain)

    def propagate(self, map_frames: Mapper = map) -> Iterator[None]:
        """Propagate the paint, and yield after each of `step_count` frames. This must run before `read`.

        `map_frames` reads the frames ahead of the propagation, which is sequential.
        """
        for key_index, indices in self._sweeps:
            labelled_frames = map_frames(self._read_labels, [key_index, *indices])
            state = next(labelled_frames)
            for frame_index, labelled_frame in zip(indices, labelled_frames, strict=True):
                state = _propagate_labels(state, labelled_frame)
                _, background, foreground, unknown_radius = cv2.split(state.labels)
                conditions = [
                    background > _CONFIG.known_threshold,
                    foreground > _CONFIG.known_threshold,
                    unknown_radius > 0.5,
                ]
                paint = np.select(conditions, _TRIMAP_VALUES, UNPAINTED).astype(np.uint8)
                self._trimap_pngs.setdefault(frame_index, {})[key_index - frame_index] = cv2.imencode(".png", paint)[1]
                yield

    def read(self, frame_index: int) -> GuidedFrame:
        """Return the frame with its propagated paint. The nearer key frame takes precedence."""
        frame = self._read_frame(frame_index)
        if not (pngs := self._trimap_pngs.get(frame_index)):
            return frame
        paints = [np.asarray(cv2.imdecode(pngs[offset], cv2.IMREAD_GRAYSCALE)) for offset in sorted(pngs, key=abs)]
        paint = np.where(paints[0] == UNPAINTED, paints[-1], paints[0])
        return frame._replace(
            paint=cv2.resize(paint, Size.from_image(frame.pixels), interpolation=cv2.INTER_NEAREST_EXACT)
        )
