"""Interpolation. A small launch tabulates each axis's filter, and one kernel applies any filter or its transpose."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM
from torch_ocl.ops.spatial.planes import plane_arguments
from torch_ocl.plan import Builder, Kernel, Number, View, planner, require
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import Shape


@dataclass(frozen=True)
class Filter:
    shape: str
    radius: int = 0  # in input positions; 0 picks the nearest
    is_antialiased: bool = False


@dataclass(frozen=True)
class Axis:
    filter: Filter
    inputs: int
    outputs: int
    scale: float  # input positions for each output position
    aligns_corners: bool = False

    @property
    def taps(self) -> int:
        if self.filter.is_antialiased:
            return min(2 * math.ceil(self.filter.radius * max(self.scale, 1)) + 1, self.inputs)
        return max(2 * self.filter.radius, 1)


NEAREST, LINEAR, CUBIC = Filter("nearest"), Filter("linear", 1), Filter("cubic", 2)


def upsample(p: Builder, self: View, output_size: Shape, *options: Any, filter: Filter) -> View:
    """`options` are align_corners, unless the filter picks the nearest, and then a scale or None for each axis."""
    axes = _axes(filter, self.sizes, output_size, options)
    takes_bytes = not filter.radius or len(axes) == 2
    require(self.dtype.is_floating_point or self.dtype == torch.uint8 and takes_bytes, "the dtype is not supported")
    order = self.suggested_order
    self = contiguous(p, self, order)
    if self.dtype == torch.uint8 and filter.radius:
        # The CPU rounds to bytes between a horizontal and a vertical pass, which clips a cubic's overshoot.
        height, width = axes
        self = _resample(p, self, [_unchanged(height.inputs), width], order)
        axes = [height, _unchanged(width.outputs)]
    return _resample(p, self, axes, order)


def upsample_backward(
    p: Builder, grad: View, output_size: Shape, input_size: Shape, *options: Any, filter: Filter
) -> View:
    axes = _axes(filter, input_size, output_size, options)
    require(grad.sizes == input_size[:2] + output_size, "the gradient has the wrong sizes")
    require(grad.dtype.is_floating_point, "the gradient must be floating-point")
    order = grad.suggested_order
    return _resample(p, contiguous(p, grad, order), axes, order, is_transposed=True)


def _axes(filter: Filter, input_size: Shape, output_size: Shape, options: Sequence[Any]) -> list[Axis]:
    aligns_corners, factors = (options[0], options[1:]) if filter.radius else (False, options)
    require(len(output_size) == len(factors) == len(input_size) - 2, "the number of dimensions is wrong")
    require(min(input_size[1:] + output_size) > 0, "only the batch may be empty")
    axes = []
    for inputs, outputs, factor in zip(input_size[2:], output_size, factors, strict=True):
        if aligns_corners:
            scale = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
        elif factor is None or factor.value <= 0 or filter == NEAREST and outputs in (inputs, 2 * inputs):
            scale = inputs / outputs
        else:
            scale = 1 / factor.value
        is_copy = inputs == outputs and filter.radius and filter != CUBIC
        axes.append(_unchanged(inputs) if is_copy else Axis(filter, inputs, outputs, scale, aligns_corners))
    return axes


def _unchanged(size: int) -> Axis:
    return Axis(NEAREST, size, size, 1)


def _resample(p: Builder, source: View, axes: list[Axis], order: Shape, is_transposed: bool = False) -> View:
    sizes = tuple(axis.inputs if is_transposed else axis.outputs for axis in axes)
    result = out = p.empty(source.sizes[:2] + sizes, source.dtype, order)
    tables = _tabulate(p, axes, torch.float64 if source.dtype == torch.float64 else torch.float32, is_transposed)
    if not is_transposed and not any(axis.filter.radius for axis in axes):
        tables["weights"] = None
        source, out = (tensor.reinterpret(BITS[tensor.dtype.itemsize]) for tensor in (source, out))
    terms = max(axis.taps * (axis.outputs / axis.inputs if is_transposed else 1) for axis in axes)
    kernel = Kernel("ops/spatial/resample.cl", is_long=terms > LONGEST_PLAIN_SUM)
    p.launch_each(kernel, out.numel, **tables, **plane_arguments(source, out, len(axes), order))
    return result


def _tabulate(p: Builder, axes: list[Axis], dtype: torch.dtype, is_transposed: bool) -> dict[str, Any]:
    """resample.cl's tables. The axes lie one after another in each, and equal axes share their rows."""
    distinct = list(dict.fromkeys(axes))
    first_windows = list(itertools.accumulate((axis.outputs for axis in distinct), initial=0))
    first_readers = list(itertools.accumulate((axis.inputs for axis in distinct), initial=0))
    taps = max(axis.taps for axis in axes)
    position_dtype = torch.int32 if max(first_windows + first_readers) < 1 << 31 else torch.int64
    windows, weights = p.empty((first_windows[-1], 2), position_dtype), p.empty((first_windows[-1], taps), dtype)
    readers = p.empty((first_readers[-1], 2), position_dtype) if is_transposed else None
    for axis, first_window, first_reader in zip(distinct, first_windows, first_readers, strict=False):
        own_windows = windows.narrow(0, first_window, axis.outputs)
        p.launch_each(
            Kernel("ops/spatial/filter_table.cl", **vars(axis.filter)),
            axis.outputs,
            writes=["windows", "weights"],
            windows=own_windows,
            weights=weights.narrow(0, first_window, axis.outputs),
            taps=taps,
            size=axis.inputs,
            scale=Number(axis.scale, dtype),
            aligns_corners=int(axis.aligns_corners),
        )
        if readers:
            own_readers = readers.narrow(0, first_reader, axis.inputs)
            kernel = Kernel("ops/spatial/filter_readers.cl")
            p.launch_each(
                kernel, axis.inputs, writes=["readers"], windows=own_windows, outputs=axis.outputs, readers=own_readers
            )
    return {
        "windows": windows,
        "first_windows": tuple(first_windows[distinct.index(axis)] for axis in axes),
        "readers": readers,
        "first_readers": tuple(first_readers[distinct.index(axis)] for axis in axes),
        "weights": weights,
        "taps": taps,
    }


_FILTERS = {
    **{f"upsample_nearest{rank}d": NEAREST for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": Filter("nearest_exact") for rank in (1, 2, 3)},
    "upsample_linear1d": LINEAR,
    "upsample_bilinear2d": LINEAR,
    "upsample_trilinear3d": LINEAR,
    "upsample_bicubic2d": CUBIC,
    "_upsample_bilinear2d_aa": replace(LINEAR, is_antialiased=True),
    "_upsample_bicubic2d_aa": replace(CUBIC, is_antialiased=True),
    "_upsample_lanczos2d_aa": Filter("lanczos", 3, is_antialiased=True),
}
for _name, _filter in _FILTERS.items():
    planner(_name)(partial(upsample, filter=_filter))
    planner(f"{_name}_backward")(partial(upsample_backward, filter=_filter))
