"""A sparse tensor as a list of entries, whatever its layout."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.indexing.checks import INDEX_DTYPES
from torch_ocl.plan import Builder, Declined, Failure, Kernel, View, decomposition, require
from torch_ocl.runtime.launcher import run

aten = torch.ops.aten

BAD_INDEX = Failure("an index of a sparse tensor is out of range")
BAD_STARTS = Failure("a sparse tensor's compressed indices must rise from 0 to its number of entries", False)


def is_dense(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def compressed_parts(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where each row starts, each entry's column, and the values. For CSC, rows and columns change places."""
    if x.layout not in (torch.sparse_csr, torch.sparse_csc) or x.ndim != 2 + x.dense_dim():
        raise Declined("batched and blocked sparse layouts have no kernels")
    is_csr = x.layout == torch.sparse_csr
    starts, plain = (x.crow_indices(), x.col_indices()) if is_csr else (x.ccol_indices(), x.row_indices())
    values = x.values()
    # PyTorch builds a tensor from any parts, and its own kernels would read out of bounds.
    is_whole = starts.shape == (x.size(0 if is_csr else 1) + 1,) and values.shape == (*plain.shape, *x.shape[2:])
    if not is_whole or plain.ndim != 1 or starts.dtype not in INDEX_DTYPES or plain.dtype not in INDEX_DTYPES:
        raise RuntimeError(f"The indices and values do not make a {x.layout} tensor of size {list(x.shape)}")
    return starts, plain, values


def entries(x: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and values, as COO has them."""
    if x.is_sparse:
        return x._indices(), x._values()
    starts, plain, values = compressed_parts(x)
    return expand_starts(starts, plain, out_int32=False, transpose=x.layout == torch.sparse_csc), values


def coo(indices: Tensor, values: Tensor, sizes: Sequence[int], is_coalesced: bool) -> Tensor:
    options = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device}
    return aten._sparse_coo_tensor_with_dims_and_tensors(
        len(indices), values.ndim - 1, sizes, indices, values, **options, is_coalesced=is_coalesced
    )


def compressed(starts: Tensor, plain: Tensor, values: Tensor, sizes: Sequence[int], layout: torch.layout) -> Tensor:
    return torch.sparse_compressed_tensor(
        starts, plain, values, list(sizes), layout=layout, device=values.device, check_invariants=False
    )


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """A new tensor with the pattern of `x`."""
    if x.is_sparse:
        return coo(x._indices().clone(), values, x.shape, x.is_coalesced())
    starts, plain, _ = compressed_parts(x)
    return compressed(starts.clone(), plain.clone(), values, x.shape, x.layout)


def positions(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Each entry's place in a contiguous tensor of the first `sizes`. An index out of range fails, and gives -1."""
    if not indices.numel():
        return indices.new_zeros(indices.size(1))
    return run(sparse_positions, indices, tuple(sizes[: len(indices)]))


def slices(dense: Tensor, sparse_dim: int) -> Tensor:
    """What `positions` number."""
    return dense.reshape(math.prod(dense.shape[:sparse_dim]), *dense.shape[sparse_dim:])


def sparse_positions(p: Builder, indices: View, sizes: tuple[int, ...]) -> View:
    out = p.empty(indices.sizes[1:], torch.int64)
    kernel = Kernel("ops/sparse/positions.cl")
    p.launch_each(kernel, out.numel, out=out, indices=indices, strides=indices.strides, sizes=sizes, failure=BAD_INDEX)
    return out


@decomposition("_convert_indices_from_csr_to_coo")
def expand_starts(starts: Tensor, plain: Tensor, *, out_int32: bool, transpose: bool) -> Tensor:
    if starts.ndim != 1 or plain.ndim != 1 or starts.dtype not in INDEX_DTYPES:
        raise Declined("only vectors of int32 or int64 have a kernel")
    require(len(starts), "there are no compressed indices")
    rows = run(rows_of_entries, starts, len(plain), torch.int32 if out_int32 else torch.int64)
    pair = [rows, plain.to(rows.dtype)]
    return torch.stack(pair[::-1] if transpose else pair)


def rows_of_entries(p: Builder, starts: View, count: int, dtype: torch.dtype) -> View:
    out, rows = p.empty([count], dtype), starts.numel - 1
    if count:
        arguments = {"starts": contiguous(p, starts), "rows": rows, "entries": count, "failure": BAD_STARTS}
        p.launch_each(Kernel("ops/sparse/rows_of_entries.cl"), max(count, rows), out=out, **arguments)
    return out


@decomposition("_validate_compressed_sparse_indices")
def validate(is_crow: bool, starts: Tensor, plain: Tensor, rows: int, columns: int, count: int) -> None:
    if not starts.numel():
        return
    is_valid = (starts[..., 0] == 0).all() & (starts[..., -1] == count).all() & (starts.diff() >= 0).all()
    if count:
        numbers = torch.arange(count, dtype=starts.dtype, device=starts.device).expand(plain.shape)
        row = torch.searchsorted(starts.contiguous(), numbers.contiguous(), right=True)
        is_valid &= ((plain >= 0) & (plain < columns)).all() & ((plain.diff() > 0) | (row.diff() > 0)).all()
    require(is_valid.item(), "the compressed or plain indices are wrong")
