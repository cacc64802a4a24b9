"""Tuned values of the fusion network's training. Ranges of integers are half-open."""

from dataclasses import dataclass

from omnimatte.imaging import Size

from omnimatte_export.synthetic.clips import ClipOptions


@dataclass(frozen=True)
class ClipConfig:
    size: Size = Size(336, 192)  # noqa: RUF009
    length_range: tuple[int, int] = (22, 42)  # in frames; longer clips have more sources, and are slower to generate
    short_length_range: tuple[int, int] = (5, 15)
    short_probability: float = 0.08  # higher trains more for shots with few sources
    # Mostly sharp, real footage. On a soft background and in smoke, a blurred result has no error to learn from.
    clip_options: ClipOptions = ClipOptions(  # noqa: RUF009
        footage_probability=0.88,
        water_probability=0.08,
        haze_probability=0.02,
        smoke_probability_factor=0.25,
        rail_probability=0.1,
        max_footage_zoom=1.2,
        lens_blur_factor=0.4,
        max_sharpening=1,
    )
    # Frames between key frames, each sampled with its two key frames. More are cheaper to generate, and more alike.
    intermediate_frame_count: int = 4
    # A target gives one example for each of these that its hole exceeds, in pixels.
    hole_area_thresholds: tuple[int, ...] = (100, 5000)


@dataclass(frozen=True)
class MatteErrorConfig:
    """The simulated errors of the separator. Wider ranges make the network depend less on the mattes."""

    miss_threshold_range: tuple[float, float] = (-8, -1)  # on unit noise, below which an effect is missed
    miss_cell_pixels: float = 60
    shadow_gain_range: tuple[float, float] = (0.7, 1.05)
    shadow_noise: float = 0.1  # the deviation of the log gain
    shadow_noise_cell_pixels: float = 20
    blur_sigma_range: tuple[float, float] = (0.4, 1.5)  # in proxy pixels


@dataclass(frozen=True)
class OutlierConfig:
    """Blobs that only one source frame has. Without them the network learns to trust the brightest frame."""

    frame_probability: float = 0.15  # in half of the examples
    cell_pixels_range: tuple[float, float] = (10, 80)
    threshold_range: tuple[float, float] = (-1.5, 0.7)  # on unit noise; higher covers less
    hole_only_probability: float = 0.7  # that a blob is confined to the hole, where the target cannot reveal it
    max_tint: float = 0.3  # the deviation of each channel's log gain
    gain_range: tuple[float, float] = (0.4, 4)


@dataclass(frozen=True)
class LossConfig:
    """Weights are relative to the log of the squared error. Lengths are in pixels."""

    detail_weight: float = 2.0  # of matching the amount of fine detail; higher is sharper, and less exact
    # Of deviating from the robust average. Lower gains more on generated clips, and flickers on real ones.
    regularization_weight: float = 0.01
    pixel_error_weight: float = (
        0.6  # the two parts of the squared error; more of the blurred one tolerates misalignment
    )
    blurred_error_weight: float = 0.4
    error_blur_sigma: float = 1
    detail_sigma: float = 1.5  # detail is the difference from this blur
    detail_window_sigma: float = 6  # over which its magnitude is averaged
    ring_weight: float = 0.02  # of the pixels just outside the hole
    ring_radius: int = 4


@dataclass(frozen=True)
class FusionConfig:
    learning_rate: float = 2e-3
    transpose_probability: float = 0.3  # higher relies less on motion being horizontal
    clip: ClipConfig = ClipConfig()
    matte_error: MatteErrorConfig = MatteErrorConfig()
    outlier: OutlierConfig = OutlierConfig()
    loss: LossConfig = LossConfig()


CONFIG = FusionConfig()
