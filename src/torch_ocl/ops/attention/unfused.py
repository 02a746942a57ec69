"""fused.py's two ops in plain ops, with the whole matrix of weights. PyTorch has no CPU kernel for either."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ocl.attention.dropout import kept_mask, kept_scale
from torch_ocl.plan import decomposition
from torch_ocl.plan.dtypes import compute_dtype


@decomposition("_scaled_dot_product_fused_attention_overrideable")
def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None,
) -> tuple[Any, ...]:
    draws: list[Any] = [None, None]
    if dropout_p:
        draws = list(draw(query, query.shape[:3], key.shape[2]))
    weights, *statistics = _weigh(query, key, bias, draws, dropout_p, is_causal, scale)
    out = (weights @ for_each_head(value, query)).to(query.dtype)
    debug = weights.to(query.dtype) if return_debug_mask else None
    return out, *statistics, None, query.shape[2], key.shape[2], *draws, debug


def draw(like: Tensor, rows: Sequence[int], keys: int) -> tuple[Tensor, ...]:
    sizes = tuple(rows), (*rows[:2], keys)
    return tuple(torch.randint(-(2**31), 2**31, shape, device=like.device).int() | 1 for shape in sizes)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    """The forward pass, given its draws."""
    weights, *statistics = _weigh(query, key, bias, rest[:2], *rest[2:])
    return (weights @ for_each_head(value, query)).to(query.dtype), *statistics


def _weigh(
    query: Tensor,
    key: Tensor,
    bias: Tensor | None,
    draws: Sequence[Any],
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    weights, peak, log_total = _softmax(query, key, bias, is_causal, scale)
    logsumexp = peak + log_total
    remainder = None if bias is None else (peak - logsumexp + log_total) / math.log(2)
    if dropout_p:
        weights = weights * kept_mask(draws[0], draws[1], dropout_p) * kept_scale(dropout_p)
    return weights, logsumexp, remainder


@decomposition("_scaled_dot_product_fused_attention_overrideable_backward")
def backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wanted: list[bool],
    *rest: Any,
    scale: float | None,
) -> tuple[Tensor | None, ...]:
    dropout_p, is_causal, query_draws, key_draws = rest[-4:]
    weights = _softmax(query, key, bias, is_causal, scale)[0]
    kept = weights * kept_mask(query_draws, key_draws, dropout_p) * kept_scale(dropout_p) if dropout_p else weights
    grad_out = grad_out.to(weights.dtype)
    slopes = kept * (grad_out @ for_each_head(value, query).mT)
    grad_logits = slopes - weights * slopes.sum(-1, keepdim=True)
    grad_scores = grad_logits * _scale(query, scale)

    return (
        (grad_scores @ for_each_head(key, query)).to(query.dtype) if wanted[0] else None,
        over_shared_heads(grad_scores.mT @ query.to(weights.dtype), key) if wanted[1] else None,
        over_shared_heads(kept.mT @ grad_out, value) if wanted[2] else None,
        grad_logits.to(bias.dtype) if bias is not None and wanted[3] else None,
    )


def _softmax(
    query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, scale: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, and each row's peak and log of its total. All are zeros for a fully masked row."""
    logits = query.to(compute_dtype(query.dtype)) @ for_each_head(key, query).mT * _scale(query, scale)
    if bias is not None:
        logits = logits + bias
    if is_causal:
        logits = logits.masked_fill(logits.new_ones(logits.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    peak = logits.amax(-1, keepdim=True)
    peak = peak.masked_fill(peak == -torch.inf, 0)
    powers = (logits - peak).exp()
    total = powers.sum(-1, keepdim=True).clamp(min=1)
    return powers / total, peak.squeeze(-1), total.log().squeeze(-1)


def for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    return shared.to(compute_dtype(shared.dtype)).repeat_interleave(query.shape[1] // shared.shape[1], 1)


def over_shared_heads(gradient: Tensor, shared: Tensor) -> Tensor:
    return gradient.unflatten(1, (shared.shape[1], -1)).sum(2).to(shared.dtype)


def _scale(query: Tensor, scale: float | None) -> float:
    return query.shape[-1] ** -0.5 if scale is None else scale
