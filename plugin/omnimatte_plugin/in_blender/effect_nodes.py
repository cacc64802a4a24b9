"""Adds the effect nodes, which an Omnimatte node feeds, and builds the live ones from stock nodes."""

from __future__ import annotations

import json
from functools import partial
from typing import Callable, NamedTuple, Sequence

from bpy.types import Node, NodeSocket
from mathutils import Vector

from .. import finishing
from ..errors import PluginError
from ..launcher import Event
from ..settings import SPLIT
from . import background_nodes, corner_pin, finishing_nodes, graph, insert_nodes, split_node
from .graph import BOOL, COLOR, FLOAT, GraphBuilder, SocketSpec
from .properties import EFFECTS, ENGINE_EFFECTS, FINISH, INSERT, MATTE_EFFECTS, REPLACE_BACKGROUND

_LUMA_WEIGHTS = (0.2126, 0.7152, 0.0722)  # Rec.709


class _LiveEffect(NamedTuple):
    build: Callable[[GraphBuilder, Event], NodeSocket]  # from the source node's record
    checkbox_pattern: str  # formats a layer's name, as `part_patterns` do
    part_patterns: Sequence[str] = ("{}",)
    extra_inputs: Sequence[SocketSpec] = ()
    finishing_controls: Sequence[finishing.Control] = ()
    plate_names: Sequence[str] = ("Clean",)  # the source's outputs that it takes beside the layers'


def _build_remove(builder: GraphBuilder, record: Event) -> NodeSocket:
    image = builder.inputs["Clean"]
    for name in record["layers"]:
        factor = builder.add_math("SUBTRACT", 1, builder.inputs[f"Remove {name}"])
        image = builder.add_alpha_over(builder.inputs[name], image, factor)
    return image


def _build_color_pop(builder: GraphBuilder, record: Event) -> NodeSocket:
    image, matte = builder.inputs["Clean"], 0
    for name in record["layers"]:
        image = builder.add_alpha_over(builder.inputs[name], image, 1)
        matte = builder.add_mix(matte, builder.inputs[f"Pop {name}"], builder.add_alpha(builder.inputs[name]))
    saturation = builder.add_mix(builder.inputs["Saturation Outside"], builder.inputs["Saturation Inside"], matte)
    return builder.add_vector_mix(builder.add_vector_math("DOT_PRODUCT", image, _LUMA_WEIGHTS), image, saturation)


_SATURATION_INPUTS = SocketSpec("Saturation Inside", FLOAT, 1.3), SocketSpec("Saturation Outside", FLOAT, 0.0)
_OVERLAY_PATTERNS = ("{}_shade", "{}_overlay", "{}_core")
_LIVE_EFFECTS = {
    "remove": _LiveEffect(_build_remove, "Remove {}"),
    "color-pop": _LiveEffect(_build_color_pop, "Pop {}", extra_inputs=_SATURATION_INPUTS),
    REPLACE_BACKGROUND: _LiveEffect(
        background_nodes.build_with_overlays,
        background_nodes.CHECKBOX_PATTERN,
        _OVERLAY_PATTERNS,
        (*background_nodes.BACKGROUND_INPUTS, background_nodes.FOLLOW_CAMERA_INPUT),
        finishing.CONTROLS,
    ),
}
_CHECKBOX_PATTERNS = [effect.checkbox_pattern for effect in _LIVE_EFFECTS.values()]


def find_source_node(node: Node, accepts_matte: bool = False) -> Node:
    """Return the Omnimatte node with layers that is `node`, or that feeds its first input."""
    for candidate in (node, *graph.iter_upstream(node.inputs[:1])):
        record = split_node.read_record(candidate.node_tree) if graph.get_kind(candidate) == SPLIT else {}
        if record and (record["layers"] or accepts_matte):
            return candidate
    is_split_node = graph.get_kind(node) == SPLIT
    raise PluginError("Split the shot first" if is_split_node else "Connect Clean to a split Omnimatte node")


def _has_processed_layer_input(node: Node, source: Node, layer_names: Sequence[str]) -> bool:
    """Return whether a whole layer reaches `node` from any node but `source`, such as the user's colour correction."""
    sockets = [socket for socket in node.inputs if socket.name in layer_names]
    upstream_nodes = set(graph.iter_upstream(sockets)) - {source, *graph.iter_upstream(source.inputs)}
    return any(other.bl_idname != "NodeReroute" for other in upstream_nodes)


def _get_patterns_without_overlays(record: Event) -> Sequence[str]:
    return ("{}", "{}_shade", "{}_core") if record["track"].get("relights") else ("{}",)


def _choose_insert(source: Node, record: Event) -> _LiveEffect:
    has_overlays = all(
        f"{name}_overlay" in set(source.outputs.keys()) - set(record["layers"]) for name in record["layers"]
    )
    layers_directory = split_node.require_result_directory(source.node_tree)
    return _LiveEffect(
        partial(insert_nodes.build_insert, layers_directory=layers_directory, has_overlays=has_overlays),
        background_nodes.CHECKBOX_PATTERN,
        _OVERLAY_PATTERNS if has_overlays else _get_patterns_without_overlays(record),
        insert_nodes.INPUTS,
        plate_names=("Clean", split_node.PLATE_OUTPUT),
    )


def _choose_effect(node: Node, source: Node, record: Event) -> _LiveEffect:
    """Choose the recipe of Replace Background or Insert by the source's parts. The other effects have one."""
    if graph.get_kind(node) == INSERT:
        return _choose_insert(source, record)
    effect = _LIVE_EFFECTS[graph.get_kind(node)]
    if graph.get_kind(node) != REPLACE_BACKGROUND:
        return effect
    corner_pin.require_track(record["track"])
    if not record["layers"]:
        return effect._replace(
            build=background_nodes.build_with_matte,
            extra_inputs=effect.extra_inputs if record["track"] else background_nodes.BACKGROUND_INPUTS,
            finishing_controls=finishing.CORE_CONTROLS + finishing.LIGHT_WRAP_CONTROLS,
        )
    # The recipe with overlays has no input for a whole layer, so it would drop the user's processing of one.
    if record["track"].get("overlays") and not _has_processed_layer_input(node, source, record["layers"]):
        return effect
    patterns = _get_patterns_without_overlays(record)
    return effect._replace(build=background_nodes.build_without_overlays, part_patterns=patterns, finishing_controls=())


def rebuild_live_effect(node: Node, source: Node) -> None:
    """Give the effect `node` the sockets, inner nodes and links for the layers or the matte of `source`."""
    group, record = node.node_tree, split_node.read_record(source.node_tree)
    old_masks, layer_names = split_node.read_record(group).get("masks", {}), record["layers"]
    patterns = (*split_node.PART_PATTERNS, *_CHECKBOX_PATTERNS)
    split_node.rename_sockets(group, "INPUT", old_masks, record["masks"], patterns)
    effect = _choose_effect(node, source, record)

    part_names = [pattern.format(name) for name in layer_names for pattern in effect.part_patterns]
    image_names = [*effect.plate_names, *part_names] if layer_names else ["Matte"]
    specs = [SocketSpec(name, COLOR, (0, 0, 0, 0)) for name in image_names]
    specs += [SocketSpec(effect.checkbox_pattern.format(name), BOOL, True) for name in layer_names]
    graph.set_sockets(group, "INPUT", [*specs, *effect.extra_inputs])
    finishing_nodes.set_panel_controls(group, effect.finishing_controls)

    graph.clear_animation(group)
    builder = GraphBuilder(group)
    builder.connect_outputs({"Image": effect.build(builder, record)})
    for name in image_names:
        if not node.inputs[name].is_linked:
            node.id_data.links.new(source.outputs[name], node.inputs[name])
    group.omnimatte.result = json.dumps({"masks": record["masks"]})


def _build_finish(node: Node, source: Node) -> None:
    """Build the Finish `node`, and connect it to the matte of `source`, or to the core of its front layer."""
    specs = [SocketSpec("Image", COLOR, (0, 0, 0, 0)), *map(finishing_nodes.make_socket_spec, finishing.CORE_CONTROLS)]
    graph.set_sockets(node.node_tree, "INPUT", specs)
    builder = GraphBuilder(node.node_tree)
    builder.connect_outputs({"Image": finishing_nodes.add_finished_core(builder, builder.inputs["Image"])})
    layer_names = split_node.read_record(source.node_tree)["layers"]
    node.id_data.links.new(source.outputs[f"{layer_names[-1]}_core" if layer_names else "Matte"], node.inputs["Image"])


def add_effect(active_node: Node, kind: str) -> Node:
    source = find_source_node(active_node, accepts_matte=kind in MATTE_EFFECTS)
    if kind in (REPLACE_BACKGROUND, "strobe"):
        corner_pin.require_track(split_node.read_record(source.node_tree)["track"])
    if kind == INSERT:
        split_node.ensure_plate_output(source)
    label, _ = EFFECTS[kind]
    node = graph.add_group_node(source.id_data, f"Omnimatte {label}", kind, source.location + Vector((260, 0)))
    group = node.node_tree
    graph.set_sockets(group, "OUTPUT", [SocketSpec("Image", COLOR)])
    if kind in ENGINE_EFFECTS:  # it passes the clean plate through until it is rendered
        graph.set_sockets(group, "INPUT", [SocketSpec("Clean", COLOR)])
        source.id_data.links.new(source.outputs["Clean"], node.inputs["Clean"])
        builder = GraphBuilder(group)
        builder.connect_outputs({"Image": builder.inputs["Clean"]})
    elif kind == FINISH:
        _build_finish(node, source)
    else:
        rebuild_live_effect(node, source)
    return node


def refresh_effects(source: Node) -> None:
    """Rebuild the live effects that `source` feeds, for its current layers, order and track."""
    kinds = (*_LIVE_EFFECTS, INSERT) if split_node.read_record(source.node_tree)["layers"] else (REPLACE_BACKGROUND,)
    for node in source.id_data.nodes:
        if graph.get_kind(node) in kinds:
            split_nodes = (other for other in graph.iter_upstream(node.inputs[:1]) if graph.get_kind(other) == SPLIT)
            if next(split_nodes, None) == source:
                graph.make_single_user(node)
                rebuild_live_effect(node, source)
