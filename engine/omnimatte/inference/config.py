"""Tuned values of inference."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class InferenceConfig:
    # Requests in one GPU run. A larger batch amortises kernel launches, but pads more when there are few callers.
    max_batch_size: int = 4
    # Pixels of all inputs in one merged batch. Above this a GPU is saturated, and a batch only costs video memory.
    max_batch_pixels: int = 2**19
    # For the shipped networks that run on crops of any size: a GPU pads each side to this multiple, in pixels. Larger
    # gives fewer shapes to plan kernels for, and more requests that can share a batch, but is further from the CPU's.
    size_multiples: dict[str, int] = field(
        default_factory=lambda: {"silhouette.onnx": 64, "survey.onnx": 64, "fusion.onnx": 32}
    )
    # The largest absolute difference from float32 on the CPU, on noise. Lower rejects more GPUs and float16 models.
    max_output_error: float = 0.03
    # How much faster than break-even WebGPU must be for `auto` to take it. It covers queueing and start-up.
    min_webgpu_speedup: float = 1.5
    # The fraction of a split's CPU time that is networks. One GPU must keep up with that fraction of all cores.
    network_time_fraction: float = 0.3
    # Pixels a side of the timed input, and the timed runs. More takes longer, and is more accurate.
    timing_side: int = 256
    timing_run_count: int = 3


CONFIG = InferenceConfig()
