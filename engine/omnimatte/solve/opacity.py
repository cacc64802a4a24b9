"""The opacity of smoke and reflections, measured by how much of the clean plate's texture they hide."""

import numpy as np

from omnimatte.imaging import Array, Box, Size, blur, clip_negative, linstep, push_pull, resize, to_grey
from omnimatte.solve.config import CONFIG
from omnimatte.solve.fx import BLACK_OFFSET, EffectPrior

_CONFIG = CONFIG.opacity
_CELL_SIZE = 4  # in detail radii, of the grid on which the smoke's luma is pooled


def _extract_textures(backing: Array, clean: Array, detail_radius: int) -> tuple[Array, Array]:
    """Return the band-passed luma of `backing` and of `clean`, both relative to the local mean of `clean`."""
    fine_sigma, coarse_sigma = (sigma * detail_radius for sigma in _CONFIG.texture_sigmas)
    backing_luma, clean_luma = (blur(to_grey(image), fine_sigma) for image in (backing, clean))
    clean_mean = blur(clean_luma, coarse_sigma) + BLACK_OFFSET
    backing_texture = (backing_luma - blur(backing_luma, coarse_sigma)) / clean_mean
    return backing_texture, (clean_luma - clean_mean + BLACK_OFFSET) / clean_mean


def _estimate_smoke_opacity(backing: Array, clean: Array, detail_radius: int) -> Array:
    """Return the opacity of what brightens the ground while hiding its texture; cast light adds texture instead.

    The hidden fraction of the texture gives the smoke's own luma over a wide area. With that luma known, the
    compositing equation gives each pixel's opacity.
    """
    clean_luma, backing_luma = to_grey(clean), to_grey(backing)
    smooth_clean_luma = blur(clean_luma, detail_radius)
    added_luma = blur(backing_luma, detail_radius) - smooth_clean_luma
    relative_brightening = blur(added_luma / (clean_luma + BLACK_OFFSET), 2 * detail_radius)
    is_brighter = linstep(relative_brightening, *_CONFIG.brightening_range)
    if not is_brighter.any():
        return is_brighter

    size = Size.from_image(clean_luma)
    grid_size = size.scale(1 / (_CELL_SIZE * detail_radius))

    def average_bright_pixels(values: Array) -> Array:
        return blur(resize(values * is_brighter, grid_size), _CONFIG.smoke_sigma / _CELL_SIZE)

    # All means are weighted by the texture's energy, as only textured pixels measure opacity.
    backing_texture, clean_texture = _extract_textures(backing, clean, detail_radius)
    energy = clean_texture * clean_texture
    pooled_energy = average_bright_pixels(energy)
    hidden_fraction = average_bright_pixels((clean_texture - backing_texture) * clean_texture) / (pooled_energy + 1e-6)
    mean_clean_luma = average_bright_pixels(energy * clean_luma) / (pooled_energy + 1e-12)
    mean_added_luma = average_bright_pixels(energy * added_luma) / (pooled_energy + 1e-12)
    is_smoke = linstep(hidden_fraction, *_CONFIG.hidden_texture_range)
    min_hidden_fraction = _CONFIG.hidden_texture_range[0]
    smoke_luma = push_pull(
        mean_clean_luma + mean_added_luma / np.maximum(hidden_fraction, min_hidden_fraction), is_smoke
    )

    smoke_luma = np.maximum(resize(smoke_luma, size), blur(backing_luma, 2 * detail_radius))
    contrast = np.maximum(smoke_luma - smooth_clean_luma, _CONFIG.min_smoke_contrast * smoke_luma + 1e-6)
    return resize(is_smoke, size) * is_brighter * np.clip(added_luma / contrast, 0, 1)


def _estimate_texture_loss(backing: Array, clean: Array, predicted_opacity: Array, detail_radius: int) -> Array:
    """Return 1 minus the local regression of the backing's texture on the clean plate's.

    It is regularised toward `predicted_opacity`, which decides where there is little texture.
    """
    backing_texture, clean_texture = _extract_textures(backing, clean, detail_radius)
    sigma = _CONFIG.correlation_sigma * detail_radius
    covariance = blur(backing_texture * clean_texture, sigma)
    clean_variance = blur(clean_texture * clean_texture, sigma)
    backing_variance = blur(backing_texture * backing_texture, sigma)
    # Texture that the clean plate does not explain, such as the shapes in a reflection, makes the slope less certain.
    unexplained_variance = clip_negative(backing_variance - covariance * covariance / (clean_variance + 1e-8))
    prior_weight = _CONFIG.prior_contrast**2 + _CONFIG.unexplained_texture_weight * unexplained_variance
    transmittance = (covariance + prior_weight * (1 - predicted_opacity)) / (clean_variance + prior_weight)
    return np.clip(1 - transmittance, 0, 1)


def estimate_effect_opacity(backing: Array, clean: Array, prior: EffectPrior, detail_radius: int) -> Array:
    """Return the opacity of smoke and reflections, float32 (height, width) in [0, 1].

    `backing` and `clean` are float32 linear RGB (height, width, 3).
    """
    opacity, size = np.zeros_like(prior.opacity), Size.from_image(prior.opacity)
    nearby_opacity = blur(prior.opacity, _CONFIG.smoke_search_sigma * detail_radius)
    search_mask = prior.support * linstep(nearby_opacity, *_CONFIG.smoke_search_range)
    if box := Box.from_mask(search_mask > 0):
        window = box.expand(2 * _CONFIG.smoke_sigma * detail_radius, size).slices
        opacity[window] = _estimate_smoke_opacity(backing[window], clean[window], detail_radius) * search_mask[window]

    # A flaw in the clean plate also looks like hidden texture, so anything but bright smoke needs the separator.
    predicted = prior.opacity * prior.support
    if box := Box.from_mask(predicted > _CONFIG.predicted_opacity_range[0]):
        window = box.expand(4 * _CONFIG.correlation_sigma * detail_radius, size).slices
        texture_loss = _estimate_texture_loss(backing[window], clean[window], predicted[window], detail_radius)
        is_predicted = linstep(predicted[window], *_CONFIG.predicted_opacity_range)
        opacity[window] = np.maximum(opacity[window], texture_loss * is_predicted)
    return opacity
