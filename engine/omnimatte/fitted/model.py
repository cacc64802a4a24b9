"""Loading a per-shot model, and predicting a frame's layers with it."""

from pathlib import Path

import numpy as np

from omnimatte.errors import InputError
from omnimatte.fitted import features
from omnimatte.fitted.description import METADATA_KEY, Description
from omnimatte.imaging import Array, Frames, Size, resize, sanitize_rgb
from omnimatte.inference import runtime
from omnimatte.shot.inputs import Inputs


def _load_model(path: Path, device: runtime.Device) -> tuple[runtime.Network, Description]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    network = runtime.load_network(path, device)
    return network, Description.from_json(network.metadata.get(METADATA_KEY), path)


def read_fitted_frames(path: Path) -> range:
    """Return the frame numbers that the model in the file `path` was fitted to."""
    _, description = _load_model(path, runtime.Device.cpu)
    return range(description.first, description.first + description.frame_count)


class FittedModel:
    """A per-shot model. The constructor raises `InputError` if it was fitted to another shot than `inputs`."""

    def __init__(self, path: Path, device: runtime.Device, inputs: Inputs) -> None:
        self.path = path
        self.network, self.description = _load_model(path, device)
        if mismatch := self.description.find_mismatch(inputs):
            raise InputError(f"{path}: was fitted to another shot: {mismatch}")
        self._frame_numbers = inputs.plate.frames
        # Object indices, back to front.
        self.depth_order = [inputs.layer_names.index(name) for name in self.description.layers]
        enabled_layers = self.description.heeded
        # Whether the model only completes occluded regions, and has no part in effect detection and ownership.
        self.is_completion_only = enabled_layers is not None
        # By object index: whether its prediction is used.
        self.is_layer_enabled = [enabled_layers is None or name in enabled_layers for name in inputs.layer_names]

    def _estimate_forward_flow(self, pixels: Frames, frame_index: int, size: Size) -> Array:
        """The last frame has no successor, and uses its negated backward flow."""
        is_last = frame_index + 1 == len(self._frame_numbers)
        neighbour_index = max(frame_index - 1, 0) if is_last else frame_index + 1
        source, target = (
            features.prepare_flow_image(sanitize_rgb(pixels[index], self.description.exposure))
            for index in (frame_index, neighbour_index)
        )
        return features.resize_flow(features.estimate_flow(source, target), size) * (neighbour_index - frame_index)

    def predict_layers(self, pixels: Frames, masks: Array, frame_index: int) -> Array:
        """Predict float32 (object_count, height, width, 4) layers at the network's size, in the order of `masks`.

        Each has unpremultiplied network colours in [-1, 1] and alpha in [0, 1]. `pixels` gives the plate's linear
        frames by index. `masks` is float32 (object_count + 1, height, width) in [0, 1]; the last, of protected objects,
        is unused.
        """
        size = Size(*self.description.size)
        flow = self._estimate_forward_flow(pixels, frame_index, size)
        fitted_index = self._frame_numbers[frame_index] - self.description.first
        to_canvas = np.reshape(self.description.to_canvas[fitted_index], (3, 3))
        canvas_coordinates = features.compute_canvas_coordinates(to_canvas, size)
        layers = []
        for object_index, mask in enumerate(masks[:-1]):
            layer_number = 1 + self.depth_order.index(object_index)
            network_input = features.build_network_input(resize(mask, size), layer_number, flow, canvas_coordinates)
            layers.append(self.network(network_input).transpose(1, 2, 0))
        return np.array(layers)
