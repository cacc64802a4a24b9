"""The `matte` command's stages: one object through a shot, from its rough masks or its trimaps."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from omnimatte.frames import cache_recent_frames, gather_with_neighbours, list_neighbour_offsets
from omnimatte.imaging import Array, Box, Size, as_items, sanitize_rgb, to_type
from omnimatte.imaging.regions import crop_with_padding
from omnimatte.inference.runtime import Network
from omnimatte.matting import coarse_matte, foreground_colour, guided_filter, temporal_filter, trimaps
from omnimatte.matting.coarse_matte import CoarseMatte
from omnimatte.matting.config import CONFIG
from omnimatte.matting.crgnn import Crgnn, EncodedFrame, Matte
from omnimatte.matting.features import UNKNOWN, UNPAINTED, ObjectInputs


class GuidedFrame(NamedTuple):
    """A frame with a rough mask, a painted trimap, or both. With both, the trimap may have UNPAINTED pixels."""

    pixels: Array  # linear RGBA (height, width, 4), float16 or float32
    mask: Array | None  # float32 (height, width) in [0, 1]
    paint: Array | None = None  # uint8 (height, width)


FrameReader = Callable[[int], GuidedFrame]  # by frame index, from 0
_Result = TypeVar("_Result")


class _CroppedFrame(NamedTuple):
    frame_size: Size
    box: Box  # round the object; empty if it is out of view
    crop: GuidedFrame  # the mask and paint fill `box`, while the pixels end at the frame's border
    coarse: CoarseMatte | None = None


class BorderResults(NamedTuple):
    """The results around the first frame of a range that the preceding range needs too, by frame index."""

    coarse_mattes: dict[int, CoarseMatte | None]
    mattes: dict[int, Matte | None]


class ShotMatting:
    """Mattes the frames of a shot. Each stage keeps its latest results, so frames are best requested in order.

    `worker_count` is the number of threads that request frames at once. With `raw`, the result is CRGNN's alone: there
    is no colour extension, guided filter or temporal smoothing.
    """

    def __init__(
        self,
        coarse_network: Network,
        network: Crgnn,
        read_frame: FrameReader,
        frame_count: int,
        gain: float,
        edge_width: float = 1,
        raw: bool = False,
        worker_count: int = 1,
    ) -> None:
        self._coarse_network, self._network, self._read_frame = coarse_network, network, read_frame
        self._frame_indices, self._gain, self._edge_width, self._raw = range(frame_count), gain, edge_width, raw
        self._smoothing_radius = 0 if raw else 1
        self._coarse_radius = 0 if raw else CONFIG.coarse_matte.matte_temporal_radius
        # The farthest frame that a result depends on.
        self.temporal_radius = self._smoothing_radius + network.temporal_radius + self._coarse_radius
        self._received = BorderResults({}, {})
        # Each stage holds the frames that the next one reads.
        matte_count = worker_count + 2 * self._smoothing_radius
        encoded_count = matte_count + 2 * network.temporal_radius
        self._get_matte = cache_recent_frames(self._decode_frame, matte_count)
        self._get_encoded = cache_recent_frames(self._encode_frame, encoded_count)
        self._get_cropped = cache_recent_frames(self._crop_frame, encoded_count + 2 * self._coarse_radius)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process gets empty caches, for one thread."""
        inputs = self._coarse_network, self._network, self._read_frame, len(self._frame_indices)
        return ShotMatting, (*inputs, self._gain, self._edge_width, self._raw)

    def get_border_results(self, first_index: int) -> BorderResults:
        """Return the results for the range that ends before `first_index`. Rendering that frame has cached them."""

        def list_indices(start: int, last: int) -> range:
            return self._frame_indices[max(start, 0) : last + 1]

        radius, smoothing_radius = self.temporal_radius, self._smoothing_radius
        coarse_indices = list_indices(first_index - radius, first_index - 1 + radius)
        matte_indices = list_indices(first_index - smoothing_radius, first_index - 1 + smoothing_radius)
        return BorderResults(
            {index: self._get_cropped(index).coarse for index in coarse_indices},
            {index: self._get_matte(index) for index in matte_indices},
        )

    def set_border_results(self, results: BorderResults) -> None:
        """Use another process's `get_border_results` instead of running the networks on those frames again."""
        self._received = results

    def _get_with_neighbours(
        self, get_result: Callable[[int], _Result], frame_index: int, radius: int
    ) -> list[_Result]:
        """Return the result for `frame_index`, and then those within `radius` frames, nearest first."""
        indices = [
            frame_index + offset
            for offset in list_neighbour_offsets(radius)
            if frame_index + offset in self._frame_indices
        ]
        return gather_with_neighbours(get_result, frame_index, indices)

    def _build_inputs(self, frame: _CroppedFrame) -> ObjectInputs:
        pixels, mask, paint = frame.crop
        plate = crop_with_padding(sanitize_rgb(pixels, self._gain), Box(0, 0, *frame.box.size))
        if mask is None and paint is not None:
            return ObjectInputs(plate, paint)
        return ObjectInputs(plate, np.full(plate.shape[:2], UNKNOWN, np.uint8), mask)

    def _crop_frame(self, frame_index: int) -> _CroppedFrame:
        """Read a frame, crop it to the object, and predict its coarse matte."""
        pixels, mask, paint = self._read_frame(frame_index)
        frame_size = Size.from_image(pixels)
        if mask is None and paint is not None:
            paint = trimaps.resolve_one_sided_trimap(paint)
        object_regions = [
            guide > threshold for guide, threshold in ((mask, 0), (paint, UNPAINTED)) if guide is not None
        ]
        box = trimaps.find_search_box(np.any(object_regions, 0), frame_size, self._edge_width)
        if box is None:
            return _CroppedFrame(frame_size, Box(0, 0, 0, 0), GuidedFrame(pixels[:0, :0].copy(), None))
        mask, paint = (None if guide is None else crop_with_padding(guide, box) for guide in (mask, paint))
        frame = _CroppedFrame(frame_size, box, GuidedFrame(pixels[box.slices].copy(), mask, paint))
        if frame_index in self._received.coarse_mattes:
            return frame._replace(coarse=self._received.coarse_mattes[frame_index])
        coarse = coarse_matte.predict_coarse_matte(
            self._coarse_network, self._build_inputs(frame), box, frame_size, self._edge_width
        )
        return frame._replace(coarse=coarse)

    def _encode_frame(self, frame_index: int) -> tuple[_CroppedFrame, EncodedFrame | None]:
        frame, *neighbours = self._get_with_neighbours(self._get_cropped, frame_index, self._coarse_radius)
        if not frame.coarse:
            return frame, None
        coarse = coarse_matte.smooth_coarse_matte(frame.coarse, (neighbour.coarse for neighbour in neighbours))
        inputs = trimaps.apply_coarse_matte(self._build_inputs(frame), coarse, self._edge_width, frame.crop.paint)
        return frame, self._network.encode(inputs, frame.box, has_neighbours=len(self._frame_indices) > 1)

    def _decode_frame(self, frame_index: int) -> Matte | None:
        if frame_index in self._received.mattes:
            return self._received.mattes[frame_index]
        results = self._get_with_neighbours(self._get_encoded, frame_index, self._network.temporal_radius)
        target, *neighbours = (encoded_frame for _, encoded_frame in results)
        if not target:
            return None
        matte = self._network.decode(target, neighbours)
        if self._raw:
            return matte
        return matte._replace(alpha=guided_filter.refine_alpha(target.inputs.plate, matte.alpha))

    def render_frame(self, frame_index: int) -> Array:
        """Return premultiplied RGBA (height, width, 4) in the plate's dtype and exposure; opaque pixels are exact."""
        matte, *neighbours = self._get_with_neighbours(self._get_matte, frame_index, self._smoothing_radius)
        cropped, encoded_frame = self._get_encoded(frame_index)
        pixels = cropped.crop.pixels
        rgba = np.zeros((*cropped.frame_size[::-1], 4), pixels.dtype)
        if encoded_frame and matte:
            matte = temporal_filter.smooth_matte(encoded_frame.inputs, matte, neighbours)
            layer = foreground_colour.premultiply_matte(encoded_frame.inputs, matte, self._raw)
            layer = layer[: pixels.shape[0], : pixels.shape[1]]
            layer = cv2.multiply(layer, (*[1 / self._gain] * 3, 1))
            is_opaque, opaque_pixels = layer[..., 3] == 1, pixels.copy()
            opaque_pixels[..., 3] = 1
            layer = to_type(np.minimum(layer, np.finfo(pixels.dtype).max, out=layer), pixels.dtype)
            np.copyto(as_items(layer), as_items(opaque_pixels), where=is_opaque)
            rgba[matte.box.slices] = layer
        return rgba
