"""The training loop that the networks share. It resumes from its checkpoint, and never saves a diverged one."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from omnimatte.errors import InputError, OmnimatteError
from omnimatte.files import convert_write_errors, write_atomically
from omnimatte.progress import Progress

STEPS_PER_CHECKPOINT = 100


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class Checkpoint:
    """Constructing one restores `components` from `path`, if that exists."""

    path: Path
    identity: str  # describes the options that must be unchanged for a run to resume
    components: Mapping[str, Stateful]  # by their keys in the file
    step: int = 0  # the number of finished steps
    seconds: float = 0  # of training, over all resumptions

    def __post_init__(self) -> None:
        with convert_write_errors(self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists():
            self._restore()

    def _restore(self) -> None:
        saved = torch.load(self.path, map_location="cpu")
        identity = saved.get("identity") if saved.keys() >= self.components.keys() else None
        if identity != self.identity:
            raise InputError(f"{self.path}: was made with {identity or 'another release'}; choose another directory")
        try:
            for name, component in self.components.items():
                component.load_state_dict(saved[name])
        except RuntimeError as error:
            raise InputError(f"{self.path}: was made with another release; choose another directory") from error
        self.step, self.seconds = saved["step"], saved.get("seconds", 0)

    def save(self) -> None:
        states = {name: component.state_dict() for name, component in self.components.items()}
        saved = {"identity": self.identity, "step": self.step, "seconds": self.seconds, **states}
        with write_atomically(self.path) as temporary_path:
            torch.save(saved, temporary_path)

    def get_completed_fraction(self, step_limit: int, minutes: float | None) -> float:
        """Return the progress toward the nearer limit. It is 1 or more when the run has ended."""
        return max(self.step / step_limit, self.seconds / (60 * (minutes or math.inf)))

    def advance(self, train_step: Callable[[int], float]) -> float:
        """Call `train_step` with the next step's index, and return its loss, which must be finite."""
        loss = train_step(self.step)
        if not math.isfinite(loss):
            raise OmnimatteError(
                f"training diverged: loss {loss} at step {self.step + 1}; try another --seed, with another output"
            )
        self.step += 1
        return loss

    def run(
        self,
        label: str,
        step_limit: int,
        minutes: float | None,
        train_step: Callable[[int, float], float],
        progress: Progress,
    ) -> None:
        """Train until `step_limit` or `minutes` is reached. `train_step` takes the step and the completed fraction."""

        def get_fraction() -> float:
            return self.get_completed_fraction(step_limit, minutes)

        def run_steps() -> Iterator[None]:
            losses, start_time = [], time.monotonic() - self.seconds
            while get_fraction() < 1:
                losses.append(self.advance(lambda step: train_step(step, get_fraction())))
                self.seconds = time.monotonic() - start_time
                if self.step % STEPS_PER_CHECKPOINT == 0 or get_fraction() >= 1:
                    self.save()
                    progress.report_note(f"{label} step {self.step}: loss {sum(losses) / len(losses):.4f}")
                    losses.clear()
                yield

        progress.run(label, run_steps(), max(step_limit - self.step, 0))
