"""A directory of a movie's decoded frames, which worker processes share.

The first process that needs a frame decodes its whole GOP into the directory, while it holds that GOP's file lock.
The operating system releases the lock of a process that dies, and a waiting process then takes over.
"""

import json
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
import portalocker

from omnimatte.errors import InputError
from omnimatte.files import convert_write_errors, retry_if_in_use, write_atomically
from omnimatte.imaging import Array
from omnimatte.media.movie_decoder import MovieDecoder, count_frame_bytes

_POLL_SECONDS = 0.01
_FRAMES_PER_THREAD = 8  # each decoder thread reads one frame past the end of the GOP
_COLOUR_ATTRIBUTES = ["colorspace", "color_range", "chroma_location"]


def _get_plane_bytes(frame: av.VideoFrame) -> list[Array]:
    """Return a uint8 (height, line size) view of each plane, row padding included."""
    return [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in frame.planes]  # type: ignore[call-overload]


def _write_frame(path: Path, frame: av.VideoFrame) -> None:
    """Write one line of JSON, and then the bytes of each plane, in the frame's own pixel format."""
    attributes = {name: int(getattr(frame, name)) for name in _COLOUR_ATTRIBUTES}
    planes = _get_plane_bytes(frame)
    shapes = [plane.shape for plane in planes]
    header = [frame.width, frame.height, frame.format.name, frame.interlaced_frame, attributes, shapes]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        for plane in planes:
            file.write(plane.data)


def _read_frame(path: Path) -> tuple[av.VideoFrame, bool]:
    """Return the frame, and whether it is interlaced: PyAV cannot set that flag."""
    with retry_if_in_use(lambda: path.open("rb")) as file:
        width, height, pixel_format, is_interlaced, attributes, shapes = json.loads(file.readline())
        frame = av.VideoFrame(width, height, pixel_format)
        for name in _COLOUR_ATTRIBUTES:
            setattr(frame, name, attributes[name])
        for target, (row_count, line_size) in zip(_get_plane_bytes(frame), shapes, strict=True):
            source = np.frombuffer(file.read(row_count * line_size), np.uint8).reshape(row_count, line_size)
            row_bytes = min(target.shape[1], source.shape[1])
            target[:, :row_bytes] = source[:, :row_bytes]
    return frame, is_interlaced


class FrameSpool:
    """It can be pickled. Every copy uses the same files."""

    def __init__(self, decoder: MovieDecoder, frame_numbers: Sequence[int], directory: Path, max_threads: int) -> None:
        """Spool `frame_numbers`, which ascend, into the existing `directory`, except any that is alone in its GOP."""
        self._decoder, self._directory, self._max_threads = decoder, directory, max_threads
        gops = decoder.group_by_keyframe(frame_numbers)
        self._gop_by_frame = {frame_number: gop for gop in gops if len(gop) > 1 for frame_number in gop}

    def _get_frame_path(self, frame_number: int) -> Path:
        return self._directory / f"{frame_number}.frame"

    def _decode_gop(self, gop: Sequence[int]) -> None:
        """Write the frames of `gop`, up to the first that cannot be decoded. The reader of that one reports it."""
        thread_count = min(self._max_threads, len(gop) // _FRAMES_PER_THREAD)
        with closing(self._decoder.clone(thread_count)) as decoder, suppress(InputError):
            for frame_number in gop:
                if (path := self._get_frame_path(frame_number)).exists():  # from a process that died
                    continue
                frame = decoder.decode(frame_number)
                # `_get_plane_bytes` cannot view bottom-up rows, and larger frames would exceed the disk limit.
                if frame.planes[0].line_size < 0 or count_frame_bytes(frame) > decoder.frame_bytes:
                    return
                _write_frame(path, frame)

    def _try_decode_gop(self, gop: Sequence[int]) -> bool:
        """Decode `gop`, unless that has been done. Return False at once if another process or thread is decoding it."""
        lock_path, done_path = self._directory / f"{gop[0]}.lock", self._directory / f"{gop[0]}.done"
        with convert_write_errors(self._directory), lock_path.open("a+") as lock_file:
            try:
                portalocker.lock(lock_file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            except portalocker.AlreadyLocked:
                return False
            if not done_path.exists():
                self._decode_gop(gop)
                done_path.touch()
        return True

    def read_frame(self, frame_number: int, needs_chroma_siting: bool) -> av.VideoFrame | None:
        """Return a frame, or None if the caller must decode it.

        FFmpeg's conversion to RGB `needs_chroma_siting`: the frame's chroma location and its interlacing flag.
        """
        if frame_number not in self._gop_by_frame:
            return None
        path = self._get_frame_path(frame_number)
        while not path.exists() and not self._try_decode_gop(self._gop_by_frame[frame_number]):
            time.sleep(_POLL_SECONDS)
        if not path.exists():
            return None
        frame, is_interlaced = _read_frame(path)
        return None if needs_chroma_siting and is_interlaced else frame
