"""The rows of the Layers tab."""

from types import SimpleNamespace

import pytest

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

from mock_nuke import Knob
from nuke_session import create_split_node, start_nuke


@pytest.fixture
def node(scene, tmp_path, monkeypatch):
    """A node with an open panel, in which each change of a knob runs the callbacks, also from inside one."""
    with start_nuke(tmp_path) as nuke:
        node, set_value = create_split_node(nuke, scene), Knob.setValue

        def set_value_and_notify(knob, value):
            set_value(knob, value)
            if knob.data is node.data:
                nuke.thisKnob = lambda: SimpleNamespace(name=lambda: knob.name)
                nuke.run_callbacks("knobChanged", node)

        monkeypatch.setattr(Knob, "setValue", set_value_and_notify)
        node["subject"].setValue("dog")
        node.press("add_click")
        node.press("draw_erase1")
        yield node
        assert not nuke.messages


def list_rows(node):
    """Return each visible row as its name, followed by the suffixes of its visible controls. A tick is `*`."""
    return [
        " ".join(
            [node[f"row{row}_name"].value() + "*" * int(node[f"row{row}_protect"].value())]
            + [suffix for suffix in ("protect", "back") if node[f"row{row}_{suffix}"].visible()]
        )
        for row in range(1, 17)
        if node[f"row{row}_name"].visible()
    ]


def test_rows_follow_the_names_and_the_typed_texts(node):
    assert list_rows(node) == ["front protect back", "back protect back", "dog protect back", "erase back"]
    for name, value in (("name1", "<b>"), ("erase1_layer", "dog"), ("protect", "back"), ("order", "dog, <b>")):
        node[name].setValue(value)
    assert list_rows(node) == ["dog protect back", "&lt;b&gt; protect back", "back* protect"]


def test_rows_edit_protect_and_order(node):
    node.press("row1_forward")
    node.press("row4_back")
    assert node["order"].value() == "back front erase dog"
    node["row2_protect"].setValue(True)
    assert (node["protect"].value(), node["order"].value()) == ("front", "back erase dog")
    assert list_rows(node) == ["back protect back", "erase back", "dog protect back", "front* protect"]
    node.press("clear_order")
    node["row4_protect"].setValue(False)
    assert (node["protect"].value(), node["order"].value()) == ("", "")
