"""Writes an effect's images to their destination: by default, in the plate's own encoding (docs/effects.md)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import av
import cv2
import numpy as np

from omnimatte import files
from omnimatte.errors import InputError, OutputError
from omnimatte.imaging import Array, multiply_channels
from omnimatte.media import containers, image_writer, movie_writer, spatial_tags
from omnimatte.media.clip import ColourTags, Metadata, format_frame_ranges
from omnimatte.media.colour import Encoder
from omnimatte.media.delivery_source import DeliverySource
from omnimatte.media.exr import build_colour_attributes
from omnimatte.media.image_writer import Windows
from omnimatte.media.origin import AlphaMode
from omnimatte.media.sequence import PLACEHOLDER, ImageSequence, format_frame_path
from omnimatte.solve.result import add_opaque_alpha

Source = TypeVar("Source", bound=DeliverySource)

DEFAULT_FRAME_RATE = Fraction(24)
MIN_FPS, MAX_FPS = 0.01, 1000
_SUPPORTED_SUFFIXES = (*image_writer.FORMAT_NAMES, *movie_writer.SUFFIXES)
# These are refused. Any other suffix is taken as part of a directory's name.
_UNSUPPORTED_SUFFIXES = (".gif", ".webp", ".avi", ".mkv", ".webm", ".mxf", ".m4v")
# The keys below are OpenImageIO's format names for images, and suffixes for movies.
_BIT_DEPTHS = {**image_writer.BIT_DEPTHS, ".mp4": (8, 10), ".mov": (10,)}
_MIN_DEFAULT_BITS = {"tiff": 16, "dpx": 10}
_FORMATS_WITHOUT_ALPHA = ("jpeg", ".mp4")
_FORMATS_WITH_ICC = ("png", "tiff", "jpeg")
_MAX_BITS_FROM_HALF = 10  # a half float's rounding error is under half a code up to this depth
_MIN_UNPREMULTIPLY_ALPHA = 1e-4
_UNSPECIFIED_TAGS = ColourTags(2, 2, 2)
_REC_709, _REC_2020 = 1, 9  # in ITU-T H.273, both as primaries and as a matrix


class AlphaSource(Enum):
    """Where an effect's alpha comes from."""

    PLATE = auto()  # an RGB image gets the plate's alpha; an RGBA image already includes it
    LAYERS = auto()  # the images are mostly transparent cut-outs
    NONE = auto()  # the images are opaque


@dataclass(frozen=True)
class DeliveryOptions:
    """The user's overrides. None means the plate's own value, or the format's default."""

    colorspace: str | None = None
    view: str | None = None
    bits: int | None = None
    alpha: bool | None = None
    compression: str = "zips"
    fps: float | None = None

    def __post_init__(self) -> None:
        if self.compression not in image_writer.EXR_COMPRESSIONS:
            names = ", ".join(image_writer.EXR_COMPRESSIONS)
            raise OutputError(f"--compression {self.compression}: expected one of {names}")
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise OutputError(f"--fps {self.fps}: expected a number from {MIN_FPS} to {MAX_FPS}")


def check_replaceable(paths: Iterable[Path], command: str, input_paths: Iterable[Path]) -> None:
    """Raise OutputError if one of `paths` is an input, is write-protected, or was not written by `command`."""

    def has_signature(path: Path) -> bool:
        is_movie = path.suffix.lower() in movie_writer.SUFFIXES
        signature = containers.read_comment(path) if is_movie else image_writer.read_software_tag(path)
        return signature in (
            files.make_signature(command, path),
            f"omnimatte {command}",
        )  # 0.4.0 omitted the name's hash

    files.check_replaceable(paths, command, has_signature, input_paths)


def _convert_to_frame_rate(fps: float) -> Fraction:
    """Return `fps` as a fraction. Rates such as 23.976 and 29.97 become the exact NTSC rate."""
    ntsc_rate = Fraction(round(fps) * 1000, 1001)
    return ntsc_rate if fps % 1 and abs(ntsc_rate - fps) < 0.005 else Fraction(fps).limit_denominator(1001)


def _unpremultiply_colour(colour: Array, alpha: Array) -> Array:
    """Divide by `alpha`, which is in [0, 1]. Where it is 0, the colour is unchanged."""
    return multiply_channels(colour, 1 / np.where(alpha > 0, np.maximum(alpha, _MIN_UNPREMULTIPLY_ALPHA), 1))


class Delivery(Generic[Source]):
    """The destination of one effect. The constructor validates the options, and writes nothing.

    The effect must be rendered from `shot`, which includes the overscan if the format can store it. Its images are
    float32 (height, width, 3 or 4): scene-linear and unclamped RGB, or premultiplied RGBA.
    """

    def __init__(
        self,
        output_path: Path,
        effect_name: str,
        shot: Source,
        options: DeliveryOptions,
        alpha_source: AlphaSource,
    ) -> None:
        """`output_path` is a movie, an image pattern, or a directory, which receives `effect_name.####.exr`."""
        suffix = output_path.suffix.lower()
        if output_path.is_dir() or suffix not in (*_SUPPORTED_SUFFIXES, *_UNSUPPORTED_SUFFIXES):
            output_path, suffix = output_path / f"{effect_name}.exr", ".exr"
        elif suffix in _UNSUPPORTED_SUFFIXES:
            raise OutputError(f"{output_path}: effects are written as {', '.join(_SUPPORTED_SUFFIXES)}, not {suffix}")
        self.path = output_path
        self.is_movie = suffix in movie_writer.SUFFIXES
        self.notes: list[str] = []  # for the user, on what the delivery could not keep
        self._format_name = image_writer.FORMAT_NAMES.get(suffix, suffix)
        self._is_exr = self._format_name == "openexr"
        self.shot = shot.with_overscan() if self._is_exr else shot
        self._options, self._alpha_source, self._origin = options, alpha_source, shot.header.origin

        self._encoder = None
        if not self._is_exr or options.colorspace or options.view:
            plate_icc = self._origin.icc if self._format_name in _FORMATS_WITH_ICC else None
            self._encoder = Encoder.from_spaces(
                shot.header.light, self._origin.colorspace, options.colorspace, options.view, plate_icc
            )
        self._has_plate_encoding = self._encoder is not None and self._encoder.space == self._origin.colorspace
        self._bits = self._choose_bit_depth()

        self._has_alpha = self._should_write_alpha()
        # The mode of the plate's alpha, if it has transparency that is written.
        self._plate_alpha_mode = None
        if self._has_alpha and alpha_source == AlphaSource.PLATE:
            self._plate_alpha_mode = shot.transparency
        # TIFF and DPX can hold either convention, so they keep a premultiplied plate's codes.
        self._is_premultiplied = self._is_exr or (
            self._format_name in ("tiff", "dpx")
            and self._has_plate_encoding
            and self._plate_alpha_mode == AlphaMode.PREMULTIPLIED
        )

    @property
    def is_pattern(self) -> bool:
        return PLACEHOLDER.search(self.path.name) is not None

    @property
    def keeps_plate_transparency(self) -> bool:
        return self._plate_alpha_mode is not None

    def _should_write_alpha(self) -> bool:
        if self._format_name in _FORMATS_WITHOUT_ALPHA:
            if self._options.alpha:
                raise OutputError(
                    f"--alpha: {self.path.suffix.lower()} holds none; write .mov, .png, .tif, .dpx or .exr"
                )
            return False
        if self._options.alpha is not None:
            return self._options.alpha
        if self._format_name in ("openexr", "png"):
            return True
        if self._alpha_source == AlphaSource.LAYERS:
            return self._format_name != "dpx"
        return self._alpha_source == AlphaSource.PLATE and self.shot.transparency is not None

    def _choose_bit_depth(self) -> int:
        supported = _BIT_DEPTHS[self._format_name]
        if self._options.bits not in (None, *supported):
            raise OutputError(
                f"--bits {self._options.bits}: {self.path.suffix.lower()} is written with"
                f" {' or '.join(map(str, supported))}"
            )
        minimum = _MIN_DEFAULT_BITS.get(self._format_name, 8)
        if self._is_exr:
            minimum = 32 if self.shot.header.is_float32 else 16
        elif self._has_plate_encoding:
            minimum = max(minimum, self._origin.bits)
        elif self._encoder and not self._encoder.is_sdr:
            minimum = max(minimum, 10)
        return self._options.bits or next((bits for bits in supported if bits >= minimum), supported[-1])

    @cached_property
    def _tags(self) -> ColourTags:
        if self._has_plate_encoding and self._origin.tags:
            primaries, transfer, matrix = self._origin.tags
            # An RGB plate has matrix 0, and a YCbCr delivery needs a real one.
            return ColourTags(primaries, transfer, matrix or (_REC_2020 if primaries == _REC_2020 else _REC_709))
        return self._encoder.tags if self._encoder else _UNSPECIFIED_TAGS

    @property
    def _plate_frame_rate(self) -> Fraction:
        return self.shot.header.rate or DEFAULT_FRAME_RATE

    @property
    def _frame_rate(self) -> Fraction:
        return _convert_to_frame_rate(self._options.fps) if self._options.fps else self._plate_frame_rate

    @property
    def _plate_windows(self) -> Windows:
        display_window = self.shot.header.display_window
        return Windows(display_window, self.shot.region.translate(display_window.left, display_window.top))

    def _has_plate_geometry(self, windows: Windows) -> bool:
        """Whether the plate's 360-degree and stereo tags apply. They are false for a strobe's larger canvas."""
        return windows.display.size == self.shot.header.size

    def _encode_colour(self, linear: Array) -> Array:
        if self._encoder is None:
            return linear
        return self._encoder(linear) if self._bits > _MAX_BITS_FROM_HALF else self._encoder.encode_via_float16(linear)

    def encode_image(self, image: Array, frame: int) -> Array:
        """Convert an image of the effect to the file's channels, colour encoding and alpha convention.

        `image` is linear (height, width, 3), or premultiplied (height, width, 4), in float16 or float32.
        """
        is_rgba = image.shape[2] == 4
        colour = cv2.cvtColor(image, cv2.COLOR_RGBA2RGB) if is_rgba else image
        if not self._has_alpha:
            return self._encode_colour(colour)

        alpha, is_straight = None, False
        if is_rgba:
            alpha = cv2.extractChannel(image, 3)
        elif self._alpha_source == AlphaSource.PLATE and (self.keeps_plate_transparency or self._is_exr):
            # An EMPTY alpha is kept only in an EXR: in any other format it would hide the whole image.
            alpha, is_straight = self.shot.read_plate_alpha(frame), self._plate_alpha_mode == AlphaMode.STRAIGHT
        if alpha is None:
            return add_opaque_alpha(self._encode_colour(colour))

        if not self._is_exr:
            alpha = np.clip(np.nan_to_num(alpha), 0, 1)
        if is_straight and self._is_premultiplied:
            colour = multiply_channels(colour, alpha)
        elif not is_straight and not self._is_premultiplied:
            colour = _unpremultiply_colour(colour, alpha)
        return cv2.merge([self._encode_colour(colour), alpha])

    @property
    def _pattern(self) -> Path:
        return self.path if self.is_pattern else self.path.with_suffix(f".####{self.path.suffix}")

    def _check_files(self, replaced_paths: Iterable[Path], input_paths: Sequence[Path]) -> None:
        files.check_writable(self.path.parent)
        check_replaceable(replaced_paths, "effect", [*self.shot.paths, *input_paths])

    def check_destination(self, input_paths: Sequence[Path] = ()) -> None:
        """Raise OutputError if the movie or the sequence cannot be written, or would destroy a file or mix two runs."""
        if self.is_movie:
            self._check_files([self.path], input_paths)
            return
        pattern = self._pattern
        try:
            existing_paths = ImageSequence.find_files(pattern) if pattern.parent.is_dir() else {}
        except InputError as error:
            raise OutputError(str(error)) from error
        self._check_files(existing_paths.values(), input_paths)
        paths = {frame: format_frame_path(pattern, frame) for frame in self.shot.frames}
        if stale_frames := sorted(frame for frame, path in existing_paths.items() if path != paths.get(frame)):
            raise OutputError(
                f"{pattern}: frames {format_frame_ranges(stale_frames)} are from another run;"
                " delete them, or choose another name"
            )

    def _create_directory(self) -> None:
        with files.convert_write_errors(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def write_image(self, path: Path, image: Array, frame: int, windows: Windows) -> None:
        """Write `image`, as `encode_image` takes it, with the metadata of frame number `frame`."""
        header, encoder = self.shot.headers[frame], self._encoder
        metadata: Metadata = [*header.metadata, ("FramesPerSecond", "rational", self._frame_rate.as_integer_ratio())]
        if not self._has_plate_geometry(windows):
            metadata = [item for item in metadata if not item[0].startswith(spatial_tags.PHOTO_SPHERE_PREFIX)]
        linear_space = header.light if encoder is None else encoder.linear_space
        if linear_space:
            metadata += build_colour_attributes(linear_space)
        elif encoder:
            metadata.append(("omnimatte/colorspace", "string", encoder.space))
        image_format = image_writer.ImageFormat(
            bits=self._bits,
            pixel_aspect=header.pixel_aspect,
            tags=self._tags,
            icc_profile=self._origin.icc if self._has_plate_encoding else None,
            is_log=encoder is not None and not (encoder.is_sdr or linear_space),
            is_premultiplied=self._is_premultiplied,
            compression=self._options.compression,
            windows=windows,
        )
        pixels = self.encode_image(image, frame)
        image_writer.write_image(path, pixels, image_format, metadata, files.make_signature("effect", path))

    def write_still(self, render: Callable[[], Array], windows: Windows) -> Path:
        """Write one image, with the first frame's metadata. Return its path."""
        self._check_files([self.path], ())
        self._create_directory()
        self.write_image(self.path, render(), self.shot.frames[0], windows)
        return self.path

    def _choose_chroma(self) -> str:
        """Return the plate's chroma subsampling, or 420 for an image sequence."""
        if self._format_name == ".mp4" and self._origin.codec not in ("h264", "hevc"):
            return "420"  # few players decode H.264 with more
        return next((chroma for chroma in ("420", "422") if chroma in (self._origin.layout or "420")), "444")

    def _pack_spatial_boxes(self) -> bytes:
        """Return the plate's stereo and 360-degree tags as boxes, with a note for each that has no box."""
        boxes = b""
        for description, tag, pack_box in (
            ("stereo layout", self._origin.stereo, spatial_tags.pack_stereo_box),
            ("spherical projection", self._origin.spherical, spatial_tags.pack_spherical_box),
        ):
            box = pack_box(tag) if tag else b""
            if box is None:
                self.notes.append(f"The plate's {description} has no Spherical Video V2 tag, so the movie lacks it")
            boxes += box or b""
        return boxes

    def _add_plate_timing(self, movie_format: movie_writer.MovieFormat) -> movie_writer.MovieFormat:
        """Return `movie_format` with a movie plate's frame times and audio, unless the frame rate was changed."""
        origins = [header.origin for header in self.shot.headers.values()]
        has_frame_times = all(origin.time and origin.duration for origin in origins)
        if self._frame_rate != self._plate_frame_rate or not has_frame_times:
            if self._origin.sound:
                self.notes.append("At another frame rate, the movie has no sound")
            return movie_format
        start_times = [Fraction(origin.time or 0) for origin in origins]
        end_time = start_times[-1] + Fraction(origins[-1].duration or 0)
        if not self._options.fps:
            frame_times = [time - start_times[0] for time in (*start_times, end_time)]
            movie_format = replace(movie_format, frame_times=frame_times)
        if not self._origin.sound:
            return movie_format
        audio_path = self.shot.audio_path
        if not audio_path.exists():
            self.notes.append(f"{audio_path} is missing, so the movie has no sound")
            return movie_format
        return replace(movie_format, audio=movie_writer.AudioSource(audio_path, start_times[0]))

    def _build_movie_format(self, windows: Windows) -> movie_writer.MovieFormat:
        header, origin, chroma = self.shot.header, self._origin, self._choose_chroma()
        movie_format = movie_writer.MovieFormat(
            rate=self._frame_rate,
            tags=self._tags,
            pixel_aspect=header.pixel_aspect,
            bits=self._bits,
            chroma=chroma,
            inverts_upsampling=self._has_plate_encoding and chroma in (origin.layout or ""),
            has_alpha=self._has_alpha,
            is_full_range=self._has_plate_encoding and origin.full_range and self._format_name == ".mp4",
            field_order=origin.field_order,
            timecode=origin.timecode if header.rate in (None, self._frame_rate) else None,
            reel_name=next((str(value) for name, _, value in header.metadata if name == "reelName"), None),
            spatial_boxes=self._pack_spatial_boxes() if self._has_plate_geometry(windows) else b"",
        )
        size = windows.display.size
        if (encoded_size := movie_writer.get_encoded_size(size, self.path, movie_format)) != size:
            self.notes.append(
                f"H.264 {':'.join(chroma)} cannot be {size}, so it is {encoded_size}; .mov keeps any size"
            )
        return self._add_plate_timing(movie_format)

    def open_frames(self, input_paths: Sequence[Path] = (), windows: Windows | None = None) -> "FrameWriter":
        """Call `check_destination`, create the directory, and return the writer of the movie or the sequence.

        `input_paths` are never replaced. The images cover `shot.region`, unless `windows` gives another geometry.
        """
        self.check_destination(input_paths)
        self._create_directory()
        windows = windows or self._plate_windows
        if self.is_movie:
            return FrameWriter(self, self.path, windows, self._build_movie_format(windows))
        return FrameWriter(self, self._pattern, windows, None)


@dataclass(frozen=True)
class FrameWriter:
    """Picklable. Workers call `write_frame` in any order, and their coordinator passes the results to `finish`."""

    delivery: Delivery[Any]
    path: Path  # a movie or a pattern
    windows: Windows
    movie_format: movie_writer.MovieFormat | None

    @property
    def frames(self) -> Sequence[int]:
        frames: Sequence[int] = self.delivery.shot.frames
        return frames

    def get_frame_path(self, frame: int) -> Path:
        """Return the file that holds frame number `frame`."""
        return self.path if self.movie_format else format_frame_path(self.path, frame)

    def write_frame(self, frame: int, image: Array) -> av.VideoFrame | None:
        """Write the file of frame number `frame`. For a movie, return the encoder's input instead."""
        if self.movie_format:
            pixels = self.delivery.encode_image(image, frame)
            return movie_writer.convert_to_video_frame(pixels, self.path, self.movie_format)
        self.delivery.write_image(self.get_frame_path(frame), image, frame, self.windows)
        return None

    def finish(self, results: Iterable[av.VideoFrame | None]) -> None:
        """Exhaust `results`, which are those of `write_frame` in frame order. A movie is encoded as they arrive."""
        video_frames = (result for result in results if result is not None)
        if self.movie_format:
            signature = files.make_signature("effect", self.path)
            movie_writer.write_movie(self.path, video_frames, len(self.frames), self.movie_format, signature)
        else:
            list(video_frames)
