"""Dropout without a stored mask.

Philox gives each query and each key an odd 32-bit draw. A weight is kept where the two draws' product, modulo 2^32,
is at least `dropout` * 2^32. That is a multiply-shift hash: any weights that form no cycle of rows and columns are
exactly independent, and around a cycle the correlation is negligible. It costs one multiplication, in whatever
order a kernel meets the weights, where running Philox for each would take longer than the products themselves.
"""

from collections.abc import Sequence

import torch

from torch_ocl.plan import Builder, Kernel, Philox, View


def draw(p: Builder, rows: Sequence[int], keys: int) -> tuple[View, View]:
    """`rows` are the batch, the heads and the queries."""
    query_draws, key_draws = p.empty(rows, torch.int32), p.empty((*rows[:2], keys), torch.int32)
    p.launch_each(
        Kernel("attention/attention_draws.cl"),
        max(query_draws.numel, key_draws.numel),
        writes=["query_draws", "key_draws"],
        query_draws=query_draws,
        query_count=query_draws.numel,
        key_draws=key_draws,
        key_count=key_draws.numel,
        generator=Philox(1),
    )
    return query_draws, key_draws


def kept_scale(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def kept_mask(query_draws: torch.Tensor, key_draws: torch.Tensor, dropout: float) -> torch.Tensor:
    """The whole mask, as the kernels see it."""
    products = (query_draws.long().unsqueeze(-1) * key_draws.long().unsqueeze(-2)) & 0xFFFFFFFF
    return products >= int(torch.tensor(dropout, dtype=torch.float32, device="cpu").item() * 2**32)
