"""Plates are decoded by their ICC profiles. LittleCMS, through Pillow, is the reference."""

import io
import struct

import numpy as np
import omnimatte
import PyOpenColorIO as ocio
import pytest
from icc_profiles import (
    ADOBE_RGB,
    GAMMA_1_8_CURVE,
    LINEAR_CURVE,
    P3,
    PROPHOTO,
    REC_709,
    SRGB_CURVE,
    pack_parametric_curve,
    pack_profile,
    pack_table_curve,
)
from omnimatte import InputError
from omnimatte.media.colour import LINEAR_709, SRGB, Encoder, LinearSpace, convert_primaries, quantize_values
from omnimatte.media.plate import Plate
from PIL import Image, ImageCms, PngImagePlugin
from support import decode_srgb, run_cli, write_image, write_small_shot

# Desaturated enough to be inside the sRGB gamut under every profile.
CODES = np.uint8(np.linspace(60, 200, 32)[:, None, None] + np.random.default_rng(0).integers(-8, 9, (32, 48, 3)))


def save_with_profile(path, profile, codes=CODES, **options):
    Image.fromarray(codes).save(path, icc_profile=profile, **options)
    return path


def convert_with_littlecms(path):
    """Return the sRGB codes of the image `path`."""
    with Image.open(path) as image:
        profile = io.BytesIO(image.info["icc_profile"])
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC  # the perceptual one rescales a raised black
        return np.asarray(ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), intent, "RGB"))


def convert_plate_to_srgb(path):
    plate = Plate(path)
    linear = convert_primaries(plate.read(1)[..., :3], plate.lineariser.linear_space, LinearSpace(LINEAR_709))
    return 255 * Encoder.from_spaces(LinearSpace(LINEAR_709), None, SRGB)(linear)


@pytest.mark.parametrize(
    "profile",
    [
        pack_profile(LINEAR_CURVE, REC_709),
        pack_profile(GAMMA_1_8_CURVE, PROPHOTO),
        pack_profile(SRGB_CURVE, P3),
        pack_profile(pack_table_curve(0, 5000, 20000, 40000, 65535), ADOBE_RGB),
        pack_profile(pack_parametric_curve(0, 2.6), P3),
        pack_profile(pack_parametric_curve(1, 2, 1.1, -0.1), REC_709),
        pack_profile(pack_parametric_curve(2, 2, 1, -0.05, 0.0975), REC_709),
        pack_profile(pack_parametric_curve(4, 2, 0.9, 0, 0.3, 0.4, 0.05, 0.0596), REC_709),
        pack_profile(GAMMA_1_8_CURVE, REC_709, bTRC=pack_table_curve(512)),
    ],
    ids=["linear", "prophoto", "p3", "table", "type_0", "type_1", "type_2", "type_4", "different_curves"],
)
def test_matrix_profile_matches_littlecms(tmp_path, profile):
    path = save_with_profile(tmp_path / "a.png", profile)
    assert np.abs(convert_plate_to_srgb(path) - convert_with_littlecms(path)).max() < 1.5


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("jpg", {}), ("tif", {}), ("webp", {"lossless": True}), ("avif", {"quality": 100, "subsampling": "4:4:4"})],
)
def test_profile_is_applied_in_every_format(tmp_path, suffix, options):
    path = save_with_profile(tmp_path / f"a.{suffix}", pack_profile(GAMMA_1_8_CURVE, PROPHOTO), **options)
    assert np.abs(convert_plate_to_srgb(path) - convert_with_littlecms(path)).mean() < 1


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_profile_is_applied_to_an_animation(tmp_path, suffix, mode):
    first, second = (Image.new(mode, (48, 32), (level,) * 4) for level in (100, 200))
    profile = pack_profile(LINEAR_CURVE, REC_709)
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=[second], icc_profile=profile)
    assert Plate(path).read(2)[..., :3] == pytest.approx(200 / 255, abs=0.01)


def test_grey_profile_matches_littlecms_and_is_not_embedded_in_rgb(tmp_path):
    path = save_with_profile(tmp_path / "a.png", pack_profile(GAMMA_1_8_CURVE), CODES[..., 0])
    assert np.abs(convert_plate_to_srgb(path) - convert_with_littlecms(path)).max() < 1.5
    assert Plate(path).read_origin(1).icc is None


@pytest.mark.parametrize(
    ("profile", "expected_space"),
    [
        (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), SRGB),
        (pack_profile(SRGB_CURVE), SRGB),
        (pack_profile(SRGB_CURVE, P3), "sRGB Encoded P3-D65"),
        (pack_profile(pack_table_curve(563), ADOBE_RGB), "Gamma 2.2 Encoded AdobeRGB"),
        (pack_profile(LINEAR_CURVE, P3, A2B0=b"mAB ", desc=b"desc sRGB v4 preference"), SRGB),
        (pack_profile(LINEAR_CURVE, P3, A2B0=b"mAB ", cicp=b"cicp\0\0\0\0\x09\x10\0\1"), "Rec.2100-PQ - Display"),
    ],
    ids=["srgb", "grey", "p3", "adobe", "srgb_table", "pq_table"],
)
def test_standard_profile_selects_the_named_space(tmp_path, profile, expected_space):
    codes = CODES[..., 0] if profile[16:20] == b"GRAY" else CODES
    assert Plate(save_with_profile(tmp_path / "a.tif", profile, codes)).lineariser.encoding == expected_space


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (pack_profile(SRGB_CURVE, P3, A2B0=b"mft2"), "is a look-up table"),
        (pack_profile(SRGB_CURVE, P3, b"CMYK"), "describes 'CMYK' data"),
        (pack_profile(b"curv\0\0\0\0\0\0\1\0", P3), "is damaged"),
        (pack_profile(SRGB_CURVE, [(0, 0, 0)] * 3), "is damaged"),
    ],
    ids=["table", "cmyk", "truncated_curve", "zero_matrix"],
)
def test_unsupported_profile_is_rejected_unless_colorspace_is_set(tmp_path, profile, cause):
    path = save_with_profile(tmp_path / "a.tif", profile)
    with pytest.raises(InputError, match=f"a.tif: its ICC profile {cause}.*--colorspace"):
        Plate(path)
    assert Plate(path, colorspace=SRGB).read(1)[..., :3] == pytest.approx(decode_srgb(CODES / 255), abs=0.001)


def test_frames_with_different_profiles_are_rejected(tmp_path):
    save_with_profile(tmp_path / "a.1.png", None)
    save_with_profile(tmp_path / "a.2.png", pack_profile(SRGB_CURVE, REC_709))
    save_with_profile(tmp_path / "a.3.png", pack_profile(SRGB_CURVE, P3))
    with pytest.raises(InputError, match=r"a\.3\.png: its colour space is sRGB Encoded P3-D65, but"):
        Plate(tmp_path)


def test_float_tiff_takes_primaries_only_from_a_linear_profile(tmp_path):
    def open_float_tiff(profile):
        attribute = f"uint8[{len(profile)}]", np.frombuffer(profile, np.uint8)
        return Plate(write_image(tmp_path / "a.tif", np.full((4, 4, 3), 2.5), "float", ICCProfile=attribute))

    plate = open_float_tiff(pack_profile(LINEAR_CURVE, P3))
    assert plate.lineariser.linear_space.chromaticities[:2] == (0.68, 0.32) and not plate.notes
    plate = open_float_tiff(pack_profile(SRGB_CURVE, P3))
    assert plate.read(1)[0, 0, 0] == 2.5 and "ICC profile is not linear" in plate.notes[0]


@pytest.mark.parametrize(("gamma", "expected"), [(1, 128 / 255), (1 / 2.2, decode_srgb(128 / 255))])
def test_png_gamma_of_one_is_linear(tmp_path, gamma, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", round(gamma * 100_000)))
    Image.new("RGB", (4, 4), (128, 128, 128)).save(tmp_path / "a.png", pnginfo=chunks)
    assert Plate(tmp_path / "a.png").read(1)[0, 0, 0] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("has_user_config", [False, True])
def test_encoder_inverts_the_profile(tmp_path, monkeypatch, has_user_config):
    if has_user_config:
        (tmp_path / "config.ocio").write_text(ocio.Config.CreateFromFile("ocio://cg-config-latest").serialize())
        monkeypatch.setenv("OCIO", str(tmp_path / "config.ocio"))
    plate = Plate(save_with_profile(tmp_path / "a.png", pack_profile(GAMMA_1_8_CURVE, PROPHOTO)))
    linear_space, origin = plate.lineariser.linear_space, plate.read_origin(1)
    assert linear_space.space == ("ACEScg" if has_user_config else None)
    encoder = Encoder.from_spaces(linear_space, origin.colorspace, None, None, origin.icc)
    assert np.array_equal(quantize_values(encoder(plate.read(1)[..., :3])), CODES)


def test_delivery_keeps_the_profile_or_converts_to_srgb(tmp_path):
    profile = pack_profile(GAMMA_1_8_CURVE, PROPHOTO)
    _, masks = write_small_shot(tmp_path, 1)
    plate = save_with_profile(tmp_path / "a.png", profile)
    omnimatte.split(plate, masks, tmp_path / "out", preset="draft")
    for name in ("b.png", "b.dpx"):
        assert run_cli("effect", "remove", tmp_path / "out", "-o", tmp_path / name).returncode == 0

    far_from_object = np.s_[:, :4, :3]
    with Image.open(tmp_path / "b.0001.png") as delivery:
        assert delivery.info["icc_profile"] == profile
        assert np.array_equal(np.asarray(delivery)[far_from_object], CODES[far_from_object])
    error = convert_plate_to_srgb(tmp_path / "b.0001.dpx") - convert_with_littlecms(plate)
    assert np.abs(error[far_from_object]).max() < 1.5
