"""Tuned values of motion estimation.

Lengths are in proxy pixels, unless a class says otherwise. A "range" holds the two ends of a linear ramp from 0 to 1.
A "scale" is the value at which a weight falls to a half. "Encoded" is a difference of log-encoded values.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContrastConfig:
    """The local-contrast image on which all motion is measured."""

    high_pass_sigma: float = 4  # pixels. Wider keeps coarser texture, and more of a shadow's edge
    half_saturation: float = 0.06  # encoded detail that gives half the output range. Lower amplifies noise


@dataclass(frozen=True)
class TrackingConfig:
    max_corner_count: int = 400  # per frame. More is steadier, and slower
    min_match_count: int = 12  # for a homography. Fewer tracks barer scenes, and accepts more false fits
    # Of the strongest corner's response. Higher leaves a soft scene with only the corners of a hard shadow.
    min_corner_quality: float = 0.003
    corner_spacing_divisor: int = 50  # corners lie at least the frame's longer side over this apart
    object_margin: int = 6  # pixels around the masks without corners. Wider tolerates rougher masks
    window_size: int = 16  # pixels, of Lucas-Kanade. Wider resists noise, and straddles more depths
    max_iteration_count: int = 10  # of Lucas-Kanade, which also stops at a step of
    convergence_step: float = 0.02  # pixels
    max_round_trip_error: float = 0.5  # pixels, forward and back. Higher keeps more corners, and more false ones
    # Fractions of tracked corners under which a step is retried: from phase correlation, and then from its own
    # result. Higher is safer on fast motion, and slower on water. A new keyframe starts when less than the second
    # fraction of the last one's corners is expected to match.
    min_unaided_fraction: float = 0.7
    min_tracked_fraction: float = 0.55
    # Corner spacings within which a keyframe's corner takes the motion of a step's corner. Lower gives more keyframes.
    max_corner_distance: float = 1.5
    max_parallax: float = 1  # pixels off the homography, for a corner expected to match. Lower gives more keyframes
    max_keyframe_interval: int = 100  # frames. Lower follows slow changes of appearance, and drifts sooner
    # Fraction of a keyframe's corners under which the step replaces the match. Lower accepts less steady fits.
    min_keyframe_fraction: float = 0.25
    residual_scale: float = 0.7  # pixels. Wider averages over parallax, and lets moving things bias the fit
    ransac_residual_scales: int = 3  # RANSAC's inlier threshold, in units of `residual_scale`
    fit_iteration_count: int = 6  # of reweighted least squares
    identity_prior: float = 0.02  # ridge weight toward no correction. Higher resists real perspective change too
    determinant_limits: tuple[float, float] = (0.5, 2)  # a correction that scales area by more is rejected
    phase_correlation_scale: float = 1 / 3  # of the size. Larger locks on to grain, which stays in place
    # Pixels. A camera that moves no corner of the frame further is static. Higher removes jitter, and slow creep.
    static_threshold: float = 0.08
    max_static_drift: float = 1  # pixels under which no motion is predicted. Higher leaves more for the match to find
    # Of the correlation along the track, which a static camera must reach. Lower tolerates more water.
    min_static_correlation_ratio: float = 0.8


@dataclass(frozen=True)
class CutConfig:
    """A cut needs both a low correlation and a large change."""

    max_correlation: float = 0.15  # normalised, of the contrast images. Higher takes a fast pan for a cut
    min_change: float = 0.02  # encoded median, after exposure. Lower takes noise on a flat scene for a cut
    min_overlap_fraction: float = 0.1  # of the frame. With less common background, no cut is reported
    contrast_sigma: float = 1  # pixels. Wider tolerates more tracking error
    change_sigma: float = 2  # pixels. Wider ignores more grain
    # How far a transition's middle frame lies outside its two ends, over their difference. Higher finds transitions
    # between faster shots, and takes parallax for one.
    max_transition_overshoot: float = 0.07


@dataclass(frozen=True)
class CameraConfig:
    """Bands, wobble and blur that differ between frames. Lengths are in pixels of the images that are compared."""

    # Log ratio of some rows against the others. Lower matches fainter bands, and slows down more shots.
    min_band_contrast: float = 0.045
    # Of the flow beyond a quadratic, the part that is constant along the rows. Lower takes parallax for wobble.
    min_wobble_fraction: float = 0.4
    knot_spacing: int = 5  # rows between the parameters of the wobble. Closer follows faster vibration, and is slower
    row_stiffness: float = 100  # weight against its curvature. Higher bridges more flat rows, and misses vibration
    column_stiffness: float = 30  # factor on that weight per power of x. Higher leaves more of a perspective error
    max_blur_energy: float = 0.6  # gradient energy of a blurred image over a sharp one's. Higher fits more kernels
    blur_radius: int = 8  # of the kernel. Wider matches longer streaks, and is slower
    max_blur_residual: float = 0.6  # fraction of the detail that a kernel leaves unexplained. Higher blurs water


@dataclass(frozen=True)
class OverlayConfig:
    bar_max_level: float = 0.03  # linear. Higher finds lifted bars, and takes a night sky for one
    bar_max_variation: float = 0.004  # linear, along a bar. Higher tolerates more compression noise
    bar_max_fraction: float = 0.8  # of the frame. More than this is a dark frame, without bars
    # Frames to compare with. Earlier and later ones are tested separately, as a subtitle comes and goes.
    frame_offsets: tuple[int, ...] = (2, 5)
    high_pass_sigma: float = 2  # pixels. Wider finds thicker strokes
    pooling_sigma: float = 2.5  # pixels, of all local statistics. Wider is steadier, and misses small text
    # Square root of linear light per pixel, in the weaker direction. Lower finds fainter text, and more background.
    min_gradient: float = 0.03
    # Change in place, over change along the camera's motion. Higher finds fainter overlays, and also the distant
    # background of a dolly shot.
    max_static_change_ratio: float = 0.4
    # Change along the camera's motion, over the local detail: the least that shows motion, and the most that counts.
    tracked_change_limits: tuple[float, float] = (0.5, 1.2)
    dilation_radius: int = 7  # pixels; with the erosion it joins letters into one loose mask
    erosion_radius: int = 4


@dataclass(frozen=True)
class FlowConfig:
    descent_iteration_count: int = 8  # per DIS patch, in the fast mode. More is slower, for little accuracy
    variational_iteration_count: int = 2  # in the fast mode. More is smoother, and slower
    # Ridge of a Lucas-Kanade step, as a fraction of the mean contrast. Lower follows fainter texture, and its noise.
    damping: float = 0.05


@dataclass(frozen=True)
class FlowChainConfig:
    """Lengths are in flow pixels: the flow has half the size of its frames."""

    # Background weights over which a pixel comes to count in flow, alignment and gain. Lower uses faint effects too.
    background_weight_range: tuple[float, float] = (0.3, 0.7)
    round_trip_error_scale: float = 0.35  # pixels. Lower interpolates more vectors from their surroundings
    max_error: float = 3  # pixels that one step can add. Higher lets an outlier taint a whole hole
    unmeasured_error: float = 0.05  # pixels added to an interpolated step. Higher favours shorter chains
    # Mean contrast, of 255, that gives half confidence. Higher keeps a flat area nearer to the motion around it.
    half_confidence_contrast: float = 2.0
    contrast_sigma: float = 1.5  # pixels over which that contrast is averaged
    hole_margin: int = 2  # pixels around a hole without measurements, as DIS patches extend into it
    refined_hole_margin: int = 1  # the same on reduced frames
    initial_flow_sigma: float = 4  # pixels of blur on the proxy's flow. Wider leaves more for the refinement to find
    # Pixels per frame against the camera, above which a vector is a bystander's. Lower takes parallax for one.
    bystander_speed: float = 0.8
    # Fraction of a hole's surroundings that is a bystander, over which its motion takes over the hole.
    bystander_fraction_range: tuple[float, float] = (0.4, 0.8)
    completion_confidence: float = 0.3  # of a measured vector or error. Lower averages a wider ring into a hole


@dataclass(frozen=True)
class MotionConfig:
    contrast: ContrastConfig = ContrastConfig()
    tracking: TrackingConfig = TrackingConfig()
    cuts: CutConfig = CutConfig()
    camera: CameraConfig = CameraConfig()
    overlays: OverlayConfig = OverlayConfig()
    flow: FlowConfig = FlowConfig()
    chain: FlowChainConfig = FlowChainConfig()
    object_threshold: float = 0.05  # mask value from which a pixel belongs to an object
    max_level: float = 2  # linear. Highlights are clipped here before frames are compared, so that they do not dominate
    max_clean_frame_count: int = 3  # the nearest ones, per background. More covers more views, and is slower
    # Warped visibility over which a pixel turns occluded. Narrower undoes more of the resampling's blur.
    occlusion_range: tuple[float, float] = (0.9, 0.1)


CONFIG = MotionConfig()
