"""A small U-Net with the same weights for every source frame. At each level a frame also sees a weighted mean of all.

The attribute names of the modules are the keys of saved weights.
"""

from collections import OrderedDict
from pathlib import Path

import torch
from omnimatte.background import fusion_features
from torch import Tensor, nn
from torch.nn import functional

from omnimatte_export.onnx_export import export_network
from omnimatte_export.unet import Residual, zero_initialize

FINE_WIDTH, COARSE_WIDTH = 16, 32
MAX_LOG_FACTOR = 3  # bounds the output, so that it cannot override a clean frame that the artist supplies


def _pool_frames(features: Tensor, logits: Tensor, frame_count: int) -> Tensor:
    """Average (batch * frame_count, channels, height, width) `features` over the frames, by the softmax of `logits`."""
    weights = logits.unflatten(0, (-1, frame_count)).softmax(1).flatten(0, 1).to(features.dtype)
    return (features * weights).unflatten(0, (-1, frame_count)).sum(1)


class FramePooling(nn.Module):
    """A residual block that combines each frame's features with their attention-weighted mean over the frames."""

    def __init__(self) -> None:
        super().__init__()
        self.say = nn.Conv2d(COARSE_WIDTH, 1, 1)  # the attention logit
        self.own = nn.Conv2d(COARSE_WIDTH, COARSE_WIDTH, 1)  # projects the frame
        self.rest = nn.Conv2d(COARSE_WIDTH, COARSE_WIDTH, 1)  # projects the mean
        self.out = zero_initialize(nn.Conv2d(COARSE_WIDTH, COARSE_WIDTH, 1))

    def forward(self, features: Tensor, prior_logits: Tensor, frame_count: int) -> Tensor:
        pooled = self.rest(_pool_frames(features, self.say(features) + prior_logits, frame_count))
        combined = self.own(features).unflatten(0, (-1, frame_count)) + pooled[:, None]
        return features + self.out(combined.flatten(0, 1).relu())


def _upsample_features(features: Tensor) -> Tensor:
    """By a constant factor of 2, for which onnxruntime need not reorder the channels."""
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class FusionNetwork(nn.Module):
    """Maps (batch, frame_count, evidence.CHANNELS, height, width), with sides in multiples of 4, to two channels.

    They are the logs of the factors on each frame's weight in the tones and in the detail.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(fusion_features.CHANNEL_COUNT, FINE_WIDTH, 1)
        input_widths = (fusion_features.CHANNEL_COUNT, COARSE_WIDTH, COARSE_WIDTH)
        self.down = nn.ModuleList(nn.Conv2d(width, COARSE_WIDTH, 3, 2, 1) for width in input_widths)
        self.comparisons = nn.ModuleList(FramePooling() for _ in range(5))
        self.context = nn.Sequential(Residual(COARSE_WIDTH), Residual(COARSE_WIDTH))
        self.middle = Residual(COARSE_WIDTH)
        self.merge = nn.Conv2d(COARSE_WIDTH, FINE_WIDTH, 3, padding=1)
        self.head = nn.Sequential(
            nn.Conv2d(FINE_WIDTH, FINE_WIDTH, 1), nn.ReLU(), zero_initialize(nn.Conv2d(FINE_WIDTH, 2, 1))
        )

    def forward(self, network_input: Tensor) -> Tensor:
        frame_count = network_input.shape[1]
        frames = network_input.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        log_weights = (
            fusion_features.LOG_WEIGHT_DIVISOR * frames[:, fusion_features.LOG_WEIGHT_CHANNEL, None]
        )  # in the robust average
        features, prior_logits = frames, log_weights / 2
        skips, priors = [], []  # at 1/2, 1/4 and 1/8 size
        for down, pooling in zip(self.down, self.comparisons, strict=False):
            prior_logits = functional.avg_pool2d(prior_logits, 3, 2, 1, count_include_pad=False)
            features = pooling(down(features).relu(), prior_logits, frame_count)
            skips.append(features)
            priors.append(prior_logits)
        features = self.comparisons[3](self.context(features), priors[2], frame_count)
        features = functional.interpolate(features, size=skips[1].shape[2:], mode="bilinear")
        features = self.comparisons[4](self.middle(features + skips[1]), priors[1], frame_count)
        features = self.merge((_upsample_features(features) + skips[0]).relu())
        unbounded = self.head((_upsample_features(features) + self.stem(frames)).relu()).float()
        return (MAX_LOG_FACTOR * (unbounded * (2 / MAX_LOG_FACTOR)).tanh()).unflatten(0, (-1, frame_count))


def export_model(network: FusionNetwork, model_path: Path) -> None:
    """Write an ONNX file for any batch size, frame count and image size."""
    example = torch.zeros(2, 7, fusion_features.CHANNEL_COUNT, 36, 52)
    dynamic_axes = dict.fromkeys((0, 1, 3, 4), torch.export.Dim.DYNAMIC)
    wrapped = nn.Sequential(OrderedDict(network=network))  # `unet_training.load_onnx_weights` expects this prefix
    export_network(wrapped, {"evidence": example}, ["answer"], model_path, {example: dynamic_axes})
