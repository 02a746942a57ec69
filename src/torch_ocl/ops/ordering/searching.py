"""Searches of sorted values."""

import torch

from torch_ocl.kernels.copy import fill, reshape, to_dtype
from torch_ocl.kernels.indexed import elements_along, gather
from torch_ocl.kernels.promotion import result_type
from torch_ocl.kernels.search import search
from torch_ocl.kernels.sort import sort_rows
from torch_ocl.plan import Builder, Scalar, View, planner, require, routine


@planner("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    p: Builder,
    sequence: View,
    values: View | Scalar,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: View | None = None,
) -> View:
    require(side in (None, "right") or side == "left" and not right, "the side is unknown or contradicts `right`")
    has_row_each = sequence.ndim == values.ndim > 1 and sequence.sizes[:-1] == values.sizes[:-1]
    require(sequence.ndim == 1 or has_row_each, "the leading dimensions differ")
    if sorter:
        require((sorter.dtype, sorter.sizes) == (torch.int64, sequence.sizes), "the sorter does not match")
        sequence = gather(p, elements_along(sequence, sequence.ndim - 1, sorter))
    sequence, values = _promoted(p, sequence, values)
    require(sequence.dtype != torch.bool, "bool cannot be searched")
    # Written as negations, these send a NaN to the end.
    goes_right = "!(middle > value)" if right or side == "right" else "!(middle >= value)"
    return search(p, sequence, values, goes_right, dtype=torch.int32 if out_int32 else torch.int64)


@planner("bucketize.Tensor", "bucketize.Scalar")
def bucketize(p: Builder, self: View | Scalar, boundaries: View, *, out_int32: bool, right: bool) -> View:
    require(boundaries.ndim == 1, "the boundaries must be a vector")
    return searchsorted(p, boundaries, self, out_int32=out_int32, right=right)


@planner("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor")
def isin(p: Builder, elements: View | Scalar, tests: View | Scalar, *, assume_unique: bool, invert: bool) -> View:
    require(torch.bool not in (elements.dtype, tests.dtype), "bool is not supported")
    elements, tests = _promoted(p, elements, tests)
    ordered = reshape(p, tests, (1, tests.numel))
    if tests.numel > 1:
        ordered, _ = sort_rows(p, ordered)
    is_found = f"{'!' if invert else ''}(low < length && LOAD(sorted, low) == value)"
    return search(p, ordered.select(0, 0), elements, "middle < value", is_found, torch.bool)


@routine("repeat_interleave.Tensor")
def repeat_interleave(repeats: torch.Tensor, *, output_size: int | None) -> torch.Tensor:
    require(repeats.ndim == 1 and repeats.dtype in (torch.int32, torch.int64), "expected a vector of int32 or int64")
    if not repeats.numel():
        return torch.empty_like(repeats)
    ends = repeats.cumsum(0)
    torch._assert_async((repeats >= 0).all(), "repeats can not be negative")
    if output_size is None:
        output_size = int(ends[-1])
    else:
        torch._assert_async(ends[-1] == output_size, "output_size is not the sum of repeats")
    positions = torch.arange(output_size, device=repeats.device)
    return torch.searchsorted(ends, positions, right=True, out_int32=repeats.dtype == torch.int32)


def _promoted(p: Builder, *operands: View | Scalar) -> list[View]:
    dtype = result_type(*operands)
    return [
        to_dtype(p, operand, dtype) if isinstance(operand, View) else fill(p, p.empty((), dtype), operand)
        for operand in operands
    ]
