"""Writes through one index tensor: scatter by element, the index_* ops by slice, and put."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from torch_ocl.kernels import indexed
from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.copy import copy, fill, reshape, to_dtype, updatable, zeros
from torch_ocl.kernels.indexed import Selection, elements_along, scatter, slices_along
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.ops.indexing.checks import at_least_1d, check_element_index, check_vector_index, forbid_overlap
from torch_ocl.plan import Builder, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, wrap_dim

_COMBINES = {"sum": indexed.SUM, "prod": indexed.PRODUCT, "amax": indexed.MAXIMUM, "amin": indexed.MINIMUM}
_SYNONYMS = {"max": "amax", "min": "amin"}


@planner("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter_(
    p: Builder, self: View, dim: int, index: View, source: View | Scalar, *, reduce: str | None = None
) -> View:
    combines = {None: indexed.ASSIGN, "add": indexed.SUM, "multiply": indexed.PRODUCT}
    require(reduce in combines, "the reduction must be add or multiply")
    out = _updatable_contiguous(p, self)
    if operands := _by_element(p, out, dim, index, source):
        scatter(p, *operands, combines[reduce])
    return out


@planner("scatter_add")
def scatter_add(p: Builder, self: View, dim: int, index: View, source: View) -> View:
    return scatter_(p, self, dim, index, source, reduce="add")


@planner("scatter_reduce.two")
def scatter_reduce(
    p: Builder, self: View, dim: int, index: View, source: View, reduce: str, *, include_self: bool
) -> View:
    reduce = _SYNONYMS.get(reduce, reduce)
    require(reduce in (*_COMBINES, "mean"), "the reduction is unknown")
    out = _updatable_contiguous(p, self)
    if operands := _by_element(p, out, dim, index, source):
        selection, source = operands
        if reduce == "mean":
            select = partial(elements_along, dim=wrap_dim(dim, out.ndim), index=selection.index)
            _average(p, selection.table, select, source, selection.table.sizes, include_self)
        else:
            _reduce(p, selection, source, reduce, include_self)
    return out


@planner("index_add")
def index_add(p: Builder, self: View, dim: int, index: View, source: View, *, alpha: Scalar) -> View:
    out = _updatable_contiguous(p, self)
    selection, source = _by_slice(p, out, dim, index, source)
    if not alpha.equals(1):
        p.check_fits(alpha, self.dtype)
        scaled = p.empty_like(source, compute_dtype(source.dtype))
        inputs: dict[str, View | Scalar] = {"a": source, "alpha": alpha}
        if self.dtype.is_complex:
            map_complex(p, "out = multiply(a, alpha);", self.dtype, {"out": scaled}, inputs)
        else:
            map_elements(p, "out = a * alpha;", self.dtype, {"out": scaled}, inputs, vectors=True)
        source = scaled
    scatter(p, selection, source, indexed.SUM)
    return out


@planner("index_reduce")
def index_reduce(
    p: Builder, self: View, dim: int, index: View, source: View, reduce: str, *, include_self: bool
) -> View:
    require(reduce in ("prod", "mean", "amax", "amin"), "the reduction must be prod, mean, amax or amin")
    out = _updatable_contiguous(p, self)
    selection, source = _by_slice(p, out, dim, index, source)
    if reduce == "mean":
        dim = wrap_dim(dim, out.ndim)
        count_sizes = tuple(size if axis == dim else 1 for axis, size in enumerate(selection.table.sizes))
        select = partial(slices_along, dim=dim, index=at_least_1d(index))
        _average(p, selection.table, select, source, count_sizes, include_self)
    else:
        _reduce(p, selection, source, reduce, include_self)
    return out


@planner("index_copy")
def index_copy(p: Builder, self: View, dim: int, index: View, source: View) -> View:
    require(index.dtype == torch.int64, "the index must be int64")
    out = _updatable_contiguous(p, self)
    scatter(p, *_by_slice(p, at_least_1d(out), dim, index, at_least_1d(source)))
    return out


@planner("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(p: Builder, self: View, dim: int, index: View, value: View | Scalar) -> View:
    check_vector_index(index, (torch.int64,))
    require(value.ndim == 0, "the value must have no dimensions")
    require(self.dtype.is_complex or not value.dtype.is_complex, "the value is complex")
    forbid_overlap(p, index)
    out = updatable(p, self)
    selection = slices_along(at_least_1d(out), wrap_dim(dim, self.ndim), at_least_1d(index))
    scatter(p, replace(selection, wraps=True), _as_tensor(p, value, self.dtype))
    return out


@planner("put")
def put(p: Builder, self: View, index: View, source: View, accumulate: bool) -> View:
    require(index.dtype == torch.int64, "the index must be int64")
    require((source.dtype, source.numel) == (self.dtype, index.numel), "the source does not match")
    forbid_overlap(p, index, source)
    out = updatable(p, self)
    flat = reshape(p, out, [out.numel])
    selection = replace(slices_along(flat, 0, index), wraps=True)
    scatter(p, selection, reshape(p, source, index.sizes), indexed.SUM if accumulate else indexed.ASSIGN)
    return out if flat.memory == out.memory else copy(p, out, flat.view(out.sizes))


def _updatable_contiguous(p: Builder, self: View) -> View:
    """As `updatable`, for the ops whose new results are contiguous whatever the input's strides."""
    return updatable(p, self) if self in p.destinations else copy(p, p.empty(self.sizes, self.dtype), self)


def _as_tensor(p: Builder, value: View | Scalar, dtype: torch.dtype) -> View:
    if isinstance(value, View):
        return copy(p, p.empty((), dtype), value)
    p.check_fits(value, dtype)
    return fill(p, p.empty((), dtype), value)


def _by_element(p: Builder, out: View, dim: int, index: View, source: View | Scalar) -> tuple[Selection, View] | None:
    """None for an empty index, whose dtype and sizes PyTorch does not check."""
    out, index, dim = at_least_1d(out), at_least_1d(index), wrap_dim(dim, out.ndim)
    require(isinstance(source, Scalar) or source.dtype == out.dtype, "the source has another dtype")
    if not index.numel:
        return None
    check_element_index(out, dim, index)
    forbid_overlap(p, index)
    if isinstance(source, Scalar):
        return elements_along(out, dim, index), _as_tensor(p, source, out.dtype)
    forbid_overlap(p, source)
    source = at_least_1d(source)
    require(source.ndim == index.ndim, "the index must have the source's number of dimensions")
    require(all(map(int.__le__, index.sizes, source.sizes)), "the index is larger than the source")
    return elements_along(out, dim, index), source.as_strided(index.sizes, source.strides)


def _by_slice(p: Builder, out: View, dim: int, index: View, source: View) -> tuple[Selection, View]:
    check_vector_index(index)
    forbid_overlap(p, index, source)
    selection = slices_along(at_least_1d(out), wrap_dim(dim, out.ndim), at_least_1d(index))
    require(source.dtype == out.dtype, "the source has another dtype")
    require(source.ndim == out.ndim and at_least_1d(source).sizes == selection.sizes, "the source has the wrong sizes")
    return selection, at_least_1d(source)


def _reduce(p: Builder, selection: Selection, source: View, reduce: str, include_self: bool) -> None:
    if not include_self:
        dtype = selection.table.dtype
        scatter(p, selection, fill(p, p.empty((), dtype), _identity(reduce, dtype)))
    scatter(p, selection, source, _COMBINES[reduce])


def _identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype == torch.bool:
        return reduce == "amin"
    if dtype.is_floating_point or dtype.is_complex:
        return math.inf if reduce == "amin" else -math.inf
    return torch.iinfo(dtype).max if reduce == "amin" else torch.iinfo(dtype).min


def _average(
    p: Builder, out: View, select: Callable[[View], Selection], source: View, count_sizes: Shape, include_self: bool
) -> None:
    require(out.dtype != torch.bool, "bool has no mean")
    sums = to_dtype(p, out, compute_dtype(out.dtype))
    _reduce(p, select(sums), source, "sum", include_self)
    counts = zeros(p, count_sizes, torch.int32)
    scatter(p, select(counts), fill(p, p.empty((), torch.int32), 1), indexed.SUM)
    floor = "" if sums.dtype.is_floating_point else " - (sum % terms < 0)"
    code = f"const int terms = max(1, (int)(hits + own)); out = sum / terms{floor};"
    inputs = {"sum": sums, "hits": counts}
    map_elements(p, code, sums.dtype, {"out": out}, inputs, own_type=["hits"], own=int(include_self))
