"""The overrides of a split, on a figure that is static for all or most of the shot."""

import numpy as np
import omnimatte
import pytest
from support import (
    assert_rejected,
    make_background_texture,
    read_frame,
    read_image,
    run_cli,
    write_image,
    write_sequence,
)

CANVAS = make_background_texture(8, 260, 140)
SHADOW, PUDDLE = np.s_[66:74, 56:100], np.s_[8:20, 120:150]


def get_background(index):
    return CANVAS[20:116, 30 + 4 * index : 190 + 4 * index].copy()


def write_figure_shot(directory, offsets=(0, 0, 0), puddle=False, shade=0.4):
    """Write a pan over a figure whose x offset on each frame is in `offsets`.

    `shade` is the transmittance of its shadow. With `puddle`, a region far from the figure darkens on frame 2.
    """
    plates, masks = [], np.zeros((len(offsets), 96, 160), np.float32)
    for index, (offset, mask) in enumerate(zip(offsets, masks, strict=True)):
        left, plate = 50 + offset - 4 * index, get_background(index)
        plate[64:76, left : left + 56] *= shade
        plate[30:72, left : left + 12], mask[30:72, left : left + 12] = (0.7, 0.08, 0.05), 1
        plate[PUDDLE] *= 0.8 if puddle and index == 1 else 1
        plates.append(plate)
    plate_directory = write_sequence(directory / "plate", plates, "f.{}.exr", kind="half")
    return plate_directory, write_sequence(directory / "masks", masks)


def split_second_frame(inputs, directory, **options):
    return read_frame(omnimatte.split(*inputs, directory / "out", device="cpu", **options).files[2])


def write_garbage_matte(path, region):
    mask = np.zeros((96, 160), np.float32)
    mask[region] = 1
    return write_image(path, mask)


def measure_clean_error(frame, region):
    return np.abs(frame.clean / get_background(1) - 1)[region].mean()


@pytest.mark.parametrize("kind", ["painted", "shot", "half size", "patch"])
def test_clean_frame_supplies_background_that_no_frame_shows(tmp_path, kind):
    patch = np.zeros((96, 160, 4), np.float32)
    patch[20:86, 30:120] = np.dstack([get_background(0), np.ones((96, 160))])[20:86, 30:120]
    image = {
        "painted": get_background(2),
        "shot": 1.5 * CANVAS[26:122, 19:179],
        "half size": get_background(0).reshape(48, 2, 80, 2, 3).mean((1, 3)),
        "patch": patch,
    }[kind]
    path = write_image(tmp_path / "clean.exr", image, "half")
    frame = split_second_frame(write_figure_shot(tmp_path), tmp_path, clean={1: path} if kind == "patch" else path)
    assert max(measure_clean_error(frame, SHADOW), measure_clean_error(frame, np.s_[32:62, 47:57])) < (
        0.08 if kind == "half size" else 0.04
    )
    assert frame.layers["obj1"].fx[66:74, 62:98, 3].mean() == pytest.approx(0.6, abs=0.04)
    assert not frame.filled.any()


def test_update_ignores_outdated_backgrounds_of_neighbouring_frames(tmp_path):
    """The update removes a clean frame that had a bright patch."""
    inputs, painted, region = write_figure_shot(tmp_path, (-45, 0, 0, 0, 65)), get_background(1), np.s_[38:56, 50:54]
    painted[34:60, 48:56] *= 1.4
    before_update = split_second_frame(
        inputs, tmp_path, clean={2: write_image(tmp_path / "clean.exr", painted, "half")}
    )
    assert np.median((before_update.clean / get_background(1))[region]) == pytest.approx(1.4, abs=0.05)
    after_update = split_second_frame(inputs, tmp_path, update=(2, 2))
    assert np.median((after_update.clean / get_background(1))[region]) == pytest.approx(1, abs=0.03)


def test_clean_frame_reveals_a_faint_static_shadow(tmp_path):
    frame = split_second_frame(
        write_figure_shot(tmp_path, shade=0.8),
        tmp_path,
        clean=write_image(tmp_path / "clean.exr", get_background(2), "half"),
    )
    assert measure_clean_error(frame, SHADOW) < 0.04


@pytest.mark.parametrize("suffix", ["exr", "jpg"])
def test_painted_clean_frame_does_not_copy_a_bystander(tmp_path, suffix):
    """The painted frame has a bystander where the figure is one frame later."""
    inputs = write_figure_shot(tmp_path, (-40, 30, 70, 90, -30))
    plate, painted = read_image(tmp_path / "plate/f.1.exr"), get_background(0)
    plate[34:62, 82:90] = painted[34:62, 82:90] = (0.05, 0.1, 0.8)
    write_image(tmp_path / "plate/f.1.exr", plate, "half")
    if suffix == "jpg":
        painted = 1.055 * painted ** (1 / 2.4) - 0.055
    path = write_image(tmp_path / f"clean.{suffix}", painted, "half" if suffix == "exr" else "uint8")
    frame = split_second_frame(inputs, tmp_path, clean=path)
    assert measure_clean_error(frame, np.s_[34:62, 78:86]) < 0.1  # 2 if the bystander is copied


@pytest.mark.parametrize("shade", [0.1, 0.4, 0.7])
def test_static_shadow_is_removed_if_included(tmp_path, shade):
    inputs = write_figure_shot(tmp_path, shade=shade)
    include_matte = write_garbage_matte(tmp_path / "loose.png", np.s_[54:90, 30:130])
    frame = split_second_frame(inputs, tmp_path, include=include_matte)
    assert frame.clean[SHADOW].mean() == pytest.approx(get_background(1)[SHADOW].mean(), rel=0.15)
    assert frame.layers["obj1"].shade[67:73, 66:96].mean() == pytest.approx(shade, rel=0.25)
    assert frame.filled[SHADOW].all() and measure_clean_error(frame, np.s_[:, 116:]) < 0.01


def test_dark_background_in_the_include_matte_of_a_moving_object_is_kept(tmp_path):
    inputs = write_figure_shot(tmp_path, (-45, 0, 70))
    include_matte = write_garbage_matte(tmp_path / "loose.png", np.s_[20:])
    frame = split_second_frame(inputs, tmp_path, include=include_matte)
    assert not frame.filled[:60].any() and measure_clean_error(frame, np.s_[20:60, 64:]) < 0.002


def test_pausing_object_leaves_no_shadow_in_the_clean_plate(tmp_path):
    frame = split_second_frame(write_figure_shot(tmp_path, (0, 0, 0, 0, 0, 0, 40, 80, 110)), tmp_path)
    assert measure_clean_error(frame, SHADOW) < 0.04


def test_distant_change_is_an_effect_only_if_included(tmp_path):
    inputs = write_figure_shot(tmp_path, (-30, 0, 40), puddle=True)
    include_matte = write_garbage_matte(tmp_path / "loose.png", np.s_[:30, 100:])
    assert not split_second_frame(inputs, tmp_path).layers["obj1"].whole[PUDDLE].any()
    frame = split_second_frame(inputs, tmp_path, include={"obj1": include_matte})
    assert frame.layers["obj1"].fx[PUDDLE][..., 3].mean() == pytest.approx(0.2, abs=0.03)
    assert frame.layers["obj1"].whole[24:30, 100:, 3].max() < 0.03 and measure_clean_error(frame, PUDDLE) < 0.03


def test_exclude_matte_keeps_effects_but_not_the_object_in_the_clean_plate(tmp_path):
    inputs, regions = write_figure_shot(tmp_path, (-45, 0, 70)), [np.s_[:, 80:], np.s_[:50]]
    exclude = [write_garbage_matte(tmp_path / f"{index}.png", region) for index, region in enumerate(regions)]
    frame = split_second_frame(inputs, tmp_path, exclude=exclude)
    layer = frame.layers["obj1"].whole
    assert np.array_equal(frame.clean[:, 80:], frame.plate[:, 80:, :3]) and not layer[:, 80:].any()
    assert layer[66:74, 62:76, 3].mean() > 0.5 and layer[34:48, 49:55, 3].min() == 1


def test_given_order_is_used_and_an_effect_goes_to_the_layer_that_includes_it(tmp_path):
    plate, masks = write_figure_shot(tmp_path, (-45, 0, 70))
    other = write_sequence(tmp_path / "other", [np.pad(np.ones((12, 10)), ((4, 80), (4, 146)))] * 3)
    include_matte = write_garbage_matte(tmp_path / "loose.png", np.s_[55:, 70:])
    arguments = [f"--mask=near={masks}", f"--mask=far={other}", "--order=near, far", f"--include=far={include_matte}"]
    run_cli("split", plate, *arguments, "-o", tmp_path / "out", check=True)
    frame = read_frame(tmp_path / "out" / "layers.0002.exr")
    assert frame.names == ["near", "far"] and frame.layers["far"].fx[66:74, 80:98, 3].mean() > 0.5


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--order=a", "name each of a, b once"),
        ("--order=a,c", "no layer 'c'"),
        ("--include=c={matte}", "no layer 'c'"),
        ("--include={matte}", "name its layer"),
        ("--clean={other}", "matches no frame"),
        ("--clean={square}", "does not fit"),
        ("--clean=9={other}", "frames 1-3"),
        ("--clean=last={other}", "not a frame number"),
    ],
)
def test_invalid_override_is_rejected(tmp_path, option, cause):
    plate, masks = write_figure_shot(tmp_path)
    files = {
        "matte": write_garbage_matte(tmp_path / "matte.png", np.s_[:9]),
        "other": write_image(tmp_path / "other.exr", make_background_texture(9, 160, 96), "half"),
        "square": write_image(tmp_path / "square.exr", make_background_texture(9, 96, 96), "half"),
    }
    arguments = [f"--mask=a={masks}", f"--mask=b={masks}", option.format(**files)]
    run = run_cli("split", plate, *arguments, "-o", tmp_path / "out")
    assert_rejected(run, cause)
    assert not list(tmp_path.glob("out/*"))
