"""Cholesky's factorisation, by recursion on the columns."""

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.linalg import triangular
from torch_ocl.linalg.matrices import adjoint, block, first_half, subtract_product
from torch_ocl.linalg.teams import launch, team_for
from torch_ocl.plan import Builder, Divisor, View
from torch_ocl.plan.layout import ceil_div


def factor(p: Builder, a: View) -> tuple[View, View]:
    """Gives L, with anything above its diagonal, and LAPACK's info. It reads the lower triangle, and spoils `a`."""
    batch, size, _ = a.sizes
    if not a.numel:
        return a, zeros(p, [batch], torch.int32)
    info = p.empty([batch], torch.int32)
    team = team_for(p, size, largest=128)
    leaf = min(team // 2, 32, 256 // a.dtype.itemsize) if team > 1 else 32
    lower = p.empty_like(a) if team > 1 else a  # several teams read each corner

    def factor_columns(start: int, width: int) -> None:
        if width > leaf:
            half = first_half(width, leaf)
            factor_columns(start, half)
            rest = block(a, start + half, start + half, None, width - half)
            _subtract_square(p, rest, block(lower, start + half, start, None, half))
            factor_columns(start + half, width - half)
            return
        rows = size - start
        parts = max(ceil_div(rows - leaf, team - leaf), 1) if team > 1 else 1
        launch(
            p,
            "cholesky",
            a.dtype,
            batch * parts,
            work=max(team, width) * width * width,
            team=team,
            writes=["out", "info"],
            constants={"LEAF": leaf},
            a=block(a, start, start) if team > 1 else None,
            out=block(lower, start, start),
            info=info,
            parts=Divisor(parts),
            rows=rows,
            width=width,
            start=start,
        )
        if team == 1:
            below = block(a, start + width, start, None, width)
            triangular.solve(p, block(a, start, start, width, width), adjoint(below), upper=False)

    factor_columns(0, size)
    return lower, info


def solve(p: Builder, lower: View, x: View) -> None:
    triangular.solve(p, lower, x, upper=False)
    triangular.solve(p, adjoint(lower), x, upper=True)


def _subtract_square(p: Builder, out: View, x: View) -> None:
    """Subtracts the first columns of x x^H, on and below the diagonal at least."""
    columns = out.sizes[2]
    step = 2048 if p.device.is_gpu else 256  # smaller products would not fill the device
    for start in range(0, columns, step):
        width = min(step, columns - start)
        subtract_product(
            p, block(out, start, start, None, width), block(x, start, 0), adjoint(block(x, start, 0, width))
        )
