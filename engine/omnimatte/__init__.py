"""Split a shot into a clean plate and a layer per object, with its shadows, reflections and smoke."""

from importlib.metadata import version

from omnimatte.api import Removed, Result, Selected, matte, remove, select_objects, split
from omnimatte.errors import DeviceError, InputError, OmnimatteError, OutputError
from omnimatte.progress import Progress
from omnimatte.select.prompts import Prompt
from omnimatte.tracking_api import Stmaps, export_stmaps, track

__all__ = [
    "DeviceError",
    "InputError",
    "OmnimatteError",
    "OutputError",
    "Progress",
    "Prompt",
    "Removed",
    "Result",
    "Selected",
    "Stmaps",
    "export_stmaps",
    "matte",
    "remove",
    "select_objects",
    "split",
    "track",
]
__version__ = version("omnimatte")
