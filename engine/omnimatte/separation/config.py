"""Tuned values of effect separation. Lengths are in proxy pixels, and luma is encoded, unless stated otherwise."""

from dataclasses import dataclass

Ramp = tuple[float, float]  # the inputs that a clamped linear ramp maps to 0 and to 1


@dataclass(frozen=True)
class HistoryConfig:
    """Temporal statistics of each pixel. The separator was trained on these: a change needs retraining."""

    # Frame offsets, in both directions, sampled along the chained flow. Larger ones escape slower effects, and drift.
    flow_frame_offsets: tuple[int, ...] = (2, 5, 10, 18, 30)
    # Frames sampled by homography from the whole shot. More find rarely exposed background, and cost time.
    far_frame_count: int = 8
    # Accumulated flow error, in flow pixels, that halves a frame's weight. Higher admits more misaligned frames.
    half_weight_drift: float = 2.0
    # Weight that any frame along the flow keeps, so that a pixel has a reference where all of them drift.
    min_flow_weight: float = 0.01
    # Dilation of the masks that are excluded from the background. Wider tolerates tighter masks, and hides contacts.
    mask_margin: int = 2
    # Background weight of a pixel that an earlier round classified as an effect. At 0 such pixels have no reference.
    effect_pixel_weight: float = 0.03
    # Stride, in half-size pixels, of the samples for the exposure fit. Smaller is more exact, and slower.
    exposure_sample_stride: int = 3
    # Cauchy scale, in luma, of each reweighting step of the exposure fit. Smaller rejects fainter effects as outliers.
    exposure_robust_scales: tuple[float, ...] = (0.1, 0.03, 0.012, 0.008)
    # Ridge penalty on the vignetting slope. Higher fits less vignetting where the camera hardly moves.
    vignette_ridge: float = 3e-3
    # Gaussian sigma applied to luma differences. Wider suppresses grain, and thin shadows.
    difference_sigma: float = 0.6
    # Reweighting steps of the weighted median, and the luma deviation below which it behaves as a mean.
    median_iterations: int = 3
    median_smoothing: float = 0.008
    # Exponent, per unit of luma, by which the bright and dark references favour extreme frames. Higher finds an effect
    # that is present in most frames, and more noise. Deviations are clipped so that one outlier cannot dominate.
    quantile_bias: float = 22.0
    max_quantile_deviation: float = 0.3
    # Weight of those references in the residual; the median has the rest. Trades as `quantile_bias` does.
    quantile_weight: float = 0.2
    # Side of the noise estimate's median filter, in cells of 8 pixels. Smaller follows a shoreline better, and
    # mistakes a plume of smoke for noise.
    noise_window_cells: int = 13
    # Noise, in luma, assumed everywhere. Higher drops fainter effects from the residual.
    min_noise: float = 0.002
    # Noise, in luma, added where the support of other frames is under `min_support`.
    unsupported_noise: float = 0.1
    min_support: float = 0.3
    # The homography and the flow weigh equally where the homography's noise is this multiple of the flow's, plus this
    # luma. Higher finds slower effects, and mistakes more parallax for them.
    homography_noise_ratio: float = 2.5
    homography_noise_margin: float = 0.004


@dataclass(frozen=True)
class FeatureConfig:
    """Object-centred features. The separator was trained on these: a change needs retraining."""

    # Frame offsets that are stabilised on the object's centroid. They must be even, as early rounds skip odd frames.
    near_frame_offsets: tuple[int, ...] = (2, 4, 8)
    # The same, stabilised only horizontally, as the shadow of a jump moves. Larger offsets blur bystanders more.
    far_frame_offsets: tuple[int, ...] = (4, 8, 14, 22)
    # Pseudo-counts, in frames, that pull the near and far means to 0 where few frames show a pixel.
    near_prior_count: float = 0.05
    far_prior_count: float = 0.5
    # Frames over which the trail of the object's past and future masks decays by a factor of e.
    trail_decay_frames: float = 20
    # Gaussian sigma of the local mean that the stabilised luma is compared with. Wider keeps larger effects.
    contrast_sigma: float = 12
    # Compressed residuals at which connectivity to the object is tested, and those for the other objects.
    connectivity_thresholds: tuple[float, ...] = (0.12, 0.28, 0.45, 0.62)
    other_connectivity_thresholds: tuple[float, ...] = (0.28, 0.45)
    # Distance from the mask within which a component counts as connected. Wider bridges more gaps at the feet.
    contact_radius: int = 4
    # Mask value above which a pixel belongs to the object.
    mask_threshold: float = 0.3


@dataclass(frozen=True)
class MatteConfig:
    """From the separator ensemble's outputs to effect mattes."""

    # Proxy area in pixels at a `detail` setting of 1. Larger resolves thinner effects, and is slower.
    proxy_area: int = 352 * 192
    # Exponent of the two auxiliary networks in the geometric mean of probabilities. Higher vetoes more scenery.
    auxiliary_weight: float = 0.65
    # Their least probability inside the primary network's shadow: they miss some detached shadows that it finds.
    min_auxiliary_probability: float = 0.12
    primary_shadow_range: Ramp = (0, 0.1)  # fraction of light removed
    # Exponent on an object's relative votes for an effect whose owner is disputed. Higher favours the leader more.
    vote_exponent: int = 4
    # An object without a mask within this many frames has no effects. Larger keeps those of an object out of view.
    presence_radius_frames: int = 4
    # Effect probability to support. Lower removes more of a faint effect, and more scenery.
    support_probability_range: Ramp = (0.3, 0.6)
    # The same on a dynamic background such as water. Higher leaves more shadow in the clean plate.
    dynamic_probability_range: Ramp = (0.58, 0.8)
    # Opacity that waives that stricter test: smoke and reflections make their own background dynamic.
    dynamic_exemption_opacity_range: Ramp = (0.02, 0.1)
    # Radius of the morphological closing of the stricter support. Smaller leaves cracks in shadows.
    closing_radius: int = 2
    # Absolute residual that counts as an effect inside a garbage matte. Lower takes more noise into the layer.
    included_residual_range: Ramp = (0.005, 0.015)


@dataclass(frozen=True)
class ComponentFilterConfig:
    """Checking the mattes against the residual's connected components."""

    # Absolute residual from which a pixel belongs to a component. Lower joins fainter ends, and more scenery.
    min_residual: float = 0.015
    # Mean probability at which a whole component joins the effect. Lower completes more shadows, and more scenery.
    component_probability_range: Ramp = (0.12, 0.25)
    # Probability that each pixel of a dark component needs in a cluttered frame, where misaligned edges touch shadows.
    pixel_probability_range: Ramp = (0.02, 0.08)
    # Fraction of the frame with unexplained residual: static up to the first value, cluttered from the second.
    clutter_fraction_range: tuple[float, float] = (0.008, 0.02)
    # Residual is unexplained above this magnitude and below this probability.
    clutter_residual: float = 0.03
    clutter_probability: float = 0.1
    # In a static frame, probabilities in dark components are multiplied by 1 plus this. Higher completes fainter ones.
    static_probability_boost: float = 2
    # Local mean absolute residual that smoke needs, and the radius of that mean. Higher drops thinner smoke.
    smoke_residual_range: Ramp = (0.003, 0.012)
    smoke_residual_radius: int = 5
    # Predicted shadow plus light, as a fraction of the light, that waives that test within `lighting_radius`.
    lighting_range: Ramp = (0.005, 0.04)
    lighting_radius: int = 2
    # Predicted light above which a pixel is no evidence for a dark component.
    max_shadow_light: float = 0.005
    # Predicted opacity below which a pixel is no evidence for a bright component.
    min_smoke_opacity: float = 0.02
    # Opacity of smoke beside which a bright component at the object is new smoke. Lower mistakes more surf for smoke.
    dense_smoke_opacity: float = 0.3
    # Least radius of such smoke, as anything thinner may be a carried prop; and how far from it the object may be.
    min_dense_smoke_radius: int = 3
    dense_smoke_distance: int = 32
    # Distance from a mask within which a component touches the object. Wider bridges more gaps at the feet.
    contact_radius: int = 4


@dataclass(frozen=True)
class OwnershipConfig:
    """Assigning effects to objects."""

    # Frame offsets that are compared. Larger ones tell owners apart better, until the pose has changed.
    frame_offsets: tuple[int, ...] = (-32, -22, -15, -10, -6, 6, 10, 15, 22, 32)
    # Gaussian sigma on those frames' effects. Wider tolerates more change of pose, and confuses close owners.
    pose_tolerance_sigma: float = 1.5
    # Co-occurrence assumed of a pixel that no other frame shows; it weighs as one frame.
    cooccurrence_prior: float = 0.3
    # Exponent on the scores. At 1 an effect is shared in proportion, and faint copies stay in other layers.
    score_exponent: int = 3
    # Factor on the score of an effect that does not touch the object. Lower favours shadows that start at the feet.
    detached_factor: float = 0.6
    # Factor on the probability of an object that is out of view, which has no other evidence.
    absent_factor: float = 0.15
    # Added to the separator's probability. Higher lets the other evidence override it sooner.
    probability_offset: float = 0.3
    # Absolute residual above which a pixel connects an effect to an object. Lower connects more effects to neighbours.
    min_connecting_residual: float = 0.04
    # Distance from a mask within which an effect touches the object.
    contact_radius: int = 2
    # Gaussian sigma by which scores are pooled along an effect. Wider keeps a shadow in one layer, and blurs contacts.
    pooling_sigma: float = 2.5
    # Probability above which pixels form a component that is assigned as a whole. Lower merges more effects.
    component_probability: float = 0.3
    # Gaussian sigma that feathers the effect support.
    support_sigma: float = 0.7


@dataclass(frozen=True)
class StaticShadowConfig:
    """Single-image detection of the shadow of an object that never moves."""

    # An object is static if no frame shows this fraction of the background behind it. Lower includes slow walkers.
    min_occluded_fraction: float = 0.35
    # A shadow is darker than the lit ground by this luma, and by this many robust standard deviations of that ground.
    # Lower finds fainter shadows, and takes more dark texture.
    min_darkening: float = 0.035
    min_darkening_deviations: float = 2.0
    # Iterations, and Gaussian sigma, of the estimate of the lit ground. Wider ignores more texture, and more gradient.
    lit_iterations: int = 3
    lit_sigma: float = 4
    # Confidence of that estimate in the push-pull interpolation. Lower gives a smoother ground.
    lit_confidence: float = 0.3
    # Gaussian sigma on the darkening when pixels are classified as lit.
    darkening_sigma: float = 2
    # The shadow's depth is this quantile of its darkening. It is followed down to this fraction of the depth: lower
    # takes more of a penumbra, and of the ground.
    depth_quantile: float = 0.8
    penumbra_fraction: float = 0.4
    # A component that does not touch the object must fill this fraction of the garbage matte.
    min_detached_fraction: float = 0.12
    # One that touches it, within `contact_radius`, must have more dark pixels than this.
    min_attached_area: int = 4
    contact_radius: int = 3
    # Components under this fraction of the largest are the ground's own texture.
    min_component_fraction: float = 0.04
    # Width of the ring of lit ground round the garbage matte. Wider is steadier, and less local.
    ring_width: int = 8
    # Dilation of the shadow. Wider joins its pieces, and replaces more lit ground.
    margin: int = 3


@dataclass(frozen=True)
class SeparationConfig:
    history: HistoryConfig = HistoryConfig()
    features: FeatureConfig = FeatureConfig()
    mattes: MatteConfig = MatteConfig()
    component_filter: ComponentFilterConfig = ComponentFilterConfig()
    ownership: OwnershipConfig = OwnershipConfig()
    static_shadow: StaticShadowConfig = StaticShadowConfig()


CONFIG = SeparationConfig()
