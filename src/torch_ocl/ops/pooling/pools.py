"""Pooling over sliding and adaptive windows."""

import functools
from typing import Any

import torch

from torch_ocl.ops.pooling.launch import Average, average_pool, max_pool, pool_backward
from torch_ocl.ops.pooling.windows import Windows
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import Shape


def _max(rank: int, p: Builder, x: View, *geometry: Any) -> tuple[View, View]:
    require(x.dtype != torch.bool, "bool cannot be pooled")
    return max_pool(p, x, Windows.sliding(x, rank, *geometry), x.image_order(rank))


def _max_backward(rank: int, p: Builder, grad: View, x: View, *geometry_and_indices: Any) -> View:
    *geometry, indices = geometry_and_indices
    p.check_floating(x.dtype)
    return pool_backward(p, grad, x, Windows.sliding(x, rank, *geometry), x.image_order(rank), indices)


def _average(rank: int, p: Builder, x: View, *options: Any) -> View:
    return average_pool(p, x, *_average_options(rank, p, x, *options))


def _average_backward(rank: int, p: Builder, grad: View, x: View, *options: Any) -> View:
    return pool_backward(p, grad, x, *_average_options(rank, p, x, *options))


def _adaptive_max(rank: int, p: Builder, x: View, output_sizes: Shape) -> tuple[View, View]:
    p.check_floating(x.dtype)
    require(all(x.sizes[1:]), "a dimension is empty")
    return max_pool(p, x, Windows.adaptive(x, rank, output_sizes), x.image_order(rank))


def _adaptive_max_backward(rank: int, p: Builder, grad: View, x: View, indices: View) -> View:
    return pool_backward(p, grad, x, _adaptive_windows(rank, p, grad, x), x.image_order(rank), indices)


def _adaptive_average(rank: int, p: Builder, x: View, output_sizes: Shape) -> View:
    p.check_floating(x.dtype)
    return average_pool(p, x, Windows.adaptive(x, rank, output_sizes), x.image_order(rank), Average())


def _adaptive_average_backward(rank: int, p: Builder, grad: View, x: View) -> View:
    return pool_backward(p, grad, x, _adaptive_windows(rank, p, grad, x), x.image_order(rank), Average())


for _rank in (2, 3):
    planner(f"max_pool{_rank}d_with_indices")(functools.partial(_max, _rank))
    planner(f"max_pool{_rank}d_with_indices_backward")(functools.partial(_max_backward, _rank))
    planner(f"avg_pool{_rank}d")(functools.partial(_average, _rank))
    planner(f"avg_pool{_rank}d_backward")(functools.partial(_average_backward, _rank))
    planner(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max, _rank))
    planner(f"adaptive_max_pool{_rank}d_backward")(functools.partial(_adaptive_max_backward, _rank))
    planner(f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_average, _rank))
    planner(f"_adaptive_avg_pool{_rank}d_backward")(functools.partial(_adaptive_average_backward, _rank))


def _average_options(
    rank: int,
    p: Builder,
    x: View,
    size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> tuple[Windows, Shape, Average]:
    p.check_dtype(x.dtype)
    require(x.dtype.is_floating_point or x.dtype == torch.int64, "the input must be floating or int64")
    require(divisor != 0, "the divisor is zero")
    windows = Windows.sliding(x, rank, size, stride, padding, (1,), ceil_mode)
    if rank == 2:
        return windows, x.image_order(rank), Average(counts_padding, divisor)
    fits = all(slide.size <= length for slide, length in zip(windows.slides, windows.input_sizes, strict=True))
    require(fits, "the input is smaller than the window")
    return windows, tuple(range(x.ndim)), Average(counts_padding, divisor)


def _adaptive_windows(rank: int, p: Builder, grad: View, x: View) -> Windows:
    p.check_floating(x.dtype)
    require(all(grad.sizes[1:]), "a dimension of the gradient is empty")
    return Windows.adaptive(x, rank, grad.sizes[-rank:])
