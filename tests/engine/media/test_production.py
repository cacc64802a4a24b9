"""Production inputs: variable frame rates, deep movies, timecode, log spaces, mask channels and limits."""

from fractions import Fraction

import av
import numpy as np
import omnimatte
import PyOpenColorIO as ocio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnimatte import InputError
from omnimatte.media import timecode
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from support import (
    make_background_texture,
    read_exr_parts,
    write_image,
    write_layer_sequence,
    write_sequence,
    write_small_shot,
)


def save_grey_movie(path, levels, timestamps, codec="mpeg4", pixel_format="yuv420p", **tags):
    """Write a solid grey frame for each of `levels`, in [0, 1], at timestamps in units of 1/25 second."""
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, rate=25, width=48, height=32, pix_fmt=pixel_format)
        for level, timestamp in zip(levels, timestamps, strict=True):
            frame = av.VideoFrame.from_ndarray(np.full((32, 48, 3), level * 65535, np.uint16), format="rgb48le")
            frame = frame.reformat(format=pixel_format)
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_variable_frame_rate_yields_each_frame_once(tmp_path):
    plate = Plate(save_grey_movie(tmp_path / "a.mp4", [0.2, 0.4, 0.6, 0.8], [0, 1, 9, 30]), colorspace="Raw")
    assert plate.frames == [1, 2, 3, 4]
    assert [plate.read(frame)[9, 9, 1] for frame in (4, 2, 3, 1)] == pytest.approx([0.8, 0.4, 0.6, 0.2], abs=0.01)


def test_10_bit_movie_keeps_its_precision(tmp_path):
    levels = 0.5 + np.arange(4) / 700
    plate = Plate(save_grey_movie(tmp_path / "a.mov", levels, range(4), "prores_ks", "yuv422p10le"), colorspace="Raw")
    decoded_levels = [float(plate.read(frame)[9, 9, 1]) for frame in plate.frames]
    assert decoded_levels == sorted(set(decoded_levels)) and decoded_levels == pytest.approx(levels, abs=0.003)


def test_movie_timecode_and_camera_are_copied_to_the_output(tmp_path):
    plate = save_grey_movie(tmp_path / "a.mov", [0.3] * 3, range(3), timecode="01:02:03:24", make="Maker", model="One")
    spec = read_exr_parts(
        omnimatte.split(plate, write_small_shot(tmp_path)[1], tmp_path / "out", preset="draft").files[3]
    )["rgba"][0]
    expected = {"smpte:TimeCode": (0x01020401, 0), "cameraMake": "Maker", "cameraModel": "One"}
    assert {name: spec.getattribute(name) for name in expected} == expected


def test_dpx_timecode_is_copied_to_the_output(tmp_path):
    shot = write_small_shot(
        tmp_path, 1, name="f.{}.dpx", kind="uint16", **{"smpte:TimeCode": ("timecode", (0x01020304, 0))}
    )
    spec = read_exr_parts(omnimatte.split(*shot, tmp_path / "out", preset="draft").files[1])["rgba"][0]
    assert spec.getattribute("smpte:TimeCode")[0] == 0x01020304


@pytest.mark.parametrize(("frame_count", "expected"), [(0, "00:08:59;29"), (1, "00:09:00;02"), (1799, "00:10:00;00")])
def test_drop_frame_timecode_skips_two_numbers_except_every_tenth_minute(frame_count, expected):
    assert timecode.add_frames("00:08:59;29", Fraction(30000, 1001), frame_count) == expected
    assert timecode.unpack_timecode(timecode.pack_timecode(expected)[0]) == expected


@given(st.integers(0, 200_000), st.integers(0, 200_000), st.sampled_from([(12, ":"), (50, ":"), (30, ";"), (60, ";")]))
def test_timecode_addition_is_associative(first, second, rate_and_separator):
    nominal_rate, separator = rate_and_separator
    rate, start = Fraction(nominal_rate), f"00:00:00{separator}00"
    middle = timecode.add_frames(start, rate, first)
    assert middle and timecode.add_frames(middle, rate, second) == timecode.add_frames(start, rate, first + second)


def test_log_space_of_the_user_config_keeps_highlights(tmp_path, monkeypatch):
    config = ocio.Config.CreateFromFile("ocio://studio-config-latest")
    space = config.getColorSpace("S-Log3 S-Gamut3.Cine")
    config.removeColorSpace(space.getName())
    space.setName("show log")
    config.addColorSpace(space)
    (tmp_path / "show.ocio").write_text(config.serialize())
    monkeypatch.setenv("OCIO", str(tmp_path / "show.ocio"))
    linear = np.float32([[[0.01] * 3, [0.18] * 3, [30] * 3]])
    config.getProcessor("ACEScg", "show log").getDefaultCPUProcessor().applyRGB(stored := linear.copy())
    plate = Plate(
        write_image(tmp_path / "a.dpx", stored, "uint16", **{"oiio:BitsPerSample": 10}), colorspace="show log"
    )
    assert plate.lineariser.linear_space.space == "ACEScg" and plate.read(1)[..., :3] == pytest.approx(linear, rel=0.02)


def read_first_object(source, plate):
    masks = Masks(source, Plate(plate))
    list(masks.scan_frames())
    return np.array([masks.read(frame)[0] for frame in masks.frames])


@pytest.mark.parametrize("source", ["aov/f.####.exr:hero.A", "aov:hero.alpha", "aov:matte"])
def test_mask_is_read_from_a_named_channel(tmp_path, source):
    plate, png_masks = write_small_shot(tmp_path)
    expected = read_first_object(png_masks, plate)
    images = [np.dstack([make_background_texture(0, 48, 32), 1 - mask, mask, mask]) for mask in expected]
    write_sequence(tmp_path / "aov", images, "f.{}.exr", kind="half", channels=[*"RGBA", "hero.A", "matte"])
    assert np.array_equal(read_first_object(tmp_path / source, plate), expected)


def test_channel_is_found_in_any_part_or_the_error_lists_channels(tmp_path):
    write_layer_sequence(tmp_path)
    expected = read_exr_parts(tmp_path / "layers.1001.exr")["front_core"][1][..., 3]
    assert np.array_equal(read_first_object(tmp_path / "layers.####.exr:front_core.A", tmp_path)[0], expected)
    with pytest.raises(InputError, match=r"has no channel hero\.A, only R, G, B, A, clean\.R"):
        read_first_object(tmp_path / "layers.####.exr:hero.A", tmp_path)


def test_8k_open_gate_frame_is_within_the_limit(tmp_path):
    write_image(tmp_path / "a.exr", np.zeros((2, 2, 3)), "half", display=(0, 0, 8192, 5456))
    assert Plate(tmp_path / "a.exr").size == (8192, 5456)


def test_range_over_the_limit_is_rejected_before_reading(tmp_path):
    for frame in (1, 100_001):
        (tmp_path / f"a.{frame}.exr").touch()
    with pytest.raises(InputError, match="past the limit of 100000 frames"):
        Plate(tmp_path)
