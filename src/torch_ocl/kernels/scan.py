"""Inclusive scans: total each chunk, scan the totals, then scan each chunk. The order is fixed, so results repeat."""

import math
from dataclasses import dataclass

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.plan import Builder, Divisor, Kernel, Tensor
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

_Scanned = tuple[Tensor, Tensor | None]


@dataclass(frozen=True)
class Scan:
    combine: str  # of an earlier `a` and a later `b`; with indices, whether `b` replaces `a`
    finds_index: bool = False


RUNNING_SUM = Scan("a + b")
RUNNING_PRODUCT = Scan("a * b")
RUNNING_LOG_SUM_EXP = Scan("log_add_exp(a, b)")
RUNNING_MAXIMUM = Scan("b >= a || b != b", finds_index=True)
RUNNING_MINIMUM = Scan("b <= a || b != b", finds_index=True)


def scan(p: Builder, operator: Scan, x: Tensor, dim: int) -> _Scanned:
    """New contiguous values of `x`'s dtype, and their indices if the operator finds them."""
    return _scan(p, operator, (contiguous(p, x), None), dim)


def running_sum(p: Builder, x: Tensor, dim: int) -> Tensor:
    return scan(p, RUNNING_SUM, x, dim)[0]


def _scan(p: Builder, operator: Scan, scanned: _Scanned, dim: int) -> _Scanned:
    x = scanned[0]
    length, inner = x.sizes[dim] if x.ndim else 1, math.prod(x.sizes[dim + 1 :])

    def new(sizes: tuple[int, ...], dtype: torch.dtype) -> _Scanned:
        return p.empty(sizes, dtype), p.empty(sizes, torch.int64) if operator.finds_index else None

    out = new(x.sizes, x.dtype)
    if not x.numel:
        return out
    chunk = _chunk(p, length, inner)
    chunks = ceil_div(length, chunk)

    def launch(**operands: _Scanned) -> None:
        tensors: dict[str, Tensor | None] = {}
        for name in ("x", "totals", "carries", "out"):
            tensors[name], tensors[f"{name}_indices"] = operands.get(name, (None, None))
        kernel = Kernel("kernels/scan.cl", combine=operator.combine)
        count = x.numel // length * chunks
        p.launch_each(
            kernel,
            count,
            writes=["totals", "totals_indices", "out", "out_indices"],
            length=length,
            chunk=chunk,
            chunks=Divisor(chunks),
            inner=Divisor(inner),
            **tensors,
        )

    if chunks == 1:
        launch(x=scanned, out=out)
    else:
        totals = new((*x.sizes[:dim], chunks, inner), compute_dtype(x.dtype))
        launch(x=scanned, totals=totals)
        launch(x=scanned, carries=_scan(p, operator, totals, dim), out=out)
    return out


def _chunk(p: Builder, length: int, inner: int) -> int:
    if not p.device.is_gpu:
        return 256
    # Along a row, neighbouring work-items read a chunk apart, and only short chunks share cache lines.
    return 64 if length <= 64 or inner >= 32 else 16
