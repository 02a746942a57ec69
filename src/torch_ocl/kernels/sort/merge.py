"""A stable merge sort, for short rows and small inputs. A row that fits in one run takes one launch."""

from typing import Any

import torch

from torch_ocl.kernels.sort.keys import bits_of, empty_results, rank_arguments
from torch_ocl.kernels.tiles import tile_group
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

_CPU_RUN = 64


def merge_sort(p: Builder, values: View, descending: bool, keep: int, rank: View | int = 0) -> tuple[View, View]:
    """`keep` of each sorted row from `rank` on, and their positions."""
    rows, length = values.sizes
    ordered, positions = empty_results(p, values, keep)
    results = {"sorted": bits_of(ordered), "positions": positions, "keep": keep, **rank_arguments(rank)}
    run = longest_run(p, values)
    if length <= run:
        _sort_runs(p, values, descending, max(length, 2), target=None, **results)
        return ordered, positions

    needed = length if isinstance(rank, View) else rank + keep
    is_packed = _is_packed(values)
    entries, spare = (p.empty((rows, length, 1 if is_packed else 2), torch.int64) for _ in range(2))
    _sort_runs(p, values, descending, run, target=entries, keep=needed)

    def launch(items_in_row: int, **arguments: Any) -> None:
        p.launch_each(
            Kernel("kernels/sort/merge.cl", is_packed=is_packed),
            rows * items_in_row,
            writes=["target", "sorted", "positions"],
            items_in_row=Divisor(items_in_row),
            length=length,
            **arguments,
        )

    span = _merge_span(p, values.numel)
    while run < length:
        items_in_pair = ceil_div(min(needed, 2 * run, length), span)
        arguments = {"source": entries, "target": spare, "items_in_pair": Divisor(items_in_pair)}
        launch(ceil_div(length, 2 * run) * items_in_pair, run=run, keep=needed, span=span, **arguments)
        entries, spare, run = spare, entries, 2 * run
    launch(keep, source=entries, target=None, values=bits_of(values), **results)
    return ordered, positions


def longest_run(p: Builder, values: View) -> int:
    """The elements that the first launch can sort together: a power of two."""
    return tile_group(p) << _steps(values) if p.device.is_gpu else _CPU_RUN


def _sort_runs(p: Builder, values: View, descending: bool, run: int, **outputs: Any) -> None:
    rows, length = values.sizes
    levels = (run - 1).bit_length()
    runs_in_row, longest = ceil_div(length, 1 << levels), longest_run(p, values)
    kernel = Kernel(
        "kernels/sort/runs.cl",
        dtype=values.dtype,
        is_packed=_is_packed(values),
        steps=_steps(values),
        longest_run=longest,
    )
    arguments: dict[str, Any] = outputs | {
        "writes": ["target", "sorted", "positions"],
        "values": bits_of(values),
        "descending": int(descending),
        "length": length,
        "levels": levels,
        "runs_in_row": Divisor(runs_in_row),
    }
    if p.device.is_gpu:
        p.launch(kernel, [ceil_div(rows * runs_in_row, longest >> levels)], [tile_group(p)], rows=rows, **arguments)
    else:
        p.launch_each(kernel, rows * runs_in_row, **arguments)


def _is_packed(values: View) -> bool:
    """An entry fits in 64 bits."""
    return values.dtype.itemsize <= 4 and values.sizes[1] < 1 << 32


def _steps(values: View) -> int:
    """A GPU's work-item holds 2^steps entries, which are 64 bytes."""
    return 3 if _is_packed(values) else 2


def _merge_span(p: Builder, count: int) -> int:
    """Outputs for each work-item. More of them share one search, but a GPU must be kept full."""
    return min(max(count // (p.device.multiprocessors * 1024), 1), 4) if p.device.is_gpu else 256
