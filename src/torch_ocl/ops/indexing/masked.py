"""Ops that pack together the elements that a mask selects, by a running count of them."""

from dataclasses import replace

import torch

from torch_ocl.kernels.copy import contiguous, fill, reshape, to_dtype
from torch_ocl.kernels.indexed import gather, scatter, slices_along
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.scan import running_sum
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, View, planner, require, routine
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import broadcast_sizes
from torch_ocl.runtime.launcher import run


@routine("nonzero")
def nonzero(self: torch.Tensor) -> torch.Tensor:
    counts = run(_running_counts, self)
    return run(_nonzero, counts, _last(counts))


@planner("nonzero_static")
def nonzero_static(p: Builder, self: View, *, size: int, fill_value: int) -> View:
    out = fill(p, p.empty((size, self.ndim), torch.int64), fill_value)
    return _write_coordinates(p, out, _running_counts(p, self))


@routine("masked_select")
def masked_select(self: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    require(mask.dtype == torch.bool, "the mask must be bool")
    sizes = broadcast_sizes(self.shape, mask.shape)
    self, mask = self.expand(sizes), mask.to(self.device).expand(sizes)
    counts = run(_running_counts, mask)
    return run(_pack, self, mask, counts, _last(counts))


@planner("masked_scatter")
def masked_scatter(p: Builder, self: View, mask: View, source: View) -> View:
    require(mask.dtype == torch.bool, "the mask must be bool")
    require(source.dtype == self.dtype, "the source has another dtype")
    p.check_dtype(self.dtype)
    sizes = broadcast_sizes(self.sizes, mask.sizes)
    mask = mask.expand(sizes)
    positions = _packed_positions(p, mask, _running_counts(p, mask))
    source = reshape(p, source, [source.numel])
    bits = BITS[self.dtype.itemsize]
    old = self.reinterpret(bits)
    chosen = gather(p, replace(slices_along(source, 0, positions), failure=None)) if source.numel else self
    out = p.empty(sizes, self.dtype)
    map_elements(
        p,
        "if (position >= available) RAISE(failure); out = position < 0 ? old : chosen;",
        bits,
        {"out": out.reinterpret(bits)},
        {"old": old, "chosen": chosen.reinterpret(bits), "position": positions},
        own_type=["position"],
        available=source.numel,
        failure=Failure("the source has fewer elements than the mask selects", is_index_error=False),
    )
    return out


def _running_counts(p: Builder, tensor: View) -> View:
    """For each element, how many up to and including it are not zero."""
    tensor = to_dtype(p, tensor, torch.bool) if tensor.dtype.is_complex else tensor
    flags = p.empty(tensor.sizes, torch.int32 if tensor.numel < 1 << 31 else torch.int64)
    map_elements(p, "out = a;", torch.bool, {"out": flags}, {"a": tensor})
    return running_sum(p, flags.view([flags.numel]), 0).view(tensor.sizes)


def _last(counts: torch.Tensor) -> int:
    return int(counts.view(-1)[-1]) if counts.numel() else 0


def _packed_positions(p: Builder, mask: View, counts: View) -> View:
    """Where each selected element goes, and -1 for the others."""
    positions = p.empty_like(counts)
    map_elements(p, "out = mask ? seen - 1 : -1;", counts.dtype, {"out": positions}, {"mask": mask, "seen": counts})
    return positions


def _pack(p: Builder, self: View, mask: View, counts: View, total: int) -> View:
    out = p.empty([total], self.dtype)
    if total:
        selection = slices_along(out, 0, _packed_positions(p, mask, counts))
        scatter(p, replace(selection, failure=None, is_unique=True), self)
    return out


def _nonzero(p: Builder, counts: View, total: int) -> View:
    return _write_coordinates(p, p.empty((total, counts.ndim), torch.int64, order=(1, 0)), counts)


def _write_coordinates(p: Builder, out: View, counts: View) -> View:
    if out.numel:
        p.launch_each(
            Kernel("ops/indexing/coordinates.cl"),
            counts.numel,
            counts=contiguous(p, counts),
            sizes=tuple(map(Divisor, counts.sizes)),
            out=out,
            rows=out.sizes[0],
            strides=out.strides,
        )
    return out
