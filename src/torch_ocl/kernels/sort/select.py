"""Finds the element that a stable sort would put at a rank, or all up to it, without sorting."""

from typing import Any

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.kernels.scan import running_sum
from torch_ocl.kernels.sort.keys import DIGITS, bits_of, empty_results, rank_arguments
from torch_ocl.kernels.tiles import cpu_parts, tile_group
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

_HELD = 16  # elements for each of a GPU's work-items
_CPU_BLOCK = 32  # elements that a CPU compares with its threshold at once


def select(p: Builder, values: View, descending: bool, rank: View | int, keep: int) -> tuple[View, View]:
    """Values and positions, in the row's own order. `keep` is 1 for the element at `rank`, or else `rank + 1`."""
    chosen, positions = empty_results(p, values, keep)
    source = {"values": bits_of(values), "length": values.sizes[1], "descending": int(descending)}
    results = {"chosen": bits_of(chosen), "positions": positions, "keep": keep}
    (_by_digits if p.device.is_gpu else _by_pivots)(p, values, rank, source, results)
    return chosen, positions


def _by_digits(p: Builder, values: View, rank: View | int, source: dict[str, Any], results: dict[str, Any]) -> None:
    rows, length = values.sizes
    passes, group = values.dtype.itemsize, tile_group(p)
    tile = group * _HELD
    histograms, states = zeros(p, (rows, passes, DIGITS), torch.uint32), p.empty((rows, passes, 2), torch.uint64)

    def launch(step: str, span: int, writes: list[str], **arguments: Any) -> None:
        kernel = Kernel("kernels/sort/select_gpu.cl", step=step, dtype=values.dtype, held=_HELD)
        parts = ceil_div(length, span)
        arguments |= {"states": states, "span": span, "parts": Divisor(parts), **source}
        p.launch(kernel, [rows * parts], [group], writes=writes, **arguments)

    counted = {"histograms": histograms, **rank_arguments(rank)}
    span = tile * ceil_div(values.numel, tile * 16 * p.device.multiprocessors)  # few groups contend for a histogram
    for known in range(passes):
        launch("count", span, ["histograms", "states"], known=known, **counted)
    tallies = p.empty((rows, 2, ceil_div(length, tile)), torch.int32)
    launch("tally", tile, ["tallies", "states"], known=passes, tallies=tallies, **counted)
    launch("write", tile, ["chosen", "positions"], tallies=running_sum(p, tallies, 2), **results)


def _by_pivots(p: Builder, values: View, rank: View | int, source: dict[str, Any], results: dict[str, Any]) -> None:
    rows, length = values.sizes
    capacity = length if isinstance(rank, View) else min(length, 3 * rank + 2 * _CPU_BLOCK)
    items = min(rows, cpu_parts(p, values.numel))
    key_dtype = torch.uint64 if values.dtype.itemsize == 8 else torch.uint32
    dtypes = {"all_keys": key_dtype, "all_spares": key_dtype, "all_columns": torch.int32}
    scratch = {name: p.empty((items, capacity), dtype) for name, dtype in dtypes.items()}
    p.launch(
        Kernel("kernels/sort/select_cpu.cl", dtype=values.dtype, block=_CPU_BLOCK),
        [items],
        [1],
        writes=[*scratch, "chosen", "positions"],
        rows=rows,
        capacity=capacity,
        **rank_arguments(rank),
        **scratch,
        **source,
        **results,
    )
