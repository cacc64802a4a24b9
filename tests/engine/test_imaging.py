import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from omnimatte.imaging import (
    Box,
    Size,
    apply_dilated_filter,
    blur,
    compute_centroid,
    dilate,
    push_pull,
    resize,
    sanitize_rgb,
    to_float,
)

sides = st.integers(1, 40)


@given(st.tuples(sides, sides).flatmap(lambda shape: arrays(np.float16, shape)))
def test_to_float_converts_float16_exactly(pixels):
    assert np.array_equal(to_float(pixels), pixels.astype(np.float32), equal_nan=True)


@given(sides, sides, st.floats(0.01, 100))
def test_sanitize_rgb_gives_finite_values_with_the_exact_exposure(width, height, exposure):
    pixels = np.random.default_rng(0).integers(0, 2**16, (height, width, 4), np.uint16).view(np.float16)
    expected = (np.nan_to_num(pixels[..., :3], posinf=np.inf).astype(float) * exposure).clip(0, 30000)
    assert np.allclose(sanitize_rgb(pixels, exposure), expected, rtol=1e-6, atol=0)


@given(sides, sides, st.sampled_from([(), (3,)]), st.integers(1, 6))
def test_dilated_filter_equals_a_kernel_with_spaced_taps(width, height, channel_shape, spacing):
    image = np.random.default_rng(0).random((height, width, *channel_shape), np.float32)
    taps = np.zeros(2 * spacing + 1, np.uint8)
    taps[::spacing] = 1
    expected = cv2.dilate(image, np.outer(taps, taps))
    assert np.array_equal(apply_dilated_filter(image, spacing, lambda phase: dilate(phase, 1)), expected)


@given(sides, sides, st.integers(0, 99))
@example(width=2, height=2, seed=1)
@example(width=1, height=1, seed=0)
@example(width=1, height=2, seed=3)
def test_push_pull_keeps_known_pixels_and_stays_within_their_range(width, height, seed):
    rng = np.random.default_rng(seed)
    values, known = rng.random((height, width, 3), np.float32), rng.random((height, width)) < 0.1
    known[0, 0] = True
    interpolated = push_pull(values, known.astype(np.float32))
    assert interpolated[known] == pytest.approx(values[known])
    assert values[known].min() - 1e-4 <= interpolated.min() and interpolated.max() <= values[known].max() + 1e-4


@given(sides, sides, sides, sides)
def test_rescaled_box_is_nonempty_and_inside_the_image(width, height, new_width, new_height):
    box = Box(width - 1, height - 1, width, height).rescale(Size(width, height), Size(new_width, new_height))
    assert min(box.size) > 0 and (box.right, box.bottom) == (new_width, new_height)


@given(sides, sides, st.floats(0.5, 30))
def test_blur_preserves_a_constant_image(width, height, sigma):
    assert blur(np.ones((height, width, 3), np.float32), sigma) == pytest.approx(np.ones((height, width, 3)), abs=1e-5)


@pytest.mark.parametrize("sigma", [2, 4.5, 9, 20])
def test_blur_impulse_response_is_centred_and_has_the_requested_sigma(sigma):
    impulse = np.zeros((301, 300), np.float32)
    impulse[151, 150] = 1e3
    response = blur(impulse, sigma)
    moments = cv2.moments(response)
    assert compute_centroid(response) == pytest.approx([150, 151], abs=0.05)
    assert np.sqrt(moments["mu20"] / moments["m00"]) == pytest.approx(sigma, rel=0.05)


@pytest.mark.parametrize("factor", [2, 3, 4, 8])
def test_resize_by_an_integer_factor_averages_each_cell(factor):
    image = np.random.default_rng(0).random((48, 72, 3), np.float32)
    expected = image.reshape(48 // factor, factor, -1, factor, 3).mean((1, 3))
    assert resize(image, Size.from_image(expected)) == pytest.approx(expected, abs=1e-5)
