"""Foregrounds to composite, and real footage to adapt to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from omnimatte.errors import InputError
from omnimatte.imaging import MID_GREY, Array, Box, Size, resize, sanitize_rgb, to_float, to_grey, to_type
from omnimatte.media.masks import Masks
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip

from omnimatte_export.synthetic.assets import Assets, add_footage_frames

_SNIPPET_LENGTH = 3  # frames
_MAX_SNIPPETS_PER_CLIP = 12  # spread over its length; more take more memory
_MAX_FRAME_AREA = 1920 * 1080  # pixels; a larger crop is downscaled
_MIN_ALPHA_RANGE = 0.6  # a snippet with less has no edge
_LOGO_HEIGHT_FRACTION = 0.06  # cropped from the top and the bottom of a hair card

Snippet = list[Array]  # one or three consecutive frames of linear RGBA, float16 (height, width, 4)


@dataclass(frozen=True)
class TrainingData:
    assets: Assets
    hair_cards: list[Snippet] = field(default_factory=list)  # premultiplied
    rendered_subjects: list[Snippet] = field(default_factory=list)  # premultiplied
    footage: list[Snippet] = field(default_factory=list)  # exposure-normalised, with the rough mask as alpha


def _list_snippet_frames(plate: Plate) -> list[list[int]]:
    frame_count = len(plate.frames)
    if frame_count < _SNIPPET_LENGTH:
        return [[frame_number] for frame_number in plate.frames]
    snippet_count = min(_MAX_SNIPPETS_PER_CLIP, frame_count // _SNIPPET_LENGTH)
    starts = np.unique(np.linspace(0, frame_count - _SNIPPET_LENGTH, snippet_count).astype(int))
    return [plate.frames[start : start + _SNIPPET_LENGTH] for start in starts]


def _crop_snippet(frames: list[Array], margin_pixels: int) -> list[Snippet]:
    """Return a list of the one snippet of RGBA `frames` cropped to their alpha, or an empty list if it has no edge."""
    alpha = np.max([frame[..., 3] for frame in frames], axis=0)
    box = Box.from_mask(alpha > 0)
    if box is None or np.ptp(frames[len(frames) // 2][..., 3]) < _MIN_ALPHA_RANGE:
        return []
    box = box.expand(margin_pixels, Size.from_image(alpha))
    size = box.size.scale(min(1, np.sqrt(_MAX_FRAME_AREA / box.size.area)))
    return [[to_type(resize(np.ascontiguousarray(frame[box.slices]), size), np.float16) for frame in frames]]


def _read_rgba(plate: Plate, frame_number: int) -> Array:
    pixels = plate.read(frame_number, premultiplied=True)
    return cv2.merge([sanitize_rgb(pixels, 1), np.nan_to_num(to_float(pixels)[..., 3]).clip(0, 1)])


def _load_hair_card(path: Path) -> list[Snippet]:
    plate = Plate(path)
    rgba = _read_rgba(plate, plate.frames[0])
    logo_rows = int(_LOGO_HEIGHT_FRACTION * len(rgba))
    return _crop_snippet([rgba[logo_rows : len(rgba) - logo_rows]], margin_pixels=0)


def _load_rendered_subjects(source: Path) -> list[Snippet]:
    """`source` is a sequence, or a directory of directories that each hold one."""
    subdirectories = sorted(path for path in source.iterdir() if path.is_dir()) if source.is_dir() else []
    snippets = []
    for plate in [Plate(path) for path in subdirectories or [source]]:
        for frame_numbers in _list_snippet_frames(plate):
            frames = [_read_rgba(plate, frame_number) for frame_number in frame_numbers]
            snippets += _crop_snippet(frames, margin_pixels=8)
    if not snippets:
        raise InputError(f"{source}: no frame has both opaque and transparent pixels; --rgba needs an alpha channel")
    return snippets


def _load_footage(plate_source: Path, mask_source: Path) -> list[Snippet]:
    """The masks may cover only a part of the shot, under its frame numbers."""
    plate, mask_frames = Plate(plate_source), open_clip(mask_source).frames
    if len(mask_frames) > 1 and set(mask_frames) < set(plate.frames):
        plate = Plate(plate_source, (mask_frames[0], mask_frames[-1]))
    masks = Masks(mask_source, plate)
    list(masks.scan_frames())
    snippets = []
    for frame_numbers in _list_snippet_frames(plate):
        colours = [sanitize_rgb(plate.read(frame_number), 1) for frame_number in frame_numbers]
        gain = MID_GREY / max(float(to_grey(colours[0]).mean()), 1e-6)
        alphas = [np.max(masks.read(frame_number), axis=0) for frame_number in frame_numbers]
        frames = [cv2.merge([colour * gain, alpha]) for colour, alpha in zip(colours, alphas, strict=True)]
        snippets += _crop_snippet(frames, margin_pixels=96)
    if not snippets:
        raise InputError(f"{mask_source}: no --mask frame has both masked and unmasked pixels")
    return snippets


def load_training_data(
    assets_directory: Path, rgba_sources: Sequence[Path], footage_sources: Sequence[tuple[Path, Path]]
) -> TrainingData:
    """Each of `footage_sources` is a plate and its masks."""
    hair_card_paths = sorted(assets_directory.glob("hair/*.png"))
    return TrainingData(
        assets=add_footage_frames(Assets.load(assets_directory), assets_directory),
        hair_cards=[snippet for path in hair_card_paths for snippet in _load_hair_card(path)],
        rendered_subjects=[snippet for source in rgba_sources for snippet in _load_rendered_subjects(source)],
        footage=[snippet for plate, masks in footage_sources for snippet in _load_footage(plate, masks)],
    )
