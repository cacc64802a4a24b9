"""Reading rough masks, in the formats that users save them in (docs/inputs.md)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from omnimatte.errors import InputError
from omnimatte.execution.thread_pool import Mapper
from omnimatte.imaging import Array, Box, Size, compute_channel_max, linstep, resize
from omnimatte.media.clip import Clip, copy_to_window, format_frame_ranges, normalize_to_float
from omnimatte.media.labels import LabelCounts, LabelStatistics, count_labels, decode_palette_labels
from omnimatte.media.plate import Plate
from omnimatte.media.sources import INVERT, LABELS, ONE, open_clip

# Compression adds up to this fraction of the range to a mask's black, and subtracts it from its white.
NOISE_LEVEL = 0.08
# Lossless masks whose white is under these levels are empty: with integer labels, and without.
_MIN_LABEL_WHITE, _MIN_WHITE = 1e-5, 0.001
# Masks are probably inverted if they cover more than this fraction of the image, and of its border, on every frame.
_INVERTED_COVERAGE = 0.6
# A photograph has a mean chroma over the first value, and steps over the second between most adjacent samples.
_PHOTOGRAPH_CHROMA, _PHOTOGRAPH_GRADIENT = 0.02, 0.002
_MAX_FLOAT_LABEL = 2**24  # float32 holds every integer up to this


def pair_frames(plate: Plate, masks: Clip) -> dict[int, int]:
    """Return the mask frame number for each plate frame number. A single image is used for every frame."""
    plate_frames, mask_frames = plate.clip.frames, masks.frames
    both_numbered = plate.clip.is_numbered and masks.is_numbered
    disjoint = plate_frames[-1] < mask_frames[0] or mask_frames[-1] < plate_frames[0]
    if len(mask_frames) == 1:
        return dict.fromkeys(plate.frames, mask_frames[0])
    if len(plate_frames) == len(mask_frames) and (disjoint or not both_numbered):
        offsets = {mask_frame - frame for frame, mask_frame in zip(plate_frames, mask_frames, strict=True)}
        if len(offsets) > 1:
            raise InputError(
                f"{masks.source}: masks have frames {format_frame_ranges(mask_frames)},"
                f" and the plate {format_frame_ranges(plate_frames)};"
                " the pairing is ambiguous past a gap, so give the masks the plate's frame numbers"
            )
        (offset,) = offsets
        return {frame: frame + offset for frame in plate.frames}
    # A movie starts at 1, so masks that start at 0 would be off by one frame.
    if set(plate.frames) <= set(mask_frames) and (both_numbered or min(plate_frames[0], mask_frames[0]) >= 1):
        return {frame: frame for frame in plate.frames}
    raise InputError(
        f"{masks.source}: masks have frames {format_frame_ranges(mask_frames)},"
        f" but the plate has {format_frame_ranges(plate_frames)}"
    )


def has_same_aspect(first: Size, second: Size) -> bool:
    """Return whether one size is the other scaled, allowing for a proxy's rounding to whole pixels."""
    small, large = sorted((first, second))
    return abs(small.width * large.height - small.height * large.width) <= large.width + large.height


def _to_finite_float(stored: Array) -> Array:
    levels = normalize_to_float(stored)
    return levels if stored.dtype.kind != "f" or cv2.checkRange(levels)[0] else np.nan_to_num(levels)


@dataclass(frozen=True)
class _MaskFrame:
    """One decoded frame, before it is known which channel holds the masks. Arrays have the size of `data_window`."""

    colour: Array | None  # (height, width, 1 or 3), as stored
    value: Array  # float32 (height, width): the brightest channel, with white at 1
    alpha: Array | None  # float32 (height, width)
    labels: Array | None  # (height, width) integers that may identify objects; 0 is the background
    palette_indices: dict[int, int]  # by label, if the labels are a palette's colours
    data_window: Box


class MaskClip:
    """Images that are paired with a plate's frames. The constructor checks every header."""

    def __init__(self, source: Path, plate: Plate, required_frames: Sequence[int] = ()) -> None:
        """If `required_frames` is given, a sequence with those plate frame numbers may lack the others."""
        self.clip, self.plate = open_clip(source), plate
        self.notes = list(self.clip.list_notes(self.clip.frames[0]))
        mask_frames = set(self.clip.frames)
        is_sequence = self.clip.is_numbered and len(mask_frames) > 1
        is_partial = required_frames and is_sequence and set(required_frames) <= mask_frames < set(plate.frames)
        # The mask frame number for each plate frame number.
        self.frames = {frame: frame for frame in self.clip.frames} if is_partial else pair_frames(plate, self.clip)
        self._plate_windows = {frame: self._find_plate_window(frame) for frame in set(self.frames.values())}
        self._uses_alpha = False

    @property
    def cache_key(self) -> list[Any]:
        """All that determines the decoded values, apart from the files' contents."""
        return self.clip.cache_key

    @property
    def unique_frames(self) -> list[int]:
        """One plate frame number for each mask image."""
        return [*{mask_frame: frame for frame, mask_frame in self.frames.items()}.values()]

    def _find_plate_window(self, mask_frame: int) -> Box:
        """Return the plate's display or data window, whichever the mask's display window corresponds to."""
        size = self.clip.read_validated_header(mask_frame).display_window.size
        for window in sorted((self.plate.display_window, self.plate.window), key=lambda window: window.size != size):
            displayed_size = Size(round(window.size.width * self.plate.pixel_aspect), window.size.height)
            if has_same_aspect(size, window.size) or has_same_aspect(size, displayed_size):
                return window
        name = self.clip.describe_frame(mask_frame)
        raise InputError(f"{name}: a {size} mask does not fit the {self.plate.display_window.size} plate")

    def _decode_frame(self, mask_frame: int) -> _MaskFrame:
        image = self.clip.read(mask_frame)
        alpha = None if image.alpha is None else _to_finite_float(image.alpha)
        colour = image.colour
        if colour is None:
            assert alpha is not None
            return _MaskFrame(None, alpha, None, None, {}, image.data_window)
        # numpy is slow on float16, whose positive values have the same order as their bits.
        value = compute_channel_max(colour.view(np.int16) if colour.dtype == np.float16 else colour).view(colour.dtype)
        levels, is_integer = _to_finite_float(value), value.dtype.kind == "u"
        indexed_image = self.clip.read_palette_indices(mask_frame)
        labels, palette_indices = (indexed_image and decode_palette_labels(*indexed_image)) or (None, {})
        if labels is None and ((is_integer and not self.clip.is_lossy) or LABELS in self.clip.modifiers):
            labels = value if is_integer else np.rint(np.clip(levels, 0, _MAX_FLOAT_LABEL)).astype(np.int32)
        return _MaskFrame(colour, levels, alpha, labels, palette_indices, image.data_window)

    def _select_channel(self, decoded: _MaskFrame) -> Array:
        return decoded.alpha if self._uses_alpha and decoded.alpha is not None else decoded.value

    def _resample_to_plate(self, mask: Array, data_window: Box, mask_frame: int) -> Array:
        display, window = self.clip.read_header(mask_frame).display_window, self._plate_windows[mask_frame]
        if display == self.plate.display_window:
            return copy_to_window(mask, data_window, self.plate.window)
        return copy_to_window(
            resize(copy_to_window(mask, data_window, display), window.size), window, self.plate.window
        )


def _is_photograph(decoded: _MaskFrame) -> bool:
    """A mask is mostly flat black or white. A grey image without alpha is always a mask, however soft."""
    if decoded.colour is None or decoded.palette_indices:
        return False
    if (
        decoded.alpha is None
        and not np.ptp(normalize_to_float(decoded.colour[::4, ::4]), axis=2).mean() > _PHOTOGRAPH_CHROMA
    ):
        return False
    gradient = np.abs(np.diff(decoded.value[::4, ::4], axis=1, prepend=0))
    return bool(np.mean(gradient > _PHOTOGRAPH_GRADIENT) > 0.5)


class _ChannelStatistics(NamedTuple):
    maximum: float
    white_area: int  # pixels over half of the maximum
    coverage: float  # the smaller of the white fractions of the image and of its border; 0 if all is white


def _measure_channel(channel: Array, is_indexed: bool) -> _ChannelStatistics:
    maximum = channel.max()
    is_white = channel > maximum / 2
    white_area = int(np.count_nonzero(is_white))
    border_fraction = float(np.r_[is_white[0], is_white[-1], is_white[:, 0], is_white[:, -1]].mean())
    coverage = 0 if is_indexed or white_area == is_white.size else min(white_area / is_white.size, border_fraction)
    return _ChannelStatistics(float(maximum), white_area, float(coverage))


class MaskStatistics(NamedTuple):
    """One frame's evidence of how its source encodes masks, and of their areas."""

    label_counts: LabelCounts
    value: _ChannelStatistics
    alpha: _ChannelStatistics | None
    alpha_varies: bool
    is_photograph: bool


class Masks(MaskClip):
    """The object masks of one source."""

    def __init__(self, source: Path, plate: Plate, required_frames: Sequence[int] = ()) -> None:
        super().__init__(source, plate, required_frames)
        self.labels: list[int] = []  # empty for a single grey or alpha mask
        self.numbers = [1]  # the number in each object's layer name
        self.object_areas: list[list[int]] = []  # in the mask's own pixels, by object and then by frame index
        self._white_level = 1.0

    def measure_frame(self, plate_frame: int) -> MaskStatistics:
        decoded = self._decode_frame(self.frames[plate_frame])
        alpha, is_indexed = decoded.alpha, bool(decoded.palette_indices)
        return MaskStatistics(
            label_counts=count_labels(decoded.labels, decoded.palette_indices),
            value=_measure_channel(decoded.value, is_indexed),
            alpha=None if alpha is None else _measure_channel(alpha, is_indexed),
            alpha_varies=bool(alpha is not None and np.ptp(alpha) > NOISE_LEVEL and not is_indexed),
            is_photograph=_is_photograph(decoded),
        )

    def scan_frames(self, map_frames: Mapper = map) -> Iterator[None]:
        """Measure every frame, yielding after each one, and then call `resolve_encoding`."""
        statistics = {}
        for frame, frame_statistics in zip(self.frames, map_frames(self.measure_frame, self.frames), strict=True):
            statistics[frame] = frame_statistics
            yield
        self.resolve_encoding([statistics[frame] for frame in self.unique_frames])

    def resolve_encoding(self, statistics: Sequence[MaskStatistics]) -> None:
        """From the statistics of the `unique_frames`, decide which channel holds the masks and how many there are."""
        modifiers = self.clip.modifiers
        label_statistics = LabelStatistics(frame.label_counts for frame in statistics)
        max_value = max(0.0, *(frame.value.maximum for frame in statistics))
        max_alpha = max([0.0, *(frame.alpha.maximum for frame in statistics if frame.alpha and frame.alpha_varies)])
        self._uses_alpha = max_alpha > 0
        self._white_level = min(1, max_alpha or max_value or float(INVERT in modifiers))
        is_single_mask = self._uses_alpha or modifiers & {ONE, INVERT}
        if not is_single_mask and (LABELS in modifiers or label_statistics.is_label_map()):
            self.labels, self.numbers = label_statistics.list_objects()
        if not self.labels:
            self.numbers = [1]
            self._validate_single_mask(statistics, label_statistics.has_labels)
        mask_frames = [self.frames[frame] for frame in self.unique_frames]
        areas = dict(zip(mask_frames, map(self._get_object_areas, mask_frames, statistics), strict=True))
        self.object_areas = np.transpose([areas[mask_frame] for mask_frame in self.frames.values()]).tolist()

    def _validate_single_mask(self, statistics: Sequence[MaskStatistics], has_labels: bool) -> None:
        source, modifiers = self.clip.source, self.clip.modifiers
        min_white_level = NOISE_LEVEL if self.clip.is_lossy else _MIN_LABEL_WHITE if has_labels else _MIN_WHITE
        if INVERT not in modifiers and self._white_level <= min_white_level:
            raise InputError(f"{source}: the mask is empty on every frame")
        if all(frame.is_photograph for frame in statistics) and not self._uses_alpha and ONE not in modifiers:
            raise InputError(
                f"{source}: is a photograph with nothing in its alpha; name the mask's channel, as FILES:CHANNEL"
            )
        channels = (frame.alpha if self._uses_alpha else frame.value for frame in statistics)
        if INVERT not in modifiers and all(channel and channel.coverage > _INVERTED_COVERAGE for channel in channels):
            self.notes.append(
                f"{source}: covers most of the frame; if the object is the black part, give it as MASKS:{INVERT}"
            )

    def _get_object_areas(self, mask_frame: int, statistics: MaskStatistics) -> list[int]:
        if self.labels:
            return [statistics.label_counts.areas.get(label, 0) for label in self.labels]
        channel = statistics.alpha if self._uses_alpha and statistics.alpha else statistics.value
        white_area = channel.white_area if channel.maximum > NOISE_LEVEL * self._white_level else 0
        if INVERT in self.clip.modifiers:
            return [max(self.clip.read_header(mask_frame).display_window.size.area - white_area, 0)]
        return [white_area]

    @property
    def encoding(self) -> list[Any]:
        """What `resolve_encoding` has decided, for cache keys."""
        return [self.labels, self.numbers, self._white_level, self._uses_alpha]

    def read_union(self, plate_frame: int) -> Array:
        """Return all objects as one mask, in the form of `read`. No label counts as a border between them."""
        if not self.labels:
            return self.read(plate_frame)[0]
        decoded = self._decode_frame(mask_frame := self.frames[plate_frame])
        mask = np.zeros_like(decoded.value) if decoded.labels is None else (decoded.labels != 0).astype(np.float32)
        return self._resample_to_plate(mask, decoded.data_window, mask_frame)

    def read(self, plate_frame: int) -> list[Array]:
        """Return each object's mask: float32 (height, width) in [0, 1], at the size of the plate's data window."""
        mask_frame = self.frames[plate_frame]
        decoded = self._decode_frame(mask_frame)
        if self.labels:
            labels = np.zeros_like(decoded.value) if decoded.labels is None else decoded.labels
            masks = [(labels == label).astype(np.float32) for label in self.labels]
        else:
            black_point, white_point = NOISE_LEVEL * self._white_level, (1 - NOISE_LEVEL) * self._white_level
            masks = [linstep(self._select_channel(decoded), black_point, white_point)]
        masks = [self._resample_to_plate(mask, decoded.data_window, mask_frame) for mask in masks]
        return [1 - masks[0]] if INVERT in self.clip.modifiers else masks
