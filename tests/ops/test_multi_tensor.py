"""Ops on lists of tensors, alone and inside PyTorch's optimizers."""

import math

import pytest
import torch
from support import assert_matches_cpu, on_device_only
from torch.optim.optimizer import _default_to_fused_or_foreach

SIZES = [(3, 5), (0,), (), (17000,), (1025,), *((index + 1,) for index in range(35))]
slow = pytest.mark.slow


def tensors(sizes=SIZES):
    return [torch.randn(size) for size in sizes]


def test_a_list_of_numbers_in_place(kernel_kind):
    values = [0.5 * index for index in range(len(SIZES))]
    assert_matches_cpu(torch._foreach_addcmul_, tensors(), tensors(), tensors(), values)


def test_mixed_dtypes_and_layouts():
    mixed = [torch.randn(4, 5).T, torch.arange(7), torch.randn(9)[1::2], torch.randn(6), torch.randn(3)]
    assert_matches_cpu(torch._foreach_mul, mixed, 2.5)


def test_lists_of_different_lengths_raise():
    x = torch.ones(2, device="ocl")
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add([x, x], [x])


@pytest.mark.parametrize("order", [2, *(pytest.param(order, marks=slow) for order in (0, 1, 3.5, math.inf))])
def test_norms(kernel_kind, order):
    inputs = tensors([size for size in SIZES if size != (0,) or order != math.inf])
    with on_device_only():
        norms = torch._foreach_norm([tensor.to("ocl") for tensor in inputs], order)
    exact = [tensor.double().norm(order).float() for tensor in inputs]
    torch.testing.assert_close([norm.cpu() for norm in norms], exact)


def test_optimizers_choose_foreach_by_default():
    assert _default_to_fused_or_foreach([torch.nn.Parameter(torch.ones(1, device="ocl"))], False) == (False, True)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.AdamW, {"fused": True}),
        (torch.optim.SGD, {"fused": True, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.AdamW, {"foreach": True}),
        pytest.param(
            torch.optim.Adam, {"fused": True, "amsgrad": True, "maximize": True, "weight_decay": 0.1}, marks=slow
        ),
        pytest.param(torch.optim.SGD, {"fused": True}, marks=slow),
        pytest.param(torch.optim.SGD, {"foreach": True, "momentum": 0.9, "dampening": 0.2}, marks=slow),
        pytest.param(torch.optim.Adagrad, {"fused": True, "lr_decay": 0.1}, marks=slow),
        pytest.param(torch.optim.RMSprop, {"foreach": True, "centered": True}, marks=slow),
    ],
)
def test_optimizer_steps(optimizer, options):
    def train(params, gradients):
        stepper = optimizer(params, lr=0.1, **options)
        for grads in gradients:
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad
            stepper.step()
        return params

    assert_matches_cpu(train, tensors(), [tensors() for _ in range(3)])


def test_fused_adam_survives_a_gradient_whose_square_overflows():
    def train(param, grads):
        stepper = torch.optim.AdamW([param], lr=0.1, fused=True)
        for grad in grads:
            param.grad = grad
            stepper.step()
        return param

    assert_matches_cpu(train, torch.randn(3), [torch.tensor([1.0, 1e20, 1e30]), torch.randn(3)])


@pytest.mark.parametrize("fused", [pytest.param(False, marks=slow), True])
def test_grad_scaler_skips_a_step_that_overflowed(fused):
    def train(param, factors):
        param = param.clone().requires_grad_()
        stepper = torch.optim.SGD([param], lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler(param.device.type, init_scale=4.0, growth_interval=2)
        history = []
        for factor in factors:
            param.grad = scaler.scale(factor)
            scaler.step(stepper)
            scaler.update()
            history += [param.detach().clone(), scaler._scale.clone()]
        return history

    factors = [torch.randn(9), torch.full([9], math.inf), torch.randn(9), torch.randn(9)]
    assert_matches_cpu(train, torch.randn(9), factors)
