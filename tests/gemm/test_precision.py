"""Each level keeps its bound, and is no better than its passes allow."""

import pytest
import torch
import torch.nn.functional as F
from support import on_device_only, relative_error

from torch_ocl.runtime import settings

ONE_PRODUCT = {"default": 1 - (255 / 256) ** 2, "high": (1 + 2**-14) ** 2 - 1, "highest": (1 + 2**-22) ** 2 - 1}
BY_NORM = {"default": 4e-3, "high": 1e-5, "highest": 3e-6}
precision = torch.backends.ocl.mat_mul_precision


@pytest.fixture(autouse=True)
def real_passes():
    with settings.scoped(emulate_passes=True), on_device_only():
        yield


def product(a, b, level):
    with precision(level):
        return (a.ocl() @ b.ocl()).cpu()


@pytest.mark.parametrize("level", ONE_PRODUCT)
def test_one_product(level):
    a, b = (torch.diag(0.99 + 0.02 * torch.rand(512)) for _ in range(2))
    exact = (a.double() @ b.double()).diagonal()
    worst = ((product(a, b, level).diagonal() - exact) / exact).abs().max()
    assert ONE_PRODUCT[level] / 16 < worst <= ONE_PRODUCT[level]


@pytest.mark.parametrize("depth", [64, 16384])
def test_dense_errors_are_bounded_and_ordered(depth):
    a, b = torch.randn(64, depth), torch.randn(depth, 64)
    errors = {level: relative_error(product(a, b, level), a.double() @ b.double()) for level in BY_NORM}
    assert all(errors[level] < bound for level, bound in BY_NORM.items()), errors
    assert errors["default"] > 100 * errors["high"] > 150 * errors["highest"] > 0


@pytest.mark.parametrize("emulates", [True, False])
@pytest.mark.parametrize("level", BY_NORM)
def test_infinities_and_nans_land_where_fp32_puts_them(level, emulates):
    a, b = torch.randn(64, 64), torch.randn(64, 64)
    a[0, 0], a[1, 1], a[2, 2], a[3, 3], a[3, 4] = torch.inf, -torch.inf, torch.nan, torch.inf, torch.inf
    b[0, :4] = torch.tensor([1.0, 0.0, -torch.inf, torch.inf])
    with settings.scoped(emulate_passes=emulates):
        result, expected = product(a, b, level), a @ b
    for kind in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(kind(result), kind(expected))


@pytest.mark.parametrize("level", BY_NORM)
def test_extreme_scales_keep_the_bound(level):
    scales = torch.logspace(-25, 30, 64)[:, None]
    a, b = torch.randn(64, 64) * scales, torch.randn(64, 64) / 100
    a[0] = torch.finfo(torch.float32).max * (1 - torch.rand(64) / 1000)
    error = (product(a, b, level) - a.double() @ b.double()).abs()
    assert (error <= ONE_PRODUCT[level] * (a.double().abs() @ b.double().abs())).all()


@pytest.mark.parametrize("operation", ["matmul", "convolution"])
def test_backward_follows_the_level_in_force(operation):
    function, shapes = {
        "matmul": (torch.mm, [(64, 64), (64, 64)]),
        "convolution": (F.conv2d, [(2, 8, 10, 10), (8, 8, 3, 3)]),
    }[operation]
    x, w = (torch.randn(shape) for shape in shapes)
    seed = torch.randn_like(function(x, w))
    exact_x = x.double().requires_grad_()
    function(exact_x, w.double()).backward(seed.double())
    errors = []
    for level in BY_NORM:
        ours = x.ocl().requires_grad_()
        result = function(ours, w.ocl())
        with precision(level):
            result.backward(seed.ocl())
        errors.append(relative_error(ours.grad, exact_x.grad))
        assert errors[-1] < BY_NORM[level]
    assert errors[0] > 100 * errors[1] > 300 * errors[2]


def test_matmul_follows_torch_until_our_level_is_set():
    a, b = torch.randn(64, 64), torch.randn(64, 64)
    highest = product(a, b, "highest")
    torch.set_float32_matmul_precision("medium")
    try:
        with settings.scoped(precision=None):
            assert torch.equal((a.ocl() @ b.ocl()).cpu(), product(a, b, "default"))
        assert torch.equal(product(a, b, "highest"), highest)
    finally:
        torch.set_float32_matmul_precision("highest")
