"""The Insert node against `omnimatte effect insert`, and against the known motion of generated layers."""

import json
from pathlib import Path

import numpy as np
import pytest
from in_process import run_command
from support import read_frame, read_image, write_image, write_layer_sequence

pytest.importorskip("tkinter", reason="Tcl comes with tkinter")

import read_node
from expressions import evaluate_knob
from mock_nuke import make_footage
from nuke_session import render_rgba, set_knobs, start_nuke

pytestmark = pytest.mark.usefixtures("persistent_splits")
FRAMES, WIDTH, HEIGHT, PAN = range(1001, 1006), 160, 96, 4
KEY_FRAME = 1002
GEOMETRY_ONLY = ("--light=0", "--blur=0", "--grain=0")


def make_image(colour, left=10, top=8, right=70, bottom=38):
    """Return premultiplied RGBA with one rectangle. By default it lies under the objects and their shadows."""
    image = np.zeros((HEIGHT, WIDTH, 4), np.float32)
    image[top:bottom, left:right] = colour
    return image


def make_still(image, frame):
    """Return a source that has `image` on `frame` only, as a RotoPaint's strokes do."""
    return make_footage(lambda current_frame: image * (current_frame == frame), size=image.shape[1::-1])


def compute_centroid(weights):
    return np.float64([(weights * coordinates).sum() for coordinates in np.indices(weights.shape)]) / weights.sum()


@pytest.fixture(scope="module")
def shot_directory(tmp_path_factory):
    """Holds `layers`, and `old_layers` without overlays."""
    directory = tmp_path_factory.mktemp("shot")
    options = {"frames": FRAMES, "size": (WIDTH, HEIGHT), "pan": PAN, "light": (0.3, 0.6, 0.5)}
    options["omnimatte/origin"] = json.dumps({"frames": [FRAMES[0], FRAMES[-1]]})
    write_layer_sequence(directory / "layers", overlay=(0.2, 0.1, 0.1, 0.3), **options)
    write_layer_sequence(directory / "old_layers", **options)
    return directory


@pytest.fixture
def nuke(tmp_path):
    with start_nuke(tmp_path) as nuke:
        nuke.current_frame = KEY_FRAME
        yield nuke
        assert not nuke.messages


@pytest.fixture
def create_insert(nuke, shot_directory):
    def create_insert(images, source_name="layers", **knobs):
        """Return an Insert node of `images`, by key frame, with its motion computed."""
        source = nuke.create("Read", file=f"{shot_directory}/{source_name}/layers.####.exr")
        node = nuke.create("OmnimatteInsert", source, *(make_still(image, frame) for frame, image in images.items()))
        set_knobs(node, jobs=1, **knobs, **{f"key_frame{slot}": frame for slot, frame in enumerate(images, 1)})
        if images:
            node.press("compute_motion")
        return node

    return create_insert


@pytest.fixture
def run_insert(shot_directory, tmp_path):
    def run_insert(images, *options, source_name="layers"):
        """Return the RGB of `omnimatte effect insert`, by frame."""
        paths = {frame: write_image(tmp_path / f"{frame}.exr", image, "float") for frame, image in images.items()}
        options = [*options, *(f"--image={frame}={path}" for frame, path in paths.items())]
        run_command("effect", "insert", shot_directory / source_name, *options, "--jobs=1", "-o", tmp_path / "out")
        return {frame: read_image(tmp_path / "out" / f"insert.{frame}.exr")[..., :3] for frame in FRAMES}

    return run_insert


def test_geometry_matches_command_and_true_motion(create_insert, run_insert, shot_directory):
    images = {KEY_FRAME: make_image((0, 8, 0, 1), 100, 70, 107, 75)}
    node, expected = create_insert(images, light=0), run_insert(images, *GEOMETRY_ONLY)
    for frame in FRAMES:
        plate = read_frame(shot_directory / "layers" / f"layers.{frame}.exr").plate[..., :3]
        centroid, expected_centroid = (
            compute_centroid((image - plate)[50:, :, 1])
            for image in (render_rgba(node, frame)[..., :3], expected[frame])
        )
        assert np.abs(centroid - expected_centroid).max() < 0.15
        assert np.abs(centroid - (72 - 50, 103 - PAN * (frame - KEY_FRAME))).max() < 0.25


@pytest.mark.parametrize("source_name", ["layers", "old_layers"])
def test_insert_lies_under_the_kept_layers_and_their_shadows(create_insert, run_insert, source_name):
    images = {KEY_FRAME: make_image((0.1, 0.6, 0.3, 0.75))}
    node = create_insert(images, source_name, light=0)
    assert render_rgba(node, 1003)[27, 22, 1] < 0.7 * render_rgba(node, 1003)[23, 22, 1]  # the shadow of `back`
    node["use2"].setValue(False)
    expected = run_insert(images, *GEOMETRY_ONLY, "--layer=back", source_name=source_name)
    for frame in (KEY_FRAME, 1004):
        assert np.quantile(np.abs(render_rgba(node, frame)[..., :3] - expected[frame]), 0.99) < 0.003


def test_key_frames_dissolve_as_in_the_command(create_insert, run_insert):
    images = {1004: make_image((0, 0, 1, 1), 80, 50, 160, 90), KEY_FRAME: make_image((1, 0, 0, 1), 88, 50, 160, 90)}
    node, expected = create_insert(images, light=0), run_insert(images, *GEOMETRY_ONLY)
    # The last column is outside the earlier key frame, so the later one has the whole weight there.
    assert render_rgba(node, 1003)[70, [120, -1], :3] == pytest.approx(np.float32([(0.5, 0, 0.5), (0, 0, 1)]), abs=0.02)
    for frame in FRAMES:
        assert np.abs(render_rgba(node, frame)[..., :3] - expected[frame]).mean() < 0.001


def test_insert_is_hidden_where_the_map_is_invalid_and_follows_the_light(create_insert, monkeypatch):
    node = create_insert({KEY_FRAME: make_image((0.5, 0.5, 0.5, 1), 0, 50, WIDTH, HEIGHT)})
    image, plate = render_rgba(node, 1005), render_rgba(node.input(0), 1005)
    assert np.abs(image - plate)[50:, -3 * PAN + 1 :].max() < 0.002  # outside the key frame
    assert image[70, 60, :3] == pytest.approx([0.5] * 3, abs=0.01)
    key = next(key for key in read_node.image_cache if key[0].name == "layers.1005.exr")
    layers = read_node.image_cache[key]
    monkeypatch.setitem(read_node.image_cache, key, layers.with_layer("clean", layers.layers["clean"] * [1, 0.5, 2, 1]))
    assert render_rgba(node, 1005)[70, 60, :3] == pytest.approx([0.5, 0.25, 1], rel=0.03)
    node["light"].setValue(0)
    assert render_rgba(node, 1005)[70, 60, :3] == pytest.approx([0.5] * 3, abs=0.001)


def test_paint_is_live_and_motion_is_computed_once(nuke, create_insert):
    node = create_insert({}, light=0)
    node.press("compute_motion")
    assert "Connect an image" in nuke.messages.pop()
    node.press("paint_image1")
    node.press("compute_motion")
    pattern, plate = node["map1"].value(), render_rgba(node.input(0), 1004)
    assert np.abs(render_rgba(node, 1004) - plate).max() < 0.002  # the plate's alpha is not paint
    node.input(1).data.draw = make_still(make_image((0, 1, 0, 1), 100, 60, 120, 80), KEY_FRAME).pixels
    assert render_rgba(node, 1004)[70, 95, :3] == pytest.approx([0, 1, 0], abs=0.01)

    node.press("paint_image3")
    node.press("compute_motion")
    assert "the same key frame" in nuke.messages.pop()
    node["key_frame3"].setValue(1005)
    node.press("compute_motion")
    assert node["map1"].value() == pattern and Path(node["map3"].value()).parent != Path(pattern).parent


def test_image_of_another_format_keeps_its_pixel_positions_and_inserts_chain(nuke, create_insert):
    first = create_insert({KEY_FRAME: make_image((0, 1, 0, 1), 100, 60, 110, 70)}, light=0)
    small_image = make_image((1, 0, 0, 1), 30, 60, 40, 70)[HEIGHT // 2 :, : WIDTH // 2]
    second = nuke.create("OmnimatteInsert", first, make_still(small_image, KEY_FRAME), key_frame1=KEY_FRAME)
    set_knobs(second, keep_rgba=True, light=0, jobs=1)
    second.press("compute_motion")
    assert render_rgba(second, 1003)[65, [31, 101], :3] == pytest.approx(np.float32([(1, 0, 0), (0, 1, 0)]), abs=0.01)


def test_region_gives_a_corner_pin_on_its_plane(nuke, create_insert, shot_directory):
    node = create_insert({})
    node.press("track_region")
    assert "Press Draw Region" in nuke.messages.pop()
    node.press("draw_region")
    node.input(5).data.draw = make_still(make_image(1, 70, 45, 140, 90), KEY_FRAME).pixels
    node.press("track_region")
    corner_pin = nuke.pasted["OmnimattePlane"]
    for name, frame, expected in (("from1", 1005, (70, 6)), ("to1", 1005, (70 - 3 * PAN, 6)), ("to3", 1001, (144, 51))):
        assert evaluate_knob(corner_pin, name, frame) == pytest.approx(expected, abs=0.5)
    assert not list(shot_directory.glob(".omnimatte-*"))
