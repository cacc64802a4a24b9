"""Measure into which layer a fitted model, on its own, puts each object's shadow.

usage: python tests/benchmarks/shadows.py SHOT MODEL.onnx [MODEL.onnx ...]

SHOT holds plate/, masks/NAME/, and for some frames truth/without_NAME.FRAME.exr and truth/cover_NAME.FRAME.png.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from omnimatte.fitted.model import FittedModel
from omnimatte.imaging import blur, dilate, resize, to_grey
from omnimatte.inference.runtime import Device
from omnimatte.media.plate import Plate
from omnimatte.shot.inputs import Inputs
from shots import open_shot

MAX_SHADOW_RATIO = 0.7  # of the luma with the object to that without it
MIN_LAYER_ALPHA = 0.2  # above it, a layer counts as holding a pixel


def compute_smooth_luma(image):
    return blur(to_grey(np.float32(image[..., :3])), 1)


def find_true_shadow(shot_directory, frame, with_object, without_object):
    """Return the pixels that the object darkens, away from all objects."""
    coverage = sum(cv2.imread(str(path), 0) / 255 for path in shot_directory.glob(f"truth/cover_*.{frame}.png"))
    is_darker = compute_smooth_luma(with_object) < MAX_SHADOW_RATIO * compute_smooth_luma(without_object)
    return is_darker & (dilate(coverage, 4) == 0)


def measure_shadow_assignment(model: FittedModel, inputs: Inputs, images, shot_directory, name):
    """Return the fraction of the shadow of `name` that each layer holds."""
    in_layer = []
    for path in shot_directory.glob(f"truth/without_{name}.*.exr"):
        truth = Plate(path)
        (frame,) = truth.frames
        index = inputs.plate.frames.index(frame)
        shadow = find_true_shadow(shot_directory, frame, images[index], truth.read(frame))
        layers = model.predict_layers(images, inputs.read_masks(frame), index)
        in_layer.append([resize(layer[..., 3], inputs.plate.size)[shadow] > MIN_LAYER_ALPHA for layer in layers])
    return np.hstack(in_layer).mean(1)


def main():
    shot_directory, *model_paths = map(Path, sys.argv[1:])
    masks = {path.name: path for path in sorted((shot_directory / "masks").iterdir())}
    inputs = open_shot(shot_directory / "plate", masks)
    images = [inputs.plate.read(frame) for frame in inputs.plate.frames]
    for model_path in model_paths:
        model = FittedModel(model_path, Device.cpu, inputs)
        for name in inputs.layer_names:
            fractions = measure_shadow_assignment(model, inputs, images, shot_directory, name)
            by_layer = zip(inputs.layer_names, fractions, strict=True)
            summary = ", ".join(f"{fraction:.0%} in {layer_name}" for layer_name, fraction in by_layer)
            print(f"{model_path.stem}: the shadow of {name} is {summary}")


if __name__ == "__main__":
    main()
