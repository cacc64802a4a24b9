"""Tuned values of background reconstruction.

Lengths are in reduced pixels unless a comment says otherwise. A "range" holds the two ends of a linear ramp from 0 to
1. A "scale" is the value at which a weight falls to a half. "Encoded" is a difference of log-encoded values.

The fusion network was trained on the output of the weights, the alignment and the robust average. After a change to
those, or to `FusionConfig`, check its scores (models/fusion.md).
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class WeightConfig:
    """How far a pixel can serve as background. Lengths are in proxy pixels."""

    effect_probability_range: tuple[float, float] = (0.15, 0.5)  # lower avoids doubtful effects, and has fewer sources
    predicted_change_gain: float = 0.3  # encoded change per unit of predicted shadow, opacity and light
    min_effect_change: float = 4  # in units of `noise_level`. Higher penalises an effect that measures as nothing
    change_sigma: float = 1.5  # pixels. Wider also penalises an effect's surroundings
    max_shadow: float = 0.85  # fraction of the light; bounds the gain that divides a shadow out
    # Fraction of the light. A deeper shadow is no source, as dividing it out would leave a ghost.
    deep_shadow: float = 0.5
    occlusion_threshold: float = 0.1  # mask value above which the weight is 0. Lower avoids more of a soft edge
    unoccluded_margin: int = 2  # pixels from an effect in which grain and sharpness are not measured
    clean_frame_weight: float = 100.0  # of the artist's paint; it outweighs all plate frames together


@dataclass(frozen=True)
class SelectionConfig:
    """Which frames become sources."""

    key_frame_weight: float = 24.0  # in frames, of two key frames' backgrounds together. Lower follows change sooner
    max_flow_distance: int = 64  # frames; beyond it only the homography is used, as the chain drifts
    near_frames_per_level: int = 2  # on each side, per doubling of the distance. More is slower
    far_frames_per_level: int = 4  # the same for the candidates of the greedy selection
    uniform_candidate_count: int = 96  # further ones, across the shot. More finds briefer glimpses, and is slower
    thumbnail_factor: int = 6  # proxy pixels per pixel of the greedy selection. Larger is faster, and misses small gaps
    # In frames; also the demand of a visible pixel. Lower favours the first source of an occluded pixel more.
    coverage_floor: float = 0.03
    coverage_exponent: float = 1.5  # higher discounts a pixel's further sources more
    # Frames. The flow is followed until each pixel was visible this often. More averages more grain, and is slower.
    sufficient_coverage: float = 2.5
    min_coverage_gain: float = 0.003  # fraction of the region that a near frame must add. Higher is faster


@dataclass(frozen=True)
class Sampling:
    """Where, and from which frames, a background is built. It depends on the command."""

    key_frame_interval: int = 3  # frames. Wider is faster, and suffers more from parallax
    # Frames. Between key frames, plate frames this near are sources too. More follows fast change, and is slower.
    max_plate_distance: int = 2
    # Proxy pixels of `RegionConfig.margin` that are built around an object. Wider finds longer hair, and is slower.
    object_margin: int = 16


@dataclass(frozen=True)
class RegionConfig:
    max_reduced_area: int = 576 * 304  # pixels. Larger keeps more detail in big plates, and is slower
    margin: int = 16  # proxy pixels around the layers, for alignment
    effect_margin: int = 3  # proxy pixels of that margin that are built around an effect
    flow_margin: int = 28  # pixels around the holes in which the flow is measured again. Wider is slower
    tile_overhead: int = 12000  # full-size pixels that one more tile costs. Higher renders fewer, larger tiles


@dataclass(frozen=True)
class AlignmentConfig:
    flow_sigma: float = 2  # flow pixels over which a correcting vector's photometric error is pooled
    # A vector's confidence is this minus its error over the local contrast. Higher keeps worse vectors.
    flow_agreement_offset: float = 1.2
    flow_half_contrast: float = 3  # of 255, for half confidence. Higher interpolates more of a flat area
    ring_factor: int = 4  # pixels per cell of the mismatch. Larger is faster, and less local
    min_ring_area: float = 2  # cells of common background for a measured mismatch
    mismatch_confidence: float = 0.15  # of a ring cell. Lower averages a wider ring into the hole
    # Encoded mismatches over which a source comes to take the ring's colours, which hides the seam on water. Lower
    # suits calmer water, and lets the faint edge of a shadow in.
    seam_mismatch_range: tuple[float, float] = (0.008, 0.016)
    seam_mismatch_sigma: float = 2  # cells over which that mismatch is pooled
    seam_strength: float = 0.9  # fraction of the log ratio that is corrected
    seam_confidence: float = 0.5  # of a ring cell. Lower gives a smoother correction, which meets the ring less well
    seam_floor: float = 0.01  # linear; darker colours are not matched
    # The factor on a source's error grows by these. Higher favours nearer sources, and averages fewer.
    drift_per_frame: float = 0.1  # per frame along the flow, at a `nearness` of 1
    drift_per_flow_error: float = 0.3  # per flow pixel of accumulated error
    drift_per_root_frame: float = 0.7  # per square root of frames along a homography


@dataclass(frozen=True)
class GainConfig:
    """Exposure and vignetting between a source and the target."""

    cell_size: int = 12  # pixels. Smaller rejects shadows more exactly, and is slower
    samples_per_side: int = 5  # of a cell. More is less noisy, and slower
    iteration_count: int = 4  # of reweighted least squares
    residual_scale: float = 0.03  # log ratio. Higher lets shadows and bystanders bias the fit
    ridge: float = 2e-3  # against vignetting and gradients. Higher is steadier on a small ring
    gradient_divisor: float = 10  # of the linear terms. Higher penalises a gradient more than vignetting
    max_log_gain: float = 4  # natural log


@dataclass(frozen=True)
class AverageConfig:
    min_error: float = 0.002  # encoded, added to each mismatch. Higher averages more frames, and blurs
    fill_error: float = 0.14  # encoded, of a smooth fill. Lower gives fewer ghosts, and more blur
    error_exponent: float = 1.8  # weights fall by this power of the error. Higher is sharper, and noisier
    grain_quantile: float = 0.2  # of the mismatch, taken as grain alone. Higher averages more distant frames
    outlier_scale: float = 0.05  # encoded, beyond the local error. Lower rejects fainter bystanders
    outlier_sigma: float = 0.8  # pixels of blur before that comparison. Wider tolerates more misalignment
    iteration_count: int = 2  # of reweighting. More rejects outliers more firmly


@dataclass(frozen=True)
class FusionConfig:
    # Detail is blended by this power of the weights, as a mean of slightly misaligned frames would lose it.
    detail_exponent: float = 2.5
    fill_detail_weight: float = 0.003  # factor on the smooth fill's detail. Lower keeps more texture, right or wrong
    detail_sigma: float = 1.3  # pixels; separates tone from detail. Wider takes more from the best few frames
    detail_threshold: float = 0.03  # subtracted from each detail weight. Higher samples fewer frames at full size
    dispersion_error_fraction: float = 0.5  # of the expected error, below which the dispersion does not fall


@dataclass(frozen=True)
class SharpnessConfig:
    max_dispersion: float = 0.06  # encoded; the filter is fitted below it. Higher fits on misaligned water too
    min_samples_per_tap: int = 50  # with fewer, the background is not filtered
    max_sample_count: int = 8000  # more is steadier, and slower
    ridge: float = 2e-5  # per sample. Higher sharpens less


@dataclass(frozen=True)
class GrainConfig:
    """Lengths are in full-size pixels."""

    frame_count: int = 3  # that are measured. More is steadier, and slower
    window_size: int = 12  # pixels. Larger measures coarser grain, and fits into fewer flat areas
    quiet_fraction: float = 0.1  # of the windows, with the least energy. Higher counts misaligned texture as grain
    # Fraction of the measured difference that the background lacks; the rest is its own grain. Higher is grainier.
    missing_fraction: float = 0.85
    correlation_limits: tuple[float, float] = (0.01, 0.95)  # between adjacent pixels; they bound the grain's size
    alpha_range: tuple[float, float] = (0.5, 1)  # of the objects, over which grain fades in
    band_ratio: float = 2.5  # outer sigma of the grain's band, in grain sigmas. Wider copies the object's texture


@dataclass(frozen=True)
class TemporalFilterConfig:
    # Of the frames 1 and 2 away; the target has 1. More is steadier, and shows the flow's errors.
    neighbour_weights: tuple[float, ...] = (1, 0.5)
    # Fraction of the detail that the mean lost and gets back, up to doubling it. Higher brings flicker back too.
    restored_contrast: float = 0.8
    object_margin: int = 2  # proxy pixels around the masks that are filtered
    paint_margin: int = 4  # proxy pixels around the artist's paint that are not

    @property
    def radius(self) -> int:
        """In frames."""
        return len(self.neighbour_weights)


@dataclass(frozen=True)
class DynamicTextureConfig:
    """Lengths are in units of the frame's detail radius."""

    boundary_width: int = 2  # of the band whose tones the patch meets. Wider is steadier, with more of a seam
    interior_tone_fraction: float = 0.4  # of the boundary's offset. Higher flickers with the surroundings
    boundary_sigma: float = 3  # depth over which the full offset fades to that fraction, and an inpainted area ends
    boundary_gain: float = 3  # on that blurred boundary. Higher keeps the full offset further in
    ring_radii: tuple[int, int] = (3, 9)  # of the band whose contrast is measured, clear of the object's edge
    patch_sigma: float = 8  # the same for the patch
    max_contrast_gain: float = 1.4  # higher restores more of the waves, and shows misaligned edges


@dataclass(frozen=True)
class RegistrationConfig:
    """Matching the artist's clean frames to the plate. Lengths are in proxy pixels."""

    object_margin: int = 3  # pixels around the masks that are not compared
    object_threshold: float = 0.05  # mask value from which a pixel is occluded
    opaque_threshold: float = 0.99  # alpha above which a clean frame's pixel is used
    searched_frame_count: int = 16  # by SIFT. More finds a nearer view in a long camera move, and is slower
    feature_count: int = 800  # per frame
    ransac_threshold: float = 1.5  # pixels. Higher tolerates more parallax
    min_overlap_fraction: float = 0.1  # of the clean frame, for a comparison
    max_mismatch: float = 0.5  # fraction of the contrast left unexplained. Higher accepts images of other shots
    mismatch_floor: float = 0.01  # encoded contrast below which two images count as flat, and so as equal
    luma_sigma: float = 0.7  # pixels of blur against compression noise
    edge_quantile: float = 0.7  # of the local range, above which a pixel is an edge
    # Encoded median change on edges. An image that differs from every frame by more was photographed, not painted.
    max_retouch_noise: float = 0.008
    min_paint_change: float = 0.006  # encoded. Lower finds fainter paint, and compression artefacts
    paint_noise_factor: float = 3  # paint must also exceed that median change by this factor
    ringing_fraction: float = 0.25  # of an edge in both images, which a lossy file blurs; added to that threshold
    colour_change_factor: float = 10  # times `min_paint_change`, for paint over an object that changes only its hue
    paint_dilation_radius: int = 5  # pixels; with the erosion it joins strokes into one area
    paint_erosion_radius: int = 3
    detached_change_cost: float = 0.2  # per fraction of the frame that changed away from the objects
    paint_area_cost: float = 1e-3  # per fraction of the frame that is painted; it breaks ties


@dataclass(frozen=True)
class BackgroundConfig:
    weights: WeightConfig = WeightConfig()
    selection: SelectionConfig = SelectionConfig()
    split_sampling: Sampling = Sampling()
    removal_sampling: Sampling = Sampling(key_frame_interval=6, object_margin=8)
    region: RegionConfig = RegionConfig()
    alignment: AlignmentConfig = AlignmentConfig()
    gain: GainConfig = GainConfig()
    average: AverageConfig = AverageConfig()
    fusion: FusionConfig = FusionConfig()
    sharpness: SharpnessConfig = SharpnessConfig()
    grain: GrainConfig = GrainConfig()
    temporal_filter: TemporalFilterConfig = TemporalFilterConfig()
    dynamic_texture: DynamicTextureConfig = DynamicTextureConfig()
    registration: RegistrationConfig = RegistrationConfig()
    # Encoded error of a source that cannot be compared with the target. Lower trusts it above measured sources.
    unmeasured_error: float = 0.1
    residual_scale: float = 0.03  # encoded difference from the plate. Higher lets bystanders bias a fit or a weight
    # Encoded difference from the most similar other estimate of a pixel, over which an estimate comes to count. Lower
    # rejects fainter bystanders.
    outlier_range: tuple[float, float] = (0.2, 0.09)
    # Encoded difference between estimates of a pixel, over which it comes to count as moving: water, or a bystander.
    # Lower treats calmer backgrounds so; higher leaves faint ghosts.
    disagreement_range: tuple[float, float] = (0.008, 0.025)
    # Encoded change that is as likely noise as an effect or motion. Higher lets fainter effects into the background;
    # lower finds bystanders in the noise of flat areas.
    noise_level: float = 0.004
    contrast_sigma: float = 4  # pixels over which the contrast of detail is compared. Wider is steadier, and less local


CONFIG = BackgroundConfig()
