import json

import numpy as np
import omnimatte
import OpenImageIO as oiio
import pytest
from omnimatte.cli.app import app
from omnimatte.cli.support import invoke_app
from support import (
    SPECIAL_CHARACTERS,
    read_exr_parts,
    read_image,
    read_pixel_bytes,
    write_exr_parts,
    write_image,
    write_layer_sequence,
)

WIDTH, HEIGHT, PAN = 128, 80, 3
FRAMES = range(1001, 1005)


@pytest.fixture
def layers(tmp_path):
    write_layer_sequence(tmp_path / SPECIAL_CHARACTERS, FRAMES, (WIDTH, HEIGHT), PAN)
    return tmp_path / SPECIAL_CHARACTERS


@pytest.fixture
def mask_path(tmp_path):
    mask = np.zeros((HEIGHT // 2, WIDTH // 2), np.float32)  # at half size
    mask[5:30, 10:50] = 1
    return write_image(tmp_path / "a=b.png", mask)


def run_track(capsys, *arguments):
    assert invoke_app(app, "omnimatte", ["track", *map(str, arguments), "--progress=json"]) == (0, "")
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_stmaps_follow_the_convention_of_nuke(layers, tmp_path, capsys):
    event = run_track(capsys, layers, "--stmap", "--reference", 1002, "-o", tmp_path / "maps")
    assert [event[key] for key in ("first", "last", "reference", "written")] == [1001, 1004, 1002, 4]
    columns, rows = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT)[::-1] + 0.5)
    for frame in FRAMES:
        s, t, blue, validity = np.moveaxis(read_image(tmp_path / f"maps/stmap.{frame}.exr"), 2, 0)
        expected_x, tolerance = columns + PAN * (frame - 1002), 1e-4 if frame == 1002 else 0.25
        assert np.abs(s * WIDTH - expected_x).max() < tolerance and np.abs(t * HEIGHT - rows).max() < tolerance
        assert (blue == validity).all()
        np.testing.assert_allclose(validity, (expected_x > 0) & (expected_x < WIDTH), atol=0.2)


def test_overscan_and_pixel_aspect_are_kept(layers, tmp_path, mask_path):
    for path in layers.iterdir():
        specs, images = zip(*read_exr_parts(path).values(), strict=True)
        for spec in specs:
            spec.x, spec.y, spec.full_width, spec.full_height = -8, -2, WIDTH - 16, HEIGHT - 10
            spec.attribute("PixelAspectRatio", 2.0)
        write_exr_parts(path, specs, images)
    path = omnimatte.export_stmaps(layers, tmp_path / "m.%04d.exr", reference=1001, frames=(1002, 1002)).files[1002]
    spec = oiio.ImageBuf(str(path)).spec()
    assert (spec.x, spec.y, spec.width, spec.full_width, spec.format) == (-8, -2, WIDTH, WIDTH - 16, oiio.FLOAT)
    assert (spec.getattribute("PixelAspectRatio"), spec.getattribute("omnimatte/reference")) == (2, 1001)
    top_left = read_image(path)[0, 0, :2] * [WIDTH - 16, HEIGHT - 10]
    np.testing.assert_allclose(top_left, [-7.5 + PAN, HEIGHT - 10 + 1.5], atol=0.25)


def test_only_stale_maps_are_written_and_pixels_do_not_depend_on_the_run(layers, tmp_path):
    def list_written_frames(directory, **options):
        return omnimatte.export_stmaps(layers, tmp_path / directory, **{"reference": 1002} | options).written

    assert list_written_frames("whole", jobs=1) == [*FRAMES]
    assert list_written_frames("parts", frames=(1004, 1004), jobs=2) == [1004]
    assert list_written_frames("parts", jobs=2) == [1001, 1002, 1003]
    assert read_pixel_bytes(tmp_path / "parts") == read_pixel_bytes(tmp_path / "whole")
    assert list_written_frames("whole") == []
    write_layer_sequence(layers, [1003], (WIDTH, HEIGHT))
    truncated_path = tmp_path / "whole/stmap.1001.exr"
    truncated_path.write_bytes(truncated_path.read_bytes()[:-100])
    assert list_written_frames("whole") == [1001, 1003, 1004]
    assert list_written_frames("whole", reference=1001, frames=(1001, 1002)) == [1001, 1002]


def test_region_gives_the_corner_pin_of_its_mask(layers, mask_path, capsys):
    track = run_track(capsys, layers, "--region", f"1002={mask_path}")["track"]
    assert set(track) == {*omnimatte.track(layers), "region", "tracked"}
    assert (track["reference"], track["tracked"]) == (1002, [1001, 1004])
    shifts = np.array([[[PAN * (frame - 1002), 0]] for frame in FRAMES])
    box, outline = [[20, 20], [100, 20], [100, 70], [20, 70]], [[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]]
    np.testing.assert_allclose(track["region"], box - shifts, atol=0.2)
    np.testing.assert_allclose(track["on_reference"], outline + shifts, atol=0.4)
    other = omnimatte.track(layers, region=(1002, mask_path), reference=1004)
    np.testing.assert_allclose(other["on_reference"], outline + shifts - shifts[-1], atol=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--stmap", "needs -o"),
        ("--stmap -o {out} --reference 7", "--reference 7: the layers have frames 1001-1004"),
        ("--stmap -o {out} --frames 1000-1002", "--frames 1000-1002"),
        ("--stmap -o {out}.####.png", "float EXR"),
        ("--stmap -o {out}.mov", "float EXR"),
        ("--stmap -o {layers}/layers.####.exr", "is an input"),
        ("--stmap -o {out} --region 1001={mask}", "takes no --region"),
        ("--frames 1001", "only for --stmap"),
        ("--region {mask}", "expected FRAME=MASK"),
        ("--region 7={mask}", "--region 7: the layers have frames"),
        ("--region 1001={out}.png", "out.png"),
        ("--region 1001={black}", "empty"),
        ("--region 1001={square}", "does not fit"),
    ],
)
def test_bad_input_is_rejected_without_output(layers, mask_path, tmp_path, arguments, message):
    paths = {"layers": layers, "mask": mask_path, "out": tmp_path / "out"}
    paths["black"] = write_image(tmp_path / "black.png", np.zeros((HEIGHT, WIDTH), np.float32))
    paths["square"] = write_image(tmp_path / "square.png", np.ones((HEIGHT, HEIGHT), np.float32))
    files_before = {*tmp_path.rglob("*")}
    status, error = invoke_app(
        app, "omnimatte", ["track", str(layers), *(a.format(**paths) for a in arguments.split())]
    )
    assert status == 1 and message in error
    assert {*tmp_path.rglob("*")} == files_before


def test_a_file_of_the_user_is_not_replaced(layers, tmp_path):
    path = write_image(tmp_path / "maps/stmap.1003.exr", np.ones((4, 4, 3), np.float32), "float")
    with pytest.raises(omnimatte.OutputError, match="was not written by"):
        omnimatte.export_stmaps(layers, path.parent)
    assert [*path.parent.iterdir()] == [path] and read_image(path).shape == (4, 4, 3)
