"""Transferring the hidden parts of a frame's layers from its reference frames.

Alignment and blending are decided on "coarse" solutions, which have one pixel per detail radius. Layers are resampled
at full size only where they overlap.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background.fusion import blend_colours
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    dilate,
    find_nonzero_pixels,
    get_detail_radius,
    linstep,
    make_pixel_grid,
    make_resize_matrix,
    make_translation,
    mix,
    regions,
    sample_image,
    to_float,
    upsample_region,
    warp_perspective,
)
from omnimatte.imaging.regions import Crop
from omnimatte.occlusion.completion import (
    FILTER_SUPPORT,
    LayerEstimate,
    complete_layers,
    compute_coverage,
    detect_effect,
)
from omnimatte.occlusion.config import CONFIG
from omnimatte.occlusion.reference_warp import WarpedReference, warp_reference
from omnimatte.occlusion.references import Reference
from omnimatte.solve.result import CompactSolution, Solution

_CONFIG = CONFIG.reference_transfer
# A fitted model's estimate of one layer, from the coarse solution and a rough RGBA core of that size.
LayerPredictor = Callable[[Solution, Array], LayerEstimate]


class VisibleLayers(NamedTuple):
    """The visible part of each layer of one frame, at full size and coarse."""

    layers: CompactSolution
    coarse: CompactSolution

    @classmethod
    def from_layers(cls, layers: CompactSolution, frame_size: Size) -> "VisibleLayers":
        return cls(layers, layers.downsample(get_detail_radius(frame_size)))


class GarbageMattes(NamedTuple):
    """The artist's garbage mattes on the proxy, float32 in [0, 1]."""

    inclusion_masks: Array  # (object_count, height, width)
    exclusion_mask: Array  # (height, width)


class _ReferenceLayer(NamedTuple):
    """One object's layer in a reference frame."""

    core: Crop
    effect: Crop
    to_reference_box: Array  # 3x3 at full size, from the target solution's box to the reference solution's
    coarse: LayerEstimate  # warped by that onto the coarse target
    reference: Reference


class _HiddenLayer(NamedTuple):
    """The estimate of one layer from all of its references."""

    coarse: LayerEstimate
    render: Callable[[Box], LayerEstimate]  # at full size, in a box relative to the solution's


def get_visible_layer(cores: Array, effects: Array, clean: Array, depth: int, radius: int) -> LayerEstimate:
    """Return the layer at `depth` as its own frame shows it, with no confidence where other layers may hide it.

    `cores` and `effects` are premultiplied RGBA (object_count, height, width, 4) from back to front, and `clean` is RGB
    (height, width, 3). All are float32 in linear light. `radius` is the detail radius.
    """
    other_effects = [detect_effect(effect, clean, radius) for effect in np.delete(effects, depth, axis=0)]
    core_occlusion = compute_coverage(cores[depth + 1 :])
    effect_occlusion = np.max([compute_coverage(np.delete(cores, depth, axis=0)), *other_effects], axis=0)
    core_confidence, effect_confidence = (
        1 - linstep(dilate(occlusion, _CONFIG.occlusion_margin * radius), *_CONFIG.occlusion_range)
        for occlusion in (core_occlusion, effect_occlusion)
    )
    return LayerEstimate(cores[depth], effects[depth], core_confidence, effect_confidence)


def _blend_estimates(estimates: Sequence[LayerEstimate], weights: Sequence[float]) -> LayerEstimate:
    """Average by `weights` times the fourth power of confidence, so that a weak estimate can fill another's gaps."""

    def average_layers(layers: Sequence[Array], confidences: Sequence[Array]) -> Array:
        pixel_weights = [
            np.square(confidence * confidence) * np.float32(weight / max(weights)) + np.float32(1e-20)
            for confidence, weight in zip(confidences, weights, strict=True)
        ]
        return blend_colours(np.array(pixel_weights) / reduce(np.add, pixel_weights), layers)

    cores, effects, core_confidences, effect_confidences = zip(*estimates, strict=True)
    return LayerEstimate(
        average_layers(cores, core_confidences),
        average_layers(effects, effect_confidences),
        np.max(core_confidences, axis=0),
        np.max(effect_confidences, axis=0),
    )


def _fill_estimate(primary: LayerEstimate, fallback: LayerEstimate) -> LayerEstimate:
    """Use `fallback` where `primary` lacks confidence."""
    return LayerEstimate(
        mix(fallback.core, primary.core, primary.core_confidence),
        mix(fallback.effect, primary.effect, primary.effect_confidence),
        np.maximum(primary.core_confidence, fallback.core_confidence),
        np.maximum(primary.effect_confidence, fallback.effect_confidence),
    )


def _project_reference(
    target: Solution,
    depth: int,
    reference: Reference,
    source: CompactSolution,
    coarse_source: Solution,
    frame_size: Size,
) -> _ReferenceLayer:
    """Warp the layer at `depth` of `source` onto the coarse `target`. The homography of `reference` is at full size."""
    coarse_size = Size.from_image(target.clean)
    from_coarse = make_resize_matrix(coarse_size, target.box.size)
    to_reference_frame = reference.to_reference @ make_translation(*target.box[:2])
    to_reference_box = make_translation(-source.box.left, -source.box.top) @ to_reference_frame
    coarse_homography = np.linalg.inv(from_coarse) @ to_reference_box @ from_coarse

    layer = get_visible_layer(coarse_source.cores, coarse_source.effects, coarse_source.clean, depth, 1)
    # Warping the complement of the confidence marks the layer as known, and empty, outside the reference's box.
    core, effect, core_occlusion, effect_occlusion = (
        warp_perspective(image, coarse_homography, coarse_size)
        for image in (layer.core, layer.effect, 1 - layer.core_confidence, 1 - layer.effect_confidence)
    )
    in_frame = warp_perspective(np.ones(frame_size[::-1], np.uint8), to_reference_frame @ from_coarse, coarse_size)
    warped = LayerEstimate(core, effect, (1 - core_occlusion) * in_frame, (1 - effect_occlusion) * in_frame)
    return _ReferenceLayer(source.cores[depth], source.effects[depth], to_reference_box, warped, reference)


def _resample_reference(layer: _ReferenceLayer, warp: WarpedReference, box: Box, target_size: Size) -> LayerEstimate:
    """Apply the coarse `warp` to `layer` at full size, inside `box` of a target of `target_size`."""
    flow_scale = target_size.width // Size.from_image(warp.core_flow).width

    def resample_crop(crop: Crop, coarse_flow: Array) -> Array:
        points = make_pixel_grid(box.size, *box[:2]) + flow_scale * upsample_region(coarse_flow, box, target_size)
        points = cv2.perspectiveTransform(
            points, make_translation(-crop.box.left, -crop.box.top) @ layer.to_reference_box
        )
        return cv2.transform(sample_image(to_float(crop.pixels), points, cv2.BORDER_CONSTANT), warp.gain)

    return LayerEstimate(
        resample_crop(layer.core, warp.core_flow),
        resample_crop(layer.effect, warp.effect_flow),
        upsample_region(warp.estimate.core_confidence, box, target_size),
        upsample_region(warp.estimate.effect_confidence, box, target_size),
    )


def _estimate_hidden_layer(
    coarse: Solution, depth: int, sources: Sequence[_ReferenceLayer], predict_layer: LayerPredictor | None
) -> _HiddenLayer | None:
    """Align and blend the `sources` of one layer. A prediction is soft, so it only guides them and fills gaps."""
    if not sources and predict_layer is None:
        return None
    visible, size = get_visible_layer(coarse.cores, coarse.effects, coarse.clean, depth, 1), coarse.box.size

    def warp_sources(target: LayerEstimate) -> list[WarpedReference]:
        return [warp_reference(target, source.coarse, source.reference.shadow_transform) for source in sources]

    def combine_estimates(estimates: Sequence[LayerEstimate], fallback: LayerEstimate | None) -> LayerEstimate:
        blended = [_blend_estimates(estimates, [source.reference.weight for source in sources])] if sources else []
        return reduce(_fill_estimate, [*blended, fallback] if fallback else blended)

    warps, prediction = warp_sources(visible), None
    if predict_layer is not None:
        rough_core = visible.core
        if sources:
            rough_core = np.maximum(rough_core, combine_estimates([warp.estimate for warp in warps], None).core)
        prediction = predict_layer(coarse, rough_core)
        guide = prediction._replace(
            core_confidence=_CONFIG.predicted_core_confidence * prediction.core_confidence,
            effect_confidence=0 * prediction.effect_confidence,
        )
        warps = warp_sources(_fill_estimate(visible, guide))

    def render_box(box: Box) -> LayerEstimate:
        estimates = [_resample_reference(source, warp, box, size) for source, warp in zip(sources, warps, strict=True)]
        return combine_estimates(
            estimates, prediction and LayerEstimate(*(upsample_region(image, box, size) for image in prediction))
        )

    return _HiddenLayer(combine_estimates([warp.estimate for warp in warps], prediction), render_box)


def _find_layer_regions(coarse: Solution, hidden_layers: Sequence[_HiddenLayer | None]) -> Array:
    """Return uint8 (object_count, height, width): 1 on and beside the non-zero pixels of each layer or its estimate."""
    layer_regions = []
    for core, effect, hidden in zip(coarse.cores, coarse.effects, hidden_layers, strict=True):
        images = [core, effect, hidden.coarse.core, hidden.coarse.effect] if hidden else [core, effect]
        layer_regions.append(dilate(np.any([find_nonzero_pixels(image) for image in images], axis=0).view(np.uint8), 1))
    return np.array(layer_regions)


def _find_overlaps(coarse: Solution, hidden_layers: Sequence[_HiddenLayer | None], layer_regions: Array) -> Array:
    """Return bool (height, width): where a layer that has an estimate lies under or beside a layer in front."""
    overlaps, front_region = np.zeros((2, *coarse.filled.shape), np.uint8)
    for depth in reversed(range(len(hidden_layers))):
        if hidden_layers[depth]:
            overlaps |= dilate(front_region, _CONFIG.overlap_margin) & layer_regions[depth]
        front_region |= (coarse.cores[depth, ..., 3] > 0) | (detect_effect(coarse.effects[depth], coarse.clean, 1) > 0)
    return overlaps.view(bool)


def _apply_garbage_mattes(
    estimates: Sequence[LayerEstimate | None], tile: Solution, garbage_mattes: GarbageMattes, frame_size: Size
) -> list[LayerEstimate | None]:
    """Remove the estimated effects where the artist has excluded pixels, or has included visible ones."""
    included = np.max([upsample_region(mask, tile.box, frame_size) for mask in garbage_mattes.inclusion_masks], axis=0)
    excluded = upsample_region(garbage_mattes.exclusion_mask, tile.box, frame_size)
    allowed = (1 - excluded) * (1 - included * (1 - compute_coverage(tile.cores)))
    return [
        estimate and estimate._replace(effect_confidence=estimate.effect_confidence * allowed) for estimate in estimates
    ]


def complete_from_references(
    target: VisibleLayers,
    references: Sequence[Sequence[Reference]],
    read_layers: Callable[[int], VisibleLayers],
    predictors: Sequence[LayerPredictor | None],
    garbage_mattes: GarbageMattes,
    frame_size: Size,
) -> Solution:
    """Return the solution of `target` with the hidden parts of its layers completed.

    `references` and `predictors` have one item for each layer, from back to front. `read_layers` gives the layers of a
    reference by its frame index, and is called only on the calling thread.
    """
    to_proxy, radius = (
        make_resize_matrix(frame_size, Size.from_image(garbage_mattes.exclusion_mask)),
        get_detail_radius(frame_size),
    )
    solution, coarse = target.layers.to_solution(), target.coarse.to_solution()

    @cache
    def load_source(frame_index: int) -> tuple[CompactSolution, Solution]:
        source = read_layers(frame_index)
        return source.layers, source.coarse.to_solution()

    def load_reference(depth: int, reference: Reference) -> _ReferenceLayer:
        full_size = reference._replace(to_reference=np.linalg.inv(to_proxy) @ reference.to_reference @ to_proxy)
        return _project_reference(coarse, depth, full_size, *load_source(reference.frame), frame_size)

    def complete_tile(coarse_box: Box) -> tuple[list[int], Box, Solution]:
        """Return the depths of the layers in `coarse_box`, that box at full size, and the completed layers there."""
        coarse_context = coarse_box.expand(FILTER_SUPPORT, Size.from_image(coarse.clean))
        depths = np.flatnonzero(layer_regions[:, *coarse_context.slices].any((1, 2))).tolist()
        box, context = (part.upscale(radius).expand(0, solution.box.size) for part in (coarse_box, coarse_context))
        tile = solution.crop(context)
        tile = replace(tile, cores=tile.cores[depths], effects=tile.effects[depths])
        estimates = [hidden and hidden.render(context) for hidden in (hidden_layers[depth] for depth in depths)]
        estimates = _apply_garbage_mattes(estimates, tile, garbage_mattes, frame_size)
        return depths, box, complete_layers(tile, estimates, radius).crop(box.to_local(context))

    sources = [
        [load_reference(depth, reference) for reference in layer_references]
        for depth, layer_references in enumerate(references)
    ]
    load_source.cache_clear()
    # This already runs on one of the frame workers, and waiting for tasks in their queue could deadlock them.
    with ThreadPoolExecutor(_CONFIG.thread_count) as pool:
        hidden_layers = list(
            pool.map(partial(_estimate_hidden_layer, coarse), range(len(sources)), sources, predictors)
        )
        layer_regions = _find_layer_regions(coarse, hidden_layers)
        overlaps = _find_overlaps(coarse, hidden_layers, layer_regions)
        coarse_boxes = regions.partition_mask(
            overlaps, FILTER_SUPPORT, _CONFIG.tile_cost, max_area=_CONFIG.max_tile_area
        )
        tiles = list(pool.map(complete_tile, coarse_boxes))
    for depths, box, tile in tiles:
        solution.cores[depths, *box.slices], solution.effects[depths, *box.slices] = tile.cores, tile.effects
    return solution
