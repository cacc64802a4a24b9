"""Inpainting of the background that no frame shows: synthesised once on a key frame, and propagated through the shot.

`key_frames` chooses and inpaints the holes, and `patch_propagation` applies the result to each frame. The proxy, the
reduced size and the full size are those of the `background` package.
"""
