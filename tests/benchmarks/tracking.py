"""Measure surface tracking, against tracks that share no code with it.

usage: PYTHONPATH=tests python tests/benchmarks/tracking.py generated WIDTH HEIGHT
       PYTHONPATH=tests python tests/benchmarks/tracking.py drift STMAPS REFERENCE.exr LATER.exr
       PYTHONPATH=tests python tests/benchmarks/tracking.py slide STMAPS LAYERS [SHEET.png]

All figures are in pixels. STMAPS is the output directory of `track --stmap`.

generated  A scene with exact motion. The error after 24 frames on each surface, and of the corner pin of a small one.
drift      The two files are clean frames, named by frame number; the first is the maps' reference. The ground, taken as
           the lower half, gets a homography from SIFT matches. The figure is the map's distance from that.
slide      Corners of the plate are followed from each frame to the next by Lucas-Kanade. The figure is how far the map
           moves under them, where it is valid; it includes the corners' own error. The sheet shows the plate with a
           grid that the maps carry.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from omnimatte.imaging import Size, make_resize_matrix
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.surface.maps import get_working_size
from omnimatte.surface.tracker import track_plane, track_surfaces
from parallax_scene import BOARD, GROUND, WALL, ParallaxScene, classify_pixels
from support import read_image


def format_errors(errors):
    return f"median {np.median(errors):.2f}, 95% {np.percentile(errors, 95):.2f}"


def measure_generated(width, height):
    size = Size(int(width), int(height))
    scene, working_size = ParallaxScene(*size), get_working_size(size)
    views = map(scene.render, range(25))
    frames = [[cv2.resize(image, working_size, interpolation=cv2.INTER_AREA) for image in view[:2]] for view in views]
    first, last = scene.render(0), scene.render(24)
    coordinates, validity = [*track_surfaces(frames)][-1].upsample(size)
    is_shown, is_hidden = classify_pixels(first, last, size.width // 128)
    errors = np.linalg.norm(coordinates - last.coordinates, axis=2)
    for name, label in ("wall", WALL), ("ground", GROUND), ("board", BOARD):
        on_surface = is_shown & (last.labels == label)
        print(f"{name:<7}{format_errors(errors[on_surface])}, validity {validity[on_surface].mean():.3f}")
    print(f"object {format_errors(errors[is_shown & (last.object_mask > 0)])}")
    print(f"hidden validity {validity[is_hidden].mean():.3f}")
    to_working = make_resize_matrix(size, working_size)
    homography = np.linalg.inv(to_working) @ [*track_plane(frames, np.float32(first.labels == BOARD))][-1] @ to_working
    errors = np.linalg.norm(cv2.perspectiveTransform(scene.grid, homography) - last.coordinates, axis=2)
    print(f"pin    {format_errors(errors[last.labels == BOARD])}")


def read_stmap(directory, frame):
    """Return (height, width, 3): x and y in pixels from the centre of the top left one, and the validity."""
    s, t, _, validity = cv2.split(read_image(Path(directory) / f"stmap.{frame:04d}.exr"))
    height, width = s.shape
    return np.dstack([s * width - 0.5, (1 - t) * height - 0.5, validity])


def to_grey_bytes(colour):
    return np.uint8(encode_srgb_preview(colour[..., :3]).mean(2))


def measure_drift(stmaps, reference_path, later_path):
    images = [cv2.equalizeHist(to_grey_bytes(read_image(Path(path)))) for path in (later_path, reference_path)]
    is_ground = np.zeros_like(images[0])
    is_ground[len(is_ground) // 2 :] = 1
    detector = cv2.SIFT.create(enable_precise_upscale=True)
    (later, later_descriptors), (first, descriptors) = (detector.detectAndCompute(image, is_ground) for image in images)
    matches = cv2.BFMatcher(crossCheck=True).match(later_descriptors, descriptors)
    sources, targets = np.float32([(later[m.queryIdx].pt, first[m.trainIdx].pt) for m in matches]).transpose(1, 0, 2)
    homography, inliers = cv2.findHomography(sources.copy(), targets.copy(), cv2.RANSAC, 1)
    points = sources[inliers.ravel() > 0][None]
    stmap = read_stmap(stmaps, int(Path(later_path).stem.rpartition(".")[2]))
    sampled = cv2.remap(stmap, points, None, cv2.INTER_LINEAR)[0]
    errors = np.linalg.norm(sampled[:, :2] - cv2.perspectiveTransform(points, homography)[0], axis=1)
    print(f"{len(errors)} points: {format_errors(errors)}, max {errors.max():.2f}, validity {sampled[:, 2].mean():.3f}")


def draw_grid(colour, stmap):
    is_line = (np.abs(stmap[..., :2] % 16 - 8) < 0.6).any(2) * stmap[..., 2]
    encoded = encode_srgb_preview(colour) / 255 * (0.5 + 0.5 * stmap[..., 2:])
    return np.uint8(255 * (encoded + 0.7 * is_line[..., None] * ([1, 1, 0] - encoded)))[..., ::-1]


def measure_slide(stmaps, layers, sheet_path=None):
    shot, errors, tiles, previous = LayerSequence(Path(layers)), [], [], None
    for frame in sorted(int(path.stem.rpartition(".")[2]) for path in Path(stmaps).glob("stmap.*.exr")):
        plate, *parts = shot.read_parts(frame, "rgba", *shot.header.names)
        grey, stmap = to_grey_bytes(plate), read_stmap(stmaps, frame)
        is_layer = np.uint8(np.max([part[..., 3] for part in parts], 0) > 0.02)
        is_usable = cv2.erode(np.uint8(stmap[..., 2] > 0.5) & (1 - is_layer), np.ones((13, 13)), borderValue=0)
        if previous and (starts := cv2.goodFeaturesToTrack(grey, 300, 0.003, 10, mask=is_usable)) is not None:
            previous_grey, previous_stmap, was_usable = previous
            ends, status, _ = cv2.calcOpticalFlowPyrLK(grey, previous_grey, starts, None, winSize=(13, 13))
            round_trip, _, _ = cv2.calcOpticalFlowPyrLK(previous_grey, grey, ends, None, winSize=(13, 13))
            is_kept = (status * cv2.remap(was_usable, ends, None, cv2.INTER_NEAREST) > 0).ravel()
            is_kept &= np.abs(round_trip - starts).max((1, 2)) < 0.15
            first, second = (
                cv2.remap(*pair, None, cv2.INTER_LINEAR) for pair in ((stmap, starts), (previous_stmap, ends))
            )
            errors += [*np.linalg.norm((first - second)[is_kept, 0, :2], axis=1)]
        previous = grey, stmap, is_usable
        tiles.append(draw_grid(plate[..., :3], stmap))
    print(f"{len(errors)} steps: {format_errors(errors)}")
    if sheet_path:
        cv2.imwrite(sheet_path, np.hstack([tiles[index] for index in np.linspace(0, len(tiles) - 1, 4, dtype=int)]))


if __name__ == "__main__":
    {"generated": measure_generated, "drift": measure_drift, "slide": measure_slide}[sys.argv[1]](*sys.argv[2:])
