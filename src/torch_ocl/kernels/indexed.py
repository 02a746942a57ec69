"""The gather and scatter skeletons, behind every op that takes an index tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from torch_ocl.kernels import accumulators
from torch_ocl.kernels.complex import as_reals
from torch_ocl.kernels.copy import copy, reshape
from torch_ocl.kernels.loops import strided
from torch_ocl.kernels.sort import sorted_values
from torch_ocl.kernels.sort.keys import DIGIT_BITS
from torch_ocl.kernels.sorted_scatter import combine_runs
from torch_ocl.plan import Builder, Failure, Kernel, View, require
from torch_ocl.plan.dtypes import BITS, compute_dtype
from torch_ocl.plan.layout import Shape, ceil_div, coalesce, round_up

# How a scatter combines the table's value `a` with a new value `b`. The extremes keep a NaN.
ASSIGN = "b"
SUM = "a + b"
PRODUCT = "a * b"
MAXIMUM = "b > a || b != b ? b : a"
MINIMUM = "b < a || b != b ? b : a"

OUT_OF_RANGE = Failure("an index is out of range")

CPU_CHUNK = 8192  # elements for each work-item
WIDE_ROW = 32  # columns from which sorting the indices costs little beside moving the rows
SORTING_COST = 32  # elements that a CPU widens and narrows in about the time that it sorts one index


@dataclass(frozen=True)
class Selection:
    """An element of `table` for each element of `index`: `step * index` on from where `strides` lead."""

    table: View
    index: View
    strides: Shape  # the table's, for each of the index's dimensions; 0 where the index alone decides
    bound: int
    step: int
    wraps: bool = False  # a negative index counts from the end
    failure: Failure | None = OUT_OF_RANGE  # with None, a bad index gathers zero and scatters nothing
    is_unique: bool = False  # the planner knows that no element is selected twice

    @property
    def sizes(self) -> Shape:
        return self.index.sizes

    @property
    def may_collide(self) -> bool:
        dims = zip(self.sizes, self.strides, strict=True)
        return not self.is_unique and any(size > 1 and stride == 0 for size, stride in dims)

    def permute(self, dims: Sequence[int]) -> "Selection":
        return replace(self, index=self.index.permute(dims), strides=tuple(self.strides[dim] for dim in dims))


def elements_along(table: View, dim: int, index: View) -> Selection:
    """As `gather` selects: the index has the table's rank, and replaces one coordinate."""
    strides = (*table.strides[:dim], 0, *table.strides[dim + 1 :])
    return Selection(table, index, strides, table.sizes[dim], table.strides[dim])


def slices_along(table: View, dim: int, index: View) -> Selection:
    """As `index_select` selects: the index's dimensions take the place of `dim`."""
    before, after = table.sizes[:dim], table.sizes[dim + 1 :]
    spread = index.as_strided((*before, *index.sizes, *after), (0,) * dim + index.strides + (0,) * len(after))
    strides = table.strides[:dim] + (0,) * index.ndim + table.strides[dim + 1 :]
    return Selection(table, spread, strides, table.sizes[dim], table.strides[dim])


def gather(p: Builder, selection: Selection, order: Sequence[int] | None = None) -> View:
    """The selected elements, as a new tensor. `order` is as for `Builder.empty`."""
    out = p.empty(selection.sizes, selection.table.dtype, order)
    if _has_work(selection):
        _move_bits(p, "gather", selection.permute(out.order), out.permute(out.order))
    return out


def scatter(p: Builder, selection: Selection, source: View, combine: str = ASSIGN) -> View:
    """Combines `source`, which broadcasts, into the selected elements, and returns the table.

    Where indices collide, a CPU goes in order. A GPU uses atomics, or sorts the indices where the result must be
    repeatable, the dtype has no atomics, or whole rows would contend. A 16-bit result is rounded only once, and its
    source may be float32.
    """
    table, source = selection.table, source.expand(selection.sizes)
    if not _has_work(selection):
        return table
    may_race = p.device.is_gpu and selection.may_collide
    if table.dtype.is_complex and (combine == SUM or combine == ASSIGN and may_race and p.settings.deterministic):
        scatter(p, _of_parts(selection), as_reals(source), combine)
    elif may_race and (p.settings.deterministic or combine != ASSIGN and not _suits_atomics(selection, combine)):
        _scatter_sorted(p, selection, source, combine)
    elif combine == ASSIGN:
        _move_bits(p, "assign", selection, source)
    elif selection.may_collide and combine in (SUM, PRODUCT) and compute_dtype(table.dtype) != table.dtype:
        _scatter_in_float32(p, selection, source, combine)
    else:
        _launch(p, "combine atomically" if may_race else "combine", selection, source, combine)
    return table


def _of_parts(selection: Selection) -> Selection:
    """Selects both parts of each complex element, along a new last dimension."""
    index = selection.index.as_strided((*selection.sizes, 2), (*selection.index.strides, 0))
    strides = (*(2 * stride for stride in selection.strides), 1)
    return replace(selection, table=as_reals(selection.table), index=index, strides=strides, step=2 * selection.step)


def _scatter_in_float32(p: Builder, selection: Selection, source: View, combine: str) -> None:
    """On a CPU: through a float32 copy of the table, unless that costs more than sorting the indices."""
    table = selection.table
    if table.span > SORTING_COST * source.numel:
        _scatter_sorted(p, selection, source, combine)
        return
    wide = copy(p, p.empty_strided(table.sizes, table.strides, torch.float32), table)
    copy(p, table, scatter(p, replace(selection, table=wide), source, combine))


def _has_work(selection: Selection) -> bool:
    require(selection.bound or not selection.index.numel, "an index selects from an empty dimension")
    return selection.index.numel > 0


def _suits_atomics(selection: Selection, combine: str) -> bool:
    dtype = selection.table.dtype
    if combine == PRODUCT and dtype.is_floating_point:
        return False  # in an arbitrary order, it may overflow before its small factors arrive
    has_atomics = dtype.itemsize == 4 or (dtype, combine) == (torch.int64, SUM)
    return has_atomics and math.prod(selection.sizes[dim] for dim in _column_dims(selection)) < WIDE_ROW


def _column_dims(selection: Selection) -> list[int]:
    """The dimensions along which one index value serves a whole row of the table."""
    return [dim for dim, stride in enumerate(selection.strides) if stride and not selection.index.strides[dim]]


def _move_bits(p: Builder, action: str, selection: Selection, plain: View) -> None:
    """Moves 16 bytes at a time where rows allow it, and otherwise an element's bits."""
    table, itemsize = selection.table, plain.dtype.itemsize
    sizes, (table_strides, index_strides, plain_strides) = coalesce(
        selection.sizes, selection.strides, selection.index.strides, plain.strides
    )
    has_rows = (table_strides[-1], index_strides[-1], plain_strides[-1]) == (1, 0, 1)
    steps = (sizes[-1], selection.step, *table_strides[:-1], *plain_strides[:-1])
    is_aligned = table.alignment == plain.alignment == 16 and all(step * itemsize % 16 == 0 for step in steps)
    is_vector = itemsize == 16 or has_rows and is_aligned
    word, joined = (torch.int32, 16 // itemsize) if is_vector else (BITS[itemsize], 1)

    def in_words(elements: int) -> int:
        return elements * itemsize // word.itemsize

    def rescaled(strides: Shape) -> Shape:
        return (*map(in_words, strides[:-1]), in_words(strides[-1] * joined))

    sizes = (*sizes[:-1], sizes[-1] // joined)
    words = replace(
        selection,
        table=replace(table, dtype=word, sizes=(in_words(table.span),), strides=(1,)),
        index=selection.index.as_strided(sizes, index_strides),
        strides=rescaled(table_strides),
        step=in_words(selection.step),
    )
    plain = replace(plain, dtype=word, sizes=sizes, strides=rescaled(plain_strides))
    _launch(p, action, words, plain, width=4 if is_vector else 1)


def _launch(p: Builder, action: str, selection: Selection, plain: View, combine: str = "", width: int = 1) -> None:
    kernel = Kernel("kernels/indexed.cl", action=action, combine=combine, width=width)
    count = selection.index.numel
    arguments = strided(selection.sizes, table=selection.strides, index=selection.index.strides, plain=plain.strides)
    arguments |= {
        "table": None if action == "locate" else selection.table,
        "span": selection.table.span,  # the place of a bad index
        "indices": selection.index,
        "plain": plain,
        "lowest": -selection.bound if selection.wraps else 0,
        "bound": selection.bound,
        "step": selection.step,
        "failure": selection.failure,
    }
    writes = ["plain" if action in ("gather", "locate") else "table"]
    if p.device.is_gpu:
        p.launch_each(kernel, count, writes=writes, **arguments)
        return
    chunk = CPU_CHUNK
    if action not in ("gather", "locate") and selection.may_collide:
        # Elements that may collide stay with one work-item.
        first = next(dim for dim, size in enumerate(selection.sizes) if size > 1 and not selection.strides[dim])
        chunk = round_up(chunk, math.prod(selection.sizes[first:]))
    p.launch(kernel, [ceil_div(count, chunk)], [1], writes=writes, count=count, chunk=chunk, **arguments)


def _scatter_sorted(p: Builder, selection: Selection, source: View, combine: str) -> None:
    column_dims = _column_dims(selection)
    row_dims = [dim for dim in range(source.ndim) if dim not in column_dims]
    rows, columns = selection.permute(row_dims), selection.permute(column_dims)
    table = selection.table
    places = p.empty(rows.sizes, torch.int32 if table.span < 1 << 31 else torch.int64)
    _launch(p, "locate", rows, places)
    # Rows that differ in a leading coordinate of the table never collide, so each line is sorted on its own.
    leading = next((dim for dim, size in enumerate(rows.sizes) if size > 1 and not rows.strides[dim]), 0)
    lines = places.view((math.prod(rows.sizes[:leading]), math.prod(rows.sizes[leading:])))
    places, order = sorted_values(p, lines, round_up(table.span.bit_length(), DIGIT_BITS), wants_positions=True)
    assert order

    source = reshape(p, source.permute(row_dims + column_dims), (*lines.sizes, *columns.sizes))
    if combine == ASSIGN and table.dtype.itemsize in BITS:
        table, source = (tensor.reinterpret(BITS[tensor.dtype.itemsize]) for tensor in (table, source))
    accumulator = accumulators.product_of(table.dtype) if combine == PRODUCT else accumulators.plain(combine)
    row_strides = (selection.step, *(stride for size, stride in zip(rows.sizes, rows.strides, strict=True) if size > 1))
    combine_runs(p, accumulator, table, row_strides, columns.strides, places, order, source)
