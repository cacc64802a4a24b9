"""Tuned values of matting. Sigmas are Gaussian, and colour differences are encoded, unless stated otherwise."""

from dataclasses import dataclass

Ramp = tuple[float, float]  # the inputs that a clamped linear ramp maps to 0 and to 1


@dataclass(frozen=True)
class SilhouetteConfig:
    """The silhouette network's crop of one object."""

    # The object's box is scaled to at most this area, in pixels. Larger is slower; matting finds the fine edge anyway.
    max_crop_area: int = 176 * 176
    # The edge is searched this far from the mask's, as a fraction of the square root of its area. More tolerates
    # rougher masks, and risks taking in background.
    search_fraction: float = 0.12
    # Context round that search, in pixels.
    context_margin: int = 12
    # Mask value from which a pixel counts toward the box.
    mask_threshold: float = 0.05
    # The network's output to alpha. Narrower removes more haze, and hardens the edge.
    output_range: Ramp = (0.04, 0.96)
    # Two objects meet if their masks overlap by this much after a dilation by so many proxy pixels.
    contact_threshold: float = 0.3
    contact_radius: int = 3


@dataclass(frozen=True)
class CoarseMatteConfig:
    """The survey network's matte. Lengths are in coarse pixels."""

    # The frame's approximate diagonal. Larger finds smaller gaps, and is slower.
    frame_diagonal: int = 560
    # How far outside and inside the mask the edge is searched. More tolerates rougher masks, and risks taking in
    # background. The outward distance is also limited to that fraction of the square root of the mask's area.
    outward_radius: int = 24
    inward_radius: int = 48
    outward_fraction: float = 0.3
    # Frames on either side that are averaged, in `split` and in `matte`. More is steadier, and softens fast motion. In
    # `split`, an update must also compute one more clean plate on either side for each.
    split_temporal_radius: int = 1
    matte_temporal_radius: int = 2
    # Half the width of a painted unknown band above which the edge is searched from coarse to fine. Lower loses more
    # thin and translucent parts.
    max_painted_radius: float = 18
    # What stays unknown in such a band, round the edge and round any disagreement of the network and the graph cut.
    # Less keeps more of their common errors.
    agreement_margin: float = 5
    # Blur and ramp that turn the alpha of such a band into a rough mask. More blur drops more specks and thin parts.
    mask_sigma: float = 1.5
    mask_range: Ramp = (0.35, 0.55)


@dataclass(frozen=True)
class ColourLikelihoodConfig:
    """Local colour histograms. The survey network was trained on these: a change needs retraining."""

    # Side of a cell that shares a histogram, in coarse pixels. Smaller is more local, and noisier.
    cell_size: int = 24
    # Sigmas across cells and across colour bins.
    spatial_sigma: float = 1.3
    colour_sigma: float = 0.6
    # Pseudo-count, in pixels, that lowers the likelihood where a side has few samples.
    prior_count: float = 30


@dataclass(frozen=True)
class ObjectFlowConfig:
    """Optical flow of the object alone, and the labels that are warped by it."""

    # Weight of the flow at the edge, which is the background's as much as the object's; the interior has 1.
    edge_weight: float = 0.05
    # Above this area, in pixels, the solver stops at half size: four times as fast, and a little less exact.
    max_full_size_area: int = 160 * 160
    # Colour error after warping, blurred by that sigma, over which two pixels are the same surface. Higher averages
    # more, and leaves ghosts.
    colour_error_range: Ramp = (0.1, 0.03)
    colour_error_sigma: float = 0.8
    # A difference between two masks that is wider than twice this, in coarse pixels, is deliberate and is kept.
    mask_jitter_radius: int = 4


@dataclass(frozen=True)
class TrimapConfig:
    """From the coarse matte to a trimap. Lengths are in coarse pixels."""

    # Unknown band on either side of what may be soft. Wider is safer, and gives CRGNN more to get wrong.
    band_width: float = 1.5
    # Half the width of a painted band, in full-size pixels, above which it is narrowed, and the band that is then left.
    # A lower limit overrules more of what was painted.
    max_painted_radius_pixels: float = 45
    painted_band_width: float = 3
    # Probabilities of a gap inside, and of a strand outside, that make a pixel unknown. Lower finds more, some wrongly.
    gap_probability: float = 0.35
    strand_probability: float = 0.2
    # In the mask's interior, a gap must reach this probability within that radius. Higher closes more holes in parts
    # that have the background's colour, and more fine nets.
    certain_gap_probability: float = 0.8
    certain_gap_radius: int = 2
    # Luma of the background minus the object's, averaged over that sigma, over which a gap's probability gains this
    # multiple of itself. More leaves fewer specks of sky in dark hair, and gives CRGNN more to get wrong.
    backlight_range: Ramp = (0.3, 0.5)
    backlight_sigma: float = 6
    backlit_gap_gain: float = 10
    # That applies within this radius of hair: where alpha * (1 - alpha), blurred by that sigma, rises through this
    # range. Lower also takes the lit rim of a hard edge for gaps.
    softness_radius: int = 4
    softness_sigma: float = 3
    softness_range: Ramp = (0.07, 0.11)
    # Weight of the rough mask in the hint, beside the coarse alpha. More suits exact masks, and repeats rough ones'
    # errors. The range then sharpens the hint.
    mask_weight: float = 0.25
    hint_range: Ramp = (0.3, 0.7)
    # Confidence in the clean plate over which the silhouette replaces that hint, and above which its interior is solid.
    silhouette_confidence_range: Ramp = (0, 0.5)
    min_solid_confidence: float = 0.3
    # Least and greatest depth from which a pixel is interior. Less protects thin limbs, and closes their gaps.
    interior_depth_range: tuple[int, int] = (1, 7)
    # Local mean of alpha * (1 - alpha), over that sigma, which marks loose hair; none of that is forced to be solid.
    loose_hair_softness: float = 0.1
    loose_hair_sigma: float = 4
    # An object has too little contrast to be matted if the coarse matte finds less than this fraction of its mask.
    # Higher returns the mask more often, also where it is much wider than a wire.
    min_found_fraction: float = 0.1
    # An object without a known interior is then foreground where its mask has this fraction of its maximum.
    thin_object_fraction: float = 0.9


@dataclass(frozen=True)
class TrimapPropagationConfig:
    """Propagating painted key trimaps. Lengths are in coarse pixels."""

    # Painted unknown within this distance of the mask's edge says no more than the mask does, and is not propagated.
    min_unknown_distance: int = 5
    # Erosion of painted foreground and background. More tolerates more drift of the flow, and keeps less of the paint.
    drift_margin: int = 2
    # Similarity, in [0, 1], below which a label is dropped. Lower keeps paint longer, also on the wrong surface.
    min_similarity: float = 0.3
    # Interpolated label value from which a pixel is foreground or background.
    known_threshold: float = 0.8


@dataclass(frozen=True)
class TileConfig:
    """CRGNN's tiles. Lengths and areas are in pixels, and lengths are multiples of the network's stride."""

    # Context round a tile, across which neighbouring tiles are blended. Wider hides seams better, and costs time.
    margin: int = 8
    # On a CPU: the greatest area, which bounds the memory of one run; the side below which a region is not split; and
    # the cost of starting a run, as an area.
    max_area: int = 384 * 384
    min_split_side: int = 96
    run_cost: int = 3000
    # On a GPU: the side of every tile, and the tiles in a batch. Larger needs fewer runs, and more memory.
    uniform_side: int = 192
    batch_size: int = 8


@dataclass(frozen=True)
class EdgeConfig:
    """Matting against a clean plate, in `split`."""

    # The background's dispersion to confidence in it. A higher first value trusts water and foliage more.
    dispersion_range: Ramp = (0.12, 0)
    # Alpha of another object above which a pixel is certainly not this one's.
    other_object_alpha: float = 0.9
    # Weight of the silhouette in a small object's alpha. More suits hard edges, and dims fur.
    silhouette_weight: float = 1 / 3
    # Alpha difference over which that applies, so that a strand or gap that the silhouette missed is kept.
    silhouette_agreement_range: Ramp = (0.8, 0.4)
    # Sigma, in coarse pixels, by which alpha eases into the trimap's known parts. It must stay well under
    # `TrimapConfig.band_width`, or it reaches the edge. It applies from that many pixels per coarse pixel.
    feather_sigma: float = 0.45
    min_feather_scale: int = 3
    # Without matting: the alpha from which the plate's colour is extended outward. Lower takes in more background.
    opaque_range: Ramp = (0.9, 1)


@dataclass(frozen=True)
class GuidedFilterConfig:
    """The guided filter, in `matte`."""

    # Side of the window, in half-size pixels. Larger is steadier, and fits a varied background worse.
    window_size: int = 7
    # Variance of the square root of the light below which colour is noise. Higher smooths alpha more.
    regularization: float = 1e-5
    # Iterations, and the step toward the filtered alpha. More of either follows colour further, also where it misleads.
    iterations: int = 2
    strength: float = 0.85
    # The step is scaled by the square root of this times alpha * (1 - alpha), up to 1. Higher moves nearly clear and
    # nearly opaque pixels more.
    softness_gain: float = 6
    # Variance of alpha that colour leaves unexplained, over which the filter applies. Higher blurs hard edges in front
    # of a textured background.
    unexplained_variance_range: Ramp = (0.015, 0.004)
    # Only tiles with alpha in this range are filtered. A further tile must save that area, in half-size pixels.
    soft_alpha_bounds: tuple[float, float] = (0.02, 0.98)
    tile_cost: int = 2000


@dataclass(frozen=True)
class TemporalFilterConfig:
    """The temporal filter on alpha, in `matte`."""

    # Weight of each neighbouring frame. More is steadier, and softens what the flow does not follow.
    neighbour_weight: float = 0.25
    # Alpha difference, blurred by that sigma in pixels, over which the flow counts as correct.
    flow_error_range: Ramp = (0.4, 0.2)
    flow_error_sigma: float = 1.5
    # Alpha may change by this multiple of the error that the background's texture could cause. More gives ghosts.
    max_change_factor: float = 3
    # Sigma of the texture measure, in half-size pixels, and the least contrast that it is divided by.
    texture_sigma: float = 2
    min_contrast: float = 0.02


@dataclass(frozen=True)
class ForegroundColourConfig:
    """The choice between the solved colour and colour extended from better conditioned pixels."""

    # Background over foreground, in linear light, above which the solved colour soon loses its confidence. Higher keeps
    # more of the glow of backlit hair, and more of the sky.
    max_brightness_ratio: float = 3.3
    # Weight in that foreground of a part too thin to have an interior. More keeps the colour of a wire, and more tint.
    thin_part_weight: float = 0.003
    # How abruptly the confidence falls there. Lower also extends colour against moderately bright backgrounds.
    ratio_exponent: int = 5
    # The confidence in the solved hue is that in the luma to this power. Higher leaves less tint, and fewer real hues.
    hue_exponent: int = 3
    # Loss of confidence toward alpha 0. More is steadier, and merges the colours of nearby strands.
    noise_gain: float = 0.15
    # How far subsampled chroma carries the background into the object, in half-size pixels.
    chroma_sigma: float = 1
    # `push_pull`'s gain. Higher keeps a garment's colour out of the hair beside it, and trusts worse pixels.
    extension_gain: float = 5
    # Alpha over which the solved colour returns, since an opaque pixel is the plate's. Wider hides that border better.
    opaque_range: Ramp = (0.99, 1)


@dataclass(frozen=True)
class MattingConfig:
    silhouette: SilhouetteConfig = SilhouetteConfig()
    coarse_matte: CoarseMatteConfig = CoarseMatteConfig()
    colour_likelihood: ColourLikelihoodConfig = ColourLikelihoodConfig()
    object_flow: ObjectFlowConfig = ObjectFlowConfig()
    trimaps: TrimapConfig = TrimapConfig()
    trimap_propagation: TrimapPropagationConfig = TrimapPropagationConfig()
    tiles: TileConfig = TileConfig()
    edges: EdgeConfig = EdgeConfig()
    guided_filter: GuidedFilterConfig = GuidedFilterConfig()
    temporal_filter: TemporalFilterConfig = TemporalFilterConfig()
    foreground_colour: ForegroundColourConfig = ForegroundColourConfig()


CONFIG = MattingConfig()
