"""Helpers for kernels whose work-items walk strided tensors or run long loops. strided.cl is the template's side."""

from collections.abc import Sequence
from typing import Any

from torch_ocl.plan import Builder, Divisor, Kernel
from torch_ocl.plan.layout import ceil_div, coalesce

LONGEST_PLAIN_SUM = 256  # terms; a kernel that may add more, one after another, is `is_long` for summation.cl


def launch_loops(p: Builder, kernel: Kernel, count: int, /, **arguments: Any) -> None:
    """As `launch_each`, for items that are each much work: a CPU's threads share out whole work-groups."""
    size = p.device.group_size if p.device.is_gpu else 1
    p.launch(kernel, [ceil_div(count, size)], [size], count=count, **arguments)


def strided(sizes: Sequence[int], **strides: Sequence[int]) -> dict[str, Any]:
    """The arguments of strided.cl's `locate`. Dimensions come in pairs, for fewer programs."""
    sizes, steps = coalesce(sizes, *strides.values())
    padding = len(sizes) % 2
    arguments = {f"{name}_strides": (0,) * padding + own for name, own in zip(strides, steps, strict=True)}
    return {"sizes": tuple(map(Divisor, (1,) * padding + sizes)), **arguments}
