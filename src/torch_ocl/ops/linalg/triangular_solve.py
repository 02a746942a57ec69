"""Triangular systems, by substitution within blocks on the diagonal and matrix products between them."""

import math
from dataclasses import replace

import torch

from torch_ocl import gemm
from torch_ocl.kernels.copy import copy, reshape
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner, require
from torch_ocl.plan.layout import broadcast_sizes

BLOCK = 64


@planner("linalg_solve_triangular")
def solve_triangular(p: Builder, a: View, b: View, *, upper: bool, left: bool, unitriangular: bool) -> View:
    require(a.ndim >= 2 and b.ndim >= 2, "expected matrices")
    require(a.sizes[-2] == a.sizes[-1] == b.sizes[-2 if left else -1], "the sizes do not match")
    require(a.dtype == b.dtype and (a.dtype in (torch.float32, torch.float64) or a.dtype.is_complex), "wrong dtype")
    p.check_dtype(a.dtype)
    p.settings = replace(p.settings, precision="highest")  # errors grow from block to block
    batch = broadcast_sizes(a.sizes[:-2], b.sizes[:-2])
    out = p.empty((*batch, *b.sizes[-2:]), b.dtype, (*range(len(batch)), len(batch) + 1, len(batch)))  # as LAPACK's
    if not left:
        a, b, upper = a.transpose(-1, -2), b.transpose(-1, -2), not upper
    if out.numel:
        x = copy(p, p.empty((*batch, *b.sizes[-2:]), b.dtype), b)
        a = copy(p, p.empty_like(a), a) if a.is_neg else a  # PyTorch leaves this op to apply the bit
        a = reshape(p, a.expand((*batch, *a.sizes[-2:])), (math.prod(batch), *a.sizes[-2:]))
        _substitute(p, a, x.view((a.sizes[0], *x.sizes[-2:])), upper, unitriangular)
        copy(p, out if left else out.transpose(-1, -2), x)
    return out


def _substitute(p: Builder, a: View, x: View, upper: bool, unitriangular: bool) -> None:
    """Turns the right-hand sides `x` into the solutions."""
    batch, size, columns = x.sizes
    for done in range(0, size, BLOCK):
        rows = min(BLOCK, size - done)
        remaining = size - done - rows
        first, first_remaining = (remaining, 0) if upper else (done, done + rows)
        negated = p.empty((batch, rows, columns), x.dtype)
        p.launch_each(
            Kernel("ops/linalg/triangular_solve.cl"),
            batch * columns,
            writes=["x", "negated"],
            a=a.narrow(1, first, rows).narrow(2, first, rows),
            a_strides=a.strides,
            x=x.narrow(1, first, rows),
            x_stride=x.strides[0],
            negated=negated,
            rows=rows,
            columns=Divisor(columns),
            upper=int(upper),
            unitriangular=int(unitriangular),
        )
        if remaining:
            rest = x.narrow(1, first_remaining, remaining)
            gemm.matmul(
                p, rest, a.narrow(1, first_remaining, remaining).narrow(2, first, rows), negated, gemm.Epilogue(rest)
            )
