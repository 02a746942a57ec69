"""Coalescing, and conversion between dense, COO, CSR and CSC."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ocl.ops.sparse.entries import compressed, coo, entries, is_dense, positions, slices
from torch_ocl.plan import Declined, require, routine, sparse_routine


@sparse_routine("_coalesce")
def coalesce(x: Tensor) -> Tensor:
    indices, values = entries(x)
    if len(values) < 2:
        return coo(indices.clone(), values.clone(), x.shape, True)
    places, order = positions(indices, x.shape).sort(stable=True)
    is_first = torch.cat([places.new_ones(1, dtype=torch.bool), places[1:] != places[:-1]])
    firsts = order.masked_select(is_first)
    sums = values.index_select(0, order)
    if len(firsts) < len(order):
        sums = values.new_zeros(len(firsts), *values.shape[1:]).index_add_(0, is_first.cumsum(0) - 1, sums)
    return coo(indices.index_select(1, firsts), sums, x.shape, True)


@sparse_routine("_to_dense")
def to_dense(x: Tensor, dtype: torch.dtype | None, masked_grad: bool | None) -> Tensor:
    require(dtype is None, "to_dense takes no dtype for a sparse tensor")
    indices, values = entries(x)
    dense = values.new_zeros(x.shape)
    slices(dense, len(indices)).index_add_(0, positions(indices, x.shape), values)
    return dense


@routine("_to_sparse.sparse_dim")
def from_dense(x: Tensor, sparse_dim: int) -> Tensor:
    require(min(x.ndim, 1) <= sparse_dim <= x.ndim, "sparse_dim is out of range")
    is_kept = (x != 0).flatten(sparse_dim).any(-1) if sparse_dim < x.ndim else x != 0
    indices = is_kept.nonzero().t().contiguous()
    return coo(indices, slices(x, sparse_dim).index_select(0, positions(indices, x.shape)), x.shape, True)


@routine("_to_sparse")
@sparse_routine("_to_sparse")
def convert(
    x: Tensor, *, layout: torch.layout | None, blocksize: Sequence[int] | None, dense_dim: int | None
) -> Tensor:
    layout = layout or torch.sparse_coo
    if blocksize is not None or layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        raise Declined("blocked sparse layouts have no kernels")
    require(layout != x.layout and (dense_dim is None or is_dense(x)), "the layout or dense_dim is wrong")
    if layout != torch.sparse_coo:
        return _compress(layout, x, dense_dim)
    if is_dense(x):
        return from_dense(x, x.ndim - (dense_dim or 0))
    indices, values = entries(x)
    return coo(indices, values.clone(), x.shape, x.layout == torch.sparse_csr or len(values) < 2)


def _compress(layout: torch.layout, x: Tensor, dense_dim: int | None) -> Tensor:
    require(layout != x.layout and (dense_dim is None or is_dense(x)), "the layout or dense_dim is wrong")
    if x.ndim - ((dense_dim or 0) if is_dense(x) else x.dense_dim()) != 2:
        raise Declined("batched sparse layouts have no kernels")
    source = from_dense(x, 2) if is_dense(x) else x
    indices, values = entries(source)
    is_csr = layout == torch.sparse_csr
    sizes = x.shape if is_csr else (x.size(1), x.size(0), *x.shape[2:])
    is_sorted = is_csr and source.is_sparse and source.is_coalesced()
    indices, values = entries(coo(indices if is_csr else indices.flip(0), values, sizes, is_sorted).coalesce())
    positions(indices, sizes)  # compressing would hide a bad row
    is_narrow = not source.is_sparse and (x.row_indices() if is_csr else x.col_indices()).dtype == torch.int32
    starts = torch._convert_indices_from_coo_to_csr(indices[0], sizes[0], out_int32=is_narrow)
    return compressed(starts, indices[1].to(starts.dtype, copy=True), values.clone(), x.shape, layout)


for _name, _layout in (("_to_sparse_csr", torch.sparse_csr), ("_to_sparse_csc", torch.sparse_csc)):
    routine(_name)(sparse_routine(_name)(functools.partial(_compress, _layout)))
