"""Householder QR, and products with its Q. Reflectors lie below the diagonal, as in LAPACK."""

import math

from torch_ocl.linalg import triangular
from torch_ocl.linalg.matrices import Fill, adjoint, assemble, block, empty, identity, product, subtract_product
from torch_ocl.linalg.teams import TEAM_WORK, launch, team_for
from torch_ocl.plan import Builder, Divisor, View

_FEW = 32  # up to so many reflectors or columns, matrix products cost more than they save


def factor(p: Builder, a: View) -> View:
    """Turns `a` into R and the reflectors, and gives their factors tau."""
    batch, rows, columns = a.sizes
    steps = min(rows, columns)
    tau = p.empty((batch, steps), a.dtype)
    if not a.numel:
        return tau
    # One team factors a leaf, while each column to its right has a team of its own.
    widest = 4 if p.device.is_gpu and rows > 64 else 16
    leaf = max(min(widest, math.isqrt(TEAM_WORK // rows)), 1)
    for start, width in _blocks(0, steps, _block_width(p, rows)):
        for first, count in _blocks(start, start + width, leaf):
            panel, factors = block(a, first, first, None, count), tau.narrow(1, first, count)
            launch(
                p,
                "qr",
                a.dtype,
                batch,
                work=rows * count * count,
                team=team_for(p, rows),
                writes=["a", "tau"],
                a=panel,
                tau=factors,
                rows=rows - first,
                columns=count,
            )
            _reflect(p, panel, factors, block(a, first, first + count, None, start + width - first - count), True)
        reflectors = block(a, start, start, None, width)
        _apply_block(p, reflectors, tau.narrow(1, start, width), block(a, start, start + width), True)
    return tau


def apply(
    p: Builder, reflectors: View, tau: View, x: View, is_adjoint: bool = False, is_diagonal: bool = False
) -> View:
    """x = Q x, or Q^H x. A diagonal x has zeros that Q need not visit."""
    blocks = _blocks(0, tau.sizes[1], _block_width(p, x.sizes[1]))
    for start, width in blocks if is_adjoint else reversed(blocks):
        target = block(x, start, start if is_diagonal else 0)
        _apply_block(p, block(reflectors, start, start, None, width), tau.narrow(1, start, width), target, is_adjoint)
    return x


def form_q(p: Builder, reflectors: View, tau: View, columns: int) -> View:
    batch, rows, _ = reflectors.sizes
    return apply(p, reflectors, tau, identity(p, batch, rows, columns, reflectors.dtype), is_diagonal=True)


def orthonormalise(p: Builder, a: View) -> View:
    """Columns that point as those of `a` do, less their parts along earlier ones, whatever its rank. Spoils `a`."""
    tau = factor(p, a)
    signs = assemble(p, p.empty_like(a), a, Fill.ZERO, Fill.SIGN, Fill.ZERO)
    return apply(p, a, tau, signs, is_diagonal=True)


def _block_width(p: Builder, rows: int) -> int:
    return max(min(128 if p.device.is_gpu or rows > 2048 else 64, TEAM_WORK // max(rows, 1)), 1)


def _blocks(start: int, end: int, width: int) -> list[tuple[int, int]]:
    return [(first, min(width, end - first)) for first in range(start, end, width)]


def _apply_block(p: Builder, reflectors: View, tau: View, x: View, is_adjoint: bool) -> None:
    batch, rows, width = reflectors.sizes
    if min(width, x.sizes[2]) <= _FEW:
        _reflect(p, reflectors, tau, x, is_adjoint)
        return
    # Q = I - V T V^H, where (I + D S) T = D for D = diag(tau) and S, the part of V^H V above the diagonal.
    v = assemble(p, empty(p, batch, rows, width, x.dtype), reflectors, Fill.SAME, Fill.ONE, Fill.ZERO)
    gram = product(p, adjoint(v), v)
    assemble(p, gram, gram, Fill.ZERO, Fill.ZERO, Fill.SAME, row_factors=tau)
    t = assemble(p, p.empty_like(gram), gram, Fill.ZERO, Fill.ONE, Fill.ZERO, row_factors=tau)
    triangular.solve(p, gram, t, upper=True, unit=True)
    subtract_product(p, x, v, product(p, adjoint(t) if is_adjoint else t, product(p, adjoint(v), x)))


def _reflect(p: Builder, reflectors: View, tau: View, x: View, is_adjoint: bool) -> None:
    batch, rows, columns = x.sizes
    launch(
        p,
        "reflect",
        x.dtype,
        batch * columns,
        work=rows * tau.sizes[1],
        team=team_for(p, rows, largest=1024 if batch * columns <= p.device.multiprocessors else 256),
        writes=["x"],
        reflectors=reflectors,
        tau=tau,
        x=x,
        rows=rows,
        columns=Divisor(columns),
        steps=tau.sizes[1],
        is_adjoint=int(is_adjoint),
    )
