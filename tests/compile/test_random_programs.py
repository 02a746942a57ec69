"""Seeded programs of views, mutation, pointwise ops and reductions. Their values are small integers, so exact."""

import math
import os
import random

import pytest
import torch
import torch.nn.functional as F
from support import on_device_only

from torch_ocl.runtime.limits import limited

SEEDS = int(os.environ.get("RANDOM_PROGRAMS", 12))
SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 35, 64)
DTYPES = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.int64)


def view(draw, x):
    dim = draw.randrange(x.ndim)
    size, order = x.shape[dim], draw.sample(range(x.ndim), x.ndim)
    start, step = draw.randrange(size), draw.choice((1, 1, 2, 3))
    factor = draw.choice([factor for factor in range(1, size + 1) if size % factor == 0])
    choices = [lambda x: x.permute(order), lambda x: x[(slice(None),) * dim + (slice(start, None, step),)]]
    if x.ndim < 4:
        choices.append(lambda x: x.unflatten(dim, (factor, -1)))
    if x.ndim > 1:
        choices.append(lambda x: x.select(dim, start))
    return draw.choice(choices)


def bounded(x):
    return x.clamp(-15, 15)


def instruction(draw, values):
    """A function of the values so far, which gives one more."""
    first, second = draw.randrange(len(values)), draw.randrange(len(values))
    x = values[first]
    dim, dtype, viewed = draw.randrange(x.ndim), draw.choice(DTYPES), view(draw, x)
    dims = draw.sample(range(x.ndim), draw.randint(1, x.ndim))
    padding, shape = [draw.randrange(9) for _ in range(2)], viewed(x).shape

    def fitted(y, shape):
        count = math.prod(shape)
        return y.flatten().repeat(-(-count // y.numel()))[:count].view(shape)

    def total(x):
        return (x.float().sum(dims, keepdim=True) / 4).floor()

    def mutate(x, y, how):
        how(viewed(x), fitted(y, shape).to(x.dtype))
        return x.clamp_(-15, 15)

    size = x.shape[dim]
    function = draw.choice(
        [
            lambda x, y: viewed(x),
            lambda x, y: viewed(x),
            lambda x, y: x.flatten(max(dim - 1, 0), dim) * 1,
            lambda x, y: x.to(dtype, copy=True),
            lambda x, y: bounded(x * fitted(y, x.shape)),
            lambda x, y: torch.where(x > 0, -x, fitted(y, x.shape[-1:]).to(x.dtype)),
            lambda x, y: bounded(total(x)),
            lambda x, y: bounded(x - total(x)),
            lambda x, y: bounded(x + x.amax(dims, keepdim=True)),
            lambda x, y: bounded(total(x - x.amin(dims, keepdim=True)) - x),
            lambda x, y: torch.cat([x.abs(), -x], dim),
            lambda x, y: F.pad(x, padding, value=3).flip(dim),
            lambda x, y: x.index_select(dim, y.flatten()[:8].long().clamp(0, size - 1)),
            lambda x, y: mutate(x, y, torch.Tensor.add_),
            lambda x, y: mutate(x, y, torch.Tensor.copy_),
        ]
    )
    return lambda values: function(values[first], values[second])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program(seed):
    draw = random.Random(seed)
    shapes = [[draw.choice(SIZES) for _ in range(draw.randint(1, 3))] for _ in range(3)]
    shapes[0][0] *= draw.choice((1, 1, 40))
    inputs = [torch.randint(-9, 10, shape).to(draw.choice(DTYPES)) for shape in shapes]
    expected, program = [x.clone() for x in inputs], []
    for _ in range(10):
        program.append(instruction(draw, expected))
        expected.append(program[-1](expected))
    returned = draw.sample(range(3, 13), 4)

    def run(*inputs):
        values = list(inputs)
        for function in program:
            values.append(function(values))
        return [values[position] for position in returned]

    compiled = torch.compile(run, fullgraph=True)
    for kind in ("cpu", "gpu"):
        moved = [x.to("ocl") for x in inputs]
        with limited(kind=kind), on_device_only():
            actual = [x.cpu() for x in (*compiled(*moved), *moved)]
        torch.testing.assert_close(actual, [expected[position] for position in (*returned, 0, 1, 2)], rtol=0, atol=0)
