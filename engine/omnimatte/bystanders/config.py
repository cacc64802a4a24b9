"""Tuned values of the bystander layer. Lengths are in flow pixels, and sigmas Gaussian."""

from dataclasses import dataclass

Ramp = tuple[float, float]  # the inputs that a clamped linear ramp maps to 0 and to 1


@dataclass(frozen=True)
class DetectionConfig:
    """Finding bystanders in the flow."""

    # A pixel moves if its speed against the camera exceeds this many pixels per frame, and this multiple of the
    # frame's median. Lower finds slower bystanders, and takes parallax for one.
    min_speed: float = 0.15
    median_speed_factor: float = 4
    # Frame difference along the flow, over that along the camera's motion. Higher takes water for a bystander.
    error_ratio_range: Ramp = (0.9, 0.6)
    min_area: int = 100  # smaller takes a hand outside a mask for a bystander
    max_width: float = 0.8  # fraction of the frame's. A wider region is a wall or the ground, with parallax


@dataclass(frozen=True)
class MotionConfig:
    """The bystanders' flow."""

    # Where the confidence, blurred over the margin, is below this range, the motion is that of other frames. Higher
    # trusts a thin visible strip less, and follows acceleration later.
    support_range: Ramp = (0, 0.02)


@dataclass(frozen=True)
class CompletionConfig:
    """Filling the hidden parts from other frames."""

    # Sources are weighted by this negative power of their distance. Higher has fewer ghosts, and more seams.
    distance_exponent: float = 3
    mismatch_sigma: float = 5  # over which a source's difference from the target is pooled. Wider is less local
    gain_prior: float = 3  # weight of an unchanged exposure, in white pixels. Lower follows flicker on less overlap
    # Lucas-Kanade windows that align a source with the visible part, and the earlier with the later estimate. Smaller
    # ones follow limbs, and bend rigid parts.
    window_sigmas: tuple[float, ...] = (8, 4, 3)
    # Added gain on a protected mask, as the static background has none of that bystander. Higher carries along more
    # of what lies beside it.
    protected_mask_boost: float = 0.6


@dataclass(frozen=True)
class CompositingConfig:
    """Putting the layer over the static background."""

    alpha_range: Ramp = (0.3, 0.7)  # of the blended masks. Wider leaves a limb semi-transparent
    object_margin: int = 3  # round the objects, in which the layer is used
    # Encoded error per frame of the sources' distance. Lower keeps more of a detected bystander, and of parallax that
    # was taken for one.
    error_per_frame: float = 0.005
    # Dispersion per unit of the layer's error. Higher raises the doubt on bystanders.
    dispersion_per_error: float = 0.35


@dataclass(frozen=True)
class BystanderConfig:
    detection: DetectionConfig = DetectionConfig()
    motion: MotionConfig = MotionConfig()
    completion: CompletionConfig = CompletionConfig()
    compositing: CompositingConfig = CompositingConfig()
    # A bystander's visible part is used this far from what hides it: to detect it, to measure its motion, and to align
    # its sources. Wider is slower.
    margin: int = 12
    max_frame_distance: int = 32  # of a source. Further bridges longer occlusions, and is slower


CONFIG = BystanderConfig()
