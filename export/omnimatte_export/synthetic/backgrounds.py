"""Still backgrounds, assembled from textures and photographs."""

import string

import cv2
import numpy as np
from omnimatte.imaging import (
    Array,
    Size,
    blur,
    linstep,
    make_translation,
    mix,
    multiply_channels,
    resize,
    warp_perspective,
)

from omnimatte_export.synthetic.assets import GAMMA, Assets
from omnimatte_export.synthetic.geometry import SceneGeometry
from omnimatte_export.synthetic.sampling import RandomSampler

BLACK_LEVEL = 0.02  # added to gamma-encoded values, so that no linear value is 0


def linearise_image(image: Array) -> Array:
    """Convert gamma-encoded uint8 (height, width, 3) to linear float32 in (0, 1.05)."""
    return cv2.pow(image.astype(np.float32) / 255 + BLACK_LEVEL, GAMMA)


def _sample_crop(sampler: RandomSampler, images: list[Array], size: Size, output_to_plane: Array) -> Array:
    """Warp a random one of `images` by the homography `output_to_plane`, at a random offset."""
    image = sampler.draw_item(images)
    left = sampler.draw_uniform(0, image.shape[1])
    top = sampler.draw_uniform(0, 0.4 * len(image))
    return warp_perspective(image, make_translation(left, top) @ output_to_plane, size, cv2.BORDER_REFLECT)


def _apply_random_grade(sampler: RandomSampler, image: Array) -> Array:
    mean = np.array(cv2.mean(image)[:3]) + 1
    contrast = sampler.draw_log_uniform(0.3, 2.5)
    keeps_hue = sampler.draw_bool(0.5)
    target_mean = (
        mean * sampler.draw_log_uniform(0.7, 1.4)
        if keeps_hue
        else sampler.draw_uniform(60, 200) * sampler.draw_tint(0.15)
    )
    return cv2.transform(image, np.c_[np.eye(3) * contrast, target_mean - contrast * mean])


def sample_texture(sampler: RandomSampler, assets: Assets, size: Size) -> Array:
    """Return a regraded crop of a texture, gamma-encoded uint8 (height, width, 3)."""
    zoom = sampler.draw_log_uniform(0.3, 2)
    return _apply_random_grade(sampler, _sample_crop(sampler, assets.textures, size, np.diag([zoom, zoom, 1])))


def sample_photograph(sampler: RandomSampler, assets: Assets, size: Size) -> Array:
    """Return a crop of a photograph, gamma-encoded uint8 (height, width, 3)."""
    zoom = sampler.draw_log_uniform(0.35, 1)
    return _sample_crop(sampler, assets.photographs, size, np.diag([zoom, zoom, 1]))


def add_clutter(sampler: RandomSampler, assets: Assets, image: Array, wall_row: int) -> None:
    """Paint posts, lines and lettering into `image`, gamma-encoded uint8 (height, width, 3).

    The posts stand below `wall_row`.
    """
    height, width = image.shape[:2]
    for _ in range(sampler.draw_integer(7)):
        left = sampler.draw_integer(width)
        bottom = max(0, wall_row) + sampler.draw_integer(height // 5)
        top = max(0, bottom - sampler.draw_integer(height // 2) - 9)
        right = left + 3 + sampler.draw_integer(width // 9)
        post = image[top:bottom, left:right]
        if post.size:
            post[:] = sample_texture(sampler, assets, Size.from_image(post))
    line_count = sampler.draw_integer(5) * sampler.draw_bool(0.6)
    for _ in range(line_count):
        start, end = ((sampler.draw_integer(2 * width) - width // 2, sampler.draw_integer(height)) for _ in range(2))
        colour = 255 * sampler.draw_albedo() ** (1 / GAMMA)
        cv2.line(image, start, end, colour.tolist(), thickness=1 + sampler.draw_integer(4))
    if sampler.draw_bool(0.25):
        text = "".join(sampler.draw_item(string.ascii_uppercase) for _ in range(12))
        origin = (sampler.draw_integer(width // 2), sampler.draw_integer(height // 2))
        font_scale = sampler.draw_uniform(0.5, 2)
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (240, 240, 240), 2)


def _paint_ground(sampler: RandomSampler, assets: Assets, geometry: SceneGeometry, image: Array, wall_row: int) -> None:
    """Paint a texture in perspective below `wall_row` of `image`, which is twice `geometry.size`."""
    texel_scale = geometry.pixels_per_unit * sampler.draw_log_uniform(0.5, 3) * geometry.camera_height
    angle_degrees = sampler.draw_uniform(0, 360)
    ground_to_texture = np.vstack([cv2.getRotationMatrix2D((0, 0), angle_degrees, texel_scale), [0, 0, 1]])
    image_to_ground = np.array(
        [[0.5, 0, -geometry.size.width / 2], [0, 0, geometry.focal_length], [0, 0.5, -geometry.horizon_row]]
    )
    ground_size = Size(image.shape[1], len(image) - wall_row)
    if ground_size.height:
        to_texture = ground_to_texture @ image_to_ground @ make_translation(0, wall_row)
        ground = _sample_crop(sampler, assets.textures, ground_size, to_texture)
        image[wall_row:] = _apply_random_grade(sampler, ground)


def generate_background(sampler: RandomSampler, assets: Assets, geometry: SceneGeometry) -> tuple[Array, Array]:
    """Return the empty scene, linear float32 (height, width, 3), and its sunlit part, (height, width) in [0, 1]."""
    size, double_size = geometry.size, geometry.size.scale(2)
    image = (sample_photograph if sampler.draw_bool(0.6) else sample_texture)(sampler, assets, double_size)
    wall_row = int(np.clip(2 * geometry.wall_row, 0, double_size.height))  # at double size
    if sampler.draw_bool(0.85):
        _paint_ground(sampler, assets, geometry, image, wall_row)
    add_clutter(sampler, assets, image, wall_row)
    log_shading = sampler.draw_uniform(0, 0.35) * sampler.draw_fractal_noise(size, 40, 2)
    background = multiply_channels(linearise_image(resize(image, size)), np.exp(log_shading))
    if sampler.draw_bool(0.12):  # a polished floor reflects the wall
        rows = np.arange(size.height)
        floor_rows = linstep(rows, wall_row / 2 - 1, wall_row / 2)
        floor_mask = np.repeat(floor_rows[:, None], size.width, 1).astype(np.float32)
        reflection = 0.6 * background[np.clip(wall_row - rows, 0, size.height - 1)]
        background = mix(background, reflection, floor_mask * sampler.draw_uniform(0.4, 0.9))
    sunlit_mask = np.ones((size.height, size.width), np.float32)
    if sampler.draw_bool(0.4):
        cell_pixels = sampler.draw_log_uniform(8, 60)
        sunlit_mask -= blur(
            sampler.draw_blobs(size, cell_pixels, threshold=sampler.draw_uniform(0.3, 1.2), stretch=3), 0.7
        )
    return background, sunlit_mask
