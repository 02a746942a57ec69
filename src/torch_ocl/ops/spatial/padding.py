"""Reflection and replication padding."""

import math
from functools import partial

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.kernels.loops import LONGEST_PLAIN_SUM
from torch_ocl.ops.spatial.planes import launch_bundles, plane_arguments
from torch_ocl.plan import Builder, Kernel, View, planner, require
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import Shape


def pad(p: Builder, self: View, padding: Shape, *, rank: int, reflects: bool) -> View:
    p.check_dtype(self.dtype)
    require(self.dtype != torch.bool, "bool cannot be padded")
    order = self.image_order(rank)
    out = p.empty(_padded_sizes(self, padding, rank, reflects), self.dtype, order)
    bits = BITS[self.dtype.itemsize]
    constants = {"is_backward": False, "is_long": False}
    sides = zip(out.sizes[-rank:], padding[-2::-2], padding[::-2], strict=True)
    insides = [range(max(before, 0), size - max(after, 0)) for size, before, after in sides]
    source = contiguous(p, self, order).reinterpret(bits)
    _launch(p, constants, out.reinterpret(bits), source, order, padding, reflects, insides)
    return out


def pad_backward(p: Builder, grad: View, self: View, padding: Shape, *, rank: int, reflects: bool) -> View:
    require(grad.sizes == _padded_sizes(self, padding, rank, reflects), "the gradient has the wrong sizes")
    require(grad.dtype == self.dtype, "the gradient has another dtype")
    order = self.image_order(rank)
    out = p.empty(self.sizes, self.dtype, order)
    copies = math.prod(1 + max(sides) for sides in zip(padding[::2], padding[1::2], (0,) * rank, strict=True))
    is_long = not reflects and self.dtype.is_floating_point and copies > LONGEST_PLAIN_SUM
    constants = {"is_backward": True, "is_long": is_long}
    sides = zip(out.sizes[-rank:], padding[-2::-2], padding[::-2], strict=True)
    insides = [range(_rim(before, reflects), size - _rim(after, reflects)) for size, before, after in sides]
    _launch(p, constants, out, contiguous(p, grad, order), order, padding, reflects, insides)
    return out


def _rim(padding: int, reflects: bool) -> int:
    """How far from one edge the input's elements may have been copied twice, or never."""
    return -padding if padding <= 0 else padding + 1 if reflects else 1


def _launch(
    p: Builder,
    constants: dict[str, bool],
    out: View,
    source: View,
    order: Shape,
    padding: Shape,
    reflects: bool,
    insides: list[range],
) -> None:
    arguments = plane_arguments(source, out, len(insides), order)
    arguments |= {"before": padding[-2::-2], "reflects": int(reflects)}
    if p.device.is_gpu:
        launch_bundles(p, "ops/spatial/padding.cl", constants, **arguments)
        return
    p.launch_each(
        Kernel("ops/spatial/padding.cl", held=1, **constants),
        out.numel // max(out.sizes[-1] * arguments["inner"].value, 1),
        inside_starts=tuple(inside.start for inside in insides),
        inside_ends=tuple(inside.stop for inside in insides),
        **arguments,
    )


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
