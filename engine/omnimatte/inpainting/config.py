"""Tuned values of inpainting.

Lengths are in reduced pixels unless a comment says otherwise. A "range" holds the two ends of a linear ramp from 0 to
1. A "scale" is the value at which a weight falls to a half. "Encoded" is a difference of log-encoded values.
"Dissimilarity" compares contrast images: 0 is the same texture, and about 1 an unrelated one.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class KeyFrameConfig:
    min_hole_area: int = 16  # flow pixels. A smaller hole keeps its smooth fill, which does not show at that size
    # Bounds the time: each separate mask gets one key frame per segment, and the shot one more per so many frames.
    frames_per_key: int = 8
    max_separate_mask_count: int = 32  # further spots keep their smooth fill
    object_margin: int = 2  # proxy pixels around the masks that count as removed
    mask_threshold: float = 0.1  # from which a pixel counts as removed, or as a hole
    merge_radius: int = 4  # flow pixels by which holes are dilated. Wider inpaints more of them together
    source_margin: int = 40  # pixels, beyond twice the hole's depth, to copy from. Wider has more choice, and is slower
    stored_margin: int = 24  # pixels around the hole that are stored with it, for matching each frame's exposure
    # A flow vector is a bystander's if it leaves the ring's median by both of these. Lower takes parallax for one.
    bystander_speed: float = 0.15  # flow pixels per frame
    bystander_deviations: float = 3  # median absolute deviations
    # Frames over which dissimilarity is averaged. Further away it says more about parallax and light than bystanders.
    dissimilarity_time_scale: float = 12


@dataclass(frozen=True)
class TrackingConfig:
    cell_size: int = 4  # pixels between the points that the warp is fitted to; it must divide the reduced grid
    distance_scale: float = 14.0  # pixels from the hole. Wider is steadier, and fits the hole's own depth less well
    bending_ridge: float = 0.002  # on the quadratic terms. Lower bends with a floor and a wall, and with noise
    affine_ridge: float = 1e-4  # on the linear terms
    residual_scales: tuple[float, ...] = (4, 1.5, 0.6, 0.3, 0.2)  # pixels, of successive robust fits
    shift_quantile: float = 0.7  # of the weights, above which a point votes for the initial translation
    # Fraction of the measured drift from the key frame that each step corrects. Higher drifts less, and jitters more.
    drift_correction: float = 0.4
    similarity_gain: float = 3  # that correction applies fully from a mean similarity of 1 over this
    min_similarity: float = 0.05  # added to each cell's, so that water still gives a track
    pooling_sigma: float = 0.8  # cells over which textures are compared
    unrelated_ratio: float = 0.7  # the difference of unrelated textures, over the sum of their contrasts
    contrast_floor: float = 4  # of 255. Higher makes flat areas count as similar
    half_contrast: float = 8  # of 255, for half weight. Higher ignores faint texture


@dataclass(frozen=True)
class InterpolationConfig:
    """The initial guess. Lengths are in pixels of the size at which it is made."""

    direction_count: int = 32  # over 180 degrees. More follows thin lines better, and is slower
    cost_exponent: float = 2.5  # a direction's weight falls by this power. Higher draws crisper lines, and false ones
    pooling_sigma: float = 3.0  # pixels over which a direction is judged
    presmoothing_sigma: float = 0.6  # pixels, against grain
    noise_floor: float = 2e-4  # squared encoded contrast below which nothing counts as an edge
    edge_contrast: float = 0.15  # encoded. Ends that differ by this much meet in a step, and not in a gradient
    gradient_cost: float = 0.5  # weight of the ends' difference in gradient, beside their colour variance
    unknown_cost: float = 0.005  # of an end without confidence, such as one outside the image
    length_offset: float = 4  # pixels added to a line's length. Higher favours short lines less
    mode_iteration_count: int = 4  # steps toward the most common guess, as a mean of two surfaces is neither
    end_distances: tuple[int, ...] = (1, 3, 5)  # pixels past the boundary at which a line's ends are sampled


@dataclass(frozen=True)
class PatchMatchConfig:
    """Lengths are in pixels of a pyramid level."""

    patch_size: int = 8  # pixels. Larger keeps more structure, and finds fewer matches
    stride: int = 2  # pixels between patches. Smaller is smoother, and slower
    level_ratio: float = 1.5  # between the sizes of two levels
    coarsest_depth: float = 7.0  # pixels of hole on that level. Lower joins lines across more of it, and confuses more
    min_source_count: int = 60  # patches. A level with fewer is not used
    min_known_fraction: float = 0.7  # of a coarse pixel, or it belongs to the hole
    max_excluded_fraction: float = 0.3  # of a coarse pixel, or it is no source
    texture_weight: float = 4.5  # of the texture features, beside the colours. Lower prefers smooth patches
    texture_sigma: float = 2  # pixels over which gradients are averaged into those features
    hole_weight: float = 0.4  # of a pixel in the hole, beside a known one. Lower continues the boundary more strictly
    # Relative cost per neighbouring patch with another offset. Higher copies larger pieces.
    coherence_cost: float = 0.08
    # Relative cost per hole depth of offset, vertical and horizontal: perspective changes a texture from row to row.
    distance_costs: tuple[float, float] = (0.2, 0.08)
    reuse_cost: float = 0.15  # relative, per further use of a source. Higher repeats less, and matches worse
    reuse_sigma: float = 2  # pixels over which uses are counted
    iteration_counts: tuple[int, int] = (10, 4)  # on the coarsest level and on the finest
    global_sample_counts: tuple[int, int] = (24, 2)  # random sources per iteration: on the coarsest level, on the rest
    local_search_radii: tuple[int, ...] = (3, 1)  # pixels, after a search as wide as the hole is deep
    vote_depth_base: float = 1.3  # a vote falls by this factor per pixel of depth. Higher favours the boundary
    max_vote_depth: float = 40  # pixels; deeper votes fall no further
    # Fraction of the initial guess that is kept after each vote, on the coarsest level and on the finest.
    colour_priors: tuple[float, float] = (0.4, 0.05)
    texture_prior: float = 0.2  # the same for the texture features. Lower drifts toward the smoothest source
    tone_sigma: float = 5  # pixels; above this blur, the final tones are drawn toward the initial guess
    tone_prior: float = 0.5  # by this fraction
    seam_width: int = 2  # pixels on each side of the hole's boundary whose tones are compared
    seam_sigma: float = 4  # pixels along the boundary. Lower takes texture for a step
    seam_scale: float = 0.04  # encoded. A larger step is an edge or another surface, and is hardly corrected
    # With a seed, the cost of a source is multiplied by a random field with this standard deviation of its logarithm.
    # Higher makes attempts differ more, and match worse.
    seed_deviation: float = 0.5
    seed_cell_size: int = 24  # pixels of the finest level between that field's independent values
    max_guess_area: int = 3000  # pixels of hole, at the size of the initial guess. Larger is sharper, and slower


@dataclass(frozen=True)
class DistinctnessConfig:
    """What is avoided as a source. A cost is a squared encoded difference, added to a patch's distance."""

    surface_radius: int = 20  # pixels of the median that gives a surface's colour. Wider finds larger things
    detail_sigma: float = 1.0  # pixels of blur. Lower takes grain and pebbles for things
    min_deviation: float = 0.07  # encoded, from the surface. Lower leaves smoother sources
    texture_factor: float = 5  # times the mean deviation nearby, so that one rock among many is not distinct
    margin: int = 2  # pixels around a distinct thing that are avoided too
    min_area: int = 42  # pixels, with that margin. Lower takes the specks out of gravel and foliage
    max_cut_extent: int = 36  # pixels. A smaller thing that touches a wide hole ends there, and is not continued
    line_sigma: float = 4  # pixels over which a line's direction is measured
    min_line_coherence: float = 0.45  # of the structure tensor, from 0 to 1. Lower takes oblong things for lines
    max_line_distance: int = 80  # pixels from the hole, within which a line is a source for its own continuation
    max_line_sample_count: int = 4000  # pixels that are tested. It bounds the time
    distinct_cost: float = 0.004  # finite, so that a hole among nothing but distinct things still has sources
    ring_width: int = 5  # pixels around the hole that show what belongs in it
    min_ring_confidence: float = 0.25  # a bystander on that ring has less
    # The ring's median texture feature, along its smoother axis. Above it, the thresholds on deviation and distance
    # grow with its fourth power. Higher avoids more on a coarse lawn, and flattens rough ground.
    smooth_roughness: float = 0.07
    feature_sigma: float = 2  # pixels over which colour and texture are compared with that ring
    example_count: int = 256  # of the ring's pixels. Fewer miss a thin line
    foreign_range: tuple[float, float] = (0.05, 0.13)  # encoded distance to the nearest of them
    foreign_cost: float = 0.002  # at the end of that range. Higher breaks edges whose two sides change along them


@dataclass(frozen=True)
class SynthesisConfig:
    # Dissimilarity beyond the ring's, over which a source is penalised and then excluded: it is a bystander, or lies
    # at another depth. Lower leaves fewer sources.
    unstable_range: tuple[float, float] = (0.08, 0.28)
    ring_quantile: float = 0.65  # of the ring's dissimilarity, taken as normal
    ring_width: int = 12  # pixels
    dissimilarity_sigma: float = 2  # pixels
    unstable_margin: int = 3  # pixels around an unstable area that are avoided too
    unstable_cost: float = 0.002  # squared encoded difference, of a source that is nearly excluded
    unstable_discount: float = 0.95  # of an unstable pixel's confidence as something to continue
    occluded_confidence: float = 0.5  # of background that only other frames show
    # Dissimilarity over which a source counts as water or foliage. Lower copies more from each frame, with its grain.
    dynamic_range: tuple[float, float] = (0.6, 0.75)
    dynamic_sigma: float = 4  # pixels over which that is decided
    dynamic_margin: int = 4  # pixels around the hole to which it applies
    tone_sigma: float = 3.0  # pixels; above this blur the patches' average is used, which hides their seams


@dataclass(frozen=True)
class CloningConfig:
    piece_size: int = 4  # pixels from one copied piece to the next
    dissolve_width: float = 0.3  # in pieces. Wider hides seams, and averages the texture away
    seam_jitter: float = 0.5  # in pieces: how far the seams deviate from a grid. Straight ones are conspicuous


@dataclass(frozen=True)
class PropagationConfig:
    feather_sigma: float = 1.5  # pixels, of the patch's soft edge
    min_opacity: float = 0.01  # below it, a pixel needs no patch
    ring_width: int = 24  # pixels around the patch on which its exposure is matched
    wave_sigma: float = 5.0  # pixels. Finer detail of water is each frame's own; wider flickers more
    # Encoded difference from the key frame's water, over which a frame's own is rejected: something has entered it.
    outlier_range: tuple[float, float] = (0.08, 0.16)
    outlier_margin: int = 2  # pixels around a rejected source


@dataclass(frozen=True)
class PaintingConfig:
    """Exporting key frames, and reading them back. Lengths are in thumbnail pixels."""

    thumbnail_area: int = 192 * 108  # pixels, at which key frames are chosen
    min_hole_area: int = 24  # pixels that no key frame covers. Lower exports more frames for slivers
    coverage_margin: int = 4  # pixels around a hole that count as covered, for parallax. Lower exports more frames
    off_centre_discount: float = 0.2  # of the area at a segment's ends. Paint on a middle frame is warped less far
    cpu_seconds_per_megapixel: float = 0.03  # of the layers; it decides whether worker processes pay off
    min_change: float = 0.012  # encoded, for a pixel to count as painted. Lower takes 8-bit rounding for paint
    # Mean change outside the hole, over the contrast there, from which an editor has discarded those colours.
    max_surroundings_error: float = 0.5
    # Around the hole and the paint, in geometric means of the frame's sides. It must span the erosion of the weights.
    margin_fraction: float = 0.016


@dataclass(frozen=True)
class InpaintingConfig:
    key_frames: KeyFrameConfig = KeyFrameConfig()
    tracking: TrackingConfig = TrackingConfig()
    interpolation: InterpolationConfig = InterpolationConfig()
    patchmatch: PatchMatchConfig = PatchMatchConfig()
    distinctness: DistinctnessConfig = DistinctnessConfig()
    synthesis: SynthesisConfig = SynthesisConfig()
    cloning: CloningConfig = CloningConfig()
    propagation: PropagationConfig = PropagationConfig()
    painting: PaintingConfig = PaintingConfig()


CONFIG = InpaintingConfig()
