"""Select each object from one box on its first frame, and compare the masks with the supplied ones.

usage: python tests/benchmarks/selection.py PLATE OUT NAME=MASKS...
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import omnimatte
from omnimatte.imaging import Box
from omnimatte.shot.inputs import Inputs
from shots import open_shot

MIN_PROMPT_AREA = 50  # pixels of the first mask that gets a box


def make_box_prompt(truth: Inputs, object_index):
    masks = ((frame, truth.read_masks(frame)[object_index] > 0.5) for frame in truth.plate.frames)
    frame, mask = next((frame, mask) for frame, mask in masks if mask.sum() > MIN_PROMPT_AREA)
    return omnimatte.Prompt("box", truth.layer_names[object_index], frame, Box.from_mask(mask))


def compute_iou_matrix(selected_masks, true_masks):
    """Return the IoU of each selected mask (rows) with each true one. Two empty masks match only on the diagonal."""
    selected, expected = selected_masks[:, None] > 0.5, true_masks[None] > 0.5
    union = (selected | expected).sum((2, 3))
    intersection = (selected & expected).sum((2, 3))
    return np.where(union, intersection / np.maximum(union, 1), np.eye(len(union)))


def main():
    plate, output_directory, *mask_arguments = sys.argv[1:]
    truth = open_shot(plate, dict(pair.split("=", 1) for pair in mask_arguments))
    frames = truth.plate.frames
    prompts = [make_box_prompt(truth, index) for index in range(len(truth.layer_names))]

    start_time = time.monotonic()
    result = omnimatte.select_objects(plate, prompts, Path(output_directory))
    seconds_per_frame = (time.monotonic() - start_time) / len(frames)
    peak_memory_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{plate}: {seconds_per_frame:.2f} s per frame, {peak_memory_gb:.2f} GB; {' '.join(map(str, prompts))}")

    selected = open_shot(plate, result.masks)
    matrices = np.array([compute_iou_matrix(selected.read_masks(frame), truth.read_masks(frame)) for frame in frames])
    for index, name in enumerate(truth.layer_names):
        iou = matrices[:, index, index]
        swap_count = (matrices[:, index].max(1) > iou).sum()
        print(f"  {name}: mean IoU {iou.mean():.3f}, minimum {iou.min():.2f}, swapped on {swap_count} frames")


if __name__ == "__main__":
    main()
