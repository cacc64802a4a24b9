"""The inputs of a split or a fit: the plate, the object masks and the overrides."""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from omnimatte.errors import InputError
from omnimatte.frames import CleanFrameId, FrameId
from omnimatte.imaging import Array
from omnimatte.media import names
from omnimatte.media.masks import Masks, MaskStatistics
from omnimatte.media.plate import Plate
from omnimatte.progress import Progress
from omnimatte.shot.handles import find_default_handles
from omnimatte.shot.overrides import Overrides, check_layer_names
from omnimatte.shot.shapes import EraseMargins, Shape, ShapeKey, ShapeOption, split_shape_key

Key = TypeVar("Key")
PathLike = str | os.PathLike[str]
# One path, or several, each with an optional key such as a layer name or a frame number.
Sources = PathLike | Mapping[Key, PathLike] | Sequence[PathLike | tuple[Key | None, PathLike]]
# Maps pairs of an index into `Inputs.mask_sources` and a frame index to their statistics, in order.
MaskMeasurer = Callable[[Sequence[tuple[int, int]]], Iterable[MaskStatistics]]
_GARBAGE_MATTES = ShapeOption.include, ShapeOption.exclude


def normalize_sources(sources: Sources[Key]) -> list[tuple[Key | None, Path]]:
    """Return each source's key, or None, and its path."""
    if isinstance(sources, str | os.PathLike):
        return [(None, Path(sources))]
    if isinstance(sources, Mapping):
        return [(key, Path(path)) for key, path in sources.items()]
    return [(entry[0], Path(entry[1])) if isinstance(entry, tuple) else (None, Path(entry)) for entry in sources]


class Inputs:
    """The constructor checks every header. `scan_masks` must run before masks are read or names are used."""

    def __init__(
        self,
        plate: PathLike,
        masks: Sources[str] | None,
        frames: tuple[int, int] | None = None,
        colorspace: str | None = None,
        clean: Sources[int] = (),
        include: Sources[ShapeKey] = (),
        exclude: Sources[int] = (),
        order: Sequence[str] | None = None,
        protect: Sequence[str] = (),
        *,
        erase: Sources[ShapeKey] = (),
        erase_grow: float = 0,
        erase_feather: float = 0,
        fill_source: Sources[int] = (),
        fill_seed: int = 0,
        handles: int | tuple[int, int] | None = 0,
        handle_frames: Container[int] | None = None,
        selected: Sequence[str] = (),
        updated: Sequence[int] = (),
    ) -> None:
        """`handles` may be a count for each end. If it is None, they go as far as the inputs and `handle_frames` do.

        `selected` names the objects whose masks `add_selected` will add. `updated` is the frame numbers of `--update`,
        which are the only ones that garbage mattes must have. The rest are as for `omnimatte.split`.
        """
        sources = normalize_sources(masks or ())
        sources_by_option: dict[ShapeOption, Sequence[tuple[ShapeKey | None, Path]]] = {
            ShapeOption.include: normalize_sources(include),
            ShapeOption.exclude: normalize_sources(exclude),
            ShapeOption.erase: normalize_sources(erase),
            ShapeOption.fill_source: normalize_sources(fill_source),
        }
        self.selected_names = list(dict.fromkeys(selected))
        if not sources and not selected and not sources_by_option[ShapeOption.erase]:
            raise InputError("no masks were given, no click or box, and nothing to --erase")
        self._source_names = [name for name, _ in sources]
        names.check_object_count(len(sources) + len(self.selected_names))
        names.validate_layer_names([name for name in self._source_names if name is not None] + self.selected_names)
        erase_margins = EraseMargins.from_options(erase_grow, erase_feather)
        shape_sources = [(option, *source) for option, entries in sources_by_option.items() for source in entries]

        self.plate = Plate(Path(plate), frames, colorspace, handles=handles or 0)
        if handles is None and len(self.plate.frames) < len(self.plate.clip.frames):
            mask_paths = [path for _, path in sources]
            mask_paths += [path for _, key, path in shape_sources if split_shape_key(key)[1] is None]
            handles = find_default_handles(self.plate, mask_paths, handle_frames)
            self.plate = Plate(Path(plate), frames, colorspace, handles=handles)
        self.masks = [Masks(path, self.plate) for _, path in sources]
        shapes = [
            Shape.from_source(option, key, path, self.plate, updated if option in _GARBAGE_MATTES else ())
            for option, key, path in shape_sources
        ]
        clean_sources = normalize_sources(clean)
        self.overrides = Overrides(self.plate, colorspace, clean_sources, shapes, order, erase_margins, fill_seed)
        names.validate_layer_names(self.overrides.erase_layer_names)
        self._protected_names = sorted({protect} if isinstance(protect, str) else {*protect})
        self.object_names: list[str] = []  # of all objects, in the order of their masks
        self.protected = np.zeros(0, bool)  # for each of `object_names`
        self.layer_names: list[str] = []  # of the objects that get layers, in the same order

    def add_selected(self, directories: Mapping[str, Path]) -> None:
        """Add the masks that `select` has written to `directories`, which is keyed by object name."""
        self._source_names += directories
        self.masks += [Masks(directory, self.plate) for directory in directories.values()]

    @property
    def paths(self) -> list[Path]:
        mask_paths = [path for source in self.masks for path in source.clip.paths]
        return [*self.plate.clip.paths, *mask_paths, *self.overrides.paths]

    @property
    def mask_sources(self) -> list[Masks]:
        """The object masks, and then those of the shapes."""
        return self.masks + [shape.masks for shape in self.overrides.shapes]

    @property
    def cache_key(self) -> list[Any]:
        """All that determines the decoded values, apart from the contents of `paths`."""
        return [
            self.plate.frames,
            [*self.plate.output_frames],
            self.plate.cache_key,
            self._source_names,
            [(source.cache_key, source.frames) for source in self.mask_sources],
            self.overrides.cache_key,
            self._protected_names,
        ]

    def read_object_masks(self, frame: int) -> list[Array]:
        """Return the mask of each of `object_names` on a frame number: float32 (height, width) in [0, 1]."""
        return [mask for source in self.masks for mask in source.read(frame)]

    def merge_protected_masks(self, masks: Sequence[Array]) -> Array:
        """Stack masks, as `read_object_masks` returns them, into float32 (layer_count + 1, height, width) in [0, 1].

        The last is the union of all protected objects.
        """
        protected_mask = reduce(
            np.maximum, compress(masks, self.protected), np.zeros(self.plate.size[::-1], np.float32)
        )
        return np.array([*compress(masks, ~self.protected), protected_mask])

    def read_masks(self, frame: int) -> Array:
        """Return the supplied masks of a frame number, as `merge_protected_masks` does. Gaps are not bridged."""
        return self.merge_protected_masks(self.read_object_masks(frame))

    def locate_image(self, frame: FrameId) -> tuple[Plate, int]:
        """Return the source of a plate frame or a clean frame, and its frame number there."""
        if isinstance(frame, CleanFrameId):
            clean_frame = self.overrides.clean_frames[frame.number]
            return clean_frame.source, clean_frame.number
        return self.plate, self.plate.frames[frame]

    def read_image(self, frame: FrameId) -> Array:
        """Return premultiplied linear RGBA (height, width, 4), in the plate's dtype."""
        if isinstance(frame, CleanFrameId):
            return self.overrides.clean_frames[frame.number].read(self.plate)
        return self.plate.read(self.plate.frames[frame])

    def scan_masks(self, progress: Progress, measure_masks: MaskMeasurer | None = None) -> None:
        """Measure every mask image, to find the objects and name them. `measure_masks` may use a cache or threads."""
        sources, frames = self.mask_sources, self.plate.frames
        tasks = [
            (source_index, frame - frames[0])
            for source_index, source in enumerate(sources)
            for frame in source.unique_frames
        ]
        sequential = (sources[source_index].measure_frame(frames[index]) for source_index, index in tasks)
        statistics = iter(
            progress.run("check masks", measure_masks(tasks) if measure_masks else sequential, len(tasks))
        )
        for source in sources:
            source.resolve_encoding([*islice(statistics, len(source.unique_frames))])
        erased = [shape.masks for shape in self.overrides.shapes if shape.option is ShapeOption.erase]
        for note in chain(self.plate.notes, self.overrides.notes, *(source.notes for source in self.masks + erased)):
            progress.report_note(note)
        self._assign_names()

    def _assign_names(self) -> None:
        named_sources = zip(self._source_names, self.masks, strict=True)
        self.object_names = names.assign_layer_names([(name, source.numbers) for name, source in named_sources])
        check_layer_names("--protect", self._protected_names, self.object_names)
        self.protected = np.isin(self.object_names, self._protected_names)
        erase_names = self.overrides.erase_layer_names
        names.validate_layer_names(list(dict.fromkeys(self.object_names + erase_names)))
        if protected_names := [name for name in erase_names if name in self._protected_names]:
            raise InputError(f"--erase: the object {protected_names[0]!r} is protected, so it has no layer to join")
        if self.protected.all() and not erase_names:
            raise InputError("--protect: every object is protected, which leaves none to split")
        self.layer_names = [*compress(self.object_names, ~self.protected)]
        self.overrides.set_layer_names(self.layer_names)
