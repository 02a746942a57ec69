"""Sampling of images and volumes at the points of a grid."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, copy, zeros
from torch_ocl.kernels.indexed import SUM, elements_along, scatter
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype

_MODES = (("bilinear", 2), ("nearest", 1), ("bicubic", 4))  # in PyTorch's numbering, with the taps along an axis


def grid_sample(p: Builder, input: View, grid: View, mode: int, padding: int, aligns: bool, *, rank: int) -> View:
    _check(input, grid, mode, padding, rank)
    out = p.empty(input.sizes[:2] + grid.sizes[1:-1], input.dtype)
    _launch(p, input, grid, mode, padding, aligns, out=out, grad_grid=None)
    return out


def grid_sample_backward(
    p: Builder,
    grad: View,
    input: View,
    grid: View,
    mode: int,
    padding: int,
    aligns: bool,
    output_mask: tuple[bool, bool],
    *,
    rank: int,
) -> tuple[View | None, View]:
    _check(input, grid, mode, padding, rank)
    require(
        (grad.dtype, grad.sizes) == (input.dtype, input.sizes[:2] + grid.sizes[1:-1]), "the gradient does not match"
    )
    images, channels, points = *input.sizes[:2], math.prod(grid.sizes[1:-1])
    grad, grad_grid = contiguous(p, grad), p.empty(grid.sizes, grid.dtype)
    pixels = p.empty((images, points, _MODES[mode][1] ** rank, 1), torch.int64)
    weights = p.empty(pixels.sizes, compute_dtype(input.dtype))
    _launch(
        p, input, grid, mode, padding, aligns, out=grad, grad_grid=grad_grid, tap_pixels=pixels, tap_weights=weights
    )
    if not output_mask[0]:
        return None, grad_grid

    shares = p.empty((*pixels.sizes[:3], channels), weights.dtype)
    factors = {"grad": grad.view((images, channels, points, 1)).movedim(1, -1), "weight": weights}
    map_elements(p, "out = grad * weight;", shares.dtype, {"out": shares}, factors)
    sums = zeros(p, (images, *input.sizes[2:], channels), shares.dtype)
    table = sums.view((images, math.prod(input.sizes[2:]), channels))
    shares = shares.view((images, points * pixels.sizes[2], channels))
    index = pixels.view((*shares.sizes[:2], 1)).expand(shares.sizes)
    scatter(p, replace(elements_along(table, 1, index), failure=None), shares, SUM)
    return copy(p, p.empty(input.sizes, input.dtype), sums.movedim(-1, 1)), grad_grid


def _check(input: View, grid: View, mode: int, padding: int, rank: int) -> None:
    require(input.ndim == grid.ndim == rank + 2 and grid.sizes[-1] == rank, "the number of dimensions is wrong")
    require(input.sizes[0] == grid.sizes[0] and all(input.sizes[2:]), "the batches differ, or the input is empty")
    require(input.dtype == grid.dtype and input.dtype.is_floating_point, "expected one floating-point dtype")
    require(mode in range(3 if rank == 2 else 2) and padding in range(3), "the mode is not supported")


def _launch(p: Builder, input: View, grid: View, mode: int, padding: int, aligns: bool, **results: Any) -> None:
    p.launch_each(
        Kernel("ops/spatial/grid_sample.cl", mode=_MODES[mode][0]),
        math.prod(grid.sizes[:-1]),
        writes=["grad_grid", "tap_pixels", "tap_weights"] if results["grad_grid"] else ["out"],
        input=input,
        sizes=input.sizes[2:],
        strides=input.strides,
        channels=input.sizes[1],
        grid=contiguous(p, grid),
        points=Divisor(math.prod(grid.sizes[1:-1])),
        padding=padding,
        aligns_corners=int(aligns),
        **results,
    )


for _rank in (2, 3):
    planner(f"grid_sampler_{_rank}d")(partial(grid_sample, rank=_rank))
    planner(f"grid_sampler_{_rank}d_backward")(partial(grid_sample_backward, rank=_rank))
