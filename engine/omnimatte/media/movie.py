"""A movie, or any other file that FFmpeg decodes, as a `Clip`."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box, Size
from omnimatte.media import icc, spatial_tags, timecode, ycbcr
from omnimatte.media.clip import UNSPECIFIED_TAG, Clip, Header, Metadata, StoredFrame, resolve_matrix_tag
from omnimatte.media.containers import to_fraction
from omnimatte.media.frame_spool import FrameSpool
from omnimatte.media.movie_decoder import MovieDecoder
from omnimatte.media.orientation import Orientation
from omnimatte.media.origin import AlphaMode, Origin

_BOTTOM_FIELD_FIRST = (3, 5)  # FFmpeg's AV_FIELD_BB and AV_FIELD_BT
_EXR_ATTRIBUTE_BY_TAG = {"make": "cameraMake", "model": "cameraModel", "reel_name": "reelName"}
_ACCURATE_CONVERSION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _has_alpha(frame: av.VideoFrame) -> bool:
    return any(component.is_alpha for component in frame.format.components)


class Movie(Clip):
    is_numbered = False
    spool: FrameSpool | None = None  # set by `spool_movies`

    def __init__(
        self, path: Path, stream_index: int = 0, prefer_icc: bool = False, orientation: Orientation | None = None
    ) -> None:
        """Open the video stream `stream_index`. An ICC profile overrides specified colour tags only if `prefer_icc`.

        `orientation` replaces the stream's own, for the formats whose orientation FFmpeg ignores.
        """
        self.source, self.paths = str(path), [path]
        self.decoder = decoder = MovieDecoder(path, stream_index)
        self.frames = list(range(1, decoder.frame_count + 1))
        self._codec_name = decoder.stream.codec_context.codec.canonical_name
        self.is_lossy = self._codec_name != "apng"
        if orientation is None and (display_matrix := decoder.first_frame.side_data.get("DISPLAYMATRIX")):
            orientation = Orientation.from_display_matrix(bytes(display_matrix))
        self._orientation = orientation or Orientation()
        # Without any reverse-DNS prefix, such as `com.apple.quicktime.`. The container's tags override the streams'.
        self._tags = {
            key.rpartition(".")[2].lower(): value
            for owner in (*decoder.container.streams, decoder.container)
            for key, value in owner.metadata.items()
        }
        self._common_header = self._build_common_header(prefer_icc)

    def _build_common_header(self, prefer_icc: bool) -> Header:
        """Return the header without the times and timecode, which differ between frames."""
        decoder, frame = self.decoder, self.decoder.first_frame
        window = Box(0, 0, frame.width, frame.height)
        pixel_aspect = float(to_fraction(decoder.stream.sample_aspect_ratio) or 1)
        if self._orientation.is_transposed:
            window, pixel_aspect = Box(0, 0, frame.height, frame.width), 1 / pixel_aspect

        metadata: Metadata = [
            (_EXR_ATTRIBUTE_BY_TAG[key], "string", value.encode(errors="replace").decode())
            for key, value in self._tags.items()
            if key in _EXR_ATTRIBUTE_BY_TAG
        ]
        metadata.append(("FramesPerSecond", "rational", decoder.frame_rate.as_integer_ratio()))

        icc_side_data = frame.side_data.get("ICC_PROFILE")
        uses_icc = icc_side_data is not None and (prefer_icc or frame.color_trc == UNSPECIFIED_TAG)
        icc_profile = bytes(icc_side_data) if icc_side_data is not None and uses_icc else None
        field_order = "bff" if decoder.stream.codec_context.field_order in _BOTTOM_FIELD_FIRST else "tff"
        origin = Origin(
            bits=frame.format.components[0].bits,
            tags=None if uses_icc else (int(frame.color_primaries), int(frame.color_trc), int(frame.colorspace)),
            icc=icc.to_base64(icc_profile),
            alpha=AlphaMode.STRAIGHT if _has_alpha(frame) else None,
            codec=self._codec_name,
            layout=frame.format.name,
            full_range=frame.color_range == ColorRange.JPEG and ycbcr.is_planar(frame.format),
            field_order=field_order if frame.interlaced_frame else None,
            sound=any(stream.codec_context for stream in decoder.container.streams.audio),
            spherical=spatial_tags.read_spherical_mapping(frame),
            stereo=spatial_tags.read_stereo_packing(frame),
        )
        dtype = np.dtype(np.uint16 if origin.bits > 8 else np.uint8)
        return Header(window, window, pixel_aspect, dtype, metadata, origin, icc_profile=icc_profile)

    def list_notes(self, frame_number: int) -> list[str]:
        is_stereo = self._common_header.origin.stereo or self._tags.get("stereo_mode", "mono") != "mono"
        return [f"{self.source}: is stereo; both views are processed as one image"] if is_stereo else []

    def get_start_time(self, frame_number: int) -> Fraction:
        """Return the time at which a frame starts, in the movie's seconds. The number after the last gives the end."""
        return self.decoder.get_start_time(frame_number)

    def read_header(self, frame_number: int) -> Header:
        frame_rate, header = self.decoder.frame_rate, self._common_header
        frame_timecode = timecode.add_frames(self._tags.get("timecode", ""), frame_rate, frame_number - 1)
        metadata = list(header.metadata)
        if frame_timecode and round(frame_rate) <= timecode.MAX_PACKED_RATE:
            metadata.append(("smpte:TimeCode", "timecode", timecode.pack_timecode(frame_timecode)))
        start_time, end_time = self.get_start_time(frame_number), self.get_start_time(frame_number + 1)
        origin = replace(
            header.origin, timecode=frame_timecode, time=str(start_time), duration=str(end_time - start_time)
        )
        return replace(header, metadata=metadata, origin=origin)

    def _apply_orientation(self, frame_number: int, colour: Array, alpha: Array | None) -> StoredFrame:
        colour, window = self._orientation.apply(colour), self._common_header.data_window
        if Size.from_image(colour) != window.size:
            raise InputError(
                f"{self.describe_frame(frame_number)}: is {Size.from_image(colour)}, but frame 1 is {window.size}"
            )
        return StoredFrame(colour, None if alpha is None else self._orientation.apply(alpha), True, window)

    def _decode_frame(self, frame_number: int, needs_chroma_siting: bool) -> av.VideoFrame:
        spooled_frame = self.spool.read_frame(frame_number, needs_chroma_siting) if self.spool else None
        return self.decoder.decode(frame_number) if spooled_frame is None else spooled_frame

    def read_unclipped(self, frame_number: int) -> StoredFrame:
        frame = self._decode_frame(frame_number, needs_chroma_siting=False)
        matrix = resolve_matrix_tag(frame.colorspace, frame.width, frame.height)
        if not ycbcr.is_planar(frame.format) or matrix not in ycbcr.LUMA_WEIGHTS:
            return self.read(frame_number)
        colour, alpha = ycbcr.decode_frame(frame, ycbcr.Coding(matrix, frame.color_range == ColorRange.JPEG))
        return self._apply_orientation(frame_number, colour, alpha)

    def read(self, frame_number: int) -> StoredFrame:
        frame = self._decode_frame(frame_number, needs_chroma_siting=True)
        has_alpha = _has_alpha(frame)
        if self._common_header.dtype == np.uint16:
            rgb_format = "rgba64le" if has_alpha else "rgb48le"
        else:
            rgb_format = "rgba" if has_alpha else "rgb24"
        source_matrix = None  # the frame's own
        if frame.colorspace == UNSPECIFIED_TAG:
            is_rec_709 = resolve_matrix_tag(UNSPECIFIED_TAG, frame.width, frame.height) == 1
            source_matrix = Colorspace.ITU709 if is_rec_709 else Colorspace.ITU601
        # `frame.reformat` would share the frame's converter between threads.
        rgb_frame = av.video.reformatter.VideoReformatter().reformat(
            frame,
            format=rgb_format,
            src_colorspace=source_matrix,
            src_color_range=frame.color_range,
            dst_color_range=ColorRange.JPEG,
            interpolation=_ACCURATE_CONVERSION,
        )
        pixels = rgb_frame.to_ndarray()
        return self._apply_orientation(frame_number, pixels[..., :3], pixels[..., 3] if has_alpha else None)
