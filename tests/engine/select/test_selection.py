"""Selection with the real SAM model."""

import dataclasses
import json
import shutil

import numpy as np
import omnimatte
import pytest
from omnimatte import InputError, OutputError, Prompt
from omnimatte.imaging import Box
from omnimatte.inference.runtime import Device
from omnimatte.select.sam import Sam
from PIL import Image
from support import (
    SPECIAL_CHARACTERS,
    make_background_texture,
    read_image,
    run_cli,
    write_image,
    write_movie,
    write_sequence,
)


@pytest.fixture(scope="module")
def fast_model(sam_directory):
    """Encode prompted frames at the CPU's tracking size too, which is four times fewer pixels."""
    model = Sam.load(sam_directory, Device.cpu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sam, "load", lambda *_: dataclasses.replace(model, full_size_encoder=model.encoder))
        yield


def make_box_prompt(scene, name, frame_index):
    return Prompt("box", name, 1001 + frame_index, Box.from_mask(scene.alphas[frame_index][name] > 0.5))


def read_masks(directory):
    return np.array([read_image(path)[..., 0] > 0.5 for path in sorted(directory.glob("*.png"))])


def compute_iou(first, second):
    return (first & second).sum((-2, -1)) / (first | second).sum((-2, -1))


def read_file_states(directory):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.glob("*/*.png")}


@pytest.fixture(scope="module")
def initial_selection(fast_model, scene, tmp_path_factory):
    """A directory with five frames in `plate` and their masks in `out`, and the prompts that selected them."""
    directory = tmp_path_factory.mktemp("selected") / SPECIAL_CHARACTERS
    write_sequence(directory / "plate", scene.plates[:5], "f.{}.exr", 1001, kind="half")
    prompts = [make_box_prompt(scene, "front", 2), make_box_prompt(scene, "back", 1)]
    omnimatte.select_objects(directory / "plate", prompts, directory / "out")
    return directory, prompts


@pytest.fixture
def selection_copy(initial_selection, tmp_path):
    """The output directory of a copy of `initial_selection`, and a function that runs it again with added prompts."""
    directory, prompts = initial_selection
    copy = shutil.copytree(directory, tmp_path / "copy")

    def run_selection(*added_prompts, **options):
        omnimatte.select_objects(copy / "plate", [*prompts, *added_prompts], copy / "out", **options)

    return copy / "out", run_selection


def test_objects_are_tracked_in_both_directions_into_greyscale_pngs(initial_selection, scene):
    directory, _ = initial_selection
    for name in ("front", "back"):
        expected = np.array([alphas[name] > 0.5 for alphas in scene.alphas[:5]])
        assert compute_iou(read_masks(directory / "out" / name), expected).min() > 0.75
        assert Image.open(directory / "out" / name / f"{name}.1001.png").mode == "L"


def test_identical_run_rewrites_nothing(selection_copy):
    output_directory, run_selection = selection_copy
    before = read_file_states(output_directory)
    run_selection()
    assert read_file_states(output_directory) == before


def test_correction_propagates_but_keeps_start_frame_other_object_and_paint(selection_copy, scene, tmp_path):
    output_directory, run_selection = selection_copy
    write_image(output_directory / "front" / "front.1002.png", np.ones((176, 320, 4), np.float32))
    before = read_file_states(output_directory)
    key_mask = scene.alphas[4]["back"] > 0.5
    run_selection(Prompt("key-mask", "front", 1005, write_image(tmp_path / "other.png", np.float32(key_mask))))
    rewritten = {name for name, state in read_file_states(output_directory).items() if state != before[name]}
    assert rewritten == {"front.1004.png", "front.1005.png"}
    masks = read_masks(output_directory / "front")
    assert np.array_equal(masks[4], key_mask)
    assert compute_iou(masks[3], scene.alphas[3]["back"] > 0.5) > 0.7


def test_clicks_subtract_from_and_add_to_tracked_mask(selection_copy):
    output_directory, run_selection = selection_copy
    head, other_figure = (160, 61), (74, 44)  # x, y
    before = read_masks(output_directory / "front")[4]
    assert before[head[::-1]] and not before[other_figure[::-1]]
    exclude_head = Prompt("exclude-click", "front", 1005, head)
    run_selection(exclude_head)
    after = read_masks(output_directory / "front")[4]
    assert not after[head[::-1]] and after.sum() > 0.5 * before.sum()
    run_selection(exclude_head, Prompt("click", "front", 1005, other_figure))
    assert read_masks(output_directory / "front")[4][other_figure[::-1]]


def test_changed_plate_is_tracked_again_and_keeps_painted_masks(selection_copy, scene):
    output_directory, run_selection = selection_copy
    painted_path = write_image(output_directory / "front" / "front.1001.png", np.ones((176, 320), np.float32))
    painted_bytes = painted_path.read_bytes()
    write_image(output_directory.parent / "plate" / "f.1005.exr", scene.plates[6], "half")
    run_selection()
    assert compute_iou(read_masks(output_directory / "front")[4], scene.alphas[6]["front"] > 0.5) > 0.75
    assert painted_path.read_bytes() == painted_bytes


def test_directory_with_other_frame_range_or_foreign_masks_is_rejected(selection_copy):
    output_directory, run_selection = selection_copy
    with pytest.raises(OutputError, match="holds frames 1005 of another selection"):
        run_selection(frames=(1001, 1004))
    (output_directory / "back" / ".selection.json").unlink()
    with pytest.raises(OutputError, match="was not written by"):
        run_selection()


def test_object_is_reacquired_after_absence(fast_model, scene, tmp_path):
    plates = [scene.plates[0], *scene.clean_plates[1:4], scene.plates[4]]
    plate_directory = write_sequence(tmp_path / "plate", plates, "{}.exr", 1001, kind="half")
    omnimatte.select_objects(plate_directory, [make_box_prompt(scene, "front", 0)], tmp_path)
    masks = read_masks(tmp_path / "front")
    assert not masks[1:4].any()
    assert compute_iou(masks[4], scene.alphas[4]["front"] > 0.5) > 0.75


def test_click_on_no_object_is_rejected_before_tracking(fast_model, tmp_path):
    plate_directory = write_sequence(tmp_path / "plate", np.zeros((2, 64, 64, 3), np.float32))
    with pytest.raises(InputError, match="--click a=1:30,30: selects no"):
        omnimatte.select_objects(plate_directory, [Prompt("click", "a", 1, (30, 30))], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_split_command_makes_layers_from_movie_and_click(sam_directory, tmp_path):
    images = np.uint8([np.clip(make_background_texture(3, 160, 96) * 400, 0, 255)] * 3)
    for index, image in enumerate(images):
        image[32:64, 20 + 30 * index : 44 + 30 * index] = (220, 40, 30)
    movie_path = write_movie(tmp_path / "plate.mp4", images)
    arguments = ["--click", "block=1:32,48", "--select-model", sam_directory, "--progress", "json"]
    process = run_cli("split", movie_path, *arguments, "-o", tmp_path, check=True)
    events = [json.loads(line) for line in process.stdout.splitlines()]
    fractions = [event["fraction"] for event in events if event["event"] == "progress"]
    assert events[-1]["layers"] == ["block"]
    assert fractions == sorted(fractions)
    assert read_masks(tmp_path / "masks" / "block")[2, 34:62, 82:102].all()
