"""The gizmo files, in a real Tcl interpreter."""

import re
import sys

import make_example
import make_gizmos
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnimatte_plugin.errors import PluginError
from omnimatte_plugin.in_nuke import trees
from omnimatte_plugin.in_nuke.script import ScriptBuilder

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

import tcl_nodes
from mock_nuke import BUTTON_KNOB, GIZMOS, LINK_KNOB, REFERENCE, Nuke, load_gizmo
from tcl_nodes import get_knob_option

COMMON_KNOBS = {"name", "xpos", "ypos", "label", "disable"}
for_all_gizmos = pytest.mark.parametrize("name", GIZMOS)


def list_valid_knobs(node):
    reference = REFERENCE[node.kind]
    reader_knobs = reference.get("exr_reader", []) if node.knobs.get("file_type") == "exr" else []
    return {*reference["documented"], *reference["in_scripts"], *reader_knobs, *COMMON_KNOBS, *node.user_knobs}


def test_gizmo_files_match_generator():
    assert {name: path.read_text() for name, path in GIZMOS.items()} == make_gizmos.build_gizmos()


@for_all_gizmos
def test_every_class_and_knob_exists_in_nuke(name):
    group = load_gizmo(name)
    for node in (group, *group.children.values()):
        assert set(node.knobs) <= list_valid_knobs(node)


@for_all_gizmos
def test_every_link_and_expression_has_its_target(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "nuke", Nuke())
    from omnimatte_plugin.in_nuke import host

    group = load_gizmo(name)
    for knob, (code, _) in group.user_knobs.items():
        if code == LINK_KNOB:
            child, target = get_knob_option(group, knob, "T").split(".")
            assert target in list_valid_knobs(group.children[child])
        elif code == BUTTON_KNOB:
            assert f"press('{knob}'" in get_knob_option(group, knob, "T") and knob in host.BUTTONS
    for node in group.children.values():
        assert set(re.findall(r"parent\.(\w+)", " ".join(node.knobs.values()))) <= set(group.user_knobs)


@for_all_gizmos
def test_every_visible_knob_has_a_tooltip(name):
    group = load_gizmo(name)
    assert all(
        get_knob_option(group, knob, "t")
        for knob, (_, options) in group.user_knobs.items()
        if "+INVISIBLE" not in options
    )


@for_all_gizmos
def test_every_node_leads_to_the_output_or_a_write_and_none_needs_python(name):
    nodes = load_gizmo(name).children.values()
    used = {source for node in nodes for source in node.inputs}
    assert {node.kind for node in nodes if node not in used} <= {"Output", "Write"} and None not in used
    assert not any("python" in value for node in nodes for value in node.knobs.values())


def test_input_order_is_plate_masks_overrides():
    inputs = [node.knobs for node in load_gizmo("Omnimatte").children.values() if node.kind == "Input"]
    assert [(int(knobs.get("number", 0)), knobs["name"]) for knobs in inputs] == [
        *enumerate(
            [
                "plate",
                *(f"mask{n}" for n in range(1, 9)),
                "cleanframe",
                "exclude",
                *(f"include{n}" for n in range(1, 9)),
                *(f"erase{n}" for n in range(1, 5)),
                "fillsource",
                "fillpaint",
            ]
        )
    ]


def test_pasted_trees_use_nukes_knobs_and_declare_their_layers():
    track = {"first": 1, "reference": 1, "size": [4, 2], "on_reference": [[[0, 0]] * 4], "region": [[[0, 0]] * 4]}
    corner_pins = trees.build_corner_pin_script(track) + trees.build_region_pin_script(track)
    nodes, layers = tcl_nodes.parse_script(trees.build_break_out_script(["dog"]) + corner_pins, REFERENCE)
    assert all(set(node.knobs) <= list_valid_knobs(node) for node in nodes.values())
    assert layers["dog_fx"] == ["dog_fx.red", "dog_fx.green", "dog_fx.blue", "dog_fx.alpha"]
    with pytest.raises(PluginError, match="cannot be a layer name"):
        trees.build_break_out_script(["a} [exit] {"])


@given(st.text(st.sampled_from('aé \n"\\[]${};#')))
def test_any_text_stays_text_in_tcl(text):
    script = ScriptBuilder()
    script.add_node("Dot", "a", [], (0, 0), label=text)
    assert tcl_nodes.parse_script(script.to_text(), REFERENCE)[0]["a"].knobs["label"] == text


def test_example_matches_generator_and_connects_demo_to_write():
    assert make_example.EXAMPLE_PATH.read_text() == make_example.build_example()
    nodes, _ = tcl_nodes.parse_script(make_example.build_example(), REFERENCE)
    assert all(set(node.knobs) <= list_valid_knobs(node) for node in nodes.values())
    assert nodes["Write1"].inputs[0].inputs == [nodes["Omnimatte1"]]
    assert [node.knobs["name"] for node in nodes["Omnimatte1"].inputs] == ["plate", "knight_alpha", "fox_alpha"]
    layers, logo = nodes["Write2"].inputs[0].inputs
    assert layers is nodes["Omnimatte1"] and logo.inputs == [nodes["logo"]]
    for name in ("plate", "knight", "fox", "logo"):
        assert (make_example.EXAMPLE_PATH.parent / nodes[name].knobs["file"].split("]]/")[1]).is_file()
