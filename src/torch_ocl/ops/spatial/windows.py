"""Sliding windows: laying them out side by side, and summing them back."""

import math
from typing import NamedTuple

import torch

from torch_ocl.kernels.copy import copy, to_dtype, zeros
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM, strided
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, Divisor, Kernel, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, wrap_dim

MOST_PASSES = 16


class Sliding(NamedTuple):
    """Windows along one axis."""

    size: int
    taps: int
    dilation: int
    padding: int
    step: int

    @property
    def windows(self) -> int:
        return (self.size + 2 * self.padding - self.dilation * (self.taps - 1) - 1) // self.step + 1


@planner("im2col")
def im2col(p: Builder, self: View, *geometry: Shape) -> View:
    require(self.ndim in (3, 4) and all(self.sizes[-3:]), "expected images, of which only the batch may be empty")
    rows, columns = _image_axes(self.dtype, self.sizes[-2:], *geometry)
    planes = self.sizes[:-2]
    if rows.padding or columns.padding:
        padded = zeros(p, (*planes, rows.size + 2 * rows.padding, columns.size + 2 * columns.padding), self.dtype)
        copy(p, padded.narrow(-2, rows.padding, rows.size).narrow(-1, columns.padding, columns.size), self)
        self = padded
    *plane_strides, down, across = self.strides
    windows = self.as_strided(
        (*planes, rows.taps, columns.taps, rows.windows, columns.windows),
        (*plane_strides, down * rows.dilation, across * columns.dilation, down * rows.step, across * columns.step),
    )
    out = copy(p, p.empty(windows.sizes, self.dtype), windows)
    return out.view((*planes[:-1], math.prod(out.sizes[-5:-2]), rows.windows * columns.windows))


@planner("col2im")
def col2im(p: Builder, self: View, output_size: Shape, *geometry: Shape) -> View:
    require(self.ndim in (2, 3) and all(self.sizes[-2:]), "expected columns, of which only the batch may be empty")
    rows, columns = _image_axes(self.dtype, output_size, *geometry)
    channels, remainder = divmod(self.sizes[-2], rows.taps * columns.taps)
    require(not remainder and self.sizes[-1] == rows.windows * columns.windows, "the columns do not fit the image")
    windows = self.view((*self.sizes[:-2], channels, rows.taps, columns.taps, rows.windows, columns.windows))
    strips = _fold(p, windows.movedim(-3, -1), windows.ndim - 2, columns, compute_dtype(self.dtype))
    return _fold(p, strips.movedim(-3, -1), strips.ndim - 3, rows, self.dtype)


@planner("unfold_backward")
def unfold_backward(p: Builder, grad: View, input_sizes: Shape, dim: int, size: int, step: int) -> View:
    require(step > 0, "the step must be positive")
    dim, sizes = wrap_dim(dim, len(input_sizes)), input_sizes or (1,)
    axis = Sliding(sizes[dim], size, 1, 0, step)
    if not input_sizes:
        grad, axis = grad.unsqueeze(0), axis._replace(step=2)  # a scalar has one window, even of no elements
    require(grad.sizes == (*sizes[:dim], axis.windows, *sizes[dim + 1 :], size), "the gradient has the wrong sizes")
    return _fold(p, grad, dim, axis, grad.dtype).view(input_sizes)


def _image_axes(dtype: torch.dtype, sizes: Shape, *geometry: Shape) -> list[Sliding]:
    require(dtype.is_floating_point or dtype.is_complex or dtype == torch.bool, "integers are not supported")
    require(all(len(pair) == 2 for pair in (sizes, *geometry)), "expected two values for each setting")
    axes = [Sliding(*numbers) for numbers in zip(sizes, *geometry, strict=True)]
    for axis in axes:
        require(min(axis.taps, axis.dilation, axis.step) > 0 and axis.padding >= 0, "a setting is out of range")
        require(axis.windows > 0, "no window fits")
    return axes


def _fold(p: Builder, source: View, dim: int, axis: Sliding, dtype: torch.dtype) -> View:
    """`source` has its windows along `dim`, and their taps along its last dimension."""
    apart = axis.step if axis.dilation == 1 else 1  # so many neighbouring taps never meet those of another window
    if not p.device.is_gpu and axis.taps <= MOST_PASSES * apart:
        sums = _fold_in_passes(p, source, dim, axis, apart)
        return copy(p, p.empty(sums.sizes, dtype), sums) if axis.padding else to_dtype(p, sums, dtype)
    sizes, strides = list(source.sizes[:-1]), list(source.strides[:-1])
    sizes[dim], strides[dim] = axis.size, 0
    out = p.empty(sizes, dtype)
    p.launch_each(
        Kernel(
            "ops/spatial/fold.cl", is_long=dtype.is_floating_point and min(axis.taps, axis.windows) > LONGEST_PLAIN_SUM
        ),
        out.numel,
        source=source,
        out=out,
        windows=axis.windows,
        window_stride=source.strides[dim],
        taps=axis.taps,
        tap_stride=source.strides[-1],
        dilation=Divisor(axis.dilation),
        padding=axis.padding,
        step=Divisor(axis.step),
        **strided(sizes, source=strides, position=[int(axis == dim) for axis in range(out.ndim)]),
    )
    return out


def _fold_in_passes(p: Builder, source: View, dim: int, axis: Sliding, apart: int) -> View:
    """Adds `apart` taps at a time, which a CPU can do on vectors. The result may have gaps."""
    sizes = (*source.sizes[:dim], axis.size + 2 * axis.padding, *source.sizes[dim + 1 : -1])
    sums = zeros(p, sizes, compute_dtype(source.dtype))
    pitch = sums.strides[dim]
    strides = (*sums.strides[:dim], pitch * axis.step, *sums.strides[dim + 1 :], pitch * axis.dilation)
    windows = sums.as_strided(source.sizes, strides)
    for first in range(0, axis.taps, apart):
        covered, taps = (tensor.narrow(-1, first, min(apart, axis.taps - first)) for tensor in (windows, source))
        map_elements(p, "sum += tap;", sums.dtype, {"sum": covered}, {"sum": covered, "tap": taps}, vectors=True)
    return sums.narrow(dim, axis.padding, axis.size)
