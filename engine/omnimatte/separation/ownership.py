"""Assigning effects to objects. The separator scores each object alone; this module weighs them against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omnimatte.imaging import Array, Frames, Size, blur, compute_centroid, dilate, make_translation, warp_perspective
from omnimatte.motion.camera import Camera
from omnimatte.separation.components import find_touching_labels, label_components
from omnimatte.separation.config import CONFIG
from omnimatte.separation.mattes import MatteReader

_CONFIG = CONFIG.ownership


@dataclass(frozen=True)
class NeighbourEffects:
    """The effects and objects of a frame near the target frame."""

    probability: Array  # (height, width): of any object's effect
    object_masks: Array  # (object_count, height, width)
    from_target: Array  # 3x3 homography from the target frame to this one


class Attribution(NamedTuple):
    """Where a frame has effects, and whose they are. Arrays are float32 in [0, 1], on the proxy."""

    effect_support: Array  # (height, width): the effect support, outside which only the objects change the plate
    owners: Array  # (object_count, height, width): each object's fraction of any effect; they sum to 1
    strict_support: Array  # (height, width): the fraction of the support that is kept on a dynamic background

    @classmethod
    def from_support(
        cls, support: Array, owners: Array, strict_support: Array, inclusion_masks: Array
    ) -> "Attribution":
        """Feather `support`, and inside garbage mattes restrict `owners` to the objects that include the pixel.

        `inclusion_masks` has the shape and range of `owners`; the other arguments are as the fields.
        """
        weights = owners * (1 - inclusion_masks.max(0)) + inclusion_masks * (owners + 1e-3)
        return cls(blur(dilate(support, 1), _CONFIG.support_sigma), weights / weights.sum(0), strict_support)


def _compute_cooccurrence(
    object_index: int, centre: Array, neighbours: Sequence[NeighbourEffects], size: Size
) -> Array:
    """Return how often `neighbours` have an effect at each position relative to the object, where that is visible.

    The shadow of an object that jumps or bounces follows it only horizontally, so that motion is tried as well.
    """
    effect_counts, visible_counts = np.zeros((2, 2, size.height, size.width), np.float32)
    for neighbour in neighbours:
        if (neighbour_centre := compute_centroid(neighbour.object_masks[object_index])) is None:
            continue
        x, y, w = np.linalg.inv(neighbour.from_target) @ [*neighbour_centre, 1]
        if w <= 0:  # behind the camera
            continue
        visible_mask = 1 - np.minimum(neighbour.object_masks.sum(0), 1)
        visible_effect = blur(dilate(neighbour.probability, 1), _CONFIG.pose_tolerance_sigma) * visible_mask
        for motion_index, vertical_shift in enumerate((y / w - centre[1], 0)):
            to_neighbour = neighbour.from_target @ make_translation(x / w - centre[0], vertical_shift)
            effect_counts[motion_index] += warp_perspective(visible_effect, to_neighbour, size)
            visible_counts[motion_index] += warp_perspective(visible_mask, to_neighbour, size)
    return ((effect_counts + _CONFIG.cooccurrence_prior) / (visible_counts + 1)).max(0)


def _find_attached_effects(object_mask: Array, effect_region: Array) -> Array:
    """Return 1 on and around the components of the bool `effect_region` that touch the object."""
    contact_region = dilate(object_mask, _CONFIG.contact_radius) > 0.5
    label_count, labels = label_components(effect_region | contact_region)
    attached = find_touching_labels(labels, label_count, contact_region)[labels]
    return dilate(attached.astype(np.float32), _CONFIG.contact_radius)


def _average_scores_by_component(scores: Array, object_masks: Array, probability: Array) -> Array:
    """Replace `scores` by their mean over each component of effect that touches at most one object."""
    coverage = object_masks.sum(0)
    region = np.maximum(probability, coverage) > _CONFIG.component_probability
    label_count, labels = label_components(dilate(region.view(np.uint8), 1))
    touching_counts = np.sum([find_touching_labels(labels, label_count, mask > 0.5) for mask in object_masks], axis=0)

    def sum_by_label(values: Array) -> Array:
        return np.bincount(labels.ravel(), values.ravel(), label_count)

    pixel_weights = probability * (coverage < 0.5) + 1e-6
    total_weights = sum_by_label(pixel_weights) + 1e-9
    means = np.array([sum_by_label(score * pixel_weights) / total_weights for score in scores])
    return np.where((labels > 0) & (touching_counts[labels] < 2), means.astype(np.float32)[:, labels], scores)


def compute_owner_weights(
    object_masks: Array, probabilities: Array, residual: Array, neighbours: Sequence[NeighbourEffects]
) -> Array:
    """Return each object's fraction of any effect at each pixel, from probability, co-occurrence and contact.

    `object_masks`, `probabilities` and the result are float32 (object_count, height, width) in [0, 1], and the result
    sums to 1 over the objects. `residual` is float32 (height, width), in encoded luma.
    """
    size, any_probability = Size.from_image(object_masks[0]), probabilities.max(0)
    outside_objects = dilate(object_masks.sum(0), 1) < 0.5
    effect_region = (any_probability > 0.5) & (np.abs(residual) > _CONFIG.min_connecting_residual) & outside_objects
    pooling_weight = blur(any_probability, _CONFIG.pooling_sigma) + 1e-4
    scores = []
    for object_index, (mask, probability) in enumerate(zip(object_masks, probabilities, strict=True)):
        if (centre := compute_centroid(mask)) is None:
            score = probability * _CONFIG.absent_factor
        else:
            cooccurrence = _compute_cooccurrence(object_index, centre, neighbours, size)
            attached = _find_attached_effects(mask, effect_region)
            score = (probability + _CONFIG.probability_offset) * cooccurrence
            score *= _CONFIG.detached_factor + (1 - _CONFIG.detached_factor) * attached
        # Pooling along the effect keeps one shadow in one layer.
        scores.append(blur(score * any_probability, _CONFIG.pooling_sigma) / pooling_weight + 1e-5)
    weights = _average_scores_by_component(np.array(scores), object_masks, any_probability) ** _CONFIG.score_exponent
    return weights / weights.sum(0)


def compute_frame_ownership(
    read_mattes: MatteReader, masks: Frames, residual: Array, camera: Camera, frame_index: int
) -> Array:
    """Run `compute_owner_weights` on one frame of a shot, whose `masks` end with that of the protected objects."""
    object_masks = masks[frame_index][:-1]
    if len(object_masks) == 1:
        return np.ones_like(object_masks)
    neighbours = [
        NeighbourEffects(
            read_mattes(index).probability.max(0), masks[index][:-1], camera.get_homography(frame_index, index)
        )
        for index in camera.get_neighbour_indices(frame_index, _CONFIG.frame_offsets)
    ]
    return compute_owner_weights(object_masks, read_mattes(frame_index).probability, residual, neighbours)
