"""eigh and the SVD. They raise on input that is not finite, so they wait for the device, as on CUDA."""

from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.linalg import spectral
from torch_ocl.linalg.matrices import adjoint, empty, identity, unflatten, working_copy
from torch_ocl.ops.linalg.arguments import check_matrices, readable
from torch_ocl.plan import Builder, View, require, routine
from torch_ocl.runtime.launcher import run


@routine("_linalg_eigh")
def eigh(a: torch.Tensor, triangle: str, compute_v: bool) -> list[torch.Tensor]:
    require(triangle.upper() in ("L", "U"), "unknown triangle")
    return _run_checked(_eigh, a, triangle.upper() == "U", compute_v)


@routine("_linalg_svd")
def svd(a: torch.Tensor, full_matrices: bool, compute_uv: bool, *, driver: str | None) -> list[torch.Tensor]:
    require(driver is None, "only CUDA has a choice of drivers")
    return _run_checked(_svd, a, full_matrices, compute_uv)


def _run_checked(plan: Callable[..., tuple[View, ...]], a: torch.Tensor, *options: Any) -> list[torch.Tensor]:
    *results, is_bad = run(plan, a, *options)
    require(not is_bad.any(), "the input is not finite, or is close to overflowing")
    return results


def _eigh(p: Builder, a: View, upper: bool, compute_v: bool) -> tuple[View, ...]:
    check_matrices(p, a, square=True)
    batch = a.sizes[:-2]
    a = readable(p, a, batch)
    lower = adjoint(a) if upper else a
    found = spectral.eigh(p, lower, compute_v) if a.numel else _nothing(p, a)._replace(v=a)
    v = unflatten(found.v, batch) if compute_v and found.v else p.empty([0], a.dtype)
    return unflatten(found.values, batch), v, found.is_bad


def _svd(p: Builder, a: View, full_matrices: bool, compute_uv: bool) -> tuple[View, ...]:
    check_matrices(p, a)
    batch, is_wide = a.sizes[:-2], a.sizes[-2] < a.sizes[-1]
    tall = readable(p, adjoint(a) if is_wide else a, batch)
    count, rows, size = tall.sizes
    columns = rows if full_matrices else size
    if a.numel:
        found = spectral.svd(p, tall, columns * compute_uv)
    else:
        found = _nothing(p, tall)._replace(
            u=identity(p, count, rows, columns, a.dtype), v=empty(p, count, size, size, a.dtype)
        )
    values = unflatten(found.values, batch)
    if not (compute_uv and found.u and found.v):
        return p.empty([0], a.dtype), values, p.empty([0], a.dtype), found.is_bad
    u, v = (found.v, found.u) if is_wide else (found.u, found.v)
    return unflatten(u, batch), values, unflatten(working_copy(p, adjoint(v)), batch), found.is_bad


def _nothing(p: Builder, a: View) -> spectral.Spectrum:
    return spectral.Spectrum(p.empty((a.sizes[0], a.sizes[2]), a.dtype.to_real()), p.empty([0], torch.bool))
