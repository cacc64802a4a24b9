"""The two OpenColorIO configs: the user's, which the `OCIO` variable names, and the built-in ACES studio config.

A colour space name is looked up in the user's config first.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import PyOpenColorIO as ocio

from omnimatte.errors import InputError
from omnimatte.imaging import Array

# Colour spaces of the built-in config.
SRGB, LINEAR_709, ACES = "sRGB Encoded Rec.709 (sRGB)", "Linear Rec.709 (sRGB)", "ACES2065-1"
SRGB_REC_2020 = "sRGB Encoded Rec.2020"  # added by `get_builtin_config`
_MAX_SDR_WHITE = 1.5  # the highest linear value that the maximum code of an SDR space can have


@cache
def get_builtin_config() -> ocio.Config:
    config = ocio.Config.CreateFromFile("ocio://studio-config-latest")
    # The first transform serves only as the sRGB curve.
    to_aces = [ocio.ColorSpaceTransform(SRGB, LINEAR_709), ocio.ColorSpaceTransform("Linear Rec.2020", ACES)]
    config.addColorSpace(
        ocio.ColorSpace(name=SRGB_REC_2020, encoding="sdr-video", toReference=ocio.GroupTransform(to_aces))
    )
    return config


@cache
def _load_user_config(cache_key: str) -> ocio.Config:
    return ocio.Config.CreateFromEnv()  # unlike `CreateFromFile`, it accepts a path that is not UTF-8


def get_active_config() -> ocio.Config:
    """Return the user's config, or the built-in one if `OCIO` is not set."""
    path = os.environ.get("OCIO")
    return _load_user_config(path) if path else get_builtin_config()


def invalidate_user_config() -> None:
    """Make the next look-up read the user's config and its LUT files again. A process can outlive an edit to them."""
    _load_user_config.cache_clear()
    ocio.ClearAllCaches()


@contextmanager
def translate_errors(advice: str = "") -> Iterator[None]:
    """Convert OpenColorIO's exceptions to an InputError that names the config and ends with `advice`."""
    try:
        yield
    except (ocio.Exception, ocio.ExceptionMissingFile, UnicodeDecodeError) as error:
        # The bindings raise UnicodeDecodeError in place of an exception whose message has a path that is not UTF-8.
        cause = os.fsdecode(error.object) if isinstance(error, UnicodeDecodeError) else error
        raise InputError(f"{os.environ.get('OCIO') or 'OpenColorIO'}: {cause} {advice}".strip()) from error


def find_config(space_name: str | None) -> ocio.Config | None:
    """Return the first config that defines `space_name`."""
    configs = get_active_config(), get_builtin_config()
    return next((config for config in configs if space_name and config.getColorSpace(space_name)), None)


def require_config(space_name: str, option: str = "colour space") -> ocio.Config:
    """As `find_config`, but raise an InputError that names the command-line `option` if no config has the space."""
    if (config := find_config(space_name)) is None:
        location = os.environ.get("OCIO") or "the built-in ACES studio config"
        raise InputError(f"{option} {space_name}: not in {location}; `omnimatte doctor --colorspaces` lists them")
    return config


def get_colour_space(space_name: str, option: str = "colour space") -> ocio.ColorSpace:
    return require_config(space_name, option).getColorSpace(space_name)


def is_linear(space_name: str) -> bool:
    """Whether the values of a space need no decoding: it is scene-linear, or non-colour data."""
    config = require_config(space_name)
    return config.getColorSpace(space_name).isData() or config.isColorSpaceLinear(
        space_name, ocio.REFERENCE_SPACE_SCENE
    )


def is_sdr(space_name: str) -> bool:
    """Whether a space is a standard-dynamic-range display encoding, as opposed to linear, log or HDR."""
    if is_linear(space_name):
        return False
    if encoding := get_colour_space(space_name).getEncoding():
        return encoding == "sdr-video"
    # Version 1 configs declare no encodings.
    to_linear = require_config(space_name).getProcessor(space_name, ocio.ROLE_SCENE_LINEAR)
    return bool(apply_processors([to_linear], np.ones((1, 3))).max() < _MAX_SDR_WHITE)


def get_processor(source_space: str, target_space: str) -> ocio.Processor:
    """Return the conversion between two spaces, through an interchange space if they are in different configs."""
    source_config, target_config = require_config(source_space), require_config(target_space)
    if source_config is target_config:
        return source_config.getProcessor(source_space, target_space)
    identify_interchange = ocio.Config.IdentifyInterchangeSpace  # takes the built-in config last
    if source_config is get_builtin_config():
        target_link, source_link = identify_interchange(target_config, target_space, source_config, source_space)
    else:
        source_link, target_link = identify_interchange(source_config, source_space, target_config, target_space)
    return ocio.Config.GetProcessorFromConfigs(
        source_config, source_space, source_link, target_config, target_space, target_link
    )


def make_processor(transform: ocio.Transform) -> ocio.Processor:
    """Return a processor for a `transform` that names no colour space.

    It uses a new config, because a config caches processors by a summary of the transform that omits a LUT's values.
    """
    return ocio.Config.CreateRaw().getProcessor(transform)


def make_matrix_processor(matrix: Array) -> ocio.Processor:
    """Return a processor that multiplies RGB by the float (3, 3) `matrix`."""
    rgba_matrix = np.pad(matrix, (0, 1)) + np.diag([0, 0, 0, 1])
    return make_processor(ocio.MatrixTransform(rgba_matrix.ravel()))


def make_curve_processor(curves: Array, invert: bool = False) -> ocio.Processor:
    """Return a processor for `curves`, float32 (length, 3): each channel's output for even steps over [0, 1]."""
    direction = ocio.TRANSFORM_DIR_INVERSE if invert else ocio.TRANSFORM_DIR_FORWARD
    transform = ocio.Lut1DTransform(len(curves), direction=direction)
    transform.setData(curves.ravel())
    return make_processor(transform)


def apply_processors(processors: Sequence[ocio.Processor], rgb: Array) -> Array:
    """Return a float32 copy of `rgb`, float (..., 3), with `processors` applied in order and without approximations."""
    converted = np.array(rgb, np.float32, order="C")
    for processor in processors:
        processor.getOptimizedCPUProcessor(ocio.OPTIMIZATION_LOSSLESS).applyRGB(converted)
    return converted


def is_single_curve(processors: Sequence[ocio.Processor]) -> bool:
    """Whether `processors` apply the same curve to each channel independently, so that a 1D table can replace them."""
    channel_ramps = apply_processors(processors, np.linspace(0, 1, 16)[:, None, None] * np.eye(3))
    return np.allclose(channel_ramps, channel_ramps[:, :1, :1] * np.eye(3), atol=1e-5)


def sample_curve(processors: Sequence[ocio.Processor], inputs: Array) -> Array:
    """Return the float32 (count,) outputs of a single curve for the float (count,) `inputs`."""
    return apply_processors(processors, inputs[:, None].repeat(3, 1))[:, 0].copy()
