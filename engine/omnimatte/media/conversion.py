"""OpenColorIO processors in a form that can be pickled for worker processes."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import PyOpenColorIO as ocio

from omnimatte.media import ocio_config


@lru_cache(16)
def _restore_instance(instance_type: type, pickled_fields: bytes) -> Any:
    return instance_type(*pickle.loads(pickled_fields))


@dataclass(frozen=True)
class Interned:
    """Pickles only its fields. A process unpickles it to one instance, which computes its cached properties once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_instance, (type(self), pickle.dumps([getattr(self, field.name) for field in fields(self)]))


@dataclass(frozen=True)
class Conversion(Interned):
    """The processors that `list_processors(*arguments)` returns. An unpickled one builds them on first use."""

    list_processors: Callable[..., list[ocio.Processor]]
    arguments: tuple[Any, ...]
    cache_ids: list[str]  # a digest of each processor's operations, which changes with the values in a LUT file

    @classmethod
    def from_function(cls, list_processors: Callable[..., list[ocio.Processor]], *arguments: Any) -> "Conversion":
        """`list_processors` and `arguments` must be picklable."""
        processors = list_processors(*arguments)
        conversion = cls(list_processors, arguments, [processor.getCacheID() for processor in processors])
        vars(conversion)["processors"] = processors
        return conversion

    @cached_property
    def processors(self) -> list[ocio.Processor]:
        with ocio_config.translate_errors("Run the command again."):
            processors = self.list_processors(*self.arguments)
            if [processor.getCacheID() for processor in processors] != self.cache_ids:
                raise ocio.Exception("The config or one of its LUTs changed during the run.")
        return processors
