import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from omnimatte.imaging import Box, blur, dilate, regions


def make_sparse_mask(seed, width, height):
    return dilate(np.uint8(np.random.default_rng(seed).random((height, width)) < 2e-4), 9) > 0


def count_coverage(boxes, shape):
    coverage = np.zeros(shape, int)
    for box in boxes:
        coverage[box.slices] += 1
    return coverage


masks = st.builds(make_sparse_mask, st.integers(0, 999), st.integers(1, 400), st.integers(1, 200))


@given(masks)
def test_partition_covers_each_mask_pixel_once(mask):
    coverage = count_coverage(regions.partition_mask(mask, 2, 100), mask.shape)
    assert coverage.max() <= 1 and coverage[mask].all() and coverage.sum() <= 8 * mask.sum()


@given(masks)
def test_tiled_filter_has_no_seams(mask):
    image = np.random.default_rng(0).random(mask.shape, np.float32)
    result = regions.apply_tiled(image.copy(), mask, 5, lambda slices: blur(image[slices], 2))
    assert np.allclose(result[mask], blur(image, 2)[mask], atol=1e-6)


@given(masks, st.integers(0, 40))
def test_component_boxes_cover_each_component_and_its_margin_once(mask, margin):
    coverage = count_coverage(regions.find_component_boxes(mask, margin), mask.shape)
    assert coverage.max() <= 1 and coverage[dilate(np.uint8(mask), margin) > 0].all()
    assert mask.any() or not coverage.any()


@given(masks)
def test_crop_extracts_any_box_of_its_image(mask):
    image = mask * np.random.default_rng(0).random(mask.shape, np.float32)
    box = Box(mask.shape[1] // 3, 0, mask.shape[1], mask.shape[0] // 2 + 1)
    assert np.array_equal(regions.Crop.from_image(image).extract(box), image[box.slices])


@given(masks)
@example(np.zeros((3, 4), bool))
def test_pixel_selection_writes_only_the_selected_pixels(mask):
    image = np.random.default_rng(0).random((*mask.shape, 3), np.float32)
    selection = regions.PixelSelection(mask)
    row = selection.gather(image) + 1
    assert np.array_equal(selection.scatter(row, 0), np.where(mask[..., None], image + 1, 0))
    assert np.array_equal(selection.scatter_into(image.copy(), row), np.where(mask[..., None], image + 1, image))
