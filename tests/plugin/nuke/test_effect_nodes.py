"""Finish, Replace Background and Retime against `omnimatte effect`, on generated layers and mattes."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from in_process import run_command
from support import read_image, write_layer_sequence, write_sequence

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

import read_node
from mock_nuke import make_footage
from nuke_image import Box
from nuke_session import FRAME, format_options, render_rgba, set_knobs, start_nuke

FRAMES, SIZE = range(1001, 1007), (64, 40)  # a size of 30 is one pixel at this width
ORIGIN = {"omnimatte/origin": json.dumps({"frames": [FRAMES[0], FRAMES[-1]]})}
CORE_CASES = [
    {"black_point": 0.2, "white_point": 0.7},
    {"choke": 40},
    {"choke": -70},
    {"feather": 100},
    {"edge_extend": 170},
    {"despill": 0.8, "spill_color": [0.1, 0.9, 0.4]},
    {"black_point": 0.1, "choke": -20, "feather": 75, "edge_extend": 90, "despill": 1},
]
BACKGROUND_CASES = [
    {},
    {"light_wrap": 2, "light_wrap_size": 130},
    {"shadow_density": 1.7},
    {"shadow_softness": 160},
    CORE_CASES[-1] | {"light_wrap": 1, "shadow_density": 0.5, "shadow_softness": 50},
]


@pytest.fixture(scope="module")
def shot_directory(tmp_path_factory):
    """Holds `layers`, `old_layers` without overlays, `mattes` of a soft, cropped disc, and `backgrounds`."""
    directory = tmp_path_factory.mktemp("shot")
    options = {"light": (0.3, 0.6, 1.5), "relief": 0.1, **ORIGIN}
    write_layer_sequence(directory / "layers", overlay=(0.2, 0.1, 0.1, 0.3), **options)
    write_layer_sequence(directory / "old_layers", **options)
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    alpha = np.clip((17 - np.hypot(x - 28, y - 30)) / 5, 0, 1)
    matte = np.dstack([np.random.default_rng(3).random((*alpha.shape, 3)) * alpha[..., None], alpha])
    attributes = {"kind": "half", "omnimatte/matte": 1, **ORIGIN}
    write_sequence(directory / "mattes", [matte] * len(FRAMES), "matte.{}.exr", FRAMES[0], **attributes)
    backgrounds = [np.dstack([x / 64, y / 40, np.full_like(alpha, index / 6)]) for index in range(len(FRAMES))]
    write_sequence(directory / "backgrounds", backgrounds, "new.{}.exr", FRAMES[0], kind="half")
    return directory


@pytest.fixture
def nuke(tmp_path):
    with start_nuke(tmp_path) as nuke:
        yield nuke
        assert not nuke.messages


@pytest.fixture
def create_effect(nuke, shot_directory):
    def create_effect(gizmo, source_name, **knobs):
        """Return the loaded effect on a Read of the directory `source_name`."""
        stem = "matte" if source_name == "mattes" else "layers"
        source, background = (
            nuke.create("Read", file=f"{shot_directory}/{pattern}.####.exr")
            for pattern in (f"{source_name}/{stem}", "backgrounds/new")
        )
        effect = nuke.create(f"Omnimatte{gizmo}", source, background, **knobs)
        if effect.knob("load") is not None:
            effect.press("load")
        return effect

    return create_effect


@pytest.fixture
def run_effect(shot_directory, tmp_path):
    def run_effect(name, source_name, *options):
        """Return one frame of `omnimatte effect NAME` on the directory `source_name`."""
        if name == "replace-background":
            options = (f"--background={shot_directory / 'backgrounds'}", *options)
        run_command("effect", name, shot_directory / source_name, *options, "--jobs=1", "-o", tmp_path / name)
        return read_image(tmp_path / name / f"{name}.{FRAME}.exr")

    return run_effect


def compute_max_error(image, expected):
    return np.abs(image - expected).max()


@pytest.mark.parametrize("controls", CORE_CASES, ids="+".join)
def test_finish_matches_extract(create_effect, run_effect, controls):
    node = create_effect("Finish", "mattes")
    matte = render_rgba(node.input(0))
    assert np.array_equal(render_rgba(node), matte)
    set_knobs(node, **controls)
    expected = run_effect("extract", "mattes", *format_options(controls))
    assert compute_max_error(render_rgba(node), expected) < 0.002 and compute_max_error(matte, expected) > 0.02


def test_finish_grows_past_a_small_bounding_box(create_effect, monkeypatch):
    node = create_effect("Finish", "mattes", choke=-100, feather=60)
    expected = render_rgba(node)
    ((key, image),) = read_node.image_cache.items()
    monkeypatch.setitem(read_node.image_cache, key, image.with_box(Box(10, 0, 47, 28)))
    assert np.array_equal(render_rgba(node), expected)


@pytest.mark.parametrize("controls", [{"choke": 60}, {"choke": -60}, {"feather": 200}], ids=str)
def test_finish_keeps_its_sizes_in_proxy_mode(create_effect, controls):
    node = create_effect("Finish", "mattes", **controls)
    full_size = cv2.resize(render_rgba(node)[..., 3], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    proxy, unfinished = (render_rgba(source, proxy_scale=0.5)[..., 3] for source in (node, node.input(0)))
    assert np.abs(proxy - full_size).sum() < 0.3 * np.abs(unfinished - full_size).sum()


@pytest.mark.parametrize(("source_name", "cases"), [("layers", BACKGROUND_CASES), ("mattes", BACKGROUND_CASES[::4])])
def test_replace_background_matches_command_with_finishing(create_effect, run_effect, source_name, cases):
    node = create_effect("ReplaceBackground", source_name, placement="frame")
    default_knobs = dict(node.data.knobs)
    for controls in cases:
        node.data.knobs = dict(default_knobs)
        set_knobs(node, **controls)
        expected = run_effect("replace-background", source_name, "--placement=frame", *format_options(controls))
        assert compute_max_error(render_rgba(node), expected) < 0.002, controls


@pytest.mark.parametrize(
    ("source_name", "knobs"),
    [
        ("layers", {"background_offset": 2, "scale": 1.5, "offset": [7, -4]}),
        ("old_layers", {"placement": "frame", "background_offset": -1, "scale": 0.75, "offset": [-5, 3]}),
        ("mattes", {"scale": 2, "offset": [9, 6]}),
    ],
)
def test_replace_background_matches_command_in_position_and_time(create_effect, run_effect, source_name, knobs):
    node = create_effect("ReplaceBackground", source_name, **knobs)
    expected = run_effect("replace-background", source_name, *format_options(knobs))
    assert compute_max_error(render_rgba(node), expected) < 0.008  # half a pixel of the background's gradient
    assert bool(node["note"].value().strip()) == (source_name != "layers")


@pytest.mark.usefixtures("persistent_splits")
def test_retime_and_strobe_match_command_with_finishing(create_effect, run_effect, shot_directory, tmp_path):
    controls = CORE_CASES[-1] | {"spill_color": [0.9, 0.2, 0.1]}
    retime = create_effect("Retime", "layers", offset=1)
    retime["use1"].setValue(False)
    unfinished = render_rgba(retime)
    set_knobs(retime, **controls)
    expected = run_effect("retime", "layers", "--layer=front", "--offset=1", *format_options(controls))
    assert compute_max_error(render_rgba(retime), expected) < 0.002 and compute_max_error(unfinished, expected) > 0.02

    strobe = create_effect("Strobe", "layers", **controls)
    strobe.press("strobe")
    run_command("effect", "strobe", shot_directory / "layers", *format_options(controls), "-o", tmp_path)
    assert np.array_equal(render_rgba(strobe), read_image(tmp_path / "strobe.exr"))


@pytest.mark.usefixtures("persistent_splits")
@pytest.mark.parametrize(("gizmo", "button"), [("Retime", "load"), ("Strobe", "strobe")])
def test_saved_effect_without_a_finish_tab_is_kept_and_works(nuke, create_effect, gizmo, button):
    current = create_effect(gizmo, "layers")
    saved_path = Path(__file__).with_name(f"release-0.14-{gizmo.lower()}.gizmo")
    saved = nuke.create(f"Omnimatte{gizmo}", *current.sources, saved_path=saved_path)
    for node in (current, saved):
        node["offset" if gizmo == "Retime" else "interval"].setValue(2)
        node.press(button)
    assert nuke.nodes[saved.name()] is saved and not saved.name().endswith("_old")
    assert np.array_equal(render_rgba(saved), render_rgba(current))


def test_overlapping_shadows_do_not_darken_twice(create_effect):
    node = create_effect("ReplaceBackground", "layers", placement="frame")
    node["shade2"].setValue("none")
    expected = render_rgba(node)
    node["shade2"].setValue(node["shade1"].value())
    assert np.array_equal(render_rgba(node), expected)


def test_missing_shade_pass_does_not_darken_the_background(create_effect):
    node = create_effect("ReplaceBackground", "layers", placement="frame")
    node.setInput(0, make_footage(lambda frame: np.ones((*SIZE[::-1], 4), np.float32), size=SIZE))
    assert compute_max_error(render_rgba(node)[..., :3], render_rgba(node.input(1))[..., :3]) < 1e-6


def test_saved_replace_background_keeps_values_links_and_pixels(nuke, create_effect):
    loaded = create_effect("ReplaceBackground", "old_layers")
    saved_path = Path(__file__).with_name("release-0.13-replace-background.gizmo")
    saved = nuke.create("OmnimatteReplaceBackground", *loaded.sources, saved_path=saved_path)
    for name, knob in saved.knobs().items():
        if name not in ("name", "release") and (knob.Class() == "Link_Knob" or name in loaded.data.knobs):
            knob.setValue(loaded[name].toScript())
    saved["use1"].setValue(False)
    name, downstream, expected = saved.name(), nuke.create("Dot", saved), render_rgba(saved)
    saved.press("load")
    upgraded = nuke.nodes[name]
    assert upgraded is not saved and downstream.input(0) is upgraded and upgraded.sources == loaded.sources
    assert not upgraded["use1"].value() and compute_max_error(render_rgba(upgraded), expected) < 1e-5


@pytest.mark.parametrize("keys", [{1001: 0.2, 1005: 1.9}, {1002: -2, 1004: 3}], ids=["ramp", "reversal"])
def test_animated_speed_matches_speed_curve(create_effect, run_effect, tmp_path, keys):
    node = create_effect("Retime", "layers", offset=2)
    node["speed"].fromScript("{curve L " + " ".join(f"x{frame} {speed}" for frame, speed in keys.items()) + "}")
    run_effect(
        "retime", "layers", "--offset=2", "--speed-curve=" + ",".join(f"{frame}={keys[frame]}" for frame in keys)
    )
    for frame in FRAMES:
        expected = read_image(tmp_path / "retime" / f"retime.{frame}.exr")
        assert compute_max_error(render_rgba(node, frame), expected) < 0.002, frame


def test_motion_interpolation_gives_oflow_the_registered_layer_and_the_fractional_time(create_effect):
    node = create_effect("Retime", "layers")
    node["use1"].setValue(False)
    neighbours = []
    for offset in (1, 2):
        node["offset"].setValue(offset)
        neighbours.append(render_rgba(node))
    set_knobs(node, offset=0, speed=0.5, interpolation="motion")  # the source time is 1002.5
    assert compute_max_error(render_rgba(node), np.mean(neighbours, axis=0)) < 1e-5  # the model's OFlow cross-fades
