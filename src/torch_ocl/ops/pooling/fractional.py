"""Fractional max pooling, whose windows start at pseudo-random places."""

import functools

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.pooling.launch import scatter_planes
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner, require
from torch_ocl.plan.layout import Shape


def _forward(rank: int, p: Builder, x: View, window: Shape, counts: Shape, samples: View) -> tuple[View, View]:
    sizes = _pooled_sizes(rank, p, x, window, counts)
    batch, channels = (1, *sizes)[-rank - 2 : -rank]
    are_enough = samples.ndim == 3 and samples.sizes[0] >= batch and samples.sizes[1:] == (channels, rank)
    require(not x.numel or (are_enough and samples.dtype == x.dtype), "the random samples do not match the input")
    y, indices = p.empty(sizes, x.dtype), p.empty(sizes, torch.int64)
    p.launch_each(
        Kernel("ops/pooling/fractional.cl", rank=rank),
        y.numel,
        writes=["y", "indices"],
        y=y,
        indices=indices,
        x=contiguous(p, x),
        samples=contiguous(p, samples),
        input_sizes=x.sizes[-rank:],
        output_sizes=tuple(map(Divisor, counts)),
        window=window,
    )
    return y, indices


def _backward(rank: int, p: Builder, grad: View, x: View, window: Shape, counts: Shape, indices: View) -> View:
    require(grad.sizes == indices.sizes == _pooled_sizes(rank, p, x, window, counts), "the shapes do not match")
    require((grad.dtype, indices.dtype) == (x.dtype, torch.int64), "the dtypes do not match")
    return scatter_planes(p, grad, indices, x.sizes, rank)


for _rank in (2, 3):
    planner(f"fractional_max_pool{_rank}d")(functools.partial(_forward, _rank))
    planner(f"fractional_max_pool{_rank}d_backward")(functools.partial(_backward, _rank))


def _pooled_sizes(rank: int, p: Builder, x: View, window: Shape, counts: Shape) -> Shape:
    p.check_floating(x.dtype)
    require(x.ndim in (rank + 1, rank + 2) and all(x.sizes[1:]), "the input has the wrong shape")
    require(len(window) == len(counts) == rank and min(window) > 0, "expected a size for each dimension")
    spare = 0 if rank == 3 else 1
    dims = zip(counts, window, x.sizes[-rank:], strict=True)
    require(all(count + size <= length + spare for count, size, length in dims), "the windows do not fit")
    return x.sizes[:-rank] + counts
