"""Erase shapes, tracked mattes and the fill's controls, from the node's own Rotos to the engine's pixels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import make_background_texture, read_frame, read_image, read_pixel_bytes, write_image

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

from mock_nuke import make_footage
from nuke_session import FRAME, get_result_directory, render_rgba, set_knobs, start_nuke

pytestmark = pytest.mark.usefixtures("persistent_splits")
WIDTH, HEIGHT, PAN = 160, 96, 4
STAIN_BOX, BAR_BOX = (60, 40, 76, 56), (120, 0, 123, HEIGHT)  # left, top, right, bottom; the stain's on `FRAME`
MAGENTA, GREEN = (0.9, 0, 0.9), (0, 0.8, 0)
BACKGROUND = make_background_texture(5, WIDTH + 8 * PAN, HEIGHT)
BACKGROUND[70:, :60] *= np.float32([0.2, 0.2, 3])  # a blue area


def get_slices(box, frame=FRAME):
    """Return the slices on `frame` of the part of the background that is in `box` on `FRAME`."""
    left, top, right, bottom = box
    shift = PAN * (FRAME - frame)
    return slice(top, bottom), slice(left + shift, right + shift)


def get_background(frame):
    return BACKGROUND[:, PAN * (frame - 1001) :][:, :WIDTH]


def get_plate(frame):
    """A pan over a stain on the background, behind a bar that is fixed to the frame. Alpha is 1."""
    plate = np.dstack([get_background(frame), np.ones((HEIGHT, WIDTH), np.float32)])
    for slices in (get_slices(STAIN_BOX, frame), get_slices(BAR_BOX)):
        plate[slices][..., :3] = MAGENTA
    return plate


def draw_box(roto, box, only_frame=None, colour=(1, 1, 1)):
    image = np.zeros((HEIGHT, WIDTH, 4), np.float32)
    image[get_slices(box)] = (*colour, 1)
    roto.data.draw = lambda frame: image * (only_frame in (None, frame))


def read_layers(node, frame=FRAME):
    return read_frame(get_result_directory(node) / f"layers.{frame}.exr")


def has_magenta(node, frame):
    return (read_layers(node, frame).clean[..., 0] > 0.6).any()


@pytest.fixture
def node(tmp_path):
    """An Omnimatte node with no object, that erases the stain by a shape on `FRAME`."""
    with start_nuke(tmp_path) as nuke:
        node = nuke.create("Omnimatte", make_footage(get_plate, size=(WIDTH, HEIGHT)), preset="draft", jobs=1)
        set_knobs(node, input_range=False, first=1003, last=1005, handles=0, erase_grow=2)
        node.press("draw_erase1")
        draw_box(node.input(19), STAIN_BOX, only_frame=FRAME)
        node["erase1_tracked"].setValue(True)
        yield node
        assert not nuke.messages


def test_erase_goes_through_this_frame_split_update_and_the_farm(node):
    nuke = node.nuke
    node.press("this_frame")
    tried = read_pixel_bytes(get_result_directory(node))
    assert nuke.renders == [("plate", 1003, 1005), ("1", FRAME, FRAME)]
    node.press("split")
    assert tried.items() < read_pixel_bytes(get_result_directory(node)).items() and node["layer"].values() == ["erase"]
    assert read_layers(node, 1005).clean[get_slices(STAIN_BOX, 1005)][..., 0].max() < 0.6

    node.press("draw_erase4")
    draw_box(node.input(22), BAR_BOX)
    set_knobs(node, update_first=1005, update_last=1005)
    node.press("update")
    assert [has_magenta(node, frame) for frame in (FRAME, 1005)] == [True, False]

    set_knobs(node, erase4_layer="bar", order="erase", erase_feather=1.5, fill_seed=3)
    node.press("update")
    assert "press Split" in nuke.messages.pop()
    node.press("farm")
    (job,) = nuke.script.path.parent.rglob("v003/job")
    openjd = Path(sys.executable).with_name("openjd")
    arguments = [openjd, "run", job / "template.json", "-p", f"file://{job}/values.json"]
    subprocess.run(arguments, check=True, capture_output=True)
    node.press("pick_up")
    assert node["layer"].values() == ["bar", "erase"] and not has_magenta(node, FRAME)
    node.press("this_frame")
    assert read_pixel_bytes(get_result_directory(node)) == read_pixel_bytes(job.parent)


def test_each_shape_reaches_its_option_and_switches_between_tracked_and_drawn(node):
    from omnimatte_plugin.in_nuke import host, knobs

    nuke = node.nuke
    node.setInput(2, nuke.create("Roto", node.input(0), replace=True))
    draw_box(node.input(2), BAR_BOX)
    nuke.current_frame = 1005
    shapes = [("exclude", 10, (0, 0, 40, 30)), ("include2", 12, (110, 0, 135, 50)), ("fillsource", 23, (0, 45, 50, 96))]
    for name, number, box in shapes:
        node.press(f"draw_{name}")
        draw_box(node.input(number), box)
    set_knobs(node, name2="bar", erase1_layer="bar", exclude_tracked=True, include2_tracked=True, edges="rough")
    arguments = knobs.build_request(host.SESSION, node).build_arguments(Path("in"))
    assert {
        "--erase=bar=1004=in/erase/1",
        "--include=bar=1005=in/include/bar",
        "--exclude=1005=in/exclude",
        "--fill-source=in/fill_source",
    } < set(arguments)
    node.press("split")
    assert node["layer"].values() == ["bar"] and not has_magenta(node, 1003)

    set_knobs(node, exclude_tracked=False, update_first=1003, update_last=1004)
    nuke.renders.clear()
    node.press("update")
    assert {("plate", 1003, 1004), ("fill_source", 1003, 1005)} < set(nuke.renders)
    (exclude_directory,) = nuke.script.path.parent.rglob("inputs/exclude")
    assert sorted(path.name for path in exclude_directory.iterdir()) == ["frame.1003.exr", "frame.1004.exr"]
    node["erase1_frame"].setValue(1008)
    node.press("split")
    assert nuke.messages.pop() == "Omnimatte: erase/1 is tracked from frame 1008, outside the range"


def test_seed_and_source_steer_the_fill(node):
    def try_fill():
        node.press("this_frame")
        return read_layers(node).clean[get_slices(STAIN_BOX)]

    default_fill = try_fill()
    node["fill_seed"].setValue(1)
    assert not np.array_equal(try_fill(), default_fill)
    node.press("draw_fillsource")
    draw_box(node.input(23), (0, 72, 44, HEIGHT), only_frame=FRAME)
    assert not np.array_equal(try_fill(), default_fill)


def test_key_frame_painted_in_nuke_becomes_the_fill(node):
    node.press("split")
    node.press("paint_fill")
    key_frame, roto_paint = node.nuke.current_frame, node.input(24)
    assert node["fill_frames"].value() == str(key_frame) and not node["fill_folder"].value()
    hole = render_rgba(roto_paint, key_frame)[..., 3]
    assert hole[get_slices(STAIN_BOX, key_frame)].all() and hole.mean() < 0.1
    draw_box(roto_paint, (0, 0, WIDTH, HEIGHT), only_frame=key_frame, colour=GREEN)
    node.press("paint_fill")
    assert "has a RotoPaint already" in node.nuke.messages.pop()

    node["fill_frames"].setValue("1001")  # as if that were the key frame that has the paint
    node.press("paint_fill")
    assert node["fill_frames"].value() == f"1001 {key_frame}" and node.input(24).input(0) is roto_paint
    assert render_rgba(node.input(24), key_frame)[..., 1].max() < 0.6
    node.setInput(24, roto_paint)
    node["fill_frames"].setValue(str(key_frame))
    node.press("split")
    for frame in (1003, 1005):
        clean = read_layers(node, frame).clean
        assert np.median(clean[get_slices(STAIN_BOX, frame)][..., 1]) > 0.6 and (clean[..., 1] > 0.6).mean() < 0.1


def test_key_frame_painted_in_another_program_becomes_the_fill_and_goes_to_the_farm(node):
    node.press("split")
    node.press("export_fill")
    key_frame, fill_directory = node.nuke.current_frame, Path(node["fill_folder"].value())
    path = fill_directory / "opaque" / f"fill_key.{key_frame}.exr"
    pixels = read_image(path)
    pixels[get_slices(STAIN_BOX, key_frame)] = GREEN
    write_image(path, pixels, "half")
    node.press("split")
    assert np.median(read_layers(node, 1005).clean[get_slices(STAIN_BOX, 1005)][..., 1]) > 0.6
    node.press("farm")
    (values_path,) = node.nuke.script.path.parent.rglob("job/values.json")
    assert values_path.read_text().count("fill_paint") == values_path.read_text().count("inputs/fill_paint") > 0
