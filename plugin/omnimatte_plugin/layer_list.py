"""The logic of both hosts' pickers, which edit the text of a node's `protect` and `order` settings."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from .request import split_list


class LayerList(NamedTuple):
    """A node's objects and erase layers. Each edit returns the new texts of `protect` and `order`."""

    names: Sequence[str]  # protected or not, as `Request.all_names` gives them
    protect: str
    order: str  # empty if the engine estimates it
    result_layers: Sequence[str] = ()  # of the last split, from back to front

    @property
    def protected_names(self) -> list[str]:
        return [name for name in dict.fromkeys(self.names) if name in split_list(self.protect)]

    @property
    def layer_names(self) -> list[str]:
        """From back to front, by `order`, or else by the last split. The layers that it lacks are behind."""
        known_names = split_list(self.order) or self.result_layers
        ordered_names = dict.fromkeys([*(name for name in self.names if name not in known_names), *known_names])
        return [name for name in ordered_names if name in self.names and name not in self.protected_names]

    def set_protected(self, name: str, is_protected: bool) -> tuple[str, str]:
        """Also keep a non-empty `order` valid: it must name every layer, and no protected object."""
        protected_names = [other for other in self.protected_names if other != name] + [name] * is_protected
        edited = self._replace(protect=" ".join(protected_names))
        return edited.protect, " ".join(edited.layer_names) if self.order.strip() else ""

    def move_layer(self, name: str, offset: int) -> tuple[str, str]:
        """Move the layer `name` forward by `offset` positions, or back if that is negative, as far as the ends."""
        layer_names = self.layer_names
        index = layer_names.index(name)
        layer_names.insert(max(index + offset, 0), layer_names.pop(index))
        return " ".join(self.protected_names), " ".join(layer_names)
