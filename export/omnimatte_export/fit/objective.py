"""The published objective: rendering a batch, and the loss terms."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from omnimatte_export.fit.batches import Batch
from omnimatte_export.fit.config import CONFIG, Ablation, TrainingConfig
from omnimatte_export.fit.network import Omnimatte, activate_layer, composite_layers, sample_bilinear
from omnimatte_export.gradients import enable_mixed_precision

LOSS_WEIGHTS = {
    "reconstruction": CONFIG.published.reconstruction_weight,
    "sparsity": CONFIG.published.sparsity_weight,
    "mask": CONFIG.published.mask_weight,
    "flow": CONFIG.published.flow_weight,
    "alpha warp": CONFIG.published.alpha_warp_weight,
    "adjustment": CONFIG.published.adjustment_weight,
}


class Rendering(NamedTuple):
    """Every tensor is float32. Colours are in [-1, 1], and alpha in [0, 1]."""

    composite: Tensor  # (batch, 3, height, width)
    background: Tensor  # the same
    layers: Tensor  # (object_count, batch, 4, height, width), unpremultiplied, back to front
    flows: Tensor  # (object_count, batch, 2, height, width), in pixels

    @property
    def alphas(self) -> Tensor:
        """(object_count, batch, 1, height, width)."""
        return self.layers[:, :, 3:]

    @property
    def composite_alpha(self) -> Tensor:
        """(batch, 1, height, width), of all layers together."""
        # Not `prod`: its backward pass synchronises with the GPU, to look for zeros.
        return 1 - reduce(torch.mul, (1 - self.alphas).unbind())


def compute_sparsity_loss(alpha: Tensor, with_l1: bool) -> Tensor:
    """Return the mean of an approximate L0 norm of `alpha`, in [0, 1], plus twice its L1 norm if `with_l1`."""
    return (2 * alpha * with_l1 + 2 * torch.sigmoid(5 * alpha) - 1).mean()


def compute_mask_loss(alphas: Tensor, masks: Tensor) -> Tensor:
    """Return the L1 error of `alphas`, with equal weight inside and outside `masks`, and none in a band around them.

    Both are (batch, object_count, height, width) in [0, 1].
    """
    radius = max(1, round(CONFIG.published.mask_band_pixels * masks.shape[3] / CONFIG.published.size.width))
    inside = (masks > 0.5).float()
    dilated = functional.max_pool2d(inside, (2 * radius + 1, 1), 1, (radius, 0))
    outside = 1 - functional.max_pool2d(dilated, (1, 2 * radius + 1), 1, (0, radius))
    inside_error = ((1 - alphas) * inside).sum() / (inside.sum() + 1)
    outside_error = (alphas * outside).sum() / (outside.sum() + 1)
    return (inside_error + outside_error) / 2


def compute_alpha_warp_loss(alphas: Tensor, flows: Tensor) -> Tensor:
    """Return the L1 difference between each pair's first alpha and its second, warped back by the first's flow.

    The tensors are as in `Rendering`, and the batch consists of pairs of consecutive frames.
    """
    alpha, next_alpha = alphas[:, ::2].flatten(0, 1), alphas[:, 1::2].flatten(0, 1)
    flow = flows[:, ::2].flatten(0, 1)
    height, width = flow.shape[2:]
    columns, rows = (torch.arange(side, device=flow.device) + 0.5 for side in (width, height))
    x = (columns + flow[:, 0]) * (2 / width) - 1
    y = (rows[:, None] + flow[:, 1]) * (2 / height) - 1
    return (alpha - sample_bilinear(next_alpha, torch.stack([x, y], 1))).abs().mean()


def sum_weighted_terms(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([LOSS_WEIGHTS[name] * term for name, term in terms.items()]).sum()


class Objective:
    def __init__(self, network: Omnimatte, config: TrainingConfig) -> None:
        self.network = network
        self.with_adjustment = config.ablation != Ablation.adjustment
        self._frame_to_canvas_scale = network.noise.new_tensor(np.divide(config.size, network.canvas_size))[
            :, None, None
        ]

    def render(self, batch: Batch) -> Rendering:
        frame_count = len(batch.times)
        with enable_mixed_precision(batch.times.device):
            output = self.network.run_unet(batch.build_network_input())
            canvas = self.network.predict_canvas()
        canvas_coordinates, brightness = batch.canvas_coordinates, output.new_ones(())
        if self.with_adjustment:
            offset, brightness = self.network.interpolate_adjustments(batch.frame_coordinates, batch.times)
            canvas_coordinates = canvas_coordinates + offset * self._frame_to_canvas_scale
        background = sample_bilinear(canvas.expand(frame_count, -1, -1, -1), canvas_coordinates)
        layers = activate_layer(output).unflatten(0, (-1, frame_count))
        flows = output[:, 4:].unflatten(0, (-1, frame_count))
        composite = (composite_layers(layers, background) + 1) * brightness - 1
        return Rendering(composite, background, layers, flows)

    def compute_terms(self, batch: Batch, with_mask: bool, with_l1_sparsity: bool) -> dict[str, Tensor]:
        """Return the unweighted scalar terms, by their keys in `LOSS_WEIGHTS`, for a `batch` of pairs."""
        rendering = self.render(batch)
        terms = {
            "reconstruction": (rendering.composite - batch.colours).abs().mean(),
            "sparsity": compute_sparsity_loss(rendering.composite_alpha, with_l1_sparsity),
        }
        if with_mask:
            terms["mask"] = compute_mask_loss(rendering.alphas[:, :, 0].transpose(0, 1), batch.masks)
        if self.network.with_flow:
            flow = composite_layers(torch.cat([rendering.flows, rendering.alphas], 2), batch.camera_flow)
            terms["flow"] = ((flow - batch.flow).abs() * batch.flow_confidence).mean()
            terms["alpha warp"] = compute_alpha_warp_loss(rendering.alphas, rendering.flows)
        if self.with_adjustment:
            grids = self.network.grids
            terms["adjustment"] = grids[:, :2].abs().mean() + grids[:, 2].abs().mean()
        return terms
