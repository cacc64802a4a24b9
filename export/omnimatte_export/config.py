"""Tuned values that the U-Nets' training runs share, and those of the silhouette network's."""

from dataclasses import dataclass

from omnimatte.imaging import Size


@dataclass(frozen=True)
class OptimiserConfig:
    weight_decay: float = 0.05  # per unit of learning rate; higher regularises more
    warm_up_steps: int = 60  # of linearly rising learning rate; fewer can diverge at the start
    cool_down_fraction: float = 0.4  # of the run, at its end, over which the learning rate falls linearly to zero
    max_gradient_norm: float = 2  # lower limits the effect of an outlier batch, and of every other
    fine_tuning_rate_factor: float = 0.5  # on the learning rate, with `--start`; lower keeps more of those weights
    muon_momentum: float = 0.95  # higher averages more batches, and reacts later


@dataclass(frozen=True)
class SilhouetteConfig:
    learning_rate: float = 1.2e-3
    # A still costs about as much to generate as to train on, so each is reused with other flips and colours. Higher
    # values give more variety, for more time and memory.
    new_stills_per_step: float = 1.0
    cached_still_count: int = 500
    # In pixels, cycled by step. Small crops are quicker; the large one shows whole objects.
    crop_sizes: tuple[Size, ...] = (*[Size(80, 112), Size(112, 80), Size(96, 96)] * 2, Size(192, 144))
    crop_jitter: float = 0.2  # how far from a crop's centre the object may be, as a fraction of the crop
    # Loss weights of the visible core, relative to the cross-entropy of the whole silhouette.
    core_cross_entropy_weight: float = 2
    core_l1_weight: float = 6


@dataclass(frozen=True)
class ExportConfig:
    optimiser: OptimiserConfig = OptimiserConfig()
    silhouette: SilhouetteConfig = SilhouetteConfig()
    gpu_memory_fraction: float = 0.75  # of the free memory, that stored examples may take; training needs the rest


CONFIG = ExportConfig()
