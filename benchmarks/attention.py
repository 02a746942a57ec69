"""Scaled-dot-product attention at the sizes of common models: forward plus backward, and decoding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from harness import Case, Workload, main, random


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    length: int
    size: int
    is_causal: bool = False
    is_padded: bool = False
    dropout: float = 0.0


TRAINING = {
    "GPT-2": Shape(8, 12, 12, 1024, 64, is_causal=True),
    "GPT-2, dropout": Shape(8, 12, 12, 1024, 64, is_causal=True, dropout=0.1),
    "BERT 128": Shape(32, 12, 12, 128, 64, is_padded=True),
    "BERT 512": Shape(32, 12, 12, 512, 64, is_padded=True),
    "ViT": Shape(64, 12, 12, 197, 64),
    "Llama": Shape(2, 16, 4, 2048, 128, is_causal=True),
}
DECODING = {"GPT-2": Shape(1, 12, 12, 512, 64), "Llama": Shape(1, 32, 8, 4096, 128)}
TOLERANCES = {torch.float32: 3e-6, torch.bfloat16: 6e-3}


def attention(group: str, name: str, shape: Shape, dtype: torch.dtype, trains: bool = True, **options: Any) -> Case:
    if not torch.cuda.is_available():
        shape = shape._replace(batch=max(shape.batch // 8, 1))  # the peer is a CPU
    queries = shape.length if trains else 1

    def prepare(device: str, exact: bool) -> Workload:
        def operand(length: int, heads: int) -> torch.Tensor:
            values = random(shape.batch, length, heads, shape.size, device=device, dtype=dtype, exact=exact)
            return values.transpose(1, 2).requires_grad_(trains)

        query, grad_out = (operand(queries, shape.heads) for _ in range(2))
        key, value = (operand(shape.length, shape.key_heads) for _ in range(2))
        mask = None
        if shape.is_padded:
            lengths = torch.randint(shape.length // 2, shape.length, (shape.batch, 1, 1, 1))
            mask = (torch.arange(shape.length) < lengths).to(device).expand(-1, 1, queries, -1)

        def run(dropout: float = shape.dropout) -> tuple[torch.Tensor, ...]:
            shared = key, value
            # CUDA's fused fp32 kernel has no grouped queries, and repeating is faster than its formula.
            if device == "cuda" and dtype == torch.float32 and shape.heads != shape.key_heads:
                shared = tuple(tensor.repeat_interleave(shape.heads // shape.key_heads, 1) for tensor in shared)
            is_grouped = shared[0].shape[1] != shape.heads
            out = F.scaled_dot_product_attention(query, *shared, mask, dropout, shape.is_causal, enable_gqa=is_grouped)
            return (out, *torch.autograd.grad(out, (query, key, value), grad_out)) if trains else (out,)

        # The two sides drop different weights, so the check runs without dropout.
        return Workload(run, lambda: torch.cat([result.flatten() for result in run(0.0)]))

    products = (7 if trains else 2) / (2 if shape.is_causal else 1)
    flops = 2 * products * shape.batch * shape.heads * queries * shape.length * shape.size
    return Case(name, prepare, group, TOLERANCES[dtype], flops, **options)


def cases() -> Iterator[Case]:
    for group, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        for name, shape in TRAINING.items():
            yield attention(group, name, shape, dtype)
    yield attention(
        "masked units", "GPT-2 bf16, mma", TRAINING["GPT-2"], torch.bfloat16, limits={"matrix_units": "mma"}
    )
    yield attention(
        "masked units", "GPT-2 fp32, none", TRAINING["GPT-2"], torch.float32, limits={"matrix_units": "none"}
    )
    yield attention("decoding", "GPT-2 fp32", DECODING["GPT-2"], torch.float32, trains=False)
    yield attention("decoding", "Llama bf16", DECODING["Llama"], torch.bfloat16, trains=False)
    longer = DECODING["Llama"]._replace(length=32768)
    yield attention("decoding", "Llama bf16, 32,768 keys", longer, torch.bfloat16, trains=False)


if __name__ == "__main__":
    main(list(cases()))
