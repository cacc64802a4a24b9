"""Errors that a user can act on. Each message is one line that names the file or setting, and the cause."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_OUT_OF_MEMORY_MESSAGE = "not enough memory; close other programs, or use a smaller plate or fewer objects"
# Native libraries and `threading` report an allocation failure only in the text of a generic exception.
_OUT_OF_MEMORY_PATTERN = "Insufficient memory|bad_alloc|can't start new thread|can't allocate"


class OmnimatteError(Exception):
    """The base class of all errors that are reported to the user without a traceback."""


class InputError(OmnimatteError):
    """A plate, mask, name or option cannot be used."""


class OutputError(OmnimatteError):
    """Results cannot be written."""


class DeviceError(OmnimatteError):
    """The work cannot run on this machine, or on the requested device."""


@contextmanager
def convert_system_errors() -> Iterator[None]:
    """Convert operating-system errors to `InputError`, and allocation failures to `DeviceError`."""
    try:
        yield
    except MemoryError as error:
        raise DeviceError(_OUT_OF_MEMORY_MESSAGE) from error
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise DeviceError(_OUT_OF_MEMORY_MESSAGE) from error
        raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
    except (cv2.error, RuntimeError) as error:
        if not re.search(_OUT_OF_MEMORY_PATTERN, str(error)):
            raise
        raise DeviceError(_OUT_OF_MEMORY_MESSAGE) from error
