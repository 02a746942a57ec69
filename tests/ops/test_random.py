"""Seeded samples against their distributions, and the generator's state."""

import math

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from support import on_device_only

from torch_ocl.runtime.limits import limited

COUNT = 40001
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_fallback():
    with on_device_only():
        yield


def full(value=0.0, dtype=torch.float32):
    return torch.full([COUNT], value, dtype=dtype, device="ocl")


def test_philox_gives_the_published_answer_for_a_zero_key_and_counter():
    drawn = torch.rand(4, device="ocl", generator=torch.Generator("ocl").manual_seed(0))
    assert drawn.tolist() == [(word >> 8) / 2**24 for word in (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)]


def test_a_restored_state_repeats_and_a_running_one_does_not():
    generator = torch.Generator("ocl").manual_seed(1)
    state = generator.get_state()
    first, second = (torch.rand(99, device="ocl", generator=generator).cpu() for _ in range(2))
    generator.set_state(state)
    with limited(kind="gpu"):
        assert torch.equal(torch.rand(99, device="ocl", generator=generator).cpu(), first)
    assert not set(first.tolist()) & set(second.tolist())


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: full().uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda: full().normal_(1, 2), stats.norm(1, 2)),
        (lambda: full().exponential_(2), stats.expon(scale=0.5)),
        (lambda: torch._standard_gamma(full(0.3)), stats.gamma(0.3)),
        (lambda: torch._standard_gamma(full(5000)), stats.gamma(5000)),
        pytest.param(lambda: torch.normal(full(1), full(2)), stats.norm(1, 2), marks=slow),
        pytest.param(lambda: full().cauchy_(1, 2), stats.cauchy(1, 2), marks=slow),
        pytest.param(lambda: full().log_normal_(0, 0.5), stats.lognorm(0.5), marks=slow),
        pytest.param(
            lambda: torch._sample_dirichlet(torch.stack([full(0.5), full(3)], 1))[:, 0], stats.beta(0.5, 3), marks=slow
        ),
    ],
)
def test_continuous_distribution(draw, law):
    assert stats.kstest(draw().cpu().double(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: full().bernoulli_(0.3), stats.bernoulli(0.3)),
        (lambda: full(0.8).bernoulli(), stats.bernoulli(0.8)),
        (lambda: torch.randint(-3, 8, [COUNT], device="ocl"), stats.randint(-3, 8)),
        pytest.param(lambda: full().geometric_(0.2), stats.geom(0.2), marks=slow),
        *((lambda rate=rate: torch.poisson(full(rate)), stats.poisson(rate)) for rate in (0.5, 9, 10, 1e6)),
        *(
            (lambda n=n, p=p: torch.binomial(full(n), full(p)), stats.binom(n, p))
            for n, p in ((5, 0.3), (20, 0.5), (100, 0.8), (10**6, 0.01))
        ),
    ],
)
def test_discrete_distribution(draw, law):
    values, counts = draw().cpu().unique(return_counts=True)
    assert abs(counts.cumsum(0).numpy() / COUNT - law.cdf(values)).max() < 2 / math.sqrt(COUNT)


def test_neighbouring_normals_are_uncorrelated():
    x = full().normal_().cpu()
    assert all(abs((x[lag:] * x[:-lag]).mean()) < 4 / math.sqrt(COUNT) for lag in (1, 2, 3, 4))


def test_random_integers_use_all_64_bits():
    drawn = full(dtype=torch.int64).random_(-(2**63), None).cpu()
    assert all(0.48 < (drawn >> bit & 1).float().mean() < 0.52 for bit in range(64))


def test_rounding_never_reaches_the_upper_bound():
    assert full(dtype=torch.bfloat16).uniform_().cpu().max() < 1


def test_a_view_is_filled_and_its_gaps_are_not():
    x = torch.zeros(6, 10, device="ocl")
    x[:, 1::2].uniform_(1, 2)
    assert torch.equal(x.cpu() >= 1, (torch.arange(10) % 2 == 1).expand(6, 10))


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=slow)])
def test_dropout_and_its_gradient_share_a_mask(kernel_kind, dtype):
    x = full(3, dtype).requires_grad_()
    y = F.dropout(x, 0.75)
    y.backward(x.detach())
    assert y.cpu().unique().tolist() == [0, 12]
    assert abs((y.cpu() == 0).float().mean() - 0.75) < 0.01
    assert torch.equal(x.grad.cpu(), y.cpu())


def test_bad_parameters_raise():
    with pytest.raises(RuntimeError, match="std >= 0"):
        full().normal_(0, -1)
    with pytest.raises(RuntimeError, match="p_in >= 0"):
        full(1.5).bernoulli().cpu()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_many_64_bit_values_are_alike_on_each_kind_of_device(dtype):
    draws = []
    for kind in ("cpu", "gpu"):
        torch.manual_seed(3)
        with limited(kind=kind, compute_units=1):
            draws.append(torch.randint(1000, (20_003,), dtype=dtype, device="ocl").cpu())
    assert torch.equal(*draws)
