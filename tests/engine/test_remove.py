"""`omnimatte remove`: its clean plate against the truth and a split's, and its delivery against `effect remove`."""

import json
from pathlib import Path

import cv2
import numpy as np
import omnimatte
import pytest
from movies import decode_movie, write_test_movie
from omnimatte import OutputError, Progress
from omnimatte.cli.app import app
from omnimatte.execution import worker_pool
from support import (
    Furball,
    read_exr_parts,
    read_frame,
    read_image,
    run_cli,
    write_crossing_shot,
    write_sequence,
    write_small_shot,
)

FAST = {"preset": "draft", "settings": {"detail": 0.5}}


def read_sequence(directory):
    return np.array([read_image(path) for path in sorted(directory.iterdir())], np.float32)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def compute_psnr(images, expected, selection):
    return -10 * np.log10(((np.sqrt(images) - np.sqrt(expected))[selection] ** 2).mean())


def test_clean_plate_is_as_accurate_as_a_split(scene, result, tmp_path):
    directory = result.files[scene.frames[0]].parents[1]
    removed = omnimatte.remove(directory / "plate", {name: directory / name for name in ("front", "back")}, tmp_path)
    assert removed.frames == list(scene.frames) and removed.path == tmp_path / "remove.####.exr"
    assert list_names(tmp_path) == [f"remove.{frame}.exr" for frame in scene.frames]

    masks = [[*alphas.values(), *shadows.values()] for alphas, shadows in zip(scene.alphas, scene.shadows, strict=True)]
    is_covered = np.max(masks, axis=1) > 0.02
    split_cleans = np.array([read_frame(path).clean for path in result.files.values()])
    split_psnr = compute_psnr(split_cleans, scene.clean_plates, is_covered)
    assert compute_psnr(read_sequence(tmp_path)[..., :3], scene.clean_plates, is_covered) > split_psnr - 1


def test_hair_outside_the_mask_is_removed(tmp_path):
    furball = Furball(frame_count=1)
    plate = write_sequence(tmp_path / "plate", furball.plates, "f.{}.exr", kind="half")
    clean = write_sequence(tmp_path / "clean", furball.clean_plates, "f.{}.exr", kind="half")
    omnimatte.remove(plate, write_sequence(tmp_path / "masks", furball.masks), tmp_path / "out", clean=clean)
    is_hair = (np.array(furball.alphas) > 0.02) & (np.array(furball.masks) == 0)
    plate_psnr = compute_psnr(furball.plates, furball.clean_plates, is_hair)
    assert compute_psnr(read_sequence(tmp_path / "out")[..., :3], furball.clean_plates, is_hair) > plate_psnr + 15


def test_protected_object_and_distant_pixels_stay_exact(tmp_path):
    plate, masks = write_crossing_shot(tmp_path)
    omnimatte.remove(plate, masks, tmp_path / "out", protect=["front"], frames=(2, 5), handles=1, **FAST)
    assert list_names(tmp_path / "out") == [f"remove.{frame:04d}.exr" for frame in range(2, 6)]
    is_equal = (read_sequence(tmp_path / "out")[..., :3] == read_sequence(plate)[1:5]).all(-1)
    front, back = (read_sequence(masks[name])[1:5].reshape(is_equal.shape) > 0.5 for name in ("front", "back"))
    assert is_equal[front].all() and is_equal[:, :2].all() and is_equal[back].mean() < 0.05


def test_fitted_model_of_objects_is_used_beside_a_shape(tmp_path):
    plate, masks = write_crossing_shot(tmp_path)
    shape, fitted = np.zeros((64, 96)), Path(__file__).with_name("fitted") / "version-1.onnx"
    shape[2:6, 80:90] = 1
    erase = write_sequence(tmp_path / "shape", [shape])
    omnimatte.remove(plate, masks, tmp_path / "out", fitted=fitted, erase=erase, frames=(1, 1), **FAST)
    (clean,), original = read_sequence(tmp_path / "out"), read_sequence(plate)[0]
    assert clean[53:57, 78:92, :3].mean() > 2 * original[53:57, 78:92].mean()  # the front block's shadow
    assert (clean[2:6, 80:90, :3] != original[2:6, 80:90]).any()


def test_pixels_are_equal_with_threads_and_processes(tmp_path, monkeypatch):
    plate, masks = write_crossing_shot(tmp_path)
    omnimatte.remove(plate, masks, tmp_path / "threads", jobs=1, **FAST)
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda *_: True)
    omnimatte.remove(plate, masks, tmp_path / "processes", jobs=2, trace=tmp_path / "trace.json", **FAST)
    assert np.array_equal(read_sequence(tmp_path / "threads"), read_sequence(tmp_path / "processes"))
    assert len({event["pid"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}) == 3


def test_overscan_alpha_and_attributes_match_effect_remove(tmp_path):
    plate, masks = write_small_shot(tmp_path, width=96, height=64)
    padding = (0, 0), (6, 6), (4, 4), (0, 0)
    images = np.pad([cv2.cvtColor(image, cv2.COLOR_RGB2RGBA) for image in read_sequence(plate)], padding, "reflect")
    images[:, :8] *= 0.5
    images[:, 0, 0] = np.nan, np.inf, -1, 1
    options = {"kind": "half", "origin": (-4, -6), "display": (0, 0, 96, 64), "Artist": "a test"}
    plate = write_sequence(tmp_path / "overscan", images, "f.{}.exr", **options)
    omnimatte.split(plate, masks, tmp_path / "layers", **FAST)
    app(["effect", "remove", str(tmp_path / "layers"), "-o", str(tmp_path / "effect")], standalone_mode=False)
    omnimatte.remove(plate, masks, tmp_path / "out", **FAST)

    [(expected_spec, expected)] = read_exr_parts(tmp_path / "effect" / "remove.0002.exr").values()
    [(spec, pixels)] = read_exr_parts(tmp_path / "out" / "remove.0002.exr").values()
    assert (spec.roi, spec.roi_full, spec["Artist"]) == (expected_spec.roi, expected_spec.roi_full, "a test")
    assert np.array_equal(pixels[:10], expected[:10], equal_nan=True)
    assert np.abs(pixels[10:] - expected[10:]).mean() < 0.005 < np.abs(images[1, 10:] - expected[10:]).mean()


def test_command_delivers_a_movie_with_its_audio_and_tags(tmp_path):
    plate, masks = write_small_shot(tmp_path, frame_count=4, width=96, height=64)
    images = read_sequence(plate) / read_sequence(plate).max()
    movie = write_test_movie(tmp_path / "in.mov", images, timecode="01:02:03:04", sound="pcm_s16le", tags=(9, 18, 9))
    output_path = tmp_path / "new" / "out.mov"
    process = run_cli("remove", movie, "--mask", masks, "-o", output_path, "--preset=draft", "--progress=json")
    assert process.returncode == 0, process.stderr
    event = json.loads(process.stdout.splitlines()[-1])
    assert (event["path"], event["first"], event["last"]) == (str(output_path), 1, 4) and "checks" in event
    assert list_names(output_path.parent) == ["out.mov"]

    original, delivered = decode_movie(movie), decode_movie(output_path)
    assert delivered.properties == original.properties
    assert delivered.audio[: len(original.audio)] == pytest.approx(original.audio, abs=1e-4)
    difference = np.abs(delivered.luma - original.luma)[0]
    assert difference[:8].mean() < 1 and difference[20:44, 19:29].mean() > 10


class FailingProgress(Progress):
    def __init__(self, stage):
        self.stage = stage

    def advanced(self, stage, done, total, seconds):
        if stage == self.stage:
            raise KeyboardInterrupt


@pytest.mark.parametrize("source_name", ["plate", "masks"])
def test_inputs_are_rejected_as_output_before_any_work(tmp_path, source_name):
    plate, masks = write_small_shot(tmp_path)
    with pytest.raises(OutputError, match="is an input"):
        omnimatte.remove(plate, masks, tmp_path / source_name / "frame.####.png", progress=FailingProgress("read"))
    assert len(list_names(tmp_path / source_name)) == 3


def test_cancelled_removal_leaves_nothing(tmp_path):
    plate, masks = write_small_shot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        omnimatte.remove(plate, masks, tmp_path / "new" / "out.mp4", progress=FailingProgress("remove"), **FAST)
    assert list_names(tmp_path) == ["masks", "plate"]


def test_fully_masked_frame_is_reported(tmp_path):
    plate, masks = write_small_shot(tmp_path, frame_count=5)
    write_sequence(masks, np.ones((1, 32, 48), np.float32), first=3)
    checks = omnimatte.remove(plate, masks, tmp_path / "out", **FAST).checks
    assert [(check.first, check.last) for check in checks if check.cause == "full_mask"] == [(3, 3)]
