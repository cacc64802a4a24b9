"""The depth order of the objects, by votes from every frame."""

from collections.abc import Sequence

import numpy as np

from omnimatte.imaging import Array, clip_negative, linstep
from omnimatte.occlusion.config import CONFIG

_CONFIG = CONFIG.order


def count_depth_votes(object_masks: Array, visible_alphas: Array, silhouettes: Array) -> Array:
    """Return float (object_count, object_count): at [i, j], one frame's evidence in pixels that i is in front of j.

    The arguments are float32 (object_count, height, width) in [0, 1]. `silhouettes` include the hidden parts.
    """
    hidden = linstep(np.maximum(silhouettes, object_masks) - visible_alphas, *_CONFIG.hidden_alpha_range)
    occluded_areas = np.einsum("ihw,jhw->ij", visible_alphas * object_masks, hidden)
    areas = object_masks.sum((1, 2))
    bottom_rows = np.array([np.flatnonzero(mask.max(1) > 0.5).max(initial=0) for mask in object_masks])
    stands_lower = bottom_rows[:, None] > bottom_rows
    return occluded_areas + _CONFIG.ground_contact_weight * np.minimum.outer(areas, areas) * stands_lower


def sort_back_to_front(frame_votes: Sequence[Array]) -> list[int]:
    """Return the object indices from back to front, given `count_depth_votes` of each frame.

    Each step takes the object with the fewest net votes for being in front of those that remain.
    """
    total_votes = np.sum(frame_votes, axis=0)
    net_votes = clip_negative(total_votes - total_votes.T)
    remaining, depth_order = list(range(len(net_votes))), []
    while remaining:
        front_scores = net_votes[np.ix_(remaining, remaining)].sum(1)
        depth_order.append(remaining.pop(int(front_scores.argmin())))
    return depth_order
