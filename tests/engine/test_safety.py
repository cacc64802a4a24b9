"""No file of the user's is deleted or replaced, and no failure ends in a traceback."""

import os
import resource
import shutil

import numpy as np
import omnimatte
import pytest
from omnimatte.files import create_scratch_directory
from PIL import Image
from support import (
    assert_rejected,
    read_image,
    run_cli,
    write_layer_sequence,
    write_movie,
    write_sequence,
    write_small_shot,
)


def run_command(kind, plate, masks, output_directory):
    if kind == "split":
        return omnimatte.split(plate, masks, output_directory, preset="draft", settings={"detail": 0.5})
    return omnimatte.matte(plate, output_directory, mask=masks)


def save_shifted_masks(masks):
    return write_sequence(
        masks.with_name("other"), [np.roll(read_image(path), 4, 0) for path in sorted(masks.iterdir())]
    )


@pytest.mark.parametrize("kind", ["split", "matte"])
def test_renamed_and_write_protected_frames_are_kept(tmp_path, kind):
    plate, masks = write_small_shot(tmp_path)
    files = run_command(kind, plate, masks, tmp_path / "out").files.values()
    kept = {shutil.copy(path, path.with_name(path.name.replace(".", ".hero.", 1))): path.read_bytes() for path in files}
    run_command(kind, plate, save_shifted_masks(masks), tmp_path / "out")
    for path in files:
        path.chmod(0o444)
        kept[path] = path.read_bytes()
    with pytest.raises(omnimatte.OutputError, match="write-protected"):
        run_command(kind, plate, masks, tmp_path / "out")
    assert {path: path.read_bytes() for path in (tmp_path / "out").glob("*.exr")} == kept


def test_split_into_plate_directory_can_be_rerun(tmp_path):
    plate, masks = write_small_shot(tmp_path)
    assert run_command("split", plate, masks, plate).files == run_command("split", plate, masks, plate).files


def test_preview_replaces_only_its_own_files(tmp_path):
    write_layer_sequence(tmp_path)
    for _ in range(2):
        run_cli("preview", tmp_path, check=True)
    user_movie = write_movie(tmp_path / "preview.mp4", np.zeros((2, 16, 16, 3), np.uint8)).read_bytes()
    assert_rejected(run_cli("preview", tmp_path), "preview.mp4", "not written by")
    assert (tmp_path / "preview.mp4").read_bytes() == user_movie


def test_scratch_follows_the_umask(tmp_path):
    before = os.umask(0o002)
    try:
        with create_scratch_directory(tmp_path) as directory:
            assert directory.stat().st_mode & 0o777 == 0o775
    finally:
        os.umask(before)


def test_out_of_memory_error_is_one_line(tmp_path):
    Image.new("RGB", (8000, 8000)).save(tmp_path / "plate.png", compress_level=1)
    Image.fromarray(np.pad(np.full((20, 20), 255, np.uint8), 30)).save(tmp_path / "mask.png")
    arguments = "split", "plate.png", "--mask=mask.png", "-o", "out", "--progress=none"
    limit = 2**31
    assert_rejected(
        run_cli(*arguments, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))),
        "memory",
    )


def test_dated_copy_among_layers_is_rejected_in_one_line(tmp_path):
    write_layer_sequence(tmp_path)
    shutil.copy(tmp_path / "layers.1001.exr", tmp_path / "layers.202501011200.exr")
    assert_rejected(run_cli("effect", "remove", tmp_path, "-o", tmp_path / "fx"), "missing")


def test_directory_name_may_start_with_tilde(tmp_path):
    write_small_shot(tmp_path)[1].rename(tmp_path / "~masks")
    run_cli("matte", "plate", "--mask=~masks", "-o", "out", cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("out/*.exr"))) == 3


def test_progress_subclass_may_define_init(tmp_path):
    class RecordingProgress(omnimatte.Progress):
        def __init__(self):
            self.notes = []

        def report_note(self, message):
            self.notes.append(message)

    plate, masks = write_small_shot(tmp_path)
    omnimatte.matte(plate, tmp_path / "out", mask=masks, progress=(progress := RecordingProgress()))
    assert any(note.startswith("Device") for note in progress.notes)
