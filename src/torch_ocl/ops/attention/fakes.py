"""What fused.py's ops give, for tracing: the same sizes and strides, and None in the same places."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.ops.attention import choice


def choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    if query.is_nested or key.is_nested or value.is_nested:
        return choice.MATH
    return choice.choose(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    rows, keys = query.shape[:3], key.shape[2]
    draws = draw(query, rows, keys) if dropout_p else (None, None)
    debug = _empty(query, (*rows, keys)) if return_debug_mask else None
    return *attend(query, key, value, attn_bias), None, rows[2], keys, *draws, debug


def draw(like: Tensor, rows: Sequence[int], keys: int) -> tuple[Tensor, Tensor]:
    return _empty(like, rows, torch.int32), _empty(like, (*rows[:2], keys), torch.int32)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *_: Any) -> tuple[Any, ...]:
    logsumexp = _empty(query, query.shape[:3], torch.float32)
    remainder = None if bias is None else _empty(query, query.shape[:3], torch.float32)
    return rows_like(query, value.shape[3]), logsumexp, remainder


def backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wanted: Sequence[bool],
    *_: Any,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    inputs = zip((query, key, value), wanted, strict=False)
    gradients = (rows_like(tensor, tensor.shape[3]) if is_wanted else None for tensor, is_wanted in inputs)
    return *gradients, _empty(bias, (*query.shape[:3], key.shape[2])) if bias is not None and wanted[3] else None


def rows_like(like: Tensor, width: int) -> Tensor:
    sizes, strides, step = (*like.shape[:3], width), [1] * 4, 1
    for dim in reversed(result_order(like)):
        strides[dim], step = step, step * sizes[dim]
    return torch.empty_strided(sizes, strides, dtype=like.dtype, device=like.device)


def result_order(like: Tensor) -> list[int]:
    """From the outermost dimension to the innermost, as `operands.writable` lays them out."""
    sizes, strides = like.shape, like.stride()
    if any(size > 1 and stride == 0 for size, stride in zip(sizes, strides, strict=True)):
        return [0, 1, 2, 3]
    return [*sorted(range(3), key=lambda dim: (-strides[dim], bool(sizes[dim] == 1))), 3]


def _empty(like: Tensor, sizes: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(sizes, dtype=dtype or like.dtype, device=like.device)
