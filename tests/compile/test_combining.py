"""Small kernels that do not depend on each other share a launch."""

import random

import pytest
import torch
from support import on_device_only

import torch_ocl


def launches(function, *inputs):
    """Also compares results and changed inputs with the CPU's."""
    torch.compiler.reset()
    on_device, on_host = ([tensor.to(device, copy=True) for tensor in inputs] for device in ("ocl", "cpu"))
    compiled = torch.compile(function, fullgraph=True)
    with on_device_only():
        compiled(*(tensor.clone() for tensor in on_device))
        with torch_ocl.profile() as profile:
            actual = compiled(*on_device)
    torch.testing.assert_close((actual, on_device), (function(*on_host), on_host), check_device=False)
    return sum(len(call.kernels) for call in profile.calls)


def test_shorter_loops_run_once_in_the_longest(kernel_kind):
    def three(a, b, count):
        b.mul_(2)
        count.add_(1)
        return a.t().exp()

    assert launches(three, torch.randn(6, 16), torch.randn(2, 4, 3), torch.tensor(4)) == 1


def test_a_change_waits_for_its_readers():
    def step(cache, row, position):
        cache[position] = row
        position.add_(1)

    inputs = torch.zeros(4, 600), torch.randn(1, 600), torch.tensor([2])
    assert launches(step, *inputs) == 2


def test_large_kernels_stay_apart():
    assert launches(lambda a, b: (a + 1, b + 1), torch.randn(1 << 17), torch.randn(64)) == 2


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_random_sizes_and_layouts(seed, kernel_kind):
    choose = random.Random(seed)
    steps = [
        lambda x: x.t().flatten() + 1,
        lambda x: x.add_(1) * 2,
        lambda x: torch.cat([x, -x], 1),
        lambda x: x[(x[:, 0] > 0).long() * (len(x) - 1)],
    ]
    chosen = choose.choices(steps, k=5)
    inputs = [torch.randn(choose.choice((1, 2, 3, 6)), choose.choice((1, 4, 8, 12))) for _ in chosen]
    assert launches(lambda *tensors: [step(x) for step, x in zip(chosen, tensors, strict=True)], *inputs) >= 1
