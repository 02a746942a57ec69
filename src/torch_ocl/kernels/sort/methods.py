"""Chooses among one run, merges, a radix sort and selection."""

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.kernels.sort.keys import DIGIT_BITS, LONGEST_COUNTED_ROW, empty_results
from torch_ocl.kernels.sort.merge import longest_run, merge_sort
from torch_ocl.kernels.sort.radix import radix_sort
from torch_ocl.kernels.sort.select import select
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

_ELEMENTS_PER_LAUNCH = 1 << 11  # that a GPU's multiprocessor passes over in about the time of a launch


def sort_rows(p: Builder, values: View, descending: bool = False, keep: int | None = None) -> tuple[View, View]:
    """The first `keep` of each row in sorted order, and their positions."""
    p.check_dtype(values.dtype)
    rows, length = values.sizes
    keep = length if keep is None else keep
    if not rows * keep:
        return empty_results(p, values, keep)
    values, key_bits = contiguous(p, values), 8 * values.dtype.itemsize
    if keep < length and _suits_selection(p, values, keep):
        chosen, columns = select(p, values, descending, keep - 1, keep)
        if keep == 1:
            return chosen, columns
        ordered, places = sort_rows(p, chosen, descending)
        kernel = Kernel("kernels/sort/positions.cl")
        p.launch_each(kernel, places.numel, writes=["places"], places=places, columns=columns, keep=Divisor(keep))
        return ordered, places
    if not _suits_radix(p, values, key_bits):
        return merge_sort(p, values, descending, keep)
    ordered, positions = radix_sort(p, values, descending, key_bits, wants_positions=True)
    assert positions
    return _first(p, ordered, keep), _first(p, positions, keep)


def sorted_values(p: Builder, values: View, key_bits: int, wants_positions: bool) -> tuple[View, View | None]:
    """As `sort_rows`, for values that differ only in their low `key_bits`."""
    p.check_dtype(values.dtype)
    if values.numel and _suits_radix(p, values, key_bits):
        return radix_sort(p, contiguous(p, values), False, key_bits, wants_positions)
    return sort_rows(p, values)


def ranked(p: Builder, values: View, rank: View | int) -> tuple[View, View]:
    """The column of `sort_rows` at `rank`, which may be a vector with one for each row."""
    p.check_dtype(values.dtype)
    if not values.numel:
        return empty_results(p, values, 1)
    values = contiguous(p, values)
    return (
        select(p, values, False, rank, 1) if _suits_selection(p, values, 1) else merge_sort(p, values, False, 1, rank)
    )


def _first(p: Builder, rows: View, keep: int) -> View:
    """A whole temporary, even of a single row."""
    return (
        rows if keep == rows.sizes[1] else copy(p, p.empty((rows.sizes[0], keep), rows.dtype), rows.narrow(1, 0, keep))
    )


def _suits_selection(p: Builder, values: View, keep: int) -> bool:
    length = values.sizes[1]
    if length > LONGEST_COUNTED_ROW or 2 * keep > length:
        return False
    if not p.device.is_gpu:
        return length > 32
    return _merges(p, values) > (values.dtype.itemsize + 2 if _is_small(p, values) else 0)  # by their launches


def _suits_radix(p: Builder, values: View, key_bits: int) -> bool:
    """A merge moves about as many bytes as a radix pass, but that takes three launches. Merges need two more."""
    merges, passes = _merges(p, values), ceil_div(key_bits, DIGIT_BITS)
    if not merges or values.sizes[1] > LONGEST_COUNTED_ROW:
        return False
    return not p.device.is_gpu or merges + 2 > (3 * passes if _is_small(p, values) else passes)


def _merges(p: Builder, values: View) -> int:
    return ((values.sizes[1] - 1) // longest_run(p, values)).bit_length()


def _is_small(p: Builder, values: View) -> bool:
    """Launches take longer than their work."""
    return values.numel < p.device.multiprocessors * _ELEMENTS_PER_LAUNCH
