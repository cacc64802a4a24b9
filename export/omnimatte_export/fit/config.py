"""A fit's options and tuned values. This module imports without torch, for the command line."""

import math
from dataclasses import dataclass
from enum import StrEnum

from omnimatte.imaging import Size

NETWORK_STRIDE = 32  # the U-Net halves its input five times
MIN_SIDE = 2 * NETWORK_STRIDE  # instance normalisation needs several pixels at the deepest level
MAX_SIDE, MAX_FRAME_COUNT = 1024, 1000  # the shot is held in memory


@dataclass(frozen=True)
class PublishedConfig:
    """The paper's values. `--paper` selects the size, width and batch; the rest always apply."""

    size: Size = Size(448, 256)  # noqa: RUF009
    width: int = 64  # channels of the first layer
    pair_count: int = 16  # pairs of consecutive frames in a batch
    epoch_count: int = 2000
    learning_rate: float = 1e-3  # Adam's, at `width`
    reconstruction_weight: float = 1
    sparsity_weight: float = 0.005
    mask_weight: float = 50
    flow_weight: float = 1
    alpha_warp_weight: float = 0.005
    adjustment_weight: float = 0.001
    bootstrap_end_loss: float = 0.05  # the mask term is dropped permanently once it is below this
    linear_sparsity_fraction: float = 0.1  # of the run, with the L1 part of the sparsity term: 200 of 2,000 epochs
    mask_band_pixels: int = 10  # outside the mask, at `size`, that the mask term ignores
    photometric_threshold: float = 20  # beta in the flow confidence, in 8-bit levels summed over RGB
    max_zoom: float = 1.25
    crop_probability: float = 0.75  # that a pair is zoomed and cropped
    visible_alpha: float = 0.2  # above which the supplement's Figure 1 counts a pixel


@dataclass(frozen=True)
class ReducedConfig:
    """The defaults without `--paper`. Larger values resolve more detail, and complete fewer steps in `minutes`."""

    pixel_count: int = 128 * 64
    width: int = 16
    pair_count: int = 2
    minutes: float = 10


@dataclass(frozen=True)
class FitConfig:
    published: PublishedConfig = PublishedConfig()
    reduced: ReducedConfig = ReducedConfig()
    # A split ignores the model for a layer with a higher relative error (`validation.Scores.layer_errors`). A higher
    # limit admits shorter fits, which make the split worse.
    max_layer_error: float = 0.5
    max_canvas_frames: float = 4  # the canvas's area at most, in frames; more keeps a long pan sharp, and slows a step
    gpu_memory_fraction: float = 0.25  # of the free memory, that the shot may take; a larger one is sent batch by batch
    checkpoint_interval_seconds: float = 20  # shorter loses less to a kill, and spends more time writing
    history_interval_steps: int = 10  # between points of the loss plot


CONFIG = FitConfig()


class Ablation(StrEnum):
    """The components that the supplement's Figure 1 omits."""

    flow = "flow"
    adjustment = "adjustment"


@dataclass(frozen=True)
class TrainingConfig:
    """The options that must be unchanged for a fit to resume."""

    size: Size  # of the network's images
    width: int  # channels of the first layer
    pair_count: int  # pairs of consecutive frames in a batch
    seed: int
    ablation: Ablation | None


@dataclass(frozen=True)
class Schedule:
    """Training ends at whichever limit comes first. A resumed run may have other limits."""

    epoch_count: int
    minutes: float = math.inf


def compute_reduced_size(plate_size: Size) -> Size:
    """Return the default network size: near the plate's aspect ratio, in multiples of `NETWORK_STRIDE`."""
    scale = min(1, (CONFIG.reduced.pixel_count / plate_size.area) ** 0.5)
    return Size(*(max(MIN_SIDE, side) for side in plate_size.scale(scale, NETWORK_STRIDE)))
