"""Scores of a matting method on clips whose alpha is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import cv2
import numpy as np
from omnimatte.imaging import Array, Size, encode_log, to_grey
from omnimatte.matting.crgnn import Crgnn
from omnimatte.matting.features import BACKGROUND, FOREGROUND, UNKNOWN
from omnimatte.matting.shots import GuidedFrame, ShotMatting
from omnimatte.shot.exposure import measure_exposure_gain

from omnimatte_export.crgnn import composites, metrics
from omnimatte_export.crgnn.examples import ExampleGenerator, load_coarse_network
from omnimatte_export.crgnn.training_data import TrainingData
from omnimatte_export.synthetic.assets import Assets
from omnimatte_export.synthetic.sampling import RandomSampler

_FRAME_SIZE = Size(192, 192)
_FRAME_OFFSETS = range(-3, 4)
_VALIDATION_STREAM = 99  # of random numbers; training never uses it
_SUBJECT_STEP = 2000  # a training step late enough for the full window of subjects
_TRIMAP_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (25, 25))  # as for the paper's test trimaps


def build_test_trimap(alpha: Array) -> Array:
    """Return the uint8 trimap of `alpha`, float32 (height, width) in [0, 1], by dilating its fractional pixels."""
    trimap = np.where(alpha > 0.5, np.uint8(FOREGROUND), np.uint8(BACKGROUND))
    is_fractional = (alpha > 0.01) & (alpha < 0.99)
    trimap[cv2.dilate(is_fractional.view(np.uint8), _TRIMAP_KERNEL) > 0] = UNKNOWN
    return trimap


@dataclass(frozen=True)
class LabelledClip:
    plates: list[Array]  # linear float32 (height, width, 3)
    trimaps: list[Array]  # uint8 (height, width)
    alphas: list[Array]  # float32 (height, width) in [0, 1]
    foregrounds: list[Array]  # as `plates`, premultiplied; empty for a still

    @cached_property
    def flows(self) -> list[Array]:
        """Float32 (height, width, 2) in pixels, from each frame to the next, measured on the true foreground alone."""
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        images = (
            cv2.convertScaleAbs(alpha / 3 + encode_log(to_grey(foreground)), alpha=190)
            for foreground, alpha in zip(self.foregrounds, self.alphas, strict=True)
        )
        return [estimator.calc(first, second, np.empty(0)) for first, second in pairwise(images)]


MattingMethod = Callable[[LabelledClip], list[Array]]  # returns each frame as linear premultiplied (height, width, 4)


def generate_validation_clips(assets: Assets, clip_count: int) -> list[LabelledClip]:
    """Composite unseen procedural subjects over `assets`. Each trimap has both a foreground and a background."""
    generator = ExampleGenerator(TrainingData(assets), 0, _VALIDATION_STREAM)
    clips: list[LabelledClip] = []
    attempt_number = 0
    while len(clips) < clip_count:
        attempt_number += 1
        sampler = RandomSampler(0, _VALIDATION_STREAM, 0, attempt_number)
        sample_subject = partial(generator.sample_subject, sampler, _SUBJECT_STEP)
        frames = composites.generate_composite(
            sampler, assets, sample_subject(), sample_subject, _FRAME_SIZE, _FRAME_OFFSETS, has_clean_plate=False
        ).frames
        alphas = [frame.alpha for frame in frames]
        trimaps = [build_test_trimap(alpha) for alpha in alphas]
        if all(np.ptp(trimap) == FOREGROUND - BACKGROUND for trimap in trimaps):
            plates, foregrounds = [frame.plate for frame in frames], [frame.foreground for frame in frames]
            clips.append(LabelledClip(plates, trimaps, alphas, foregrounds))
    return clips


def make_network_method(network: Crgnn, use_graph: bool = True, raw: bool = False) -> MattingMethod:
    """Matte as `omnimatte matte` does. Without `use_graph`, each frame is a still, which has no temporal filter."""

    def predict_mattes(clip: LabelledClip) -> list[Array]:
        frames = [
            GuidedFrame(cv2.cvtColor(plate, cv2.COLOR_RGB2RGBA), None, trimap)
            for plate, trimap in zip(clip.plates, clip.trimaps, strict=True)
        ]
        gain = measure_exposure_gain(lambda index: frames[index][0], len(frames))
        mattes = []
        for shot in [frames] if use_graph else [[frame] for frame in frames]:
            matting = ShotMatting(load_coarse_network(), network, shot.__getitem__, len(shot), gain, raw=raw)
            mattes += [matting.render_frame(index) for index in range(len(shot))]
        return mattes

    return predict_mattes


def _compute_clip_scores(mattes: Sequence[Array], clip: LabelledClip) -> dict[str, float]:
    unknowns = [trimap == UNKNOWN for trimap in clip.trimaps]
    alphas = [rgba[..., 3].copy() for rgba in mattes]

    def average_frames(metric: Callable[..., float], *estimates: Sequence[Array]) -> float:
        return float(np.mean(list(map(metric, *estimates, clip.alphas, unknowns))))

    scores = {
        "mse": 1e3 * average_frames(metrics.compute_mse, alphas),
        "sad": 1e-3 * average_frames(metrics.compute_sad, alphas),
        "gradient": 1e-3 * average_frames(metrics.compute_gradient_error, alphas),
        "connectivity": 1e-3 * average_frames(metrics.compute_connectivity_error, alphas),
    }
    if clip.foregrounds:
        scores["foreground"] = 1e3 * average_frames(metrics.compute_foreground_error, mattes, clip.foregrounds)
        scores["messddt"] = 1e3 * metrics.compute_messddt(alphas, clip.alphas, unknowns, clip.flows)
    return scores


def compute_mean_scores(method: MattingMethod, clips: Sequence[LabelledClip]) -> dict[str, float]:
    """Average each metric over frames and clips. Sums are in thousands, and means in thousandths."""
    clip_scores = [_compute_clip_scores(method(clip), clip) for clip in clips]
    return {name: round(float(np.mean([scores[name] for scores in clip_scores])), 3) for name in clip_scores[0]}
