"""Fixtures and settings that all tests share."""

import hashlib
import os
from pathlib import Path

import omnimatte
import omnimatte_export
import pytest
from filelock import FileLock
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from omnimatte.select import sam
from support import Scene, run_cli

# Tests run in parallel processes, in which the idle threads of torch and BLAS would busy-wait on each other's cores.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# `derandomize` alone does not fix the examples. They also depend on Hypothesis's version, which pyproject.toml pins,
# and on the constants that it collects from the imported source, so that any edit of the engine could change them.
providers._get_imported_constants = lambda modules: providers._EMPTY_CONSTANTS
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Hide the user's presets, OCIO configuration and selection model."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("OMNIMATTE_PRESETS", raising=False)
    monkeypatch.delenv("OCIO", raising=False)
    monkeypatch.setenv(sam.MODEL_DIRECTORY_VARIABLE, str(tmp_path / "no model"))


@pytest.fixture(scope="session")
def sam_directory(pytestconfig):
    """The published SAM model, converted by `omnimatte-train sam`, and cached until the converter's source changes."""
    package_directory = Path(omnimatte_export.__file__).parent
    source_paths = [*sorted(package_directory.glob("sam/*.py")), package_directory / "onnx_export.py"]
    source_digest = hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).hexdigest()
    directory = pytestconfig.cache.mkdir("sam")
    digest_path = directory / "stamp"
    with FileLock(directory / "lock"):
        if not digest_path.exists() or digest_path.read_text() != source_digest:
            process = run_cli("sam", "-o", directory, module="omnimatte_export")
            assert process.returncode == 0, process.stderr
            digest_path.write_text(source_digest)
    return directory


@pytest.fixture(scope="session")
def scene():
    return Scene()


@pytest.fixture(scope="session")
def result(scene, tmp_path_factory):
    """The split of `scene`, shared by all tests. The front object comes first, so the order must be estimated."""
    directory = tmp_path_factory.mktemp("scene")
    scene.save(directory)
    masks = {name: directory / name for name in ("front", "back")}
    return omnimatte.split(directory / "plate", masks, directory / "out", device="cpu")


# The files and directories of `pytest -m quick`, which takes about two minutes on one core.
QUICK_TESTS = (
    *(f"engine/{name}" for name in ("background", "fitted", "media", "motion", "occlusion", "separation", "shot")),
    *(f"engine/test_{name}.py" for name in ("imaging", "names", "pipeline", "regions", "split_quality")),
    *(f"engine/execution/test_{name}.py" for name in ("cache", "thread_pool")),
    *("engine/matting/test_stages.py", "engine/solve/test_solve.py"),
    *("plugin/nuke/test_gizmos.py", "plugin/test_machine.py", "test_docs.py"),
)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    quick_paths = [Path(__file__).parent / name for name in QUICK_TESTS]
    for item in items:
        if any(item.path.is_relative_to(path) for path in quick_paths):
            item.add_marker(pytest.mark.quick)
