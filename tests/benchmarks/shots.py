"""Opening and enlarging the benchmarks' shots."""

import sys
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from omnimatte import Progress
from omnimatte.imaging import Size
from omnimatte.media.sources import open_clip
from omnimatte.shot.inputs import Inputs
from support import write_image


def parse_size(text):
    return Size(*map(int, text.split("x")))


def open_shot(plate, masks, frame_count=None) -> Inputs:
    """Open the first `frame_count` frames of a shot, or all of them, and scan its masks."""
    first = open_clip(plate).frames[0]
    inputs = Inputs(plate, masks, (first, first + frame_count - 1) if frame_count else None)
    inputs.scan_masks(Progress())
    return inputs


def read_resized_frame(inputs: Inputs, frame, size):
    """Return float32 linear RGB (height, width, 3)."""
    return cv2.resize(np.float32(inputs.plate.read(frame)[..., :3]), size, interpolation=cv2.INTER_CUBIC)


def add_grain(colour, rng):
    """Add 1% noise, without which an enlarged plate would compress unrealistically well."""
    return colour * (1 + 0.01 * rng.standard_normal(colour.shape, np.float32))


def write_plate_frame(directory, frame, colour):
    write_image(directory / f"f.{frame:04d}.exr", colour, "half", compression="zips")


def write_mask_frame(directory, frame, mask):
    write_image(directory / f"m.{frame:04d}.png", mask)


def copy_shot(plate, masks, size, frame_count, directory) -> Inputs:
    """Copy the masks to `directory/NAME`, so that they can be edited, and open the copy.

    With a `size`, the plate is enlarged into `directory/plate` too.
    """
    inputs = open_shot(plate, masks, frame_count)
    rng = np.random.default_rng(0)
    for frame in inputs.plate.frames:
        for name, mask in zip(inputs.layer_names, inputs.read_masks(frame), strict=False):
            write_mask_frame(directory / name, frame, cv2.resize(mask, size or inputs.plate.size))
        if size:
            write_plate_frame(directory / "plate", frame, add_grain(read_resized_frame(inputs, frame, size), rng))
    mask_directories = {name: directory / name for name in masks}
    return open_shot(directory / "plate" if size else plate, mask_directories, frame_count)
