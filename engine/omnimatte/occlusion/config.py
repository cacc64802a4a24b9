"""Tuned values of occlusion handling. Lengths are in detail radii, and sigmas Gaussian, unless stated otherwise."""

from dataclasses import dataclass

Ramp = tuple[float, float]  # the inputs that a clamped linear ramp maps to 0 and to 1


@dataclass(frozen=True)
class OrderConfig:
    """The depth order."""

    # Standing lower in the frame counts as hiding this fraction of the smaller object. It decides only for objects that
    # never overlap; higher lets it override real occlusions.
    ground_contact_weight: float = 0.002
    # Predicted hidden alpha that counts as occlusion. Lower lets a faint prediction, summed over a whole object,
    # outweigh the ground contact.
    hidden_alpha_range: Ramp = (0.15, 0.6)


@dataclass(frozen=True)
class PoseConfig:
    """Comparing an object's pose between frames, in a window round it."""

    # The window's width and height, and the object's extent in it, in window pixels. Larger is finer, and slower.
    window_size: tuple[int, int] = (96, 80)
    object_extent: int = 12
    # Greatest shift that is searched, in window pixels, and the cost per squared pixel of shift. A lower cost tolerates
    # a more displaced centroid, and accepts more false matches.
    search_radius: int = 14
    shift_cost: float = 0.002
    # Relative weights of the encoded colour, the silhouette and the effects' residual.
    colour_weight: float = 1.5
    silhouette_weight: float = 0.5
    effect_weight: float = 2.0
    # Absolute residual, in encoded luma, from which an effect counts as part of its object. Lower finds more overlaps.
    effect_residual_range: Ramp = (0.015, 0.04)
    # Greatest fraction of a cost that sub-pixel interpolation may remove along each axis.
    max_subpixel_gain: float = 0.45


@dataclass(frozen=True)
class ReferenceConfig:
    """Choosing reference frames."""

    # Candidates are all frames within this distance, and this many of the nearest in which the object is isolated.
    # More find rarer poses, and cost time.
    search_radius_frames: int = 32
    isolated_candidate_count: int = 32
    # Frames on either side whose costs are averaged, and the frame's own weight among them. Wider infers the pose of
    # hidden limbs from the frames that showed them, and suits only regular motion.
    context_radius_frames: int = 7
    centre_frame_weight: int = 3
    # A cost is divided by this power of the fraction of the hidden part that the candidate shows. Higher prefers an
    # unobstructed view to a matching pose.
    visibility_exponent: int = 2
    # A candidate is rejected if the visible parts differ by this fraction of their energy.
    max_dissimilarity: float = 0.5
    # References per frame, and the negative power of the cost by which they are blended. A higher power has fewer
    # ghosts, and jumps more from frame to frame.
    reference_count: int = 3
    weight_exponent: int = 4
    # Distance in proxy pixels within which two objects, with their effects, are not isolated.
    isolation_radius: int = 3
    # Sigma, in frames, on the object's area. Wider ignores the gait, and follows a change of scale later.
    area_sigma_frames: float = 8
    # The centroid is reliable where this fraction of that area is visible. Between such frames it is interpolated,
    # over gaps of up to so many frames.
    min_visible_area_fraction: float = 0.3
    max_gap_frames: int = 64


@dataclass(frozen=True)
class ShadowTrajectoryConfig:
    """Tracking the direction and length of an object's shadow."""

    # The candidate shears: a step in degrees, and lengths as multiples of the object's height. Finer is slower.
    angle_step_degrees: int = 5
    length_range: tuple[float, float] = (0.4, 4)
    length_count: int = 15
    # Silhouette pixels that are projected, and how many of the topmost form the tip.
    sample_count: int = 64
    tip_sample_count: int = 8
    # The object's own effect scores 1 over this range. A sample on another object's effect scores the reward, and one
    # on no effect loses the penalty: higher shortens the shadow.
    own_effect_range: Ramp = (0, 0.5)
    other_effect_reward: float = 0.3
    no_effect_penalty: float = 0.5
    # Cost of one step of angle or length between frames. Higher is steadier, and follows perspective later.
    transition_cost: float = 0.2
    # Kernel length and sigma, in frames, that smooth the steps out of the path.
    smoothing_length_frames: int = 21
    smoothing_sigma_frames: float = 3
    # A shadow's width scales by this power of its length.
    width_exponent: float = 1 / 3


@dataclass(frozen=True)
class ReferenceWarpConfig:
    """Aligning a reference layer with the visible part of the layer."""

    # Greatest extent of the object, in pixels, at which it is aligned. Larger joins more finely, and is slower.
    max_extent: int = 48
    # Window of each Lucas-Kanade step, as a fraction of the extent. Smaller ones close seams, and bend limbs.
    window_fractions: tuple[float, ...] = (2, 2, 2, 0.6, 0.6, 0.25, 0.25)
    # Context round the layers, as a fraction of the extent. Wider allows larger motion, and is slower.
    margin_fraction: float = 0.5
    # Weight of alpha against encoded colour. Higher aligns outlines rather than texture.
    alpha_weight: float = 0.6
    # Bounds on the gain that matches the reference's colour, and the weight of a gain of 1 per pixel of extent.
    gain_bounds: tuple[float, float] = (0.5, 2)
    gain_prior: float = 0.01


@dataclass(frozen=True)
class ReferenceTransferConfig:
    """Blending references, and copying them at full size."""

    # Coverage by other layers, dilated by that radius, over which a layer stops being known. Lower or wider trusts
    # fewer pixels beside an occluder.
    occlusion_range: Ramp = (0.1, 0.6)
    occlusion_margin: int = 2
    # Confidence of a fitted model's prediction of a hidden core when references are aligned; the visible part has 1.
    # Its effects have none: they are too soft to position a thin shadow.
    predicted_core_confidence: float = 0.06
    # Layers are completed within this distance of a layer in front.
    overlap_margin: int = 5
    # Greatest area completed at once, in squared detail radii; it bounds the memory. A further tile must save the
    # area `tile_cost`.
    max_tile_area: int = 200**2
    tile_cost: int = 4000
    # Threads for one frame. An update may have only that frame to work on, which leaves the other workers idle.
    thread_count: int = 2


@dataclass(frozen=True)
class CompletionConfig:
    """Merging estimates of hidden parts into the layers."""

    # Relative change of the ground from which an effect counts as present. Lower completes fainter overlaps.
    presence_range: Ramp = (0.06, 0.18)
    # Distance beyond an occluder's edge in which the estimate is used, and that mask's sigma and range. Wider closes
    # more gaps, and replaces more visible pixels.
    seam_width: int = 2
    seam_sigma: float = 0.7
    seam_range: Ramp = (0.3, 0.8)
    # The estimate is rejected where it lacks this much of the visible alpha, unless the occluder's coverage is high.
    missing_alpha_range: Ramp = (0.05, 0.2)
    unoccluded_range: Ramp = (0.95, 0.8)
    # An occluder's edge is matted again where the estimate behind it has this alpha, within that distance of the
    # visible part.
    rear_alpha_range: Ramp = (0.5, 0.9)
    rear_radius: int = 3
    # That also needs this relative colour difference between both objects, this much opaque occluder nearby, and an
    # eroded alpha that is not yet opaque. Looser ranges close more gaps, with noisier alpha.
    edge_contrast_range: Ramp = (0.08, 0.2)
    edge_support_range: Ramp = (0.02, 0.1)
    edge_alpha_range: Ramp = (1, 0.9)
    # Coverage by cores over which an effect counts as visible, and over which its estimate replaces it.
    effect_visible_range: Ramp = (1, 0.9)
    effect_hidden_range: Ramp = (0.5, 0.95)
    # Where shadows overlap: the rear one's relative darkening that weighs as much as the front one's previous alpha,
    # and the sigma of that fit. Higher keeps the previous alpha under fainter shadows.
    overlap_prior: float = 0.05
    overlap_sigma: int = 2


@dataclass(frozen=True)
class OcclusionConfig:
    order: OrderConfig = OrderConfig()
    poses: PoseConfig = PoseConfig()
    references: ReferenceConfig = ReferenceConfig()
    shadow_trajectory: ShadowTrajectoryConfig = ShadowTrajectoryConfig()
    reference_warp: ReferenceWarpConfig = ReferenceWarpConfig()
    reference_transfer: ReferenceTransferConfig = ReferenceTransferConfig()
    completion: CompletionConfig = CompletionConfig()


CONFIG = OcclusionConfig()
