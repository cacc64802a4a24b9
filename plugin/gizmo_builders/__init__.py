"""The knobs and inner nodes of the NUKE gizmos, which `make_gizmos.py` writes.

Each gizmo is a Group of stock nodes with a fixed number of slots, driven by knobs alone, so it renders without Python.
Saved scripts hold the names of its knobs and inner nodes.
"""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
