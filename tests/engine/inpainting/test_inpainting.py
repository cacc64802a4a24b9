"""Removing a static object, behind which no frame shows the background."""

import cv2
import numpy as np
import omnimatte
import pytest
from omnimatte.imaging import Box
from omnimatte.inpainting.patch_propagation import TexturePlacement
from omnimatte.inpainting.quadratic_tracking import QuadraticWarp
from omnimatte.inpainting.synthesis import HoleContext, synthesize_texture
from omnimatte.solve.result import composite_over
from support import make_background_texture, read_frame, write_image, write_sequence

WORLD, OBJECT = make_background_texture(11, 260, 112), np.s_[36:76, 108:138]
WORLD[52:58] *= 0.3  # a dark horizontal line behind the object
INTERIOR = np.s_[39:73, 111:135]


def split_panning_shot(directory, make_world, frame_count=8, pan=3, scale=1):
    """Return the clean plates and the `filled` passes in world coordinates. `make_world` takes a frame index."""
    plates, masks = [], []
    object_slices = tuple(slice(axis.start * scale, axis.stop * scale) for axis in OBJECT)
    for index in range(frame_count):
        plate, mask = make_world(index).copy(), np.zeros((112 * scale, 260 * scale), np.float32)
        plate[object_slices], mask[object_slices] = (0.8, 0.05, 0.05), 1
        plates.append(plate[:, pan * index * scale :][:, : 176 * scale])
        masks.append(mask[:, pan * index * scale :][:, : 176 * scale])
    plate_path = write_sequence(directory / "plate", plates, "f.{}.exr", kind="half")
    mask_path = write_sequence(directory / "masks", masks)
    result = omnimatte.split(plate_path, mask_path, directory / "out", settings={"grain": "none"}, device="cpu")
    frames = [*map(read_frame, result.files.values())]
    return (
        np.array([np.roll(frame.clean, pan * index * scale, 1) for index, frame in enumerate(frames)]),
        np.array([np.roll(frame.filled, pan * index * scale, 1) for index, frame in enumerate(frames)]),
    )


def measure_detail(image, slices, sigma=1.5):
    return np.abs(image - cv2.GaussianBlur(image, (0, 0), sigma))[slices].mean()


@pytest.fixture(scope="module")
def fading_shot(tmp_path_factory):
    return split_panning_shot(tmp_path_factory.mktemp("fading"), lambda index: WORLD * 0.95**index)


def test_hole_gets_the_surrounding_texture_and_is_marked_as_filled(fading_shot):
    clean_plates, filled = fading_shot
    assert measure_detail(clean_plates[0], INTERIOR) == pytest.approx(measure_detail(WORLD, INTERIOR), rel=0.3)
    assert filled[:, *INTERIOR].all() and not filled[:, :30].any()


def test_line_continues_through_the_hole(fading_shot):
    clean = fading_shot[0][3]
    assert (clean[53:57, 111:135].mean((0, 2)) < 0.6 * clean[62:72, 111:135].mean()).all()


def test_texture_follows_the_camera_and_the_exposure(fading_shot):
    normalised = fading_shot[0][:, *INTERIOR] / 0.95 ** np.arange(8)[:, None, None, None]
    assert np.abs(normalised / normalised.mean(0) - 1).mean((1, 2, 3)).max() < 0.04


def test_placement_overlaps_only_the_boxes_that_its_warped_texture_reaches():
    warp = QuadraticWarp.make_identity(Box(0, 0, 64, 64))
    warp.coefficients[0] += (100, 0)
    placement = TexturePlacement(Box(16, 16, 48, 48), warp)
    assert placement.overlaps(Box(144, 40, 200, 96))
    assert not placement.overlaps(Box(0, 0, 64, 64)) and not placement.overlaps(Box(160, 0, 224, 64))


def test_bystander_is_not_copied_into_the_hole(tmp_path):
    def make_world(index):
        world = WORLD.copy()
        world[20 + 2 * index : 70 + 2 * index, 142:160] = make_background_texture(3, 18, 50) * [0.3, 0.5, 5]
        return world

    clean_plates = split_panning_shot(tmp_path, make_world)[0][:, 39:73, 111:132]
    assert (clean_plates[..., 2] > 1.3 * clean_plates[..., 0]).mean() < 0.002


def test_dynamic_texture_keeps_moving_in_the_hole(tmp_path):
    def make_world(index):
        return np.vstack([WORLD[:16], make_background_texture(20 + index, 260, 96) ** 0.5 * 0.45])

    clean_plates, _ = split_panning_shot(tmp_path, make_world, pan=0)
    details = np.array([clean - cv2.GaussianBlur(clean, (0, 0), 3) for clean in clean_plates])
    change = np.abs(np.diff(details, axis=0))
    assert change[:, *INTERIOR].mean() > 0.4 * change[:, 39:73, 20:80].mean()


def test_large_hdr_plate_is_inpainted_with_full_size_detail(tmp_path):
    world, interior = 20 * make_background_texture(12, 260 * 5, 112 * 5), np.s_[200:360, 560:670]
    clean = split_panning_shot(tmp_path, lambda index: world, frame_count=3, scale=5)[0][1]
    assert measure_detail(clean, interior, 1) == pytest.approx(measure_detail(world, interior, 1), rel=0.3)
    assert clean[interior].mean() == pytest.approx(world[interior].mean(), rel=0.15)


@pytest.mark.parametrize("seed", range(12))
def test_synthesis_is_deterministic_and_copies_only_visible_background(seed):
    rng = np.random.default_rng(seed)
    width, height = 8 * rng.integers(2, 14, 2)
    is_hole, is_excluded = (cv2.resize(rng.random((3, 4)), (width, height)) > threshold for threshold in (0.7, 0.75))
    colour = np.where((is_excluded | is_hole)[..., None], 0.2, make_background_texture(seed, width, height))
    colour[is_excluded & ~is_hole, 2] = 50
    hole = np.float32(is_hole)
    context = HoleContext(hole, np.maximum(hole, is_excluded), (1 - hole) * ~is_excluded, 0 * hole)
    first, second = (synthesize_texture(np.float32(colour), context, Box(0, 0, width, height)) for _ in range(2))
    assert (first is None) == (second is None)
    if first is not None:
        assert np.array_equal(first.colour, second.colour) and np.isfinite(first.colour).all()
        assert (first.colour[is_hole, 2] > 10).mean() < 0.01


@pytest.mark.parametrize("seed", range(6))
def test_layers_of_a_random_static_object_reconstruct_the_plate(tmp_path, seed):
    """Cases: at the frame's edge, over most of it, a single frame, a flat background, and a garbage matte."""
    rng = np.random.default_rng(seed)
    (width, height), frame_count, pan = rng.integers(20, 150, 2), rng.choice([1, 2, 5]), rng.choice([0, 0, 3, 9])
    world = make_background_texture(seed, width + 50, height) ** rng.choice([0, 1, 1, 4])
    left, top = rng.integers(-10, width // 2), rng.integers(-10, height // 2)
    mask = np.zeros(world.shape[:2], np.float32)
    mask[max(0, top) : top + rng.integers(12, height + 12), max(0, left) : left + rng.integers(12, width)] = 1
    shadowed_world = world * (1 - 0.5 * np.roll(mask, 6, 0))[..., None]
    plate = np.where(mask[..., None] > 0, np.float32([3, 0, 0.1]), shadowed_world)
    plates, masks = (
        [image[:, pan * index : pan * index + width] for index in range(frame_count)] for image in (plate, mask)
    )
    inputs = write_sequence(tmp_path / "p", plates, "f.{}.exr", kind="half"), write_sequence(tmp_path / "m", masks)
    garbage_matte = write_image(tmp_path / "include.png", cv2.dilate(masks[0], np.ones((25, 25))))
    result = omnimatte.split(*inputs, tmp_path / "out", include=[garbage_matte] * (seed % 2), device="cpu")
    for frame in map(read_frame, result.files.values()):
        composite = composite_over([layer.whole for layer in frame.layers.values()], frame.clean)
        assert composite == pytest.approx(frame.plate[..., :3], abs=0.002, rel=0.002)
        assert 0 <= frame.doubt.level <= 1
