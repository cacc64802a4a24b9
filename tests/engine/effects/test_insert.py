"""`effect insert`, on layer files of a pan with known motion."""

import json
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
from icc_profiles import REC_709, pack_parametric_curve, pack_profile
from in_process import run_command
from omnimatte import files
from omnimatte.cli.app import app
from omnimatte.cli.support import invoke_app
from omnimatte.effects.insert import motion
from omnimatte.effects.insert.image import read_key_image
from omnimatte.errors import OutputError
from omnimatte.execution import worker_pool
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.exr_reader import LayerSequence
from support import (
    SPECIAL_CHARACTERS,
    decode_srgb,
    read_exr_parts,
    read_frame,
    read_image,
    write_exr_parts,
    write_image,
    write_layer_sequence,
)

WIDTH, HEIGHT, PAN = 128, 80, 4
FRAMES = range(1001, 1005)
ORIGIN = {"omnimatte/origin": json.dumps({"frames": [1001, 1004]})}
COLOUR, SMOKE = np.float32([0.5, 0.25, 0.125]), (0.25, 0.25, 0.25, 0.5)
GROUND = np.s_[44:64, 60:100]  # no layer reaches it
UNMATCHED = "--light=0", "--blur=0", "--grain=0"


def write_layers(directory, **options):
    options = {"relief": 0.2, "overlay": SMOKE, **ORIGIN} | options
    write_layer_sequence(directory, FRAMES, (WIDTH, HEIGHT), PAN, **options)
    return directory


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return write_layers(tmp_path_factory.mktemp("insert") / "layers")


def make_paint(window=GROUND, colour=COLOUR):
    paint = np.zeros((HEIGHT, WIDTH, 4), np.float32)
    paint[window] = np.dstack(
        [np.broadcast_to(colour, paint[window][..., :3].shape), np.ones_like(paint[window][..., 0])]
    )
    return paint


def read_layers(directory, frame):
    return read_frame(directory / f"layers.{frame}.exr")


def edit_background(directory, frame, edit_colour):
    """Apply `edit_colour` to the RGB of the plate and of the clean plate."""
    specs, images = zip(*read_exr_parts(directory / f"layers.{frame}.exr").values(), strict=True)
    for image in images[:2]:
        image[..., :3] = edit_colour(np.float32(image[..., :3]))
    write_exr_parts(directory / f"layers.{frame}.exr", specs, images)


def render_insert(layers, directory, images, *options):
    """Return the RGB results by frame number. `images` holds premultiplied RGBA by frame number."""
    paths = {
        frame: write_image(directory / f"{SPECIAL_CHARACTERS}={frame}.exr", images[frame], "float") for frame in images
    }
    arguments = [f"--image={frame}={path}" for frame, path in paths.items()]
    run_command("effect", "insert", layers, *arguments, "-o", directory / "out", *options)
    return {int(path.suffixes[0][1:]): read_image(path)[..., :3] for path in (directory / "out").iterdir()}


def test_insert_follows_the_ground_and_other_pixels_are_the_plate(layers, tmp_path):
    for frame, result in render_insert(layers, tmp_path, {1002: make_paint()}).items():
        plate, left = read_layers(layers, frame).plate[..., :3], 60 - PAN * (frame - 1002)
        assert result[46:62, left + 2 : left + 38] == pytest.approx(np.tile(COLOUR, (16, 36, 1)), rel=0.04)
        coverage = (result - plate)[..., 0] / (COLOUR[0] - plate[..., 0])
        assert np.average(np.arange(WIDTH), weights=coverage[50:58].sum(0)) == pytest.approx(left + 19.5, abs=0.3)
        result[41:67, left - 3 : left + 43] = plate[41:67, left - 3 : left + 43]
        assert np.array_equal(result, plate)


@pytest.mark.parametrize("options", [{}, {"overlay": None, "relief": 0}], ids=["overlays", "earlier release"])
def test_objects_smoke_and_shadows_lie_over_the_insert_without_the_old_ground(tmp_path, options):
    layers = write_layers(tmp_path / "layers", **options)
    result = render_insert(layers, tmp_path, {1001: make_paint(np.s_[:40, 8:30])}, "--frames=1002", *UNMATCHED)[1002]
    assert result[27, 14:22] == pytest.approx(np.tile(0.5 * COLOUR, (8, 1)), rel=0.01)
    assert np.array_equal(result[10:20, 14:22], read_layers(layers, 1002).plate[10:20, 14:22, :3])
    assert result[3, 16] == pytest.approx(COLOUR if options else 0.25 + 0.5 * COLOUR, rel=0.01)


def test_insert_covers_the_layers_that_are_not_named(layers, tmp_path):
    result = render_insert(
        layers, tmp_path, {1001: make_paint(np.s_[:])}, "--frames=1001", "--layer=front", *UNMATCHED
    )[1001]
    assert result[12, 10] == pytest.approx(COLOUR) and result[16, 46] == pytest.approx([2, 0, 0])


def test_post_without_a_layer_hides_the_insert(tmp_path):
    layers = write_layers(tmp_path / "layers")
    for frame in FRAMES:
        is_post = np.abs(np.arange(WIDTH) - 116 + 14 * (frame - 1001))[:, None] < 7
        edit_background(layers, frame, partial(np.where, is_post, [0.02, 0.1, 0.6]))
    result = render_insert(layers, tmp_path, {1001: make_paint()})[1004]
    assert result[46:62, 70:79] == pytest.approx(read_layers(layers, 1004).plate[46:62, 70:79, :3], abs=0.02)
    assert result[46:62, 50:60] == pytest.approx(np.tile(COLOUR, (16, 10, 1)), rel=0.06)


def test_key_frames_dissolve_and_hold(layers, tmp_path):
    images = {1002: make_paint(), 1004: make_paint(np.s_[44:64, 52:92], COLOUR / 2)}
    results = render_insert(layers, tmp_path, images, *UNMATCHED)
    assert [results[frame][54, 75, 0] for frame in FRAMES] == pytest.approx([0.5, 0.5, 0.375, 0.25], rel=0.01)


@pytest.mark.parametrize("part", ["clean", "plate"])
def test_matching_patch_stays_as_painted_and_carries_no_shadow(tmp_path, part):
    layers, window = write_layers(tmp_path / "layers", relief=0), np.s_[22:60, 4:40]
    patch = make_paint(window, 1.05 * getattr(read_layers(layers, 1001), part)[window][..., :3])
    results = render_insert(layers, tmp_path, {1001: patch})
    assert results[1001][window] == pytest.approx(1.05 * read_layers(layers, 1001).plate[window][..., :3], rel=0.003)
    assert results[1003][25:56, :28] == pytest.approx(1.05 * read_layers(layers, 1003).plate[25:56, :28, :3], rel=0.08)


def test_insert_takes_on_the_light_blur_and_grain_of_the_plate(tmp_path):
    layers, rng = write_layers(tmp_path / "layers"), np.random.default_rng(0)
    edit_background(layers, 1004, lambda colour: 0.8 * cv2.GaussianBlur(colour, (11, 1), 1.5))
    for frame in FRAMES:
        edit_background(layers, frame, partial(np.multiply, rng.normal(1, 0.03, (HEIGHT, WIDTH, 3))))
    results = render_insert(layers, tmp_path, {1001: make_paint(colour=0.8)})
    result, plate = results[1004], read_layers(layers, 1004).plate
    assert result[48:60, 54:82].mean() == pytest.approx(0.8 * 0.8, rel=0.04)
    assert (result - plate[..., :3])[48:60, 47].mean() > 0.08 and np.abs(result - plate[..., :3])[
        42, 54:82
    ].max() < 0.02
    expected_sigma = 0.03 * np.sqrt(0.2 * 0.8)  # the plate's at its level of 0.2, scaled as photon noise
    assert [results[frame][48:60, 64:84].std() for frame in (1001, 1002)] == pytest.approx(
        [expected_sigma] * 2, rel=0.3
    )


def test_pixels_do_not_depend_on_workers_or_range(layers, tmp_path, monkeypatch):
    expected = render_insert(layers, tmp_path / "all", {1001: make_paint()}, "--jobs=1")
    shutil.rmtree(layers / ".omnimatte.insert")
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda *_: True)
    results = render_insert(layers, tmp_path / "part", {1001: make_paint()}, "--jobs=2", "--frames=1003-1004")
    assert sorted(results) == [1003, 1004] and all(np.array_equal(results[frame], expected[frame]) for frame in results)


def test_motion_is_reused_unless_stale_or_damaged(tmp_path, monkeypatch):
    layers, tracked_frames, track_layers = write_layers(tmp_path / "layers"), [], motion.track_layers

    def record_frames(shot, key_frame, frames, pool):
        tracked_frames.append(frames)
        return track_layers(shot, key_frame, frames, pool)

    monkeypatch.setattr(motion, "track_layers", record_frames)
    for colour in (0.2, 0.4):
        render_insert(layers, tmp_path, {1002: make_paint(colour=colour)})
    shutil.copy(write_layers(tmp_path / "updated", light=0.25) / "layers.1003.exr", layers)
    next(layers.glob(".omnimatte.insert/1002_1001.*")).write_bytes(b"")
    render_insert(layers, tmp_path, {1002: make_paint()})
    shutil.copy(tmp_path / "updated/layers.1004.exr", layers)
    render_insert(layers, tmp_path, {1002: make_paint()})
    assert tracked_frames == [[1001, 1003, 1004], [1001, 1003, 1004], [1004]]
    assert len([*layers.glob(".omnimatte.insert/*")]) == 3


def test_read_only_layers_leave_no_motion_behind(tmp_path, monkeypatch):
    layers = write_layers(tmp_path / "layers")

    def reject_layer_directory(directory):
        if layers in directory.parents:
            raise OutputError("read-only")

    monkeypatch.setattr(files, "check_writable", reject_layer_directory)  # permissions do not bind root
    assert sorted(render_insert(layers, tmp_path, {1001: make_paint()})) == [*FRAMES]
    assert not [*tmp_path.rglob(".omnimatte*")]


def read_painted(layers, path):
    return read_key_image(LayerSequence(layers), 1001, path, None).painted.to_image()


@pytest.mark.parametrize("name", ["8.png", "16.png", "16.tif", "gamma.png", "window.exr"])
def test_image_formats_give_the_same_paint(layers, tmp_path, name):
    codes, expected, path = np.float32([204, 102, 51]) / 255, np.zeros((HEIGHT, WIDTH, 4)), tmp_path / name
    expected[GROUND] = np.append(decode_srgb(codes), 1) * 0.6
    straight, attributes = np.ones((HEIGHT, WIDTH, 4), np.float32) * [1, 1, 1, 0], {"oiio:UnassociatedAlpha": 1}
    straight[GROUND] = *codes, 0.6
    if name == "gamma.png":
        straight[GROUND] = *decode_srgb(codes) ** (1 / 1.8), 0.6
        profile = np.frombuffer(pack_profile(pack_parametric_curve(0, 1.8), REC_709), np.uint8)
        attributes["ICCProfile"] = (f"uint8[{len(profile)}]", profile)
    if name == "window.exr":
        write_image(path, np.float32(expected[GROUND]), "half", (60, 44), (0, 0, WIDTH, HEIGHT))
    else:
        write_image(path, np.float32(straight), "uint8" if name == "8.png" else "uint16", **attributes)
    assert read_painted(layers, path) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("plate_space", "kind", "expected"),
    [("Gamma 2.4 Encoded Rec.709", "uint8", 0.4**2.4), ("ACEScct", "uint16", 0.1525), ("ACEScct", "uint8", 0.1329)],
)
def test_untagged_image_has_the_plate_encoding_unless_it_is_a_graphic(tmp_path, plate_space, kind, expected):
    origin = json.dumps({"frames": [1001, 1004], "colorspace": plate_space})
    layers = write_layers(tmp_path / "layers", **{"omnimatte/origin": origin})
    painted = read_painted(layers, write_image(tmp_path / "image.png", make_paint(colour=0.4), kind))
    assert painted[50, 70, :3] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("part", ["clean", "plate"])
def test_flattened_copy_of_the_frame_gives_only_its_paint(layers, tmp_path, part):
    flattened = np.float32(getattr(read_layers(layers, 1001), part)[..., :3])
    flattened[GROUND] = COLOUR
    alpha = read_painted(layers, write_image(tmp_path / "flat.png", encode_srgb_preview(flattened) / 255))[..., 3]
    assert alpha[GROUND].all()
    alpha[40:68, 56:104] = 0
    assert not alpha.any()


def test_other_image_without_alpha_is_opaque(layers, tmp_path):
    assert read_painted(layers, write_image(tmp_path / "white.png", np.ones((HEIGHT, WIDTH, 3)))).min() > 0.999


@pytest.mark.parametrize(
    ("argument", "pixels", "message"),
    [
        ("1001={}", np.ones((10, 20, 4)), "is 20x10, but the layers are 128x80"),
        ("1001={}", np.zeros((HEIGHT, WIDTH, 4)), "its alpha is 0 everywhere"),
        ("1001={}", make_paint(colour=np.nan), "has NaN"),
        ("1009={}", make_paint(), "the layers have frames 1001-1004"),
        ("{}", make_paint(), "expected FRAME=RGBA"),
        ("1001={}.missing", make_paint(), "no such file"),
    ],
)
def test_bad_image_is_refused_before_anything_is_written(layers, tmp_path, argument, pixels, message):
    argument = argument.format(write_image(tmp_path / "image.exr", np.float32(pixels), "float"))
    status, error = invoke_app(
        app, "omnimatte", ["effect", "insert", str(layers), "--image", argument, "-o", str(tmp_path / "out")]
    )
    assert status and message in error and not (tmp_path / "out").exists()
