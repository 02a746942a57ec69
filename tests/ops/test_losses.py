import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

REDUCTIONS = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@REDUCTIONS
@pytest.mark.parametrize("sizes", [(5,), (7, 5), (0, 5), (3, 5, 2, 4)])
def test_nll_loss(sizes, reduction):
    target = torch.randint(5, sizes[:1] + sizes[2:] if sizes[1:] else ())
    x = torch.randn(sizes, requires_grad=True)
    assert_matches_cpu(F.nll_loss, x, target, torch.rand(5), ignore_index=2, reduction=reduction)


def test_a_target_out_of_bounds_raises():
    with pytest.raises(IndexError, match="out of bounds"):
        F.nll_loss(torch.ones(2, 3).to("ocl"), torch.tensor([0, 3]).to("ocl")).item()
