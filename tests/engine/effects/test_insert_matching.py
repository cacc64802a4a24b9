"""How an insert is resampled, and how the plate's light, blur and grain are measured."""

import cv2
import numpy as np
import pytest
from omnimatte.effects.insert.blur import make_blur_kernel, measure_added_blur
from omnimatte.effects.insert.grain import measure_grain, remove_grain
from omnimatte.effects.insert.light import measure_light_change
from omnimatte.effects.insert.resampling import resample_image
from omnimatte.imaging import Size, make_pixel_grid
from omnimatte.imaging.regions import Crop
from support import make_background_texture

SIZE = Size(128, 128)
TEXTURE, ALL_VALID = make_background_texture(1, *SIZE), np.ones(SIZE, np.float32)


def add_noise(colour, seed, sigma=0.01):
    return (np.sqrt(colour) + sigma * np.random.default_rng(seed).standard_normal(colour.shape, np.float32)) ** 2


def test_whole_pixel_shift_is_exact():
    shifted = resample_image(Crop.from_image(TEXTURE), make_pixel_grid(Size(64, 64), 7, 3))
    assert np.array_equal(shifted, TEXTURE[3:67, 7:71])


def test_hard_edge_does_not_ring():
    image = np.zeros((32, 32, 4), np.float32)
    image[8:24, 8:24] = 1
    shifted = resample_image(Crop.from_image(image), make_pixel_grid(Size(32, 32), 0.4, 0.3))
    assert (shifted.min(), shifted.max()) == (0, 1) and shifted[..., 3].sum() == pytest.approx(256, rel=0.02)


@pytest.mark.parametrize("scale", [1.7, 3.1])
def test_minified_axis_does_not_alias_and_the_other_stays_sharp(scale):
    x, y = cv2.split(make_pixel_grid(SIZE))
    stripes = Crop.from_image(np.dstack([x % 2, y % 2, np.ones_like(x)]))
    result = resample_image(stripes, make_pixel_grid(Size(32, 32), 4, 4) * np.float32([1, scale]))
    assert np.abs(result[..., 1] - 0.5).max() < 0.12
    assert result[..., 0] == pytest.approx(x[:32, :32] % 2, abs=1e-5)


@pytest.mark.parametrize("covariance", [[[0, 0], [0, 0]], [[4, 0], [0, 0]], [[2, 2], [2, 2]], [[1.5, 0], [0, 1.5]]])
def test_added_blur_is_measured_despite_noise_gain_and_a_shift(covariance):
    blurred = cv2.filter2D(TEXTURE, -1, make_blur_kernel(np.float64(covariance)))
    current, key = add_noise(1.3 * np.roll(blurred, 1, 1), 1, 0.003), add_noise(TEXTURE, 2, 0.003)
    assert measure_added_blur(current, key, ALL_VALID) == pytest.approx(np.float64(covariance), rel=0.2, abs=0.2)


def test_new_shadow_adds_no_blur():
    current = TEXTURE.copy()
    current[:, 40:70] *= 0.4
    assert measure_added_blur(current, TEXTURE, ALL_VALID).max() < 0.02


def test_sharper_frame_adds_no_blur():
    assert not measure_added_blur(TEXTURE, cv2.GaussianBlur(TEXTURE, (0, 0), 1), ALL_VALID).any()


def test_light_ignores_texture_an_occluder_and_a_small_change():
    current, validity = TEXTURE * np.float32([1.5, 1.2, 1]), ALL_VALID.copy()
    current[20:26, 20:26] = 2
    current[:, 72:96], validity[:, 60:108] = 0, 0
    gain = np.exp(measure_light_change(current, TEXTURE, validity, 4, has_key_shadows=True))
    assert gain == pytest.approx(np.broadcast_to([1.5, 1.2, 1], gain.shape), rel=0.08)


@pytest.mark.parametrize(("has_key_shadows", "expected"), [(True, 1.9), (False, 1)])
def test_shadow_of_the_key_frame_is_lifted_only_from_a_patch(has_key_shadows, expected):
    key = TEXTURE.copy()
    key[40:88, 40:88] /= 2
    gain = np.exp(measure_light_change(TEXTURE, key, ALL_VALID, 4, has_key_shadows))
    assert gain[16, 16] == pytest.approx(expected, rel=0.08)


def test_synthesized_grain_has_the_strength_and_size_of_the_measured():
    def make_frame(seed):
        noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal((*SIZE, 3), np.float32), (0, 0), 0.7)
        noise *= np.float32([0.01, 0.01, 0.02]) / noise.std()
        return (np.sqrt(TEXTURE) + noise) ** 2, noise

    (first, expected), (second, _) = make_frame(1), make_frame(2)
    noise = measure_grain(first, 1.5 * second, ALL_VALID > 0).synthesize(SIZE, -5)
    assert noise.std((0, 1)) == pytest.approx(expected.std((0, 1)), rel=0.15)
    assert np.diff(noise, axis=1).std() == pytest.approx(np.diff(expected, axis=1).std(), rel=0.15)


def test_identical_frames_have_no_grain():
    assert measure_grain(TEXTURE, TEXTURE, ALL_VALID > 0) is None


def test_grain_is_removed_from_a_cloned_patch_but_a_logo_is_unchanged():
    flat = np.full((*SIZE, 3), 0.2, np.float32)
    grain = measure_grain(add_noise(flat, 1), add_noise(flat, 2), ALL_VALID > 0)
    patch, logo = np.dstack([add_noise(flat, 3), ALL_VALID]), np.dstack([flat, ALL_VALID])
    logo[:, 60:64, :3] = 1
    filtered, fraction = remove_grain(patch, grain)
    assert fraction == 1 and filtered[..., :3].std() < 0.45 * patch[..., :3].std()
    filtered, fraction = remove_grain(logo, grain)
    assert fraction == 0 and np.array_equal(filtered, logo)
