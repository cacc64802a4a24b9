from dataclasses import replace

import numpy as np
import omnimatte
import pytest
from omnimatte.cli import doctor
from support import write_layer_sequence, write_small_shot


def test_benchmark_reports_each_job_count_and_device(tmp_path, monkeypatch):
    plate, masks = write_small_shot(tmp_path)
    result, job_counts = omnimatte.split(plate, masks, tmp_path / "out", device="cpu"), []

    def split(output_directory, device, jobs):
        job_counts.extend([jobs] if device == "cpu" else [])
        return result

    monkeypatch.setattr(doctor, "choose_worker_count", lambda size: 6)
    report = doctor.run_benchmark(split)
    assert job_counts == [1, 2, 4, 6]
    assert "frames a second" in report["cpu, --jobs 1"] and "agrees" in report["cpu, --jobs 6"]
    for gpu in ("cuda", "webgpu"):
        assert f"{gpu}, --jobs 6" in report or report[gpu].startswith("not run: ")


def test_differing_or_nan_pixels_are_rejected(tmp_path):
    plate, masks = write_small_shot(tmp_path)
    first = omnimatte.split(plate, masks, tmp_path / "first")
    other = omnimatte.split(plate, masks, tmp_path / "other", colorspace="Raw")
    with pytest.raises(omnimatte.DeviceError, match="differ"):
        doctor.compare_results(first, other)
    write_layer_sequence(tmp_path / "nan", first.files, (64, 40), names=first.layers, light=np.nan)
    with_nan = replace(first, files={frame: tmp_path / "nan" / path.name for frame, path in first.files.items()})
    with pytest.raises(omnimatte.DeviceError, match="differ"):
        doctor.compare_results(with_nan, with_nan)
