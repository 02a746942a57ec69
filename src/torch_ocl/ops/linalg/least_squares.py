"""Least squares and the pseudo-inverse. The drivers of lstsq that allow any rank all use the SVD."""

import torch

from torch_ocl.ops.linalg.arguments import DTYPES
from torch_ocl.plan import decomposition, require
from torch_ocl.runtime import settings


@decomposition("linalg_lstsq")
def lstsq(a: torch.Tensor, b: torch.Tensor, rcond: float | None, *, driver: str | None) -> list[torch.Tensor]:
    driver = "gelsy" if driver is None else driver.lower()
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), "unknown driver")
    require(a.ndim >= 2 and a.ndim - b.ndim in (0, 1), "expected matrices")
    require(a.dtype == b.dtype and a.dtype in DTYPES and a.device == b.device, "wrong dtype or device")
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    b = b.unsqueeze(-1) if is_vector else b
    rows, columns = a.shape[-2:]
    require(b.ndim >= 2 and b.shape[-2] == rows, "the sizes do not match")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    residuals, values = (a.new_empty(0, dtype=a.dtype.to_real()) for _ in range(2))
    rank = a.new_empty(0, dtype=torch.int64)

    with settings.scoped(precision="highest"):
        if driver == "gels":
            x = _of_full_rank(a, b)
        else:
            eps = torch.finfo(a.dtype).eps
            rcond = eps * max(rows, columns) if rcond is None else eps / 2 if rcond < 0 else rcond
            x, rank, found = _of_any_rank(a, b, rcond)
            values = values if driver == "gelsy" else found
        if rows > columns and driver != "gelsy" and (driver == "gels" or (rank == columns).all()):
            residuals = torch.linalg.vector_norm(b - a @ x, dim=-2).square()

    # LAPACK leaves the solution in the first rows of the right-hand sides.
    solution = b.new_zeros(*batch, b.shape[-1], max(rows, columns)).mT[..., :columns, :].copy_(x)
    return [solution.squeeze(-1) if is_vector else solution, residuals, rank, values]


@decomposition("linalg_pinv.atol_rtol_tensor")
def pinv(a: torch.Tensor, *, atol: torch.Tensor | None, rtol: torch.Tensor | None, hermitian: bool) -> torch.Tensor:
    """PyTorch's own would multiply at the user's precision level."""
    require(a.ndim >= 2 and a.dtype in DTYPES, "expected matrices of floats")
    require(not any(given is not None and given.is_complex() for given in (atol, rtol)), "a tolerance is complex")
    if hermitian:
        values, u = torch.linalg.eigh(a)
        vh = u.mH
    else:
        u, values, vh = torch.linalg.svd(a, full_matrices=False)
    if not a.numel():
        return a.new_zeros(a.mT.shape)
    atol = values.new_zeros(()) if atol is None else atol.to(values)
    rtol = (atol <= 0).to(values) * torch.finfo(a.dtype).eps * max(a.shape[-2:]) if rtol is None else rtol.to(values)
    least = torch.maximum(atol, rtol * values.abs().amax(-1)).unsqueeze(-1)
    with settings.scoped(precision="highest"):
        return vh.mH * torch.where(values.abs() > least, 1 / values, 0).unsqueeze(-2) @ u.mH


def _of_full_rank(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    is_wide = a.shape[-2] < a.shape[-1]
    q, r = torch.linalg.qr(a.mH if is_wide else a)
    require(r.diagonal(0, -2, -1).abs().all(), "the matrix does not have full rank")
    if is_wide:
        return q @ torch.linalg.solve_triangular(r.mH, b, upper=False)
    return torch.linalg.solve_triangular(r, q.mH @ b, upper=True)


def _of_any_rank(a: torch.Tensor, b: torch.Tensor, rcond: float) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The shortest solution, the rank and the singular values."""
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    counts = values > rcond * values[..., :1]
    return vh.mH @ (u.mH @ b * torch.where(counts, 1 / values, 0).unsqueeze(-1)), counts.sum(-1), values
