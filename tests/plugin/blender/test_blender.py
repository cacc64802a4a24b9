"""The scenarios in which the extension runs the engine.

They are slow, so each runs in one or two versions of Blender, and every version runs a split. test_live_nodes.py
checks the nodes in all versions.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from in_process import run_command
from omnimatte.media.movie import Movie
from omnimatte_install import PLUGIN
from support import (
    SPECIAL_CHARACTERS,
    Furball,
    make_background_texture,
    read_frame,
    read_image,
    write_crossing_shot,
    write_gradient_image,
    write_image,
    write_movie,
    write_sequence,
)

FRAME = 1004
EFFECTS = {
    "remove": ["--layer", "hero"],
    "color-pop": ["--layer", "back"],
    "replace-background": ["--feather", 40],
    "retime": ["--layer", "hero", "--offset", 1, "--speed-curve", "1003=1,1004=0.5", "--interpolation", "motion"],
    "strobe": ["--interval", 2, "--choke", 30, "--despill", 1, "--spill-color", "0,0.5,1"],
}


def select_versions(*versions):
    return pytest.mark.parametrize("python", versions, indirect=True, scope="module")


@pytest.fixture(scope="module")
def workflow(run_scenario, tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("workflow")
    shot = work_directory / f"{SPECIAL_CHARACTERS} {{y}} ##"
    write_crossing_shot(shot, first=1001)
    files = {"shot": shot, "blend": shot / "comp.blend", "background": write_gradient_image(shot / "new.exr", 210, 140)}
    return run_scenario("workflow", work_directory, frame=FRAME, effects=[*EFFECTS], **files)


@pytest.fixture(scope="module")
def error_cases(run_scenario, tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("error_cases")
    images = np.uint8([make_background_texture(3, 160, 96) * 400] * 4)
    images[:, 32:56, 32:64] = (220, 40, 30)
    return run_scenario(
        "error_cases",
        work_directory,
        movie=write_movie(work_directory / "plate.mp4", images),
    )


@select_versions("4.5", "5.3")
def test_node_has_a_socket_for_each_part(workflow):
    parts = [f"{name}_{part}" for name in ("back", "front") for part in ("core", "fx", "shade", "overlay")]
    parts += ["Original Plate", "Filled", "Uncertainty Map"]
    assert workflow["sockets"] == ["Clean", "back", "front", "Uncertainty View", *parts]
    frame = read_frame(Path(workflow["folder"]) / f"layers.{FRAME}.exr")
    hero, back = frame.layers["hero"], frame.layers["back"]
    for name, expected in {
        "Clean": frame.clean,
        "hero_core": hero.core,
        "back_fx": back.fx,
        "back_shade": back.shade,
        "back_overlay": back.overlay,
    }.items():
        assert np.array_equal(read_image(workflow["work"] / f"{name}.exr")[..., : expected.shape[2]], expected)


@select_versions("4.5", "5.3")
@pytest.mark.parametrize("frame", [1001, FRAME, 1005])
def test_links_rebuild_plate_after_second_split(workflow, frame):
    assert workflow["returned_at_once"] and not workflow["errors"]
    plate = read_image(workflow["shot"] / "plate" / f"f.{frame}.exr")
    assert np.abs(read_image(workflow["work"] / f"rebuilt.{frame}.exr")[..., :3] - plate).max() < 0.002


@select_versions("4.5", "5.3")
def test_finished_job_waits_for_the_render_to_end(workflow):
    assert "v001" in workflow["image_during_render"] and workflow["folder"].endswith("v002")


@select_versions("4.5", "5.3")
def test_split_leaves_only_its_layers(workflow):
    directory = Path(workflow["folder"])
    assert directory == workflow["shot"] / "omnimatte" / "comp" / "Omnimatte" / "v002"
    assert sorted(path.name for path in directory.iterdir()) == [f"layers.{frame}.exr" for frame in range(1001, 1006)]
    assert not list(directory.parent.glob(".*")) and not (workflow["work"] / "their output").exists()
    assert workflow["images"] == 5  # plate, two masks, background and one set of layers


@select_versions("4.5", "5.3")
@pytest.mark.parametrize("kind", EFFECTS)
def test_effect_matches_the_command(workflow, kind, tmp_path):
    arguments = EFFECTS[kind] + ["--background", workflow["background"]] * (kind == "replace-background")
    run_command("effect", kind, workflow["folder"], *arguments, "-o", tmp_path)
    expected, actual = (
        read_image(next(tmp_path.glob(f"*{FRAME}.exr"), tmp_path / "strobe.exr")),
        read_image(workflow["work"] / f"{kind}.exr"),
    )
    assert np.abs(actual - expected).max() < 0.002


@select_versions("4.5", "5.3")
def test_jobs_reaches_effects_and_makes_no_result_stale(workflow):
    assert workflow["effect_jobs"] == [["--jobs=1"], []]
    assert workflow["stale_after_jobs_change"] == [False, ""]


@select_versions("4.5", "5.3")
def test_panel_draws_real_properties_and_operators(workflow):
    assert {
        "omnimatte.split",
        "omnimatte.render_effect",
        "omnimatte.add_overrule",
        "sensitivity",
        "minutes",
        "jobs",
        "interval",
        "interpolation",
        "feather",
    } <= set(workflow["drawn"])


@select_versions("4.5", "5.3")
def test_moved_file_renders_identically_without_addon(workflow, run_scenario, tmp_path):
    shutil.copytree(workflow["shot"], tmp_path / "moved")
    hidden = (workflow["shot"] / "omnimatte").rename(workflow["shot"] / "hidden")
    try:
        arguments = {"blend": tmp_path / "moved" / "comp.blend", "nodes": ["rebuilt", *EFFECTS], "frame": FRAME}
        assert not run_scenario("without_addon", tmp_path, **arguments)["has_addon"]
    finally:
        hidden.rename(workflow["shot"] / "omnimatte")
    assert np.array_equal(read_image(tmp_path / "rebuilt.exr"), read_image(workflow["work"] / f"rebuilt.{FRAME}.exr"))
    for name in EFFECTS:
        assert np.array_equal(read_image(tmp_path / f"{name}.exr"), read_image(workflow["work"] / f"{name}.exr"))


@select_versions("4.5", "5.3")
def test_movie_and_mask_datablock_match_compositor(error_cases):
    plate, rebuilt, core = (read_image(error_cases["work"] / f"{name}.exr") for name in ("plate", "rebuilt", "core"))
    assert plate.shape[:2] == (96, 160) and np.abs(rebuilt - plate).max() < 0.002
    assert core[36:52, 36:60, 3].min() > 0.9 and core[:, 80:, 3].max() == 0
    assert (
        np.abs(
            read_image(error_cases["work"] / "rebuilt clip.exr") - read_image(error_cases["work"] / "clip.exr")
        ).max()
        < 0.002
    )


@select_versions("4.5", "5.3")
def test_split_of_duplicate_does_not_change_original(error_cases):
    assert error_cases["duplicate"] == ["v002", "v001"]


@select_versions("4.5")
def test_invalid_settings_are_rejected_with_cause(error_cases):
    assert "Save the blend file" in error_cases["unsaved"]
    assert "layer name '../up'" in error_cases["name"]
    assert "plate.mp4 has no picture on frame 15" in error_cases["range"]
    assert "has no picture on frame 11" in error_cases["clip_range"]
    assert "engine was not found" in error_cases["no_engine"]


@select_versions("4.5")
def test_preset_is_saved_from_the_node(error_cases):
    assert error_cases["preset"] == ["Mine", 0]
    assert {"default", "draft", "Mine"} <= set(error_cases["presets"])
    assert 'camera = "locked"' in (error_cases["work"] / "config/omnimatte/presets/Mine.toml").read_text()


@select_versions("4.5")
def test_cancel_or_an_engine_error_keeps_the_last_result(error_cases):
    assert not error_cases["split_while_running"]
    assert error_cases["cancelled"] == ["CancelledError", {}]
    assert error_cases["engine_error"] == ["masks/obj1: the mask is empty on every frame"]
    assert error_cases["kept"] and error_cases["left"] == ["v001", "v002"]


@select_versions("5.2")
def test_overrides_reach_split(run_scenario, tmp_path):
    write_crossing_shot(tmp_path)
    clean, right = make_background_texture(3, 110, 64)[:, :96].copy(), np.zeros((64, 96))
    clean[16:26, 12:20, 1], right[:, 84:] = 0.6, 1  # the first is behind the back block
    write_image(tmp_path / "clean" / "frame.0009.exr", clean, "half")
    write_image(tmp_path / "right.png", right)
    report = run_scenario("overrides", tmp_path)
    assert "include for dog" in report["include"] and report["sockets"] == ["Clean", "front", "back"]
    frame = read_frame(tmp_path / "out/v001/layers.0001.exr")
    assert frame.clean[20, 16, 1] > 0.4 and not frame.layers["front"].whole[:, 84:].any()
    assert (tmp_path / "out/v001/shot.onnx").exists()
    painted = read_frame(tmp_path / "out/v002/layers.0003.exr")
    assert report["handles"] == 0 and np.array_equal(np.load(tmp_path / "canvas.npy"), painted.plate)
    assert "v001" in report["kept"][0] and report["kept"][1] == report["sockets"]
    assert painted.names == ["back"] and painted.clean[24, 30, 2] > 2


@select_versions("5.0")
def test_erase_painted_fill_and_tracking_need_no_object(run_scenario, tmp_path):
    """The camera pans by 3 pixels per frame. A red stain is on the background; a green wire is fixed to the frame."""
    background, stain, wire = make_background_texture(3, 110, 64), np.zeros((64, 96, 4)), np.zeros((64, 96))
    background[24:36, 33:45] = (0.9, 0, 0)
    stain[24:36, 30:42, 3], wire[:, 70:72] = 1, 1  # black paint on a transparent layer, and white on black
    plates = [np.where(wire[..., None], (0, 0.9, 0), background[:, 3 * index :][:, :96]) for index in range(4)]
    write_sequence(tmp_path / "plate", plates, "f.{}.exr", kind="half")
    for name, image in (("stain", stain), ("wire", wire)):
        write_image(tmp_path / f"{name}.png", image)
    report = run_scenario("erasing", tmp_path)

    erased, painted = (read_frame(tmp_path / "out" / version / "layers.0004.exr") for version in ("v001", "v002"))
    assert sorted(erased.names) == ["erase", "stain"] and erased.clean.max() < 0.6
    assert "unsaved changes" in report["unsaved"] and "omnimatte.paint_fill" in report["drawn"]
    assert painted.clean[27:33, 27:33, 2].min() > 2
    assert report["stale"] == ["", "Out of date: the inputs have changed"]
    assert report["motion"] == {"first": 1, "last": 4, "reference": 2, "layers": "v002"}
    assert np.allclose(np.multiply(report["pin"][:2], (96, 64)), (-6, 0), atol=0.5)


@select_versions("5.0")
def test_matte_mode_gives_the_object_with_its_fur(run_scenario, tmp_path):
    fur = Furball()
    write_sequence(tmp_path / "plate", fur.plates, "f.{:04d}.exr", kind="half")
    for name, images in (("mask", fur.masks), ("trimap", fur.trimaps)):
        write_sequence(tmp_path / name, images, "f.{:04d}.png")
    background = write_gradient_image(tmp_path / "new.exr", 300, 200)
    report = run_scenario("matte", tmp_path, size=(fur.width, fur.height), background=background)
    assert "replaces the node's outputs" in report["linked"] and "Split the shot first" in report["effect"]
    parts = ["obj1_core", "obj1_fx", "obj1_shade", "obj1_overlay", "Original Plate", "Filled", "Uncertainty Map"]
    assert report["sockets"] == [["Matte", "Alpha"]] * 2 + [["Clean", "obj1", "Uncertainty View", *parts]]
    for name, version in (("mask", "v002"), ("trimap", "v003")):
        rendered = read_image(tmp_path / f"{name}.exr")
        assert np.array_equal(rendered, read_image(tmp_path / "out" / version / "matte.0002.exr"))
        assert np.array_equal(rendered[..., 3], read_image(tmp_path / f"{name} alpha.exr")[..., 0])
        assert fur.compute_relative_error(rendered, 1) < 0.5
    options = [f"--background={background}", f"--plate={tmp_path / 'plate'}", f"--out={tmp_path}"]
    run_command("effect", "replace-background", tmp_path / "out" / "v003", *options)
    expected = read_image(tmp_path / "replace-background.0002.exr")
    assert np.abs(read_image(tmp_path / "replaced.exr") - expected).max() < 0.002


@select_versions("5.3")
def test_click_is_previewed_and_becomes_layers(run_scenario, scene, sam_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    scene.save(tmp_path)
    size, clicked, last = (scene.width, scene.height), *(scene.alphas[time]["front"] > 0.5 for time in (1, 2))
    report = run_scenario("clicks", tmp_path, size=size, click=(190 / 320, 1 - 82 / 176))
    assert "Select on This Frame" in report["premature"] and "outside the frame" in report["outside"]
    assert [gesture[0] for gesture in report["gestures"]] == ["click", "exclude-click", "box"]
    assert report["gestures"][2][1:] == [0.2, 0.3, 0.6, 0.8] and report["previews"] == 1
    assert (np.load(tmp_path / "previewed.npy") ^ clicked).sum() < 0.25 * clicked.sum()
    assert np.abs(read_image(tmp_path / "core.exr")[..., 3] - last).sum() < 0.25 * last.sum()


@select_versions("5.3")
def test_click_try_split_update_and_farm_match_command(run_scenario, scene, sam_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIMATTE_SELECT_MODEL", str(sam_directory))
    movie = write_movie(
        tmp_path / "plate.mp4", np.uint8(np.clip(scene.plates[:11], 0, 1) ** 0.45 * 255), matrix="ITU709"
    )
    arguments = {"movie": movie, "size": (scene.width, scene.height), "click": (170 / 320, 1 - 85 / 176)}
    report = run_scenario("corrections", tmp_path, engine=sys.executable, **arguments)
    tried, split, updated, farmed = (report[name] for name in ("tried", "split", "updated", "farmed"))
    assert list(tried["frames"]) == ["0004"] and len(split["frames"]) == 8 and report["analysed"] == 11
    assert sorted(dict(split["frames"].items() & updated["frames"].items())) == ["0002", "0008", "0009"]
    assert [state["stale"] for state in (tried, split, updated, farmed)] == [""] * 4 and not report["looks"]
    assert "Out of date" in report["connected"]["stale"] and "inputs have" in report["moved"]
    assert {"omnimatte.update", "omnimatte.farm", "omnimatte.this_frame", "handles"} <= set(report["drawn"])
    before, after = (read_frame(Path(state["folder"]) / "layers.0004.exr").layers["hero"] for state in (split, updated))
    assert before.fx[:, 250:].any() and not after.fx[:, 250:].any()

    assert "--jobs" not in (Path(farmed["folder"]) / "job/values.json").read_text()
    assert "has not finished" in report["premature"] and farmed["folder"].endswith("v003")
    for name, result in (("removed", updated), ("farmed", farmed)):
        run_command("effect", "remove", result["folder"], "-o", tmp_path / name)
        assert (
            np.abs(read_image(tmp_path / f"{name}.exr") - read_image(next(tmp_path.glob(f"{name}/*0004.exr")))).max()
            < 0.002
        )

    assert report["views"] == ["AgX", "Standard"]
    levels = (read_image(tmp_path / "removed.png")[:30, :, :3] - Movie(movie).read(4).colour[:30] / 255) * 255
    assert np.abs(levels).mean() < 1.5


@select_versions("4.5", "5.0")
def test_documented_example_renders_movie(run_scenario, tmp_path):
    script = PLUGIN.parent / "docs/examples/removal.py"
    run_scenario("example", tmp_path, script=script, frames=3, preset="draft")
    plate, movie = Movie(PLUGIN.parent / "engine/omnimatte/demo/plate.mp4"), Movie(tmp_path / "no_knight.mp4")
    difference = np.abs(np.float32(movie.read(1).colour) - plate.read(1).colour)
    knight, fox, logo = difference[75:120, 130:180], difference[232:248, 560:610], difference[270:320, 390:500]
    assert movie.frames == [1, 2, 3] and min(knight.mean(), logo.mean()) > 20 > 4 * fox.mean()
