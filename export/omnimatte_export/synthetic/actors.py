"""A body's appearance, and the shadow, reflection, light and smoke that it causes."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    compute_magnitude,
    linstep,
    make_pixel_grid,
    make_translation,
    mix,
    multiply_channels,
    resize,
    sample_image,
    warp_perspective,
)

from omnimatte_export.synthetic.assets import GAMMA, Assets
from omnimatte_export.synthetic.backgrounds import sample_texture
from omnimatte_export.synthetic.bodies import Body, rasterize_parts
from omnimatte_export.synthetic.geometry import SceneGeometry, sample_azimuth
from omnimatte_export.synthetic.sampling import AnimatedNoise, RandomSampler

_SHUTTER_SAMPLES = (-0.375, -0.125, 0.125, 0.375)  # fractions of the exposure time
SMOKE_DOWNSCALE = 4  # smoke density is computed at this fraction of the frame's size


@dataclass(frozen=True)
class Environment:
    """The geometry, lighting and ground that all actors of a shot share."""

    geometry: SceneGeometry
    sun_direction: Array  # float64 (3,): the direction in which its light travels
    sun_fraction: Array  # float32 (3,) in [0, 1): how much of each channel's light comes from the sun
    shadow_sigma: float  # pixels
    contact_shadow: float  # darkening of the ground directly below a body, in [0, 1]
    reflectivity: float  # of the ground, in [0, 1]
    ripple_flow: Array  # float32 (height, width, 2) in pixels: distorts reflections
    sunlit_mask: Array  # float32 (height, width) in [0, 1]
    mean_level: float  # the background's mean linear value

    @classmethod
    def sample(
        cls, sampler: RandomSampler, geometry: SceneGeometry, background: Array, sunlit_mask: Array
    ) -> "Environment":
        """`background` is linear float32 (height, width, 3)."""
        azimuth = sample_azimuth(sampler, uniform_probability=0.7, max_deviation=0.6)
        shadow_length = (
            sampler.draw_log_uniform(0.3, 2.5) if sampler.draw_bool(0.5) else sampler.draw_log_uniform(2, 10)
        )
        sun_fraction = sampler.draw_uniform(0.25, 0.94) * sampler.draw_bool(0.9)
        blue_shift = np.array([1, 0, -1.5], np.float32) * sampler.draw_uniform(-0.03, 0.15)  # of shadows
        shadow_sigma = sampler.draw_log_uniform(0.3, 1.5 if sampler.draw_bool(0.7) else 7)
        contact_shadow = sampler.draw_uniform(0.05, 0.6) * sampler.draw_bool(0.6)
        reflectivity = sampler.draw_uniform(0.15, 0.85) * sampler.draw_bool(0.22)
        ripples = sampler.draw_noise(geometry.size, 2, stretch=5, channels=(2,))
        return cls(
            geometry=geometry,
            sun_direction=np.array([shadow_length * np.cos(azimuth), -1, shadow_length * np.sin(azimuth)]),
            sun_fraction=1 - (1 - sun_fraction) ** (1 + blue_shift),
            shadow_sigma=shadow_sigma,
            contact_shadow=contact_shadow,
            reflectivity=reflectivity,
            ripple_flow=ripples * sampler.draw_uniform(0, 2) * sampler.draw_bool(0.4),
            sunlit_mask=sunlit_mask,
            mean_level=float(background.mean()),
        )


@dataclass(frozen=True)
class Rendering:
    """One actor at one time. Colours are linear premultiplied (height, width, 3); mattes (height, width) in [0, 1]."""

    colour: Array
    alpha: Array
    shadow: Array  # a matte of the sunlight that it blocks
    illumination: Array  # (height, width, 3): multiplies the background, for the contact shadow and the lamp
    effect_colour: Array  # reflection, smoke and carried objects
    effect_opacity: Array

    def add_effect(self, colour: Array, opacity: Array) -> "Rendering":
        """Return a copy with a layer of premultiplied `colour` and `opacity` over its effects."""
        return replace(
            self,
            effect_colour=colour + multiply_channels(self.effect_colour, 1 - opacity),
            effect_opacity=opacity + self.effect_opacity * (1 - opacity),
        )


class Actor:
    def __init__(self, sampler: RandomSampler, assets: Assets, environment: Environment, body: Body) -> None:
        self.environment, self.body = environment, body
        size = environment.geometry.size
        self._start_pixel = environment.geometry.project(body.start_position)
        palette = np.array([sampler.draw_albedo() for _ in range(1 + sampler.draw_integer(5))])
        palette_indices = sampler.rng.integers(len(palette), size=len(body.compute_parts(0)))
        self._part_colours = 255 * palette[palette_indices] ** (1 / GAMMA)

        texture = sample_texture(sampler, assets, size).astype(np.float32) + 30
        shading = np.exp(
            sampler.draw_uniform(0.1, 0.5) * sampler.draw_fractal_noise(size, sampler.draw_log_uniform(4, 20))
        )
        self._texture = multiply_channels((texture / texture.mean()) ** sampler.draw_uniform(0, 2.5), shading)
        self._texture *= environment.mean_level * sampler.draw_log_uniform(1.5, 8)

        # In pixels of horizontal motion blur.
        self.box_blur_width = 1 + 2 * sampler.draw_integer(3) * sampler.draw_bool(0.3)
        self._prop_opacity = min(1, sampler.draw_uniform(0.3, 1.5))
        self._reflection_sigma = sampler.draw_log_uniform(0.3, 2.5)
        self._reflection_fade_distance = sampler.draw_log_uniform(0.4, 10)
        self._reflection_gain = sampler.draw_uniform(0.3, 1)
        self.lamp_colour = sampler.draw_log_uniform(1, 40) * sampler.draw_tint(0.3) if sampler.draw_bool(0.1) else None
        self._lamp_offset = np.array(
            [sampler.draw_uniform(*bounds) for bounds in ((-0.6, 0.6), (0.15, 0.7), (-0.4, 0.2))]
        )
        self.plume = Plume(sampler, environment, body) if sampler.draw_bool(0.2) else None

    def _render_parts(self, parts: Array, part_colours: Array, time: float) -> tuple[Array, Array]:
        """Return the premultiplied colour and the alpha of `parts`, in scene points. The texture follows the body."""
        geometry = self.environment.geometry
        rgba = cv2.blur(rasterize_parts(geometry.project(parts), geometry.size, part_colours), (self.box_blur_width, 1))
        alpha = rgba[..., 3].copy()
        straight_colour = multiply_channels(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), 1 / np.maximum(alpha, 1e-3))
        offset = self._start_pixel - geometry.project(self.body.get_position(time))
        texture = warp_perspective(self._texture, make_translation(*offset), geometry.size, cv2.BORDER_REFLECT)
        return multiply_channels(cv2.pow(straight_colour, GAMMA) * texture, alpha), alpha

    def _render_illumination(self, parts: Array, time: float) -> Array:
        geometry, contact_shadow = self.environment.geometry, self.environment.contact_shadow
        illumination = np.ones((geometry.size.height, geometry.size.width, 3), np.float32)
        if contact_shadow:
            footprint = rasterize_parts(geometry.project(parts * [1, 0.05, 1]), geometry.size)
            illumination = multiply_channels(
                illumination, 1 - contact_shadow * blur(footprint, 0.05 * geometry.pixels_per_unit)
            )
        if self.lamp_colour is not None:
            lamp_position = self.body.get_position(time) + self._lamp_offset
            surface = geometry.compute_surface_points()
            x, y, z = (axis - float(origin) for axis, origin in zip(surface, lamp_position, strict=True))
            falloff = (float(lamp_position[1]) ** 2 / (x * x + y * y + z * z + 1e-3)) ** 1.5
            shadow_points = geometry.project(geometry.cast_rays(parts, parts - lamp_position))
            shadow = blur(rasterize_parts(shadow_points, geometry.size), 1.2)
            illumination += (np.minimum(falloff, 2) * (1 - shadow))[..., None] * self.lamp_colour
        return illumination

    def _render_body(self, time: float) -> tuple[Array, Array]:
        """Return the body's premultiplied colour and its alpha, without its props."""
        parts = self.body.compute_parts(time)
        return self._render_parts(parts[: len(parts) - self.body.prop_count], self._part_colours, time)

    def render_blurred_body(
        self, time: float, exposure_time: float, rounding_sigma: float, light_direction: Array
    ) -> tuple[Array, Array]:
        """Render the body without its props, with each limb's motion blur, and shaded as if its parts were round.

        `light_direction` is float32 (3,). Return linear premultiplied (height, width, 3) and alpha (height, width).
        """
        samples = [self._render_body(time + exposure_time * fraction) for fraction in _SHUTTER_SAMPLES]
        colours, alphas = zip(*samples, strict=True)
        colour, alpha = np.mean(colours, axis=0), np.mean(alphas, axis=0)
        height_map = blur(alpha, rounding_sigma)
        slope_y, slope_x = np.gradient(height_map)
        side_light = rounding_sigma * (light_direction[0] * slope_x + light_direction[1] * slope_y)
        rim_light = light_direction[2] * (1 - height_map) / 4
        return multiply_channels(colour, np.exp(side_light + rim_light)), alpha

    def render(self, time: float) -> Rendering:
        environment, geometry = self.environment, self.environment.geometry
        parts = self.body.compute_parts(time)
        colour, alpha = self._render_body(time)

        foot = geometry.project(self.body.get_position(time)).astype(np.float32)
        grid = make_pixel_grid(geometry.size)
        foot_distance = compute_magnitude(grid[..., 0] - foot[0], grid[..., 1] - foot[1]) / geometry.pixels_per_unit
        shadow_points = geometry.project(geometry.cast_rays(parts, environment.sun_direction))
        hard_shadow = rasterize_parts(shadow_points, geometry.size)
        near_shadow = blur(hard_shadow, environment.shadow_sigma / 2)
        shadow = mix(near_shadow, blur(hard_shadow, environment.shadow_sigma), linstep(foot_distance, 0, 2))
        illumination = self._render_illumination(parts, time)
        rendering = Rendering(colour, alpha, shadow, illumination, np.zeros_like(colour), np.zeros_like(alpha))

        if environment.reflectivity:
            reflection = np.dstack(self._render_parts(parts * [1, -1, 1], self._part_colours, time))
            reflection = blur(reflection, self._reflection_sigma)
            reflection = sample_image(reflection, grid + environment.ripple_flow, cv2.BORDER_CONSTANT)
            fade = np.exp(-foot_distance / self._reflection_fade_distance)
            reflection = multiply_channels(reflection, environment.reflectivity * fade)
            rendering = rendering.add_effect(reflection[..., :3] * self._reflection_gain, reflection[..., 3])
        if self.plume:
            smoke = self.plume.render_opacity(time)
            rendering = rendering.add_effect(multiply_channels(self.plume.colour, smoke), smoke)
            rendering = replace(rendering, shadow=np.maximum(shadow, self.plume.render_shadow(smoke)))
        if self.body.prop_count:
            props = slice(-self.body.prop_count, None)
            prop_colour, prop_alpha = self._render_parts(parts[props], self._part_colours[props], time)
            glow = 1 if self.lamp_colour is None else 30
            rendering = rendering.add_effect(prop_colour * self._prop_opacity * glow, prop_alpha * self._prop_opacity)
        return rendering


def compute_puff_profiles(centres: Array, radii: Array, size: Size) -> tuple[Array, Array]:
    """Return the row and the column factors of Gaussian smoke puffs, at 1 / SMOKE_DOWNSCALE of `size`.

    `centres` is float (puff_count, 2) and `radii` (puff_count, 1), in pixels of `size`. The factors are float64
    (puff_count, row_count) and (puff_count, column_count) in [0, 1].
    """
    small_size = size.scale(1 / SMOKE_DOWNSCALE)
    centres, radii = centres / SMOKE_DOWNSCALE - (0.5 - 0.5 / SMOKE_DOWNSCALE), radii / SMOKE_DOWNSCALE
    rows = np.exp(-(((np.arange(small_size.height) - centres[:, 1:]) / radii) ** 2))
    columns = np.exp(-(((np.arange(small_size.width) - centres[:, :1]) / radii / 1.3) ** 2))
    return rows, columns


class Plume:
    """Smoke, dust or spray: puffs along the body's path, which grow, drift and fade."""

    def __init__(self, sampler: RandomSampler, environment: Environment, body: Body) -> None:
        self._geometry = geometry = environment.geometry
        ages = np.linspace(0, 1, 14)
        backward = -np.array([np.cos(body.heading), 0, np.sin(body.heading) / 2])
        trail = backward * sampler.draw_log_uniform(0.6, 5)
        drift = trail + np.array([sampler.draw_uniform(-0.4, 0.4), sampler.draw_uniform(0, 0.7), 0])
        random_walk = np.cumsum(sampler.draw_normal(len(ages), 3) * 0.04, axis=0)
        origin = body.start_position + backward * 0.3 + [0, sampler.draw_uniform(0.05, 0.3), 0]
        self._centres = origin + ages[:, None] * drift + random_walk
        self._velocity = body.velocity * sampler.draw_uniform(0.3, 1)

        start_radius = sampler.draw_uniform(0.06, 0.2)
        self._radii = start_radius + ages ** sampler.draw_uniform(0.4, 1) * sampler.draw_uniform(0.05, 0.45)
        self._densities = sampler.draw_log_uniform(0.08, 1.6) * np.exp(-ages * sampler.draw_uniform(0.5, 4))
        cell_pixels = geometry.pixels_per_unit * sampler.draw_log_uniform(0.15, 0.6) if sampler.draw_bool(0.85) else 3
        self._turbulence = AnimatedNoise(sampler, geometry.size, cell_pixels)
        self._turbulence_strength = sampler.draw_uniform(0.15, 0.7)

        brightness = sampler.draw_log_uniform(1.3, 5) if sampler.draw_bool(0.85) else sampler.draw_log_uniform(0.1, 0.8)
        mottling = np.exp(0.12 * sampler.draw_fractal_noise(geometry.size, 14))
        self.colour = mottling[..., None] * (environment.mean_level * brightness * sampler.draw_tint(0.08))
        self._shadow_strength = sampler.draw_uniform(0, 0.8) * sampler.draw_bool(0.5)
        toward_sun = body.start_position - environment.sun_direction * 0.3
        self._shadow_offset = geometry.project(toward_sun) - geometry.project(body.start_position)

    def render_opacity(self, time: float) -> Array:
        """Return float32 (height, width) in [0, 1]."""
        geometry = self._geometry
        centres = geometry.project(self._centres + self._velocity * time)
        rows, columns = compute_puff_profiles(centres, self._radii[:, None] * geometry.pixels_per_unit, geometry.size)
        density = resize(((rows.T * self._densities) @ columns).astype(np.float32), geometry.size)
        return 1 - np.exp(-density * np.exp(self._turbulence_strength * self._turbulence.evaluate(time / 2)))

    def render_shadow(self, opacity: Array) -> Array:
        """Return the shadow of `opacity`. Both are float32 (height, width) in [0, 1]."""
        return self._shadow_strength * warp_perspective(
            opacity, make_translation(*self._shadow_offset), Size.from_image(opacity)
        )


def apply_effects(background: Array, environment: Environment, renderings: list[Rendering]) -> Array:
    """Return `background`, linear float32 (height, width, 3), with the actors' effects but without their bodies."""
    sunlight = environment.sunlit_mask
    for rendering in renderings:
        sunlight = sunlight * (1 - rendering.shadow)
    image = background * cv2.merge([1 - float(fraction) * (1 - sunlight) for fraction in environment.sun_fraction])
    for rendering in renderings:
        image *= rendering.illumination
    for rendering in renderings:
        image = rendering.effect_colour + multiply_channels(image, 1 - rendering.effect_opacity)
    return image
