"""The supplement's U-Net (section 2), with its noise input and its warp and brightness grids (section 1.2).

The attribute names of the modules are the keys of saved weights.
"""

from itertools import pairwise

import torch
from omnimatte.imaging import Size
from torch import Tensor, nn
from torch.nn import functional

NOISE_CHANNEL_COUNT = 13
NOISE_CELL_PIXELS = 16
GRID_CELL_FRAMES = 10
GRID_SHAPE = (4, 7)  # rows and columns
_MASK_AND_FLOW_CHANNEL_COUNT = 3
_LEAKY_SLOPE = 0.2


def sample_bilinear(images: Tensor, coordinates: Tensor) -> Tensor:
    """Sample (batch, channels, rows, columns) `images` at (batch, 2, height, width) x and y in [-1, 1]."""
    return functional.grid_sample(images, coordinates.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


def composite_layers(layers: Tensor, background: Tensor) -> Tensor:
    """Composite `layers` over (batch, channels, height, width) `background`.

    `layers` is (object_count, batch, channels + 1, height, width): back to front, unpremultiplied, with alpha last.
    """
    composite = background
    for layer in layers:
        composite = torch.lerp(composite, layer[:, :-1], layer[:, -1:])
    return composite


def activate_layer(output: Tensor) -> Tensor:
    """Convert (batch, 6, height, width) U-Net `output` to 4 channels: colour in [-1, 1], and alpha in [0, 1]."""
    return torch.cat([output[:, :3].tanh(), output[:, 3:4].tanh() / 2 + 0.5], 1)


def _compute_linear_weights(coordinates: Tensor, node_count: int) -> Tensor:
    """Return (..., node_count) interpolation weights of nodes that are spaced evenly from -1 to 1."""
    positions = (coordinates.clamp(-1, 1) + 1) * ((node_count - 1) / 2)
    return (1 - (positions[..., None] - torch.arange(node_count, device=coordinates.device)).abs()).relu()


def _build_padded_convolution(input_width: int, output_width: int, bias: bool) -> nn.Module:
    """A 4x4 convolution that keeps the size."""
    return nn.Sequential(nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(input_width, output_width, 4, bias=bias))


def _build_norm(width: int) -> nn.Module:
    return nn.InstanceNorm2d(width, affine=True)


class UNet(nn.Module):
    """Maps 16 channels of mask, flow and noise to 6: colour and alpha before their tanh, and flow in pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        encoder_widths = [width, 2 * width, 4 * width, 4 * width, 4 * width]
        decoder_widths = [4 * width, 4 * width, 2 * width, width, width]
        first = nn.Conv2d(_MASK_AND_FLOW_CHANNEL_COUNT + NOISE_CHANNEL_COUNT, width, 4, 2, 1)
        self.down = nn.ModuleList([nn.Sequential(first, nn.LeakyReLU(_LEAKY_SLOPE))])
        for input_width, output_width in pairwise(encoder_widths):
            strided = nn.Conv2d(input_width, output_width, 4, 2, 1, bias=False)
            self.down.append(nn.Sequential(strided, _build_norm(output_width), nn.LeakyReLU(_LEAKY_SLOPE)))

        input_width = encoder_widths[-1]
        self.middle = nn.Sequential()
        for _ in range(2):
            padded = _build_padded_convolution(input_width, input_width, bias=False)
            self.middle.extend([padded, _build_norm(input_width), nn.LeakyReLU(_LEAKY_SLOPE)])

        self.up = nn.ModuleList()
        for skip_width, output_width in zip(reversed(encoder_widths), decoder_widths, strict=True):
            transposed = nn.ConvTranspose2d(input_width + skip_width, output_width, 4, 2, 1, bias=False)
            self.up.append(nn.Sequential(transposed, _build_norm(output_width), nn.ReLU()))
            input_width = output_width
        self.heads = _build_padded_convolution(width, 4 + 2, bias=True)  # layer 13 and the flow head, concatenated

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            features = down(features)
            skips.append(features)
        features = self.middle(features)
        for up in self.up:
            features = up(torch.cat([features, skips.pop()], 1))
        return self.heads(features)


class Omnimatte(nn.Module):
    """The U-Net with one shot's noise and adjustment grids. `forward` is what the engine runs."""

    noise: Tensor

    def __init__(self, width: int, canvas_size: Size, frame_count: int, with_flow: bool = True) -> None:
        super().__init__()
        self.unet = UNet(width)
        self.canvas_size = canvas_size
        self.with_flow = with_flow
        noise_rows, noise_columns = (side // NOISE_CELL_PIXELS for side in canvas_size[::-1])
        self.register_buffer("noise", torch.randn(1, NOISE_CHANNEL_COUNT, noise_rows, noise_columns))
        # Two channels of offset, in half widths and half heights of the frame, and one of brightness minus 1.
        self.grids = nn.Parameter(torch.zeros(1, 3, max(2, frame_count // GRID_CELL_FRAMES), *GRID_SHAPE))

    def run_unet(self, network_input: Tensor) -> Tensor:
        """Map a batch of `omnimatte.fitted.features.build_network_input` to float32 (batch, 6, height, width)."""
        mask, flow, canvas_coordinates = network_input.split([1, 2, 2], 1)
        noise = sample_bilinear(self.noise.expand(network_input.shape[0], -1, -1, -1), canvas_coordinates)
        return self.unet(torch.cat([mask, flow * float(self.with_flow), noise], 1)).float()

    def forward(self, network_input: Tensor) -> Tensor:
        return activate_layer(self.run_unet(network_input))

    def predict_canvas(self) -> Tensor:
        """Return the float32 (1, 3, height, width) background, in [-1, 1]: the U-Net on unwarped noise and no mask."""
        noise = functional.interpolate(self.noise, self.canvas_size[::-1], mode="bilinear")
        unet_input = functional.pad(noise, (0, 0, 0, 0, _MASK_AND_FLOW_CHANNEL_COUNT, 0))
        return self.unet(unet_input)[:, :3].float().tanh()

    def interpolate_adjustments(self, frame_coordinates: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        """Interpolate the grids trilinearly, to (batch, 2, height, width) offsets and (batch, 1, height, width) gains.

        `frame_coordinates` is an axis-aligned (batch, 2, height, width) grid and `times` is (batch,), both in [-1, 1].
        """
        # One axis at a time. The backward pass of a 3D `grid_sample` adds every pixel's gradient to these few nodes
        # atomically, which a GPU must serialise.
        time_count, row_count, column_count = self.grids.shape[2:]
        time_weights = _compute_linear_weights(times, time_count)
        row_weights = _compute_linear_weights(frame_coordinates[:, 1, :, 0], row_count)
        column_weights = _compute_linear_weights(frame_coordinates[:, 0, 0, :], column_count)
        frame_grids = torch.einsum("bt,ctyx->bcyx", time_weights, self.grids[0])
        adjustments = row_weights[:, None] @ frame_grids @ column_weights[:, None].mT
        return adjustments[:, :2], 1 + adjustments[:, 2:]
