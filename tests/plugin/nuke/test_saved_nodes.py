"""The Omnimatte node of each release that changed its knobs, as a saved script holds it."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

from nuke_session import create_split_node, load_saved_node, render_rgba, set_knobs, start_nuke

# Each file is the gizmo of its release. 0.2.0 has the first, 0.4.0 that of 0.3.0, and 0.7.0 to 0.11.0 that of 0.12.
FILES_WITHOUT_RECORD = ["first-release.gizmo", "release-0.3.gizmo", "release-0.5.gizmo"]
FILES_WITH_RECORD = ["release-0.6.gizmo", "release-0.12.gizmo", "release-0.13.gizmo", "release-0.14.gizmo"]


@pytest.fixture(scope="module")
def split_session(scene, tmp_path_factory):
    with start_nuke(tmp_path_factory.mktemp("nuke")) as nuke:
        node = create_split_node(nuke, scene)
        set_knobs(node, input_range=False, first=1004, last=1004, handles=1, edges="rough", detail=0.5)
        set_knobs(node, order="front back", view="clean", jobs=1)
        node.press("this_frame")
        yield nuke, node
        assert not nuke.messages


def get_stale_text(node):
    node.nuke.run_callbacks("updateUI", node)
    node.nuke.run_until_idle()
    return node["stale"].value().strip()


@pytest.mark.parametrize("file_name", FILES_WITH_RECORD)
def test_saved_node_shows_whether_it_is_out_of_date_before_any_upgrade(split_session, file_name):
    saved = load_saved_node(*split_session, file_name)
    assert not get_stale_text(saved)
    saved["rounds"].setValue(2)
    assert "settings have changed" in get_stale_text(saved) and saved.knob("fill_seed") is None


@pytest.mark.parametrize("file_name", FILES_WITHOUT_RECORD + FILES_WITH_RECORD)
def test_button_upgrades_saved_node_with_its_values_links_and_pixels(split_session, file_name):
    nuke, node = split_session
    saved = load_saved_node(nuke, node, file_name)
    name, downstream, expected = saved.name(), nuke.create("Dot", saved), render_rgba(saved)
    saved.press("break_out")
    upgraded = nuke.nodes[name]
    assert upgraded is not saved and downstream.input(0) is upgraded and upgraded.sources == node.sources
    assert np.array_equal(render_rgba(upgraded), expected) and not get_stale_text(upgraded)
    assert (upgraded["handles"].value(), upgraded["name3"].value()) == (int(file_name in FILES_WITH_RECORD), "back")
    assert Path(upgraded["result"].value()) == Path(node["result"].value()) and upgraded.knob("fill_seed") is not None


def test_connect_selected_works_on_the_press_that_upgrades(split_session):
    nuke, node = split_session
    saved, roto = load_saved_node(nuke, node, "release-0.14.gizmo"), nuke.create("Roto", node.input(0))
    name, nuke.selection = saved.name(), [saved, roto]
    saved["overrule"].setValue("include3")
    saved.press("connect")
    assert nuke.nodes[name].input(13) is roto
