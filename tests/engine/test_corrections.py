"""Incremental reruns, `--render` and `--update` after a change of the inputs."""

import json
import shutil
import subprocess
import sys

import numpy as np
import omnimatte
import pytest
from omnimatte import InputError
from omnimatte.media import exr_reader
from support import (
    assert_rejected,
    make_background_texture,
    read_frame,
    read_image,
    read_modification_times,
    read_pixel_bytes,
    run_cli,
    write_crossing_shot,
    write_image,
    write_sequence,
    write_small_shot,
)

FAST_SETTINGS = {"detail": 0.5, "background_frames": 4}


class Shot:
    def __init__(self, directory):
        self.directory, self.output_directory, (self.plate, self.masks) = (
            directory,
            directory / "out",
            write_crossing_shot(directory),
        )
        self.options, self.settings = {}, dict(FAST_SETTINGS)

    def split(self, output_directory=None, **extra_options):
        return omnimatte.split(
            self.plate,
            self.masks,
            output_directory or self.output_directory,
            settings=self.settings,
            **self.options | extra_options,
        )

    def split_afresh(self):
        shutil.rmtree(self.directory / "fresh", ignore_errors=True)
        self.split(self.directory / "fresh", cache=False)
        assert [path.name for path in (self.directory / "fresh").glob(".*/*")] == ["split.json"]
        return read_pixel_bytes(self.directory / "fresh")

    def get_cache_times(self):
        paths = (path for path in self.output_directory.glob(".*/cache/*") if path.is_file() and path.suffix != ".json")
        return {path.name: path.stat().st_mtime_ns for path in paths}

    def list_recomputed(self, **extra_options):
        before = self.get_cache_times()
        self.split(**extra_options)
        return {name for name, _ in self.get_cache_times().items() - before.items()}

    def paint(self, path, region, value, **options):
        image = read_image(path)
        image[region] = value
        write_image(path, image, **options)

    def save_matte(self, name, region):
        matte = np.zeros((64, 96))
        matte[region] = 1
        return write_image(self.directory / f"{name}.png", matte)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    (shot := Shot(tmp_path_factory.mktemp("finished"))).split()
    return shot.output_directory


@pytest.fixture
def shot(finished, tmp_path):
    """A copy of the finished split. Its plate is saved again, so the files' DateTime attributes differ."""
    shutil.copytree(finished, tmp_path / "out")
    return Shot(tmp_path)


def apply_edit(shot, kind, rng):
    frame, (top, left) = rng.integers(1, 7), rng.integers(0, (50, 80))
    region, name = np.s_[top : top + 12, left : left + 14], str(rng.choice(["back", "front"]))
    if kind == "plate":
        shot.paint(shot.plate / f"f.{frame}.exr", region, rng.random(3), kind="half")
    elif kind == "mask":
        shot.paint(shot.masks[name] / f"frame.{frame:04d}.png", region, 1)
    elif kind in ("exclude", "include"):
        shot.options[kind] = [(name if kind == "include" else None, shot.save_matte(kind, region))]
    elif kind == "clean":
        image = write_image(
            shot.directory / "clean.exr", make_background_texture(3, 110, 64)[:, 2 * frame - 2 :][:, :96], "half"
        )
        shot.options["clean"] = [(int(frame), image)]
    elif kind == "order":
        shot.options["order"] = ["front", "back"]
    elif kind == "protect":
        shot.options = {key: value for key, value in shot.options.items() if key not in ("order", "include")}
        shot.options["protect"] = [name]
    else:
        shot.settings |= kind


EDITS = [
    *("plate", "mask", "exclude", "include", "clean", "order"),
    *({"grain": "none"}, {"edges": "rough"}, {"sensitivity": 2}, {"rounds": 1}, {"nearness": 1}, {"detail": 0.6}),
    *({"background_frames": 2}, {"camera": "locked"}, {"effects": "none"}),
]


@pytest.mark.parametrize("seed", range(3))
def test_cached_run_equals_fresh_run_after_random_edits(shot, seed):
    """Each seed applies a third of the edits, with test renders and updates that leave cache entries between them."""
    rng = np.random.default_rng(seed)
    edits = [EDITS[index] for index in np.random.default_rng(0).permutation(len(EDITS))[seed::3]]
    for kind in [*edits, *["protect"] * (seed == 0)]:
        apply_edit(shot, kind, rng)
        if rng.random() < 0.4:
            first = int(rng.integers(1, 6))
            shot.split(**{"update" if kind in ("mask", "exclude", "include") else "render": (first, first + 1)})
        shot.split()
        assert read_pixel_bytes(shot.output_directory) == shot.split_afresh(), kind


def test_rerun_recomputes_only_dependent_stages(shot):
    def list_stages(**extra_options):
        return {name.split(".")[0] for name in shot.list_recomputed(**extra_options)} - {"pixels", "masks"}

    before = read_modification_times(shot.output_directory)
    assert not list_stages() and read_modification_times(shot.output_directory) == before
    shot.settings["grain"] = "none"
    assert list_stages() <= {"visible_layers", "frame"}
    shot.settings["edges"] = "rough"
    assert {"core"} == list_stages() - {"filter_input", "joint_layers", "visible_layers", "frame"}
    assert not list_stages(order=["front", "back"]) & {"effect_mattes", "clean", "core", "joint_layers"}
    shot.paint(shot.masks["back"] / "frame.0005.png", np.s_[50:60, 5:15], 1)
    recomputed = shot.list_recomputed()
    assert {"mask_statistics.0.4", "track_step.4"} <= recomputed
    assert not {"mask_statistics.0.3", "mask_statistics.1.4", "proxy.4", "track_step.3"} & recomputed


def test_rerun_keeps_unaffected_frames(shot):
    before = read_modification_times(shot.output_directory)
    write_image(path := shot.masks["back"] / "frame.0002.png", read_image(path), Software="saved again")
    shot.split()
    assert read_modification_times(shot.output_directory) == before


def test_update_rewrites_only_its_frames(shot, finished):
    before, region = {path: path.read_bytes() for path in shot.output_directory.glob("*.exr")}, np.s_[50:60, 60:96]
    assert read_frame(shot.output_directory / "layers.0003.exr").layers["front"].fx[53:57, 64:78, 3].mean() > 0.3
    recomputed = shot.list_recomputed(update=(3, 4), exclude=[shot.save_matte("exclude", region)])
    assert [path.name[7:11] for path in sorted(before) if path.read_bytes() != before[path]] == ["0003", "0004"]
    assert {name for name in recomputed if name.startswith(("effect_mattes.2", "track"))} == {
        "effect_mattes.2.2",
        "effect_mattes.2.3",
    }
    frame = read_frame(shot.output_directory / "layers.0003.exr")
    assert not frame.layers["front"].fx[53:57, 64:78].any()
    assert np.array_equal(
        frame.frame_to_canvas, exr_reader.read_layer_header(finished / "layers.0003.exr").frame_to_canvas
    )
    for arguments in (["effect", "remove", "-o", shot.directory / "removed.mov"], ["preview"]):
        run_cli(*arguments, shot.output_directory, check=True)


def test_update_accepts_garbage_matte_of_only_its_frames(shot):
    mattes = write_sequence(shot.directory / "exclude", [np.pad(np.ones((10, 36)), ((50, 4), (60, 0)))] * 2, first=3)
    files = shot.split(update=(3, 4), exclude=[mattes]).files
    assert not read_frame(files[3]).layers["front"].fx[53:57, 64:78].any()
    for options in ({}, {"update": (3, 5)}):
        with pytest.raises(InputError, match="masks have frames 3-4"):
            shot.split(exclude=[mattes], **options)


@pytest.mark.parametrize("change", [{"grain": "none"}, {"detail": 0.6}, "no cache"])
def test_update_without_stale_pinned_results_equals_fresh_run(shot, change):
    if change == "no cache":
        shutil.rmtree(shot.output_directory / ".omnimatte.split")
    shot.settings |= {"sensitivity": 2} if change == "no cache" else change
    before, result = read_pixel_bytes(shot.output_directory), shot.split(update=(2, 2))
    assert list(result.files) == [2]
    assert (
        read_pixel_bytes(shot.output_directory)
        == before | {"layers.0002.exr": shot.split_afresh()["layers.0002.exr"]}
        != before
    )


def test_update_rejects_shot_wide_changes(shot):
    before = read_modification_times(shot.output_directory)
    for options, cause in (
        ({"protect": ["back"]}, "has the layers back, front, not front"),
        ({"order": ["front", "back"]}, "one order holds"),
        ({"colorspace": "ACEScct"}, "colour space"),
        ({"render": (1, 1)}, "only one of"),
    ):
        with pytest.raises(InputError, match=cause):
            shot.split(update=(2, 3), **options)
    shot.paint(shot.plate / "f.5.exr", np.s_[:5], 0.5, kind="half")
    for _ in range(2):
        with pytest.raises(InputError, match="changed on frames 5 too"):
            shot.split(update=(2, 3))
    assert read_modification_times(shot.output_directory) == before
    shot.split(update=(5, 5))
    (shot.output_directory / "layers.0006.exr").unlink()
    with pytest.raises(InputError, match="lacks frames 6"):
        shot.split(update=(2, 3))


def test_render_matches_full_split_and_loses_no_frame(shot, finished):
    assert list(shot.split(shot.directory / "try", render=(4, 4)).files) == [4]
    assert read_pixel_bytes(shot.directory / "try").items() <= read_pixel_bytes(finished).items()
    shot.output_directory = shot.directory / "try"
    shot.split()
    before = read_modification_times(shot.output_directory)
    for sensitivity in (3, 4):
        shot.settings["sensitivity"] = sensitivity
        shot.split(render=(4, 4))
        assert list(read_modification_times(shot.output_directory)) == ["layers.0004.exr"]
    shot.settings["sensitivity"] = 1
    shot.split()
    assert read_modification_times(shot.output_directory) == before
    shot.settings["sensitivity"] = 3
    shot.split(render=(4, 4))
    shot.split(update=(1, 1))
    assert [name for name, _ in read_modification_times(shot.output_directory).items() - before.items()] == [
        "layers.0001.exr"
    ]


def test_handles_are_analysed_and_not_written(tmp_path):
    shot = write_small_shot(tmp_path, 7)
    omnimatte.split(*shot, tmp_path / "wide", frames=(2, 7), handles=0, settings=FAST_SETTINGS)
    assert list(omnimatte.split(*shot, tmp_path / "out", frames=(5, 6), handles=3, settings=FAST_SETTINGS).files) == [
        5,
        6,
    ]
    assert (
        len(read_pixel_bytes(tmp_path / "out")) == 2
        and read_pixel_bytes(tmp_path / "out").items() < read_pixel_bytes(tmp_path / "wide").items()
    )
    run_cli("effect", "remove", tmp_path / "out", "-o", tmp_path / "removed.mp4", check=True)


def test_serve_answers_every_request_and_survives_invalid_ones(tmp_path):
    plate, masks = write_small_shot(tmp_path)
    split = ["split", str(plate), f"--mask={masks}", f"--out={tmp_path / 'out'}", "--progress=json"]
    lines = [json.dumps([*split, "--render=2"]), "nonsense", json.dumps([*split, "--render=9"]), json.dumps(split)]
    run = subprocess.run(
        [sys.executable, "-m", "omnimatte", "serve"], input="\n".join(lines), capture_output=True, text=True, check=True
    )
    exit_events = [event for event in map(json.loads, run.stdout.splitlines()) if event["event"] == "exit"]
    assert [event["status"] for event in exit_events] == [0, 2, 1, 0] and "the shot has frames 1-3" in exit_events[2][
        "message"
    ]
    omnimatte.split(plate, masks, tmp_path / "cold")
    assert read_pixel_bytes(tmp_path / "out") == read_pixel_bytes(tmp_path / "cold")
    assert_rejected(run_cli(*split[:-1], "--analyse-only", "--no-cache"), "would discard")
