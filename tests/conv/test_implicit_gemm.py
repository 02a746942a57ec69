"""Convolution as matrix products, plain and on split operands, against float64."""

import functools
import random

import pytest
import torch
from support import relative_error

from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers import split_gemm
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.runtime import launcher, settings
from torch_ocl.runtime.limits import limited

DIRECTIONS = ["backward_data", "backward_weights", "forward"]  # each writes input, weight and output in turn
SOLVERS = {"plain": ImplicitGemm(), "split": split_gemm.SplitGemm()}


def errors(solver, input, weight, stride, padding, dilation, groups, channels_last):
    x, w = (torch.randn(sizes).double().requires_grad_() for sizes in (input, weight))
    bias = torch.randn(weight[0])
    y = torch.convolution(x, w, bias.double(), stride, padding, dilation, False, [0] * len(stride), groups)
    seed = torch.randn(y.shape)
    y.backward(seed.double())
    for written, (direction, exact) in enumerate(zip(DIRECTIONS, (x.grad, w.grad, y.detach()), strict=True)):
        sizes = input, weight, tuple(y.shape)
        geometry = Geometry(*sizes, stride, padding, dilation, groups, torch.float32, channels_last, direction)
        tensors = [torch.empty_permuted(tensor.shape, geometry.order).copy_(tensor.detach()) for tensor in (x, w, seed)]
        tensors[written].fill_(torch.nan)
        tensors = [tensor.ocl() for tensor in tensors]

        def plan(p, geometry, x, w, y, bias):
            config = min(solver.configs(p, geometry), key=functools.partial(solver.estimate, p, geometry))
            solver.plan(p, geometry, config, Operands(x, w, y, bias))

        with settings.scoped(emulate_passes=solver is SOLVERS["split"]):
            launcher.run(plan, geometry, *tensors, bias.ocl() if direction == "forward" else None)
        yield relative_error(tensors[written], exact)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_grouped_strided_and_padded(name, channels_last):
    assert all(
        error < 1e-6
        for error in errors(SOLVERS[name], (3, 10, 11, 12), (18, 5, 3, 3), (2, 1), (1, 2), (1, 2), 2, channels_last)
    )


@pytest.mark.parametrize("work_group", [256, pytest.param(64, marks=pytest.mark.slow)])
def test_the_shallow_steps_of_a_gpu_with_few_registers(work_group):
    with limited(kind="gpu", registers=64, work_group=work_group):
        found = errors(SOLVERS["plain"], (8, 64, 20, 20), (64, 64, 3, 3), (1, 1), (1, 1), (1, 1), 1, True)
        assert all(error < 1e-6 for error in found)


@pytest.mark.usefixtures("kernel_kind")
@pytest.mark.parametrize("name", SOLVERS)
def test_a_stride_that_skips_inputs(name):
    assert all(
        error < 1e-6
        for error in errors(SOLVERS[name], (2, 72, 12, 13), (16, 72, 1, 1), (2, 2), (0, 0), (1, 1), 1, False)
    )


def test_a_large_batch_is_split_in_panels(monkeypatch):
    monkeypatch.setattr(split_gemm, "workspace_bound", lambda device: 30_000)
    assert all(
        error < 1e-6
        for error in errors(SOLVERS["split"], (6, 10, 11, 12), (18, 5, 3, 3), (2, 1), (1, 2), (1, 2), 2, False)
    )


@pytest.mark.slow
@pytest.mark.usefixtures("kernel_kind")
@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("seed", range(12))
def test_random_problems(name, seed):
    draw = random.Random(seed).randint
    rank, groups = draw(2, 3), draw(1, 3)
    taps, stride, padding, dilation = (tuple(draw(low, 3) for _ in range(rank)) for low in (1, 1, 0, 1))
    spatial = tuple((tap - 1) * step + draw(1, 7) for tap, step in zip(taps, dilation, strict=True))
    channels = draw(1, 17)
    input, weight = (draw(1, 3), groups * channels, *spatial), (groups * draw(1, 17), channels, *taps)
    assert all(
        error < 1e-6
        for error in errors(SOLVERS[name], input, weight, stride, padding, dilation, groups, bool(draw(0, 1)))
    )
