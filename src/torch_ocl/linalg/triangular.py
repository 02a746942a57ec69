"""Triangular systems, by substitution within small blocks on the diagonal and matrix products between them."""

from torch_ocl.linalg.matrices import block, first_half, subtract_product
from torch_ocl.linalg.teams import launch
from torch_ocl.plan import Builder, Divisor, View
from torch_ocl.plan.layout import ceil_div

LEAF = 32


def solve(p: Builder, a: View, x: View, upper: bool, unit: bool = False) -> None:
    """Turns the right-hand sides `x` into the solutions. Both may have any strides, and be conjugated."""
    size = a.sizes[1]
    if not x.numel:
        return
    if size <= LEAF:
        _substitute(p, a, x, upper, unit)
        return
    half = first_half(size, LEAF)
    halves = [(0, half), (half, size - half)]
    (early, early_rows), (late, late_rows) = reversed(halves) if upper else halves
    known, rest = x.narrow(1, early, early_rows), x.narrow(1, late, late_rows)
    solve(p, block(a, early, early, early_rows, early_rows), known, upper, unit)
    subtract_product(p, rest, block(a, late, early, late_rows, early_rows), known)
    solve(p, block(a, late, late, late_rows, late_rows), rest, upper, unit)


def _substitute(p: Builder, a: View, x: View, upper: bool, unit: bool) -> None:
    batch, rows, columns = x.sizes
    together = 1 if p.device.is_gpu or x.dtype.is_complex else 64 // x.dtype.itemsize  # team.cl's WIDTH
    strips = ceil_div(columns, together)
    launch(
        p,
        "substitute",
        x.dtype,
        batch * strips,
        work=rows * rows,
        writes=["x"],
        constants={"MOST_ROWS": 8 if p.device.is_gpu and rows <= 8 else LEAF},
        a=a,
        x=x,
        rows=rows,
        columns=columns,
        strips=Divisor(strips),
        upper=int(upper),
        unit=int(unit),
        conjugates=int(a.is_conj != x.is_conj),
    )
