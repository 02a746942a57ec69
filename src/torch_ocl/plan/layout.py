"""Arithmetic on sizes and strides."""

import functools
from collections.abc import Iterable, Sequence

from torch_ocl.plan.errors import require

Shape = tuple[int, ...]


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def bucket_step(count: int) -> int:
    """The distance between the buckets around a count: an eighth of it at most, or else 16."""
    return 1 if count <= 16 else max(16, 1 << (count - 1).bit_length() - 4)


def bucket(count: int) -> int:
    """Rounds up a count that varies from call to call, so that few plans serve: eight for each doubling."""
    return round_up(count, bucket_step(count))


def wrap_dim(dim: int, ndim: int) -> int:
    """`dim` counted from the front. As in PyTorch, a 0-dim tensor accepts 0 and -1."""
    ndim = max(ndim, 1)
    require(-ndim <= dim < ndim, "a dimension is out of range")
    return dim % ndim


def dense_strides(sizes: Sequence[int], order: Iterable[int] | None = None) -> Shape:
    """Strides with no gaps. `order` lists dimensions from outermost to innermost; None is contiguous."""
    strides, step = [0] * len(sizes), 1
    for dim in reversed(range(len(sizes)) if order is None else list(order)):
        strides[dim] = step
        step *= max(sizes[dim], 1)
    return tuple(strides)


@functools.lru_cache(maxsize=1024)
def reach(sizes: Shape, strides: Shape) -> tuple[int, int]:
    """The offset of the element that lies first in memory, and the elements from it to the last, gaps included."""
    lowest, span = 0, 1
    for size, stride in zip(sizes, strides, strict=True):
        if stride < 0:
            lowest += (size - 1) * stride
        span += (size - 1) * abs(stride)
    return lowest, 0 if 0 in sizes else span


@functools.lru_cache(maxsize=1024)
def memory_order(sizes: Shape, strides: Shape) -> Shape:
    """Dimensions from outermost to innermost."""
    return tuple(sorted(range(len(sizes)), key=lambda dim: (-strides[dim], sizes[dim] == 1)))


def is_dense_in(sizes: Shape, strides: Shape, order: Sequence[int]) -> bool:
    """Whether the elements follow each other with the dimensions in this order, from outermost to innermost."""
    step = 1
    for dim in reversed(order):
        if sizes[dim] != 1 and strides[dim] != step:
            return 0 in sizes
        step *= sizes[dim]
    return True


def channels_last_order(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def broadcast_sizes(*shapes: Sequence[int]) -> Shape:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            require(size == 1 or result[dim] in (1, size), "the shapes do not broadcast")
            result[dim] = result[dim] if size == 1 else size
    return tuple(result)


def coalesce(sizes: Sequence[int], *strides: Sequence[int]) -> tuple[Shape, list[Shape]]:
    """Drops unit dimensions and joins neighbours that every operand steps through as one. One dimension remains."""
    merged: list[tuple[int, list[int]]] = []
    for dim, size in enumerate(sizes):
        if size == 1:
            continue
        steps = [operand[dim] for operand in strides]
        if merged and merged[-1][1] == [step * size for step in steps]:
            size *= merged.pop()[0]
        merged.append((size, steps))
    merged = merged or [(1, [1] * len(strides))]
    return tuple(size for size, _ in merged), list(zip(*(steps for _, steps in merged), strict=True))


def view_strides(sizes: Sequence[int], strides: Sequence[int], new_sizes: Sequence[int]) -> Shape | None:
    """The strides that show the same elements with `new_sizes`, or None if that takes a copy."""
    if 0 in sizes:
        return dense_strides(new_sizes)
    run_sizes, (run_strides,) = coalesce(sizes, strides)
    runs = list(zip(run_sizes, run_strides, strict=True))
    left, step = runs.pop()
    result = []
    for size in reversed(new_sizes):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))
