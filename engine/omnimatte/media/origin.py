"""The source encoding of a plate frame. Layer headers store it, so that a delivery can match the plate."""

import json
from dataclasses import asdict, dataclass, fields
from enum import StrEnum

from omnimatte.imaging import Array, select_channels, to_float

ATTRIBUTE = "omnimatte/origin"


class AlphaMode(StrEnum):
    """What the plate's alpha channel holds, and how it relates to the colour."""

    OPAQUE = "opaque"  # absent, or 1 on every pixel
    EMPTY = "empty"  # premultiplied and 0 on every pixel, as NUKE renders an image that has no alpha
    STRAIGHT = "straight"
    PREMULTIPLIED = "premultiplied"


def classify_alpha(plate: Array, declared_mode: str | None) -> AlphaMode:
    """Refine the mode that a file declares, or None if it has no alpha channel, from the pixels.

    `plate` is float16 or float32 RGBA (height, width, 4), of any range.
    """
    if declared_mode is None:
        return AlphaMode.OPAQUE
    alpha = to_float(select_channels(plate, [3]))
    if (alpha == 1).all():
        return AlphaMode.OPAQUE
    if declared_mode == AlphaMode.PREMULTIPLIED and not alpha.any():
        return AlphaMode.EMPTY
    return AlphaMode(declared_mode)


@dataclass(frozen=True)
class Origin:
    """The field names are the JSON keys of `omnimatte/origin`, which docs/exr-format.md defines.

    A key that a file lacks has its default.
    """

    frames: tuple[int, int] | None = None
    colorspace: str | None = None
    bits: int = 8
    tags: tuple[int, int, int] | None = None
    icc: str | None = None
    timecode: str | None = None
    # An `AlphaMode`. A clip's header has STRAIGHT, PREMULTIPLIED, or None without an alpha channel; the layer writer
    # refines it from the pixels. In a layer's header, None means that the file predates this key.
    alpha: str | None = None
    # Movies only:
    codec: str | None = None
    layout: str | None = None
    full_range: bool = False
    field_order: str | None = None
    time: str | None = None
    duration: str | None = None
    sound: bool = False
    spherical: tuple[int, ...] | None = None  # a `spatial_tags.SphericalMapping`
    stereo: tuple[int, ...] | None = None  # a `spatial_tags.StereoPacking`

    def to_json(self) -> str:
        """Serialize to JSON, without the keys that are empty or false."""
        return json.dumps({key: value for key, value in asdict(self).items() if value})

    @classmethod
    def from_json(cls, text: str | None) -> "Origin":
        """Deserialize JSON. Unknown keys, which a later release may add, are ignored."""
        values = json.loads(text or "{}")
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})
