"""How a pipeline stage declares its cache policy, its scope, its part in `--update`, and its schedule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, TypeVar, TypeVarTuple, get_type_hints

from omnimatte.execution.store import StageKey as StageKey
from omnimatte.frames import CleanFrameId, FrameId

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class CachePolicy(Enum):
    """Where a stage's result is cached. Its entry is always on disk, unless it is an input stage."""

    INPUT = auto()  # cheap, and evaluated by every run. Only an input stage may read the job's own fields
    DISK_AND_MEMORY = auto()  # on disk, and in memory for the whole run
    DISK = auto()
    SCRATCH = auto()  # on disk until the run ends or the result is evicted
    RECENT = auto()  # the last few, in memory. Its digest is that of its dependencies, so it may be any object
    UNCACHED = auto()  # like RECENT, but recomputed on every call


class Scope(Enum):
    """What one result of a stage belongs to."""

    FRAME = auto()  # the frame of its last argument
    FRAME_PAIR = auto()  # that frame and the next
    ITEM = auto()  # a hole, a gap in the masks, or a clean frame
    SHOT = auto()  # it reads all frames


class OnUpdate(Enum):
    """Which cached results `--update` pins: a pinned result stays valid although its dependencies have changed."""

    RECOMPUTE = auto()
    KEEP = auto()  # all, so that the new frames are consistent with the others
    KEEP_OTHER_FRAMES = auto()  # those that belong to no updated frame


@dataclass(frozen=True, eq=False)
class Schedule:
    """One pass over the shot, which computes the stages that name it. The callables take the job first."""

    label: str | None = None  # in progress reports; None for a pass too short to report
    # Relative duration per frame, for the estimate of the remaining time.
    cost: float = 0
    cost_per_megapixel: float = 0
    cost_per_object: float = 0
    select: Callable[..., Iterable[FrameId]] | None = None  # from the frame indices, each task's last argument
    list_keys: Callable[[Any, Sequence[int]], list[StageKey]] | None = None  # in place of `select`: one task per key
    list_notes: Callable[[Any], list[str]] | None = None  # for the user, once the pass is done

    @property
    def stages(self) -> list[Any]:
        """In the order of their definitions."""
        return [definition for definition in STAGES.values() if definition.declaration.schedule is self]

    def estimate_cost(self, megapixels: float, object_count: int) -> float:
        return self.cost + self.cost_per_megapixel * megapixels + self.cost_per_object * object_count


@dataclass(frozen=True, eq=False)
class stage:
    """A decorator that registers a function as a `Stage`."""

    name: str  # of its results, in cache file names and traces
    scope: Scope
    policy: CachePolicy = CachePolicy.DISK
    store_float16: bool = False  # round float32 arrays to float16
    extra_recent_count: int = 0  # RECENT keeps one result for each thread, and so many more
    on_update: OnUpdate = OnUpdate.RECOMPUTE
    schedule: Schedule | None = None  # without one, whichever task reads the stage first computes it
    is_task: bool = False  # it has no schedule, but is too slow for two processes to compute

    def __call__(self, function: Callable[[Any, *Arguments], Result]) -> "Stage[*Arguments, Result]":
        assert self.name not in STAGES or STAGES[self.name].function.__module__ == function.__module__, self.name
        STAGES[self.name] = registered = Stage(function, self)
        return registered


@dataclass(frozen=True, eq=False)
class Stage(Generic[*Arguments, Result]):
    """A cached function of a job and of int, str or `CleanFrameId` arguments. Callers must not modify its result."""

    function: Callable[[Any, *Arguments], Result]
    declaration: stage

    @cached_property
    def result_type(self) -> Any:
        return get_type_hints(self.function)["return"]

    @property
    def scope(self) -> Scope:
        return self.declaration.scope

    @property
    def policy(self) -> CachePolicy:
        return self.declaration.policy

    @property
    def is_task(self) -> bool:
        """Whether the scheduler assigns each result to one task, which other processes wait for."""
        return self.declaration.is_task or self.declaration.schedule is not None or self.scope is Scope.SHOT

    def get_key(self, *arguments: *Arguments) -> StageKey:
        return (self.declaration.name, *arguments)  # type: ignore[return-value]

    def __call__(self, job: Any, *arguments: *Arguments) -> Result:
        return job.cache.get_value(job, self.get_key(*arguments))

    def as_sequence(self, job: Any, *leading_arguments: int) -> "LazyFrameSequence[Result]":
        """Return the results as a lazy sequence, indexed by the stage's last argument."""
        key_prefix = self.declaration.name, *leading_arguments
        return LazyFrameSequence(lambda frame: job.cache.get_value(job, (*key_prefix, frame)))


class LazyFrameSequence(Generic[Result]):
    """A read-only sequence whose items are computed on access, by frame."""

    def __init__(self, get_item: Callable[[Any], Result]) -> None:
        self._get_item = get_item

    def __getitem__(self, frame: FrameId) -> Result:
        return self._get_item(frame if isinstance(frame, CleanFrameId) else int(frame))  # keys hold no NumPy integers


STAGES: dict[Any, Any] = {}  # by name


def input_stage(function: Callable[[Any, *Arguments], Result]) -> Stage[*Arguments, Result]:
    """Register `function` with `CachePolicy.INPUT`, under its own name."""
    return stage(function.__name__, Scope.ITEM, CachePolicy.INPUT)(function)
