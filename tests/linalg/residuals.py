"""Hard matrices, and for each factorisation a check of its residuals, which are computed in double on the CPU."""

import math

import pytest
import torch
from support import moved, on_device_only
from torch.utils._pytree import tree_map_only

from torch_ocl.runtime import devices


def needs_dtype(dtype):
    if dtype.to_real() == torch.float64 and not devices.device().capabilities.fp64:
        pytest.skip("this device has no fp64")


def exact(tensor):
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64))


def on_device(function, *args, **kwargs):
    with on_device_only():
        results = function(*tree_map_only(torch.Tensor, lambda tensor: moved(tensor, "ocl"), args), **kwargs)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


def with_spectrum(values, rows, columns, dtype):
    wide = torch.promote_types(dtype, torch.float64)
    u, v = (torch.linalg.qr(torch.randn(size, len(values), dtype=wide)).Q for size in (rows, columns))
    return (u * values @ (u if rows == columns else v).mH).to(dtype)


def hard_matrices(rows, columns, dtype=torch.float32):
    """A batch with one of each kind."""
    size, limits = min(rows, columns), torch.finfo(dtype)
    noise, steps = torch.randn(rows, columns, dtype=dtype), torch.arange(size, dtype=torch.float64)
    wilkinson = torch.ones(rows, columns).triu(-1).tril(1)
    wilkinson.diagonal().copy_((steps % 21 - 10).abs())
    kinds = [
        noise,
        noise * limits.max**0.8,
        noise * limits.tiny**0.7,
        noise * torch.logspace(0, -12, columns),
        noise * (torch.rand(rows, columns) < 1.5 / size),
        with_spectrum(limits.eps ** (1.2 * steps / size), rows, columns, dtype),
        with_spectrum((steps < size // 2).double(), rows, columns, dtype),
        with_spectrum(1 + steps * limits.eps, rows, columns, dtype),
        wilkinson,
        torch.eye(rows, columns),
        torch.zeros(rows, columns),
    ]
    return torch.stack([kind.to(dtype) for kind in kinds])


def norm(matrices):
    """The spectral norm, since Frobenius's would hide an error in a single column."""
    return torch.linalg.matrix_norm(exact(matrices), 2)


def usual_bound(a):
    """Rounding errors add up as a random walk does."""
    return (10 + 4 * math.sqrt(max(a.shape[-2:]))) * torch.finfo(a.dtype).eps


def assert_small(residual, scale, bound):
    errors = norm(residual)
    assert (errors <= bound * scale).all(), errors / scale / bound


def assert_orthonormal(q, bound):
    assert_small(exact(q).mH @ exact(q) - torch.eye(q.shape[-1]), 1, bound)


def check_lu(a, bound):
    p, lower, upper = map(exact, on_device(torch.linalg.lu, a))
    assert lower.abs().max() <= (2**0.5 + 1e-6 if a.is_complex() else 1)
    assert lower.equal(lower.tril()) and upper.equal(upper.triu())
    assert_small(p @ lower @ upper - a, norm(lower) * norm(upper), bound)


def check_solve(a, bound):
    """A singular matrix has no solution, so each is moved a little."""
    a = a + torch.randn_like(a) * (norm(a) * torch.finfo(a.dtype).eps * 8).to(a.dtype)[:, None, None]
    a = a[norm(a) > 0]
    b = torch.randn(*a.shape[:-1], 3, dtype=a.dtype) * norm(a).sqrt().to(a.dtype)[:, None, None]
    x = exact(on_device(torch.linalg.solve, a, b))
    assert_small(exact(a) @ x - b, norm(a) * norm(x), bound)
    x = exact(on_device(torch.linalg.solve, a, b.mT, left=False))
    assert_small(x @ exact(a) - b.mT, norm(a) * norm(x), bound)
    inverse = exact(on_device(torch.linalg.inv, a))
    assert_small(exact(a) @ inverse - torch.eye(a.shape[-1]), norm(a) * norm(inverse), bound)


def check_cholesky(a, bound):
    scaled = exact(a[norm(a) > 0]) / norm(a)[norm(a) > 0, None, None]
    a = (scaled @ scaled.mH + 100 * torch.finfo(a.dtype).eps * torch.eye(a.shape[-1])).to(a.dtype)
    unread = torch.full_like(a, torch.nan).triu(1)
    lower = on_device(torch.linalg.cholesky, a + unread)
    upper = on_device(torch.linalg.cholesky, a + unread.mT, upper=True)
    assert_small(exact(lower) @ exact(lower).mH - a, 1, bound)
    assert_small(exact(upper).mH @ exact(upper) - a, 1, bound)
    x = exact(on_device(torch.cholesky_solve, a[..., :3], upper, upper=True))
    assert_small(exact(a) @ x - a[..., :3], norm(x), bound)


def check_qr(a, bound):
    q, r = on_device(torch.linalg.qr, a, "complete")
    assert_orthonormal(q, bound)
    assert r.equal(r.triu())
    assert_small(exact(q) @ exact(r) - a, norm(a), bound)


def check_eigh(a, bound):
    a = a + a.mH
    values, v = on_device(torch.linalg.eigh, a + torch.full_like(a, torch.nan).triu(1))
    assert_orthonormal(v, bound)
    assert (values.diff() >= 0).all()
    assert_small(exact(a) @ exact(v) - exact(v) * values[:, None], norm(a), bound)
    values = on_device(torch.linalg.eigvalsh, a.triu(), "U")
    assert_small((values - torch.linalg.eigvalsh(exact(a))).diag_embed(), norm(a), bound)


def check_svd(a, bound):
    u, values, vh = on_device(torch.linalg.svd, a)
    assert_orthonormal(u, bound)
    assert_orthonormal(vh, bound)
    assert (values.diff() <= 0).all() and (values >= 0).all()
    size = values.shape[-1]
    assert_small(exact(u)[..., :size] * values[:, None] @ exact(vh)[:, :size] - a, norm(a), bound)
    assert_small((on_device(torch.linalg.svdvals, a) - torch.linalg.svdvals(exact(a))).diag_embed(), norm(a), bound)


CHECKS = {
    "lu": check_lu,
    "solve": check_solve,
    "cholesky": check_cholesky,
    "qr": check_qr,
    "eigh": check_eigh,
    "svd": check_svd,
}
TAKE_ANY_SHAPE = ("lu", "qr", "svd")
