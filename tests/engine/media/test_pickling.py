"""Inputs, encoders and fitted models are pickled for worker processes, and give the same pixels there."""

import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
from icc_profiles import GAMMA_1_8_CURVE, PROPHOTO, pack_profile
from omnimatte import InputError, Progress
from omnimatte.fitted.model import FittedModel
from omnimatte.frames import CleanFrameId
from omnimatte.inference.runtime import Device
from omnimatte.media import ocio_config
from omnimatte.media.colour import Encoder
from omnimatte.media.plate import Plate
from omnimatte.shot.inputs import Inputs
from PIL import Image
from support import write_crossing_shot, write_movie, write_sequence

GRADIENT = np.linspace((0, 200, 60), (250, 40, 160), 64).astype(np.uint8)[None].repeat(48, 0)
IMAGES = np.array([np.roll(GRADIENT, 4 * index, axis=1) for index in range(12)])
MASKS = np.uint8(IMAGES[..., :1] > 200).repeat(3, 3) * 255
CONFIG = """\
ocio_profile_version: 2
search_path: .
roles: {default: working, scene_linear: working}
displays: {screen: [!<View> {name: plain, colorspace: working}]}
colorspaces:
  - !<ColorSpace> {name: working, encoding: scene-linear}
  - !<ColorSpace> {name: camera, encoding: log, to_scene_reference: !<FileTransform> {src: gain.cube}}
"""
NON_UTF8_NAME = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else "café"  # other systems reject such names


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("config")
    (directory / "gain.cube").write_text("LUT_1D_SIZE 2\n0 0 0\n3 3 3\n")
    (directory / "show.ocio").write_text(CONFIG)
    return directory / "show.ocio"


@pytest.fixture(scope="module")
def worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def save_frames(path, images, **options):
    first, *others = map(Image.fromarray, images)
    first.save(path, save_all=True, append_images=others, duration=40, **options)
    return path


def write_clip(directory, suffix, images):
    directory.mkdir(parents=True)
    if suffix == "sequence":
        return write_sequence(directory, images)
    if suffix in ("mp4", "avi", "ts"):
        return write_movie(directory / f"clip.{suffix}", images, g="4")
    if suffix == "mov":
        return write_movie(directory / "clip.mov", images, "prores_ks", "yuv422p10le")
    if suffix == "indexed":
        return save_frames(directory / "clip.png", images[..., 0] > 128)
    if suffix == "icc":
        profile = pack_profile(GAMMA_1_8_CURVE, PROPHOTO)
        return save_frames(directory / "clip.png", images, icc_profile=profile)
    return save_frames(directory / f"clip.{suffix}", images)


@pytest.mark.parametrize(
    ("clip_format", "colorspace", "output_space"),
    [
        ("sequence", None, None),
        ("sequence", "ARRI LogC4", "sRGB - Display"),
        ("sequence", "camera", None),
        ("sequence", "Raw", None),
        ("icc", None, None),
        *((suffix, None, None) for suffix in ("mp4", "avi", "ts", "mov", "tif", "png", "gif", "avif", "indexed")),
    ],
)
def test_unpickled_inputs_and_encoder_give_the_same_pixels(
    tmp_path, monkeypatch, worker, config_path, clip_format, colorspace, output_space
):
    if colorspace == "camera":
        monkeypatch.setenv("OCIO", str(config_path))
    worker.submit(exec, f"import os; os.environ['OCIO'] = {os.environ.get('OCIO', '')!r}").result()
    plate_path = write_clip(tmp_path / "files" / "plate", clip_format, IMAGES)
    mask_path = write_clip(tmp_path / "files" / "masks", clip_format, MASKS)
    directory = (tmp_path / "files").rename(tmp_path / NON_UTF8_NAME)
    plate_path, mask_path = (directory / path.relative_to(tmp_path / "files") for path in (plate_path, mask_path))
    inputs = Inputs(plate_path, mask_path, colorspace=colorspace, clean=plate_path, exclude=mask_path)
    inputs.scan_masks(Progress())

    calls = [methodcaller("read_image", frame) for frame in (10, 0, 2, CleanFrameId(1))]
    for call in [*calls, methodcaller("read_masks", 7)]:
        assert np.array_equal(worker.submit(call, inputs).result(), call(inputs))
    linear, origin = inputs.read_image(0)[..., :3], inputs.plate.read_origin(1)
    assert worker.submit(inputs.plate.read_origin, 1).result() == origin
    linear_space = inputs.plate.lineariser.linear_space
    encoder = Encoder.from_spaces(linear_space, origin.colorspace, output_space, plate_icc=origin.icc)
    for encode in (encoder, encoder.encode_via_float16):
        assert np.array_equal(worker.submit(encode, linear).result(), encode(linear))


def test_unpickled_fitted_model_predicts_the_same_layers(tmp_path, worker):
    inputs = Inputs(*write_crossing_shot(tmp_path))
    inputs.scan_masks(Progress())
    model = FittedModel(Path(__file__).parents[1] / "fitted" / "version-2-fast.onnx", Device.cpu, inputs)
    arguments = [inputs.read_image(0), inputs.read_image(1)], inputs.read_masks(inputs.plate.frames[0]), 0
    expected_layers = model.predict_layers(*arguments)
    np.testing.assert_allclose(worker.submit(model.predict_layers, *arguments).result(), expected_layers, atol=1e-5)


def test_unpickling_opens_no_file_and_reuses_the_colour_conversion(tmp_path):
    path = write_movie(tmp_path / "clip.mp4", IMAGES)
    pickled_plate = pickle.dumps(Plate(path))
    path.unlink()
    assert pickle.loads(pickled_plate).lineariser is pickle.loads(pickled_plate).lineariser


def test_lut_that_changes_after_pickling_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("OCIO", str(tmp_path / "show.ocio"))
    (tmp_path / "show.ocio").write_text(CONFIG)
    (tmp_path / "gain.cube").write_text("LUT_1D_SIZE 2\n0 0 0\n4 4 4\n")
    pickled_plate = pickle.dumps(Plate(write_sequence(tmp_path / "plate", IMAGES[:1]), colorspace="camera"))
    (tmp_path / "gain.cube").write_text("LUT_1D_SIZE 2\n0 0 0\n5 5 5\n")
    ocio_config.invalidate_user_config()
    with pytest.raises(InputError, match="changed during the run"):
        pickle.loads(pickled_plate).read(1)
