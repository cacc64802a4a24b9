"""`omnimatte matte`, with the shipped network."""

import cv2
import numpy as np
import omnimatte
import pytest
from support import (
    SPECIAL_CHARACTERS,
    Furball,
    assert_rejected,
    make_background_texture,
    read_exr_parts,
    read_image,
    run_cli,
    write_image,
    write_sequence,
)

FUR = Furball()
UNKNOWN_REGION = FUR.trimaps[0] == 128


def run_still_matte(directory, plate=FUR.plates[0], trimap=FUR.trimaps[0], name="trimap.png", **options):
    result = omnimatte.matte(
        write_image(directory / "plate.exr", plate, "float"),
        directory / name.replace(".", "_"),
        trimap=write_image(directory / name, trimap, **options),
    )
    (path,) = result.files.values()
    return read_image(path)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return run_still_matte(tmp_path_factory.mktemp("still"))


def test_strands_have_accurate_alpha_and_no_background_colour(baseline):
    alpha = FUR.alphas[0]
    assert np.abs(baseline[..., 3] - alpha)[UNKNOWN_REGION].mean() < 0.07
    soft = (alpha > 0.1) & (alpha < 0.9)
    assert np.abs(baseline[..., :3] - alpha[..., None] * FUR.colour)[soft].mean() < 0.03
    matte_spill, plate_spill = (
        (image[..., 2] - alpha * FUR.colour[2])[soft].mean() for image in (baseline, FUR.plates[0])
    )
    assert matte_spill < 0.15 * plate_spill  # of the background's blue


def test_known_pixels_equal_the_plate_or_zero(baseline):
    assert np.array_equal(baseline[FUR.trimaps[0] == 255][:, :3], FUR.plates[0][FUR.trimaps[0] == 255])
    assert not baseline[FUR.trimaps[0] == 0].any()


@pytest.mark.parametrize("gain", [1 / 16, 40])
def test_exposure_changes_the_colour_and_not_the_alpha(baseline, tmp_path, gain):
    assert run_still_matte(tmp_path, FUR.plates[0] * gain) / [gain, gain, gain, 1] == pytest.approx(baseline, abs=0.003)


def test_highlight_on_the_edge_keeps_its_value(tmp_path):
    plate = FUR.plates[0] + (FUR.alphas[0] * (np.arange(FUR.width) > 120))[..., None] * np.float32(30)
    result, highlight_region = (
        run_still_matte(tmp_path, plate),
        UNKNOWN_REGION & (FUR.alphas[0] > 0.5) & (np.arange(FUR.width) > 125),
    )
    assert np.median(result[highlight_region][:, 0] / plate[highlight_region][:, 0]) == pytest.approx(1, abs=0.05)


def test_non_finite_and_negative_values_do_not_spread(baseline, tmp_path):
    plate = FUR.plates[0].copy()
    plate[80, [40, 42, 44], :] = [[np.nan], [np.inf], [-3]]
    result = run_still_matte(tmp_path, plate)
    assert (~np.isfinite(result)).any(axis=2).sum() <= 2
    assert np.abs(result - baseline)[:, 100:].max() < 0.05


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("rgb.png", np.dstack([FUR.trimaps[0]] * 3), {}),
        ("deep.png", FUR.trimaps[0].astype(np.uint16) * 257, {"kind": "uint16"}),
        ("127.png", np.where(UNKNOWN_REGION, 127, FUR.trimaps[0]), {}),
        ("opaque.tif", np.dstack([FUR.trimaps[0]] * 3 + [np.full_like(FUR.trimaps[0], 255)]), {}),
        ("linear.exr", np.where(UNKNOWN_REGION, 0.216, FUR.trimaps[0] / 255), {"kind": "half"}),
        ("alpha.exr", np.dstack([FUR.plates[0], FUR.trimaps[0] / 255]), {"kind": "half"}),
        ("lossy.jpg", FUR.trimaps[0], {"compression": "jpeg:90"}),
    ],
)
def test_matte_is_independent_of_the_trimap_file_format(baseline, tmp_path, name, pixels, options):
    assert np.array_equal(run_still_matte(tmp_path, trimap=pixels, name=name, **options), baseline)


@pytest.mark.parametrize(
    ("trimap", "alpha"),
    [
        (np.uint8(255 * FUR.masks[0]), FUR.masks[0]),
        (np.minimum(FUR.trimaps[0], 128), 0),
        (np.maximum(FUR.trimaps[0], 128), 1),
        (np.zeros_like(FUR.trimaps[0]), 0),
    ],
    ids=["no unknown", "no foreground", "no background", "black"],
)
def test_degenerate_trimap_gives_a_binary_matte(tmp_path, trimap, alpha):
    opaque = np.dstack([FUR.plates[0], np.ones_like(FUR.alphas[0])])
    assert np.array_equal(run_still_matte(tmp_path, trimap=trimap), opaque * np.atleast_3d(alpha))


@pytest.mark.parametrize("size", [(1, 3), (9, 7), (131, 45)])
def test_tiny_and_odd_sizes_give_a_finite_matte(tmp_path, size):
    trimap = np.full(size, 128, np.uint8)
    trimap[:, 0], trimap[:, -1] = 255, 0
    result = run_still_matte(tmp_path, FUR.plates[0][: size[0], 90 : 90 + size[1]], trimap)
    assert result.shape == (*size, 4) and (result[:, 0, 3] == 1).all() and np.isfinite(result).all()


def test_rough_masks_give_a_matte_per_frame_and_an_empty_one_without_the_object(tmp_path):
    directory = tmp_path / SPECIAL_CHARACTERS
    plates, masks = [*FUR.plates, FUR.clean_plates[-1]], [*FUR.masks, 0 * FUR.masks[0]]
    plate = write_sequence(
        directory / "plate",
        plates,
        "p.{}.exr",
        1001,
        kind="half",
        origin=(-8, -4),
        display=(0, 0, 192, 152),
        Artist="a test",
    )
    mask = write_sequence(directory / "masks", masks, "m.{}.png", 1001)
    run_cli("matte", plate, "--mask", mask, "-o", directory / "out", check=True)
    assert sorted(path.name for path in (directory / "out").glob("[!.]*")) == [
        f"matte.{n}.exr" for n in range(1001, 1005)
    ]
    assert not read_image(directory / "out/matte.1004.exr").any()
    for time, frame in enumerate((1001, 1002, 1003)):
        ((spec, pixels),) = read_exr_parts(directory / f"out/matte.{frame}.exr").values()
        assert (spec.channelnames, spec.x, spec.getattribute("Artist")) == (tuple("RGBA"), -8, "a test")
        assert FUR.compute_relative_error(pixels, time) < 0.5


def run_shot_matte(directory, fur, masks, **options):
    plate = write_sequence(directory / "plate", fur.plates, "p.{}.exr", kind="half")
    mask = masks and write_sequence(directory / "masks", masks, "m.{}.png")
    return np.float32(
        [*map(read_image, omnimatte.matte(plate, directory / "out", mask=mask, **options).files.values())]
    )


def test_matte_is_insensitive_to_the_mask_boundary(tmp_path):
    rough = [[np.float32(cv2.GaussianBlur(alpha, (0, 0), 4) > level) for alpha in FUR.alphas] for level in (0.2, 0.65)]
    first, second = (run_shot_matte(tmp_path / str(index), FUR, masks)[..., 3] for index, masks in enumerate(rough))
    assert np.abs(first - second).sum() < 0.35 * np.abs(np.subtract(*rough)).sum()


def test_larger_edge_width_finds_strands_beyond_a_tight_mask(tmp_path):
    tight = [cv2.erode(mask, np.ones((9, 9))) for mask in FUR.masks]
    narrow, wide = (
        FUR.compute_relative_error(run_shot_matte(tmp_path, FUR, tight, edge_width=width)[1], 1) for width in (0.25, 2)
    )
    assert wide < 0.6 * narrow


def test_key_trimap_overrides_the_masks_and_follows_the_object(tmp_path):
    fur = Furball(6)
    key, painted_window = fur.trimaps[2].copy(), np.s_[68:92, 84:108]
    key[painted_window] = 0
    for time, plate in enumerate(fur.plates):  # texture for the optical flow
        plate[:] *= 1 - 0.5 * np.roll(
            (fur.alphas[0] == 1)[..., None] * (make_background_texture(3, fur.width, fur.height) > 0.2), 3 * time, 1
        )
    alphas = run_shot_matte(tmp_path, fur, fur.masks, key_trimaps={3: write_image(tmp_path / "key.png", key)})[..., 3]
    assert not alphas[2][key == 0].any() and (alphas[2][key == 255] == 1).all()
    for time, alpha in enumerate(alphas):
        aligned = np.roll(alpha, 3 * (2 - time), 1)
        assert not aligned[painted_window][5:-5, 5:-5].any() and aligned[55:64, 84:108].min() == 1


@pytest.mark.parametrize("option", ["--key-trimap", "--key-mask", "--click"])
def test_object_without_masks_is_selected_from_a_prompt(tmp_path, sam_directory, option):
    key_path = write_image(tmp_path / "key.png", FUR.trimaps[0] if option == "--key-trimap" else FUR.masks[0])
    argument = {"--key-trimap": f"1:{key_path}", "--key-mask": f"ball=1:{key_path}", "--click": "ball=1:90,80"}[option]
    plate = write_sequence(tmp_path / "plate", FUR.plates, "p.{}.exr", kind="half")
    run_cli("matte", plate, option, argument, "--select-model", sam_directory, "-o", tmp_path / "out", check=True)
    assert FUR.compute_relative_error(read_image(tmp_path / "out/matte.0003.exr"), 2) < 0.8


def test_invalid_input_is_rejected_without_changing_files(tmp_path):
    plate, trimap = (
        write_image(tmp_path / "plate.png", FUR.plates[0]),
        write_image(tmp_path / "trimap.png", FUR.trimaps[0]),
    )
    output_directory = tmp_path / "out"
    painted = write_image(tmp_path / "painted.png", cv2.applyColorMap(FUR.trimaps[0], cv2.COLORMAP_JET))
    assert_rejected(run_cli("matte", plate, "-o", output_directory), "--mask", "--trimap")
    assert_rejected(run_cli("matte", plate, "--mask", trimap, "--trimap", trimap, "-o", output_directory), "either")
    assert_rejected(run_cli("matte", plate, "--key-trimap", trimap, "-o", output_directory), "FRAME:TRIMAP")
    assert_rejected(
        run_cli("matte", plate, "--key-trimap", f"2:{trimap}", "-o", output_directory), "--key-trimap 2", "frames"
    )
    assert_rejected(run_cli("matte", plate, "--mask", trimap, "--edge-width", 9, "-o", output_directory), "0.25 to 4")
    assert_rejected(run_cli("matte", plate, "--trimap", painted, "-o", output_directory), "painted.png", "in colour")
    numbered = write_image(tmp_path / "classes.png", FUR.trimaps[0] // 127)
    assert_rejected(run_cli("matte", plate, "--trimap", numbered, "-o", output_directory), "class numbers")
    assert_rejected(
        run_cli("matte", plate, "--trimap", trimap, "--matting-model", tmp_path, "-o", output_directory), "encoder.onnx"
    )
    assert not output_directory.exists()
    foreign_file = write_image(output_directory / "matte.0001.exr", FUR.plates[0], "half")
    before = foreign_file.read_bytes()
    assert_rejected(
        run_cli("matte", plate, "--trimap", trimap, "-o", output_directory), "was not written by `omnimatte matte`"
    )
    assert foreign_file.read_bytes() == before
