"""Brings square matrices to real tridiagonal or bidiagonal form, with one reflector for each column."""

import functools
from typing import Any, NamedTuple

from torch_ocl.kernels.copy import zeros
from torch_ocl.linalg import qr
from torch_ocl.linalg.matrices import block
from torch_ocl.linalg.teams import launch, team_for
from torch_ocl.plan import Builder, Divisor, View
from torch_ocl.plan.layout import ceil_div


class Reflectors(NamedTuple):
    """A unitary matrix. It leaves alone the first rows, which `vectors` does not reach."""

    vectors: View
    tau: View

    def apply(self, p: Builder, x: View) -> View:
        qr.apply(p, self.vectors, self.tau, block(x, x.sizes[1] - self.vectors.sizes[1], 0))
        return x


def tridiagonalise(p: Builder, a: View) -> tuple[View, View, Reflectors]:
    """Gives T's diagonal, the elements beside it, and Q. It spoils `a`, of which both triangles must be there."""
    batch, size, _ = a.sizes
    diagonal, beside = (p.empty((batch, size), a.dtype.to_real()) for _ in range(2))
    tau, w, y = (p.empty((batch, size), a.dtype) for _ in range(3))
    step = functools.partial(launch, p, "tridiagonalise", a.dtype, a=a, w=w, y=y)
    for k in range(size):
        step(
            batch,
            work=4 * size,
            team=team_for(p, size),
            writes=["a", "w", "y", "tau", "diagonal", "beside"],
            constants={"STEP": "reflector"},
            tau=tau,
            diagonal=diagonal,
            beside=beside,
            size=size,
            k=k,
        )
        later = size - k - 1
        team = team_for(p, size, largest=256)
        constants = {"STEP": "sweep"}
        step(batch * later, work=later, team=team, writes=["a", "y"], constants=constants, columns=Divisor(later), k=k)
    return diagonal, beside, Reflectors(block(a, 1, 0, None, size - 1), tau.narrow(1, 0, size - 1))


def bidiagonalise(p: Builder, a: View) -> tuple[View, Reflectors, Reflectors]:
    """Gives -B, Q and P, and spoils `a`. The elements on and above B's diagonal alternate in one vector."""
    batch, size, _ = a.sizes
    band = p.empty((batch, 2 * size), a.dtype.to_real())
    left_tau, right_tau, x = (zeros(p, (batch, size), a.dtype) for _ in range(3))
    right = p.empty_like(a)
    team, small_team = team_for(p, size), team_for(p, size, largest=256)
    strip = 16 if team > 1 else 512

    def step(name: str, items: int, work: int, writes: list[str], **arguments: Any) -> None:
        arguments |= {"team": small_team if name == "columns" else team, "constants": {"STEP": name, "STRIP": strip}}
        launch(p, "bidiagonalise", a.dtype, batch * items, work=work, writes=writes, x=x, **arguments)

    def find_reflector(vector: View, tau: View, k: int, place: int, is_waiting: bool) -> None:
        tensors = {"vector": vector, "tau": tau, "band": band.narrow(1, place, 1)}
        step("reflector", 1, 4 * size, [*tensors], k=k, length=vector.sizes[1], is_waiting=int(is_waiting), **tensors)

    for k in range(size):
        find_reflector(block(a, k, k), left_tau, k, 2 * k, k > 0)
        if later := size - k - 1:
            row, rest, strips = block(right, k + 1, k), block(a, k + 1, k + 1), ceil_div(later, strip)
            step(
                "columns", later, 2 * later, ["a", "right"], a=a, right=right, tau=left_tau, k=k, columns=Divisor(later)
            )
            find_reflector(row, right_tau, k, 2 * k + 1, False)
            work = later * min(strip, later)
            step(
                "rows",
                strips,
                work,
                ["x"],
                a=rest,
                vector=row,
                tau=right_tau,
                k=k,
                length=later,
                strips=Divisor(strips),
            )
    from_right = Reflectors(block(right, 1, 0, None, size - 1), right_tau.narrow(1, 0, size - 1))
    return band, Reflectors(a, left_tau), from_right
