"""Tuned values of surface tracking.

Lengths are in pixels of the working size. A "range" holds the two ends of a linear ramp from 0 to 1. A "scale" is the
value at which a weight has fallen to about a quarter. A "rate" is the weight of the newest frame in a running mean.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class AppearanceConfig:
    """Colours are log-encoded. A mismatch is a difference of colour over its tolerance."""

    colour_tolerance: float = 0.05  # lower detects fainter occluders, and takes changes of light for them
    contrast_tolerance: float = 0.7  # added per unit of local deviation. Lower takes motion blur for an occluder
    gain_sigma: float = 3  # cells over which a change of light is constant
    flat_cell_weight: float = 0.05  # in that change, of a cell whose texture does not match
    correlation_range: tuple[float, float] = (0.4, 0.9)  # over which a cell's texture matches
    texture_discount: float = 0.77  # of the mismatch in such a cell. Higher misses the edge of an occluder
    max_mismatch: float = 3  # of one pixel. Higher widens a contrasting occluder
    mismatch_sigma: float = 1.5  # pixels. Wider ignores more noise, and thin occluders
    mismatch_range: tuple[float, float] = (1.23, 0.77)  # from hidden to visible
    hysteresis: float = 0.23  # added to the mismatch of what was hidden. Higher flickers less, and recovers later
    visibility_range: tuple[float, float] = (0.1, 0.7)  # sharpens the visibility that is interpolated under objects
    half_saturation_detail: float = 0.002  # lower finds fainter texture in a shadow, and its noise
    change_margin: int = 3  # pixels around a shadow or an occluder that are not measured
    speck_area_range: tuple[float, float] = (120, 60)  # pixels, from an occluder to a speck
    shadow_black_level: float = 0.003  # linear; keeps the ratios of dark colours from being noise
    shadow_range: tuple[float, float] = (2.6, 2.1)  # log ratio of brightness, from an occluder to a possible shadow
    shadow_hue_range: tuple[float, float] = (0.3, 0.2)  # the same for its change of hue, per unit of that ratio
    shadow_edge_width: int = 4  # pixels in which the texture is not compared. Wider needs a wider shadow
    relit_sigma: float = 3  # cells. Wider mistakes fewer occluders for shadows, and merges the two
    relit_rate: float = 0.3  # lower flickers less, and takes an occluder that follows its shadow for more of it
    min_relit_energy: float = 0.001  # higher needs a larger or a more textured shadow
    relit_correlation_range: tuple[float, float] = (0.08, 0.18)  # over which a change of colour is one of light


@dataclass(frozen=True)
class InversionConfig:
    """Differences are those of log-encoded colours."""

    round_trip_range: tuple[float, float] = (3, 1.5)  # pixels. Higher repeats paint where a surface is uncovered
    candidate_distance: int = 2  # cells. Further reaches past a more blurred depth edge, and past thin surfaces
    curvature_range: tuple[float, float] = (2.5, 1)  # pixels of second difference, from a depth edge to none
    mismatch_range: tuple[float, float] = (1.3, 0.9)  # of the difference over its tolerance, from hidden to visible
    difference_sigma: float = 1  # pairs of pixels. Wider gives steadier and rounder edges
    typical_difference_factor: float = 2.5  # the tolerance, over the difference nearby. Higher accepts false matches
    min_tolerance: float = 0.008  # higher changes fewer pixels of a flat surface
    min_improvement: float = 0.3  # in mismatch, to replace a valid pixel. Higher keeps more of the smooth map
    duplicate_range: tuple[float, float] = (0.15, 0.3)  # of mismatch, above that of the best pixel for a point
    step_range: tuple[float, float] = (6, 3)  # pixels of displacement across two pixels, from invalid to valid


@dataclass(frozen=True)
class SurfaceConfig:
    max_working_area: int = 640 * 360  # pixels. Larger is more accurate on a large plate, and slower
    cell_size: int = 8  # pixels between nodes. Closer gives sharper depth edges, and is slower
    layer_alpha_range: tuple[float, float] = (0.02, 0.2)  # over which the clean plate under a layer is ignored

    plane_count: int = 144  # more follow smaller surfaces, and are slower
    support_radius: float = 1.1  # in plane spacings. Wider is steadier, and flattens curved surfaces
    support_falloff: float = 1.3  # lower lets a flat area take its plane from more distant texture
    blend_radius: float = 0.8  # in plane spacings. Wider is smoother
    blend_scale: float = 4  # pixels between planes that are still blended. Higher blurs depth edges
    flat_blend_scale: float = 24  # the same where there is no texture
    flat_weight_range: tuple[float, float] = (0.5, 0.2)  # of the nodes around, from textured to flat
    hidden_weight: float = 0.05  # of a hidden surface where surfaces overlap. Lower trusts the visibility more
    prediction_weight: float = 0.005  # of a plane's prediction, against a textured node. Higher lags behind the camera
    velocity_retention: float = 0.8  # per frame, of a plane's motion against the camera
    step_scales: tuple[float, ...] = (8, 3, 1)  # pixels, for the successive fits to the flow
    correction_scales: tuple[float, ...] = (1, 0.7)  # the same for the fits to the templates
    membership_scale: float = 1  # pixels. Higher merges surfaces at similar depths
    membership_rate: float = 0.3  # higher moves a node to another surface sooner, also to an occluder
    adoption_ratio: float = 1.3  # by which another plane must explain a plane's support better to replace it
    flow_error_scale: float = 0.5  # flow pixels of round-trip error. Higher follows the flow at occlusions
    offset_rate: float = 0.3  # higher follows relief more closely, and its noise
    offset_retention: float = 0.95  # per frame. Higher keeps the relief of a hidden surface for longer
    offset_damping: float = 0.1  # of a textured cell's weight. Lower finds relief in fainter texture
    min_area_ratio: float = 0.2  # of a cell in the frame to its area in the reference; limits the offsets at a fold

    contrast_sigma: float = 0.7  # pixels of blur before matching. Wider converges from further, and is less precise
    match_damping: float = 0.01  # of a textured cell's weight. Higher converges more slowly along an edge
    max_match_step: float = 2  # pixels. Higher trusts the linearisation further
    half_weight_gradient: float = 3  # contrast levels per pixel. Lower trusts fainter texture
    correlation_range: tuple[float, float] = (0.3, 0.9)  # over which a template's match gains weight
    recent_rate: float = 0.5  # higher follows faster changes of appearance
    recent_weight: float = 1  # against the first appearance. Higher is steadier, and corrects drift more slowly
    hidden_match_weight: float = 0.1  # of a pixel that was hidden. Higher finds it again sooner, and follows occluders
    mask_margin: int = 2  # pixels around the ignored pixels

    appearance: AppearanceConfig = AppearanceConfig()
    inversion: InversionConfig = InversionConfig()


CONFIG = SurfaceConfig()
