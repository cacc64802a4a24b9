"""A split changes the masked objects and their effects, and nothing else."""

import cv2
import numpy as np
import omnimatte
import pytest
from support import assert_rejected, make_background_texture, read_frame, read_image, run_cli, write_sequence

WIDTH, HEIGHT = 256, 144
PAN_SPEED = 4  # pixels per frame
FRAME_COUNT = 14
TESTED_FRAME = 7
BACKGROUND = make_background_texture(8, 400, HEIGHT)
FIGURE_TEXTURE = make_background_texture(9, 20, 56) * 4


def crop_background(frame_index):
    return BACKGROUND[:, PAN_SPEED * frame_index : PAN_SPEED * frame_index + WIDTH]


def draw_figure(image, left, bottom, colour):
    """Draw a figure and its shadow into `image`. Return bool masks of the body and of the visible shadow."""
    body, shadow = np.zeros((2, HEIGHT, WIDTH), np.uint8)
    corners = [(left, bottom), (left + 20, bottom), (left + 62, bottom + 14), (left + 42, bottom + 14)]
    cv2.fillPoly(shadow, [np.array(corners)], 1)
    body[bottom - 56 : bottom, left : left + 20] = 1
    image[shadow > 0] *= 0.45
    image[body > 0] = (FIGURE_TEXTURE * colour).reshape(-1, 3)
    return body > 0, shadow > body


class StreetShot:
    """The camera pans with the figure "hero". The bystander "extra" walks the other way, further back.

    `speed` is the hero's, in pixels per frame over the background. `hero` and `bystander` hold each frame's
    `draw_figure` masks.
    """

    def __init__(self, directory, has_bystander=False, draw_overlay=None, speed=7):
        self.directory = directory
        plates, self.hero, self.bystander = [], [], []
        for index in range(FRAME_COUNT):
            plate = crop_background(index).copy()
            if has_bystander:
                self.bystander.append(draw_figure(plate, 190 - 9 * index, 62, (0.1, 0.2, 0.8)))
            self.hero.append(draw_figure(plate, 70 + (speed - PAN_SPEED) * index, 112, (0.8, 0.1, 0.1)))
            if draw_overlay:
                draw_overlay(plate)
            plates.append(plate)
        write_sequence(directory / "plate", plates, "f.{}.exr", 0, kind="half")
        for name, masks in (("hero", self.hero), ("extra", self.bystander)):
            write_sequence(directory / name, [np.float32(body) for body, _ in masks], first=0)

    def split(self, *extra_names, **options):
        """Split with the masks of "hero" and of `extra_names`, and return `TESTED_FRAME`."""
        masks = {name: self.directory / name for name in ("hero", *extra_names)}
        result = omnimatte.split(self.directory / "plate", masks, self.directory / "out", **options)
        return read_frame(result.files[TESTED_FRAME])


def measure_clean_error(frame, mask):
    """Return the mean relative error of the clean plate inside `mask`."""
    return np.abs(frame.clean / crop_background(TESTED_FRAME) - 1)[mask].mean()


def find_changed_pixels(frame):
    return np.abs(frame.clean - frame.plate[..., :3]).max(2) > 0.01


def dilate_mask(mask):
    return cv2.dilate(np.uint8(mask), np.ones((9, 9))) > 0


@pytest.mark.parametrize("speed", [7, 0])
def test_bystander_and_its_shadow_stay_in_clean_plate(tmp_path, speed):
    shot = StreetShot(tmp_path, has_bystander=True, speed=speed)
    frame = shot.split()
    assert find_changed_pixels(frame)[np.any(shot.bystander[TESTED_FRAME], 0)].mean() < 0.02
    if speed:  # a static hero never reveals its background
        assert measure_clean_error(frame, np.any(shot.hero[TESTED_FRAME], 0)) < 0.05


def draw_letterbox(plate):
    plate[:14] = plate[-14:] = 0


def draw_subtitle(plate):
    text = cv2.putText(np.zeros(plate.shape[:2], np.uint8), "Over here!", (116, 100), 0, 0.7, 255, 2)
    plate[text > 128] = 1


@pytest.mark.parametrize("draw_overlay", [draw_letterbox, draw_subtitle])
def test_static_overlay_is_neither_effect_nor_background(tmp_path, draw_overlay):
    shot = StreetShot(tmp_path, draw_overlay=draw_overlay)
    frame = shot.split()
    body, shadow = shot.hero[TESTED_FRAME]
    overlay_on_grey = np.full((HEIGHT, WIDTH, 3), 0.5)
    draw_overlay(overlay_on_grey)
    assert find_changed_pixels(frame)[~dilate_mask(body | shadow)].mean() < 0.001
    assert measure_clean_error(frame, body & (overlay_on_grey[..., 0] == 0.5)) < 0.06


def test_protected_object_gets_no_layer_and_keeps_its_pixels(tmp_path):
    shot = StreetShot(tmp_path, has_bystander=True)
    frame = shot.split("extra", protect=["extra"], include={"hero": tmp_path / "extra"})
    visible_body = shot.bystander[TESTED_FRAME][0] & ~shot.hero[TESTED_FRAME][0]
    assert frame.names == ["hero"]
    assert np.array_equal(frame.clean[visible_body], frame.plate[visible_body][:, :3])
    for name, message in (("hero", "every object is protected"), ("dog", "no layer 'dog'")):
        arguments = f"--mask=hero={tmp_path / 'hero'}", f"--protect={name}", "-o", tmp_path / "rejected"
        assert_rejected(run_cli("split", tmp_path / "plate", *arguments), message)


def test_effects_none_extracts_object_without_shadow(tmp_path):
    shot = StreetShot(tmp_path)
    layer = shot.split(settings={"effects": "none"}).layers["hero"]
    body, shadow = shot.hero[TESTED_FRAME]
    outside_body = ~dilate_mask(body)
    assert (shadow & outside_body).sum() > 200
    assert not layer.whole[outside_body].any()
    assert layer.core[body][:, 3].mean() > 0.95


def write_crossing(directory, band_amplitude=0):
    """A textured block passes behind a wider, slow object, which hides all of it on frames 8 to 10.

    Return the true clean plates, and bool masks of the block's hidden pixels.
    """
    background, block = (
        make_background_texture(3, 192, 96),
        make_background_texture(4, 24, 44) * np.float32([0.3, 1, 3]),
    )
    cleans = np.repeat(background[None], 19, axis=0)
    block_masks, object_masks = np.zeros((2, *cleans.shape[:3]), bool)
    for index, clean in enumerate(cleans):
        window = np.s_[26:70, 48 + 4 * index : 72 + 4 * index]
        clean[window], block_masks[index][window] = block, True
        object_masks[index, 16:80, 104 - 3 * index : 142 - 3 * index] = True
        clean *= 1 + band_amplitude * np.sin(np.arange(96) / 7 + 1.7 * index)[:, None, None]
    plates = np.where(object_masks[..., None], np.float32([0.6, 0.02, 0.02]), cleans)
    write_sequence(directory / "plate", plates, "f.{}.exr", 0, kind="half")
    write_sequence(directory / "hero", np.float32(object_masks), first=0)
    write_sequence(directory / "extra", np.float32(block_masks & ~object_masks), first=0)
    return cleans, block_masks & object_masks


@pytest.mark.parametrize(("protect", "indices"), [([], (6, 12)), (["extra"], (6, 9, 12))])
def test_hidden_bystander_is_followed_by_its_own_motion(tmp_path, protect, indices):
    cleans, hidden_masks = write_crossing(tmp_path)
    masks = {name: tmp_path / name for name in ("hero", *protect)}
    settings = {"effects": "none", "grain": "none", "detail": 0.5}
    omnimatte.remove(tmp_path / "plate", masks, tmp_path / "out.####.exr", protect=protect, settings=settings)
    for index in indices:
        error = np.abs(read_image(tmp_path / f"out.{index:04d}.exr")[..., :3] / cleans[index] - 1)
        assert error[hidden_masks[index]].mean() < (0.15 if protect else 0.25)  # 0.7 in the static background
        if protect:  # a detected bystander can leave a copy in the static background
            assert error.max(2)[~hidden_masks[index]].mean() < 0.02


def test_bystander_is_followed_under_bands(tmp_path):
    cleans, hidden_masks = write_crossing(tmp_path, band_amplitude=0.15)
    settings = {"effects": "none", "grain": "none", "detail": 0.5}
    omnimatte.remove(tmp_path / "plate", {"hero": tmp_path / "hero"}, tmp_path / "out.####.exr", settings=settings)
    for index in (6, 12):
        error = np.abs(read_image(tmp_path / f"out.{index:04d}.exr")[..., :3] / cleans[index] - 1)
        assert error[hidden_masks[index]].mean() < 0.35
