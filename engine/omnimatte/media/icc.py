"""Parse the ICC profiles (ICC.1, versions 2 and 4) that consist of tone curves and a matrix, or of one grey curve.

Pillow's LittleCMS bindings convert only 8-bit RGB, and OpenColorIO reads profiles only from files and has no grey ones.
"""

import base64
import hashlib
import struct
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from omnimatte.imaging import Array
from omnimatte.media import primaries
from omnimatte.media.clip import ColourTags

SPACE_PREFIX = "ICC profile "  # of the colour space name of a profile that matches no named space
CURVE_LENGTH = 2**16  # one sample per 16-bit code, which includes every 8-bit code
_MAX_EMBEDDED_BYTES = 2**16  # a larger profile is not copied into every output frame's header
_TAG_TABLE_OFFSET = 128
_PARAMETER_COUNTS = (1, 3, 4, 5, 7)  # of a parametric curve, by its function type


class UnsupportedProfileError(Exception):
    """The message continues a sentence that starts with "its ICC profile"."""


@dataclass(frozen=True)
class MatrixProfile:
    curves: Array  # float32 (CURVE_LENGTH, 3): the linear value, in [0, 1], of evenly spaced codes in each channel
    chromaticities: primaries.Chromaticities  # adapted to D50; Rec.709's for a grey profile
    name: str  # equal for profiles that differ only in their descriptions or dates


def to_base64(profile: bytes | None) -> str | None:
    """Return `profile` as `Origin.icc` stores it, or None if it is too large or cannot describe an RGB delivery."""
    if profile and len(profile) < _MAX_EMBEDDED_BYTES and profile[16:20] == b"RGB ":
        return base64.b64encode(profile).decode()
    return None


def _read_tag_table(profile: bytes) -> dict[bytes, bytes]:
    (tag_count,) = struct.unpack_from(">I", profile, _TAG_TABLE_OFFSET)
    entries = (struct.unpack_from(">4s2I", profile, _TAG_TABLE_OFFSET + 4 + 12 * index) for index in range(tag_count))
    return {signature: profile[offset : offset + size] for signature, offset, size in entries}


def _read_fixed_point(tag: bytes, offset: int, count: int) -> Array:
    return np.frombuffer(tag, ">i4", count, offset) / 2**16


def _sample_curve(tag: bytes) -> Array:
    """Evaluate a `curv` or `para` tag at `CURVE_LENGTH` evenly spaced codes."""
    codes = np.linspace(0, 1, CURVE_LENGTH)
    if tag[:4] == b"curv":
        table = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(table) > 1:
            return np.interp(codes, np.linspace(0, 1, len(table)), table / 65535)
        return codes ** (table[0] / 256 if len(table) else 1)
    if tag[:4] != b"para":
        raise ValueError("unknown curve type")
    # Each function type is a case of: (a * x + b) ** gamma + e if x >= d, and c * x + f otherwise.
    function_type = int.from_bytes(tag[8:10])
    parameters = np.array([1.0, 1, 0, 0, 0, 0, 0])
    parameter_count = _PARAMETER_COUNTS[function_type]
    parameters[:parameter_count] = _read_fixed_point(tag, 12, parameter_count)
    gamma, a, b, c, d, e, f = parameters
    if function_type == 2:  # its fourth parameter is the offset
        c, e = 0, c
    return np.where(codes >= d, np.maximum(a * codes + b, 0) ** gamma + e, c * codes + f)


def _parse_matrix_profile(tags: dict[bytes, bytes], is_grey: bool) -> MatrixProfile:
    if is_grey:
        curve_tags, chromaticities = [tags[b"kTRC"]] * 3, primaries.validate_chromaticities(primaries.REC_709)
    else:
        curve_tags = [tags[signature] for signature in (b"rTRC", b"gTRC", b"bTRC")]
        matrix = np.stack([_read_fixed_point(tags[signature], 8, 3) for signature in (b"rXYZ", b"gXYZ", b"bXYZ")], 1)
        chromaticities = primaries.validate_chromaticities(primaries.from_xyz(np.c_[matrix, matrix.sum(1)]))
    curves = np.stack([_sample_curve(tag) for tag in curve_tags], 1).clip(0, 1).astype(np.float32)
    if chromaticities is None or not (curves[-1] > curves[0]).all():
        raise ValueError("degenerate primaries or curves")
    digest = hashlib.sha256(curves.tobytes() + repr(chromaticities).encode()).hexdigest()
    return MatrixProfile(curves, chromaticities, SPACE_PREFIX + digest[:8])


def _is_described_as_srgb(tags: dict[bytes, bytes]) -> bool:
    description = tags.get(b"desc", b"").replace(b"\0", b"").lower()  # ASCII in version 2, UTF-16 in version 4
    return b"srgb" in description and b"linear" not in description


@lru_cache(4)
def parse_profile(profile: bytes) -> MatrixProfile | ColourTags:
    """Return the curves and primaries of `profile`, or the colour tags of one that is a look-up table for a standard.

    Raises UnsupportedProfileError for any other profile.
    """
    device_space, connection_space = profile[16:20], profile[20:24]
    try:
        tags = _read_tag_table(profile)
        if device_space not in (b"RGB ", b"GRAY"):
            raise UnsupportedProfileError(f"describes {ascii(device_space.strip())[1:]} data, expected RGB or grey")
        # A look-up table takes precedence over any matrix in the same profile.
        if connection_space == b"XYZ " and b"A2B0" not in tags and b"A2B1" not in tags:
            with np.errstate(all="ignore"):
                return _parse_matrix_profile(tags, is_grey=device_space == b"GRAY")
        if b"cicp" in tags:  # as PQ and HLG profiles have
            return ColourTags(*tags[b"cicp"][8:11])
    except (struct.error, LookupError, TypeError, ValueError) as error:
        raise UnsupportedProfileError("is damaged") from error
    if _is_described_as_srgb(tags):
        return ColourTags(1, 13, 0)
    raise UnsupportedProfileError("is a look-up table, expected tone curves and a matrix")
