"""The silhouette network: its architecture, batches, loss and scores.

Its two outputs and targets are an object's visible core and its whole silhouette, occluded parts included.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from omnimatte.imaging import Size
from omnimatte.matting.silhouette import CHANNEL_COUNT, X_COORDINATE_CHANNEL, build_network_input
from torch import Tensor, nn
from torch.nn import functional

from omnimatte_export.config import CONFIG
from omnimatte_export.synthetic.assets import SceneSources
from omnimatte_export.synthetic.sampling import RandomSampler
from omnimatte_export.synthetic.stills import generate_still
from omnimatte_export.unet import Probabilities, UNet
from omnimatte_export.unet_training import TrainingConfig

WIDTHS = (16, 32, 48, 80, 112)
_RGB_OFFSETS = (0, 3, 6)  # the first input channels of the plate, the background and their difference
_RGB_CHANNEL_COUNT = 9
_CROP_SEARCH_STRIDE = 4  # in pixels, between the candidates for a crop's centre


def build_network() -> UNet:
    stem = nn.Sequential(
        nn.Conv2d(CHANNEL_COUNT, 32, 1),
        nn.ReLU(inplace=True),
        nn.Conv2d(32, WIDTHS[0], 3, padding=1),
        nn.ReLU(inplace=True),
    )
    return UNet(stem, WIDTHS, nn.Conv2d(WIDTHS[0], 2, 3, padding=1))


def generate_examples(sampler: RandomSampler, scene_sources: SceneSources, size: Size) -> tuple[Tensor, Tensor]:
    """Return the network input and the targets for every object of one new still.

    They are bfloat16 (object_count, CHANNELS, height, width), and float16 (object_count, 2, height, width) in [0, 1].
    """
    still = generate_still(sampler, scene_sources, size)
    network_input = np.array(
        [build_network_input(still.inputs, object_index) for object_index in range(len(still.true_alphas))]
    )
    return torch.from_numpy(network_input).bfloat16(), torch.from_numpy(still.true_alphas).half()


class BatchSampler:
    """A `BatchFunction` of augmented crops of recently generated stills."""

    def __init__(self, scene_sources: SceneSources, config: TrainingConfig) -> None:
        self._scene_sources, self._config = scene_sources, config
        window_size = config.resources.scale_cache_size(CONFIG.silhouette.cached_still_count)
        self._get_still = lru_cache(window_size * 3 // 2)(self._generate_still)

    def _generate_still(self, still_index: int) -> tuple[Tensor, Tensor]:
        return generate_examples(
            RandomSampler(self._config.seed, 0, still_index), self._scene_sources, self._config.frame_size
        )

    def _sample_example(self, sampler: RandomSampler, step: int) -> tuple[Tensor, Tensor]:
        tuning = CONFIG.silhouette
        still_index = self._config.resources.sample_example_index(
            sampler, step, tuning.new_stills_per_step, tuning.cached_still_count
        )
        still_inputs, still_targets = self._get_still(still_index)
        object_index = sampler.draw_integer(len(still_inputs))
        network_input, targets = still_inputs[object_index], still_targets[object_index]

        rgb_order = (0, 1, 2) if sampler.draw_bool(0.5) else sampler.rng.permutation(3)
        channels = [offset + int(channel) for offset in _RGB_OFFSETS for channel in rgb_order]
        channels += range(_RGB_CHANNEL_COUNT, CHANNEL_COUNT)

        # The engine crops around the object too.
        visible_mask = targets[0, ::_CROP_SEARCH_STRIDE, ::_CROP_SEARCH_STRIDE].numpy() > 0.5
        crop_size = tuning.crop_sizes[step % len(tuning.crop_sizes)]
        crop = sampler.draw_crop(visible_mask + 1e-9, _CROP_SEARCH_STRIDE, crop_size, tuning.crop_jitter).slices
        network_input, targets = network_input[:, *crop].index_select(0, torch.tensor(channels)), targets[:, *crop]

        if sampler.draw_bool(0.5):
            network_input, targets = network_input.flip(-1), targets.flip(-1)
            network_input[X_COORDINATE_CHANNEL] *= -1
        return network_input, targets

    def __call__(self, step: int, example_indices: Iterable[int]) -> list[Tensor]:
        examples = [
            self._sample_example(RandomSampler(self._config.seed, 1, step, index), step) for index in example_indices
        ]
        return [torch.stack(tensors) for tensors in zip(*examples, strict=True)]


def compute_loss(logits: Tensor, network_input: Tensor, targets: Tensor) -> Tensor:
    """`logits` and `targets`, in [0, 1], are float32 (batch, 2, height, width)."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    core_cross_entropy, whole_cross_entropy = cross_entropy.mean((0, 2, 3))
    core_l1 = (logits[:, 0].sigmoid() - targets[:, 0]).abs().mean()
    tuning = CONFIG.silhouette
    return tuning.core_cross_entropy_weight * core_cross_entropy + tuning.core_l1_weight * core_l1 + whole_cross_entropy


@torch.no_grad()
def compute_scores(network: UNet, scene_sources: SceneSources, size: Size, still_count: int) -> dict[str, float]:
    """Return absolute errors as % of the objects' area, on stills from a random stream that training never uses."""
    errors, areas = [], []
    for still_index in range(still_count):
        network_input, targets = generate_examples(RandomSampler(0, 2, still_index), scene_sources, size)
        errors.append((Probabilities(network)(network_input.float()) - targets).abs().sum((0, 2, 3)))
        areas.append(targets.float().sum((0, 2, 3)))
    core_error, whole_error = (100 * torch.stack(errors).sum(0) / torch.stack(areas).sum(0)).tolist()
    return {"core_error": round(core_error, 1), "whole_error": round(whole_error, 1)}
