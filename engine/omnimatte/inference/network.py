"""Running one ONNX model on a device, from any thread or worker process."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from omnimatte.errors import DeviceError
from omnimatte.imaging import Array
from omnimatte.inference.batching import Batcher, OutOfMemoryError, Tensors
from omnimatte.inference.client import Endpoint, get_client
from omnimatte.inference.config import CONFIG
from omnimatte.inference.providers import Device, Session, create_session, summarize_error
from omnimatte.inference.server import register_network

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
# The wording of onnxruntime's arena, CUDA, cuDNN, cuBLAS, Vulkan and Direct3D.
_OUT_OF_MEMORY = re.compile(r"out.?of.?(device.)?memory|failed to allocate|alloc(ation)?_failed", re.IGNORECASE)
_get_batcher = cache(Batcher)


class Signature(NamedTuple):
    input_names: list[str]
    takes_batches: bool
    metadata: dict[str, str]


@dataclass(frozen=True, eq=False)
class Network:
    """An ONNX model on a device. It may be called from several threads at once, and pickled for a worker process."""

    path: Path
    device: Device
    gpu_error: str | None = None  # why `auto` chose the CPU
    use_all_cores: bool = False
    force_batching: bool = False  # treat the CPU provider as a GPU: batch its requests, and serve them to workers

    @cached_property
    def session(self) -> Session:
        """Created on first use, since many corrections run no network."""
        return create_session(self.path, self.device, self.use_all_cores)

    @cached_property
    def signature(self) -> Signature:
        inputs = self.session.get_inputs()
        has_batch_axis = not isinstance(inputs[0].shape[0], int)
        metadata = self.session.get_modelmeta().custom_metadata_map
        return Signature([graph_input.name for graph_input in inputs], has_batch_axis, metadata)

    @property
    def inputs(self) -> list[str]:
        return self.signature.input_names

    @property
    def metadata(self) -> dict[str, str]:
        return self.signature.metadata

    @property
    def takes_batches(self) -> bool:
        return self.signature.takes_batches

    @property
    def is_batched(self) -> bool:
        return self.device != Device.cpu or self.force_batching

    @property
    def description(self) -> str:
        return f"{self.device} ({self.gpu_error})" if self.gpu_error else str(self.device)

    def __call__(self, planes: Array) -> Array:
        """Run a network that has one input and one output on float32 (..., height, width) `planes`."""
        height, width = planes.shape[-2:]
        is_padded = (
            self.is_batched and MODELS_DIRECTORY in self.path.parents and self.path.name in CONFIG.size_multiples
        )
        if is_padded:
            multiple = CONFIG.size_multiples[self.path.name]
            padding = [*[(0, 0)] * (planes.ndim - 2), (0, -height % multiple), (0, -width % multiple)]
            planes = np.pad(planes, padding, mode="edge")
        (output,) = self.run({self.inputs[0]: planes}).values()
        return output[..., :height, :width] if is_padded else output

    def run(self, images: Tensors, fetch: Container[str] | None = None) -> dict[str, Any]:
        """Like `run_batch`, for arrays that have no batch axis."""
        batch = {name: image[None] if isinstance(image, np.ndarray) else image for name, image in images.items()}
        outputs = self.run_batch(batch, fetch)
        return {name: output[0] if isinstance(output, np.ndarray) else output for name, output in outputs.items()}

    def run_batch(self, images: Tensors, fetch: Container[str] | None = None) -> dict[str, Any]:
        """Return the outputs by name. Entries of `images` that are not inputs of the network are ignored.

        With `fetch`, only the outputs that it names are sure to be arrays. The others may stay on the device, and are
        only good as inputs of another network there.
        """
        feeds = {name: images[name] for name in self.inputs}
        if self.is_batched:
            return _get_batcher().submit(self, feeds, fetch).wait_for_result()
        return self.run_session(feeds, fetch)

    def run_session(self, feeds: Tensors, fetch: Container[str] | None) -> dict[str, Any]:
        """Run the session on the calling thread."""
        try:
            binding = self.session.io_binding()
            # The binding does not own these arrays, so they must outlive the run.
            arrays = {name: np.ascontiguousarray(feed) for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
            for name, feed in {**feeds, **arrays}.items():
                (binding.bind_cpu_input if name in arrays else binding.bind_ortvalue_input)(name, feed)
            output_names = [output.name for output in self.session.get_outputs()]
            fetched_names = {name for name in output_names if fetch is None or name in fetch}
            for name in output_names:
                # WebGPU's outputs always go to the host, so that only the batcher's thread uses its buffers.
                stays_on_gpu = self.device == Device.cuda and name not in fetched_names
                binding.bind_output(name, "cuda" if stays_on_gpu else "cpu")
            self.session.run_with_iobinding(binding)
            outputs = zip(output_names, binding.get_outputs(), strict=True)
            return {name: output.numpy().copy() if name in fetched_names else output for name, output in outputs}
        except Exception as error:  # onnxruntime's errors share no base class
            error_type = OutOfMemoryError if _OUT_OF_MEMORY.search(str(error)) else DeviceError
            raise error_type(f"the network failed on {self.device}: {summarize_error(error)}") from error

    def __reduce__(self) -> tuple[Callable[..., "Network"], tuple[Any, ...]]:
        if not self.is_batched:
            return Network, (self.path, self.device, self.gpu_error)
        return RemoteNetwork, (self.path, self.device, self.signature, *register_network(self))


class RemoteNetwork(Network):
    """What a GPU network becomes in a worker process: its runs are requests to the process that pickled it."""

    def __init__(self, path: Path, device: Device, signature: Signature, endpoint: Endpoint, network_id: int) -> None:
        super().__init__(path, device, force_batching=True)
        self.signature, self._endpoint, self._network_id = signature, endpoint, network_id

    def run_batch(self, images: Tensors, fetch: Container[str] | None = None) -> dict[str, Any]:
        feeds = {name: images[name] for name in self.inputs}
        # Only contiguous arrays pickle out of band, into shared memory.
        feeds |= {name: np.ascontiguousarray(feed) for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
        return get_client(self._endpoint).run_batch(self._network_id, feeds, fetch)

    def __reduce__(self) -> tuple[Callable[..., Network], tuple[Any, ...]]:
        return RemoteNetwork, (self.path, self.device, self.signature, self._endpoint, self._network_id)
