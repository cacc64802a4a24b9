"""The reader of layer and matte EXRs (docs/exr-format.md)."""

import json
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import OpenImageIO as oiio

from omnimatte.errors import InputError
from omnimatte.imaging import Array, Box, Size, make_translation, to_float
from omnimatte.media import audio, channels, exr, sequence
from omnimatte.media.clip import Metadata, check_size, copy_to_window, extend_frame_range, format_frame_ranges
from omnimatte.media.colour import LinearSpace, find_declared_primaries
from omnimatte.media.exr_repeated_rows import find_row_runs, is_zips_scanline
from omnimatte.media.names import OVERLAY, UNCERTAINTY
from omnimatte.media.origin import ATTRIBUTE, AlphaMode, Origin, classify_alpha
from omnimatte.solve.uncertainty import Uncertainty


@dataclass(frozen=True)
class LayerHeader:
    """The header of one layer or matte file."""

    names: list[str]  # of the layers, back to front; empty for a matte
    optional_parts: list[str]  # those of `names.OVERLAY` and `names.UNCERTAINTY` that the file has
    display_window: Box
    data_window: Box
    is_float32: bool  # otherwise the channels are half floats
    frame_to_canvas: Array  # (3, 3) homography, with coordinates counted from the display window's corner
    pixel_aspect: float
    rate: Fraction | None  # frames per second
    light: LinearSpace  # the linear colour space of the values
    origin: Origin
    metadata: Metadata  # inherited from the plate, without the colour space attributes
    doubt: Uncertainty | None  # None for a matte, and for layers from before 0.5.0

    @property
    def size(self) -> Size:
        """The size of the display window."""
        return self.display_window.size

    @property
    def has_illumination_passes(self) -> bool:
        """Whether the shade passes hold illumination only. Without `omnimatte/origin`, they hold background too."""
        return self.origin.frames is not None


def _read_doubt(spec: oiio.ImageSpec) -> Uncertainty | None:
    """Its box is relative to the display window's corner."""
    if (level := spec.getattribute("omnimatte/doubt")) is None:
        return None
    corners = json.loads(spec.get_string_attribute(exr.DOUBT_BOX_ATTRIBUTE, "null"))
    return Uncertainty(level, spec.get_string_attribute("omnimatte/cause"), Box(*corners) if corners else None)


def read_layer_header(path: Path, allow_matte: bool = False) -> LayerHeader:
    """Read and validate the header of a layer file, or also of a matte file if `allow_matte`."""
    with sequence.open_image(path) as file:
        spec = oiio.ImageSpec(file.spec())
    version = spec.getattribute(exr.LAYERS.version_attribute)
    names_json, homography = spec.getattribute("omnimatte/layers"), spec.getattribute("omnimatte/homography")
    if allow_matte and version is None and (version := spec.getattribute(exr.MATTE.version_attribute)):
        names_json, homography = "[]", np.eye(3).ravel().tolist()
    if version is not None and version > exr.VERSION:
        raise InputError(f"{path}: is format version {version}; update Omnimatte to read it")
    if None in (version, names_json, homography):
        raise InputError(f"{path}: was not written by `omnimatte split`")
    display_window, data_window = sequence.get_display_window(spec), sequence.get_data_window(spec)
    check_size(data_window.merge(display_window), str(path))

    rate, metadata = spec.getattribute("FramesPerSecond"), sequence.get_inherited_metadata(spec)
    chromaticities = find_declared_primaries({name: value for name, _, value in metadata})
    excluded = exr.COLOUR_SPACE_ATTRIBUTES | exr.NUKE_WRITER_ATTRIBUTES
    return LayerHeader(
        names=json.loads(names_json),
        optional_parts=json.loads(spec.get_string_attribute(exr.OPTIONAL_PARTS_ATTRIBUTE, "[]")),
        display_window=display_window,
        data_window=data_window,
        is_float32=spec.format != oiio.HALF,
        frame_to_canvas=np.reshape(homography, (3, 3)),
        pixel_aspect=spec.get_float_attribute("PixelAspectRatio", 1),
        rate=Fraction(*rate) if rate and all(rate) else None,
        light=LinearSpace(spec.getattribute("omnimatte/colorspace"), chromaticities),
        origin=Origin.from_json(spec.getattribute(ATTRIBUTE)),
        metadata=[attribute for attribute in metadata if attribute[0] not in excluded],
        doubt=_read_doubt(spec),
    )


def _read_window(
    path: Path, file: oiio.ImageInput, specs: Sequence[oiio.ImageSpec], part_index: int, window: Box
) -> Array:
    """Read `window` of a part in its stored precision, with zeros outside its data window.

    A row that repeats the one above is copied, since OpenEXR is as slow to decode an empty row as a full one.
    """
    spec = specs[part_index]
    data_window = sequence.get_data_window(spec)
    pixel_type, dtype = (oiio.HALF, np.float16) if spec.format == oiio.HALF else (oiio.FLOAT, np.float32)

    def require_pixels(pixels: Array | None) -> Array:
        if pixels is None:
            raise sequence.make_read_error(path, file.geterror())
        return pixels

    overlap = data_window.intersect(window)
    if overlap is None or not all(map(is_zips_scanline, specs)):
        pixels = require_pixels(file.read_image(part_index, 0, 0, spec.nchannels, pixel_type))
        return copy_to_window(pixels, data_window, window)

    pixels = np.empty((overlap.size.height, spec.width, spec.nchannels), dtype)
    row = 0
    for is_repeated, row_count in find_row_runs(path, specs, part_index, range(overlap.top, overlap.bottom)):
        if is_repeated:
            pixels[row : row + row_count] = pixels[row - 1]
        else:
            y = overlap.top + row
            scanlines = file.read_scanlines(part_index, 0, y, y + row_count, 0, 0, spec.nchannels, pixel_type)
            pixels[row : row + row_count] = require_pixels(scanlines)
        row += row_count
    return copy_to_window(pixels, data_window._replace(top=overlap.top, bottom=overlap.bottom), window)


def _read_stored_parts(path: Path, names: Sequence[str], box: Box | None, overscan: bool = False) -> list[Array]:
    """As `read_parts`, in the file's own precision."""
    with sequence.open_image(path) as file:
        specs = channels.list_part_specs(file)
        part_indices = {spec.get_string_attribute("name") or "rgba": index for index, spec in enumerate(specs)}
        if missing := [name for name in names if name not in part_indices]:
            raise InputError(f"{path}: lacks the part {missing[0]!r}; another program has rewritten it")
        parts = []
        for index in (part_indices[name] for name in names):
            window = sequence.get_data_window(specs[index]) if overscan else sequence.get_display_window(specs[index])
            parts.append(_read_window(path, file, specs, index, box.translate(*window[:2]) if box else window))
        return parts


def read_parts(path: Path, names: Sequence[str], box: Box | None = None, overscan: bool = False) -> list[Array]:
    """Read the named parts as float32 (height, width, channel_count): scene-linear and unclamped.

    They cover the display window, or the data window if `overscan`. A `box` is relative to that window's corner, and
    is read in its place.
    """
    return [to_float(part) for part in _read_stored_parts(path, names, box, overscan)]


class LayerSequence:
    """A sequence of layer or matte files. The constructor validates every frame's header."""

    def __init__(self, source: Path, frames: tuple[int, int] | None = None, allow_matte: bool = False) -> None:
        """`source` is an output directory, a pattern or one file. `frames` is the inclusive range to use."""
        if source.is_dir():
            holds_mattes = (
                allow_matte and exr.find_frame_files(source, exr.MATTE) and not exr.find_frame_files(source, exr.LAYERS)
            )
            source = source / f"{(exr.MATTE if holds_mattes else exr.LAYERS).stem}.####.exr"
        elif not source.is_file() and not sequence.PLACEHOLDER.search(source.name):
            raise InputError(f"{source}: no such file or directory")
        clip = (
            sequence.ImageSequence.from_file(source)
            if source.is_file()
            else sequence.ImageSequence.from_pattern(source)
        )
        first, last = frames or (clip.frames[0], clip.frames[-1])
        if first > last:
            raise InputError(f"--frames {first}-{last}: ends before it starts")
        clip.require_frames(range(first, last + 1))
        self.source = source
        self.available_frames = clip.frames  # all frame numbers of `source`
        self.frames = list(range(first, last + 1))
        self.files = {frame: clip.files[frame] for frame in self.frames}
        self.headers = {frame: read_layer_header(path, allow_matte) for frame, path in self.files.items()}
        self.header = self.headers[first]
        for frame, header in self.headers.items():
            if (header.names, header.size) != (self.header.names, self.header.size):
                raise InputError(f"{self.files[frame]}: has other layers or another size than frame {first}")
        # The pixels that the methods read, relative to the display window's corner.
        self.region = Box(0, 0, *self.header.size)

    @property
    def paths(self) -> list[Path]:
        return [*self.files.values()]

    @cached_property
    def has_overlays(self) -> bool:
        """Whether every frame has the `NAME_overlay` parts. An update may leave frames without them beside new ones."""
        return all(OVERLAY in header.optional_parts for header in self.headers.values())

    @cached_property
    def has_uncertainty(self) -> bool:
        """Whether every frame has the `uncertainty` part."""
        return all(UNCERTAINTY in header.optional_parts for header in self.headers.values())

    @property
    def audio_path(self) -> Path:
        """The file that holds the sound of a movie plate. It need not exist."""
        return self.files[self.frames[0]].with_name(audio.AUDIO_FILE_NAME)

    def with_overscan(self) -> Self:
        """Return a view whose `region` also covers every frame's data window."""
        view = copy(self)
        data_windows = (header.data_window.to_local(header.display_window) for header in self.headers.values())
        view.region = self.region.merge(*data_windows)
        return view

    def with_adjacent_frames(self) -> "LayerSequence":
        """Return the longest run of consecutive files that contains `frames`, with the same `region`."""
        own_range = range(self.frames[0], self.frames[-1] + 1)
        frames = extend_frame_range(self.available_frames, own_range, len(self.available_frames))
        if frames == own_range:
            return self
        extended = LayerSequence(self.source, (frames[0], frames[-1]), allow_matte=not self.header.names)
        extended.region = self.region
        return extended

    def get_homography(self, source_frame: int, target_frame: int) -> Array:
        """Return the float64 (3, 3) homography between two frames, in pixels from the corner of `region`."""
        region_to_display = make_translation(*self.region[:2])
        source, target = (self.headers[frame].frame_to_canvas for frame in (source_frame, target_frame))
        return np.linalg.inv(target @ region_to_display) @ (source @ region_to_display)

    def check_finished(self) -> None:
        """Raise InputError if the sequence has fewer frames than the run that wrote it. A single file passes."""
        if self.header.origin.frames is None or self.source.is_file():
            return
        first, last = self.header.origin.frames
        if len(self.frames) < last - first + 1:
            raise InputError(
                f"{self.source}: has only frames {format_frame_ranges(self.frames)} of {first}-{last};"
                " finish the split, or name them with --frames"
            )

    def select_layers(self, names: Iterable[str]) -> list[str]:
        """Validate `names`, and return them back to front. No names selects all layers."""
        requested = set(names) or set(self.header.names)
        if unknown := sorted(requested - set(self.header.names)):
            raise InputError(f"{self.source}: has no layer {unknown[0]!r}, only {', '.join(self.header.names)}")
        return [name for name in self.header.names if name in requested]

    def read_parts(self, frame: int, *names: str, box: Box | None = None) -> list[Array]:
        """Read `region`, or a `box` relative to it, as float32 (height, width, channel_count) scene-linear parts."""
        return read_parts(self.files[frame], names, box.translate(*self.region[:2]) if box else self.region)

    def combine_parts(self, frame: int, names: Sequence[str], combine: Callable[..., Array]) -> Array:
        """Return `combine(*parts)` over `region`, for a per-pixel function of what `read_parts` returns.

        It is evaluated on bands of rows that fit the CPU cache.
        """
        parts = _read_stored_parts(self.files[frame], names, self.region)
        if len(parts) == 1:
            return combine(to_float(parts[0]))
        bands = Box(0, 0, *self.region.size).split_into_bands()
        return np.concatenate([combine(*(to_float(part[band.slices]) for part in parts)) for band in bands])

    def read_plate_alpha(self, frame: int) -> Array | None:
        """Read the plate's alpha over `region` as unclamped float32 (height, width); None if it is marked opaque."""
        if self.headers[frame].origin.alpha == AlphaMode.OPAQUE:
            return None
        return cv2.extractChannel(self.read_parts(frame, "rgba")[0], 3)

    def _get_alpha_mode(self, frame: int) -> AlphaMode:
        origin = self.headers[frame].origin
        if origin.alpha:
            return AlphaMode(origin.alpha)
        # Files from before 0.13.0 do not record it. Encoded formats are usually straight, and EXRs premultiplied.
        assumed_mode = AlphaMode.STRAIGHT if origin.colorspace else AlphaMode.PREMULTIPLIED
        return classify_alpha(_read_stored_parts(self.files[frame], ["rgba"], self.region)[0], assumed_mode)

    @cached_property
    def transparency(self) -> AlphaMode | None:
        """STRAIGHT or PREMULTIPLIED if the plate has transparency; None if every frame's alpha is OPAQUE or EMPTY."""
        modes = map(self._get_alpha_mode, self.frames)
        return next((mode for mode in modes if mode in (AlphaMode.STRAIGHT, AlphaMode.PREMULTIPLIED)), None)
