import numpy as np
import pytest
from omnimatte.matting.graph_cut import segment_band

RANDOM_IMAGE = np.random.default_rng(0).random((64, 96, 3), np.float32)


def make_painted_mask(foreground_window):
    painted_mask = np.full((64, 96), 0.5, np.float32)
    painted_mask[:, :8], painted_mask[foreground_window] = 0, 1
    return painted_mask


@pytest.mark.parametrize("edge_column", [30, 64])
def test_edge_is_found_away_from_the_centre_of_the_band(edge_column):
    expected = np.broadcast_to(np.arange(96) >= edge_column, (64, 96))
    image = np.float32(np.where(expected[..., None], (0.7, 0.3, 0.2), (0.2, 0.4, 0.6)) + 0.05 * RANDOM_IMAGE)
    assert np.array_equal(segment_band(image, make_painted_mask(np.s_[:, 88:])) > 0.5, expected)


def test_result_does_not_depend_on_earlier_calls():
    painted_mask = make_painted_mask(np.s_[:, 88:])
    assert np.array_equal(segment_band(RANDOM_IMAGE, painted_mask), segment_band(RANDOM_IMAGE, painted_mask))


@pytest.mark.parametrize("side", [1, 2])
@pytest.mark.parametrize("contrast", [0, 1])
def test_tiny_painted_foreground_is_kept(side, contrast):
    painted_mask = make_painted_mask(np.s_[30 : 30 + side, 60 : 60 + side])
    mask = segment_band(contrast * RANDOM_IMAGE, painted_mask)
    assert mask[30, 60] > 0.5 and not mask[:, :6].any()
