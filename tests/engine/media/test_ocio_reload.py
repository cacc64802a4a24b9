"""A process that outlives an edit to the OCIO config or to a LUT, as `serve` does, uses the new version."""

import numpy as np
import omnimatte
import pytest
from omnimatte.media.colour import Encoder, LinearSpace, list_colorspace_names
from omnimatte.media.plate import Plate
from support import read_exr_parts, read_image, write_small_shot

CONFIG_TEMPLATE = """\
ocio_profile_version: 2
search_path: .
roles: {default: working, scene_linear: working}
displays:
  screen:
    - !<View> {name: plain, colorspace: working}
colorspaces:
  - !<ColorSpace> {name: working, encoding: scene-linear}
  - !<ColorSpace> {name: NAME, encoding: log, to_scene_reference: TRANSFORM}
"""


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    monkeypatch.setenv("OCIO", str(tmp_path / "show.ocio"))

    def write_files(gain, uses_lut, space_name="camera"):
        """Define a space that is decoded by multiplying by `gain`: in a LUT file, or in the config itself."""
        (tmp_path / "gain.cube").write_text(f"LUT_1D_SIZE 2\n0 0 0\n{gain} {gain} {gain}\n")
        in_config = f"!<RangeTransform> {{min_in_value: 0, max_in_value: 1, min_out_value: 0, max_out_value: {gain}}}"
        transform = "!<FileTransform> {src: gain.cube}" if uses_lut else in_config
        (tmp_path / "show.ocio").write_text(CONFIG_TEMPLATE.replace("NAME", space_name).replace("TRANSFORM", transform))

    return write_files


def test_changed_lut_invalidates_finished_frames_and_cached_stages(tmp_path, write_config):
    plate, masks = write_small_shot(tmp_path, 2)
    codes = read_image(plate / "frame.0002.png")
    for gain in (2, 3):
        write_config(gain, uses_lut=True)
        result = omnimatte.split(plate, masks, tmp_path / "out", preset="draft", colorspace="camera")
        output_parts = read_exr_parts(result.files[2])
        assert output_parts["rgba"][1][..., :3] == pytest.approx(gain * codes, rel=0.002)
        # Where the object is in frame 2, the clean plate comes from the cached pixels of frame 1.
        expected_clean = gain * read_image(plate / "frame.0001.png")[12:20, 26:30].mean()
        assert output_parts["clean"][1][12:20, 26:30].mean() == pytest.approx(expected_clean, rel=0.15)


@pytest.mark.parametrize("uses_lut", [False, True])
def test_changed_transform_changes_decoding_encoding_and_cache_key(tmp_path, write_config, uses_lut):
    plate_directory, _ = write_small_shot(tmp_path, 1)
    codes, cache_keys = read_image(plate_directory / "frame.0001.png"), []
    for gain in (2, 3, 2):
        write_config(gain, uses_lut)
        assert Encoder.from_spaces(LinearSpace("working"), "camera", None)(np.ones((1, 3))) == pytest.approx(1 / gain)
        plate = Plate(plate_directory, colorspace="camera")
        assert plate.read(1)[..., :3] == pytest.approx(gain * codes, rel=0.002)
        cache_keys.append(plate.cache_key)
    assert cache_keys[0] == cache_keys[2] != cache_keys[1]


def test_renamed_colour_space_is_listed(write_config):
    for space_name in ("camera", "scanner"):
        write_config(2, uses_lut=True, space_name=space_name)
        assert list_colorspace_names() == ["working", space_name]
