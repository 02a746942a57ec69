"""Ops that only move elements: cat, stack, flip, roll and triangles."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

import torch

from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.copy import copy, reshape
from torch_ocl.kernels.promotion import empty_preserving
from torch_ocl.ops.movement import many_parts
from torch_ocl.plan import Builder, Divisor, Kernel, Launch, View, planner, require
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import Shape, wrap_dim
from torch_ocl.plan.specs import MAX_ALIGNMENT


@planner("cat", casts_output=True)
def cat(p: Builder, tensors: Sequence[View], dim: int) -> View:
    require(tensors and all(tensor.ndim for tensor in tensors), "cat needs tensors with dimensions")
    require(not any(p.aliases.values()), "the output is an input")
    dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in tensors})
    parts = [tensor for tensor in tensors if tensor.sizes != (0,)]  # PyTorch lets that shape join any other
    if not parts:
        return p.empty([0], dtype)
    sizes = list(parts[0].sizes)
    dim = wrap_dim(dim, len(sizes))
    for part in parts:
        require(part.ndim == len(sizes), "the numbers of dimensions differ")
        sizes[dim] = part.sizes[dim]
        require(part.sizes == tuple(sizes), "the sizes differ")
    *starts, sizes[dim] = itertools.accumulate((part.sizes[dim] for part in parts), initial=0)
    out = p.empty(sizes, dtype, _common_order(tensors))
    if many_parts.applies(out, parts):
        many_parts.concatenate(p, out, dim, parts)
    else:
        with batched(p):
            _copy_parts(p, out, dim, zip(starts, parts, strict=True))
    return out


def _copy_parts(p: Builder, out: View, dim: int, parts: Iterable[tuple[int, View]]) -> None:
    """Of parts that differ only in where they lie, one is planned, and its launches serve the rest."""
    planned: dict[Hashable, tuple[int, View, list[Launch]]] = {}
    step = out.strides[dim] * out.dtype.itemsize
    for start, part in parts:
        alignments = part.alignment, math.gcd(start * step, MAX_ALIGNMENT)
        layout = part.sizes, part.strides, part.dtype, part.is_conj, part.is_neg, alignments
        if layout in planned:
            first_start, first, launches = planned[layout]
            moves = {
                out.memory: (out.memory, (start - first_start) * step),
                first.memory: (part.memory, part.byte_offset - first.byte_offset),
            }
            for launch in launches:
                p.add(launch.moved(moves))
        else:
            launched, temporaries = len(p.launches), len(p.temporary_bytes)
            copy(p, out.narrow(dim, start, part.sizes[dim]), part)
            if len(p.temporary_bytes) == temporaries:  # parts that shared one could not run side by side
                planned[layout] = start, part, p.launches[launched:]


@planner("stack", "_stack", casts_output=True)
def stack(p: Builder, tensors: Sequence[View], dim: int) -> View:
    require(len({tensor.sizes for tensor in tensors}) == 1, "stack needs tensors of one shape")
    dim = wrap_dim(dim, tensors[0].ndim + 1)
    return cat(p, [tensor.unsqueeze(dim) for tensor in tensors], dim)


@planner("flip")
def flip(p: Builder, self: View, dims: Sequence[int]) -> View:
    flipped = {wrap_dim(dim, self.ndim) for dim in dims}
    require(len(flipped) == len(dims), "a dimension is repeated")
    out = empty_preserving(p, self)
    for dim in flipped if self.ndim and self.numel else ():
        self = self.narrow(dim, self.sizes[dim] - 1, self.sizes[dim], step=-1)
    return copy(p, out, self)


@planner("roll")
def roll(p: Builder, self: View, shifts: Sequence[int], dims: Sequence[int]) -> View:
    require(len(shifts) == max(len(dims), 1), "each dimension needs one shift")
    if not dims:
        return roll(p, reshape(p, self, [self.numel]), shifts, [0]).view(self.sizes)
    if self.numel == 0:
        return p.empty_like(self)
    require(self.ndim > 0, "a dimension is out of range")
    totals = [0] * self.ndim
    for dim, shift in zip(dims, shifts, strict=True):
        totals[wrap_dim(dim, self.ndim)] += shift
    out = p.empty(self.sizes, self.dtype, self.suggested_order)
    blocks = [(out, self)]
    for dim, (size, total) in enumerate(zip(self.sizes, totals, strict=True)):
        if shift := total % size:
            runs = ((shift, 0, size - shift), (0, size - shift, shift))
            blocks = [
                (target.narrow(dim, to, length), source.narrow(dim, start, length))
                for target, source in blocks
                for to, start, length in runs
            ]
    with batched(p):
        for target, source in blocks:
            copy(p, target, source)
    return out


@planner("tril")
def tril(p: Builder, self: View, diagonal: int) -> View:
    return _band(p, self, -self.numel, diagonal)


@planner("triu")
def triu(p: Builder, self: View, diagonal: int) -> View:
    return _band(p, self, diagonal, self.numel)


def _band(p: Builder, self: View, lowest: int, highest: int) -> View:
    """Keeps the diagonals from `lowest` to `highest` of each matrix."""
    require(self.ndim >= 2, "a triangle needs two dimensions")
    out = p.empty(self.sizes, self.dtype)
    if self.numel == 0:
        return out
    rows, columns = self.sizes[-2:]
    matrices = reshape(p, self, (self.numel // (rows * columns), rows, columns))
    bits = BITS[min(8, self.dtype.itemsize)]
    p.launch_each(
        Kernel("ops/movement/band.cl", parts=self.dtype.itemsize // bits.itemsize),
        self.numel if p.device.is_gpu else self.numel // columns,
        out=out.reinterpret(bits),
        x=matrices.reinterpret(bits),
        strides=matrices.strides,
        rows=Divisor(rows),
        columns=Divisor(columns),
        lowest=max(-rows, min(lowest, columns)),
        highest=max(-rows, min(highest, columns)),
    )
    return out


def _common_order(tensors: Sequence[View]) -> Shape | None:
    """Channels-last if every tensor's strides suggest it, and otherwise contiguous."""
    orders = {tensor.suggested_order for tensor in tensors}
    return orders.pop() if len(orders) == 1 else None
