"""Depth order, and completing the parts of a layer that other objects and their effects hide.

`order` sorts the objects by depth. `references` finds other frames that show a hidden part, with `poses` and
`shadow_trajectory`. `reference_transfer` aligns those frames' layers, with `reference_warp`, and `completion` merges
them into this frame's without changing the composite.

Conventions are those of `omnimatte.solve`. Layers are indexed by `depth`, from 0 at the back. An object's "extent" is
the square root of its area.
"""
