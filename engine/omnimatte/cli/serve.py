"""`omnimatte serve`: run commands in one process, which keeps its networks loaded. It opens no socket."""

import json
import sys

import typer

from omnimatte.cli.support import invoke_app
from omnimatte.inference import runtime

_USAGE_STATUS, _INTERRUPTED_STATUS = 2, 130


def _parse_request(line: bytes) -> list[str] | None:
    """Return the command-line arguments in a request, or None if it is malformed or would start another server."""
    try:
        arguments = json.loads(line)
    except ValueError:
        return None
    is_string_list = isinstance(arguments, list) and all(isinstance(argument, str) for argument in arguments)
    return arguments if is_string_list and arguments[:1] != ["serve"] else None


def serve(app: typer.Typer) -> None:
    """Run each line of standard input, a JSON list of arguments, as a command of `app`, until the input ends.

    Each command's events are followed by an `exit` event with its status and any error message.
    """
    runtime.enable_model_cache()
    for line in sys.stdin.buffer:
        arguments = _parse_request(line)
        if arguments is None:
            status, message = _USAGE_STATUS, "expected a JSON list of a command's arguments"
        else:
            status, message = invoke_app(app, "omnimatte", arguments)
        print(json.dumps({"event": "exit", "status": status, "message": message}), flush=True)
        if status == _INTERRUPTED_STATUS:
            raise typer.Exit(status)
