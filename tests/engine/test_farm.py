"""What a farm job attaches, and whether Open Job Description accepts it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from omnimatte import InputError
from omnimatte.cli import farm, job_bundle
from omnimatte.inference import runtime
from support import run_cli, write_sequence


@pytest.fixture
def project(tmp_path):
    """A plate as a pattern beside an unrelated file, and a directory of masks."""
    mask = np.zeros((32, 48))
    mask[8:20, 10:22] = 1
    write_sequence(tmp_path, [np.full((32, 48, 3), 0.5)] * 2, "plate.{}.png")
    write_sequence(tmp_path / "masks", [mask] * 2)
    (tmp_path / "contract.pdf").touch()
    return tmp_path


def list_attached_files(job_directory):
    """The files that a farm uploads: those named one by one, and all under each IN or INOUT parameter."""
    template, values, references = (
        json.loads((job_directory / f"{name}.json").read_text()) for name in ("template", "values", "asset_references")
    )
    files = {*map(Path, references["assetReferences"]["inputs"]["filenames"])}
    for definition in template["parameterDefinitions"]:
        if definition.get("dataFlow") in ("IN", "INOUT"):
            path = Path(values[definition["name"]])
            files |= {child for child in (path, *path.rglob("*")) if child.is_file()}
    return files


@pytest.mark.parametrize("mask_source", ["masks:+one", "masks/frame.####.png:+invert:+one"])
def test_job_attaches_exactly_the_files_that_it_reads(project, mask_source):
    model = shutil.copytree(runtime.MODELS_DIRECTORY / "crgnn", project / "model")
    (model / "checkpoint.pt").touch()
    arguments = ["plate.#.png", f"--mask=ball={mask_source}", "--matting-model=model", "-o", "."]
    run_cli("farm", *arguments, cwd=project, check=True)
    expected = {*project.glob("plate.*"), *project.glob("masks/*"), *model.glob("*.onnx")}
    assert list_attached_files(project / "job") == expected

    template, values = (json.loads((project / "job" / f"{name}.json").read_text()) for name in ("template", "values"))
    mask_argument = template["steps"][0]["script"]["actions"]["onRun"]["args"][2]
    for name, value in values.items():
        mask_argument = mask_argument.replace(f"{{{{Param.{name}}}}}", value)
    assert mask_argument == f"--mask=ball={project}/{mask_source}"


def test_job_with_over_50_parameters_passes_openjd_check(project):
    masks = [f"--mask=object{index}=masks/frame.####.png" for index in range(32)]
    run_cli("farm", "plate.#.png", *masks, "-o", "out", cwd=project, check=True)
    template = project / "out" / "job" / "template.json"
    assert len(json.loads(template.read_text())["parameterDefinitions"]) > 50
    check = subprocess.run([Path(sys.executable).with_name("openjd"), "check", template], capture_output=True)
    assert check.returncode == 0, check.stdout


def test_job_with_over_200_parameters_is_rejected():
    parameters = job_bundle.JobParameters([])
    for index in range(200):
        parameters.add_text("Exclude", index)
    with pytest.raises(InputError, match="201 parameters"):
        job_bundle.build_template(parameters, [], "1-2", 1, runtime.Device.cpu)


@pytest.mark.parametrize(("platform", "expected"), [("win32", 'run "my job"'), ("linux", "run 'my job'")])
def test_printed_commands_are_quoted_for_the_system_shell(monkeypatch, platform, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        actual = farm.format_command("run", "my job")
    assert actual == expected
