"""Ops that differ only a little from one with a kernel."""

from typing import Any

import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require
from torch_ocl.plan.dtypes import compute_dtype

aten = torch.ops.aten


@decomposition("narrow_copy")
def narrow_copy(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    require(-x.ndim <= dim < x.ndim, "the dimension is out of range")
    require(length >= 0 and abs(start) <= x.size(dim), "the range is outside the tensor")
    return x.narrow(dim, start, length).clone(memory_format=torch.contiguous_format)


@decomposition("adaptive_avg_pool2d")  # only its out= form reaches the device
def adaptive_avg_pool2d(x: Tensor, size: list[int]) -> Tensor:
    return aten._adaptive_avg_pool2d(x, size)


@decomposition("adaptive_avg_pool3d")
def adaptive_avg_pool3d(x: Tensor, size: list[int]) -> Tensor:
    return aten._adaptive_avg_pool3d(x, size)


@decomposition("glu_jvp")
def glu_jvp(result: Tensor, x: Tensor, tangent: Tensor, dim: int) -> Tensor:
    gate = x.chunk(2, dim)[1].to(compute_dtype(x.dtype)).sigmoid()
    value_tangent, gate_tangent = tangent.chunk(2, dim)
    return (value_tangent * gate + result * (1 - gate) * gate_tangent).to(x.dtype)


@decomposition("kaiser_window", "kaiser_window.periodic", "kaiser_window.beta")
def kaiser_window(
    length: int, periodic: bool = True, beta: float = 12.0, *, dtype: torch.dtype | None, **options: Any
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    require(length >= 0 and dtype.is_floating_point, "the length is negative, or the dtype is not floating-point")
    wide, device = torch.promote_types(dtype, torch.float32), torch.device("ocl")
    return torch.signal.windows.kaiser(length, beta=abs(beta), sym=not periodic, dtype=wide, device=device).to(dtype)
