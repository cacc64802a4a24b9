"""Reading painted trimaps: black for background, white for foreground, any grey for unknown (docs/inputs.md)."""

from collections.abc import Iterator

import numpy as np

from omnimatte.errors import InputError
from omnimatte.execution.thread_pool import Mapper
from omnimatte.imaging import Array
from omnimatte.matting.features import BACKGROUND, FOREGROUND, UNKNOWN
from omnimatte.media.clip import normalize_to_float
from omnimatte.media.masks import NOISE_LEVEL, MaskClip

_LOSSY_NOISE_LEVEL = 0.25  # lossy compression rings along a trimap's edges
_MAX_CHROMA = 0.3  # a larger difference between channels is a colour, not chroma noise
_EXPECTED_FORMAT = "a trimap is black, white, and grey where it is unknown"


class Trimaps(MaskClip):
    def scan_frames(self, map_frames: Mapper = map) -> Iterator[None]:
        """Decode every frame, yielding after each one, to find the trimaps' channel and reject other encodings."""
        coloured_frames, labelled_frames, exceeds_noise = [], [], False
        frames = [*dict.fromkeys(self.frames.values())]
        for frame, decoded in zip(frames, map_frames(self._decode_frame, frames), strict=True):
            self._uses_alpha |= decoded.alpha is not None and bool(np.ptp(decoded.alpha) > NOISE_LEVEL)
            if (
                decoded.colour is not None
                and np.ptp(normalize_to_float(decoded.colour[::4, ::4]), axis=2).max() > _MAX_CHROMA
            ):
                coloured_frames.append(frame)
            if decoded.labels is not None and decoded.labels.any():
                labelled_frames.append(frame)
            exceeds_noise |= bool(decoded.value.max() > NOISE_LEVEL)
            yield
        if not self._uses_alpha and coloured_frames:
            raise InputError(f"{self.clip.describe_frame(coloured_frames[0])}: is in colour; {_EXPECTED_FORMAT}")
        if not self._uses_alpha and labelled_frames and not exceeds_noise:
            raise InputError(f"{self.clip.describe_frame(labelled_frames[0])}: holds class numbers; {_EXPECTED_FORMAT}")

    def read(self, plate_frame: int) -> Array:
        """Return uint8 (height, width) of BACKGROUND, UNKNOWN and FOREGROUND, in the plate's data window."""
        mask_frame = self.frames[plate_frame]
        decoded = self._decode_frame(mask_frame)
        values = self._resample_to_plate(self._select_channel(decoded), decoded.data_window, mask_frame)
        noise_level = _LOSSY_NOISE_LEVEL if self.clip.is_lossy else NOISE_LEVEL
        trimap = np.full(values.shape, UNKNOWN, np.uint8)
        trimap[values < noise_level] = BACKGROUND
        trimap[values > 1 - noise_level] = FOREGROUND
        return trimap
