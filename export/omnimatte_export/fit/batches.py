"""Augmented batches of frames. They are computed on the training device, with no per-frame work on the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from omnimatte.imaging import Size
from torch import Tensor

from omnimatte_export.fit.config import CONFIG
from omnimatte_export.fit.footage import COLOURS, FLOW, FLOW_CONFIDENCE, MASKS, Footage
from omnimatte_export.fit.network import sample_bilinear
from omnimatte_export.synthetic.sampling import RandomSampler

# The x and y scale, then the left and top offset in scaled pixels.
_Crop = tuple[float, float, int, int]
_NO_CROP: _Crop = (1, 1, 0, 0)


@dataclass(frozen=True)
class Batch:
    """Every tensor is float32, and (frame_count, channels, height, width) unless stated. Flow is in pixels."""

    colours: Tensor  # in [-1, 1]
    masks: Tensor  # a channel for each object, back to front, in [0, 1]
    flow: Tensor  # to the next frame
    flow_confidence: Tensor  # in [0, 1]
    camera_flow: Tensor  # of the canvas, to the next frame
    canvas_coordinates: Tensor  # x and y, in [-1, 1]
    frame_coordinates: Tensor  # x and y in the uncropped frame, in [-1, 1]
    times: Tensor  # (frame_count,), in [-1, 1] over the shot

    def build_network_input(self) -> Tensor:
        """Stack `omnimatte.fitted.features.build_network_input` for each object, and within that for each frame."""
        object_inputs = [
            torch.cat([mask * layer_number, self.flow * mask, self.canvas_coordinates], 1)
            for layer_number, mask in enumerate(self.masks.split(1, 1), 1)
        ]
        return torch.cat(object_inputs)


def _sample_crop(size: Size, sampler: RandomSampler | None) -> _Crop:
    if sampler is None or not sampler.draw_bool(CONFIG.published.crop_probability):
        return _NO_CROP
    zoom = sampler.draw_uniform(1, CONFIG.published.max_zoom)
    zoomed_width, zoomed_height = round(size.width * zoom), round(size.height * zoom)
    left = round(sampler.draw_uniform(0, 1) * (zoomed_width - size.width))
    top = round(sampler.draw_uniform(0, 1) * (zoomed_height - size.height))
    return zoomed_width / size.width, zoomed_height / size.height, left, top


def _apply_homographies(homographies: Tensor, points: Tensor) -> Tensor:
    """Transform (frame_count, 2, height, width) `points` by (frame_count, 3, 3) `homographies`."""
    x_column, y_column, offset = homographies[..., None, None].unbind(2)
    homogeneous = x_column * points[:, :1] + y_column * points[:, 1:] + offset
    return homogeneous[:, :2] / homogeneous[:, 2:]


class BatchBuilder:
    def __init__(self, footage: Footage, device: torch.device) -> None:
        self._device = device
        self._size = Size(*footage.description.size)
        self._frames = footage.frames
        if device.type == "cuda" and self._frames.nbytes < CONFIG.gpu_memory_fraction * torch.cuda.mem_get_info()[0]:
            self._frames = self._frames.to(device)

        to_canvas = np.reshape(footage.description.to_canvas, (-1, 3, 3))
        next_to_canvas = np.concatenate([to_canvas[1:], to_canvas[-1:]])
        self._to_canvas = torch.tensor(to_canvas, dtype=torch.float32, device=device)
        self._to_next_frame = torch.tensor(
            np.linalg.inv(next_to_canvas) @ to_canvas, dtype=torch.float32, device=device
        )
        self._times = torch.linspace(-1, 1, len(to_canvas), device=device)

        columns, rows = (torch.arange(side, device=device) + 0.5 for side in self._size)
        self._pixel_centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
        self._half_size = torch.tensor(self._size, device=device)[:, None, None] / 2

    def build(self, groups: Sequence[Sequence[int]], sampler: RandomSampler | None = None) -> Batch:
        """Concatenate `groups` of frame indices. With a `sampler`, each group gets one random zoom and crop."""
        crops: list[_Crop] = []
        for group in groups:
            crops += [_sample_crop(self._size, sampler)] * len(group)
        scales, offsets = torch.tensor(crops, dtype=torch.float32, device=self._device)[..., None, None].split(2, 1)
        frame_indices = [index for group in groups for index in group]
        frames = self._frames[frame_indices].to(self._device).float()
        indices = torch.tensor(frame_indices, device=self._device)

        source_centres = (self._pixel_centres + offsets) / scales
        frame_coordinates = source_centres / self._half_size - 1
        source_pixels = source_centres - 0.5  # the homographies have pixel centres at whole numbers
        frames = sample_bilinear(frames, frame_coordinates)
        return Batch(
            colours=frames[:, COLOURS],
            masks=frames[:, MASKS],
            flow=frames[:, FLOW] * scales,
            flow_confidence=frames[:, FLOW_CONFIDENCE],
            camera_flow=(_apply_homographies(self._to_next_frame[indices], source_pixels) - source_pixels) * scales,
            canvas_coordinates=_apply_homographies(self._to_canvas[indices], source_pixels),
            frame_coordinates=frame_coordinates,
            times=self._times[indices],
        )
