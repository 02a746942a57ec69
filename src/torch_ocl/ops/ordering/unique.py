"""Distinct values and slices. Each is a matter of finding where runs of equal neighbours start."""

import torch

from torch_ocl.kernels.compaction import count_selected, select_run_starts
from torch_ocl.kernels.pointwise import Operand, map_elements
from torch_ocl.kernels.sort import sorted_values
from torch_ocl.kernels.sort.keys import DIGIT_BITS
from torch_ocl.ops.indexing.masked import coordinates, pack, total_of
from torch_ocl.plan import Builder, Scalar, View, require, routine
from torch_ocl.plan.layout import round_up, wrap_dim
from torch_ocl.runtime.launcher import run

_WORTH_A_WAIT = 1 << 16  # integers from which it pays to read their range before sorting them

Triple = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # the distinct items, each item's number among them, counts


@routine("_unique2")
def unique(self: torch.Tensor, sorted: bool, return_inverse: bool, return_counts: bool) -> Triple:
    wants_inverse = return_inverse or return_counts  # as on the CPU
    items, lowest, key_bits = self.flatten(), None, 8 * self.itemsize
    if self.dtype in (torch.int32, torch.int64) and len(items) >= _WORTH_A_WAIT:
        low, high = torch.stack(items.aminmax()).tolist()
        if high - low < 1 << 31:
            lowest, key_bits = torch.tensor(low, dtype=self.dtype, device="cpu"), max((high - low).bit_length(), 1)
    ordered, *positions = run(_sorted, items, lowest, round_up(key_bits, DIGIT_BITS), wants_inverse)
    values, inverse, counts = _runs(ordered, wants_inverse, return_counts)
    if lowest is not None:
        values = values.to(self.dtype).add_(lowest)
    return values, _unsort(inverse, *positions).view(self.shape) if wants_inverse else inverse, counts


def _sorted(p: Builder, items: View, lowest: Scalar | None, key_bits: int, wants_positions: bool) -> tuple[View, ...]:
    """With `lowest`, the items' distances from it, which have fewer digits to sort by."""
    if lowest is not None:
        distances = p.empty(items.sizes, torch.int32)
        map_elements(p, "out = a - lowest;", items.dtype, {"out": distances}, {"a": items, "lowest": lowest})
        items = distances
    ordered, positions = sorted_values(p, items.unsqueeze(0), key_bits, wants_positions)
    return tuple(result.view(items.sizes) for result in (ordered, positions) if result)


@routine("_unique")
def unique_without_counts(self: torch.Tensor, sorted: bool, return_inverse: bool) -> tuple[torch.Tensor, ...]:
    return unique(self, sorted, return_inverse, False)[:2]


@routine("unique_consecutive")
def unique_consecutive(self: torch.Tensor, return_inverse: bool, return_counts: bool, dim: int | None) -> Triple:
    if dim is not None and not (self.ndim == 1 and dim == 0):
        return unique_slices_consecutive(self, dim, return_inverse, return_counts)
    values, inverse, counts = _runs(self.flatten(), return_inverse, return_counts)
    return values, inverse.view(self.shape) if return_inverse else inverse, counts


@routine("unique_dim_consecutive")
def unique_slices_consecutive(self: torch.Tensor, dim: int, return_inverse: bool, return_counts: bool) -> Triple:
    values, inverse, counts = _runs(_slices(self, dim), True, True)
    return values.movedim(0, dim), inverse, counts


@routine("unique_dim")
def unique_slices(self: torch.Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool) -> Triple:
    slices = _slices(self, dim)
    if not len(slices):
        return unique_slices_consecutive(self, dim, return_inverse, return_counts)
    positions = _lexicographic_keys(slices.reshape(len(slices), -1)).argsort()
    values, inverse, counts = _runs(slices.index_select(0, positions), True, True)
    return values.movedim(0, dim), _unsort(inverse, positions), counts


def _slices(self: torch.Tensor, dim: int) -> torch.Tensor:
    require(self.ndim, "the input has no dimensions")
    slices = self.movedim(wrap_dim(dim, self.ndim), 0)
    require(all(slices.shape[1:]), "another dimension is empty")
    return slices


def _runs(items: torch.Tensor, wants_inverse: bool, wants_counts: bool) -> Triple:
    """Along the first dimension. What is not wanted is empty."""
    if items.ndim > 1 or items.is_complex():
        is_start = items.new_ones(len(items), dtype=torch.bool)
        differs = items[1:] != items[:-1]
        is_start[1:] = differs.flatten(1).any(1) if items.ndim > 1 else differs
        ends = run(count_selected, is_start)
    else:
        is_start, ends = run(select_run_starts, items)
    nothing = items.new_empty(0, dtype=torch.int64)
    inverse = is_start.cumsum(0).sub_(1) if wants_inverse else torch.empty_like(nothing)
    if items.ndim == 1 and not wants_counts:
        return run(pack, items, is_start, ends, total_of(ends)), inverse, nothing
    starts = run(coordinates, is_start, ends, total_of(ends)).flatten()
    return items.index_select(0, starts), inverse, run(_lengths, starts, len(items)) if wants_counts else nothing


def _lengths(p: Builder, starts: View, total: int) -> View:
    lengths, last = p.empty(starts.sizes, torch.int64), starts.numel - 1
    if starts.numel:
        neighbours = {"next": starts.narrow(0, 1, last), "own": starts.narrow(0, 0, last)}
        map_elements(p, "out = next - own;", torch.int64, {"out": lengths.narrow(0, 0, last)}, neighbours)
        ends: dict[str, Operand] = {"next": total, "own": starts.narrow(0, last, 1)}
        map_elements(p, "out = next - own;", torch.int64, {"out": lengths.narrow(0, last, 1)}, ends)
    return lengths


def _unsort(ordered: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(ordered).scatter_(0, positions, ordered)


def _lexicographic_keys(rows: torch.Tensor) -> torch.Tensor:
    """One key for each row that orders as the rows do. Each round joins the ranks of two neighbouring columns."""
    while rows.shape[1] > 1:
        distinct, ranks, _ = unique(rows, True, True, False)
        ranks = torch.nn.functional.pad(ranks, (0, rows.shape[1] % 2))
        rows = ranks[:, 0::2] * len(distinct) + ranks[:, 1::2]
    return rows[:, 0]
