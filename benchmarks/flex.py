"""Compiled `flex_attention` on both sides: forward plus backward, and decoding. A CPU peer has only the forward."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from attention import TOLERANCES, Shape
from harness import Case, Workload, main, random
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SHAPES = {"heads of 64": Shape(4, 12, 12, 2048, 64), "heads of 128": Shape(1, 16, 4, 4096, 128)}
WINDOW, DOCUMENTS = 512, 6

Functions = tuple[Any, Any]  # score_mod and mask_mod
Variant = Callable[[Shape, str], Functions]


def causal(shape: Shape, device: str) -> Functions:
    return None, lambda b, h, q, k: q >= k


def sliding_window(shape: Shape, device: str) -> Functions:
    return None, lambda b, h, q, k: (q >= k) & (q - k < WINDOW)


def alibi(shape: Shape, device: str) -> Functions:
    slopes = torch.exp2(-8 * torch.arange(1, shape.heads + 1) / shape.heads).to(device)
    return lambda score, b, h, q, k: score + slopes[h] * (k - q), causal(shape, device)[1]


def soft_cap(shape: Shape, device: str) -> Functions:
    return lambda score, b, h, q, k: 30 * torch.tanh(score / 30), causal(shape, device)[1]


def documents(shape: Shape, device: str) -> Functions:
    starts = torch.randint(shape.length, (DOCUMENTS - 1, 1))
    numbers = (torch.arange(shape.length) >= starts).sum(0).to(device)
    return None, lambda b, h, q, k: (q >= k) & (numbers[q] == numbers[k])


def last_window(shape: Shape, device: str) -> Functions:
    first = torch.tensor(shape.length // 2, device=device)
    return None, lambda b, h, q, k: k >= first


def flex(group: str, name: str, variant: Variant, shape: Shape, dtype: torch.dtype, decodes: bool = False) -> Case:
    trains = torch.cuda.is_available() and not decodes
    if not torch.cuda.is_available():
        shape = shape._replace(batch=1, heads=shape.heads // 4, key_heads=shape.key_heads // 4)
    queries = 1 if decodes else shape.length

    def prepare(device: str, exact: bool) -> Workload:
        def operand(length: int, heads: int) -> torch.Tensor:
            values = random(shape.batch, length, heads, shape.size, device=device, dtype=dtype, exact=exact)
            return values.transpose(1, 2).requires_grad_(trains)

        query, grad_out = (operand(queries, shape.heads) for _ in range(2))
        key, value = (operand(shape.length, shape.key_heads) for _ in range(2))
        score_mod, mask_mod = variant(shape, device)
        block_mask = create_block_mask(mask_mod, None, None, queries, shape.length, device)
        torch.compiler.reset()
        attend = flex_attention if exact else torch.compile(flex_attention, dynamic=False)

        def run() -> tuple[torch.Tensor, ...]:
            out = attend(query, key, value, score_mod, block_mask, enable_gqa=True)
            return (out, *torch.autograd.grad(out, (query, key, value), grad_out)) if trains else (out,)

        return Workload(run, lambda: torch.cat([result.flatten() for result in run()]))

    return Case(name, prepare, group, TOLERANCES[dtype])


def cases() -> Iterator[Case]:
    variants = {"causal": causal, "window": sliding_window, "ALiBi": alibi, "cap": soft_cap, "documents": documents}
    for label, shape in SHAPES.items():
        for name, variant in variants.items():
            yield flex("bf16", f"{name}, {label}", variant, shape, torch.bfloat16)
    for name, variant in variants.items():
        yield flex("fp32", name, variant, SHAPES["heads of 64"], torch.float32)
    yield flex("decoding", "Llama bf16", last_window, Shape(1, 32, 8, 8192, 128), torch.bfloat16, decodes=True)


if __name__ == "__main__":
    main(list(cases()))
