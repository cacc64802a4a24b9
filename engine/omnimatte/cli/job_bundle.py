"""An Open Job Description job in the bundle layout of AWS Deadline Cloud: template, parameters and attachments."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from omnimatte.errors import InputError, OutputError
from omnimatte.files import convert_write_errors, write_atomically
from omnimatte.inference.runtime import Device

# Limits of Open Job Description 2023-09 on parameter definitions, without and with the extension FEATURE_BUNDLE_1.
_MAX_BASIC_PARAMETERS, _MAX_EXTENDED_PARAMETERS = 50, 200
_DESCRIPTION = "Written by `omnimatte farm`."


class JobParameters:
    """The parameters of a job. Each `add_*` method returns the text by which the template refers to the value.

    User text goes only into parameter values, which the farm never expands, and never into the template.
    """

    def __init__(self, input_files: Iterable[Path]) -> None:
        """`input_files` are all files that the job reads. No other file is attached to it."""
        self.input_files = {path.absolute() for path in input_files}
        self.definitions: list[dict[str, str]] = []
        self.values: dict[str, str] = {}

    def add_text(self, name: str, value: object) -> str:
        return self._add_parameter(name, str(value), type="STRING")

    def add_output_directory(self, name: str, directory: Path) -> str:
        """The data flow is OUT, since INOUT would upload whatever `directory` already contains."""
        return self._add_path(name, directory, "OUT")

    def add_source(self, name: str, source: Path) -> str:
        """Add a file, a directory or a frame pattern, with its optional `:channel` or `:+option` suffixes.

        The part of `source` that exists is a path parameter, so that the farm can map it. The rest is text.
        """
        base_name = source.name
        while ":" in base_name and not source.with_name(base_name).exists():
            base_name = base_name.rpartition(":")[0]
        if base_name == source.name and source.exists():
            return self._add_input_path(name, source)
        if base_name and source.with_name(base_name).exists():
            base = self._add_input_path(name, source.with_name(base_name))
            return base + self.add_text(f"{name}Suffix", source.name.removeprefix(base_name))
        return f"{self._add_input_path(name, source.parent)}/{self.add_text(f'{name}Files', source.name)}"

    def _add_input_path(self, name: str, path: Path) -> str:
        """A farm uploads all of an IN directory, so one with other files is only mapped (NONE).

        The input files in it are attached one by one, by `asset_references.json`.
        """
        has_only_inputs = path.is_file() or all(child in self.input_files for child in path.absolute().iterdir())
        return self._add_path(name, path, "IN" if has_only_inputs else "NONE")

    def _add_path(self, name: str, path: Path, data_flow: str) -> str:
        object_type = "FILE" if path.is_file() else "DIRECTORY"
        return self._add_parameter(name, str(path.absolute()), type="PATH", objectType=object_type, dataFlow=data_flow)

    def _add_parameter(self, name: str, value: str, **definition: str) -> str:
        if namesake_count := sum(existing.rstrip("0123456789") == name for existing in self.values):
            name += str(namesake_count + 1)
        self.definitions.append({"name": name, **definition})
        self.values[name] = value
        return f"{{{{Param.{name}}}}}"


def _build_step(name: str, program: str, arguments: list[str], device: Device, **fields: Any) -> dict[str, Any]:
    action = {"command": program, "args": ["split", *arguments], "cancelation": {"mode": "NOTIFY_THEN_TERMINATE"}}
    if device in (Device.cuda, Device.webgpu):
        fields["hostRequirements"] = {"amounts": [{"name": "amount.worker.gpu", "min": 1}]}
    return {"name": name, **fields, "script": {"actions": {"onRun": action}}}


def _build_environments(parameters: JobParameters) -> dict[str, Any]:
    """The template's field that passes on the variable OCIO, which names a file or a built-in config."""
    if not (config := os.environ.get("OCIO")):
        return {}
    is_file = Path(config).is_file()
    reference = parameters.add_source("Config", Path(config)) if is_file else parameters.add_text("Config", config)
    return {"jobEnvironments": [{"name": "Colour", "variables": {"OCIO": reference}}]}


def build_template(
    parameters: JobParameters, arguments: list[str], frame_range: str, chunk_size: int, device: Device
) -> dict[str, Any]:
    """Return a job that runs `omnimatte split` with `arguments`: one analysis, then `frame_range` in chunks."""
    program = parameters.add_text("Program", Path(sys.executable).with_name("omnimatte"))
    environments = _build_environments(parameters)
    if (parameter_count := len(parameters.definitions)) > _MAX_EXTENDED_PARAMETERS:
        raise InputError(
            f"the job needs {parameter_count} parameters, and Open Job Description allows {_MAX_EXTENDED_PARAMETERS}; "
            "give fewer sources, or directories in place of patterns"
        )
    chunks = {"defaultTaskCount": chunk_size, "rangeConstraint": "CONTIGUOUS"}
    frames = {"name": "Frames", "type": "CHUNK[INT]", "range": frame_range, "chunks": chunks}
    render_step = _build_step(
        "Render",
        program,
        [*arguments, "--analysed", "--render={{Task.Param.Frames}}"],
        device,
        dependencies=[{"dependsOn": "Analyse"}],
        parameterSpace={"taskParameterDefinitions": [frames]},
    )
    return {
        "specificationVersion": "jobtemplate-2023-09",
        "extensions": ["TASK_CHUNKING", *(["FEATURE_BUNDLE_1"] if parameter_count > _MAX_BASIC_PARAMETERS else [])],
        "name": "Omnimatte split",
        "description": _DESCRIPTION,
        "parameterDefinitions": parameters.definitions,
        **environments,
        "steps": [_build_step("Analyse", program, [*arguments, "--analyse-only"], device), render_step],
    }


def write_bundle(directory: Path, template: dict[str, Any], parameters: JobParameters) -> None:
    """Write the job into `directory`. Raises `OutputError` rather than replace the files of another program's job."""
    values = [{"name": name, "value": value} for name, value in parameters.values.items()]
    attachments = {"inputs": {"filenames": sorted(map(str, parameters.input_files))}}
    template_path = directory / "template.json"
    documents = {
        template_path: template,
        directory / "parameter_values.json": {"parameterValues": values},
        directory / "asset_references.json": {"assetReferences": attachments},
        directory / "values.json": parameters.values,
    }
    with convert_write_errors(directory):
        if not (template_path.is_file() and _DESCRIPTION.encode() in template_path.read_bytes()):
            for path in filter(Path.exists, documents):
                raise OutputError(f"{path}: was not written by `omnimatte farm`; move it, or choose another --job")
        directory.mkdir(parents=True, exist_ok=True)
    for path, document in documents.items():
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(document, indent=2))
