"""Loading each step's batch onto the training device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from omnimatte_export.gradients import set_gradients
from omnimatte_export.resources import TrainingResources

# From a step and some indices within its batch to those examples' stacked tensors. They depend on nothing else, so a
# resumed run gets the same.
BatchFunction = Callable[[int, Iterable[int]], Sequence[Tensor]]


class _StepDataset(Dataset[Sequence[Tensor]]):
    """Each item is one step's whole batch."""

    def __init__(self, build_batch: BatchFunction, batch_size: int) -> None:
        self._build_batch, self._batch_size = build_batch, batch_size

    def __getitem__(self, step: int) -> Sequence[Tensor]:
        cv2.setNumThreads(0)  # the worker processes already use every core
        return self._build_batch(step, range(self._batch_size))


class BatchLoader:
    def __init__(self, build_batch: BatchFunction, resources: TrainingResources, device: torch.device) -> None:
        self._build_batch, self._resources, self._device = build_batch, resources, device
        self._worker_batches: Iterator[Sequence[Tensor]] | None = None
        torch.backends.cudnn.benchmark = True

    def _receive_batch(self, step: int) -> Sequence[Tensor]:
        """The first call starts the worker processes, at `step`."""
        if self._worker_batches is None:
            loader = DataLoader(
                _StepDataset(self._build_batch, self._resources.batch),
                batch_size=None,
                sampler=count(step),
                num_workers=self._resources.workers,
                pin_memory=self._device.type == "cuda",
                multiprocessing_context="fork",  # the workers share the loaded assets
            )
            self._worker_batches = iter(loader)
        return next(self._worker_batches)

    def set_gradients(self, parameters: Sequence[Tensor], step: int, compute_loss: Callable[..., Tensor]) -> float:
        """Set `grad` of `parameters` for the batch of `step`, and return its loss. Steps must be consecutive.

        `compute_loss` takes the index of a part of the batch, and then that part's tensors, in float32.
        """
        has_workers = self._resources.workers > 0
        part_count = 1 if has_workers or self._device.type == "cuda" else 2

        def compute_part_loss(part_index: int) -> Tensor:
            example_indices = range(part_index, self._resources.batch, part_count)
            tensors = self._receive_batch(step) if has_workers else self._build_batch(step, example_indices)
            return compute_loss(part_index, *(tensor.to(self._device, non_blocking=True).float() for tensor in tensors))

        return set_gradients(parameters, compute_part_loss, part_count)
