"""Presets: named `Settings` in TOML files that are shipped, a studio's or the user's (docs/presets.md)."""

import json
import os
import re
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from omnimatte.errors import InputError, OutputError
from omnimatte.files import convert_write_errors, write_atomically
from omnimatte.media.sequence import list_visible_files
from omnimatte.presets.settings import DESCRIPTION_KEY, Settings, find_closest_name

SEARCH_PATH_VARIABLE = "OMNIMATTE_PRESETS"


@dataclass(frozen=True)
class Preset:
    description: str
    settings: Settings


def get_user_directory() -> Path:
    return Path(click.get_app_dir("omnimatte")) / "presets"


def _list_directories() -> list[Path]:
    """Return the directories that hold presets, in rising order of precedence."""
    search_path = [Path(entry) for entry in os.environ.get(SEARCH_PATH_VARIABLE, "").split(os.pathsep) if entry]
    directories = [Path(__file__).parent, *reversed(search_path)]
    if get_user_directory().is_dir():
        directories.append(get_user_directory())
    return directories


def find_preset_files() -> dict[str, Path]:
    """Return every preset's path by name, `default` first.

    The user's preset overrides a studio's of the same name, and a studio's overrides a shipped one.
    """
    try:
        paths = [path for directory in _list_directories() for path in list_visible_files(directory)]
    except InputError as error:
        raise InputError(f"{error}; it is searched for presets, see {SEARCH_PATH_VARIABLE}") from error
    path_by_name = {path.stem: path for path in paths if path.suffix.lower() == ".toml"}
    names = sorted(path_by_name, key=lambda name: (name != "default", name.lower()))
    return {name: path_by_name[name] for name in names}


def read_preset(path: Path) -> Preset:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    description = str(table.pop(DESCRIPTION_KEY, ""))
    return Preset(description, Settings().with_changes(table, str(path)))


def load_preset(name_or_path: str | os.PathLike[str]) -> Preset:
    """Load a preset by its name, or by the path of a `.toml` file."""
    if Path(name_or_path).suffix.lower() == ".toml":
        return read_preset(Path(name_or_path))
    name = os.fspath(name_or_path)
    path_by_name = find_preset_files()
    if name not in path_by_name:
        raise InputError(f"no preset is called {name!r}; did you mean {find_closest_name(name, path_by_name)!r}?")
    return read_preset(path_by_name[name])


def describe_preset(path: Path) -> str:
    """Return the preset's description, or its error, so that one invalid file does not prevent listing the others."""
    try:
        return read_preset(path).description
    except InputError as error:
        return f"BROKEN: {error}"


def save_preset(name: str, preset: Preset) -> Path:
    """Write `preset` to the user's directory, and return its path. An existing preset is never replaced."""
    if not re.fullmatch(r"\w([\w -]{0,58}\w)?", name):
        raise InputError(f"preset name {name!r}: use letters, digits, _, - and spaces, 60 at most")
    for existing_name, existing_path in find_preset_files().items():
        if existing_name.lower() == name.lower():  # some file systems ignore case
            raise OutputError(f"a preset called {existing_name!r} exists, in {existing_path}; choose another name")
    table = {DESCRIPTION_KEY: preset.description, **asdict(preset.settings)}
    # JSON's strings and numbers are also TOML's.
    text = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items())
    path = get_user_directory() / f"{name}.toml"
    with convert_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")
    return path
