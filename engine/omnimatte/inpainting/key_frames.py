"""Choosing the key frames on which holes are inpainted, tracking each hole, and inpainting it.

These key frames are independent of those on which backgrounds are built.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background import clean_plate, reduction, weights
from omnimatte.background.clean_plate import BackgroundInputs
from omnimatte.background.rendering import crop_to_size
from omnimatte.background.sharpness_matching import match_sharpness
from omnimatte.imaging import Array, Box, Size, compute_distance_transform, dilate, erode, get_detail_radius, resize
from omnimatte.imaging.regions import Crop, crop_with_padding
from omnimatte.inpainting import patch_propagation
from omnimatte.inpainting.config import CONFIG
from omnimatte.inpainting.patch_propagation import Fill, TexturePlacement
from omnimatte.inpainting.quadratic_tracking import QuadraticWarp, track_surroundings
from omnimatte.inpainting.synthesis import HoleContext, InpaintedTexture, synthesize_texture
from omnimatte.motion import visibility
from omnimatte.motion.chain import FlowInput, get_step_flow

_CONFIG = CONFIG.key_frames


class Hole(NamedTuple):
    """An area that no frame shows, on the key frame where it is inpainted. Boxes are in reduced pixels."""

    frame_index: int
    source_box: Box  # from which texture is copied
    texture_box: Box  # the part of the result that is stored
    warps: dict[int, QuadraticWarp]  # by the index of each frame that uses it
    dissimilarity: Array  # float32, per tracking cell of `source_box`: the mean over those frames, from 0 to about 1

    def get_placement(self, index: int) -> TexturePlacement:
        return TexturePlacement(self.texture_box, self.warps[index])


def _get_occluded_mask(shot: BackgroundInputs, index: int, size: Size) -> Array:
    """Return where frame `index` is no source of background, at `size` and covering the padded frame."""
    is_occluded = shot.weight_maps[index][..., weights.WEIGHT] == 0
    return reduction.resample_with_padding(is_occluded.astype(np.float32), shot.size, size)


def _get_removed_mask(shot: BackgroundInputs, index: int, size: Size) -> Array:
    """Return the part of the occluded mask that the layers take. Overlays and protected areas stay in the plate."""
    layer_mask = np.maximum(dilate(shot.get_object_mask(index), _CONFIG.object_margin), shot.get_effect_support(index))
    removed = (layer_mask > _CONFIG.mask_threshold).astype(np.float32)
    return _get_occluded_mask(shot, index, size) * reduction.resample_with_padding(removed, shot.size, size)


class HoleMasks(NamedTuple):
    """What `choose_holes` reads of one frame. Both are float32 in [0, 1], at the flow's size."""

    occluded: Crop
    removed: Crop


def compute_hole_masks(shot: BackgroundInputs, index: int) -> HoleMasks:
    size = reduction.get_reduced_size(shot.size).scale(0.5)
    masks = _get_occluded_mask(shot, index, size), _get_removed_mask(shot, index, size)
    return HoleMasks(*map(Crop.from_image, masks))


def get_visible_mask(shot: BackgroundInputs, index: int) -> Array:
    """Return where the reduced frame shows background, as float32 in [0, 1]. Its padding holds none."""
    reduced_size, factor = reduction.get_reduced_size(shot.size), reduction.get_reduction_factor(shot.size)
    weight = reduction.resample_with_padding(shot.weight_maps[index], shot.size, reduced_size)[..., weights.WEIGHT]
    weight[shot.size.height // factor :] = weight[:, shot.size.width // factor :] = 0
    return erode(weights.to_confidence(weight), 1)


def _measure_flow_coherence(shot: BackgroundInputs, index: int, ring: Array) -> float:
    """Return the squared fraction of `ring` that moves as one. The rest is a bystander, who hides the best sources."""
    neighbour_indices = shot.camera.get_neighbour_indices(index, [1, -1])
    if not (ring.any() and neighbour_indices):
        return 1
    flow = get_step_flow(shot.flow_pairs, index, neighbour_indices[0] - index)[ring][:, :2]
    deviation = np.linalg.norm(flow - np.median(flow, axis=0), axis=1)
    threshold = max(_CONFIG.bystander_speed, _CONFIG.bystander_deviations * np.median(deviation))
    return float((deviation < threshold).mean()) ** 2


class _PendingArea(NamedTuple):
    """What no frame shows and no hole covers yet, in one frame, at the flow's size."""

    mask: Crop
    score: float  # of the frame as a key frame: the area with its ring, times the ring's coherence. 0 if too small

    @classmethod
    def from_mask(cls, shot: BackgroundInputs, index: int, mask: Array) -> "_PendingArea":
        interior, score = (erode(mask, 1) > 0.5).view(np.uint8), 0.0
        if interior.sum() >= _CONFIG.min_hole_area:
            with_ring = dilate(interior, _CONFIG.stored_margin // 2)
            score = with_ring.sum() * _measure_flow_coherence(shot, index, with_ring > interior)
        return cls(visibility.compress_mask(mask), score)


def _find_largest_component(pending_mask: Array, size: Size) -> Array:
    merged = dilate((pending_mask > 0.5).view(np.uint8), _CONFIG.merge_radius)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(merged)
    largest_label = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
    return resize((labels == largest_label).astype(np.float32), size) > 0.5


def _extract_largest_hole(shot: BackgroundInputs, key_index: int, pending: dict[int, _PendingArea]) -> Hole:
    """Track the largest hole of frame `key_index` through the frames that need it, and remove it from `pending`."""
    size = reduction.get_reduced_size(shot.size)
    hole_mask = _find_largest_component(pending[key_index].mask.to_image(), size)
    bounds = Box.from_mask(hole_mask)
    assert bounds is not None
    depth = int(min(compute_distance_transform(~hole_mask).max(), _CONFIG.source_margin))
    source_box = bounds.expand(_CONFIG.source_margin + 2 * depth, size).snap_to_grid(reduction.GRID)
    texture_box = bounds.expand(_CONFIG.stored_margin, size).snap_to_grid(reduction.GRID)
    warps: dict[int, QuadraticWarp] = {}

    def assign_to_frame(index: int, warp: QuadraticWarp) -> bool:
        """Return whether the texture covers anything that was pending in frame `index`."""
        warps[index] = warp
        placement, mask = TexturePlacement(texture_box, warp), pending[index].mask.to_image()
        # Inverting the warp is slow, so only the pending area is mapped. The mask has half the reduced size.
        box = pending[index].mask.box.upscale(2).expand(CONFIG.tracking.cell_size, size).snap_to_grid(reduction.GRID)
        mask_box, is_covered = box.downscale(2), np.zeros(mask.shape, bool)
        is_covered[mask_box.slices] = placement.contains(resize(placement.map_to_texture(box), mask_box.size))
        pending[index] = _PendingArea.from_mask(shot, index, mask * ~is_covered)
        return bool(mask[is_covered].any())

    def get_flow_input(index: int) -> FlowInput:
        return reduction.make_flow_input(shot.reduced_colours[index], shot.weight_maps[index], shot.size)

    segment, grid_size = shot.camera.get_segment(key_index), source_box.size.scale(1 / CONFIG.tracking.cell_size)
    dissimilarity_sum, weight_sum = np.zeros((2, *grid_size[::-1]), np.float32)
    assign_to_frame(key_index, QuadraticWarp.make_identity(source_box))
    for indices in (range(key_index, segment.stop), range(key_index, segment.start - 1, -1)):
        for tracked in track_surroundings(
            indices, source_box, hole_mask[source_box.slices], shot.flow_pairs, get_flow_input
        ):
            if not assign_to_frame(tracked.frame_index, tracked.warp):
                break
            falloff = (1 + abs(tracked.frame_index - key_index) / _CONFIG.dissimilarity_time_scale) ** 2
            dissimilarity_sum += tracked.dissimilarity * tracked.overlap / falloff
            weight_sum += tracked.overlap / falloff
    return Hole(key_index, source_box, texture_box, warps, dissimilarity_sum / (weight_sum + 1e-6))


def _dilate_thin_parts(mask: Array, occluded: Array) -> Array:
    """Dilate `mask` where `occluded` itself is thin, as under a wire. It would otherwise be dropped as a sliver."""
    return np.maximum(mask, dilate(mask * (dilate(erode(occluded, 1), 2) < 0.5), 1)) if mask.any() else mask


def _count_separate_masks(shot: BackgroundInputs, index: int) -> int:
    """One shape to erase can hold many spots, each with a hole of its own."""
    merged = dilate((shot.get_object_mask(index) > 0.5).view(np.uint8), 2 * _CONFIG.merge_radius)
    return min(cv2.connectedComponents(merged)[0] - 1, _CONFIG.max_separate_mask_count)


def choose_holes(shot: BackgroundInputs, get_masks: Callable[[int], HoleMasks], object_count: int) -> list[Hole]:
    """Greedily choose holes, each on the frame with the best score, until all are covered or the limit is reached."""
    camera = shot.camera
    pending: dict[int, _PendingArea] = {}
    max_hole_count = camera.frame_count // _CONFIG.frames_per_key
    for segment in camera.segments:
        for index, mask in visibility.find_always_occluded(
            segment, shot.flow_pairs, lambda index: get_masks(index).occluded.to_image()
        ):
            occluded, removed = (crop.to_image() for crop in get_masks(index))
            pending[index] = _PendingArea.from_mask(shot, index, _dilate_thin_parts(mask * removed, occluded))
        best_index = max(segment, key=lambda index: pending[index].score)
        max_hole_count += max(object_count, _count_separate_masks(shot, best_index))

    holes = []
    for _ in range(max_hole_count):
        key_index = max(sorted(pending), key=lambda index: pending[index].score)
        if not pending[key_index].score:
            break
        holes.append(_extract_largest_hole(shot, key_index, pending))
    return holes


def _build_source_image(
    shot: BackgroundInputs, index: int, source_box: Box, visible: Array, earlier_fills: Sequence[Fill]
) -> tuple[Array, Array]:
    """Return the full-size background in the reduced `source_box`, with padding, and its reduced smooth-fill mask."""
    padded_box = source_box.upscale(reduction.get_reduction_factor(shot.size))
    box = padded_box.expand(0, shot.size)
    whole_box = clean_plate.Region(box, np.ones(shot.proxy_size[::-1], np.float32))
    background, _ = clean_plate.build_from_shot(shot, index, whole_box)
    background, smooth_fill = patch_propagation.apply_fills(
        earlier_fills, box, background, shot.get_source(index), shot.size
    )
    overlap = crop_to_size(resize(visible, padded_box.size), box.size)
    everywhere = np.ones(overlap.shape, bool)
    background = match_sharpness(
        background, shot.read_box(index, box), overlap, everywhere, get_detail_radius(shot.size)
    )
    padding = 0, padded_box.bottom - box.bottom, 0, padded_box.right - box.right
    return cv2.copyMakeBorder(background.colour, *padding, cv2.BORDER_REPLICATE), smooth_fill


def inpaint_hole(
    shot: BackgroundInputs, hole: Hole, earlier_fills: Sequence[Fill], source_mask: Array | None, seed: int
) -> InpaintedTexture | None:
    """Inpaint `hole` so that it continues `earlier_fills`. Return None if there is too little background around it.

    The texture is copied from an average of frames, so that no grain is frozen into it. `source_mask` is the artist's
    choice of where to copy from: bool (height, width), of the whole reduced key frame.
    """
    source_box = hole.source_box
    if source_mask is not None:
        source_box = source_box.merge(Box.from_mask(source_mask) or source_box).snap_to_grid(reduction.GRID)
        source_mask = source_mask[source_box.slices]
    inner_box = hole.texture_box.to_local(source_box)
    visible = get_visible_mask(shot, hole.frame_index)[source_box.slices]
    colour, smooth_fill = _build_source_image(shot, hole.frame_index, source_box, visible, earlier_fills)
    removed = _get_removed_mask(shot, hole.frame_index, reduction.get_reduced_size(shot.size))[source_box.slices]
    hole_mask = np.zeros_like(visible)
    hole_mask[inner_box.slices] = dilate(smooth_fill * removed, 1)[inner_box.slices] > _CONFIG.mask_threshold
    dissimilarity = resize(hole.dissimilarity, hole.source_box.size)
    dissimilarity = crop_with_padding(dissimilarity, source_box.to_local(hole.source_box))
    context = HoleContext(hole_mask, smooth_fill, visible, dissimilarity, source_mask)
    return synthesize_texture(colour, context, inner_box, seed)
