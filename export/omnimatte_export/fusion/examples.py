"""Training examples: the source frames that the engine aligns for a generated clip, and the true background.

An example is float16 (source_count + 3, ROW_CHANNEL_COUNT, CROP_SIDE, CROP_SIDE). It has a row for each source frame,
then one each for the target frame, the smooth fill and the ground truth. Only the sources have features.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Literal

import numpy as np
from omnimatte.background import clean_plate, fusion, fusion_features, reduction, sources, weights
from omnimatte.background.alignment import Target
from omnimatte.background.robust_average import Candidate, compute_robust_weights
from omnimatte.execution.stages import LazyFrameSequence
from omnimatte.imaging import Array, Box, Size, blur, dilate, encode_log, linstep, mix, resize, to_grey, to_type
from omnimatte.inference import runtime
from omnimatte.motion import chain, overlays, tracking
from omnimatte.motion.camera import Camera
from omnimatte.presets.settings import Settings
from omnimatte.separation import history
from omnimatte.separation.mattes import EffectMattes

from omnimatte_export.fusion.config import CONFIG
from omnimatte_export.synthetic.assets import SceneSources
from omnimatte_export.synthetic.clips import SyntheticClip, generate_clip
from omnimatte_export.synthetic.sampling import RandomSampler

CROP_SIDE = 96
# The channels of a row.
COLOUR = slice(0, 3)  # linear RGB
WEIGHT = 3  # in the robust average, in [0, 1]; in the ground truth's row, each pixel's weight in the loss
FEATURES = slice(4, None)  # the half-size network input, four channels in one; infinite in the ground truth's row
ROW_CHANNEL_COUNT = 4 + fusion_features.CHANNEL_COUNT // 4
SOURCE_ROWS = slice(0, -3)
_PROXY_SCALE, _PROXY_STRIDE = 2 / 3, 16
_EFFECT_SUPPORT_RANGE = (0.3, 0.6)  # of the effect probability


def _simulate_effect_mattes(sampler: RandomSampler, truths: Sequence[Array], proxy_size: Size) -> list[EffectMattes]:
    """Degrade each frame's true mattes as the separator might: blurred, partly missed, with shadows too light."""
    tuning = CONFIG.matte_error
    miss_threshold = sampler.draw_uniform(*tuning.miss_threshold_range)
    shadow_gain = sampler.draw_uniform(*tuning.shadow_gain_range)
    blur_sigma = sampler.draw_uniform(*tuning.blur_sigma_range)
    mattes = []
    for truth in truths:
        effect, shadow, opacity, light = (
            np.array([blur(resize(matte, proxy_size), blur_sigma) for matte in object_mattes])
            for object_mattes in truth[:, :4].astype(np.float32).swapaxes(0, 1)
        )
        effect *= sampler.draw_blobs(proxy_size, tuning.miss_cell_pixels, miss_threshold)
        shadow *= (
            np.exp(tuning.shadow_noise * sampler.draw_noise(proxy_size, tuning.shadow_noise_cell_pixels)) * shadow_gain
        )
        mattes.append(EffectMattes(effect, shadow, opacity, light, 0 * effect, 0 * effect))
    return mattes


def _build_background_inputs(
    sampler: RandomSampler, generated: SyntheticClip, fuse_sources: fusion.FusionFunction
) -> clean_plate.BackgroundInputs:
    """Run the stages that precede background reconstruction, with simulated effect mattes."""
    colours, settings = generated.colours, Settings()
    size, frame_indices = Size.from_image(colours[0]), range(len(colours))
    proxy_size = size.scale(_PROXY_SCALE, _PROXY_STRIDE)
    proxies = [resize(colour, proxy_size) for colour in colours]
    # The engine's last mask is that of the protected objects.
    masks = [np.array([resize(mask, proxy_size) for mask in (*stack, 0 * stack[0])]) for stack in generated.masks]
    exclusion_masks = (
        np.maximum(masks[index].max(0), overlays.find_black_bars(proxies[index])) for index in frame_indices
    )
    camera = Camera(tracking.track_sequence(zip(proxies, exclusion_masks, strict=True)), len(frame_indices), [])
    mattes = _simulate_effect_mattes(sampler, [generated.true_mattes[index] for index in frame_indices], proxy_size)
    effect_supports = [linstep(matte.probability.max(0), *_EFFECT_SUPPORT_RANGE) for matte in mattes]
    overlay_masks = [
        overlays.find_overlays(proxies, frame_indices, index, camera.get_homography) for index in frame_indices
    ]
    reduced_frames = [reduction.reduce_image(colour, size) for colour in colours]

    frame_weights, proxy_textures, textures = [], [], []
    for index in frame_indices:
        residual = resize(
            encode_log(to_grey(colours[index])) - encode_log(to_grey(generated.true_backgrounds[index])), proxy_size
        )
        frame_weights.append(weights.compute_weight_map(masks[index], overlay_masks[index], mattes[index], residual))
        flow_weight = history.compute_background_weight(masks[index], overlay_masks[index], effect_supports[index])
        proxy_textures.append(chain.FlowInput.from_colour(proxies[index], flow_weight))
        textures.append(reduction.make_flow_input(reduced_frames[index], frame_weights[index], size))
    thumbnails = [sources.make_thumbnail(channels[..., weights.WEIGHT]) for channels in frame_weights]

    @cache
    def estimate_flow(index: int) -> Array:
        pair, to_next = slice(index, index + 2), camera.get_homography(index, index + 1)
        holes = weights.find_flow_holes(frame_weights[pair], overlay_masks[index])
        proxy_flow = chain.estimate_flow_pair(proxy_textures[index], proxy_textures[index + 1], to_next)
        return reduction.refine_proxy_flow(proxy_flow, textures[pair], to_next, holes, size)

    return clean_plate.BackgroundInputs(
        size=size,
        proxy_size=proxy_size,
        camera=camera,
        read_box=lambda index, box: colours[index][box.slices].copy(),  # type: ignore[index]  # no clean frames
        reduced_colours=reduced_frames,
        weight_maps=frame_weights,
        masks=masks,
        get_effect_support=effect_supports.__getitem__,
        flow_pairs=LazyFrameSequence(estimate_flow),
        get_far_frames=lambda index: sources.choose_far_frames(
            index, camera, proxy_size, thumbnails, settings.background_frames // 2, settings.nearness
        ),
        get_nearness=lambda: settings.nearness,
        fuse=fuse_sources,
    )


def _add_outlier(sampler: RandomSampler, target: Target, candidate: Candidate) -> Candidate:
    """Paint blobs of recoloured, and perhaps shifted, texture into one source frame."""
    tuning, size, colour = CONFIG.outlier, target.box.size, candidate.alignment.colour
    cell_pixels = sampler.draw_log_uniform(*tuning.cell_pixels_range)
    alpha = sampler.draw_blobs(size, cell_pixels, sampler.draw_uniform(*tuning.threshold_range))
    alpha *= 1 - target.confidence * sampler.draw_bool(tuning.hole_only_probability)
    texture = colour if sampler.draw_bool(0.5) else np.roll(colour, sampler.draw_integer(size.width), 1)
    texture = (
        texture
        * sampler.draw_tint(sampler.draw_uniform(0, tuning.max_tint))
        * sampler.draw_log_uniform(*tuning.gain_range)
    )
    return candidate._replace(alignment=candidate.alignment._replace(colour=mix(colour, texture, alpha)))


def _crop_padded(images: Array, box: Box, mode: Literal["edge", "constant"] = "edge") -> Array:
    """Crop the last two axes to the square `box`, and pad where that extends past the bottom or the right."""
    cropped = images[..., *box.slices]
    padding = [(0, 0)] * (cropped.ndim - 2) + [(0, box.size.width - side) for side in cropped.shape[-2:]]
    return np.pad(cropped, padding, mode)


def _crop_examples(
    sampler: RandomSampler, target: Target, candidates: Sequence[Candidate], true_background: Array
) -> Iterator[Array]:
    """Yield examples around random points of the target's hole."""
    outlier_probability = CONFIG.outlier.frame_probability * sampler.draw_bool(0.5)
    candidates = [
        _add_outlier(sampler, target, candidate) if sampler.draw_bool(outlier_probability) else candidate
        for candidate in candidates
    ]
    if not candidates:
        return
    average = compute_robust_weights(target, candidates)
    hole, fill_weight = 1 - target.confidence, average.blend_weights[-1]
    ring = CONFIG.loss.ring_weight * dilate(hole, CONFIG.loss.ring_radius)
    loss_weight = np.maximum(hole, ring) * (1 - fill_weight)
    hole_pixels = np.argwhere(loss_weight > 0.5)
    features = fusion_features.compute_features(target, candidates, average)
    colours = np.array([*average.colours, true_background[target.box.slices]]).transpose(0, 3, 1, 2)
    max_offset = np.subtract(loss_weight.shape, CROP_SIDE).clip(0)

    for _ in range(sum(len(hole_pixels) > area for area in CONFIG.clip.hole_area_thresholds)):
        centre = hole_pixels[sampler.draw_integer(len(hole_pixels))]
        top, left = (centre - CROP_SIDE // 2).clip(0, max_offset) // 2 * 2  # even, for the half-size features
        box = Box(left, top, left + CROP_SIDE, top + CROP_SIDE)
        rows = np.zeros((len(colours), ROW_CHANNEL_COUNT, CROP_SIDE, CROP_SIDE), np.float32)
        rows[:, COLOUR] = _crop_padded(colours, box)
        rows[:-1, WEIGHT] = _crop_padded(average.blend_weights, box)
        rows[SOURCE_ROWS, FEATURES] = _crop_padded(features, box.downscale(2)).reshape(
            len(features), -1, CROP_SIDE, CROP_SIDE
        )
        rows[-1, WEIGHT] = _crop_padded(loss_weight, box, "constant")
        rows[-1, FEATURES] = np.inf
        yield to_type(rows, np.float16)


def _predict_no_correction(features: Array) -> Array:
    return np.zeros((len(features), 2, *features.shape[2:]), np.float32)


def generate_examples(sampler: RandomSampler, scene_sources: SceneSources, size: Size) -> Array:
    """Generate a clip, and return its examples, concatenated along their first axis.

    Key frames, which are sources for the frames between them, are fused by the shipped network if there is one.
    """
    is_short = sampler.draw_bool(CONFIG.clip.short_probability)
    min_length, end_length = CONFIG.clip.short_length_range if is_short else CONFIG.clip.length_range
    frame_count = min_length + sampler.draw_integer(end_length - min_length)
    generated = generate_clip(
        sampler, scene_sources, size, frame_count, list(range(frame_count)), CONFIG.clip.clip_options
    )
    network: Callable[[Array], Array] = (
        fusion.load_network(runtime.Device.cpu) if fusion.MODEL.exists() else _predict_no_correction
    )
    recorded_calls: list[tuple[Target, Sequence[Candidate]]] = []

    def fuse_and_record(target: Target, candidates: Sequence[Candidate]) -> fusion.Fusion:
        recorded_calls.append((target, candidates))
        return fusion.fuse_candidates(network, target, candidates)

    inputs = _build_background_inputs(sampler, generated, fuse_and_record)
    get_key_frame = cache(partial(clean_plate.build_key_frame, inputs))
    intermediate_indices = [
        index for index in range(frame_count) if len(clean_plate.get_key_frame_indices(inputs, index)) > 1
    ]
    examples = [np.zeros((0, ROW_CHANNEL_COUNT, CROP_SIDE, CROP_SIDE), np.float16)]
    for intermediate_index in sampler.rng.permutation(intermediate_indices)[
        : CONFIG.clip.intermediate_frame_count
    ].tolist():
        for frame_index in (*clean_plate.get_key_frame_indices(inputs, intermediate_index), intermediate_index):
            clean_plate.build_clean_plate(inputs, frame_index, get_key_frame)
            if recorded_calls:
                examples += _crop_examples(sampler, *recorded_calls.pop(), generated.true_backgrounds[frame_index])
    return np.concatenate(examples)
