import numpy as np
import OpenImageIO as oiio
from hypothesis import given, settings
from hypothesis import strategies as st
from omnimatte import InputError
from omnimatte.media import exr_reader
from omnimatte.media.exr_repeated_rows import find_row_runs

PART_NAMES = "rgba", "clean", "dog"


def write_reference_exr(path, row_ids, top, part_count):
    """Write through OpenEXR's own encoder. Rows with equal ids (0 to 2) have equal pixels."""
    specs = [oiio.ImageSpec(60, len(row_ids), 3, oiio.HALF) for _ in range(part_count)]
    images = np.float16(np.random.default_rng(0).integers(3, size=(part_count, 3, 60, 3)))[:, row_ids]
    for spec, name in zip(specs, PART_NAMES, strict=False):
        spec.y = spec.full_y = top
        spec.attribute("name", name)
        spec.attribute("compression", "zips")
    file = oiio.ImageOutput.create(str(path))
    for index, (spec, image) in enumerate(zip(specs, images, strict=True)):
        assert file.open(str(path), spec, "AppendSubimage") if index else file.open(str(path), specs)
        assert file.write_image(np.ascontiguousarray(image))
    assert file.close()
    return specs, images


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=12), st.integers(-9, 9), st.integers(1, 3))
def test_repeated_rows_are_detected_and_read_exactly(tmp_path_factory, row_ids, top, part_count):
    path = tmp_path_factory.mktemp("rows") / "a.exr"
    specs, images = write_reference_exr(path, row_ids, top, part_count)

    runs = find_row_runs(path, specs, part_count - 1, range(top, top + len(row_ids)))

    is_repeated, row_counts = zip(*runs, strict=True)
    assert np.repeat(is_repeated, row_counts).tolist() == [False, *(np.diff(row_ids) == 0)]
    assert np.array_equal(exr_reader.read_parts(path, PART_NAMES[:part_count]), images)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 1000), st.integers(0, 255), st.booleans())
def test_corrupt_file_raises_input_error_or_matches_openexr(tmp_path_factory, end_offset, byte, is_truncated):
    path = tmp_path_factory.mktemp("rows") / "a.exr"
    write_reference_exr(path, [0, 1, 1, 1, 2, 2], 0, 2)
    data = bytearray(path.read_bytes())
    data[-end_offset] = byte
    path.write_bytes(data[:-end_offset] if is_truncated else data)
    try:
        actual = exr_reader.read_parts(path, PART_NAMES[:2])
    except InputError as error:
        assert "cannot be read" in str(error)
    else:
        expected = [oiio.ImageInput.open(str(path)).read_image(index, 0, 0, 3, oiio.FLOAT) for index in (0, 1)]
        assert np.array_equal(actual, expected, equal_nan=True) and not is_truncated
