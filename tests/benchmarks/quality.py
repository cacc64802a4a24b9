"""Split every shot in a directory with default settings, so that the results can be scored.

usage: python tests/benchmarks/quality.py SHOTS RESULTS

A shot is SHOTS/NAME/plate with SHOTS/NAME/masks/OBJECT. Its layers are written to RESULTS/NAME.
"""

import sys
from pathlib import Path

import omnimatte

shots_directory, results_directory = map(Path, sys.argv[1:])
for shot in sorted(path for path in shots_directory.iterdir() if path.is_dir()):
    masks = {path.name: path for path in sorted((shot / "masks").iterdir())}
    result = omnimatte.split(shot / "plate", masks, results_directory / shot.name)
    print(f"{shot.name}: {', '.join(result.layers)}; {sum(result.seconds.values()):.0f} s", flush=True)
