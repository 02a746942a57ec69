"""Triangular systems, and Cholesky's factorisation with its solvers."""

from typing import Any

import torch

from torch_ocl.linalg import cholesky, triangular
from torch_ocl.linalg.matrices import Fill, adjoint, assemble, hermitian, identity, unflatten, working_copy
from torch_ocl.ops.linalg.arguments import check_matrices, check_system, readable
from torch_ocl.ops.linalg.errors import check_info, checks_errors, leave_checking
from torch_ocl.plan import Builder, View, decomposition, planner, require, routine
from torch_ocl.runtime.launcher import run


@planner("linalg_solve_triangular")
def solve_triangular(p: Builder, a: View, b: View, *, upper: bool, left: bool, unitriangular: bool) -> View:
    batch = check_system(p, a, b, left)
    a, x = readable(p, a, batch), working_copy(p, b, batch)
    if left:
        triangular.solve(p, a, x, upper, unitriangular)
    else:
        triangular.solve(p, a.transpose(1, 2), x.transpose(1, 2), not upper, unitriangular)
    return unflatten(x, batch)


@planner("triangular_solve")
def triangular_solve(p: Builder, b: View, a: View, upper: bool, transpose: bool, unit: bool) -> tuple[View, View]:
    batch = check_system(p, a, b)
    a, x = working_copy(p, a, batch), working_copy(p, b, batch)
    triangular.solve(p, a.transpose(1, 2) if transpose else a, x, upper != transpose, unit)
    return unflatten(x, batch), unflatten(a, batch)


@planner("linalg_cholesky_ex")
def cholesky_ex(p: Builder, a: View, *, upper: bool, check_errors: bool) -> tuple[View, View]:
    check_matrices(p, a, square=True)
    leave_checking(check_errors)
    # The transpose's L is the transpose of U.
    lower, info = cholesky.factor(p, working_copy(p, a.transpose(-1, -2) if upper else a))
    out = p.empty_like(lower) if upper else lower
    assemble(p, out.transpose(1, 2) if upper else out, lower, Fill.SAME, Fill.SAME, Fill.ZERO)
    return unflatten(out, a.sizes[:-2]), unflatten(info, a.sizes[:-2])


checks_errors("linalg_cholesky_ex", "torch.linalg.cholesky_ex")


@decomposition("cholesky")
def old_cholesky(a: torch.Tensor, upper: bool) -> torch.Tensor:
    factor, info = torch.linalg.cholesky_ex(a, upper=upper)
    check_info(info, "cholesky")
    return factor


@planner("_cholesky_solve_helper")
def cholesky_solve(p: Builder, b: View, factor: View, upper: bool) -> View:
    batch = check_system(p, factor, b)
    factor, x = readable(p, factor, batch), working_copy(p, b, batch)
    cholesky.solve(p, adjoint(factor) if upper else factor, x)
    return unflatten(x, batch)


@routine("cholesky_inverse")
def cholesky_inverse(factor: torch.Tensor, upper: bool) -> Any:
    inverse = run(_invert, factor, upper)
    diagonal = factor.diagonal(0, -2, -1)
    is_zero = (torch.view_as_real(diagonal.resolve_conj()) == 0).all(-1) if factor.is_complex() else diagonal == 0
    require(not is_zero.any(), "the factor is singular")
    return inverse


def _invert(p: Builder, factor: View, upper: bool) -> View:
    check_matrices(p, factor, square=True)
    batch = factor.sizes[:-2]
    factor = readable(p, factor, batch)
    x = identity(p, factor.sizes[0], factor.sizes[1], factor.sizes[2], factor.dtype)
    cholesky.solve(p, adjoint(factor) if upper else factor, x)
    return unflatten(hermitian(p, x), batch)
