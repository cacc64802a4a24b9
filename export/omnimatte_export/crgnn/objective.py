"""The batches and the loss of one training stage: equation 10, or in the last stage equations 12 and 14."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import lru_cache

import numpy as np
import torch
from omnimatte.imaging import Array, Size
from torch import Tensor

from omnimatte_export.crgnn.adaptation import (
    Discriminator,
    NewBackgrounds,
    compute_consistency_loss,
    make_discriminator_pair,
)
from omnimatte_export.crgnn.config import STAGES, CrgnnTrainingConfig, TrainingStage, Variant
from omnimatte_export.crgnn.examples import (
    AUGMENTATION_COUNT,
    Example,
    ExampleGenerator,
    list_frame_offsets,
    stack_examples,
)
from omnimatte_export.crgnn.graph import NODE_COUNT
from omnimatte_export.crgnn.losses import compute_supervised_loss
from omnimatte_export.crgnn.network import PLATE_CHANNELS, Crgnn, NetworkInputs, to_linear
from omnimatte_export.crgnn.training_data import TrainingData
from omnimatte_export.gradients import enable_mixed_precision
from omnimatte_export.resources import DEFAULT_BATCH_SIZE
from omnimatte_export.synthetic.sampling import RandomSampler

_REAL_CLIP_COUNT = 2  # in half a batch
# Generating an example costs as much as a training step on it, so it is reused, augmented, over a window of steps.
_USES_PER_EXAMPLE, _REUSE_STEP_COUNT = 4, 160
_MAX_PAN_PIXELS = 6  # per frame, of a new background
_EXAMPLE_STREAM, _ADAPTATION_STREAM, _BATCH_STREAM = range(3)  # of random numbers


class Objective:
    def __init__(
        self,
        network: Crgnn,
        discriminator: Discriminator,
        data: TrainingData,
        config: CrgnnTrainingConfig,
        stage: TrainingStage,
    ) -> None:
        self._network, self._discriminator = network, discriminator
        self._stage, self._resources = stage, config.resources
        self._device = next(network.parameters()).device
        self._seed = (config.seed, STAGES.index(stage))
        self._generator = ExampleGenerator(data, *self._seed)
        self._has_footage = bool(data.footage)

        is_adaptation = stage == STAGES[-1]
        self.uses_graph = stage.clip_count > 0 and config.variant != Variant.baseline
        self.uses_discriminator = is_adaptation and config.variant == Variant.discriminator
        self._uses_consistency = is_adaptation and config.variant in (Variant.consistency, Variant.discriminator)

        window_steps = config.resources.scale_cache_size(_REUSE_STEP_COUNT)
        cache_size = 3 * (stage.clip_count + stage.still_count) * window_steps // _USES_PER_EXAMPLE
        self._get_example = lru_cache(cache_size)(self._generate_example)

    def _generate_example(self, example_index: int, node_count: int, new_per_step: float) -> Example:
        sampler = RandomSampler(*self._seed, _EXAMPLE_STREAM, example_index, node_count)
        first_step = int(example_index / new_per_step)
        example = self._generator.generate_labelled(sampler, first_step, self._stage.crop_side, node_count)
        return example if self.uses_graph else example.drop_neighbours()

    def build_batch(self, step: int, batch_indices: Iterable[int]) -> Sequence[Tensor]:
        """A `BatchFunction`. Return the targets, and then the fields of `NetworkInputs`."""
        batch_indices = list(batch_indices)
        sampler, examples = RandomSampler(*self._seed, _BATCH_STREAM, step, *batch_indices), []
        for node_count, half_batch_count in ((NODE_COUNT, self._stage.clip_count), (1, self._stage.still_count)):
            new_per_step = 2 * half_batch_count / _USES_PER_EXAMPLE
            window_size = int(new_per_step * _REUSE_STEP_COUNT)
            for _ in range(math.ceil(2 * half_batch_count * len(batch_indices) / DEFAULT_BATCH_SIZE)):
                example_index = self._resources.sample_example_index(sampler, step, new_per_step, window_size)
                example = self._get_example(example_index, node_count, new_per_step)
                examples.append(example.augment(sampler.draw_integer(AUGMENTATION_COUNT)))
        inputs, targets = stack_examples(examples)
        return targets, *inputs

    def _sample_footage(self, sampler: RandomSampler, node_count: int) -> NetworkInputs:
        crop_side = self._stage.crop_side
        examples = [self._generator.sample_unlabelled(sampler, crop_side, node_count) for _ in range(_REAL_CLIP_COUNT)]
        inputs, _ = stack_examples(examples)
        return NetworkInputs(*(tensor.to(self._device) for tensor in inputs))

    def _generate_backgrounds(self, sampler: RandomSampler, step: int, inputs: NetworkInputs) -> NewBackgrounds:
        crop_side = self._stage.crop_side
        canvas_side = crop_side + 2 * _MAX_PAN_PIXELS

        def generate_panning_clip() -> list[Array]:
            canvas = self._generator.generate_background(sampler, step, Size(canvas_side, canvas_side))
            velocity = sampler.rng.integers(-_MAX_PAN_PIXELS, _MAX_PAN_PIXELS + 1, 2)
            corners = [_MAX_PAN_PIXELS + velocity * frame_offset for frame_offset in list_frame_offsets(NODE_COUNT)]
            return [canvas[top : top + crop_side, left : left + crop_side] for left, top in corners]

        clips = torch.from_numpy(np.array([generate_panning_clip() for _ in inputs.fine], np.float32))
        frames = clips.permute(1, 0, 4, 2, 3).contiguous().to(self._device)  # (K, batch, 3, height, width)
        return NewBackgrounds(frames[0], frames[1:, : inputs.clip_count])

    def compute_loss(self, step: int, part_index: int, targets: Tensor, *input_tensors: Tensor) -> Tensor:
        """Return the loss of one part of a step's batch, from the tensors of `build_batch`."""
        inputs = NetworkInputs(*input_tensors)
        # Mixed precision is too coarse for the graph.
        with nullcontext() if self._stage.clip_count else enable_mixed_precision(self._device):
            prediction = self._network(inputs)
        loss = compute_supervised_loss(prediction, inputs.fine, targets)
        if not self._uses_consistency:
            return loss

        sampler = RandomSampler(*self._seed, _ADAPTATION_STREAM, step, part_index)
        backgrounds = self._generate_backgrounds(sampler, step, inputs)
        loss = loss + compute_consistency_loss(self._network, inputs, prediction, backgrounds, targets)
        # Without footage, the discriminator takes the generated plates as real.
        fake_background = backgrounds.target
        if self._has_footage:
            inputs = self._sample_footage(sampler, NODE_COUNT)
            prediction = self._network(inputs)
            backgrounds = self._generate_backgrounds(sampler, step, inputs)
            loss = loss + compute_consistency_loss(self._network, inputs, prediction, backgrounds, None)
            fake_background = to_linear(self._sample_footage(sampler, 1).fine[:, PLATE_CHANNELS])
        if self.uses_discriminator:
            pair = make_discriminator_pair(sampler, prediction, inputs.fine, fake_background)
            loss = loss + self._discriminator.compute_generator_loss(pair)
            loss = loss + self._discriminator.compute_discriminator_loss(pair)
        return loss
