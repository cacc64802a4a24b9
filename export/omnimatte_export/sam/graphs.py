"""The four components of SAM 2.1's video model (Ravi et al., 2024), as stateless networks with a batch size of 1."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PADDING_LABEL = 4


class SamGraph(nn.Module):
    """Shares the weights of `sam`, a `transformers.Sam2VideoModel`."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.sam = sam


def _to_tokens(features: Tensor) -> Tensor:
    """Convert (..., channels, height, width) to (..., height * width, channels)."""
    return features.flatten(-2).transpose(-1, -2)


def _get_token_indices(features: Tensor) -> Tensor:
    """Return (height * width, 2): each token's column and row."""
    rows, columns = (torch.arange(side, dtype=torch.float32) for side in features.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)


def _get_token_coordinates(features: Tensor, offset: float) -> Tensor:
    """Return (height * width, 2): each token's x and y in [0, 1], at `offset` within its cell."""
    indices = _get_token_indices(features)
    return (indices + offset) / (indices[-1:] + 1)


def _compute_sinusoid_angles(values: Tensor, channel_count: int) -> Tensor:
    """Return (..., channel_count) angles. Each frequency occurs twice, for its sine and its cosine."""
    return values[..., None] * 10000 ** (-(torch.arange(channel_count) // 2 * 2) / channel_count)


def _compute_position_encoding(features: Tensor, channel_count: int) -> Tensor:
    """Return (height * width, channel_count): the sinusoidal encoding of each token's y and x."""
    angles = _compute_sinusoid_angles(_get_token_coordinates(features, 1).flip(-1) * (2 * torch.pi), channel_count // 2)
    cosine_phases = torch.arange(channel_count // 2) % 2 * (torch.pi / 2)
    return torch.sin(angles + cosine_phases).flatten(1)


def _compute_fourier_features(coordinates: Tensor, embedding: Any) -> Tensor:
    """Encode (count, 2) `coordinates`, in [0, 1], by the random frequencies of `embedding`."""
    angles = (2 * coordinates - 1) @ embedding.positional_embedding * (2 * torch.pi)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _project_even_and_odd(layer: nn.Linear, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Return the even and the odd output channels of `layer`, which the rotary encoding rotates in pairs."""
    even, odd = (functional.linear(tokens, layer.weight[parity::2], layer.bias[parity::2]) for parity in (0, 1))
    return even, odd


class ImageEncoder(SamGraph):
    """Maps a (1, 3, side, side) display-encoded image in [0, 1] to features at strides 4, 8 and 16."""

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        encoder, decoder = self.sam.vision_encoder, self.sam.mask_decoder
        mean, deviation = (torch.tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_DEVIATION))
        stages = encoder.backbone((image - mean) / deviation).intermediate_hidden_states
        lateral_convolutions = list(encoder.neck.convs)[::-1]
        fine, middle, coarse, coarsest = (
            lateral_convolutions[index](stage.permute(0, 3, 1, 2)) for index, stage in enumerate(stages)
        )
        coarse = coarse + functional.interpolate(coarsest, scale_factor=2.0)
        return decoder.conv_s0(fine), decoder.conv_s1(middle), coarse


class MemoryAttention(SamGraph):
    """Conditions a frame's coarse features on an object's memories and object pointers."""

    def forward(self, coarse: Tensor, memories: Tensor, slots: Tensor, pointers: Tensor, ages: Tensor) -> Tensor:
        """Return features of the shape of `coarse`, which is (1, 256, rows, columns).

        `memories` is (1, memory_count, 64, rows, columns). For each, `slots` has 0 for the previous frame, 1 for the
        one before, and 6 for a prompted frame. `pointers` is (1, pointer_count, 256), and `ages` has their normalised
        distances in time.
        """
        sam, attention = self.sam, self.sam.memory_attention
        width, memory_width = coarse.shape[1], memories.shape[2]
        rotary_angles = (_get_token_indices(coarse)[..., None] * attention.rotary_emb.inv_freq).flatten(1)
        cosine, sine = rotary_angles.cos(), rotary_angles.sin()

        def project_with_rotary(layer: nn.Linear, tokens: Tensor) -> Tensor:
            even, odd = _project_even_and_odd(layer, tokens)
            return torch.cat([even * cosine - odd * sine, odd * cosine + even * sine], -1)

        def apply_attention(block: Any, tokens: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            weights = torch.softmax((project_with_rotary(block.q_proj, tokens) * block.scaling) @ keys.T, -1)
            # The weights sum to 1, so the values can be projected after mixing, while they are a quarter as wide.
            return block.o_proj(block.v_proj(weights @ values))

        memory_tokens = _to_tokens(memories[0])
        slot_encoding = sam.memory_temporal_positional_encoding[:, 0][slots[0]]
        encoded_memories = memory_tokens + _compute_position_encoding(coarse, memory_width) + slot_encoding

        pointer_tokens = pointers[0].unflatten(1, (-1, memory_width))
        age_angles = _compute_sinusoid_angles(ages[0], width // 2)
        age_encoding = torch.cat([age_angles.sin(), age_angles.cos()], -1)
        encoded_pointers = pointer_tokens + sam.temporal_positional_encoding_projection_layer(age_encoding)[:, None]
        values = torch.cat([memory_tokens.flatten(0, 1), pointer_tokens.flatten(0, 1)])

        tokens = _to_tokens(coarse[0]) + 0.1 * _compute_position_encoding(coarse, width)
        for layer in attention.layers:
            normalised = layer.layer_norm1(tokens)
            keys = project_with_rotary(layer.self_attn.k_proj, normalised)
            tokens = tokens + apply_attention(layer.self_attn, normalised, keys, normalised)

            cross_attention = layer.cross_attn_image
            memory_keys = project_with_rotary(cross_attention.k_proj, encoded_memories)
            pointer_keys = torch.cat(_project_even_and_odd(cross_attention.k_proj, encoded_pointers), -1)
            keys = torch.cat([memory_keys.flatten(0, 1), pointer_keys.flatten(0, 1)])
            tokens = tokens + apply_attention(cross_attention, layer.layer_norm2(tokens), keys, values)

            tokens = tokens + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(tokens))))
        return attention.layer_norm(tokens).T.reshape(coarse.shape)


class MaskDecoder(SamGraph):
    """Returns four candidates' mask logits at stride 4, predicted IoUs and object pointers, and a presence logit."""

    def forward(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, points: Tensor, labels: Tensor, prior: Tensor, flags: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`flags` is (1, 2): 1 if `coarse` is conditioned on memories, and 1 if `prior` holds a mask's logits.

        `points` is (1, point_count, 2) in [0, 1]. Their `labels` are 0 to exclude, 1 to include, 2 and 3 for the
        corners of a box, and 4 for padding.
        """
        sam, prompt_encoder, decoder = self.sam, self.sam.prompt_encoder, self.sam.mask_decoder
        label_embeddings = torch.cat([prompt_encoder.point_embed.weight, prompt_encoder.not_a_point_embed.weight])
        point_encoding = _compute_fourier_features(points[0], prompt_encoder.shared_embedding)
        point_tokens = point_encoding * (labels[0, :, None] < _PADDING_LABEL) + label_embeddings[labels[0]]
        output_tokens = [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
        queries = torch.cat([*output_tokens, point_tokens])

        has_memory, has_prior = flags[0, 0], flags[0, 1]
        no_memory_embedding = (1 - has_memory) * sam.no_memory_embedding[0, 0]
        no_prior_embedding = (1 - has_prior) * prompt_encoder.no_mask_embed.weight[0]
        default_embedding = no_memory_embedding + no_prior_embedding
        features = coarse + has_prior * prompt_encoder.mask_embed(prior) + default_embedding[:, None, None]
        position_encoding = _compute_fourier_features(_get_token_coordinates(coarse, 0.5), sam.shared_image_embedding)
        tokens, image_tokens = decoder.transformer(
            queries[None, None], features, position_encoding.T.reshape(coarse.shape), None
        )

        upscaled = decoder.upscale_conv1(image_tokens[0].transpose(1, 2).reshape(coarse.shape)) + middle
        upscaled = decoder.upscale_conv2(decoder.activation(decoder.upscale_layer_norm(upscaled))) + fine
        upscaled = decoder.activation(upscaled)
        presence_token, iou_token, mask_tokens = tokens[:, 0, 0], tokens[:, 0, 1], tokens[:, 0, 2:6]
        hypernetworks = decoder.output_hypernetworks_mlps
        kernels = torch.stack([network(mask_tokens[:, index]) for index, network in enumerate(hypernetworks)], 1)
        masks = (kernels @ upscaled.flatten(2)).unflatten(2, upscaled.shape[2:])
        presence = decoder.pred_obj_score_head(presence_token)
        pointers = torch.where(presence[..., None] > 0, sam.object_pointer_proj(mask_tokens), sam.no_object_pointer)
        return masks, decoder.iou_prediction_head(iou_token), pointers, presence


class MemoryEncoder(SamGraph):
    """Returns a frame's memory of one object, and its mask downsampled as a `prior` for `MaskDecoder`."""

    def forward(self, coarse: Tensor, mask: Tensor, is_occluded: Tensor) -> tuple[Tensor, Tensor]:
        """`mask` is (1, 1, side, side) in [0, 1], at the image's size. `is_occluded` is (1, 1), and 0 or 1."""
        sam, encoder = self.sam, self.sam.memory_encoder
        logits = mask * sam.config.sigmoid_scale_for_mem_enc + sam.config.sigmoid_bias_for_mem_enc
        fused = encoder.memory_fuser(encoder.feature_projection(coarse) + encoder.mask_downsampler(logits))
        occlusion_embedding = is_occluded * sam.occlusion_spatial_embedding_parameter
        return encoder.projection(fused) + occlusion_embedding[..., None, None], sam.mask_downsample(mask)
