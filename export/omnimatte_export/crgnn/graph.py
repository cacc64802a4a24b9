"""The fully connected graph over frames: equations 3 to 7.

The modules' attribute names are the keys of saved weights.
"""

from enum import StrEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from omnimatte_export.unet import zero_initialize

NODE_COUNT = 3  # the paper's K
_ROUND_COUNT = 3  # of message passing: the paper's T
# Channel counts.
_DETAIL_WIDTH, _STATE_WIDTH, _VALUE_WIDTH, _COMPARISON_WIDTH = 8, 32, 8, 16
_TAPS = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)]
_OFFSET_SCALE = 0.25  # pixels of a tap's displacement per unit of the predicted offset


class Aggregation(StrEnum):
    deformable = "deformable"
    non_local = "non-local"


class Node(NamedTuple):
    """One frame's `Features.state`, at 1/8 size, and `Features.detail`, at 1/2 size."""

    state: Tensor
    detail: Tensor


def _sample_at_offsets(image: Tensor, offsets: Tensor) -> Tensor:
    """Return (batch, channels * tap_count, height, width): `image` at each pixel plus each tap's offset; 0 outside.

    `offsets` is (batch, 2 * tap_count, height, width) in pixels: every tap's x, then every tap's y.
    """
    batch_size, channel_count, height, width = image.shape
    tap_count = offsets.shape[1] // 2
    x = (offsets[:, :tap_count] + torch.arange(width, device=image.device) + 0.5) * 2 / width - 1
    y = (offsets[:, tap_count:] + torch.arange(height, device=image.device)[:, None] + 0.5) * 2 / height - 1
    grid = torch.stack([x, y], -1).reshape(batch_size, tap_count, height * width, 2)
    samples = F.grid_sample(image, grid, align_corners=False)
    return samples.reshape(batch_size, channel_count * tap_count, height, width)


class DeformableAlignment(nn.Module):
    """Equations 4 and 5: a deformable convolution of the sending node, with offsets predicted from both nodes.

    A convolution of two concatenated nodes is a sum of two convolutions, so each node's term is computed once: `asks`
    gives the receiver's term (the query), and `answers` the sender's (the key).
    """

    taps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.asks = zero_initialize(nn.Conv2d(_STATE_WIDTH, 2 * len(_TAPS), 3, padding=1))
        self.answers = zero_initialize(nn.Conv2d(_STATE_WIDTH, 2 * len(_TAPS), 3, padding=1))
        self.values = nn.Conv2d(_STATE_WIDTH, _VALUE_WIDTH, 1)
        self.kernel = nn.Conv2d(_VALUE_WIDTH * len(_TAPS), _STATE_WIDTH, 1)
        self.register_buffer("taps", torch.tensor(_TAPS, dtype=torch.float32).T.reshape(1, -1, 1, 1), persistent=False)

    def forward(self, query: Tensor, key: Tensor, values: Tensor) -> Tensor:
        return self.kernel(_sample_at_offsets(values, self.taps + _OFFSET_SCALE * (query + key)))


class NonLocalAlignment(nn.Module):
    """Attention over every position (Wang et al., 2018), which the paper's Table 3 compares.

    `asks` computes the queries, and `answers` the keys.
    """

    def __init__(self) -> None:
        super().__init__()
        self.asks, self.answers, self.values = (nn.Conv2d(_STATE_WIDTH, _STATE_WIDTH // 2, 1) for _ in range(3))
        self.kernel = nn.Conv2d(_STATE_WIDTH // 2, _STATE_WIDTH, 1)

    def forward(self, query: Tensor, key: Tensor, values: Tensor) -> Tensor:
        query_tokens, key_tokens, value_tokens = (image.flatten(2).mT[:, None] for image in (query, key, values))
        attended = F.scaled_dot_product_attention(query_tokens, key_tokens, value_tokens)
        return self.kernel(attended.mT.reshape(values.shape))


class ConvGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Conv2d(2 * _STATE_WIDTH, 2 * _STATE_WIDTH, 1)
        self.candidate = nn.Conv2d(2 * _STATE_WIDTH, _STATE_WIDTH, 3, padding=1)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        reset_gate, update_gate = torch.sigmoid(self.gates(torch.cat([message, state], 1))).split(_STATE_WIDTH, 1)
        candidate = torch.tanh(self.candidate(torch.cat([message, reset_gate * state], 1)))
        return state + update_gate * (candidate - state)


def _average_tensors(tensors: list[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors)


class Graph(nn.Module):
    """Computes residual updates of the first frame's features, at 1/8 and 1/2 size. They are 0 before training.

    Unlike in the paper, the nodes are first aligned by the object's optical flow, and are also compared at 1/2 size:
    what changes once the object is aligned is background. Messages are averaged, so K may differ from training's.
    """

    def __init__(self, state_width: int, half_width: int, aggregation: Aggregation) -> None:
        super().__init__()
        self.enter = nn.Conv2d(state_width, _STATE_WIDTH, 1)
        self.compare = nn.Conv2d(2 * _DETAIL_WIDTH, _COMPARISON_WIDTH, 3, padding=1)
        self.summarise = nn.Conv2d(_COMPARISON_WIDTH, _STATE_WIDTH, 4, stride=4)
        self.align = DeformableAlignment() if aggregation == Aggregation.deformable else NonLocalAlignment()
        self.aggregate = nn.Conv2d(2 * _STATE_WIDTH, _STATE_WIDTH, 1)
        self.reduce = nn.Conv2d(_STATE_WIDTH, _STATE_WIDTH, 1)
        self.update = ConvGru()
        self.to_state = zero_initialize(nn.Conv2d(_STATE_WIDTH, state_width, 1))
        self.to_detail = zero_initialize(nn.Conv2d(_COMPARISON_WIDTH, half_width, 1))

    def _compare_details(self, target: Tensor, neighbour: Tensor) -> Tensor:
        """Both are `Features.detail`. The neighbour's is warped, so its channel of ones is 0 outside its frame."""
        is_valid = neighbour[:, -1:]
        difference = neighbour - target * is_valid
        colour_change = difference[:, :3].abs()
        compressed_change = 3 * colour_change / (colour_change + 0.04) - is_valid
        scaled_differences = [4 * difference[:, :3], 2 * difference[:, 3:7]]
        features = torch.cat([compressed_change, *scaled_differences, 2 * target[:, 3:7] - 1, neighbour[:, 6:]], 1)
        return torch.relu(self.compare(features))

    def _propagate_messages(self, states: list[Tensor], receiver_count: int) -> list[Tensor]:
        """Return the first `receiver_count` states after one round of messages from all other nodes."""
        keys_and_values = [(self.align.answers(state), self.align.values(state)) for state in states]
        updated_states = []
        for receiver_index, state in enumerate(states[:receiver_count]):
            query, messages = self.align.asks(state), []
            for sender_index, (key, values) in enumerate(keys_and_values):
                if sender_index != receiver_index:
                    aligned = self.align(query, key, values)
                    messages.append(torch.relu(self.aggregate(torch.cat([aligned, state], 1))))
            updated_states.append(self.update(self.reduce(_average_tensors(messages)), state))
        return updated_states

    def forward(self, nodes: list[Node], flows: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each of `flows` is (batch, 2, height / 2, width / 2) in half-size pixels, from the first node to another."""
        target, neighbours = nodes[0], list(zip(nodes[1:], flows, strict=True))
        comparisons = [
            self._compare_details(target.detail, _sample_at_offsets(node.detail, flow)) for node, flow in neighbours
        ]
        mean_comparison = _average_tensors(comparisons)
        embeddings = [self.enter(target.state)]
        for node, flow in neighbours:
            embeddings.append(_sample_at_offsets(self.enter(node.state), F.avg_pool2d(flow, 4) / 4))
        states = [
            torch.tanh(0.5 * embedding + self.summarise(comparison))
            for embedding, comparison in zip(embeddings, [mean_comparison, *comparisons], strict=True)
        ]
        for _ in range(_ROUND_COUNT - 1):
            states = self._propagate_messages(states, len(states))
        (target_state,) = self._propagate_messages(states, 1)
        return 4 * self.to_state(target_state), 2 * self.to_detail(mean_comparison)
