"""Dense linear algebra in fp32. Vectors whose signs are free are checked through the matrix that they give back."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from harness import Case, Workload, main, random

HAS_GPU = torch.cuda.is_available()
LARGE = 4096 if HAS_GPU else 2048
SPECTRAL = (1024, 4096) if HAS_GPU else (256, 1024)


def general(x: torch.Tensor) -> torch.Tensor:
    """Well conditioned, so that results can be compared, but with rows out of order, so that LU must swap them."""
    size = x.shape[-1]
    return (x / math.sqrt(size) + 4 * torch.eye(size, device=x.device)).roll(size // 3, -2)


def positive_definite(x: torch.Tensor) -> torch.Tensor:
    size = x.shape[-1]
    return (x + x.mT) / math.sqrt(size) + 4 * torch.eye(size, device=x.device)


def case(
    group: str,
    name: str,
    function: Callable[[torch.Tensor], Any],
    sizes: tuple[int, ...],
    matrix: Callable[[torch.Tensor], torch.Tensor] = general,
    checked: Callable[[Any], torch.Tensor] = lambda result: result,
) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        a = matrix(random(*sizes, sizes[-1], device=device, exact=exact))
        run = partial(function, a)
        # The product is the matrix itself, and a large SVD in float64 takes long.
        return Workload(run, lambda: a if exact and checked in (from_qr, from_eigh, from_svd) else checked(run()))

    return Case(name, prepare, group, 2e-5)


def solve(a: torch.Tensor) -> torch.Tensor:
    return torch.linalg.solve(a, a[:16].T)


def from_qr(factors: Any) -> torch.Tensor:
    return factors.Q @ factors.R


def from_eigh(factors: Any) -> torch.Tensor:
    return factors.eigenvectors * factors.eigenvalues @ factors.eigenvectors.T


def from_svd(factors: Any) -> torch.Tensor:
    return factors.U * factors.S.unsqueeze(-2) @ factors.Vh


def cases() -> Iterator[Case]:
    yield case("direct", f"solve {LARGE}, 16 columns", solve, (LARGE,))
    yield case("direct", f"Cholesky {LARGE}", torch.linalg.cholesky, (LARGE,), positive_definite)
    yield case("direct", f"inverse {LARGE}", torch.linalg.inv, (LARGE,))
    yield case("direct", f"QR {LARGE}", torch.linalg.qr, (LARGE,), checked=from_qr)
    for size in SPECTRAL:
        yield case("spectral", f"eigh {size}", torch.linalg.eigh, (size,), positive_definite, from_eigh)
        yield case("spectral", f"SVD {size}", torch.linalg.svd, (size,), torch.clone, from_svd)
    yield case("tiny", "100,000 inverses of 4 x 4", torch.linalg.inv, (100_000, 4))
    yield case("tiny", "10,000 SVDs of 3 x 3", torch.linalg.svd, (10_000, 3), torch.clone, from_svd)


if __name__ == "__main__":
    main(list(cases()))
