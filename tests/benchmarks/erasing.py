"""Measure how well `remove --erase` restores a real clip behind a bar that is fixed to the frame.

usage: python tests/benchmarks/erasing.py WORK_DIRECTORY CLIP [CLIP ...] [--bar vertical:4] [--frame-count 24]

A CLIP is any plate. The bar is painted over it, so the clip is the truth. The score is the PSNR of the 8-bit sRGB
values inside the bar, over all frames. A bar's width is in pixels of a 512 pixel wide frame.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import omnimatte
from omnimatte.media.sources import open_clip

BARS = ["vertical:4", "vertical:24", "horizontal:4", "horizontal:24", "diagonal:2"]
# The ends of each bar's centre line, as fractions of the frame.
LINES = {"vertical": ((0.2, 0), (0.2, 1)), "horizontal": ((0, 0.85), (1, 0.85)), "diagonal": ((0, 0.1), (1, 0.4))}
BAR_COLOUR = 255, 0, 255


def draw_bar(bar, width, height):
    """Return a bool (height, width) mask."""
    direction, bar_width = bar.split(":")
    start, end = np.multiply(LINES[direction], (width, height))
    normal = (end - start)[::-1] * (1, -1) / np.linalg.norm(end - start)
    rows, columns = np.mgrid[:height, :width] + 0.5
    distance = (columns - start[0]) * normal[0] + (rows - start[1]) * normal[1]
    return np.abs(distance) < float(bar_width) * width / 1024


def measure_bar(images, bar, directory):
    """Return the PSNR in dB inside `bar`, and the CPU seconds. `images` are uint8 BGR."""
    mask = draw_bar(bar, *images[0].shape[1::-1])
    (directory / "plate").mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(directory / "bar.png"), mask * np.uint8(255))
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"plate/{index:04d}.png"), np.where(mask[..., None], np.uint8(BAR_COLOUR), image))
    start_seconds = time.process_time()
    omnimatte.remove(directory / "plate", None, directory / "out/####.png", erase=directory / "bar.png", jobs=1)
    seconds = time.process_time() - start_seconds
    erased = np.array([cv2.imread(str(directory / f"out/{index:04d}.png")) for index in range(len(images))])
    assert np.array_equal(erased[:, ~mask], images[:, ~mask])
    return cv2.PSNR(erased[:, mask], images[:, mask]), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--bar", action="append", help=f"by default {', '.join(BARS)}")
    parser.add_argument("--frame-count", type=int, default=48)
    arguments = parser.parse_args()
    for path in arguments.clips:
        clip, name = open_clip(path), f"{path.parent.name}-{path.stem}"
        images = np.array([clip.read(frame).colour[..., ::-1] for frame in clip.frames[: arguments.frame_count]])
        for bar in arguments.bar or BARS:
            psnr, seconds = measure_bar(images, bar, arguments.work_directory / f"{name}-{bar.replace(':', '-')}")
            print(f"{name:24} {bar:14} {psnr:5.1f} dB {seconds / len(images):6.2f} CPU s a frame", flush=True)


if __name__ == "__main__":
    main()
