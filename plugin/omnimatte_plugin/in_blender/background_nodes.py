"""Replace Background as stock nodes: the placement (docs/effects.md) and the relighting (docs/exr-format.md)."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, Sequence

from bpy.types import NodeSocket

from .. import tooltips
from ..launcher import Event
from ..settings import DEEP_SHADE_RANGE, MIN_SHADE, OPAQUE_ALPHA
from . import corner_pin, finishing_nodes, sampling_nodes
from .graph import BOOL, COLOR, FLOAT, GraphBuilder, SocketSpec

CHECKBOX_PATTERN = "Keep {}"
FOLLOW_CAMERA_INPUT = SocketSpec(
    "Follow Camera", BOOL, True, "Move the background with the camera, or fix it to the frame"
)
BACKGROUND_INPUTS = (
    SocketSpec("New Background", COLOR),
    SocketSpec("Background Scale", FLOAT, 1, tooltips.BACKGROUND_SCALE, (0.01, 100)),
    SocketSpec("Offset X", FLOAT, 0, tooltips.BACKGROUND_OFFSET),
    SocketSpec("Offset Y", FLOAT, 0, tooltips.BACKGROUND_OFFSET),
)
_ONE = (1, 1, 1)
_SIZE_TOLERANCE = (0.01,) * 3  # pixels by which a size may pass an integer without being rounded up, as in the engine


def _add_canvas_coordinates(builder: GraphBuilder, frame_uv: NodeSocket, track: Event) -> NodeSocket:
    """Return each pixel's position on the canvas, from 0 to 1, by a homography that is keyed on every frame."""
    homogeneous_pixel = builder.add_vector_math("ADD", frame_uv, (0, 0, 1))
    homographies = [corner_pin.compute_homography(corners, track["canvas_size"]) for corners in track["on_canvas"]]
    rows = [builder.add_vector_math("DOT_PRODUCT", homogeneous_pixel) for _ in range(3)]
    for index, row in enumerate(rows):
        corner_pin.insert_keyframes(row.node.inputs[1], track["first"], (matrix[index] for matrix in homographies))
    return builder.add_vector_math("DIVIDE", builder.add_combine_xyz(*rows), rows[2])


def _add_placed_background(builder: GraphBuilder, track: Event) -> NodeSocket:
    """Return the new background at the size of the group's first input. With an empty `track` it is fixed to the frame.

    The warp is made of Map UV nodes, since a Corner Pin would first shrink the background to the frame's size.
    """
    vector, frame = builder.add_vector_math, builder.inputs[0]
    background, scale, offset_x, offset_y = (builder.inputs[spec.name] for spec in BACKGROUND_INPUTS)
    target_uv = builder.add_pixel_uv(frame)
    target_size = builder.add_resolution(frame)
    if track:
        follows_camera = builder.inputs[FOLLOW_CAMERA_INPUT.name]
        target_uv = builder.add_vector_mix(
            target_uv, _add_canvas_coordinates(builder, target_uv, track), follows_camera
        )
        target_size = builder.add_vector_mix(target_size, (*track["canvas_size"], 0), follows_camera)

    # The fraction of the background that the target covers, once the background is centred, fills it, and is scaled.
    resolution = builder.add_resolution(background)
    ratios = vector("DIVIDE", vector("MULTIPLY", target_size, (track.get("pixel_aspect", 1), 1, 0)), resolution)
    x_ratio, y_ratio, _ = builder.add_separate_xyz(ratios)
    fraction = vector(
        "DIVIDE", ratios, builder.add_math("MULTIPLY", builder.add_math("MAXIMUM", x_ratio, y_ratio), scale)
    )
    offset = builder.add_combine_xyz(offset_x, offset_y)
    centre = vector("ADD", vector("DIVIDE", offset, target_size), (0.5, 0.5, 0))
    uv = vector("MULTIPLY_ADD", vector("SUBTRACT", target_uv, centre), fraction, (0.5, 0.5, 1))
    placed_size = vector("CEIL", vector("SUBTRACT", vector("DIVIDE", target_size, fraction), _SIZE_TOLERANCE))
    shrunk = sampling_nodes.add_shrink(builder, background, vector("MAXIMUM", placed_size, _ONE))
    return sampling_nodes.add_cubic_sample(builder, shrunk, uv, has_alpha=False)


def _get_layer_inputs(builder: GraphBuilder, name: str, *patterns: str) -> list[Any]:
    return [builder.inputs[pattern.format(name)] for pattern in patterns]


def add_combined_shade(builder: GraphBuilder, layer_names: Sequence[str]) -> NodeSocket:
    """Return the deepest shadow of the checked layers, times their strongest light."""
    shade_passes = [
        builder.add_vector_mix(_ONE, *_get_layer_inputs(builder, name, "{}_shade", CHECKBOX_PATTERN))
        for name in layer_names
    ]
    shadow, light = (
        reduce(partial(builder.add_vector_math, operation), [_ONE, *shade_passes])
        for operation in ("MINIMUM", "MAXIMUM")
    )
    return builder.add_vector_math("MULTIPLY", shadow, light)


def build_with_overlays(builder: GraphBuilder, record: Event) -> NodeSocket:
    shade = finishing_nodes.add_finished_shade(builder, add_combined_shade(builder, record["layers"]))
    image = builder.add_vector_math("MULTIPLY", _add_placed_background(builder, record["track"]), shade)
    for name in record["layers"]:
        overlay, core, checkbox = _get_layer_inputs(builder, name, "{}_overlay", "{}_core", CHECKBOX_PATTERN)
        image = finishing_nodes.add_core_over(builder, core, builder.add_alpha_over(overlay, image, checkbox), checkbox)
    return image


def build_with_matte(builder: GraphBuilder, record: Event) -> NodeSocket:
    background = _add_placed_background(builder, record["track"])
    return finishing_nodes.add_core_over(builder, builder.inputs["Matte"], background, 1)


def _add_relit_layer(builder: GraphBuilder, background: NodeSocket, name: str) -> NodeSocket:
    """Composite a layer that has no overlay over a new `background`, which gets the light that the clean plate had."""
    scalar, vector = builder.add_math, builder.add_vector_math
    layer, shade_pass, core, checkbox = _get_layer_inputs(builder, name, "{}", "{}_shade", "{}_core", CHECKBOX_PATTERN)
    shade = vector("MAXIMUM", shade_pass, (MIN_SHADE,) * 3)
    min_channel = scalar("MINIMUM", builder.add_channel_min(shade), 1)

    # The layer's colour holds the tint of its shadow times the old background. Exchange that for the new one.
    tint = vector("MULTIPLY", vector("SUBTRACT", vector("DIVIDE", shade, min_channel), _ONE), checkbox)
    relit = vector("MULTIPLY_ADD", tint, vector("SUBTRACT", background, builder.inputs["Clean"]), background)
    with_layer = builder.add_alpha_over(layer, relit, checkbox)

    # In a deep shadow the layer also holds the old background's texture. Use the shade pass and the core there.
    with_core = builder.add_alpha_over(core, vector("MULTIPLY", background, shade), 1)
    is_transparent = builder.add_linear_step(builder.add_alpha(layer), 1, OPAQUE_ALPHA)
    is_dark = builder.add_linear_step(min_channel, *DEEP_SHADE_RANGE)
    is_deep = scalar("MULTIPLY", scalar("MULTIPLY", is_dark, is_transparent), checkbox)
    return builder.add_vector_mix(with_layer, with_core, is_deep)


def add_layers_without_overlays(builder: GraphBuilder, image: NodeSocket, record: Event) -> NodeSocket:
    for name in record["layers"]:
        if record["track"].get("relights"):
            image = _add_relit_layer(builder, image, name)
        else:
            layer, checkbox = _get_layer_inputs(builder, name, "{}", CHECKBOX_PATTERN)
            image = builder.add_alpha_over(layer, image, checkbox)
    return image


def build_without_overlays(builder: GraphBuilder, record: Event) -> NodeSocket:
    return add_layers_without_overlays(builder, _add_placed_background(builder, record["track"]), record)
