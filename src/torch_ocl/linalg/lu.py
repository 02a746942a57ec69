"""LU with partial pivoting, by recursion on the columns."""

import math
from typing import Any

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.linalg import triangular
from torch_ocl.linalg.matrices import TINY, adjoint, block, empty, first_half, identity, subtract_product, working_copy
from torch_ocl.linalg.teams import TEAM_WORK, launch, team_for
from torch_ocl.plan import Builder, Divisor, Failure, View
from torch_ocl.plan.layout import ceil_div

_WIDEST_LEAF = 32


def factor(p: Builder, a: View, pivoting: bool = True) -> tuple[View, View]:
    """Turns `a` into L and U, and gives LAPACK's pivots and info."""
    batch, rows, columns = a.sizes
    steps = min(rows, columns)
    pivots = p.empty((batch, steps), torch.int32)
    if not a.numel:
        return pivots, zeros(p, [batch], torch.int32)
    info = p.empty([batch], torch.int32)
    team = team_for(p, rows)

    def update(start: int, width: int, right: int) -> None:
        """Brings the `right` columns after a factored panel up to date."""
        end = start + width
        upper = block(a, start, end, width, right)
        triangular.solve(p, block(a, start, start, width, width), upper, upper=False, unit=True)
        subtract_product(p, block(a, end, end, None, right), block(a, end, start, None, width), upper)

    def factor_columns(start: int, width: int) -> None:
        leaf, held = _leaf(p, rows - start, team, a.dtype)
        # While each column can have a multiprocessor, one launch does the work of a swap, a solve and a product.
        widest = max(leaf, 1 << (p.device.multiprocessors // batch).bit_length() >> 1) if held else leaf
        if width > widest:
            half = first_half(width, max(widest, _WIDEST_LEAF) if width > _WIDEST_LEAF else widest)
            factor_columns(start, half)
            update(start, half, width - half)
            factor_columns(start + half, width - half)
            return
        columns = range(start, start + width)
        for first in columns[::leaf]:
            factor_panel(range(first, min(first + leaf, columns.stop)), columns, leaf, held)
        _swap(p, a, pivots, columns, skipped=columns)

    def factor_panel(panel: range, columns: range, leaf: int, held: int) -> None:
        """Also updates the rest of `columns`."""
        shared: dict[str, Any] = {"a": a, "pivots": pivots, "rows": rows, "start": panel.start, "end": panel.stop}
        shared |= {"team": team, "constants": {"HELD": held, "COLUMNS": leaf} if held else None}
        work = (rows - panel.start) * len(panel)
        launch(
            p,
            "lu_panel" if held else "lu",
            a.dtype,
            batch,
            work=work * len(panel),
            writes=["a", "pivots", "info"],
            info=info,
            pivoting=int(pivoting),
            **shared,
        )
        if others := len(columns) - len(panel):
            shared |= {"first_column": columns.start, "columns": Divisor(others)}
            launch(p, "lu_update", a.dtype, batch * others, work=work, writes=["a"], **shared)

    factor_columns(0, steps)
    update(0, steps, columns - steps)
    return pivots, info


def solve(p: Builder, lu: View, pivots: View, x: View, is_adjoint: bool = False) -> None:
    """Turns the right-hand sides `x` into the solutions."""
    if is_adjoint:
        triangular.solve(p, adjoint(lu), x, upper=False)
        triangular.solve(p, adjoint(lu), x, upper=True, unit=True)
        permute(p, x, pivots, backwards=True)
    else:
        permute(p, x, pivots)
        triangular.solve(p, lu, x, upper=False, unit=True)
        triangular.solve(p, lu, x, upper=True)


def invert(p: Builder, a: View) -> tuple[View, View]:
    """The inverses of an `a` with any strides, and LAPACK's info."""
    batch, size, _ = a.sizes
    if not 0 < size <= TINY:
        factors = working_copy(p, a)
        pivots, info = factor(p, factors)
        x = identity(p, batch, size, size, a.dtype)
        solve(p, factors, pivots, x)
        return x, info
    x, info = empty(p, batch, size, size, a.dtype), p.empty([batch], torch.int32)
    launch(
        p, "invert", a.dtype, batch, work=size**2, writes=["x", "info"], constants={"SIZE": size}, a=a, x=x, info=info
    )
    return x, info


def permute(p: Builder, x: View, pivots: View, backwards: bool = False) -> None:
    """Swaps rows as the factorisation did, or undoes that."""
    steps = range(pivots.sizes[1])
    _swap(p, x, pivots, steps[::-1] if backwards else steps)


def determinant(p: Builder, lu: View, pivots: View) -> tuple[View, View, View]:
    """The determinant, its sign and the logarithm of its modulus."""
    batch, size, _ = lu.sizes
    results = {"value": p.empty([batch], lu.dtype), "phase": p.empty([batch], lu.dtype)}
    results["logarithm"] = p.empty([batch], lu.dtype.to_real())
    tensors: dict[str, Any] = {"lu": lu if size else None, "pivots": pivots if size else None, **results}
    launch(p, "determinant", lu.dtype, batch, work=size, writes=[*results], size=size, **tensors)
    return results["value"], results["phase"], results["logarithm"]


def _leaf(p: Builder, rows: int, team: int, dtype: torch.dtype) -> tuple[int, int]:
    """The columns that a team factors at once, and the rows that each member has in registers, if they fit."""
    held = 1 << (ceil_div(rows, team) - 1).bit_length()
    words = 64 if team <= 256 and p.device.registers >= 128 else 32
    columns = min(4 * words // (dtype.itemsize * held), _WIDEST_LEAF, team // 2)
    if team > 1 and columns >= 4:
        return columns, held
    return max(min(16 if p.device.is_gpu else _WIDEST_LEAF, math.isqrt(TEAM_WORK // rows)), 1), 0


def _swap(p: Builder, x: View, pivots: View, steps: range, skipped: range = range(0)) -> None:
    batch, rows, columns = x.sizes
    columns -= len(skipped)
    if steps:
        launch(
            p,
            "swap_rows",
            x.dtype,
            batch * columns,
            work=16 * len(steps),  # each takes a whole line of memory
            team=team_for(p, rows, largest=64) if rows > 32 else 1,
            writes=["x"],
            x=x,
            pivots=pivots,
            rows=rows,
            columns=Divisor(columns),
            skipped=(skipped.start, len(skipped)),
            first=steps.start,
            count=len(steps),
            direction=steps.step,
            bad_pivot=Failure("pivots must lie between 1 and the number of rows", is_index_error=False),
        )
