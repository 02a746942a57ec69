"""Numbers the elements that a mask selects: count each tile's, sum the counts, and go through the tiles again."""

from typing import Any

import torch

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.kernels.scan import running_sum
from torch_ocl.kernels.tiles import tile_group
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.layout import ceil_div

_FLAGS = 32  # in a word
_CPU_TILE = 1 << 14


def as_flags(p: Builder, tensor: View) -> View:
    """Contiguous bytes, which are zero where the tensor is."""
    if tensor.dtype in (torch.bool, torch.uint8, torch.int8):
        return contiguous(p, tensor)
    return copy(p, p.empty(tensor.sizes, torch.bool), tensor)


def count_selected(p: Builder, flags: View) -> View:
    """For each tile, how many are selected up to its end. So the last is the total."""
    counts = _empty_counts(p, flags)
    _launch(p, "count", flags, counts)
    return running_sum(p, counts, 0)


def select_run_starts(p: Builder, items: View) -> tuple[View, View]:
    """Flags for the elements of a vector that differ from the one before, and what `count_selected` makes of them."""
    p.check_dtype(items.dtype)
    flags = p.empty(items.sizes, torch.bool)
    counts = _empty_counts(p, flags)
    p.launch(
        Kernel("kernels/run_starts.cl", tile=_tile(p)),
        [counts.numel],
        [tile_group(p)],
        writes=["flags", "counts"],
        items=contiguous(p, items),
        count=items.numel,
        flags=flags.reinterpret(torch.uint8),
        counts=counts,
    )
    return flags, running_sum(p, counts, 0)


def for_selected(p: Builder, action: str, flags: View, ends: View, out: View, **arguments: Any) -> View:
    """`ends` is from `count_selected`. compaction.cl lists the actions and their arguments."""
    _launch(p, action, flags, out, ends=ends, **arguments)
    return out


def _empty_counts(p: Builder, flags: View) -> View:
    return p.empty([ceil_div(flags.numel, _tile(p))], torch.int32 if flags.numel < 1 << 31 else torch.int64)


def _launch(p: Builder, action: str, flags: View, out: View, **arguments: Any) -> None:
    p.launch(
        Kernel("kernels/compaction.cl", action=action, tile=_tile(p)),
        [ceil_div(flags.numel, _tile(p))],
        [tile_group(p)],
        flags=flags.reinterpret(torch.uint8),
        count=flags.numel,
        is_aligned=int(flags.alignment == 16 or not p.device.is_gpu),
        out=out,
        **arguments,
    )


def _tile(p: Builder) -> int:
    return tile_group(p) * _FLAGS if p.device.is_gpu else _CPU_TILE
