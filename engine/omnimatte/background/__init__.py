"""Reconstruction of the background behind the objects and their effects, from other frames of the shot.

`clean_plate` is the entry point. It works at three sizes: the *proxy*, on which masks and weights are decided; the
*reduced* size, at which frames are aligned and weighted; and the plate's *full* size, at which they are blended.
The *target* is the frame whose background is built, and a *source* is another frame that contributes to it. A *hole*
is where the target shows no background, and its *ring* is the visible background around it.
"""
