import random

import pytest
import torch
from support import assert_matches_cpu, on_device_only


def test_random_systems_ignore_the_other_triangle():
    draw = random.Random(0)
    for size in (0, 1, 7, 64, 65, 150):
        upper, left, unitriangular = (draw.random() < 0.5 for _ in range(3))
        a = torch.randn(draw.choice([1, 3]), size, size) / max(size, 1) + torch.eye(size)
        ignored = torch.ones(size, size, dtype=torch.bool).tril(-1)
        a = a.masked_fill(ignored if upper else ignored.T, torch.nan)
        b = torch.randn(2, 3, size, draw.choice([1, 20]))
        options = {"upper": upper, "left": left, "unitriangular": unitriangular}
        assert_matches_cpu(torch.linalg.solve_triangular, a, b if left else b.mT, rtol=1e-5, atol=1e-5, **options)


@pytest.mark.slow
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
def test_gradients(kernel_kind, upper, left):
    a, b = torch.randn(70, 70) / 70 + torch.eye(70), torch.randn(2, 70, 70)
    inputs = a.T.requires_grad_(), b.requires_grad_()
    assert_matches_cpu(torch.linalg.solve_triangular, *inputs, upper=upper, left=left, rtol=1e-5, atol=1e-4)


def test_wrong_sizes_raise_pytorchs_error():
    with on_device_only(), pytest.raises(RuntimeError, match="Incompatible shapes"):
        torch.linalg.solve_triangular(torch.eye(3).to("ocl"), torch.ones(2, 2).to("ocl"), upper=True)
