"""The pickers' edits of `protect` and `order`."""

from hypothesis import given
from hypothesis import strategies as st
from omnimatte_plugin.layer_list import LayerList

NAMES = ["dog", "hero", "wire"]


def test_order_follows_the_text_or_else_the_last_split():
    assert LayerList(NAMES, "", "", ["hero", "gone", "dog"]).layer_names == ["wire", "hero", "dog"]
    assert LayerList(NAMES, "", "dog, hero", ["hero", "dog", "wire"]).layer_names == ["wire", "dog", "hero"]


def test_layer_moves_as_far_as_the_ends():
    layer_list = LayerList(NAMES, "", "")
    orders = [layer_list.move_layer(name, offset)[1] for name, offset in (("dog", 1), ("dog", -1), ("wire", 1))]
    assert orders == ["hero dog wire", "dog hero wire", "dog hero wire"]


def test_protecting_leaves_an_estimated_order_estimated():
    assert LayerList(NAMES, "", "").set_protected("hero", True) == ("hero", "")


@given(st.lists(st.tuples(st.sampled_from(NAMES[:2]), st.booleans()), min_size=1, max_size=6))
def test_order_names_exactly_the_unprotected_layers_after_any_edits(edits):
    protect, order = "", "hero dog"
    for name, is_protected in edits:
        protect, order = LayerList(NAMES, protect, order).set_protected(name, is_protected)
        assert (name in protect.split()) == is_protected and sorted([*protect.split(), *order.split()]) == NAMES
