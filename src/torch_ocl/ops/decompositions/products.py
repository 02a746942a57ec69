"""Variants of matrix products and convolution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require

aten = torch.ops.aten


def _with_out_dtype(product: Callable[..., Tensor], *arguments: Any, **factors: Any) -> Tensor:
    *bias, a, b, dtype = arguments
    require(a.dtype == b.dtype, "the matrices have different dtypes")
    widens = dtype == torch.float32 and a.dtype in (torch.float16, torch.bfloat16)
    require(dtype == a.dtype or widens, "out_dtype must be the matrices' dtype, or float32 for 16-bit floats")
    return product(*(tensor.to(dtype) for tensor in (*bias, a, b)), **factors)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    decomposition(f"{_name}.dtype")(partial(_with_out_dtype, getattr(torch, _name)))


@decomposition("linalg_cross")
def cross(a: Tensor, b: Tensor, *, dim: int) -> Tensor:
    require(a.dtype == b.dtype != torch.bool and a.ndim == b.ndim, "the inputs differ in dtype or dimensions")
    require(a.ndim > 0 and a.size(dim) == b.size(dim) == 3, "expected vectors of length 3")
    dtype = a.dtype
    if dtype in (torch.float16, torch.bfloat16):  # the difference cancels, so it must see whole products
        a, b = a.float(), b.float()
    return (a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)).to(dtype).contiguous()


@decomposition("_convolution")
def convolution(*arguments: Any) -> Tensor:
    """What a traced TorchScript model calls. Its last four arguments are cuDNN's flags."""
    return aten.convolution(*arguments[:-4])
