"""The image of `select --preview`: one frame with its masks and prompts drawn on it."""

import zlib
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from omnimatte.errors import OutputError
from omnimatte.files import convert_write_errors, write_atomically
from omnimatte.imaging import Array, erode
from omnimatte.media.plate import Plate
from omnimatte.select.frame_encoder import read_tone_mapped
from omnimatte.select.prompts import Prompt, PromptKind

_MASK_COLOURS = ((255, 60, 200), (40, 200, 255), (255, 210, 30), (90, 255, 110), (255, 120, 40), (150, 110, 255))
_CLICK_COLOURS: dict[str, tuple[int, int, int]] = {PromptKind.click: (0, 230, 0), PromptKind.exclude_click: (255, 0, 0)}
_WHITE = (255, 255, 255)
_WIDTH_PER_LINE_PIXEL = 900  # plate pixels of width for each pixel of line width
_CLICK_RADIUS = 3  # in line widths
_MARKER_KEY = "omnimatte/preview"  # the PNG text chunk that marks a file as safe to overwrite


def _draw_prompt(image: Array, prompt: Prompt, line_width: int) -> None:
    coordinates = np.array(prompt.place).astype(int).tolist()
    if prompt.kind == PromptKind.box:
        cv2.rectangle(image, coordinates[:2], coordinates[2:], _WHITE, line_width)
        return
    radius = _CLICK_RADIUS * line_width
    cv2.circle(image, coordinates, radius + line_width, _WHITE, cv2.FILLED, cv2.LINE_AA)
    cv2.circle(image, coordinates, radius, _CLICK_COLOURS[prompt.kind], cv2.FILLED, cv2.LINE_AA)


def draw_preview(plate: Plate, frame: int, masks: Sequence[Array], prompts: Sequence[Prompt]) -> Array:
    """Return uint8 sRGB (height, width, 3) of the display window, so that its coordinates are those of the prompts.

    `masks` are bool (height, width), at the plate's size with overscan.
    """
    image = read_tone_mapped(plate, frame, plate.size).copy()
    line_width = max(1, plate.size.width // _WIDTH_PER_LINE_PIXEL)
    for mask, colour in zip(masks, cycle(_MASK_COLOURS)):
        image[mask] = image[mask] // 2 + np.array(colour, np.uint8) // 2
        outline = mask & (erode(mask.view(np.uint8), line_width) == 0)
        image[outline] = colour
    image = np.ascontiguousarray(image[plate.display_window.to_local(plate.window).slices])
    for prompt in prompts:
        if prompt.frame == frame and prompt.kind != PromptKind.key_mask:
            _draw_prompt(image, prompt, line_width)
    return image


def write_preview(path: Path, image: Array) -> None:
    """Write uint8 sRGB (height, width, 3) as a PNG. Raise `OutputError` if `path` holds anything but a preview."""
    with convert_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with Image.open(path) as existing_image:
                if _MARKER_KEY not in existing_image.info:
                    raise OutputError(f"{path}: was not written by Omnimatte; move it, or choose another directory")
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(_MARKER_KEY, "1")
    with write_atomically(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, "PNG", pnginfo=metadata, compress_level=1, compress_type=zlib.Z_RLE)
