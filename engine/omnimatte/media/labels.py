"""Telling a label map from one soft mask.

In a label map each value is a solid region that borders the background. In a soft mask most values are thin rings.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from omnimatte.imaging import Array, dilate, erode
from omnimatte.media import limits

_VOID_LABELS = (255, 65535)  # by convention, the unlabelled border between objects
_MAX_DISTINCT_VALUES = 4 * limits.MAX_OBJECTS  # on one frame; a frame with more holds grey levels


def decode_palette_labels(indices: Array, palette: Array) -> tuple[Array, dict[int, int]] | None:
    """Return each pixel's colour as an integer label, (height, width), and the palette index of each label.

    `indices` is uint8 (height, width) and `palette` is 8-bit RGBA (colour_count, 4). The background's label is 0.
    Returns None if the palette holds a soft mask: only greys, or partly transparent colours.
    """
    used_indices = np.unique(indices)
    is_grey = not np.ptp(palette[used_indices, :3], axis=1).any()
    if is_grey or not np.isin(palette[used_indices, 3], (0, 255)).all():
        return None
    # Objects are identified by colour, as a PNG optimiser may reorder each frame's palette.
    labels = palette[:, :3] @ [1 << 16, 1 << 8, 1] * (palette[:, 3] > 0)
    labels[_VOID_LABELS[0] :] = 0
    if labels[: _VOID_LABELS[0]].all():  # no colour is black or transparent, so index 0 is the background
        labels[0] = 0
    return labels[indices], {0: 0} | {int(labels[index]): int(index) for index in used_indices if labels[index]}


class LabelCounts(NamedTuple):
    """Pixel counts of one frame, by non-zero label."""

    palette_indices: dict[int, int]  # by label; empty without a palette
    is_continuous: bool  # the frame cannot hold labels
    areas: dict[int, int]
    interior_areas: dict[int, int]  # pixels whose neighbours all have the same label
    outline_areas: dict[int, int]  # pixels that border the background


def count_labels(labels: Array | None, palette_indices: dict[int, int]) -> LabelCounts:
    """Count the pixels of `labels`: integers (height, width), or None for a frame that cannot hold labels."""
    if labels is None or not labels.any():
        return LabelCounts(palette_indices, labels is None, {}, {}, {})
    rows, columns = (np.flatnonzero(labels.any(axis)) for axis in (1, 0))
    cropped = labels[max(rows[0] - 1, 0) : rows[-1] + 2, max(columns[0] - 1, 0) : columns[-1] + 2]
    levels = cropped.astype(np.float32)
    is_interior = dilate(levels, 1) == erode(levels, 1)
    is_background = np.isin(cropped, (0,) if palette_indices else (0, *_VOID_LABELS))
    is_outline = np.where(
        np.isin(cropped, _VOID_LABELS), erode(levels, 1) == 0, dilate(is_background.view(np.uint8), 1) > 0
    )
    histograms = [
        np.unique(cropped[selection & (cropped > 0)], return_counts=True)
        for selection in (True, is_interior, is_outline)
    ]
    areas, interior_areas, outline_areas = (
        dict(zip(values[:_MAX_DISTINCT_VALUES].tolist(), counts.tolist(), strict=False))
        for values, counts in histograms
    )
    is_continuous = len(histograms[0][0]) > _MAX_DISTINCT_VALUES
    return LabelCounts(palette_indices, is_continuous, areas, interior_areas, outline_areas)


class LabelStatistics:
    """The label counts of a whole mask sequence."""

    def __init__(self, frames: Iterable[LabelCounts]) -> None:
        self._areas, self._interior_areas, self._outline_areas = Counter[int](), Counter[int](), Counter[int]()
        self._palette_indices: dict[int, int] = {}
        self._is_continuous = False
        for counts in frames:
            self._palette_indices = counts.palette_indices | self._palette_indices
            self._is_continuous |= counts.is_continuous
            self._areas.update(counts.areas)
            self._interior_areas.update(counts.interior_areas)
            self._outline_areas.update(counts.outline_areas)

    @property
    def has_labels(self) -> bool:
        return bool(self._areas)

    def _measure_solidity(self, labels: list[int]) -> float:
        return sum(self._interior_areas[label] for label in labels) / sum(self._areas[label] for label in labels)

    def _list_object_labels(self) -> list[int]:
        """Leave out a void label if it is thinner than the objects that it borders."""
        ordinary = [label for label in self._areas if label not in _VOID_LABELS or self._palette_indices]
        void = [label for label in self._areas if label not in ordinary]
        if ordinary and void and self._measure_solidity(void) < self._measure_solidity(ordinary):
            return ordinary
        return list(self._areas)

    def is_label_map(self) -> bool:
        """Return whether most values are solid regions on the background."""
        if self._is_continuous or not self._areas or (len(self._areas) == 1 and not self._palette_indices):
            return False
        labels = self._list_object_labels()
        solid_count = sum(bool(self._interior_areas[label] and self._outline_areas[label]) for label in labels)
        # Small values are too dark to be grey levels, so they decide a tie for labels, as a palette does.
        tie_breaker = bool(self._palette_indices) or max(labels) <= limits.MAX_OBJECTS
        return 2 * solid_count + tie_breaker > len(labels) or len(labels) == 1

    def list_objects(self) -> tuple[list[int], list[int]]:
        """Return the objects' labels, and the numbers in their layer names: palette indices, or else the labels."""
        numbers = {label: self._palette_indices.get(label, label) for label in self._list_object_labels()}
        labels = sorted(numbers, key=numbers.__getitem__)
        return labels, [numbers[label] for label in labels]
