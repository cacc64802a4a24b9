"""The encoder and the two decoders (section 3.1), sized for a CPU. Colours are encoded unless they are called linear.

The modules' attribute names are the keys of saved weights.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from omnimatte.imaging import TOE
from torch import Tensor, nn

from omnimatte_export.crgnn.graph import Aggregation, Graph, Node
from omnimatte_export.unet import Attention, Residual, zero_initialize

# The channels of the input `fine`.
PLATE_CHANNELS, TRIMAP_CHANNEL, HINT_CHANNEL = slice(0, 3), 7, 8
# Channel counts.
_LEVEL_WIDTHS = (16, 32, 48, 64)  # at full, 1/2, 1/4 and 1/8 size
_INPUT_WIDTH, _COLOUR_DECODER_WIDTH, _ATTENTION_WIDTH = 27, 16, 80
_LOG_WHITE = math.log1p(1 / TOE)


def to_linear(encoded: Tensor) -> Tensor:
    """`imaging.decode_log` for a tensor of any shape."""
    return (torch.exp(encoded * _LOG_WHITE) - 1) * TOE


def to_encoded(linear: Tensor) -> Tensor:
    """`imaging.encode_log` for a tensor of any shape. Negative values become 0."""
    return torch.log(linear.clamp(min=0) / TOE + 1) / _LOG_WHITE


def _upsample_bilinear(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=2.0, mode="bilinear")


def _compress_range(difference: Tensor) -> Tensor:
    return 2 * difference / (difference.abs() + 0.12)


def _to_channels_last(image: Tensor) -> Tensor:
    """Convolutions train fastest with channels last, and arithmetic on few channels with channels first."""
    return image if torch.compiler.is_exporting() else image.contiguous(memory_format=torch.channels_last)


def _apply_input_convolution(convolution: nn.Module, features: list[Tensor]) -> Tensor:
    """An export pads the channel count to a multiple of 4, which makes onnxruntime twice as fast on a CPU."""
    if not torch.compiler.is_exporting():
        return convolution(_to_channels_last(torch.cat(features, 1)))
    assert isinstance(convolution, nn.Conv2d)
    padding_count = -convolution.in_channels % 4
    weight = F.pad(convolution.weight, (0, 0, 0, 0, 0, padding_count))
    padded_features = torch.cat(features + features[-1:] * padding_count, 1)
    return F.conv2d(padded_features, weight, convolution.bias, padding=convolution.padding)


def _compute_dot_product(first: Tensor, second: Tensor) -> Tensor:
    """Over the channels, with a constant that regularises dark colours."""
    return (first * second).sum(1, keepdim=True) + 0.003


def _solve_alphas(plate: Tensor, foreground: Tensor, background: Tensor) -> tuple[Tensor, Tensor]:
    """Solve the compositing equation for alpha by least squares, in two ways. All three colours are linear.

    The first projects `plate` on the line from `background` to `foreground`. The second also lets the foreground's
    brightness vary, so that shading is not taken for transparency. Return the two alphas, in [-0.5, 1.5], and how well
    each is conditioned, in [0, 1), as two channels each.
    """
    scale = 1 / (foreground + background + TOE)
    plate, foreground, background = plate * scale, foreground * scale, background * scale
    f_dot_f = _compute_dot_product(foreground, foreground)
    f_dot_b = _compute_dot_product(foreground, background)
    b_dot_b = _compute_dot_product(background, background)
    p_dot_f = _compute_dot_product(plate, foreground)
    p_dot_b = _compute_dot_product(plate, background)
    # The background's squared distance from the foreground, and from the ray through the foreground.
    point_distance = f_dot_f - 2 * f_dot_b + b_dot_b + 0.002
    ray_distance = b_dot_b - f_dot_b * f_dot_b / f_dot_f + 0.001
    line_alpha = (p_dot_f - p_dot_b - f_dot_b + b_dot_b + 0.001) / point_distance
    shaded_alpha = 1 - (p_dot_b - f_dot_b * p_dot_f / f_dot_f + 0.0005) / ray_distance
    alphas = torch.cat([line_alpha, shaded_alpha], 1).clamp(-0.5, 1.5)
    confidences = torch.cat([point_distance / (point_distance + 0.1), ray_distance / (ray_distance + 0.03)], 1)
    return alphas, confidences


def _build_conv_block(input_width: int, output_width: int, kernel_size: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel_size // 2)
    convolution = nn.Conv2d(input_width, output_width, kernel_size, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_width, momentum=0.02), nn.ReLU(inplace=True))


class Features(NamedTuple):
    """The encoder's outputs for one frame, under their ONNX names. Other frames read only `state` and `detail`."""

    state: Tensor  # the deepest features, at 1/8 size
    detail: Tensor  # at 1/2 size: the plate (3), two solved alphas, the first one's confidence, the trimap, and ones
    colours: Tensor  # the plate (3), and the initial estimate of the background (3)
    guesses: Tensor  # initial alphas: solved from the trimap's sides (2), from the clean plate, and the coarse matte
    sides: Tensor  # at 1/2 size: the plate (3), and the initial foreground (3) and background (3)
    full: Tensor  # skip connections, by size
    half: Tensor
    quarter: Tensor
    full_index: Tensor  # the unpooling weights of `IndexedPooling`, by size
    half_index: Tensor
    quarter_index: Tensor


class IndexedPooling(nn.Module):
    """IndexNet's holistic block (Lu et al., 2019): learned weights pool each 2x2 cell, and later unpool it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.index = nn.Conv2d(width, 4, 2, stride=2)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at half their size, and one channel of unpooling weights in (0, 2) at their size."""
        index = torch.sigmoid(self.index(features))
        pooling_weights = F.pixel_shuffle(4 * torch.softmax(index, 1), 2)
        return F.avg_pool2d(features * pooling_weights, 2), F.pixel_shuffle(2 * index, 2)


def _upsample_indexed(features: Tensor, unpooling_weights: Tensor, skip: Tensor) -> Tensor:
    return torch.addcmul(skip, F.interpolate(features, scale_factor=2.0), unpooling_weights)


class GlobalContext(nn.Module):
    """A residual block with attention over the whole tile at 1/16 size. It is the identity before training."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(width, _ATTENTION_WIDTH, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            Residual(_ATTENTION_WIDTH),
            Attention(_ATTENTION_WIDTH),
            Residual(_ATTENTION_WIDTH),
            zero_initialize(nn.Conv2d(_ATTENTION_WIDTH, width, 1)),
        )

    def forward(self, features: Tensor) -> Tensor:
        update = _upsample_bilinear(self.layers(features))
        return features + update.narrow(2, 0, features.shape[2]).narrow(3, 0, features.shape[3])


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        full, half, quarter, eighth = _LEVEL_WIDTHS
        self.full = nn.Sequential(nn.Conv2d(_INPUT_WIDTH, full, 3, padding=1), nn.ReLU(inplace=True))
        self.at_half = nn.Sequential(_build_conv_block(full, half), _build_conv_block(half, half))
        self.quarter = nn.Sequential(_build_conv_block(half, quarter), _build_conv_block(quarter, quarter))
        self.eighth = _build_conv_block(quarter, eighth)
        self.wider = nn.ModuleList(_build_conv_block(eighth, eighth, dilation=dilation) for dilation in (1, 2, 3, 1))
        self.reach = GlobalContext(eighth)
        self.pools = nn.ModuleList(IndexedPooling(width) for width in _LEVEL_WIDTHS[:3])

    def forward(self, fine: Tensor, context: Tensor) -> Features:
        plate, clean_plate, clean_confidence, trimap, hint, coarse_alpha, coarse_softness = fine.split(
            [3, 3, 1, 1, 1, 1, 1], 1
        )
        foreground, background, lighting, nearer_side = _upsample_bilinear(context).split([3, 3, 3, 1], 1)
        background = background + clean_confidence * ((clean_plate + lighting).clamp(min=0) - background)
        linear_plate, linear_foreground = to_linear(plate), to_linear(foreground)
        alphas, confidences = _solve_alphas(linear_plate, linear_foreground, to_linear(background))
        key_alphas, key_confidences = _solve_alphas(linear_plate, linear_foreground, to_linear(clean_plate))
        key_alpha, key_confidence = key_alphas[:, :1] * clean_confidence, key_confidences[:, :1] * clean_confidence

        # The order of these channels is that of the first convolution's weights.
        features = [3 * plate.clamp(max=1.6) - 1.5]
        features += [_compress_range(plate - foreground), _compress_range(plate - background)]
        features += [_compress_range(plate - clean_plate) * clean_confidence]
        features += [2 * alphas - 1, confidences, 2 * key_alpha - clean_confidence, key_confidence, clean_confidence]
        features += [trimap, 1 - trimap.abs(), hint, hint.abs(), nearer_side]
        features += [coarse_alpha, 1 - coarse_alpha * coarse_alpha, coarse_softness]

        convolution, activation = self.full
        full = activation(_apply_input_convolution(convolution, features))
        pooled, full_index = self.pools[0](full)
        half = self.at_half(pooled)
        pooled, half_index = self.pools[1](half)
        quarter = self.quarter(pooled)
        pooled, quarter_index = self.pools[2](quarter)
        state = self.eighth(pooled)
        for index, dilated_block in enumerate(self.wider):
            state = state + dilated_block(state)
            if index == 1:
                state = self.reach(state)

        detail = F.avg_pool2d(torch.cat([plate, alphas, confidences[:, :1], trimap, trimap * 0 + 1], 1), 2)
        return Features(
            state=state,
            detail=detail,
            sides=torch.cat([detail[:, :3], context[:, :3], F.avg_pool2d(background, 2)], 1),
            colours=torch.cat([plate, background], 1),
            guesses=torch.cat([alphas, key_alpha, 0.5 * coarse_alpha + 0.5], 1),
            full=full,
            half=half,
            quarter=quarter,
            full_index=full_index,
            half_index=half_index,
            quarter_index=quarter_index,
        )


class Prediction(NamedTuple):
    alpha: Tensor  # one channel, not clamped
    foreground: Tensor  # straight
    background: Tensor

    def compute_matte(self, plate: Tensor) -> tuple[Tensor, Tensor]:
        """Return alpha in [0, 1], and the linear straight foreground, corrected toward the encoded `plate`.

        The composite's residual is divided between the foreground and the background by their levels, so a bright sky
        cannot leak into dark hair. Opaque pixels keep the plate's colour.
        """
        alpha = self.alpha.clamp(0, 1)
        foreground, background = to_linear(self.foreground.clamp(0, 4)), to_linear(self.background.clamp(0, 4))
        residual = to_linear(plate) - background - alpha * (foreground - background)
        background_weight = (1 - alpha) * (background + TOE) / (foreground + TOE)
        correction = residual * alpha / (alpha * alpha + background_weight * background_weight + 0.05 * (1 - alpha))
        return alpha, (foreground + correction).clamp(min=0)


class Decoders(nn.Module):
    """The colour decoder stops at half size. Alphas solved from its colours are inputs of the last alpha layer."""

    def __init__(self) -> None:
        super().__init__()
        full, half, quarter, eighth = _LEVEL_WIDTHS
        self.eighth = _build_conv_block(eighth, quarter)
        self.quarter = nn.Sequential(_build_conv_block(quarter, quarter), _build_conv_block(quarter, half, 1))
        self.at_half = _build_conv_block(half, half)
        self.to_full = nn.Conv2d(half, full, 1)
        self.full = nn.Sequential(nn.Conv2d(full, full, 3, padding=1), nn.ReLU(inplace=True))
        self.refresh = nn.Conv2d(8, full, 1)  # embeds the solved alphas
        self.alpha = nn.Conv2d(full, 7, 1)

        self.colour_eighth = _build_conv_block(eighth, _COLOUR_DECODER_WIDTH)
        self.colour_skips = nn.ModuleList(nn.Conv2d(width, _COLOUR_DECODER_WIDTH, 1) for width in (quarter, half))
        self.colour_quarter = _build_conv_block(_COLOUR_DECODER_WIDTH, _COLOUR_DECODER_WIDTH)
        self.colour = nn.Conv2d(_COLOUR_DECODER_WIDTH, 8, 1)
        for head in (self.alpha, self.colour):
            head.weight.data *= 0.1

    def _decode_colours(self, features: Features, decoded_half: Tensor) -> tuple[Tensor, Tensor]:
        """Return the foreground and the background: each initial estimate, moved toward the plate and offset."""
        hidden = self.colour_eighth(features.state)
        hidden = _upsample_indexed(hidden, features.quarter_index, self.colour_skips[0](features.quarter))
        hidden = self.colour_quarter(hidden)
        hidden = torch.relu(_upsample_indexed(hidden, features.half_index, self.colour_skips[1](decoded_half)))
        outputs = self.colour(hidden).float().contiguous()
        foreground_offset, background_offset, foreground_gate, background_gate = outputs.split([3, 3, 1, 1], 1)
        plate, foreground, background = features.sides.split(3, 1)
        foreground = foreground + torch.sigmoid(2 * foreground_gate) * (plate - foreground) + 0.2 * foreground_offset
        background_update = torch.sigmoid(2 * background_gate) * (plate - background) + 0.2 * background_offset
        return _upsample_bilinear(foreground), features.colours[:, 3:] + _upsample_bilinear(background_update)

    def forward(self, features: Features) -> Prediction:
        """Alpha is a learned per-pixel combination of five solved alphas and the coarse matte, plus an offset."""
        quarter = self.quarter(_upsample_indexed(self.eighth(features.state), features.quarter_index, features.quarter))
        half = self.at_half(_upsample_indexed(quarter, features.half_index, features.half))
        foreground, background = self._decode_colours(features, half)
        with torch.no_grad():
            colours = (features.colours[:, :3], foreground, background)
            refined_alphas, confidences = _solve_alphas(*(to_linear(colour.relu()) for colour in colours))
            initial_alphas, coarse_alpha = features.guesses.split([3, 1], 1)
            solved_alphas = torch.cat([initial_alphas, refined_alphas], 1)
        alpha_features = torch.cat([2 * solved_alphas - 1, confidences, 2 * coarse_alpha - 1], 1)
        alpha_embedding = self.refresh(_to_channels_last(alpha_features))
        full = _upsample_indexed(self.to_full(half), features.full_index, features.full)
        full = self.full(torch.relu_(full + alpha_embedding))
        offset, solved_weights, coarse_weight = self.alpha(full).float().contiguous().split([1, 5, 1], 1)
        alpha = 0.5 + offset + ((solved_weights + 0.15) * (solved_alphas - 0.5)).sum(1, keepdim=True)
        return Prediction(alpha + coarse_weight * (coarse_alpha - 0.5), foreground, background)


class NetworkInputs(NamedTuple):
    """A batch of frames to be matted. The first `clip_count` have K - 1 neighbours each, and the rest are stills."""

    fine: Tensor
    context: Tensor
    neighbour_fine: Tensor  # (K - 1, clip_count, channels, height, width)
    neighbour_context: Tensor  # likewise, at half size
    flows: Tensor  # (K - 1, clip_count, 2, height / 2, width / 2)

    @property
    def clip_count(self) -> int:
        return self.flows.shape[1]


class Crgnn(nn.Module):
    def __init__(self, aggregation: Aggregation = Aggregation.deformable) -> None:
        super().__init__()
        self.encoder, self.decoders = Encoder(), Decoders()
        self.graph = Graph(_LEVEL_WIDTHS[3], _LEVEL_WIDTHS[1], aggregation)

    def forward(self, inputs: NetworkInputs) -> Prediction:
        """The neighbours are encoded without gradients, which trains twice as fast as matting all K frames."""
        features = self.encoder(inputs.fine, inputs.context)
        if not inputs.flows.numel():
            return self.decoders(features)
        clip_count = inputs.clip_count
        with torch.no_grad():
            neighbours = self.encoder(inputs.neighbour_fine.flatten(0, 1), inputs.neighbour_context.flatten(0, 1))
        nodes = [Node(features.state[:clip_count], features.detail[:clip_count])]
        nodes += map(Node, neighbours.state.split(clip_count), neighbours.detail.split(clip_count))
        batch_padding = (0,) * 7 + (len(inputs.fine) - clip_count,)  # a zero update for each still
        state_update, half_update = (F.pad(update, batch_padding) for update in self.graph(nodes, list(inputs.flows)))
        return self.decoders(features._replace(state=features.state + state_update, half=features.half + half_update))
