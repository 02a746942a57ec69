"""LU, and what follows from it: solutions, inverses and determinants."""

import functools
import math
from collections.abc import Sequence

import torch

from torch_ocl.kernels.copy import reshape
from torch_ocl.linalg import lu
from torch_ocl.linalg.matrices import Fill, adjoint, assemble, empty, identity, unflatten, working_copy
from torch_ocl.ops.linalg.arguments import check_matrices, check_system, readable
from torch_ocl.ops.linalg.errors import checks_errors, leave_checking
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.runtime import torch_internals

checks_errors("linalg_lu_factor_ex", "torch.linalg.lu_factor_ex")
checks_errors("linalg_inv_ex", "linalg.inv_ex")
checks_errors("_linalg_solve_ex", "torch.linalg.solve_ex")


@planner("linalg_lu_factor_ex")
def lu_factor(p: Builder, a: View, *, pivot: bool, check_errors: bool) -> list[View]:
    check_matrices(p, a)
    leave_checking(check_errors)
    factors = working_copy(p, a)
    return [unflatten(result, a.sizes[:-2]) for result in (factors, *lu.factor(p, factors, pivot))]


@planner("linalg_lu")
def linalg_lu(p: Builder, a: View, *, pivot: bool) -> list[View]:
    factors, pivots, _ = lu_factor(p, a, pivot=pivot, check_errors=False)
    return lu_unpack(p, factors, pivots, True, pivot)


@planner("lu_unpack")
def lu_unpack(p: Builder, factors: View, pivots: View, unpack_data: bool, unpack_pivots: bool) -> list[View]:
    check_matrices(p, factors)
    *batch, rows, columns = factors.sizes
    count, steps, dtype = math.prod(batch), min(rows, columns), factors.dtype
    results = [p.empty([0], dtype) for _ in range(3)]
    if unpack_pivots:
        require(pivots.dtype == torch.int32 and pivots.sizes == (*batch, steps), "wrong pivots")
        transposed = identity(p, count, rows, rows, dtype)
        lu.permute(p, transposed, _broadcast_pivots(p, pivots, batch))
        results[0] = unflatten(transposed.transpose(1, 2), batch)
    if unpack_data:
        factors = readable(p, factors, batch)
        lower = assemble(
            p, empty(p, count, steps, rows, dtype).transpose(1, 2), factors, Fill.SAME, Fill.ONE, Fill.ZERO
        )
        upper = assemble(p, p.empty((count, steps, columns), dtype), factors, Fill.ZERO, Fill.SAME, Fill.SAME)
        results[1:] = unflatten(lower, batch), unflatten(upper, batch)
    return results


@planner("linalg_lu_solve")
def lu_solve(p: Builder, factors: View, pivots: View, b: View, *, left: bool, adjoint: bool) -> View:
    batch = check_system(p, factors, b, left)
    require(pivots.dtype == torch.int32 and pivots.sizes == factors.sizes[:-1], "wrong pivots")
    return _solve(p, factors, pivots, b, batch, left, adjoint)


@planner("_linalg_solve_ex")
def solve(p: Builder, a: View, b: View, *, left: bool, check_errors: bool) -> list[View]:
    is_vector = b.ndim == 1 or b.sizes == a.sizes[:-1]
    require(b.ndim and (left or not is_vector), "a vector cannot be solved for from the right")
    b = b.unsqueeze(-1) if is_vector else b
    batch = check_system(p, a, b, left)
    is_transposed = _factors_transpose(a, "_linalg_solve_ex")
    factors, pivots, info = lu_factor(
        p, a.transpose(-1, -2) if is_transposed else a, pivot=True, check_errors=check_errors
    )
    x = _solve(p, factors, pivots, b, batch, left, is_transposed)
    if is_vector:
        x = x.select(-1, 0)
        x = unflatten(working_copy(p, x), x.sizes[:-2]) if x.ndim > 1 else x  # as PyTorch lays out a batch of vectors
    return [x, factors, pivots, info]


@planner("linalg_inv_ex")
def inverse(p: Builder, a: View, *, check_errors: bool) -> tuple[View, View]:
    check_matrices(p, a, square=True)
    leave_checking(check_errors)
    x, info = lu.invert(p, readable(p, a, a.sizes[:-2]))
    return unflatten(x, a.sizes[:-2]), unflatten(info, a.sizes[:-2])


@planner("_linalg_det")
def det(p: Builder, a: View) -> list[View]:
    value, _, _, *factorisation = _determinant(p, a, "_linalg_det")
    return [value, *factorisation]


@planner("_linalg_slogdet")
def slogdet(p: Builder, a: View) -> list[View]:
    return _determinant(p, a, "_linalg_slogdet")[1:]


def _determinant(p: Builder, a: View, op: str) -> list[View]:
    check_matrices(p, a, square=True)
    factors = working_copy(p, a.transpose(-1, -2) if _factors_transpose(a, op) else a)
    pivots, _ = lu.factor(p, factors)
    return [unflatten(result, a.sizes[:-2]) for result in (*lu.determinant(p, factors, pivots), factors, pivots)]


def _solve(
    p: Builder, factors: View, pivots: View, b: View, batch: Sequence[int], left: bool, is_adjoint: bool
) -> View:
    """From the right, X A = B is A^H X^H = B^H, and the result lies by rows."""
    x = working_copy(p, b if left else b.transpose(-1, -2), batch)
    if x.numel:
        unknowns = x if left else adjoint(x.transpose(1, 2))
        lu.solve(p, readable(p, factors, batch), _broadcast_pivots(p, pivots, batch), unknowns, is_adjoint == left)
    return unflatten(x if left else x.transpose(1, 2), batch)


def _broadcast_pivots(p: Builder, pivots: View, batch: Sequence[int]) -> View:
    sizes = (math.prod(batch), pivots.sizes[-1])
    return reshape(p, pivots.expand((*batch, sizes[1])), sizes) if all(sizes) else p.empty(sizes, torch.int32)


def _factors_transpose(a: View, op: str) -> bool:
    """Whether the op's derivative expects the factors of the transpose."""
    return a.is_contiguous and not a.dtype.is_complex and _cpu_factors_transpose(op)


@functools.cache
def _cpu_factors_transpose(op: str) -> bool:
    """It differs between ops and versions of torch, so we ask."""
    with torch_internals.plain_ops():
        a = torch.tensor([[1, 1], [0, 1]], dtype=torch.float32, device="cpu")
        results = getattr(torch.ops.aten, op)(*[a] * (2 if op == "_linalg_solve_ex" else 1))
        return bool(results[2 if op == "_linalg_slogdet" else 1][1, 0])
