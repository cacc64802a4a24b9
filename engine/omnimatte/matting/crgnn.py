"""Running CRGNN (Wang et al., 2021) on tiles: each frame is encoded once, and decoded with its neighbours' features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from omnimatte.imaging import Array, Box, Size
from omnimatte.inference import runtime
from omnimatte.matting import motion, tiles
from omnimatte.matting.features import FINE_CHANNEL_COUNT, FOREGROUND, STRIDE, UNKNOWN, ObjectInputs

MODEL_DIRECTORY = runtime.MODELS_DIRECTORY / "crgnn"
PARTS = ("encoder", "graph", "decoder")
_SHARED_FEATURE_STRIDES = {"state": STRIDE, "detail": 2}  # the encoder's outputs that neighbouring frames read
FeatureMaps = dict[str, Any]  # by ONNX name: arrays, or values on the device


class Matte(NamedTuple):
    """Float32 arrays that cover `box` of the frame."""

    box: Box
    alpha: Array  # (height, width) in [0, 1]
    colour: Array  # straight linear RGB (height, width, 3)
    flows: dict[int, Array]  # at half size, to each neighbour that has an edge, by its index in the list of neighbours


@dataclass
class EncodedFrame:
    """One object in one frame, after the encoder."""

    inputs: ObjectInputs
    box: Box  # of `inputs` in the frame, on the network's grid
    batches: list[list[Box]]  # of tiles, relative to `box`
    batch_features: list[FeatureMaps]
    # Only for a frame that has neighbours: features blended over all tiles, so that a neighbour's may lie anywhere.
    shared_features: FeatureMaps = field(default_factory=dict)
    flow_image: motion.FlowImage | None = None


_Neighbour = tuple[EncodedFrame, Array]  # with the half-size flow to it


class Crgnn:
    """The encoder, graph and decoder networks. Its methods may be called from several threads at once."""

    def __init__(self, networks: Sequence[runtime.Network], files: Sequence[Path] = ()) -> None:
        self.files = list(files)
        self.encoder, self.graph, self.decoder = networks
        self.node_count = 1 + sum(name.startswith("flow") for name in self.graph.inputs)  # frames in the graph
        self.uses_batches = self.encoder.device != runtime.Device.cpu and self.encoder.takes_batches
        self.temporal_radius = self.node_count // 2  # neighbours on either side of a frame

    @classmethod
    def load(cls, directory: Path, device: runtime.Device) -> "Crgnn":
        """Load the three ONNX files in `directory` onto one device, or return the instance that is already loaded."""
        paths = [directory / f"{part}.onnx" for part in PARTS]

        def create_model() -> Crgnn:
            return cls(runtime.load_networks(paths, device, lambda networks: cls(networks).run_self_test()), paths)

        return runtime.load_cached(paths, device, create_model)

    def run_self_test(self) -> None:
        """Run all three networks on a tiny input, so that a device that cannot run them fails now."""
        trimap = np.full((64, 64), UNKNOWN, np.uint8)
        trimap[:32] = FOREGROUND
        inputs = ObjectInputs(np.zeros((64, 64, 3), np.float32), trimap)
        encoded_frame = self.encode(inputs, Box(0, 0, 64, 64), has_neighbours=True)
        self.decode(encoded_frame, [encoded_frame])

    def encode(self, inputs: ObjectInputs, box: Box, has_neighbours: bool) -> EncodedFrame:
        """Encode the tiles along the unknown band. Without `has_neighbours`, the frame cannot join a graph."""
        unknown_region = inputs.trimap == UNKNOWN
        if self.uses_batches:
            batches = tiles.choose_uniform_batches(unknown_region)
        else:
            batches = [[tile] for tile in tiles.choose_adaptive_tiles(unknown_region)]

        def encode_batch(batch: list[Box]) -> FeatureMaps:
            fine, context = map(np.array, zip(*map(inputs.build_network_input, batch), strict=True))
            feeds = {"fine": fine[:, :FINE_CHANNEL_COUNT], "surveyed": fine[:, FINE_CHANNEL_COUNT:], "context": context}
            return self.encoder.run_batch(feeds, _SHARED_FEATURE_STRIDES)

        frame = EncodedFrame(inputs, box, batches, [encode_batch(batch) for batch in batches])
        if has_neighbours and batches:
            frame.flow_image = motion.FlowImage.from_inputs(inputs, box)
            for name, stride in _SHARED_FEATURE_STRIDES.items():
                outputs = [feature_maps[name] for feature_maps in frame.batch_features]
                frame.shared_features[name] = tiles.blend_tiles(batches, outputs, box.size, stride)
        return frame

    def _gather_neighbour_features(self, box: Box, tile: Box, neighbours: Sequence[_Neighbour]) -> dict[str, Array]:
        """Crop each neighbour's features where `tile` moves to, with the flow that remains after that shift."""
        feeds = {}
        for slot in range(self.node_count - 1):  # at either end of a shot, one neighbour fills two slots
            neighbour, object_flow = neighbours[slot % len(neighbours)]
            tile_flow = object_flow[tile.downscale(2).slices]
            shift = np.rint(np.array(cv2.mean(tile_flow)[:2]) * 2 / STRIDE).astype(int) * STRIDE
            shifted_tile = tile.translate(*(box[:2] + shift))
            feeds[f"flow{slot}"] = (tile_flow - (shift / 2).astype(np.float32)).transpose(2, 0, 1)
            for name, stride in _SHARED_FEATURE_STRIDES.items():
                feeds[f"{name}{slot}"] = tiles.crop_with_padding(
                    neighbour.shared_features[name], neighbour.box.downscale(stride), shifted_tile.downscale(stride)
                )
        return feeds

    def _run_graph(
        self, box: Box, batch: list[Box], feature_maps: FeatureMaps, neighbours: Sequence[_Neighbour]
    ) -> FeatureMaps:
        """Return the feature maps of `batch` that message passing updates, under the encoder's names."""
        tile_feeds = [self._gather_neighbour_features(box, tile, neighbours) for tile in batch]
        feeds = feature_maps | {name: np.array([feed[name] for feed in tile_feeds]) for name in tile_feeds[0]}
        return {name.removeprefix("new_"): value for name, value in self.graph.run_batch(feeds, ()).items()}

    def decode(self, target: EncodedFrame, neighbours: Sequence[EncodedFrame | None]) -> Matte:
        """Return the matte of `target`. The graph is skipped if none of `neighbours` has an edge."""
        inputs = target.inputs
        alpha = (inputs.trimap == FOREGROUND).astype(np.float32)
        if not target.batches:
            return Matte(target.box, alpha, inputs.plate, {})

        flows, graph_neighbours = {}, []
        for index, neighbour in enumerate(neighbours):
            if target.flow_image and neighbour and neighbour.flow_image:
                flows[index] = motion.estimate_object_flow(target.flow_image, neighbour.flow_image)
                graph_neighbours.append((neighbour, flows[index]))
        outputs = []
        for batch, feature_maps in zip(target.batches, target.batch_features, strict=True):
            updates = self._run_graph(target.box, batch, feature_maps, graph_neighbours) if graph_neighbours else {}
            outputs.append(self.decoder.run_batch(feature_maps | updates)["matte"])

        rgba = tiles.blend_tiles(target.batches, outputs, Size.from_image(alpha))
        unknown_mask = (inputs.trimap == UNKNOWN).view(np.uint8)
        cv2.copyTo(rgba[3], unknown_mask, alpha)
        alpha[alpha > 0.9999] = 1  # the tiles' weights sum to 1 only within rounding
        colour = cv2.copyTo(cv2.merge(list(rgba[:3])), unknown_mask, inputs.plate.copy())
        return Matte(target.box, alpha, colour, flows)

    def predict_still(self, inputs: ObjectInputs) -> Matte:
        """Return the matte of a single image."""
        return self.decode(self.encode(inputs, Box(0, 0, *Size.from_image(inputs.trimap)), has_neighbours=False), ())
