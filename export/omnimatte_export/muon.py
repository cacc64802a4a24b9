"""Muon (Jordan et al., 2024) for convolutions. Torch's own takes only matrices, and needs fast bfloat16."""

import torch
from torch import Tensor, nn

from omnimatte_export.config import CONFIG
from omnimatte_export.gradients import enable_mixed_precision

# This many iterations of the quintic with these coefficients bring every singular value close to 1.
_ITERATION_COUNT = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
_MIN_HIDDEN_WIDTH = 16  # a layer with fewer output channels is an output head, and is left to AdamW
_ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that one learning rate serves both optimisers


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal matrix by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    with enable_mixed_precision(matrix.device):
        for _ in range(_ITERATION_COUNT):
            gram = matrix @ matrix.T
            polynomial = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
            matrix = torch.addmm(matrix, polynomial, matrix, beta=_LINEAR)
    return matrix.float()


class Muon:
    """Orthogonalised Nesterov momentum for the hidden weights, flattened to matrices, and AdamW for the rest."""

    def __init__(self, network: nn.Module, learning_rate: float, weight_decay: float) -> None:
        self._learning_rate, self._weight_decay = learning_rate, weight_decay
        self._hidden_weights: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for parameter in network.parameters():
            is_hidden = parameter.ndim > 1 and len(parameter) >= _MIN_HIDDEN_WIDTH
            (self._hidden_weights if is_hidden else other_parameters).append(parameter)
        self._momenta = [torch.zeros_like(weight) for weight in self._hidden_weights]
        self._adamw = torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0)

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        """Update the parameters from their gradients, with the learning rate multiplied by `rate_factor`."""
        learning_rate, beta = self._learning_rate * rate_factor, CONFIG.optimiser.muon_momentum
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        for weight, momentum in zip(self._hidden_weights, self._momenta, strict=True):
            if weight.grad is None:
                continue
            momentum.lerp_(weight.grad, 1 - beta)
            update = _orthogonalize_matrix(weight.grad.lerp(momentum, beta).flatten(1))
            update_scale = _ADAMW_UPDATE_RMS * max(update.shape) ** 0.5
            weight.mul_(1 - learning_rate * self._weight_decay)
            weight.sub_(update.reshape(weight.shape), alpha=learning_rate * update_scale)

    def state_dict(self) -> tuple[list[Tensor], dict[str, object]]:
        return self._momenta, self._adamw.state_dict()

    def load_state_dict(self, state: tuple[list[Tensor], dict[str, object]]) -> None:
        saved_momenta, adamw_state = state
        for momentum, saved_momentum in zip(self._momenta, saved_momenta, strict=True):
            momentum.copy_(saved_momentum)
        self._adamw.load_state_dict(adamw_state)
