import itertools

import pytest
import torch
from support import assert_matches_cpu, on_device_only


@pytest.mark.parametrize(
    "reduce", ["mean", *(pytest.param(r, marks=pytest.mark.slow) for r in ("sum", "max", "min", "prod"))]
)
def test_segments(reduce):
    data, lengths = torch.randn(2, 7, 3), torch.tensor([[2, 0, 5], [0, 6, 1]])
    data[0, 0, 0], data[1, 1:3, 1], data[1, 4, 2] = 0, torch.tensor([0, 0 if reduce == "prod" else 1]), torch.nan
    bounds = [{"lengths": lengths}, {"offsets": torch.tensor([[1, 3, 3, 6], [0, 0, 4, 7]], dtype=torch.int32)}]
    for given, initial in itertools.product(bounds, (None, 0.5)):
        assert_matches_cpu(torch.segment_reduce, data.requires_grad_(), reduce, **given, axis=1, initial=initial)


@pytest.mark.slow
def test_equal_maxima_share_a_gradient_of_either_sign():
    """The CPU shares only a positive one."""
    data = torch.tensor([1.0, 1, 0, 2, 2], device="ocl", requires_grad=True)
    with on_device_only():
        out = torch.segment_reduce(data, "max", lengths=torch.tensor([3, 2], device="ocl"))
        out.backward(torch.tensor([4.0, -4], device="ocl"))
    assert data.grad.tolist() == [2, 2, 0, -2, -2]


def test_segments_outside_the_data_raise():
    data = torch.ones(4, device="ocl")
    with pytest.raises(RuntimeError, match="sum to"):
        torch.segment_reduce(data, "sum", lengths=torch.tensor([1, 2], device="ocl"))
    for offsets in ([0, 5], [-1, 2], [0, 3, 2]):
        with pytest.raises(RuntimeError, match="outside the data"):
            torch.segment_reduce(data, "sum", offsets=torch.tensor(offsets, device="ocl")).cpu()
