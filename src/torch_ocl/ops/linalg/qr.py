"""QR, and products with its reflectors."""

import math

from torch_ocl.kernels.copy import copy
from torch_ocl.linalg import qr
from torch_ocl.linalg.matrices import Fill, adjoint, assemble, empty, unflatten, working_copy
from torch_ocl.ops.linalg.arguments import check_matrices
from torch_ocl.plan import Builder, View, planner, require


@planner("geqrf")
def geqrf(p: Builder, a: View) -> list[View]:
    check_matrices(p, a)
    factors = working_copy(p, a)
    return [unflatten(result, a.sizes[:-2]) for result in (factors, qr.factor(p, factors))]


@planner("linalg_qr")
def linalg_qr(p: Builder, a: View, mode: str) -> tuple[View, View]:
    check_matrices(p, a)
    require(mode in ("reduced", "complete", "r"), "unknown mode")
    *batch, rows, columns = a.sizes
    factors = working_copy(p, a)
    tau = qr.factor(p, factors)
    inner = rows if mode == "complete" else min(rows, columns)
    r = assemble(p, empty(p, math.prod(batch), inner, columns, a.dtype), factors, Fill.ZERO, Fill.SAME, Fill.SAME)
    q = p.empty([0], a.dtype) if mode == "r" else unflatten(qr.form_q(p, factors, tau, inner), batch)
    return q, unflatten(r, batch)


@planner("linalg_householder_product")
def householder_product(p: Builder, reflectors: View, tau: View) -> View:
    tau = _factors(p, reflectors, tau)
    *batch, rows, columns = reflectors.sizes
    require(rows >= columns >= tau.sizes[1], "the sizes do not match")
    return unflatten(qr.form_q(p, working_copy(p, reflectors), tau, columns), batch)


@planner("ormqr")
def ormqr(p: Builder, reflectors: View, tau: View, other: View, left: bool, transpose: bool) -> View:
    check_matrices(p, reflectors, other)
    tau = _factors(p, reflectors, tau)
    *batch, rows, columns = reflectors.sizes
    require(other.sizes[:-2] == tuple(batch) and other.sizes[-2 if left else -1] == rows, "the sizes do not match")
    require(tau.sizes[1] == min(rows, columns), "the number of reflectors is wrong")
    x = working_copy(p, other if left else adjoint(other))
    qr.apply(p, working_copy(p, reflectors), tau, x, is_adjoint=transpose == left)
    return unflatten(x if left else working_copy(p, adjoint(x)), batch)


def _factors(p: Builder, reflectors: View, tau: View) -> View:
    """A dense copy of tau, with one row for each matrix."""
    check_matrices(p, reflectors)
    require(tau.ndim and tau.sizes[:-1] == reflectors.sizes[:-2] and tau.dtype == reflectors.dtype, "wrong tau")
    dense = p.empty((math.prod(tau.sizes[:-1]), tau.sizes[-1]), tau.dtype)
    if dense.numel:
        copy(p, unflatten(dense, tau.sizes[:-1]), tau)
    return dense
