"""A sparse matrix times a dense one. Every layout is first put in order of rows, as CSR has it."""

import torch
from torch import Tensor

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.ops.sparse.entries import (
    BAD_INDEX,
    BAD_STARTS,
    compressed_parts,
    entries,
    is_dense,
    positions,
    with_values,
)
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
    addend = None if addend is None else addend.resolve_neg()
    return run(sparse_product, *_by_rows(a), b.resolve_neg(), addend, *_factors(b, beta, alpha))


def _factors(like: Tensor, *numbers: float) -> list[Tensor]:
    """As tensors, they are launch arguments and make no new plan."""
    dtype = torch.float64 if like.is_floating_point() else torch.int64
    return [torch.tensor(number, dtype=dtype, device="cpu") for number in numbers]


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
    width = _vector_width(p, dense)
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


@sparse_routine("sparse_sampled_addmm")
def sampled_addmm(pattern: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    """A dense product at the pattern's entries alone, which is also a sparse factor's gradient."""
    require(pattern.layout == torch.sparse_csr and is_dense(a) and is_dense(b), "expected CSR and two dense tensors")
    if not pattern.ndim == a.ndim == b.ndim == 2 or not a.is_floating_point():
        raise Declined("only single real matrices have a kernel")
    require(pattern.shape == (a.size(0), b.size(1)) and a.size(1) == b.size(0), "the matrices' sizes do not match")
    require(pattern.dtype == a.dtype == b.dtype, "the dtypes differ")
    indices, values = entries(pattern)
    if not (a.numel() and b.numel()):
        return with_values(pattern, values * beta if beta else torch.zeros_like(values))
    operands = indices, values if beta else None, a.resolve_neg(), b.resolve_neg().t()
    return with_values(pattern, run(sampled_product, *operands, *_factors(a, beta, alpha)))


def sampled_product(
    p: Builder, indices: View, addend: View | None, a: View, b: View, beta: Scalar, alpha: Scalar
) -> View:
    out = p.empty(indices.sizes[1:], a.dtype)
    if out.numel:
        p.launch_each(
            Kernel("ops/sparse/sampled_product.cl", width=_vector_width(p, a), is_long=True),
            out.numel,
            out=out,
            indices=contiguous(p, indices),
            addend=addend and contiguous(p, addend),
            a=_aligned(p, a),
            b=_aligned(p, b),
            columns=b.sizes[0],
            depth=a.sizes[1],
            alpha=Number(alpha, a.dtype),
            beta=Number(beta, a.dtype),
            bad_index=BAD_INDEX,
        )
    return out


def _vector_width(p: Builder, matrix: View) -> int:
    widths = (16 // matrix.dtype.itemsize, 2, 1) if p.device.is_gpu else (16, 8, 4, 1)
    return next(width for width in widths if matrix.sizes[1] % width == 0)


def _aligned(p: Builder, matrix: View) -> View:
    is_ready = matrix.is_contiguous and (matrix.alignment == 16 or not p.device.is_gpu)
    return matrix if is_ready else copy(p, p.empty(matrix.sizes, matrix.dtype), matrix)
