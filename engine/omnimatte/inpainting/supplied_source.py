"""Checking the artist's `--fill-source` on the key frame of each hole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omnimatte.background import reduction
from omnimatte.background.clean_plate import BackgroundInputs
from omnimatte.errors import InputError
from omnimatte.imaging import Array, erode
from omnimatte.inpainting.config import CONFIG
from omnimatte.inpainting.key_frames import get_visible_mask

_CONFIG = CONFIG.patchmatch


class SuppliedSource(NamedTuple):
    mask: Array | None  # bool (height, width): its visible part on the reduced key frame. None if that is unusable
    fault: str = ""  # why it is unusable


def _has_enough_patches(mask: Array) -> bool:
    padded = np.pad(mask.view(np.uint8), 1)
    return bool(erode(padded, _CONFIG.patch_size // 2).sum() >= _CONFIG.min_source_count)


def select_visible_source(shot: BackgroundInputs, index: int, shape: Array) -> SuppliedSource:
    """Restrict `shape`, float32 (height, width) of any size in [0, 1], to the background that frame `index` shows."""
    is_inside = reduction.resample_with_padding(shape, shot.size, reduction.get_reduced_size(shot.size)) > 0.5
    if not shape.any():
        return SuppliedSource(None, "is empty")
    if not _has_enough_patches(is_inside):
        side = _CONFIG.patch_size + int(np.ceil(_CONFIG.min_source_count**0.5))
        side *= reduction.get_reduction_factor(shot.size)
        return SuppliedSource(None, f"is smaller than about {side}x{side} pixels")
    mask = is_inside & (get_visible_mask(shot, index) > 0.5)
    return SuppliedSource(mask) if _has_enough_patches(mask) else SuppliedSource(None, "lies in the hole or a shadow")


def describe_source_faults(faults: Sequence[tuple[int, str]]) -> list[str]:
    """Return notes for the user, from each hole's key frame number and `SuppliedSource.fault`.

    A source that no hole can use raises `InputError`. One that only leaves the view in a camera move does not.
    """
    if not faults:
        return ["--fill-source has no effect: other frames show all of the background, so nothing is inpainted"]
    messages = [f"--fill-source {fault} on frame {frame}, a key frame of the fill" for frame, fault in faults if fault]
    if len(messages) == len(faults):
        raise InputError(f"{messages[0]}; draw it round background that this frame shows")
    return [f"{message}; that part is copied from its surroundings" for message in dict.fromkeys(messages)]
