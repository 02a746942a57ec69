"""What a compiled graph's Python imports."""

import torch

from torch_ocl.compile.fused.ops import fused

__all__ = ["conform", "fused"]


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
