"""A spec's views and the layout arithmetic, against real tensors on random layouts."""

import random

import pytest
import torch

from torch_ocl.plan import Builder, Invalid, layout
from torch_ocl.plan.specs import Slots

CASES = 300
STORAGE = torch.arange(200_000, dtype=torch.int32)  # each element holds its own offset


def random_views(smallest=0):
    """Permuted, sliced and expanded views, with the source of chance."""
    chance = random.Random(0)
    for _ in range(CASES):
        sizes = [chance.choice([smallest, 1, 2, 2, 3, 4]) for _ in range(chance.randint(1, 5))]
        steps = [chance.choice([1, 1, 1, 2]) for _ in sizes]
        whole = torch.Size(size * step for size, step in zip(sizes, steps, strict=True))
        view = STORAGE[chance.randrange(9) :][: whole.numel()].view(whole)[tuple(slice(0, None, s) for s in steps)]
        view = view.permute(chance.sample(range(view.ndim), view.ndim)) if chance.random() < 0.5 else view
        yield view.expand([2 if size == 1 and chance.random() < 0.2 else size for size in view.shape]), chance


def spec(tensor):
    return Slots().describe(tensor)


def elements(view, of):
    """What a spec made from the tensor `of` would read."""
    return STORAGE.as_strided(view.sizes, view.strides, of.storage_offset() + view.byte_offset // 4)


def test_properties():
    for tensor, _ in random_views():
        described, offsets = spec(tensor), tensor.flatten().tolist()
        assert described.numel == len(offsets)
        assert described.span == (max(offsets) - min(offsets) + 1 if offsets else 0)
        assert described.is_contiguous == tensor.is_contiguous()
        assert described.is_dense == (len(set(offsets)) == len(offsets) == described.span)
        if offsets:
            assert described.is_expanded == (len(set(offsets)) < len(offsets))
            assert described.alignment == max(
                alignment for alignment in (4, 8, 16) if tensor.data_ptr() % alignment == 0
            )
        if offsets and tensor.ndim == 4:
            assert described.is_channels_last == tensor.is_contiguous(memory_format=torch.channels_last)


def test_views_read_the_same_elements():
    for tensor, chance in random_views(smallest=1):
        first, second = (chance.randrange(-tensor.ndim, tensor.ndim) for _ in range(2))
        start = chance.randrange(tensor.shape[first])
        for method, arguments in {
            "permute": [chance.sample(range(tensor.ndim), tensor.ndim)],
            "transpose": [first, second],
            "movedim": [first, second],
            "unsqueeze": [chance.randint(-tensor.ndim - 1, tensor.ndim)],
            "narrow": [first, start, chance.randint(0, tensor.shape[first] - start)],
            "select": [first, start],
            "expand": [[2, *(3 if size == 1 else size for size in tensor.shape)]],
        }.items():
            viewed = getattr(spec(tensor), method)(*arguments)
            assert torch.equal(elements(viewed, tensor), getattr(tensor, method)(*arguments)), (method, arguments)


def test_a_reshape_is_a_view_exactly_where_pytorchs_is():
    for tensor, chance in random_views():
        sizes = [1] * chance.randint(1, 5)
        for size in tensor.shape:
            for factor in [2, 2] if size == 4 else [size]:
                sizes[chance.randrange(len(sizes))] *= factor
        viewed = spec(tensor).try_view(sizes)
        try:
            expected = tensor.view(sizes)
        except RuntimeError:
            assert viewed is None
        else:
            assert torch.equal(elements(viewed, tensor), expected)


def test_reinterpreting_splits_each_element():
    for tensor, _ in random_views(smallest=1):
        halves = spec(tensor).reinterpret(torch.int16)
        actual = STORAGE.view(torch.int16).as_strided(halves.sizes, halves.strides, 2 * tensor.storage_offset())
        assert actual.flatten().tolist() == torch.tensor(tensor.flatten().tolist()).int().view(torch.int16).tolist()


def test_coalescing_keeps_every_operands_order_and_leaves_nothing_to_join():
    for tensor, chance in random_views(smallest=1):
        other = layout.dense_strides(tensor.shape, chance.choice([None, reversed(range(tensor.ndim))]))
        sizes, strides = layout.coalesce(tensor.shape, tensor.stride(), other)
        for before, after in zip((tensor.stride(), other), strides, strict=True):
            assert STORAGE.as_strided(sizes, after).flatten().equal(STORAGE.as_strided(tensor.shape, before).flatten())
        for dim in range(1, len(sizes)):
            assert any(steps[dim - 1] != steps[dim] * sizes[dim] for steps in strides)
        assert 1 not in sizes or sizes == (1,)


def test_empty_like_is_dense_and_keeps_pytorchs_order():
    for tensor, _ in random_views(smallest=1):
        made = Builder().empty_like(spec(tensor))
        assert made.is_dense and made.sizes == tensor.shape
        assert spec(tensor).is_expanded or made.has_strides(torch.empty_like(tensor).stride())


def test_broadcasting():
    chance = random.Random(0)
    for _ in range(CASES):
        shapes = [
            [chance.choice([0, 1, 1, 2]) for _ in range(chance.randrange(4))] for _ in range(chance.randint(1, 3))
        ]
        try:
            expected = torch.broadcast_tensors(*map(torch.empty, shapes))[0].shape
        except RuntimeError:
            with pytest.raises(Invalid):
                layout.broadcast_sizes(*shapes)
        else:
            assert layout.broadcast_sizes(*shapes) == expected


@pytest.mark.parametrize("ndim", range(3))
def test_wrapping_a_dimension(ndim):
    for dim in range(-4, 4):
        try:
            torch.ones([1] * ndim).sum(dim)
        except IndexError:
            with pytest.raises(Invalid):
                layout.wrap_dim(dim, ndim)
        else:
            assert layout.wrap_dim(dim, ndim) == range(max(ndim, 1))[dim]
