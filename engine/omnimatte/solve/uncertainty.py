"""The uncertainty of a frame's clean plate, called its doubt in files and events, and the frames to check."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from omnimatte.background.fusion import Background
from omnimatte.imaging import Array, Box, blur, encode_log, to_float, to_grey, to_type, upsample_region
from omnimatte.solve.config import CONFIG

# The keys are the values of the EXR attribute `omnimatte/cause`.
REMEDIES = {
    "invented": "no frame shows the background; if the inpainting is visible, try --fill-seed, or paint for --clean",
    "disagreement": "other frames disagree on the background; --protect what moves there, or paint a frame for --clean",
    "full_mask": "the masks cover the whole frame, so it has no background; correct them, or give a frame for --clean",
    "flash": "this is a flash frame, unlike those around it; if its background is wrong, paint a frame for --clean",
}
_INPUT_FAULTS = ("full_mask", "flash")
Error = TypeVar("Error", float, Array)


class UncertaintyMap(NamedTuple):
    """How likely each pixel of a clean plate is to be wrong, at a reduced size."""

    box: Box  # the full-size pixels of the frame that `levels` covers
    levels: Array  # float16 (rows, columns) in [0, 1]


class Uncertainty(NamedTuple):
    """The uncertainty of one frame's clean plate."""

    level: float = 0  # in [0, 1]
    cause: str = "disagreement"  # a key of REMEDIES
    box: Box | None = None  # the worst region, in pixels of the frame; None if it is not known
    level_map: UncertaintyMap | None = None  # None where only the header was read, and for an input fault

    def render_map(self, box: Box) -> Array:
        """Return the map in `box` of the frame, as float32 (box height, box width) in [0, 1].

        Without a `level_map`, every pixel has `level`.
        """
        if self.level_map is None:
            return np.full(box.size[::-1], self.level, np.float32)
        map_box, levels = self.level_map
        return upsample_region(to_float(levels), box.to_local(map_box), map_box.size)


class Check(NamedTuple):
    """A range of frame numbers to check. The fields are those of the JSON event."""

    first: int
    last: int  # inclusive
    worst: int  # the frame with the highest doubt
    doubt: float  # of the worst frame
    cause: str
    remedy: str
    box: Box | None = None  # the worst region of the worst frame, if it is known
    throughout: bool = False  # whether every frame that was checked is uncertain, with this one cause


def _compute_local_variance(luma: Array, sigma: float) -> Array:
    return blur((luma - blur(luma, sigma)) ** 2, sigma)


def _to_level(squared_error: Error, half_level_error: float) -> Error:
    return squared_error / (squared_error + half_level_error**2)


def _find_peak_box(pooled_error: Array) -> Box:
    """Return the box of the connected region round the maximum of `pooled_error` that has half of it or more."""
    _, peak, _, peak_point = cv2.minMaxLoc(pooled_error)
    left, top, width, height = cv2.floodFill((pooled_error >= peak / 2).view(np.uint8), None, peak_point, (0,))[3]
    return Box(left, top, left + width, top + height)


def estimate_uncertainty(
    background: Background, clean: Array, core_alpha: Array, effect_support: Array, step: int, box: Box
) -> Uncertainty:
    """Estimate the expected error of the clean plate under the objects and their effects.

    An inpainted pixel is expected to be off by the contrast round it. Any other is off by the dispersion of its
    sources, and by more on fine texture, where a small misalignment shows. The level is that of the RMS error over
    all layers, or that of the worst small region if it is higher.

    `clean` is linear RGB at the shot's gain, float32 (height, width, 3). `core_alpha` and `effect_support` are float32
    (height, width) in [0, 1]. All cover `box` of the frame. One pixel in every `step` is sampled along each axis.
    """
    dispersion, inpainted, clean, core_alpha, effect_support = (
        np.ascontiguousarray(image[::step, ::step])
        for image in (background.dispersion, background.filled, clean, core_alpha, effect_support)
    )
    config = CONFIG.uncertainty
    luma = encode_log(to_grey(clean))
    weight = np.maximum(core_alpha, config.effect_error_fraction**2 * effect_support)
    texture = np.sqrt(_compute_local_variance(luma, config.texture_sigma)) / config.typical_texture
    squared_errors = {"disagreement": weight * (1 - inpainted) * dispersion**2 * texture}
    if inpainted.any():
        squared_errors["invented"] = weight * inpainted * _compute_local_variance(luma, config.contrast_sigma)
    squared_error = reduce(np.add, squared_errors.values())
    pooled_error = blur(squared_error, config.region_sigma)

    layer_area = float(np.maximum(core_alpha, effect_support).sum())
    mean_level = _to_level(float(squared_error.sum()) / (layer_area + 1), config.half_doubt_error)
    peak_level = _to_level(float(pooled_error.max()), config.half_doubt_region_error)
    peak_box = _find_peak_box(pooled_error)
    window = peak_box.slices if peak_level > mean_level else np.s_[:, :]
    return Uncertainty(
        max(mean_level, peak_level),
        max(squared_errors, key=lambda cause: squared_errors[cause][window].sum()),
        peak_box.upscale(step).expand(0, box.size).translate(*box[:2]) if peak_level else None,
        UncertaintyMap(box, to_type(_to_level(squared_error, config.half_doubt_region_error), np.float16)),
    )


def find_input_fault(masks: Array, is_flash: bool) -> Uncertainty | None:
    """Return the highest uncertainty for a frame whose error cannot be estimated from its sources, or else None.

    `masks` is float32 (mask_count, height, width) in [0, 1].
    """
    if masks.max(axis=0).mean() >= CONFIG.uncertainty.full_mask_fraction:
        return Uncertainty(1.0, "full_mask")
    return Uncertainty(1.0, "flash") if is_flash else None


def find_ranges_to_check(uncertainties: Mapping[int, Uncertainty]) -> list[Check]:
    """Group the uncertain frames into ranges, in order. `uncertainties` is keyed by frame number.

    Each kind of input fault gets ranges of its own, so that it does not hide the cause of a range around it.
    """
    groups: dict[str | None, list[int]] = {}
    for frame, (level, cause, *_) in sorted(uncertainties.items()):
        if level >= CONFIG.uncertainty.report_threshold:
            groups.setdefault(cause if cause in _INPUT_FAULTS else None, []).append(frame)
    ranges = []
    for frames in groups.values():
        starts = np.flatnonzero(np.diff(frames) > CONFIG.uncertainty.merge_distance_frames) + 1
        for run in (run.tolist() for run in np.split(frames, starts)):
            worst_frame = max(run, key=lambda frame: uncertainties[frame].level)
            level, cause, box, _ = uncertainties[worst_frame]
            throughout = sum(uncertainties[frame].cause == cause for frame in run) == len(uncertainties) > 1
            ranges.append(Check(run[0], run[-1], worst_frame, round(level, 2), cause, REMEDIES[cause], box, throughout))
    return sorted(ranges, key=lambda check: check.first)
