"""What the objects cover, from their rough masks and coarse mattes. Removing them needs no finer matte."""

import cv2
import numpy as np

from omnimatte.imaging import Array, resize
from omnimatte.imaging.regions import Crop
from omnimatte.inference.runtime import Network
from omnimatte.matting.coarse_matte import compute_coarse_scale
from omnimatte.matting.config import CONFIG
from omnimatte.matting.edges import MattingInputs, predict_coarse_mattes
from omnimatte.matting.trimaps import find_attached_strands


def estimate_coverage(network: Network, frame: MattingInputs, edge_width: float) -> tuple[Array, Array]:
    """Return the objects' joint alpha, and the probability that a pixel holds any part of one, such as a hair.

    `network` is the survey network. The alpha is at least that of the masks, `frame.visible_alphas`. Both results are
    float32 (height, width) in [0, 1], and cover `frame.box`.
    """
    alpha = np.minimum(Crop.stack(frame.visible_alphas).sum(0), 1)
    strands = np.zeros_like(alpha)
    for coarse in filter(None, predict_coarse_mattes(network, frame, edge_width)):
        matte_box = coarse.box.upscale(compute_coarse_scale(frame.frame_size))
        if (overlap := matte_box.intersect(frame.box)) is None:
            continue
        mask, coarse_alpha, not_clear, _ = cv2.split(coarse.labels)
        is_attached = find_attached_strands(not_clear > CONFIG.trimaps.strand_probability, mask > 0.1)
        for result, label in ((alpha, coarse_alpha), (strands, not_clear)):
            upsampled = resize(label * is_attached, matte_box.size)[overlap.to_local(matte_box).slices]
            window = result[overlap.to_local(frame.box).slices]
            np.maximum(window, upsampled, out=window)
    return alpha, strands
