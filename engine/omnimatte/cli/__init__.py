"""The command-line interface. No other package of the engine imports Typer."""


def main() -> None:
    """Run the `omnimatte` command."""
    # Imported here because `omnimatte-train` imports this package too, and needs none of these commands.
    from omnimatte.cli import app, support
    from omnimatte.resources import configure_allocator

    configure_allocator()
    support.run_program(app.app, "omnimatte")
