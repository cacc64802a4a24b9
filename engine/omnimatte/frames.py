"""Identifying frames, and working on a frame together with its neighbours."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import cachetools

Result = TypeVar("Result")


class CleanFrameId(NamedTuple):
    """One of the artist's clean frames (`--clean`). Unlike a plate frame, it has no time and no neighbours."""

    number: int  # from 0, in the order in which they were given

    def __str__(self) -> str:
        return f"clean{self.number}"


FrameId = int | CleanFrameId  # an int is the index of a plate frame, counted from 0


def list_neighbour_offsets(radius: int) -> list[int]:
    """Return the offsets to the frames within `radius`, nearest first: -1, 1, -2, 2 and so on."""
    return [direction * distance for distance in range(1, radius + 1) for direction in (-1, 1)]


def gather_with_neighbours(get_result: Callable[[int], Result], index: int, neighbours: Sequence[int]) -> list[Result]:
    """Return the results of `index`, and then of `neighbours`.

    The latest frame is requested first, because other threads are probably computing the earlier ones.
    """
    results = {frame: get_result(frame) for frame in sorted([index, *neighbours], reverse=True)}
    return [results[frame] for frame in (index, *neighbours)]


class _NearbyFrameCache(cachetools.Cache[Any, Any]):
    """Keys are 1-tuples of a frame index. Evicts the frame farthest from the one being added."""

    def __setitem__(self, key: Any, value: Any) -> None:
        self._newest_index = key[0]
        super().__setitem__(key, value)

    def popitem(self) -> tuple[Any, Any]:
        farthest = max(sorted(self), key=lambda key: abs(key[0] - self._newest_index))
        return farthest, self.pop(farthest)


def cache_recent_frames(get_result: Callable[[int], Result], count: int) -> Callable[[int], Result]:
    """Memoize `get_result` for threads that work through a run of frames, keeping the `count` nearest results."""
    return cachetools.cached(_NearbyFrameCache(count), condition=threading.Condition())(get_result)
