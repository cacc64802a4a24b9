"""Plate frames as SAM's input: tone-mapped to look like ordinary, well-exposed video, and then encoded."""

import hashlib

from cachetools import LRUCache, cached

from omnimatte.imaging import Array, Size, clip_negative, resize, sanitize_rgb
from omnimatte.media.colour import encode_srgb_preview
from omnimatte.media.plate import Plate
from omnimatte.select import config
from omnimatte.select.sam import Features, Sam, get_input_size
from omnimatte.shot.exposure import measure_exposure_gain

CONFIG = config.CONFIG.input


def _make_cache_key(plate: Plate, frame: int, size: Size) -> object:
    """The cache outlives a job in a persistent engine, so the key identifies the file and how it is interpreted."""
    file_status = plate.clip.get_path(frame).stat()
    return (
        file_status.st_ino,
        file_status.st_mtime_ns,
        file_status.st_ctime_ns,
        plate.clip.describe_frame(frame),
        plate.window,
        repr(plate.cache_key),
        size,
    )


@cached(LRUCache(CONFIG.image_cache_size), _make_cache_key)
def read_tone_mapped(plate: Plate, frame: int, size: Size) -> Array:
    """Return a frame as uint8 sRGB (size.height, size.width, 3). The array is cached: copy it before changing it.

    Each frame is metered on its own, so the result does not depend on the frame range.
    """
    pixels = plate.read(frame, clipped=True)
    gain = measure_exposure_gain(lambda _: pixels, 1)
    linear = resize(sanitize_rgb(pixels, gain), size)
    # Above the knee, a Reinhard curve compresses the excess into the range that is left below 1.
    knee = CONFIG.highlight_knee
    excess = clip_negative(linear - knee)
    compressed_excess = (1 - knee) * excess / (excess + 1 - knee)
    return encode_srgb_preview(linear - excess + compressed_excess, plate.lineariser.linear_space.space)


class FrameEncoder:
    """SAM's image features of a plate's frames, by frame number. All objects share them."""

    def __init__(self, plate: Plate, sam: Sam) -> None:
        self.plate = plate
        self.sam = sam
        self._digests: dict[int, str] = {}

    def _read_tracking_image(self, frame: int) -> Array:
        image = read_tone_mapped(self.plate, frame, self.sam.size)
        if frame not in self._digests:
            self._digests[frame] = hashlib.sha256(image.data).hexdigest()
        return image

    def encode_for_tracking(self, frame: int) -> Features:
        return self.sam.encode_cached(self.sam.encoder, self._read_tracking_image(frame))

    def encode_for_prompts(self, frame: int) -> Features:
        encoder = self.sam.full_size_encoder
        return self.sam.encode_cached(encoder, read_tone_mapped(self.plate, frame, get_input_size(encoder)))

    def hash_frame(self, frame: int) -> str:
        """Return the SHA-256 of the image that the frame is tracked on."""
        if frame not in self._digests:
            self._read_tracking_image(frame)
        return self._digests[frame]
