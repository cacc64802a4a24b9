import time

import pytest
import torch
from omnimatte import Progress
from omnimatte_export.batch_loader import BatchLoader
from omnimatte_export.checkpoints import Checkpoint
from omnimatte_export.resources import TrainingResources
from omnimatte_export.synthetic.sampling import RandomSampler


def build_batch(step, example_indices):
    return [torch.tensor([100 * step + index for index in example_indices])]


@pytest.mark.parametrize("worker_count", [0, 2])
def test_loader_gives_each_step_its_whole_batch_after_resuming(worker_count):
    loader, weight = (
        BatchLoader(build_batch, TrainingResources(6, worker_count), torch.device("cpu")),
        torch.ones((), requires_grad=True),
    )
    for step in range(5, 10):
        loss = loader.set_gradients([weight], step, lambda _, values: weight * values.mean())
        assert loss == weight.grad == 100 * step + 2.5


def test_workers_sample_disjoint_sliding_windows_of_examples():
    sampler, resources = RandomSampler(0), TrainingResources(64, 3)
    indices_by_worker = [
        {resources.sample_example_index(sampler, step, 1, 100) for step in range(worker_index, 3000, 3)}
        for worker_index in range(3)
    ]
    assert len(set.union(*indices_by_worker)) == sum(map(len, indices_by_worker)) > 2000


def test_time_limit_counts_the_time_before_a_resumption(tmp_path, monkeypatch):
    class InterruptingProgress(Progress):
        def report_note(self, message):
            raise KeyboardInterrupt

    def run_training(progress):
        Checkpoint(tmp_path / "run.pt", "a test", {}).run("train", 9999, 4, train_step, progress)

    def train_step(step, completed_fraction):
        fractions.append(completed_fraction)
        return 0.0

    fractions = []
    monkeypatch.setattr(time, "monotonic", lambda: len(fractions))  # one second for each step
    with pytest.raises(KeyboardInterrupt):
        run_training(InterruptingProgress())
    run_training(Progress())
    assert fractions == pytest.approx([step / 240 for step in range(240)])
