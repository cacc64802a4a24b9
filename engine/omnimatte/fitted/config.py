"""Tuned values for validating a per-shot model and for using its prediction as a prior."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ShotMatchConfig:
    """How far a shot may differ from the fitted one. Looser values accept other codecs, sizes and mask edits."""

    sampled_frame_count: int = 12  # at most; more finds shorter differences, and reads more frames
    mask_tolerance: float = 0.02  # of a mask's centroid and size, as a fraction of the frame
    colour_tolerance: float = 0.03  # mean absolute difference of thumbnails, in network colours (-1 to 1)


@dataclass(frozen=True)
class PriorConfig:
    """Lengths are in proxy pixels, and changes in encoded values."""

    # A predicted change starts to count at the first value and counts fully at the second. Lower adds fainter
    # effects, and more noise. The observed residual must confirm it, from half of the first value to the first.
    min_change: float = 0.015
    full_change: float = 0.04
    change_blur_sigma: float = 1  # higher suppresses more grain, and loses thin shadows
    ownership_blur_sigma: float = 1.5  # higher gives smoother and less exact borders between owners
    ownership_floor: float = 0.05  # added to the split's ownership fractions; higher lets the model override sooner
    # The approximate background is interpolated where the dilated masks reach the threshold. A larger hole keeps
    # object colours out, and blurs more.
    mask_dilation_radius: int = 2
    mask_threshold: float = 0.1
    # Predicted alpha this near the approximate core is object, and the rest is effect. Larger recovers more of a
    # hidden limb, and takes more shadow into the core.
    core_dilation_radius: int = 3
    core_blur_sigma: float = 1


@dataclass(frozen=True)
class FittedConfig:
    shot_match: ShotMatchConfig = ShotMatchConfig()
    prior: PriorConfig = PriorConfig()


CONFIG = FittedConfig()
