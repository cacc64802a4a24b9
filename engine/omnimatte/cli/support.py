"""Shared by `omnimatte` and `omnimatte-train`: progress styles, option groups and exit statuses."""

import inspect
import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from omnimatte.errors import OmnimatteError, convert_system_errors
from omnimatte.progress import BarProgress, JsonProgress, Progress, QuietProgress


class ProgressStyle(StrEnum):
    bars = "bars"
    json = "json"
    none = "none"


_PROGRESS_CLASSES: dict[ProgressStyle, type[Progress]] = {
    ProgressStyle.bars: BarProgress,
    ProgressStyle.json: JsonProgress,
    ProgressStyle.none: QuietProgress,
}

ProgressOption = Annotated[
    ProgressStyle,
    typer.Option("--progress", help="`json` writes one event per line to stdout; `none`, only the frames to check."),
]
LayersArgument = Annotated[Path, typer.Argument(help="The output directory of `split`, a pattern or one frame.")]
ReferenceOption = Annotated[
    int | None, typer.Option(metavar="FRAME", help="The frame whose view the canvas has. By default, the best fit.")
]


@contextmanager
def report_progress(style: ProgressStyle) -> Iterator[Progress]:
    """Yield the progress reporter of `style`, and report to it any exception that ends the command."""
    progress = _PROGRESS_CLASSES[style]()
    try:
        with convert_system_errors():
            yield progress
    except BaseException as error:
        progress.report_failure(str(error) or "cancelled")
        raise


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let `command` take dataclasses of shared options. Typer sees each one's fields in place of the dataclass."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_command(**options: Any) -> None:
        instances = {
            name: group_class(**{field.name: options.pop(field.name) for field in fields(group_class)})
            for name, group_class in groups.items()
        }
        command(**instances, **options)

    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command


def invoke_app(app: typer.Typer, program_name: str, arguments: list[str] | None = None) -> tuple[int, str]:
    """Run the command in `arguments`, by default the process's. Return its exit status and one-line error, if any."""
    try:
        with convert_system_errors():
            return app(arguments, prog_name=program_name, standalone_mode=False) or 0, ""
    except OmnimatteError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message, status = f"{error.format_message()} See `{program_name} --help`.", 2
    return status, " ".join(message.splitlines())


def run_program(app: typer.Typer, program_name: str) -> None:
    """Run `app` as the process's main program, and exit. SIGTERM cleans up as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be valid UTF-8
    status, message = invoke_app(app, program_name)
    if message:
        print(f"{program_name}: error: {message}", file=sys.stderr)
    sys.exit(status)
