"""`matte` gives the same pixels on any workers, and shares the results at the borders of their frame ranges."""

import json
import os
from collections import Counter

import numpy as np
import omnimatte
import psutil
import pytest
from omnimatte.execution import worker_pool
from omnimatte.inference import runtime
from omnimatte.matting import coarse_matte
from omnimatte.matting.crgnn import MODEL_DIRECTORY, Crgnn
from omnimatte.matting.shots import GuidedFrame, ShotMatting
from omnimatte.solve.result import add_opaque_alpha
from support import Furball, read_image, write_image, write_movie, write_sequence

FUR = Furball(6)


@pytest.fixture(scope="module")
def run_matte(tmp_path_factory):
    directory = tmp_path_factory.mktemp("matte")
    images = [np.uint8(255 * np.sqrt(plate.clip(0, 1))) for plate in FUR.plates]
    plate = write_movie(directory / "plate.mp4", images, g="4")  # its groups of pictures cross the ranges
    mask = write_sequence(directory / "masks", FUR.masks, "m.{}.png")
    key_trimaps = {2: write_image(directory / "key.png", FUR.trimaps[1])}

    def matte_and_read(output_name, **options):
        result = omnimatte.matte(plate, directory / output_name, mask=mask, key_trimaps=key_trimaps, **options)
        return [read_image(path).tobytes() for path in result.files.values()]

    return matte_and_read


@pytest.fixture(scope="module")
def expected(run_matte):
    return run_matte("reference", jobs=1)


def test_processes_take_contiguous_ranges_and_give_the_pixels_of_one_thread(run_matte, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_pool, "should_use_processes", lambda *_: True)
    assert run_matte("processes", jobs=2, trace=tmp_path / "trace.json") == expected
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    process_ids = {event["name"]: event["pid"] for event in events if event["cat"] == "task"}
    first, second = process_ids["matte 0"], process_ids["matte 5"]
    assert [process_ids[f"matte {index}"] for index in range(6)] == [first] * 3 + [second] * 3
    assert len({first, second, os.getpid()}) == 3


def test_matte_resumes_after_a_worker_is_killed(run_matte, expected, monkeypatch):
    other_processes = set(psutil.Process().children())

    class KillingProgress(omnimatte.Progress):
        def advanced(self, stage, done, total, seconds):
            if (stage, done) == ("matte", 1):
                for child in set(psutil.Process().children()) - other_processes:
                    if "spawn_main" in " ".join(child.cmdline()):
                        child.kill()

    with monkeypatch.context() as patch, pytest.raises(omnimatte.OmnimatteError, match="lower --jobs"):
        patch.setattr(worker_pool, "should_use_processes", lambda *_: True)
        run_matte("killed", jobs=1, progress=KillingProgress())
    assert run_matte("killed", jobs=3) == expected


def test_border_results_replace_network_runs_and_change_no_pixel(monkeypatch):
    coarse_network = runtime.load_network(coarse_matte.MODEL_PATH, runtime.Device.cpu)
    crgnn, call_counts = Crgnn.load(MODEL_DIRECTORY, runtime.Device.cpu), Counter()

    def count_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: call_counts.update([name]) or function(*arguments))

    def read_frame(index):
        return GuidedFrame(add_opaque_alpha(FUR.plates[index]), FUR.masks[index])

    earlier, later = (ShotMatting(coarse_network, crgnn, read_frame, 4, 1.0) for _ in range(2))
    count_calls(coarse_matte, "predict_coarse_matte")
    count_calls(Crgnn, "decode")
    later.render_frame(2)
    earlier.set_border_results(later.get_border_results(2))
    pixels = [earlier.render_frame(index) for index in range(2)]
    assert call_counts == {"predict_coarse_matte": 4, "decode": 4}
    assert pixels[1].tobytes() == later.render_frame(1).tobytes()
