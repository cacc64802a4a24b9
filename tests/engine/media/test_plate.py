"""Opening and reading plates: formats, colour spaces, sequences and movies."""

import numpy as np
import PyOpenColorIO as ocio
import pytest
from omnimatte import InputError
from omnimatte.media.colour import Encoder
from omnimatte.media.plate import Plate
from support import decode_srgb, make_background_texture, write_image, write_movie, write_sequence

COLOUR = np.float32([200, 120, 40]) / 255
SOLID_IMAGE = np.tile(COLOUR, (32, 48, 1))
SOLID_UINT8 = np.round(SOLID_IMAGE * 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "type_name", "attributes"),
    [
        ("a.png", "uint8", {}),
        ("a.PNG", "uint16", {}),
        ("a.jpg", "uint8", {}),
        ("a.tif", "uint16", {}),
        ("a.dpx", "uint16", {"oiio:BitsPerSample": 10}),
    ],
)
def test_display_referred_files_are_linearised(tmp_path, name, type_name, attributes):
    pixels = Plate(write_image(tmp_path / name, SOLID_IMAGE, type_name, **attributes)).read(1)
    assert pixels[8, 8] == pytest.approx([*decode_srgb(COLOUR), 1], abs=0.008 if "jpg" in name else 0.002)


@pytest.mark.parametrize(("name", "type_name"), [("a.exr", "half"), ("a.exr", "float"), ("a.tiff", "float")])
@pytest.mark.parametrize("colorspace", [None, "ACEScg"])
def test_linear_files_are_read_bit_exactly(tmp_path, name, type_name, colorspace):
    image = (make_background_texture(0, 48, 32) * 40 - 5).astype(np.float16 if type_name == "half" else np.float32)
    plate = Plate(write_image(tmp_path / name, image, type_name), colorspace=colorspace)
    assert plate.read(1)[..., :3].tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("bit_depth", "colorspace", "expected_dtype"),
    [
        (10, None, np.float16),
        (10, "Gamma 2.4 Encoded Rec.709", np.float16),
        (10, "Linear Rec.709 (sRGB)", np.float16),
        (10, "ACEScct", np.float16),
        (10, "ARRI LogC4", np.float32),
        (10, "Rec.2100-PQ - Display", np.float32),
        (12, None, np.float32),
    ],
)
def test_plate_is_float16_if_that_keeps_every_code(tmp_path, bit_depth, colorspace, expected_dtype):
    max_code, generator = 2**bit_depth - 1, np.random.default_rng(0)
    codes = generator.permuted(np.arange(max_code + 1)[None, :, None].repeat(3, 2).repeat(4, 0), axis=1)
    stored = np.uint16(np.rint(codes * 65535 / max_code))
    path = write_image(tmp_path / "a.dpx", stored, "uint16", **{"oiio:BitsPerSample": bit_depth})
    plate = Plate(path, colorspace=colorspace)
    encoder = Encoder.from_spaces(plate.lineariser.linear_space, plate.lineariser.encoding, None)
    assert plate.dtype == expected_dtype
    assert np.array_equal(np.rint(encoder(plate.read(1)[..., :3].astype(np.float32)) * max_code), codes)


def test_grey_expands_to_rgb_and_straight_alpha_is_premultiplied_on_request(tmp_path):
    path = write_image(
        tmp_path / "a.png", np.tile(np.uint8([128, 51]), (4, 4, 1)), channels="YA", **{"oiio:UnassociatedAlpha": 1}
    )
    plate, linear_grey = Plate(path), float(decode_srgb(128 / 255))
    assert plate.read(1)[0, 0] == pytest.approx([linear_grey] * 3 + [0.2], abs=0.001)
    assert plate.read(1, premultiplied=True)[0, 0] == pytest.approx([0.2 * linear_grey] * 3 + [0.2], abs=0.001)


def test_log_dpx_requires_colorspace(tmp_path):
    path = write_image(
        tmp_path / "a.dpx", np.full((4, 4, 3), 0.391, np.float32), "uint16", **{"oiio:ColorSpace": "KodakLog"}
    )
    with pytest.raises(InputError, match="--colorspace"):
        Plate(path)
    plate = Plate(path, colorspace="ARRI LogC3 (EI800)")
    assert plate.lineariser.linear_space.space == "ACEScg"
    assert plate.read(1)[0, 0, :3] == pytest.approx(0.18, abs=0.002)


def test_user_config_sets_the_working_space(tmp_path, monkeypatch):
    config = ocio.Config.CreateFromFile("ocio://cg-config-latest")
    (tmp_path / "config.ocio").write_text(config.serialize())
    monkeypatch.setenv("OCIO", str(tmp_path / "config.ocio"))
    expected = config.getProcessor("srgb_texture", "ACEScg").getDefaultCPUProcessor().applyRGB(COLOUR.tolist())
    assert Plate(write_image(tmp_path / "a.png", SOLID_IMAGE)).read(1)[0, 0, :3] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("name", "first"),
    [("s.{:04d}.png", 1001), ("s-{:03d}.png", 1), ("v2_{}.PNG", 9), ("{:05d}.png", 0), ("s.{:04d}.png", -1)],
)
def test_sequence_ignores_hidden_and_non_image_files(tmp_path, name, first):
    write_sequence(tmp_path, [SOLID_IMAGE] * 3, name, first)
    for unrelated_name in ("Thumbs.db", ".DS_Store", "._" + name.format(first), "notes.txt"):
        (tmp_path / unrelated_name).write_text("x")
    assert Plate(tmp_path).frames == [first, first + 1, first + 2]


def test_directory_with_two_sequences_requires_a_pattern(tmp_path):
    write_sequence(tmp_path, [SOLID_IMAGE] * 2, "a[1].{:04d}.png")
    write_sequence(tmp_path, [SOLID_IMAGE] * 3, "b.{:04d}.png")
    with pytest.raises(InputError, match=r"2 sequences \(a\[1\].####.png, b.####.png\)"):
        Plate(tmp_path)
    assert Plate(tmp_path / "a[1].####.png").frames == [1, 2]
    assert Plate(tmp_path / "b.%04d.png").frames == [1, 2, 3]
    assert Plate(tmp_path / "b.0002.png").frames == [2]


def test_plate_window_is_the_union_of_data_windows(tmp_path):
    for number, origin in ((1, (4, 4)), (2, (-2, 0))):
        write_image(tmp_path / f"a.{number}.exr", np.ones((4, 4, 3)), "half", origin, display=(0, 0, 12, 10))
    plate = Plate(tmp_path)
    assert plate.size == (14, 10)
    assert plate.read(1)[4:8, 6:10].all() and plate.read(1)[..., 0].sum() == 16


@pytest.mark.parametrize(("type_name", "expected"), [("uint8", "float16"), ("uint16", "float32")])
def test_plate_dtype_can_reproduce_the_codes(tmp_path, type_name, expected):
    assert Plate(write_image(tmp_path / "a.png", SOLID_IMAGE, type_name)).read(1).dtype == expected


@pytest.mark.parametrize("name", ["a.jpg", "a.exr", "a.tif", "a.dpx"])
def test_truncated_image_is_rejected(tmp_path, name):
    path = write_image(tmp_path / name, make_background_texture(0, 200, 200), "half" if "exr" in name else "uint8")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        Plate(path).read(1)


def test_size_over_the_limit_is_rejected_from_the_header(tmp_path):
    with pytest.raises(InputError, match="20000x10 is past the limit"):
        Plate(write_image(tmp_path / "a.exr", np.ones((2, 2, 3)), "half", display=(0, 0, 20000, 10)))


@pytest.mark.parametrize("matrix", ["ITU601", "ITU709", None])
@pytest.mark.parametrize(
    ("pixel_format", "is_full_range"), [("yuv420p", False), ("yuv420p", True), ("yuv422p10le", False)]
)
def test_movie_is_decoded_with_its_matrix_and_range(tmp_path, matrix, pixel_format, is_full_range):
    path = write_movie(tmp_path / "a.mov", [SOLID_UINT8] * 2, "libx264", pixel_format, matrix, is_full_range, crf="1")
    plate = Plate(path)
    assert plate.frames == [1, 2]
    assert plate.read(2)[8, 8, :3] == pytest.approx(decode_srgb(COLOUR), abs=0.012)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_movie_supports_random_access(tmp_path, name):
    images = [np.full((32, 48, 3), 5 * level, np.uint8) for level in range(48)]
    plate = Plate(write_movie(tmp_path / name, images, g="12", bf="3", qp="2", sc_threshold="0"))
    assert len(plate.frames) == 48
    for frame_number in [48, 1, *np.random.default_rng(0).permutation(plate.frames).tolist()]:
        assert plate.clip.read(frame_number).colour.mean() == pytest.approx(5 * (frame_number - 1), abs=2)


def test_movie_is_rotated_by_its_display_matrix(tmp_path):
    image = np.zeros((32, 48, 3), np.uint8)
    image[:, :8] = 255
    pixels = Plate(write_movie(tmp_path / "a.mp4", [image], rotation=-90)).read(1)
    assert pixels.shape[:2] == (48, 32) and pixels[:6, :, 0].mean() > 0.9


def test_invalid_movie_is_rejected_by_name(tmp_path):
    (tmp_path / "a.mov").write_text("not a movie")
    with pytest.raises(InputError, match=r"a\.mov: cannot be read"):
        Plate(tmp_path / "a.mov")
