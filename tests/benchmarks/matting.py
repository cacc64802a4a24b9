"""Measure the errors of matting methods on photographs, on rendered fur and on generated clips.

usage: python tests/benchmarks/matting.py STILLS FUR CLIP ASSETS METHOD [METHOD ...]

STILLS holds input/, trimap/ and gt/. FUR is an RGBA sequence, which is composited over the centre of CLIP.
A METHOD is `shipped`, `closed-form` (pip install pymatting), or a checkpoint of `omnimatte-train crgnn`. Options follow
it after commas: `raw` scores the network's output without post-processing, `still` mattes each frame independently,
`non-local` loads a checkpoint of that variant, and a number is the count of graph nodes.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from omnimatte.imaging import compute_distance_transform, multiply_channels, sanitize_rgb, to_float
from omnimatte.inference.runtime import Device
from omnimatte.matting.crgnn import MODEL_DIRECTORY, Crgnn
from omnimatte.matting.features import FOREGROUND, UNKNOWN
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.plate import Plate
from omnimatte.media.trimaps import Trimaps
from omnimatte_export.crgnn import export, training, validation
from omnimatte_export.crgnn.config import Variant
from omnimatte_export.crgnn.validation import LabelledClip
from omnimatte_export.synthetic.assets import Assets, add_footage_frames
from PIL import Image
from support import decode_srgb

GENERATED_CLIP_COUNT = 24
DEFAULT_NODE_COUNT = 3
WIDENING_PIXELS = 50  # on each side of a trimap's unknown region


def load_still(path):
    plate = Plate(path)
    (frame,) = plate.frames
    trimap = Trimaps(path.parents[1] / "trimap" / path.name, plate).read(frame)
    alpha = np.float32(Image.open(path.parents[1] / "gt" / path.name).convert("L")) / 255
    return LabelledClip([sanitize_rgb(plate.read(frame), 1)], [trimap], [alpha], [])


def dilate_unknown_region(still):
    trimap = still.trimaps[0].copy()
    trimap[compute_distance_transform(trimap == UNKNOWN) <= WIDENING_PIXELS] = UNKNOWN
    return replace(still, trimaps=[trimap])


def composite_fur(fur_path, clip_path):
    fur, clip = Plate(fur_path), Plate(clip_path)
    layers = [to_float(fur.read(frame, premultiplied=True)) for frame in fur.frames]
    foregrounds = [layer[..., :3].copy() for layer in layers]
    alphas = [layer[..., 3].copy() for layer in layers]
    left, top = (clip.size.width - fur.size.width) // 2, (clip.size.height - fur.size.height) // 2
    plates = []
    for foreground, alpha, frame in zip(foregrounds, alphas, clip.frames, strict=False):
        background = sanitize_rgb(clip.read(frame), 1)[top : top + fur.size.height, left : left + fur.size.width]
        plates.append(foreground + multiply_channels(background, 1 - alpha))
    return LabelledClip(plates, [validation.build_test_trimap(alpha) for alpha in alphas], alphas, foregrounds)


def solve_closed_form(clip):
    """Return premultiplied linear RGBA for each frame, by closed-form matting (Levin et al., 2008) in sRGB."""
    from pymatting import estimate_alpha_cf, estimate_foreground_ml

    layers = []
    for plate, trimap in zip(clip.plates, clip.trimaps, strict=True):
        image = encode_srgb_preview(plate) / 255
        alpha = np.float32(estimate_alpha_cf(image, trimap / 255))
        foreground = np.float32(decode_srgb(estimate_foreground_ml(image, alpha)))
        layers.append(np.dstack([multiply_channels(foreground, alpha), alpha]))
    return layers


def load_method(specification):
    """Return the function from a clip to its layers that a METHOD argument names."""
    name, *options = specification.split(",")
    if name == "closed-form":
        return solve_closed_form
    if name == "shipped":
        network = Crgnn.load(MODEL_DIRECTORY, Device.cpu)
    else:
        variant = Variant.non_local if "non-local" in options else Variant.graph
        node_count = next((int(option) for option in options if option.isdigit()), DEFAULT_NODE_COUNT)
        network = export.wrap_for_engine(training.build_network(variant, Path(name)), node_count)
    return validation.make_network_method(network, use_graph="still" not in options, raw="raw" in options)


def evaluate_method(method, clips):
    """Return the mean scores, and the mean seconds per frame."""
    seconds_per_frame = []

    def run_timed(clip):
        start_time = time.monotonic()
        layers = method(clip)
        seconds_per_frame.append((time.monotonic() - start_time) / len(layers))
        return layers

    scores = validation.compute_mean_scores(run_timed, clips)
    return scores, np.mean(seconds_per_frame)


def main():
    stills_directory, fur_path, clip_path, assets_directory = map(Path, sys.argv[1:5])
    sources = add_footage_frames(Assets.load(assets_directory), assets_directory)
    stills = [load_still(path) for path in sorted((stills_directory / "input").iterdir())]
    datasets = {
        "stills": stills,
        "wide-trimaps": [
            still for still in map(dilate_unknown_region, stills) if (still.trimaps[0] == FOREGROUND).any()
        ],
        "fur": [composite_fur(fur_path, clip_path)],
        "generated": validation.generate_validation_clips(sources, GENERATED_CLIP_COUNT),
    }
    for specification in sys.argv[5:]:
        method = load_method(specification)
        method(datasets["stills"][0])  # warm up, so that compilation is not timed
        for name, clips in datasets.items():
            scores, seconds = evaluate_method(method, clips)
            print(specification, name, scores, f"{seconds:.2f} s per frame", flush=True)


if __name__ == "__main__":
    main()
