import cmath
import itertools
import math

import pytest
import torch
from support import assert_matches_cpu, on_device_only

from torch_ocl import fallback
from torch_ocl.runtime.limits import limited

FUNCTIONS = ["sqrt", "exp", "log", "log10"]
FUNCTIONS += [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]


def noise(*sizes, dtype=torch.complex64, **options):
    return torch.randn(*sizes, dtype=dtype, **options)


def test_arithmetic_and_its_gradients(kernel_kind):
    a, b = noise(5, 7, requires_grad=True), noise(5, 7, requires_grad=True)
    assert_matches_cpu(lambda a, b: a * b.conj() + a, a, b)


def test_real_tensors_and_numbers_mix_in():
    z, x = noise(5, 7), torch.randn(7)
    assert_matches_cpu(lambda z, x: (z * x, z * 2.5, z * (1 - 2j), x * 1j, z / x), z, x)


def test_each_complex_number_gives_its_own_result():
    z = noise(9)
    for number in (1j, 2 - 1j, 1j, complex(math.nan, 1), 3 + 0j):
        assert_matches_cpu(torch.mul, z, number)


def test_the_sign_of_a_numbers_zero_chooses_the_side_of_a_cut():
    for number in (complex(-4, 0.0), complex(-4, -0.0)):
        assert_matches_cpu(lambda z, number=number: torch.full_like(z, number).sqrt(), noise(3))


def test_a_real_result_refuses_a_complex_number():
    x = torch.ones(3, device="ocl")
    for call in (lambda: x.mul_(1j), lambda: x.add(x, alpha=1j), lambda: (x * 1j).floor(), lambda: x < 1j):
        with pytest.raises(RuntimeError, match="(?i)complex"):
            call()


def test_complex128_without_fp64_is_a_reported_fallback():
    z = noise(4, dtype=torch.complex128)
    with limited(fp64=False), fallback.report() as report:
        torch.testing.assert_close(z.to("ocl").exp().cpu(), z.exp())
    assert ["no fp64" in row.reason for row in report.rows] == [True]


@pytest.mark.slow
def test_promotion_is_pytorchs(kernel_kind):
    dtypes = (torch.bool, torch.int64, torch.bfloat16, torch.float64, torch.complex64, torch.complex128)
    for dtype, other in itertools.product(dtypes, (torch.complex64, torch.complex128)):
        x = (torch.randn(6) * 3).to(dtype)
        assert_matches_cpu(torch.mul, x, noise((), dtype=other))
        assert_matches_cpu(torch.mul, x, 0.1 + 2j)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_layouts_and_lazy_bits(kernel_kind, dtype):
    a, b = noise(6, 9, dtype=dtype), noise(9, 6, dtype=dtype).T
    assert_matches_cpu(torch.sub, a[1:, 1:], b[:-1, :1], alpha=2 - 1j)
    assert_matches_cpu(lambda a, b: a.conj().mul_(b), a, b)
    assert_matches_cpu(lambda a, b: torch.div(a, b, out=torch.empty_like(a).conj()), a, b)
    assert_matches_cpu(lambda a: (a.conj().imag + 1, a.mH.contiguous(), a.abs(), a.angle(), a == a[0]), a)


def awkward_points(dtype):
    """Both sides of each cut, the branch points' neighbours, and sizes whose squares leave the range."""
    sizes = (0.0, 1e-30, 1e-10, 1e-4, 0.3, 0.9999, 1.0, 1.0001, 2.0, 15.0, 85.0, 1e10, 1e30)
    signed = [sign * size for size in sizes for sign in (1, -1)]
    points = torch.tensor([complex(x, y) for x in signed for y in signed], dtype=dtype)
    return torch.cat([points, noise(500, dtype=dtype), noise(500, dtype=dtype).sgn()])


def check_function(name, dtype):
    def exact(z):
        try:
            return getattr(cmath, name)(z)
        except (ValueError, OverflowError):
            return complex(math.inf)

    points = awkward_points(dtype)
    expected = torch.tensor([exact(z) for z in points.tolist()], dtype=torch.complex128)
    with on_device_only():
        actual = getattr(torch, name)(points.to("ocl")).cpu()
    limits = torch.finfo(dtype)
    error = (actual - expected).abs() / (expected.abs() + limits.tiny / limits.eps)
    wrong = expected.to(dtype).isfinite() & ~(error <= 8 * limits.eps)
    assert not wrong.any(), (points[wrong][:4], actual[wrong][:4], expected[wrong][:4])


@pytest.mark.parametrize("name", ["sqrt", "log", "acos"])
def test_functions_on_cuts_and_at_extremes(name):
    check_function(name, torch.complex64)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_on_cuts_and_at_extremes(name, dtype):
    check_function(name, dtype)


def test_division_neither_overflows_nor_underflows():
    a = torch.tensor([1e30 + 2e30j, 1e-30 - 3e-30j, 1 + 1j, 0j, 1 - 1j])
    b = torch.tensor([3e30 - 1e30j, 2e-30 + 1e-30j, 0j, 0j, complex(math.inf, 1)])
    assert_matches_cpu(torch.div, a, b)
