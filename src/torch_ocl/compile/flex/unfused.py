"""flex_attention in plain ops, with the whole matrix of scores. Logarithms count in powers of two, as PyTorch's do."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ocl.attention.block_table import FULL, PARTIAL
from torch_ocl.ops.attention.unfused import for_each_head, over_shared_heads
from torch_ocl.plan.dtypes import compute_dtype

LOG2_E = 1 / math.log(2)


class Functions(NamedTuple):
    """Each takes the scores' four indices, which broadcast against each other, after its other arguments."""

    mask: Callable[..., Tensor]
    score: Callable[..., Tensor]  # of the scores
    gradient: Callable[..., Sequence[Tensor | None]]  # of the scores and the logits' gradient; the scores' comes first


class Blocks(NamedTuple):
    states: Tensor | None
    steps: Sequence[int]


def forward(
    query: Tensor, key: Tensor, value: Tensor, scale: float, blocks: Blocks, functions: Functions
) -> tuple[Tensor, ...]:
    logits = _logits(query, key, scale, blocks, functions)[1]
    weights, logsumexp, peak = _softmax(logits)
    out = (weights @ for_each_head(value, query).to(weights.dtype)).to(query.dtype)
    return out, (logsumexp * LOG2_E).float(), (peak * LOG2_E).float()


def backward(
    grad_out: Tensor,
    grad_logsumexp: Tensor | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    blocks: Blocks,
    functions: Functions,
) -> tuple[Tensor | None, ...]:
    """The gradients of the query, the key and the value, and then what else `functions.gradient` gives."""
    scores, logits = _logits(query, key, scale, blocks, functions)
    weights = _softmax(logits)[0]
    grad_out = grad_out.to(weights.dtype)
    slopes = grad_out @ for_each_head(value, query).mT
    expected = (weights * slopes).sum(-1, keepdim=True)
    if grad_logsumexp is not None:
        expected = expected - grad_logsumexp.unsqueeze(-1) * LOG2_E
    grad_logits = weights * (slopes - expected)
    grad_scores, *others = functions.gradient(scores, grad_logits, *_indices(scores))
    assert grad_scores is not None
    grad_scores = torch.where(grad_logits == 0, 0, grad_scores).to(weights.dtype) * scale
    return (
        (grad_scores @ for_each_head(key, query)).to(query.dtype),
        over_shared_heads(grad_scores.mT @ query.to(weights.dtype), key),
        over_shared_heads(weights.mT @ grad_out, value),
        *others,
    )


def _indices(scores: Tensor) -> list[Tensor]:
    ranges = (torch.arange(size, dtype=torch.int32, device=scores.device) for size in scores.shape)
    return [indices.view([-1] + [1] * (3 - dim)) for dim, indices in enumerate(ranges)]


def _logits(query: Tensor, key: Tensor, scale: float, blocks: Blocks, functions: Functions) -> tuple[Tensor, Tensor]:
    """With the scores that they come from."""
    dtype = compute_dtype(query.dtype)
    scores = query.to(dtype) @ for_each_head(key, query).to(dtype).mT * scale
    batch, head, row, column = indices = _indices(scores)
    is_allowed = functions.mask(*indices)
    if blocks.states is not None:
        batches, heads = blocks.states.shape[:2]
        state = blocks.states[batch % batches, head % heads, row // blocks.steps[0], column // blocks.steps[1]]
        is_allowed = torch.where(state == PARTIAL, is_allowed, state == FULL)
    return scores, torch.where(is_allowed, functions.score(scores, *indices), -torch.inf).to(dtype).expand_as(scores)


def _softmax(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, which are zeros in a fully masked row, and each row's logsumexp and peak."""
    peak = logits.amax(-1) if logits.shape[-1] else logits.new_full(logits.shape[:-1], -torch.inf)
    powers = (logits - peak.masked_fill(peak == -torch.inf, 0).unsqueeze(-1)).exp()
    total = powers.sum(-1).clamp(min=1)
    return powers / total.unsqueeze(-1), peak + total.log(), peak
