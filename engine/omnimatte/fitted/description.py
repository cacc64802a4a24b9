"""The metadata of a per-shot model, which identifies the shot that it was fitted to (docs/fitting.md)."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from omnimatte.errors import InputError
from omnimatte.fitted.config import CONFIG
from omnimatte.fitted.features import encode_colours
from omnimatte.imaging import Array, Size, compute_centroid, resize, sanitize_rgb, to_grey
from omnimatte.media.clip import format_frame_ranges
from omnimatte.shot.inputs import Inputs

METADATA_KEY = "omnimatte/fit"
FORMAT_VERSION = 2
_THUMBNAIL_SIZE = Size(8, 6)


def compute_thumbnail(linear: Array) -> list[float]:
    """Reduce float32 (height, width, 3) exposure-normalised linear RGB to 48 grey network colours, in [-1, 1]."""
    thumbnail = encode_colours(resize(to_grey(linear), _THUMBNAIL_SIZE))
    return np.round(thumbnail.astype(float), 3).ravel().tolist()


def compute_mask_moments(masks: Sequence[Array] | Array) -> list[list[float]]:
    """Return each mask's centroid x and y and the square root of its area, as fractions of the frame.

    `masks` is float32 (object_count, height, width) in [0, 1].
    """
    moments = []
    for mask in masks:
        centre_pixels = compute_centroid(mask)
        centre = (0, 0) if centre_pixels is None else (centre_pixels + 0.5) / Size.from_image(mask)
        moments.append(np.round([*centre, np.sqrt(mask.mean(dtype=float))], 4).tolist())
    return moments


def _has_mask_moved(fitted_moments: Sequence[float], moments: Sequence[float]) -> bool:
    tolerance = CONFIG.shot_match.mask_tolerance
    if max(fitted_moments[2], moments[2]) < tolerance:
        return False  # the centroid of a nearly empty mask is unstable
    return bool(np.abs(np.subtract(fitted_moments, moments)).max() > tolerance)


@dataclass(frozen=True)
class Description:
    """The field names are the JSON keys of stored models."""

    layers: list[str]  # names, back to front
    first: int  # the first frame's number
    size: tuple[int, int]  # the network's width and height
    exposure: float  # the gain that normalises the plate
    to_canvas: list[list[float]]  # per frame: the row-major homography from network pixels to the canvas, in [-1, 1]
    thumbnails: list[list[float]]  # per frame: `compute_thumbnail`
    outlines: list[list[list[float]]]  # per frame: `compute_mask_moments`, back to front
    # The layers whose occluded regions the model may complete; it is then used for nothing else. None enables every
    # layer, and effect detection and ownership too.
    heeded: list[str] | None = None

    @property
    def frame_count(self) -> int:
        return len(self.thumbnails)

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | None, path: Path) -> "Description":
        """Parse the metadata of the file `path`. `text` is None if the file has none."""
        if text is None:
            raise InputError(f"{path}: was not written by `omnimatte-train fit`")
        fields = json.loads(text)
        if fields.pop("version") > FORMAT_VERSION:
            raise InputError(f"{path}: was fitted by a later Omnimatte; update to use it")
        return cls(**fields)

    def find_mismatch(self, inputs: Inputs) -> str | None:
        """Say how `inputs` differ from the fitted shot. Return None if they are that shot, or a subrange of it."""
        frames, fitted_frames = inputs.plate.frames, range(self.first, self.first + self.frame_count)
        if sorted(inputs.layer_names) != sorted(self.layers):
            return f"it has the layers {', '.join(self.layers)}, not {', '.join(inputs.layer_names)}"
        if frames[0] not in fitted_frames or frames[-1] not in fitted_frames:
            return f"it has frames {format_frame_ranges(fitted_frames)}, not {format_frame_ranges(frames)}"
        stride = math.ceil(len(frames) / CONFIG.shot_match.sampled_frame_count)
        for frame_number in frames[::stride]:
            frame_index = frame_number - self.first
            thumbnail = compute_thumbnail(sanitize_rgb(inputs.plate.read(frame_number), self.exposure))
            if np.abs(np.subtract(thumbnail, self.thumbnails[frame_index])).mean() > CONFIG.shot_match.colour_tolerance:
                return f"frame {frame_number} of the plate is a different image"
            object_masks = inputs.read_masks(frame_number)[:-1]
            moments = dict(zip(inputs.layer_names, compute_mask_moments(object_masks), strict=True))
            for name, fitted_moments in zip(self.layers, self.outlines[frame_index], strict=True):
                if _has_mask_moved(fitted_moments, moments[name]):
                    return f"the mask of {name} has a different position or size on frame {frame_number}"
        return None
