"""Special functions against SciPy in float64, over their whole range."""

import math

import pytest
import scipy.special as exact
import torch
from support import assert_matches_cpu, on_device_only

POSITIVE = torch.cat([torch.logspace(-12, 0, 40), torch.linspace(1.01, 30, 120), torch.tensor([60.0, 80.0])])
SIGNED = torch.cat([POSITIVE, -POSITIVE[:-2] - 0.013])
UNIT = torch.cat([torch.logspace(-30, -1, 60), torch.linspace(0.1, 0.9, 50), 1 - torch.logspace(-7, -1, 30)])
GRID = torch.cat([torch.logspace(-2, 2, 20), torch.tensor([900.0, 930.0, 30000.0, 30100.0])])
DEGREES = torch.tensor([0.0, 1, 4, 9])[:, None]

CASES = {
    "erfinv": (exact.erfinv, torch.cat([UNIT, -UNIT])),
    "digamma": (exact.digamma, SIGNED),
    "i0e": (exact.i0e, SIGNED),
    "ndtri": (exact.ndtri, UNIT),
    "erfcx": (exact.erfcx, SIGNED[SIGNED > -9]),
    "log_ndtr": (exact.log_ndtr, SIGNED),
    "gammaln": (exact.gammaln, SIGNED),
    "zeta": (exact.zeta, GRID[GRID < 10, None] + 1, GRID),
    "gammainc": (exact.gammainc, GRID[:, None], GRID),
    "gammaincc": (exact.gammaincc, GRID[:, None], GRID),
    "i0": (exact.i0, SIGNED),
    "i1": (exact.i1, SIGNED),
    "modified_bessel_k0": (exact.k0, POSITIVE),
    "scaled_modified_bessel_k1": (exact.k1e, POSITIVE),
    "bessel_j0": (exact.j0, SIGNED),
    "bessel_j1": (exact.j1, SIGNED),
    "bessel_y0": (exact.y0, POSITIVE),
    "bessel_y1": (exact.y1, POSITIVE),
    "chebyshev_polynomial_u": (exact.eval_chebyu, DEGREES, torch.linspace(-1.5, 1.5, 13)),
    "laguerre_polynomial_l": (exact.eval_laguerre, DEGREES, torch.linspace(-2, 2, 9)),
    "legendre_polynomial_p": (exact.eval_legendre, DEGREES, torch.linspace(-2, 2, 9)),
    "hermite_polynomial_he": (lambda n, x: exact.eval_hermitenorm(n.astype(int), x), DEGREES, torch.linspace(-2, 2, 5)),
}
QUICK = ("erfinv", "digamma")


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_values(name, dtype):
    reference, *inputs = CASES[name]
    expected = torch.tensor(reference(*(tensor.double().numpy() for tensor in inputs)), dtype=dtype)
    inputs = inputs[::-1] if "polynomial" in name else inputs  # SciPy takes the degree first
    with on_device_only():
        actual = getattr(torch.special, name)(*(tensor.to("ocl", dtype) for tensor in inputs))
    torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("name", QUICK)
def test_poles_and_infinities(name):
    assert_matches_cpu(getattr(torch.special, name), torch.tensor([0, -0.0, 1, -1, -2, math.inf, -math.inf, math.nan]))


@pytest.mark.parametrize("dtype", [pytest.param(torch.float32, marks=pytest.mark.slow), torch.bfloat16])
def test_nextafter_is_exact(dtype):
    values = torch.tensor([0, 1, -1, 2.5, math.inf, -math.inf, math.nan], dtype=dtype)
    assert_matches_cpu(torch.nextafter, values[:, None], values, rtol=0, atol=0)
