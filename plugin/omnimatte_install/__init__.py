"""Installing the nodes into NUKE and Blender, and uninstalling them, for install.py. Standard library only."""

from pathlib import Path

PLUGIN = Path(__file__).resolve().parents[1]


class InstallError(Exception):
    """A failure that install.py reports as one line."""
