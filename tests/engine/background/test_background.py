import cv2
import numpy as np
import pytest
from omnimatte.background import fusion, sources
from omnimatte.background.alignment import Target, align_source
from omnimatte.background.robust_average import Candidate, blend_colours
from omnimatte.imaging import Box, Size, make_pixel_grid
from omnimatte.inference.runtime import Device
from support import make_background_texture

NETWORK = fusion.load_network(Device.cpu)
SIZE = Size(256, 144)
WORLD = make_background_texture(5, 900, 300)
ONES = np.ones(SIZE[::-1], np.float32)
HOLE = np.s_[70:100, 110:140]


def crop_world(left):
    return WORLD[60:204, left : left + 256].copy()


def make_occluded_target(colour):
    colour, weight = np.array(colour, np.float32), ONES.copy()
    colour[HOLE], weight[HOLE] = 0.3 * colour[HOLE], 0
    return Target(Box(0, 0, *SIZE), SIZE, colour, weight)


def align_image(target, source, shift=0, correct_by_flow=False):
    weight_map, points = np.dstack([ONES, *[0 * ONES] * 3]), make_pixel_grid(SIZE) + np.float32([shift, 0])
    return align_source(target, np.float32(source), weight_map, points, correct_by_flow, bicubic=True)


def fuse_images(target, images):
    result = fusion.fuse_candidates(NETWORK, target, [Candidate(align_image(target, image), 1) for image in images])
    return blend_colours(result.detail_weights, result.colours) * result.tone_gain


def test_alignment_matches_exposure_and_vignetting():
    vignetting = np.exp(-0.8 * (((make_pixel_grid(SIZE) - [128, 72]) / 147) ** 2).sum(2, keepdims=True))
    expected, source = crop_world(100) * vignetting, crop_world(160) * vignetting * [1.3, 1.4, 1.5]
    actual = align_image(make_occluded_target(expected), source, -60).colour
    assert np.abs(actual / expected - 1)[8:-8, 70:-8].mean() < 0.015


def test_alignment_follows_parallax_into_the_hole_without_imitating_a_shadow():
    expected, sheared_grid = crop_world(100), make_pixel_grid(SIZE).copy()
    sheared_grid[..., 0] += sheared_grid[..., 1] / 30
    source = cv2.remap(expected, sheared_grid, None, cv2.INTER_CUBIC)
    actual = align_image(make_occluded_target(expected), source, correct_by_flow=True).colour
    assert np.abs(actual - expected)[HOLE].mean() < 0.25 * np.abs(source - expected)[HOLE].mean()


def test_alignment_gives_a_dynamic_texture_the_brightness_of_the_ring():
    expected, source = crop_world(0), crop_world(300)
    source[50:120, 90:160] *= 1.5
    actual = align_image(make_occluded_target(expected), source).colour
    assert actual[HOLE].mean() == pytest.approx(expected[HOLE].mean(), rel=0.15)


def test_fusion_rejects_outliers():
    expected, images = crop_world(0), [crop_world(0) for _ in range(5)]
    images[3][HOLE] *= 0.4
    images[4][HOLE] *= 3
    assert np.abs(fuse_images(make_occluded_target(expected), images) / expected - 1)[HOLE].mean() < 0.02


def test_fusion_prefers_one_aligned_source_to_several_misaligned_ones():
    expected, images = crop_world(0), [crop_world(left) for left in (0, 3, 3, 3)]
    assert np.abs(fuse_images(make_occluded_target(expected), images) / expected - 1)[HOLE].mean() < 0.01


def test_selection_includes_the_only_frame_that_shows_the_hole():
    occluded = np.ones((24, 42), np.float32)
    occluded[8:16, 10:20] = 0
    thumbnails = [np.ones_like(occluded) if index == 71 else occluded for index in range(90)]
    assert 71 in sources.choose_covering_frames(
        3, range(90), np.tile(np.eye(3), (90, 1, 1)), SIZE, thumbnails, 4, nearness=0.5
    )
