import random

import pytest
import torch
from support import assert_matches_cpu

from torch_ocl.ops.movement.rearrange import cat
from torch_ocl.plan import Builder
from torch_ocl.plan.specs import Slots


@pytest.mark.parametrize("dim", [0, 1])
def test_cat_of_many(kernel_kind, dim):
    parts = [torch.randn((4 * (index % 5), 8) if dim == 0 else (8, 4 * (index % 5))) for index in range(70)]
    assert_matches_cpu(torch.cat, parts, dim)


@pytest.mark.parametrize("count", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_cat_of_many_in_any_layout(count, kernel_kind):
    draw = random.Random(0)
    for turn in range(count):
        dtype = draw.choice([torch.uint8, torch.float16, torch.float32, torch.complex128]) if turn > 1 else torch.int32
        sizes, dim = [draw.choice([1, 3, 4, 20]) for _ in range(4)], draw.randrange(4)
        layout, parts = draw.choice([torch.contiguous_format, torch.channels_last]), []
        for _ in range(draw.randint(33, 70)):
            sizes[dim] = draw.randrange(turn % 2, 4)
            part, offset = torch.empty(sizes, memory_format=layout), draw.randrange(1 + turn % 3)
            numbers = torch.randint(100, (part.numel() + offset,)).to(dtype)
            parts.append(numbers.as_strided(part.shape, part.stride(), offset))
        assert_matches_cpu(torch.cat, parts, dim)


def test_cat_takes_few_launches_on_a_modest_device():
    p = Builder()
    cat(p, Slots().describe([torch.empty(8 + 4 * index) for index in range(100)]), 0)
    assert len(p.launches) <= 6


def test_cat_promotes_skips_legacy_empties_and_keeps_channels_last():
    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_matches_cpu(torch.cat, [image, image], 1)
    assert_matches_cpu(torch.cat, [torch.randn(2, 3), torch.empty(0), torch.arange(6).view(2, 3)], -1)


def test_cat_refuses_to_overwrite_an_input():
    x = torch.ones(4, device="ocl")
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.cat([x[:2], x[:2]], out=x)


@pytest.mark.parametrize("dim", [0, -1])
def test_stack_and_gradient(dim):
    assert_matches_cpu(torch.stack, [torch.randn(3, 4, requires_grad=True) for _ in range(3)], dim)


@pytest.mark.parametrize("dims", [(), (0,), (-1, 1)])
def test_flip(kernel_kind, dims):
    assert_matches_cpu(torch.flip, torch.randn(3, 8, 5).transpose(1, 2), dims)


@pytest.mark.parametrize("arguments", [(7,), (-1, 0), ((2, 9), (1, 2)), ((1, 2), (0, 0))])
def test_roll(arguments):
    assert_matches_cpu(torch.roll, torch.randn(3, 4, 5), *arguments)


@pytest.mark.parametrize("diagonal", [-(2**40), -2, 0, 1, 9])
def test_triangles(kernel_kind, diagonal):
    x = torch.randn(2, 5, 4).mT
    assert_matches_cpu(lambda x: (x.tril(diagonal), x.triu(diagonal), x.triu_(diagonal)), x)


def test_flip_of_rows_longer_than_a_vector():
    assert_matches_cpu(torch.flip, torch.randn(3, 21), [1])
