"""The artist's overrides of a split: clean frames, shapes, the depth order and the fill options."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from omnimatte.errors import InputError
from omnimatte.imaging import Array, resize, to_float, to_type
from omnimatte.media.clip import copy_to_window, format_frame_ranges
from omnimatte.media.masks import has_same_aspect
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip
from omnimatte.shot import fill_keys
from omnimatte.shot.config import CONFIG
from omnimatte.shot.shapes import EraseMargins, Shape, ShapeOption

MAX_FILL_SEED = 2**31 - 1


@dataclass(frozen=True)
class CleanFrame:
    """One image of `--clean`."""

    source: Plate
    number: int  # its frame number in `source`
    pinned_index: int | None  # the index of the plate frame that `--clean FRAME=` ties it to

    @property
    def name(self) -> str:
        return self.source.clip.describe_frame(self.number)

    def read(self, plate: Plate) -> Array:
        """Return linear RGBA (height, width, 4), with the data window and dtype of `plate`.

        Alpha is 1 where the image is to be used, and 0 elsewhere. An image with no opaque pixel is used whole.
        """
        pixels = to_float(self.source.read(self.number))
        is_opaque = pixels[..., 3] > CONFIG.clean_frame_min_alpha
        pixels[..., 3] = is_opaque if is_opaque.any() else 1
        window = self.source.window
        if self.source.display_window != plate.display_window:
            pixels = resize(copy_to_window(pixels, window, self.source.display_window), plate.display_window.size)
            window = plate.display_window
        return to_type(copy_to_window(pixels, window, plate.window), plate.dtype)


def _open_clean_frames(path: Path, frame: int | None, plate: Plate, colorspace: str | None) -> list[CleanFrame]:
    """`colorspace` is the plate's. It applies to `path` too if both are stored as floats, or both as integers.

    The result is empty if `path` holds only unpainted files of `export-fill`.
    """
    sources: list[tuple[Plate, int | None]]
    if key_frame_files := fill_keys.list_key_frame_files(path):
        painted = fill_keys.open_painted_key_frames(key_frame_files, plate, colorspace)
        sources = [(source, number if frame is None else frame) for number, source in painted.items()]
    else:
        dtype_kinds = {clip.read_header(clip.frames[0]).dtype.kind for clip in (open_clip(path), plate.clip)}
        sources = [(Plate(path, None, colorspace if len(dtype_kinds) == 1 else None), frame)]
    return [image for source, number in sources for image in _sample_clean_frames(path, source, number, plate)]


def _sample_clean_frames(path: Path, source: Plate, frame: int | None, plate: Plate) -> list[CleanFrame]:
    if not has_same_aspect(source.display_window.size, plate.display_window.size):
        raise InputError(
            f"{path}: a {source.display_window.size} clean frame does not fit the {plate.display_window.size} plate"
        )
    if frame is not None and frame not in plate.frames:
        raise InputError(f"--clean {frame}={path}: the split has frames {format_frame_ranges(plate.frames)}")
    pinned_index = None if frame is None else frame - plate.frames[0]
    indices = np.unique(np.linspace(0, len(source.frames) - 1, CONFIG.clean_frame_count).round().astype(int))
    return [CleanFrame(source, source.frames[index], pinned_index) for index in indices]


def check_layer_names(option: str, requested_names: Sequence[str], layer_names: Sequence[str]) -> None:
    """Raise `InputError`, naming the command-line `option`, if any of `requested_names` is not a layer."""
    if unknown_names := [name for name in requested_names if name not in layer_names]:
        raise InputError(f"{option}: there is no layer {unknown_names[0]!r}, only {', '.join(layer_names)}")


def resolve_depth_order(order: Sequence[str] | None, layer_names: Sequence[str]) -> list[int] | None:
    """Return the indices into `layer_names` of the names in `order`, which must list each layer once."""
    if order is None:
        return None
    check_layer_names("--order", order, layer_names)
    if sorted(order) != sorted(layer_names):
        raise InputError(f"--order: name each of {', '.join(layer_names)} once, from back to front")
    return [layer_names.index(name) for name in order]


class Overrides:
    """The constructor checks every header. Scan the shapes' masks and call `set_layer_names` before reading them."""

    def __init__(
        self,
        plate: Plate,
        colorspace: str | None,
        clean: Sequence[tuple[int | None, Path]],
        shapes: Sequence[Shape],
        order: Sequence[str] | None,
        erase_margins: EraseMargins,
        fill_seed: int,
    ) -> None:
        if not isinstance(fill_seed, int | np.integer) or not 0 <= fill_seed <= MAX_FILL_SEED:
            raise InputError(f"--fill-seed {fill_seed}: expected an integer from 0 to {MAX_FILL_SEED}")
        self.fill_seed, self.erase_margins, self.shapes = int(fill_seed), erase_margins, [*shapes]
        opened = [(path, _open_clean_frames(path, frame, plate, colorspace)) for frame, path in clean]
        self.clean_frames = [image for _, images in opened for image in images]
        self.notes = [fill_keys.UNPAINTED_NOTE.format(path=path) for path, images in opened if not images]
        erase_names = (shape.name for shape in shapes if shape.option is ShapeOption.erase and shape.name is not None)
        self.erase_layer_names = list(dict.fromkeys(erase_names))
        self.shape_layer_names: list[str] = []  # those of `erase_layer_names` that are no object's
        self._order_names = order
        self.layer_order: list[str] | None = None  # of all layers, back to front, if `--order` is given
        self.order: list[int] | None = None  # the same for the objects, as indices
        self.included_object_indices: list[int] = []  # the objects that have an include matte

    @property
    def paths(self) -> list[Path]:
        clips = [*(image.source.clip for image in self.clean_frames), *(shape.masks.clip for shape in self.shapes)]
        return [path for clip in clips for path in clip.paths]

    @property
    def cache_key(self) -> list[Any]:
        """The options that affect the result, apart from the shapes' masks and the contents of `paths`."""
        clean = [(image.source.cache_key, image.number, image.pinned_index) for image in self.clean_frames]
        shapes = [shape.cache_key for shape in self.shapes]
        return [clean, shapes, self._order_names, self.erase_margins, self.fill_seed]

    def set_layer_names(self, layer_names: Sequence[str]) -> None:
        """Validate the names in `--include` and `--order` against the objects' `layer_names`, and resolve them."""
        include_names = [shape.name for shape in self.shapes if shape.option is ShapeOption.include]
        if include_names and not layer_names:
            raise InputError("--include: gives effects to an object, and there is none; use --erase")
        if None in include_names:
            if len(layer_names) > 1:
                raise InputError(f"--include: name its layer, as NAME=MASKS; the layers are {', '.join(layer_names)}")
            self.shapes = [
                shape._replace(name=shape.name or layer_names[0]) if shape.option is ShapeOption.include else shape
                for shape in self.shapes
            ]
        check_layer_names("--include", [name for name in include_names if name is not None], layer_names)
        included_names = {shape.name for shape in self.shapes if shape.option is ShapeOption.include}
        self.included_object_indices = [index for index, name in enumerate(layer_names) if name in included_names]

        self.shape_layer_names = [name for name in self.erase_layer_names if name not in layer_names]
        if self._order_names is not None:
            self.layer_order = [name for name in self.shape_layer_names if name not in self._order_names]
            self.layer_order += self._order_names
            resolve_depth_order(self.layer_order, [*self.shape_layer_names, *layer_names])
            self.order = [layer_names.index(name) for name in self.layer_order if name in layer_names]
