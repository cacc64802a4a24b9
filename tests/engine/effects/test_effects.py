import json
from fractions import Fraction

import av
import numpy as np
import OpenImageIO as oiio
import pytest
from omnimatte import InputError, OutputError
from omnimatte.cli.app import app
from omnimatte.imaging import Box
from omnimatte.media import exr_reader
from PIL import Image
from support import (
    SPECIAL_CHARACTERS,
    assert_rejected,
    decode_srgb,
    read_image,
    run_cli,
    write_gradient_image,
    write_image,
    write_layer_sequence,
)

BLUE, RED = (0, 0, 0.5, 1), (2, 0, 0, 1)


@pytest.fixture
def layers(tmp_path):
    return tmp_path / SPECIAL_CHARACTERS


@pytest.fixture
def panorama(layers):
    """Write the layer files, and return the linear panorama that the camera pans across."""
    return write_layer_sequence(layers, FramesPerSecond=("rational", (30000, 1001)))


@pytest.fixture
def run_effect(layers, panorama, tmp_path):
    def invoke_command(effect_name, *arguments, output_name="out", frame=1003):
        """Return the pixels of `frame`, or the output path if `output_name` is given."""
        app(
            [
                "effect",
                effect_name,
                str(layers),
                *map(str, arguments),
                "-o",
                str(tmp_path / output_name),
                "--progress=none",
            ],
            standalone_mode=False,
        )
        return (
            read_image(tmp_path / output_name / f"{effect_name}.{frame}.exr")
            if output_name == "out"
            else tmp_path / output_name
        )

    return invoke_command


def test_remove_deletes_the_shadow_and_keeps_the_other_layer(run_effect, panorama):
    image = run_effect("remove", "--layer", "front")
    assert tuple(image[12, 22]) == BLUE
    assert image[27, 22, :3] == pytest.approx(panorama[27, 30] / 2, abs=1e-3)
    assert np.array_equal(image[:, 30:, :3], panorama[:, 38:72])
    assert np.array_equal(run_effect("remove")[..., :3], panorama[:, 8:72])


def test_color_pop_keeps_only_the_visible_part_of_the_layer_in_colour(run_effect):
    image = run_effect("color-pop", "--layer", "back", "--inside", 1, frame=1004)
    assert tuple(image[12, 28]) == BLUE
    assert image[17, 28, :3] == pytest.approx([2 * 0.2126] * 3, abs=1e-3)  # the front object hides it here
    assert np.ptp(image[2, :, :3], axis=1).max() < 1e-3


def test_replaced_background_follows_the_camera_and_receives_shadows(run_effect, tmp_path):
    arguments = "replace-background", "--background", write_gradient_image(tmp_path / "new.exr", 840, 600)
    early, late = run_effect(*arguments, frame=1001), run_effect(*arguments, frame=1006)
    assert late[:8, :44] == pytest.approx(early[:8, 20:], abs=2e-3)
    assert (early[0, 0, 0], late[0, -1, 0]) == pytest.approx((0, 1), abs=0.01)  # its width spans the pan
    assert (early[0, 0, 1], early[-1, 0, 1]) == pytest.approx((1 / 6, 5 / 6), abs=0.02)  # unstretched, and centred
    assert early[27, 10, 0] == pytest.approx(early[2, 10, 0] / 2, abs=1e-3)


@pytest.mark.parametrize("relief", [0, 0.4])
def test_replaced_background_has_the_shadow_colour_without_the_old_texture(tmp_path, relief):
    background_path, light = write_image(tmp_path / "new.exr", np.full((4, 4, 3), 0.8), "half"), (0.3, 0.4, 0.6)
    write_layer_sequence(
        tmp_path / "layers", light=light, relief=relief, **{"omnimatte/origin": '{"frames": [1001, 1006]}'}
    )
    run_cli(
        "effect", "replace-background", tmp_path / "layers", "--background", background_path, "-o", tmp_path, check=True
    )
    shadow = read_image(tmp_path / "replace-background.1001.exr")[26:30, 8:16, :3]
    assert shadow == pytest.approx(np.broadcast_to(np.multiply(light, 0.8), shadow.shape), abs=2e-3)


def test_srgb_background_is_converted_to_the_layer_colour_space(tmp_path):
    write_layer_sequence(tmp_path / "layers", **{"omnimatte/colorspace": "ACEScg"})
    red = write_image(tmp_path / "red.png", np.full((4, 4, 3), (1.0, 0, 0)))
    run_cli("effect", "replace-background", tmp_path / "layers", "--background", red, "-o", tmp_path, check=True)
    assert read_image(tmp_path / "replace-background.1001.exr")[0, 0] == pytest.approx(
        (0.613, 0.070, 0.021, 1), abs=2e-3
    )


@pytest.mark.parametrize(
    ("arguments", "source_index"), [(["--offset", 2], 2), (["--speed", 0.5], 2), (["--offset", -9], 5)]
)
def test_retimed_object_keeps_its_position_on_the_background(run_effect, arguments, source_index):
    image = run_effect("retime", "--layer", "back", *arguments, frame=1005)
    left = 8 + 6 * source_index + 4 * (source_index - 4)
    assert np.flatnonzero(image[11, :, 0] == 0).tolist() == list(range(left, left + 8))
    assert tuple(image[22, 22]) == RED


def test_strobe_covers_the_canvas_with_a_copy_at_each_interval(run_effect, panorama):
    image = read_image(run_effect("strobe", "--layer", "back", "--interval", 2, output_name="strobe.exr"))
    assert image.shape == (40, 84, 4) and (image[..., 3] == 1).all()
    assert image[:8, :, :3] == pytest.approx(panorama[:8, :84], abs=1e-3)
    copy_columns = [
        column for frame_index in (0, 2, 4) for column in range(8 + 10 * frame_index, 16 + 10 * frame_index)
    ]
    assert np.flatnonzero(image[12, :, 0] == 0).tolist() == copy_columns
    assert image[27, copy_columns, :3] == pytest.approx(panorama[27, copy_columns] / 2, abs=1e-3)


@pytest.mark.parametrize("name", ["out.mp4", "OUT.MOV"])
@pytest.mark.parametrize("effect_name", ["remove", "strobe"])
def test_movie_has_the_plate_frame_rate_and_every_frame(run_effect, panorama, name, effect_name):
    run_effect(effect_name, output_name=name)
    with av.open(str(run_effect(effect_name, output_name=name))) as movie:  # the second run replaces the first
        assert movie.streams.video[0].average_rate == Fraction(30000, 1001)
        frames = [frame.to_ndarray(format="rgb24") for frame in movie.decode(video=0)]
    assert len(frames) == 6
    assert decode_srgb(frames[0][:8, :64] / 255).mean((0, 1)) == pytest.approx(panorama[:8, :64].mean((0, 1)), abs=0.01)


@pytest.mark.parametrize(
    ("output_name", "expected_name"),
    [("a.####.png", "a.1001.png"), ("a.png", "a.1001.png"), ("%06d.png", "001001.png")],
)
def test_pngs_are_srgb_and_keep_the_frame_numbers(run_effect, panorama, output_name, expected_name):
    image = np.asarray(Image.open(run_effect("remove", output_name=output_name).with_name(expected_name)))
    assert decode_srgb(image[..., :3] / 255) == pytest.approx(panorama[:, :64], abs=0.005)


def test_no_input_or_foreign_file_is_overwritten(run_effect, layers, tmp_path):
    protected_paths = [
        write_image(tmp_path / "a.1002.png", np.zeros((2, 2, 3))),
        tmp_path / "b.mp4",
        layers / "layers.1001.exr",
    ]
    protected_paths[1].write_text("not a movie")
    original_bytes = [path.read_bytes() for path in protected_paths]
    for output_name in ("a.####.png", "b.mp4", layers / "layers.####.exr"):
        with pytest.raises(OutputError, match=r"not written by|is an input"):
            run_effect("remove", output_name=output_name)
    assert [path.read_bytes() for path in protected_paths] == original_bytes


def test_stale_frames_of_a_longer_delivery_are_rejected(run_effect, layers):
    run_effect("remove")
    (layers / "layers.1006.exr").unlink()
    with pytest.raises(OutputError, match="frames 1006"):
        run_effect("remove")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["remove", "--layer", "dog"], "no layer 'dog', only back, front"),
        (["strobe", "--interval", 0], "--interval"),
        (["strobe", "--reference", 7], "1001-1006"),
        (["retime", "--speed", "nan"], "--speed"),
        (["replace-background", "--background", "gone.png"], "gone.png"),
        (["remove", "-o", "x.gif"], "not .gif"),
    ],
)
def test_invalid_option_gives_a_one_line_error(layers, panorama, tmp_path, arguments, message):
    assert_rejected(run_cli("effect", arguments[0], layers, "-o", "out", *arguments[1:], cwd=tmp_path), message)
    assert list(tmp_path.iterdir()) == [layers]


def test_missing_layer_frame_is_rejected(layers, panorama):
    (layers / "layers.1003.exr").unlink()
    with pytest.raises(InputError, match="missing frame 1003"):
        exr_reader.LayerSequence(layers)


def test_track_coordinates_start_at_the_bottom_left(layers, panorama):
    track = json.loads(run_cli("track", layers, "--reference", 1002, check=True).stdout)
    assert (track["first"], track["last"], track["size"], track["canvas_size"]) == (1001, 1006, [64, 40], [84, 40])
    assert track["on_reference"][0] == [[-4, 0], [60, 0], [60, 40], [-4, 40]]
    assert track["on_canvas"][5] == [[20, 0], [84, 0], [84, 40], [20, 40]]


def test_pan_too_wide_for_a_planar_canvas_is_rejected(layers):
    intrinsics = np.array([[50, 0, 32], [0, 50, 20], [0, 0, 1]])
    for frame, angle in enumerate(np.radians([0, 60, 120])):
        rotation = np.array([[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]])
        homography = "matrix33", tuple((intrinsics @ rotation @ np.linalg.inv(intrinsics)).ravel())
        write_layer_sequence(layers, [frame], **{"omnimatte/homography": homography})
    assert_rejected(run_cli("effect", "strobe", layers, "-o", layers / "out"), "turns too far")


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("box", [Box(5, 3, 30, 20), Box(0, 0, 40, 2), Box(10, 18, 40, 30)])
def test_box_read_equals_the_crop_of_a_full_read(tmp_path, box, tiled):
    pixels = np.random.default_rng(0).random((22, 50, 4))
    path = write_image(tmp_path / "a.exr", pixels, "half", origin=(-3, 9), display=(2, 4, 40, 30), compression="zips")
    if tiled:
        (image := oiio.ImageBuf(str(path))).set_write_tiles(16, 16)
        path = tmp_path / "tiled.exr"
        assert image.write(str(path))
    (full_image,) = exr_reader.read_parts(path, ["rgba"])
    (crop,) = exr_reader.read_parts(path, ["rgba"], box)
    assert full_image[5:27].all() and np.array_equal(crop, full_image[box.slices])
