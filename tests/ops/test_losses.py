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


@pytest.mark.parametrize("reduction", [pytest.param("none", marks=pytest.mark.slow), "mean"])
@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss])
def test_elementwise_losses(loss, reduction):
    assert_matches_cpu(loss, torch.randn(5, 9, requires_grad=True), torch.randn(5, 9), reduction=reduction)


def test_binary_cross_entropy_is_finite_at_the_ends():
    x = torch.tensor([0, 1, 0.3, 0.9], requires_grad=True)
    assert_matches_cpu(F.binary_cross_entropy, x, torch.tensor([1, 1, 0.5, 0]), torch.rand(4))


def test_binary_cross_entropy_refuses_what_is_no_probability():
    x = torch.tensor([0.5, 1.5, 0, 0]).to("ocl")
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(x, x, x).item()


def test_margin_losses():
    x = torch.randn(3, 4, requires_grad=True)
    assert_matches_cpu(F.multi_margin_loss, x, torch.tensor([0, 3, 1]), 2, 0.7, torch.rand(4))
    assert_matches_cpu(F.multilabel_margin_loss, x, torch.tensor([[3, 0, -1, 1], [-1, 0, 0, 0], [0, 1, 2, 2]]))


@pytest.mark.slow
@pytest.mark.parametrize("labels", [20, 100, 150])  # a small group, a large one, and more states than work-items
def test_ctc_loss_of_long_targets(kernel_kind, labels):
    steps = 2 * labels + 3
    log_probs = torch.randn(steps, 3, 6, dtype=torch.float64).log_softmax(2).requires_grad_()
    targets = torch.randint(1, 6, (labels + 9,))
    assert_matches_cpu(F.ctc_loss, log_probs, targets, (steps, 24, 0), (labels, 9, 0), reduction="none")


def test_ctc_loss_with_repeats_and_an_impossible_target(kernel_kind):
    log_probs = torch.randn(7, 4, 5).log_softmax(2).requires_grad_()
    targets = torch.tensor([[1, 1, 2], [3, 4, 3], [2, 2, 2], [1, 1, 1]])
    assert_matches_cpu(F.ctc_loss, log_probs, targets, (7, 5, 4, 6), (3, 2, 3, 0), zero_infinity=True)
