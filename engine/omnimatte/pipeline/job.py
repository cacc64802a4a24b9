"""The first argument of every stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from omnimatte.background.config import CONFIG, Sampling
from omnimatte.execution.cache import Cache
from omnimatte.fitted.model import FittedModel
from omnimatte.imaging import Size
from omnimatte.inference.runtime import Network
from omnimatte.matting.crgnn import Crgnn
from omnimatte.presets.settings import Settings
from omnimatte.shot.inputs import Inputs


class Networks(NamedTuple):
    separators: list[Network]
    fusion: Network
    silhouette: Network
    survey: Network
    matting: Crgnn


@dataclass(frozen=True)
class Job:
    """The inputs of one split. Stages read them through `pipeline.inputs`, so that the cache traces the dependency.

    Only the shipped networks and the plate's size and frame numbers, which are part of every key, are read directly.
    """

    inputs: Inputs
    settings: Settings
    networks: Networks
    file_digests: Mapping[Path, str]
    cache: Cache
    fitted: FittedModel | None = None
    sampling: Sampling = CONFIG.split_sampling  # not traced: jobs that differ in it must not share a cache

    @property
    def size(self) -> Size:
        return self.inputs.plate.size

    @property
    def frame_indices(self) -> range:
        return range(len(self.inputs.plate.frames))

    def get_frame_number(self, frame_index: int) -> int:
        return self.inputs.plate.frames[frame_index]
