"""Round trips from a plate through `split` and `effect`: the delivery must match the plate."""

import resource
import shutil
import struct
from fractions import Fraction

import numpy as np
import omnimatte
import OpenImageIO as oiio
import PyOpenColorIO as ocio
import pytest
from movies import decode_movie, make_chirp, write_test_movie
from omnimatte import InputError, OutputError
from omnimatte.cli.app import app
from omnimatte.media import movie_writer, sequence, spatial_tags
from omnimatte.media.delivery import DeliveryOptions
from PIL import Image, ImageCms
from support import (
    assert_rejected,
    decode_srgb,
    make_background_texture,
    read_exr_parts,
    read_image,
    run_cli,
    write_gradient_image,
    write_sequence,
)

AP1 = (0.713, 0.293, 0.165, 0.830, 0.128, 0.044, 0.32168, 0.33767)
STUDIO_CONFIG = ocio.Config.CreateFromFile("ocio://studio-config-latest")
RED = (0.8, 0.2, 0.1)
OBJECT_INTERIOR = np.s_[44:56, 12:18]  # in the first frame
TOP_ROWS = np.s_[:16]  # no layer covers these


def make_shot(frame_count=4):
    """Return sRGB-encoded images and masks of a moving red block. `TOP_ROWS` hold a shallow ramp."""
    images, masks = (
        np.array([make_background_texture(0, 96, 64) ** 0.45] * frame_count),
        np.zeros((frame_count, 64, 96), np.float32),
    )
    images[:, :16] = np.linspace(0.3, 0.42, 96)[:, None]
    for index, mask in enumerate(masks):
        mask[40:60, 8 + 16 * index : 22 + 16 * index] = 1
    images[masks > 0] = RED
    return images, masks


def run_split(plate, **options):
    masks = write_sequence(plate.with_name("masks"), make_shot()[1])
    omnimatte.split(plate, masks, plate.with_name("layers"), preset="draft", settings={"detail": 0.5}, **options)
    return plate.with_name("layers")


def run_effect(layers, output_name, *arguments, effect_name="remove"):
    """Write `output_name` beside the directory `layers`, and return its path."""
    app(
        [
            "effect",
            effect_name,
            str(layers),
            *map(str, arguments),
            "-o",
            str(layers.with_name(output_name)),
            "--progress=none",
        ],
        standalone_mode=False,
    )
    return layers.with_name(output_name)


def run_identity_effect(layers, output_name, *arguments):
    return run_effect(layers, output_name, "--inside=1", "--outside=1", *arguments, effect_name="color-pop")


def convert_colours(pixels, source, target):
    STUDIO_CONFIG.getProcessor(source, target).getDefaultCPUProcessor().applyRGB(pixels := np.array(pixels, np.float32))
    return pixels


MOVIES = {
    "ProRes": ("mov", {"rate": Fraction(24000, 1001), "timecode": "01:02:03:04", "sound": "pcm_s16le"}),
    "50 frames a second": ("mov", {"rate": 50, "timecode": "10:00:00:48"}),
    "drop frame": ("mov", {"rate": Fraction(30000, 1001), "timecode": "00:00:59;28"}),
    "HLG": ("mov", {"tags": (9, 18, 9)}),
    "PQ": ("mov", {"tags": (9, 16, 9)}),
    "BT.2020": ("mov", {"tags": (9, 1, 9)}),
    "P3": ("mov", {"tags": (12, 1, 1)}),
    "a variable rate": ("mp4", {"codec": "libx264", "ticks": [0, 1, 5, 7], "sound": "aac"}),
    "interlaced": (
        "mp4",
        {"codec": "libx264", "options": {"flags": "+ildct+ilme", "x264-params": "tff=1", "crf": "8"}},
    ),
}


@pytest.mark.parametrize("movie_name", MOVIES)
def test_movie_delivery_keeps_timing_tags_audio_and_luma(tmp_path, movie_name):
    suffix, options = MOVIES[movie_name]
    plate = write_test_movie(tmp_path / f"in.{suffix}", make_shot()[0], **options)
    original, delivered = decode_movie(plate), decode_movie(run_effect(run_split(plate), f"out.{suffix}"))
    assert delivered.properties == original.properties
    assert np.abs(delivered.luma - original.luma)[:, :14].mean() < (0.5 if suffix == "mov" else 3)
    assert np.abs(delivered.luma - original.luma)[0][OBJECT_INTERIOR].mean() > 30
    if "sound" in options:
        assert delivered.audio[: len(original.audio)] == pytest.approx(original.audio, abs=1e-4)


def test_prores_delivery_keeps_ten_bits_and_super_whites(tmp_path):
    images = make_shot()[0]
    images[:, 16:32, 64:] = 1.07
    plate = write_test_movie(tmp_path / "in.mov", images)
    original, delivered = (decode_movie(path).luma[0] for path in (plate, run_effect(run_split(plate), "out.mov")))
    assert len(set(delivered[8])) > 0.9 * len(set(original[8])) > 60 and delivered[24, 80] == pytest.approx(1001, abs=1)


@pytest.mark.parametrize("suffix", ["mov", "mp4"])
def test_frame_range_gets_matching_audio_and_timecode(tmp_path, suffix):
    plate = write_test_movie(tmp_path / "in.mov", make_shot()[0], timecode="01:00:00:00", sound="pcm_s16le")
    delivered = decode_movie(run_effect(run_split(plate, frames=(2, 4)), f"out.{suffix}", "--frames=3-4"))
    assert delivered.properties["timecode"] == "01:00:00:02" and len(delivered.frames) == 2
    assert np.corrcoef(delivered.audio[:3000], make_chirp(7680)[3840:6840])[0, 1] > 0.95


@pytest.mark.parametrize("colorspace", [None, "ARRI LogC3 (EI800)"])
@pytest.mark.parametrize(("suffix", "bits"), [("dpx", 10), ("dpx", 12), ("tif", 16), ("png", 16)])
def test_integer_plate_keeps_its_exact_codes(tmp_path, suffix, bits, colorspace):
    images = make_shot()[0]
    images[:, :8] = np.random.default_rng(0).random((8, 96, 3)) ** 2 * 0.8  # saturated colours, and dark codes
    plate = write_sequence(tmp_path / "in", images, f"f.{{}}.{suffix}", kind="uint16", **{"oiio:BitsPerSample": bits})
    run_effect(run_split(plate, colorspace=colorspace), f"out.#.{suffix}")
    assert np.array_equal(
        read_image(tmp_path / f"out.2.{suffix}")[TOP_ROWS, :, :3], read_image(plate / f"f.2.{suffix}")[TOP_ROWS]
    )


def test_view_is_applied_for_a_display_but_not_for_a_linear_space(tmp_path):
    images = make_shot()[0]
    images[:, :16] = np.linspace(0.6, 0.8, 96)[:, None]  # all above white
    layers = run_split(
        write_sequence(tmp_path / "in", images, "f.{}.tif", kind="uint16"), colorspace="ARRI LogC3 (EI800)"
    )
    run_identity_effect(layers, "display.#.png", "--output-colorspace=sRGB - Display")
    ramp = read_image(tmp_path / "display.1.png")[4, :, 1]
    assert 0.6 < ramp[0] < ramp[48] < ramp[-1] < 1
    run_identity_effect(layers, "aces.#.exr", "--output-colorspace=ACES2065-1", "--compression=piz")
    header, pixels = next(iter(read_exr_parts(tmp_path / "aces.1.exr").values()))
    assert pixels[..., :3] == pytest.approx(
        convert_colours(images[0], "ARRI LogC3 (EI800)", "ACES2065-1"), rel=0.01, abs=0.002
    )
    assert header.getattribute("compression") == "piz"


def test_exr_chromaticities_are_applied_and_header_is_kept(tmp_path):
    linear = convert_colours(decode_srgb(make_shot()[0]), "Linear Rec.709 (sRGB)", "ACEScg")
    header = {"chromaticities": ("float[8]", AP1), "smpte:TimeCode": ("timecode", (0x01020304, 0)), "reelName": "A001"}
    layers = run_split(write_sequence(tmp_path / "in", linear, "f.{}.exr", kind="half", **header))
    run_identity_effect(layers, "out.#.png")
    assert read_image(tmp_path / "out.1.png")[50, 14, :3] == pytest.approx(RED, abs=0.01)
    delivered_header = next(iter(read_exr_parts(run_effect(layers, "fx") / "remove.0001.exr").values()))[0]
    assert delivered_header.getattribute("chromaticities") == pytest.approx(AP1, abs=1e-4)
    assert (delivered_header.getattribute("smpte:TimeCode")[0], delivered_header.getattribute("reelName")) == (
        0x01020304,
        "A001",
    )


@pytest.mark.parametrize(("tags", "linear"), [((9, 1, 9), "Linear Rec.2020"), ((12, 1, 1), "Linear P3-D65")])
def test_wide_gamut_movie_is_converted_for_srgb(tmp_path, tags, linear):
    images = make_shot()[0]
    images[:, :16] = 0.6, 0.45, 0.4
    run_identity_effect(
        run_split(write_test_movie(tmp_path / "in.mov", images, tags=tags)), "out.#.png", "--output-colorspace=srgb_tx"
    )
    expected = convert_colours(decode_srgb(images[0, :1, :1]), linear, "srgb_tx")[0, 0]
    assert read_image(tmp_path / "out.1.png")[6, 40, :3] == pytest.approx(expected, abs=0.008)


def test_custom_ocio_space_is_delivered_without_its_config(tmp_path, monkeypatch):
    config = ocio.Config.CreateFromFile("ocio://cg-config-latest")
    space = ocio.ColorSpace(name="show_linear", toReference=ocio.ColorSpaceTransform("ACEScg", "ACES2065-1"))
    config.addColorSpace(space)
    config.setRole("scene_linear", "show_linear")
    (tmp_path / "show.ocio").write_text(config.serialize())
    monkeypatch.setenv("OCIO", str(tmp_path / "show.ocio"))
    layers = run_split(write_sequence(tmp_path / "in", make_shot()[0]))
    monkeypatch.delenv("OCIO")
    run_identity_effect(layers, "out.#.png")
    assert read_image(tmp_path / "out.1.png")[50, 14, :3] == pytest.approx(RED, abs=0.01)


def test_icc_profile_is_kept_and_gps_position_is_dropped(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (exif := Image.Exif()).get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 26.0)})
    (tmp_path / "in").mkdir()
    for frame, image in enumerate(make_shot()[0], 1):
        Image.fromarray(np.uint8(image * 255)).save(tmp_path / f"in/f.{frame}.jpg", exif=exif, icc_profile=profile)
    layers = run_split(tmp_path / "in")
    assert b"GPS" not in (layers / "layers.0001.exr").read_bytes()
    with Image.open(run_effect(layers, "out.#.jpg").with_name("out.1.jpg")) as delivered:
        assert delivered.info["icc_profile"] == profile


def test_custom_icc_plate_keeps_its_codes_and_profile_or_becomes_srgb(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The sRGB curve's five parameters follow the tag's 12-byte header. Type 0 makes it a pure power curve.
    offset = profile.index(b"para") + 8
    profile = profile[:offset] + struct.pack(">H2xi", 0, round(1.5 * 2**16)) + profile[offset + 8 :]
    codes = np.uint8(make_shot()[0] * 255)
    (tmp_path / "in").mkdir()
    for frame, image in enumerate(codes, 1):
        Image.fromarray(image).save(tmp_path / f"in/f.{frame}.png", icc_profile=profile)
    layers = run_split(tmp_path / "in")
    with Image.open(run_effect(layers, "out.#.png").with_name("out.1.png")) as delivered:
        assert delivered.info["icc_profile"] == profile
        assert np.array_equal(np.asarray(delivered)[TOP_ROWS, :, :3], codes[0][TOP_ROWS])
    srgb = read_image(run_effect(layers, "out.#.dpx").with_name("out.1.dpx"))
    assert decode_srgb(srgb[TOP_ROWS]) == pytest.approx((codes[0][TOP_ROWS] / 255) ** 1.5, abs=0.003)


@pytest.mark.parametrize("source", ["split", "matte"])
def test_extracted_layer_or_matte_has_its_alpha(tmp_path, source):
    plate = write_sequence(tmp_path / "in", make_shot()[0])
    layers = run_split(plate)
    if source == "matte":
        omnimatte.matte(plate, layers := tmp_path / "matte", mask=tmp_path / "masks")
    movie = decode_movie(run_effect(layers, "out.mov", effect_name="extract")).frames[0].to_ndarray(format="rgba") / 255
    run_effect(layers, "out.#.tif", effect_name="extract")
    for image in (movie, read_image(tmp_path / "out.1.tif")):
        assert image[50, 14] == pytest.approx((*RED, 1), abs=0.02) and image[TOP_ROWS][..., 3].max() == 0


def test_float32_plate_is_delivered_as_float32_exr(tmp_path):
    linear = decode_srgb(make_shot()[0])
    layers = run_split(write_sequence(tmp_path / "in", linear, "f.{}.exr", kind="float"))
    assert np.array_equal(
        read_image(run_effect(layers, "out") / "remove.0001.exr")[TOP_ROWS, :, :3], linear[0][TOP_ROWS]
    )


def read_stored_pixels(path):
    """Return a file's header and its float values, without the premultiplication that OpenImageIO applies."""
    with sequence.open_image(path) as file:
        return oiio.ImageSpec(file.spec()), file.read_image(oiio.FLOAT)


@pytest.mark.parametrize(("suffix", "is_straight"), [("png", True), ("tif", True), ("tif", False), ("dpx", False)])
def test_integer_plate_keeps_its_alpha_and_the_colour_under_it(tmp_path, suffix, is_straight):
    images = np.concatenate([make_shot()[0], np.ones((4, 64, 96, 1), np.float32)], axis=3)
    images[1:, :8, :, 3] = np.linspace(0, 1, 96)  # the first frame is opaque
    attributes = {"oiio:UnassociatedAlpha": int(is_straight)}
    plate = write_sequence(tmp_path / "in", images, f"f.{{}}.{suffix}", kind="uint16", **attributes)
    run_effect(run_split(plate), f"out.#.{suffix}")
    header, actual = read_stored_pixels(tmp_path / f"out.2.{suffix}")
    assert np.array_equal(actual[TOP_ROWS], read_stored_pixels(plate / f"f.2.{suffix}")[1][TOP_ROWS])
    assert header.get_int_attribute("oiio:UnassociatedAlpha") == is_straight


def test_straight_alpha_is_premultiplied_for_exr_and_kept_for_prores(tmp_path):
    images = np.concatenate([make_shot()[0], np.ones((4, 64, 96, 1), np.float32)], axis=3)
    images[:, :16] = 0.6, 0.6, 0.6, 0.2
    layers = run_split(write_sequence(tmp_path / "in", images, **{"oiio:UnassociatedAlpha": 1}))
    expected = [decode_srgb(0.6) * 0.2] * 3 + [0.2]
    assert read_image(run_effect(layers, "out") / "remove.0001.exr")[4, 4] == pytest.approx(expected, abs=1e-3)
    assert read_image(run_effect(layers, "strobe.exr", effect_name="strobe"))[8, 48] == pytest.approx(
        expected, abs=1e-3
    )
    frame = decode_movie(run_effect(layers, "out.mov")).frames[0].to_ndarray(format="rgba") / 255
    assert frame[4, 4] == pytest.approx((0.6, 0.6, 0.6, 0.2), abs=0.01)


@pytest.mark.parametrize(("plate_alpha", "expected_png"), [(0.5, (0.4, 0.5)), (0, (0.2, 1))])
def test_premultiplied_alpha_is_kept_in_exr_and_divided_out_for_png(tmp_path, plate_alpha, expected_png):
    """An alpha that is 0 everywhere marks a plate without one, and must not make the PNG invisible."""
    images = np.concatenate([make_shot()[0], np.full((4, 64, 96, 1), plate_alpha, np.float32)], axis=3)
    images[:, :16, :, :3] = 0.2
    layers = run_split(write_sequence(tmp_path / "in", images, "f.{}.exr", kind="half"))
    for effect_name in ("remove", "retime", "color-pop"):
        delivered = read_image(run_effect(layers, "out", effect_name=effect_name) / f"{effect_name}.0001.exr")
        assert delivered[4, 4] == pytest.approx((0.2, 0.2, 0.2, plate_alpha), abs=1e-3)
    run_effect(layers, "out.#.png")
    red, _, _, alpha = read_stored_pixels(tmp_path / "out.1.png")[1][4, 4]
    assert (decode_srgb(red), alpha) == pytest.approx(expected_png, abs=0.005)


def test_plate_alpha_is_delivered_from_layers_that_record_no_alpha_mode(tmp_path):
    images = np.concatenate([make_shot()[0], np.full((4, 64, 96, 1), 0.2, np.float32)], axis=3)
    plate = write_sequence(tmp_path / "in", images, **{"oiio:UnassociatedAlpha": 1})
    layers = run_split(plate)
    for path in layers.glob("*.exr"):
        data, entry = path.read_bytes(), b'"alpha": "straight"'
        assert data.count(entry) == 1
        path.write_bytes(data.replace(entry, b'"other": "straight"'))
    run_effect(layers, "out.#.png")
    actual, expected = (read_stored_pixels(path)[1] for path in (tmp_path / "out.1.png", plate / "frame.0001.png"))
    assert np.array_equal(actual[TOP_ROWS], expected[TOP_ROWS])


@pytest.fixture(scope="module")
def overscan_split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("overscan")
    windows = {"origin": (-6, -1), "display": (2, 3, 80, 56), "kind": "half"}
    images, masks = make_shot()
    plate = write_sequence(directory / "in", images, "f.{}.exr", **windows)
    mask = write_sequence(directory / "masks", masks, "f.{}.exr", **windows)
    omnimatte.split(plate, mask, directory / "layers", preset="draft")
    return directory / "layers"


@pytest.mark.parametrize("effect_name", ["remove", "extract", "color-pop", "retime", "replace-background", "strobe"])
def test_exr_keeps_overscan_around_the_image_that_other_formats_get(overscan_split, tmp_path, effect_name):
    arguments = {
        "replace-background": ["--background", write_gradient_image(tmp_path / "new.exr", 160, 100)],
        "retime": ["--offset=1"],
    }.get(effect_name, [])
    run_effect(overscan_split, f"{effect_name}.#.exr", *arguments, effect_name=effect_name)
    linear = "--output-colorspace=Linear Rec.709 (sRGB)", "--no-alpha"
    run_effect(overscan_split, f"{effect_name}.#.tif", *arguments, *linear, effect_name=effect_name)

    header, pixels = read_stored_pixels(overscan_split.with_name(f"{effect_name}.2.exr"))
    cropped = read_image(overscan_split.with_name(f"{effect_name}.2.tif"))
    left, top = header.full_x - header.x, header.full_y - header.y
    display_pixels = pixels[top : top + header.full_height, left : left + header.full_width, :3]
    assert np.abs(display_pixels.clip(0, 1) - cropped)[2:-2, 2:-2].mean() < 2e-3
    if effect_name == "strobe":  # its canvas grows with any tracking error
        assert (left, top) == pytest.approx((8, 4), abs=1)
    else:
        assert (header.roi, header.roi_full) == (
            oiio.ROI(-6, 90, -1, 63, 0, 1, 0, 4),
            oiio.ROI(2, 82, 3, 59, 0, 1, 0, 4),
        )
    if effect_name == "remove":
        assert np.array_equal(pixels[TOP_ROWS, :, :3], np.float16(make_shot()[0][1][TOP_ROWS]))


@pytest.mark.parametrize(
    ("spherical", "stereo", "suffix"),
    [
        ((0, 90 << 16, -(5 << 16), 0, 0, 0, 0, 0, 0), (2, 0), "mp4"),
        ((2, 0, 0, 0, 2**30, 7, 2**29, 9, 0), (1, 0), "mov"),
    ],
)
def test_movie_keeps_its_spherical_and_stereo_tags(tmp_path, spherical, stereo, suffix):
    plate = write_test_movie(tmp_path / "in.mp4", make_shot()[0], codec="libx264", sound="aac")
    spatial_tags.insert_boxes(plate, spatial_tags.pack_stereo_box(stereo) + spatial_tags.pack_spherical_box(spherical))
    delivered = decode_movie(run_effect(run_split(plate), f"out.{suffix}"))
    side_data = delivered.frames[0].side_data  # as FFmpeg's demuxer parsed the boxes
    assert struct.unpack_from("=4i5I", bytes(side_data["SPHERICAL"])) == spherical
    assert struct.unpack_from("=2i", bytes(side_data["STEREO3D"])) == stereo
    assert len(delivered.frames) == 4 and delivered.audio.any()


def test_image_keeps_its_photo_sphere_tags(tmp_path):
    tags = {"GPano:ProjectionType": "equirectangular", "GPano:FullPanoWidthPixels": 96}
    layers = run_split(write_sequence(tmp_path / "in", make_shot()[0], "f.{}.jpg", **tags))
    for suffix in ("jpg", "png", "tif", "exr"):
        run_effect(layers, f"out.#.{suffix}")
        header, _ = read_stored_pixels(tmp_path / f"out.1.{suffix}")
        assert {name: header.getattribute(name) for name in tags} == tags, suffix


@pytest.mark.parametrize(
    ("suffix", "options", "width", "expected_size"),
    [
        ("mov", {}, 32, (32, 21)),
        ("mov", {"field_order": "bff"}, 32, (32, 21)),
        ("mov", {}, 33, (33, 21)),
        ("mov", {"has_alpha": True}, 33, (33, 21)),
        ("mov", {"field_order": "tff"}, 33, (33, 21)),
        ("mp4", {"chroma": "444"}, 33, (33, 21)),
        ("mp4", {"chroma": "422"}, 33, (34, 21)),
        ("mp4", {}, 33, (34, 22)),
        ("mp4", {"field_order": "tff"}, 33, (34, 24)),
    ],
)
def test_odd_size_is_padded_only_where_the_codec_requires_it(tmp_path, suffix, options, width, expected_size):
    path, movie_format = tmp_path / f"out.{suffix}", movie_writer.MovieFormat(Fraction(24), **options)
    image = np.full((21, width, 4), 0.2, np.float32)
    image[-1] = image[:, -1] = 0.8
    movie_writer.write_movie(
        path, [movie_writer.convert_to_video_frame(image, path, movie_format)], 1, movie_format, ""
    )
    (frame,) = decode_movie(path).frames
    assert (frame.width, frame.height) == expected_size
    assert frame.to_ndarray(format="rgb24")[:21, :width] / 255 == pytest.approx(image[..., :3], abs=0.06)


@pytest.fixture(scope="module")
def complete_split(tmp_path_factory):
    return run_split(write_sequence(tmp_path_factory.mktemp("finished") / "in", make_shot()[0]))


@pytest.fixture
def layers(complete_split, tmp_path):
    return shutil.copytree(complete_split, tmp_path / "layers")


def test_incomplete_split_requires_a_frame_range(layers):
    (layers / "layers.0004.exr").unlink()
    with pytest.raises(InputError, match="only frames 1-3 of 1-4"):
        run_effect(layers, "out.mov")
    assert len(decode_movie(run_effect(layers, "out.mov", "--frames=1-3")).frames) == 3


@pytest.mark.parametrize("output_name", ["e.#.exr", "e.#.jpg", "e.#.png", "e.#.dpx", "e.#.tif", "e.mov"])
def test_full_disk_keeps_the_previous_delivery(layers, tmp_path, output_name):
    run_effect(layers, output_name)
    original_bytes = {path: path.read_bytes() for path in tmp_path.glob("*e.*")}
    limit = min(map(len, original_bytes.values())) - 50
    arguments = "effect", "remove", layers, "-o", tmp_path / output_name, "--progress=none"
    assert_rejected(
        run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))),
        "cannot be written",
    )
    assert {path: path.read_bytes() for path in tmp_path.glob("*e.*")} == original_bytes


@pytest.mark.parametrize("suffix", ["png", "mov"])
def test_renamed_or_write_protected_delivery_is_not_replaced(layers, tmp_path, suffix):
    run_effect(layers, f"a.{suffix}")
    for path in list(tmp_path.glob("a.*")):
        shutil.copy(path, path.with_name(f"b{path.name[1:]}"))
        path.chmod(0o444)
    for name, message in (("a", "write-protected"), ("b", "not written by")):
        with pytest.raises(OutputError, match=message):
            run_effect(layers, f"{name}.{suffix}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.mp4", "--alpha"], "holds none"),
        (["-o", "a.png", "--bits=10"], "8 or 16"),
        (["-o", "a.png", "--output-colorspace=sRBG"], "sRBG"),
        (["-o", "a.png", "--view=Filmic"], "--view Filmic"),
    ],
)
def test_unsupported_delivery_option_gives_a_one_line_error(layers, tmp_path, arguments, message):
    assert_rejected(run_cli("effect", "remove", layers, *arguments, cwd=tmp_path), message)
    assert list(tmp_path.iterdir()) == [layers]


@pytest.mark.parametrize(("name", "value"), [("compression", "lzw"), ("fps", 0), ("fps", 1001), ("fps", float("nan"))])
def test_invalid_delivery_option_is_rejected(name, value):
    with pytest.raises(OutputError, match=f"--{name} {value}: expected"):
        DeliveryOptions(**{name: value})
