"""Finding where to copy a hole's texture from.

This is PatchMatch (Barnes et al., 2009) inside the coarse-to-fine completion of Wexler et al. (2007), with the texture
features of Newson et al. (2014), without which it prefers smooth patches. A patch is addressed by its top left
corner. Positions and offsets are (row, column), except in `Completion`.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omnimatte.imaging import (
    Array,
    Size,
    blur,
    clip_negative,
    compute_channel_max,
    compute_distance_transform,
    compute_local_mean,
    dilate,
    encode_log,
    erode,
    multiply_channels,
    push_pull,
    resize,
    to_grey,
)
from omnimatte.inpainting.config import CONFIG
from omnimatte.inpainting.directional_interpolation import interpolate_along_lines

_CONFIG = CONFIG.patchmatch
_PATCH_SIZE, _STRIDE = _CONFIG.patch_size, _CONFIG.stride
_COLOUR, _TEXTURE = slice(0, 3), slice(3, 5)  # the feature channels
_NEIGHBOUR_STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))


class Completion(NamedTuple):
    offsets: Array  # float32 (rows, columns, 2): whole pixels in x and y to the source, for a patch every `stride`
    tones: Array  # log-encoded float32 (height, width, 3): the average of the overlapping source patches


@dataclass(frozen=True)
class _Level:
    """One size of the pyramid."""

    features: Array  # float32 (height, width, 5): log-encoded colour, and the mean absolute gradient in x and y
    hole: Array  # bool (height, width)
    confidence: Array  # float32 (height, width): each pixel's weight in a patch's distance
    source_cost: Array  # float32, per patch: added to its distance as a source, and infinite if it is none

    @classmethod
    def from_images(cls, features: Array, hole: Array, confidence: Array, source_cost: Array, size: Size) -> "_Level":
        known = resize(1 - hole, size)
        features = cv2.merge([resize(channel * (1 - hole), size) / (known + 1e-6) for channel in cv2.split(features)])
        level_hole = known < _CONFIG.min_known_fraction
        excluded = np.isinf(source_cost).astype(np.float32)
        is_no_source = level_hole | (resize(excluded, size) > _CONFIG.max_excluded_fraction)
        pixel_cost = np.where(is_no_source, np.inf, resize(np.where(excluded, 0, source_cost), size))
        # A patch costs as much as its worst pixel.
        patch_cost = cv2.dilate(pixel_cost.astype(np.float32), np.ones((_PATCH_SIZE,) * 2, np.uint8), anchor=(0, 0))
        level_confidence = np.where(level_hole, np.float32(_CONFIG.hole_weight), resize(confidence, size))
        return cls(features, level_hole, level_confidence, patch_cost[: 1 - _PATCH_SIZE, : 1 - _PATCH_SIZE])


def _get_patch_view(image: Array) -> Array:
    """View (height, width, channels) as (rows, columns, patch_size, patch_size * channels): every patch."""
    channel_count = image.shape[2]
    windows = sliding_window_view(image.reshape(len(image), -1), (_PATCH_SIZE, _PATCH_SIZE * channel_count))
    return windows[:, ::channel_count]


class _NearestNeighbourField:
    """The *targets*, which are the patches of one level that touch the hole, and the offset to each one's source.

    The targets lie on a grid of *cells*, `stride` pixels apart. All of them are updated together.
    """

    def __init__(self, level: _Level, rng: np.random.Generator, source_factors: Array) -> None:
        """`source_factors` is positive float32 of any size. It covers the level, and multiplies each source's cost."""
        self.level, self.rng = level, rng
        self.features = level.features.copy()  # with the current estimate in the hole
        self.is_target_cell = _get_patch_view(level.hole[..., None])[::_STRIDE, ::_STRIDE].any((2, 3))
        cells = np.argwhere(self.is_target_cell)
        self.targets, self.sources = cells * _STRIDE, np.argwhere(np.isfinite(level.source_cost))

        # (4, target_count): the index of the target on each side, or the target's own if there is none.
        indices, index_grid = np.arange(len(cells)), np.full(np.add(self.is_target_cell.shape, 2), -1)
        index_grid[*(cells + 1).T] = indices
        neighbours = np.array([index_grid[*(cells + 1 + step).T] for step in _NEIGHBOUR_STEPS])
        self.neighbours = np.where(neighbours < 0, indices, neighbours)

        root_confidence = cv2.merge([np.sqrt(level.confidence)] * self.features.shape[2])
        pixel_weights = _get_patch_view(root_confidence)[*self.targets.T]
        self.pixel_weights = pixel_weights / np.sqrt((pixel_weights**2).sum((1, 2), keepdims=True) + 1e-6)
        depth = compute_distance_transform(~level.hole)
        self.search_radius = float(depth.max()) + _PATCH_SIZE
        self.depths = depth[*(self.targets + _PATCH_SIZE // 2).T]
        self.offsets, self.costs = self._draw_random_offsets(), np.ones(len(cells), np.float32)
        self.base_factors = self.source_factors = resize(source_factors, Size.from_image(level.source_cost))

    def _draw_random_offsets(self) -> Array:
        return self.sources[self.rng.integers(len(self.sources), size=len(self.targets))] - self.targets

    def _keep_valid_offsets(self, offsets: Array) -> Array:
        """Clip `offsets` to the image. A target keeps its current offset where the new one leads to no source."""
        positions = np.clip(self.targets + offsets, 0, np.subtract(self.level.source_cost.shape, 1))
        is_source = np.isfinite(self.level.source_cost[*positions.T])
        return np.where(is_source[:, None], positions - self.targets, self.offsets)

    def upsample_from(self, coarser: "_NearestNeighbourField") -> None:
        coarse_offsets, scale = coarser.to_grid(), len(self.level.hole) / len(coarser.level.hole)
        cells = np.rint(((self.targets + _PATCH_SIZE / 2) / scale - _PATCH_SIZE / 2) / _STRIDE).astype(int)
        offsets = coarse_offsets[*np.clip(cells, 0, np.subtract(coarse_offsets.shape[:2], 1)).T]
        self.offsets = self._keep_valid_offsets(np.rint(offsets * scale).astype(int))

    def _compute_costs(self, target_patches: Array, offsets: Array, selection: Array | slice) -> Array:
        """Return the costs of the targets in `selection`, which has one entry for each of the `offsets`."""
        positions = self.targets[selection] + offsets
        difference = _get_patch_view(self.features)[*positions.T]
        difference -= target_patches[selection]
        difference *= self.pixel_weights[selection]
        costs = np.einsum("nij,nij->n", difference, difference) + self.level.source_cost[*positions.T] + 1e-5
        distance_factors = 1 + np.abs(offsets) @ np.divide(_CONFIG.distance_costs, self.search_radius)
        return costs * distance_factors * self.source_factors[*positions.T]

    def _try_offsets(self, target_patches: Array, offsets: Array) -> None:
        """Accept each of the `offsets` that lowers its target's cost, with that of differing from its neighbours."""
        offsets = self._keep_valid_offsets(offsets)
        changed = np.flatnonzero((offsets != self.offsets).any(1))
        costs = self._compute_costs(target_patches, offsets[changed], changed)
        neighbour_offsets = self.offsets[self.neighbours[:, changed]]
        new_factors, old_factors = (
            1 + _CONFIG.coherence_cost * (neighbour_offsets != field[changed]).any(2).sum(0)
            for field in (offsets, self.offsets)
        )
        is_better = costs * new_factors < self.costs[changed] * old_factors
        improved = changed[is_better]
        self.offsets[improved], self.costs[improved] = offsets[improved], costs[is_better]

    def search(self, global_sample_count: int) -> None:
        """Run one PatchMatch iteration: random sources from anywhere, then local random search with propagation."""
        target_patches = _get_patch_view(self.features)[*self.targets.T]
        use_counts = np.zeros_like(self.base_factors)
        np.add.at(use_counts, tuple((self.targets + self.offsets).T), _STRIDE**2)
        reuse_factors = 1 + _CONFIG.reuse_cost * clip_negative(blur(use_counts, _CONFIG.reuse_sigma) - 1)
        self.source_factors = self.base_factors * reuse_factors
        self.costs = self._compute_costs(target_patches, self.offsets, np.s_[:])

        for _ in range(global_sample_count):
            self._try_offsets(target_patches, self._draw_random_offsets())
        for radius in (int(self.search_radius), *_CONFIG.local_search_radii):
            self._try_offsets(target_patches, self.offsets + self.rng.integers(-radius, radius + 1, self.offsets.shape))
            for neighbour_indices in self.neighbours:
                self._try_offsets(target_patches, self.offsets[neighbour_indices])

    def reconstruct(self, guess: Array, colour_prior: float) -> None:
        """Set the hole to the weighted vote of the overlapping source patches, drawn toward the features of `guess`.

        Good matches weigh more, and so do those near the boundary, from which all else follows.
        """
        depth_weights = _CONFIG.vote_depth_base ** -np.minimum(self.depths, _CONFIG.max_vote_depth)
        votes = (self.costs + np.median(self.costs)) ** -2.0 * depth_weights
        votes = (votes / votes.max()).astype(np.float32)
        channel_count = self.features.shape[2]
        patches = _get_patch_view(self.features)[*(self.targets + self.offsets).T]
        patches = patches.reshape(-1, _PATCH_SIZE, _PATCH_SIZE, channel_count)
        patches = np.concatenate([patches, np.ones_like(patches[..., :1])], 3) * votes[:, None, None, None]
        sums = np.zeros((*self.level.hole.shape, channel_count + 1), np.float32)  # the last channel sums the votes
        # Targets lie on the grid of cells, so whole cells are added at once.
        side, (rows, columns) = _PATCH_SIZE // _STRIDE, self.targets.T // _STRIDE
        cell_sums = sums.reshape(len(sums) // _STRIDE, _STRIDE, -1, _STRIDE * (channel_count + 1))
        patch_cells = patches.reshape(len(patches), side, _STRIDE, side, -1)
        for row, column in product(range(side), repeat=2):
            cell_sums[rows + row, :, columns + column] += patch_cells[:, row, :, column]
        voted = self.level.hole & (sums[..., -1] > 0)
        voted_sums, priors = sums[voted], np.repeat([colour_prior, _CONFIG.texture_prior], [3, 2])
        means = voted_sums[:, :-1] / voted_sums[:, -1:]
        self.features[voted] = means + priors * (guess[voted] - means)

    def to_grid(self) -> Array:
        """Return the integer offsets as (rows, columns, 2) cells. A cell without a target has the nearest one's."""
        is_empty = np.asarray(~self.is_target_cell, np.uint8)
        _, labels = cv2.distanceTransformWithLabels(is_empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
        return self.offsets[np.asarray(labels, np.intp) - 1]


def compute_features(colour: Array, hole: Array) -> Array:
    """Return float32 (height, width, 5): the log-encoded colour, and the mean absolute gradient in x and y.

    `colour` is linear float32 (height, width, 3), and `hole` float32 (height, width), 0 or 1.
    """
    encoded, known = encode_log(colour), erode(1 - hole, 1)
    gradients = [np.abs(cv2.Sobel(to_grey(encoded), -1, *order, ksize=1, scale=0.5)) for order in ((1, 0), (0, 1))]
    gradient_sums = blur(multiply_channels(cv2.merge(gradients), known), _CONFIG.texture_sigma)
    texture = multiply_channels(gradient_sums, _CONFIG.texture_weight / (blur(known, _CONFIG.texture_sigma) + 1e-6))
    return np.dstack([encoded, texture])


def _build_pyramid(features: Array, hole: Array, confidence: Array, source_cost: Array) -> list[_Level]:
    """Return the levels, finest first, until the hole is shallow or a level has too few sources."""
    size, depth = Size.from_image(hole), float(compute_distance_transform(hole < 0.5).max())
    levels: list[_Level] = []
    while not levels or depth * _CONFIG.level_ratio ** (1 - len(levels)) > _CONFIG.coarsest_depth:
        level_size = size.scale(_CONFIG.level_ratio ** -len(levels), _STRIDE)
        if min(level_size) < _PATCH_SIZE + _STRIDE:
            break
        level = _Level.from_images(features, hole, confidence, source_cost, level_size)
        if np.isfinite(level.source_cost).sum() < _CONFIG.min_source_count or not level.hole.any():
            break
        levels.append(level)
    return levels


def _draw_source_factors(size: Size, seed: int) -> Array:
    """Return a coarse random field that makes a seed prefer other sources. Random search alone finds the same ones."""
    noise = np.random.default_rng(seed).standard_normal(size.scale(1 / _CONFIG.seed_cell_size)[::-1], np.float32)
    return np.exp(_CONFIG.seed_deviation * noise * bool(seed))


def _match_tones(colour: Array, guess: Array, level: _Level, tone_prior: float) -> Array:
    """Draw the hole's log-encoded `colour` toward the tones of `guess`, and remove the step at its boundary."""
    hole = level.hole.astype(np.float32)
    guess_error = blur(multiply_channels(guess - colour, hole), _CONFIG.tone_sigma)
    colour = colour + multiply_channels(guess_error, tone_prior * hole)
    outside = (dilate(hole, _CONFIG.seam_width) - hole) * level.confidence
    inside = hole - erode(hole, _CONFIG.seam_width)
    outer_tone, inner_tone = (
        cv2.merge([compute_local_mean(channel, band, _CONFIG.seam_sigma) for channel in cv2.split(colour)])
        for band in (outside, inside)
    )
    step = outer_tone - inner_tone
    inlier_weight = 1 / (1 + (compute_channel_max(np.abs(step)) / _CONFIG.seam_scale) ** 4)
    return colour + multiply_channels(push_pull(multiply_channels(step, inlier_weight), outside), hole)


def complete_hole(
    features: Array, hole: Array, confidence: Array, source_cost: Array, seed: int, tone_prior: float
) -> Completion | None:
    """Find sources for the patches of `hole`, differently for each `seed`. Return None without enough sources.

    `features` is from `compute_features`, and the other arrays are float32 (height, width). `hole` is 0 or 1.
    `confidence`, in [0, 1], is how far the hole should continue each pixel around it. `source_cost`, from 0 to
    infinity, is added to the mean squared difference of the features of a patch that contains that pixel.
    `tone_prior`, in [0, 1], is how far the tones are drawn toward an interpolation of those around the hole.
    """
    levels = _build_pyramid(features, hole, confidence, source_cost)
    if not levels:
        return None
    guess_size = Size.from_image(hole).scale(min(1, np.sqrt(_CONFIG.max_guess_area / hole.sum())))
    small = _Level.from_images(features, hole, confidence, source_cost, guess_size)
    colour_guess = interpolate_along_lines(small.features[..., _COLOUR].copy(), small.hole, small.confidence)

    rng, field = np.random.default_rng(seed), None
    source_factors = _draw_source_factors(Size.from_image(hole), seed)
    first_step, last_step = zip(_CONFIG.iteration_counts, _CONFIG.colour_priors, strict=True)
    schedule = np.linspace(first_step, last_step, len(levels))
    for level, (iteration_count, colour_prior) in zip(reversed(levels), schedule, strict=True):
        coarser, field = field, _NearestNeighbourField(level, rng, source_factors)
        texture_guess = push_pull(level.features[..., _TEXTURE].copy(), ~level.hole * (level.confidence + 1e-6))
        guess = np.dstack([resize(colour_guess, Size.from_image(level.hole)), texture_guess])
        if coarser is None:
            field.features[level.hole] = guess[level.hole]
        else:
            field.upsample_from(coarser)
            field.reconstruct(guess, colour_prior)
        for remaining_count in reversed(range(round(iteration_count))):
            field.search(_CONFIG.global_sample_counts[0 if coarser is None else 1])
            field.reconstruct(guess, colour_prior if remaining_count else 0)
    assert field is not None
    tones = _match_tones(field.features[..., _COLOUR], guess[..., _COLOUR], field.level, tone_prior)
    return Completion(field.to_grid()[..., ::-1].astype(np.float32), tones)
