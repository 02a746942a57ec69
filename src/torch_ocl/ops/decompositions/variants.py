"""Ops that differ only a little from one with a kernel."""

import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require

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
    gate = x.chunk(2, dim)[1].sigmoid()
    value_tangent, gate_tangent = tangent.chunk(2, dim)
    return value_tangent * gate + result * (1 - gate) * gate_tangent
