"""Computing one batch's gradients, and choosing the device and the precision for it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from omnimatte.resources import count_cores
from torch import Tensor

_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # emulated, it is several times slower than float32
_THREAD_POOL = ThreadPoolExecutor(min(2, count_cores()))


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 where `device` supports it natively."""
    enabled = device.type == "cuda" or _CPU_HAS_BFLOAT16
    # The threads of `set_gradients` would share the cache of cast weights, and rounding would depend on their timing.
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def set_gradients(parameters: Sequence[Tensor], compute_loss: Callable[[int], Tensor], part_count: int = 2) -> float:
    """Set `grad` of `parameters` for the mean of `compute_loss(part_index)` over a batch's parts. Return that mean.

    On a CPU each part has its own thread: on two cores that is a third faster than parallelising each operator. On a
    GPU the parts run in turn, so that only one part's activations are in memory.
    """
    is_threaded = part_count > 1 and not parameters[0].is_cuda
    threads_per_part = max(1, torch.get_num_threads() // part_count)

    def differentiate_part(part_index: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        if is_threaded:
            torch.set_num_threads(threads_per_part)
        loss = compute_loss(part_index) / part_count
        return loss.detach(), torch.autograd.grad(loss, parameters)

    results = (_THREAD_POOL.map if is_threaded else map)(differentiate_part, range(part_count))
    losses, gradients_by_part = zip(*results, strict=True)
    for parameter, first_gradient, *other_gradients in zip(parameters, *gradients_by_part, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(sum(other_gradients, first_gradient))
    return sum(loss.item() for loss in losses)
