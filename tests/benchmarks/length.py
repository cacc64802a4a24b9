"""Measure how the time and memory of a split grow with the shot's length.

usage: python tests/benchmarks/length.py FRAME_COUNT...

The shot is a figure with a shadow, under a camera that pans and never returns.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from measurement import measure_cli
from support import make_background_texture, write_image

WIDTH, HEIGHT = 384, 216
PAN_SPEED = 4  # pixels per frame


def write_shot(directory, frame_count):
    background = make_background_texture(0, WIDTH + PAN_SPEED * frame_count, HEIGHT)
    for index in range(frame_count):
        mask, shadow = np.zeros((2, HEIGHT, WIDTH), np.float32)
        x = int(180 + 40 * np.sin(index / 9))
        cv2.ellipse(mask, (x, 110), (14, 45), 0, 0, 360, 1, cv2.FILLED)
        cv2.ellipse(shadow, (x + 40, 156), (48, 7), 8, 0, 360, 0.6, cv2.FILLED)
        shaded_background = background[:, PAN_SPEED * index : PAN_SPEED * index + WIDTH] * (1 - shadow[..., None])
        plate = np.where(mask[..., None] > 0, (0.6, 0.1, 0.1), shaded_background)
        write_image(directory / "plate" / f"f.{index}.exr", plate, "half")
        write_image(directory / "masks" / f"m.{index}.png", mask)


def report_split(directory, frame_count):
    write_shot(directory, frame_count)
    run = measure_cli("split", directory / "plate", "--mask", directory / "masks", "-o", directory / "out")
    print(f"{frame_count} frames: {run.seconds:.1f} s, {run.peak_memory_gb:.3f} GB; {run.format_stages()}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as work_directory:
            report_split(Path(work_directory), int(argument))
