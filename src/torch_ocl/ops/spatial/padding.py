"""Reflection and replication padding."""

import math
from functools import partial

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM
from torch_ocl.ops.spatial.planes import plane_arguments
from torch_ocl.plan import Builder, Kernel, View, planner, require
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import Shape


def pad(p: Builder, self: View, padding: Shape, *, rank: int, reflects: bool) -> View:
    p.check_dtype(self.dtype)
    require(self.dtype != torch.bool, "bool cannot be padded")
    order = self.image_order(rank)
    out = p.empty(_padded_sizes(self, padding, rank, reflects), self.dtype, order)
    bits = BITS[self.dtype.itemsize]
    planes = plane_arguments(contiguous(p, self, order).reinterpret(bits), out.reinterpret(bits), rank, order)
    kernel = Kernel("ops/spatial/padding.cl", is_backward=False, is_long=False)
    p.launch_each(kernel, out.numel, before=padding[-2::-2], reflects=int(reflects), **planes)
    return out


def pad_backward(p: Builder, grad: View, self: View, padding: Shape, *, rank: int, reflects: bool) -> View:
    require(grad.sizes == _padded_sizes(self, padding, rank, reflects), "the gradient has the wrong sizes")
    require(grad.dtype == self.dtype, "the gradient has another dtype")
    order = self.image_order(rank)
    out = p.empty(self.sizes, self.dtype, order)
    planes = plane_arguments(contiguous(p, grad, order), out, rank, order)
    copies = math.prod(1 + max(sides) for sides in zip(padding[::2], padding[1::2], (0,) * rank, strict=True))
    is_long = not reflects and self.dtype.is_floating_point and copies > LONGEST_PLAIN_SUM
    kernel = Kernel("ops/spatial/padding.cl", is_backward=True, is_long=is_long)
    p.launch_each(kernel, out.numel, before=padding[-2::-2], reflects=int(reflects), **planes)
    return out


def _padded_sizes(self: View, padding: Shape, rank: int, reflects: bool) -> Shape:
    """`padding` lists both sides of the last dimension first. A negative amount crops."""
    require(len(padding) == 2 * rank and self.ndim - rank in (1, 2), "the number of dimensions is wrong")
    require(all(self.sizes[-rank - 1 :]), "only the batch may be empty")
    axes = list(zip(self.sizes[-rank:], padding[-2::-2], padding[::-2], strict=True))
    require(not reflects or all(max(sides) < size for size, *sides in axes), "the padding is wider than the input")
    sizes = tuple(map(sum, axes))
    require(max(sizes) > 0 if reflects else min(sizes) > 0, "nothing is left of the input")
    return self.sizes[:-rank] + sizes


for _rank in (1, 2, 3):
    for _name, _reflects in ((f"reflection_pad{_rank}d", True), (f"replication_pad{_rank}d", False)):
        planner(_name)(partial(pad, rank=_rank, reflects=_reflects))
        planner(f"{_name}_backward")(partial(pad_backward, rank=_rank, reflects=_reflects))
