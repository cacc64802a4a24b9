"""The inputs of `matte` besides its plate: trimaps, or rough masks with optional trimaps on key frames."""

from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from omnimatte.errors import InputError
from omnimatte.execution.thread_pool import ThreadPool
from omnimatte.imaging import Array
from omnimatte.imaging.regions import Crop
from omnimatte.matting.shots import GuidedFrame
from omnimatte.media.clip import format_frame_ranges
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.media.trimaps import Trimaps
from omnimatte.shot.inputs import PathLike
from omnimatte.shot.mask_gaps import Bridges, MaskGap, add_bridged_masks, bridge_gap, describe_gaps, find_gaps


class Guides:
    """The constructor checks every header. `scan_sources` must run before `bridge_gaps` and `read`."""

    def __init__(
        self, plate: Plate, mask: PathLike | None, trimap: PathLike | None, key_trimaps: Mapping[int, PathLike]
    ) -> None:
        """`key_trimaps` is keyed by frame number."""
        if unknown_frames := {*key_trimaps} - {*plate.frames}:
            raise InputError(
                f"--key-trimap {min(unknown_frames)}: the shot has frames {format_frame_ranges(plate.frames)}"
            )
        self.plate = plate
        self.masks = [Masks(Path(mask), plate)] if mask else []
        self.trimaps = Trimaps(Path(trimap), plate) if trimap else None
        self.key_trimaps = {frame: Trimaps(Path(key_trimaps[frame]), plate, [frame]) for frame in sorted(key_trimaps)}
        self._bridges: Bridges = {}

    @property
    def sources(self) -> list[Masks | Trimaps]:
        return [*self.masks, *filter(None, [self.trimaps]), *self.key_trimaps.values()]

    @property
    def paths(self) -> list[Path]:
        return [path for source in self.sources for path in source.clip.paths]

    @property
    def cache_key(self) -> list[Any]:
        """All that determines the decoded values, apart from the contents of `paths`."""
        sources = [(source.cache_key, [*source.frames.values()]) for source in self.sources]
        return [len(self.masks), [*self.key_trimaps], sources]

    def scan_sources(self, workers: ThreadPool) -> Iterator[None]:
        """Determine each source's encoding, yielding after each frame."""
        for source in self.sources:
            yield from source.scan_frames(workers.map)

    def add_selected(self, directories: Mapping[str, Path]) -> None:
        """Add and scan the masks that `select` has written to `directories`."""
        for directory in directories.values():
            self.masks.append(masks := Masks(directory, self.plate))
            list(masks.scan_frames())

    def bridge_gaps(self, workers: ThreadPool) -> list[str]:
        """Make `read` return bridged masks where the supplied ones drop out. Return the notes for the user."""

        def bridge_one_gap(gap: MaskGap) -> list[Crop | None]:
            return bridge_gap(gap, self._read_pixels, self._read_supplied_masks)

        gaps = find_gaps(self.masks)
        self._bridges = dict(zip(gaps, workers.map(bridge_one_gap, gaps), strict=True))
        object_count = sum(len(source.numbers) for source in self.masks)
        return describe_gaps(self._bridges, ["the object"] * object_count, self.plate.frames)

    def _read_pixels(self, index: int) -> Array:
        return self.plate.read(self.plate.frames[index])

    def _read_supplied_masks(self, index: int) -> list[Array]:
        return [mask for source in self.masks for mask in source.read(self.plate.frames[index])]

    def read(self, index: int) -> GuidedFrame:
        """Return the pixels of frame `index`, with the sum of all its masks and with its trimap, where it has them."""
        frame = self.plate.frames[index]
        masks = add_bridged_masks(self._read_supplied_masks(index), index, self._bridges)
        mask = reduce(lambda total, addend: np.minimum(total + addend, 1), masks) if masks else None
        trimaps = self.key_trimaps.get(frame, self.trimaps)
        return GuidedFrame(self._read_pixels(index), mask, trimaps.read(frame) if trimaps else None)
