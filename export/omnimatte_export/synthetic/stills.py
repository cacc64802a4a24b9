"""A training still for the silhouette network: one frame, an imperfect background, and each object's true alpha."""

from dataclasses import dataclass, replace

import numpy as np
from omnimatte.imaging import MID_GREY, Array, Size, blur, dilate, linstep, mix, multiply_channels, push_pull, to_grey
from omnimatte.matting.silhouette import SilhouetteInputs

from omnimatte_export.synthetic import figures
from omnimatte_export.synthetic.actors import Actor, Environment, Rendering, apply_effects
from omnimatte_export.synthetic.assets import SceneSources
from omnimatte_export.synthetic.backgrounds import generate_background
from omnimatte_export.synthetic.bodies import Body
from omnimatte_export.synthetic.degradations import CameraModel, DynamicBackground, RoughMaskModel, add_effect_residue
from omnimatte_export.synthetic.geometry import SceneGeometry
from omnimatte_export.synthetic.sampling import RandomSampler

_EXTRA_BODY_COUNTS = (0, 0, 0, 1, 1, 1, 1, 1, 2)


@dataclass(frozen=True)
class SyntheticStill:
    inputs: SilhouetteInputs
    true_alphas: Array  # float32 (object_count, 2, height, width) in [0, 1]: the visible part, and the whole object


def _composite_frame(
    background: Array, environment: Environment, renderings: list[Rendering]
) -> tuple[Array, list[Array]]:
    """Return the image and each actor's visible alpha. `renderings` are ordered back to front."""
    image = apply_effects(background, environment, renderings)
    visible_alphas: list[Array] = []
    for rendering in renderings:
        image = rendering.colour + multiply_channels(image, 1 - rendering.alpha)
        visible_alphas = [*(alpha * (1 - rendering.alpha) for alpha in visible_alphas), rendering.alpha]
    return image, visible_alphas


def _render_actor(sampler: RandomSampler, sources: SceneSources, environment: Environment, body: Body) -> Rendering:
    if sources.actor_directories and sampler.draw_bool(0.25):
        foot_path = environment.geometry.project(body.start_position)[None]
        directory = sampler.draw_item(sources.actor_directories)
        return figures.make_ray_traced_figure(sampler, directory, environment, foot_path)(0)
    actor = Actor(sampler, sources.assets, environment, body)
    rendering = actor.render(0)
    if sampler.draw_bool(0.5):
        return rendering
    exposure_time, rounding_sigma = sampler.draw_log_uniform(0.02, 0.3), sampler.draw_log_uniform(1.5, 6)
    colour, alpha = actor.render_blurred_body(
        0, exposure_time, rounding_sigma, light_direction=2 * sampler.draw_normal(3)
    )
    return replace(rendering, colour=colour.astype(np.float32), alpha=alpha)


def _simulate_reconstruction(sampler: RandomSampler, distant_frames: list[Array]) -> tuple[Array, Array]:
    """Return the encoded background that the engine might fuse from three encoded frames, and its dispersion."""
    first, second, third = (to_grey(frame) for frame in distant_frames)
    background = np.mean(distant_frames[: 1 + sampler.draw_integer(3)], axis=0)
    if sampler.draw_bool(0.3):  # the engine is biased toward the brighter frames, or the darker
        extreme = np.max(distant_frames, axis=0) if sampler.draw_bool(0.7) else np.min(distant_frames, axis=0)
        difference = blur(np.abs(to_grey(extreme - background)), 1)
        background = mix(background, extreme, linstep(difference, 0.005, 0.03))
    dispersion = (np.abs(first - second) + np.abs(second - third)) * sampler.draw_uniform(0.2, 0.6)
    if sampler.draw_bool(0.3):
        blurred = blur(background, sampler.draw_uniform(0.5, 1.5))
        background = mix(background, blurred, sampler.draw_blobs(Size.from_image(background), 80, -0.5))
    return background, dispersion


def generate_still(sampler: RandomSampler, sources: SceneSources, size: Size) -> SyntheticStill:
    geometry = SceneGeometry.sample(sampler, size)
    empty_scene, sunlit_mask = generate_background(sampler, sources.assets, geometry)
    environment = Environment.sample(sampler, geometry, empty_scene, sunlit_mask)
    bodies = [Body.sample(sampler, geometry, None)]
    bodies += [Body.sample(sampler, geometry, bodies[0]) for _ in range(sampler.draw_item(_EXTRA_BODY_COUNTS))]
    bodies.sort(key=lambda body: -body.distance)
    renderings = [_render_actor(sampler, sources, environment, body) for body in bodies]
    masked_indices = list(range(len(bodies)))
    if len(bodies) > 1 and sampler.draw_bool(0.1):  # a bystander, who belongs to the background
        masked_indices.remove(sampler.draw_item(masked_indices))
    mask_models = {index: RoughMaskModel(sampler, geometry.pixels_per_unit) for index in masked_indices}
    masks_ignore_occlusion = sampler.draw_bool(0.2)
    dynamic_scene = DynamicBackground(sampler, empty_scene)
    camera = CameraModel(sampler, size, exposure=MID_GREY / environment.mean_level * sampler.draw_log_uniform(0.6, 1.7))

    image, visible_alphas = _composite_frame(dynamic_scene.render(0), environment, renderings)
    whole_alphas = [rendering.alpha for rendering in renderings]
    mask_alphas = whole_alphas if masks_ignore_occlusion else visible_alphas
    masks = np.array([mask_models[index].make_mask(mask_alphas[index]) for index in masked_indices])

    distant_frames = [
        camera.capture(apply_effects(dynamic_scene.render_distant_frame(), environment, [])) for _ in range(3)
    ]
    background, dispersion = _simulate_reconstruction(sampler, distant_frames)
    without_effects = camera.capture_without_noise(apply_effects(empty_scene, environment, []))
    for body, rendering in zip(bodies, renderings, strict=True):
        if sampler.draw_bool(0.5):
            with_effects = camera.capture_without_noise(apply_effects(empty_scene, environment, [rendering]))
            velocity = geometry.project(body.get_position(1)) - geometry.project(body.start_position)
            with_residue = add_effect_residue(sampler, background, with_effects - without_effects, velocity)
            dispersion = dispersion + np.abs(to_grey(with_residue - background)) * sampler.draw_uniform(0, 1)
            background = with_residue if sampler.draw_bool(0.65) else background
    inpainted_mask = np.zeros_like(dispersion)
    if sampler.draw_bool(0.15):
        inpainted_mask = dilate(masks.max(axis=0), 2) * sampler.draw_blobs(size, 50, sampler.draw_uniform(-2, 0.5))
        background = push_pull(background, 1 - linstep(inpainted_mask, 0, 0.5))
        dispersion = dispersion * (1 - inpainted_mask)

    true_alphas = [
        [blur(alphas[index], camera.blur_sigma) for alphas in (visible_alphas, whole_alphas)]
        for index in masked_indices
    ]
    inputs = SilhouetteInputs(camera.capture(image), background, blur(dispersion, 1.5), inpainted_mask, masks)
    return SyntheticStill(inputs, np.clip(true_alphas, 0, 1))
