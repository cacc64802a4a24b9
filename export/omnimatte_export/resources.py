"""How a training run uses its machine. This module imports without torch, for the command line."""

from dataclasses import dataclass

from omnimatte_export.synthetic.sampling import RandomSampler

DEFAULT_BATCH_SIZE = 8  # the batch size that the learning rates and cache sizes are tuned for
_WORKER_INDEX_STRIDE = 10**8  # between two workers' example indices
_INITIAL_BATCH_COUNT = 4  # the first step samples from this many batches' worth of examples


@dataclass(frozen=True)
class TrainingResources:
    """The field names are those of the command-line options."""

    batch: int = DEFAULT_BATCH_SIZE  # examples in a step
    workers: int = 0  # processes that build batches, a step each in turn. With 0, the training threads do
    minutes: float | None = None  # the time limit, which overrides the step count

    @property
    def batch_scale(self) -> float:
        """The factor on the learning rate, and on the rate of new examples, for this batch size."""
        return (self.batch / DEFAULT_BATCH_SIZE) ** (1 / 3)

    def scale_cache_size(self, default_size: int) -> int:
        """Scale the size of an example cache from `DEFAULT_BATCH_SIZE` to this batch size."""
        return int(default_size * (self.batch / DEFAULT_BATCH_SIZE) ** 0.5)

    def sample_example_index(
        self, sampler: RandomSampler, step: int, new_per_step: float, default_cache_size: int
    ) -> int:
        """Sample an example's index from a window that slides with `step`. Workers have disjoint indices.

        Examples are too slow to generate to be used only once, so callers cache those in the window.
        """
        worker_step, worker_index = divmod(step, max(1, self.workers))
        generated_count = int(worker_step * new_per_step * self.batch_scale) + _INITIAL_BATCH_COUNT * self.batch
        age = sampler.draw_integer(min(generated_count, self.scale_cache_size(default_cache_size)))
        return worker_index * _WORKER_INDEX_STRIDE + generated_count - 1 - age
