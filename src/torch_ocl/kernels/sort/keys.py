"""What the sorts and the selection share. keys.cl is the templates' side."""

import torch

from torch_ocl.plan import Builder, View

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
LONGEST_COUNTED_ROW = (1 << 31) - 1  # digits are counted in 32 bits

_UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


def bits_of(values: View) -> View:
    return values.reinterpret(_UNSIGNED[values.dtype.itemsize])


def empty_results(p: Builder, values: View, keep: int) -> tuple[View, View]:
    """For `keep` values of each row, and their positions."""
    sizes = values.sizes[0], keep
    return p.empty(sizes, values.dtype), p.empty(sizes, torch.int64)


def rank_arguments(rank: View | int) -> dict[str, View | int | None]:
    """A template's `ranks`, with one for each row, or else the `rank` of all rows."""
    return {"ranks": rank, "rank": 0} if isinstance(rank, View) else {"ranks": None, "rank": rank}
