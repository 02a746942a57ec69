"""Batches of matrices, as every function of this package takes them: (batch, rows, columns).

Whatever is changed in place lies by columns, as in LAPACK.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch

from torch_ocl import gemm
from torch_ocl.kernels.copy import copy
from torch_ocl.linalg.teams import launch
from torch_ocl.plan import Builder, Divisor, Scalar, View
from torch_ocl.plan.layout import ceil_div, dense_strides

TINY = 4  # a matrix of up to so many rows fits in one work-item's registers


class Fill(enum.IntEnum):
    """What `assemble` puts in one part of a matrix."""

    ZERO = 0
    ONE = 1
    SAME = 2
    MIRROR = 3  # the conjugate of the element across the diagonal
    REAL = 4
    SIGN = 5  # of the real part, and 1 for zero


def empty(p: Builder, batch: int, rows: int, columns: int, dtype: torch.dtype) -> View:
    return p.empty((batch, rows, columns), dtype, (0, 2, 1))


def working_copy(p: Builder, tensor: View, batch: Sequence[int] | None = None) -> View:
    """The matrices of any tensor, broadcast to `batch`, in new memory."""
    batch = tensor.sizes[:-2] if batch is None else batch
    matrices = empty(p, math.prod(batch), tensor.sizes[-2], tensor.sizes[-1], tensor.dtype)
    if matrices.numel:
        copy(p, unflatten(matrices, batch), tensor)
    return matrices


def unflatten(tensor: View, batch: Sequence[int]) -> View:
    steps = [stride * tensor.strides[0] for stride in dense_strides(batch)]
    return tensor.as_strided((*batch, *tensor.sizes[1:]), (*steps, *tensor.strides[1:]))


def block(a: View, row: int, column: int, rows: int | None = None, columns: int | None = None) -> View:
    """To the last row and column, unless told otherwise."""
    rows = a.sizes[1] - row if rows is None else rows
    return a.narrow(1, row, rows).narrow(2, column, a.sizes[2] - column if columns is None else columns)


def adjoint(a: View) -> View:
    return replace(a.transpose(-1, -2), is_conj=a.dtype.is_complex and not a.is_conj)


def first_half(size: int, leaf: int) -> int:
    """Where a recursion splits, so that all its leaves but the last are whole."""
    return ceil_div(size, 2 * leaf) * leaf


def assemble(
    p: Builder, out: View, source: View | None, below: Fill, on: Fill, above: Fill, row_factors: View | None = None
) -> View:
    """Fills `out` below, on and above its diagonal. It may be `source`, if nothing is mirrored."""
    source = working_copy(p, source) if source and source.is_conj else source
    _, rows, columns = out.sizes
    run = 1 if p.device.is_gpu else 4096
    runs = ceil_div(rows, run)
    launch(
        p,
        "assemble",
        out.dtype,
        out.sizes[0] * columns * runs,
        work=min(run, rows),
        writes=["out"],
        constants={"RUN": run},
        out=out,
        source=source,
        factors=row_factors,
        rows=rows,
        runs=Divisor(runs),
        columns=Divisor(columns),
        fills=(int(below), int(on), int(above)),
    )
    return out


def hermitian(p: Builder, lower: View) -> View:
    """The whole matrices, from their lower triangles."""
    batch, size, _ = lower.sizes
    return assemble(p, empty(p, batch, size, size, lower.dtype), lower, Fill.SAME, Fill.REAL, Fill.MIRROR)


def identity(p: Builder, batch: int, rows: int, columns: int, dtype: torch.dtype) -> View:
    return assemble(p, empty(p, batch, rows, columns, dtype), None, Fill.ZERO, Fill.ONE, Fill.ZERO)


def product(p: Builder, a: View, b: View) -> View:
    return multiply(p, empty(p, a.sizes[0], a.sizes[1], b.sizes[2], a.dtype), a, b)


def subtract_product(p: Builder, out: View, a: View, b: View) -> None:
    multiply(p, out, a, b, gemm.Epilogue(out, cast(Scalar, -1.0)))  # a launch takes a constant in place of a Scalar


def multiply(p: Builder, out: View, a: View, b: View, epilogue: gemm.Epilogue[View] | None = None) -> View:
    p.settings = replace(p.settings, precision="highest")  # errors grow from block to block
    return gemm.matmul(p, out, a, b, epilogue)
