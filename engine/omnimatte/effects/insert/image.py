"""Reading the image of a key frame, as a paint program or a compositor saved it."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from omnimatte.effects.config import CONFIG
from omnimatte.effects.relight import combine_shade_passes, read_layer_parts
from omnimatte.errors import InputError
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    blur,
    compute_channel_max,
    dilate,
    encode_log,
    erode,
    find_nonzero_pixels,
    get_detail_radius,
    multiply_channels,
    sanitize_rgb,
    select_channels,
    to_float,
)
from omnimatte.imaging.regions import Crop
from omnimatte.media import ocio_config
from omnimatte.media.clip import Clip, copy_to_window
from omnimatte.media.colour import convert_primaries
from omnimatte.media.exr_reader import LayerSequence
from omnimatte.media.plate import Plate
from omnimatte.media.sources import open_clip
from omnimatte.solve.shade import MIN_MULTIPLIER

_CONFIG = CONFIG.insert.image


class KeyImage(NamedTuple):
    """The crops are premultiplied RGBA in the layers' linear colour space, and cover the shot's `region`."""

    frame: int
    painted: Crop
    # If it was painted on the plate, with the layers in it: the same paint without them. Otherwise None.
    unshaded: Crop | None
    is_patch: bool  # whether it resembles the background, and so has that frame's light in it, unlike a graphic
    notes: list[str]


def _choose_colorspace(clip: Clip, shot: LayerSequence) -> str | None:
    """Return the plate's colour space for an integer image that declares none, as an export of the plate would.

    An 8-bit image on a log or HDR plate is a graphic, and keeps the default of sRGB.
    """
    header, plate_space = clip.read_validated_header(clip.frames[0]), shot.header.origin.colorspace
    if header.dtype.kind == "f" or header.tags or header.icc_profile or not ocio_config.find_config(plate_space):
        return None
    assert plate_space is not None
    return None if header.dtype == np.uint8 and not ocio_config.is_sdr(plate_space) else plate_space


def _read_rgba(path: Path, colorspace: str | None, shot: LayerSequence) -> tuple[Array, list[str]]:
    """Return premultiplied float32 (height, width, 4) over the shot's `region`, and notes on the file."""
    clip = open_clip(path)
    if len(clip.frames) > 1:
        raise InputError(f"{path}: has {len(clip.frames)} frames, but --image takes one image")
    source = Plate(path, colorspace=colorspace or _choose_colorspace(clip, shot))
    if source.display_window.size != shot.header.size:
        raise InputError(
            f"{path}: is {source.display_window.size}, but the layers are {shot.header.size};"
            " save it in position on a transparent image of their size"
        )
    pixels = to_float(source.read(source.frames[0], premultiplied=True))
    pixels = copy_to_window(pixels, source.window.to_local(source.display_window), shot.region)
    if not np.isfinite(pixels).all():
        raise InputError(f"{path}: has NaN or infinite values")
    colour = convert_primaries(select_channels(pixels, range(3)), source.lineariser.linear_space, shot.header.light)
    return cv2.merge([colour, pixels[..., 3].clip(0, 1)]), source.notes


def _compute_difference(first: Array, second: Array) -> Array:
    """Return the largest log-encoded channel difference of two linear RGB images, with their grain reduced."""
    return compute_channel_max(np.abs(blur(encode_log(first) - encode_log(second), 1)))


def _find_painted_pixels(colour: Array, originals: list[Array]) -> Array | None:
    """Return the alpha of the paint in `colour`, a flattened copy of one of `originals`. None if it is no copy."""
    white = max(float(colour.max()), 1)  # an integer format has clipped the highlights
    differences = [_compute_difference(colour, np.minimum(original, white)) for original in originals]
    difference = min(differences, key=np.mean)
    noise_level = float(np.quantile(difference[::4, ::4], _CONFIG.min_unpainted_fraction))
    if noise_level > _CONFIG.max_copy_error:
        return None
    is_painted = difference > max(_CONFIG.min_paint_difference, _CONFIG.noise_factor * noise_level)
    radius = _CONFIG.closing_radius * get_detail_radius(Size.from_image(colour))
    return erode(dilate(is_painted.astype(np.float32), radius), radius)


def _is_painted_on_plate(image: Array, plate: Array, clean: Array) -> bool:
    """Whether the opaque pixels of `image` match `plate`, also where its objects and shadows differ from `clean`."""
    is_opaque, layer_difference = erode(image[..., 3], 2) == 1, _compute_difference(plate, clean)
    is_affected = layer_difference > _CONFIG.min_layer_difference
    if not (is_opaque & is_affected).any():
        return False
    error = _compute_difference(select_channels(image, range(3)), plate)
    limit = _CONFIG.max_plate_error_ratio * np.median(layer_difference[is_opaque & is_affected])
    groups = error[is_opaque & is_affected], error[is_opaque & ~is_affected]
    return all(np.median(errors) < limit for errors in groups if errors.size)


def _is_patch(image: Array, clean: Array) -> bool:
    """Whether the colours of premultiplied `image` are those of `clean`, apart from their textures."""
    alpha = cv2.extractChannel(image, 3)
    sigma = _CONFIG.patch_sigma_fraction * min(alpha.shape) + 1
    colours = select_channels(image, range(3)), multiply_channels(clean, alpha)
    difference = _compute_difference(*(blur(colour, sigma) for colour in colours))
    return bool(np.average(difference, weights=alpha) < _CONFIG.max_patch_difference)


def _remove_layers(image: Array, shot: LayerSequence, frame: int, box: Box) -> Array:
    """Divide `image`, which covers `box`, by the shade passes, and make it transparent under the other parts."""
    layers = read_layer_parts(shot, frame, shot.header.names, box)
    unshaded = image.copy()
    if shade_passes := [layer.shade for layer in layers if layer.shade is not None]:
        unshaded[..., :3] /= combine_shade_passes(shade_passes).clip(MIN_MULTIPLIER)
    for layer in layers:
        for part in (layer.core, layer.overlay if layer.shade is not None else layer.fx):
            if part is not None:
                unshaded = multiply_channels(unshaded, 1 - part[..., 3])
    return unshaded


def read_key_image(shot: LayerSequence, frame: int, path: Path, colorspace: str | None) -> KeyImage:
    """Read and validate the image of frame number `frame`. `colorspace` overrides the one that the file declares."""
    image, notes = _read_rgba(path, colorspace, shot)
    if not image[..., 3].any():
        raise InputError(f"{path}: its alpha is 0 everywhere, so there is nothing to insert")
    box = Box.from_mask(find_nonzero_pixels(image))
    assert box is not None
    image = np.ascontiguousarray(image[box.slices])
    plate, clean = (sanitize_rgb(part, 1) for part in shot.read_parts(frame, "rgba", "clean", box=box))

    covers_frame = box.merge(Box(0, 0, *shot.header.size).to_local(shot.region)) == box
    if covers_frame and image[..., 3].min() == 1:
        alpha = _find_painted_pixels(select_channels(image, range(3)), [plate, clean])
        if alpha is None:
            notes.append(f"{path}: has no transparency, and is not a copy of frame {frame}, so all of it is inserted")
        elif alpha.any():
            notes.append(
                f"{path}: has no transparency, so the {alpha.mean():.1%} that differs from frame {frame} is used"
            )
            image = multiply_channels(image, alpha)
        else:
            raise InputError(f"{path}: has no transparency, and equals frame {frame}, so there is nothing to insert")

    def crop_image(pixels: Array) -> Crop:
        return Crop.from_image(pixels).move_into(box, shot.region.size)

    has_layers = _is_painted_on_plate(image, plate, clean)
    unshaded = crop_image(_remove_layers(image, shot, frame, box)) if has_layers else None
    return KeyImage(frame, crop_image(image), unshaded, has_layers or _is_patch(image, clean), notes)
