"""Sessions and assertions that the tests of the NUKE node share."""

import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import read_node
from in_process import run_command
from mock_nuke import Nuke, make_footage
from omnimatte_install import PLUGIN
from stock_nodes import render_node
from support import read_frame, read_image, write_gradient_image

FRAME = 1004
_FINISHING = {"choke": 4, "feather": 9, "edge_extend": 30, "light_wrap": 1, "shadow_softness": 40}
# For each effect gizmo: its knob values, and the arguments of `omnimatte effect` that give the same image.
EFFECT_CASES = {
    "Remove": ({"use1": False}, ["remove", "--layer=front"]),
    "ColorPop": ({"use2": False, "outside": 0.2}, ["color-pop", "--layer=back", "--outside=0.2"]),
    "ReplaceBackground": ({"use1": False, **_FINISHING}, ["replace-background", "--layer=front"]),
    "Retime": ({"use1": False, "offset": 1, "speed": 0.5}, ["retime", "--layer=front", "--offset=1", "--speed=.5"]),
    "Strobe": ({}, ["strobe"]),
}


def render_rgba(node, frame=FRAME, proxy_scale=1):
    """Return the node's output as float32 (height, width, 4), with row 0 at the top."""
    return render_node(getattr(node, "data", node), frame, proxy_scale).read_layer("rgba")[::-1]


def set_knobs(node, **values):
    for name, value in values.items():
        node[name].setValue(value)


def format_options(knobs):
    """Return the command-line options that have the names and the values of `knobs`."""
    return [f"--{name.replace('_', '-')}={','.join(map(str, np.ravel(value)))}" for name, value in knobs.items()]


def get_result_directory(node):
    return Path(node["result"].value()).parent


@contextmanager
def start_nuke(directory):
    """Yield a mock `nuke` module that has run the plugin's start-up scripts, with a script saved in `directory`."""
    nuke = Nuke()
    nuke.script.path = directory / "Séq 010" / "comp v1.nk"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "nuke", nuke)
        patch.setenv("OMNIMATTE_PYTHON", sys.executable)
        patch.setattr(read_node, "image_cache", {})
        patch.setattr(read_node, "open_files", {})
        from omnimatte_plugin.in_nuke import host, nuke_api

        patch.setattr(host, "nuke", nuke)
        patch.setattr(nuke_api, "nuke", nuke)
        for name in ("init.py", "menu.py"):
            runpy.run_path(str(PLUGIN / name))
        yield nuke


def create_split_node(nuke, scene):
    """Return an Omnimatte node that is ready to split. Its masks are Rotos over the plate, and mask2 is unconnected."""

    def make_source(get_alpha):
        def get_pixels(frame):
            return np.float32(np.dstack([scene.plates[frame - 1001], get_alpha(scene.alphas[frame - 1001])]))

        return make_footage(get_pixels)

    plate = make_source(lambda alphas: np.ones_like(alphas["back"]))
    front, back = (make_source(lambda alphas, name=name: alphas[name]) for name in ("front", "back"))
    return nuke.create("Omnimatte", plate, front, None, back, name1="front", name3="back", preset="draft")


def load_saved_node(nuke, node, file_name):
    """Return an Omnimatte node of the release whose gizmo is `file_name`, with the inputs and the values of `node`."""
    saved = nuke.create("Omnimatte", *node.sources, saved_path=Path(__file__).with_name(file_name))
    saved["layer"].setValues(node["layer"].values())
    for name, knob in saved.knobs().items():
        if knob.Class() == "Link_Knob" or (name in node.data.knobs and name != "release"):
            knob.setValue(node[name].toScript())
    return saved


def assert_views_match_file(node):
    """Check every view of every layer against the part that the engine wrote."""
    stored = read_frame(get_result_directory(node) / f"layers.{FRAME}.exr")
    for name, layer in stored.layers.items():
        node["layer"].setValue(name)
        views = {"plate": stored.plate, "clean": stored.clean, "filled": np.dstack([stored.filled] * 4)}
        views |= {"layer": layer.whole, "core": layer.core, "effects": layer.fx, "shade": layer.shade}
        for view, expected in {**views, "matte": layer.whole[..., [3] * 4]}.items():
            node["view"].setValue(view)
            assert np.array_equal(render_rgba(node)[..., : expected.shape[2]], expected), (name, view)


def assert_break_out_rebuilds_plate(nuke, node):
    node.press("break_out")
    stored = read_frame(get_result_directory(node) / f"layers.{FRAME}.exr")
    assert np.array_equal(render_rgba(nuke.pasted["Shuffle_back_shade"])[..., :3], stored.layers["back"].shade)
    assert np.array_equal(render_rgba(nuke.pasted["Shuffle_filled"])[..., 3], stored.filled)
    assert np.abs(render_rgba([*nuke.pasted.values()][-1]) - stored.plate)[..., :3].max() < 0.002


def assert_effect_matches_command(nuke, source, gizmo, output_directory):
    """Check the effect `gizmo` on `source`, whose layers are `back` and `front`, against `omnimatte effect`."""
    knobs, arguments = EFFECT_CASES[gizmo]
    layers_directory = Path(source.metadata()["input/filename"]).parent
    background_path = write_gradient_image(output_directory / "new.exr")
    background = make_footage(lambda frame: np.pad(read_image(background_path), [(0, 0), (0, 0), (0, 1)]))
    effect = nuke.create(f"Omnimatte{gizmo}", source, background)
    effect.press("strobe" if gizmo == "Strobe" else "load")
    set_knobs(effect, **knobs)
    if gizmo == "ReplaceBackground":
        arguments = [*arguments, f"--background={background_path}", *format_options(_FINISHING)]
    run_command("effect", *arguments, layers_directory, "-o", output_directory)
    expected = read_image(next(output_directory.glob(f"*{FRAME}.exr"), output_directory / "strobe.exr"))
    error = np.abs(render_rgba(effect) - expected)
    assert not nuke.messages
    if gizmo in ("Retime", "ReplaceBackground"):  # the model's warps are bilinear
        assert error.mean() < 5e-4
    else:
        assert error.max() < 0.002
