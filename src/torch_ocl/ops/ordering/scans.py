"""Cumulative sums, products and extremes."""

from collections.abc import Callable
from functools import partial

import torch

from torch_ocl.kernels.accumulators import LOG_SUM_EXP, Accumulator, extreme, product_of, sum_of
from torch_ocl.kernels.copy import copy
from torch_ocl.kernels.promotion import accumulated_dtype
from torch_ocl.kernels.scan import scan
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import wrap_dim


def _accumulate(
    accumulator_of: Callable[[torch.dtype], Accumulator], p: Builder, self: View, dim: int, *, dtype: torch.dtype | None
) -> View:
    dtype = dtype or accumulated_dtype(p, self)
    require(dtype != torch.bool, "the result cannot be bool")
    is_widened = dtype == torch.int64 and not (self.dtype.is_floating_point or self.dtype.is_complex)
    if dtype != self.dtype and not is_widened:
        self = copy(p, p.empty(self.sizes, dtype), self)
    return scan(p, accumulator_of(dtype), self, wrap_dim(dim, self.ndim), dtype)[0]


def _running_extreme(comparison: str, p: Builder, self: View, dim: int) -> tuple[View, ...]:
    wins = f"b.value {comparison} a.value || b.value != b.value"
    return tuple(scan(p, extreme(wins), self, wrap_dim(dim, self.ndim)))


planner("cumsum")(partial(_accumulate, sum_of))
planner("cumprod")(partial(_accumulate, product_of))
planner("cummax")(partial(_running_extreme, ">="))
planner("cummin")(partial(_running_extreme, "<="))


@planner("logcumsumexp", "_logcumsumexp")
def logcumsumexp(p: Builder, self: View, dim: int) -> View:
    require(self.dtype.is_floating_point or self.dtype.is_complex, "the input must be floating-point")
    return scan(p, LOG_SUM_EXP, self, wrap_dim(dim, self.ndim))[0]
