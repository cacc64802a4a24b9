"""Write test movies as cameras and editors do, and decode movies without the engine's own code."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

PIXEL_FORMATS = {"prores_ks": "yuv422p10le", "libx264": "yuv420p"}
DEFAULT_OPTIONS = {"prores_ks": {"profile": "hq"}, "libx264": {"crf": "8"}}
SAMPLE_RATE = 48000
LIMITED_RANGE, REC_2020_MATRIX = 1, 9


def _make_ycbcr_frame(rgb: np.ndarray, pixel_format: str, tags: tuple[int, int, int]) -> av.VideoFrame:
    """Convert encoded float (height, width, 3) RGB to limited-range YCbCr. Values above 1 become super-whites."""
    red_weight, blue_weight = (0.2627, 0.0593) if tags[2] == REC_2020_MATRIX else (0.2126, 0.0722)
    luma = rgb @ np.float32([red_weight, 1 - red_weight - blue_weight, blue_weight])
    subsampling = np.s_[:: 2 if "420" in pixel_format else 1, ::2]
    blue_chroma = ((rgb[..., 2] - luma) / (2 - 2 * blue_weight))[subsampling]
    red_chroma = ((rgb[..., 0] - luma) / (2 - 2 * red_weight))[subsampling]
    ten_bit_planes = 64 + 876 * luma, 512 + 896 * blue_chroma, 512 + 896 * red_chroma

    divisor, dtype = (1, np.uint16) if "10" in pixel_format else (4, np.uint8)
    frame = av.VideoFrame(*rgb.shape[1::-1], pixel_format)
    for plane, values in zip(frame.planes, ten_bit_planes, strict=True):
        codes = np.rint(values.clip(4, 1019) / divisor).astype(dtype)
        row_padding = plane.line_size // codes.itemsize - codes.shape[1]
        plane.update(np.pad(codes, ((0, 0), (0, row_padding))).tobytes())
    frame.color_primaries, frame.color_trc, frame.colorspace, frame.color_range = *tags, LIMITED_RANGE
    return frame


def make_chirp(sample_count):
    """Return an int16 (sample_count,) chirp. It never repeats, so a time offset shows in its correlation."""
    return np.int16(9000 * np.sin(np.arange(sample_count) ** 1.2 / 60))


def write_test_movie(
    path, images, codec="prores_ks", rate=25, tags=(1, 1, 1), ticks=None, sound=None, options=None, **metadata
):
    """Write `images`, encoded float (height, width, 3) RGB, as a movie, and return `path`.

    `tags` are the H.273 primaries, transfer and matrix. `ticks` are the timestamps, in units of 1 / `rate` seconds.
    `sound` is the codec of an audio track with `make_chirp`'s samples. `metadata` are the video stream's tags.
    """
    timestamps, frame_rate = ticks or range(len(images)), Fraction(rate)
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream(codec, rate=frame_rate, options=options or dict(DEFAULT_OPTIONS[codec]))
        context = video_stream.codec_context
        (context.height, context.width), context.pix_fmt = images[0].shape[:2], PIXEL_FORMATS[codec]
        context.color_primaries, context.color_trc, context.colorspace, context.color_range = *tags, LIMITED_RANGE
        video_stream.metadata.update(metadata)
        audio_stream = sound and container.add_stream(sound, rate=SAMPLE_RATE, layout="mono")
        for timestamp, image in zip(timestamps, images, strict=True):
            frame = _make_ycbcr_frame(image, PIXEL_FORMATS[codec], tags)
            frame.pts, frame.time_base = timestamp, 1 / frame_rate
            container.mux(video_stream.encode(frame))
        container.mux(video_stream.encode())
        if audio_stream:
            samples = make_chirp(int(SAMPLE_RATE * (timestamps[-1] + 1) / frame_rate))
            audio_frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            audio_frame.sample_rate, audio_frame.pts = SAMPLE_RATE, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
    return path


@dataclass(frozen=True)
class DecodedMovie:
    frames: list[av.VideoFrame]
    luma: np.ndarray  # float (frame_count, height, width), scaled to 10-bit codes
    audio: np.ndarray | None  # float32 (sample_count,) in [-1, 1]
    properties: dict  # the properties that a delivery shares with its plate


def _decode_audio(path) -> np.ndarray | None:
    with av.open(str(path)) as container:
        if not container.streams.audio:
            return None
        resampler = av.AudioResampler("flt")
        frames = [resampled for frame in container.decode(audio=0) for resampled in resampler.resample(frame)]
    return np.hstack([frame.to_ndarray()[0] for frame in frames])


def decode_movie(path) -> DecodedMovie:
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames, timecode = list(container.decode(stream)), stream.metadata.get("timecode")
    first = frames[0]
    bit_depth = first.format.components[0].bits
    dtype = np.uint16 if bit_depth > 8 else np.uint8
    padded_luma = np.array([np.frombuffer(frame.planes[0], dtype).reshape(first.height, -1) for frame in frames])
    properties = {
        "times": [round(frame.time - first.time, 4) for frame in frames],
        "timecode": timecode,
        "tags": (int(first.color_primaries), int(first.color_trc), int(first.colorspace)),
        "bits": bit_depth,
        "interlaced": first.interlaced_frame,
    }
    luma = padded_luma[..., : first.width] * 2.0 ** (10 - bit_depth)
    return DecodedMovie(frames, luma, _decode_audio(path), properties)
