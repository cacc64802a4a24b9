"""The stages and options of a training run. This module needs no PyTorch, so that the command line can import it."""

from dataclasses import dataclass
from enum import StrEnum

from omnimatte_export.resources import TrainingResources


class Variant(StrEnum):
    """The rows of the paper's Table 3. Each of the first four adds to the one before."""

    baseline = "baseline"
    graph = "graph"
    consistency = "consistency"
    discriminator = "discriminator"
    non_local = "non-local"


@dataclass(frozen=True)
class TrainingStage:
    name: str  # also of its checkpoint file
    crop_side: int  # pixels
    clip_count: int  # in half of a default batch
    still_count: int  # likewise
    rate_factors: tuple[float, float, float]  # of the learning rate, at the stage's start, middle and end


# The paper pretrains on images, trains on composited video, and then adapts to real footage.
STAGES = (
    TrainingStage("stills", crop_side=96, clip_count=0, still_count=8, rate_factors=(1, 0.8, 0.08)),
    TrainingStage("clips", crop_side=96, clip_count=4, still_count=2, rate_factors=(0.15, 0.1, 0.02)),
    TrainingStage("adapt", crop_side=96, clip_count=2, still_count=2, rate_factors=(0.03, 0.02, 0)),
)
FULL_TRAINING_STEP_COUNTS = (7000, 1500, 120)
ADAPTATION_STEP_COUNTS = (0, 0, 300)


@dataclass(frozen=True)
class CrgnnTrainingConfig:
    step_counts: tuple[int, int, int]  # of each of STAGES
    variant: Variant
    seed: int = 0
    resources: TrainingResources = TrainingResources()  # noqa: RUF009
