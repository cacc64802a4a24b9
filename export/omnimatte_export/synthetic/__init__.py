"""Synthetic training data: simple bodies in a perspective scene, with exact effects and realistic input errors.

The generators are `stills.generate_still`, `clips.generate_clip` and `subjects.generate_subject`. Each example is a
function of its sampler's seed alone, so adding or reordering a random draw changes every example after it.

Unless a docstring says otherwise, an image is float32 (height, width, 3) in linear RGB, a matte is float32
(height, width) in [0, 1], and image coordinates are (x, y) in pixels. "Encoded" refers to `imaging.encode_log`.
A product with `draw_bool(p)` sets a parameter to 0, which disables its effect, with probability 1 - p.
"""
