"""Where the fill copies from: by default, with `--fill-source`, and with `--fill-seed`."""

import cv2
import numpy as np
import omnimatte
import pytest
from omnimatte.imaging import Box, encode_log, interpolate_membrane
from omnimatte.inpainting.distinctness import find_distinct_pixels
from omnimatte.inpainting.supplied_source import describe_source_faults
from omnimatte.inpainting.synthesis import HoleContext, synthesize_texture
from support import make_background_texture, read_frame, write_image, write_sequence

WIDTH, HEIGHT = 192, 64
HOLE, INTERIOR, STRIPES = np.s_[20:44, 16:40], np.s_[24:40, 20:36], np.s_[8:56, 150:186]


def make_mask(slices, height=HEIGHT):
    mask = np.zeros((height, WIDTH), np.float32)
    mask[slices] = 1
    return mask


def fill_hole(colour, hole, seed=0, source_mask=None):
    context = HoleContext(hole, hole, 1 - hole, 0 * hole, source_mask)
    return synthesize_texture(
        interpolate_membrane(colour, 1 - hole), context, Box(0, 0, *hole.shape[::-1]), seed
    ).colour


def test_compact_things_are_distinct_and_a_dashed_line_into_the_hole_is_not():
    colour, hole = make_background_texture(1, WIDTH, 128) ** 0.3 * 0.3, make_mask(np.s_[40:88, 70:118], 128)
    colour[14:24, 30:40] = colour[82:92, 112:122] = 0.02
    colour[60:63, np.arange(WIDTH) % 30 < 20] = 0.8
    is_distinct = find_distinct_pixels(encode_log(interpolate_membrane(colour, 1 - hole)), hole)
    assert is_distinct[14:24, 30:40].all() and is_distinct[89:92, 119:122].all()
    assert not is_distinct[56:68].any() and not is_distinct[100:].any()


def test_fill_meets_the_tones_of_a_pool_of_light_that_no_source_has():
    lighting = 0.3 + 0.04 * make_mask(np.s_[16:48, 12:44])
    colour = (make_background_texture(2, WIDTH, HEIGHT) ** 0.1 * lighting[..., None]).astype(np.float32)
    boundary = make_mask(HOLE) > make_mask(np.s_[22:42, 18:38])
    assert fill_hole(colour, make_mask(HOLE))[boundary].mean() == pytest.approx(colour[boundary].mean(), rel=0.02)


def test_supplied_source_keeps_its_colour():
    colour = make_background_texture(6, WIDTH, HEIGHT)
    colour[STRIPES] = 0.05, 0.4, 0.05
    fill = fill_hole(colour, make_mask(HOLE), source_mask=make_mask(STRIPES) > 0)
    assert fill[INTERIOR].mean((0, 1)) == pytest.approx([0.05, 0.4, 0.05], abs=0.04)


def test_each_seed_gives_another_texture():
    colour, hole = make_background_texture(3, 96, HEIGHT), make_mask(HOLE)[:, :96].copy()
    fills = [fill_hole(colour, hole, seed) for seed in range(3)]
    details = [(fill - cv2.GaussianBlur(fill, (0, 0), 3))[INTERIOR].ravel() for fill in fills]
    assert np.corrcoef(details)[np.triu_indices(3, 1)].max() < 0.7


@pytest.fixture
def split_shot(tmp_path):
    """A function that splits a static shot with stripes far from its object, and returns a clean plate's hole."""
    plate = make_background_texture(4, WIDTH, HEIGHT)
    plate[STRIPES] *= (1 + 0.6 * (-1) ** (np.arange(36) // 2))[:, None]
    plate[HOLE] = 0.8, 0.05, 0.05
    plate_directory = write_sequence(tmp_path / "plate", [plate] * 2, "f.{}.exr", kind="half")
    mask_directory = write_sequence(tmp_path / "masks", [make_mask(HOLE)] * 2)

    def split_shot(source_slices=None, **options):
        if source_slices:
            options["fill_source"] = write_image(tmp_path / "source.png", make_mask(source_slices))
        result = omnimatte.split(plate_directory, mask_directory, tmp_path / "out", device="cpu", **options)
        return read_frame(result.files[1]).clean[INTERIOR]

    return split_shot


def test_update_obeys_a_distant_source_and_a_seed(split_shot):
    default, sourced = split_shot(), split_shot(STRIPES, update=(1, 2))
    default_contrast, sourced_contrast = (np.abs(np.diff(clean, axis=1)).mean() for clean in (default, sourced))
    assert sourced_contrast > 3 * default_contrast
    assert np.abs(split_shot(fill_seed=1, update=(1, 2)) - default).mean() > 0.005


@pytest.mark.parametrize(
    ("slices", "message"),
    [(np.s_[:0], "is empty on every frame"), (np.s_[2:8, 90:96], "smaller than"), (HOLE, "in the hole")],
)
def test_unusable_source_is_rejected(split_shot, slices, message):
    with pytest.raises(omnimatte.InputError, match=message):
        split_shot(slices)


def test_source_that_serves_only_some_holes_or_none_gets_a_note():
    (note,) = describe_source_faults([(1001, ""), (1040, "is empty")])
    assert "is empty on frame 1040" in note and "no effect" in describe_source_faults([])[0]


def test_each_spot_and_a_thin_wire_of_one_erased_shape_get_texture(tmp_path, monkeypatch):
    hole_widths = []

    def record_hole_width(colour, context, box, seed):
        hole_widths.append(context.hole.any(0).sum())
        return synthesize_texture(colour, context, box, seed)

    monkeypatch.setattr("omnimatte.inpainting.key_frames.synthesize_texture", record_hole_width)
    world, shape = make_background_texture(5, 768, 416), np.zeros((416, 768), np.float32)
    world *= np.random.default_rng(0).uniform(0.7, 1.3, (416, 768, 1)).astype(np.float32)
    regions = np.s_[40:64, 40:64], np.s_[40:64, 400:424], np.s_[300:302, 200:500]
    for region in regions:
        shape[region] = 1
    plate_directory = write_sequence(tmp_path / "plate", [world * (1 - shape[..., None])], "f.{}.exr", kind="half")
    shape_path, settings = write_image(tmp_path / "shape.png", shape), {"grain": "none"}
    result = omnimatte.split(
        plate_directory, [], tmp_path / "out", erase=shape_path, settings=settings, device="cpu", jobs=1
    )
    clean = read_frame(result.files[1]).clean
    assert len(hole_widths) == 3 and max(hole_widths) >= 150  # reduced pixels
    for region in regions[:2]:  # the solve interpolates a shape as thin as the wire
        detail, expected = (np.abs(np.diff(image[region], axis=1)).mean() for image in (clean, world))
        assert detail > 0.5 * expected
