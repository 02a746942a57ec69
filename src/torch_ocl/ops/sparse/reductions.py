"""`torch.sparse.mm` with `reduce`: the sum, mean, largest or smallest of each row's terms."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.sparse.entries import BAD_INDEX, BAD_STARTS, compressed_parts, is_dense, with_values
from torch_ocl.ops.sparse.products import mm, sampled_addmm
from torch_ocl.plan import Builder, Divisor, Kernel, View, require, sparse_routine
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.runtime.launcher import run

_IS_LARGEST = {"amax": True, "max": True, "amin": False, "min": False}


@sparse_routine("_sparse_mm_reduce_impl")
def reduce_products(a: Tensor, b: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """The second result has each extreme's entry, where a gradient will need it."""
    starts, columns, values = _parts(a, b, reduce)
    nothing = columns.new_empty(0)
    if reduce == "mean":
        wide = compute_dtype(b.dtype)
        return (mm(a.to(wide), b.to(wide)) / _lengths(starts)).to(b.dtype), nothing
    if reduce == "sum" or not len(values):
        return mm(a, b), nothing
    out, chosen = run(extreme_products, starts, columns, values, b.resolve_neg(), _IS_LARGEST[reduce])
    return out, chosen if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad) else nothing


@sparse_routine("_sparse_mm_reduce_impl_backward")
def reduce_products_backward(
    a: Tensor, grad: Tensor, b: Tensor, reduce: str, chosen: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    starts, columns, values = _parts(a, b, reduce)
    require(is_dense(grad) and grad.shape == (a.size(0), b.size(1)) and grad.dtype == b.dtype, "a wrong gradient")
    if reduce not in _IS_LARGEST or not len(values):
        grad = grad / _lengths(starts) if reduce == "mean" else grad
        of_a = sampled_addmm(a, grad, b.t(), beta=0, alpha=1) if wanted[0] else None
        return of_a, mm(a.t(), grad) if wanted[1] else None
    require(chosen.shape == grad.shape, "the forward pass did not keep its choices")
    # A spare entry, in a spare row of `b`, takes the gradient of the results that chose none.
    chosen = chosen.long()
    rows = torch.constant_pad_nd(columns.long(), (0, 1), len(b)).take(chosen)
    padded_values, padded_b = torch.constant_pad_nd(values, (0, 1)), torch.constant_pad_nd(b, (0, 0, 0, 1))
    of_a = of_b = None
    if wanted[0]:
        shares = (grad * padded_b.gather(0, rows)).flatten()
        of_a = with_values(a, torch.zeros_like(padded_values).index_add_(0, chosen.flatten(), shares)[:-1])
    if wanted[1]:
        of_b = torch.zeros_like(padded_b).scatter_add_(0, rows, grad * padded_values.take(chosen))[:-1]
    return of_a, of_b


def _parts(a: Tensor, b: Tensor, reduce: str) -> tuple[Tensor, Tensor, Tensor]:
    require(a.layout == torch.sparse_csr and not a.dense_dim() and is_dense(b), "expected CSR and a dense tensor")
    require(a.ndim == b.ndim == 2 and a.size(1) == b.size(0), "the matrices' sizes do not match")
    require(a.dtype == b.dtype and b.is_floating_point(), "expected floats of one dtype")
    require(reduce in ("sum", "mean", *_IS_LARGEST), "an unknown reduction")
    return compressed_parts(a)


def _lengths(starts: Tensor) -> Tensor:
    return starts.diff().clamp(min=1)[:, None]


def extreme_products(
    p: Builder, starts: View, columns: View, values: View, dense: View, is_largest: bool
) -> tuple[View, View]:
    rows, length = starts.numel - 1, dense.sizes[1]
    out, chosen = p.empty((rows, length), dense.dtype), p.empty((rows, length), columns.dtype)
    if out.numel:
        p.launch_each(
            Kernel("ops/sparse/extreme_product.cl", is_largest=is_largest),
            out.numel,
            writes=["out", "chosen"],
            out=out,
            chosen=chosen,
            starts=contiguous(p, starts),
            columns=contiguous(p, columns),
            values=contiguous(p, values),
            dense=contiguous(p, dense),
            rows=rows,
            entries=values.numel,
            depth=dense.sizes[0],
            length=Divisor(length),
            bad_index=BAD_INDEX,
            bad_starts=BAD_STARTS,
        )
    return out, chosen
