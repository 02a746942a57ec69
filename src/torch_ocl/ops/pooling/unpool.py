"""Max unpooling: puts each value back where its pooling found it."""

import math

import torch

from torch_ocl.kernels.copy import reshape, zeros
from torch_ocl.kernels.indexed import elements_along, scatter
from torch_ocl.plan import Builder, View, planner, require
from torch_ocl.plan.layout import Shape


@planner("max_unpool2d")
def max_unpool2d(p: Builder, x: View, indices: View, output_sizes: Shape) -> View:
    return _unpool(p, 2, x, indices, output_sizes, x.suggested_order)


@planner("max_unpool3d")
def max_unpool3d(p: Builder, x: View, indices: View, output_sizes: Shape, stride: Shape, padding: Shape) -> View:
    require(len(stride) == len(padding) == 3 and min(stride) > 0, "expected three positive strides and three paddings")
    return _unpool(p, 3, x, indices, output_sizes, None)


def _unpool(p: Builder, rank: int, x: View, indices: View, output_sizes: Shape, order: Shape | None) -> View:
    require(x.ndim in (rank + 1, rank + 2) and all(x.sizes[1:]), "the input has the wrong shape")
    require((indices.sizes, indices.dtype) == (x.sizes, torch.int64), "the indices do not match the input")
    require(len(output_sizes) == rank, "the output size is wrong")
    planes = x.sizes[:-rank]
    y = zeros(p, planes + output_sizes, x.dtype, order)
    x, indices = (reshape(p, tensor, (*planes, math.prod(x.sizes[-rank:]))) for tensor in (x, indices))
    scatter(p, elements_along(y.view((*planes, math.prod(output_sizes))), len(planes), indices), x)
    return y
