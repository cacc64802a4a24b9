"""Tuned values of the `shot` package."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExposureConfig:
    """Metering of the shot, and detection of flash frames."""

    # Evenly spaced frames that are metered. More follows a changing shot better, and decodes more frames up front.
    metered_frame_count: int = 5
    # Width and height, in pixels, of the thumbnails that are metered.
    thumbnail_size: tuple[int, int] = (64, 36)
    # Luma is clipped at this percentile, so that lamps and highlights do not darken the shot.
    highlight_percentile: int = 98
    # Longest flash, in frames. Higher also reports short changes of lighting.
    max_flash_frames: int = 3
    # Smallest change of mean encoded luma that is a flash; 0.08 is half a stop at mid grey. Lower reports flicker.
    min_flash_change: float = 0.08
    # A flash must exceed the median deviation of the frames around it by this factor. Lower reports fades.
    flash_deviation_ratio: float = 3
    # Longest run of frames between two cuts that is reported as a flash frame of the edit.
    max_stray_frames: int = 2


@dataclass(frozen=True)
class MaskGapConfig:
    """Bridging of frames on which an object's mask drops out."""

    # Longest gap, in frames. The propagated mask drifts with each frame, and the gap's frames are held in memory.
    max_gap_frames: int = 8
    # A mask under this fraction of the area on both sides of the gap counts as empty: trackers leave specks.
    empty_area_fraction: float = 0.05
    # A mask that covers more than this fraction of the frame is not propagated. Higher admits failed masks.
    max_anchor_fraction: float = 0.95
    # Side, in pixels, to which a larger object's bounding box is reduced. Higher follows thin limbs, and is slower.
    working_object_size: int = 160
    # Largest search region, in working pixels. It bounds the memory for a small object that moves far.
    max_working_area: int = 1280 * 720
    # Search radius around the interpolated position, as a fraction of the object's size. Higher follows a jerkier
    # motion, and is more likely to find an unmasked look-alike.
    search_radius_fraction: float = 0.6
    # Fraction of the expected displacement that is added to the search radius, for an object that changes speed.
    speed_tolerance: float = 0.5
    # Smallest object size, in working pixels, that the search radius is derived from.
    min_object_size: int = 24
    # Pixels of the object that template matching compares. More resolves repeated patterns, and is slower.
    template_point_count: int = 200
    # A pixel matches if its colour residual is under this fraction of the object's contrast with its surroundings.
    # Higher tolerates deformation and motion blur, and accepts occluders of a similar colour.
    residual_contrast_fraction: float = 0.4
    # Limits of that residual threshold, in encoded values: sensor noise, and a clearly different colour.
    residual_threshold_range: tuple[float, float] = (0.015, 0.12)
    # Sigma, in working pixels, over which residuals are averaged. Lower resolves thin occluders, and more noise.
    residual_sigma: float = 1.5
    # Bins per channel of the colour histograms that tell the object from the background inside a loose mask.
    histogram_bins: int = 12
    # Colour specificity, in [0, 1], that a pixel needs if only one side of the gap claims it. Higher loses limbs.
    min_colour_specificity: float = 0.3
    # Fractions of the object that match: the least at which it counts as visible, and that of a full match. A lower
    # minimum bridges more of a partial occlusion, and accepts more chance matches.
    visible_fraction_range: tuple[float, float] = (0.3, 0.9)
    # Texture similarity, up to 1, required at those two fractions. Lower accepts an occluder of the same colour.
    min_texture_similarities: tuple[float, float] = (0.95, 0.8)
    # Sigmas, in working pixels, of the difference of Gaussians that is compared. Finer is upset by grain and blur.
    texture_sigmas: tuple[float, float] = (1, 4)
    # Amplitude, in encoded luma, under which texture is noise. Higher lets colour alone decide for fainter textures.
    texture_noise: float = 0.005
    # Mismatches narrower than twice this radius, in working pixels, are deformation; wider ones are occluders.
    occluder_radius: int = 4


@dataclass(frozen=True)
class ShapeConfig:
    """Growing and tracking of the artist's shapes."""

    # Largest radius, in pixels, by which a soft edge is grown; beyond it the edge turns hard. Larger is slower.
    max_soft_grow: int = 16
    # Fraction of a tracked component that another key frame's drawing must cover to replace it. Lower tolerates more
    # drift, and lets a different shape that crosses it end its track.
    replacement_overlap: float = 0.25


@dataclass(frozen=True)
class ShotConfig:
    shapes: ShapeConfig = ShapeConfig()
    exposure: ExposureConfig = ExposureConfig()
    mask_gaps: MaskGapConfig = MaskGapConfig()
    # Evenly spaced frames that are used of a clean shot. More covers a longer camera move, and is slower.
    clean_frame_count: int = 12
    # Alpha above which a pixel of a clean frame is used. Lower admits the soft edge of a painted patch.
    clean_frame_min_alpha: float = 0.99


CONFIG = ShotConfig()
