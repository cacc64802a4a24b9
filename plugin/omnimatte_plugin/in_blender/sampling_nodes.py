"""The engine's resampling filters, as weighted sums of nearest-pixel Map UV nodes.

Blender's own filters differ from the engine's and between versions: Bicubic is a B-spline, which blurs, and the only
filter of 4.5 moves a sample by up to a quarter of a pixel. Coordinates are in pixels from the bottom left corner.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, Sequence

from bpy.types import NodeSocket

from .graph import BLENDER_5, COLOR, VECTOR, GraphBuilder, SocketSpec

_CUBIC_SHARPNESS = -0.75  # the parameter `a` of Keys's kernel, as OpenCV has it
_HALF, _ONE = (0.5, 0.5, 0.5), (1, 1, 1)


def add_nearest_sample(builder: GraphBuilder, image: NodeSocket, uv: NodeSocket) -> NodeSocket:
    """Return the pixel of `image` at `uv`, from 0 to 1, multiplied by the third component of `uv`."""
    node = builder.add_node("CompositorNodeMapUV", image, uv)
    if BLENDER_5:
        node.inputs["Interpolation"].default_value = "Nearest"
    else:
        node.filter_type = "NEAREST"
    return node.outputs[0]


def _add_weighted_sum(builder: GraphBuilder, values: Sequence[NodeSocket], weights: Sequence[Any]) -> NodeSocket:
    total: Any = (0, 0, 0)
    for value, weight in zip(values, weights):
        total = builder.add_vector_math("MULTIPLY_ADD", value, weight, total)
    return total


def _add_cubic_weights(builder: GraphBuilder, fraction: NodeSocket) -> list[NodeSocket]:
    """Return the weights of four consecutive pixels, for each component of the `fraction` between the middle two."""
    vector, sharpness = builder.add_vector_math, _CUBIC_SHARPNESS
    weights = []
    for distance in (fraction, vector("SUBTRACT", _ONE, fraction)):
        square = vector("MULTIPLY", distance, distance)
        slope = vector("MULTIPLY_ADD", distance, (sharpness + 2,) * 3, (-sharpness - 3,) * 3)
        far_slope = vector("MULTIPLY_ADD", distance, (-sharpness,) * 3, (sharpness,) * 3)
        weights.append((vector("MULTIPLY_ADD", square, slope, _ONE), vector("MULTIPLY", square, far_slope)))
    (second, fourth), (third, first) = weights
    return [first, second, third, fourth]


def _build_cubic_sample(builder: GraphBuilder, has_alpha: bool) -> NodeSocket:
    vector, image = builder.add_vector_math, builder.inputs["Image"]
    size = builder.add_resolution(image)
    position = vector("SUBTRACT", vector("MULTIPLY", builder.inputs["UV"], size), _HALF)
    index, last_centre = vector("FLOOR", position), vector("SUBTRACT", size, _HALF)
    centres = [vector("ADD", index, (offset + 0.5,) * 3) for offset in range(-1, 3)]
    uvs = [
        vector("DIVIDE", vector("MINIMUM", vector("MAXIMUM", centre, _HALF), last_centre), size) for centre in centres
    ]
    us, vs, _ = zip(*map(builder.add_separate_xyz, uvs))
    taps = [[add_nearest_sample(builder, image, builder.add_combine_xyz(u, v, 1)) for u in us] for v in vs]
    weights = _add_cubic_weights(builder, vector("SUBTRACT", position, index))
    column_weights, row_weights, _ = zip(*map(builder.add_separate_xyz, weights))

    def add_filter(rows: list[list[NodeSocket]]) -> NodeSocket:
        total = _add_weighted_sum(
            builder, [_add_weighted_sum(builder, row, column_weights) for row in rows], row_weights
        )
        nearest = [*rows[1][1:3], *rows[2][1:3]]
        minimum, maximum = (reduce(partial(vector, operation), nearest) for operation in ("MINIMUM", "MAXIMUM"))
        return vector("MINIMUM", vector("MAXIMUM", total, minimum), maximum)

    colour = add_filter(taps)
    if not has_alpha:
        return colour
    alpha, _, _ = builder.add_separate_xyz(add_filter([list(map(builder.add_alpha, row)) for row in taps]))
    return builder.add_combine_rgba(colour, alpha)


def add_cubic_sample(builder: GraphBuilder, image: NodeSocket, uv: NodeSocket, has_alpha: bool) -> NodeSocket:
    """Sample `image` at `uv`, from 0 to 1, with a cubic filter that is clamped to the four nearest pixels.

    Border pixels repeat. Without `has_alpha`, the result is opaque.
    """
    name = f".Omnimatte Sample {'RGBA' if has_alpha else 'RGB'} 1"
    specs = [SocketSpec("Image", COLOR), SocketSpec("UV", VECTOR)]
    return builder.add_shared_group(name, specs, partial(_build_cubic_sample, has_alpha=has_alpha), image, uv)


def _add_area_pass(builder: GraphBuilder, image: NodeSocket, length: NodeSocket, axis: int) -> NodeSocket:
    """Shrink `image` to `length` pixels along `axis`, 0 or 1. A pixel is the mean of the interval that it covers.

    The interval has a partial first pixel, a run of an odd length that one box blur sums, and at most three more.
    """
    scalar = builder.add_math

    def replace_component(components: Sequence[Any], value: Any) -> list[Any]:
        return [value, components[1]] if axis == 0 else [components[0], value]

    source_size = builder.add_separate_xyz(builder.add_resolution(image))
    ratio = scalar("DIVIDE", source_size[axis], length)
    run_radius = scalar("MAXIMUM", scalar("FLOOR", scalar("MULTIPLY_ADD", ratio, 0.5, -1)), 0)
    run_length = scalar("MULTIPLY_ADD", run_radius, 2, 1)
    run_means = builder.add_flat_blur(image, builder.add_combine_xyz(*replace_component((0, 0), run_radius)))

    target = builder.add_node("CompositorNodeCrop", image, 0, 0, *replace_component(source_size, length)).outputs[0]
    target_uv = builder.add_separate_xyz(builder.add_pixel_uv(target))
    start = scalar("MULTIPLY_ADD", target_uv[axis], source_size[axis], scalar("MULTIPLY", ratio, -0.5))
    start = scalar("MAXIMUM", start, 0)
    stop, tap_start = scalar("ADD", start, ratio), scalar("FLOOR", start)
    total: Any = (0, 0, 0)
    for source, tap_length in ((image, 1), (run_means, run_length), (image, 1), (image, 1), (image, 1)):
        tap_stop = scalar("ADD", tap_start, tap_length)
        overlap = scalar("SUBTRACT", scalar("MINIMUM", tap_stop, stop), scalar("MAXIMUM", tap_start, start))
        centre = scalar("DIVIDE", scalar("MULTIPLY_ADD", tap_length, 0.5, tap_start), source_size[axis])
        weight = scalar("DIVIDE", scalar("MAXIMUM", overlap, 0), ratio)
        tap = add_nearest_sample(
            builder, source, builder.add_combine_xyz(*replace_component(target_uv, centre), weight)
        )
        total, tap_start = builder.add_vector_math("ADD", total, tap), tap_stop
    return total


def _build_shrink(builder: GraphBuilder) -> NodeSocket:
    vector, size = builder.add_vector_math, builder.add_resolution(builder.inputs["Image"])
    target_size = vector("MINIMUM", builder.inputs["Size"], size)
    width, height, _ = builder.add_separate_xyz(target_size)

    def add_passes(image: NodeSocket) -> NodeSocket:
        return _add_area_pass(builder, _add_area_pass(builder, image, height, 1), width, 0)

    excess = vector("DOT_PRODUCT", vector("SUBTRACT", size, target_size), (1, 1, 0))
    return builder.add_conditional(excess, builder.inputs["Image"], add_passes)


def add_shrink(builder: GraphBuilder, image: NodeSocket, max_size: NodeSocket) -> NodeSocket:
    """Shrink the RGB of `image` by area averaging, on each axis where it exceeds the whole-numbered `max_size`."""
    specs = [SocketSpec("Image", COLOR), SocketSpec("Size", VECTOR)]
    return builder.add_shared_group(".Omnimatte Shrink 1", specs, _build_shrink, image, max_size)
