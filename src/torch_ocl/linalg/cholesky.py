"""Cholesky's factorisation, by recursion on the diagonal."""

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.linalg import triangular
from torch_ocl.linalg.matrices import adjoint, block, first_half, subtract_product
from torch_ocl.linalg.teams import launch, team_for
from torch_ocl.plan import Builder, View

LEAF = 32


def factor(p: Builder, a: View) -> View:
    """Turns the lower triangle of `a` into L, spoils the upper one, and gives LAPACK's info."""
    if not a.numel:
        return zeros(p, a.sizes[:1], torch.int32)
    info = p.empty(a.sizes[:1], torch.int32)
    _factor(p, a, info, 0)
    return info


def solve(p: Builder, lower: View, x: View) -> None:
    triangular.solve(p, lower, x, upper=False)
    triangular.solve(p, adjoint(lower), x, upper=True)


def _factor(p: Builder, a: View, info: View, start: int) -> None:
    batch, size, _ = a.sizes
    if size <= LEAF:
        team = team_for(p, size)
        launch(p, "cholesky", a.dtype, batch, work=size**3, team=team, writes=["a", "info"], a=a, info=info, size=size, start=start)
        return
    half = first_half(size, LEAF)
    corner, below, rest = block(a, 0, 0, half, half), block(a, half, 0, None, half), block(a, half, half)
    _factor(p, corner, info, start)
    triangular.solve(p, corner, adjoint(below), upper=False)
    _subtract_square(p, rest, below)
    _factor(p, rest, info, start + half)


def _subtract_square(p: Builder, out: View, x: View) -> None:
    """out -= x x^H, in the lower triangle at least."""
    size = out.sizes[1]
    if size <= (2048 if p.device.is_gpu else 256):  # smaller products would not fill the device
        subtract_product(p, out, x, adjoint(x))
        return
    half = first_half(size, LEAF)
    top, bottom = block(x, 0, 0, half), block(x, half, 0)
    _subtract_square(p, block(out, 0, 0, half, half), top)
    subtract_product(p, block(out, half, 0, None, half), bottom, adjoint(top))
    _subtract_square(p, block(out, half, half), bottom)
