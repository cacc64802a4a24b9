import pytest
from omnimatte.shot.exposure import is_flash


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([5, 5, 5, 8, 5, 5, 5, 5], [3]),
        ([5, 5, 5, 5, 0, 0, 5, 5, 5, 5], [4, 5]),
        ([8, 5, 5, 5, 5], [0]),
        ([5, 5, 5, 5, 8, 8, 8, 8], []),
        ([0, 1, 2, 3, 4, 5, 6, 7], []),
        ([5, 5.4, 5, 5.4, 5, 5.4], []),
        ([5, 8], []),
    ],
    ids=["bright", "black", "first frame", "step", "fade", "flicker", "two frames"],
)
def test_flash_is_a_short_outlier_of_brightness(levels, expected):
    indices = range(len(levels))
    flashes = [index for index in indices if is_flash(lambda other: levels[other] / 10, index, len(levels), indices)]
    assert flashes == expected


@pytest.mark.parametrize(("segment", "expected"), [(range(4, 5), True), (range(4, 9), False)])
def test_single_frame_between_two_cuts_is_a_flash(segment, expected):
    assert is_flash(lambda _: 0.5, 4, 12, segment) == expected
