"""Cumulative sums, products and extremes."""

import torch

from torch_ocl.kernels import scan as scans
from torch_ocl.kernels.copy import copy
from torch_ocl.kernels.scan import Scan, scan
from torch_ocl.plan import Builder, Tensor, planner, require
from torch_ocl.plan.layout import wrap_dim


@planner("cumsum")
def cumsum(p: Builder, self: Tensor, dim: int, *, dtype: torch.dtype | None) -> Tensor:
    return _accumulate(p, scans.RUNNING_SUM, self, dim, dtype)


@planner("cumprod")
def cumprod(p: Builder, self: Tensor, dim: int, *, dtype: torch.dtype | None) -> Tensor:
    return _accumulate(p, scans.RUNNING_PRODUCT, self, dim, dtype)


@planner("logcumsumexp", "_logcumsumexp")
def logcumsumexp(p: Builder, self: Tensor, dim: int) -> Tensor:
    require(self.dtype.is_floating_point or self.dtype.is_complex, "the input must be floating-point")
    return scan(p, scans.RUNNING_LOG_SUM_EXP, self, wrap_dim(dim, self.ndim))[0]


@planner("cummax")
def cummax(p: Builder, self: Tensor, dim: int) -> tuple[Tensor, Tensor | None]:
    return scan(p, scans.RUNNING_MAXIMUM, self, wrap_dim(dim, self.ndim))


@planner("cummin")
def cummin(p: Builder, self: Tensor, dim: int) -> tuple[Tensor, Tensor | None]:
    return scan(p, scans.RUNNING_MINIMUM, self, wrap_dim(dim, self.ndim))


def _accumulate(p: Builder, operator: Scan, self: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    if dtype is None and p.destinations:
        dtype = p.destinations[0].dtype
    elif dtype is None:
        dtype = self.dtype if self.dtype.is_floating_point or self.dtype.is_complex else torch.int64
    require(dtype != torch.bool, "the result cannot be bool")
    if dtype != self.dtype:
        self = copy(p, p.empty(self.sizes, dtype), self)
    return scan(p, operator, self, wrap_dim(dim, self.ndim))[0]
