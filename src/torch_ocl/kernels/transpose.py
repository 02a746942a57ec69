"""Copies between tensors whose innermost dimensions differ, tile by tile."""

import math

from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.dtypes import c_type
from torch_ocl.plan.layout import ceil_div, coalesce

SHORTEST_SIDE = 16  # below it a tile is mostly empty, and the cache serves a strided copy well enough
FEWEST_ELEMENTS = 1 << 14


def try_transposing_copy(p: Builder, target: View, source: View) -> bool:
    """Plans the copy if tiles suit it. The sizes must be equal."""
    if target.numel < FEWEST_ELEMENTS or c_type(target.dtype).value != c_type(source.dtype).value:
        return False
    target, source = target.permute(target.order), source.permute(target.order)
    sizes, (target_strides, source_strides) = coalesce(target.sizes, target.strides, source.strides)
    if target_strides[-1] != 1 or source_strides[-1] in (0, 1) or 1 not in source_strides:
        return False
    row_dim = source_strides.index(1)
    rows, columns = sizes[row_dim], sizes[-1]
    if min(rows, columns) < SHORTEST_SIDE or (p.device.is_gpu and p.device.group_size < 64):
        return False

    outer = [dim for dim in range(len(sizes) - 1) if dim != row_dim]
    side = 32 if max(source.dtype.itemsize, target.dtype.itemsize) == 8 else 64
    tile_counts = [*(sizes[dim] for dim in outer), ceil_div(rows, side), ceil_div(columns, side)]

    def width(tensor: View, strides: tuple[int, ...], length: int) -> int:
        is_aligned = tensor.alignment % (4 * tensor.dtype.itemsize) == 0
        fits = is_aligned and length % 4 == 0 and all(step == 1 or step % 4 == 0 for step in strides)
        return 4 if p.device.is_gpu and fits and strides.count(1) == 1 else 1

    kernel = Kernel(
        "kernels/transpose.cl",
        side=side,
        read_width=width(source, source_strides, rows),
        write_width=width(target, target_strides, columns),
    )
    padding = (0,) * (not outer)  # so that one matrix shares a batch's program
    p.launch(
        kernel,
        [math.prod(tile_counts)],
        [p.device.group_size if p.device.is_gpu else 1],
        writes=["target"],
        target=target,
        source=source,
        rows=rows,
        columns=columns,
        row_stride=target_strides[row_dim],
        column_stride=source_strides[-1],
        tile_counts=tuple(map(Divisor, (*padding, *tile_counts))),
        target_strides=(*padding, *(target_strides[dim] for dim in outer)),
        source_strides=(*padding, *(source_strides[dim] for dim in outer)),
    )
    return True
