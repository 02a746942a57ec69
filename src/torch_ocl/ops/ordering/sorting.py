"""Sorting, and the order statistics that follow from it."""

import math

import torch

from torch_ocl.kernels.copy import contiguous, copy, fill, reshape
from torch_ocl.kernels.indexed import elements_along, gather
from torch_ocl.kernels.promotion import empty_preserving
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import Field, Reducer
from torch_ocl.kernels.sort import ranked, sort_rows
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner, require
from torch_ocl.plan.layout import wrap_dim

Pair = tuple[View, ...]  # values and indices


@planner("sort", "sort.stable")
def sort(p: Builder, self: View, dim: int, descending: bool, *, stable: bool | None = None) -> Pair:
    dim = wrap_dim(dim, self.ndim)
    results = [_unflatten(result, self, dim) for result in sort_rows(p, _rows(p, self, dim), descending)]
    # The results have the input's order of dimensions.
    laid_out = [empty_preserving(p, self, result.dtype) for result in results]
    return tuple(
        result if result.has_strides(target.strides) else copy(p, target, result)
        for result, target in zip(results, laid_out, strict=True)
    )


@planner("topk")
def topk(p: Builder, self: View, k: int, dim: int, largest: bool, sorted: bool) -> Pair:
    dim = wrap_dim(dim, self.ndim)
    rows = _rows(p, self, dim)
    require(0 <= k <= rows.sizes[1], "k is out of range")
    require(self.dtype != torch.bool, "bool has no topk")
    results = sort_rows(p, rows, largest, keep=k if self.ndim else 1)
    return tuple(contiguous(p, _unflatten(result, self, dim)) for result in results)


@planner("kthvalue")
def kthvalue(p: Builder, self: View, k: int, dim: int, keepdim: bool) -> Pair:
    rows = _rows(p, self, wrap_dim(dim, self.ndim))
    require(1 <= k <= rows.sizes[1], "k is out of range")
    require(self.dtype != torch.bool, "bool has no kthvalue")
    require(not any(p.aliases.values()), "a destination is the input")
    return _reduced(ranked(p, rows, k - 1), self, dim, keepdim)


@planner("median.dim")
def median_along(p: Builder, self: View, dim: int, keepdim: bool, skips_nan: bool = False) -> Pair:
    rows = _rows(p, self, wrap_dim(dim, self.ndim))
    require(rows.sizes[1], "the dimension is empty")
    require(self.dtype != torch.bool, "bool has no median")
    rows = contiguous(p, rows)
    return _reduced(ranked(p, rows, _median_rank(p, rows, skips_nan)), self, dim, keepdim)


def _median_rank(p: Builder, rows: View, skips_nan: bool) -> View | int:
    """Of the lower median. NaNs, which sort last, are either left out or make the first of them the result."""
    length = rows.sizes[1]
    if not rows.dtype.is_floating_point or not rows.numel:
        return (length - 1) // 2
    ranks = p.empty((rows.sizes[0], 1), torch.int64)
    count = Field("count", "0", torch.int32 if length < 1 << 31 else torch.int64)
    numbers = Reducer((count,), "a.count += x == x;", "a.count += b.count;", vectors=False)
    report = "middle = a.count < total && !skips_nan ? a.count : ((a.count ? a.count : total) - 1) >> 1;"
    reduce_elements(
        p, numbers, rows.dtype, [1], {"x": rows}, {"middle": ranks}, report, total=length, skips_nan=int(skips_nan)
    )
    return ranks


@planner("nanmedian.dim")
def nanmedian_along(p: Builder, self: View, dim: int, keepdim: bool) -> Pair:
    return median_along(p, self, dim, keepdim, skips_nan=True)


@planner("median")
def median(p: Builder, self: View, skips_nan: bool = False) -> View:
    if not self.numel:
        return copy(p, p.empty((), self.dtype), fill(p, p.empty((), torch.float32), math.nan))
    return median_along(p, reshape(p, self, [self.numel]), 0, False, skips_nan)[0]


@planner("nanmedian")
def nanmedian(p: Builder, self: View) -> View:
    return median(p, self, skips_nan=True)


@planner("mode")
def mode(p: Builder, self: View, dim: int, keepdim: bool) -> Pair:
    """The smallest of the most frequent values, and its last position."""
    rows = _rows(p, self, wrap_dim(dim, self.ndim))
    require(rows.sizes[1], "the dimension is empty")
    ordered, positions = sort_rows(p, rows)
    earlier_equals = p.empty(rows.sizes, torch.int32 if rows.sizes[1] < 1 << 31 else torch.int64)
    kernel = Kernel("ops/ordering/run_lengths.cl")
    p.launch_each(kernel, rows.numel, sorted=ordered, length=Divisor(rows.sizes[1]), out=earlier_equals)
    _, best = sort_rows(p, earlier_equals, descending=True, keep=1)
    return _reduced(
        tuple(gather(p, elements_along(tensor, 1, best)) for tensor in (ordered, positions)), self, dim, keepdim
    )


def _rows(p: Builder, self: View, dim: int) -> View:
    """A matrix whose rows run along `dim`."""
    moved = self.movedim(dim, -1) if self.ndim else self.unsqueeze(0)
    return reshape(p, moved, (math.prod(moved.sizes[:-1]), moved.sizes[-1]))


def _unflatten(rows: View, self: View, dim: int) -> View:
    """Undoes `_rows`, for rows of any length."""
    if not self.ndim:
        return rows.view(())
    return rows.view((*self.sizes[:dim], *self.sizes[dim + 1 :], rows.sizes[1])).movedim(-1, dim)


def _reduced(results: Pair, self: View, dim: int, keepdim: bool) -> Pair:
    dim = wrap_dim(dim, self.ndim)
    kept = (1,) if keepdim and self.ndim else ()
    return tuple(result.view(self.sizes[:dim] + kept + self.sizes[dim + 1 :]) for result in results)
