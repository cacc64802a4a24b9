"""Time Split, Update and selection clicks in Blender against the command line, on one shot.

usage: python tests/benchmarks/blender.py PYTHON_WITH_BPY PLATE MASKS [--size WxH] [--count FRAMES]

The shot is first enlarged to half-float EXRs. The clicks need the selection model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "plugin"))

from measurement import ROOT, measure_cli
from omnimatte.imaging import compute_centroid
from omnimatte.shot.inputs import Inputs
from omnimatte_install import into_blender
from shots import copy_shot, parse_size


def measure_operators(bpy_python, inputs: Inputs, directory):
    """Return the seconds that each operator takes on the shot in `directory`, by name."""
    frames, size = inputs.plate.frames, inputs.plate.size
    x, y = compute_centroid(inputs.read_masks(frames[len(frames) // 2])[0]) / size
    extension = into_blender.build_extension(directory / "omnimatte.zip", Path(sys.executable))
    arguments = {"work": directory, "extension": extension, "size": size, "frames": frames, "click": (x, 1 - y)}
    command = [bpy_python, ROOT / "tests/plugin/blender/timing.py", json.dumps(arguments, default=str)]
    environment = os.environ | {"BLENDER_USER_RESOURCES": str(directory / "blender")}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return json.loads((directory / "report.json").read_text())


def main(directory):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("python", "plate", "masks"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--size", type=parse_size, default="1920x1080")
    parser.add_argument("--count", type=int)
    options = parser.parse_args()
    inputs = copy_shot(options.plate, {"hero": options.masks}, options.size, options.count, directory)
    cli = measure_cli("split", directory / "plate", f"--mask=hero={directory / 'hero'}", "-o", directory / "command")
    seconds = measure_operators(options.python, inputs, directory)
    print(f"command {cli.seconds:.1f} s;", ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()))
    split_ratio, update_fraction = seconds["split"] / cli.seconds, seconds["update"] / seconds["split"]
    print(f"Split takes {split_ratio:.2f} times the command, and Update {update_fraction:.0%} of Split")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        main(Path(work_directory))
