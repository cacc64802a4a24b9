"""`export-fill`, and the return of its files by `--clean`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import omnimatte
import pytest
from omnimatte.cli.app import app
from omnimatte.cli.support import invoke_app
from omnimatte.effects.fill_export import export_key_frames
from omnimatte.effects.workers import WorkerOptions
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.media.plate import Plate
from omnimatte.shot.inputs import Inputs
from support import decode_srgb, make_background_texture, read_frame, read_image, write_image, write_sequence

WORLD, PAN = make_background_texture(11, 180, 96) ** 0.45, 3
OBJECT, MARK = np.s_[28:70, 70:104], np.s_[42:54, 80:92]  # in world coordinates
BLUE = np.array([40, 80, 240], np.uint8)


def split_shot(directory, output_directory, **options):
    return omnimatte.split(directory / "plate", directory / "masks", output_directory, device="cpu", **options)


def write_shot(directory, frame_count, name="f.{}.png", world=WORLD, **options):
    plate, mask = world.copy(), np.zeros(WORLD.shape[:2], np.float32)
    plate[OBJECT], mask[OBJECT] = (0.8, 0.1, 0.1), 1
    plates, masks = ([image[:, PAN * index :][:, :160] for index in range(frame_count)] for image in (plate, mask))
    write_sequence(directory / "plate", plates, name, **options)
    write_sequence(directory / "masks", masks)


def export_fill(layers, output_directory):
    return export_key_frames(LayerSequence(layers), output_directory, omnimatte.Progress(), WorkerOptions(1))


def get_mark_slices(frame):
    return MARK[0], slice(MARK[1].start - PAN * (frame - 1), MARK[1].stop - PAN * (frame - 1))


def read_codes(path):
    return np.rint(read_rgba(path) * 255).astype(np.uint8)


def read_rgba(path):
    """Return a PNG's stored values in [0, 1], without premultiplication."""
    codes = cv2.cvtColor(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)
    return codes / np.iinfo(codes.dtype).max


def write_codes(path, codes):
    cv2.imwrite(str(path), codes[..., [2, 1, 0, 3][: codes.shape[2]]], [cv2.IMWRITE_PNG_COMPRESSION, 1])


def open_overrides(shot_directory, path, colorspace=None):
    return Inputs(shot_directory / "plate", shot_directory / "masks", colorspace=colorspace, clean=path).overrides


@pytest.fixture(scope="module")
def shot_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shot")
    write_shot(directory, 5)
    split_shot(directory, directory / "out", cache=False)
    return directory


@pytest.fixture
def key_frame(shot_directory, tmp_path):
    (key_frame,) = export_fill(shot_directory / "out", tmp_path)
    return key_frame


def test_command_exports_the_clean_plate_with_the_hole_as_alpha(shot_directory, tmp_path, capsys):
    output_directory = tmp_path / "to paint"
    arguments = ["export-fill", str(shot_directory / "out"), "-o", str(output_directory), "--progress=json"]
    assert invoke_app(app, "omnimatte", arguments) == (0, "")
    done = json.loads(capsys.readouterr().out.splitlines()[-1])
    (key_frame,) = done["key_frames"]
    assert done["path"] == str(output_directory) and f"--clean={output_directory}" in done["message"]
    frame, pixels = (
        read_frame(shot_directory / f"out/layers.{key_frame['frame']:04d}.exr"),
        read_rgba(key_frame["path"]),
    )
    assert np.array_equal(pixels[..., 3], frame.filled > 0.5)
    assert decode_srgb(pixels[..., :3]) == pytest.approx(frame.clean, abs=0.005)
    assert np.array_equal(read_rgba(key_frame["opaque_path"])[..., :3], pixels[..., :3])


def test_painted_mark_shows_on_all_frames_and_the_rest_of_the_fill_stays(shot_directory, key_frame, tmp_path):
    codes = read_codes(key_frame.path)
    codes[*get_mark_slices(key_frame.frame), :3] = BLUE
    write_codes(key_frame.path, codes)
    for number, path in split_shot(shot_directory, tmp_path / "out", clean=tmp_path).files.items():
        clean, previous = read_frame(path).clean, read_frame(shot_directory / "out" / path.name).clean
        assert np.median(clean[get_mark_slices(number)], (0, 1)) == pytest.approx(decode_srgb(BLUE / 255), abs=0.03)
        assert np.abs(clean - previous)[58:70, 72 - PAN * (number - 1) :][:, :30].mean() < 0.01


def save_as_editor(kind, codes, key_frame):
    """Save RGBA `codes` as one kind of editor does."""
    path, is_hole = Path(key_frame.path), codes[..., 3:] > 0
    if kind == "colour under zero alpha lost":
        write_codes(path, codes * is_hole)
    elif kind == "flattened on white":
        write_codes(path, np.where(is_hole, codes[..., :3], np.uint8(255)))
    elif kind == "paint layer only":
        write_codes(path, codes * (codes[..., :3] == BLUE).all(2, keepdims=True))
    elif kind == "opaque file":
        write_codes(key_frame.opaque_path, codes[..., :3])
    elif kind == "16-bit copy":
        write_image(path.with_name(f"{path.stem} copy 2.tif"), codes[..., :3] / 255, "uint16")
    else:
        linear = np.dstack([decode_srgb(codes[..., :3] / 255), 0 * is_hole])
        write_image(path.with_name(f"{path.stem}_v1.exr"), linear, "half")


EDITOR_KINDS = [
    *("colour under zero alpha lost", "flattened on white", "paint layer only"),
    *("opaque file", "16-bit copy", "EXR with empty alpha"),
]


@pytest.mark.parametrize("kind", EDITOR_KINDS)
def test_every_way_of_saving_gives_the_same_clean_frame(shot_directory, key_frame, tmp_path, kind):
    codes = read_codes(key_frame.path)
    codes[*get_mark_slices(key_frame.frame), :3] = BLUE
    save_as_editor(kind, codes, key_frame)
    (clean_frame,) = open_overrides(shot_directory, tmp_path).clean_frames
    pixels = clean_frame.read(Plate(shot_directory / "plate"))
    assert clean_frame.pinned_index == key_frame.frame - 1
    assert pixels[..., :3] == pytest.approx(decode_srgb(codes[..., :3] / 255), abs=0.005)
    assert pixels[codes[..., 3] > 0, 3].all()


@pytest.mark.parametrize("kind", [None, *EDITOR_KINDS])
def test_unpainted_files_are_ignored_with_a_note(shot_directory, key_frame, tmp_path, kind):
    if kind:
        save_as_editor(kind, read_codes(key_frame.path), key_frame)
    overrides = open_overrides(shot_directory, tmp_path)
    assert not overrides.clean_frames and "nothing is painted" in overrides.notes[0]


def test_painted_file_is_never_replaced_and_an_unpainted_one_is(shot_directory, key_frame, tmp_path):
    assert not export_fill(shot_directory / "out", tmp_path)[0].is_kept
    write_codes(key_frame.opaque_path, read_codes(key_frame.path)[..., :3] // 2)
    contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert export_fill(shot_directory / "out", tmp_path)[0].is_kept
    assert contents == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_two_painted_files_of_a_frame_and_a_resized_file_are_rejected(shot_directory, key_frame, tmp_path):
    codes = read_codes(key_frame.path)
    codes[*get_mark_slices(key_frame.frame), :3] = BLUE
    write_codes(key_frame.path, codes)
    write_codes(key_frame.opaque_path, codes[..., :3])
    with pytest.raises(omnimatte.InputError, match="is also painted in"):
        open_overrides(shot_directory, tmp_path)
    assert len(open_overrides(shot_directory, key_frame.opaque_path).clean_frames) == 1
    write_codes(key_frame.path, codes[::2, ::2])
    with pytest.raises(omnimatte.InputError, match="was exported at 160x96"):
        open_overrides(shot_directory, key_frame.path)


def test_file_without_its_original_keeps_its_frame_number(shot_directory, key_frame, tmp_path):
    shutil.rmtree(tmp_path / ".original")
    (clean_frame,) = open_overrides(shot_directory, key_frame.path).clean_frames
    assert clean_frame.pinned_index == key_frame.frame - 1


def test_paint_on_one_key_frame_overrides_the_unpainted_hole_of_another(shot_directory, tmp_path):
    for frame, rows in ((1, np.s_[32:38]), (5, np.s_[60:66])):
        (key_frame,) = export_fill(shot_directory / f"out/layers.{frame:04d}.exr", tmp_path)
        codes = read_codes(key_frame.path)
        codes[rows, get_mark_slices(frame)[1], :3] = BLUE
        write_codes(key_frame.path, codes)
    first, last = open_overrides(shot_directory, tmp_path).clean_frames
    plate = Plate(shot_directory / "plate")
    assert first.read(plate)[[35, 50, 63], 86, 3].tolist() == [1, 1, 0]
    assert last.read(plate)[[35, 50, 63], 74, 3].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "kind", "colorspace", "expected_suffix"),
    [("f.{}.png", "uint16", None, ".png"), ("f.{}.exr", "half", None, ".exr"), ("f.{}.exr", "half", "ACEScct", ".exr")],
)
def test_export_keeps_the_precision_and_range_of_the_plate(tmp_path, name, kind, colorspace, expected_suffix):
    write_shot(tmp_path, 1, name, WORLD * (8 if kind == "half" and not colorspace else 1), kind=kind)
    clean = read_frame(split_shot(tmp_path, tmp_path / "out", colorspace=colorspace).files[1]).clean
    (key_frame,) = export_fill(tmp_path / "out", tmp_path / "paint")
    assert Path(key_frame.path).suffix == expected_suffix
    pixels = read_image(key_frame.opaque_path)
    assert (decode_srgb(pixels) if expected_suffix == ".png" else pixels) == pytest.approx(clean, rel=0.001)

    pixels[MARK] = 0
    write_image(Path(key_frame.opaque_path), pixels, kind)
    plate = Plate(tmp_path / "plate", None, colorspace)
    (clean_frame,) = open_overrides(tmp_path, tmp_path / "paint", colorspace).clean_frames
    clean[MARK] = 0
    assert clean_frame.read(plate)[..., :3] == pytest.approx(clean, rel=0.002, abs=1e-5)
