"""Open movie containers in the same way on every supported version of PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.container

from omnimatte.errors import InputError


def open_container(path: Path | str) -> av.container.InputContainer:
    """Open a container for reading. Only the file protocol is allowed, because a playlist can name a URL."""
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"})


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert FFmpeg's errors to an InputError that names `path`."""
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"{path}: cannot be read as a movie: {error.strerror}") from error


def to_fraction(rational: Any) -> Fraction:
    """Convert a PyAV rational, which has its own type from version 19. An undefined one gives 0."""
    return Fraction(rational.numerator, rational.denominator) if rational and rational.denominator else Fraction(0)


def read_comment(path: Path) -> str | None:
    """Return the container's `comment` tag, or None if it has none or cannot be opened."""
    try:
        with open_container(path) as container:
            return container.metadata.get("comment")
    except av.FFmpegError:
        return None
