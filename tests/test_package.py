"""The built wheel, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import av
from support import read_frame, run_cli, write_movie

ROOT = Path(__file__).parents[1]
DEMO_FRAME_COUNT = 14  # a third of the shot, to save time


def build_wheel(source_directory):
    for name in ("engine", "export"):
        shutil.copytree(
            ROOT / name, source_directory / name, ignore=shutil.ignore_patterns("*.egg-info", "__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, source_directory)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source_directory]
    subprocess.run(command, check=True, capture_output=True)
    return next(source_directory.glob("dist/*.whl"))


def test_demo_runs_from_wheel(tmp_path):
    site_directory = tmp_path / "site"
    zipfile.ZipFile(build_wheel(tmp_path / "source")).extractall(site_directory)
    assert {path.name for path in site_directory.iterdir() if not path.suffix} == {"omnimatte", "omnimatte_export"}

    for movie_path in site_directory.glob("omnimatte/demo/*.mp4"):
        with av.open(str(movie_path)) as container:
            images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        write_movie(movie_path, images[:DEMO_FRAME_COUNT], matrix="ITU709", crf="10")

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site_directory)}, "check": True}
    assert str(site_directory) in run_cli("doctor", **options).stdout
    assert str(tmp_path / "omnimatte-demo" / "preview.jpg") in run_cli("demo", **options).stdout
    frame = read_frame(tmp_path / "omnimatte-demo" / "layers.0010.exr")
    assert list(frame.layers) == ["knight", "fox"]
    for layer in frame.layers.values():
        shadow_mask = (layer.fx[..., 3] > 0.3) & (layer.core[..., 3] == 0)
        assert shadow_mask.sum() > 1500
