"""The built-in functions that we replace, against float64. Any device must pass."""

import itertools

import pytest
import torch

from torch_ocl.runtime.limits import limited

EDGES = [0.0, 1e-45, 1e-38, 1e-20, 0.5, 1.0, 2.0, 3.0, 7.9999995, 8.0, 2.0**22, 2.0**23, 2.0**24, 3e38, torch.inf]
EDGES = torch.tensor([*EDGES, *(-edge for edge in EDGES), torch.nan])


def spread(low, high):
    return torch.empty(4096).uniform_(low, high).exp2()


def assert_within(ulps, function, *operands):
    found, expected = (
        function(*(x.to("ocl") for x in operands)).cpu(),
        function(*(x.double() for x in operands)).float(),
    )
    torch.testing.assert_close(found, expected, rtol=ulps * 2**-23, atol=2e-38 if ulps else 0, equal_nan=True)
    assert torch.equal(found.signbit() | found.isnan(), expected.signbit() | expected.isnan())


def pairs():
    return torch.tensor(list(itertools.product(EDGES[EDGES.abs() != 1e-45].tolist(), repeat=2))).T.contiguous()


@pytest.mark.parametrize("function", [torch.sin, torch.cos])
def test_sines_are_right_beside_their_zeros(function):
    turns = (torch.randint(2**21, (4096,)).double() * torch.pi / 2).float()
    assert_within(4, function, torch.cat([turns, -spread(-30, 22), EDGES]))


@pytest.mark.parametrize("function", [torch.sin, torch.cos, torch.tan])
def test_a_gpus_sines_are_right_at_every_quarter_turn_and_between(function):
    turns = (torch.arange(-4200, 4200).double() * torch.pi / 2).float()
    between = torch.empty(1 << 16).uniform_(-7000, 7000)
    with limited(kind="gpu"):
        assert_within(3, function, torch.cat([turns, between, spread(-30, 13), EDGES]))


def test_powers():
    assert_within(16, torch.pow, spread(-20, 20), torch.randn(4096) * 4)
    assert_within(16, torch.pow, *pairs())


def test_remainders_are_exact():
    a, b = spread(-10, 14), spread(-9, 9)
    assert_within(0, torch.fmod, torch.cat([a, -a * 2**20, b * a.round()]), b.repeat(3))
    a, b = pairs()
    assert_within(0, torch.fmod, a[b.abs() > 1e-30], b[b.abs() > 1e-30])


def test_lgamma_is_right_beside_its_zeros():
    beside = torch.cat([zero + sign * spread(-23, -2) for zero in (1, 2) for sign in (-1, 1)])
    assert_within(16, torch.lgamma, torch.cat([beside, spread(-100, 100), EDGES[2:15]]))
