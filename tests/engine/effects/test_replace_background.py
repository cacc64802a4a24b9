"""The timing and the framing of a new background, and mattes over one."""

import json

import numpy as np
import pytest
from omnimatte.cli.app import app
from omnimatte.cli.support import invoke_app
from omnimatte.execution import worker_pool
from support import (
    decode_srgb,
    make_background_texture,
    read_image,
    write_gradient_image,
    write_image,
    write_layer_sequence,
    write_movie,
    write_sequence,
)

LEVELS = np.arange(1, 11) * 20  # the sRGB code of each frame of a background clip


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("layers")
    write_layer_sequence(
        directory, FramesPerSecond=("rational", (24, 1)), **{"omnimatte/origin": '{"frames": [1001, 1006]}'}
    )
    return directory


@pytest.fixture(scope="module")
def matte_shot(tmp_path_factory):
    """A directory with `plate`, which pans by 5 pixels a frame, and `mattes` of a large object that stays in place."""
    directory = tmp_path_factory.mktemp("matte")
    panorama, matte = make_background_texture(1, 330, 176), np.zeros((176, 320, 4), np.float32)
    matte[20:, 60:260] = np.dstack([make_background_texture(2, 200, 156), np.ones((156, 200))])
    matte[10:20, 60:260] = 0.25, 0, 0, 0.5
    plates = [matte[..., :3] + panorama[:, left : left + 320] * (1 - matte[..., 3:]) for left in (0, 5, 10)]
    write_sequence(directory / "plate", plates, "plate.{:04d}.exr", kind="half")
    attributes = {"omnimatte/matte": 1, "omnimatte/origin": '{"frames": [1, 3]}'}
    write_sequence(directory / "mattes", [matte] * 3, "matte.{:04d}.exr", kind="half", **attributes)
    return directory


@pytest.fixture
def replace_background(tmp_path, capsys):
    def run_command(source, background, *options):
        """Return the delivered images, and the text of the notes."""
        arguments = ["effect", "replace-background", source, "--background", background, "-o", tmp_path / "out"]
        assert invoke_app(app, "omnimatte", [*map(str, [*arguments, *options]), "--progress=json"]) == (0, "")
        events = map(json.loads, capsys.readouterr().out.splitlines())
        notes = "\n".join(event["message"] for event in events if event["event"] == "note")
        return [read_image(path) for path in sorted((tmp_path / "out").iterdir())], notes

    return run_command


def make_grey_frames(count):
    return [np.full((16, 16, 3), level, np.uint8) for level in LEVELS[:count]]


def find_clip_indices(images):
    return [int(np.abs(decode_srgb(LEVELS / 255) - image[0, 0, 1]).argmin()) for image in images]


@pytest.mark.parametrize(
    ("first", "count", "options", "expected_indices", "held_frames"),
    [
        (999, 10, [], [2, 3, 4, 5, 6, 7], None),
        (1003, 3, [], [0, 0, 0, 1, 2, 2], "1001-1002, 1006"),
        (0, 10, [], [0, 1, 2, 3, 4, 5], None),
        (0, 10, ["--frames=1004-1005"], [3, 4], None),
        (0, 10, ["--background-offset=-3"], [3, 4, 5, 6, 7, 8], None),
        (0, 4, ["--background-offset=1"], [0, 0, 1, 2, 3, 3], "1001, 1006"),
    ],
)
def test_sequence_is_timed_by_its_numbers_or_from_its_start(
    layers, replace_background, tmp_path, first, count, options, expected_indices, held_frames
):
    images, notes = replace_background(
        layers, write_sequence(tmp_path / "new", make_grey_frames(count), first=first), *options
    )
    assert find_clip_indices(images) == expected_indices
    assert f"held on frames {held_frames}" in notes if held_frames else not notes


@pytest.mark.parametrize("uses_processes", [False, True])
def test_movie_plays_frame_for_frame_on_any_workers(layers, replace_background, tmp_path, monkeypatch, uses_processes):
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda *_: uses_processes)
    images, notes = replace_background(layers, write_movie(tmp_path / "new.mp4", make_grey_frames(10)), "--jobs=2")
    assert find_clip_indices(images) == [0, 1, 2, 3, 4, 5]
    assert "has 25 fps, and is played at 24 fps" in notes


def test_rotated_movie_is_upright(layers, replace_background, tmp_path):
    image = np.zeros((64, 40, 3), np.uint8)
    image[:32] = 255  # the left half, after a quarter turn anticlockwise
    movie = write_movie(tmp_path / "new.mp4", [image] * 6, rotation=90)
    images, _ = replace_background(layers, movie, "--placement=frame")
    assert images[0][0, :30, 1].min() > 0.9 and images[0][0, 34:, 1].max() < 0.1


@pytest.mark.parametrize("pixel_aspect", [1, 2])
def test_background_is_scaled_about_the_centre_and_then_moved(layers, replace_background, tmp_path, pixel_aspect):
    width = 640 // pixel_aspect
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(400) + 0.5) / 400)
    path = write_image(tmp_path / "new.exr", np.dstack([x, y, x]), "float", PixelAspectRatio=float(pixel_aspect))
    images, notes = replace_background(layers, path, "--placement=frame", "--scale=2", "--offset=-6,4.5")
    assert np.array_equal(images[0][:8], images[5][:8]) and not notes
    assert images[0][0, :, 0] == pytest.approx(0.5 + (np.arange(64) + 0.5 - 32 + 6) / 128, abs=1e-3)
    assert images[0][:, 0, 1] == pytest.approx(0.5 + (np.arange(40) + 0.5 - 20 + 4.5) / 80, abs=1e-3)


def test_background_that_leaves_a_gap_repeats_its_border_with_a_note(layers, replace_background, tmp_path):
    images, notes = replace_background(layers, write_gradient_image(tmp_path / "new.exr", 84, 40), "--offset=10,0")
    assert images[0][0, :11, 0] == pytest.approx(0, abs=0.01) and images[0][0, 14, 0] > 0.04
    assert "does not cover the 84x40 canvas" in notes


def test_matte_is_composited_over_a_background_that_is_fixed_to_the_frame(matte_shot, replace_background, tmp_path):
    images, _ = replace_background(matte_shot / "mattes", write_gradient_image(tmp_path / "new.exr", 320, 176))
    matte, background = read_image(matte_shot / "mattes/matte.0003.exr"), read_image(tmp_path / "new.exr")
    assert images[2][..., :3] == pytest.approx(matte[..., :3] + background[..., :3] * (1 - matte[..., 3:]), abs=1e-3)


@pytest.mark.parametrize("is_matte", [False, True])
def test_frame_range_has_the_pixels_of_a_whole_run(layers, matte_shot, replace_background, tmp_path, is_matte):
    background = write_gradient_image(tmp_path / "new.exr", 330, 176)
    source, options = (matte_shot / "mattes", ["--plate", matte_shot / "plate"]) if is_matte else (layers, [])
    (last_image,), _ = replace_background(source, background, *options, "--frames", 3 if is_matte else 1006)
    images, _ = replace_background(source, background, *options)
    np.testing.assert_array_equal(last_image, images[-1])


def test_background_behind_a_matte_follows_the_camera_of_its_plate(matte_shot, replace_background, tmp_path, capsys):
    background = write_gradient_image(tmp_path / "new.exr", 330, 176)
    images, _ = replace_background(matte_shot / "mattes", background, "--plate", matte_shot / "plate")
    assert images[2][:8, :-10, 0] == pytest.approx(images[0][:8, 10:, 0], abs=2e-3)
    app(
        ["track", str(matte_shot / "mattes"), f"--plate={matte_shot / 'plate'}", "--reference=1"], standalone_mode=False
    )
    track = json.loads(capsys.readouterr().out)
    assert track["on_reference"][2][0] == pytest.approx([10, 0], abs=0.5) and not track["relights"]


@pytest.mark.parametrize(
    ("source_name", "options", "message"),
    [
        ("layers", ["--offset=3"], "--offset 3: expected X,Y"),
        ("layers", ["--offset=nan,0"], "expected X,Y"),
        ("layers", ["--scale=0"], "--scale"),
        ("layers", ["--scale=nan"], "--scale"),
        ("layers", ["--placement=frame", "--reference=1001"], "only to --placement camera"),
        ("layers", ["--plate=new"], "have their own track"),
        ("layers", ["--background-offset=-2"], "missing frame 8"),
        ("mattes", ["--placement=camera"], "name their plate with --plate"),
        ("mattes", ["--plate=new"], "is 16x16, but the mattes are 320x176"),
    ],
)
def test_invalid_option_is_rejected_before_writing(
    layers, matte_shot, tmp_path, monkeypatch, source_name, options, message
):
    monkeypatch.chdir(tmp_path)
    (write_sequence(tmp_path / "new", make_grey_frames(10)) / "frame.0008.png").unlink()
    source = layers if source_name == "layers" else matte_shot / "mattes"
    arguments = ["effect", "replace-background", str(source), "--background=new", "-o", "out", *options]
    status, error = invoke_app(app, "omnimatte", arguments)
    assert status and message in error and not (tmp_path / "out").exists()
