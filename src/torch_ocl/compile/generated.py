"""What a compiled graph's Python imports."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.compile.fused.ops import fused
from torch_ocl.runtime.torch_internals import without_subclass_functions

__all__ = ["conform", "fused", "without_subclasses"]


def without_subclasses(call: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tracing has already run each input's `__torch_function__`, where the program asked for it."""

    @functools.wraps(call)
    def call_plainly(arguments: list[Any]) -> Any:
        with without_subclass_functions():
            return call(arguments)

    return call_plainly


def conform(
    tensor: torch.Tensor | None, sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """An eager op's result, in the layout that the fused kernels were made for."""
    if tensor is None or tensor.shape != sizes:
        if 0 in sizes or tensor is None or tensor.numel() == 0:  # a result that only some devices fill
            return torch.empty_strided(
                sizes, strides, dtype=dtype, device=tensor.device if tensor is not None else "ocl"
            )
        raise RuntimeError(f"An op gave a result of size {list(tensor.shape)}, but its meta function {list(sizes)}")
    if tensor.dtype == dtype:
        if tensor.stride() == strides:
            return tensor
        if all(size == 1 or ours == theirs for size, ours, theirs in zip(sizes, tensor.stride(), strides, strict=True)):
            return tensor.as_strided(sizes, strides)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=tensor.device).copy_(tensor)
