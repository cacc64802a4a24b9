"""The survey network: its layers, batches, loss and scores."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from omnimatte.imaging import Array, Size, to_type
from omnimatte.matting import coarse_matte
from torch import Tensor, nn
from torch.nn import functional

from omnimatte_export.resources import TrainingResources
from omnimatte_export.survey import masks, scenes
from omnimatte_export.synthetic import subjects
from omnimatte_export.synthetic.assets import Assets
from omnimatte_export.synthetic.sampling import RandomSampler
from omnimatte_export.unet import Probabilities, UNet

LEARNING_RATE = 1.5e-3
_LEVEL_WIDTHS = (24, 40, 56, 72)  # channels
_STILL_SIZE = Size(128, 128)
# Generating a still costs more than a training step on it, so each is used several times, flipped and recoloured.
_NEW_STILLS_PER_STEP, _CACHED_STILL_COUNT = 2, 1200
_STILLS_PER_SUBJECT, _CACHED_SUBJECT_COUNT = 6, 400
_HOLE_WEIGHT = 0.7  # the extra loss weight of opaque pixels inside the rough mask, where an error is a hole
_MASK_CHANNEL = 13  # of the network's input
_OUTPUT_COUNT = 3
_SUBJECT_STREAM, _STILL_STREAM, _AUGMENTATION_STREAM = range(3)  # of random numbers


def build_network() -> UNet:
    """The network works at half size and below: a strided convolution halves its input, and a pixel shuffle ends it."""
    stem = nn.Sequential(
        nn.Conv2d(coarse_matte.CHANNEL_COUNT, 48, 2, stride=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(48, _LEVEL_WIDTHS[0], 1),
        nn.ReLU(inplace=True),
    )
    head = nn.Sequential(nn.Conv2d(_LEVEL_WIDTHS[0], 4 * _OUTPUT_COUNT, 3, padding=1), nn.PixelShuffle(2))
    return UNet(stem, _LEVEL_WIDTHS, head)


class BatchSampler:
    """A `BatchFunction` of augmented, recently generated stills."""

    def __init__(self, assets: Assets, resources: TrainingResources, *seed: int) -> None:
        self._assets, self._resources, self._seed = assets, resources, seed
        subject_cache_size = 2 * _CACHED_SUBJECT_COUNT + _CACHED_STILL_COUNT // _STILLS_PER_SUBJECT
        self._get_subject = lru_cache(subject_cache_size)(self._generate_subject)
        self._get_still = lru_cache(resources.scale_cache_size(_CACHED_STILL_COUNT) * 3 // 2)(self.generate_still)

    def _generate_subject(self, subject_index: int) -> Array:
        sampler = RandomSampler(*self._seed, _SUBJECT_STREAM, subject_index)
        return to_type(subjects.generate_subject(sampler, self._assets, translucent_probability=0.4), np.float16)

    def generate_still(self, still_index: int) -> Array:
        """Return float16 (CHANNEL_COUNT + 1, height, width): the network's input, then the true alpha in [0, 1]."""
        sampler = RandomSampler(*self._seed, _STILL_STREAM, still_index)
        newest_subject_index = still_index // _STILLS_PER_SUBJECT + 16

        def sample_subject() -> Array:
            age = sampler.draw_integer(min(newest_subject_index, _CACHED_SUBJECT_COUNT))
            return self._get_subject(newest_subject_index - age)

        while True:  # until the mask has both a foreground and a background
            if sampler.draw_bool(0.12):
                still = scenes.generate_figure_still(sampler, self._assets, _STILL_SIZE)
            else:
                still = scenes.generate_collage_still(sampler, self._assets, sample_subject, _STILL_SIZE)
            is_trimap = still.clean_plate is None and sampler.draw_bool(0.15)
            mask = (masks.simulate_trimap if is_trimap else masks.simulate_rough_mask)(sampler, still.alpha)
            if (mask > 0.6).mean() > 0.01 and (mask < 0.4).mean() > 0.04:
                break
        painted = 2 * mask - 1 if is_trimap else None
        network_input = coarse_matte.build_network_input(
            still.image, mask, painted, still.clean_plate, still.clean_confidence
        )
        return to_type(np.r_[network_input, still.alpha[None]], np.float16)

    def _sample_example(self, step: int, example_index: int) -> Array:
        sampler = RandomSampler(*self._seed, _AUGMENTATION_STREAM, step, example_index)
        still_index = self._resources.sample_example_index(sampler, step, _NEW_STILLS_PER_STEP, _CACHED_STILL_COUNT)
        rgb_order = sampler.rng.permutation(3) if sampler.draw_bool(0.4) else np.arange(3)
        channel_order = np.arange(coarse_matte.CHANNEL_COUNT + 1)
        for start in coarse_matte.RGB_START_CHANNELS:
            channel_order[start : start + 3] = start + rgb_order
        flipped_axes = tuple(axis for axis in (1, 2) if sampler.draw_bool(0.5))
        example = np.flip(self._get_still(still_index)[channel_order], flipped_axes)
        return example.mT if sampler.draw_bool(0.5) else example

    def __call__(self, step: int, example_indices: Iterable[int]) -> tuple[Tensor, Tensor]:
        """Return the network's input and the true alpha, float16 (batch, channels, height, width)."""
        examples = torch.from_numpy(np.array([self._sample_example(step, index) for index in example_indices]))
        return examples[:, :-1], examples[:, -1:]


def compute_loss(logits: Tensor, network_input: Tensor, alpha: Tensor) -> Tensor:
    """`logits` is float32 (batch, 3, height, width): of alpha, and of a pixel being not clear and being not opaque.

    `alpha` is the truth, float32 (batch, 1, height, width) in [0, 1].
    """
    targets = torch.cat([alpha, alpha > coarse_matte.MAX_CLEAR_ALPHA, alpha < coarse_matte.MIN_OPAQUE_ALPHA], 1)
    is_opaque, is_masked = 1 - targets[:, 2:], network_input[:, _MASK_CHANNEL, None] > 0.5
    weight = 1 + _HOLE_WEIGHT * is_opaque * is_masked
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    mean_cross_entropy = (cross_entropy * weight).mean((1, 2, 3))
    mean_alpha_error = ((logits[:, :1].sigmoid() - alpha).abs() * weight).mean((1, 2, 3))
    # Stills that cannot be matted would otherwise dominate the gradient.
    difficulty = (mean_alpha_error.detach() + 0.01).sqrt()
    return ((mean_cross_entropy + 2 * mean_alpha_error) / difficulty).mean()


@torch.no_grad()
def compute_scores(network: UNet, assets: Assets, still_count: int) -> dict[str, float]:
    """Return absolute errors as % of the objects' area, on stills from a random stream that training never uses."""
    validation_stills = BatchSampler(assets, TrainingResources(), 0, 1)
    error_sums, area = torch.zeros(2), torch.zeros(1)
    for still_index in range(still_count):
        still = torch.from_numpy(validation_stills.generate_still(still_index)[None]).float()
        network_input, alpha = still[:, :-1], still[:, -1]
        estimates = (network_input[:, _MASK_CHANNEL] + 1) / 2, Probabilities(network)(network_input)[:, 0]
        error_sums += torch.stack([(estimate - alpha).abs().sum() for estimate in estimates])
        area += alpha.sum()
    mask_error, alpha_error = (100 * error_sums / area).tolist()
    return {"mask_error": round(mask_error, 1), "alpha_error": round(alpha_error, 1)}
