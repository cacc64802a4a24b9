"""Tuned values of the layer solve.

Lengths are in detail radii (1 pixel up to 640x360, 3 at HD), sigmas are Gaussian, and a log ratio is the natural
logarithm of a ratio of linear light. The background's dispersion is in encoded luma.
"""

from dataclasses import dataclass

Ramp = tuple[float, float]  # the inputs that a clamped linear ramp maps to 0 and to 1


@dataclass(frozen=True)
class CoreConfig:
    """Unmixing the objects' edges."""

    # Standard deviations of the predicted foreground and backing colours, relative to their level. Their ratio decides
    # which one absorbs the error when an edge pixel is not the predicted mixture.
    foreground_deviation: float = 0.35
    backing_deviation: float = 0.1
    # Added to the backing's deviation per unit of dispersion. Higher trusts the foreground more on water.
    dispersion_gain: float = 4
    # Alpha over which a pixel's hue comes to follow the plate instead of the matting's foreground. Lower keeps more
    # of the old background's hue; higher puts larger values into `_fx` under the edge.
    solved_alpha_range: Ramp = (0.9, 1)
    # Alpha from which a pixel's neighbours count as the object's rim. Lower widens the rim on faint hair.
    rim_alpha_range: Ramp = (0, 0.3)
    # Greatest sigma of the rim's falloff, in pixels. Wider removes more ringing, and more of the ground's own detail.
    max_rim_sigma_pixels: float = 5
    # Context round the objects for unmixing and for matching the background's border. Wider is slower.
    context_margin: int = 12


@dataclass(frozen=True)
class RemovalConfig:
    """Removing objects without matting them."""

    # Estimated alpha over which a pixel is replaced entirely. Lower leaves less of a soft edge, and of the real ground.
    replaced_alpha_range: Ramp = (0.05, 0.5)
    # Probability of a strand of hair over which a pixel counts as the rim. Lower removes fainter strands.
    strand_probability_range: Ramp = (0.1, 0.3)


@dataclass(frozen=True)
class EffectRemovalConfig:
    """Dividing the effects out of the backing."""

    # Dispersion over which an effect comes to need the strict support. Lower leaves more shadow on water.
    dynamic_dispersion_range: Ramp = (0.004, 0.01)
    # Sigma on the dispersion. Wider is steadier, and spreads a bystander's uncertainty further.
    dispersion_sigma: float = 2
    # Bilateral filter: log ratios within about this much are smoothed together. Higher keeps more of the old ground's
    # texture out of a shadow, and leaves more of an effect's faintest detail in the clean plate.
    grain_log_ratio: float = 0.12
    grain_sigma: float = 1.3
    # The background's error, as a log ratio, per unit of dispersion. Higher follows the predicted shadow more.
    noise_gain: float = 4.0
    # Fraction by which that error is discounted inside a garbage matte.
    included_noise_discount: float = 0.7
    # Error of the predicted shadow, as a log ratio: anywhere, per unit of an edge's height, on an object's rim, and per
    # unit of predicted opacity and light. Higher follows the background more, and takes its errors into the layer.
    shadow_error: float = 0.1
    edge_error: float = 0.4
    rim_error: float = 0.15
    opacity_error: float = 4
    light_error: float = 2
    # Radius over which a shadow edge's height is measured. Wider tolerates a more misplaced prediction.
    edge_radius: int = 2
    # Fraction of an effect's strength by which the ground's own detail under it is uncertain. Higher takes more of that
    # detail from the background.
    detail_loss: float = 0.15
    # A change counts over this range of multiples of the background's error. Higher keeps more misaligned edges out of
    # the layers, and faint smoke too.
    significance_range: Ramp = (0.7, 1.6)
    # Cap on the error in that test, as a log ratio: smoke that is in many frames is itself the error.
    max_significance_noise: float = 0.07
    # Predicted shadow depth, as a log ratio, that waives that test.
    significant_depth_range: Ramp = (0.05, 0.2)
    # The predicted shadow is capped at this fraction of the light, which bounds the gain on the plate's noise.
    max_shadow: float = 0.95


@dataclass(frozen=True)
class ShadowGainConfig:
    """Fitting a factor per channel on the predicted shadow's log depth."""

    # Side of a cell of the fit, and its sigma in cells. Wider is steadier, and merges two shadows.
    cell_size: int = 3
    sigma_cells: float = 5
    # Weight of a factor of 1. Higher follows the separator more where there is little shadow to measure.
    prior_weight: float = 0.1
    # The background's least error, as a log ratio. Lower lets calm ground outweigh the rest more.
    min_noise: float = 0.05
    # Predicted opacity plus light over which a pixel comes to count: smoke and cast light would bias the fit.
    other_effect_range: Ramp = (0.2, 0.05)
    # Bounds on the mean factor, and on each channel relative to it. Wider follows more of the background's errors.
    bounds: tuple[float, float] = (0.3, 2.5)
    tint_bounds: tuple[float, float] = (0.7, 1.3)


@dataclass(frozen=True)
class OpacityConfig:
    """The opacity of smoke and reflections, from the background texture that they hide."""

    # Sigmas of the band-pass filter that defines texture. Wider ignores more grain, and fine texture.
    texture_sigmas: tuple[float, float] = (0.7, 2.5)
    # Sigma of the window in which textures are correlated. Wider is steadier, and blurs the opacity.
    correlation_sigma: int = 4
    # Relative texture contrast that weighs as much as the predicted opacity. Lower trusts noise sooner.
    prior_contrast: float = 0.03
    # Weight that the prediction gains per unit of texture variance that the clean plate does not explain.
    unexplained_texture_weight: float = 0.1
    # Predicted opacity over which that measurement comes to count. Lower mistakes flaws of the clean plate for smoke.
    predicted_opacity_range: Ramp = (0.04, 0.16)
    # Predicted opacity, blurred by that sigma, over which bright smoke is searched for. Lower finds thinner smoke.
    smoke_search_range: Ramp = (0.01, 0.04)
    smoke_search_sigma: int = 6
    # Sigma over which the smoke's luma is pooled. Wider is steadier, and merges smoke with cast light.
    smoke_sigma: int = 24
    # Fraction of the texture that a bright effect must hide to count as smoke. Lower mistakes more light for smoke.
    hidden_texture_range: Ramp = (0.05, 0.2)
    # Fraction of the light that it must add. Less says too little about its opacity.
    brightening_range: Ramp = (0.08, 0.35)
    # Least contrast of smoke against the clean plate, relative to its luma. Lower amplifies more noise into opacity.
    min_smoke_contrast: float = 0.05


@dataclass(frozen=True)
class ShadowRemovalConfig:
    """Relighting ground that every frame shows in shadow."""

    # Sigma that separates the ground's detail from the illumination. Wider keeps more detail, and more shadow edge.
    illumination_sigma: float = 3.5
    # The ground's own detail is kept over these ranges, and the inpainting replaces it elsewhere. They are its contrast
    # relative to the inpainting's and the step in log illumination, which both mark a shadow's edge; and the log
    # illumination, as a deep shadow is noisy.
    contrast_ratio_range: Ramp = (2.2, 1.4)
    illumination_step_range: Ramp = (0.3, 0.16)
    illumination_range: Ramp = (-2.8, -2.0)
    # Sigmas over which the contrast of the relit ground, and of the inpainting, is measured.
    ground_contrast_sigma: int = 2
    inpainting_contrast_sigma: int = 8
    # Fraction of the inpainting's light from which the ground counts as lit, and stays unchanged.
    lit_fraction_range: Ramp = (0.75, 0.9)
    # If the dispersion is above this everywhere within that radius, the shadow lies on water or on bystanders.
    max_static_dispersion: float = 0.012
    static_search_radius: int = 20
    # Dilation and sigma that extend the relit region over the penumbra.
    penumbra_radius: int = 3
    penumbra_sigma: int = 2
    # Context round each relit region; it must cover the filters above.
    context_margin: int = 24


@dataclass(frozen=True)
class ShadeConfig:
    """The shade pass."""

    # Fraction by which an inpainted pixel is discounted, as its ratio to the plate is mostly texture.
    inpainted_discount: float = 0.8
    # Sigma by which the light is extended under an object's rim, and the mean confidence at which it has faded to half.
    # Lower carries it further under the object.
    extension_sigma: float = 1.5
    extension_min_weight: float = 0.002
    # Least length, odd, of a shadow that is too thin for the median filter. Shorter keeps more dark specks.
    min_line_length: int = 5
    # Least radius of a patch of cast light. Smaller keeps more bright specks.
    min_light_radius: int = 2
    # Greatest log ratio of cast light, relative to the least within that radius. Lower flattens a lamp's hot spot.
    max_light_peak: float = 2
    # Sigma over which the light's colour is pooled. Wider is smoother, and merges two lights.
    tint_sigma: int = 6
    # Bounds on each channel's log ratio relative to the mean. Wider allows more saturated light, and more noise.
    tint_bounds: tuple[float, float] = (0.4, 1.6)
    # Linear luma of the ground up to which brighter pixels weigh more in that colour.
    max_tint_weight: float = 0.1
    # Log ratio over which a shadow counts as an umbra, and the sigma by which its depth is then smoothed. Wider loses
    # the darker part beside a foot.
    umbra_range: Ramp = (-0.6, -1.1)
    umbra_sigma: int = 4
    # A layer's part of a shared effect, relative to the greatest, over which its pass comes to hold all of the effect.
    # Narrower gives each pass a harder edge; wider darkens more of the other object's shadow.
    strongest_range: Ramp = (0.7, 1)


@dataclass(frozen=True)
class OverlayConfig:
    """The overlay: smoke, reflections and attachments."""

    # Effect opacity over which a pixel stops counting as a change of light. Lower takes the ground's texture along.
    opacity_range: Ramp = (0.25, 0.5)
    # The same for a pixel that the effect brightens. Lower keeps thinner smoke, and more of the clean plate's errors.
    thin_opacity_range: Ramp = (0.01, 0.04)
    # Fraction of the light that such a pixel must gain in some channel, and the sigma over which that is measured.
    brightening_range: Ramp = (0.02, 0.1)
    brightening_sigma: int = 2
    # Predicted cast light, as a fraction of the light, over which brightening goes to the shade pass instead.
    light_range: Ramp = (0.2, 0.1)
    # Error of the overlay per unit of an edge's height in the clean plate, and the sigma that smooths it there. Higher
    # removes more of the old background's edges, and more of the overlay's own detail.
    edge_error: float = 1
    edge_sigma: int = 2


@dataclass(frozen=True)
class LayerAssignmentConfig:
    """Distributing the joint solution among the objects."""

    # A weight under this fraction of the greatest gets nothing, so that no trace of an effect stays in other layers.
    min_weight_fraction: float = 0.03
    # An object's weight on its own rim, where ownership sums to 1; and the effect alpha over which that applies. Under
    # a denser effect, another object's shadow keeps the pixel.
    rim_weight: float = 10
    rim_effect_alpha_range: Ramp = (0.25, 0.1)
    # Coverage by the objects in front over which the predicted silhouette replaces the visible alpha.
    occlusion_range: Ramp = (0.9, 1)
    # That silhouette's probability to alpha. Lower grows the hidden part.
    silhouette_range: Ramp = (0.4, 0.9)
    # Least transmittance by which the visible alpha is divided. Lower amplifies more matting error.
    min_transmittance: float = 0.02


@dataclass(frozen=True)
class UncertaintyConfig:
    """The estimate of the clean plate's error, and the frames to check."""

    # Expected RMS error, in encoded luma, at which the doubt is 0.5. Lower reports more frames.
    half_doubt_error: float = 0.04
    # The same for one pixel of the map, and for a frame's worst region, which is pooled with this sigma.
    half_doubt_region_error: float = 0.1
    region_sigma: int = 5
    # The RMS texture, in encoded luma, on which the error equals the dispersion, and the sigma of its window.
    typical_texture: float = 0.08
    texture_sigma: int = 3
    # Sigma of the window whose contrast is the expected error of an inpainted pixel.
    contrast_sigma: int = 8
    # Fraction of the background's error that is visible under an effect, where the plate keeps its own detail.
    effect_error_fraction: float = 0.5
    # Doubt, in [0, 1], from which a frame is reported.
    report_threshold: float = 0.5
    # Reported frames up to this many frames apart form one range. Higher gives fewer and longer ranges.
    merge_distance_frames: int = 3
    # Fraction of the frame from which a mask counts as full-frame. Lower also reports close-ups.
    full_mask_fraction: float = 0.95


@dataclass(frozen=True)
class ErasureConfig:
    """Replacing the artist's shapes. Lengths are in detail radii."""

    # Of the plate round a shape that is read; more than `seam_width`. Wider is slower.
    context_margin: int = 12
    # Depth over which the plate's difference from the background fades into a shape. Wider smears what passes by.
    seam_width: float = 10
    # Of the band outside a shape on which the background's detail is compared with the plate's, and the sigma that
    # separates that detail from the tone. Wider is steadier, and less local.
    boundary_width: int = 2
    detail_sigma: float = 1.5
    # Half-widths of a shape over which the background's detail comes to be kept regardless. Higher blurs inpainting.
    half_width_range: tuple[int, int] = (3, 6)
    # Sigma over which that comparison is pooled. Narrower follows a thin limb, and flickers.
    regression_sigma: float = 5
    # Variance, in encoded luma, of detail that counts as noise and is kept. Higher keeps more of a wrong background.
    noise_variance: float = 1e-5
    # The interpolation across a shape: the gain of `push_pull`, then blurs of this sigma. More of them are slower.
    confidence_gain: float = 8
    relaxation_count: int = 5
    relaxation_sigma: float = 0.8
    # Transmittances of the layers in front over which a shape comes to be unmixed from them. Lower amplifies noise.
    transmittance_range: tuple[float, float] = (0.01, 0.05)


@dataclass(frozen=True)
class SolveConfig:
    erasure: ErasureConfig = ErasureConfig()
    cores: CoreConfig = CoreConfig()
    removal: RemovalConfig = RemovalConfig()
    effect_removal: EffectRemovalConfig = EffectRemovalConfig()
    shadow_gain: ShadowGainConfig = ShadowGainConfig()
    opacity: OpacityConfig = OpacityConfig()
    shadow_removal: ShadowRemovalConfig = ShadowRemovalConfig()
    shade: ShadeConfig = ShadeConfig()
    overlay: OverlayConfig = OverlayConfig()
    layer_assignment: LayerAssignmentConfig = LayerAssignmentConfig()
    uncertainty: UncertaintyConfig = UncertaintyConfig()


CONFIG = SolveConfig()
