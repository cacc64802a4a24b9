"""Chunks, kills and reruns, with real processes."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import omnimatte
import onnx
import pytest
from omnimatte.media import exr
from support import (
    SPECIAL_CHARACTERS,
    assert_rejected,
    read_image,
    read_modification_times,
    read_pixel_bytes,
    run_cli,
    write_crossing_shot,
    write_image,
    write_small_shot,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals and sets limits")


def build_arguments(directory):
    return [directory / "plate", *(f"--mask={name}={directory / name}" for name in ("back", "front"))]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """An uninterrupted split of two crossing objects, whose reference frames lie far outside a chunk."""
    directory = tmp_path_factory.mktemp("single") / f"{SPECIAL_CHARACTERS} {{{{Param.Out}}}}"
    result = omnimatte.split(*write_crossing_shot(directory), directory / "out")
    assert "complete" in result.seconds and sorted((directory / "out").glob("[!.]*")) == list(result.files.values())
    return directory, read_pixel_bytes(directory / "out")


@contextmanager
def suspend_split_at(stage, done, *arguments):
    """Start a split, suspend it when `stage` has `done` items, and kill it after the block."""
    command_line = [sys.executable, "-m", "omnimatte", "split", *arguments, "--progress=json"]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, text=True) as process:
        events = map(json.loads, process.stdout)
        next(event for event in events if (event.get("stage"), event.get("done")) == (stage, done))
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.kill()


def test_repeatedly_killed_split_resumes_to_same_pixels(reference, tmp_path):
    arguments = [*build_arguments(reference[0]), "-o", tmp_path]
    with suspend_split_at("separate 2", 6, *arguments):
        assert_rejected(run_cli("split", *arguments), "another split is working here")
    with subprocess.Popen([sys.executable, "-m", "omnimatte", "split", *arguments]) as process:
        while process.poll() is None and not read_modification_times(tmp_path):
            time.sleep(0.002)
        process.kill()
    finished = read_modification_times(tmp_path)
    assert 0 < len(finished) < 6
    tracked = {path: path.stat().st_mtime_ns for path in tmp_path.glob(".*/cache/track_match.*")}
    run_cli("split", *arguments, check=True)
    assert len(tracked) == 6 and tracked == {path: path.stat().st_mtime_ns for path in tracked}
    assert read_pixel_bytes(tmp_path) == reference[1] and finished.items() <= read_modification_times(tmp_path).items()
    assert {path.name for path in tmp_path.glob(".*/*")} == {"cache", "lock", "split.json"}
    assert not list(tmp_path.rglob("*.part"))


def test_chunks_on_other_machines_give_the_same_pixels(reference, tmp_path):
    masks = {name: reference[0] / name for name in ("back", "front")}
    with pytest.raises(omnimatte.InputError, match="--analyse-only first"):
        omnimatte.split(reference[0] / "plate", masks, tmp_path / "here", render=(1, 2), analysed=True)
    assert not omnimatte.split(reference[0] / "plate", masks, tmp_path / "here", analyse_only=True).files
    remote_directory = shutil.copytree(
        reference[0], tmp_path / "there", ignore=shutil.ignore_patterns("out"), copy_function=shutil.copy
    )
    arguments = [
        sys.executable,
        "-m",
        "omnimatte",
        "split",
        *build_arguments(remote_directory),
        "-o",
        (tmp_path / "here").rename(remote_directory / "out"),
    ]
    one_core = (
        {"preexec_fn": lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])}
        if sys.platform == "linux"
        else {}
    )
    chunks = [
        subprocess.Popen([*arguments, "--render=5-6"], **one_core),
        subprocess.Popen([*arguments, "--render=2-4"]),
    ]
    assert [chunk.wait() for chunk in chunks] == [0, 0] and len(read_modification_times(remote_directory / "out")) == 5
    masks = {name: remote_directory / name for name in masks}
    omnimatte.split(remote_directory / "plate", masks, remote_directory / "out", render=(1, 1))
    assert read_pixel_bytes(remote_directory / "out") == reference[1]
    write_image(remote_directory / "back" / "frame.0006.png", np.zeros((64, 96)))
    with pytest.raises(omnimatte.InputError, match="made of other files"):
        omnimatte.split(remote_directory / "plate", masks, remote_directory / "out", render=(1, 1), analysed=True)


def test_farm_job_runs_in_openjd(reference, tmp_path):
    plate, *masks = build_arguments(reference[0])
    run_cli("farm", plate / "f.#.exr", *masks, "-o", tmp_path, "--chunk=3", check=True)
    job, openjd = tmp_path / "job", Path(sys.executable).with_name("openjd")
    command_line = [openjd, "run", job / "template.json", "-p", f"file://{job / 'values.json'}"]
    run = subprocess.run(command_line, capture_output=True, text=True)
    assert run.returncode == 0 and "frames 4-6" in run.stdout, run.stdout
    assert read_pixel_bytes(tmp_path) == reference[1]
    (job / "template.json").write_text("{}")
    assert_rejected(run_cli("farm", plate, *masks, "-o", tmp_path), "was not written by `omnimatte farm`")


def modify_plate(directory):
    """Change a frame's pixels, but not its file's size or modification time."""
    path = directory / "plate" / "f.2.dpx"
    before = path.stat()
    write_image(path, read_image(path) * 0.9, "uint16")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_modified_model(directory):
    model = shutil.copytree(Path(omnimatte.__file__).parent / "models" / "crgnn", directory / "model")
    onnx.helper.set_model_props(decoder := onnx.load(model / "decoder.onnx"), {"adapted": "yes"})
    onnx.save(decoder, model / "decoder.onnx")
    return {"matting_model": model}


CHANGES = {
    "plate": modify_plate,
    "mask": lambda directory: write_image(directory / "masks" / "frame.0003.png", np.eye(32, 48)) and None,
    "setting": lambda _: {"settings": {"sensitivity": 2}},
    "colour space": lambda _: {"colorspace": "ACEScct"},
    "model": copy_modified_model,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_input_displaces_frames_until_new_split_finishes(tmp_path, change):
    shot, output_directory = write_small_shot(tmp_path, name="f.{}.dpx", kind="uint16"), tmp_path / "out"
    options = {"preset": "draft", "settings": {"detail": 0.5, "edges": "matted"}}
    omnimatte.split(*shot, output_directory, analyse_only=True, **options)
    old = exr.read_frame_digests(omnimatte.split(*shot, output_directory, render=(1, 3), **options).files[1])
    options |= CHANGES[change](tmp_path) or {}
    assert "track" in omnimatte.split(*shot, output_directory, analyse_only=True, **options).seconds
    assert not read_modification_times(output_directory) and len(list(output_directory.glob(".*/earlier/*/*.exr"))) == 3
    assert exr.read_frame_digests(omnimatte.split(*shot, output_directory, render=(1, 3), **options).files[1]) not in (
        old,
        None,
    )
    assert not list(output_directory.glob(".*/earlier"))


@pytest.mark.parametrize("kind", ["split", "matte"])
def test_rerun_rewrites_only_missing_or_truncated_frames(tmp_path, kind):
    plate, masks = write_small_shot(tmp_path, 5)

    def run_command():
        output_directory = tmp_path / "out"
        return (
            omnimatte.split(plate, masks, output_directory)
            if kind == "split"
            else omnimatte.matte(plate, output_directory, mask=masks)
        )

    first = run_command()
    expected, before = read_pixel_bytes(tmp_path / "out"), read_modification_times(tmp_path / "out")
    assert (run_command().layers, read_modification_times(tmp_path / "out")) == (first.layers, before)
    first.files[1].unlink()
    first.files[2].write_bytes(first.files[2].read_bytes()[:-5])
    run_command()
    assert (
        read_pixel_bytes(tmp_path / "out") == expected
        and len(read_modification_times(tmp_path / "out").items() & before.items()) == 3
    )


@pytest.mark.parametrize("missing_bytes", [1, 20_000])
def test_full_disk_leaves_no_partial_frame_and_loses_none(tmp_path, missing_bytes):
    """A file size limit simulates the full disk. Only the output frame exceeds it, not the plate's scratch copy."""
    images = np.random.default_rng(0).uniform(0.1, 0.9, (2, 64, 96, 3))
    for frame, image in enumerate(images, 1):
        write_image(tmp_path / "plate" / f"f.{frame}.exr", image, "float")
        write_image(tmp_path / "masks" / f"m.{frame}.png", np.pad(np.ones((30, 30)), ((9, 25), (9, 57))))
    shot, output_directory = (tmp_path / "plate", tmp_path / "masks"), tmp_path / "out"
    omnimatte.split(*shot, output_directory, preset="draft", analyse_only=True)
    files = omnimatte.split(*shot, output_directory, preset="draft", render=(1, 2)).files
    limit, kept = files[2].stat().st_size - missing_bytes, files[1].read_bytes()
    files[2].unlink()
    arguments = [
        "split",
        shot[0],
        "--mask",
        shot[1],
        "--preset=draft",
        "-o",
        output_directory,
        "--render=1-2",
        "--progress=none",
    ]
    run = run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert_rejected(run, "layers.0002.exr: cannot be written")
    assert [path.read_bytes() for path in output_directory.glob("*layers*")] == [kept]
