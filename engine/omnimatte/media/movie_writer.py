"""The writer of delivered movies: H.264 in MP4, and ProRes in MOV."""

import copyreg
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from math import lcm
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import av.container
import av.filter
import cv2
import numpy as np

from omnimatte.errors import OutputError
from omnimatte.files import write_atomically
from omnimatte.imaging import Array, Size
from omnimatte.media import audio as media_audio
from omnimatte.media import containers, spatial_tags, ycbcr
from omnimatte.media.clip import ColourTags, resolve_matrix_tag
from omnimatte.resources import count_cores

SUFFIXES = (".mp4", ".mov")
_FIELD_ORDERS = {None: 1, "tff": 4, "bff": 5}  # FFmpeg's `AVFieldOrder`
_LIMITED_RANGE, _FULL_RANGE = 1, 2  # FFmpeg's `AVColorRange`
_PRORES_HQ, _PRORES_4444 = "3", "4"  # profile numbers
_H264_CRF = "18"
_MAX_ENCODER_THREADS = 16  # each holds a frame in memory
_MAX_TICKS_PER_SECOND = 10**6


class AudioSource(NamedTuple):
    path: Path
    start_time: Fraction  # of the first video frame, in seconds from the start of the audio


@dataclass(frozen=True)
class MovieFormat:
    """How a movie is encoded and tagged."""

    rate: Fraction  # frames per second
    tags: ColourTags = ColourTags(1, 13, 1)  # noqa: RUF009
    pixel_aspect: float = 1
    bits: int = 8
    chroma: str = "420"  # the minimum chroma resolution: 420, 422 or 444
    inverts_upsampling: bool = False  # the images were decoded from that subsampling, so restore its samples
    has_alpha: bool = False
    is_full_range: bool = False  # H.264 only
    field_order: str | None = None  # `tff` or `bff`; None if progressive
    frame_times: Sequence[Fraction] = ()  # in seconds, of each frame and of the end; empty for a constant `rate`
    timecode: str | None = None
    reel_name: str | None = None
    audio: AudioSource | None = None
    spatial_boxes: bytes = b""  # 360-degree and stereo tags, as `spatial_tags` packs them
    is_fast: bool = False  # trade file size for encoding speed

    @property
    def colour_range(self) -> int:
        return _FULL_RANGE if self.is_full_range else _LIMITED_RANGE


def _get_pixel_format(suffix: str, movie_format: MovieFormat, width: int) -> str:
    if suffix == ".mp4":
        return f"yuv{movie_format.chroma}p{'10le' if movie_format.bits > 8 else ''}"
    if movie_format.has_alpha:
        return "yuva444p10le"
    # At an odd width, FFmpeg's ProRes 4:2:2 loses the last column's chroma.
    return "yuv444p10le" if movie_format.chroma == "444" or width % 2 else "yuv422p10le"


def _choose_encoder(suffix: str, movie_format: MovieFormat, width: int) -> tuple[str, dict[str, str]]:
    """Return the name and options of FFmpeg's encoder."""
    options = {"flags": "+ildct+ilme"} if movie_format.field_order else {}
    if suffix == ".mp4":
        return "libx264", {"crf": _H264_CRF, "preset": "veryfast" if movie_format.is_fast else "medium", **options}
    profile = _PRORES_4444 if "444" in _get_pixel_format(suffix, movie_format, width) else _PRORES_HQ
    # prores_aw is three times as fast as prores_ks and as accurate, but rejects an odd width.
    return "prores_ks" if width % 2 else "prores_aw", {"profile": profile, **options}


def get_encoded_size(size: Size, path: Path, movie_format: MovieFormat) -> Size:
    """Return `size`, rounded up where the codec requires it.

    H.264 crops in units of chroma samples, and of field pairs if it is interlaced. ProRes takes any size.
    """
    if path.suffix.lower() != ".mp4":
        return size
    width_unit = 1 if movie_format.chroma == "444" else 2
    height_unit = (2 if movie_format.chroma == "420" else 1) * (2 if movie_format.field_order else 1)
    return Size(size.width + -size.width % width_unit, size.height + -size.height % height_unit)


def convert_to_video_frame(pixels: Array, path: Path, movie_format: MovieFormat) -> av.VideoFrame:
    """Convert an image to the YCbCr frame that the encoder takes, padded to `get_encoded_size`. Thread-safe.

    `pixels` is float32 (height, width, 3 or 4): encoded RGB, or RGBA with straight alpha. Its nominal range is [0, 1];
    super-whites are kept as far as the codes allow.
    """
    size = Size.from_image(pixels)
    if (encoded_size := get_encoded_size(size, path, movie_format)) != size:
        bottom, right = encoded_size.height - size.height, encoded_size.width - size.width
        pixels = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    coding = ycbcr.Coding(resolve_matrix_tag(movie_format.tags.matrix, *encoded_size), movie_format.is_full_range)
    pixel_format = _get_pixel_format(path.suffix.lower(), movie_format, size.width)
    return ycbcr.encode_frame(pixels, pixel_format, coding, movie_format.inverts_upsampling)


def _restore_video_frame(size: Size, pixel_format: str, plane_buffers: Sequence[bytes]) -> av.VideoFrame:
    frame = av.VideoFrame(*size, pixel_format)
    for plane, buffer in zip(frame.planes, plane_buffers, strict=True):
        plane.update(buffer)
    return frame


def _reduce_video_frame(frame: av.VideoFrame) -> tuple[Any, ...]:
    """Pickle the pixels of a `convert_to_video_frame` result, so that a worker process can return it."""
    return _restore_video_frame, (Size(frame.width, frame.height), frame.format.name, [*map(bytes, frame.planes)])


copyreg.pickle(av.VideoFrame, _reduce_video_frame)


def _create_interlace_filter(template: av.VideoFrame, field_order: str) -> Callable[[av.VideoFrame], av.VideoFrame]:
    """Return a function that flags frames like `template` as interlaced. PyAV can do that only through a filter."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=template.width, height=template.height, format=template.format, time_base=Fraction(1, 25)
    )
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink")).configure()

    def mark_interlaced(frame: av.VideoFrame) -> av.VideoFrame:
        graph.push(frame)
        return cast(av.VideoFrame, graph.pull())

    return mark_interlaced


def _add_video_stream(
    container: av.container.OutputContainer, template: av.VideoFrame, movie_format: MovieFormat, time_base: Fraction
) -> av.VideoStream:
    """Add a stream for frames of the size and pixel format of `template`."""
    encoder, options = _choose_encoder(f".{container.format.name}", movie_format, template.width)
    stream = cast(av.VideoStream, container.add_stream(encoder, rate=movie_format.rate, options=options))
    context = stream.codec_context
    context.width, context.height = template.width, template.height
    context.pix_fmt, context.time_base = template.format.name, time_base
    context.color_primaries, context.color_trc, context.colorspace = movie_format.tags
    context.color_range = movie_format.colour_range
    context.field_order = _FIELD_ORDERS[movie_format.field_order]
    context.sample_aspect_ratio = Fraction(movie_format.pixel_aspect).limit_denominator(1000)
    context.thread_type, context.thread_count = "AUTO", min(count_cores(), _MAX_ENCODER_THREADS)
    metadata = {"timecode": movie_format.timecode, "reel_name": movie_format.reel_name}
    stream.metadata.update({key: value for key, value in metadata.items() if value})
    return stream


def _encode_streams(
    container: av.container.OutputContainer,
    frames: Iterator[av.VideoFrame],
    frame_count: int,
    movie_format: MovieFormat,
) -> None:
    """Encode `frames` into `container`, interleaved with the audio."""
    times = movie_format.frame_times or [index / movie_format.rate for index in range(frame_count + 1)]
    time_base = Fraction(1, min(lcm(*(time.denominator for time in times)), _MAX_TICKS_PER_SECOND))
    timestamps = [round(time / time_base) for time in times]
    durations = dict(zip(timestamps, np.diff(timestamps).tolist(), strict=False))

    first_frame = next(frames)
    stream = _add_video_stream(container, first_frame, movie_format, time_base)
    frames = chain([first_frame], frames)
    if movie_format.field_order:
        frames = map(_create_interlace_filter(first_frame, movie_format.field_order), frames)
    audio_packets: Iterator[av.Packet] = iter(())
    if audio := movie_format.audio:
        audio_packets = iter(
            media_audio.add_audio_tracks(audio.path, container, audio.start_time, audio.start_time + times[-1])
        )

    def write_packets(video_packets: Iterable[av.Packet]) -> None:
        """Mux each video packet, and then the audio up to its time."""
        for packet in video_packets:
            packet.duration = durations[packet.pts or 0]
            video_time = media_audio.get_packet_time(packet)
            container.mux(packet)
            for audio_packet in audio_packets:
                is_ahead = media_audio.get_packet_time(audio_packet) > video_time
                container.mux(audio_packet)
                if is_ahead:
                    break

    for timestamp, frame in zip(timestamps, frames, strict=False):
        frame.color_primaries, frame.color_trc, frame.colorspace = movie_format.tags
        frame.color_range, frame.pts, frame.time_base = movie_format.colour_range, timestamp, time_base
        write_packets(stream.encode(frame))
    write_packets(stream.encode())
    for audio_packet in audio_packets:
        container.mux(audio_packet)


def write_movie(
    path: Path, frames: Iterable[av.VideoFrame], frame_count: int, movie_format: MovieFormat, comment: str
) -> None:
    """Write a movie atomically, from `frame_count` results of `convert_to_video_frame`."""

    def has_all_frames(written_path: Path) -> bool:
        with containers.open_container(written_path) as container:
            packets = container.demux(video=0)
            return sum(bool(packet.size) and not packet.is_corrupt for packet in packets) == frame_count

    try:
        with write_atomically(path, has_all_frames) as temporary_path:
            with av.open(f"file:{temporary_path}", "w", format=path.suffix.lower()[1:]) as container:
                container.metadata["comment"] = comment
                _encode_streams(container, iter(frames), frame_count, movie_format)
            # A full disk can truncate the file without an error, and boxes go only into a complete one.
            if movie_format.spatial_boxes and has_all_frames(temporary_path):
                spatial_tags.insert_boxes(temporary_path, movie_format.spatial_boxes)
    except av.FFmpegError as error:
        raise OutputError(f"{path}: cannot be written: {error.strerror}") from error
