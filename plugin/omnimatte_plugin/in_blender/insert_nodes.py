"""The Insert effect as stock nodes. docs/inserting.md has the formulas, and the variables have its names."""

from __future__ import annotations

import json
from pathlib import Path

from bpy.types import Image, NodeSocket, NodeTree

from ..launcher import Event
from . import background_nodes, graph, sampling_nodes
from .graph import COLOR, FLOAT, GraphBuilder, SocketSpec
from .split_node import PLATE_OUTPUT

IMAGE_INPUT = SocketSpec("Insert Image", COLOR, (0, 0, 0, 0), "Paint or a logo, positioned on the reference frame")
LIGHT_INPUT = SocketSpec("Follow Light", FLOAT, 1, "How far the insert follows the plate's changes of light", (0, 1))
REGION_INPUT = SocketSpec("Plane Region", FLOAT, 0, "A mask of one plane on the reference frame, for a corner pin")
INPUTS = (IMAGE_INPUT, LIGHT_INPUT, REGION_INPUT)
_LIGHT_BLUR_FRACTION = 0.03  # of the frame's width: the radius of a Gaussian of three standard deviations
_LIGHT_FLOOR = (1e-3,) * 3  # linear; added to both sides of the gain, which thus tends to 1 in black


def read_motion(group: NodeTree) -> Event:
    """Return `first`, `last` and `reference` of the node's STMaps, and the name of their `layers`; or {}."""
    return json.loads(group.omnimatte.motion or "{}")


def load_stmaps(path: Path) -> Image:
    image = graph.load_exr(path, is_sequence=True)
    image.use_half_precision, image.alpha_mode = False, "CHANNEL_PACKED"
    return image


def _load_reference_layers(group: NodeTree, path: Path) -> Image | None:
    """Make the layer file `path` the group's `reference_image`. A try may lack that frame, which gives None."""
    old_image = group.omnimatte.reference_image
    group.omnimatte.reference_image = graph.load_exr(path, is_sequence=False) if path.exists() else None
    graph.remove_unused_image(old_image)
    return group.omnimatte.reference_image


def _add_light_gain(builder: GraphBuilder, reference_clean: NodeSocket, stmap: NodeSocket) -> NodeSocket:
    """Return the blurred ratio of the clean plate to that of the reference frame, over the valid pixels."""
    vector, clean, amount = builder.add_vector_math, builder.inputs["Clean"], builder.inputs[LIGHT_INPUT.name]
    width, _, _ = builder.add_separate_xyz(builder.add_resolution(clean))
    radius = builder.add_math("MULTIPLY", builder.add_math("SIGN", amount), width)  # 0 skips the blurs
    radius = builder.add_math("CEIL", builder.add_math("MULTIPLY", radius, _LIGHT_BLUR_FRACTION))
    _, _, validity = builder.add_separate_xyz(stmap)
    images = vector("MULTIPLY", clean, validity), sampling_nodes.add_nearest_sample(builder, reference_clean, stmap)
    blurred = (builder.add_node("CompositorNodeBlur", image, radius).outputs[0] for image in images)
    gain = vector("DIVIDE", *(vector("ADD", image, _LIGHT_FLOOR) for image in blurred))
    return builder.add_vector_mix((1, 1, 1), gain, amount)


def _add_tracked_image(builder: GraphBuilder, layers_directory: Path) -> tuple[NodeSocket, NodeSocket]:
    """Return the insert's straight colour and its alpha. Until the motion is computed, it is fixed to the frame."""
    group, vector = builder.group, builder.add_vector_math
    # Map UV ignores an image's size and translation, so the image is first put on a transparent frame.
    transparent_frame = builder.add_node("CompositorNodeSetAlpha", builder.inputs["Clean"], 0).outputs[0]
    image = builder.add_alpha_over(builder.inputs[IMAGE_INPUT.name], transparent_frame, 1)
    motion = read_motion(group)
    if not motion or group.omnimatte.image is None:
        alpha = builder.add_alpha(image)
        return vector("DIVIDE", image, alpha), alpha

    stmap = builder.add_result_image(group.omnimatte.image, motion["first"], motion["last"]).outputs["Image"]
    image = sampling_nodes.add_cubic_sample(builder, image, stmap, has_alpha=True)
    alpha, (_, _, validity) = builder.add_alpha(image), builder.add_separate_xyz(stmap)
    colour = vector("DIVIDE", image, alpha)
    reference_image = _load_reference_layers(group, layers_directory / f"layers.{motion['reference']:04d}.exr")
    if reference_image:
        reference_clean = builder.add_node("CompositorNodeImage", image=reference_image).outputs["clean"]
        colour = vector("MULTIPLY", colour, _add_light_gain(builder, reference_clean, stmap))
    return colour, builder.add_math("MULTIPLY", alpha, validity)


def _add_layers_over(builder: GraphBuilder, colour: NodeSocket, layer_names: list[str]) -> NodeSocket:
    relit = builder.add_vector_math("MULTIPLY", colour, background_nodes.add_combined_shade(builder, layer_names))
    for name in layer_names:
        checkbox = builder.inputs[background_nodes.CHECKBOX_PATTERN.format(name)]
        for part in ("overlay", "core"):
            relit = builder.add_alpha_over(builder.inputs[f"{name}_{part}"], relit, checkbox)
    return relit


def build_insert(builder: GraphBuilder, record: Event, layers_directory: Path, has_overlays: bool) -> NodeSocket:
    colour, alpha = _add_tracked_image(builder, layers_directory)
    if has_overlays:
        relit = _add_layers_over(builder, colour, record["layers"])
    else:
        relit = background_nodes.add_layers_without_overlays(builder, colour, record)
    return builder.add_alpha_over(relit, builder.inputs[PLATE_OUTPUT], alpha)
