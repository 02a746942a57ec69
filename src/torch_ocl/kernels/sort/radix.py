"""A stable radix sort, from the lowest digit up. A pass counts each tile's digits, sums the counts, and scatters."""

import torch

from torch_ocl.kernels.scan import running_sum
from torch_ocl.kernels.sort.keys import DIGIT_BITS, DIGITS, bits_of
from torch_ocl.kernels.tiles import cpu_parts, tile_group
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

_HELD = 15  # elements for each of a GPU's work-items. An odd number spreads their runs over the banks.


def radix_sort(
    p: Builder, values: View, descending: bool, key_bits: int, wants_positions: bool
) -> tuple[View, View | None]:
    """Sorts rows whose keys differ only in their low `key_bits`."""
    rows, length = values.sizes
    if not p.device.is_gpu and rows >= min(cpu_parts(p, values.numel), p.device.multiprocessors):
        return _by_rows(p, values, descending, wants_positions)
    group = tile_group(p)
    tile = group * _HELD if p.device.is_gpu else ceil_div(length, ceil_div(cpu_parts(p, values.numel), rows))
    tiles = ceil_div(length, tile)
    grid = [rows * tiles], [group]
    count, scatter = (
        Kernel(f"kernels/sort/radix_{step}.cl", dtype=values.dtype, held=_HELD) for step in ("count", "scatter")
    )
    positions = None
    for shift in range(0, key_bits, DIGIT_BITS):
        shared = {"source": bits_of(values), "descending": int(descending), "shift": shift}
        shared |= {"length": length, "tile": tile, "tiles": Divisor(tiles)}
        counts = p.empty((rows, DIGITS * tiles), torch.int32)
        p.launch(count, *grid, writes=["counts"], counts=counts, **shared)

        # One program serves every pass, so it sees positions as words, whether they have one or two.
        is_last = shift + DIGIT_BITS >= key_bits
        earlier, values = positions, p.empty(values.sizes, values.dtype)
        positions = p.empty(values.sizes, torch.int64 if is_last else torch.uint32) if wants_positions else None
        p.launch(
            scatter,
            *grid,
            writes=["target", "target_positions"],
            ends=running_sum(p, counts, 1),
            target=bits_of(values),
            source_positions=earlier or positions and positions.reinterpret(torch.uint32),
            target_positions=positions and positions.reinterpret(torch.uint32),
            is_last=int(is_last),
            **shared,
        )
    return values, positions


def _by_rows(p: Builder, values: View, descending: bool, wants_positions: bool) -> tuple[View, View | None]:
    rows, length = values.sizes
    items = min(rows, cpu_parts(p, values.numel))
    ordered = p.empty(values.sizes, values.dtype)
    positions = p.empty(values.sizes, torch.int64) if wants_positions else None
    p.launch(
        Kernel("kernels/sort/radix_rows.cl", dtype=values.dtype),
        [items],
        [1],
        writes=["spares", "columns", "sorted", "positions"],
        values=bits_of(values),
        descending=int(descending),
        rows=rows,
        length=length,
        spares=bits_of(p.empty((items, 2, length), values.dtype)),
        columns=positions and p.empty((items, 2, length), torch.int32),
        sorted=bits_of(ordered),
        positions=positions,
    )
    return ordered, positions
