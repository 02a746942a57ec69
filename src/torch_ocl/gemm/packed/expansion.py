"""Writes packed weights out as floats."""

import math
from typing import Any

from torch_ocl.gemm.packed.formats import CHUNK, RUN, Packed
from torch_ocl.plan import Builder, Divisor, Failure, Kernel, View
from torch_ocl.plan.layout import ceil_div

_BAD_INDEX = Failure("an index is out of range for the packed weight's rows")


def expand(p: Builder, out: View, weight: Packed, first_row: int = 0, first_column: int = 0) -> View:
    """Fills a new matrix with the weights from there on. Rows count through a stack, and columns start at a chunk."""
    return _expand(p, out, weight, first_column, indices=None, first_row=first_row)


def gather_rows(p: Builder, out: View, weight: Packed, indices: View) -> View:
    """Fills a new matrix with a row for each of the contiguous indices."""
    return _expand(p, out, weight, 0, indices=indices, rows=math.prod(weight.shape[:-1]), bad_index=_BAD_INDEX)


def _expand(p: Builder, out: View, weight: Packed, first_column: int, **arguments: Any) -> View:
    rows, columns = out.sizes
    if weight.is_ragged:
        width, pieces = RUN, 1
    else:  # a GPU's work-items store 16 bytes each, side by side
        width, pieces = (16 // out.dtype.itemsize, 1) if p.device.is_gpu else (CHUNK, 16)
    items_in_row = ceil_div(columns, width * pieces) + weight.is_ragged
    p.launch_each(
        Kernel("gemm/packed/expansion.cl", WIDTH=width, PIECES=pieces, **weight.constants),
        rows * items_in_row if columns else 0,
        out=out,
        out_columns=columns,
        items_in_row=Divisor(items_in_row),
        columns=weight.columns,
        first_column=first_column,
        last_byte=weight.blocks.numel - 1,
        **weight.arguments(),
        **arguments,
    )
    return out
