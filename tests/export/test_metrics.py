"""Each expected value is calculated by hand."""

import numpy as np
import pytest
from omnimatte_export.crgnn import metrics

ALL_UNKNOWN = np.ones((1, 5), bool)


def make_row(*values):
    return np.float32([values])


def test_sad_and_mse_count_only_unknown_pixels():
    alpha, true_alpha = make_row(1, 0.5, 0.25, 0, 1), make_row(1, 0.75, 0.75, 0, 0)
    unknown = make_row(0, 1, 1, 1, 0) > 0
    assert metrics.compute_sad(alpha, true_alpha, unknown) == 0.25 + 0.5
    assert metrics.compute_mse(alpha, true_alpha, unknown) == pytest.approx((0.0625 + 0.25) / 3)


def test_gradient_error_is_squared_difference_of_gradient_magnitudes():
    """With g = exp(-x²/3.92) for x in -4..4: Σg = 3.5060, Σg² = 2.4814 and Σx²g = 6.7894, Σx²g² = 2.4317.

    The filter's response to a slope of 1 is (3.5060 / √2.4814) (6.7894 / √2.4317) = 9.690.
    """
    y, x = np.float32(np.mgrid[:21, :21])
    centre = (x == 10) & (y == 10)
    assert metrics.compute_gradient_error(0.03 * x, 0.01 * x, centre) == pytest.approx((9.690 * 0.02) ** 2, rel=2e-3)
    assert metrics.compute_gradient_error(0.03 * x + 0.04 * y, 0.5 - 0.05 * x, centre) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("alpha", "true_alpha", "expected"),
    [
        # The last pixel is connected up to 0.2, so it drops by 0.7 and 0.3; the two before it drop by less than 0.15.
        ((1, 1, 0.2, 0.3, 0.9), (1, 1, 0.3, 0.2, 0.5), 0.4),
        # On a falling edge, each pixel is connected up to the lower of its two values.
        ((1, 0.8, 0.6, 0.1, 0), (1, 0.7, 0.3, 0, 0), 0.3),
        ((0, 0, 0, 0, 0), (1, 1, 0, 0, 0), 2),
    ],
)
def test_connectivity_error_counts_disconnected_alpha(alpha, true_alpha, expected):
    error = metrics.compute_connectivity_error(make_row(*alpha), make_row(*true_alpha), ALL_UNKNOWN)
    assert error == pytest.approx(expected)


def test_messddt_ignores_error_that_follows_the_flow():
    alphas, true_alphas = [make_row(0, 0.5, 0, 0, 0), make_row(0, 0, 0.5, 0, 0)], [make_row(0, 0, 0, 0, 0)] * 2
    zero_flow, rightward_flow = (np.full((1, 5, 2), [x, 0], np.float32) for x in (0, 1))
    unknowns = [ALL_UNKNOWN] * 2
    assert metrics.compute_messddt(alphas, true_alphas, unknowns, [rightward_flow]) == 0
    assert metrics.compute_messddt(alphas, true_alphas, unknowns, [zero_flow]) == pytest.approx((0.25 + 0.25) / 5)
