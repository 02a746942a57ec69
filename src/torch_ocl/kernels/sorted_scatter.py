"""The last stage of a scatter that has sorted its indices: each run of colliding rows is folded into the table."""

import math

from torch_ocl.kernels.accumulators import Accumulator, numbered
from torch_ocl.kernels.loops import strided
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import Shape, ceil_div

SHORTEST_PIECE = 16  # rows, so that the partial results are small beside the source
VECTOR_COLUMNS = 4
SPREAD_COLUMNS = 8  # that lie far apart, and share a work-item's search for its run


def combine_runs(
    p: Builder,
    accumulator: Accumulator,
    table: View,
    row_strides: Shape,
    column_strides: Shape,
    places: View,
    order: View,
    source: View,
) -> None:
    """`source` is [lines, rows, *columns]. `places` are the rows' offsets in the table: multiples of `row_strides`.

    They are sorted within each line, and `order` has their former positions there.
    """
    rows, columns = places.numel, math.prod(source.sizes[2:])
    layout = strided(source.sizes[2:], table=column_strides, source=source.strides[2:])
    (*table_steps, table_step), (*source_steps, source_step) = layout["table_strides"], layout["source_strides"]
    steps = (layout["sizes"][-1].value, *table_steps, *row_strides, *source_steps, *source.strides[:2])
    is_vector = (
        p.device.is_gpu
        and table_step == source_step == 1
        and all(step % VECTOR_COLUMNS == 0 for step in steps)
        and all(tensor.alignment >= VECTOR_COLUMNS * tensor.dtype.itemsize for tensor in (table, source))
    )
    is_across_rows = p.device.is_gpu and columns > 1 and table_step > min(filter(None, row_strides), default=table_step)
    held = VECTOR_COLUMNS if is_vector else SPREAD_COLUMNS if is_across_rows else 1
    piece = max(math.isqrt(places.sizes[1]) // 2, SHORTEST_PIECE)
    bundles, pieces = ceil_div(columns, held), ceil_div(rows, piece)

    partials = numbered("partials", accumulator.empty_states(p, (pieces, columns), table.dtype))
    kernel = Kernel(
        "kernels/sorted_scatter.cl",
        accumulator=accumulator,
        held=held,
        is_vector=is_vector,
        is_across_rows=is_across_rows,
    )
    arguments = layout | partials
    arguments |= {
        "places": places,
        "span": table.span,
        "order": order,
        "line": Divisor(places.sizes[1]),
        "source": source,
        "row_strides": source.strides[:2],
        "rows": rows,
        "columns": columns,
        "piece": Divisor(piece),
    }
    for starts, writes, target in ((pieces, list(partials), None), (rows, ["table"], table)):
        inner = Divisor(starts if is_across_rows else bundles)
        p.launch_each(kernel, starts * bundles, writes=writes, table=target, inner=inner, **arguments)
