"""The eval fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`, for dense and nested input."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_ocl.ops.attention.nested import Sequences, packed_rows
from torch_ocl.plan import decomposition

KEY_PADDING_MASK = 1  # a `mask_type`. The other kinds broadcast to the scores as they are.


@decomposition("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    sequences = _sequences(query, embed_dim, heads)
    if query is key is value:
        projected = F.linear(_rows(query), qkv_weight, qkv_bias)
    else:
        parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
        projected = torch.cat([F.linear(_rows(tensor), weight, bias) for tensor, weight, bias in parts], -1)
    attended, weights = _attend(projected, heads, sequences, mask, mask_type, needs_weights)
    out = F.linear(attended, out_weight, out_bias)
    if weights is not None and averages_weights:
        weights = weights.mean(1)
    return sequences.nest(out) if sequences else out, weights


@decomposition("_transformer_encoder_layer_fwd")
def encoder_layer(
    source: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    eps: float,
    first_norm_weight: Tensor,
    first_norm_bias: Tensor,
    second_norm_weight: Tensor,
    second_norm_bias: Tensor,
    hidden_weight: Tensor,
    hidden_bias: Tensor,
    last_weight: Tensor,
    last_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    sequences = _sequences(source, embed_dim, heads)

    def attention(x: Tensor) -> Tensor:
        attended, _ = _attend(F.linear(x, qkv_weight, qkv_bias), heads, sequences, mask, mask_type, False)
        return F.linear(attended, out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, hidden_weight, hidden_bias)
        return F.linear(F.gelu(hidden) if uses_gelu else hidden.relu_(), last_weight, last_bias)

    x = _rows(source)
    for branch, weight, bias in (
        (attention, first_norm_weight, first_norm_bias),
        (feed_forward, second_norm_weight, second_norm_bias),
    ):
        if is_norm_first:
            x = x + branch(F.layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = F.layer_norm(x + branch(x), [embed_dim], weight, bias, eps)
    return sequences.nest(x) if sequences else x


def _sequences(source: Tensor, embed_dim: int, heads: int) -> Sequences | None:
    if source.dim() != 3 or source.size(2) != embed_dim or embed_dim % heads:
        raise RuntimeError(f"Expected a batch of sequences of {embed_dim} features, which {heads} heads divide evenly")
    return Sequences.of(source) if source.is_nested else None


def _rows(tensor: Tensor) -> Tensor:
    return packed_rows(tensor) if tensor.is_nested else tensor


def _attend(
    projected: Tensor,
    heads: int,
    sequences: Sequences | None,
    mask: Tensor | None,
    mask_type: int | None,
    needs_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    if sequences:
        projected, mask, mask_type = sequences.pad(projected), sequences.is_padding, KEY_PADDING_MASK
    query, key, value = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    bias = None if mask is None else _bias(mask, mask_type, query.dtype)
    weights = None
    if needs_weights:
        logits = (query * query.shape[-1] ** -0.5) @ key.mT
        weights = (logits if bias is None else logits + bias).softmax(-1)
        if sequences:
            weights.masked_fill_(sequences.is_padding[:, None, :, None], 0)
        attended = weights @ value
    else:
        attended = F.scaled_dot_product_attention(query, key, value, bias)
    attended = attended.transpose(1, 2).flatten(2)
    return sequences.pack(attended) if sequences else attended, weights


def _bias(mask: Tensor, mask_type: int | None, dtype: torch.dtype) -> Tensor:
    """As in PyTorch's own fast paths, any entry other than zero masks its score out."""
    if mask_type == KEY_PADDING_MASK and mask.ndim == 2:
        mask = mask[:, None, None]
    distinct = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    return torch.zeros_like(distinct, dtype=dtype).masked_fill_(distinct.bool(), -torch.inf)
