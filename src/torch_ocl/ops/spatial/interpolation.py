"""Interpolation, as a separable filter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.spatial.resampling import CUBIC, LINEAR, NEAREST, Axis, Filter, resample, unchanged
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import Shape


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
        self = resample(p, self, [unchanged(height.inputs), width], order)
        axes = [height, unchanged(width.outputs)]
    return resample(p, self, axes, order)


def upsample_backward(
    p: Builder, grad: View, output_size: Shape, input_size: Shape, *options: Any, filter: Filter
) -> View:
    axes = _axes(filter, input_size, output_size, options)
    require(grad.sizes == input_size[:2] + output_size, "the gradient has the wrong sizes")
    require(grad.dtype.is_floating_point, "the gradient must be floating-point")
    order = grad.suggested_order
    return resample(p, contiguous(p, grad, order), axes, order, is_transposed=True)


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
        axes.append(unchanged(inputs) if is_copy else Axis(filter, inputs, outputs, scale, aligns_corners))
    return axes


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
