"""The finishing controls as stock nodes. docs/finishing.md has the formulas, and the variables have its names."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, Callable, Sequence

from bpy.types import NodeSocket, NodeTree

from .. import finishing
from ..finishing import Control
from . import graph
from .graph import COLOR, FLOAT, GraphBuilder, SocketSpec

# Every socket name has a space, so that no layer can have it.
_SOCKET_NAMES = {"choke": "Edge Choke", "feather": "Edge Feather", "despill": "Despill Amount"}
_PANEL_NAME = "Finishing"
_ZERO, _ONE = (0, 0, 0), (1, 1, 1)


def _get_socket_name(key: str) -> str:
    return _SOCKET_NAMES.get(key, key.replace("_", " ").title())


def make_socket_spec(control: Control) -> SocketSpec:
    name = _get_socket_name(control.key)
    if isinstance(control.default, tuple):
        return SocketSpec(name, COLOR, (*control.default, 1), control.tooltip)
    return SocketSpec(name, FLOAT, control.default, control.tooltip, (control.minimum, control.maximum))


def set_panel_controls(group: NodeTree, controls: Sequence[Control]) -> None:
    """Make `controls` the inputs in the group's Finishing panel."""
    graph.set_panel_sockets(group, "INPUT", [make_socket_spec(control) for control in controls], _PANEL_NAME)


def _get_control(builder: GraphBuilder, key: str) -> NodeSocket:
    return builder.inputs[_get_socket_name(key)]


def _add_size(builder: GraphBuilder, size: Any, image: NodeSocket) -> NodeSocket:
    """Convert `size` from reference pixels to the pixels of `image`."""
    width, height, _ = builder.add_separate_xyz(builder.add_resolution(image))
    longer_side = builder.add_math("MAXIMUM", width, height)
    return builder.add_math("DIVIDE", builder.add_math("MULTIPLY", size, longer_side), finishing.REFERENCE_SIDE)


def _add_fractional_filter(
    builder: GraphBuilder, radius: NodeSocket, add_filter: Callable[[NodeSocket], NodeSocket]
) -> tuple[NodeSocket, NodeSocket, NodeSocket]:
    """Return the filter's results at the two integers nearest to `radius`, and the factor that mixes them."""
    lower, upper, fraction = (builder.add_math(operation, radius) for operation in ("FLOOR", "CEIL", "FRACT"))
    return add_filter(lower), add_filter(upper), fraction


def _add_box_blur(builder: GraphBuilder, image: NodeSocket, radius: NodeSocket) -> NodeSocket:
    return builder.add_vector_mix(*_add_fractional_filter(builder, radius, partial(builder.add_flat_blur, image)))


def _build_blur(builder: GraphBuilder) -> NodeSocket:
    radius = builder.add_math("MULTIPLY", builder.inputs["Radius"], 0.5)

    def add_passes(image: NodeSocket) -> NodeSocket:
        return _add_box_blur(builder, _add_box_blur(builder, image, radius), radius)

    return builder.add_conditional(radius, builder.inputs["Image"], add_passes)


def _add_blur(builder: GraphBuilder, image: NodeSocket, radius: NodeSocket) -> NodeSocket:
    """Blur the RGB of `image`, or a scalar into three equal channels."""
    specs = [SocketSpec("Image", COLOR), SocketSpec("Radius", FLOAT)]
    return builder.add_shared_group(".Omnimatte Blur 1", specs, _build_blur, image, radius)


def _add_erode(builder: GraphBuilder, alpha: NodeSocket, radius: NodeSocket) -> NodeSocket:
    def add_dilate(size: NodeSocket) -> NodeSocket:
        return builder.add_node("CompositorNodeDilateErode", alpha, size).outputs[0]

    return builder.add_mix(*_add_fractional_filter(builder, builder.add_math("MULTIPLY", radius, -1), add_dilate))


def _add_edge_extension(builder: GraphBuilder, colour: NodeSocket, levelled: NodeSocket) -> NodeSocket:
    scalar, vector = builder.add_math, builder.add_vector_math
    size, core = _get_control(builder, "edge_extend"), builder.inputs["Image"]
    near_size = scalar("DIVIDE", size, 4)
    inset = _add_size(builder, scalar("MINIMUM", near_size, finishing.MAX_EXTENSION_INSET), core)
    solid = _add_erode(builder, builder.add_linear_step(levelled, finishing.SOLID_ALPHA, 1), inset)
    solid_colour, extended = vector("MULTIPLY", colour, solid), colour
    prior_weight = (finishing.EXTENSION_PRIOR_WEIGHT,) * 3
    for radius in (_add_size(builder, size, core), _add_size(builder, near_size, core)):
        colour_sum = vector("MULTIPLY_ADD", extended, prior_weight, _add_blur(builder, solid_colour, radius))
        extended = vector("DIVIDE", colour_sum, vector("ADD", _add_blur(builder, solid, radius), prior_weight))
    return builder.add_vector_mix(extended, colour, solid)


def _add_despill(builder: GraphBuilder, colour: NodeSocket) -> NodeSocket:
    scalar, vector = builder.add_math, builder.add_vector_math
    spill_colour = _get_control(builder, "spill_color")
    hue = vector("SUBTRACT", spill_colour, builder.add_channel_min(spill_colour))
    chroma = vector("SUBTRACT", hue, vector("DOT_PRODUCT", hue, (1 / 3,) * 3))
    spill = scalar("DIVIDE", vector("DOT_PRODUCT", colour, chroma), vector("DOT_PRODUCT", hue, chroma))
    amount = scalar("MULTIPLY", scalar("MAXIMUM", spill, 0), _get_control(builder, "despill"))
    removed = vector("MINIMUM", vector("MULTIPLY", hue, amount), vector("MAXIMUM", colour, _ZERO))
    return vector("SUBTRACT", colour, removed)


def _add_core_formulas(builder: GraphBuilder, core: NodeSocket) -> NodeSocket:
    scalar, vector = builder.add_math, builder.add_vector_math
    black_point, white_point = _get_control(builder, "black_point"), _get_control(builder, "white_point")
    choke, feather = (_add_size(builder, _get_control(builder, key), core) for key in ("choke", "feather"))

    source_alpha = builder.add_alpha(core)
    # A node cannot reject a white point at or below the black point, so that gives a hard threshold.
    alpha_range = scalar("MAXIMUM", scalar("SUBTRACT", white_point, black_point), 1e-6)
    levelled = builder.add_linear_step(
        scalar("DIVIDE", scalar("SUBTRACT", source_alpha, black_point), alpha_range), 0, 1
    )
    alpha, _, _ = builder.add_separate_xyz(_add_blur(builder, _add_erode(builder, levelled, choke), feather))
    colour = _add_despill(builder, _add_edge_extension(builder, vector("DIVIDE", core, source_alpha), levelled))

    spread = scalar("SUBTRACT", feather, scalar("MINIMUM", choke, 0))
    radius = scalar("MULTIPLY_ADD", scalar("SIGN", spread), finishing.FILL_MARGIN, spread)  # 0 skips the blurs
    colour_sum = _add_blur(builder, vector("MULTIPLY", colour, levelled), radius)
    fill = vector("DIVIDE", colour_sum, _add_blur(builder, levelled, radius))
    retained = scalar("MINIMUM", alpha, levelled)
    finished = vector("MULTIPLY_ADD", fill, scalar("SUBTRACT", alpha, retained), vector("MULTIPLY", colour, retained))
    return builder.add_combine_rgba(finished, alpha)


def _build_core(builder: GraphBuilder) -> NodeSocket:
    scalar = builder.add_math
    deviations = [
        scalar("ABSOLUTE", scalar("SUBTRACT", _get_control(builder, control.key), control.default))
        for control in finishing.CORE_CONTROLS
        if not isinstance(control.default, tuple)
    ]
    condition = reduce(partial(scalar, "ADD"), deviations)
    return builder.add_conditional(condition, builder.inputs["Image"], partial(_add_core_formulas, builder))


def add_finished_core(builder: GraphBuilder, core: NodeSocket) -> NodeSocket:
    """Apply the `CORE_CONTROLS`, which are inputs of the builder's group, to the premultiplied `core`."""
    specs = [SocketSpec("Image", COLOR), *map(make_socket_spec, finishing.CORE_CONTROLS)]
    controls = [_get_control(builder, control.key) for control in finishing.CORE_CONTROLS]
    return builder.add_shared_group(".Omnimatte Finish Core 1", specs, _build_core, core, *controls)


def add_finished_shade(builder: GraphBuilder, shade: NodeSocket) -> NodeSocket:
    """Apply the `SHADOW_CONTROLS`, which are inputs of the builder's group, to a shade pass."""
    vector = builder.add_vector_math
    radius = _add_size(builder, _get_control(builder, "shadow_softness"), shade)
    shadow = _add_blur(builder, vector("MINIMUM", shade, _ONE), radius)
    return vector(
        "MULTIPLY", vector("POWER", shadow, _get_control(builder, "shadow_density")), vector("MAXIMUM", shade, _ONE)
    )


def add_core_over(builder: GraphBuilder, core: NodeSocket, below: NodeSocket, factor: Any) -> NodeSocket:
    """Finish `core`, and composite it over `below` with light wrap. A `factor` of 0 gives `below`."""
    scalar, vector = builder.add_math, builder.add_vector_math
    finished = add_finished_core(builder, core)
    alpha, gain = builder.add_alpha(finished), scalar("MULTIPLY", _get_control(builder, "light_wrap"), factor)
    size = scalar("MULTIPLY", _get_control(builder, "light_wrap_size"), scalar("SIGN", gain))  # 0 skips the blurs
    light = _add_blur(builder, vector("MULTIPLY", below, scalar("SUBTRACT", 1, alpha)), _add_size(builder, size, core))
    return vector(
        "MULTIPLY_ADD", light, scalar("MULTIPLY", alpha, gain), builder.add_alpha_over(finished, below, factor)
    )
