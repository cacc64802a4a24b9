"""SAM 2.1 inference, on the ONNX graphs that `omnimatte-train sam` writes.

The method is that of Ravi et al., "SAM 2: Segment Anything in Images and Videos", 2024. The graphs have no state: the
caller keeps the memory bank. Logits are float32 (side / 4, side / 4) for an input of (side, side), and are positive on
the object.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import xxhash
from cachetools import LRUCache

from omnimatte.errors import DeviceError
from omnimatte.imaging import Array, Size, resize
from omnimatte.inference import runtime
from omnimatte.inference.runtime import Device, Network
from omnimatte.select.config import CONFIG

MODEL_FORMAT = "1"  # the version of the graphs' interface, in their metadata
MODEL_DIRECTORY_VARIABLE = "OMNIMATTE_SELECT_MODEL"
# Pixels. A frame is resized to a square. Prompted frames always have the full size; a CPU tracks at the smaller one.
FULL_INPUT_SIZE = 1024
CPU_INPUT_SIZE = 512
# Memory attention, mask decoder, memory encoder and the two image encoders. CUDA does not load the last.
_GRAPH_NAMES = ("recall", "decode", "remember", f"encode-{FULL_INPUT_SIZE}", f"encode-{CPU_INPUT_SIZE}")

EXCLUDE, INCLUDE, TOP_LEFT, BOTTOM_RIGHT, PADDING = range(5)  # point labels
SINGLE_MASK_INDEX = 0  # the decoder's output for an unambiguous prompt
MULTIMASK_INDICES = (1, 2, 3)  # its alternatives for an ambiguous one
MAX_POINTER_COUNT = 16  # frames whose object pointers are attended to
_PROMPTED_SLOT = 6  # the temporal position of a prompted frame's memory; tracked frames have 0 to 5
_LOGITS_STRIDE = 4  # input pixels per logit
_ABSENT_LOGIT = -32.0

# A frame's feature maps, which stay on the device: "fine", "middle" and "coarse" at strides 4, 8 and 16. After memory
# attention there is also "recalled", which is "coarse" conditioned on the memory bank.
Features = dict[str, Any]


class Point(NamedTuple):
    """A point prompt, with `x` and `y` in [0, 1]. Stored selection records hold its `repr`, so its names are fixed."""

    x: float
    y: float
    label: int


class Prediction(NamedTuple):
    """One mask of an object."""

    logits: Array
    pointer: Array  # float32 (256,): the object pointer, an embedding of what was segmented


class Memory(NamedTuple):
    """One frame's entry in an object's memory bank."""

    frame: int
    features: Array  # float32 (64, side / 16, side / 16)
    pointer: Array  # float32 (256,)


class Candidates(NamedTuple):
    """The mask decoder's four alternatives, in float32. The field names are those of the graph's outputs."""

    masks: Array  # (4, side / 4, side / 4): logits
    overlaps: Array  # (4,) in [0, 1]: the predicted IoU of each mask
    pointers: Array  # (4, 256)
    presence: Array  # (1,): a logit, positive if the object is in the frame

    @property
    def best_index(self) -> int:
        """The one of `MULTIMASK_INDICES` with the highest predicted IoU."""
        return max(MULTIMASK_INDICES, key=lambda index: self.overlaps[index])

    def get_prediction(self, index: int) -> Prediction:
        """Return one candidate. Its mask is empty if the object is absent."""
        logits = self.masks[index]
        return Prediction(logits if self.presence[0] > 0 else np.full_like(logits, _ABSENT_LOGIT), self.pointers[index])


def get_model_directory() -> Path:
    if directory := os.environ.get(MODEL_DIRECTORY_VARIABLE):
        return Path(directory)
    return platformdirs.user_cache_path("omnimatte", appauthor=False) / "sam2.1-tiny"


def get_input_size(encoder: Network) -> Size:
    return Size(*encoder.session.get_inputs()[0].shape[2:])


def encode_image(encoder: Network, image: Array) -> Features:
    """Run an image encoder on uint8 sRGB (side, side, 3), at its input size."""
    channels = np.array(image.transpose(2, 0, 1), np.float32, order="C") / 255
    return encoder.run({"picture": channels}, ())


def get_logits_size(features: Features) -> Size:
    return Size(*features["fine"].shape()[2:])


@dataclass(frozen=True)
class Sam:
    """The loaded graphs. On CUDA the two image encoders are the same network."""

    memory_attention: Network
    mask_decoder: Network
    memory_encoder: Network
    full_size_encoder: Network  # the image encoder for prompted frames
    encoder: Network  # the image encoder for tracking
    _feature_cache: LRUCache[object, Features] = field(
        default_factory=lambda: LRUCache(CONFIG.input.feature_cache_size)
    )

    @classmethod
    def _from_networks(cls, networks: Sequence[Network]) -> "Sam":
        """`networks` are in the order of `_GRAPH_NAMES`, with or without the last."""
        return cls(networks[0], networks[1], networks[2], networks[3], networks[-1])

    @classmethod
    def load(cls, model_directory: str | os.PathLike[str] | None, device: Device) -> "Sam":
        """Load the graphs from `model_directory`, or else from the default directory."""
        directory = Path(model_directory or get_model_directory())
        paths = [directory / f"{name}.onnx" for name in _GRAPH_NAMES]
        if not all(path.is_file() for path in paths):
            raise DeviceError(
                f"{directory}: the selection model is missing. Run `python3 install.py --select`; offline, copy this"
                f" directory from a machine that has it, or set {MODEL_DIRECTORY_VARIABLE} to such a copy"
            )

        def test_networks(networks: Sequence[Network]) -> None:
            cls._from_networks(networks).run_self_test()

        def load_model() -> Sam:
            networks = runtime.load_networks(
                paths[:-1], device, test_networks, paths, use_all_cores=True, supports_webgpu=False
            )
            if any(network.metadata.get("format") != MODEL_FORMAT for network in networks):
                raise DeviceError(
                    f"{directory}: is not this version's selection model; run `python3 install.py --select`"
                )
            return cls._from_networks(networks)

        return runtime.load_cached(paths, device, load_model)

    @property
    def size(self) -> Size:
        """The input size for tracking."""
        return get_input_size(self.encoder)

    def run_self_test(self) -> None:
        """Track across one blank frame, so that a device that cannot run the graphs fails at once."""
        features = encode_image(self.encoder, np.zeros((*self.size, 3), np.uint8))
        memory = self.encode_mask(0, features, np.ones(self.size, bool))
        self.predict_from_memory(features, [memory], [], 1)

    def encode_cached(self, encoder: Network, image: Array) -> Features:
        """Encode uint8 sRGB (side, side, 3) through a cache, so that a further click needs only the decoder."""
        key = id(encoder), xxhash.xxh3_128_digest(image.data)
        if key not in self._feature_cache:
            self._feature_cache[key] = encode_image(encoder, image)
        return self._feature_cache[key]

    def run_memory_attention(
        self, features: Features, prompted: Sequence[Memory], recent: Sequence[Memory], frame: int
    ) -> Features:
        """Condition `features` on the memories of `prompted` frames and of `recent` tracked ones, latest first."""
        is_cuda = self.encoder.device == Device.cuda
        spatial = recent[: CONFIG.tracking.cuda_memory_frames if is_cuda else CONFIG.tracking.cpu_memory_frames]
        pointer_ages = [abs(frame - memory.frame) for memory in prompted] + [*range(1, len(recent) + 1)]
        memory_inputs = {
            "memories": np.array([memory.features for memory in (*prompted, *spatial)]),
            "slots": np.array([_PROMPTED_SLOT] * len(prompted) + [*range(len(spatial))], np.int64),
            "pointers": np.array([memory.pointer for memory in (*prompted, *recent)]),
            "ages": np.array(pointer_ages, np.float32) / (MAX_POINTER_COUNT - 1),
        }
        return features | self.memory_attention.run(features | memory_inputs, ())

    def decode(self, features: Features, points: Sequence[Point], prior: Array | None = None) -> Candidates:
        """Run the mask decoder. `prior` is a mask prompt: logits, float32 (side / 4, side / 4)."""
        padding = [Point(0, 0, PADDING)]
        padded_points = np.array([*(points or padding), *padding], np.float32)
        prompt_inputs = {
            "coarse": features.get("recalled", features["coarse"]),
            "points": padded_points[:, :2].copy(),
            "labels": padded_points[:, 2].astype(np.int64),
            "prior": np.zeros((1, *get_logits_size(features)), np.float32) if prior is None else prior[None],
            "given": np.array(["recalled" in features, prior is not None], np.float32),
        }
        return Candidates(**self.mask_decoder.run(features | prompt_inputs))

    def predict_from_memory(
        self, features: Features, prompted: Sequence[Memory], recent: Sequence[Memory], frame: int
    ) -> Prediction:
        """Predict the object's mask on a frame without prompts, from its memory bank."""
        candidates = self.decode(self.run_memory_attention(features, prompted, recent, frame), [])
        return candidates.get_prediction(candidates.best_index)

    def _run_memory_encoder(self, features: Features, mask: Array) -> dict[str, Array]:
        """Return the "memory" of `mask`, float32 (side, side) in [0, 1], and the mask as a decoder's "prior"."""
        is_occluded = np.array([mask.max() < 0.5], np.float32)
        return self.memory_encoder.run(features | {"mask": mask[None], "hidden": is_occluded})

    def encode_prediction(self, frame: int, features: Features, prediction: Prediction) -> Memory:
        """Encode a tracked frame's `prediction` for the memory bank."""
        logits = resize(prediction.logits, get_logits_size(features).scale(_LOGITS_STRIDE))
        probability = 0.5 + 0.5 * np.tanh(logits / 2)  # the sigmoid, in a form that cannot overflow
        return Memory(frame, self._run_memory_encoder(features, probability)["memory"], prediction.pointer)

    def encode_mask(self, frame: int, features: Features, mask: Array) -> Memory:
        """Encode a prompted frame's `mask`, bool (height, width) of any size, for the memory bank."""
        input_mask = resize(mask.astype(np.float32), get_logits_size(features).scale(_LOGITS_STRIDE)) > 0.5
        outputs = self._run_memory_encoder(features, input_mask.astype(np.float32))
        # The decoder runs only for the object pointer. With "recalled" set, it adds no "no memory" embedding.
        candidates = self.decode(features | {"recalled": features["coarse"]}, [], outputs["prior"][0])
        return Memory(frame, outputs["memory"], candidates.pointers[candidates.best_index])
