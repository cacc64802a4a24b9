"""Writes gizmos/*.gizmo. After changing `gizmo_builders`, run: python plugin/make_gizmos.py"""

from __future__ import annotations

from gizmo_builders import REPOSITORY_ROOT, effects, finish, insert, replace_background, retime, split_node


def build_gizmos() -> dict[str, str]:
    """Return the script of each gizmo, by name."""
    gizmos = [
        split_node.build_gizmo(),
        effects.build_remove(),
        effects.build_color_pop(),
        replace_background.build_gizmo(),
        retime.build_gizmo(),
        effects.build_strobe(),
        finish.build_gizmo(),
        insert.build_gizmo(),
    ]
    return {gizmo.name: gizmo.text for gizmo in gizmos}


if __name__ == "__main__":
    for name, text in build_gizmos().items():
        (REPOSITORY_ROOT / "gizmos" / f"{name}.gizmo").write_bytes(text.encode())
