"""Runs a model forward and backward on the device, with no fallback, and on the CPU in float32 and float64."""

import copy
from typing import NamedTuple

import torch
from support import on_device_only, relative_error, tensors
from torch.utils._pytree import tree_map_only


class Step(NamedTuple):
    outputs: list
    gradients: dict

    @property
    def all_gradients(self):
        return torch.cat([gradient.flatten() for gradient in self.gradients.values()])


def without_dropout(model):
    """No two devices draw alike, so only batch norm stays in training mode."""
    for module in model.modules():
        module.training = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    return model


def prepared(forward):
    """As the device runs it. conftest.py also has each test run with `torch.compile` here."""
    return forward


def step(model, forward, inputs, device, dtype=torch.float32):
    """`forward(model, *inputs)` gives outputs. A scalar is a loss, and any other gets a fixed random gradient."""
    model = copy.deepcopy(model).to(device, dtype)
    inputs = tree_map_only(torch.Tensor, lambda x: x.to(device, dtype if x.is_floating_point() else x.dtype), inputs)
    generator = torch.Generator().manual_seed(0)
    with on_device_only():
        outputs = tensors((prepared(forward) if device == "ocl" else forward)(model, *inputs))
        seeds = [
            torch.randn(output.shape, generator=generator) if output.ndim else torch.ones(()) for output in outputs
        ]
        torch.autograd.backward(outputs, [seed.to(output) for seed, output in zip(seeds, outputs, strict=True)])
    gradients = {name: weight.grad.cpu() for name, weight in model.named_parameters() if weight.grad is not None}
    return Step([output.detach().cpu() for output in outputs], gradients)


def three_steps(model, forward, inputs):
    """On the device, on the CPU, and on the CPU in float64."""
    sides = ("ocl", torch.float32), ("cpu", torch.float32), ("cpu", torch.float64)
    return [step(model, forward, inputs, *side) for side in sides]


def assert_trains_as_on_cpu(model, forward, *inputs):
    ours, theirs, exact = three_steps(model, forward, inputs)
    for output, expected in zip(ours.outputs, theirs.outputs, strict=True):
        assert relative_error(output, expected) < 1e-4
    assert ours.gradients.keys() == exact.gradients.keys()
    # Each parameter is judged alone, so that a large gradient hides no small one. Some are zero but for rounding.
    rounding = 1e-7 * exact.all_gradients.norm()
    assert rounding > 0
    for name, gradient in exact.gradients.items():
        allowed = 1e-4 * gradient.norm() + 4 * (theirs.gradients[name] - gradient).norm() + rounding
        assert (ours.gradients[name] - gradient).norm() <= allowed, name


def generated(model, device, **options):
    model = copy.deepcopy(model).to(device).eval()
    if device == "ocl":
        model.forward = prepared(model.forward)
    with on_device_only():
        return model.generate(**tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), options)).tolist()


def call(model, *inputs):
    return model(*inputs)


def logits(model, *inputs):
    return model(*inputs).logits


def language_loss(model, tokens):
    return model(tokens, labels=tokens).loss
