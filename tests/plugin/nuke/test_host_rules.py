"""The node under the rules of NUKE's reader, paste, callbacks and licences, and of Windows's file system."""

import json
import shlex
import shutil
import struct
import sys

import numpy as np
import pytest
from omnimatte_plugin.launcher import Job
from support import read_frame, read_image

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

import read_node
from mock_nuke import make_footage
from nuke_session import (
    EFFECT_CASES,
    FRAME,
    assert_break_out_rebuilds_plate,
    assert_effect_matches_command,
    assert_views_match_file,
    create_split_node,
    get_result_directory,
    load_saved_node,
    render_rgba,
    set_knobs,
    start_nuke,
)

pytestmark = pytest.mark.usefixtures("persistent_splits")
THREE_FRAMES = {"input_range": False, "first": 1003, "last": 1005, "handles": 0, "detail": 0.5, "edges": "rough"}


@pytest.fixture
def session(scene, tmp_path):
    with start_nuke(tmp_path) as nuke:
        node = create_split_node(nuke, scene)
        set_knobs(node, **THREE_FRAMES)
        yield nuke, node
        assert not nuke.messages


def assert_clean_view_matches_file(node):
    node["view"].setValue("clean")
    stored = read_frame(get_result_directory(node) / f"layers.{FRAME}.exr")
    assert np.array_equal(render_rgba(node)[..., :3], stored.clean)


class TestAfterSplit:
    @pytest.fixture(scope="class")
    @staticmethod
    def split_session(scene, tmp_path_factory):
        with start_nuke(tmp_path_factory.mktemp("nuke")) as nuke:
            node = create_split_node(nuke, scene)
            set_knobs(node, **THREE_FRAMES, order="back front")
            node.press("split")
            assert not nuke.messages
            yield nuke, node

    @pytest.fixture(scope="class")
    @staticmethod
    def stored_pattern(split_session, tmp_path_factory):
        """The layers as 0.12.1 wrote them from a NUKE plate: with `nuke/full_layer_names` = 0."""
        directory = tmp_path_factory.mktemp("stored")
        header = read_node.FULL_LAYER_NAMES.encode() + b"\0int\0" + struct.pack("<i", 4)
        for path in get_result_directory(split_session[1]).glob("*.exr"):
            content = path.read_bytes().replace(header + struct.pack("<i", 1), header + struct.pack("<i", 0))
            (directory / path.name).write_bytes(content)
        assert "front_front" in read_node.load_image(directory / f"layers.{FRAME}.exr", ignore_part_names=False).layers
        return (directory / "layers.####.exr").as_posix()

    @staticmethod
    def load_saved_node(nuke, node, pattern):
        """Return a node as 0.12.1 saved it, with the values of `node` and the layers at `pattern`."""
        saved = load_saved_node(nuke, node, "release-0.12.gizmo")
        saved["result"].setValue(pattern)
        return saved

    def test_new_layers_have_their_names_in_a_plain_read(self, split_session):
        path = get_result_directory(split_session[1]) / f"layers.{FRAME}.exr"
        image = read_node.load_image(path, ignore_part_names=False)
        assert {"rgba", "clean", "front", "back_core", "filled"} <= set(image.layers)

    def test_new_node_shows_stored_layers_without_the_plugin(self, split_session, stored_pattern, monkeypatch):
        nuke, node = split_session
        monkeypatch.setattr(nuke, "run_callbacks", lambda *_: None)
        copy = nuke.create("Omnimatte", *node.sources)
        copy.data.knobs |= {name: value for name, value in node.data.knobs.items() if name not in ("name", "layer")}
        copy["result"].setValue(stored_pattern)
        assert_clean_view_matches_file(copy)

    def test_saved_node_shows_stored_layers_on_load(self, split_session, stored_pattern):
        assert_views_match_file(self.load_saved_node(*split_session, stored_pattern))

    def test_saved_node_without_the_jobs_knob_has_the_same_request(self, split_session, stored_pattern):
        from omnimatte_plugin.in_nuke import host, knobs

        nuke, node = split_session
        saved = self.load_saved_node(nuke, node, stored_pattern)
        request = knobs.build_request(host.SESSION, saved)
        assert saved.knob("jobs") is None and request.jobs == 0
        assert request.signature == knobs.read_record(node, knobs.RESULT_KNOB)["signature"]

    def test_saved_node_is_repaired_by_a_button_if_callbacks_are_off(self, split_session, stored_pattern, monkeypatch):
        nuke, node = split_session
        monkeypatch.setattr(nuke, "run_callbacks", lambda *_: None)
        assert_break_out_rebuilds_plate(nuke, self.load_saved_node(nuke, node, stored_pattern))

    @pytest.mark.parametrize("gizmo", EFFECT_CASES)
    def test_effect_on_a_read_of_stored_layers_matches_command(self, split_session, stored_pattern, gizmo, tmp_path):
        nuke, _ = split_session
        read = nuke.create("Read", file=stored_pattern)
        assert_effect_matches_command(nuke, nuke.create("Dot", read), gizmo, tmp_path)

    @pytest.mark.parametrize("button", ["break_out", "export_track"])
    def test_paste_keeps_downstream_links(self, split_session, button):
        nuke, node = split_session
        downstream = nuke.create("Dot", node)
        node.selectOnly()
        node.press(button)
        assert downstream.input(0) is node and not nuke.messages

    def test_upstream_edit_marks_the_result_out_of_date(self, split_session, monkeypatch):
        nuke, node = split_session
        roto = node.input(1)
        for script, is_stale in (("curves {moved}", True), ("", False)):
            monkeypatch.setattr(roto, "script", script)
            nuke.run_callbacks("updateUI", roto)
            nuke.run_until_idle()
            assert ("inputs have changed" in node["stale"].value()) == is_stale


def test_new_result_never_reuses_a_cached_path(session):
    _, node = session
    for button, object_only in (("this_frame", False), ("this_frame", True), ("split", False), ("split", True)):
        node["object_only"].setValue(object_only)
        node.press(button)
        assert_clean_view_matches_file(node)
        if button == "split":
            shutil.rmtree(get_result_directory(node))
        else:
            node.press("discard_try")


def test_inputs_of_a_discarded_try_do_not_reach_a_later_update(session):
    nuke, node = session
    node.press("split")
    plate, inputs_directory = node.input(0), get_result_directory(node).parent / "cache" / node.name() / "inputs"
    expected = {path: read_image(path).tobytes() for path in inputs_directory.rglob("*.exr")}
    node.setInput(0, make_footage(lambda frame: plate.pixels(frame) * np.float32([0.5, 1, 1, 1])))
    node.setInput(10, make_footage(plate.pixels))
    node.press("this_frame")
    node.press("discard_try")
    node.setInput(0, plate)
    node.setInput(10, None)
    set_knobs(node, update_first=1005, update_last=1005)
    node.press("update")
    assert not nuke.messages
    assert {path: read_image(path).tobytes() for path in inputs_directory.rglob("*.exr")} == expected


def test_jobs_reaches_local_commands_but_not_the_farm_or_the_signature(session, monkeypatch):
    nuke, node = session
    commands = []

    def record_and_run(job, subcommand, arguments, *other_arguments):
        commands.append(" ".join([*subcommand, *(option for option in arguments if option.startswith("--jobs"))]))
        return run_persistent_engine(job, subcommand, arguments, *other_arguments)

    run_persistent_engine = Job.run_persistent_engine
    monkeypatch.setattr(Job, "run_engine", record_and_run)
    monkeypatch.setattr(Job, "run_persistent_engine", record_and_run)
    set_knobs(node, jobs=1, update_first=FRAME, update_last=FRAME)
    for button in ("this_frame", "split", "update"):
        node.press(button)
    nuke.create("OmnimatteStrobe", node, jobs=2).press("strobe")
    node["jobs"].setValue(3)
    nuke.run_callbacks("updateUI", node)
    nuke.run_until_idle()
    assert not node["stale"].value().strip()
    node.press("farm")
    node.setInput(3, None)
    node["mode"].setValue("matte from mask")
    node.press("split")
    expected = [*["split --jobs=1"] * 3, "effect strobe --jobs=2", "farm", "matte --jobs=3"]
    assert [command for command in commands if command != "check"] == expected


def test_non_commercial_refuses_a_large_plate_before_rendering(session):
    nuke, node = session
    nuke.env["nc"] = True
    node.setInput(0, make_footage(None, size=(1080, 1920)))
    node.press("split")
    assert "1080x1920" in nuke.messages.pop() and not nuke.renders


class TestOnWindows:
    @pytest.fixture
    def view_node(self, session, tmp_path, monkeypatch):
        """Apply Windows's file rules. Returns a function that views a node, whose Read then holds its file open."""
        import windows_rules

        open_files_path, python_path = tmp_path / "open.json", tmp_path / "python"
        open_files_path.write_text("[]")
        python_path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", windows_rules.__file__])} "$@"\n')
        python_path.chmod(0o755)
        monkeypatch.setenv("OMNIMATTE_PYTHON", str(python_path))
        monkeypatch.setenv(windows_rules.OPEN_FILES_VARIABLE, str(open_files_path))
        monkeypatch.setattr("omnimatte_plugin.node_cache.OPEN_FILES_ARE_LOCKED", True)

        def view_node(node):
            assert not session[0].messages
            assert_clean_view_matches_file(node)
            open_files_path.write_text(json.dumps(list(read_node.open_files.values())))

        return view_node

    def test_corrections_succeed_while_the_frame_is_in_the_viewer(self, session, view_node):
        _, node = session
        node.press("split")
        view_node(node)
        first_directory = get_result_directory(node)
        set_knobs(node, object_only=True, update_first=FRAME, update_last=FRAME)
        for button in ("this_frame", "discard_try", "update", "split"):
            node.press(button)
            view_node(node)
        assert not list(first_directory.parent.glob("try*"))
        assert (first_directory / "layers.1003.exr").samefile(first_directory.with_name("v002") / "layers.1003.exr")

    def test_long_directory_is_refused_early_or_works(self, session, view_node, tmp_path):
        nuke, node = session
        for length in range(250, len(str(tmp_path)) + 1, -1):
            node["folder"].setValue(f"{tmp_path}/".ljust(length, "x"))
            node.press("split")
            if not nuke.messages:
                break
            assert "choose a shorter folder" in nuke.messages.pop() and not nuke.renders
        view_node(node)
        assert length > 120
