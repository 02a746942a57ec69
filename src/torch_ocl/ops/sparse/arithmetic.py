"""Sums, scaling and masks: what sparse gradients and their optimizers need."""

import math

import torch
from torch import Tensor

from torch_ocl.ops.sparse.entries import coo, entries, is_dense, positions, slices, with_values
from torch_ocl.plan import Declined, require, sparse_routine
from torch_ocl.runtime.torch_internals import sparse_values

Operand = Tensor | complex  # PyTorch passes a Python number as it was written


@sparse_routine("add.Tensor")
def add(x: Tensor, y: Tensor, *, alpha: float) -> Tensor:
    _check_terms(x, y)
    dtype = torch.result_type(x, y)
    if is_dense(x):
        return add_(x.to(dtype, memory_format=torch.contiguous_format, copy=True), y, alpha=alpha)
    if not (x.is_sparse and y.is_sparse):
        raise Declined("sums of compressed sparse tensors have no kernel")
    require(x.sparse_dim() == y.sparse_dim() or not x._nnz() or not y._nnz(), "the sparse dimensions differ")
    scaled = _scaled(y._values().to(dtype), alpha)
    if not y._nnz():
        return with_values(x, x._values().to(dtype, copy=True))
    if not x._nnz():
        return with_values(y, scaled.clone())
    indices = torch.cat([x._indices(), y._indices()], 1)
    total = coo(indices, torch.cat([x._values().to(dtype), scaled]), x.shape, False)
    # Duplicates may wait, since finding them waits for the device, but a running sum must not grow for ever.
    is_crowded = total._nnz() > math.prod(x.shape[: x.sparse_dim()])
    return total.coalesce() if is_crowded or x.is_coalesced() and y.is_coalesced() else total


@sparse_routine("add_.Tensor")
def add_(x: Tensor, y: Tensor, *, alpha: float) -> Tensor:
    """On a dense tensor, it touches only the entries of `y`."""
    _check_terms(x, y)
    dtype = torch.result_type(x, y)
    require(torch.can_cast(dtype, x.dtype), "the result cannot be cast to the destination")
    if not is_dense(x):
        total = add(x, y, alpha=alpha).to(x.dtype)
        return x.sparse_resize_and_clear_(x.shape, total.sparse_dim(), total.dense_dim()).copy_(total)
    indices, values = entries(y)
    total = x.to(dtype).contiguous()
    slices(total, len(indices)).index_add_(0, positions(indices, x.shape), _scaled(values.to(dtype), alpha))
    return x if total is x else x.copy_(total)


@sparse_routine("sub.Tensor")
def sub(x: Tensor, y: Tensor, *, alpha: float) -> Tensor:
    _check_difference(x, y)
    return add(x, y, alpha=-alpha)


@sparse_routine("sub_.Tensor")
def sub_(x: Tensor, y: Tensor, *, alpha: float) -> Tensor:
    _check_difference(x, y)
    return add_(x, y, alpha=-alpha)


def _check_terms(x: Tensor, y: Operand) -> None:
    if not isinstance(y, Tensor) or is_dense(y) or x.shape != y.shape:
        raise Declined("only a sparse tensor of the same size can be added")


def _check_difference(x: Tensor, y: Tensor) -> None:
    _check_terms(x, y)
    require(y.is_sparse and torch.bool not in (x.dtype, y.dtype), "only COO tensors of numbers can be subtracted")


def _scaled(values: Tensor, alpha: float) -> Tensor:
    if alpha == 1:
        return values
    require(torch.result_type(values, alpha) == values.dtype, "alpha does not suit the dtype")
    return values * alpha


@sparse_routine("mul.Tensor", "mul.Scalar")
def mul(x: Tensor, y: Operand) -> Tensor:
    if (is_dense(x) or _is_number(x)) and isinstance(y, Tensor):
        x, y = y, x
    if _is_number(y):
        return with_values(x, sparse_values(x) * y)
    if not (isinstance(y, Tensor) and is_dense(y) and y.shape == x.shape):
        raise Declined("only a number or a dense tensor of the same size can multiply a sparse one")
    return with_values(x, sparse_values(x) * _at_entries(y, x))


@sparse_routine("mul_.Tensor", "mul_.Scalar")
def mul_(x: Tensor, y: Operand) -> Tensor:
    if is_dense(x) or not _is_number(y):
        raise Declined("only a number can multiply a sparse tensor in place")
    sparse_values(x).mul_(y)
    return x


@sparse_routine("div.Tensor")
def div(x: Tensor, y: Operand) -> Tensor:
    require(x.is_sparse and _is_number(y), "only a number can divide, and only a COO tensor")
    return with_values(x, x._values() / y)


def _is_number(value: Operand) -> bool:
    return not isinstance(value, Tensor) or is_dense(value) and value.ndim == 0


@sparse_routine("sparse_mask")
def sparse_mask(x: Tensor, mask: Tensor) -> Tensor:
    require(x.shape == mask.shape and not is_dense(mask), "expected a sparse mask of the same size")
    if is_dense(x):
        return with_values(mask, _at_entries(x, mask))
    if x.layout != mask.layout or x.sparse_dim() != mask.sparse_dim():
        raise Declined("a sparse tensor's mask must have its layout and sparse dimensions")
    indices, values = entries(x.to_sparse().coalesce())
    wanted = positions(entries(mask)[0], x.shape)
    # A last entry, of zero, stands for all that are missing.
    places = torch.cat([positions(indices, x.shape), wanted.new_full([1], torch.iinfo(torch.int64).max)])
    found = torch.searchsorted(places, wanted)
    values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    return with_values(mask, values.index_select(0, found.where(places[found] == wanted, len(places) - 1)))


def _at_entries(dense: Tensor, pattern: Tensor) -> Tensor:
    indices, _ = entries(pattern)
    return slices(dense, len(indices)).index_select(0, positions(indices, dense.shape))
