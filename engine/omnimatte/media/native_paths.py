"""File names for OpenImageIO, whose Python bindings accept only valid UTF-8. A POSIX file name can be any bytes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def get_utf8_path(path: Path) -> Iterator[str]:
    """Yield a string whose UTF-8 encoding names `path`, for reading or writing while the context is open.

    If the bytes of `path` are not UTF-8, the string names a temporary symbolic link to it. `path` need not exist.
    """
    path_bytes = os.fsencode(path)
    text = path_bytes.decode(errors="ignore")
    if text.encode() == path_bytes:
        yield text
        return
    with tempfile.TemporaryDirectory(prefix="omnimatte-") as directory:
        # The link keeps the suffix, from which OpenImageIO chooses a reader.
        link = Path(directory, "image" + Path(text).suffix)
        link.symlink_to(path.absolute())
        yield str(link)
