"""A stable merge sort. It needs neither local memory nor barriers, so one shape serves every device."""

from typing import Any

import torch

from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import ceil_div

# Comparisons that a multiprocessor makes in about the time of a launch. Larger first runs save launches.
_COMPARISONS_PER_LAUNCH = 1 << 19


def sort_rows(p: Builder, values: View, descending: bool = False, keep: int | None = None) -> tuple[View, View]:
    """The first `keep` of each row of a matrix in sorted order, and their positions. NaN is the largest value."""
    p.check_dtype(values.dtype)
    rows, length = values.sizes
    keep = length if keep is None else keep
    ordered, positions = p.empty((rows, keep), values.dtype), p.empty((rows, keep), torch.int64)
    if not ordered.numel:
        return ordered, positions
    is_packed = values.dtype.itemsize <= 4 and length < 1 << 32
    entries, spare = (p.empty((rows, length, 1 if is_packed else 2), torch.int64) for _ in range(2))

    def launch(step: str, items_in_row: int, **arguments: Any) -> None:
        kernel = Kernel("kernels/sort.cl", step=step, is_packed=is_packed)
        p.launch_each(
            kernel,
            rows * items_in_row,
            writes=["target", "sorted", "positions"],
            items_in_row=Divisor(items_in_row),
            length=length,
            **arguments,
        )

    launch("encode", length, values=values, strides=values.strides, descending=int(descending), target=spare)
    run = _first_run(p, values.numel)
    launch("rank", length, run=run, keep=keep, target=entries, source=spare)
    span = _merge_span(p, values.numel)
    while run < length:
        items_in_pair = ceil_div(min(keep, 2 * run, length), span)
        arguments = {"source": entries, "target": spare, "items_in_pair": Divisor(items_in_pair)}
        launch("merge", ceil_div(length, 2 * run) * items_in_pair, run=run, keep=keep, span=span, **arguments)
        entries, spare, run = spare, entries, 2 * run
    bits = BITS[values.dtype.itemsize]
    arguments = {"source": entries, "values": values.reinterpret(bits), "sorted": ordered.reinterpret(bits)}
    launch("decode", keep, strides=values.strides, positions=positions, **arguments)
    return ordered, positions


def _first_run(p: Builder, count: int) -> int:
    """A power of two. Ranking costs this many comparisons for each element."""
    affordable = p.device.multiprocessors * _COMPARISONS_PER_LAUNCH // count if p.device.is_gpu else 0
    return 1 << min(max(affordable, 32), 256).bit_length() - 1


def _merge_span(p: Builder, count: int) -> int:
    """Outputs for each work-item. More of them share one search, but a GPU must be kept full."""
    return min(max(count // (p.device.multiprocessors * 1024), 1), 4) if p.device.is_gpu else 256
