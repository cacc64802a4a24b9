"""Scoring a fitted network on its shot, and deciding for which layers a split may use it."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from omnimatte_export.fit.batches import BatchBuilder
from omnimatte_export.fit.config import CONFIG
from omnimatte_export.fit.objective import Objective

_EPSILON = 1e-3  # keeps the relative error of a uniform or absent object finite, and at least 1


class Scores(NamedTuple):
    reconstruction_error: float  # mean absolute, in network colours
    visible_fraction: float  # of the pixels, that are in any layer
    # Back to front: the absolute error inside the object's mask, relative to that of the mask's mean colour in each
    # frame. 0 is a perfect reconstruction, and 1 is no better than a flat silhouette.
    layer_errors: list[float]


@torch.no_grad()
def compute_scores(objective: Objective, batch_builder: BatchBuilder, frame_count: int) -> Scores:
    errors, visible_fractions, object_errors, baseline_errors = [], [], [], []
    for frame_index in range(frame_count):
        batch = batch_builder.build([[frame_index]])
        rendering = objective.render(batch)
        error = (rendering.composite - batch.colours).abs()
        errors.append(error.mean())
        visible_fractions.append((rendering.composite_alpha > CONFIG.published.visible_alpha).float().mean())

        inside = (batch.masks.transpose(0, 1) > 0.5).float()  # (object_count, 1, height, width)
        areas = inside.sum((2, 3), keepdim=True).clamp(min=1)
        mean_colours = (batch.colours * inside).sum((2, 3), keepdim=True) / areas
        object_errors.append((error * inside).sum((1, 2, 3)))
        baseline_errors.append(((mean_colours - batch.colours).abs() * inside).sum((1, 2, 3)))
    layer_errors = (torch.stack(object_errors).sum(0) + _EPSILON) / (torch.stack(baseline_errors).sum(0) + _EPSILON)
    return Scores(
        torch.stack(errors).mean().item(), torch.stack(visible_fractions).mean().item(), layer_errors.tolist()
    )


def select_enabled_layers(layer_errors: Mapping[str, float], allow_effect_prior: bool) -> list[str] | None:
    """Return the value of `Description.heeded`, from `Scores.layer_errors` by layer name.

    A network that cannot reproduce an object's visible pixels completes its occluded ones worse than a plain split.
    None also lets the model detect effects and assign their owners. That needs `allow_effect_prior`, since a small
    network assigns them worse than a plain split, and every layer, since the layers compete for each effect.
    """
    enabled_layers = [name for name, error in layer_errors.items() if error < CONFIG.max_layer_error]
    return None if allow_effect_prior and len(enabled_layers) == len(layer_errors) else enabled_layers
