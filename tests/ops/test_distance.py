import pytest
import torch
from support import assert_matches_cpu


@pytest.mark.parametrize("order", [2, *(pytest.param(order, marks=pytest.mark.slow) for order in (1.5, torch.inf))])
def test_cdist_broadcasts_batches(order):
    x, y = torch.randn(2, 1, 5, 9, requires_grad=True), torch.randn(3, 4, 9, requires_grad=True)
    assert_matches_cpu(torch.cdist, x, y, order)


def test_pdist_with_equal_rows():
    assert_matches_cpu(torch.pdist, torch.randn(3, 9).repeat(2, 1).requires_grad_())
