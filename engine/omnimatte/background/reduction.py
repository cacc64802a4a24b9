"""Conversions to the reduced size, at which frames are aligned.

A reduced frame is the plate, padded on the right and at the bottom, and averaged over cells of a whole number of
pixels. The padding makes its sides multiples of `GRID`. `frame_size` is always the size of the plate.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from omnimatte.background.config import CONFIG
from omnimatte.background.weights import WEIGHT, to_confidence
from omnimatte.imaging import (
    Array,
    Box,
    Size,
    make_resize_matrix,
    multiply_channels,
    push_pull,
    resize,
    warp_flow,
    warp_perspective,
)
from omnimatte.motion import camera_blur, chain, scanlines
from omnimatte.motion.camera_changes import CameraChange

GRID = 8  # reduced pixels; boxes lie on this grid too, so that their sides can be halved three times


def get_reduction_factor(frame_size: Size) -> int:
    """Return the number of full-size pixels along the side of one reduced pixel."""
    return math.ceil(math.sqrt(frame_size.area / CONFIG.region.max_reduced_area))


def get_reduced_size(frame_size: Size) -> Size:
    """Return the size of a reduced frame, with its padding."""
    return Size(*(-(-side // (GRID * get_reduction_factor(frame_size))) * GRID for side in frame_size))


def _make_reduction_matrix(image_size: Size, frame_size: Size) -> Array:
    """Return the homography from an unpadded image of the whole frame, of `image_size`, to the reduced frame."""
    factor = get_reduction_factor(frame_size)
    return make_resize_matrix(Size(factor, factor), Size(1, 1)) @ make_resize_matrix(image_size, frame_size)


def to_reduced_homography(homography: Array, proxy_size: Size, frame_size: Size) -> Array:
    """Convert a float64 (3, 3) homography between two proxies to one between the reduced frames."""
    from_proxy = _make_reduction_matrix(proxy_size, frame_size)
    return from_proxy @ homography @ np.linalg.inv(from_proxy)


def reduce_image(image: Array, frame_size: Size) -> Array:
    """Pad and reduce a float32 (height, width, ...) `image` of any encoding: the frame, or a box on the grid.

    Reducing by a whole number is several times faster than by a fraction, which is why the image is padded.
    """
    factor = get_reduction_factor(frame_size)
    right, bottom = (-side % (GRID * factor) for side in Size.from_image(image))
    if right or bottom:
        image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
    return resize(image, Size.from_image(image).scale(1 / factor))


def resample_with_padding(image: Array, frame_size: Size, output_size: Size | None = None) -> Array:
    """Resample an unpadded image of the whole frame, such as a proxy, so that it covers the padded frame.

    `image` is float32 (height, width, ...) of any range. The result has `output_size`, by default that of `image`.
    """
    output_size = output_size or Size.from_image(image)
    from_reduced = np.linalg.inv(_make_reduction_matrix(Size.from_image(image), frame_size))
    to_image = from_reduced @ make_resize_matrix(output_size, get_reduced_size(frame_size))
    return warp_perspective(image, to_image, output_size, cv2.BORDER_REPLICATE)


def to_full_size_box(proxy_box: Box, proxy_size: Size, frame_size: Size) -> Box:
    """Return the full-size box on the grid that holds `proxy_box` with the alignment margin, clipped to the frame."""
    box = proxy_box.expand(CONFIG.region.margin, proxy_size).rescale(proxy_size, frame_size)
    return box.snap_to_grid(GRID * get_reduction_factor(frame_size)).expand(0, frame_size)


def to_reduced_box(box: Box, frame_size: Size) -> Box:
    """Convert a box from `to_full_size_box` to reduced pixels. At the frame's edge it includes the padding."""
    return box.downscale_outward(GRID * get_reduction_factor(frame_size)).upscale(GRID)


def make_flow_input(reduced_colour: Array, weight_map: Array, frame_size: Size) -> chain.FlowInput:
    """Prepare a reduced frame for flow estimation: divide its shadows out, and fill its objects.

    `reduced_colour` is linear float32 (height, width, 3). `weight_map` is float32 with 4 channels, at the proxy size.
    """
    weight, shadow, *_ = cv2.split(resample_with_padding(weight_map, frame_size, Size.from_image(reduced_colour)))
    return chain.FlowInput.from_colour(multiply_channels(reduced_colour, 1 / (1 - shadow)), weight)


def match_cameras(
    reduced_colours: Sequence[Array],
    weight_maps: Sequence[Array],
    proxy_pair: Array,
    change: CameraChange,
    frame_size: Size,
) -> list[Array]:
    """Give two consecutive frames, linear float32 (height, width, 3), the same bands and the same blur.

    The flow would otherwise follow the bands, or lock an edge on to one end of its streak. `weight_maps` and the flow
    pair `proxy_pair` are at the proxy size.
    """
    colours, size = list(reduced_colours), get_reduced_size(frame_size)
    masks = [resample_with_padding(to_confidence(weight[..., WEIGHT]), frame_size, size) for weight in weight_maps]
    scale = np.float32(frame_size.width / get_reduction_factor(frame_size) / proxy_pair.shape[2])
    flows = [resample_with_padding(flow[..., :2] * scale, frame_size, size) for flow in proxy_pair]
    if change.has_bands:
        shift = np.full_like(flows[1], np.median(flows[1], axis=(0, 1)))  # the bands disturb the flow of single rows
        overlap = masks[1] * warp_flow(masks[0], shift, cv2.BORDER_CONSTANT)
        colours[1] = colours[1] * scanlines.estimate_row_gain(warp_flow(colours[0], shift), colours[1], overlap)
    blurred = camera_blur.find_blurrier_image(colours[0], colours[1], masks[0] * masks[1]) if change.has_blur else None
    if blurred is not None:
        sharp, flow = 1 - blurred, flows[blurred]
        without_objects = push_pull(colours[sharp], masks[sharp])
        overlap = masks[blurred] * warp_flow(masks[sharp], flow)
        kernel = camera_blur.fit_blur_kernel(warp_flow(without_objects, flow), colours[blurred], overlap)
        if kernel is not None:  # its symmetric part moves nothing
            colours[sharp] = cv2.filter2D(without_objects, -1, (kernel + kernel[::-1, ::-1]) / 2)
    return colours


def refine_proxy_flow(
    proxy_pair: Array, frames: Sequence[chain.FlowInput], to_later: Array, hole_mask: Array, frame_size: Size
) -> Array:
    """Return the flow pair of two reduced `frames`, float32 (2, height / 2, width / 2, 3); see `motion.chain`.

    It is the flow pair of their proxies, `proxy_pair`, measured again around the holes. The (3, 3) homography
    `to_later` and the bool `hole_mask` are at the proxy size too.
    """
    proxy_size, reduced_size = Size.from_image(hole_mask), get_reduced_size(frame_size)
    factor = get_reduction_factor(frame_size)
    unpadded_fraction = np.array([*(np.divide(frame_size, reduced_size) / factor), 1], np.float32)
    coarse_pair = np.array([resample_with_padding(flow, frame_size) * unpadded_fraction for flow in proxy_pair])
    hole_box = (Box.from_mask(hole_mask) or Box(0, 0, 1, 1)).rescale(proxy_size, frame_size).downscale_outward(factor)
    box = hole_box.expand(CONFIG.region.flow_margin, reduced_size).snap_to_grid(GRID)
    homography = to_reduced_homography(to_later, proxy_size, frame_size)
    return chain.refine_flow_pair(coarse_pair, frames[0], frames[1], homography, box)
