"""Triangular systems, by substitution within blocks on the diagonal and matrix products between them."""

from torch_ocl.linalg.matrices import block, first_half, subtract_product
from torch_ocl.linalg.teams import launch, team_for
from torch_ocl.plan import Builder, Divisor, View
from torch_ocl.plan.layout import ceil_div

_LONE_LEAF = 32  # the rows that a lone work-item solves


def solve(p: Builder, a: View, x: View, upper: bool, unit: bool = False) -> None:
    """Turns the right-hand sides `x` into the solutions. Both may have any strides, and be conjugated."""
    size = a.sizes[1]
    if not x.numel:
        return
    team = team_for(p, size, largest=128 if size > 64 else 64)
    leaf = team if team > 1 else _LONE_LEAF
    if size <= leaf:
        _substitute(p, a, x, upper, unit, team)
        return
    half = first_half(size, leaf)
    halves = [(0, half), (half, size - half)]
    (early, early_rows), (late, late_rows) = reversed(halves) if upper else halves
    known, rest = x.narrow(1, early, early_rows), x.narrow(1, late, late_rows)
    solve(p, block(a, early, early, early_rows, early_rows), known, upper, unit)
    subtract_product(p, rest, block(a, late, early, late_rows, early_rows), known)
    solve(p, block(a, late, late, late_rows, late_rows), rest, upper, unit)


def _substitute(p: Builder, a: View, x: View, upper: bool, unit: bool, team: int) -> None:
    batch, rows, columns = x.sizes
    has_vectors = not (p.device.is_gpu or x.dtype.is_complex)
    strip = 4 if team > 1 else 64 // x.dtype.itemsize if has_vectors else 1
    strips = ceil_div(columns, strip)
    launch(
        p,
        "substitute",
        x.dtype,
        batch * strips,
        work=rows * rows,
        team=team,
        writes=["x"],
        constants={"STRIP": strip, "MOST_ROWS": _LONE_LEAF},
        a=a,
        x=x,
        rows=rows,
        columns=columns,
        strips=Divisor(strips),
        upper=int(upper),
        unit=int(unit),
        conjugates=int(a.is_conj != x.is_conj),
    )
