"""A sparse matrix times a dense one. Every layout is first put in order of rows, as CSR has it."""

import torch
from torch import Tensor

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.ops.sparse.entries import BAD_INDEX, BAD_STARTS, compressed_parts, entries, is_dense, positions
from torch_ocl.plan import Builder, Declined, Divisor, Kernel, Number, Scalar, View, require, sparse_routine
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.runtime.launcher import run

PIECE = 256  # entries; the whole pieces within a long row are summed by work-items of their own


@sparse_routine("addmm")
def addmm(addend: Tensor | None, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    if is_dense(a) == is_dense(b) or addend is not None and not is_dense(addend):
        raise Declined("only a product of one sparse and one dense matrix has a kernel")
    require(a.ndim == b.ndim == 2 and a.size(1) == b.size(0), "the matrices' sizes do not match")
    require(a.dtype == b.dtype and (addend is None or addend.dtype == a.dtype), "the dtypes differ")
    if a.is_complex() or a.dtype == torch.bool or isinstance(alpha, complex) or isinstance(beta, complex):
        raise Declined("sparse products of complex numbers and of booleans have no kernel")
    if addend is not None:
        addend = addend.expand(a.size(0), b.size(1))
    if is_dense(a):
        return _product(None if addend is None else addend.t(), b.t(), a.t(), beta, alpha).t().contiguous()
    return _product(addend, a, b, beta, alpha)


@sparse_routine("mm")
def mm(a: Tensor, b: Tensor) -> Tensor:
    return addmm(None, a, b, beta=0, alpha=1)


@sparse_routine("mv")
def mv(a: Tensor, x: Tensor) -> Tensor:
    require(is_dense(x) and x.ndim == 1, "expected a dense vector")
    return mm(a, x[:, None])[:, 0]


@sparse_routine("addmv")
def addmv(addend: Tensor, a: Tensor, x: Tensor, *, beta: float, alpha: float) -> Tensor:
    require(is_dense(x) and is_dense(addend) and x.ndim == 1 and addend.ndim <= 1, "expected dense vectors")
    return addmm(addend.reshape(-1, 1), a, x[:, None], beta=beta, alpha=alpha)[:, 0]


def _product(addend: Tensor | None, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    require(a.dense_dim() == 0, "the sparse matrix has a dense dimension")
    addend = addend if beta else None
    if a._nnz() and 0 in a.shape:
        raise IndexError(BAD_INDEX.message)
    if not a._nnz() or not b.numel():
        zeros = b.new_zeros(a.size(0), b.size(1))
        return zeros if addend is None else zeros.add_(addend, alpha=beta if b.is_floating_point() else int(beta))
    # As tensors, they are launch arguments and make no new plan.
    dtype = torch.float64 if b.is_floating_point() else torch.int64
    factors = [torch.tensor(factor, dtype=dtype, device="cpu") for factor in (beta, alpha)]
    addend = None if addend is None else addend.resolve_neg()
    return run(sparse_product, *_by_rows(a), b.resolve_neg(), addend, *factors)


def _by_rows(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Duplicates stay: a product adds them anyway, and finding them would wait for the device."""
    if a.layout == torch.sparse_csr:
        return compressed_parts(a)
    indices, values = entries(a)
    rows, columns = positions(indices[:1], a.shape), indices[1]
    if not (a.is_sparse and a.is_coalesced()):
        rows, order = rows.to(torch.int32 if a.size(0) < 1 << 31 else torch.int64).sort(stable=True)
        columns, values = columns.index_select(0, order), values.index_select(0, order)
    return torch._convert_indices_from_coo_to_csr(rows, a.size(0)), columns, values


def sparse_product(
    p: Builder, starts: View, columns: View, values: View, dense: View, addend: View | None, beta: Scalar, alpha: Scalar
) -> View:
    rows, length = starts.numel - 1, dense.sizes[1]
    out = p.empty((rows, length), dense.dtype)
    widths = (16 // dense.dtype.itemsize, 2, 1) if p.device.is_gpu else (16, 8, 4, 1)
    width = next(width for width in widths if length % width == 0)
    vectors, pieces = length // width, values.numel // PIECE
    partials = p.empty((pieces, length), compute_dtype(dense.dtype)) if pieces else None
    arguments = {
        "starts": contiguous(p, starts),
        "columns": contiguous(p, columns),
        "values": contiguous(p, values),
        "dense": _aligned(p, dense),
        "partials": partials,
        "rows": rows,
        "entries": values.numel,
        "depth": dense.sizes[0],
        "length": length,
        "vectors": Divisor(vectors),
        "bad_index": BAD_INDEX,
    }
    is_long = dense.dtype.is_floating_point
    kernel = Kernel("ops/sparse/product.cl", width=width, piece=PIECE, is_long=is_long)
    p.launch_each(kernel, pieces * vectors, writes=["partials"], out=None, **arguments)
    p.launch_each(
        kernel,
        rows * vectors,
        out=out,
        addend=addend and _aligned(p, addend),
        alpha=Number(alpha, dense.dtype),
        beta=Number(beta, dense.dtype),
        bad_starts=BAD_STARTS,
        **arguments,
    )
    return out


def _aligned(p: Builder, matrix: View) -> View:
    is_ready = matrix.is_contiguous and (matrix.alignment == 16 or not p.device.is_gpu)
    return matrix if is_ready else copy(p, p.empty(matrix.sizes, matrix.dtype), matrix)
