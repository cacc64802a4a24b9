"""Warping a source frame onto the target, matching its exposure, and measuring how well it predicts the ring."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.background import weights
from omnimatte.background.config import CONFIG
from omnimatte.imaging import (
    DARK_LEVEL,
    Array,
    Box,
    Frames,
    Size,
    blur,
    clip_negative,
    encode_log,
    erode,
    exp,
    linstep,
    log,
    make_pixel_grid,
    multiply_channels,
    push_pull,
    resize,
    sample_image,
    to_grey,
    warp_flow,
)
from omnimatte.motion import chain, scanlines
from omnimatte.motion.camera_changes import NO_CHANGE, CameraChange
from omnimatte.motion.config import CONFIG as MOTION_CONFIG
from omnimatte.motion.contrast import NEUTRAL, compute_contrast_image, mask_contrast
from omnimatte.motion.flow import estimate_dense_flow

_CONFIG, _GAIN = CONFIG.alignment, CONFIG.gain


@dataclass(frozen=True)
class Target:
    """The part of a reduced frame whose background is built. Its arrays have the size of `box`."""

    box: Box
    frame_size: Size  # of the whole reduced frame
    colour: Array  # linear float32 (height, width, 3)
    weight: Array  # float32 (height, width), the weight map's `WEIGHT` channel
    camera_change: CameraChange = NO_CHANGE  # around this frame. With bands or wobble, `box` spans whole rows

    @cached_property
    def contrast(self) -> Array:
        """uint8 (height, width)."""
        return compute_contrast_image(self.colour)

    @cached_property
    def confidence(self) -> Array:
        """float32 (height, width): 1 on visible background, and 0 in the holes."""
        return weights.to_confidence(self.weight)

    @cached_property
    def points(self) -> Array:
        """float32 (height, width, 2): each pixel's coordinates in the reduced frame."""
        return make_pixel_grid(self.box.size, *self.box[:2])

    @cached_property
    def _flow_points(self) -> Array:
        flow_box = self.box.downscale(2)
        return make_pixel_grid(flow_box.size, *flow_box[:2])

    def trace_flow(self, flow_pairs: Frames, index: int, last_index: int) -> Iterator[tuple[int, Array, Array]]:
        """Follow the box from frame `index` to `last_index`, at half size. It yields what `trace_points` does."""
        return chain.trace_points(flow_pairs, index, last_index, self._flow_points)

    def upsample_trace(self, traced_points: Array) -> Array:
        """Convert half-size points from `trace_flow` to float32 (height, width, 2), in reduced pixels."""
        return self.points + resize(2 * (traced_points - self._flow_points), self.box.size)


class Alignment(NamedTuple):
    """A source frame, warped onto the target's box. All arrays are float32."""

    points: Array  # (height, width, 2): each pixel's coordinates in the reduced source
    gain: Array  # (height, width, 3): the factor on the source's linear colour
    colour: Array  # (height, width, 3): linear, with the gain applied
    weight_map: Array  # (height, width, 4)
    mismatch: Array  # (height, width): log-encoded, measured on the ring and interpolated into the holes


def _estimate_background_flow(first: Array, second: Array, overlap: Array) -> Array:
    """Return the flow between two contrast images, measured on `overlap` and interpolated elsewhere.

    Flow that is measured inside an effect would bend the background to imitate it.
    """
    size = Size.from_image(first)
    grid_size = size.scale(0.5)
    first, second = mask_contrast(first, overlap), mask_contrast(second, overlap)
    flow = estimate_dense_flow(first, second, 1)
    error, contrast = (
        blur(resize(cv2.absdiff(first, reference), grid_size).astype(np.float32), _CONFIG.flow_sigma)
        for reference in (warp_flow(second, flow), np.full_like(first, NEUTRAL))
    )
    agreement = np.clip(_CONFIG.flow_agreement_offset - error / (contrast + 1), 0.001, 1) ** 2
    confidence = agreement * contrast / (contrast + _CONFIG.flow_half_contrast)
    measurable = erode(resize(overlap, grid_size), MOTION_CONFIG.chain.hole_margin)
    return resize(push_pull(resize(flow, grid_size), measurable * confidence), size)


def _measure_log_ratio(target_colour: Array, colour: Array, overlap: Array) -> tuple[Array, Array]:
    """Return, for each cell of the gain grid, the log of the target's colour over the source's, and its weight."""
    grid_size = Size.from_image(colour).scale(1 / _GAIN.cell_size)
    sample_size = grid_size.scale(_GAIN.samples_per_side)
    sample_weight = cv2.resize(overlap, sample_size)
    target_mean, source_mean = (
        resize(
            multiply_channels(np.minimum(cv2.resize(image, sample_size), MOTION_CONFIG.max_level), sample_weight),
            grid_size,
        )
        for image in (target_colour, colour)
    )
    weight = resize(sample_weight, grid_size)
    floor = DARK_LEVEL * weight[..., None] + 1e-9
    return log((clip_negative(target_mean) + floor) / (clip_negative(source_mean) + floor)), weight


def _make_vignetting_basis(target: Target, points: Array, grid_size: Size) -> Array:
    """Return (cell_count, 5): a constant, the frames' differences in radius**2 and in radius**4, x and y."""
    centre, half_diagonal = np.array(target.frame_size, np.float32) / 2, np.hypot(*target.frame_size) / 2
    target_xy, source_xy = (
        np.clip((cv2.resize(coordinates, grid_size).reshape(-1, 2) - centre) / half_diagonal, -1, 1)
        for coordinates in (target.points, points)
    )
    target_r2, source_r2 = (target_xy**2).sum(1), (source_xy**2).sum(1)
    gradient = target_xy / _GAIN.gradient_divisor
    return np.c_[np.ones(len(target_xy)), target_r2 - source_r2, target_r2**2 - source_r2**2, gradient]


def estimate_gain(target: Target, colour: Array, overlap: Array, points: Array) -> Array:
    """Return the factor that matches a warped source to the target, as positive float32 (rows, columns, 3) cells.

    Exposure and radial vignetting are fitted to the log ratio by iteratively reweighted least squares. The
    arguments are float32 at the target's size: linear `colour` (height, width, 3), `overlap` (height, width) in [0, 1]
    where both show background, and source coordinates `points` (height, width, 2).
    """
    log_ratio, cell_weight = _measure_log_ratio(target.colour, colour, overlap)
    observed, weight = log_ratio.reshape(-1, 3), cell_weight.ravel()
    if weight.sum() < 1:
        return np.ones_like(log_ratio)

    basis = _make_vignetting_basis(target, points, Size.from_image(cell_weight))
    fitted = np.broadcast_to(np.median(observed[weight >= weight.max() / 2], axis=0), observed.shape)
    for _ in range(_GAIN.iteration_count):
        robust_weight = weight / (1 + ((observed - fitted).mean(1) / _GAIN.residual_scale) ** 2)
        ridge = np.diag([1e-6, 1, 1, 1, 1]) * _GAIN.ridge * robust_weight.sum()  # the exposure is left free
        weighted_basis = basis.T * robust_weight
        fitted = basis @ np.linalg.solve(weighted_basis @ basis + ridge, weighted_basis @ observed)
    log_gain = fitted.reshape(log_ratio.shape).astype(np.float32)
    return exp(np.clip(log_gain, -_GAIN.max_log_gain, _GAIN.max_log_gain))


def sample_weight_map(weight_map: Array, points: Array, frame_size: Size) -> Array:
    """Sample a whole frame's float32 `weight_map`, of any size, giving (rows, columns, 4).

    `points` is float32 (rows, columns, 2), in the coordinates of that frame at `frame_size`.
    """
    scale = np.divide(Size.from_image(weight_map), frame_size)
    return sample_image(weight_map, cv2.transform(points, np.c_[np.diag(scale), (scale - 1) / 2]), cv2.BORDER_REPLICATE)


def _warp_weight_map(target: Target, weight_map: Array, points: Array) -> tuple[Array, Array]:
    """Return the source's weight map on the target, and the overlap: where both frames show background."""
    warped = sample_weight_map(weight_map, points, target.frame_size)
    in_frame = cv2.inRange(points, (-0.5, -0.5), (target.frame_size.width - 0.5, target.frame_size.height - 0.5)) > 0
    weight = erode(warped[..., weights.WEIGHT] * in_frame, 1)
    warped[..., weights.WEIGHT] = weight
    return warped, target.confidence * weights.to_confidence(weight)


def _downsample_overlap(overlap: Array) -> Array:
    """Average a float32 (height, width) `overlap` mask, in [0, 1], over the cells in which the mismatch is measured."""
    return resize(overlap, Size.from_image(overlap).scale(1 / _CONFIG.ring_factor))


def _measure_mismatch(target: Target, colour: Array, overlap: Array, ring: Array) -> Array:
    """Return the mean absolute difference of log-encoded grey on `overlap`, interpolated into the holes.

    `colour` is the warped source, linear float32 (height, width, 3). `overlap` is float32 (height, width) in [0, 1],
    and `ring` is `_downsample_overlap(overlap)`. The result is float32, with the shape of `ring`.
    """
    difference = resize(
        np.abs(encode_log(to_grey(target.colour)) - encode_log(to_grey(colour))) * overlap, Size.from_image(ring)
    )
    return push_pull(difference / (ring + 1e-6), _CONFIG.mismatch_confidence * ring**2)


def _estimate_seam_gain(target: Target, colour: Array, overlap: Array, ring: Array, amount: Array) -> Array:
    """Return the gain that gives the source the target's local colours on the ring, scaled in log by `amount`."""
    target_mean, source_mean = (
        resize(multiply_channels(image, overlap), Size.from_image(ring)) for image in (target.colour, colour)
    )
    floor = _CONFIG.seam_floor * ring[..., None] + 1e-9
    log_ratio = push_pull(log((target_mean + floor) / (source_mean + floor)), _CONFIG.seam_confidence * ring**2)
    return resize(exp(multiply_channels(log_ratio, _CONFIG.seam_strength * amount)), target.box.size)


def _compose_with_flow(target: Target, flow: Array, points: Array) -> Array:
    """Return the source coordinates that `points` has at the ends of the `flow` vectors."""
    return target.points + flow + warp_flow(points - target.points, flow)


def _align_rows(target: Target, source_colour: Array, weight_map: Array, points: Array) -> Array:
    """Replace `points` by their best affine fit and a flow for each row, which carries across flat areas and holes."""
    samples = np.s_[::8, ::8]
    homogeneous = cv2.convertPointsToHomogeneous(target.points[samples].reshape(-1, 2))[:, 0]
    points = cv2.transform(target.points, np.linalg.lstsq(homogeneous, points[samples].reshape(-1, 2))[0].T)
    warped_weights, _ = _warp_weight_map(target, weight_map, points)
    source_mask = weights.to_confidence(warped_weights[..., weights.WEIGHT])
    flow = scanlines.estimate_row_flow(
        target.colour, sample_image(source_colour, points), target.confidence, source_mask
    )
    return _compose_with_flow(target, flow, points)


def align_source(
    target: Target, source_colour: Array, weight_map: Array, points: Array, correct_by_flow: bool, bicubic: bool
) -> Alignment:
    """Warp a source frame onto `target`, match its exposure, bands and wobble, and divide its light shadows out.

    `source_colour` is the whole reduced frame, linear float32 (height, width, 3), and `weight_map` covers the same
    area. `points` is float32 (box height, box width, 2): each target pixel's coordinates in the source.
    `correct_by_flow` refines them. `bicubic` is for a colour that is output, and not only compared.
    """
    size = target.box.size
    if target.camera_change.has_wobble:
        points = _align_rows(target, source_colour, weight_map, points)
    warped_weights, overlap = _warp_weight_map(target, weight_map, points)
    if correct_by_flow or target.camera_change.is_row_wise:
        colour = sample_image(source_colour, points)
        if target.camera_change.has_bands:
            colour *= scanlines.estimate_row_gain(target.colour, colour, overlap)
        flow = _estimate_background_flow(target.contrast, compute_contrast_image(colour), overlap)
        points = _compose_with_flow(target, flow, points)
        warped_weights, overlap = _warp_weight_map(target, weight_map, points)
    colour = clip_negative(sample_image(source_colour, points, kernel=cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR))
    if target.camera_change.has_bands:
        row_gain = scanlines.estimate_row_gain(target.colour, colour, overlap)
        gain = row_gain * resize(estimate_gain(target, colour * row_gain, overlap, points), size)
    else:
        gain = resize(estimate_gain(target, colour, overlap, points), size)
    gain = multiply_channels(gain, 1 / (1 - warped_weights[..., weights.SHADOW]))
    colour *= gain

    ring = _downsample_overlap(overlap)
    if ring.sum() < _CONFIG.min_ring_area:
        return Alignment(points, gain, colour, warped_weights, np.full_like(overlap, CONFIG.unmeasured_error))
    mismatch = _measure_mismatch(target, colour, overlap, ring)
    seam_amount = linstep(blur(mismatch, _CONFIG.seam_mismatch_sigma), *_CONFIG.seam_mismatch_range)
    if seam_amount.any():  # water, foliage or local light
        seam_gain = _estimate_seam_gain(target, colour, overlap, ring, seam_amount)
        gain, colour = gain * seam_gain, colour * seam_gain
    return Alignment(points, gain, colour, warped_weights, resize(mismatch, size))
