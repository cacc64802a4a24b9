import numpy as np
import OpenImageIO as oiio
from hypothesis import given, settings
from hypothesis import strategies as st
from omnimatte.media.exr_zip_encoder import write_zips_exr

CHANNEL_NAMES = st.sampled_from([["A"], ["R", "G", "B"], ["R", "G", "B", "A"], ["dog.R", "dog.G", "dog.B", "dog.A"]])


def make_test_image(rng, height, width, channel_count, dtype):
    """Draw each row from six kinds. Random bits include NaNs and do not compress; of grain, only high bytes do."""
    random_bytes = rng.bytes(width * channel_count * np.dtype(dtype).itemsize)
    random_bits = np.frombuffer(random_bytes, dtype).reshape(width, channel_count)
    ramp = np.linspace(0, 1, random_bits.size, dtype=dtype).reshape(random_bits.shape)
    grain = rng.normal(0.4, 0.05, random_bits.shape).astype(dtype)
    grain[:, 3:] = 1
    rows = np.array([random_bits, grain, grain[::-1], ramp, 0 * ramp, -0.0 * ramp])
    return rows[rng.integers(len(rows), size=height)]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(CHANNEL_NAMES, st.sampled_from(["f2", "f4"])), min_size=1, max_size=3),
    st.tuples(st.integers(1, 12), st.sampled_from([1, 2, 7, 300, 1000, 16384])),
    st.integers(-9, 9),
    st.integers(1, 5),
)
def test_encoded_parts_round_trip_bit_for_bit_through_openexr(tmp_path_factory, parts, shape, top, band_height):
    rng, (height, width) = np.random.default_rng(top + 9), shape
    specs, images = [], []
    for index, (channel_names, dtype) in enumerate(parts):
        spec = oiio.ImageSpec(width, height, len(channel_names), oiio.HALF if dtype == "f2" else oiio.FLOAT)
        spec.x, spec.y, spec.channelnames = 3, top, channel_names
        spec.attribute("name", f"part{index}")
        spec.attribute("compression", "zips")
        specs.append(spec)
        images.append(make_test_image(rng, height, width, len(channel_names), dtype))
    path = tmp_path_factory.mktemp("zips") / "a.exr"

    write_zips_exr(path, specs, [np.split(image, range(band_height, height, band_height)) for image in images])

    file = oiio.ImageInput.open(str(path))
    for index, (spec, image) in enumerate(zip(specs, images, strict=True)):
        assert (file.spec(index, 0).roi, file.spec(index, 0).channelnames) == (spec.roi, spec.channelnames)
        assert file.read_image(index, 0, 0, spec.nchannels, spec.format).tobytes() == image.tobytes()
