import cv2
import numpy as np
import pytest
from omnimatte import InputError
from omnimatte.media.masks import Masks, pair_frames
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip
from PIL import Image
from support import make_background_texture, write_image, write_movie, write_sequence

SQUARE = np.zeros((32, 48), np.uint8)
SQUARE[8:24, 16:32] = 1
BLACK, WHITE = np.zeros_like(SQUARE), np.full_like(SQUARE, 255)


@pytest.fixture
def plate(tmp_path):
    return Plate(write_sequence(tmp_path / "plate", np.zeros((2, 32, 48, 3))))


def open_masks(source, plate):
    masks = Masks(source, plate)
    list(masks.scan_frames())
    return masks


def write_indexed_png(path, indices, colours, **options):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(colours).ravel().tolist())
    image.save(path, **options)


MASK_WRITERS = {
    "grey": lambda path, mask: write_image(path / "png", 255 * mask),
    "zero and one": lambda path, mask: write_image(path / "png", mask),
    "half grey": lambda path, mask: write_image(path / "png", 128 * mask),
    "16-bit": lambda path, mask: write_image(path / "tif", 65535 * mask.astype(np.uint16), "uint16"),
    "16-bit holding 255": lambda path, mask: write_image(path / "png", 255 * mask.astype(np.uint16), "uint16"),
    "1-bit": lambda path, mask: Image.fromarray(mask > 0).save(path / "png"),
    "jpeg": lambda path, mask: write_image(path / "jpg", 255 * mask),
    "red": lambda path, mask: write_image(path / "png", np.dstack([255 * mask, BLACK, BLACK])),
    "rgb with opaque alpha": lambda path, mask: write_image(path / "png", np.dstack([255 * mask] * 3 + [WHITE])),
    "rgb with empty alpha": lambda path, mask: write_image(path / "exr", np.dstack([1.0 * mask] * 3 + [BLACK]), "half"),
    "alpha over white": lambda path, mask: Image.fromarray(np.dstack([WHITE] * 3 + [255 * mask])).save(path / "png"),
    "alpha over black": lambda path, mask: write_image(path / "exr", np.dstack([BLACK] * 3 + [1.0 * mask]), "half"),
    "alpha alone": lambda path, mask: write_image(path / "exr", 1.0 * mask, "half", channels=["A"]),
    "named channel": lambda path, mask: write_image(path / "exr", 1.0 * mask, "half", channels=["mask.a"]),
    "cropped exr": lambda path, mask: write_image(
        path / "exr", 1.0 * mask[8:24, 16:32], "half", (16, 8), (0, 0, 48, 32)
    ),
    "double size": lambda path, mask: write_image(path / "png", 255 * mask.repeat(2, 0).repeat(2, 1)),
    "palette": lambda path, mask: write_indexed_png(path / "png", mask, [[0, 0, 0], [128, 0, 0]]),
    "palette, object first": lambda path, mask: write_indexed_png(path / "png", 1 - mask, [[128, 0, 0], [0, 0, 0]]),
    "palette, white first": lambda path, mask: write_indexed_png(path / "png", 1 - mask, [[255] * 3, [0] * 3]),
    "palette, transparent": lambda path, mask: write_indexed_png(
        path / "png", mask, [[255] * 3, [0] * 3], transparency=0
    ),
}


class PathStem:
    """`stem / "png"` is the path with that extension appended."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, suffix):
        return self.path.with_name(f"{self.path.name}.{suffix}")


@pytest.mark.parametrize("encoding", MASK_WRITERS)
def test_every_mask_encoding_decodes_to_the_same_mask(tmp_path, plate, encoding):
    (tmp_path / "masks").mkdir()
    for number, mask in ((1, BLACK), (2, SQUARE)):
        MASK_WRITERS[encoding](PathStem(tmp_path / "masks" / f"m.{number}"), mask)
    masks = open_masks(tmp_path / "masks", plate)
    assert np.array_equal(masks.read(1), [BLACK]) and np.array_equal(masks.read(2), [SQUARE])


def test_lossy_movie_decodes_without_noise(tmp_path, plate):
    masks = open_masks(write_movie(tmp_path / "m.mp4", [np.dstack([255 * SQUARE] * 3)] * 2, crf="30"), plate)
    assert np.array_equal(masks.read(2), [SQUARE])


def test_soft_edge_is_preserved(tmp_path, plate):
    soft_mask = np.tile(np.linspace(0, 1, 48), (32, 1))
    assert open_masks(write_sequence(tmp_path / "m", [soft_mask] * 2), plate).read(1)[0] == pytest.approx(
        soft_mask, abs=0.085
    )


@pytest.mark.parametrize("palette", [True, False])
def test_each_label_is_an_object_even_if_absent_from_the_first_frame(tmp_path, plate, palette):
    (tmp_path / "m").mkdir()
    shifted_square = np.roll(SQUARE, 16, axis=1)
    for number, indices in ((1, 3 * shifted_square), (2, SQUARE + 3 * shifted_square)):
        path = tmp_path / "m" / f"{number}.png"
        if palette:
            write_indexed_png(path, indices, [[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]])
        else:
            write_image(path, indices)
    masks = open_masks(tmp_path / "m", plate)
    assert masks.numbers == [1, 3]
    assert np.array_equal(masks.read(1), [BLACK, shifted_square]) and np.array_equal(
        masks.read(2), [SQUARE, shifted_square]
    )


def write_black_clip(directory, frames):
    """Write a sequence if `frames` is a range of frame numbers, or a movie if it is a frame count."""
    if isinstance(frames, int):
        return write_movie(directory.with_suffix(".mp4"), [np.zeros((16, 16, 3), np.uint8)] * frames)
    return write_sequence(directory, np.zeros((len(frames), 16, 16, 3)), first=frames[0])


@pytest.mark.parametrize(
    ("plate_frames", "mask_frames", "expected"),
    [
        (range(5, 7), range(5, 7), {5: 5, 6: 6}),
        (range(5, 7), range(1, 9), {5: 5, 6: 6}),
        (range(1001, 1003), range(2), {1001: 0, 1002: 1}),
        (2, range(2), {1: 0, 2: 1}),
        (range(2), 2, {0: 1, 1: 2}),
    ],
)
def test_frames_pair_by_number_or_by_position(tmp_path, plate_frames, mask_frames, expected):
    plate, masks = (
        Plate(write_black_clip(tmp_path / "p", plate_frames)),
        open_clip(write_black_clip(tmp_path / "m", mask_frames)),
    )
    assert pair_frames(plate, masks) == expected


@pytest.mark.parametrize(
    ("plate_frames", "mask_frames", "ranges"),
    [(range(1, 4), range(3), "0-2.*1-3"), (range(1001, 1004), range(2), "0-1.*1001-1003"), (2, range(3), "0-2.*1-2")],
)
def test_ambiguous_pairing_is_rejected_with_both_ranges(tmp_path, plate_frames, mask_frames, ranges):
    with pytest.raises(InputError, match=ranges):
        pair_frames(
            Plate(write_black_clip(tmp_path / "p", plate_frames)),
            open_clip(write_black_clip(tmp_path / "m", mask_frames)),
        )


def test_single_image_is_used_for_every_frame(tmp_path, plate):
    masks = open_masks(write_image(tmp_path / "held.0007.png", 255 * SQUARE), plate)
    assert np.array_equal(masks.read(1), [SQUARE]) and np.array_equal(masks.read(2), [SQUARE])


@pytest.mark.parametrize(("object_labels", "dtype"), [((1, 40), "uint8"), ((100, 200), "uint8"), ((7, 3000), "uint16")])
def test_label_map_may_have_any_labels_and_a_void_border(tmp_path, plate, object_labels, dtype):
    labels = np.zeros(SQUARE.shape, dtype)
    labels[7:25, 15:33] = np.iinfo(dtype).max
    labels[SQUARE > 0], labels[2:12, 38:46] = object_labels
    masks = open_masks(write_image(tmp_path / "m.png", labels, dtype), plate)
    assert masks.numbers == list(object_labels) and np.array_equal(masks.read(1)[0], SQUARE)


@pytest.mark.parametrize("white_level", [12, 255])
@pytest.mark.parametrize("indexed", [False, True])
def test_soft_mask_is_one_object_at_any_white_level_or_indexed(tmp_path, plate, white_level, indexed):
    soft_mask = np.uint8(cv2.GaussianBlur(np.float32(SQUARE), (0, 0), 1.5) * white_level + 0.5)
    if indexed:
        write_indexed_png(tmp_path / "m.png", soft_mask, np.arange(256).repeat(3))
    else:
        write_image(tmp_path / "m.png", soft_mask)
    (mask,) = open_masks(tmp_path / "m.png", plate).read(1)
    assert mask == pytest.approx(soft_mask / white_level, abs=0.1)


def test_modifiers_override_the_detected_encoding(tmp_path, plate):
    write_image(tmp_path / "two.png", 100 * SQUARE + 200 * np.roll(SQUARE, 16, 1))
    assert [len(open_masks(tmp_path / name, plate).read(1)) for name in ("two.png", "two.png:+one")] == [2, 1]
    assert ":+invert" in open_masks(write_image(tmp_path / "m.png", 255 - 255 * SQUARE), plate).notes[0]
    assert np.array_equal(open_masks(tmp_path / "m.png:+invert", plate).read(1), [SQUARE])


def test_mask_may_have_the_displayed_aspect_of_an_anamorphic_plate(tmp_path):
    plate = Plate(write_image(tmp_path / "p.exr", np.zeros((32, 48, 3)), "half", PixelAspectRatio=2.0))
    assert np.array_equal(
        open_masks(write_image(tmp_path / "m.png", 255 * SQUARE.repeat(2, 1)), plate).read(1), [SQUARE]
    )


def test_photograph_with_an_empty_alpha_is_rejected(tmp_path, plate):
    with pytest.raises(InputError, match="nothing in its alpha"):
        open_masks(
            write_image(tmp_path / "m.exr", np.dstack([make_background_texture(0, 48, 32), BLACK]), "half"), plate
        )


def test_pairing_by_position_is_rejected_if_the_plate_lacks_a_frame(tmp_path):
    (write_black_clip(tmp_path / "p", range(1001, 1006)) / "frame.1002.png").unlink()
    with pytest.raises(InputError, match="past a gap"):
        pair_frames(Plate(tmp_path / "p", (1003, 1005)), open_clip(write_black_clip(tmp_path / "m", range(1, 5))))
