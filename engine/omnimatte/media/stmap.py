"""The writer of STMap EXRs (docs/tracking.md)."""

from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio

from omnimatte.errors import InputError
from omnimatte.files import write_atomically
from omnimatte.imaging import Array, Box
from omnimatte.media import exr
from omnimatte.media.exr_zip_encoder import write_zips_exr
from omnimatte.media.sequence import is_complete_image, open_image
from omnimatte.surface.maps import SurfaceMap

_REFERENCE_ATTRIBUTE, _KEY_ATTRIBUTE = "omnimatte/reference", "omnimatte/key"


def read_stmap_key(path: Path) -> str | None:
    """Return the digest of the inputs of an STMap, or None if the file is missing or is not one of Omnimatte's."""
    try:
        with open_image(path) as file:
            spec = file.spec()
            return None if spec.getattribute(_REFERENCE_ATTRIBUTE) is None else spec.getattribute(_KEY_ATTRIBUTE)
    except InputError:
        return None


def write_stmap(
    path: Path,
    surface_map: SurfaceMap,
    display_window: Box,
    data_window: Box,
    pixel_aspect: float,
    reference_frame: int,
    key: str,
) -> None:
    """Write `surface_map`, which covers `data_window`, at full size."""
    spec = oiio.ImageSpec(*data_window.size, 4, oiio.FLOAT)
    exr.set_windows(spec, display_window, data_window)
    spec.attribute("compression", "zips")
    spec.attribute("PixelAspectRatio", float(pixel_aspect))
    spec.attribute(_REFERENCE_ATTRIBUTE, reference_frame)
    spec.attribute(_KEY_ATTRIBUTE, key)
    width, height = display_window.size
    left, top = data_window.to_local(display_window)[:2]

    def encode_band(band: Box) -> Array:
        coordinates, validity = surface_map.upsample(data_window.size, band)
        x, y = cv2.split(coordinates)
        s, t = (x + np.float32(left + 0.5)) / width, (np.float32(height - top - 0.5) - y) / height
        return cv2.merge([s, t, validity, validity])

    with write_atomically(path, is_complete_image) as temporary_path:
        write_zips_exr(temporary_path, [spec], [map(encode_band, Box(0, 0, *data_window.size).split_into_bands())])
