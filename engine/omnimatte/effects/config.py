"""The tuned values of the effects."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CanvasConfig:
    # Frames tried as the reference. More find a slightly smaller canvas, more slowly.
    reference_candidate_count: int = 64
    # Canvas area, in frame areas. Beyond it, perspective stretches the ends of a pan too far to be of use.
    max_area_ratio: int = 64


@dataclass(frozen=True)
class RelightConfig:
    # The shade pass's minimum channel where it starts to replace the layer, and where it does so fully. Higher values
    # remove the old background's texture from fainter shadows, but also the smoke and reflections there.
    shadow_transmission_range: tuple[float, float] = (0.8, 0.5)
    # The layer's alpha above which the layer is used again: on the object itself, and where two shadows overlap.
    opaque_alpha: float = 0.98


@dataclass(frozen=True)
class ShapeMatchingConfig:
    """Lengths are in cells of the grid on which a cutout has about `point_count` points."""

    point_count: int = 400  # more separate thinner limbs, in quadratic time
    min_coverage: float = 0.15  # of a cell that is a point. Lower keeps thinner parts, and adds points
    colour_damping: float = 0.07  # added to alpha to unpremultiply. Lower trusts the colour of an edge more
    thickness_sigma: float = 2  # the blur of alpha that tells a limb from the torso
    thickness_weight: float = 0.5  # relative to an encoded colour channel
    descriptor_sigma: float = 0.075  # the encoded difference that points tolerate. Lower fails where shading changes
    initial_sigma: float = 5  # the first search radius. Larger follows faster limbs, and confuses similar ones
    annealing_step_count: int = 8  # from there to one cell
    sinkhorn_iteration_count: int = 6
    mass_conservation: float = 0.75  # 1 is balanced transport, which drags points into what is occluded in one frame
    stiffness: float = 2  # the smoothing radius, in search radii. Lower bends limbs further, and tears them
    step_damping: float = 0.1  # matched mass at which a point moves half as far


@dataclass(frozen=True)
class InterpolationConfig:
    """Lengths are in pixels of the flow. A range holds the values at which a weight is 0 and 1."""

    # Pixels of a core's flow, which is otherwise at half size. Larger aligns finer detail, more slowly.
    core_area_range: tuple[int, int] = (200**2, 400**2)
    effect_area: int = 160**2  # the same for the effects, which are soft
    margin_fraction: float = 0.15  # around a part, of its shorter side: context for the coarse levels of the flow
    flow_input_weights: tuple[float, float, float] = (0.43, 0.26, 0.26)  # of encoded luma, alpha and blurred alpha
    halo_sigma: float = 6  # of that blur. Wider attracts an outline from further away, less precisely
    refinement_sigmas: tuple[float, ...] = (4,)  # a core's Lucas-Kanade windows. Narrower follows noise
    full_coverage_level: float = 0.25  # the alpha or encoded colour from which a pixel's motion has full weight
    error_scale: float = 0.1  # the feature difference that lowers that weight by e. Lower gives harder occlusions
    # Where a warped pixel counts as a ghost. Stricter ranges use one frame alone more often, which flickers.
    round_trip_error_range: tuple[float, float] = (0.06, 0.03)  # fractions of the flow's mean side
    stretch_range: tuple[float, float] = (3, 1.7)


@dataclass(frozen=True)
class StrobeConfig:
    # Frames that the background mosaic may use, besides those of the copies. More give a smoother outline, slowly.
    mosaic_frame_count: int = 24
    # Camera motion between mosaic frames, in frame widths. A closer frame adds only the blur of its parallax.
    min_displacement: float = 0.04
    # The longer side of a blend weight map, in pixels. The map is smooth, so a larger one only costs time.
    weight_map_side: int = 256
    # A frame's weight is (offset + distance from its left or right edge, in half widths) ** exponent. A higher
    # exponent or a lower offset ghosts fewer edges, and shows seams sooner.
    falloff_exponent: float = 10
    falloff_offset: float = 0.15
    # Where the weight fades to 0 at the border, in half frame sizes. Wider hides exposure steps, and ghosts more.
    feather_width: float = 0.1
    # The weight factor of a copy's own frame around its object, so that it stands on the ground it was filmed on.
    copy_weight: float = 1e3
    # The dilation and blur of that region, in weight map pixels. Larger keeps more ground, and overlaps other copies.
    copy_radius: int = 8
    # The fraction of its weight that an inpainted pixel loses. At 1, a pixel that no frame observed would have none.
    inpainted_penalty: float = 0.999


@dataclass(frozen=True)
class PreviewConfig:
    """The layout of the contact sheet and the movie. Larger values show more, in larger files."""

    sheet_frame_count: int = 5
    worst_frame_count: int = 2  # of those, the frames chosen for their doubt
    panel_side: int = 640  # pixels
    max_movie_height: int = 2160  # pixels; with many objects, the panels shrink to fit
    label_reference_side: int = 1100  # pixels: the panel size at which a label has OpenCV's font scale 1
    checker_side: int = 16  # pixels
    checker_levels: tuple[float, float] = (0.3, 0.4)  # linear
    doubt_chart_height: float = 0.08  # a fraction of the panel's
    low_doubt_colour: tuple[int, int, int] = (70, 170, 200)  # 8-bit sRGB
    high_doubt_colour: tuple[int, int, int] = (255, 170, 0)
    uncertainty_range: tuple[float, float] = (0.15, 0.6)  # over which the overlay fades in. Lower tints more pixels
    uncertainty_opacity: float = 0.8  # at most


@dataclass(frozen=True)
class InsertImageConfig:
    """Differences are of log-encoded values, on which a stop is about 0.2."""

    # An image without transparency is a copy of its frame if this fraction of it differs by less than the error.
    min_unpainted_fraction: float = 0.3
    max_copy_error: float = 0.012  # higher accepts a coarser JPEG, and a slight grade
    # Paint differs by more than both of these. Lower finds fainter strokes, and also compression artefacts.
    min_paint_difference: float = 0.008
    noise_factor: float = 8  # times the difference at `min_unpainted_fraction`
    closing_radius: int = 3  # in detail radii. Larger fills wider gaps where paint equals the frame by chance
    # Paint includes the plate's shadows if its error is under this fraction of their depth. Higher accepts a rougher
    # patch, and also a dark logo.
    max_plate_error_ratio: float = 0.35
    min_layer_difference: float = 0.05  # the depth from which a pixel counts in that test
    # Paint is a patch if it differs by less than this from the background, under a blur of this fraction of its shorter
    # side. Higher values include a rougher patch, and also a graphic in the background's colours.
    max_patch_difference: float = 0.07
    patch_sigma_fraction: float = 0.08


@dataclass(frozen=True)
class InsertResamplingConfig:
    prefilter_sigma: float = 0.5  # in output pixels. Lower is sharper, and aliases more
    min_sigma: float = 0.25  # in pixels of the image: a blur, or a difference of blurs, that is not worth its time
    scale_percentiles: tuple[float, float] = (10, 95)  # of the minification, at which the two levels are filtered
    max_minification: float = 32
    derivative_spacing: int = 4  # pixels between samples of the scale. Smaller follows the noise of the map


@dataclass(frozen=True)
class InsertLightConfig:
    """Lengths are in cells. Smaller ones follow a sharper shadow, and print more of the old surface's changes."""

    margin: int = 2  # around the insert
    luma_sigma: float = 1.2
    hue_sigma: float = 4


@dataclass(frozen=True)
class InsertBlurConfig:
    # In cycles per pixel. The lowest bands measure the widest blurs; above the last edge, grain and aliasing dominate.
    band_edges: tuple[float, ...] = (0.008, 0.016, 0.03, 0.05, 0.08, 0.12, 0.17, 0.23, 0.3)
    max_band_weight: float = 100  # a count of frequencies. Higher favours fine bands, and underestimates wide blurs
    # A band has half its weight at this multiple of the noise plus this fraction of its power in the key frame. Lower
    # values use fainter bands, and underestimate the blur.
    noise_factor: float = 10
    leakage: float = 0.2
    iteration_count: int = 4
    ignored_variance: float = 0.06  # square pixels. Lower follows slighter softening, and the estimate's noise
    max_sigma_fraction: float = 0.08  # of the measurement window's side


@dataclass(frozen=True)
class InsertGrainConfig:
    """Lengths are in pixels."""

    flat_fraction: float = 0.1  # of the pixels, on which grain is measured. Higher counts more texture as grain
    detail_sigma: float = 1.2  # separates grain and fine texture from the image
    texture_sigma: int = 2  # the window that ranks pixels by texture
    light_sigma: float = 6  # coarser differences between two frames are light
    tile_side: int = 256  # after which a frame's grain repeats. Larger is slower
    outlier_sigmas: float = 3
    # An image's fine detail, relative to the grain's, at which it has none of the grain, and all of it.
    painted_ratio_range: tuple[float, float] = (0.35, 0.7)
    painted_quantile: float = 0.1  # at which the two are compared. Higher takes a busier logo for a grainy patch


@dataclass(frozen=True)
class InsertConfig:
    cell_count: int = 128  # along the frame's longer side: the grid that locates an insert, and measures its light
    # The side of the window that measures blur and grain, as a fraction of the frame's longer side, and its limits in
    # pixels. A larger one is steadier and slower, and includes other depths.
    window_fraction: float = 0.125
    window_side_range: tuple[int, int] = (128, 320)
    image: InsertImageConfig = InsertImageConfig()
    resampling: InsertResamplingConfig = InsertResamplingConfig()
    light: InsertLightConfig = InsertLightConfig()
    blur: InsertBlurConfig = InsertBlurConfig()
    grain: InsertGrainConfig = InsertGrainConfig()


@dataclass(frozen=True)
class EffectsConfig:
    # Approximate CPU seconds to render and encode a megapixel. More starts worker processes for shorter shots.
    cpu_seconds_per_megapixel: float = 0.08
    canvas: CanvasConfig = CanvasConfig()
    relight: RelightConfig = RelightConfig()
    shape_matching: ShapeMatchingConfig = ShapeMatchingConfig()
    interpolation: InterpolationConfig = InterpolationConfig()
    strobe: StrobeConfig = StrobeConfig()
    insert: InsertConfig = InsertConfig()
    preview: PreviewConfig = PreviewConfig()


CONFIG = EffectsConfig()
