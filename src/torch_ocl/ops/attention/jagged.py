"""Jagged nested tensors: to and from padded ones, and attention, which runs fused on the padded sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from torch_ocl.plan import Declined, decomposition, require
from torch_ocl.runtime.torch_internals import jagged_bounds


@decomposition("_jagged_to_padded_dense_forward")
def to_padded(values: Tensor, offsets: Sequence[Tensor], longest: Sequence[int], padding: float) -> Tensor:
    starts = _only(offsets)
    require(len(longest) == 1 and longest[0] >= 0 and values.ndim, "expected one length and rows of values")
    is_float = values.is_floating_point() or values.is_complex()
    if not is_float and values.dtype != torch.bool:  # reductions pad with the extremes, which a float rounds
        padding = int(min(max(padding, torch.iinfo(values.dtype).min), torch.iinfo(values.dtype).max))
    return _pad(values, starts, _is_filled(starts.diff(), longest[0]), padding)


@decomposition("_padded_dense_to_jagged_forward")
def from_padded(padded: Tensor, offsets: Sequence[Tensor], total: int | None) -> Tensor:
    starts = _only(offsets)
    require(padded.ndim >= 2 and len(padded) == len(starts) - 1, "the offsets do not match the batch")
    lengths = starts.diff()
    torch._assert_async((lengths <= padded.size(1)).all(), "a sequence is longer than the padded tensor")
    return _unpad(padded, starts, lengths, int(starts[-1]) if total is None else total)


def attend(
    query: Any, key: Any, value: Any, dropout_p: float, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Tensor:
    """Each is [batch, heads, jagged length, size]."""
    rows = [tensor.transpose(1, 2) for tensor in (query, key, value)]
    if not query.size(0) == key.size(0) == value.size(0):
        raise ValueError("A jagged query, key and value must have the same batch size")
    if key.size(2) != value.size(2):  # equal only if they share their offsets
        torch._assert_async((_lengths(key) == _lengths(value)).all(), "the keys' and values' lengths differ")
    filled = [_is_filled(_lengths(tensor), jagged_bounds(tensor)[1]) for tensor in rows]
    q, k, v = (
        _pad(tensor.values(), tensor.offsets(), is_filled, 0).transpose(1, 2)
        for tensor, is_filled in zip(rows, filled, strict=True)
    )
    mask: Any = filled[1][:, None, None]
    if is_causal and rows[0].size(1) == rows[1].size(1):
        mask = None  # a query's padded keys all come after it
    elif is_causal:
        mask = mask & mask.new_ones(filled[0].size(1), filled[1].size(1)).tril()
    out = F.scaled_dot_product_attention(q, k, v, mask, dropout_p, mask is None, scale=scale, enable_gqa=enable_gqa)
    values = _unpad(out.transpose(1, 2), query.offsets(), _lengths(query), rows[0].values().size(0))
    shortest, longest = jagged_bounds(query)
    return torch.nested.nested_tensor_from_jagged(
        values, query.offsets(), query.lengths(), min_seqlen=shortest, max_seqlen=longest
    ).transpose(1, 2)


def _only(offsets: Sequence[Tensor]) -> Tensor:
    if len(offsets) != 1:
        raise Declined("only one jagged dimension has a kernel")
    require(offsets[0].ndim == 1 and len(offsets[0]), "expected a vector of offsets")
    return offsets[0].long().contiguous()


def _lengths(jagged: Any) -> Tensor:
    return jagged.offsets().diff() if jagged.lengths() is None else jagged.lengths()


def _is_filled(lengths: Tensor, longest: int) -> Tensor:
    return torch.arange(longest, device=lengths.device) < lengths[:, None]


def _pad(values: Tensor, starts: Tensor, is_filled: Tensor, padding: float) -> Tensor:
    places = starts[:-1, None] + torch.arange(is_filled.size(1), device=values.device)
    return _rows_or(values, places, is_filled, padding)


def _unpad(padded: Tensor, starts: Tensor, lengths: Tensor, total: int) -> Tensor:
    """Rows between the sequences, which `torch.nested.narrow` leaves, become zero."""
    if padded.size(0) == 0:
        return padded.new_zeros(total, *padded.shape[2:])
    numbers = torch.arange(total, device=padded.device)
    sequences = torch.searchsorted(starts[1:-1].contiguous(), numbers, right=True)
    steps = numbers - starts[sequences]
    is_filled = (steps >= 0) & (steps < lengths[sequences])
    return _rows_or(padded.flatten(0, 1), sequences * padded.size(1) + steps, is_filled, 0)


def _rows_or(rows: Tensor, places: Tensor, is_filled: Tensor, padding: float) -> Tensor:
    if rows.size(0) == 0:
        return rows.new_full((*places.shape, *rows.shape[1:]), padding)
    # The padding reads rows in turn, so that their gradients of zero do not all collide on one.
    spare = torch.arange(places.numel(), device=rows.device) % rows.size(0)
    chosen = rows.index_select(0, places.flatten().where(is_filled.flatten(), spare))
    chosen = chosen.masked_fill(~is_filled.view(-1, *[1] * (rows.ndim - 1)), padding)
    return chosen.unflatten(0, places.shape)
