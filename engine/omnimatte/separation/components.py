"""Connected components of binary regions."""

import cv2
import numpy as np

from omnimatte.imaging import Array


def label_components(region: Array) -> tuple[int, Array]:
    """Label the 8-connected components of `region`, which is bool or uint8 (height, width).

    Returns the label count, and intp (height, width) labels. Label 0 is everything outside `region`.
    """
    label_count, labels = cv2.connectedComponents(region.view(np.uint8))
    return label_count, np.asarray(labels, np.intp)


def find_touching_labels(labels: Array, label_count: int, region: Array) -> Array:
    """Return bool (label_count,): which `labels` from `label_components` occur in the bool (height, width) `region`."""
    return np.bincount(labels[region], minlength=label_count) > 0
