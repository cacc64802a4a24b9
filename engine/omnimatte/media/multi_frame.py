"""Image files that hold a whole clip: multi-page TIFF, and animated PNG, WebP and GIF."""

from pathlib import Path

import OpenImageIO as oiio
from PIL import Image

from omnimatte.media.clip import Clip, check_size
from omnimatte.media.movie import Movie
from omnimatte.media.pillow_clip import PillowClip, read_orientation, translate_pillow_errors
from omnimatte.media.sequence import ANIMATION_SUFFIXES, ImageSequence, get_data_window, list_tiff_pages, open_image


class MultiPageTiff(ImageSequence):
    """Each of the pages `page_indices` is a frame, numbered from 1."""

    def __init__(self, path: Path, page_indices: list[int]) -> None:
        super().__init__(path, dict.fromkeys(range(1, len(page_indices) + 1), path), is_numbered=False)
        self.paths, self._page_indices = [path], page_indices

    def describe_frame(self, frame_number: int) -> str:
        return f"{self.source}, frame {frame_number}"

    def _find_page(self, file: oiio.ImageInput, frame_number: int) -> int:
        return self._page_indices[frame_number - 1]


def open_multi_frame_image(path: Path) -> Clip | None:
    """Return the frames of the file `path`, or None unless it is one of these formats and has several frames."""
    if path.suffix.lower() not in {".tif", ".tiff", *ANIMATION_SUFFIXES}:
        return None
    with open_image(path) as file:
        check_size(get_data_window(file.spec()), str(path))  # before Pillow, which has its own warning for large images
        if file.format_name() == "tiff":
            page_indices = list_tiff_pages(file)
            return MultiPageTiff(path, page_indices) if len(page_indices) > 1 else None
        if file.format_name() not in ("png", "webp", "gif"):  # the suffix is wrong
            return None
    with translate_pillow_errors(path), Image.open(path) as image:
        if not getattr(image, "is_animated", False):
            return None
        is_indexed_png = image.format == "PNG" and image.mode in ("1", "P")
        orientation = read_orientation(image) if image.format == "WEBP" else None
        image.verify()  # FFmpeg reads a truncated PNG as a shorter animation
    # FFmpeg keeps 16 bits and each frame's duration. But it cannot decode a 1-bit PNG, and it discards palette
    # indices, which are a mask's labels.
    return PillowClip(path) if is_indexed_png else Movie(path, orientation=orientation)
