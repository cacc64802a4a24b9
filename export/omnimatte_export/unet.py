"""A U-Net with self-attention at its deepest level, so that every pixel's receptive field is the whole frame.

The attribute names of the modules are the keys of saved weights.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_COUNT = 4
MIN_DEEP_WIDTH = 48  # levels with at least this many channels are normalised, and have a residual block in the decoder
_LOGIT_OFFSET = 3  # subtracted from the output, so that an untrained network predicts nearly empty mattes


def zero_initialize(convolution: nn.Conv2d) -> nn.Conv2d:
    """Zero the parameters, so that a residual block that ends in `convolution` starts as the identity."""
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)
    return convolution


def _normalize_deep_features(features: Tensor) -> Tensor:
    """RMS-normalise each pixel of a deep level. Otherwise activations grow by orders of magnitude, and ReLUs die."""
    if features.shape[1] < MIN_DEEP_WIDTH:
        return features
    return features * ((features * features).mean(1, keepdim=True) + 0.1).rsqrt()


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = zero_initialize(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.first(_normalize_deep_features(features)).relu_())


class Attention(nn.Module):
    """Residual multi-head self-attention between all pixels of (batch, width, rows, columns) features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.out = zero_initialize(nn.Conv2d(width, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        batch_size, width, rows, columns = features.shape
        head_width = width // HEAD_COUNT
        tokens = self.query_key_value(self.norm(features.flatten(2).transpose(1, 2)))
        query, key, value = tokens.reshape(batch_size, -1, 3, HEAD_COUNT, head_width).permute(2, 0, 3, 1, 4).unbind(0)
        weights = (query @ key.transpose(2, 3) * head_width**-0.5).softmax(-1)
        attended = (weights @ value).transpose(2, 3).reshape(batch_size, width, rows, columns)
        return features + self.out(attended)


class DecoderBlock(nn.Module):
    def __init__(self, coarse_width: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarse_width, width, 1)
        self.merge = nn.Conv2d(width, width, 3, padding=1)
        self.refine = Residual(width) if width >= MIN_DEEP_WIDTH else nn.Identity()

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        projected = self.narrow(_normalize_deep_features(coarse))
        upsampled = functional.interpolate(projected, size=skip.shape[2:], mode="nearest")
        return self.refine(self.merge((upsampled + skip).relu_()).relu_())


class UNet(nn.Module):
    """Maps (batch, channels, height, width) to logits. `stem` outputs `widths[0]` channels, which `head` takes."""

    def __init__(self, stem: nn.Module, widths: Sequence[int], head: nn.Module) -> None:
        super().__init__()
        self.stem = stem
        width_pairs = list(pairwise(widths))  # of a level and the next coarser one
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 4, stride=2, padding=1), nn.ReLU(inplace=True), Residual(coarse))
            for fine, coarse in width_pairs
        )
        deepest = widths[-1]
        self.context = nn.Sequential(Attention(deepest), Residual(deepest), Attention(deepest), Residual(deepest))
        self.up = nn.ModuleList(DecoderBlock(coarse, fine) for fine, coarse in reversed(width_pairs))
        self.head = head
        for module in self.modules():
            # Zero-initialised convolutions stay zero.
            if isinstance(module, nn.Conv2d) and module.bias is not None and module.weight.any():
                nn.init.kaiming_normal_(module.weight, a=0.5)
                nn.init.zeros_(module.bias)

    def forward(self, network_input: Tensor) -> Tensor:
        skips = [self.stem(network_input)]
        for down in self.down:
            skips.append(down(_normalize_deep_features(skips[-1])))
        features = self.context(skips.pop())
        for up in self.up:
            features = up(features, skips.pop())
        return self.head(features) - _LOGIT_OFFSET


class Probabilities(nn.Module):
    """A `UNet` with its final sigmoid, as the engine runs it."""

    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, network_input: Tensor) -> Tensor:
        return torch.sigmoid(self.network(network_input))
