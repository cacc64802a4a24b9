import cv2
import numpy as np
import pytest
from omnimatte.imaging import Box, Size
from omnimatte.surface.tracker import track_plane, track_surfaces
from parallax_scene import BOARD, GROUND, POST, WALL, ParallaxScene, classify_pixels
from support import make_background_texture

SIZE = Size(320, 176)
FRAME_COUNT = 13


@pytest.fixture(scope="module")
def parallax_scene():
    return ParallaxScene(*SIZE, speed=0.09)


@pytest.fixture(scope="module")
def views(parallax_scene):
    return [parallax_scene.render(index) for index in range(FRAME_COUNT)]


@pytest.fixture(scope="module")
def last_map(views):
    return [*track_surfaces(view[:2] for view in views)][-1]


@pytest.mark.parametrize("surface", [WALL, GROUND, BOARD])
def test_each_surface_is_tracked_with_its_own_parallax(views, last_map, surface):
    coordinates, validity = last_map.upsample(SIZE)
    on_surface = classify_pixels(views[0], views[-1], 5)[0] & (views[-1].labels == surface)
    errors = np.linalg.norm(coordinates - views[-1].coordinates, axis=2)[on_surface]
    assert np.median(errors) < 0.2 and np.percentile(errors, 90) < 0.7
    assert validity[on_surface].mean() > 0.93


def test_motion_is_completed_and_valid_under_an_object(views, last_map):
    coordinates, validity = last_map.upsample(SIZE)
    is_covered = (views[-1].object_mask > 0) & (views[-1].labels == GROUND)
    assert np.linalg.norm(coordinates - views[-1].coordinates, axis=2)[is_covered].mean() < 0.5
    assert validity[is_covered].mean() > 0.95


def test_what_the_reference_does_not_show_is_invalid(views, last_map):
    validity, is_hidden = last_map.upsample(SIZE)[1], classify_pixels(views[0], views[-1], 2)[1]
    is_post = is_hidden & (views[-1].labels == POST)
    assert is_post.sum() > 1000 and validity[is_post].mean() < 0.02
    assert validity[is_hidden].mean() < 0.05


def test_a_box_is_the_crop_of_the_whole_map(last_map):
    size, box = Size(1001, 563), Box(333, 17, 1001, 300)
    for whole, crop in zip(last_map.upsample(size), last_map.upsample(size, box), strict=True):
        np.testing.assert_allclose(crop, whole[box.slices], atol=0.01)


def test_a_plane_that_is_not_dominant_is_tracked(parallax_scene, views):
    homography = [*track_plane((view[:2] for view in views), np.float32(views[0].labels == BOARD))][-1]
    points = parallax_scene.grid[views[-1].labels == BOARD][None]
    on_board, on_wall = (parallax_scene.get_homography(surface, FRAME_COUNT - 1, 0) for surface in (BOARD, WALL))
    tracked = cv2.perspectiveTransform(points, homography)
    assert np.abs(tracked - cv2.perspectiveTransform(points, on_board)).max() < 0.5
    assert np.abs(tracked - cv2.perspectiveTransform(points, on_wall))[..., 0].min() > 10


def test_a_surface_is_found_again_after_it_has_left_the_frame():
    background, mask = make_background_texture(1, 400, 96), np.zeros((96, 160), np.float32)
    offsets = [0, 10, 30, 55, 80, 100, 110, 100, 80, 55, 30, 10, 3]
    maps = [*track_surfaces((background[:, offset : offset + 160], mask) for offset in offsets)]
    assert np.abs(maps[-1].displacement - [3, 0]).max() < 0.3
    assert maps[-1].validity[:, :150].mean() > 0.99


def test_a_shadow_without_a_mask_is_no_occluder():
    background, mask = make_background_texture(1, 160, 96), np.zeros((96, 160), np.float32)
    shade = 1 - 0.6 * cv2.blur(cv2.circle(mask.copy(), (80, 48), 22, 1, -1), (3, 3))
    maps = [*track_surfaces([(background, mask), *[(background * shade[..., None], mask)] * 3])]
    assert maps[-1].validity[shade < 1].mean() > 0.9
    assert np.abs(maps[-1].displacement).max() < 0.3


def test_nothing_is_valid_beyond_a_cut():
    first, second = (make_background_texture(seed, 160, 96) ** 2 * 4 for seed in (1, 2))
    frames = [(colour, np.zeros((96, 160), np.float32)) for colour in (first, first, second, second, first)]
    assert [round(float(result.validity.mean()), 2) for result in track_surfaces(frames)] == [1, 1, 0, 0, 0]
    assert len([*track_plane(frames, np.ones((96, 160), np.float32))]) == 2


@pytest.mark.parametrize(("size", "level", "masked"), [((3, 2), 0.2, 0), ((64, 40), 0, 0), ((700, 9), 0.2, 1)])
def test_featureless_frames_give_the_identity(size, level, masked):
    frame = np.full((*size[::-1], 3), level, np.float32), np.full(size[::-1], masked, np.float32)
    result = [*track_surfaces([frame] * 3)][-1]
    assert np.abs(result.displacement).max() < 0.01 and result.validity.min() > 0.99


def test_maps_stay_finite_long_after_the_reference_is_out_of_view():
    background, mask = make_background_texture(1, 200, 200), np.zeros((40, 64), np.float32)
    zooms = (cv2.getRotationMatrix2D((100, 100), 9 * index, 1.25 ** (index % 5)) for index in range(80))
    frames = [(cv2.warpAffine(background, zoom, (200, 200))[60:100, 70:134], mask) for zoom in zooms]
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        assert all(np.isfinite(array).all() for result in track_surfaces(frames) for array in result)
