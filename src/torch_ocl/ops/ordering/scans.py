"""Cumulative sums, products and extremes."""

from collections.abc import Callable

import torch

from torch_ocl.kernels.accumulators import LOG_SUM_EXP, Accumulator, extreme, product_of, sum_of
from torch_ocl.kernels.copy import copy
from torch_ocl.kernels.scan import scan
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import wrap_dim


@planner("cumsum")
def cumsum(p: Builder, self: View, dim: int, *, dtype: torch.dtype | None) -> View:
    return _accumulate(p, sum_of, self, dim, dtype)


@planner("cumprod")
def cumprod(p: Builder, self: View, dim: int, *, dtype: torch.dtype | None) -> View:
    return _accumulate(p, product_of, self, dim, dtype)


@planner("logcumsumexp", "_logcumsumexp")
def logcumsumexp(p: Builder, self: View, dim: int) -> View:
    require(self.dtype.is_floating_point or self.dtype.is_complex, "the input must be floating-point")
    return scan(p, LOG_SUM_EXP, self, wrap_dim(dim, self.ndim))[0]


@planner("cummax")
def cummax(p: Builder, self: View, dim: int) -> tuple[View, ...]:
    return tuple(scan(p, extreme("b.value >= a.value || b.value != b.value"), self, wrap_dim(dim, self.ndim)))


@planner("cummin")
def cummin(p: Builder, self: View, dim: int) -> tuple[View, ...]:
    return tuple(scan(p, extreme("b.value <= a.value || b.value != b.value"), self, wrap_dim(dim, self.ndim)))


def _accumulate(
    p: Builder, accumulator_of: Callable[[torch.dtype], Accumulator], self: View, dim: int, dtype: torch.dtype | None
) -> View:
    if dtype is None and p.destinations:
        dtype = p.destinations[0].dtype
    elif dtype is None:
        dtype = self.dtype if self.dtype.is_floating_point or self.dtype.is_complex else torch.int64
    require(dtype != torch.bool, "the result cannot be bool")
    if dtype != self.dtype:
        self = copy(p, p.empty(self.sizes, dtype), self)
    return scan(p, accumulator_of(dtype), self, wrap_dim(dim, self.ndim))[0]
