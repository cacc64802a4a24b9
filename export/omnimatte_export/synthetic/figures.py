"""The figures of a clip, procedural or ray-traced, each on its path through the image, with its smoke and tethers.

`foot_path` is the image position of a figure's feet, and `shifts` is `BackgroundClip.shifts`. Both are float
(frame_count, 2), in pixels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import OpenImageIO as oiio
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    linstep,
    make_pixel_grid,
    make_translation,
    multiply_channels,
    resize,
    sample_image,
    warp_perspective,
)

from omnimatte_export.synthetic.actors import SMOKE_DOWNSCALE, Actor, Environment, Rendering, compute_puff_profiles
from omnimatte_export.synthetic.assets import Assets
from omnimatte_export.synthetic.bodies import Body
from omnimatte_export.synthetic.sampling import RandomSampler

Figure = Callable[[int], Rendering]  # of a frame index
_RAY_TRACED_HEIGHT_PIXELS = 50  # of an actor in the images of `render_actors.py`
_SUBPIXEL_BITS = 4


def sample_foot_path(sampler: RandomSampler, midpoint: Array, shifts: Array, size: Size, height_pixels: float) -> Array:
    """Return a `foot_path` that passes near `midpoint`, float (2,), in the middle frame.

    The figure walks through the scene and may pause or turn back, or the camera follows it.
    """
    frame_count = len(shifts)
    time = (np.arange(frame_count) - frame_count // 2)[:, None]
    camera_motion = shifts - shifts[frame_count // 2]
    if np.abs(camera_motion[:, 0]).max() > 0.5 * size.width or sampler.draw_bool(0.35):
        smooth_motion = cv2.GaussianBlur(camera_motion, (1, 0), sigmaX=0, sigmaY=4)
        camera_motion = camera_motion - smooth_motion * sampler.draw_uniform(0.7, 1)
    elif sampler.draw_bool(0.25):
        event_time = frame_count * sampler.draw_uniform(0.1, 0.3) * sampler.draw_sign()
        if sampler.draw_bool(0.5):  # stands still on one side of `event_time`
            time = np.maximum(time * np.sign(event_time) - abs(event_time), 0)
        else:  # turns back
            time = np.abs(time - event_time) - abs(event_time)
    speed = (
        min(height_pixels * sampler.draw_log_uniform(0.008, 0.16), 1.3 * size.width / frame_count) * sampler.draw_sign()
    )
    velocity = np.array([speed, 0.2 * speed * sampler.draw_normal(1)[0]])
    moving_fraction = time.any(1).mean()
    deviation = sampler.draw_curves(frame_count, 2, 16) * [3, 0.6] * abs(speed) * moving_fraction**2
    return midpoint + camera_motion + time * velocity + deviation


def make_procedural_figure(
    sampler: RandomSampler,
    assets: Assets,
    environment: Environment,
    body: Body,
    foot_path: Array,
    has_lamp: bool,
    is_static: bool,
) -> Figure:
    """The body's motion covers a part of `foot_path`, so that perspective turns its shadow; a pan covers the rest."""
    geometry, middle_index = environment.geometry, len(foot_path) // 2
    mean_speed = (foot_path[-1, 0] - foot_path[0, 0]) / len(foot_path) / geometry.pixels_per_unit
    velocity = np.array([mean_speed, 0, 0]) * sampler.draw_uniform(0, 1)
    gait_rate = sampler.draw_log_uniform(0.08, 0.7) * sampler.draw_bool(0.92)
    body = replace(body, velocity=velocity * (not is_static), gait_rate=gait_rate * (not is_static))
    actor = Actor(sampler, assets, environment, body)
    actor.plume = None
    actor.lamp_colour = sampler.draw_log_uniform(0.7, 25) * sampler.draw_tint(0.3) if has_lamp else None

    def render_figure(frame_index: int) -> Rendering:
        time = frame_index - middle_index
        pan_x, pan_y = (foot_path[frame_index] - geometry.project(body.get_position(time))).tolist()
        panned_geometry = replace(geometry, pan_pixels=pan_x, horizon_row=geometry.horizon_row + pan_y)
        actor.environment = replace(environment, geometry=panned_geometry)
        return actor.render(time)

    return render_figure


@lru_cache(512)
def _read_pose(path: Path) -> tuple[Array, Array]:
    """Return the body's RGBA, and the logarithm of the factor by which it changes the light on the ground."""
    pixels = np.asarray(oiio.ImageBuf(str(path)).get_pixels(oiio.FLOAT))
    log_illumination = np.log(np.clip(pixels[..., 4:7], 0.03, 20))
    log_illumination = cv2.bilateralFilter(cv2.medianBlur(log_illumination, 3), 5, 0.4, 2)
    # Far from the actor there is only sampling noise.
    significance = linstep(np.abs(blur(log_illumination[..., 1], 2)), 0.01, 0.04)
    return pixels[..., :4].copy(), multiply_channels(log_illumination, significance)


def make_ray_traced_figure(
    sampler: RandomSampler, directory: Path, environment: Environment, foot_path: Array
) -> Figure:
    """Loop the poses that `render_actors.py` wrote to `directory`."""
    size, pose_paths = environment.geometry.size, sorted(directory.glob("*.exr"))
    base_scale = min(environment.geometry.pixels_per_unit / _RAY_TRACED_HEIGHT_PIXELS, 1.8)
    scale = base_scale * np.exp(0.15 * sampler.draw_normal(2))
    gain = environment.mean_level * sampler.draw_log_uniform(1, 6) * sampler.draw_tint(0.4)
    shadow_exponent = sampler.draw_uniform(0.7, 1.4)
    scale[0] *= sampler.draw_sign()
    poses_per_frame = sampler.draw_log_uniform(0.25, 1)
    first_pose = sampler.draw_uniform(0, 8)
    empty_matte = np.zeros(size[::-1], np.float32)
    pose_size = Size.from_image(_read_pose(pose_paths[0])[0])
    pose_foot = np.array(pose_size) / 2 + [0, 0.2 * _RAY_TRACED_HEIGHT_PIXELS]

    def render_figure(frame_index: int) -> Rendering:
        to_pose = make_translation(*pose_foot) @ np.diag([*(1 / scale), 1]) @ make_translation(*-foot_path[frame_index])
        pose = _read_pose(pose_paths[int(first_pose + poses_per_frame * frame_index) % len(pose_paths)])
        rgba, log_illumination = (warp_perspective(image, to_pose, size) for image in pose)
        return Rendering(
            colour=(rgba[..., :3] * gain).astype(np.float32),
            alpha=rgba[..., 3].copy(),
            shadow=empty_matte,
            illumination=np.exp(log_illumination * shadow_exponent),
            effect_colour=0 * log_illumination,
            effect_opacity=empty_matte,
        )

    return render_figure


class _GroundEdge(NamedTuple):
    """A line in the background beyond which shadows are displaced. Each field is (2,), in pixels."""

    point: Array
    normal: Array
    shear: Array  # displacement per pixel beyond the line
    jump: Array  # constant displacement beyond it


def add_uneven_ground(
    sampler: RandomSampler, figure: Figure, environment: Environment, foot_path: Array, shifts: Array
) -> Figure:
    """Bend the shadow up a wall or down a ledge, along edges fixed in the background, and hide parts of it."""
    size, height_pixels = environment.geometry.size, environment.geometry.pixels_per_unit
    edges = []
    for _ in range(1 + sampler.draw_integer(2)):
        crossing_index = sampler.draw_integer(len(foot_path))
        angle = sampler.draw_uniform(0, 2 * np.pi)
        normal = np.array([np.cos(angle), 2 * np.sin(angle)]) / np.hypot(np.cos(angle), 2 * np.sin(angle))
        point = (
            foot_path[crossing_index] - shifts[crossing_index] + normal * height_pixels * sampler.draw_uniform(0, 0.5)
        )
        # The step in the flat shadow for a step beyond the edge: a short one widens a thin shadow, as a wall does.
        source_step = sampler.draw_normal(2) * [1, 0.3] + normal * sampler.draw_uniform(0.1, 0.6)
        jump = sampler.draw_normal(2) * 0.15 * height_pixels * sampler.draw_bool(0.4)
        edges.append(_GroundEdge(point, normal, source_step - normal, jump))
    cell_pixels = height_pixels * sampler.draw_log_uniform(0.7, 3)
    hidden_ground = sampler.draw_blobs(size, cell_pixels, sampler.draw_uniform(-0.3, 1)) * sampler.draw_bool(0.3)
    grid = make_pixel_grid(size)

    def render_figure(frame_index: int) -> Rendering:
        coordinates, rendering, shift = grid, figure(frame_index), shifts[frame_index]
        for edge in edges:
            distance = np.maximum((grid - edge.point - shift) @ edge.normal, 0)[..., None]
            coordinates = (coordinates + distance * edge.shear + (distance > 0) * edge.jump).astype(np.float32)
        visibility = 1 - warp_perspective(hidden_ground, make_translation(*-shift), size, cv2.BORDER_REFLECT)
        shadow = sample_image(rendering.shadow, coordinates, cv2.BORDER_CONSTANT)
        light_change = sample_image(rendering.illumination - 1, coordinates, cv2.BORDER_CONSTANT)
        return replace(
            rendering, shadow=shadow * visibility, illumination=1 + multiply_channels(light_change, visibility)
        )

    return render_figure


def add_smoke(
    sampler: RandomSampler, figure: Figure, environment: Environment, foot_path: Array, shifts: Array
) -> Figure:
    """Emit a puff of smoke, dust or spray in each frame. It stays in the scene, where it drifts, grows and fades."""
    size, frame_count = environment.geometry.size, len(foot_path)
    # A cloud that fills the frame, or never moves, shows in no pixel's history, and would teach the network to guess.
    unit_pixels = min(environment.geometry.pixels_per_unit, 0.3 * size.height)

    scene_path = foot_path - shifts
    travel = scene_path[-1] - scene_path[0]
    first_emission = -20 if sampler.draw_bool(0.55) else sampler.draw_integer(frame_count // 2 + 1) - 4
    emission_frames = np.arange(first_emission, frame_count)
    emission_points = scene_path[np.maximum(emission_frames, 0)]
    extrapolation = np.minimum(emission_frames, 0)[:, None] * travel / frame_count  # for puffs before frame 0
    emitter_offset = np.array([sampler.draw_uniform(-0.4, 0.4), -sampler.draw_uniform(0, 0.4)])
    origins = emission_points + extrapolation + unit_pixels * emitter_offset

    wind = np.array([sampler.draw_sign(), -sampler.draw_uniform(0, 0.5)]) * sampler.draw_log_uniform(0.015, 0.09)
    velocity = travel / frame_count / unit_pixels
    if abs(velocity[0]) > 0.04:
        wind = 0.3 * wind + sampler.draw_uniform(-0.2, 0.6) * velocity
    puff_velocities = unit_pixels * (wind + 0.008 * sampler.draw_normal(len(emission_frames), 2))

    # Tyre smoke and dust are opaque and smooth, and end at the ground. Foam lies flat on it.
    is_grounded = sampler.draw_bool(0.5)
    ground_offset = sampler.draw_uniform(-0.15, 0.1) if is_grounded else 9
    ground_rows = unit_pixels * ground_offset + emission_points[:, 1] + extrapolation[:, 1]
    start_radius = sampler.draw_uniform(0.05, 0.25) + 0.15 * is_grounded
    growth_rate = sampler.draw_uniform(0.03, 0.16)
    lifetime_frames = sampler.draw_log_uniform(5, 40)
    mean_density = sampler.draw_log_uniform(0.5, 6) if is_grounded else sampler.draw_log_uniform(0.08, 3)
    densities = mean_density * np.exp(0.7 * sampler.draw_curves(len(emission_frames), 1, 4)[:, 0])

    cell_pixels = unit_pixels * sampler.draw_log_uniform(0.15, 0.7) if sampler.draw_bool(0.8) else 3
    noise = cv2.merge([sampler.draw_fractal_noise(size, cell_pixels) for _ in range(3)])
    turbulence_strength = sampler.draw_uniform(0.1, 0.7)
    phase_rate = sampler.draw_log_uniform(0.03, 0.3)
    # Dense smoke has an edge and a texture, which optical flow follows as it would a bystander.
    edge_exponent = sampler.draw_uniform(1.5, 3) if sampler.draw_bool(0.7 if is_grounded else 0.4) else 1
    mottling = sampler.draw_log_uniform(0.015, 0.12) if is_grounded else sampler.draw_uniform(0.05, 0.25)
    brightness = sampler.draw_log_uniform(1.35, 4) if sampler.draw_bool(0.9) else sampler.draw_log_uniform(0.1, 0.8)
    base_colour = np.full_like(noise, environment.mean_level * brightness) * sampler.draw_tint(0.08)
    shadow_strength = sampler.draw_uniform(0, 0.8) * sampler.draw_bool(0.4)
    shadow_transform = make_translation(*(unit_pixels * sampler.draw_normal(2) * [0.5, 0.1] - [0, 4]))

    def compute_density(frame_index: int) -> Array:
        ages = (frame_index - emission_frames)[emission_frames <= frame_index, None]
        emitted = slice(len(ages))
        centres = origins[emitted] + puff_velocities[emitted] * ages + shifts[frame_index]
        radii = unit_pixels * (start_radius + growth_rate * np.sqrt(ages))
        rows, columns = compute_puff_profiles(centres, radii, size)
        last_rows = (ground_rows[emitted, None] + shifts[frame_index, 1]) / SMOKE_DOWNSCALE
        rows *= linstep(last_rows - np.arange(rows.shape[1]), -1, 1)
        peaks = densities[emitted, None] * np.exp(-ages / lifetime_frames) * unit_pixels * start_radius / radii
        return resize(((rows * peaks).T @ columns).astype(np.float32), size)

    def render_figure(frame_index: int) -> Rendering:
        to_noise = make_translation(*-(shifts[frame_index] + unit_pixels * wind * frame_index))
        first_noise, second_noise, colour_noise = cv2.split(warp_perspective(noise, to_noise, size, cv2.BORDER_REFLECT))
        phase = phase_rate * frame_index
        turbulence = first_noise * np.float32(np.cos(phase)) + second_noise * np.float32(np.sin(phase))
        density = compute_density(frame_index) * np.exp(turbulence_strength * turbulence)
        opacity = 1 - np.exp(-(density**edge_exponent))
        colour = multiply_channels(base_colour, np.exp(mottling * colour_noise))
        rendering = figure(frame_index).add_effect(multiply_channels(colour, opacity), opacity)
        smoke_shadow = shadow_strength * warp_perspective(opacity, shadow_transform, size)
        return replace(rendering, shadow=np.maximum(rendering.shadow, smoke_shadow))

    return render_figure


def add_tethers(
    sampler: RandomSampler, figure: Figure, environment: Environment, foot_path: Array, shifts: Array
) -> Figure:
    """Add chains, kite lines or a leash, which the mask excludes. The far end is anchored, or moves with the figure."""
    size, height_pixels = environment.geometry.size, environment.geometry.pixels_per_unit
    angle = sampler.draw_uniform(-1.4, 1.4)
    is_anchored = sampler.draw_bool(0.5)
    far_offset = size.height * sampler.draw_uniform(0.4, 1.3) * np.array([np.sin(angle), -np.cos(angle)])
    line_count = 1 + sampler.draw_integer(3)
    end_jitter = sampler.draw_normal(line_count, 2, 2) * np.array([[0.06, 0.04], [0.2, 0.1]]) * height_pixels
    colour = np.full(
        (size.height, size.width, 3), environment.mean_level * sampler.draw_log_uniform(0.1, 5), np.float32
    )
    max_opacity = sampler.draw_uniform(0.3, 1)
    middle_index = len(foot_path) // 2

    def render_figure(frame_index: int) -> Rendering:
        hand = foot_path[frame_index] - [0, 0.45 * height_pixels]
        anchor = foot_path[middle_index] + shifts[frame_index] - shifts[middle_index] if is_anchored else hand
        lines = (2**_SUBPIXEL_BITS * (end_jitter + np.array([hand, far_offset + anchor]))).astype(np.int32)
        matte = np.zeros(size[::-1], np.uint8)
        cv2.polylines(matte, list(lines), False, 255, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        opacity = matte * np.float32(max_opacity / 255)
        return figure(frame_index).add_effect(multiply_channels(colour, opacity), opacity)

    return render_figure
