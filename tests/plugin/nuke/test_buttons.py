"""The buttons, with the real gizmos and the real engine, against the mock of NUKE."""

from pathlib import Path

import numpy as np
import pytest
from in_process import run_command
from support import SPECIAL_CHARACTERS, Furball, read_frame, read_image, run_cli, write_gradient_image

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

from expressions import evaluate_knob
from mock_nuke import make_footage
from nuke_session import (
    EFFECT_CASES,
    FRAME,
    assert_break_out_rebuilds_plate,
    assert_effect_matches_command,
    assert_views_match_file,
    create_split_node,
    get_result_directory,
    render_rgba,
    set_knobs,
    start_nuke,
)


@pytest.fixture
def session(scene, tmp_path):
    with start_nuke(tmp_path) as nuke:
        yield nuke, create_split_node(nuke, scene)


def make_fur_footage(fur, alphas):
    return make_footage(lambda frame: np.float32(np.dstack([fur.plates[frame - 1001], alphas[frame - 1001]])))


class TestAfterSplit:
    @pytest.fixture(scope="class")
    @staticmethod
    def split_session(scene, tmp_path_factory):
        with start_nuke(tmp_path_factory.mktemp("nuke")) as nuke:
            node = create_split_node(nuke, scene)
            node.press("split")
            assert not nuke.messages
            yield nuke, node, get_result_directory(node)

    def test_split_writes_only_layers_and_restores_script_state(self, split_session):
        nuke, node, directory = split_session
        assert directory == nuke.script.path.parent / "omnimatte" / "comp_v1" / node.name() / "v001"
        assert sorted(path.name for path in directory.iterdir()) == [f"layers.{n}.exr" for n in range(1001, 1009)]
        assert nuke.script.proxy and nuke.progress == sorted(nuke.progress) and nuke.progress[-1] > 20
        for write_name in ("WritePlate", "WriteMask"):
            assert evaluate_knob(node.data.children[write_name], "disable", FRAME) == [1]

    def test_each_view_shows_its_part(self, split_session, scene):
        _, node, directory = split_session
        assert_views_match_file(node)
        stored = read_frame(directory / f"layers.{FRAME}.exr")
        assert stored.plate[..., :3] == pytest.approx(scene.plates[3], abs=1e-3)
        assert np.abs(stored.layers["back"].core[..., 3] - scene.alphas[3]["back"]).mean() < 0.005

    def test_break_out_tree_rebuilds_plate(self, split_session):
        assert_break_out_rebuilds_plate(*split_session[:2])

    def test_corner_pin_moves_current_frame_with_camera(self, split_session):
        nuke, node, directory = split_session
        node.press("export_track")
        corner_pin = nuke.pasted["OmnimatteTrack"]
        current, later = (read_frame(directory / f"layers.{frame}.exr").clean for frame in (FRAME, 1008))
        corner_pin.inputs = [make_footage(lambda frame: np.pad(current, [(0, 0), (0, 0), (0, 1)]))]
        ratio = render_rgba(corner_pin, 1008)[:, :300, :3] / later[:, :300]
        assert np.abs(ratio - 1).mean() < 0.08  # the exposure drifts by 0.055

    @pytest.mark.parametrize("gizmo", EFFECT_CASES)
    def test_effect_matches_command_in_any_view(self, split_session, gizmo, tmp_path):
        nuke, node, _ = split_session
        node["view"].setValue("matte")
        assert np.array_equal(render_rgba(nuke.create(f"Omnimatte{gizmo}", node)), render_rgba(node))
        assert_effect_matches_command(nuke, node, gizmo, tmp_path)


@pytest.mark.usefixtures("persistent_splits")
def test_second_split_keeps_first_version_and_reloads_effects(session):
    nuke, node = session
    set_knobs(node, input_range=False, first=1003, last=1005, rounds=1, handles=0)
    node.press("split")
    effect, node_directory = nuke.create("OmnimatteRemove", node), get_result_directory(node).parent
    effect.press("load")
    node["name3"].setValue("dog")
    node.press("split")
    assert {effect[f"layer{slot}"].value() for slot in (1, 2, 3)} == {"front", "dog", "none"} and "dog" in nuke.layers
    assert [len(list(version.iterdir())) for version in node_directory.glob("v*")] == [3, 3] and not nuke.messages


@pytest.mark.parametrize("percent", [-1, 16])
def test_cancel_leaves_no_version_and_shows_no_dialog(session, percent, scene):
    nuke, node = session
    nuke.cancel_above_percent = percent
    node.press("split")
    assert not nuke.messages and not list(nuke.script.path.parent.rglob("v0*"))
    assert np.array_equal(render_rgba(node)[..., :3], np.float32(scene.plates[3]))


@pytest.mark.parametrize(
    ("knobs", "expected"),
    [
        ({"folder": f"/shots/{SPECIAL_CHARACTERS}"}, "the characters $ [ ]"),
        ({"folder": "[exit]"}, "the characters [ ]"),
        ({"name1": "left"}, "reserved"),
        ({"name1": "<b>"}, "'&lt;b&gt;'"),
        ({"order": "back [exit]"}, "no layer '[exit]'"),
        ({"detail": 0.1}, "from 0.5 to 2"),
        ({"jobs": -1}, "jobs is -1"),
        ({"input_range": False, "last": 5}, "ends before it starts"),
    ],
)
def test_invalid_knob_shows_dialog_before_any_work(session, knobs, expected):
    nuke, node = session
    set_knobs(node, **knobs)
    node.press("split")
    assert [expected in message for message in nuke.messages] == [True] and not nuke.script.path.parent.exists()


@pytest.mark.usefixtures("persistent_splits")
def test_empty_roto_over_plate_is_reported_as_empty_mask(session, scene):
    nuke, node = session
    node.setInput(1, make_footage(lambda frame: np.pad(scene.plates[0], [(0, 0), (0, 0), (0, 1)])))
    node.press("split")
    assert nuke.messages == ["Omnimatte: masks/front: the mask is empty on every frame"]


def test_error_is_raised_without_gui(session):
    nuke, node = session
    nuke.GUI, nuke.script.path = False, "Root"
    with pytest.raises(Exception, match="Save the script"):
        node.press("split")


def test_preset_is_saved_from_node(session, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    nuke, node = session
    nuke.getInput = lambda question, default: "My shot"
    node["rounds"].setValue(5)
    node.press("save_preset")
    assert (node["preset"].value(), node["rounds"].value()) == ("My shot", 0)
    assert "From draft, rounds=5" in run_cli("presets").stdout


@pytest.mark.parametrize("mode", ["matte from mask", "matte from trimap"])
@pytest.mark.usefixtures("persistent_splits")
def test_matte_is_shown_in_any_view(session, mode):
    nuke, node = session
    node["mode"].setValue(mode)
    node.press("split")
    assert "A matte takes one mask" in nuke.messages.pop()
    fur = Furball(8)
    source = make_fur_footage(fur, fur.masks if mode.endswith("mask") else np.divide(fur.trimaps, 255))
    node = nuke.create("Omnimatte", source, source, mode=mode, view="effects")
    node.press("split")
    assert not nuke.messages and fur.compute_relative_error(render_rgba(node), 3) < 0.5
    black = make_footage(lambda frame: np.zeros((90, 160, 4), np.float32))
    effect = nuke.create("OmnimatteReplaceBackground", node, black, placement="frame")
    effect.press("load")
    assert np.array_equal(render_rgba(effect)[..., :3], render_rgba(node)[..., :3]) and effect["matted"].value()
    node.press("break_out")
    assert nuke.messages == ["Omnimatte: Split the shot first"]


@pytest.mark.usefixtures("persistent_splits")
def test_background_of_a_matte_follows_the_camera_and_a_fixed_one_stays_fixed(session, tmp_path):
    nuke, split_node = session
    node = nuke.create("Omnimatte", *split_node.sources[:2], mode="matte from mask", input_range=False, first=1003)
    set_knobs(node, last=1005, jobs=1)
    node.press("split")
    background_path = write_gradient_image(tmp_path / "new.exr")
    background = nuke.create("Read", file=background_path)
    tracked, fixed = (nuke.create("OmnimatteReplaceBackground", node, background) for _ in range(2))
    fixed["placement"].setValue("frame")
    for effect in (tracked, fixed):
        effect.press("load")
    (plate_directory,) = nuke.script.path.parent.rglob("inputs/plate")
    options = [f"--background={background_path}", f"--plate={plate_directory}", "--jobs=1"]
    run_command("effect", "replace-background", get_result_directory(node), *options, "-o", tmp_path / "out")
    expected, fixed_image = read_image(tmp_path / "out" / "replace-background.1005.exr"), render_rgba(fixed, 1005)
    assert np.abs(render_rgba(tracked, 1005) - expected).mean() < 0.2 * np.abs(fixed_image - expected).mean()

    fixed["placement"].setValue("camera")  # as 0.14.0 saved a background behind a matte
    node.press("split")
    assert np.array_equal(render_rgba(fixed, 1005), fixed_image) and not tracked["matted"].value() and not nuke.messages


@pytest.mark.usefixtures("persistent_splits")
def test_matte_uses_key_trimaps_and_edge_width(session, sam_directory, monkeypatch):
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    nuke, fur = session[0], Furball(8)
    source = make_fur_footage(fur, [trimap / 255 * (index in (0, 6)) for index, trimap in enumerate(fur.trimaps)])
    node = nuke.create("Omnimatte", source, source, mode="matte from trimap", key1=True, key_frames1="1007")
    errors = []
    for edge_width in (0, 0.25):
        node["edge_width"].setValue(edge_width)
        node.press("split")
        errors.append(fur.compute_relative_error(render_rgba(node), 3))
    assert not nuke.messages and errors[0] < 0.5 and errors[0] != errors[1]


@pytest.mark.usefixtures("persistent_splits")
def test_overrides_reach_fit_and_its_split(session, scene):
    nuke, node = session
    right_matte = np.zeros((176, 320, 4), np.float32)
    right_matte[:, 260:] = 1
    tinted_clean = np.dstack([scene.clean_plates[0], np.zeros((176, 320))])
    tinted_clean[90:110, 190:215, 1] = 0.6  # behind the front figure
    sources = {
        "cleanframe": lambda frame: np.float32(tinted_clean) * (frame == 7),
        "exclude": lambda frame: right_matte,
        "include3": lambda frame: right_matte[:, ::-1],
    }
    for name, get_pixels in sources.items():
        nuke.selection = [node, make_footage(get_pixels)]
        node["overrule"].setValue(name)
        node.press("connect")
    set_knobs(node, input_range=False, last=1003, handles=0, clean_frame=7, order="front back", minutes=0.01)
    node.press("fit")
    assert not nuke.messages and nuke.progress == sorted(nuke.progress)
    directory = get_result_directory(node)
    stored = read_frame(directory / "layers.1001.exr")
    assert stored.names == ["front", "back"] and (directory / "shot.onnx").exists()
    assert stored.clean[100, 200, 1] > 0.4 and not stored.layers["front"].whole[:, 260:].any()


@pytest.mark.usefixtures("persistent_splits")
def test_box_is_previewed_and_becomes_layer(session, scene, sam_directory, monkeypatch):
    nuke, connected_node = session
    node = nuke.create("Omnimatte", connected_node.input(0), subject="hero", preset="draft")
    set_knobs(node, input_range=False, first=FRAME, last=FRAME + 1, handles=0)
    node.press("add_box")
    node.press("split")
    assert "the selection model is missing" in nuke.messages.pop() and not nuke.script.path.parent.exists()
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    expected = scene.alphas[3]["front"] > 0.5
    rows, columns = np.nonzero(expected[::-1])
    node["box1"].setValue([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    node.press("preview")
    is_tinted = render_rgba(node)[..., 2] > 0.16
    assert not nuke.messages and is_tinted[expected].mean() > 0.8
    assert np.array_equal(render_rgba(node, FRAME + 1)[..., :3], np.float32(scene.plates[4]))
    node.press("split")
    node["view"].setValue("core")
    assert not nuke.messages and np.abs(render_rgba(node)[..., 3] - expected).sum() < 0.25 * expected.sum()


def test_points_use_top_left_origin_and_rows_are_reused(session):
    from omnimatte_plugin.in_nuke import marks

    nuke, node = session
    for button in ("add_click", "add_exclude_click"):
        node.press(button)
    node["point2"].setValue([10, 6])
    assert [mark.format_argument(Path()) for mark in marks.read_marks(node)] == [
        "--click=obj1=1004:160.0,88.0",
        "--exclude-click=obj1=1004:10.0,170.0",
    ]
    set_knobs(node, point1_kind="off", subject="front")
    node.press("add_click")
    assert node["point1_name"].value() == "front"
    node.press("split")
    assert "front has both a mask and a click" in nuke.messages.pop()
