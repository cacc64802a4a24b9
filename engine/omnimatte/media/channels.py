"""Select the part and the channels of an image file that hold its colour and alpha."""

import re
from typing import NamedTuple

import OpenImageIO as oiio

from omnimatte.errors import InputError

# The last component of the names of layers that are read by default. The empty name is plain R, G and B.
_BEAUTY_LAYERS = ("", "combined", "beauty")


class ChannelSelection(NamedTuple):
    part_index: int  # OpenImageIO's subimage: a part of an EXR, or a page of a TIFF
    colour_indices: list[int]  # 0, 1 or 3 channel indices
    alpha_index: int | None


def list_part_specs(file: oiio.ImageInput) -> list[oiio.ImageSpec]:
    """Return a copy of the spec of each subimage of `file`."""
    specs: list[oiio.ImageSpec] = []
    while file.seek_subimage(len(specs), 0):
        specs.append(oiio.ImageSpec(file.spec()))
    file.geterror()  # clears the error from seeking past the last subimage
    return specs


def list_views(file: oiio.ImageInput) -> list[str]:
    """Return the view names of a multi-view EXR, the default view first. Any other file gives an empty list."""
    if file.format_name() != "openexr":
        return []
    specs = list_part_specs(file)
    view_names = specs[0].getattribute("multiView") or [spec.get_string_attribute("view") for spec in specs]
    if isinstance(view_names, str):
        view_names = [view_names]
    unique_names = list(dict.fromkeys(name for name in view_names if name))
    return unique_names if len(unique_names) > 1 else []


def _list_qualified_names(spec: oiio.ImageSpec) -> list[str]:
    """Return the channel names of a part. Those without a layer prefix get the part's name as their prefix."""
    part_name = spec.get_string_attribute("name")
    return [name if "." in name or part_name in ("", "rgba") else f"{part_name}.{name}" for name in spec.channelnames]


def _normalize_name(channel_name: str) -> str:
    """Give the EXR and NUKE spellings one form: `hero.A` and `hero.alpha` become `hero.a`, `rgba.alpha` becomes `a`."""
    name = channel_name.lower().removeprefix("rgba.")
    return re.sub(r"(?<![^.])(?:(r)ed|(g)reen|(b)lue|(a)lpha)$", r"\1\2\3\4", name)


def _find_rgb_layers(specs: dict[int, oiio.ImageSpec]) -> dict[str, ChannelSelection]:
    """Return each layer that has red, green and blue channels, by name. A view's name selects its first layer."""
    layers = {}
    for part_index, spec in specs.items():
        channel_names = _list_qualified_names(spec)
        channel_indices = {_normalize_name(name): index for index, name in enumerate(channel_names)}
        view_name = spec.get_string_attribute("view")
        for layer_name in (name.rpartition(".")[0] for name in channel_names):
            *colour_keys, alpha_key = (_normalize_name(f"{layer_name}.{letter}".lstrip(".")) for letter in "rgba")
            if all(key in channel_indices for key in colour_keys):
                colour_indices = [channel_indices[key] for key in colour_keys]
                layers[layer_name] = ChannelSelection(part_index, colour_indices, channel_indices.get(alpha_key))
                if view_name:
                    layers.setdefault(view_name, layers[layer_name])
    return layers


def _select_by_name(specs: dict[int, oiio.ImageSpec], requested_name: str, file_label: str) -> ChannelSelection:
    """Select the channel called `requested_name` in any of the parts, or else the RGB layer of that name."""
    key = _normalize_name(requested_name)
    for part_index, spec in specs.items():
        keys = [_normalize_name(name) for name in _list_qualified_names(spec)]
        if key in keys:
            return ChannelSelection(part_index, [keys.index(key)], None)
    for layer_name, selection in _find_rgb_layers(specs).items():
        if layer_name.lower() == requested_name.lower():
            return selection
    channel_names = [name for spec in specs.values() for name in _list_qualified_names(spec)]
    raise InputError(f"{file_label}: has no channel {requested_name}, only {', '.join(channel_names[:24])}")


def select_image_channels(
    file: oiio.ImageInput, requested_name: str | None, file_label: str, page_index: int | None = None
) -> ChannelSelection:
    """Select the channel or RGB layer `requested_name`. `page_index` restricts the search to one page of a TIFF.

    Without a name, select the first of: plain R, G and B; an EXR's only beauty layer; its only RGB layer; all
    channels, if there are 0, 1 or 3 besides alpha. Errors start with `file_label`.
    """
    part_index = page_index or 0
    spec = file.spec(part_index, 0)
    if requested_name:
        specs = dict(enumerate(list_part_specs(file))) if page_index is None else {page_index: spec}
        return _select_by_name(specs, requested_name, file_label)

    channel_names = list(spec.channelnames)
    alpha_index = spec.alpha_channel if spec.alpha_channel >= 0 else None
    if {"R", "G", "B"} <= set(channel_names):
        return ChannelSelection(part_index, [channel_names.index(letter) for letter in "RGB"], alpha_index)

    layers = _find_rgb_layers(dict(enumerate(list_part_specs(file)))) if file.format_name() == "openexr" else {}
    candidates = [name for name in layers if name.rpartition(".")[2].lower() in _BEAUTY_LAYERS] or list(layers)
    if len(candidates) == 1:
        return layers[candidates[0]]

    colour_indices = [index for index in range(len(channel_names)) if index != alpha_index]
    if not candidates and len(colour_indices) in (0, 1, 3):
        return ChannelSelection(part_index, colour_indices, alpha_index)
    choices = ", ".join((candidates or channel_names)[:8])
    raise InputError(f"{file_label}: has no R, G and B channels, only {choices}; name one as FILES:NAME")
