"""Random access to the frames of a video stream, through PyAV."""

import math
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from copy import copy
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import av
import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Box
from omnimatte.media import containers
from omnimatte.media.clip import check_size
from omnimatte.media.containers import to_fraction

# Workers request frames slightly out of order. Keeping this many decoded frames saves a seek for each such request.
RECENT_FRAME_COUNT = 8
MAX_RATE_DENOMINATOR = 1001  # that of the NTSC frame rates
_DEFAULT_FRAME_RATE = Fraction(24)
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders ignore a WebM's alpha
_UNPICKLED_ATTRIBUTES = {"container", "stream", "first_frame", "_lock", "_recent_frames", "_frame_iterator"}


def count_frame_bytes(frame: av.VideoFrame) -> int:
    return sum(plane.buffer_size for plane in frame.planes)


class MovieDecoder:
    """Indexes a video stream by its packets, and decodes frames by number, from 1. `decode` is thread-safe.

    Timestamps are presentation times in units of the stream's time base. A pickled copy keeps the index, and
    opens the file when it first decodes. It has no `first_frame`.
    """

    def __init__(self, path: Path, stream_index: int = 0) -> None:
        """`stream_index` counts the video streams only."""
        self._path, self._stream_index, self._thread_count = path, stream_index, 1
        self._reset_decoding()
        with containers.translate_read_errors(self._path):
            self._open_stream()
            context = self.stream.codec_context
            check_size(Box(0, 0, context.width, context.height), str(path))
            self._stream_start = self.stream.start_time or 0
            self._index_packets()
        self.frame_count = len(self._timestamps)
        self.first_frame = self.decode(1)
        self.frame_bytes = count_frame_bytes(self.first_frame)
        self.is_intra_only = self.frame_count == 1 or set(self._timestamps) <= set(self._keyframe_timestamps)
        self.frame_rate, self._is_constant_rate = self._estimate_frame_rate()

    def _reset_decoding(self) -> None:
        self._lock, self._is_open = threading.Lock(), False
        self._recent_frames: dict[int, av.VideoFrame] = {}  # by timestamp, oldest first
        self._frame_iterator: Iterator[av.VideoFrame] = iter(())
        self._next_timestamp: float = math.inf  # the earliest that `_frame_iterator` can still yield

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _UNPICKLED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_decoding()

    def clone(self, thread_count: int) -> "MovieDecoder":
        """Return an independent decoder. It uses FFmpeg's frame threading if `thread_count` is over 1."""
        decoder = copy(self)
        decoder._thread_count = thread_count
        return decoder

    def close(self) -> None:
        if self._is_open:
            self.container.close()
        self._is_open = False

    def _open_stream(self) -> None:
        self.close()
        self.container, self._is_open = containers.open_container(self._path), True
        if not self.container.streams.video:
            raise InputError(f"{self._path}: has no video stream")
        self.stream = self.container.streams.video[self._stream_index]
        self._time_base = to_fraction(self.stream.time_base)
        if self.stream.codec_context is None:
            raise InputError(f"{self._path}: FFmpeg has no decoder for its video codec; convert it to ProRes or EXR")
        if self._thread_count > 1:
            self.stream.codec_context.thread_type = "AUTO"
            self.stream.codec_context.thread_count = self._thread_count

    def _index_packets(self) -> None:
        """List the timestamps of the frames and of the keyframes. At most one frame is decoded."""
        packet_timestamps: list[int | None] = []  # in decoding order
        self._keyframe_timestamps: list[int] = []
        has_keyframe = False
        for packet in self.container.demux(self.stream):
            if packet.is_corrupt:
                raise InputError(f"{self._path}: is damaged or truncated after about {len(packet_timestamps)} frames")
            if packet.is_keyframe and not has_keyframe:
                # A recording can start between keyframes. The packets before the first one cannot be decoded.
                has_keyframe, packet_timestamps = True, []
            if packet.size and not packet.is_discard:
                packet_timestamps.append(packet.pts)
            if packet.is_keyframe and packet.pts is not None:
                self._keyframe_timestamps.append(packet.pts)
        if not packet_timestamps:
            raise InputError(f"{self._path}: has no frames")
        self._timestamps = sorted(timestamp for timestamp in packet_timestamps if timestamp is not None)

        # AVI and raw streams store no presentation times. Their frames are counted from the start, without seeking.
        is_in_decoding_order = self.stream.codec_context.has_b_frames and self._timestamps == packet_timestamps
        self._is_counted = None in packet_timestamps or is_in_decoding_order
        if self._is_counted:
            self._timestamps, self._keyframe_timestamps = list(range(len(packet_timestamps))), []
        elif self._keyframe_timestamps:
            self._skip_undecodable_frames()

    def _skip_undecodable_frames(self) -> None:
        """In an open GOP, frames presented before the first keyframe can refer to a frame that the file lacks."""
        self._frame_iterator = self._iterate_from_start()
        if (first_frame := next(self._frame_iterator, None)) is None:
            return
        decodable = [timestamp for timestamp in self._timestamps if timestamp >= (first_frame.pts or 0)]
        self._timestamps = decodable or self._timestamps
        # Keep the frame: an animated PNG's side data is attached only the first time that it is decoded.
        if first_frame.pts == self._timestamps[0]:
            self._store_frame(first_frame, self._timestamps[0])

    def _estimate_frame_rate(self) -> tuple[Fraction, bool]:
        """Return the frame rate, and whether it is constant.

        The timestamps decide, because the rate in a header can include a last frame of longer duration.
        """
        stream = self.stream
        offsets = np.array(self._timestamps) - self._timestamps[0]
        declared_rates = [
            to_fraction(rate)
            for rate in (stream.guessed_rate, stream.base_rate, stream.average_rate)
            if to_fraction(rate)
        ]
        if self._is_counted or not offsets[-1]:
            rate = to_fraction(stream.average_rate) or next(iter(declared_rates), _DEFAULT_FRAME_RATE)
            return rate.limit_denominator(MAX_RATE_DENOMINATOR), True

        mean_rate = (len(offsets) - 1) / (int(offsets[-1]) * self._time_base)
        for rate in (*declared_rates, mean_rate):
            interval = 1 / (rate * self._time_base)
            max_error = np.abs(offsets - np.arange(len(offsets)) * float(interval)).max()
            if max_error <= min(1, interval / 4):  # rounding to the time base explains it
                return rate.limit_denominator(MAX_RATE_DENOMINATOR), True
        median_interval = max(1, int(np.quantile(np.diff(offsets), 0.5, method="lower")))
        return (1 / (median_interval * self._time_base)).limit_denominator(MAX_RATE_DENOMINATOR), False

    def get_start_time(self, frame_number: int) -> Fraction:
        """Return the time at which a frame starts, in the movie's seconds. `frame_count + 1` gives the movie's end."""
        if self._is_constant_rate:
            first_timestamp = self._stream_start if self._is_counted else self._timestamps[0]
            return first_timestamp * self._time_base + (frame_number - 1) / self.frame_rate
        if frame_number <= self.frame_count:
            return self._timestamps[frame_number - 1] * self._time_base
        last_interval = self._timestamps[-1] - self._timestamps[-2]
        return (self._timestamps[-1] + last_interval) * self._time_base

    def group_by_keyframe(self, frame_numbers: Iterable[int]) -> list[list[int]]:
        """Group ascending `frame_numbers` by GOP: by the keyframe from which `decode` reaches them."""

        def find_gop_index(frame_number: int) -> int:
            return bisect_right(self._keyframe_timestamps, self._timestamps[frame_number - 1])

        return [list(gop) for _, gop in groupby(frame_numbers, find_gop_index)]

    def _iterate_frames(self) -> Iterator[av.VideoFrame]:
        """Decode from the container's current position, skipping to the next keyframe."""
        context = self.stream.codec_context
        if context.name in _ALPHA_DECODERS and any(key.lower() == "alpha_mode" for key in self.stream.metadata):
            context = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[context.name], "r"))
        has_started = not self._keyframe_timestamps and not self._is_counted
        for packet in self.container.demux(self.stream):
            has_started = has_started or packet.is_keyframe or not packet.size  # an empty packet flushes the decoder
            if has_started:
                yield from context.decode(packet)

    def _iterate_from_start(self) -> Iterator[av.VideoFrame]:
        self._open_stream()
        for frame_index, frame in enumerate(self._iterate_frames()):
            if self._is_counted:
                frame.pts = frame_index
            yield frame

    def _open_for_seeking(self) -> None:
        self._open_stream()
        if self.stream.codec_context.name == "h264":
            # Only the first keyframe states the x264 version, from which FFmpeg enables its bug workarounds.
            self.stream.decode(
                next((packet for packet in self.container.demux(self.stream) if packet.is_keyframe), None)
            )

    def _seek(self, timestamp: int) -> None:
        """Restart decoding at or before `timestamp`. Some demuxers overshoot, so try ever earlier keyframes."""
        for keyframe_timestamp in reversed(self._keyframe_timestamps):
            if keyframe_timestamp > timestamp:
                continue
            if not self._is_open:
                if keyframe_timestamp == self._keyframe_timestamps[0]:
                    break
                self._open_for_seeking()
            self.container.seek(keyframe_timestamp, stream=self.stream)
            self._frame_iterator = self._iterate_frames()
            frame = next(self._frame_iterator, None)
            if frame is not None and frame.pts is not None and frame.pts <= timestamp:
                self._store_frame(frame, frame.pts)
                return
        self._frame_iterator = self._iterate_from_start()

    def _store_frame(self, frame: av.VideoFrame, timestamp: int) -> None:
        self._recent_frames = dict(list(self._recent_frames.items())[-RECENT_FRAME_COUNT:])
        self._recent_frames[timestamp] = frame
        self._next_timestamp = timestamp + 1

    def decode(self, frame_number: int) -> av.VideoFrame:
        timestamp, label = self._timestamps[frame_number - 1], f"{self._path}, frame {frame_number}"
        with self._lock, containers.translate_read_errors(self._path):
            if timestamp not in self._recent_frames:
                can_skip_ahead = any(self._next_timestamp < key < timestamp for key in self._keyframe_timestamps)
                if timestamp < self._next_timestamp or can_skip_ahead:
                    self._seek(timestamp)
            while timestamp not in self._recent_frames:
                frame = next(self._frame_iterator, None)
                if frame is None or frame.pts is None or frame.pts > timestamp:
                    raise InputError(f"{label}: cannot be decoded; the movie is damaged")
                self._store_frame(frame, frame.pts)
            if self._recent_frames[timestamp].is_corrupt:
                raise InputError(f"{label}: is damaged")
            return self._recent_frames[timestamp]
