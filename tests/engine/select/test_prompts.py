"""Prompt parsing and validation, and the model's input image. None of these tests needs the model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnimatte import InputError, Prompt
from omnimatte.imaging import Size
from omnimatte.media.plate import Plate
from omnimatte.select import sam
from omnimatte.select.frame_encoder import read_tone_mapped
from omnimatte.select.prompts import PromptKind, group_prompts
from support import assert_rejected, make_background_texture, run_cli, write_image, write_small_shot


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    return write_small_shot(tmp_path_factory.mktemp("shot"))


def get_start_key_frame(prompts, plate):
    return group_prompts(prompts, plate)["a"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to select"),
        (["--click", "a=1:48,5"], "outside the 48x32 frame"),
        (["--click", "a=4:5,5"], "frame 4 lies outside the shot, 1-3"),
        (["--click", "a=1:5,5", "--preview", "9"], "frame 9 lies outside the shot, 1-3"),
        (["--click", "5,5"], "expected NAME=FRAME:X,Y"),
        (["--box", "a=1:50,0,90,9"], "covers no pixel"),
        (["--box", "a=1:0,0,9,9", "--box", "a=1:1,1,9,9"], "already has a box"),
        (["--exclude-click", "a=1:5,5"], "selects nothing"),
        (["--click", "../a=1:5,5"], "layer name"),
        (["--click", "a=1:5,5"], "the selection model is missing. Run `python3 install.py --select`; offline, copy"),
    ],
)
def test_invalid_prompt_or_missing_model_is_rejected_before_writing(shot, tmp_path, arguments, message):
    plate_directory, _ = shot
    assert_rejected(run_cli("select", plate_directory, *arguments, "-o", tmp_path / "out"), message)
    assert not (tmp_path / "out").exists()


@given(st.integers(-9999, 9999), st.lists(st.integers(-99, 9999), min_size=4, max_size=4))
def test_prompt_round_trips_through_its_string(frame, coordinates):
    prompt = Prompt(PromptKind.box, "a", frame, coordinates)
    _, option_value = str(prompt).split()
    assert Prompt.parse(PromptKind.box, option_value) == prompt


def test_coordinates_are_relative_to_display_window_and_box_corners_are_sorted(tmp_path):
    image = make_background_texture(0, 40, 20)
    plate = Plate(write_image(tmp_path / "a.exr", image, "half", origin=(-10, -5), display=(0, 0, 20, 10)))
    (key_frame,) = group_prompts([Prompt("click", "a", 1, (0, 9)), Prompt("box", "a", 1, (99, 5, 10, 0))], plate)["a"]
    expected = [(0.5, 0.25, sam.TOP_LEFT), (0.75, 0.5, sam.BOTTOM_RIGHT), (10.5 / 40, 14.5 / 20, sam.INCLUDE)]
    assert key_frame.points == expected


def test_fingerprints_keep_format_of_stored_records(shot):
    plate_directory, _ = shot
    key_frame = get_start_key_frame([Prompt("box", "a", 2, (12, 8, 24, 32))], Plate(plate_directory))
    assert key_frame.fingerprints == ["2 Point(x=0.25, y=0.25, label=2)", "2 Point(x=0.5, y=1.0, label=3)"]


def test_tracking_starts_from_box_or_else_first_click(shot):
    plate_directory, _ = shot
    plate = Plate(plate_directory)
    clicks = [Prompt("exclude-click", "a", 1, (5, 5)), Prompt("click", "a", 3, (5, 5))]
    assert get_start_key_frame([*clicks, Prompt("click", "a", 2, (5, 5))], plate).frame == 3
    assert get_start_key_frame([*clicks, Prompt("box", "a", 2, (5, 5, 9, 9))], plate).frame == 2


def test_key_mask_is_single_image_or_frame_of_sequence(shot):
    plate_directory, mask_directory = shot
    plate = Plate(plate_directory)
    from_image = get_start_key_frame([Prompt("key-mask", "a", 2, mask_directory / "frame.0002.png")], plate)
    from_sequence = get_start_key_frame([Prompt("key-mask", "a", 2, mask_directory)], plate)
    assert from_image.mask.sum() == 16 * 8
    assert from_image.fingerprints == from_sequence.fingerprints
    with pytest.raises(InputError, match="no such file"):
        group_prompts([Prompt("key-mask", "a", 2, mask_directory / "missing.png")], plate)


def test_model_input_is_invariant_to_exposure_and_log_encoding(tmp_path):
    def read_model_input(path, colorspace=None):
        return read_tone_mapped(Plate(path, colorspace=colorspace), 1, Size(64, 64)).astype(int)

    linear = make_background_texture(0, 64, 64)
    linear_path = write_image(tmp_path / "linear.exr", linear, "float")
    expected = read_model_input(linear_path)
    assert 100 < expected.mean() < 135
    for gain in (1 / 16, 16):
        scaled_path = write_image(tmp_path / "scaled.exr", linear * gain, "float")
        assert np.abs(read_model_input(scaled_path) - expected).max() <= 1
    acescct_path = write_image(tmp_path / "log.dpx", (np.log2(linear) + 9.72) / 17.52, "uint16")
    assert np.abs(read_model_input(acescct_path, "ACEScct") - read_model_input(linear_path, "ACEScg")).max() <= 1
