"""Files that hold several images: animations, pages, tiles, alpha planes, thumbnails and views."""

import io
import struct

import av
import numpy as np
import pytest
from omnimatte import InputError
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip
from PIL import Image, ImageOps, TiffImagePlugin
from support import write_sequence

FRAME_COUNT, SIDE = 12, 64
LABELS = np.zeros((FRAME_COUNT, SIDE, SIDE), np.uint8)  # object 1 moves, and object 2 is static
for frame_index in range(FRAME_COUNT):
    LABELS[frame_index, 8:24, 4 * frame_index : 4 * frame_index + 12] = 1
LABELS[:, 40:56, 8:24] = 2
IMAGES = np.uint8([[90, 90, 90], [200, 120, 90], [60, 110, 160]])[LABELS]
MASKS = np.uint8(LABELS == 1) * 255
SHUFFLED_FRAMES = [12, 1, 3, 2, 11, 5]


def save_frames(path, images, **options):
    first, *others = (image if isinstance(image, Image.Image) else Image.fromarray(image) for image in images)
    options |= {} if path.suffix == ".tif" else {"quality": 95}
    first.save(path, save_all=True, append_images=others, duration=40, **options)
    return path


def read_masks(path, directory):
    """Return the float (frame, object, height, width) masks of `path`, for a plate written under `directory`."""
    masks = Masks(path, Plate(write_sequence(directory / "plate", IMAGES)))
    list(masks.scan_frames())
    return np.array([masks.read(frame_number) for frame_number in masks.frames])


@pytest.mark.parametrize("suffix", ["png", "apng", "tif", "avif", "webp", "gif"])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_multi_frame_plate_has_all_frames_in_any_order(tmp_path, suffix, has_alpha):
    images = np.concatenate([IMAGES, np.uint8(LABELS != 2)[..., None] * 255], 3) if has_alpha else IMAGES
    plate = Plate(save_frames(tmp_path / f"take2.{suffix}", images))
    assert plate.frames == list(range(1, FRAME_COUNT + 1))
    for frame_number in SHUFFLED_FRAMES:
        frame = plate.clip.read(frame_number)
        assert np.abs(np.int16(frame.colour[:32]) - IMAGES[frame_number - 1, :32]).mean() < 2.5
        assert plate.read(frame_number)[48, 16, 3] == pytest.approx(0 if has_alpha else 1, abs=0.02)
    if suffix != "tif":
        assert ("FramesPerSecond", "rational", (25, 1)) in plate.clip.read_header(1).metadata


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "L"), ("png", "1"), ("png", "RGBA"), ("tif", "L"), ("tif", "1"), ("avif", "L"), ("avif", "RGBA")],
)
def test_multi_frame_mask_has_all_frames(tmp_path, suffix, mode):
    images = np.concatenate([IMAGES, MASKS[..., None]], 3) if mode == "RGBA" else MASKS > 0 if mode == "1" else MASKS
    masks = read_masks(save_frames(tmp_path / f"mask.{suffix}", images), tmp_path)
    assert np.array_equal(masks[:, 0] > 0.5, MASKS > 0)


@pytest.mark.parametrize(("suffix", "mode"), [("png", "L"), ("png", "I;16"), ("png", "P"), ("tif", "I;16")])
def test_multi_frame_label_map_keeps_its_objects(tmp_path, suffix, mode):
    images = [Image.fromarray(np.uint16(labels) if mode == "I;16" else labels) for labels in LABELS]
    if mode == "P":
        for image in images:
            image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    masks = read_masks(save_frames(tmp_path / f"mask.{suffix}", images), tmp_path)
    assert np.array_equal(masks, np.stack([LABELS == 1, LABELS == 2], 1))


@pytest.mark.parametrize("mode", ["L", "1"])
def test_apng_fallback_image_is_not_a_frame(tmp_path, mode):
    images = [Image.fromarray(mask).convert(mode) for mask in (255 - MASKS[0], *MASKS)]
    masks = read_masks(save_frames(tmp_path / "mask.png", images, default_image=True), tmp_path)
    assert np.array_equal(masks[:, 0], MASKS > 0)


@pytest.mark.parametrize("suffix", ["tif", "gif", "avif"])
def test_multi_frame_file_is_recognized_by_its_contents(tmp_path, suffix):
    path = save_frames(tmp_path / f"a.{suffix}", IMAGES).rename(tmp_path / "a.png")
    assert len(Plate(path).frames) == FRAME_COUNT


def test_directory_or_pattern_with_one_multi_frame_file_has_its_frames(tmp_path):
    save_frames(tmp_path / "a.1.tif", IMAGES)
    assert len(Plate(tmp_path).frames) == len(Plate(tmp_path / "a.#.tif").frames) == FRAME_COUNT


@pytest.mark.parametrize("suffix", ["png", "tif", "gif"])
def test_multi_frame_file_in_a_sequence_is_rejected(tmp_path, suffix):
    save_frames(tmp_path / f"a.1.{suffix}", IMAGES[:1])
    save_frames(tmp_path / f"a.2.{suffix}", IMAGES)
    with pytest.raises(InputError, match=f"a.2.{suffix}: is a multi-frame image"):
        Plate(tmp_path / f"a.#.{suffix}")


@pytest.mark.parametrize(
    ("pages", "expected_indices"),
    [([(64, 0), (32, 0), (16, 0)], [0]), ([(48, 1), (64, 0)], [1]), ([(64, 0), (8, 1), (64, 2), (64, 4)], [0, 2])],
    ids=["unflagged_mip_levels", "thumbnail_first", "thumbnail_and_mask_between_pages"],
)
def test_tiff_thumbnails_and_mip_levels_are_not_frames(tmp_path, pages, expected_indices):
    with TiffImagePlugin.AppendingTiffWriter(path := tmp_path / "a.tif", new=True) as file:
        for page_index, (side, subfile_type) in enumerate(pages):
            Image.new("L", (side, side), page_index).save(file, "TIFF", tiffinfo={254: subfile_type})
            file.newFrame()
    plate = Plate(path)
    assert plate.size == (SIDE, SIDE)
    assert [plate.clip.read(number).colour[0, 0, 0] for number in plate.frames] == expected_indices


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif"])
@pytest.mark.parametrize(("frame_count", "has_alpha"), [(1, False), (1, True), (2, False), (2, True)])
@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_exif_orientation_is_applied(tmp_path, suffix, frame_count, has_alpha, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    images = [Image.fromarray(image[:48]) for image in IMAGES[:frame_count]]
    if has_alpha:
        for image in images:
            image.putalpha(200)
    clip = open_clip(save_frames(tmp_path / f"a.{suffix}", images, exif=exif.tobytes()))
    images[-1].getexif()[0x112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(images[-1]))[..., :3]
    assert clip.read_header(frame_count).display_window.size == expected.shape[1::-1]
    assert np.abs(np.int16(clip.read(frame_count).colour) - expected).mean() < 2.5


@pytest.mark.parametrize(("second_side", "note_count"), [(SIDE, 1), (SIDE // 2, 0)], ids=["stereo", "preview"])
def test_mpo_uses_its_first_image_and_reports_another_view(tmp_path, second_side, note_count):
    path = save_frames(tmp_path / "a.jpg", [IMAGES[0], IMAGES[5, :second_side, :second_side]], format="MPO")
    plate = Plate(path)
    assert np.abs(np.int16(plate.clip.read(1).colour) - IMAGES[0]).mean() < 2.5
    assert len(plate.notes) == note_count


def pack_box(box_type, *contents):
    return (8 + sum(map(len, contents))).to_bytes(4) + box_type + b"".join(contents)


def extract_box(data, box_type):
    start = data.index(box_type) - 4
    return data[start : start + int.from_bytes(data[start : start + 4])]


def encode_heif_item(image, item_type):
    """Return the decoder configuration box and the bitstream of one AV1 or HEVC image."""
    file = io.BytesIO()
    if item_type == b"av01":
        Image.fromarray(image).save(file, "AVIF", quality=95)
    else:
        with av.open(file, "w", format="mp4") as container:
            options = {"x265-params": "qp=6:log-level=none"}
            stream = container.add_stream("libx265", width=SIDE, height=SIDE, options=options)
            container.mux([*stream.encode(av.VideoFrame.from_ndarray(image)), *stream.encode()])
    data = file.getvalue()
    return extract_box(data, b"av1C" if item_type == b"av01" else b"hvcC"), extract_box(data, b"mdat")[8:]


def save_heif(path, images, primary_id=None):
    """Write `images` as the items 1, 2, ... Without `primary_id`, the primary item is a grid with them in one row."""
    brand, item_type = (b"avif", b"av01") if path.suffix == ".avif" else (b"heic", b"hvc1")
    configurations, bitstreams = zip(*(encode_heif_item(image, item_type) for image in images), strict=True)
    items = [(item_type, bitstream, b"\2\x81\2") for bitstream in bitstreams]  # type, data, property associations
    version, image_count, references = bytes(4), len(images), b""
    if primary_id is None:
        items.append((b"grid", struct.pack(">3xB2H", image_count - 1, image_count * SIDE, SIDE), b"\1\3"))
        primary_id = len(items)
        tile_ids = struct.pack(f">{image_count + 2}H", primary_id, image_count, *range(1, primary_id))
        references = pack_box(b"iref", version, pack_box(b"dimg", tile_ids))

    # The data comes before the metadata, so that its offsets are known.
    head = pack_box(b"ftyp", brand, version, b"mif1", brand, b"miaf")
    offset, locations, infos, associations = len(head) + 8, b"", b"", b""
    for item_id, (type_code, data, association) in enumerate(items, 1):
        locations += struct.pack(">H2xH2I", item_id, 1, offset, len(data))
        infos += pack_box(b"infe", struct.pack(">B3xH2x4sx", 2, item_id, type_code))
        associations += item_id.to_bytes(2) + association
        offset += len(data)
    sizes = (pack_box(b"ispe", struct.pack(">4x2I", width, SIDE)) for width in (SIDE, image_count * SIDE))
    properties = pack_box(b"ipco", configurations[0], *sizes)
    metadata = pack_box(
        b"meta",
        version,
        pack_box(b"hdlr", struct.pack("8x4s13x", b"pict")),
        pack_box(b"pitm", version, primary_id.to_bytes(2)),
        pack_box(b"iloc", version, b"\x44\0", len(items).to_bytes(2), locations),
        pack_box(b"iinf", version, len(items).to_bytes(2), infos),
        references,
        pack_box(b"iprp", properties, pack_box(b"ipma", version, len(items).to_bytes(4), associations)),
    )
    path.write_bytes(head + pack_box(b"mdat", *(data for _, data, _ in items)) + metadata)
    return path


def test_tiled_avif_is_assembled(tmp_path):
    plate = Plate(save_heif(tmp_path / "a.avif", IMAGES[::6]))
    assert plate.size == (2 * SIDE, SIDE)
    assert np.abs(np.int16(plate.clip.read(1).colour) - np.hstack(IMAGES[::6])).mean() < 2.5


def test_tiled_heic_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"a\.heic: HEIC with a grid of tiles is not supported"):
        Plate(save_heif(tmp_path / "a.heic", IMAGES[::6]))


def test_heic_primary_image_is_read(tmp_path):
    plate = Plate(save_heif(tmp_path / "a.heic", IMAGES[::6], primary_id=2))
    assert np.abs(np.int16(plate.clip.read(1).colour) - IMAGES[6]).mean() < 2.5


def test_still_avif_keeps_its_alpha(tmp_path):
    path = save_frames(tmp_path / "a.avif", [np.dstack([IMAGES[0], MASKS[0]])])
    assert Plate(path).read(1)[..., 3] == pytest.approx(MASKS[0] / 255, abs=0.05)


@pytest.mark.parametrize("suffix", ["png", "avif", "webp"])
def test_truncated_animation_is_rejected(tmp_path, suffix):
    path = save_frames(tmp_path / f"a.{suffix}", np.concatenate([IMAGES, MASKS[..., None]], 3))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match=f"a.{suffix}"):
        Plate(path).read(FRAME_COUNT)
