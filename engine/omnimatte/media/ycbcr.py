"""Convert between planar YCbCr and float RGB.

FFmpeg's own conversion clips super-whites, and blurs subsampled chroma on every round trip.
"""

from typing import NamedTuple

import av
import cv2
import numpy as np

from omnimatte.imaging import Array, Size

# The weights of red and blue in luma (Kr, Kb), by H.273 matrix code point.
LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.3, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_HALF_PIXEL_CUBIC_KERNEL = np.array([[-1, 9, 9, -1]], np.float32) / 16
_ANTIALIAS_KERNEL = np.array([[1, 2, 1]], np.float32) / 4
_BACK_PROJECTION_ITERATIONS = 4


class Coding(NamedTuple):
    matrix: int  # a key of `LUMA_WEIGHTS`
    full_range: bool


def is_planar(pixel_format: av.VideoFormat) -> bool:
    """Whether this module can convert frames of `pixel_format`."""
    return pixel_format.name.startswith("yuv") and pixel_format.is_planar and not pixel_format.is_big_endian


def _compute_encoding_matrix(coding: Coding, bit_depth: int) -> Array:
    """Return the 3x4 affine matrix from RGB in [0, 1] to Y, Cb and Cr codes."""
    red_weight, blue_weight = LUMA_WEIGHTS[coding.matrix]
    red, _, blue = np.eye(3)
    luma = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    rows = np.array([luma, (blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)])
    depth_scale = 2 ** (bit_depth - 8)
    ranges = np.full(3, 2**bit_depth - 1) if coding.full_range else np.array([219, 224, 224]) * depth_scale
    offsets = np.array([0 if coding.full_range else 16, 128, 128]) * depth_scale
    return np.c_[rows * ranges[:, None], offsets]


def _get_plane_views(frame: av.VideoFrame) -> list[Array]:
    """Return a uint8 or uint16 view of each plane of `frame`, without its row padding."""
    dtype = np.uint8 if frame.format.components[0].bits <= 8 else np.uint16
    return [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]
        for plane in frame.planes
    ]


def _upsample_chroma(chroma: Array, size: Size) -> Array:
    """Interpolate a float32 chroma plane to `size`. Its samples are sited on the even columns, and between the rows."""
    x_factor, y_factor = round(size.width / chroma.shape[1]), round(size.height / chroma.shape[0])
    if y_factor > 1:
        chroma = cv2.resize(chroma, None, fx=1, fy=y_factor, interpolation=cv2.INTER_CUBIC)
    while x_factor > 1:
        odd_columns = cv2.filter2D(chroma, -1, _HALF_PIXEL_CUBIC_KERNEL, anchor=(1, 0), borderType=cv2.BORDER_REPLICATE)
        chroma = cv2.merge([chroma, odd_columns]).reshape(len(chroma), -1)
        x_factor //= 2
    return chroma[: size.height, : size.width]


def _downsample_chroma(chroma: Array, size: Size, invert_upsampling: bool) -> Array:
    """Reduce a float32 chroma plane to `size`.

    With `invert_upsampling`, undo `_upsample_chroma`: by decimating the columns, and by iterative back-projection of
    the rows. Without it, low-pass filter, which chroma with full-resolution detail needs.
    """
    if size.width < chroma.shape[1]:
        if not invert_upsampling:
            chroma = cv2.filter2D(chroma, -1, _ANTIALIAS_KERNEL)
        chroma = chroma[:, ::2].copy()
    downsampled: Array = cv2.resize(chroma, size, interpolation=cv2.INTER_AREA)
    if invert_upsampling and size.height < len(chroma):
        for _ in range(_BACK_PROJECTION_ITERATIONS):
            residual = chroma - _upsample_chroma(downsampled, Size.from_image(chroma))
            downsampled += cv2.resize(residual, size, interpolation=cv2.INTER_AREA)
    return downsampled


def decode_frame(frame: av.VideoFrame, coding: Coding) -> tuple[Array, Array | None]:
    """Return the RGB of a planar YCbCr `frame`, and its alpha or None.

    RGB is float32 (height, width, 3) in the movie's transfer function, nominally in [0, 1] but not clipped. Alpha is
    float32 (height, width) in [0, 1].
    """
    bit_depth, size = frame.format.components[0].bits, Size(frame.width, frame.height)
    luma, blue_chroma, red_chroma, *alpha = (plane.astype(np.float32) for plane in _get_plane_views(frame))
    codes = cv2.merge([luma, _upsample_chroma(blue_chroma, size), _upsample_chroma(red_chroma, size)])
    decoding_matrix = np.linalg.inv(np.r_[_compute_encoding_matrix(coding, bit_depth), [[0, 0, 0, 1]]])[:3]
    return cv2.transform(codes, decoding_matrix), alpha[0] / (2**bit_depth - 1) if alpha else None


def encode_frame(pixels: Array, pixel_format: str, coding: Coding, exact: bool) -> av.VideoFrame:
    """Return a frame in the planar YCbCr `pixel_format`.

    `pixels` is float32 (height, width, 3 or 4): RGB in the movie's transfer function, nominally in [0, 1], and
    straight alpha. A 4:2:0 format needs an even size. Set `exact` if the pixels were decoded from the same chroma
    subsampling, so that their chroma survives the round trip.
    """
    frame = av.VideoFrame(*Size.from_image(pixels), pixel_format)
    bit_depth, planes = frame.format.components[0].bits, _get_plane_views(frame)
    max_code = 2**bit_depth - 1
    codes = cv2.transform(np.ascontiguousarray(pixels[..., :3]), _compute_encoding_matrix(coding, bit_depth))
    luma, *chroma_planes = cv2.split(codes)
    plane_values = [luma, *(_downsample_chroma(chroma, Size.from_image(planes[1]), exact) for chroma in chroma_planes)]
    if len(planes) > 3:
        plane_values.append(pixels[..., -1] * max_code)
    for plane, values in zip(planes, plane_values, strict=True):
        values += 0.5  # the assignment truncates
        plane[:] = np.clip(values, 0, max_code, out=values)
    return frame
