"""Equations 10 and 11, as means over the unknown region. Colours are compared encoded."""

import torch
from torch import Tensor

from omnimatte_export.crgnn.network import PLATE_CHANNELS, TRIMAP_CHANNEL, Prediction, to_encoded, to_linear

_ERROR_FLOOR = 0.02  # the mean alpha error below which an example gains little more weight
_GRADIENT_WEIGHT, _COLOUR_WEIGHT = 0.3, 0.3  # of those absolute errors, relative to alpha's


def compute_unknown_mask(fine: Tensor) -> Tensor:
    """Return (batch, 1, height, width): 1 in the trimap's unknown region, and 0 elsewhere."""
    return 1 - fine[:, TRIMAP_CHANNEL, None].abs()


def compute_final_matte(prediction: Prediction, fine: Tensor) -> tuple[Tensor, Tensor]:
    """Return alpha in [0, 1], which is the trimap's outside the unknown region, and the linear straight foreground."""
    known_alpha = fine[:, TRIMAP_CHANNEL, None].clamp(min=0)
    alpha = torch.lerp(known_alpha, prediction.alpha, compute_unknown_mask(fine))
    return prediction._replace(alpha=alpha).compute_matte(fine[:, PLATE_CHANNELS])


def composite_and_encode(alpha: Tensor, foreground: Tensor, background: Tensor) -> Tensor:
    """`foreground` is linear and straight, and `background` linear."""
    return to_encoded(background + alpha * (foreground - background))


def compute_weighted_mean(errors: Tensor, weight: Tensor) -> Tensor:
    """Average over all channels and pixels. `weight` has one channel."""
    return (errors * weight).sum() / (errors.shape[1] * (weight.sum() + 1))


def sum_squared_errors(
    alpha_error: Tensor, foreground_error: Tensor, composite_error: Tensor, coverage: Tensor, weight: Tensor
) -> Tensor:
    """Return the sum of the paper's three terms. The foreground's is also weighted by `coverage`."""
    return (
        compute_weighted_mean(alpha_error**2, weight)
        + compute_weighted_mean(foreground_error**2 * coverage, weight)
        + compute_weighted_mean(composite_error**2, weight)
    )


def compute_supervised_loss(prediction: Prediction, fine: Tensor, targets: Tensor) -> Tensor:
    """Return equation 10, plus the absolute errors of alpha, of its gradient and of both colours.

    Squared error alone leaves a faint haze over the whole unknown region. `targets` are stacked `Example.targets`.
    """
    true_alpha, true_foreground, true_background = targets.split([1, 3, 3], 1)
    unknown_mask, alpha_error = compute_unknown_mask(fine), prediction.alpha - true_alpha
    # An overshoot beyond a true alpha of 0 or 1 is no error, since alpha is clamped.
    is_overshoot = ((true_alpha < 0.002) & (alpha_error < 0)) | ((true_alpha > 0.998) & (alpha_error > 0))
    alpha_error = torch.where(is_overshoot, 0, alpha_error) * unknown_mask
    # Examples that cannot be matted would otherwise dominate, and teach the network to predict intermediate alphas.
    error_sum = alpha_error.detach().abs().sum((1, 2, 3), keepdim=True)
    mean_error = error_sum / (unknown_mask.sum((1, 2, 3), keepdim=True) + 1)
    weight = unknown_mask / (mean_error + _ERROR_FLOOR).sqrt()

    true_colours = to_linear(true_foreground), to_linear(true_background)
    composite = composite_and_encode((true_alpha + alpha_error).clamp(0, 1), *true_colours)
    composite_error = composite - composite_and_encode(true_alpha, *true_colours)
    foreground_error, coverage = prediction.foreground - true_foreground, true_alpha.sqrt()
    gradient_loss = sum((alpha_error * weight).diff(dim=axis).abs().sum() for axis in (2, 3)) / (weight.sum() + 1)

    colour_error = foreground_error.abs() * coverage
    colour_error = colour_error + (prediction.background - true_background).abs() * (1 - true_alpha).sqrt()
    # The output colour includes a part of the composite's residual, which may have the background's hue.
    _, output_colour = prediction._replace(alpha=prediction.alpha.detach()).compute_matte(fine[:, PLATE_CHANNELS])
    colour_error = colour_error + (to_encoded(output_colour) - true_foreground).abs() * coverage

    absolute_loss = (
        compute_weighted_mean(alpha_error.abs(), weight)
        + _GRADIENT_WEIGHT * gradient_loss
        + _COLOUR_WEIGHT * compute_weighted_mean(colour_error, weight)
    )
    return sum_squared_errors(alpha_error, foreground_error, composite_error, coverage, weight) + absolute_loss
