"""Section 3.2: consistency of the matte over new backgrounds, and a discriminator of the new composites."""

import copy
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from omnimatte.imaging import Box, Size
from omnimatte.matting.features import BACKGROUND, FINE_CHANNEL_COUNT, FOREGROUND, UNKNOWN, ObjectInputs
from torch import Tensor, nn

from omnimatte_export.crgnn.losses import (
    composite_and_encode,
    compute_final_matte,
    compute_supervised_loss,
    compute_unknown_mask,
    compute_weighted_mean,
    sum_squared_errors,
)
from omnimatte_export.crgnn.network import (
    HINT_CHANNEL,
    PLATE_CHANNELS,
    TRIMAP_CHANNEL,
    Crgnn,
    NetworkInputs,
    Prediction,
    to_encoded,
    to_linear,
)
from omnimatte_export.synthetic.sampling import RandomSampler

_MAX_SHIFT_PIXELS = 4  # sigma of equation 13
# The paper's losses are sums over pixels, all with weight 1. Ours are means, so the discriminator's is scaled.
_ADVERSARIAL_WEIGHT = 0.3
_TRIMAP_VALUES = np.array([BACKGROUND, UNKNOWN, FOREGROUND], np.uint8)  # for the input values -1, 0 and 1


class NewBackgrounds(NamedTuple):
    """Linear backgrounds for a batch of `NetworkInputs`."""

    target: Tensor  # (batch, 3, height, width)
    neighbours: Tensor  # (K - 1, clip_count, 3, height, width)


def _rebuild_inputs(encoded_plates: Tensor, fine: Tensor) -> tuple[Tensor, Tensor]:
    """Return `fine` and `context` for new plates, with the old trimaps, hints and coarse mattes, and no clean plate."""
    plates = to_linear(encoded_plates.detach()).permute(0, 2, 3, 1).contiguous().cpu().numpy()
    new_fine, new_context = [], []
    for plate, old_channels in zip(plates, fine.cpu().numpy(), strict=True):
        trimap = _TRIMAP_VALUES[old_channels[TRIMAP_CHANNEL].astype(int) + 1]
        hint = (old_channels[HINT_CHANNEL] + 1) / 2 if old_channels[HINT_CHANNEL].any() else None
        channels, context = ObjectInputs(plate, trimap, hint).build_network_input(Box(0, 0, *Size.from_image(plate)))
        new_fine.append(np.r_[channels[:FINE_CHANNEL_COUNT], old_channels[FINE_CHANNEL_COUNT:]])
        new_context.append(context)
    return torch.from_numpy(np.array(new_fine)).to(fine), torch.from_numpy(np.array(new_context)).to(fine)


@torch.no_grad()
def _replace_neighbour_backgrounds(network: Crgnn, inputs: NetworkInputs, backgrounds: Tensor) -> NetworkInputs:
    """Matte each neighbour as a still, and composite it over its new background."""
    if not inputs.flows.numel():
        return inputs
    fine, context = inputs.neighbour_fine.flatten(0, 1), inputs.neighbour_context.flatten(0, 1)
    prediction = network(inputs._replace(fine=fine, context=context, flows=inputs.flows[:0]))
    plates = composite_and_encode(*compute_final_matte(prediction, fine), backgrounds.flatten(0, 1))
    fine, context = (tensor.unflatten(0, inputs.flows.shape[:2]) for tensor in _rebuild_inputs(plates, fine))
    return inputs._replace(neighbour_fine=fine, neighbour_context=context)


def compute_consistency_loss(
    network: Crgnn, inputs: NetworkInputs, prediction: Prediction, backgrounds: NewBackgrounds, targets: Tensor | None
) -> Tensor:
    """Return equation 11 between `prediction` and the matte of its composite over `backgrounds`.

    With `targets`, add the last term of equation 12.
    """
    alpha, foreground = compute_final_matte(prediction, inputs.fine)
    plates = composite_and_encode(alpha, foreground, backgrounds.target)
    fine, context = _rebuild_inputs(plates, inputs.fine)
    new_inputs = _replace_neighbour_backgrounds(network, inputs, backgrounds.neighbours)
    new_prediction = network(new_inputs._replace(fine=fine, context=context))
    new_alpha, new_foreground = compute_final_matte(new_prediction, fine)
    loss = sum_squared_errors(
        alpha_error=new_alpha - alpha,
        foreground_error=to_encoded(new_foreground) - to_encoded(foreground),
        composite_error=composite_and_encode(new_alpha, new_foreground, backgrounds.target) - plates,
        coverage=alpha.detach(),
        weight=compute_unknown_mask(fine),
    )
    if targets is not None:
        new_targets = torch.cat([targets[:, :4], to_encoded(backgrounds.target)], 1)
        loss = loss + compute_supervised_loss(new_prediction, fine, new_targets)
    return loss


class DiscriminatorPair(NamedTuple):
    """The same edge over a new background and as it was shot, both encoded."""

    fake: Tensor
    real: Tensor
    edge_weight: Tensor  # one channel in [0, 1] at 1/4 size: the patches in which they can be told apart


def make_discriminator_pair(
    sampler: RandomSampler, prediction: Prediction, fine: Tensor, background: Tensor
) -> DiscriminatorPair:
    """Equation 13: composite a shifted matte over the linear `background`. The border that this uncovers is cropped."""
    left, top = (sampler.draw_integer(2 * _MAX_SHIFT_PIXELS + 1) for _ in range(2))
    height, width = (side - 2 * _MAX_SHIFT_PIXELS for side in fine.shape[2:])
    images = (*compute_final_matte(prediction, fine), fine[:, PLATE_CHANNELS])
    alpha, foreground, plate = (image[..., top : top + height, left : left + width] for image in images)
    interior = slice(_MAX_SHIFT_PIXELS, -_MAX_SHIFT_PIXELS)
    fake = composite_and_encode(alpha, foreground, background[..., interior, interior])
    patch_alpha = F.avg_pool2d(alpha.detach(), 8, 4, 2, count_include_pad=False)
    return DiscriminatorPair(fake, plate, 4 * patch_alpha * (1 - patch_alpha))


class Discriminator(nn.Module):
    """A PatchGAN (Isola et al., 2017) with the least-squares loss of equation 14.

    A composite differs from footage only in the fine detail of its edge, which is one patch in ten. So the input
    includes an amplified high-pass image, and only patches on the edge count. It learns far more slowly otherwise.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(6, 16, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(32, 1, 1),
        )

    def forward(self, encoded: Tensor) -> Tensor:
        """Return a score for each patch, at 1/4 size: near 1 for real footage, and near 0 for a composite."""
        high_pass = encoded - F.avg_pool2d(encoded, 3, 1, 1, count_include_pad=False)
        return 0.5 + self.layers(torch.cat([2 * encoded - 1, 3 * high_pass / (high_pass.abs() + 0.02)], 1))

    def compute_discriminator_loss(self, pair: DiscriminatorPair) -> Tensor:
        """This trains only the discriminator. It is 0.5 at chance."""
        errors = self(pair.fake.detach()).square() + (self(pair.real) - 1).square()
        return compute_weighted_mean(errors, pair.edge_weight)

    def compute_generator_loss(self, pair: DiscriminatorPair) -> Tensor:
        """This trains only the matting network."""
        frozen = copy.deepcopy(self).requires_grad_(False)  # the thread of the batch's other half is using `self`
        return _ADVERSARIAL_WEIGHT * compute_weighted_mean((frozen(pair.fake) - 1).square(), pair.edge_weight)
