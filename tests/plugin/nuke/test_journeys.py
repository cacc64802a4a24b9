"""Whole workflows, from a first try to the farm, against the mock of NUKE."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from in_process import run_command
from support import read_exr_parts, read_frame, read_image, read_pixel_bytes

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

from mock_nuke import make_footage
from nuke_session import FRAME, create_split_node, get_result_directory, render_rgba, set_knobs, start_nuke
from stock_nodes import render_node

pytestmark = pytest.mark.usefixtures("persistent_splits")
RIGHT_MATTE = np.pad(np.ones((176, 60, 4), np.float32), ((0, 0), (260, 0), (0, 0)))


@pytest.fixture
def session(scene, tmp_path):
    with start_nuke(tmp_path) as nuke:
        node = create_split_node(nuke, scene)
        node["detail"].setValue(0.5)
        yield nuke, node
        assert not nuke.messages


def get_stale_text(node):
    node.nuke.run_callbacks("updateUI", node)
    node.nuke.run_until_idle()
    return node["stale"].value()


def select_front_by_click(node, sam_directory, monkeypatch):
    """Replace the Roto of the front figure by a click. The back figure keeps its Roto."""
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    node.setInput(1, None)
    node["subject"].setValue("front")
    node.press("add_click")
    node["point1"].setValue([170, 176 - 85])


def test_click_try_split_and_update_give_consistent_frames(session, sam_directory, monkeypatch, tmp_path):
    nuke, node = session
    select_front_by_click(node, sam_directory, monkeypatch)
    node.press("this_frame")
    tried = read_pixel_bytes(get_result_directory(node))
    assert list(tried) == [f"layers.{FRAME}.exr"] and "Trying" in node["status"].value()
    node.press("split")
    first = get_result_directory(node)
    assert (
        tried.items() < read_pixel_bytes(first).items()
        and not list(first.parent.glob("try*"))
        and not get_stale_text(node).strip()
    )
    assert read_frame(first / "layers.1003.exr").layers["front"].fx[:, 260:].any()

    node.setInput(10, make_footage(lambda frame: RIGHT_MATTE))
    assert "Out of date" in get_stale_text(node)
    nuke.renders.clear()
    nuke.busy_count = 2
    set_knobs(node, update_first=1002, update_last=1006)
    node.press("update")
    second = get_result_directory(node)
    assert nuke.renders == [(name, 1002, 1006) for name in ("plate", "back", "exclude")]
    linked_frames = [path.name[7:11] for path in sorted(first.iterdir()) if path.samefile(second / path.name)]
    assert linked_frames == ["1001", "1007", "1008"] and second.name == "v002" and not get_stale_text(node).strip()
    assert not read_frame(second / "layers.1003.exr").layers["front"].fx[:, 260:].any()
    effect = nuke.create("OmnimatteRemove", node)
    effect.press("load")
    run_command("effect", "remove", second, "-o", tmp_path / "removed")
    assert np.abs(render_rgba(effect) - read_image(next(tmp_path.glob(f"removed/*{FRAME}.exr")))).max() < 0.002

    node["sensitivity"].setValue(4)
    node.press("this_frame")
    changed = read_pixel_bytes(get_result_directory(node)).items() - read_pixel_bytes(second).items()
    assert [name for name, _ in changed] == [f"layers.{FRAME}.exr"] and effect[
        "loaded"
    ].value() == get_result_directory(node).as_posix()
    node.press("discard_try")
    assert get_result_directory(node) == second and "settings have" in get_stale_text(node)
    node["name3"].setValue("dog")
    node.press("update")
    assert "press Split" in nuke.messages.pop()


def test_farm_result_is_loaded_and_equals_local_split(session, sam_directory, monkeypatch):
    nuke, node = session
    monkeypatch.setattr("omnimatte_plugin.in_nuke.nuke_api.FARM_POLL_SECONDS", 0.05)
    select_front_by_click(node, sam_directory, monkeypatch)
    set_knobs(node, input_range=False, first=1003, last=1005, handles=1)
    node.press("farm")  # this job is abandoned
    node.press("farm")
    node.press("pick_up")
    assert "has not finished" in nuke.messages.pop()
    (job,) = nuke.script.path.parent.rglob("v002/job")
    assert "selection_" not in (job / "values.json").read_text()
    arguments = [
        Path(sys.executable).with_name("openjd"),
        "run",
        job / "template.json",
        "-p",
        f"file://{job}/values.json",
    ]
    subprocess.run(arguments, check=True, capture_output=True)
    deadline = time.monotonic() + 60
    while nuke.main_thread_calls.empty():
        assert time.monotonic() < deadline, "the node did not notice the farm's frames"
        time.sleep(0.05)
    nuke.run_until_idle()
    assert get_result_directory(node) == job.parent and node["layer"].values() == ["back", "front"]
    node.press("split")
    assert read_pixel_bytes(get_result_directory(node)) == read_pixel_bytes(job.parent)


def test_split_with_handles_resumes_and_passes_other_channels_through(session, scene):
    nuke, node = session
    node.input(0).layers = {"depth": RIGHT_MATTE}
    set_knobs(node, input_range=False, first=1002, last=1004, handles=2)
    nuke.cancel_above_percent = 40
    node.press("split")
    tracked = {path: path.stat().st_mtime_ns for path in nuke.script.path.parent.rglob("track_step.*")}
    nuke.cancel_above_percent = 100
    node.press("split")
    assert len(tracked) == 6 and tracked == {path: path.stat().st_mtime_ns for path in tracked}
    assert nuke.renders[0] == ("plate", 1001, 1006) and len(read_pixel_bytes(first := get_result_directory(node))) == 3

    node["view"].setValue("clean")
    effect = nuke.create("OmnimatteRemove", node)
    effect.press("load")
    assert render_node(node.data, FRAME).layers["depth"] is RIGHT_MATTE
    for output in (node, effect):
        assert np.array_equal(render_rgba(output, 1006)[..., :3], np.float32(scene.plates[5]))

    node.input(1).script = "xpos 5\nselected true\n"
    assert not get_stale_text(node).strip()
    node.input(1).script += "curves {moved}"
    assert "inputs have" in get_stale_text(node)
    node.press("split")
    assert (
        all(path.samefile(get_result_directory(node) / path.name) for path in first.iterdir())
        and get_result_directory(node) != first
    )


def test_uncertain_frames_are_listed_and_next_goes_to_them(session, scene):
    nuke, node = session
    noise = np.random.default_rng(0).uniform(0.02, 0.9, (8, 22, 40, 4)).astype(np.float32).repeat(8, 1).repeat(8, 2)
    node.setInput(0, make_footage(lambda frame: noise[0]))
    node.setInput(1, make_footage(lambda frame: np.roll(RIGHT_MATTE, -100, 1)))
    node.setInput(3, None)
    set_knobs(node, input_range=False, first=1006, last=1007, handles=0)
    node.press("split")
    node.press("next_doubt")
    assert node["doubts"].value() == "all frames: invented" and nuke.current_frame in (1006, 1007)
    assert (node["update_first"].value(), node["update_last"].value()) == (1006, 1007)

    node["view"].setValue("uncertainty")
    stored = read_exr_parts(get_result_directory(node) / f"layers.{nuke.current_frame}.exr")
    clean, uncertainty, view = (
        stored["clean"][1],
        stored["uncertainty"][1][..., 0],
        render_rgba(node, nuke.current_frame),
    )
    assert np.array_equal(view[..., 3], uncertainty) and np.array_equal(
        (view[..., :3] != clean).any(2), uncertainty > 0
    )
    left, bottom, right, top = (int(node["check_box"].getValueAt(0, index)) for index in range(4))
    assert node["check_box"].visible() and uncertainty[::-1][bottom:top, left:right].max() == uncertainty.max() > 0.5


def test_protect_object_only_key_mask_and_painted_frames_reach_split(session, scene, sam_directory, monkeypatch):
    nuke, node = session
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    set_knobs(node, input_range=False, first=1003, last=1005, handles=0)
    set_knobs(node, protect="back", object_only=True, key1=True, key_frame1=1003)
    for nuke.current_frame in (1005, FRAME):
        node.press("paint")
    assert np.array_equal(render_rgba(node.input(9)), node.input(0).pixels(FRAME))
    green = np.float32([0.1, 0.7, 0.1, 1])
    node.input(9).data.draw = lambda frame: green * (scene.alphas[frame - 1001]["front"][..., None] > 0)
    node.press("split")
    assert {("front", 1003, 1003), ("clean", 1004, 1005)} < set(nuke.renders)
    frame, front_mask = read_frame(get_result_directory(node) / f"layers.{FRAME}.exr"), scene.alphas[3]["front"] > 0.99
    assert frame.names == ["front"] and np.median(frame.clean[front_mask][:, 1]) > 0.5
    assert frame.layers["front"].core[front_mask][:, 3].mean() > 0.9 and not frame.layers["front"].fx[:, 260:].any()


def test_clean_patch_applies_only_inside_its_alpha(session, scene):
    _, node = session
    patch = np.zeros((176, 320, 4), np.float32)
    patch[60:140, 130:215] = np.dstack([scene.clean_plates[3], np.ones((176, 320))])[60:140, 130:215]
    patch[80:95, 165:175, 1] = 0.7
    node.setInput(9, make_footage(lambda frame: patch))
    set_knobs(node, input_range=False, first=1003, last=1005, handles=0, clean_frame=FRAME)
    node.press("split")
    clean = read_frame(get_result_directory(node) / f"layers.{FRAME}.exr").clean
    assert clean[87, 170, 1] > 0.5 and clean[scene.alphas[3]["back"] > 0.99].mean() > 0.1


def test_node_saved_by_first_release_is_upgraded(session, scene):
    nuke, node = session
    set_knobs(node, input_range=False, first=1003, last=1005, handles=0)
    node.press("split")
    saved_path = Path(__file__).with_name("first-release.gizmo")
    old = nuke.create("Omnimatte", *node.sources, saved_path=saved_path, view="clean")
    old["layer"].setValues(node["layer"].values())
    for name in set(old.knobs()) & set(node.knobs()) - {"view", "controls"}:
        if old[name].Class() not in ("Tab_Knob", "PyScript_Knob"):
            old[name].setValue(node[name].value())
    name, downstream, before = old.name(), nuke.create("OmnimatteRemove", old), render_rgba(old)
    assert old.knob("mode") is None
    old.press("break_out")
    new = nuke.nodes[name]
    assert new is not old and downstream.input(0) is new and new.sources == [*node.sources] and not any(old.sources)
    assert np.array_equal(render_rgba(new), before) and (new["handles"].value(), new["name3"].value()) == (0, "back")
    new.press("split")
    assert nuke.nodes[name] is new and read_pixel_bytes(get_result_directory(new)) == read_pixel_bytes(
        get_result_directory(node)
    )
