from itertools import pairwise

import cv2
import numpy as np
import pytest
from omnimatte.imaging import Size, make_pixel_grid, make_translation, sample_image, warp_perspective
from omnimatte.motion import chain, overlays, tracking
from support import make_background_texture

SIZE = Size(256, 144)
WORLD = make_background_texture(5, 900, 300)
ONES = np.ones(SIZE[::-1], np.float32)


def crop_world(left):
    return WORLD[60:204, left : left + 256].copy()


def test_tracking_follows_a_long_pan_with_roll_zoom_and_a_large_masked_object():
    frames, to_world = [], []
    object_mask = np.zeros_like(ONES)
    object_mask[20:130, 60:180] = 1
    for index in range(50):
        roll_and_zoom = cv2.getRotationMatrix2D((128, 72), 3 * np.sin(index / 6), 1 + index / 400)
        to_world.append(make_translation(30 + 9 * index, 70) @ np.vstack([roll_and_zoom, [0, 0, 1]]))
        image = warp_perspective(WORLD, to_world[-1], SIZE)
        image[object_mask > 0] = crop_world(0)[object_mask > 0]
        frames.append((image, object_mask))
    for index, to_canvas in enumerate(tracking.track_sequence(frames)):
        x, y, w = to_world[0] @ to_canvas @ [128, 72, 1]
        assert (x / w, y / w) == pytest.approx((to_world[index] @ [128, 72, 1])[:2], abs=0.3 + index / 15)


def test_tracking_recovers_after_a_black_frame_and_a_jump():
    images = crop_world(100), crop_world(102), np.zeros_like(crop_world(0)), crop_world(170)
    *_, to_canvas = tracking.track_sequence((image, 0 * ONES) for image in images)
    assert to_canvas == pytest.approx(make_translation(70, 0), abs=0.3)


def test_tracking_is_exactly_static_on_a_noisy_locked_off_shot():
    noise = np.random.default_rng(0).normal(1, 0.02, (30, 144, 256, 1)).astype(np.float32)
    homographies = tracking.track_sequence((crop_world(100) * gain, 0 * ONES) for gain in noise)
    assert all(np.array_equal(to_canvas, np.eye(3)) for to_canvas in homographies)


def test_tracking_accumulates_motion_below_the_static_threshold():
    images = [warp_perspective(WORLD, make_translation(100 + 0.05 * index, 60), SIZE) for index in range(31)]
    *_, to_canvas = tracking.track_sequence((image, 0 * ONES) for image in images)
    assert to_canvas == pytest.approx(make_translation(1.5, 0), abs=0.1)


def test_tracking_starts_after_leading_black_frames_and_continues_after_a_cut():
    after_cut = [crop_world(left)[::-1].copy() for left in (500, 504, 508)]
    images = [np.zeros_like(crop_world(0))] * 2 + [crop_world(100), crop_world(103), *after_cut]
    homographies = tracking.track_sequence((image, 0 * ONES) for image in images)
    assert homographies[3] == pytest.approx(make_translation(3, 0), abs=0.1)
    assert np.linalg.inv(homographies[4]) @ homographies[6] == pytest.approx(make_translation(8, 0), abs=0.1)


def test_chained_flow_follows_parallax_under_an_object():
    """Each row moves at its own speed, which no homography models."""
    speed = 1.5 * np.sin(np.arange(144, dtype=np.float32) / 50)[:, None]
    weight, frames = ONES.copy(), []
    weight[55:95, 110:140] = 0
    for index in range(7):
        image = sample_image(WORLD, make_pixel_grid(SIZE) + np.dstack([ONES * (100 + index * speed), 60 * ONES]))
        frames.append(chain.FlowInput.from_colour(image * weight[..., None], weight))
    flow_pairs = [chain.estimate_flow_pair(earlier, later, np.eye(3)) for earlier, later in pairwise(frames)]
    start_points = make_pixel_grid(SIZE.scale(0.5))
    *_, (last_index, points, error) = chain.trace_points(flow_pairs, 0, 6, start_points)
    hole = np.s_[28:47, 55:70]
    assert last_index == 6
    assert np.abs(2 * (start_points - points)[..., 0] - 6 * speed[::2])[hole].mean() < 1.5  # of 9 pixels
    assert error[hole].mean() > error[:20].mean()


def test_flow_completion_keeps_background_and_bystander_motion_separate():
    residual, confidence = np.full((60, 90, 2), 0.1, np.float32), np.ones((60, 90), np.float32)
    residual[20:40, 50:] = 4
    confidence[15:45, 30:50] = confidence[27:33, 70:76] = 0
    completed = chain.complete_residual_flow(residual * confidence[..., None], confidence)
    assert np.abs(completed[15:45, 30:42] - 0.1).max() < 0.1
    assert np.abs(completed[27:33, 70:76] - 4).max() < 0.2


def test_overlay_mask_covers_bars_and_a_subtitle_but_not_a_panning_background():
    images = [crop_world(100 + 4 * index) for index in range(11)]
    text = cv2.putText(np.zeros(SIZE[::-1], np.uint8), "Over here!", (60, 112), 0, 0.7, 255, 2) > 128
    for image in images:
        image[text], image[:12], image[-12:] = 1, 0, 0
    mask = overlays.find_overlays(
        images, range(11), 5, lambda source, target: make_translation(4 * (source - target), 0)
    )
    assert mask[text].mean() > 0.9 and mask[:12].all() and mask[-12:].all() and not mask[16:84].any()
