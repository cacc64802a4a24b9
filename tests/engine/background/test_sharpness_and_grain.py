"""The background under an object must have the sharpness and the grain of the plate around it."""

import numpy as np
import pytest
from omnimatte.background.fusion import Background
from omnimatte.background.grain import Grain
from omnimatte.background.sharpness_matching import match_sharpness
from omnimatte.imaging import blur
from support import make_background_texture

BACKGROUND = make_background_texture(2, 200, 140)
HOLE = np.s_[40:100, 70:130]
MASK = np.zeros((140, 200), np.float32)
MASK[HOLE] = 1


def measure_row_correlation(noise):
    return (noise[1:] * noise[:-1]).mean() / noise.var()


def test_sharpness_matching_restores_a_blurred_background():
    blurred = blur(BACKGROUND, 0.7)
    result = match_sharpness(Background(blurred, 0 * MASK, 0 * MASK), BACKGROUND, 1 - MASK, MASK >= 0, 1).colour
    assert np.abs(result - BACKGROUND)[HOLE].mean() < 0.4 * np.abs(blurred - BACKGROUND)[HOLE].mean()


@pytest.mark.parametrize(("sigma", "strength"), [(0.3, 0.004), (1.0, 0.01)])
@pytest.mark.parametrize("is_object_textured", [False, True])
def test_added_grain_has_the_strength_and_size_of_the_plate_grain(sigma, strength, is_object_textured):
    noise = blur(np.random.default_rng(1).standard_normal(BACKGROUND.shape, np.float32), sigma)
    noise *= strength / noise.std()
    object_colour = make_background_texture(3, 200, 140) ** 2 * 9 if is_object_textured else np.float32([0.6, 0.1, 0.1])
    plate = (np.sqrt(BACKGROUND + MASK[..., None] * (object_colour - BACKGROUND)) + noise) ** 2
    grain = Grain.measure([(plate, BACKGROUND, 1 - MASK)])
    added_noise = np.sqrt(grain.add_to(BACKGROUND, plate, MASK, 0)) - np.sqrt(BACKGROUND)
    assert not added_noise[MASK == 0].any()
    assert added_noise[HOLE].std() == pytest.approx(strength, rel=0.35)
    assert measure_row_correlation(added_noise[HOLE]) == pytest.approx(measure_row_correlation(noise[HOLE]), abs=0.15)


def test_no_grain_is_added_for_a_plate_without_grain():
    grain = Grain.measure([(BACKGROUND, BACKGROUND, 1 - MASK)])
    assert grain.add_to(BACKGROUND, BACKGROUND, MASK, 0) == pytest.approx(BACKGROUND, abs=1e-4)
