"""Segmentation of a key frame: choosing the candidate mask that its prompts mean."""

from collections.abc import Sequence

import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array, resize
from omnimatte.select import config
from omnimatte.select.frame_encoder import FrameEncoder
from omnimatte.select.prompts import KeyFrame, PromptKind
from omnimatte.select.sam import (
    EXCLUDE,
    INCLUDE,
    MULTIMASK_INDICES,
    SINGLE_MASK_INDEX,
    Candidates,
    Features,
    Point,
    Prediction,
    Sam,
    get_logits_size,
)

CONFIG = config.CONFIG.prompts


def _count_satisfied_clicks(logits: Array, clicks: Sequence[Point]) -> int:
    """Count the including clicks inside the mask of `logits`, and the excluding clicks outside it."""
    side = len(logits)
    return sum((logits[int(y * side), int(x * side)] > 0) == (label == INCLUDE) for x, y, label in clicks)


def _rank_candidates(candidates: Candidates, point_count: int) -> list[Prediction]:
    """Return the candidates that score near the best, largest first, and then all of them by predicted IoU."""
    scores = candidates.overlaps
    areas = (candidates.masks > 0).mean((1, 2))
    if point_count == 1:
        min_score = scores[candidates.best_index] - CONFIG.click_iou_margin
        preferred = [index for index in MULTIMASK_INDICES if scores[index] >= min_score]
        preferred = [index for index in preferred if areas[index] < CONFIG.max_click_area]
    else:
        min_score = scores.max() - CONFIG.multi_point_iou_margin
        preferred = [index for index, score in enumerate(scores) if score >= min_score]
    preferred.sort(key=lambda index: -areas[index])
    return [candidates.get_prediction(index) for index in (*preferred, *np.argsort(-scores))]


def _refine_mask(sam: Sam, features: Features, key_frame: KeyFrame, mask: Array) -> list[Prediction]:
    """Decode the key frame's clicks with `mask` as both memory and mask prompt. The likeliest result is first."""
    prior = resize(mask.astype(np.float32), get_logits_size(features)) * (2 * CONFIG.prior_logit) - CONFIG.prior_logit
    memory = sam.encode_mask(key_frame.frame, features, mask)
    conditioned_features = sam.run_memory_attention(features, [memory], [], key_frame.frame)
    candidates = sam.decode(conditioned_features, key_frame.points, prior)
    return [candidates.get_prediction(index) for index in (SINGLE_MASK_INDEX, *np.argsort(-candidates.overlaps))]


def _enforce_click(sam: Sam, features: Features, logits: Array, click: Point) -> Array:
    """Apply a `click` that the model ignored: add or subtract the smallest mask that it selects on its own."""
    positive_click = [click._replace(label=INCLUDE)]
    parts = [
        part for part in sam.decode(features, positive_click).masks if _count_satisfied_clicks(part, positive_click)
    ]
    empty_part = np.full_like(logits, -CONFIG.prior_logit)
    smallest_part = min(parts, key=lambda part: (part > 0).sum(), default=empty_part)
    return np.maximum(logits, smallest_part) if click.label == INCLUDE else np.minimum(logits, -smallest_part)


def segment_key_frame(encoder: FrameEncoder, key_frame: KeyFrame, tracked_mask: Array | None = None) -> Array:
    """Return the mask that the prompts of `key_frame` select. Masks are bool (height, width), at the plate's size.

    Clicks amend the key frame's own mask, or else `tracked_mask`. A box discards `tracked_mask`.
    """
    base_mask = key_frame.mask
    if base_mask is None and not key_frame.has_prompt(PromptKind.box):
        base_mask = tracked_mask
    if base_mask is not None:
        can_change = key_frame.points and (base_mask.any() or key_frame.has_positive_prompt)
        if not can_change:
            return base_mask

    sam = encoder.sam
    features = encoder.encode_for_prompts(key_frame.frame)
    predictions = []
    if base_mask is not None and base_mask.any():
        predictions += _refine_mask(sam, features, key_frame, base_mask)
    if key_frame.has_prompt(PromptKind.click, PromptKind.box):
        predictions += _rank_candidates(sam.decode(features, key_frame.points), len(key_frame.points))

    # `max` returns the first of equal counts, so the order of `predictions` breaks ties.
    clicks = [point for point in key_frame.points if point.label in (INCLUDE, EXCLUDE)]
    logits = max(predictions, key=lambda prediction: _count_satisfied_clicks(prediction.logits, clicks)).logits
    for click in clicks:
        if not _count_satisfied_clicks(logits, [click]):
            logits = _enforce_click(sam, features, logits, click)
    return resize(logits, encoder.plate.size) > 0


def validate_mask(mask: Array, key_frame: KeyFrame) -> None:
    """Raise `InputError` if `mask`, bool (height, width), is empty, or if clicks or a box selected the whole frame."""
    if not mask.any():
        raise InputError(f"{key_frame}: selects nothing; click on the middle of the object, or draw a box around it")
    if mask.mean() > CONFIG.max_object_area and key_frame.mask is None:
        raise InputError(f"{key_frame}: selects no object, only the whole frame; draw a box around the object")
