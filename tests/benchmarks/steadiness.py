"""Measure a split's temporal stability and sharpness, without ground truth.

usage: python tests/benchmarks/steadiness.py LAYERS [LAYERS ...]

mattes, %    The mean change of the layers' alpha between consecutive frames, along the optical flow.
patch        The same for the clean plate's 8-bit luma, where it is reconstructed.
around it    The same in a band of 16 pixels around that region, as a baseline.
fine detail  The RMS high-frequency amplitude of the clean plate under the objects, relative to the same background in
             frames where it is visible.
"""

import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from omnimatte.imaging import Size, blur, dilate, erode, to_grey, warp_flow, warp_perspective
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.motion.flow import estimate_dense_flow

REFERENCE_OFFSETS = (-16, -8, 8, 16)  # frames, to those with which the detail is compared


class FrameData(NamedTuple):
    """Arrays of (height, width), in float32 unless stated."""

    clean: np.ndarray  # sRGB luma, 0 to 255
    residual: np.ndarray  # uint8: the plate's luma minus `clean`, around 128
    alphas: list[np.ndarray]  # of each layer
    layer_support: np.ndarray  # 1 where any layer is not zero
    object_interior: np.ndarray  # 1 inside the opaque part of any object
    detail_energy: np.ndarray  # the local mean square of the high-pass of `clean`


def read_frame_data(sequence: LayerSequence, frame):
    names = sequence.header.names
    plate, clean, *parts = sequence.read_parts(frame, "rgba", "clean", *names, *(f"{name}_core" for name in names))
    layers, cores = parts[: len(names)], parts[len(names) :]
    plate, clean = (to_grey(np.float32(encode_srgb_preview(image[..., :3]))) for image in (plate, clean))
    return FrameData(
        clean=clean,
        residual=np.uint8(np.clip(128 + plate - clean, 0, 255)),
        alphas=[layer[..., 3].copy() for layer in layers],
        layer_support=np.float32(np.any(parts, axis=(0, 3))),
        object_interior=erode(np.float32(np.max(cores, axis=0)[..., 3] > 0.9), 2),
        detail_energy=blur((clean - blur(clean, 1)) ** 2, 1),
    )


def divide_sums(pairs):
    numerator, denominator = np.sum(pairs, axis=0)
    return numerator / denominator


def measure_matte_flicker(frames):
    sums = []
    for current, following in pairwise(frames.values()):
        flow = estimate_dense_flow(current.residual, following.residual, 1, high_quality=True)
        for alpha, next_alpha in zip(current.alphas, following.alphas, strict=True):
            warped = warp_flow(next_alpha, flow)
            sums.append((np.abs(blur(alpha - warped, 1.5)).sum(), (np.maximum(alpha, warped) > 0.05).sum()))
    return 100 * divide_sums(sums)


def measure_clean_flicker(frames):
    """Return the flicker inside the reconstructed region, and around it."""
    inside_sums, band_sums = [], []
    for current, following in pairwise(frames.values()):
        flow = estimate_dense_flow(np.uint8(current.clean), np.uint8(following.clean), 2, high_quality=True)
        difference = np.abs(blur(current.clean - warp_flow(following.clean, flow), 1.5))
        inside = np.maximum(current.layer_support, warp_flow(following.layer_support, flow)) > 0
        band = (dilate(np.uint8(inside), 16) > 0) & ~inside
        inside_sums.append((difference[inside].sum(), inside.sum()))
        band_sums.append((difference[band].sum(), band.sum()))
    return divide_sums(inside_sums), divide_sums(band_sums)


def measure_detail_ratio(sequence: LayerSequence, frames):
    sums = []
    for frame, current in frames.items():
        size = Size.from_image(current.clean)
        for reference_frame in (frame + offset for offset in REFERENCE_OFFSETS if frame + offset in frames):
            reference = frames[reference_frame]
            homography = sequence.get_homography(frame, reference_frame)
            is_visible = warp_perspective(1 - dilate(reference.layer_support, 3), homography, size)
            weight = current.object_interior * is_visible
            reference_energy = warp_perspective(reference.detail_energy, homography, size)
            sums.append(((current.detail_energy * weight).sum(), (reference_energy * weight).sum()))
    return np.sqrt(divide_sums(sums))


def main():
    print(f"{'':16}{'mattes, %':>12}{'patch':>12}{'around it':>12}{'fine detail':>12}")
    for directory in map(Path, sys.argv[1:]):
        sequence = LayerSequence(directory)
        frames = {frame: read_frame_data(sequence, frame) for frame in sequence.frames}
        scores = measure_matte_flicker(frames), *measure_clean_flicker(frames), measure_detail_ratio(sequence, frames)
        print(f"{directory.name:16}" + "".join(f"{score:12.2f}" for score in scores), flush=True)


if __name__ == "__main__":
    main()
