"""Ops that pack together the elements that a mask selects."""

import torch

from torch_ocl.kernels.compaction import as_flags, count_selected, for_selected
from torch_ocl.kernels.copy import contiguous, copy, fill
from torch_ocl.kernels.loops import strided
from torch_ocl.plan import Builder, Divisor, Failure, View, planner, require, routine
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import broadcast_sizes
from torch_ocl.runtime.launcher import run

_TOO_FEW = Failure("the source has fewer elements than the mask selects", is_index_error=False)


@routine("nonzero")
def nonzero(self: torch.Tensor) -> torch.Tensor:
    return run(coordinates, *_counted(self))


@planner("nonzero_static")
def nonzero_static(p: Builder, self: View, *, size: int, fill_value: int) -> View:
    out, flags = fill(p, p.empty((size, self.ndim), torch.int64), fill_value), as_flags(p, self)
    return _write_coordinates(p, out, flags, count_selected(p, flags))


@routine("masked_select")
def masked_select(self: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    require(mask.dtype == torch.bool, "the mask must be bool")
    sizes = broadcast_sizes(self.shape, mask.shape)
    return run(pack, self.expand(sizes), *_counted(mask.to(self.device).expand(sizes)))


@planner("masked_scatter")
def masked_scatter(p: Builder, self: View, mask: View, source: View) -> View:
    require(mask.dtype == torch.bool, "the mask must be bool")
    require(source.dtype == self.dtype, "the source has another dtype")
    p.check_dtype(self.dtype)
    sizes = broadcast_sizes(self.sizes, mask.sizes)
    out, flags = copy(p, p.empty(sizes, self.dtype), self), as_flags(p, mask.expand(sizes))
    bits = BITS[self.dtype.itemsize]
    packed = (contiguous(p, source) if source.numel else out).reinterpret(bits)  # an empty tensor has no buffer
    ends = count_selected(p, flags)
    for_selected(p, "unpack", flags, ends, out.reinterpret(bits), source=packed, limit=source.numel, failure=_TOO_FEW)
    return out


def _counted(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int]:
    """The flags, their tiles' running counts, and the total."""
    ends, *made = run(_count, tensor)
    return made[0] if made else tensor, ends, total_of(ends)


def total_of(ends: torch.Tensor) -> int:
    return int(ends[-1]) if len(ends) else 0


def _count(p: Builder, tensor: View) -> tuple[View, ...]:
    """The flags follow the counts, unless the tensor itself serves."""
    flags = as_flags(p, tensor)
    return count_selected(p, flags), *([flags] if flags.memory.is_temporary else [])


def pack(p: Builder, self: View, flags: View, ends: View, total: int) -> View:
    out = p.empty([total], self.dtype)
    if not total:
        return out
    bits = BITS[min(self.dtype.itemsize, 8)]
    sources, targets = [self.reinterpret(bits)], [out.reinterpret(bits)]
    if self.dtype.itemsize > 8:
        sources, targets = ([halves.select(-1, half) for half in range(2)] for (halves,) in (sources, targets))
    for source, target in zip(sources, targets, strict=True):
        layout = {"sizes": None} if source.is_contiguous else strided(source.sizes, source=source.strides)
        for_selected(p, "pack", flags, ends, target, source=source, limit=total, step=target.strides[0], **layout)
    return out


def coordinates(p: Builder, flags: View, ends: View, total: int) -> View:
    return _write_coordinates(p, p.empty((total, flags.ndim), torch.int64, order=(1, 0)), flags, ends)


def _write_coordinates(p: Builder, out: View, flags: View, ends: View) -> View:
    if out.numel:
        sizes = tuple(map(Divisor, flags.sizes))
        for_selected(p, "coordinates", flags, ends, out, sizes=sizes, strides=out.strides, limit=out.sizes[0])
    return out
