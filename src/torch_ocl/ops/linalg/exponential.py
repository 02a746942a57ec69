"""The matrix exponential, by scaling, Taylor's series and squaring."""

import math

import torch

from torch_ocl.plan import decomposition, require
from torch_ocl.runtime import settings

_POWERS = 4  # the series is a polynomial in A^4, whose coefficients are sums of the lower powers


@decomposition("linalg_matrix_exp")
def matrix_exp(a: torch.Tensor) -> torch.Tensor:
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], "expected square matrices")
    require(a.is_floating_point() or a.is_complex(), "wrong dtype")
    if a.shape[-1] <= 1 or not a.numel():
        return a.exp()
    wide = a.to(torch.promote_types(a.dtype, torch.float32))
    norms = wide.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    squarings = (norms.log2() - 1).ceil().nan_to_num(0, 0, 0).clamp(min=0)  # down to a norm of 2
    with settings.scoped(precision="highest"):
        result = _series(wide * torch.exp2(-squarings), 16 if norms.dtype == torch.float32 else 24)
        for done in range(int(squarings.max())):
            result = torch.where(squarings > done, result @ result, result)
    return torch.where(norms.isfinite(), result, torch.nan).to(a.dtype).contiguous()


def _series(a: torch.Tensor, terms: int) -> torch.Tensor:
    powers = [torch.eye(a.shape[-1], dtype=a.dtype, device=a.device), a]
    while len(powers) <= _POWERS:
        powers.append(powers[-1] @ a)
    total = torch.zeros_like(a)
    for first in reversed(range(0, terms, _POWERS)):
        total = total @ powers[_POWERS] if first + _POWERS < terms else total
        for power in reversed(range(_POWERS)):
            total.add_(powers[power], alpha=1 / math.factorial(first + power))
    return total
