"""Convert a plate's stored values to scene-linear RGB (`Lineariser`), and that to a delivery's values (`Encoder`)."""

import base64
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import PyOpenColorIO as ocio

from omnimatte.errors import InputError
from omnimatte.imaging import Array, to_float, to_type
from omnimatte.media import icc, ocio_config, primaries
from omnimatte.media.clip import UNSPECIFIED_TAG, ColourTags, Header, normalize_to_float
from omnimatte.media.conversion import Conversion, Interned
from omnimatte.media.ocio_config import ACES, LINEAR_709, SRGB, SRGB_REC_2020, apply_processors, get_builtin_config

_SRGB_P3, _ADOBE_RGB = "sRGB Encoded P3-D65", "Gamma 2.2 Encoded AdobeRGB"
# The SDR spaces that a file can declare, each with the linear space of its primaries. Rec.709 would clip the wide ones.
_LINEAR_COUNTERPARTS = {
    SRGB: LINEAR_709,
    _SRGB_P3: "Linear P3-D65",
    SRGB_REC_2020: "Linear Rec.2020",
    _ADOBE_RGB: "Linear AdobeRGB",
}
# Code points of ITU-T H.273.
_LINEAR_TRANSFER, _SRGB_TRANSFER, _PQ_TRANSFER, _HLG_TRANSFER = 8, 13, 16, 18
_DCI_P3_PRIMARIES, _P3_D65_PRIMARIES = 11, 12
# The spaces that tags can select. For each transfer, the first one is the default for other primaries.
_INPUT_TAGS = {
    SRGB: ColourTags(1, _SRGB_TRANSFER, 1),
    _SRGB_P3: ColourTags(12, _SRGB_TRANSFER, 1),
    SRGB_REC_2020: ColourTags(9, _SRGB_TRANSFER, 9),
    LINEAR_709: ColourTags(1, _LINEAR_TRANSFER, 1),
    "Linear Rec.2020": ColourTags(9, _LINEAR_TRANSFER, 9),
    "Rec.2100-HLG - Display": ColourTags(9, _HLG_TRANSFER, 9),
    "Rec.2100-PQ - Display": ColourTags(9, _PQ_TRANSFER, 9),
    "ST2084-P3-D65 - Display": ColourTags(12, _PQ_TRANSFER, 9),
}
_OUTPUT_TAGS = _INPUT_TAGS | {
    "sRGB - Display": _INPUT_TAGS[SRGB],
    "Display P3 - Display": _INPUT_TAGS[_SRGB_P3],
    "Gamma 2.2 Rec.709 - Display": ColourTags(1, 4, 1),
    **dict.fromkeys(("Rec.1886 Rec.709 - Display", "Gamma 2.4 Encoded Rec.709", "Camera Rec.709"), ColourTags(1, 1, 1)),
}
# The input range of the 16-bit table for RGB decoded from YCbCr. It covers every super-white and illegal colour.
_VIDEO_TABLE_MIN, _VIDEO_TABLE_MAX = -1.0, 2.2
# In linear values. It admits the short tables of compact sRGB profiles; gamma 2.2 differs from sRGB by 0.0085.
_CURVE_TOLERANCE = 2e-3
_MAX_FLOAT16 = 65504


class LinearSpace(NamedTuple):
    """The colour space of linear values. `chromaticities` are used if no config defines `space`."""

    space: str | None = None
    chromaticities: primaries.Chromaticities | None = None

    @classmethod
    def from_name(cls, space_name: str) -> "LinearSpace":
        if ocio_config.get_colour_space(space_name).isData():
            return cls(space_name)
        try:
            return cls(space_name, _measure_chromaticities(ocio_config.get_processor(space_name, ACES)))
        except ocio.Exception:  # the user's config has no space that OpenColorIO can relate to ACES
            return cls(space_name)

    def list_processors(self, target_space: str) -> list[ocio.Processor]:
        """Return the conversion to `target_space`. Linear values of an unknown space are assumed to be Rec.709."""
        if self.space and ocio_config.find_config(self.space) and not ocio_config.get_colour_space(self.space).isData():
            return [ocio_config.get_processor(self.space, target_space)]
        if self.chromaticities:
            to_aces = ocio_config.make_matrix_processor(primaries.compute_aces_matrix(self.chromaticities))
            return [to_aces, ocio_config.get_processor(ACES, target_space)]
        return [ocio_config.get_processor(LINEAR_709, target_space)]


def _measure_chromaticities(to_aces: ocio.Processor) -> primaries.Chromaticities:
    """Return the chromaticities of the linear space that `to_aces` converts from."""
    return primaries.from_aces_matrix(apply_processors([to_aces], np.eye(3)).T)


def _get_builtin_chromaticities(linear_space: str) -> primaries.Chromaticities:
    return _measure_chromaticities(get_builtin_config().getProcessor(linear_space, ACES))


def _find_tagged_space(tags: ColourTags) -> str:
    """Return the colour space for H.273 `tags`. Any transfer but linear, PQ and HLG is decoded as sRGB's."""
    transfer = tags.transfer if tags.transfer in (_LINEAR_TRANSFER, _PQ_TRANSFER, _HLG_TRANSFER) else _SRGB_TRANSFER
    primaries_tag = _P3_D65_PRIMARIES if tags.primaries == _DCI_P3_PRIMARIES else tags.primaries
    candidates = [space for space, space_tags in _INPUT_TAGS.items() if space_tags.transfer == transfer]
    return next((space for space in candidates if _INPUT_TAGS[space].primaries == primaries_tag), candidates[0])


class _ProfileSpace(NamedTuple):
    """The colour space of a matrix ICC profile that matches no named space."""

    name: str
    profile_bytes: bytes
    curves: Array  # as in `icc.MatrixProfile`
    linear_space: LinearSpace  # of the curves' outputs


@lru_cache(4)
def _identify_profile(profile_bytes: bytes) -> str | _ProfileSpace:
    """Return the name of the built-in space that an ICC profile is equivalent to, or else the profile's own space."""
    profile = icc.parse_profile(profile_bytes)
    if isinstance(profile, ColourTags):
        return _find_tagged_space(profile)
    aces_matrix = primaries.compute_aces_matrix(profile.chromaticities)
    for encoded_name, linear_name in _LINEAR_COUNTERPARTS.items():
        chromaticities = _get_builtin_chromaticities(linear_name)
        if np.allclose(aces_matrix, primaries.compute_aces_matrix(chromaticities), atol=primaries.MATRIX_TOLERANCE):
            to_linear = get_builtin_config().getProcessor(encoded_name, linear_name)
            standard_curve = ocio_config.sample_curve([to_linear], np.linspace(0, 1, icc.CURVE_LENGTH))
            if np.allclose(profile.curves, standard_curve[:, None], atol=_CURVE_TOLERANCE):
                return encoded_name
            return _ProfileSpace(profile.name, profile_bytes, profile.curves, LinearSpace(linear_name, chromaticities))
    return _ProfileSpace(
        profile.name, profile_bytes, profile.curves, LinearSpace(None, primaries.from_aces_matrix(aces_matrix))
    )


def _get_profile_space(profile_bytes: bytes) -> _ProfileSpace:
    """`Conversion` arguments hold a profile as its bytes, which are far smaller than its sampled curves."""
    space = _identify_profile(profile_bytes)
    assert isinstance(space, _ProfileSpace)
    return space


def _find_declared_space(header: Header, frame_label: str) -> str | _ProfileSpace:
    """Return the colour space of an integer image: by its tags, or else by its ICC profile, or else sRGB."""
    if header.log_encoding:
        raise InputError(
            f"{frame_label}: its encoding is {header.log_encoding}; name its colour space with --colorspace"
        )
    if header.tags:
        return _find_tagged_space(header.tags)
    try:
        return _identify_profile(header.icc_profile) if header.icc_profile else SRGB
    except icc.UnsupportedProfileError as error:
        advice = "convert the image to a standard RGB profile, or name its colour space with --colorspace"
        raise InputError(f"{frame_label}: its ICC profile {error}; {advice}") from error


def get_declared_space_name(header: Header, frame_label: str) -> str:
    """Return the name of the colour space that an integer image declares. Errors start with `frame_label`."""
    space = _find_declared_space(header, frame_label)
    return space if isinstance(space, str) else space.name


def find_linear_profile_primaries(profile_bytes: bytes) -> primaries.Chromaticities | None:
    """Return the chromaticities of an ICC profile whose curves are linear, or None for any other profile."""
    try:
        space = _identify_profile(profile_bytes)
    except icc.UnsupportedProfileError:
        return None
    identity = np.linspace(0, 1, icc.CURVE_LENGTH)[:, None]
    if isinstance(space, _ProfileSpace) and np.allclose(space.curves, identity, atol=_CURVE_TOLERANCE):
        return space.linear_space.chromaticities
    return None


def find_declared_primaries(attributes: dict[str, object]) -> primaries.Chromaticities | None:
    """Return the chromaticities that the header `attributes` of a float image declare, if any."""
    if chromaticities := primaries.validate_chromaticities(attributes.get("chromaticities")):  # type: ignore[arg-type]
        return chromaticities
    space_name = ACES if attributes.get("acesImageContainerFlag") else str(attributes.get("colorInteropID", ""))
    space = get_builtin_config().getColorSpace(space_name)
    return _get_builtin_chromaticities(space_name) if space and space.getEncoding() == "scene-linear" else None


def _get_scene_linear_name() -> str:
    if name := ocio_config.get_active_config().getCanonicalName(ocio.ROLE_SCENE_LINEAR):
        return name
    raise ocio.Exception("It has no scene_linear role.")


def _list_space_processors(source_name: str, target_name: str) -> list[ocio.Processor]:
    return [ocio_config.get_processor(source_name, target_name)]


def _list_profile_decoding_processors(profile_bytes: bytes, target_name: str | None) -> list[ocio.Processor]:
    """Return one processor from a profile's codes to `target_name`, or else to linear values in its own primaries."""
    space = _get_profile_space(profile_bytes)
    to_linear = ocio_config.make_curve_processor(space.curves)
    if target_name is None:
        return [to_linear]
    processors = [to_linear, *space.linear_space.list_processors(target_name)]
    transform = ocio.GroupTransform([processor.createGroupTransform() for processor in processors])
    return [ocio_config.make_processor(transform)]


@dataclass(frozen=True)
class Lineariser(Interned):
    """Converts a plate's stored values to scene-linear RGB."""

    linear_space: LinearSpace  # the linear space of the result
    encoding: str | None = None  # the colour space of the stored values; None for linear floats
    conversion: Conversion | None = None  # None if the stored values are linear already

    @property
    def _processors(self) -> list[ocio.Processor]:
        return self.conversion.processors if self.conversion else []

    @cached_property
    def _is_single_curve(self) -> bool:
        return ocio_config.is_single_curve(self._processors)

    @cached_property
    def _uint8_table(self) -> Array:
        return ocio_config.sample_curve(self._processors, np.linspace(0, 1, 256))

    @cached_property
    def _video_table(self) -> Array:
        return ocio_config.sample_curve(self._processors, np.linspace(_VIDEO_TABLE_MIN, _VIDEO_TABLE_MAX, 2**16))

    def __call__(self, stored: Array, is_video: bool = False) -> Array:
        """Return scene-linear float32 (height, width, 3) for `stored`, unsigned integers or floats of that shape.

        `is_video` means that float32 values were decoded from YCbCr codes, so that a 16-bit table is precise enough.
        """
        if self.conversion is None:
            return normalize_to_float(stored)
        if stored.dtype == np.uint8 and self._is_single_curve:
            return cv2.LUT(stored, self._uint8_table)
        if is_video and stored.dtype.kind == "f" and self._is_single_curve:
            scale = 65535 / (_VIDEO_TABLE_MAX - _VIDEO_TABLE_MIN)
            indices: Array = cv2.addWeighted(stored, scale, stored, 0, -_VIDEO_TABLE_MIN * scale, dtype=cv2.CV_16U)
            return cv2.LUT(indices, self._video_table)
        return apply_processors(self._processors, normalize_to_float(stored))

    def is_exact_in_float16(self, bit_depth: int) -> bool:
        """Whether RGB codes of `bit_depth` bits can be recovered from their linear values as float16.

        They can if each channel's value stays between those of the half codes around it. A change of primaries fails
        this test, and does lose codes: the rounding error of a bright channel spreads to a dark one.
        """
        max_code = 2**bit_depth - 1
        codes = np.arange(max_code + 1)
        midpoints = self(((codes[1:] - 0.5) / max_code).astype(np.float32)[None, :, None].repeat(3, 2))[0]
        bounds = np.pad(midpoints, ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        mixed_codes = np.stack([codes, codes[::-1], np.roll(codes, len(codes) // 2)], 1)
        linear = to_type(self((mixed_codes / max_code).astype(np.float32)[None]), np.float16)[0]
        lower, upper = (np.take_along_axis(bounds, mixed_codes + offset, 0) for offset in (0, 1))
        return bool(((lower < linear) & (linear < upper)).all())

    @classmethod
    def from_header(cls, header: Header, colorspace: str | None, frame_label: str) -> "Lineariser":
        """Decode from `colorspace`. Without one, floats are linear, and integers are in the space that they declare.

        This reads the user's config and LUTs again. Errors about the header start with `frame_label`.
        """
        ocio_config.invalidate_user_config()
        is_float = header.dtype.kind == "f"
        if colorspace is None and is_float:
            chromaticities = find_declared_primaries({name: value for name, _, value in header.metadata})
            if chromaticities is None and header.icc_profile:
                chromaticities = find_linear_profile_primaries(header.icc_profile)
            return cls(LinearSpace(None, chromaticities))

        with ocio_config.translate_errors("Set --colorspace, or unset OCIO."):
            declared_space = colorspace or _find_declared_space(header, frame_label)
            if isinstance(declared_space, _ProfileSpace):
                return cls._from_profile(declared_space)
            source = ocio_config.get_colour_space(declared_space, "--colorspace")
            source_name = source.getName()
            if ocio_config.is_linear(source_name):
                return cls(LinearSpace.from_name(source_name), None if is_float else source_name)
            if ocio_config.get_active_config() is get_builtin_config() and source.getEncoding() == "sdr-video":
                target_name = LINEAR_709 if colorspace else _LINEAR_COUNTERPARTS.get(source_name, LINEAR_709)
            else:
                target_name = _get_scene_linear_name()
            conversion = Conversion.from_function(_list_space_processors, source_name, target_name)
            return cls(LinearSpace.from_name(target_name), source_name, conversion)

    @classmethod
    def _from_profile(cls, space: _ProfileSpace) -> "Lineariser":
        """Keep the profile's primaries, unless the user's config sets a working space."""
        target_name = None if ocio_config.get_active_config() is get_builtin_config() else _get_scene_linear_name()
        conversion = Conversion.from_function(_list_profile_decoding_processors, space.profile_bytes, target_name)
        return cls(LinearSpace.from_name(target_name) if target_name else space.linear_space, space.name, conversion)


def list_colorspace_names() -> list[str]:
    """Return the names of the colour spaces of the user's config, or of the built-in one if `OCIO` is not set."""
    ocio_config.invalidate_user_config()
    with ocio_config.translate_errors():
        return list(ocio_config.get_active_config().getColorSpaceNames())


def convert_primaries(linear: Array, source: LinearSpace, target: LinearSpace) -> Array:
    """Convert `linear`, float (height, width, 3), between two linear spaces, to float32.

    If the primaries of either space are unknown, `linear` is returned unchanged.
    """
    with ocio_config.translate_errors():
        source, target = (
            LinearSpace.from_name(space.space) if space.space and ocio_config.find_config(space.space) else space
            for space in (source, target)
        )
    if not source.chromaticities or not target.chromaticities:
        return linear
    source_to_aces = primaries.compute_aces_matrix(source.chromaticities)
    target_to_aces = primaries.compute_aces_matrix(target.chromaticities)
    return cv2.transform(to_float(linear), np.linalg.solve(target_to_aces, source_to_aces))


def _list_view_processors(linear_space: LinearSpace, target_name: str, view: str | None) -> list[ocio.Processor]:
    """Return the conversion to `target_name` through `view`, or through the display's default view."""
    config = ocio_config.require_config(target_name)
    display = target_name if target_name in config.getDisplays() else config.getDefaultDisplay()
    view = view or config.getDefaultView(display)
    if view not in config.getViews(display):
        raise InputError(f"--view {view}: {display} has only {', '.join(config.getViews(display))}")
    scene_linear_name = config.getCanonicalName(ocio.ROLE_SCENE_LINEAR)
    view_space_name = config.getDisplayViewColorSpaceName(display, view).replace("<USE_DISPLAY_NAME>", display)
    return [
        *linear_space.list_processors(scene_linear_name),
        config.getProcessor(ocio.DisplayViewTransform(scene_linear_name, display, view)),
        config.getProcessor(view_space_name, target_name),
    ]


def _list_profile_encoding_processors(linear_space: LinearSpace, profile_bytes: bytes) -> list[ocio.Processor]:
    """Return the conversion from `linear_space` to the codes of a profile: the inverse of its `Lineariser`."""
    profile = _get_profile_space(profile_bytes)
    to_codes = ocio_config.make_curve_processor(profile.curves, invert=True)
    if linear_space.space in (None, profile.linear_space.space):  # the layers have the profile's primaries
        return [to_codes]
    from_aces = np.linalg.inv(primaries.compute_aces_matrix(profile.linear_space.chromaticities or ()))
    return [*linear_space.list_processors(ACES), ocio_config.make_matrix_processor(from_aces), to_codes]


@dataclass(frozen=True)
class Encoder(Interned):
    """Converts the layers' scene-linear RGB to the values of a delivery."""

    space: str  # the name of the delivery's colour space
    conversion: Conversion

    def __call__(self, linear: Array) -> Array:
        """Return encoded float32 (..., 3), not clipped, for scene-linear float (..., 3). NaN is encoded as 0 is."""
        return apply_processors(self.conversion.processors, np.nan_to_num(linear, posinf=_MAX_FLOAT16, neginf=0))

    @cached_property
    def _float16_table(self) -> Array | None:
        if not ocio_config.is_single_curve(self.conversion.processors):
            return None
        all_values = np.arange(2**16, dtype=np.uint16).view(np.float16)
        return self(to_float(all_values)[:, None].repeat(3, 1))[:, 0].copy()

    def encode_via_float16(self, linear: Array) -> Array:
        """As calling the encoder on (height, width, 3), but a single curve is looked up by the values as float16.

        That is several times faster, and precise enough for 10-bit codes.
        """
        if self._float16_table is None:
            return self(linear)
        return cv2.LUT(to_type(linear, np.float16).view(np.uint16), self._float16_table)

    @property
    def _is_profile(self) -> bool:
        return self.space.startswith(icc.SPACE_PREFIX)

    @property
    def tags(self) -> ColourTags:
        unspecified = ColourTags(UNSPECIFIED_TAG, UNSPECIFIED_TAG, 1)
        return _OUTPUT_TAGS.get(get_builtin_config().getCanonicalName(self.space), unspecified)

    @property
    def is_sdr(self) -> bool:
        return self._is_profile or ocio_config.is_sdr(self.space)

    @property
    def linear_space(self) -> LinearSpace | None:
        """The linear space of the delivery, or None if its values are not linear."""
        return LinearSpace.from_name(self.space) if not self._is_profile and ocio_config.is_linear(self.space) else None

    @classmethod
    def from_spaces(
        cls,
        linear_space: LinearSpace,
        plate_space: str | None,
        output_space: str | None,
        view: str | None = None,
        plate_icc: str | None = None,
    ) -> "Encoder":
        """Encode from `linear_space` to `output_space`, or else to `plate_space`, or else to sRGB.

        `plate_space` and `plate_icc` are the plate's `Origin.colorspace` and `Origin.icc`. Omit `plate_icc` if the
        delivery cannot embed a profile: a plate in a profile's own space is then encoded as sRGB.

        A view tone-maps the result if `view` is set, or if an SDR `output_space` is requested for a log or HDR plate,
        or an SDR display for a linear one. This reads the user's config and LUTs again.
        """
        ocio_config.invalidate_user_config()
        with ocio_config.translate_errors("Set OCIO as it was for the split, or choose an --output-colorspace."):
            if plate_space and plate_space.startswith(icc.SPACE_PREFIX):
                profile = _identify_profile(base64.b64decode(plate_icc)) if plate_icc else None
                if isinstance(profile, _ProfileSpace) and output_space is None and view is None:
                    arguments = linear_space, profile.profile_bytes
                    return cls(plate_space, Conversion.from_function(_list_profile_encoding_processors, *arguments))
                plate_space = SRGB
            if output_space is None and plate_space and not ocio_config.find_config(plate_space):
                raise ocio.Exception(f"It lacks the plate's colour space, {plate_space}.")

            target = ocio_config.get_colour_space(output_space or plate_space or SRGB, "--output-colorspace")
            target_name = target.getName()
            if target.isData():
                return cls(target_name, Conversion.from_function(list))
            if plate_space is None:
                is_high_range = target.getReferenceSpaceType() == ocio.REFERENCE_SPACE_DISPLAY
            else:
                is_high_range = not ocio_config.find_config(plate_space) or not (
                    ocio_config.is_linear(plate_space) or ocio_config.is_sdr(plate_space)
                )
            if view is not None or (output_space and is_high_range and ocio_config.is_sdr(target_name)):
                return cls(
                    target_name, Conversion.from_function(_list_view_processors, linear_space, target_name, view)
                )
            return cls(target_name, Conversion.from_function(linear_space.list_processors, target_name))


def quantize_values(values: Array, dtype: type[np.unsignedinteger] = np.uint8) -> Array:
    """Clip float `values`, of any shape, to [0, 1], and round them to the full range of `dtype`."""
    return (np.clip(values, 0, 1) * np.iinfo(dtype).max + 0.5).astype(dtype)


@cache
def _get_preview_processor(space_name: str | None) -> ocio.CPUProcessor:
    space = space_name and get_builtin_config().getColorSpace(space_name)
    source_name = space_name if space and not space.isData() else LINEAR_709
    return get_builtin_config().getProcessor(source_name, SRGB).getDefaultCPUProcessor()


def encode_srgb_preview(linear: Array, space: str | None = None) -> Array:
    """Return uint8 sRGB (..., 3) for scene-linear float (..., 3): a fast approximation, for a network or a preview.

    A `space` that the built-in config does not define is assumed to be linear Rec.709.
    """
    encoded = np.array(np.clip(np.nan_to_num(linear), 0, 100), np.float32, order="C")
    _get_preview_processor(space).applyRGB(encoded)
    return quantize_values(encoded)
