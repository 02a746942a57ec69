"""The CPU's are fitted curves, so the reference is the slope of SciPy's quantiles."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from support import on_device_only
from torch.distributions import Beta, Dirichlet, Gamma

import torch_ocl

SHAPES = [0.05, 0.5, 1, 3, 9.5, 40, 3000, 90_000, 400_000]
QUANTILES = [0.02, 0.3, 0.5, 0.7, 0.98]


def slope(distribution, a, x):
    def change(step):
        return (distribution(a + step).cdf(x) - distribution(a - step).cdf(x)) / (2 * step)

    step = 1e-3 * np.minimum(a, np.sqrt(a))
    return -(4 * change(step / 2) - change(step)) / 3 / distribution(a).pdf(x)


def rounded(values):
    return np.float32(values).astype(np.float64)


def on_device(function, *arrays):
    with on_device_only():
        return function(*(torch.tensor(array, dtype=torch.float32, device="ocl") for array in arrays)).cpu().numpy()


def test_gamma():
    a, quantile = rounded(list(itertools.product(SHAPES, QUANTILES))).T
    x = rounded(stats.gamma(a).ppf(quantile))
    np.testing.assert_allclose(on_device(torch._standard_gamma_grad, a, x), slope(stats.gamma, a, x), rtol=2e-5)


def test_beta():
    a, b, quantile = rounded(list(itertools.product(SHAPES, SHAPES, QUANTILES))).T
    total = rounded(a + b)
    x = rounded(stats.beta(a, total - a).ppf(quantile))
    a, total, x = (values[(x > 1e-30) & (x < 1)] for values in (a, total, x))
    expected = slope(lambda shape: stats.beta(shape, total - a), a, x) / (1 - x)
    np.testing.assert_allclose(on_device(torch._dirichlet_grad, x, a, total), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", [lambda a: Gamma(a, a.flip(-1)), lambda a: Beta(a[:, 0], a[:, 1]), Dirichlet])
def test_the_mean_of_the_gradients_is_the_gradient_of_the_mean(family):
    a = torch.tensor([[0.7, 2.5]], device="ocl", requires_grad=True)
    with on_device_only(), torch_ocl.verify():
        (actual,) = torch.autograd.grad(family(a).rsample([100_000]).mean(0).flatten()[0], a)
    (expected,) = torch.autograd.grad(family(a).mean.flatten()[0], a)
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0.02, atol=0)
