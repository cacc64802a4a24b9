"""A movie's audio. A split stores it in the output directory, and a delivery copies it from there."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import av
import av.container

from omnimatte import files
from omnimatte.errors import OutputError
from omnimatte.media import containers
from omnimatte.media.containers import to_fraction

AUDIO_FILE_NAME = "sound.mov"


class _ContainerCodecs(NamedTuple):
    copied: tuple[str, ...]  # codecs whose packets the container takes unchanged
    fallback: str  # the encoder for all others


_COMPRESSED_CODECS = ("aac", "alac", "ac3", "eac3", "mp3", "mp3float")
_PCM_CODECS = tuple(f"pcm_{sample}{order}" for sample in ("s16", "s24", "s32", "f32") for order in ("le", "be"))
_CODECS_BY_CONTAINER = {
    "mov": _ContainerCodecs(_COMPRESSED_CODECS + _PCM_CODECS, "pcm_s24le"),
    "mp4": _ContainerCodecs(_COMPRESSED_CODECS, "aac"),
}
_PREROLL_SECONDS = Fraction(1, 10)  # packets before the start, which a decoder needs and the edit list hides
_BIT_RATE_PER_CHANNEL = 128_000


def _copy_packets(
    source: Path, track_index: int, stream: av.AudioStream, start: Fraction, end: Fraction
) -> Iterator[av.Packet]:
    with containers.open_container(source) as container:
        for packet in container.demux(audio=track_index):
            if packet.pts is None or not packet.size:
                continue
            time_base = to_fraction(packet.time_base)
            if packet.pts * time_base >= end:
                return
            if (packet.pts + (packet.duration or 0)) * time_base > start - _PREROLL_SECONDS:
                packet.pts = packet.dts = packet.pts - round(start / time_base)
                packet.stream = stream
                yield packet


def _transcode_packets(
    source: Path, track_index: int, stream: av.AudioStream, start: Fraction, end: Fraction
) -> Iterator[av.Packet]:
    with containers.open_container(source) as container:
        sample_offset = None
        for frame in container.decode(audio=track_index):
            time = (frame.pts or 0) * to_fraction(frame.time_base)
            if time >= end:
                break
            if time + Fraction(frame.samples, frame.sample_rate) > start:
                if sample_offset is None:
                    sample_offset = round((time - start) * frame.sample_rate)
                frame.pts, frame.time_base = sample_offset, Fraction(1, frame.sample_rate)
                sample_offset += frame.samples
                yield from stream.encode(frame)
        yield from stream.encode()


def add_audio_tracks(
    source: Path, target: av.container.OutputContainer, start: Fraction, end: Fraction
) -> Iterator[av.Packet]:
    """Add a stream to `target` for each audio track of `source`, and return their packets in time order.

    The packets cover `start` to `end`, in seconds, and are shifted so that `start` becomes 0.
    """
    codecs = _CODECS_BY_CONTAINER[target.format.name]
    packet_iterators = []
    with containers.open_container(source) as container:
        for track_index, track in enumerate(container.streams.audio):
            if (codec := track.codec_context) is None:  # no decoder, as for a phone's additional spatial track
                continue
            if codec.name in codecs.copied:
                stream = target.add_stream_from_template(track)
                packet_iterators.append(_copy_packets(source, track_index, stream, start, end))
            else:
                layout = f"{codec.channels}c" if "channels" in codec.layout.name else codec.layout.name
                stream = cast(av.AudioStream, target.add_stream(codecs.fallback, rate=codec.sample_rate, layout=layout))
                stream.codec_context.bit_rate = _BIT_RATE_PER_CHANNEL * codec.channels
                packet_iterators.append(_transcode_packets(source, track_index, stream, start, end))
    return heapq.merge(*packet_iterators, key=get_packet_time)


def get_packet_time(packet: av.Packet) -> Fraction:
    """Return the presentation time of `packet`, in seconds."""
    return (packet.pts or 0) * to_fraction(packet.time_base)


def is_split_audio(path: Path) -> bool:
    """Whether `omnimatte split` wrote `path` under its present name."""
    return containers.read_comment(path) == files.make_signature("split", path)


def check_audio_replaceable(output_directory: Path, input_paths: list[Path]) -> None:
    files.check_replaceable([output_directory / AUDIO_FILE_NAME], "split", is_split_audio, input_paths)


def write_audio_file(source: Path, directory: Path, start: Fraction, end: Fraction) -> Path:
    """Write the audio of `source` from `start` to `end`, in seconds, into `directory`. Return the file's path."""
    path = directory / AUDIO_FILE_NAME
    try:
        with (
            files.write_atomically(path, lambda written: bool(containers.read_comment(written))) as temporary_path,
            av.open(f"file:{temporary_path}", "w", format="mov") as container,
        ):
            container.metadata["comment"] = files.make_signature("split", path)
            packets = add_audio_tracks(source, container, start, end)
            container.start_encoding()
            for packet in packets:
                container.mux(packet)
    except av.FFmpegError as error:
        raise OutputError(f"{source}: its audio cannot be written to {AUDIO_FILE_NAME}: {error.strerror}") from error
    return path
