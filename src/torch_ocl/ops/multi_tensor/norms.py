"""A norm of each tensor in a list, in two rounds of joined launches."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.copy import contiguous
from torch_ocl.plan import Builder, Kernel, Number, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.plan.specs import MAX_ALIGNMENT

CHUNK = 16384  # elements for each work-group in the first round


@dataclass(frozen=True)
class Fold:
    term: str = "a"
    combine: str = "a + b"
    identity: str = "0"
    finish: str = "a"


_LARGER, _SMALLER = "a > b || a != a ? a : b", "a < b || a != a ? a : b"
_POWER_SUMS = {1: Fold("fabs(a)"), 2: Fold("a * a")}
_NORMS = {
    0: Fold("a != 0 ? (V)1 : (V)0"),
    1: Fold("fabs(a)"),
    2: Fold("a * a", finish="sqrt(a)"),
    math.inf: Fold("fabs(a)", _LARGER),
    -math.inf: Fold("fabs(a)", _SMALLER, "INFINITY"),
}


@planner("_foreach_norm.Scalar")
def foreach_norm(p: Builder, tensors: Sequence[View], order: Scalar, dtype: torch.dtype | None) -> list[View]:
    require(0 <= order.value < math.inf or all(tensor.numel for tensor in tensors), "an empty tensor has no such norm")
    fold = _NORMS.get(order.value) or Fold("pow(fabs(a), (V)order)", finish="pow(a, 1 / order)")
    return _fold_each(p, tensors, _result_dtypes(p, tensors, dtype), fold, order)


@planner("_foreach_powsum.Scalar")
def foreach_powsum(p: Builder, tensors: Sequence[View], order: Scalar, dtype: torch.dtype | None) -> list[View]:
    fold = _POWER_SUMS.get(order.value) or Fold("pow(fabs(a), (V)order)")
    return _fold_each(p, tensors, _result_dtypes(p, tensors, dtype), fold, order)


def _result_dtypes(p: Builder, tensors: Sequence[View], dtype: torch.dtype | None) -> list[torch.dtype]:
    require(tensors, "the list is empty")
    for tensor in tensors:
        p.check_floating(tensor.dtype)
        require(dtype is None or torch.promote_types(tensor.dtype, dtype) == dtype, "the dtype would lose precision")
    return [dtype or tensor.dtype for tensor in tensors]


def _fold_each(
    p: Builder, tensors: Sequence[View], dtypes: Sequence[torch.dtype], fold: Fold, order: Scalar
) -> list[View]:
    tensors = [contiguous(p, tensor, tensor.order) for tensor in tensors]
    chunks = [max(1, ceil_div(tensor.numel, CHUNK)) for tensor in tensors]
    *starts, total = itertools.accumulate((round_up(count, 4) for count in chunks), initial=0)  # aligned for vectors
    pools = {compute: p.empty([total], compute) for compute in dict.fromkeys(map(compute_dtype, dtypes))}
    partials = [
        pools[compute_dtype(dtype)].narrow(0, start, count)
        for dtype, start, count in zip(dtypes, starts, chunks, strict=True)
    ]
    results = [p.empty((), dtype) for dtype in dtypes]

    def launch(out: View, x: View, chunk: int, term: str, finish: str) -> None:
        compute = compute_dtype(out.dtype)
        width = min(8, 16 // x.dtype.itemsize) if x.alignment == MAX_ALIGNMENT else 1
        kernel = Kernel(
            "ops/multi_tensor/norms.cl",
            fold=Fold(term, fold.combine, fold.identity, finish),
            width=width if p.device.is_gpu else 8,
        )
        local = p.device.group_size if p.device.is_gpu else 1
        # An empty tensor may have no memory to bind.
        source = x if x.numel else out
        p.launch(
            kernel, [out.numel], [local], out=out, x=source, count=x.numel, chunk=chunk, order=Number(order, compute)
        )

    with batched(p):
        for partial, tensor in zip(partials, tensors, strict=True):
            launch(partial, tensor, CHUNK, fold.term, "a")
    with batched(p):
        for result, partial in zip(results, partials, strict=True):
            launch(result, partial, partial.numel, "a", fold.finish)
    return results
