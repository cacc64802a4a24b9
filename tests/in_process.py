"""Runs engine commands in the test's own process, which saves the start of an interpreter."""

from omnimatte.cli.app import app
from omnimatte.cli.support import invoke_app


def run_command(*arguments):
    """Run `omnimatte ARGUMENTS`, and assert that it succeeds."""
    assert invoke_app(app, "omnimatte", [*map(str, arguments)]) == (0, "")
