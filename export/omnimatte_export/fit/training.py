"""A fit's training loop, which resumes from its checkpoint."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from omnimatte.progress import Progress
from torch import Tensor

from omnimatte_export.checkpoints import Checkpoint
from omnimatte_export.fit import reports
from omnimatte_export.fit.batches import Batch, BatchBuilder
from omnimatte_export.fit.config import CONFIG, Ablation, Schedule, TrainingConfig
from omnimatte_export.fit.footage import Footage
from omnimatte_export.fit.network import Omnimatte
from omnimatte_export.fit.objective import Objective, sum_weighted_terms
from omnimatte_export.gradients import set_gradients
from omnimatte_export.synthetic.sampling import RandomSampler

_SHUFFLE_STREAM, _AUGMENTATION_STREAM = 0, 1  # parts of the random seeds


class Trainer:
    """Constructing one restores the checkpoint in `directory`, if there is one."""

    def __init__(
        self, footage: Footage, config: TrainingConfig, schedule: Schedule, device: torch.device, directory: Path
    ) -> None:
        self._config, self._schedule, self._directory = config, schedule, directory
        self.frame_count = footage.description.frame_count
        self.step_limit = math.ceil(schedule.epoch_count * (self.frame_count - 1) / config.pair_count)

        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        torch.manual_seed(config.seed)
        with_flow = config.ablation != Ablation.flow
        self.network = Omnimatte(config.width, footage.canvas_size, self.frame_count, with_flow).to(device)
        self.objective = Objective(self.network, config)
        self.batch_builder = BatchBuilder(footage, device)

        unet_parameters, grids = list(self.network.unet.parameters()), self.network.grids
        self._parameters = [*unet_parameters, grids] if self.objective.with_adjustment else unet_parameters
        # A narrower network needs a proportionally higher learning rate to change its features as fast.
        unet_rate = CONFIG.published.learning_rate * CONFIG.published.width / config.width
        groups: list[dict[str, Any]] = [{"params": unet_parameters, "lr": unet_rate}, {"params": [grids]}]
        self._optimiser = torch.optim.Adam(groups, CONFIG.published.learning_rate)

        self.is_bootstrapping = True  # whether the mask term is still in the loss
        self.loss_history: list[tuple[int, dict[str, float]]] = []
        self.checkpoint = Checkpoint(
            directory / "checkpoint.pt",
            "a fit",
            {"network": self.network, "optimiser": self._optimiser, "trainer": self},
        )

    def state_dict(self) -> Any:
        return self.is_bootstrapping, self.loss_history

    def load_state_dict(self, state: Any) -> None:
        self.is_bootstrapping, self.loss_history = state

    @property
    def _completed_fraction(self) -> float:
        return self.checkpoint.get_completed_fraction(self.step_limit, self._schedule.minutes)

    def _get_pair(self, sample_index: int) -> tuple[int, int]:
        """Return the frame indices of a sample. Each epoch is a permutation of all pairs of consecutive frames."""
        epoch, index = divmod(sample_index, self.frame_count - 1)
        permutation = RandomSampler(self._config.seed, _SHUFFLE_STREAM, epoch).rng.permutation(self.frame_count - 1)
        return int(permutation[index]), int(permutation[index]) + 1

    def build_half_batch(self, step: int, half_index: int) -> Batch:
        """It depends only on the arguments and the seed, so a resumed run gets the same batches."""
        pair_count = self._config.pair_count
        sample_indices = range(step * pair_count + half_index, (step + 1) * pair_count, 2)
        sampler = RandomSampler(self._config.seed, _AUGMENTATION_STREAM, step, half_index)
        return self.batch_builder.build([self._get_pair(index) for index in sample_indices], sampler)

    def _train_step(self, step: int) -> float:
        with_l1_sparsity = self._completed_fraction < CONFIG.published.linear_sparsity_fraction
        half_terms: list[dict[str, Tensor]] = []

        def compute_half_loss(half_index: int) -> Tensor:
            batch = self.build_half_batch(step, half_index)
            terms = self.objective.compute_terms(batch, self.is_bootstrapping, with_l1_sparsity)
            half_terms.append({name: term.detach() for name, term in terms.items()})
            return sum_weighted_terms(terms)

        loss = set_gradients(self._parameters, compute_half_loss)
        first_half, second_half = half_terms
        mean_terms = {name: (first_half[name].item() + second_half[name].item()) / 2 for name in first_half}
        self._optimiser.step()
        self.is_bootstrapping = mean_terms.get("mask", 0) >= CONFIG.published.bootstrap_end_loss
        if step % CONFIG.history_interval_steps == 0:
            self.loss_history.append((step + 1, mean_terms))
        return loss

    def save(self) -> None:
        """Write the checkpoint, the preview and the loss plot."""
        self.checkpoint.save()
        reports.write_preview(self.objective, self.batch_builder, self.frame_count, self._directory / "preview.jpg")
        reports.write_loss_plot(self.loss_history, self._directory / "losses.jpg")

    def _train_by_percent(self) -> Iterator[None]:
        """Yield after each percent of the schedule."""
        checkpoint = self.checkpoint
        start_time, saved_seconds = time.monotonic() - checkpoint.seconds, checkpoint.seconds
        for percent in range(1, 101):
            while self._completed_fraction < percent / 100:
                checkpoint.advance(self._train_step)
                checkpoint.seconds = time.monotonic() - start_time
                if checkpoint.seconds > saved_seconds + CONFIG.checkpoint_interval_seconds:
                    self.save()
                    saved_seconds = checkpoint.seconds
            yield
        self.save()

    def train(self, progress: Progress) -> None:
        if self.checkpoint.step:
            progress.report_note(f"Resuming at step {self.checkpoint.step}")
        progress.run("fit", self._train_by_percent(), 100)
