import pytest
import torch
from support import assert_matches_cpu


def assert_makes(factory, *args, **kwargs):
    assert_matches_cpu(lambda where: factory(*args, **kwargs, device=where.device), torch.empty(0))


@pytest.mark.parametrize(
    "bounds", [(5,), (0,), (3, 1000, 7), (10, -3, -4), (2**62, 2**62 + 3), (0.0, 1.0, 0.1), (-1.5, 700, 0.3)]
)
def test_arange(bounds):
    assert_makes(torch.arange, *bounds)


@pytest.mark.parametrize("bounds", [(0.0, -8.5, -4.0), (0, 2.5), (0.2, 0.8), (3.5, 0, -1), (1.5, 6.2, 2.7)], ids=str)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
def test_an_integer_arange_with_fractional_bounds(bounds, dtype):
    assert_makes(torch.arange, *bounds, dtype=dtype)


def test_arange_refuses_a_step_that_leads_away():
    with pytest.raises(RuntimeError, match="inconsistent with step sign"):
        torch.arange(0, 5, -1, device="ocl")


@pytest.mark.parametrize("steps", [0, 1, 2, 37])
def test_linspace_and_logspace(steps):
    assert_makes(torch.linspace, -2, 3.3, steps)
    assert_makes(torch.logspace, -2, 3.3, steps, base=3)


@pytest.mark.parametrize("sizes", [(4,), (3, 5), (5, 3), (0, 2)])
def test_eye(sizes):
    assert_makes(torch.eye, *sizes)


@pytest.mark.parametrize("factory", [torch.tril_indices, torch.triu_indices])
def test_triangle_indices(factory):
    for rows, columns in ((4, 6), (6, 4), (0, 3), (1, 1)):
        for offset in (-9, -2, 0, 1, 5, 9):
            assert_makes(factory, rows, columns, offset)
