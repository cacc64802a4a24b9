"""A clip's background: real footage under a virtual camera, or a generated scene with parallax.

The `add_` functions add changes that resemble effects but belong to no object.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    clip_negative,
    linstep,
    make_pixel_grid,
    mix,
    multiply_channels,
    power,
    resize,
    sample_image,
    to_grey,
)

from omnimatte_export.synthetic.assets import GAMMA, Assets
from omnimatte_export.synthetic.backgrounds import BLACK_LEVEL, generate_background
from omnimatte_export.synthetic.geometry import SceneGeometry
from omnimatte_export.synthetic.sampling import RandomSampler

_TO_LINEAR = ((np.arange(256, dtype=np.float32) / 255 + BLACK_LEVEL) / (1 + BLACK_LEVEL)) ** GAMMA
_FRAME_STRIDES = (1, 1, 2, 2, 3, 4)
_MAX_SHIFT_PIXELS = 20  # between two frames of footage


@dataclass(frozen=True)
class BackgroundClip:
    frames: list[Array]  # linear float32 (height, width, 3)
    shifts: Array  # float64 (frame_count, 2) in pixels: how far the background at the actors has moved since frame 0

    @property
    def size(self) -> Size:
        return Size.from_image(self.frames[0])

    @property
    def mean_level(self) -> float:
        return float(self.frames[0].mean())

    @property
    def centred_shifts(self) -> Array:
        """`shifts`, measured from the middle frame."""
        return self.shifts - self.shifts[len(self.shifts) // 2]


def _sample_camera_poses(sampler: RandomSampler, frame_count: int, pan_speed: float) -> Array:
    """Return (frame_count, 4): x and y in pixels, roll in radians, and log zoom."""
    time = np.arange(frame_count)[:, None] - frame_count / 2
    tilt_speed = pan_speed * 0.15 * sampler.draw_normal(1)[0]
    zoom_speed = 0.004 * sampler.draw_normal(1)[0] * sampler.draw_bool(0.4)
    drift = time * np.array([pan_speed, tilt_speed, 0, zoom_speed])
    shake_amplitude = sampler.draw_log_uniform(0.2, 3) * sampler.draw_bool(0.6) * np.array([1, 1, 0.003, 0.002])
    sway = sampler.draw_curves(frame_count, 4, 20) * [4 * pan_speed, pan_speed, 0, 0]
    shake = sampler.draw_curves(frame_count, 4, sampler.draw_log_uniform(2, 9)) * shake_amplitude
    return (drift + sway + shake) * sampler.draw_bool(0.85)


def _make_roll_zoom_matrix(pose: Array, size: Size) -> Array:
    return cv2.getRotationMatrix2D((size.width / 2, size.height / 2), np.degrees(pose[2]), np.exp(pose[3]))


def _apply_pan_blur(image: Array, length_pixels: float) -> Array:
    return cv2.blur(image, (1 + 2 * int(length_pixels / 2), 1))


def _estimate_shifts(frames: Sequence[Array]) -> Array:
    """Estimate `BackgroundClip.shifts` by phase correlation at half size."""
    proxies = [np.sqrt(resize(to_grey(frame), Size.from_image(frame).scale(0.5))) for frame in frames]
    window = cv2.createHanningWindow(Size.from_image(proxies[0]), cv2.CV_32F)
    steps = [cv2.phaseCorrelate(*((proxy - proxy.mean()) * window for proxy in pair))[0] for pair in pairwise(proxies)]
    return np.cumsum(np.clip(2 * np.nan_to_num([(0, 0), *steps]), -_MAX_SHIFT_PIXELS, _MAX_SHIFT_PIXELS), axis=0)


def sample_footage(sampler: RandomSampler, path: Path, size: Size, frame_count: int, max_zoom: float) -> BackgroundClip:
    """Film a part of the movie at `path`, perhaps sped up or reversed, with a moving virtual camera."""
    with av.open(str(path)) as movie:
        decoded = list(movie.decode(video=0))
    stride = min(sampler.draw_item(_FRAME_STRIDES), max(1, len(decoded) // frame_count))
    first_index = sampler.draw_integer(max(1, len(decoded) - stride * frame_count + 1))
    source_indices = np.minimum(first_index + stride * np.arange(frame_count), len(decoded) - 1)
    if sampler.draw_bool(0.3):
        source_indices = source_indices[::-1]

    source_size = Size(decoded[0].width, decoded[0].height)
    scaled_size = source_size.scale(max(np.divide(size, source_size)) * sampler.draw_log_uniform(1.03, max_zoom), 2)
    spare_width, spare_height = np.subtract(scaled_size, size)
    pan_speed = sampler.draw_uniform(-1, 1) * min(12, sampler.draw_uniform(1, 2.5) * spare_width / frame_count)
    offset_x = sampler.draw_uniform(-0.5, 0.5) * max(0, spare_width - abs(pan_speed) * frame_count)
    offset_y = sampler.draw_uniform(-0.2, 0.5) * spare_height  # low, where the ground is
    centre = np.array(scaled_size) / 2 + [offset_x, offset_y]
    shutter_fraction = sampler.draw_uniform(0, 0.6)
    channel_gains = sampler.draw_tint(0.12)

    frames = []
    for source_index, pose in zip(source_indices, _sample_camera_poses(sampler, frame_count, pan_speed), strict=True):
        image = decoded[source_index].to_ndarray(
            width=scaled_size.width, height=scaled_size.height, format="rgb24", interpolation="AREA"
        )
        to_source = _make_roll_zoom_matrix(pose, size)
        to_source[:, 2] += centre - np.array(size) / 2 + pose[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(image, to_source, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
        linear = cv2.LUT(_apply_pan_blur(warped, abs(pan_speed) * shutter_fraction), _TO_LINEAR)
        frames.append(cv2.transform(linear, np.diag(channel_gains)))
    return BackgroundClip(frames, _estimate_shifts(frames))


def generate_scene(sampler: RandomSampler, assets: Assets, geometry: SceneGeometry, frame_count: int) -> BackgroundClip:
    """Film a ground plane and a wall. A travelling camera shears the ground, since its nearer rows move faster."""
    size, margin = geometry.size, 16
    canvas_size = Size(2 * size.width, size.height + 2 * margin)
    canvas_geometry = replace(geometry, size=canvas_size, horizon_row=geometry.horizon_row + margin)
    canvas, sunlit_mask = generate_background(sampler, assets, canvas_geometry)
    canvas = multiply_channels(canvas, 1 - sampler.draw_uniform(0.3, 0.8) * (1 - sunlit_mask))
    pan_speed = sampler.draw_log_uniform(0.2, 9) * sampler.draw_sign()
    shutter_fraction = sampler.draw_uniform(0, 0.6)
    _, _, distance = geometry.compute_surface_points()
    relative_speed = np.minimum(geometry.subject_distance / distance, 3)
    parallax = (relative_speed - 1) * sampler.draw_uniform(0.3, 1) * sampler.draw_bool(0.5)
    poses = _sample_camera_poses(sampler, frame_count, pan_speed)

    grid, frames = make_pixel_grid(size), []
    for pose in poses:
        coordinates = cv2.transform(grid, _make_roll_zoom_matrix(pose, size))
        coordinates[..., 0] += size.width / 2 + pose[0] * (1 + parallax)
        coordinates[..., 1] += margin + pose[1]
        warped = sample_image(canvas, coordinates, cv2.BORDER_REFLECT)
        frames.append(_apply_pan_blur(warped, abs(pan_speed) * shutter_fraction))
    return BackgroundClip(frames, poses[0, :2] - poses[:, :2])


def sharpen_clip(sampler: RandomSampler, clip: BackgroundClip, max_strength: float) -> BackgroundClip:
    """Apply an unsharp mask, and raise the contrast."""
    sharpening = max_strength * sampler.draw_uniform(0, 1.2)
    contrast = 1 + max_strength * sampler.draw_uniform(0, 0.4)
    frames = []
    for frame in clip.frames:
        root = np.sqrt(frame)
        sharpened = clip_negative(root + sharpening * (root - blur(root, 1)))
        frames.append(power(sharpened, 2 * contrast))
    return replace(clip, frames=frames)


def _animate_drift(sampler: RandomSampler, clip: BackgroundClip, matte: Array) -> list[Array]:
    """Return `matte` in each frame, as it moves with the background and a random wind."""
    wind, grid = sampler.draw_normal(2) * [2, 0.6], make_pixel_grid(clip.size)
    return [
        sample_image(matte, grid + (frame_index * wind - shift).astype(np.float32), cv2.BORDER_REFLECT)
        for frame_index, shift in enumerate(clip.shifts)
    ]


def add_haze(sampler: RandomSampler, clip: BackgroundClip) -> BackgroundClip:
    colour = clip.frames[0].mean() * sampler.draw_uniform(1, 2) * sampler.draw_tint(0.2)
    noise = sampler.draw_fractal_noise(clip.size, sampler.draw_log_uniform(30, 120))
    opacities = _animate_drift(sampler, clip, noise * sampler.draw_uniform(0, 0.12) + sampler.draw_uniform(0.15, 0.6))
    frames = [
        frame + multiply_channels(colour - frame, opacity.clip(0, 0.9))
        for frame, opacity in zip(clip.frames, opacities, strict=True)
    ]
    return replace(clip, frames=frames)


def add_cloud_shadows(sampler: RandomSampler, clip: BackgroundClip) -> BackgroundClip:
    """Add the drifting shadows of clouds or branches."""
    darkening = sampler.draw_uniform(0.1, 0.55)
    cell_pixels, threshold = sampler.draw_log_uniform(12, 90), sampler.draw_uniform(0, 1)
    shadows = _animate_drift(
        sampler, clip, sampler.draw_blobs(clip.size, cell_pixels, threshold, stretch=sampler.draw_uniform(1.5, 5))
    )
    frames = [
        multiply_channels(frame, 1 - darkening * shadow) for frame, shadow in zip(clip.frames, shadows, strict=True)
    ]
    return replace(clip, frames=frames)


def add_water(sampler: RandomSampler, clip: BackgroundClip) -> BackgroundClip:
    """Add two crossing wave trains beyond a shoreline. They distort and shade the reflection, and may form foam."""
    size = clip.size
    cell_pixels, stretch = sampler.draw_log_uniform(2.5, 14), sampler.draw_uniform(2, 6)
    wave_trains = [
        cv2.merge([sampler.draw_fractal_noise(size, cell_pixels * scale, stretch) for scale in (1, 1, 3)])
        for _ in range(2)
    ]
    wave_velocities = sampler.draw_normal(2, 2) * np.array([1, 0.35], np.float32) * sampler.draw_log_uniform(0.3, 2)
    shore_row = sampler.draw_uniform(0.1, 0.7) * size.height
    shore_slope = sampler.draw_uniform(-0.2, 0.2)
    tide_pixels = sampler.draw_uniform(0, 5)
    distortion_pixels = sampler.draw_uniform(0, 3)
    shading_strength = sampler.draw_uniform(0.03, 0.35)
    foam_threshold = sampler.draw_uniform(0.3, 2) + 9 * sampler.draw_bool(0.5)  # half of the clips have no foam
    water_colour = clip.mean_level * sampler.draw_tint(0.5) * sampler.draw_uniform(0.4, 1.5)
    turbidity = sampler.draw_uniform(0, 0.9)
    foam_level = clip.mean_level * sampler.draw_uniform(2, 4)
    side = 1 if sampler.draw_bool(0.75) else -1  # 1 puts the water below the shoreline

    grid, frames = make_pixel_grid(size), []
    for frame_index, (frame, shift) in enumerate(zip(clip.frames, clip.shifts.astype(np.float32), strict=True)):
        first_waves, second_waves = (
            sample_image(waves, grid - shift + frame_index * velocity, cv2.BORDER_REFLECT)
            for waves, velocity in zip(wave_trains, wave_velocities, strict=True)
        )
        slope_x, slope_y, swell = cv2.split(0.7 * (first_waves + second_waves))
        reflection = sample_image(frame, grid + cv2.merge([slope_x, slope_y]) * distortion_pixels)
        water = multiply_channels(
            reflection * (1 - turbidity) + water_colour * turbidity, np.exp(shading_strength * slope_y)
        )
        foam = linstep(swell + slope_x / 3, foam_threshold, foam_threshold + 1)
        water = mix(water, np.full_like(frame, foam_level), foam)
        below_shore = grid[..., 1] - shift[1] - shore_row + shore_slope * (grid[..., 0] - size.width / 2)
        frames.append(mix(frame, water, linstep(side * below_shore + tide_pixels * swell, 0, 3)))
    return replace(clip, frames=frames)


def add_surf(sampler: RandomSampler, clip: BackgroundClip) -> BackgroundClip:
    """Add a wave that runs up a shore and back. Its foam is bright like smoke, and wet ground dark like a shadow."""
    size = clip.size
    cell_pixels, stretch = sampler.draw_log_uniform(1.5, 6), sampler.draw_uniform(1.5, 5)
    foam_noise = cv2.merge([sampler.draw_fractal_noise(size, cell_pixels * scale, stretch) for scale in (1, 1, 4)])
    shore_noise = sampler.draw_noise(size, 60, 2)
    shore_row = sampler.draw_uniform(0.45, 0.9) * size.height
    shore_slope = sampler.draw_uniform(-0.35, 0.35)
    side = 1 if sampler.draw_bool(0.8) else -1  # 1 puts the land below the shoreline
    phases = np.arange(len(clip.frames)) * sampler.draw_log_uniform(0.04, 0.25) + sampler.draw_uniform(0, 7)
    wave_fronts = np.sin(phases) * sampler.draw_uniform(0.03, 0.25) * size.height  # pixels inland
    shore_noise_pixels = sampler.draw_uniform(2, 12)
    wet_darkening = sampler.draw_uniform(0.1, 0.55)
    foam_width_pixels = sampler.draw_log_uniform(12, 70)
    turbidity = sampler.draw_uniform(0.3, 1)
    sand_colour = clip.mean_level * sampler.draw_tint(0.2)
    sand_opacity = sampler.draw_uniform(0.5, 1) * sampler.draw_bool(0.6)
    water_colour = clip.mean_level * sampler.draw_tint(0.5) * sampler.draw_uniform(0.4, 1.2)
    foam_level = clip.mean_level * sampler.draw_log_uniform(1.2, 3)
    current_speed = sampler.draw_normal(1)[0]
    noise_phase_rate = sampler.draw_log_uniform(0.03, 0.4)
    foam_contrast = sampler.draw_log_uniform(0.04, 0.35)

    grid, frames = make_pixel_grid(size), []
    for frame_index, (frame, shift) in enumerate(zip(clip.frames, clip.centred_shifts.astype(np.float32), strict=True)):
        below_shore = grid[..., 1] - shift[1] - shore_row - shore_slope * (grid[..., 0] - shift[0] - size.width / 2)
        inland = side * below_shore + shore_noise_pixels * sample_image(shore_noise, grid - shift, cv2.BORDER_REFLECT)
        advection = np.array([current_speed * frame_index, 0.7 * wave_fronts[frame_index] * side], np.float32)
        noise = sample_image(foam_noise, grid - shift - advection, cv2.BORDER_REFLECT)
        first_noise, second_noise, coarse_noise = cv2.split(noise)
        noise_phase = noise_phase_rate * frame_index
        pattern = first_noise * np.float32(np.cos(noise_phase)) + second_noise * np.float32(np.sin(noise_phase))

        wet_mask = linstep(np.float32(wave_fronts[: frame_index + 1].max()) - inland, -1, 2)
        ground = multiply_channels(frame + (sand_colour - frame) * sand_opacity, 1 - wet_darkening * wet_mask).astype(
            np.float32
        )
        front_distance = np.float32(wave_fronts[frame_index]) - inland + coarse_noise  # positive in the water
        water = mix(ground, 0 * ground + water_colour, turbidity * linstep(front_distance, 0, 2 * foam_width_pixels))
        water = multiply_channels(water, np.exp(0.12 * pattern))
        foam_peak = np.float32(0.65 + 0.45 * np.cos(phases[frame_index]))  # highest while the wave advances
        foam_band = foam_peak * np.exp(-((front_distance / foam_width_pixels) ** 2))
        foam = linstep(foam_band + foam_contrast * (pattern + 0.6 * coarse_noise), 0.1, 0.9)
        water = mix(water, 0 * ground + foam_level, foam)
        frames.append(mix(ground, water, linstep(front_distance, 0, 2)).astype(np.float32))
    return replace(clip, frames=frames)


def add_rails(sampler: RandomSampler, clip: BackgroundClip) -> BackgroundClip:
    """Add rails, kerbs, wall tops and lamp posts that pass a travelling camera. They are long and dark like shadows."""
    size, frame_count = clip.size, len(clip.frames)
    grid, frames = make_pixel_grid(size), list(clip.frames)
    vanishing_point = np.array([sampler.draw_uniform(-0.5, 1.5), sampler.draw_uniform(-0.1, 0.5)]) * size
    travel = np.cumsum(1 + sampler.draw_curves(frame_count, 1, 14)[:, 0]) - frame_count / 2
    speed = sampler.draw_log_uniform(0.1, 3) * sampler.draw_sign()
    surface_noise = sampler.draw_fractal_noise(size, sampler.draw_log_uniform(2, 9))
    for _ in range(1 + sampler.draw_integer(5)):
        is_post = sampler.draw_bool(0.25)
        base_point = np.array([sampler.draw_uniform(0, 1), sampler.draw_uniform(0.5, 1)]) * size
        width_pixels = sampler.draw_log_uniform(0.6, 3 if is_post else 16)
        parallax_factor = sampler.draw_uniform(0.3, 1.5)
        gain = sampler.draw_log_uniform(0.25, 0.8) if sampler.draw_bool(0.75) else sampler.draw_log_uniform(1.2, 2)
        opacity = sampler.draw_uniform(0, 1)
        roughness = sampler.draw_uniform(0, 0.35)
        colour = clip.mean_level * sampler.draw_tint(0.15)
        for frame_index, (frame, shift) in enumerate(zip(frames, clip.centred_shifts, strict=True)):
            near_end = base_point + shift + [speed * parallax_factor * travel[frame_index], 0]
            far_end = near_end - [0, 9 * size.height] if is_post else vanishing_point + shift
            length = float(np.hypot(*(near_end - far_end)))
            cos, sin = (near_end - far_end) / length
            # `along` is 0 at the far end and 1 at the near end; `across` has the same scale.
            to_rail = np.array([[cos, sin], [-sin, cos]]) / length
            along, across = cv2.split(cv2.transform(grid - far_end.astype(np.float32), to_rail))
            half_width = width_pixels / 2 * along.clip(0, 2)
            coverage = linstep(half_width - np.abs(across * length), -0.5, 0.5)
            coverage = coverage * (along > 0.1) * (along < (1 if is_post else 9))
            noise = sample_image(surface_noise, cv2.merge([along * 150, across * length]), cv2.BORDER_REFLECT)
            surface = multiply_channels(
                frame + (colour - frame) * np.float32(opacity), gain * np.exp(roughness * noise)
            )
            frames[frame_index] = mix(frame, surface.astype(np.float32), coverage.astype(np.float32))
    return replace(clip, frames=frames)
