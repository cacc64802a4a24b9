"""Paths whose bytes are not UTF-8, as directories copied from an older system have."""

import json
import os
import sys

import numpy as np
import PyOpenColorIO as ocio
import pytest
from omnimatte import InputError
from omnimatte.media.plate import Plate
from support import read_exr_parts, run_cli, write_image, write_movie, write_small_shot

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems require Unicode file names")


@pytest.fixture
def latin1_directory(tmp_path):
    """A directory with a one-frame `plate` and `masks`. Neither its name nor the files' names are UTF-8."""
    for directory in write_small_shot(tmp_path / "shot", 1):
        (directory / "frame.0001.png").rename(directory / os.fsdecode(b"\xe9t\xe9.0001.png"))
    return (tmp_path / "shot").rename(tmp_path / os.fsdecode(b"caf\xe9"))


def test_split_and_effect_accept_non_utf8_paths(latin1_directory, tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}  # as in a desktop's locale
    plate, masks, output_directory = (latin1_directory / name for name in ("plate", "masks", "out"))
    result = run_cli("split", plate, "--mask", masks, "-o", output_directory, "--preset=draft", env=environment)
    assert result.returncode == 0, result.stderr
    assert "caf\\udce9" in result.stdout

    for name in (b"\xe9.png", b"\xe9.mov"):
        delivery = latin1_directory / os.fsdecode(name)
        result = run_cli("effect", "remove", output_directory, "-o", delivery, "--progress=json", env=environment)
        assert result.returncode == 0, result.stderr
        reported_path = json.loads(result.stdout.splitlines()[-1])["path"]
        assert Plate(latin1_directory / reported_path).size == (48, 32)

    layers = (output_directory / "layers.0001.exr").rename(tmp_path / "layers.exr")
    assert np.array_equal(read_exr_parts(layers)["rgba"][1], Plate(plate).read(1))


def test_movie_with_non_utf8_path_is_read(latin1_directory):
    path = write_movie(latin1_directory / "a.mp4", [np.zeros((32, 48, 3), np.uint8)] * 2)
    assert Plate(path).frames == [1, 2]


def test_error_names_the_non_utf8_path(latin1_directory):
    (path := latin1_directory / "a.exr").write_text("not an image")
    with pytest.raises(InputError, match=f"^{path}: cannot be read"):
        Plate(path)


def test_ocio_config_with_non_utf8_path_is_loaded_or_reported(latin1_directory, tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.png", np.zeros((4, 4, 3)))
    monkeypatch.setenv("OCIO", str(config_path := latin1_directory / "config.ocio"))
    with pytest.raises(InputError, match=f"^{config_path}: "):
        Plate(path)
    config_path.write_text(ocio.Config.CreateFromFile("ocio://cg-config-latest").serialize())
    assert Plate(path).lineariser.linear_space.space == "ACEScg"
