"""Preset files, their search path, and their effect on a split."""

import os
from dataclasses import fields, replace

import numpy as np
import omnimatte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnimatte import presets
from omnimatte.media import exr_reader
from omnimatte.presets.settings import CHOICES, RANGES, Settings
from omnimatte_plugin.settings import FROM_PRESET, SETTINGS
from support import assert_rejected, run_cli, write_small_shot


def test_shipped_presets_are_distinct_and_described():
    shipped = [presets.read_preset(path) for path in presets.find_preset_files().values()]
    assert len({preset.settings for preset in shipped}) == len(shipped) == 6
    assert all(preset.description for preset in shipped)
    assert shipped[0].settings == Settings()


def test_host_controls_match_engine_settings():
    assert [setting.key for setting in SETTINGS] == [field.name for field in fields(Settings)]
    for setting in SETTINGS:
        if setting.choices:
            assert setting.choices == (FROM_PRESET, *CHOICES[setting.key])
        else:
            minimum, maximum = RANGES[setting.key]
            assert repr(setting.largest) == repr(maximum)
            assert setting.tooltip.startswith(f"{minimum:g} to {maximum:g}.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensitivty = 2", "did you mean 'sensitivity'"),
        ("Background-Frames = 2", "did you mean 'background_frames'"),
        ("rounds = 2.5", "a whole number from 1 to 6"),
        ("rounds = true", "a whole number"),
        ("detail = nan", "a number from 0.5 to 2"),
        ("detail = 1,5", "line 1"),
        ('camera = "tripod"', "moving, locked"),
        ("[camera]", "moving, locked"),
    ],
)
def test_invalid_preset_error_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(omnimatte.InputError, match=f"custom.toml: .*{message}"):
        presets.load_preset(tmp_path / "custom.toml")


def test_preset_with_bom_and_crlf_is_read(tmp_path):
    (tmp_path / "A.TOML").write_bytes('\ufeffabout = "é"\r\nrounds = 2.0\r\ndetail = 2\r\n'.encode())
    assert presets.load_preset(tmp_path / "A.TOML") == presets.Preset("é", Settings(rounds=2, detail=2.0))


def test_search_path_overrides_presets_and_lists_invalid_ones(tmp_path, monkeypatch):
    contents = {"show/draft": "rounds = 3", "site/draft": "rounds = 5", "site/rain": "", "site/bad": "x"}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.toml").write_text(text)
    monkeypatch.setenv("OMNIMATTE_PRESETS", os.pathsep.join(str(tmp_path / name) for name in ("show", "site")))
    assert presets.load_preset("draft").settings.rounds == 3
    descriptions = dict(line.partition(" ")[::2] for line in run_cli("presets", check=True).stdout.splitlines())
    assert {"default", "rain"} <= set(descriptions)
    assert "BROKEN" in descriptions["bad"]


def test_saved_preset_loads_and_is_never_overwritten():
    run_cli("presets", "--save", "Séq 10", "--preset=draft", "--set=camera=locked", "--set=rounds=3", check=True)
    assert_rejected(run_cli("presets", "--save", "séq 10"), "exists")
    assert_rejected(run_cli("presets", "--save", "../up"), "'../up'")
    assert presets.load_preset("Séq 10").settings == replace(
        presets.load_preset("draft").settings, camera="locked", rounds=3
    )


@given(
    st.sampled_from([*CHOICES, *RANGES, "other"]),
    st.one_of(st.floats(), st.integers(), st.text(), st.lists(st.integers())),
)
def test_setting_value_is_accepted_unchanged_or_rejected(key, value):
    try:
        assert getattr(Settings().with_changes({key: value}, "source"), key) == value
    except omnimatte.InputError as error:
        assert str(error).startswith("source: ") and key in str(error)


def test_split_applies_preset_and_overrides(tmp_path):
    plate, masks = write_small_shot(tmp_path)
    process = run_cli("split", plate, "--mask", masks, "-o", tmp_path / "rejected", "--preset", "lockedoff")
    assert_rejected(process, "'locked-off'")
    result = omnimatte.split(plate, masks, tmp_path / "out", preset="locked-off", settings={"rounds": 1})
    assert "separate 1" in result.seconds and "separate 2" not in result.seconds
    assert np.array_equal(exr_reader.read_layer_header(result.files[3]).frame_to_canvas, np.eye(3))


def test_moving_camera_is_tracked_despite_locked_setting(scene, tmp_path):
    scene.save(tmp_path)
    options = {"frames": (1001, 1003), "preset": "locked-off", "settings": {"edges": "rough"}}
    result = omnimatte.split(tmp_path / "plate", tmp_path / "front", tmp_path / "out", **options)
    x, y, w = exr_reader.read_layer_header(result.files[1003]).frame_to_canvas @ [160, 88, 1]
    assert (x / w, y / w) == pytest.approx((166, 88), abs=0.4)


@pytest.mark.parametrize("effects", ["dark", "bright", "mixed"])
def test_preset_from_earlier_release_loads(tmp_path, effects):
    (tmp_path / "old.toml").write_text(f'effects = "{effects}"\nrounds = 4\nbackground_frames = 3\ncamera = "locked"')
    assert presets.load_preset(tmp_path / "old.toml").settings.rounds == 4
