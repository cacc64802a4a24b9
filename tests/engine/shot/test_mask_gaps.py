"""Mask dropouts, on a striped ellipse that follows an arc under a panning camera."""

import numpy as np
import omnimatte
import pytest
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.shot.mask_gaps import MaskGap, bridge_gap, find_empty_runs, find_gaps
from support import make_background_texture, read_frame, read_image, write_sequence

WIDTH, HEIGHT, FRAME_COUNT = 128, 72, 6
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
OBJECT_COLOUR = np.float32([0.6, 0.07, 0.04])


def draw_ellipse(index, margin=0):
    x, y = 24 + 14 * index, 26 + 1.6 * (index - 2.5) ** 2
    return np.float32(np.hypot((COLUMNS - x) / (10 + margin), (ROWS - y) / (16 + margin)) < 1)


def make_shot(pan=2):
    """Return linear RGB plates, the true masks and the true backgrounds."""
    canvas = make_background_texture(1, WIDTH + pan * FRAME_COUNT, HEIGHT)
    backgrounds = np.array([canvas[:, pan * index :][:, :WIDTH] for index in range(FRAME_COUNT)])
    masks = np.array([draw_ellipse(index) for index in range(FRAME_COUNT)])
    stripes = np.array([0.7 + 0.3 * np.sin((COLUMNS - 14 * index) / 1.5) for index in range(FRAME_COUNT)], np.float32)
    return np.where(masks[..., None] > 0, stripes[..., None] * OBJECT_COLOUR, backgrounds), masks, backgrounds


def clear_masks(masks, indices):
    cleared = masks.copy()
    cleared[list(indices)] = 0
    return cleared


def run_bridge(plates, masks, indices, other_masks=()):
    """Clear the masks at `indices`, and return what is bridged there."""
    objects, gap = [clear_masks(masks, indices), *other_masks], MaskGap(0, indices[0] - 1, indices[-1] + 1)
    pixels = np.concatenate([plates, np.ones_like(plates[..., :1])], axis=-1)
    crops = bridge_gap(gap, pixels.__getitem__, lambda index: [masks[index] for masks in objects])
    return [crop and crop.to_image() for crop in crops]


def compute_iou(actual, expected):
    return np.sum((actual > 0.5) & (expected > 0.5)) / np.sum((actual > 0.5) | (expected > 0.5))


def save_shot(directory, plates, masks):
    plate = write_sequence(directory / "plate", plates, "f.{}.exr", kind="half")
    return plate, write_sequence(directory / "masks", masks)


def find_saved_gaps(directory, modifier=""):
    masks = Masks(directory / f"masks{modifier}", Plate(directory / "plate"))
    list(masks.scan_frames())
    return find_gaps([masks])


@pytest.mark.parametrize(
    ("areas", "expected"),
    [
        ([90, 100, 80], []),
        ([0, 0, 100, 0], []),
        ([100, 0, 100, 0, 0, 100], [(0, 2), (2, 5)]),
        ([100, 3, 0, 2, 100], [(0, 4)]),
        ([100, 40, 10, 3, 10, 100], []),
        ([100, *[0] * 8, 100], [(0, 9)]),
        ([100, *[0] * 9, 100], []),
    ],
)
def test_empty_runs_are_short_and_have_a_mask_on_both_sides(areas, expected):
    assert list(find_empty_runs(areas)) == expected


@pytest.mark.parametrize(
    ("encode_mask", "modifier", "expected"),
    [
        (lambda mask: mask, "", [MaskGap(0, 1, 4)]),
        (lambda mask: 0.03 + 0.9 * mask, "", [MaskGap(0, 1, 4)]),
        (lambda mask: np.dstack([*[np.ones_like(mask)] * 3, mask]), "", [MaskGap(0, 1, 4)]),
        (lambda mask: 1 - mask, ":+invert", [MaskGap(0, 1, 4)]),
        (lambda mask: np.uint8(np.where(ROWS > 64, 1, 2 * mask)), "", [MaskGap(1, 1, 4)]),
        (lambda mask: mask, ":+exact", []),
    ],
    ids=["grey", "raised black", "alpha", "inverted", "label map", "exact"],
)
def test_gaps_are_found_in_every_mask_encoding(tmp_path, encode_mask, modifier, expected):
    plates, masks, _ = make_shot()
    save_shot(tmp_path, plates, map(encode_mask, clear_masks(masks, [2, 3])))
    assert find_saved_gaps(tmp_path, modifier) == expected


@pytest.mark.parametrize("indices", [[2], [1, 2, 3, 4]])
@pytest.mark.parametrize("gain", [1, 3])
def test_visible_object_is_bridged_along_its_arc_at_any_exposure(indices, gain):
    plates, masks, _ = make_shot()
    plates[2] *= gain
    for index, bridged in zip(indices, run_bridge(plates, masks, indices), strict=True):
        assert compute_iou(bridged, masks[index]) > 0.9


def test_visible_object_is_bridged_on_a_grainy_plate():
    plates, masks, _ = make_shot()
    plates *= 1 + 0.1 * np.random.default_rng(0).standard_normal(plates.shape, np.float32)
    (bridged,) = run_bridge(plates, masks, [2])
    assert compute_iou(bridged, masks[2]) > 0.9


@pytest.mark.parametrize("margin", [0, 6])
@pytest.mark.parametrize("cause", ["vanished", "occluded", "occluded by its own colour", "cut"])
def test_invisible_object_is_not_bridged(cause, margin):
    plates, _, backgrounds = make_shot(pan=0)
    texture = make_background_texture(7, WIDTH, HEIGHT)
    plates[2:4] = {
        "vanished": backgrounds[2],
        "occluded": np.where(np.abs(COLUMNS - 59)[..., None] < 22, np.float32([0.03, 0.1, 0.02]), backgrounds[2]),
        "occluded by its own colour": 0.7 * OBJECT_COLOUR * texture / texture.mean((0, 1)),
        "cut": texture[..., ::-1],
    }[cause]
    masks = np.array([draw_ellipse(index, margin) for index in range(FRAME_COUNT)])
    assert run_bridge(plates, masks, [2, 3]) == [None, None]


def test_only_the_frames_of_a_gap_that_show_the_object_are_bridged():
    plates, masks, backgrounds = make_shot()
    plates[2] = backgrounds[2]
    first, hidden, last = run_bridge(plates, masks, [1, 2, 3])
    assert hidden is None and min(compute_iou(first, masks[1]), compute_iou(last, masks[3])) > 0.9


def test_occluder_is_left_out_of_a_bridged_mask():
    plates, masks, _ = make_shot()
    plates[2, 32:, 30:80] = (0.03, 0.1, 0.02)
    (bridged,) = run_bridge(plates, masks, [2])
    assert compute_iou(bridged, masks[2] * (ROWS < 32)) > 0.8 and not bridged[36:].any()


def test_identical_object_with_its_own_mask_is_not_taken_for_the_hidden_one():
    plates, masks, _ = make_shot()
    assert run_bridge(plates, masks, [2], other_masks=[masks]) == [None]


def test_full_frame_mask_is_not_propagated():
    plates, masks, _ = make_shot()
    assert run_bridge(plates, np.ones_like(masks), [2]) == [None]


class NoteRecorder(omnimatte.Progress):
    def __init__(self):
        self.notes = []

    def report_note(self, message):
        self.notes.append(message)


def measure_clean_error(path, background, mask):
    return np.abs(read_frame(path).clean / background - 1)[mask > 0].mean()


def test_split_bridges_a_gap_in_a_render_and_follows_changed_inputs_in_an_update(tmp_path):
    plates, masks, backgrounds = make_shot()
    inputs, progress = save_shot(tmp_path, plates, clear_masks(masks, [2])), NoteRecorder()
    options = {"out": tmp_path / "out", "preset": "draft", "device": "cpu", "progress": progress}
    path = omnimatte.split(*inputs, render=(3, 3), **options).files[3]
    assert measure_clean_error(path, backgrounds[2], masks[2]) < 0.05
    assert "The mask of obj1 drops out on frames 3; bridged along its motion" in progress.notes

    path = omnimatte.split(*inputs, **options).files[3]
    plates[2] = backgrounds[2]
    save_shot(tmp_path, plates, clear_masks(masks, [2]))
    omnimatte.split(*inputs, update=(3, 3), **options)
    assert not read_frame(path).layers["obj1"].core.any()
    assert "The mask of obj1 stays empty on frames 3: not found in the plate" in progress.notes


def test_matte_bridges_a_gap(tmp_path):
    plates, masks, _ = make_shot()
    plate, mask = save_shot(tmp_path, plates[1:4], clear_masks(masks, [2])[1:4])
    result = omnimatte.matte(plate, tmp_path / "out", mask=mask, device="cpu", progress=(progress := NoteRecorder()))
    assert compute_iou(read_image(result.files[2])[..., 3], masks[2]) > 0.9
    assert "The mask of the object drops out on frames 2; bridged along its motion" in progress.notes
