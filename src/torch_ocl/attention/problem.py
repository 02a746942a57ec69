"""One call of attention, and which calls the fused kernels take."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from torch_ocl.plan import Declined, Scalar, View

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
LARGEST_HEAD = 512
ROW_STEP = 8  # elements; the kernels read and write rows of whole steps

AnyTensor = View | torch.Tensor


@dataclass(frozen=True)
class Attention:
    dtype: torch.dtype
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int  # of the queries and keys
    value_size: int
    is_causal: bool
    has_bias: bool

    @property
    def widest(self) -> int:
        return max(self.head_size, self.value_size)


def describe(query: View, key: View, value: View, bias: View | None, dropout: Scalar, is_causal: bool) -> Attention:
    if reason := obstacle(query, key, value, bias, dropout.value):
        raise Declined(reason)
    batch, heads, queries, head_size = query.sizes
    _, key_heads, keys, value_size = value.sizes
    return Attention(
        query.dtype, batch, heads, key_heads, queries, keys, head_size, value_size, is_causal, bias is not None
    )


def obstacle(query: AnyTensor, key: AnyTensor, value: AnyTensor, bias: AnyTensor | None, dropout: float) -> str | None:
    """Why the fused kernels cannot take this call, if they cannot."""
    if query.dtype not in DTYPES or not query.dtype == key.dtype == value.dtype:
        return "fused attention needs one dtype: float32, float16 or bfloat16"
    if not query.ndim == key.ndim == value.ndim == 4:
        return "fused attention needs four dimensions"
    batch, heads, queries, head_size = _sizes(query)
    value_batch, key_heads, keys, value_size = _sizes(value)
    if 0 in (batch, heads, queries, head_size, key_heads, keys, value_size):
        return "a dimension is empty"
    if value_batch != batch or _sizes(key) != (batch, key_heads, keys, head_size) or heads % key_heads:
        return "the sizes of the query, key and value do not match"
    if max(head_size, value_size) > LARGEST_HEAD:
        return f"fused attention takes head sizes up to {LARGEST_HEAD}"
    if not 0 <= dropout <= 1:
        return "dropout must lie between 0 and 1"
    if bias is not None:
        dims = zip(reversed(_sizes(bias)), (keys, queries, heads, batch), strict=False)
        if bias.ndim > 4 or any(size not in (1, whole) for size, whole in dims):
            return "the mask does not broadcast to the scores"
    return None


def _sizes(tensor: AnyTensor) -> tuple[int, ...]:
    return tensor.sizes if isinstance(tensor, View) else tuple(tensor.shape)
