"""Tuned values of object selection. Model pixels are those of the square image that SAM tracks on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputConfig:
    """How frames are prepared for the model."""

    highlight_knee: float = 0.6  # linear value above which highlights roll off. Lower keeps more of their detail
    image_cache_size: int = 8  # images. More saves reading a frame again for a further click, and takes more memory
    feature_cache_size: int = 8  # encoded images. More saves encoding a frame again, and takes more device memory


@dataclass(frozen=True)
class PromptConfig:
    """Which of the decoder's candidate masks a prompt selects.

    A prompt may mean a sleeve, a shirt or a person. The largest candidate is preferred whose predicted IoU is within a
    margin of the best one.
    """

    click_iou_margin: float = 0.3  # for a single click. Higher selects the whole object more often than a part
    multi_point_iou_margin: float = 0.03  # the same for a box or several clicks, which are less ambiguous
    # Fraction of the frame. A larger candidate of a single click is probably the background, and is not preferred.
    max_click_area: float = 0.4
    max_object_area: float = 0.98  # fraction of the frame. A larger mask is rejected as the whole frame
    prior_logit: float = 8.0  # magnitude, of a mask that clicks amend. Higher keeps more of that mask


@dataclass(frozen=True)
class TrackingConfig:
    """The memory bank, and the propagation of corrections."""

    # Tracked frames whose spatial memory is attended to; SAM 2 supports 6. More is steadier, and slower.
    cuda_memory_frames: int = 6
    cpu_memory_frames: int = 2
    # A tracked mask agrees with the stored one if they differ by no more than the sum of these two fractions: of the
    # area that the correction changed on its own frame, and of the mask's area. Lower carries a correction further.
    correction_tolerance: float = 0.1
    area_tolerance: float = 0.01
    agreeing_frame_count: int = 3  # agreeing frames that end a correction. More is slower, and stops early less often
    edge_tolerance: int = 1  # model pixels eroded from a difference. Higher ignores more jitter, and thin parts


@dataclass(frozen=True)
class SelectConfig:
    input: InputConfig = InputConfig()
    prompts: PromptConfig = PromptConfig()
    tracking: TrackingConfig = TrackingConfig()


CONFIG = SelectConfig()
