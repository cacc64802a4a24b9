"""`--erase`, tracked shapes and the default handles, from the options to the written frames."""

import json
from pathlib import Path

import cv2
import numpy as np
import omnimatte
import pytest
from omnimatte import InputError, Progress
from omnimatte.background.fusion import Background
from omnimatte.cli import options
from omnimatte.imaging import dilate
from omnimatte.inference.network import Network
from omnimatte.shot.inputs import Inputs
from omnimatte.shot.shapes import EraseMargins
from omnimatte.solve import erasure
from support import (
    make_background_texture,
    read_frame,
    read_image,
    read_pixel_bytes,
    run_cli,
    write_image,
    write_sequence,
    write_small_shot,
)

FAST = {"settings": {"detail": 0.5, "background_frames": 4, "rounds": 1, "grain": "none"}, "jobs": 1}
WIDTH, HEIGHT, PAN_SPEED = 96, 64, 4
GREEN = np.float32([0.02, 0.9, 0.02])


def make_mask(region):
    mask = np.zeros((HEIGHT, WIDTH), np.float32)
    mask[region] = 1
    return mask


def make_pan(frame_count, seed=3):
    background = make_background_texture(seed, WIDTH + PAN_SPEED * frame_count, HEIGHT)
    return np.array([background[:, PAN_SPEED * index :][:, :WIDTH] for index in range(frame_count)])


def write_plate(directory, images):
    return write_sequence(directory / "plate", images, "f.{}.exr", kind="half")


def composite_layers(frame, names):
    image = np.float32(frame.clean)
    for name in names:
        layer = np.float32(frame.layers[name].whole)
        image = layer[..., :3] + (1 - layer[..., 3:]) * image
    return image


def assert_format_promises(frame):
    np.testing.assert_allclose(composite_layers(frame, frame.layers), frame.plate[..., :3], atol=2e-3)
    is_empty = ~np.any([layer.whole.any(2) for layer in frame.layers.values()], axis=0)
    assert np.array_equal(frame.clean[is_empty], frame.plate[..., :3][is_empty])


def measure_green_excess(image):
    return float((image[..., 1] - image[..., 0]).max())


@pytest.fixture
def bar_shot(tmp_path):
    """A pan with a bar that is fixed to the frame. Returns the plate, the bar's mask file and the true background."""
    truth, mask = make_pan(6), make_mask(np.s_[:, 40:43])
    plate = write_plate(tmp_path, np.where(mask[..., None] > 0, GREEN, truth))
    return plate, write_image(tmp_path / "bar.png", mask), truth


def test_remove_restores_background_and_changes_nothing_outside_margins(bar_shot, tmp_path, monkeypatch):
    plate, bar, truth = bar_shot
    model_names, run_batch = set(), Network.run_batch
    monkeypatch.setattr(
        Network, "run_batch", lambda network, *feeds: model_names.add(network.path.stem) or run_batch(network, *feeds)
    )
    omnimatte.remove(plate, None, tmp_path / "out", erase=bar, erase_grow=1, erase_feather=2, device="cpu", **FAST)
    assert model_names == {"fusion"}
    for index in (0, 3):
        clean = read_image(tmp_path / f"out/remove.{index + 1:04d}.exr")[..., :3]
        is_changed = (clean != read_image(plate / f"f.{index + 1}.exr")).any((0, 2))
        assert np.flatnonzero(is_changed).tolist() == [*range(37, 46)]
        assert np.abs(clean - truth[index])[:, 40:43].mean() < 0.01


def test_chunks_and_update_have_pixels_of_full_split(bar_shot, tmp_path):
    plate, bar, _ = bar_shot
    spot = write_image(tmp_path / "spot.png", make_mask(np.s_[20:30, 70:80]))
    arguments = {"erase": {None: bar, ("spot", 2): spot}, "erase_feather": 3, **FAST}
    assert omnimatte.split(plate, None, tmp_path / "full", **arguments).layers == ["erase", "spot"]
    expected = read_pixel_bytes(tmp_path / "full")
    frame = read_frame(tmp_path / "full/layers.0004.exr")
    assert_format_promises(frame)
    assert (frame.layers["erase"].core[:, 40:43, 3] == 1).all() and measure_green_excess(frame.clean) < 0.02

    omnimatte.split(plate, None, tmp_path / "farm", analyse_only=True, **arguments)
    for frame_range in ((4, 6), (1, 3)):
        omnimatte.split(plate, None, tmp_path / "farm", analysed=True, render=frame_range, **arguments)
    assert read_pixel_bytes(tmp_path / "farm") == expected
    omnimatte.split(plate, None, tmp_path / "farm", update=(3, 4), **arguments)
    assert read_pixel_bytes(tmp_path / "farm") == expected

    write_image(spot, make_mask(np.s_[44:54, 70:80]))
    omnimatte.split(plate, None, tmp_path / "farm", update=(4, 4), **arguments)
    alpha = read_frame(tmp_path / "farm/layers.0004.exr").layers["spot"].core[..., 3]
    assert alpha[49, 67] == 1 and not alpha[:35].any()


def write_wire_shot(directory):
    """A red block with a shadow walks through a pan, behind a green wire that is fixed to the frame."""
    plates, masks, wire = make_pan(6), [], make_mask(np.s_[:, 50:52])
    for index, plate in enumerate(plates):
        masks.append(make_mask(np.s_[12:40, 14 + 8 * index : 30 + 8 * index]))
        plate[36:44, 14 + 8 * index : 46 + 8 * index] *= 0.4
        plate[masks[-1] > 0], plate[wire > 0] = (0.7, 0.06, 0.05), GREEN
    mask_directory = write_sequence(directory / "masks", masks)
    return write_plate(directory, plates), {"block": mask_directory}, write_image(directory / "wire.png", wire)


def test_shape_in_front_of_object_leaves_its_layer(tmp_path):
    plate, masks, wire = write_wire_shot(tmp_path)
    result = omnimatte.split(plate, masks, tmp_path / "out", erase=wire, order=["block", "erase"], **FAST)
    assert result.layers == ["block", "erase"]
    frame = read_frame(result.files[5])
    assert_format_promises(frame)
    without_wire = composite_layers(frame, ["block"])
    assert measure_green_excess(without_wire) < 0.02
    np.testing.assert_allclose(without_wire[24, 50], (0.7, 0.06, 0.05), atol=0.05)

    result = omnimatte.split(plate, masks, tmp_path / "out", erase={"block": wire}, render=(1, 1), **FAST)
    frame = read_frame(result.files[1])
    assert_format_promises(frame)
    assert result.layers == ["block"] and (frame.layers["block"].core[:, 50:52, 3] == 1).all()
    assert measure_green_excess(frame.clean) < 0.02


@pytest.mark.parametrize("protect", [[], ["block"]])
def test_remove_erases_beside_objects_and_keeps_protected_ones(tmp_path, protect):
    plate, masks, wire = write_wire_shot(tmp_path)
    omnimatte.remove(plate, masks, tmp_path / "out", erase=wire, protect=protect, frames=(5, 5), **FAST)
    clean = read_image(tmp_path / "out/remove.0005.exr")[..., :3]
    assert measure_green_excess(clean[40:]) < 0.02
    assert np.array_equal(clean[12:40, 46:62], read_image(plate / "f.5.exr")[12:40, 46:62]) == bool(protect)


def test_tracked_shape_follows_background_is_replaced_by_later_key_and_stops_at_cut(tmp_path):
    plate = write_plate(tmp_path, [*make_pan(6), *(make_pan(2, seed=8) ** 3 * 60)])
    first = write_image(tmp_path / "first.png", make_mask(np.s_[10:20, 50:60]) + make_mask(np.s_[40:50, 50:60]))
    redrawn = write_image(tmp_path / "redrawn.png", make_mask(np.s_[14:24, 42:52]))
    result = omnimatte.split(plate, None, tmp_path / "out", erase={2: first, 4: redrawn}, **FAST)
    alphas = {frame: read_frame(path).layers["erase"].core[..., 3] for frame, path in result.files.items()}
    expected_masks = {
        1: make_mask(np.s_[10:20, 54:64]) + make_mask(np.s_[40:50, 54:64]),
        6: make_mask(np.s_[14:24, 34:44]) + make_mask(np.s_[40:50, 34:44]),
    }
    for frame, expected in expected_masks.items():
        assert alphas[frame][expected > 0].min() > 0.5 and not alphas[frame][dilate(expected, 1) == 0].any()
    assert not alphas[7].any() and not alphas[8].any()


def test_thin_shape_over_moving_thing_does_not_show_scene_behind_it():
    background, mask = make_pan(1)[0], make_mask(np.s_[:, 40:42])
    truth = np.where(make_mask(np.s_[20:44, 20:70])[..., None] > 0, np.float32([0.7, 0.06, 0.05]), background)
    plate, zeros = np.where(mask[..., None] > 0, GREEN, truth), np.zeros_like(mask)
    unpainted = erasure.Erasure(mask == 0, mask, zeros + 1)
    erased = erasure.replace_shapes(plate, Background(background, zeros, zeros), unpainted, zeros, zeros, 1)
    np.testing.assert_allclose(erased[28:36], truth[28:36], atol=0.03)
    np.testing.assert_allclose(erased[:8], truth[:8], atol=0.01)


def test_painted_background_fills_shape_up_to_its_boundary():
    plate, mask = make_pan(1)[0], make_mask(np.s_[20:40, 30:50])
    paint, zeros = np.full_like(plate, GREEN), np.zeros_like(mask)
    painted = erasure.Erasure(mask == 0, mask, zeros)
    erased = erasure.replace_shapes(plate, Background(paint, zeros, zeros), painted, zeros, zeros, 1)
    np.testing.assert_allclose(erased, np.where(mask[..., None] > 0, paint, plate), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_margins_cover_grown_shape_and_end_at_their_sum(seed):
    rng = np.random.default_rng(seed)
    mask, (grow, feather) = np.float32(rng.random((HEIGHT, WIDTH)) > 0.999), rng.uniform(0, 20, 2)
    distance = cv2.distanceTransform(np.uint8(mask == 0), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    alpha = EraseMargins(grow, feather).apply_to(mask)
    assert np.array_equal(alpha == 1, distance <= grow) and np.array_equal(alpha > 0, distance <= grow + feather)


def test_shape_is_equal_in_each_format(tmp_path):
    plate, mask = write_plate(tmp_path, make_pan(1)), make_mask(np.s_[:, 5:6]) + make_mask(np.s_[20:40, 30:60])
    zeros, two_greys = np.zeros_like(mask), mask * np.where(np.arange(WIDTH) < 10, 1, 0.4)
    paths = [
        write_image(tmp_path / "black_paint.png", np.dstack([zeros, zeros, zeros, mask])),
        write_image(tmp_path / "two_greys.png", two_greys),
        write_image(tmp_path / "roto.exr", mask[:40, 5:60], "half", (5, 0), (0, 0, WIDTH, HEIGHT), ["A"]),
    ]
    inputs = Inputs(plate, None, erase=paths)
    inputs.scan_masks(Progress())
    for shape in inputs.overrides.shapes:
        assert np.array_equal(shape.masks.read_union(1)[:40], mask[:40])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.png", (None, "a.png")),
        ("-3=a.png", (-3, "a.png")),
        ("sign=a.png", ("sign", "a.png")),
        ("sign=12=a.png", (("sign", 12), "a.png")),
        ("7=b.png", (None, "7=b.png")),
        ("./a=m.#.png", (None, "a=m.#.png")),
        ("sign=./7=m.#.png", ("sign", "7=m.#.png")),
        ("sign=7=b.png", ("sign", "7=b.png")),
        ("sign=12=7=b.png", (("sign", 12), "7=b.png")),
        ("12=take=2/m.#.png", (12, "take=2/m.#.png")),
        ("sign=take=2/m.#.png", ("sign", "take=2/m.#.png")),
        ("sign=12=take=2/m.#.png", (("sign", 12), "take=2/m.#.png")),
    ],
)
def test_equals_sign_in_existing_path_separates_nothing(tmp_path, monkeypatch, text, expected):
    monkeypatch.chdir(tmp_path)
    Path("take=2").mkdir()
    Path("7=b.png").touch()
    assert options.Retouching(erase=[text]).keywords["erase"] == [(expected[0], Path(expected[1]))]


@pytest.mark.parametrize(
    ("make_options", "message"),
    [
        (lambda shape: {"erase": shape, "erase_grow": float("nan")}, "--erase-grow nan"),
        (lambda shape: {"erase": shape, "erase_feather": -1}, "--erase-feather -1"),
        (lambda shape: {"erase": shape, "fill_seed": -1}, "--fill-seed -1"),
        (lambda shape: {"erase": {9: shape}}, "the analysed frames are 1-6"),
        (lambda shape: {"erase": {"clean": shape}}, "reserved"),
        (lambda shape: {"erase": shape, "include": shape}, "there is none"),
        (lambda shape: {"erase": shape, "order": ["wire"]}, "no layer 'wire'"),
        (lambda shape: {"erase": shape, "exclude": {"name": shape}}, "takes no layer name"),
        (lambda _: {}, "nothing to --erase"),
    ],
)
def test_bad_options_are_rejected(bar_shot, tmp_path, make_options, message):
    with pytest.raises(InputError, match=message):
        omnimatte.split(bar_shot[0], None, tmp_path / "out", **make_options(bar_shot[1]))
    assert not list(tmp_path.glob("out/*.exr"))


def test_farm_job_repeats_shapes_and_fill_options(bar_shot, tmp_path):
    shape_options = ["--erase=sign=2=bar.png", "--exclude=3=bar.png", "--fill-source=bar.png", "--erase-grow=1.5"]
    run_cli("farm", "plate", *shape_options, "--fill-seed=4", "--handles=0", "-o", "out", cwd=tmp_path, check=True)
    template, values = (json.loads((tmp_path / f"out/job/{name}.json").read_text()) for name in ("template", "values"))
    command = " ".join(template["steps"][1]["script"]["actions"]["onRun"]["args"])
    for name, value in values.items():
        command = command.replace(f"{{{{Param.{name}}}}}", Path(value).name)
    assert {*shape_options, "--fill-seed=4", "--handles=0"} <= set(command.split())


def test_default_handles_end_where_plate_or_masks_do(tmp_path):
    plate, masks = write_small_shot(tmp_path, frame_count=40)
    assert Inputs(plate, masks, (30, 31), handles=None).plate.handle_counts == (24, 9)
    assert Inputs(plate, masks, (30, 31), handles=None, handle_frames=range(28, 33)).plate.handle_counts == (2, 1)
    for frame in range(1, 27):
        (masks / f"frame.{frame:04d}.png").unlink()
    write_image(plate / "frame.0034.png", np.zeros((8, 8, 3)))
    assert Inputs(plate, masks, (30, 31), handles=None).plate.handle_counts == (3, 2)


def test_split_without_recorded_handle_counts_resumes_and_updates_without_handles(bar_shot, tmp_path):
    plate, bar, _ = bar_shot
    output_directory, manifest_path = tmp_path / "out", tmp_path / "out/.omnimatte/split.json"

    def split_range(**extra_options):
        omnimatte.split(plate, None, output_directory, erase=bar, frames=(3, 4), **FAST, **extra_options)
        return json.loads(manifest_path.read_text())["committed"]["plate_options"]

    split_range(handles=0)
    expected, manifest = read_pixel_bytes(output_directory), json.loads(manifest_path.read_text())
    del manifest["committed"]["plate_options"]["handle_counts"]
    manifest_path.write_text(json.dumps(manifest))
    (output_directory / "layers.0004.exr").unlink()
    assert split_range()["handles"] == 0 and read_pixel_bytes(output_directory) == expected
    assert split_range(update=(3, 3))["handle_counts"] == [0, 0]
    assert split_range()["handle_counts"] == [2, 2]
